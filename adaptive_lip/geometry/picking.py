"""Picking points: spread out, worst first, and clear of where the simulator fails."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index, Mask
from ..region import sobol

_WORST = 0.7  # a round takes places whose error is at least this share of the largest
# A run in a hole that is under _DEEP times its limit may well close the next hole too, so such
# holes are picked _WIDE times as far apart.
_DEEP, _WIDE = 1.5, 2.0
_SAME = 1e-12  # unit distance under which two points are one


def evenly_ordered(points: Array, aspect: Array, rng: np.random.Generator) -> Array:
    """The points in an order whose every prefix is spread as the whole set is."""
    if len(points) < 3:
        return points
    curve = KDTree(points * aspect, leafsize=1).indices  # near points are near in this order
    return points[curve[np.argsort(np.argsort(sobol(len(points), 1, rng)[:, 0]))]]


def worst_first(
    holes: Array, errors: Array, known: Array, pending: Array, aspect: Array, wanted: int
) -> Index:
    """Holes in order of error, each as far from the rest and from `pending` as from `known`."""
    places = holes * aspect
    reach = KDTree(known * aspect).query(places)[0]
    free = np.ones(len(holes), dtype=bool)
    if len(pending):
        free = KDTree(pending * aspect).query(places)[0] > reach
    if not free.any():
        return np.flatnonzero(free)
    tree, floor = KDTree(places), _WORST * errors[free].max()
    chosen: list[int] = []
    for i in np.lexsort((-reach, -errors)):
        if errors[i] < floor and len(chosen) >= wanted:
            break
        if free[i]:
            chosen.append(i)
            radius = reach[i] * (1 if errors[i] > _DEEP else _WIDE)
            free[tree.query_ball_point(places[i], radius)] = False
    return np.array(chosen, dtype=np.intp)


def among_failures(points: Array, good: Array, failed: Array, aspect: Array) -> Mask:
    """Which points lie among failures: every one of the runs nearest to them failed."""
    nearest = points.shape[1] + 3
    if len(failed) < nearest or not len(points):
        return np.zeros(len(points), dtype=bool)
    to_failures = KDTree(failed * aspect).query(points * aspect, [nearest])[0][:, 0]
    return to_failures < KDTree(good * aspect).query(points * aspect)[0]


def beside_failures(good: Array, failed: Array, aspect: Array) -> Callable[[Array], Mask]:
    """A test for the points whose error may be due to a failure nearby."""
    failures, runs = KDTree(failed * aspect), KDTree(good * aspect)

    def beside(points: Array) -> Mask:
        places = points[:, : len(aspect)] * aspect  # coordinates along a mesh play no part
        return failures.query(places)[0] < 2 * runs.query(places)[0]

    return beside


def clear_of(
    points: Array, failed: Array, good: Array, aspect: Array, rng: np.random.Generator
) -> Array:
    """The points, with those close to a failure moved a random half-step away from it."""
    if not len(failed) or not len(points):
        return points
    reach = KDTree(good * aspect).query(points * aspect)[0]
    close = KDTree(failed * aspect).query(points * aspect)[0] < reach / 4
    step = rng.normal(size=points.shape)
    step *= (close * reach / 2 / np.linalg.norm(step, axis=1))[:, None] / aspect
    return 1 - np.abs(1 - np.abs(points + step) % 2)  # reflected into the cube


def untried(points: Array, tried: Array) -> Mask:
    """Which points are not among those `tried`."""
    if not len(tried) or not len(points):
        return np.ones(len(points), dtype=bool)
    return KDTree(tried).query(points, distance_upper_bound=_SAME)[0] > _SAME
