"""The talk's heat network, certified over the whole plate from a proven constant alone.

From the repository's root: python -m examples.talk.heat_certified

The runs and the network are those of heat.py, with the walls added as the mesh's outer nodes. By
the maximum principle, each node's temperature is 1-Lipschitz in the four walls' in the max norm.
Between the nodes the field is their bilinear interpolant, so nothing is assumed along the plate.
"""

import argparse
import time

import numpy as np

import adaptive_lip as al

from .heat import simulate

NODES = np.linspace(0, 1, 34)
DOMAIN = dict.fromkeys(["west", "east", "south", "north", "x", "y"], (0, 1))


def with_walls(walls, fields):
    """Shape (runs, 34, 34). A corner takes the mean of its two walls."""
    plates = np.pad(fields, [(0, 0), (1, 1), (1, 1)])
    plates[:, 0], plates[:, -1], plates[:, :, 0], plates[:, :, -1] = walls.T[..., None]
    plates[:, :: len(NODES) - 1, :: len(NODES) - 1] = (walls[:, :2, None] + walls[:, None, 2:]) / 2
    return plates


def train(walls, plates, **options):
    """One network of six inputs, on a random tenth of the samples."""
    rows = np.random.default_rng(1).choice(plates.size, plates.size // 10, replace=False)
    run, i, j = np.unravel_index(rows, plates.shape)
    X = np.column_stack([walls[run], NODES[i], NODES[j]])
    return al.Sandwich(**options).fit(X, plates[run, i, j], domain=DOMAIN)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=al.Sandwich().steps, help="of training")
    parser.add_argument("--max-cells", type=int, help="the work budget of the search")
    args = parser.parse_args()
    walls, fields = simulate(args.runs)
    plates, start = with_walls(walls, fields), time.process_time()
    model = train(walls, plates, steps=args.steps)
    trained = time.process_time()
    certificate = al.certify(
        model,
        walls,
        plates,
        DOMAIN,
        al.Lipschitz(1, norm=np.inf),
        mesh=[NODES, NODES],
        between="linear",
        max_cells=args.max_cells,
    )
    print(certificate)
    print(
        f"The runs allow an error of {certificate.attained:.4f}. The talk's best bound is 1.1953."
    )
    print(f"Trained in {trained - start:.0f} s, certified in {time.process_time() - trained:.0f} s")
    return certificate


if __name__ == "__main__":
    main()
