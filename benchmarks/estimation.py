"""The loop with no assumption: its calls, whether its estimate held, and the peers beside it.

python -m benchmarks.estimation [held_out tips public idle fields stored simulators development
                                 peers]

Every problem is mapped to the unit cube. The true error is the largest on a dense test set with
faces, corners and the flanks of the extremes, raised by a local search from its worst points.
"""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.stats import gmean, qmc
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import adaptive_lip as al

from .development import DEVELOPMENT
from .fields import fields
from .held_out import FAMILIES, POINTED, PUBLIC, drawn, pointed
from .problems import PROBLEMS
from .sections import main

CALLS = {"water": 150, "co2": 1000, "flame": 600, "circuit": 600, "plate": 4000}
BUDGET = 2500  # calls, for a held-out function
LADDER = [round(16 * 2 ** (k / 2)) for k in range(17)]  # calls at which true errors are compared


@dataclass(frozen=True)
class Case:
    name: str
    d: int
    f: Callable  # unit points (n, d) to (n,)
    tests: int
    stated_spread: float | None = None
    hardest: tuple | None = None  # a place, if it is known

    @cached_property
    def truth(self):
        rng, d = np.random.default_rng(2027), self.d
        u = rng.random((self.tests, d))
        u[::2] = np.clip(1.5 * u[::2] - 0.25, 0, 1)
        corners = (
            np.indices((2,) * d).reshape(d, -1).T if d < 13 else rng.integers(2, size=(4096, d))
        )
        u = np.unique(np.vstack([u, corners, *[self.hardest] * bool(self.hardest)]), axis=0)
        y = self.f(u)
        # Steps of any length from the extremes, along any number of inputs.
        starts = np.repeat(u[[y.argmin(), y.argmax()]], self.tests // 10, axis=0)
        moved = rng.random(starts.shape) < d ** -rng.random((len(starts), 1))
        flanks = starts + moved * rng.random((len(starts), 1)) * (rng.random(starts.shape) - starts)
        return np.vstack([u, flanks]), np.append(y, self.f(flanks))

    @property
    def spread(self):
        return self.stated_spread or np.ptp(self.truth[1])

    def error(self, predict, search=True):
        u, y = self.truth
        errors, rng = abs(predict(u) - y), np.random.default_rng(0)
        worst = np.argsort(-errors)[:8]
        u, errors = u[worst], errors[worst]
        for step in 0.06 * 0.65 ** np.arange(10 * search):
            tries = np.clip(u + step * rng.normal(size=(5, *u.shape)), 0, 1).reshape(-1, self.d)
            found = np.vstack([errors, abs(predict(tries) - self.f(tries)).reshape(5, -1)])
            u = np.vstack([u, tries]).reshape(6, -1, self.d)[found.argmax(0), range(len(u))]
            errors = found.max(0)
        return errors.max()

    @cache  # noqa: B019
    def run(self, share, seed, max_calls=None):
        """The result, its true error, and the loop's own seconds for each call."""
        simulating = []

        def timed(u):
            start = time.process_time()
            y = self.f(u)
            simulating.append(time.process_time() - start)
            return y

        start, target = time.process_time(), share * self.spread
        options = {"vectorized": True, "rng": seed, "progress": False, "max_calls": max_calls}
        result = al.Loop(timed, [(0, 1)] * self.d, target=target, **options).run()
        own = time.process_time() - start - sum(simulating)
        return result, self.error(result.predict), own / result.calls


@cache
def simulator(name):
    problem = PROBLEMS[name]
    low, high = np.transpose(problem.domain)

    def f(u):
        return np.array([problem.simulator(x) for x in low + u * (high - low)])

    return Case(name, len(low), f, 10_000 if name == "plate" else 30_000, problem.spread)


@cache
def formula(function):
    return Case(function.__name__, DEVELOPMENT[function][0], lambda u: function(*u.T), 30_000)


@cache
def public_cases():
    pairs = [(d, function) for d, functions in PUBLIC.items() for function in functions]
    return [Case(f.__name__, d, lambda u, f=f: f(*u.T), 20_000) for d, f in pairs]


def held_out_cases(seed):
    yield from public_cases()
    for family, sizes in FAMILIES.items():
        for d in sizes:
            f, corner = drawn(family, d, seed)
            yield Case(family.__name__, d, f, 20_000, hardest=tuple(corner))


def pointed_cases(seed):
    for name, d in product(POINTED, (2, 3, 4)):
        f, tip = pointed(name, d, seed)
        yield Case(name, d, f, 20_000, hardest=tuple(tip))


def tips(quick):
    """Functions that come to a point between the runs."""
    held_out(quick, pointed_cases)


def held_out(quick, cases=held_out_cases):
    """At 1%, on functions that tuned nothing. Every run is printed."""
    held = defaultdict(list)
    for seed in range(1 if quick else 4):
        for case in cases(seed):
            result, error, _ = case.run(0.01, seed, BUDGET)
            ratio = error / result.certificate.bound
            held[str(result.stop)].append(ratio <= 1)
            print(
                f"  {case.name:21} d={case.d:<2} seed {seed}  {result.stop:9} calls "
                f"{result.calls:4}  true/bound {ratio:.2f}{'  MISS' * int(ratio > 1)}",
                flush=True,
            )
    for stop, each in held.items():
        aim = " (target: 99 in 100)" * (stop == "target")
        print(f"  stopped at {stop!r}: held in {sum(each)} of {len(each)} runs{aim}")


def public(quick):
    """At 1%, on the public functions. It runs on any release, so that two can be compared."""
    seeds = range(1 if quick else 4)
    made = [[case.run(0.01, seed, BUDGET)[0].calls for seed in seeds] for case in public_cases()]
    for case, each in zip(public_cases(), made, strict=True):
        print(f"  {case.name:21} d={case.d:<2} {each}")
    print(f"  geometric mean {gmean(made, None):.0f}")


def idle(quick):
    """`sparse20` to 1%, with its inputs in a random order, and with fewer or more idle ones."""
    used, problem = [3, 8, 14, 0, 17], PROBLEMS["sparse20"]
    for d in (5, 20, 50):
        found = []
        for seed in range(2 if quick else 10):
            places = np.random.default_rng(seed).permutation(d)[:5]

            def f(u, places=places):
                return problem.simulator(dict(zip(used, u[:, places].T, strict=True)))

            result, error, _ = Case("sparse", d, f, 5000, problem.spread).run(0.01, seed)
            ranked = set(list(result.importance())[:3]) == {f"x{j}" for j in places[:3]}
            found.append((result.calls, error / result.certificate.bound, ranked))
        made, ratios, ranked = np.transpose(found)
        print(
            f"  d={d:<2} calls {made.min():.0f} to {made.max():.0f}{' (at most 220)' * (d == 20)}  "
            f"true/bound at most {ratios.max():.2f}  ranked right {ranked.sum():.0f}/{len(made)}"
        )


def report(case, share, seeds, aim=""):
    """Prints a line, and returns how many of the runs reached the target with a bound that held."""
    results, errors, seconds = zip(*(case.run(share, seed) for seed in range(seeds)), strict=True)
    calls = [result.calls for result in results]
    ratios = np.array(errors) / [result.certificate.bound for result in results]
    held = (ratios <= 1) & [result.stop == "target" for result in results]
    print(
        f"  {case.name:15} d={case.d} {share:.1%}  calls {np.median(calls):5.0f}, "
        f"most {max(calls):5}{aim}  true/bound {np.median(ratios):.2f}, most {ratios.max():.2f}  "
        f"held {held.sum()}/{seeds}  {1e3 * np.median(seconds):.1f} ms a call",
        flush=True,
    )
    return held.sum()


def simulators(quick):
    seeds = 1 if quick else 10
    held = [report(simulator(name), 0.01, seeds, f" (target {CALLS[name]:4})") for name in CALLS]
    print(f"  held in {sum(held)} of {seeds * len(held)} runs (target: all)")


def development(quick):
    for share, seeds in ((0.01, 5), (0.001, 3)):
        seeds = 1 if quick else seeds
        cases = [
            formula(function)
            for function, (_, fine) in DEVELOPMENT.items()
            if fine or share == 0.01
        ]
        held = [report(case, share, seeds) for case in cases]
        print(f"  at {share:.1%}, held in {sum(held)} of {seeds * len(held)} runs")


def stored(quick):
    """`certify` with no assumption on uniform random runs of the held-out functions."""
    for runs in (100, 300):
        ratios, infinite = {}, 0
        for seed in range(1 if quick else 2):
            for case in held_out_cases(seed):
                u, cube = np.random.default_rng(seed).random((runs, case.d)), [(0, 1)] * case.d
                model = al.Patchwork().fit(u, case.f(u), domain=cube)
                if np.isinf(bound := al.certify(model, u, case.f(u), cube, None).bound):
                    infinite += 1
                else:
                    ratios[case.name, case.d, seed] = case.error(model.predict) / bound
        misses = [
            f"{name} d={d} {ratio:.2f}" for (name, d, _), ratio in ratios.items() if ratio > 1
        ]
        print(
            f"  {runs} runs: {infinite} infinite; of {len(ratios)} finite, "
            f"{len(ratios) - len(misses)} held, median true/bound "
            f"{np.median(list(ratios.values())):.2f}; misses: {', '.join(misses) or 'none'}",
            flush=True,
        )


# A peer yields (calls, its claim as a share of the spread, whether it would stop, its predictor).


def fitted_gp(u, y, kernel, tune):
    """scikit-learn's GP. Its kernel is tuned on at most 400 of the runs."""
    if tune:
        some = np.random.default_rng(0).permutation(len(u))[:400]
        kernel = GaussianProcessRegressor(kernel, alpha=1e-9, normalize_y=True).fit(
            u[some], y[some]
        )
        kernel = kernel.kernel_
    return GaussianProcessRegressor(kernel, alpha=1e-9, normalize_y=True, optimizer=None).fit(u, y)


def gp_steps(case, grow, most):
    kernel, tuned = ConstantKernel() * Matern(np.ones(case.d), (1e-2, 1e2), nu=2.5), 0
    candidates = np.clip(1.2 * qmc.Sobol(case.d, rng=1).random(2048) - 0.1, 0, 1)
    u = qmc.Sobol(case.d, rng=0).random(16)
    y = case.f(u)
    while len(u) <= most:
        tune = len(u) > 1.3 * tuned
        gp, tuned = fitted_gp(u, y, kernel, tune), len(u) if tune else tuned
        kernel, covariance = gp.kernel_, gp.predict(candidates, return_cov=True)[1]
        claim = 3 * np.sqrt(covariance.diagonal().max()) / case.spread
        yield len(u), claim, claim < 0.01, gp.predict
        new = grow(len(u), candidates, covariance)
        u, y = np.vstack([u, new]), np.append(y, case.f(new))


def gp_loop(case, most):
    """The largest variance first, in batches of 8% that allow for each other."""

    def grow(n, candidates, covariance):
        variance, rows, chosen = covariance.diagonal().copy(), np.empty((0, len(candidates))), []
        for _ in range(max(1, int(0.08 * n))):
            chosen.append(i := variance.argmax())
            row = (covariance[i] - rows[:, i] @ rows) / np.sqrt(variance[i])
            rows, variance = np.vstack([rows, row]), variance - row**2
        return candidates[chosen]

    return gp_steps(case, grow, min(most, 1500))


def sobol_gp(case, most):
    points = qmc.Sobol(case.d, rng=0).random(8192)
    sizes = [*LADDER, len(points)]
    return gp_steps(case, lambda n, *_: points[n : sizes[sizes.index(n) + 1]], most)


def python_adaptive(case, most):
    """LearnerND, stopped at a loss of 0.001. The loss is not a claim about the error."""
    import adaptive

    learner = adaptive.LearnerND(lambda x: case.f(np.array([x]))[0], [(0, 1)] * case.d)
    stopped = False
    for calls in range(1, min(most, 1024 if case.d > 4 else most) + 1):
        (x,), _ = learner.ask(1)
        learner.tell(x, learner.function(x))
        stop = calls > 2**case.d + 1 and not stopped and learner.loss() < 0.001
        stopped |= stop
        if stop or (calls in LADDER and calls > 2**case.d + 1):
            points, values = np.array(list(learner.data)), list(learner.data.values())
            linear = LinearNDInterpolator(points, values)
            yield calls, None, stop, lambda u, linear=linear: linear(u.clip(1e-9, 1 - 1e-9))


def ours(case, most):
    result = case.run(0.01, 0)[0]
    for calls in (calls for calls in LADDER if calls < result.calls):
        model = al.Patchwork().fit(result.X[:calls], result.y[:calls], domain=result.domain)
        yield calls, None, False, model.predict
    yield result.calls, result.certificate.bound / case.spread, True, result.predict


def peers(quick):
    """One seed. "Truly 1%" is the first of the sizes in LADDER with a test error under it."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    for case in map(simulator, CALLS):
        for peer in (ours, gp_loop, sobol_gp, python_adaptive):
            stop, truly, checked = "", 0, 0
            for calls, claim, stops, predict in peer(case, 256 if quick else LADDER[-1]):
                last = calls, claim, predict
                if stops and not stop:
                    stop = "stops at " + describe(case, *last)
                if not truly and (rung := np.searchsorted(LADDER, calls, "right")) > checked:
                    checked = rung
                    truly = calls if case.error(predict, False) < 0.01 * case.spread else 0
                if stop and truly:
                    break
            stop = stop or "no stop by " + describe(case, *last)
            truly = truly or f"over {calls}"
            print(f"  {case.name:8} {peer.__name__:16} {stop:52} truly 1% at {truly}", flush=True)


def describe(case, calls, claim, predict):
    claimed = "no claim" if claim is None else f"claim {claim:.2%}"
    return f"{calls}, {claimed}, true {case.error(predict) / case.spread:.2%}"


if __name__ == "__main__":
    main(__doc__, held_out, tips, public, idle, fields, stored, simulators, development, peers)
