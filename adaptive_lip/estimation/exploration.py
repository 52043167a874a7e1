"""Points that do not follow the error bar: the first ones, and those that explore."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from ..arrays import Array, Index, Mask
from ..geometry.picking import among_failures, untried
from .atlas import fewest_runs

_CORNERED = 6  # with more inputs than this, the corners are too many to run them all
_ROUNDED = 0.02  # of the domain: how far a told run may be from the point that was asked for


def opening_size(d: int, *, brief: bool = False) -> int:
    """The evenly spread runs that come first. They are `brief` if only the best value counts."""
    return max(24 + (8 - brief) * d + 2**d * (d <= _CORNERED - brief), (2 - brief) * fewest_runs(d))


def opening(d: int, seed: int, *, brief: bool = False) -> Array:
    """An even spread with the corners early in it, and enough to spare for runs that fail."""
    spread = qmc.Halton(d, rng=seed).random(4 * opening_size(d))
    if d > _CORNERED - brief:
        return spread
    corners = np.indices((2,) * d).reshape(d, -1).T
    return np.vstack([spread[: 4 * d], corners, spread[4 * d :]])


def farthest(count: int, candidates: Array, taken: Array) -> Array:
    """Candidates one by one, each as far as can be from those before it and from `taken`."""
    distances, chosen = KDTree(taken).query(candidates)[0], []
    for _ in range(min(count, len(candidates))):
        chosen.append(best := distances.argmax())
        distances = np.minimum(distances, np.linalg.norm(candidates - candidates[best], axis=1))
    return candidates[chosen]


def promising(points: Array, good: Array, failed: Array) -> Mask:
    """Which points are neither among failures nor next to one."""
    if not len(failed) or not len(good):
        return np.ones(len(points), dtype=bool)
    apart = KDTree(failed).query(points)[0] > KDTree(good).query(points)[0] / 4
    return apart & ~among_failures(points, good, failed, np.ones(points.shape[1]))


def beside(good: Array, failed: Array, rng: np.random.Generator) -> Array:
    """Shape (1, d): a new point that is likely to run, near the run farthest from any failure."""
    safest = good[KDTree(failed).query(good)[0].argmax()]
    return safest + 0.05 * (rng.random((1, len(safest))) - safest)


def distinct(points: Array, taken: Array) -> Array:
    """The points in their order, without repeats and without those that are `taken`."""
    points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    return points[untried(points, taken)]


def answers(asked: Array, told: Array) -> Index:
    """The told points that stand for asked ones, one for one."""
    distances = np.minimum(cdist(asked, told, "chebyshev"), _ROUNDED)
    rows, columns = linear_sum_assignment(distances)
    return np.sort(columns[distances[rows, columns] < _ROUNDED])
