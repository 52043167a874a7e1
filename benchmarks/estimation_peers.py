"""SMT's kriging on the public functions, stopped when its true error is under 1%.

python -m benchmarks.estimation_peers [--quick]

It is told when to stop and makes no audit, which the loop's calls include. Where it has not got
there by its limit, it counts as if it had.
"""

import warnings

import numpy as np
from scipy.stats import gmean, qmc

from .estimation import LADDER, public_cases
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
    main(__doc__, smt)
