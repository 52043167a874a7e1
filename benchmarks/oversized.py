"""Inputs too large to finish: each must end in a valid bound, or be refused before any call.

Every case runs in a process of its own, and is allowed a minute of CPU time and 3 GB. It needs a
system with the `resource` module, such as Linux.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import adaptive_lip as al

from .sections import main

CALLS, SECONDS, GIGABYTES = 200, 60, 3
SIGNS = (0, np.inf)

# Each holds for `wave` on the unit cube, in d inputs.
ASSUMPTIONS: dict[str, Callable[[int], Any]] = {
    "Lipschitz": lambda d: al.Lipschitz(1),
    "1-norm": lambda d: al.Lipschitz(1, norm=1),
    "max norm": lambda d: al.Lipschitz(1, norm=np.inf),
    "regional K": lambda d: al.Lipschitz(lambda low, high: 1 + high.mean(1)),
    "Slopes": lambda d: al.Slopes([(0, 1 / d)] * d),
    "signs": lambda d: al.Slopes([SIGNS] * d),
    "Curvature": lambda d: al.Curvature(1),
    "regional M": lambda d: al.Curvature(lambda low, high: 1 + high.mean(1)),
    "AxisCurvature": lambda d: al.AxisCurvature([(-1, 1)] * d),
    "both": lambda d: [al.Curvature(1), al.Lipschitz(1)],
}


def wave(X: Any, outputs: int = 1) -> Any:
    values = np.sin(X.mean(-1))
    return values if outputs == 1 else values[..., None] * np.linspace(0.5, 1, outputs)


def loop(
    name: str, d: int, outputs: int = 1, target: float = 1e-3, offset: float = 0, **options: Any
) -> str:
    calls = []

    def simulator(x: Any) -> Any:
        calls.append(x)
        return offset + wave(x, outputs)

    try:
        given = simulator, [(0, 1)] * d, ASSUMPTIONS[name](d)
        study = al.Loop(*given, target=target, max_calls=CALLS, rng=0, **options)
        repr(study.forecast())
        result = study.run()
    except al.InputError as error:
        return f"refused after {len(calls)} calls: {error!s:.50}"
    repr(result)
    X = np.random.default_rng(1).random((200, d))
    error = abs(result.predict(X) - wave(X, outputs)).max()
    assert error <= result.certificate.bound
    return f"{result.stop} at {result.calls} calls, bound {result.certificate.bound:.3g}"


def certify(name: str, d: int) -> str:
    X, cube = np.random.default_rng(0).random((CALLS, d)), [(0, 1)] * d
    model = al.GaussianProcess().fit(X, wave(X), domain=cube)
    return f"bound {al.certify(model, X, wave(X), cube, ASSUMPTIONS[name](d)).bound:.3g}"


def _measure(case: Callable[..., str], args: tuple[Any, ...], options: dict[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (2 * SECONDS, 2 * SECONDS))
    outcome = case(*args, **options)
    seconds, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    verdict = "" if seconds <= SECONDS and peak <= GIGABYTES else "; MISSED"
    print(f"{outcome}; {seconds:.0f} s, {peak:.1f} GB{verdict}", flush=True)


def run(case: Callable[..., str], name: str, d: int, **options: Any) -> None:
    print(f"{name} in {d} inputs{f', {options}' if options else ''}: ", end="", flush=True)
    process = multiprocessing.get_context("spawn").Process(
        target=_measure, args=(case, (name, d), options)
    )
    process.start()
    process.join()
    if process.exitcode:
        print(f"MISSED, with exit status {process.exitcode}", flush=True)


def loops(quick: bool) -> None:
    sizes = {"Curvature": (6, 10, 20, 50), "AxisCurvature": (7, 20), "Lipschitz": (10, 50)}
    for name in sizes if quick else ASSUMPTIONS:
        for d in sizes.get(name, (10, 50))[-1 if quick else 0 :]:
            run(loop, name, d)


def variants(quick: bool) -> None:
    run(loop, "Lipschitz", 1, target=0.01, offset=1e12)
    for name in () if quick else ("Lipschitz", "Curvature"):
        run(loop, name, 12, target=1.5)  # nearly within reach, which is the hardest to settle
        run(loop, name, 20, outputs=500)
        run(loop, name, 20, surrogate="gp")


def certificates(quick: bool) -> None:
    for name in ("Lipschitz", "signs", "Curvature", "AxisCurvature")[: 1 if quick else None]:
        run(certify, name, 20)


if __name__ == "__main__":
    main(__doc__, loops, variants, certificates)
