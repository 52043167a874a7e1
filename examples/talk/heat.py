"""The talk's heat table: one network of four wall temperatures and two coordinates.

From the repository's root: python -m examples.talk.heat

The talk does not publish its constants. Here K_f is estimated from the samples, as it was there,
so no bound below is certified; K_g is the network's proven constant. The domain ends at the mesh's
outer nodes, since the slope has no limit where two walls meet. The temperature lies in [0, 1], so
any bound over 0.5 is worse than predicting 0.5 everywhere. heat_certified.py proves one under it.
"""

import argparse
import time

import numpy as np

import adaptive_lip as al
from benchmarks.problems import heat

NODES = np.arange(1, 33) / 33
MESH = [NODES, NODES]
DOMAIN = [(0, 1)] * 4 + [(NODES[0], NODES[-1])] * 2


def simulate(runs):
    """Random walls (runs, 4), and their fields (runs, 32, 32)."""
    walls = np.random.default_rng(0).random((runs, 4))
    return walls, np.array([heat(x) for x in walls])


def table(walls, fields, rows=None):
    """The samples as a flat table X, y: all of them, or so many at random."""
    rng = np.random.default_rng(1)
    flat = np.arange(fields.size) if rows is None else rng.choice(fields.size, rows, replace=False)
    run, i, j = np.unravel_index(flat, fields.shape)
    return np.column_stack([walls[run], NODES[i], NODES[j]]), fields.ravel()[flat]


def train(walls, fields, **options):
    X, y = table(walls, fields, fields.size // 10)
    return al.Sandwich(**options).fit(X, y, domain=DOMAIN)


def estimate(walls, fields):
    """K_f from the runs with the steepest steps between nodes, with 2% to spare for the rest."""
    steps = [abs(np.diff(fields, axis=axis)).max((1, 2)) for axis in (1, 2)]
    steepest = np.argsort(np.maximum(*steps))[-16:]
    return al.estimate_lipschitz(*table(walls[steepest], fields[steepest]), margin=1.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--cells", type=int, default=14, help="of the grid, along each input")
    parser.add_argument("--steps", type=int, default=al.Sandwich().steps, help="of training")
    parser.add_argument("--max-cells", type=int, help="the work budget of refinement")
    args = parser.parse_args()
    walls, fields = simulate(args.runs)
    model, assume = train(walls, fields, steps=args.steps), estimate(walls, fields)
    X, y = table(walls, fields)
    print(f"K_f = {assume.K:.3g} (estimated), K_g = {model.lipschitz_:.3g}")
    print(f"largest error at the samples {abs(model.predict(X) - y).max():.4f} (the talk: 0.1716)")

    grid = {"method": "grid", "cells": args.cells}
    columns = [
        (table(walls, fields, 4 * args.runs), {"method": "voronoi"}, "84 in over 3,000 s"),
        ((walls, fields), {"method": "mesh", "mesh": MESH}, "1.6320 in 1.72 s"),
        (table(walls, fields, y.size // 10), grid, "1.3014 in 117 s"),
        ((X, y), grid, "1.1953 in 465 s"),
        ((X, y), {"method": "refine", "max_cells": args.max_cells}, "none"),
    ]
    for samples, options, published in columns:
        start = time.perf_counter()
        found = al.certify(model, *samples, DOMAIN, assume, **options)
        verdict = ", worse than predicting 0.5" * (found.bound > 0.5)
        print(
            f"{found.method:8} {found.samples:9,} points {time.perf_counter() - start:7.2f} s  "
            f"{found.kind} bound {found.bound:.4f}{verdict} (the talk: {published})"
        )


if __name__ == "__main__":
    main()
