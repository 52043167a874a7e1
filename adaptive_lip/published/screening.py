"""Which samples to test an assumption on, when there are too many to test every pair."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Array, Index
from ..mesh import Product
from .constants import Constants

ALL_PAIRS = 10_000  # up to so many samples, every pair is tested
# Beyond that: the steepest steps, the random samples, and the samples nearest to the worst point.
STEEPEST, SPREAD, NEAR = 1000, 3000, 1000


def worth_testing(product: Product, constants: Constants) -> Index:
    """The ends of the steepest steps between neighbouring samples, and a spread of the rest.

    Every sample is an end of some step, so one that is out of line cannot hide.
    """
    ends, steepness = np.empty((2, 0), np.intp), np.empty(0)
    for first, second, slopes in _steps(product, constants):
        top = _least(-slopes, STEEPEST)
        ends, steepness = np.c_[ends, [first[top], second[top]]], np.r_[steepness, slopes[top]]
    spread = np.random.default_rng(0).integers(len(product), size=SPREAD)
    return np.union1d(ends[:, _least(-steepness, STEEPEST)], spread)


def nearest(product: Product, constants: Constants, point: Array) -> Index:
    """The samples nearest to a point in unit coordinates."""
    lengths, meshed = constants.lengths, product.meshed
    to_runs = np.zeros(len(product.u))
    for column, at, side in zip(product.u.T, point[~meshed], lengths[~meshed], strict=True):
        to_runs += ((column - at) * side) ** 2
    along = zip(product.nodes, point[meshed], lengths[meshed], strict=True)
    to_nodes = product.over_nodes([((axis - at) * side) ** 2 for axis, at, side in along])
    runs, nodes = _least(to_runs), _least(to_nodes)
    index = runs[:, None] * len(to_nodes) + nodes
    return index.ravel()[_least((to_runs[runs, None] + to_nodes[nodes]).ravel())]


def _least(values: Array, k: int = NEAR) -> Index:
    return np.argpartition(values, k)[:k] if len(values) > k else np.arange(len(values))


def _steps(product: Product, constants: Constants) -> Iterator[tuple[Index, Index, Array]]:
    """In chunks: two samples that are next to each other, and the slope between them over K_f."""
    lengths, meshed, (n, nodes, m) = constants.lengths, product.meshed, product.y.shape
    order = _cell_order(product.u * lengths[~meshed]) if n > 1 else np.arange(n)
    index = (order[:, None] * nodes + np.arange(nodes)).reshape(n, *product.sizes)
    y, limit = product.y.reshape(-1, m), np.maximum(constants.k_f, 1e-150)
    moves = np.diff(product.u[order], axis=0)
    gaps = [np.sqrt(np.square(moves, out=moves) @ lengths[~meshed] ** 2)]
    gaps += [
        np.diff(axis) * side for axis, side in zip(product.nodes, lengths[meshed], strict=True)
    ]
    for axis, gap in enumerate(gaps):
        lines = np.moveaxis(index, axis, 0).reshape(len(gap) + 1, -1)
        for part in constants.compute.chunks(len(gap), 4 * m * lines.shape[1]):
            first, second = lines[:-1][part], lines[1:][part]
            rise = ((np.abs(y[first] - y[second]) - 2 * product.noise) / limit).max(-1)
            with np.errstate(over="ignore"):
                slopes = rise / np.maximum(gap[part, None], 1e-300)
            yield first.ravel(), second.ravel(), slopes.ravel()


def _cell_order(points: Array) -> Index:
    """An order in which points mostly follow a near one: by the cell of a grid that each is in."""
    (n, d), key = points.shape, np.zeros(len(points))
    cells = max(2, round((n / 2) ** (1 / d)))
    for j, column in enumerate(points.T):
        place = (column - column.min()) * (cells / (np.ptp(column) * (1 + 1e-9) or 1))
        key = key * cells + (place if j == d - 1 else np.floor(place))
    return np.argsort(key)
