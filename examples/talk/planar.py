"""The talk's two planar experiments: each bound, and its time, against the number of samples.

From the repository's root: python -m examples.talk.planar

The talk does not publish its constants. Here K_f is proven: 1 for sin(x)·sin(y) on [−π, π]², and
34.9 for the Holder table on [−10, 10]². K_g is the trained sandwich network's proven constant.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure

import adaptive_lip as al
from benchmarks.problems import PROBLEMS

METHODS = {"voronoi": {}, "grid": {"cells": 1000}, "refine": {}}
SIZES = 5  # values of n, from a hundredth of the points to all of them


def experiment(name, sizes, steps, bound_axes, time_axes):
    problem, rng = PROBLEMS[name], np.random.default_rng(0)
    X, fresh = (rng.uniform(*np.transpose(problem.domain), (n, 2)) for n in (sizes[-1], 200_000))
    y, assume = problem.simulator(X.T), al.Lipschitz(problem.lipschitz)
    model = al.Sandwich(steps=steps).fit(X, y, domain=problem.domain)
    seen = abs(model.predict(fresh) - problem.simulator(fresh.T)).max()
    trivial = problem.spread / 2
    print(f"\n{name}: K_f = {problem.lipschitz}, K_g = {model.lipschitz_:.3g}")
    print(f"error seen on fresh points {seen:.4g}; a constant is within {trivial:.4g}")

    for method, options in METHODS.items():
        al.certify(model, X[:9], y[:9], problem.domain, assume, method=method, **options)  # compile
        bounds, seconds = [], []
        for n in sizes:
            start = time.perf_counter()
            found = al.certify(
                model, X[:n], y[:n], problem.domain, assume, method=method, **options
            )
            bounds.append(found.bound)
            seconds.append(time.perf_counter() - start)
            verdict = "  worse than a constant" * (found.bound > trivial)
            print(
                f"  {method:8} n = {n:6}  bound {found.bound:8.4g}  {seconds[-1]:6.3f} s{verdict}"
            )
        bound_axes.loglog(sizes, bounds, "o-", label=method)
        time_axes.loglog(sizes, seconds, "o-")
    bound_axes.axhline(seen, color="black", linestyle=":", label="error seen")
    bound_axes.axhline(trivial, color="grey", linestyle="--", label="a constant")
    bound_axes.set(title=name, ylabel="bound")
    time_axes.set(xlabel="samples", ylabel="seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=al.Sandwich().steps, help="of training")
    parser.add_argument("--picture", default="planar.png")
    args = parser.parse_args()
    sizes = np.geomspace(max(args.points // 100, 1), args.points, SIZES).round().astype(int)
    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = figure.subplots(2, 2, sharex=True)
    for name, column in zip(("sine", "holder"), axes.T, strict=True):
        experiment(name, sizes, args.steps, *column)
    axes[0, 0].legend()
    figure.savefig(args.picture)
    print(f"\nSaved {args.picture}")


if __name__ == "__main__":
    main()
