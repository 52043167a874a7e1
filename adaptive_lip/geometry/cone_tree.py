"""A k-d tree that finds the lowest of many cones, each standing on a sample.

This is a nearest-neighbour search in which every sample carries a height. The lowest cone may
stand far from the query, so no fixed number of near neighbours is sure to hold it.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Index
from .compiled import kernel
from .kd_tree import FlatTree
from .table import Table, largest
from .threads import in_threads

_BLOCK = 128  # columns searched together: they stay in the cache, and prune for themselves


class Gauge(NamedTuple):
    """The shape of the cones, whose columns of heights fall into G equal groups.

    Over a step δ, a cone of column c in group g rises by factor[c] · K · ‖t‖, where t_j is
    up[g, j]·δ_j for a positive δ_j and down[g, j]·|δ_j| for a negative one, and K is the table's
    largest value over the box that the step spans.
    """

    up: Array
    down: Array
    factor: Array
    norm: float
    table: Table


class ConeTree:
    """Cones on points (n, d), n ≥ 1, with heights (n, C). `aspect` (d,) shapes the nodes."""

    def __init__(self, points: Array, heights: Array, gauge: Gauge, aspect: Array) -> None:
        self.points, self.heights = np.ascontiguousarray(points), np.ascontiguousarray(heights)
        self.gauge, self.aspect = gauge, aspect
        # A leaf is scanned far faster than nodes are walked, the more so the more inputs there are.
        leaf = 16 if heights.shape[1] > 8 else 32 if points.shape[1] < 3 else 128
        self.flat = tree = FlatTree.of(points, leaf, aspect)
        self._points, self._columns = tree.points.T.copy(), heights.shape[1]
        heights = heights[tree.order]
        least, size = tree.least(heights), self._columns // len(gauge.up)
        self.least = least
        if size <= _BLOCK:
            self._blocks = [(slice(None), least, heights.T.copy(), gauge)]
            return
        self._blocks = []
        for g in range(len(gauge.up)):
            for start in range(g * size, (g + 1) * size, _BLOCK):
                at, group = slice(start, min(start + _BLOCK, (g + 1) * size)), slice(g, g + 1)
                own = Gauge(gauge.up[group], gauge.down[group], gauge.factor[at], *gauge[3:])
                self._blocks.append((at, least[:, at].copy(), heights[:, at].T.copy(), own))

    def lowest(self, low: Array, high: Array, k: int = 1) -> Index:
        """Shape (b, C, k): the samples whose cones have the least maxima on each box, lowest first.

        Where fewer than k cones are finite, some sample fills the places left.
        """
        return self.ranked(low, high, k)[0]

    def ranked(self, low: Array, high: Array, k: int) -> tuple[Index, Array]:
        """`lowest`, and those maxima."""
        found = np.empty((len(low), self._columns, k), dtype=np.intp)
        tops = np.empty(found.shape)
        low, high = np.ascontiguousarray(low), np.ascontiguousarray(high)

        # With no table, the search is compiled without its look-ups, in half the time.
        table = None if self.gauge.table.windows.size == 1 else self.gauge.table

        def work(part: slice) -> None:
            # Every step to a box spans the box itself, so its constant is a floor for them all.
            boxes = low[part], high[part], self.gauge.table.over(low[part], high[part])
            for at, least, heights, gauge in self._blocks:
                cones = self.flat, self._points, heights, least, *gauge[:4], table
                found[part, at], tops[part, at] = _search(*cones, *boxes, k)

        in_threads(work, len(low), grain=1 + 4096 // (self._columns * (1 + k // 8)))
        return self.flat.order[found], tops


@kernel()
def _added(total: float, up: float, ahead: float, down: float, behind: float, norm: float) -> float:
    """‖t‖, or in the 2-norm its square, with one more axis."""
    term = max(up * ahead if ahead > 0 else 0.0, down * behind if behind > 0 else 0.0)
    return total + term * term if norm == 2 else total + term if norm == 1 else max(total, term)


@kernel(inline="always")
def _reach(
    up: Array, down: Array, norm: float, g: int,
    low: Array, high: Array, q: int, first: Array, last: Array, node: int,
) -> float:  # fmt: skip
    """‖t‖ to the farthest corner of box q, at its least over the points of a node."""
    total = 0.0
    for j in range(low.shape[1]):
        ahead, behind = high[q, j] - last[node, j], first[node, j] - low[q, j]
        total = _added(total, up[g, j], ahead, down[g, j], behind, norm)
    return np.sqrt(total) if norm == 2 else total


@kernel(inline="always")
def _reaches(
    up: Array, down: Array, norm: float, g: int,
    low: Array, high: Array, q: int, points: Array, start: Any, count: Any, out: Array,
) -> None:  # fmt: skip
    """The same from each point of a leaf, in loops that the compiler vectorises."""
    for s in range(count):
        out[s] = 0.0
    for j in range(len(points)):
        rise, fall, bottom, top = up[g, j], down[g, j], low[q, j], high[q, j]
        for s in range(count):
            x = points[j, start + s]
            out[s] = _added(out[s], rise, top - x, fall, x - bottom, norm)
    if norm == 2:
        for s in range(count):
            out[s] = np.sqrt(out[s])


@kernel()
def _search(
    tree: FlatTree, points: Array, heights: Array, least: Array,
    up: Array, down: Array, factor: Array, norm: float, table: Table | None,
    low: Array, high: Array, floors: Array, kept: int,
) -> tuple[Index, Array]:  # fmt: skip
    """Depth first, nearer child first, skipping a node whose lowest apex could lower no column.

    `points` (d, n) and `heights` (C, n) are in the tree's order, and so is the result.
    """
    _, _, spans, first, last = tree
    d, columns, leaves = len(points), len(heights), len(spans) // 2
    size = columns // len(up)
    found = np.empty((len(low), columns, kept), np.intp)
    stack, reaches = np.empty(128, np.intp), np.empty(128)
    ranked, best = (
        np.empty((len(low), columns, kept)),
        np.empty(columns),
    )  # best is the last one ranked
    hull, work = np.empty((2, d)), np.empty((4, d), np.intp)
    steps = np.empty(spans[1, 1] // leaves + 1)
    for q in range(len(low)):
        floor = min(floors[q], 1e300)  # finite, so that a step of 0 gives no NaN
        for c in range(columns):
            best[c] = np.inf
            for place in range(kept):
                ranked[q, c, place], found[q, c, place] = np.inf, 0
        for g in range(len(up)):
            begin, end = np.uintp(g * size), np.uintp((g + 1) * size)  # unsigned, to vectorise
            stack[0], reaches[0], top = 1, 0.0, 1
            while top:
                top -= 1
                node, reach, useful = stack[top], floor * reaches[top], 0
                for c in range(begin, end):
                    useful += least[node, c] + factor[c] * reach < best[c]
                slope = floor
                if table is not None and useful and reaches[top] > 0:
                    # Every step to the node also spans the way to its nearest point.
                    for j in range(d):
                        hull[0, j] = min(low[q, j], last[node, j])
                        hull[1, j] = max(high[q, j], first[node, j])
                    slope = min(largest(table, hull[0], hull[1], work), 1e300)
                    reach, useful = slope * reaches[top], 0
                    for c in range(begin, end):
                        useful += least[node, c] + factor[c] * reach < best[c]
                if not useful:
                    continue
                if node < leaves:
                    near, far = 2 * node, 2 * node + 1
                    to_near = _reach(up, down, norm, g, low, high, q, first, last, near)
                    to_far = _reach(up, down, norm, g, low, high, q, first, last, far)
                    if to_far < to_near:
                        near, far, to_near, to_far = far, near, to_far, to_near
                    stack[top], reaches[top] = far, to_far
                    stack[top + 1], reaches[top + 1] = near, to_near
                    top += 2
                    continue
                start, count = np.uintp(spans[node, 0]), np.uintp(spans[node, 1] - spans[node, 0])
                _reaches(up, down, norm, g, low, high, q, points, start, count, steps)
                for c in range(begin, end):
                    rate, limit, useful = factor[c] * slope, best[c], 0
                    for s in range(count):
                        useful += heights[c, start + s] + rate * steps[s] < limit
                    if not useful:
                        continue
                    for s in range(count):
                        i = start + s
                        value = heights[c, i] + rate * steps[s]
                        if table is not None and value < best[c] and steps[s] > 0:
                            for j in range(d):
                                hull[0, j] = min(low[q, j], points[j, i])
                                hull[1, j] = max(high[q, j], points[j, i])
                            steepest = largest(table, hull[0], hull[1], work)
                            value = heights[c, i] + factor[c] * steepest * steps[s]
                        if value < best[c]:
                            place = kept - 1
                            while place and value < ranked[q, c, place - 1]:
                                ranked[q, c, place] = ranked[q, c, place - 1]
                                found[q, c, place] = found[q, c, place - 1]
                                place -= 1
                            ranked[q, c, place], found[q, c, place] = value, i
                            best[c] = ranked[q, c, kept - 1]
    return found, ranked
