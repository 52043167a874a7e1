"""Values at the corners of boxes, remembered: neighbours and descendants share most of them."""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np

from ...arrays import Array, Index
from ...geometry.compiled import kernel
from ...geometry.grids import corner_bits

_LOCK = Lock()  # a model may predict from several threads


class CornerMemo:
    """A hash table from points to rows of `width` values, emptied when it would pass `memory`."""

    def __init__(self, d: int, width: int, memory: float) -> None:
        self.arguments = d, width, memory
        self.bits, self.most = corner_bits(d), int(memory / (8 * (d + width + 4)))
        self.points, self.values = np.empty((0, d)), np.empty((0, width))
        self.table, self.count = np.empty(0, np.intp), 0

    def at_corners(self, low: Array, high: Array, function: Callable[[Array], Array]) -> Array:
        """`function` at each box's corners, shape (b, 2^d, width)."""
        with _LOCK:
            # Until the new values are in, the memo counts as empty, in case they never come.
            known, self.count = self.count, 0
            known = self._make_room(known, len(low) * len(self.bits))
            which, count = _look_up(low, high, self.bits, self.table, self.points, known)
            self.values[known:count] = function(self.points[known:count])
            self.count = count
            return self.values[which]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return type(self), self.arguments

    def _make_room(self, known: int, extra: int) -> int:
        """Returns how many of the known points are kept."""
        if known + extra > self.most:
            known = 0
        if known and known + extra <= len(self.points):
            return known
        size = max(min(4 * (known + extra), self.most), extra)
        points, self.points = self.points[:known], np.empty((size, self.points.shape[1]))
        values, self.values = self.values[:known], np.empty((size, self.values.shape[1]))
        self.values[:known] = values
        self.table = np.full(1 << (2 * size).bit_length(), -1, np.intp)
        _look_up(points, points, self.bits[:1], self.table, self.points, 0)
        return known


@kernel()
def _look_up(
    low: Array, high: Array, bits: Index, table: Index, points: Array, count: int
) -> tuple[Index, int]:
    """Where each corner is among the first `count` points, adding any that are new."""
    which, words = np.empty((len(low), len(bits)), np.intp), points.view(np.uint64)
    odd, mask = np.uint64(0x9E3779B97F4A7C15), len(table) - 1
    for box in range(len(low)):
        for corner in range(len(bits)):
            key = np.uint64(0)
            for j in range(low.shape[1]):
                points[count, j] = high[box, j] if bits[corner, j] else low[box, j]
                key = (key ^ words[count, j] ^ words[count, j] >> np.uint64(32)) * odd
                key ^= key >> np.uint64(29)
            slot = np.intp(key * odd >> np.uint64(24)) & mask
            while table[slot] >= 0:
                differ = False
                for j in range(low.shape[1]):
                    differ |= points[table[slot], j] != points[count, j]
                if not differ:
                    break
                slot = (slot + 1) & mask
            if table[slot] < 0:
                table[slot], count = count, count + 1
            which[box, corner] = table[slot]
    return which, count
