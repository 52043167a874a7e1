"""The time and size of what is deployed, each beside its peer in the same run.

python -m benchmarks.deployment [section ...] [--quick]

It needs CoolProp and gcc. Times are process times, and the best of REPEATS.
"""

import subprocess
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import CoolProp
import numpy as np
import torch
from scipy.integrate import solve_ivp

import adaptive_lip as al

from . import problems
from .problems import PROBLEMS
from .sections import main

REPEATS = 5
# Times `model` on the points in a file, and prints the best nanoseconds for one.
TIMER = """
#include <stdio.h>
#include <time.h>
#include "model.h"
static double X[%(n)d][MODEL_INPUTS], y[MODEL_OUTPUTS];
int main(void) {
    double best = 1e9;
    if (fread(X, sizeof X, 1, stdin) != 1) return 1;
    for (int repeat = 0; repeat < %(repeats)d; ++repeat) {
        clock_t start = clock();
        for (int i = 0; i < %(n)d; ++i) model(X[i], y);
        double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
        if (seconds < best) best = seconds;
    }
    printf("%%f", best / %(n)d * 1e9);
    return 0;
}
"""


def seconds(function, *arguments):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def microseconds(function, X):
    """For each point, called from Python with its floats."""
    rows = X.tolist()
    return seconds(lambda: [function(a, b) for a, b in rows]) / len(rows) * 1e6


def in_c(result, X, **options):
    """A line on the exported C function: its time for one point, and its size."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        module = result.export(folder / "model.c", **options)
        (folder / "timer.c").write_text(TIMER % {"n": len(X), "repeats": REPEATS})
        for command in "gcc -std=c99 -O2 -c model.c", "gcc -O2 timer.c model.o -o timer -lm":
            subprocess.run(command.split(), cwd=folder, check=True)
        timed = subprocess.run(folder / "timer", input=X.tobytes(), capture_output=True, check=True)
        source, built = ((folder / file).stat().st_size / 1e3 for file in ("model.c", "model.o"))
    return (
        f"{float(timed.stdout):6.0f} ns, {source:,.0f} kB of source, {built:,.0f} kB built; "
        f"target {'met' if module.met else 'MISSED'}; {module.summary}"
    )


def drawn(result, count):
    return result.domain.from_unit(result.samples.region.draw(count, np.random.default_rng(1)))


@cache
def refrigerant():
    domain = al.Domain({"p": al.Log(1e5, 3e6), "T": (245, 420)}, where=problems.superheated)
    result = al.Loop(problems.vapour, domain, target=al.Relative(0.001), rng=0).run()
    return result, result.compile()


def coolprop(backend):
    state, inputs = CoolProp.AbstractState(backend, "R134a"), CoolProp.PT_INPUTS

    def properties(p, T):
        state.update(inputs, p, T)
        return state.rhomass(), state.hmass(), state.viscosity()

    return properties


def point(quick):
    """One point of `vapour`: density, enthalpy and viscosity to 0.1%."""
    result, compiled = refrigerant()
    X = drawn(result, 2000 if quick else 20_000)
    exact = np.array([problems.vapour(x) for x in X])
    print(f"{result.calls} calls, stopped at {result.stop.value!r}")
    callers = {
        "CoolProp's BICUBIC&HEOS": coolprop("BICUBIC&HEOS"),
        "CoolProp's full equation": coolprop("HEOS"),
        "compile()": compiled,
        "compile(compact=False)": result.compile(compact=False),
        "predict": lambda p, T: result.predict([[p, T]])[0],
        "predict, extrapolate=True": lambda p, T: result.predict([[p, T]], extrapolate=True)[0],
    }
    times = []
    for name, function in callers.items():
        errors = abs(np.array([function(*x) for x in X.tolist()]) / exact - 1).max(1)
        times.append(microseconds(function, X))
        print(
            f"{name:26} {times[-1]:6.2f} µs, {times[-1] / times[0]:5.2f} of the table's; error at "
            f"most {errors.max():.3%}, and {np.median(errors):.5%} at the median"
        )
    print("C:", in_c(result, X))
    print("C, compact=False:", in_c(result, X, compact=False))


def ode(quick):
    """Vapour in a heated pipe: friction lowers its pressure, and the wall raises its enthalpy."""

    def solve(properties):
        def rates(z, state):
            p, T = state.tolist()
            density, enthalpy, viscosity = properties(p, T)
            capacity = (properties(p, T + 0.5)[1] - enthalpy) / 0.5
            friction = 0.316 * (300 * 0.01 / viscosity) ** -0.25
            return -friction * 300**2 / (2 * 0.01 * density), 200 * (400 - T) / capacity / 3

        return solve_ivp(rates, (0, 30), [1e6, 330.0], max_step=0.02).y[:, -1]

    sides = {"compile()": refrigerant()[1], "CoolProp's full equation": coolprop("HEOS")}
    for name, properties in sides.items():
        p, T = solve(properties)
        print(
            f"{name:26} {seconds(solve, properties) * 1e3:6.1f} ms; ends at {p:.0f} Pa, {T:.3f} K"
        )


def gradients(quick):
    """Of water's density, certified to 0.1 kg/m³ from slope limits."""
    water = PROBLEMS["water"]
    result = al.Loop(
        water.simulator, water.domain, al.Slopes(water.slopes), target=0.1, rng=0
    ).run()
    X, steps = drawn(result, 500 if quick else 5000), np.diag([0.01, 1e4])

    def differences(function):
        return np.stack([(function(X + h) - function(X - h)) / (2 * h.sum()) for h in steps], -1)

    peers = {
        "the smooth model": lambda X: result.predict(X, guard=False, extrapolate=True),
        "the simulator": lambda X: np.array([water.simulator(x) for x in X]),
    }
    for name, function in peers.items():
        worst = abs(result.gradient(X) / differences(function) - 1).max(0)
        print(f"from the differences of {name}: at most {worst[0]:.2e} in T, {worst[1]:.2e} in p")
    print("C:", in_c(result, X))


def growth(quick):
    """The guard in C as the runs grow, and on a batch in torch."""
    sine, holder = PROBLEMS["sine"], PROBLEMS["holder"]
    studies = [(sine, al.Lipschitz(1), target) for target in (0.2, 0.05, 0.0125)[: 3 - quick]]
    studies += [(sine, al.Curvature(1), target) for target in (0.03, 0.003)]
    studies += [(sine, None, target) for target in (0.01, 1e-5)]
    studies += [(holder, al.Lipschitz(problems.holder_lipschitz), 2.0)] * (not quick)
    for problem, assume, target in studies:
        result = al.Loop(problem.simulator, problem.domain, assume, target=target, rng=0).run()
        X = drawn(result, 20_000)
        batch = seconds(result.to_torch(), torch.tensor(X[:2000])) / 2000 * 1e6
        name = type(assume).__name__ if assume else "Estimated"
        print(f"{name}, {result.calls:6,} runs: torch {batch:5.1f} µs; C", in_c(result, X))


if __name__ == "__main__":
    main(__doc__, point, ode, gradients, growth)
