"""A graded layout for `Curvature` in two or three inputs, by relaxing a Delaunay triangulation.

A simplex's error peaks at its circumcentre, or at the nearest point of the box to it; its *depth*
is that error over the one allowed. A peak that is too deep pulls the corners in, and where that is
not enough it gets a point of its own. No bound rests on this: what it misses is sampled later.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import Delaunay

from ..arrays import Array, Index
from ..geometry.grids import corner_bits

# 1/R² on unit boxes (..., d), where R is the covering radius that the requirement allows.
Density = Callable[[Array, Array], Array]

_ROUNDS = 30  # over which the depth allowed comes down from _FIRST_DEPTH to 1
_FIRST_DEPTH = 1.6
_LAST_MOVING_ROUND = 39  # after it, points are only added
_PULLS = 5  # times that the points move between one triangulation and the next
_EARLY_AIM, _LATE_AIM = 0.85, 0.97  # the share of the depth allowed that the moves aim for


def relaxed(fixed: Array, density: Density, sides: Array) -> Array:
    """The unit points to add to `fixed`, so that no peak is deeper than the density allows."""
    points = np.vstack([fixed, corner_bits(len(sides))])
    step = 0
    for _ in range(10 * _ROUNDS):
        limit = 1 + (_FIRST_DEPTH - 1) * max(1 - step / _ROUNDS, 0) ** 2
        simplices = Delaunay(points * sides / sides.max()).simplices
        peaks, weights, depths = _peaks(points[simplices], density, sides)
        for _ in range(_PULLS * (0 < step <= _LAST_MOVING_ROUND)):
            aim = _EARLY_AIM * limit if step < _ROUNDS else _LATE_AIM
            moves = _pulls(points, simplices, peaks, weights, depths / aim)
            moves[: len(fixed)] = 0
            on_face = points % 1 == 0
            points = np.where(on_face, points, (points + moves).clip(0, 1))
            peaks, weights, depths = _peaks(points[simplices], density, sides)
        over = np.flatnonzero(depths > limit)
        if not len(over) and step > _LAST_MOVING_ROUND:
            break
        # A peak gets a point if it is the deepest at every one of its corners.
        over = over[np.argsort(depths[over], kind="stable")]
        deepest = np.full(len(points), -1)
        np.maximum.at(deepest, simplices[over], np.arange(len(over))[:, None])
        chosen = over[(deepest[simplices[over]] == np.arange(len(over))[:, None]).all(1)]
        points = np.vstack([points, peaks[chosen]])
        # The rounds begin to count once adding points alone has done most of its work.
        step += bool(step or len(chosen) < len(points) / 100)
    return points[len(fixed) :]


def _peaks(corners: Array, density: Density, sides: Array) -> tuple[Array, Array, Array]:
    """For simplices (s, d + 1, d): each peak, its corners' weights, and its relative depth."""
    edges = (corners[:, 1:] - corners[:, :1]) * sides
    flat = ~(abs(np.linalg.det(edges)) > 1e-10 * np.linalg.norm(edges, axis=2).prod(1))
    edges[flat] = np.eye(len(sides))
    inverse = np.linalg.inv(edges)
    centres = (inverse @ (edges * edges).sum(2, keepdims=True))[..., 0] / 2
    peaks = (corners[:, 0] + centres / sides).clip(0, 1)
    inside = (peaks - corners[:, 0]) * sides
    rest = (inside[:, None] @ inverse)[:, 0]
    weights = np.column_stack([1 - rest.sum(1), rest]).clip(0)
    weights /= weights.sum(1, keepdims=True)
    ends = np.minimum(corners, peaks[:, None]), np.maximum(corners, peaks[:, None])
    depths = (inside * (2 * centres - inside)).sum(1) * (weights * density(*ends)).sum(1)
    return peaks, weights, np.where(flat, 0, depths)


def _pulls(points: Array, simplices: Index, peaks: Array, weights: Array, depths: Array) -> Array:
    """Each point's move: a share of those that would bring each of its peaks up to depth 1."""
    shares = (1 - 1 / depths.clip(1))[:, None] * weights / (2 * (weights**2).sum(1, keepdims=True))
    pulls = shares[..., None] * (peaks[:, None] - points[simplices])
    moves = [
        np.bincount(simplices.ravel(), pull.ravel(), len(points))
        for pull in pulls.transpose(2, 0, 1)
    ]
    return np.column_stack(moves) / (2 * (len(moves) - 1) ** 2)  # damped: many peaks pull at once
