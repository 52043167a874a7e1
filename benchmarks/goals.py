"""Simulator calls to a certified answer, with default settings and the checks counted.

python -m benchmarks.goals [table] [curvature] [peers] [--quick]
"""

import heapq
import time
from itertools import count

import numpy as np

import adaptive_lip as al
from tests.reference import Waves

from .problems import PROBLEMS, holder_lipschitz
from .sections import main

ONE = al.Lipschitz(1)
ROWS = [
    ("sine", ONE, al.Maximum(0.01), 700),
    ("sine", ONE, al.Spec(high=1.05), 160),
    ("sine", ONE, al.Spec(high=0.98), 80),
    ("sine", ONE, al.SafeSet(high=0.5, within=0.02), 1500),
    ("holder", al.Lipschitz(holder_lipschitz), al.Maximum(0.1), 3300),
    ("stack", al.Slopes(PROBLEMS["stack"].slopes), al.Maximum(0.05), 400),
    ("bowl", al.Lipschitz(8**0.5), al.Relative(0.1), 2500),
]


def table(quick):
    for name, assume, goal, most in ROWS:
        problem, began = PROBLEMS[name], time.process_time()
        results = [
            al.Loop(problem.simulator, problem.domain, assume, target=goal, rng=seed).run()
            for seed in range(1 if quick else 5)
        ]
        seconds, calls = (time.process_time() - began) / len(results), [r.calls for r in results]
        print(
            f"{name}, {goal}: {calls[0]:,} calls, {min(calls):,} to {max(calls):,} over the seeds "
            f"(at most {most:,}); {seconds:.1f} s\n  {results[0].stop}. {results[0].answer}",
            flush=True,
        )


def curvature(quick):
    """Random sums of plane waves, under their proven constant M, to 1e-5 of M."""
    for d, most in (1, 300), (2, 900), (3, 2700):
        calls, began = [], time.process_time()
        for seed in range(2 if quick else 10):
            f = Waves(d, np.random.default_rng(seed))
            M, goal = f.curvature(), (al.Maximum, al.Minimum)[seed % 2]
            loop = al.Loop(
                f, [(0, 1)] * d, al.Curvature(M), target=goal(1e-5 * M), vectorized=True, rng=0
            )
            calls.append((result := loop.run()).calls)
            assert result.stop == "target"
        seconds = (time.process_time() - began) / len(calls)
        print(f"{d}-D: median {np.median(calls):.0f}, most {max(calls)} ({most}); {seconds:.1f} s")


def certified_doo(f, domain, constant, settled):
    """Trisects the box with the highest upper bound (Bachoc, Cesari and Gerchinovitz, 2021)."""
    heap, order, calls, best = [], count(), 0, -np.inf

    def push(low, high, value=None):
        nonlocal calls, best
        if value is None:
            value, calls = f((low + high) / 2), calls + 1
        best = max(best, value)
        top = value + constant(low[None], high[None])[0] * np.linalg.norm(high - low) / 2
        heapq.heappush(heap, (-top, next(order), low, high, value))

    push(*np.transpose(domain))
    while not settled(-heap[0][0], best):
        *_, low, high, value = heapq.heappop(heap)
        third = (high - low) / 3 * (np.arange(len(low)) == (high - low).argmax())
        for k in range(3):
            push(low + k * third, high - (2 - k) * third, value if k == 1 else None)
    return calls


def piyavskii(f, domain, constant, settled, side=801):
    """Runs the point with the highest upper envelope, on a grid of probes, which flatters it."""
    axes = np.meshgrid(*(np.linspace(*ends, side) for ends in domain))
    X = np.stack(axes, -1).reshape(-1, len(domain))
    tops, at, best = np.full(len(X), np.inf), len(X) // 2, -np.inf
    for calls in range(1, len(X)):
        x, value = X[at], f(X[at])
        tops = np.minimum(tops, value + constant * np.linalg.norm(X - x, axis=1))
        best = max(best, value)
        if settled(tops.max(), best):
            return calls
        keep = ~settled(tops, best)  # the other probes can never be the highest again
        X, tops = X[keep], tops[keep]
        at = tops.argmax()
    return None


def peers(quick):
    sine, holder = PROBLEMS["sine"], PROBLEMS["holder"]
    questions = {
        "the maximum to 0.01": lambda top, best: top <= best + 0.01,
        "under 1.05": lambda top, best: top <= 1.05,
        "a run over 0.98": lambda top, best: np.logical_or(best > 0.98, top <= 0.98),
    }
    for question, settled in questions.items():
        doo = certified_doo(sine.simulator, sine.domain, lambda *_: [1.0], settled)
        greedy = piyavskii(sine.simulator, sine.domain, 1.0, settled, 401 if quick else 1601)
        print(f"sine, {question}: certified DOO {doo:,}, Piyavskii-Shubert {greedy:,}", flush=True)
    doo = certified_doo(
        holder.simulator, holder.domain, holder_lipschitz, lambda top, best: top <= best + 0.1
    )
    print(f"holder, the maximum to 0.1: certified DOO {doo:,}")


if __name__ == "__main__":
    main(__doc__, table, curvature, peers)
