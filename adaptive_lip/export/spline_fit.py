"""Fitting a spline to a model, by halving the cells in which it is too far off."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.ndimage import binary_dilation
from scipy.spatial import KDTree

from ..arrays import Array, Mask
from ..compute import Compute
from ..samples import Samples
from .spline import Spline, knots_of

MOST_INPUTS = 3  # a point takes 4^d coefficients, and the grid grows as a power
_MOST_COEFFICIENTS = 2**16  # half a megabyte, which stays in a processor's cache
_FIRST_CELLS, _FINEST, _ROUNDS = 8, 2.0**-11, 12  # along each axis; a cell's width; and of fitting
_AIM = 0.7  # of the allowed gap, at the points of the fit: it is larger between them
_TESTS = 2  # random points in each half of a cell along every axis, at which a fit is tested
_BY_RUN, _PROBES = 3, 2048  # further such points around each run, and spread over the region
_BLAME = 0.25  # an axis is refined where it bends by this share of the most that any does
_MOST_WORK = 2e10  # of the banded solve that a region needs: about a second
# Weights of the coefficients' third differences and of their sizes, which settle those that no
# point does. Solving again for the residual, so many times in all, takes their bias out.
_SMOOTHING, _RIDGE, _SOLVES = 1e-9, 1e-13, 3


class Fit(NamedTuple):
    """A spline, the unit points (n, d) at which it was last tested, and its gaps (n, m) there."""

    spline: Spline
    u: Array
    gaps: Array


def fitted_spline(
    function: Callable[[Array], Array],
    allowed: Callable[[Array], Array],
    samples: Samples,
    most_points: float,
    may_miss: float = 0.0,
) -> Fit | None:
    """A spline that is close enough to a function of unit points wherever it was tested.

    Args:
        allowed: from the function's values, how far off each may be.
        most_points: at which the function may be taken for one grid.
        may_miss: if no small spline is close enough, the share of its points that one may miss.
    """
    domain, region, rng = samples.domain, samples.region, np.random.default_rng(0)
    edges = [np.linspace(0, 1, _FIRST_CELLS + 1)] * domain.d

    def within(u: Array) -> Array:
        """Outside the region the function may be anything. A whole number's axis has no outside."""
        outside = ~region.contains(domain.snapped(u))
        u[outside] = region.nearest(u[outside])
        return u

    # A grid can miss an island, a thin arm or a narrow peak. The runs are dense wherever those are.
    if (_BY_RUN + 1) * len(samples) > most_points:
        return None
    anchors = np.vstack(
        [samples.u.clip(0, 1), within(_by_runs(samples.u, rng)), region.probes(_PROBES)]
    )
    anchored, rough = function(anchors), None
    for _ in range(_ROUNDS):
        # Two points to a cell lie on its edges and midway, where a spline is farthest off.
        axes, sizes = list(map(_halved, edges)), np.array([len(axis) + 2.0 for axis in edges])
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
        inside = region.contains(domain.snapped(grid.reshape(-1, domain.d))).reshape(
            grid.shape[:-1]
        )
        used = inside.copy()
        used[tuple(map(np.searchsorted, axes, anchors.T))] = True
        used = binary_dilation(used, np.ones((3,) * domain.d))
        work = 0 if inside.all() else sizes.prod() * (3 * sizes[1:].prod()) ** 2
        if not 0 < used.sum() <= most_points or work > _MOST_WORK:
            break
        values = function(u := within(grid[used]))
        if not np.isfinite(values).all() or sizes.prod() * values.shape[1] > _MOST_COEFFICIENTS:
            break
        table = np.full((*inside.shape, values.shape[1]), np.nan)
        table[inside] = values[inside[used]]
        points = np.vstack([u, anchors]), np.vstack([values, anchored])
        found = _on_points(edges, *points) if work else _on_grid(edges, table)
        spline, missed = (
            Spline(coefficients=found, edges=np.concatenate(edges)),
            np.zeros(table.shape, bool),
        )
        missed[used] = _gaps(spline, u, values) > _AIM * allowed(values)
        if missed[used].any(1).mean() < may_miss:
            rough = Fit(spline, u, _gaps(spline, u, values))
        if missed.any():
            bends = np.array([_bends(table, axis, j) for j, axis in enumerate(axes)])
            blamed = (missed & ~(bends < _BLAME * bends.max(0))).any(-1)  # by the edge, every axis
            places = [grid[own][:, j] for j, own in enumerate(blamed)]
        else:
            fresh = np.vstack([_around(axes, used, rng), _by_runs(samples.u, rng)])
            values = np.vstack([function(fresh := within(fresh)), anchored])
            gaps = _gaps(spline, u := np.vstack([fresh, anchors]), values)
            if (near := (gaps <= allowed(values)).all(1)).all():
                return Fit(spline, u, gaps)
            places = list(u[~near].T)
        edges = list(map(_refined, edges, places))
        if min(np.diff(axis).min() for axis in edges) < _FINEST:
            break
    return rough


