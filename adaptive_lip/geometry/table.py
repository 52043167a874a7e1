"""The largest value of a rectilinear table over any box."""

from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, Index
from .compiled import kernel


class Table(NamedTuple):
    """Values on the cells of a grid over the unit cube, as arrays that a kernel can take.

    Attributes:
        edges: shape (d, widest + 1), padded with infinity.
        counts: shape (d,); cells along each axis.
        windows: shape (levels, cells); the maximum over 2**level cells along every axis,
            starting at each cell.
    """

    edges: Array
    counts: Index
    windows: Array

    @classmethod
    def of(cls, edges: list[Array], values: Array) -> Self:
        padded = np.full((len(edges), max(map(len, edges))), np.inf)
        for row, axis in zip(padded, edges, strict=True):
            row[: len(axis)] = axis
        levels = [values]
        while 2 ** len(levels) <= min(values.shape):
            wider, step = levels[-1], 2 ** (len(levels) - 1)
            for j, size in enumerate(values.shape):
                wider = np.maximum(wider, wider.take(np.arange(size) + step, j, mode="clip"))
            levels.append(wider)
        windows = np.reshape(levels, (len(levels), -1))
        return cls(padded, np.array(values.shape, dtype=np.intp), windows)

    def over(self, low: Array, high: Array) -> Array:
        """The largest value on each box (..., d)."""
        if self.windows.size == 1:
            return np.full(low.shape[:-1], self.windows.item())
        corners = (np.ascontiguousarray(end).reshape(-1, low.shape[-1]) for end in (low, high))
        return _largest_each(self, *corners).reshape(low.shape[:-1])

    @classmethod
    def constant(cls, d: int) -> Self:
        """The table that is 1 everywhere."""
        return cls(np.tile([0.0, 1.0], (d, 1)), np.ones(d, np.intp), np.ones((1, 1)))


@kernel()
def largest(table: Table, low: Array, high: Array, work: Index) -> float:
    """The maximum over every cell that one box enters. `work` is scratch of shape (4, d).

    A value holds on the faces of its cell too, so a box that lies flat in a face takes the side
    that gives less. A box then never gets more than one that holds it.
    """
    flat = 0  # work[3, :flat] are the axes along which the box lies in a face
    for j in range(len(low)):
        work[0, j] = _cell(table.edges, j, table.counts[j], low[j])
        work[1, j] = _cell(table.edges, j, table.counts[j], high[j])
        if work[1, j] > 0 and high[j] == table.edges[j, work[1, j]]:
            if work[0, j] == work[1, j]:
                work[0, j] -= 1
                work[3, flat], flat = j, flat + 1
            work[1, j] -= 1
    best = _largest_in_cells(table, work)
    for step in range(1, 1 << flat):  # a Gray code: each step crosses one face
        bit = 0
        while not step >> bit & 1:
            bit += 1
        j = work[3, bit]
        work[0, j] = work[1, j] = work[0, j] + (-1 if step >> (bit + 1) & 1 else 1)
        best = min(best, _largest_in_cells(table, work))
    return best


@kernel(inline="always")
def _largest_in_cells(table: Table, work: Index) -> float:
    """The maximum over the cells from work[0] to work[1], both included."""
    d, thinnest = work.shape[1], 1 << 30
    for j in range(d):
        work[2, j] = work[0, j]
        thinnest = min(thinnest, work[1, j] - work[0, j] + 1)
    level = 0
    while 2 << level <= thinnest:
        level += 1
    size, best = 1 << level, -np.inf
    while True:  # over overlapping windows that tile the box
        flat = 0
        for j in range(d):
            flat = flat * table.counts[j] + min(work[2, j], work[1, j] - size + 1)
        best = max(best, table.windows[level, flat])
        j = d - 1
        while j >= 0 and work[2, j] + size > work[1, j]:
            work[2, j] = work[0, j]
            j -= 1
        if j < 0:
            return best
        work[2, j] += size


@kernel()
def _largest_each(table: Table, low: Array, high: Array) -> Array:
    """`largest` for boxes of shape (b, d)."""
    work, out = np.empty((4, low.shape[1]), np.intp), np.empty(len(low))
    for i in range(len(low)):
        out[i] = largest(table, low[i], high[i], work)
    return out


@kernel(inline="always")
def _cell(edges: Array, j: int, count: int, x: float) -> int:
    """The cell of axis j that holds x; the first guess is right on an even grid."""
    cell = int(min(max(x * count, 0), count - 1))
    while cell > 0 and x < edges[j, cell]:
        cell -= 1
    while cell < count - 1 and x >= edges[j, cell + 1]:
        cell += 1
    return cell
