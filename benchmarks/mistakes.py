"""How often a wrong assumption is certified, with the checks and without them.

python -m benchmarks.mistakes [--quick]

Each function's true constants are measured by finite differences. They are then stated at a share
of the truth, or with signs that are wrong. A certificate is false if the loop stops at "target"
and a dense test set shows an error over its bound. A loop that needs more than BUDGET calls stops
there, and certifies nothing.
"""

from collections import Counter

import numpy as np

import adaptive_lip as al

from .sections import main

BUDGET, TARGETS = 400, (0.05, 0.2, 0.1)  # calls; for each seed, a share of the output's spread
SHARES = (0.1, 0.01, 0.001)


def functions(rng):
    """Name, inputs and a function of unit points (n, d), whose features lie at random places."""
    at, corner = rng.uniform(0.15, 0.85, 4), rng.integers(2, size=5)
    return [
        ("sine", 2, lambda u: np.sin(6 * u - 3).prod(1)),
        ("damped", 1, lambda u: np.exp(-4 * u[:, 0]) * np.cos(25 * u[:, 0] + 9 * at[0])),
        ("resonance", 1, lambda u: 1 / (1 + 900 * (u[:, 0] - at[1]) ** 2)),
        ("bump", 2, lambda u: np.exp(-40 * ((u - at[:2]) ** 2).sum(1))),
        ("front", 2, lambda u: np.tanh(15 * (u[:, 0] + 0.5 * u[:, 1] - 0.25 - at[2]))),
        ("saddle", 2, lambda u: (u[:, 0] - at[0]) * (u[:, 1] - at[3])),
        ("ripples", 2, lambda u: np.cos(14 * np.hypot(u[:, 0] + at[0], u[:, 1] - at[1]))),
        ("corner", 3, lambda u: (1 + 1.5 * abs(u - corner[:3]).sum(1)) ** -4),
        ("waves", 3, lambda u: np.sin(5 * u[:, 0] + 9 * at[0]) + u[:, 1] * np.cos(4 * u[:, 2])),
        ("peak", 4, lambda u: (1 / (1 + 6 * (u - at) ** 2)).prod(1)),
        ("growth", 5, lambda u: np.exp(abs(u - corner).sum(1))),
    ]


def mistakes(f, u):
    """Wrong assumptions about f, by kind."""
    steps = 1e-4 * np.eye(u.shape[1])

    def gradient(u):
        return np.stack([f(u + step) - f(u - step) for step in steps], -1) / 2e-4

    inner = u.clip(1e-3, 1 - 1e-3)
    slopes = gradient(inner)
    hessians = np.stack([gradient(inner + s) - gradient(inner - s) for s in steps], -1) / 2e-4
    K, M = np.linalg.norm(slopes, axis=1).max(), np.linalg.norm(hessians, 2, (1, 2)).max()
    along, bends = abs(slopes).max(0), abs(np.diagonal(hessians, 0, 1, 2)).max(0)
    for share in SHARES:
        yield f"Lipschitz at {share}", al.Lipschitz(share * K)
        yield f"Slopes at {share}", al.Slopes(share * np.c_[-along, along])
        yield f"Curvature at {share}", al.Curvature(share * M)
        yield f"AxisCurvature at {share}", al.AxisCurvature(share * np.c_[-bends, bends])
    for sign in 1, -1:
        if (sign * slopes < 0).any():
            yield "wrong signs", al.Slopes([sorted([0, sign * np.inf])] * u.shape[1])


def false_certificates(quick):
    tried, false, most = Counter(), {0: Counter(), None: Counter()}, 0
    for seed, share in enumerate(TARGETS[: 1 if quick else None]):
        rng = np.random.default_rng(seed)
        for name, d, f in functions(rng):
            u = rng.uniform(-0.1, 1.1, (5000, d)).clip(0, 1)
            options = {"target": share * np.ptp(f(u)), "max_calls": BUDGET, "rng": seed}
            for kind, assume in mistakes(f, u):
                tried[kind] += 1
                for checks in false:
                    loop = al.Loop(
                        lambda x, f=f: f(x[None])[0], [(0, 1)] * d, assume, checks=checks, **options
                    )
                    try:
                        result = loop.run()
                    except al.AssumptionError:
                        break  # the design refutes it, and the checks come after that same design
                    most = max(most, result.certificate.checks)
                    error = abs(result.predict(u) - f(u)).max()
                    if result.stop == "target" and error > result.certificate.bound:
                        false[checks][kind] += 1
                        if checks is None:
                            print(f"  false: {name}, {kind}, seed {seed}, error {error:.3g}")
    for kind, count in [*tried.items(), ("all", tried.total())]:
        without, with_ = (c.total() if kind == "all" else c[kind] for c in false.values())
        print(f"  {kind:24} of {count:3}: {without:3} false without checks, {with_} with them")
    print(f"  target: at most 2 in 100 with them. They took at most {most} calls (20)")


if __name__ == "__main__":
    main(__doc__, false_certificates)