def _gaps(spline: Spline, u: Array, values: Array) -> Array:
    return abs(Compute().map(spline, u, spline.forward_footprint) - values)


def _by_runs(u: Array, rng: np.random.Generator) -> Array:
    """Random points around each run, about as far off as its nearest neighbours."""
    reach = KDTree(u).query(u, [min(u.shape[1] + 2, len(u))])[0].repeat(_BY_RUN, 0)
    runs = u.repeat(_BY_RUN, 0)
    return (runs + reach * rng.uniform(-0.7, 0.7, runs.shape)).clip(0, 1)


def _around(axes: list[Array], chosen: Mask, rng: np.random.Generator) -> Array:
    """Random points near some nodes of a grid. Those past a face are put on it."""
    nodes = np.argwhere(chosen).repeat(_TESTS, 0)
    index = nodes + rng.uniform(-0.5, 0.5, nodes.shape)
    return np.stack(
        [np.interp(at, range(len(axis)), axis) for at, axis in zip(index.T, axes, strict=True)], 1
    )


def _refined(edges: Array, places: Array) -> Array:
    """With each cell halved that holds one of the places, or ends at one."""
    cells = [np.searchsorted(edges[1:-1], places, side) for side in ("left", "right")]
    return np.union1d(edges, _halved(edges)[1::2][np.concatenate(cells)])


def _halved(edges: Array) -> Array:
    return np.union1d(edges, (edges[1:] + edges[:-1]) / 2)


def _bends(table: Array, axis: Array, j: int) -> Array:
    """The size of the fourth differences of values on a grid, around each point along one axis."""
    values = np.moveaxis(table, j, -1)
    for order in range(1, 5):
        values = np.diff(values) / (axis[order:] - axis[:-order])
    values = abs(values) * (axis[4:] - axis[:-4]) ** 4
    return np.moveaxis(values.take(np.arange(len(axis)) - 2, -1, mode="clip"), -1, j)


def _on_grid(edges: list[Array], values: Array) -> Array:
    """The least-squares coefficients for a whole grid, which are found one axis at a time."""
    for j, axis in enumerate(edges):
        design = BSpline.design_matrix(_halved(axis), knots_of(axis), 3).toarray()
        values = np.moveaxis(np.tensordot(np.linalg.pinv(design), values, (1, j)), 0, j)
    return values


def _on_points(edges: list[Array], u: Array, values: Array) -> Array:
    """The least-squares coefficients for any points. Those that no point settles go on smoothly."""
    sizes, mean = np.array([len(axis) + 2 for axis in edges]), values.mean(0)
    weights, columns = np.ones((len(u), 1)), np.zeros((len(u), 1), np.intp)
    for axis, size, places in zip(edges, sizes, u.T, strict=True):
        own = BSpline.design_matrix(places, knots_of(axis), 3)
        weights = (weights[:, :, None] * own.data.reshape(-1, 1, 4)).reshape(len(u), -1)
        columns = (columns[:, :, None] * size + own.indices.reshape(-1, 1, 4)).reshape(len(u), -1)
    starts = np.arange(len(u) + 1) * weights.shape[1]
    design = sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(u), sizes.prod()))
    steps = [np.diff(np.eye(size), 3, 0) for size in sizes[::-1]]
    roughness = reduce(sparse.kronsum, [sparse.csr_array(step.T @ step) for step in steps])
    lower = sparse.tril(design.T @ design + _SMOOTHING * roughness, format="coo")
    banded = np.zeros(((lower.row - lower.col).max() + 1, sizes.prod()))
    banded[lower.row - lower.col, lower.col] = lower.data
    banded[0] += _RIDGE
    factor, found = cholesky_banded(banded, lower=True), np.zeros((sizes.prod(), len(mean)))
    for _ in range(_SOLVES):
        found += cho_solve_banded((factor, True), design.T @ (values - mean - design @ found))
    return (found + mean).reshape(*sizes, -1)
