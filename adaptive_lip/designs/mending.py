"""Closing the gaps that a region's edge leaves in a lattice for `Curvature`, before any is run.

They follow from the geometry alone, and looking at points finds them far sooner than a proof does.
No bound rests on this: what it misses is sampled later.
"""

import numpy as np

from ..arrays import Array
from ..assumptions.second_order.corridor import CurvatureCorridor
from ..assumptions.second_order.sites import Sites
from ..geometry.picking import worst_first
from .edges import closest
from .graded import Density

_ROUNDS = 16
_PROBES = 4  # for each point on the edge, times 2^d
_MOST_PROBES = 50_000
_WATCHED = 0.5  # a probe with this share of the allowed error is looked at again in the next round


def mended(points: Array, corridor: CurvatureCorridor, density: Density) -> Array:
    """The points, and more wherever they and the samples in hand leave too wide a simplex."""
    samples, sides, d = corridor.samples, corridor.sides, corridor.d
    if not len(points):
        return points
    region, rng = samples.region, np.random.default_rng(0)
    # A step of about the spacing, in a random direction, leaves the region only near its edge.
    start = points[
        rng.integers(len(points), size=min(_PROBES * 2**d * len(points), 8 * _MOST_PROBES))
    ]
    reach = 1 / np.sqrt(d * density(start, start).clip(1e-6))[:, None] / sides
    step = reach * rng.normal(size=start.shape)
    near_edge = ~region.contains(region.snapped((start + 2 * step).clip(0, 1)))
    probes = region.nearest((start + step)[near_edge][:_MOST_PROBES], rough=True)
    for _ in range(_ROUNDS):
        known = samples.plus(points, np.zeros((len(points), corridor.m)))
        sites = Sites(known, corridor.compute, corridor.limits, sides)
        if not (sites.spans and len(probes)):
            break
        depths, centres = _depths(sites, probes, density)
        kept = np.argsort(-depths)[: np.count_nonzero(depths > _WATCHED)]
        probes, depths, centres = probes[kept], depths[kept], centres[kept]
        if not len(kept):
            break
        # A simplex is at its worst nearest to the centre of the ball through its corners.
        first = np.unique(centres, axis=0, return_index=True)[1]
        peaks = closest(centres[first], region, sides)
        places, depths = (
            np.vstack([probes, peaks]),
            np.r_[depths, _depths(sites, peaks, density)[0]],
        )
        if not (over := depths > 1).any():
            break
        chosen = worst_first(places[over], depths[over], known.u, places[:0], sides, len(places))
        points = np.vstack([points, places[over][chosen]])
    return points


def _depths(sites: Sites, u: Array, density: Density) -> tuple[Array, Array]:
    """The error at each point over the one allowed, and the centre of its simplex's ball."""
    index, weights, balls = sites.weights(u, shared=True)
    squares = ((sites.z[index[0, ..., 0]] - (u * sites.sides)[:, None]) ** 2).sum(-1)
    centres = np.where(balls[:, :1, -1] > 0, balls[:, 0, :-1] / sites.sides, u)
    return np.nan_to_num((abs(weights[0, ..., 0]) * squares).sum(1) * density(u, u)), centres
