"""Points that do not follow the error bar: those that explore, and keep off failures."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arrays import Array, Index, Mask, first_of_each
from ..geometry.picking import among_failures, untried
from ..region import Region

_ROUNDED = 0.02  # of the domain: how far a told run may be from the point that was asked for


def farthest(count: int, candidates: Array, taken: Array) -> Array:
    """Candidates one by one, each as far as can be from those before it and from `taken`."""
    return candidates[farthest_rows(count, candidates, taken)]


def farthest_rows(count: int, candidates: Array, taken: Array) -> Index:
    distances, chosen = KDTree(taken).query(candidates)[0], []
    for _ in range(min(count, len(candidates))):
        chosen.append(best := distances.argmax())
        distances = np.minimum(distances, np.linalg.norm(candidates - candidates[best], axis=1))
    return np.array(chosen, np.intp)


def promising(points: Array, good: Array, failed: Array) -> Mask:
    """Which points are neither among failures nor next to one."""
    if not len(failed) or not len(good):
        return np.ones(len(points), dtype=bool)
    apart = KDTree(failed).query(points)[0] > KDTree(good).query(points)[0] / 4
    return apart & ~among_failures(points, good, failed, np.ones(points.shape[1]))


def beside(region: Region, good: Array, failed: Array, rng: np.random.Generator) -> Array:
    """Shape (1, d): a new point that is likely to run, near the run farthest from any failure."""
    safest = good[KDTree(failed).query(good)[0].argmax()]
    return region.nearest(safest + 0.05 * (region.draw(1, rng) - safest))


def distinct(points: Array, taken: Array) -> Array:
    """The points in their order, without repeats and without those that are `taken`."""
    points = points[first_of_each(points)]
    return points[untried(points, taken)]


def answers(asked: Array, told: Array) -> tuple[Index, float]:
    """The told points that stand for asked ones, one for one, and the farthest that any moved."""
    distances = np.minimum(cdist(asked, told, "chebyshev"), _ROUNDED)
    rows, columns = linear_sum_assignment(distances)
    near = (moved := distances[rows, columns]) < _ROUNDED
    return np.sort(columns[near]), float(moved[near].max(initial=0))
