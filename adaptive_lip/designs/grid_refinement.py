"""Filling holes under `AxisCurvature`, which learns only from whole planes of a tensor grid."""

from itertools import product

import numpy as np

from ..arrays import Array
from ..assumptions.base import Corridor
from ..assumptions.coverage import parts_of
from ..assumptions.second_order.axis_curvature import AxisCorridor
from ..geometry.picking import untried

_WORST = 0.3  # a round cuts the cells of holes that are at least this share as deep as the deepest
_NUDGE = 1e-7  # of the box: far more than runs on one plane differ by
_FINEST = 1e-9  # a cell's side that is not cut again


def grid_of(corridor: Corridor) -> AxisCorridor | None:
    """The corridor's tensor grid, if nothing else in it narrows with more runs."""
    closing = [part for part in parts_of(corridor) if part.closes]
    grids = [part for part in closing if isinstance(part, AxisCorridor)]
    return grids[0] if len(grids) == len(closing) else None


def off_planes(corridor: Corridor, points: Array, rng: np.random.Generator) -> Array:
    """Runs for the cells of a grid that a region's edge cuts, moved so that no two share a plane.

    Holes are centres of boxes. Any two in line would add a plane to the whole grid, to no purpose.
    """
    if not any(isinstance(part, AxisCorridor) and part.edge_trouble for part in parts_of(corridor)):
        return points
    return corridor.samples.region.nearest(abs(points - _NUDGE * rng.random(points.shape)))


def refined_grid(grid: AxisCorridor, holes: tuple[Array, Array] | None, tried: Array) -> Array:
    """The points that complete the grid in hand or, if none is missing, halve its worst cells.

    Args:
        holes: points (k, d), and the share of its tolerance that each uses.
        tried: points that are pending or have failed.
    """
    u, d, region = grid.samples.u, grid.samples.domain.d, grid.samples.region
    full = [
        axis.places[axis.count >= max(2 ** (d - 1), axis.count.max(initial=0) / 2)]
        for axis in grid.planes
    ]
    nodes = [np.union1d(places, [0.0, 1.0]) for places in full]
    tried = np.vstack([u, tried])
    if len(missing := _missing(nodes, tried, grid)) or holes is None or not len(holes[0]):
        return missing
    points, shares = holes
    points = points[shares >= _WORST * min(shares.max(), 1e300)]
    cells = [x.searchsorted(at).clip(1, len(x) - 1) for x, at in zip(nodes, points.T, strict=True)]
    gaps = np.array([x[cell] - x[cell - 1] for x, cell in zip(nodes, cells, strict=True)]).T
    costs = gaps * grid.lengths * (gaps > np.maximum(1.5 * region.steps, _FINEST))
    for j, (x, cell) in enumerate(zip(nodes, cells, strict=True)):
        cut = cell[(costs.argmax(1) == j) & (costs[:, j] > 0)]
        middles = region.snapped(np.outer(x[cut] + x[cut - 1], np.ones(d)) / 2)
        nodes[j] = np.union1d(x, middles[:, j])
    return _missing(nodes, tried, grid)


def _missing(nodes: list[Array], tried: Array, grid: AxisCorridor) -> Array:
    points, domain = np.array(list(product(*nodes))), grid.samples.domain
    return points[untried(domain.to_unit(domain.from_unit(points)), tried)]
