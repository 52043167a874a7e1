"""The k-d tree that the compiled searches walk: plain arrays, which a numba kernel can take."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, Index
from .compiled import kernel


class FlatTree(NamedTuple):
    """A complete binary tree. The root is node 1, and node i has the children 2i and 2i + 1.

    Attributes:
        points: shape (n, d), sorted so that each node's are consecutive.
        order: shape (n,); where each of them stood among the points given.
        rows: shape (nodes, 2); node i holds points[rows[i, 0]:rows[i, 1]].
        low, high: shape (nodes, d); the corners of the box around each node's points.
    """

    points: Array
    order: Index
    rows: Index
    low: Array
    high: Array

    @classmethod
    def of(cls, points: Array, leaf: int, aspect: Array) -> Self:
        """At most `leaf` points to a leaf. A node is halved across its longest side × `aspect`."""
        (n, d), nodes = points.shape, 2 << ((len(points) - 1) // leaf).bit_length()
        rows, corners = np.zeros((nodes, 2), np.intp), np.zeros((2, nodes, d))
        tree = cls(np.array(points, order="C"), np.arange(n), rows, *corners)
        _build(tree, aspect)
        return tree

    def least(self, values: Array) -> Array:
        """The least in each node of values (n, ...) in the tree's order, from the leaves up."""
        levels = [np.minimum.reduceat(values, self.rows[len(self.rows) // 2 :, 0])]
        while len(levels[-1]) > 1:
            levels.append(np.minimum(levels[-1][::2], levels[-1][1::2]))
        return np.ascontiguousarray(np.concatenate([levels[-1], *levels[::-1]]))  # no node is 0


@kernel(inline="always")
def joined(total: Any, term: Any, norm: float) -> Any:
    """A norm, or the square of the 2-norm, with one more term."""
    if norm == 2:
        return total + term * term
    return total + abs(term) if norm == 1 else max(total, abs(term))


@kernel()
def _build(tree: FlatTree, aspect: Array) -> None:
    points, order, rows, low, high = tree
    rows[1, 1] = len(points)
    for node in range(1, len(rows)):
        start, stop, axis = rows[node, 0], rows[node, 1], 0
        for k in range(points.shape[1]):
            least, most = np.inf, -np.inf
            for j in range(start, stop):
                least, most = min(least, points[j, k]), max(most, points[j, k])
            low[node, k], high[node, k] = least, most
            if (most - least) * aspect[k] > (high[node, axis] - low[node, axis]) * aspect[axis]:
                axis = k
        if 2 * node < len(rows):
            middle = (start + stop) // 2
            _select(points, order, start, stop - 1, middle, axis)
            rows[2 * node, 0], rows[2 * node, 1] = start, middle
            rows[2 * node + 1, 0], rows[2 * node + 1, 1] = middle, stop


@kernel()
def _select(points: Array, order: Index, first: int, last: int, nth: int, axis: int) -> None:
    """Reorder the rows first..last about the nth smallest along an axis (Hoare's selection)."""
    while first < last:
        pivot, i, j = points[nth, axis], first, last
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while points[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(points.shape[1]):
                    points[i, k], points[j, k] = points[j, k], points[i, k]
                i, j = i + 1, j - 1
        if j < nth:
            first = i
        if nth < i:
            last = j
