"""Simulator calls to a certified target, with default settings.

python -m benchmarks.calls [table] [random] [soundness] [--quick]
"""

import time
from functools import reduce

import numpy as np

import adaptive_lip as al
from tests.reference import Waves, lipschitz_corridor, search, slopes_corridor, worst_case

from .problems import PROBLEMS, holder_lipschitz
from .sections import main

SLOPES = al.Slopes(PROBLEMS["water"].slopes)
ROWS = [
    ("sine", al.Lipschitz(1), 0.05, {}, 3000),
    ("water", SLOPES, 0.1, {}, 1340),
    ("holder", al.Lipschitz(holder_lipschitz), 1.0, {}, 7000),
    ("sine", al.Curvature(1), 0.01, {}, 900),
    ("flame", al.AxisCurvature(PROBLEMS["flame"].axis_curvature), 8.5, {}, 1440),
    ("heat", al.Lipschitz(1, norm=np.inf), 0.1, {}, 690),
    ("sine", al.Lipschitz(1), 0.05, {"surrogate": "gp"}, 8500),
    ("sine", al.Lipschitz(1), 0.05, {"surrogate": "sandwich"}, 11000),
    ("water", SLOPES, 0.1, {"surrogate": "gp"}, 3300),
    ("sine", al.Lipschitz(1), 0.1, {"method": "grid"}, 10000),
]


def checked_error(result, simulator, points=20_000):
    """The largest error on fresh points, faces and corners among them."""
    u = np.random.default_rng(1).uniform(-0.05, 1.05, (points, result.domain.d))
    X = result.domain.from_unit(u.clip(0, 1))
    error = np.abs(result.predict(X) - [simulator(x) for x in X]).max()
    assert result.stop == "target" and error <= result.certificate.bound <= result.target
    return error


def table(quick):
    for name, assume, target, options, most in ROWS:
        problem, target = PROBLEMS[name], target * (3 if quick else 1)

        def loop(simulator, problem=problem, assume=assume, target=target, options=options):
            return al.Loop(simulator, problem.domain, assume, target=target, rng=0, **options)

        began = time.perf_counter()
        result = loop(problem.simulator).run()
        seconds = time.perf_counter() - began
        early = loop(None)
        early.tell(result.X[: result.calls // 10], result.y[: result.calls // 10])
        error = checked_error(result, problem.simulator, 20_000 if result.y.ndim == 1 else 3000)
        print(
            f"{name}, {type(assume).__name__}, {target:g} {options or ''}: {result.calls:,} calls "
            f"(at most {most:,}); forecast at a tenth {early.forecast().calls}; "
            f"bound {result.certificate.bound:.4g}, error {error:.3g}; {seconds:.1f} s",
            flush=True,
        )


def best_grid(rises, norm):
    """The fewest cells of a grid with ‖rises / (2 cells)‖ ≤ 1, where the guard needs no values."""
    if norm == np.inf:
        return int(np.ceil(rises / 2).prod())
    *others, last = np.sort(rises) / 2
    cells = [np.arange(1, 2 * len(rises) ** (1 / norm) * rise + 3) for rise in others]
    used = [(rise / along) ** norm for rise, along in zip(others, cells, strict=True)]
    left, count = 1 - reduce(np.add.outer, used), reduce(np.multiply.outer, cells)
    return int((count[left > 0] * np.ceil(last / left[left > 0] ** (1 / norm))).min())


def random(quick):
    """Sums of plane waves, under their proven constants and under constants twice too large."""
    rng = np.random.default_rng(0)
    for d in (2, 3, 4, 5):
        for kind, caution in ("2", 1), ("2", 2), ("slopes", 1), ("slopes", 2), ("inf", 1):
            f, norm = Waves(d, rng), {"2": 2, "slopes": 1, "inf": np.inf}[kind]
            if kind == "slopes":
                limits = caution * np.array(f.slopes())
                assume, rises = al.Slopes(limits), limits[:, 1]
            else:
                scale, K = rng.uniform(0.5, 1, d), caution * f.lipschitz(norm)
                assume, rises = al.Lipschitz(K, norm=norm, scale=scale), K / scale
            size = rng.uniform(1, 2) * (300 if quick else 2000)
            target = (rises.prod() / size) ** (1 / d) * d ** (1 / norm) / 2
            began = time.perf_counter()
            result = al.Loop(f, [(0, 1)] * d, assume, target=target, vectorized=True, rng=0).run()
            seconds, grid = time.perf_counter() - began, best_grid(rises / target, norm)
            checked_error(result, f, 5000)
            print(
                f"{d}-D, norm {kind}, constant x{caution}: {result.calls:,} calls, "
                f"{result.calls / grid:.2f} of the best grid's {grid:,} (at most 1.1); "
                f"{seconds:.1f} s",
                flush=True,
            )


def soundness(quick):
    """The bound over the largest max(U − g, g − L) that an independent search finds."""
    for name, model in ("gp", al.GaussianProcess()), ("sandwich", al.Sandwich(steps=60)):
        ratios = []
        for seed in range(20 if quick else 200):
            rng, d = np.random.default_rng(seed), 1 + seed % 4
            f, box, X = Waves(d, rng), [(0, 1)] * d, rng.random((rng.integers(5, 40 * d), d))
            y, norm = f(X), [1, 2, np.inf, None][seed // 4 % 4]
            if norm:
                assume = al.Lipschitz(f.lipschitz(norm), norm=norm)
                corridor = lipschitz_corridor(X, y, f.lipschitz(norm), norm)
            else:
                assume, corridor = al.Slopes(f.slopes()), slopes_corridor(X, y, f.slopes())
            bound = al.certify(model.fit(X, y, domain=box), X, y, box, assume).bound
            ratios.append(bound / search(worst_case(corridor, model.predict), box, rng))
        print(
            f"{name}: {len(ratios)} problems; bound over the search's maximum from "
            f"{min(ratios):.4f} (at least 1) to {max(ratios):.4f} (at most 1.02)",
            flush=True,
        )
        assert min(ratios) >= 1


if __name__ == "__main__":
    main(__doc__, table, random, soundness)
