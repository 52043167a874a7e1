"""Which side of a jump each run lies on."""

import numpy as np
from scipy.spatial.distance import cdist

from ..arrays import Array, Mask
from .atlas import one_thread
from .exploration import farthest_rows
from .kernel import matern
from .tuning import tune

_RUNS = 300  # that are sorted, at most: the most spread out
_RATES = (1.5, 4.0, 10.0)  # of the kernel, of which the likeliest is used
_DRIFT = 0.5  # of the jump: how much its size may vary along it
_SAME_SIDE = 2.0  # log odds that a run is on the side of the nearest one that has been sorted


def sides_of_jump(u: Array, y: Array, ends: tuple[int, int]) -> tuple[Array, Array]:
    """Runs (n, d) on either side of a jump in y (n,), given the rows of two that straddle it.

    y is taken for a smooth function, plus a smooth step on one side. Starting from the jump, the
    run that is best predicted goes to the side whose prediction it fits, and then joins the fit.
    """
    rows = np.r_[ends, farthest_rows(min(_RUNS, len(u) - 2), u, u[list(ends)])]
    u, y, d = u[rows], (y[rows] - y[ends[0]]) / np.ptp(y), u.shape[1]
    # The jump spoils a fitted kernel's rates, but they still show which inputs matter.
    with one_thread():
        fitted = np.linalg.norm(tune(u, y[:, None], np.ones(d), None, 1.0).metric, axis=1)
        aspects = [aspect / np.linalg.norm(aspect) for aspect in (np.ones(d), fitted)]
        found = [_sorted(u * rate * aspect, y) for rate in _RATES for aspect in aspects]
    second = max(found, key=lambda each: each[0])[1]
    return u[~second], u[second]


def _sorted(z: Array, y: Array) -> tuple[float, Mask]:
    """The log likelihood, and which runs are on the side of the second."""
    n, apart = len(z), cdist(z, z)
    # Rows i and n + i are the value at run i, were it on the first side or on the second.
    covariance = np.kron([[1, 1], [1, 1 + (_DRIFT * y[1]) ** 2]], matern(apart, 2))
    mean, variance = np.repeat([0, y[1]], n), covariance.diagonal() + (0.02 * y[1]) ** 2
    factor, side, likelihood = np.zeros((n, 2 * n)), np.full(n, -1), 0.0
    for step in range(n):
        i = step if step < 2 else np.where(side < 0, variance[:n] + variance[n:], np.inf).argmin()
        both = np.array([i, n + i])
        logs = -((y[i] - mean[both]) ** 2 / variance[both] + np.log(variance[both])) / 2
        logs[side[np.where(side < 0, np.inf, apart[i]).argmin()]] += _SAME_SIDE
        side[i] = step if step < 2 else logs.argmax()
        row, likelihood = both[side[i]], likelihood + logs[side[i]]
        factor[step] = (covariance[row] - factor[:, row] @ factor) / variance[row] ** 0.5
        mean = mean + factor[step] * (y[i] - mean[row]) / variance[row] ** 0.5
        variance = variance - factor[step] ** 2
    return likelihood, side == 1
