"""The lowest cones at very many points, from a short list for each cell of a grid.

Walking a tree is slow for its unpredictable branches. Points close together have nearly the same
lowest cones, so the tree is walked once for a cell, and its points only read the list.
"""

from typing import Any

import numpy as np

from ..arrays import ROUNDING, Array, Index, Mask
from .compiled import kernel
from .cone_tree import ConeTree
from .kd_tree import joined
from .threads import in_threads

_COLUMNS, _INPUTS = 16, 7  # with more of either, lists are too long to pay
_MEMORY = 2**27  # bytes, at most
_WORTH = 3  # a cell gets its list once so many points have been in it: about what the list costs
_FEW = 200  # points under which a batch goes straight to the tree


class Shortlists:
    """For a tree of cones that rise alike ahead and behind, under one constant everywhere.

    Args:
        density: cells for each sample.
        length: cones in each list.
    """

    def __init__(self, tree: ConeTree, density: float, length: int) -> None:
        self.tree, self.density, points = tree, density, tree.points
        self.length, self.start = min(length, len(points)), points.min(0)
        self.sides = np.maximum(points.max(0) - self.start, 1e-300)
        self.shape = _cells_along(self.sides * tree.aspect, density * len(points))
        self.asked = np.zeros(self.shape.prod(), np.intp)
        self.filled = np.zeros(len(self.asked), bool)
        self.centres = np.empty((len(self.asked), len(self.shape)))
        # Each list's samples, and their cones' heights at the centre of the cell, lowest first.
        self.index = np.empty((len(self.asked), tree.heights.shape[1], self.length), np.int32)
        self.values = np.empty(self.index.shape)

    @classmethod
    def of(cls, tree: ConeTree, density: float, length: int) -> "Shortlists | None":
        """None if the tree does not suit them."""
        (n, d), columns, gauge = tree.points.shape, tree.heights.shape[1], tree.gauge
        plain = gauge.table.windows.size == 1 and np.isfinite(gauge.up).all()
        small = (
            columns <= _COLUMNS and d <= _INPUTS and 12 * density * n * columns * length < _MEMORY
        )
        suits = plain and small and np.array_equal(gauge.up, gauge.down) and n > 2 * length
        return cls(tree, density, length) if suits else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return type(self), (self.tree, self.density, self.length)

    def lowest(self, u: Array, k: int) -> Index:
        """As `ConeTree.lowest`, at points."""
        if len(u) < _FEW:
            return self.tree.lowest(u, u, k)
        tree, u = self.tree, np.ascontiguousarray(u)
        places = zip(u.T, self.start, self.sides, self.shape, strict=True)
        along = [
            ((x - start).clip(0, side) / side * n).astype(np.intp) for x, start, side, n in places
        ]
        cells = np.ravel_multi_index(along, self.shape, mode="clip")
        self.asked += np.bincount(cells, minlength=len(self.asked))
        self._fill(np.flatnonzero(~self.filled & (self.asked >= _WORTH)))
        found, done = np.zeros((len(u), self.index.shape[1], k), np.intp), self.filled[cells]
        rates = tree.gauge.up.repeat(self.index.shape[1] // len(tree.gauge.up), 0)
        # The factors stay outside the norm, as in the tree: their squares may not fit a float.
        factor = tree.gauge.factor * tree.gauge.table.windows.item()
        cones = tree.points, tree.heights, rates, factor, tree.gauge.norm
        lists = tuple(self.shape), self.centres, self.index, self.values
        order = cells.argsort()  # so that each list is fetched from memory once

        def work(part: slice) -> None:
            _read(*cones, *lists, order[part], cells, u, found, done)

        in_threads(work, len(u), grain=4096)
        rest = np.flatnonzero(~done)
        found[rest] = tree.lowest(u[rest], u[rest], k)
        return found

    def _fill(self, cells: Index) -> None:
        """Any thread writes the same lists, and they are marked only once they are whole."""
        place = np.column_stack(np.unravel_index(cells, self.shape))
        centres = self.centres[cells] = self.start + (place + 0.5) * self.sides / self.shape
        self.index[cells], values = self.tree.ranked(centres, centres, self.length)
        self.values[cells] = values - ROUNDING * abs(values)
        self.filled[cells] = True


def _cells_along(sides: Array, count: float) -> Index:
    """For at most about `count` cells that are nearly cubes. A short side gets only one."""
    logs = np.log(sides.clip(1e-300))
    longest = np.sort(logs)[::-1]
    size = ((longest.cumsum() - np.log(max(count, 1))) / np.arange(1, len(logs) + 1)).max()
    return np.exp(logs - size).round().clip(1).astype(np.intp)


@kernel(error_model="numpy")
def _read(
    points: Array, heights: Array, rates: Array, factor: Array, norm: float,
    shape: tuple[int, ...], centres: Array, index: Any, values: Array,
    rows: Index, cells: Index, u: Array, found: Index, done: Mask,
) -> None:  # fmt: skip
    """For the `rows` of u that are `done`, write the lowest cones on their lists to `found`.

    Over the step from a cell's centre, no cone falls by more than it could rise. So a list is read
    only until its heights at the centre, less that much, are over those in hand. If it ends first,
    a cone off the list may be lower, and the point is no longer `done`.
    """
    (_, columns, kept), length = found.shape, index.shape[2]
    d = len(shape)  # known when it is compiled, so that the loops over the inputs are unrolled
    ranked = np.empty(kept)
    for row in rows:
        q, cell = np.uintp(row), np.uintp(cells[row])
        for c in range(columns if done[q] else 0):
            fall = 0.0
            for j in range(d):
                fall = joined(fall, rates[c, j] * (u[q, j] - centres[cell, j]), norm)
            fall, limit = factor[c] * (np.sqrt(fall) if norm == 2 else fall), np.inf
            for place in range(kept):
                ranked[place] = np.inf
            for s in range(length):
                if values[cell, c, s] - fall >= limit:
                    break
                i, rise = np.uintp(index[cell, c, s]), 0.0
                for j in range(d):
                    rise = joined(rise, rates[c, j] * (u[q, j] - points[i, j]), norm)
                value = heights[i, c] + factor[c] * (np.sqrt(rise) if norm == 2 else rise)
                if value < limit:
                    place = min(s, kept - 1)
                    while place and value < ranked[place - 1]:
                        ranked[place], found[q, c, place] = (
                            ranked[place - 1],
                            found[q, c, place - 1],
                        )
                        place -= 1
                    ranked[place], found[q, c, place] = value, i
                    limit = ranked[kept - 1]
            else:
                done[q] = False
