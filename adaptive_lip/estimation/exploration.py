"""Points that do not follow the error bar: the first ones, and those that explore."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from ..arrays import Array, Index, Mask
from ..domain import Domain
from ..geometry.picking import among_failures, untried
from ..region import Region, region_of
from .atlas import fewest_runs
from .window import CORNERED, corners

_LOOKOUTS = 1024  # points of a region, among which pieces with no run are looked for
_NEIGHBOURS, _IN_SIGHT = 4, 2  # of a point's nearest runs, so many must be in sight of it
_STOPS = np.array([0.2, 0.4, 0.6, 0.8])  # along a line, at which it is tested to be in the region
_ROUNDED = 0.02  # of the domain: how far a told run may be from the point that was asked for


def opening_size(d: int, *, brief: bool = False) -> int:
    """The evenly spread runs that come first. They are `brief` if only the best value counts."""
    return max(24 + (8 - brief) * d + 2**d * (d <= CORNERED - brief), (2 - brief) * fewest_runs(d))


def opening(domain: Domain, seed: int, *, brief: bool = False) -> Array:
    """An even spread with the corners early in it, and enough to spare for runs that fail.

    Under a `where`, points on the edge and in each piece of the region come early too.
    """
    d, size = domain.d, opening_size(domain.d, brief=brief)
    spread = qmc.Halton(d, rng=seed).random(4 * size)
    if not domain.limits:
        spread = spread if domain.is_box else domain.cover.placed(spread)
        ends = corners(domain) if d <= CORNERED - brief else spread[:0]
        return distinct(np.vstack([spread[: 4 * d], ends, spread[4 * d :]]), spread[:0])
    region = region_of(domain)
    edge = region.nearest(spread[~region.contains(domain.snapped(spread))])
    spread = region.spread(4 * size, np.random.default_rng(seed))
    first = np.vstack([spread[: 4 * d], corners(domain)])
    first = np.vstack([first, farthest(2 * d + 2, edge, first)])
    taken = np.vstack([first, spread[4 * d :]])[:size]
    hidden = _out_of_sight(domain, taken, size // 2)
    return distinct(np.vstack([first, hidden, spread[4 * d :]]), spread[:0])


def _out_of_sight(domain: Domain, taken: Array, most: int) -> Array:
    """Points for the pieces of a region from which no straight way leads to the nearest `taken`.

    Across a gap f may be anything, however well the fit does on this side.
    """
    region, candidates, known = region_of(domain), domain.cover.inside[:_LOOKOUTS], len(taken)
    while len(taken) < known + most:
        near = taken[KDTree(taken).query(candidates, _NEIGHBOURS)[1]]
        stops = domain.snapped(near + _STOPS[:, None, None, None] * (candidates[:, None] - near))
        clear = region.contains(stops.reshape(-1, region.d)).reshape(stops.shape[:-1]).all(0)
        candidates = candidates[(clear.sum(1) < _IN_SIGHT) & untried(candidates, taken)]
        if not len(candidates):
            break
        taken = np.vstack([taken, farthest(1, candidates, taken)])
    return taken[known:]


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
    points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    return points[untried(points, taken)]


def answers(asked: Array, told: Array) -> Index:
    """The told points that stand for asked ones, one for one."""
    distances = np.minimum(cdist(asked, told, "chebyshev"), _ROUNDED)
    rows, columns = linear_sum_assignment(distances)
    return np.sort(columns[distances[rows, columns] < _ROUNDED])
