"""Goals with no assumption: calls, audits and probes included, and whether the answers held.

python -m benchmarks.estimated_goals [lowpass relative region held_out] [--quick]

A true extreme is the best on a dense test set, raised by a local search from its best points.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.optimize import direct, minimize

import adaptive_lip as al

from .estimation import BUDGET, held_out_cases
from .problems import PROBLEMS, superheated, vapour
from .sections import main

WORST_PEAK = 12.1439  # dB, of `lowpass`, rounded down
DIRECT_BUDGET = 20_000


def direct_calls(f, domain, value):
    """The calls until SciPy's DIRECT first reaches a value. It cannot tell that it has."""
    seen = []
    options = {"maxfun": DIRECT_BUDGET, "maxiter": DIRECT_BUDGET, "vol_tol": 0, "len_tol": 0}
    goal = {"f_min": -value, "f_min_rtol": 1e-12}
    direct(lambda x: seen.append(np.max(f(x))) or -seen[-1], list(domain), **options, **goal)
    reached = np.array(seen[:DIRECT_BUDGET]) >= value
    return int(reached.argmax()) + 1 if reached.any() else np.inf


def first_at(result, value):
    """The calls until a loop first reached a value."""
    reached = result.y.reshape(len(result.y), -1).max(1) >= value
    return int(reached.argmax()) + 1 if reached.any() else np.inf


def lowpass(quick):
    problem = PROBLEMS["lowpass"]
    for goal, value, most in (
        (al.Maximum(0.01), WORST_PEAK - 0.01, 200),
        (al.Spec(high=12.1), 12.1, 80),
    ):
        results = [
            al.Loop(problem.simulator, problem.domain, target=goal, rng=seed).run()
            for seed in range(2 if quick else 20)
        ]
        calls, found = [r.calls for r in results], [first_at(r, value) for r in results]
        print(
            f"  {goal}: {min(calls)} to {max(calls)} calls (at most {most}); {value:.6g} dB "
            f"reached by call {max(found)}, and by DIRECT at "
            f"{direct_calls(problem.simulator, problem.domain, value)}\n    {results[0].answer}"
        )


def reaction(x):
    """(T, activation energy, concentration) -> an Arrhenius rate with inhibition."""
    return 1e7 * np.exp(-x[1] / (8.314 * x[0])) * x[2] / (1 + 0.5 * x[2]) ** 2


def relative(quick):
    """Beside the absolute target that would give the same relative error."""
    cases = {
        "vapour": (vapour, al.Domain({"p": al.Log(1e3, 1.5e6), "T": (330, 420)})),
        "reaction": (reaction, al.Domain([(400, 900), (6e4, 9e4), (0.5, 5)])),
    }
    for name, (f, domain) in cases.items():
        X = domain.from_unit(
            np.clip(np.random.default_rng(0).uniform(-0.1, 1.1, (20_000, domain.d)), 0, 1)
        )
        y = np.array([f(x) for x in X])
        seeds = range(1 if quick else 5)
        results = [al.Loop(f, domain, target=al.Relative(0.001), rng=s).run() for s in seeds]
        calls, error = (
            [r.calls for r in results],
            max(abs(r.predict(X) / y - 1).max() for r in results),
        )
        plain = al.Loop(f, domain, target=0.001 * y.min(0), max_calls=BUDGET, rng=0).run()
        print(
            f"  {name}, {np.log10(y.max(0) / y.min(0)).max():.1f} decades: {min(calls)} to "
            f"{max(calls)} calls, true error {error:.2g}; absolute: {plain.calls} ({plain.stop})"
        )


