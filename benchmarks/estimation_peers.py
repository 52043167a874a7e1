"""Tasmanian and SMT on the public functions, each stopped when its true error is under 1%.

python -m benchmarks.estimation_peers [tasmanian smt] [--quick]

It needs `pip install Tasmanian smt`; the first is built from C++. The peers are told when to stop
and make no audit, which the loop's calls include. One that has not got there by its limit counts as
if it had.
"""

import warnings

import numpy as np
from scipy.stats import gmean, qmc

from .estimation import BUDGET, LADDER, public_cases
from .sections import main

KRIGING_BUDGET = 362  # as SMT's fits take too long beyond it


def calls_to_reach(case, steps, most):
    """The first size of those that `steps` yields, with a predictor, that is good enough."""
    for calls, predict in steps:
        if calls >= most or case.error(predict, search=False) < 0.01 * case.spread:
            return min(calls, most)
    return most


def compare(name, peer, most, quick):
    cases = public_cases()[:: 6 if quick else 1]
    found = [calls_to_reach(case, peer(case), most) for case in cases]
    print("  " + ", ".join(f"{case.name} {n}" for case, n in zip(cases, found, strict=True)))
    print(f"  {name}: geometric mean {gmean(found):.0f}; {found.count(most)} short at {most} calls")
    return found


def tasmanian(quick):
    import Tasmanian

    def refined(case, grid, refine):
        grid.setDomainTransform(np.array([[0.0, 1.0]] * case.d))
        while grid.getNumNeeded():
            grid.loadNeededPoints(case.f(grid.getNeededPoints())[:, None])
            yield grid.getNumLoaded(), lambda u: grid.evaluateBatch(u)[:, 0]
            refine(grid)

    def by_decay(grid):
        grid.setAnisotropicRefinement("iptotal", max(grid.getNumLoaded() // 5, 2), 0)

    def by_surplus(grid):
        """The tolerance falls until the grid grows by a fifth."""
        for tolerance in 0.5 ** np.arange(0, 40, 0.5):
            grid.setSurplusRefinement(tolerance, 0, "fds" if grid.isLocalPolynomial() else "")
            if grid.getNumNeeded() > grid.getNumLoaded() // 5:
                return

    def leja(refine):
        return lambda case: refined(
            case, Tasmanian.makeSequenceGrid(case.d, 1, 2, "level", "leja"), refine
        )

    def cubic(case):
        return refined(case, Tasmanian.makeLocalPolynomialGrid(case.d, 1, 1, 3), by_surplus)

    found = [
        compare("Leja grid, refined by each input's decay", leja(by_decay), BUDGET, quick),
        compare("Leja grid, refined by surplus", leja(by_surplus), BUDGET, quick),
        compare("Local cubic grid, refined by surplus", cubic, BUDGET, quick),
    ]
    print(f"  The best of them for each function: {gmean(np.min(found, 0)):.0f}")


def smt(quick):
    from smt.surrogate_models import KRG

    def kriging(case):
        points = qmc.Sobol(case.d, rng=0).random(512)
        for size in (size for size in LADDER if size > case.d + 1):
            model = KRG(print_global=False, n_start=1, theta0=[0.1], hyper_opt="Cobyla")
            model.set_training_values(points[:size], case.f(points[:size]))
            model.train()
            yield (
                size,
                lambda u, m=model: np.concatenate(
                    [m.predict_values(part)[:, 0] for part in np.array_split(u, 50)]
                ),
            )

    warnings.simplefilter("ignore")
    compare("Kriging on Sobol points", kriging, KRIGING_BUDGET, quick)


if __name__ == "__main__":
    main(__doc__, tasmanian, smt)
