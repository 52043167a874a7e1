"""The allowance for rounded positions, where no finite limit says how steep f can be."""

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..samples import Samples

_NEAR = 2.0**40  # in steps; a farther sample's rise over one step is within the usual allowance


def rise_over(step: float, samples: Samples) -> Array:
    """Shape (m,): the most that f moves over a tiny unit `step`, going by neighbouring samples.

    Samples at different inputs that are closer than the step count with their whole difference.
    """
    distinct = samples.take(np.unique(samples.X, axis=0, return_index=True)[1])
    u, y, rise = distinct.u, distinct.y, np.zeros(samples.y.shape[1])
    ranks = range(1, 4 * u.shape[1] + 5)  # enough to reach past a tight cluster on one side
    found = KDTree(u).query(u, ranks, p=np.inf, distance_upper_bound=_NEAR * step)
    for distance, near in zip(found[0].T, found[1].T, strict=True):
        own = near < len(u)
        rises = abs(y[own] - y[near[own]]) * (step / np.maximum(distance[own, None], step))
        rise = np.maximum(rise, rises.max(0, initial=0))
    return rise
