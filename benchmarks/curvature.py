"""Calls under the curvature assumptions, beside those of the best tensor grid.

python -m benchmarks.curvature [named] [random] [--quick]
"""

import time
from functools import reduce

import numpy as np

import adaptive_lip as al

from .problems import PROBLEMS
from .sections import main


def best_grid(costs):
    """The fewest nodes of an even grid, faces included, with Σ costs_j / cells_j² ≤ 1."""
    *others, last = np.sort(costs)
    cells = [np.arange(1, 4 * np.sqrt(len(costs) * cost) + 3) for cost in others]
    errors = [cost / along**2 for cost, along in zip(others, cells, strict=True)]
    left = 1 - reduce(np.add.outer, errors)
    nodes = reduce(np.multiply.outer, [along + 1 for along in cells])[left > 0]
    return int((nodes * (np.ceil(np.sqrt(last / left[left > 0])).clip(1) + 1)).min())


def compare(name, simulator, domain, assume, target, bends, most=None):
    """`bends` is half the range of each pure second derivative."""
    domain, began = al.Domain(domain), time.process_time()
    result = al.Loop(simulator, domain, assume, target=target, progress=False, rng=0).run()
    seconds = time.process_time() - began
    X = domain.from_unit(np.random.default_rng(0).uniform(-0.05, 1.05, (5000, domain.d)).clip(0, 1))
    error = np.abs(result.predict(X) - [simulator(x) for x in X]).max()
    assert result.stop == "target" and error <= result.certificate.bound <= target
    grid = best_grid(bends * domain.span**2 / 8 / target)
    print(
        f"{name:32} {result.calls:6,} calls (at most {most or int(1.1 * grid):,}), "
        f"{result.calls / grid:.2f} of the best grid's {grid:,}; "
        f"error {error / target:.2f} of the target; {seconds:.1f} s",
        flush=True,
    )


def named(quick):
    sine = PROBLEMS["sine"]
    assume = al.Curvature(sine.curvature)
    compare("sine, Curvature, 0.01", sine.simulator, sine.domain, assume, 0.01, sine.curvature, 900)
    for name, target, most in (("water", 0.01, None), ("flame", 8.5, 1440)):
        problem = PROBLEMS[name]
        assume, bends = al.AxisCurvature(problem.axis_curvature), np.ptp(problem.axis_curvature, 1)
        label = f"{name}, AxisCurvature, {target}"
        compare(label, problem.simulator, problem.domain, assume, target, bends / 2, most)


def random(quick):
    """Sums of plane waves, whose constants follow from the formula, on boxes of random sides."""
    rng = np.random.default_rng(0)
    for d in np.repeat([2, 3, 4, 5], 1 if quick else 3):
        waves, phases = rng.normal(size=(4, d)), rng.uniform(0, 7, 4)
        sides = rng.uniform(1, 3, d)
        step = (sides.prod() / 10 ** rng.uniform(2, 3.2)) ** (1 / d)
        M, each = np.linalg.norm(waves, 2) ** 2, (waves**2).sum(0)
        for assume, bends in ((al.Curvature(M), M), (al.AxisCurvature(np.c_[-each, each]), each)):
            compare(
                f"{d} inputs, {type(assume).__name__}",
                lambda x, waves=waves, phases=phases: np.sin(waves @ x + phases).sum(),
                [(0, side) for side in sides],
                assume,
                d * np.mean(bends) * step**2 / 8,
                bends,
            )


if __name__ == "__main__":
    main(__doc__, named, random)
