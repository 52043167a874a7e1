"""Fitting a design to a region: which points of a lattice it needs, and about how many."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from ..arrays import Array, Index, Mask
from ..band import Boxes
from ..domain.cover import Cover
from ..geometry.grids import crossed
from ..region import Region, Restricted, sobol

Grid = list[Array]  # the rising unit coordinates of its nodes along each axis

EDGE_LAYER = 0.5  # covering radii: a design for a region is about as large as for one so much wider
_SURVEY = 2048  # points of the box from which the way to the region is measured
_ALL_AT_ONCE = 20_000  # a grid of more points is pruned by halves before it is listed
_TURNS, _TRIES = 2, 8  # of the search for the nearest point; directions for each input in a turn


def near_region(grid: Grid, region: Region, reach: Array, block: tuple[Any, Any] = (0, 1)) -> Array:
    """A grid's points, less those proven to be over `reach` (d,) from the region.

    Blocks of nodes are halved in turn, so a small region in a huge grid costs only what it holds.

    Args:
        block: the corners of the box of which the grid's coordinates are shares.
    """
    sizes, (start, end) = np.array([len(nodes) for nodes in grid]), block
    if not (region.limited.any() and sizes.all()):
        return crossed(grid)

    def at(index: Index) -> Array:
        return np.column_stack([nodes[i] for nodes, i in zip(grid, index.T, strict=True)])

    def near(low: Array, high: Array) -> Mask:
        ends = start + (end - start) * np.array([low, high]) + np.array([-reach, reach])[:, None]
        return ~region.excludes(Boxes(*torch.tensor(region.snapped(ends.clip(0, 1))))).numpy()

    if sizes.prod(dtype=float) <= _ALL_AT_ONCE:
        points = crossed(grid)
        return points[near(points, points)]
    first, last, found = 0 * sizes[None], sizes[None] - 1, []
    while len(first):
        kept, single = near(at(first), at(last)), (first == last).all(1)
        found.append(at(first[kept & single]))
        first, last = first[kept & ~single], last[kept & ~single]
        cut, middle = np.eye(len(grid), dtype=bool)[(last - first).argmax(1)], (first + last) // 2
        first, last = (
            np.vstack([first, np.where(cut, middle + 1, first)]),
            np.vstack([np.where(cut, middle, last), last]),
        )
    return np.vstack(found)


def onto_edge(
    points: Array,
    region: Region,
    sides: Array,
    reach: float,
    apart: float,
    *,
    inner_first: bool = False,
) -> Array:
    """A lattice's points in the region, and for those just outside, the nearest on its edge.

    Args:
        sides: the cube's, in the metric in which the lattice covers with radius 1.
        reach: how far outside a point may be and still be moved to the edge.
        apart: how near to another a moved point may end.
        inner_first: whether a moved point gives way to one inside that is nearer, or the reverse.
    """
    if not region.limited.any():
        return points
    inside = region.contains(points)
    kept, moved = points[inside], closest(points[~inside], region, sides)
    gaps = np.linalg.norm((moved - points[~inside]) * sides, axis=1)
    # The farthest go first: they land in the region's corners, and all are needed if none is near.
    moved = moved[np.argsort(-gaps)][np.sort(-gaps) >= -max(reach, gaps.min(initial=np.inf))]
    if inner_first and len(kept):
        moved = moved[KDTree(kept * sides).query(moved * sides)[0] > apart]
    points = np.vstack([moved, kept])
    tree, free = KDTree(points * sides), np.ones(len(points), bool)
    for i, others in enumerate(tree.query_ball_point(moved * sides, apart)):
        if free[i]:
            free[others], free[i] = False, True
    return points[free]


def closest(u: Array, region: Region, sides: Array) -> Array:
    """`region.nearest`, made nearly exact in the metric `sides`.

    The sphere around a point through the best place so far cuts a cap off the region, and the
    middle of that cap lies straight across the nearest edge.
    """
    best, rng, d = region.nearest(u), np.random.default_rng(0), region.d
    if not isinstance(region, Restricted):
        return best
    for spread in 0.5 ** np.arange(_TURNS):
        way = (best - u) * sides
        radius = np.linalg.norm(way, axis=1)[:, None, None]
        tries = way[:, None] + spread * radius * rng.normal(size=(_TRIES * d, d)) / np.sqrt(d)
        tries *= 1.2 * radius / np.linalg.norm(tries, axis=2, keepdims=True).clip(1e-300)
        tries = region.snapped((u[:, None] + tries / sides).clip(0, 1))
        hits = region.contains(tries.reshape(-1, d)).reshape(len(u), _TRIES * d, 1)
        middle = region.snapped((best + (tries * hits).sum(1)) / (1 + hits.sum(1)))
        rows = np.flatnonzero(region.contains(middle))
        edge = region.cover.edge_between(middle[rows], u[rows])[0]
        better = np.linalg.norm((edge - u[rows]) * sides, axis=1) < radius[rows, 0, 0]
        best[rows[better]] = edge[better]
    return best


def share_within(
    region: Region, sides: Array, reach: float, block: tuple[Any, Any] | None = None
) -> float:
    """About what share of the box, or of a block of it, is within `reach` of the region."""
    if not (isinstance(region, Restricted) and region.limited.any()):
        return 1.0
    (u, ways), (low, high) = _ways(region.cover), block or (0, 1)
    near = (np.linalg.norm(ways * sides, axis=1) <= reach)[((low <= u) & (u <= high)).all(1)]
    least = region.cover.volume if len(near) in (0, len(u)) else 0  # a thin region may be missed
    return max(float(near.sum()) / max(len(near), 1), least)


@lru_cache(maxsize=8)
def _ways(cover: Cover) -> tuple[Array, Array]:
    """Points spread over the box, and their steps to the region. Every forecast asks for them."""
    u = cover.placed(sobol(_SURVEY, cover.inputs.d, np.random.default_rng(0)))
    return u, cover.nearest(u) - u
