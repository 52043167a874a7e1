"""Certified calls and time on regions and whole numbers, beside those on a box.

python -m benchmarks.domains [regions] [integers] [--quick]
"""

import time

import numpy as np
from scipy.optimize import LinearConstraint

import adaptive_lip as al
from tests.reference import lipschitz_corridor, search, worst_case

from .sections import main

SQUARE = [(-np.pi, np.pi)] * 2
ONE = al.Lipschitz(1)


def sine(X):
    return np.sin(X[:, 0]) * np.sin(X[:, 1])


def off_ring(X):
    return abs(np.hypot(X[:, 0], X[:, 1]) - 2) - 0.5


def on_triangle(shares):
    """Maps the unit square onto the region, its sides onto the edge. So does `on_ring`."""
    x = np.pi * (2 * shares[:, 0] - 1)
    return np.c_[x, np.minimum(shares[:, 1] * (np.pi - x) - np.pi, -x)]


def on_ring(shares):
    radius, angle = 1.5 + 1e-14 + (1 - 2e-14) * shares[:, 0], 2 * np.pi * shares[:, 1]
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]


def run(simulator, domain, assume, target, **options):
    """The result, and the processor time. A call outside the domain would fail."""
    domain, began = al.Domain(domain), time.process_time()

    def inside_only(X):
        assert domain.contains(X).all()
        return simulator(X)

    result = al.Loop(
        inside_only, domain, assume, target=target, vectorized=True, rng=0, **options
    ).run()
    assert result.met and not result.failures
    return result, time.process_time() - began


def regions(quick):
    """`sine` to 0.05, and the worst admissible simulator that a search of the region finds."""
    for name, where, onto, most in (
        ("square", None, lambda shares: np.pi * (2 * shares - 1), None),
        ("triangle", LinearConstraint([1, 1], ub=0), on_triangle, 1400),
        ("ring", al.Constraint(off_ring, ONE), on_ring, 1200),
    ):
        result, seconds = run(sine, al.Domain(SQUARE, where=where), ONE, 0.2 if quick else 0.05)
        error = worst_case(lipschitz_corridor(result.X, result.y, 1), result.predict)
        worst = search(lambda shares: error(onto(shares)), [(0, 1)] * 2, np.random.default_rng(0))  # noqa: B023
        print(
            f"{name}: {result.calls:,} calls{f' (at most {most:,})' if most else ''}, "
            f"{result.certificate.kind} bound {result.certificate.bound:.6f}, independent search "
            f"{worst:.6f}; {seconds:.1f} s",
            flush=True,
        )


def integers(quick):
    """`sine`, with its first input as a whole number of so many steps across the square."""
    steps = (25, 1000) if quick else (4, 15, 25, 40, 60, 100, 200, 1000, 100_000)

    def calls(axis, length, assumption, target):
        scale = np.array([length / (2 * np.pi), 1])
        box = [axis(0, length), (0, 2 * np.pi)]
        options = {"surrogate": "interpolant", "checks": 0}
        return run(lambda X: sine(X / scale), box, assumption(scale), target, **options)[0].calls

    for name, assumption, target in (
        ("Lipschitz", lambda scale: al.Lipschitz(1, scale=scale), 0.1),
        ("Slopes", lambda scale: al.Slopes(np.outer(1 / scale, [-1, 1])), 0.15),
        ("Curvature", lambda scale: al.Curvature(1, scale=scale), 0.02),
        ("AxisCurvature", lambda scale: al.AxisCurvature(np.outer(scale**-2, [-1, 1])), 0.01),
    ):
        whole = ", ".join(f"{n:,}: {calls(al.Integer, n, assumption, target):,}" for n in steps)
        plain = calls(lambda *ends: ends, 1, assumption, target)
        print(f"{name} to {target}: a range takes {plain:,} calls; by steps, {whole}", flush=True)


if __name__ == "__main__":
    main(__doc__, regions, integers)