def region(quick):
    """`vapour` on `superheated`, beside CoolProp's own table, by the distance from saturation."""
    import CoolProp
    from CoolProp.CoolProp import PropsSI

    table, rng = CoolProp.AbstractState("BICUBIC&HEOS", "R134a"), np.random.default_rng(0)

    def looked_up(X):
        found = np.full((len(X), 3), np.nan)
        for row, x in zip(found, X, strict=True):
            with suppress(ValueError):
                table.update(CoolProp.PT_INPUTS, *x)
                row[:] = table.rhomass(), table.hmass(), table.viscosity()
        return found

    domain = al.Domain({"p": al.Log(1e5, 3e6), "T": (245, 420)}, where=superheated)
    seeds = range(1 if quick else 5)
    results = [al.Loop(vapour, domain, target=al.Relative(0.001), rng=s).run() for s in seeds]
    calls, failed = [r.calls for r in results], sum(len(r.failures) for r in results)
    print(f"  {min(calls)} to {max(calls)} calls (at most 300), {failed} failed")
    p = np.geomspace(1e5, 3e6, 20_000)
    saturated = PropsSI("T", "P", p, "Q", 1, "R134a")
    for name, above in {
        "0.01 to 2 K above saturation": 0.01 * 200 ** rng.random(len(p)),
        "2 to 10 K": 2 + 8 * rng.random(len(p)),
        "farther": 10 + rng.random(len(p)) * (410 - saturated),
    }.items():
        X = np.c_[p, saturated + above]
        y = np.array([vapour(x) for x in X])
        ours = np.max([abs(r.predict(X) / y - 1).max(0) for r in results], axis=0)
        theirs = abs(looked_up(X) / y - 1)
        print(
            f"  {name}: worst relative error of density, enthalpy and viscosity "
            f"{', '.join(f'{e:.2g}' for e in ours)}; the table's "
            f"{', '.join(f'{e:.2g}' for e in np.nanmax(theirs, 0))}, over 0.1% at "
            f"{(theirs > 1e-3).any(1).mean():.1%} of the points, and it refuses "
            f"{np.isnan(theirs).any(1).mean():.1%}"
        )


def true_maximum(case):
    u, y = case.truth
    starts = np.r_[np.argsort(-y)[:10], np.random.default_rng(0).integers(len(u), size=20)]
    climbs = [
        minimize(lambda x: -case.f(x[None])[0], u[i], bounds=[(0, 1)] * case.d) for i in starts
    ]
    return max(y.max(), *(-found.fun for found in climbs))


def held_out(quick):
    """To 0.1% of the spread, on functions that tuned nothing; the public ones also negated."""
    rows = defaultdict(list)
    for seed in range(1 if quick else 3):
        for case in (case for case in held_out_cases(seed) if case.d > 1):
            negated = replace(case, name=f"-{case.name}", f=lambda u, f=case.f: -f(u))
            for each in [case] if case.hardest else [case, negated]:
                top, within, cube = true_maximum(each), 1e-3 * each.spread, [(0, 1)] * each.d
                options = {"vectorized": True, "rng": seed, "max_calls": BUDGET}
                result = al.Loop(each.f, cube, target=al.Maximum(within), **options).run()
                held = top <= result.answer.high + 1e-6 * within
                peer = direct_calls(lambda x, f=each.f: f(x[None]), cube, top - within)
                facts = result.calls, first_at(result, top - within), peer
                group = "corner" if each.hardest else "public", int(np.digitize(each.d, [4, 7, 11]))
                rows[group].append((*facts, result.stop == "target", held))
                print(
                    f"  {each.name:21} d={each.d:<2} seed {seed}  {result.stop:9} calls, found at, "
                    f"DIRECT: {facts}{'' if held else '  MISS'}",
                    flush=True,
                )
    for (kind, size), found in sorted(rows.items()):
        calls, ours, peer, stopped, held = np.transpose(found)
        print(
            f"  {kind}, {('2-3', '4-6', '7-10', '11-20')[size]} inputs: {stopped.sum():.0f} of "
            f"{len(calls)} at the target, {held.sum():.0f} held; calls {np.median(calls):.0f}, "
            f"most {calls.max():.0f}; found at {np.median(ours):.0f}; "
            f"DIRECT {np.median(peer):.0f}, never in {np.isinf(peer).sum()}"
        )


if __name__ == "__main__":
    main(__doc__, lowpass, relative, region, held_out)
