"""Whether estimates hold that no loop has probed: of stored runs, or of a loop cut short.

python -m benchmarks.unchosen_runs [certify replay budget]

The two halves share no function. The rules were chosen on the first, and never on the second.
A function takes T (n, d), each input's distance from a corner that is drawn at random, and rates
r (d,) that sum to 1. A field takes its nodes s, and two smooth functions a and b of the inputs.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy import cos, exp, log, maximum, minimum, sin, sqrt, tanh
from scipy.stats import qmc

import adaptive_lip as al

from .sections import main

NODES = np.linspace(0, 1, 160)
FUNCTIONS = {
    "tuning": {
        "wave": lambda T, r: cos(1 + 7 * T @ r),
        "additive": lambda T, r: sin(4 * T + 9 * r) @ r,
        "bump": lambda T, r: exp(-25 * (T - 0.35) ** 2 @ r),
        "growth": lambda T, r: exp(-6 * T @ r),
        "pole": lambda T, r: 1 / (0.08 + T @ r),
        "peak on a wave": lambda T, r: (
            (1 + len(r) * T @ r) ** -3 + 0.3 * sin(3 * T[:, 0] + T[:, -1])
        ),
        "peak on a slope": lambda T, r: exp(-9 * T @ r) + T @ r[::-1] ** 2 / (r @ r),
        "kink": lambda T, r: abs(T @ r - 0.42) + 0.3 * T[:, 0] ** 2,
        "cone": lambda T, r: sqrt((T - 0.6) ** 2 @ r),
        "root": lambda T, r: sqrt(T[:, 0]) * (1 + T @ r),
        "front": lambda T, r: tanh(15 * (T @ r - 0.45)),
        "limit": lambda T, r: minimum(exp(2 * T @ r), 4.5),
        "product": lambda T, r: np.prod(1 + 2 * r * sin(3 * T), axis=1),
    },
    "held out": {
        "chirp": lambda T, r: sin(8 * (T @ r) ** 2) + T[:, 0],
        "quartic": lambda T, r: (2 * T - 0.8) ** 4 @ r - T[:, 0] * T[:, -1],
        "resonance": lambda T, r: 1 / (1 + 40 * (T - 0.7) ** 2 @ r),
        "arrhenius": lambda T, r: exp(-6 / (1.6 - T @ r)),
        "logarithm": lambda T, r: log(0.03 + T @ r),
        "peak on a ripple": lambda T, r: exp(-1.3 * len(r) * T @ r) + 0.25 * cos(5 * T @ r[::-1]),
        "pole on a bowl": lambda T, r: 0.02 / (0.15 + T @ r) ** 2 + (T - 0.4) ** 2 @ r,
        "larger of two": lambda T, r: maximum(sin(2 * T @ r), 0.9 - 0.6 * T[:, 0]),
        "hinge": lambda T, r: maximum(T @ r - 0.55, 0) + 0.2 * cos(2 * T[:, -1]),
        "power": lambda T, r: (T @ r) ** 0.6 + 0.2 * T[:, 0],
        "switch": lambda T, r: np.arctan(25 * (T**2 @ r - 0.3)),
        "clipped": lambda T, r: np.clip(sin(4 * T @ r - 2), -0.8, 0.9),
        "ratio": lambda T, r: (1 + T[:, 0]) / (1 + 3 * T**2 @ r),
    },
}
FIELDS = {
    "tuning": {
        "moving front": lambda s, a, b: tanh((s - 0.2 - 0.5 * a - 0.1 * b) / 0.03),
        "moving pulse": lambda s, a, b: (1 + b) * exp(-((s - a) ** 2) / 0.004),
        "moving kink": lambda s, a, b: abs(s - 0.1 - 0.8 * a) + 0.2 * b * s,
        "diffusion": lambda s, a, b: exp(-(s**2) / (0.02 + 0.3 * a)) * cos(3 * b * s),
    },
    "held out": {
        "wave train": lambda s, a, b: sin(9 * s * (0.5 + a) + b) * exp(-2 * s * b),
        "moving ramp": lambda s, a, b: maximum(0.9 * a + 0.1 * b - s, 0) ** 1.5 + 0.1 * s * b,
        "spectrum": lambda s, a, b: 1 / np.hypot(s - 0.15 - 0.7 * a, 0.04 + 0.05 * b),
        "layer": lambda s, a, b: (1 + a) * (1 - exp(-s / (0.01 + 0.2 * b))),
    },
}
INPUTS, RUNS = (1, 2, 2, 3, 3, 4, 5, 6, 8, 12), (50, 50, 100, 100, 100, 200, 200, 200, 400, 1000)


def clustered(n, d, rng):
    """Two thirds of the runs lie around three places."""
    u, centres = rng.random((n, d)), rng.random((3, d))
    near = centres[rng.integers(3, size=n)] + 0.1 * rng.normal(size=(n, d))
    return np.where(np.arange(n)[:, None] % 3, 1 - abs(1 - abs(near)), u)


DESIGNS = {
    "random": lambda n, d, rng: rng.random((n, d)),
    "latin": lambda n, d, rng: qmc.LatinHypercube(d, rng=rng).random(n),
    "sobol": lambda n, d, rng: qmc.Sobol(d, rng=rng).random(1024)[:n],
    "clustered": clustered,
}


@dataclass(frozen=True)
class Problem:
    name: str
    kind: str
    design: str
    X: np.ndarray
    f: Callable  # unit points (n, d) to (n, m)

    @property
    def cube(self):
        return [(0, 1)] * self.X.shape[1]

    def errors(self, predict, scale):
        """Shape (m,): the largest on faces, corners and inside, climbed where most of `scale`."""
        rng, d = np.random.default_rng(0), self.X.shape[1]
        u = rng.random((4000, d))
        u[::2] = np.clip(1.5 * u[::2] - 0.25, 0, 1)
        u, largest = np.vstack([u, list(product((0, 1), repeat=d))]), 0
        for step in 0.1 * 0.6 ** np.arange(10):
            errors = abs(predict(u) - self.f(u))
            largest = maximum(largest, errors.max(0))
            u = u[np.argsort(-(errors / scale).max(1))[:8]]
            tries = np.clip(u + step * rng.normal(size=(8, *u.shape)), 0, 1)
            u = np.vstack([u, *tries])
        return largest


def problem(half, number):
    rng = np.random.default_rng([len(half), number])
    d, n, design = rng.choice(INPUTS), rng.choice(RUNS), rng.choice(list(DESIGNS))
    corner, (r, q) = rng.integers(2, size=d), rng.uniform(0.3, 1.7, (2, d))
    r, q, names = r / r.sum(), q**3 / (q**3).sum(), rng.permutation(list(FUNCTIONS[half]))
    kind = ("one output", "one output", "three outputs", "odd nodes", "field")[number % 5]
    name = rng.choice(list(FIELDS[half])) if kind == "field" else names[0]
    first, node = [FUNCTIONS[half][each] for each in names[:3]], rng.integers(len(NODES) - 3)

    def f(u):
        T = abs(u - corner)
        if kind.endswith(("output", "outputs")):
            each = [10.0**k * g(T, np.roll(r, k)) for k, g in enumerate(first)]
            return np.transpose(each[: 1 if kind == "one output" else 3])
        a, b = (T @ r)[:, None], (T[:, ::-1] ** 2 @ q)[:, None]
        if kind == "field":
            return FIELDS[half][name](NODES, a, b)
        y = sin(3 * NODES + 2 * a) + b * NODES**2  # and the function itself at three nodes
        y[:, node : node + 3] = first[0](T, r)[:, None] * [0.5, 1, 0.5]
        return y

    return Problem(str(name), kind, str(design), DESIGNS[design](n, d, rng), f)


def estimated(p, y):
    model = al.Patchwork().fit(p.X, y, domain=p.cube)
    return model.predict, al.certify(model, p.X, y, p.cube, None).bounds


def replayed(p, y):
    result = al.replay(p.X[:200], y[:200], p.cube, None, target=_target(y, 0.05), rng=0)
    return result.predict, result.certificate.bounds


def cut_short(p, y):
    options = {"vectorized": True, "rng": 0, "progress": False, "max_calls": min(len(y), 300) // 2}
    result = al.Loop(p.f, p.cube, target=_target(y, 0.001), **options).run()
    return result.predict, result.certificate.bounds


def _target(y, share):
    """A field has one target for all its nodes."""
    return share * np.ptp(y, axis=0 if y.shape[1] < len(NODES) else None)


def measure(estimate, count, half="held out"):
    """An estimate misses if any output or node is off by more than its own bound."""
    ratios = defaultdict(list)
    for number in range(count):
        p = problem(half, number)
        predict, bounds = estimate(p, p.f(p.X))
        ratio = np.nan
        if np.isfinite(bounds).all():
            ratio = (p.errors(predict, bounds + 1e-300) / (bounds + 1e-300)).max()
        if ratio > 1:
            print(f"  missed {ratio:.2f}: {number}, {p.name}, {p.kind}, {p.design} {p.X.shape}")
        ratios[p.kind].append(ratio)
    for kind, each in (ratios | {"all": np.concatenate(list(ratios.values()))}).items():
        finite = np.array(each)[~np.isnan(each)]
        print(
            f"  {kind:13} {len(finite)} of {len(each)} finite, {(finite > 1).sum()} missed; "
            f"true/bound {np.median(finite):.2f}, most {finite.max(initial=0):.2f}",
            flush=True,
        )


def certify(quick):
    measure(estimated, 50 if quick else 600)


def replay(quick):
    measure(replayed, 50 if quick else 150)


def budget(quick):
    measure(cut_short, 50 if quick else 200)


if __name__ == "__main__":
    main(__doc__, certify, replay, budget)
