"""Nearly the lowest cones at very many points, for planning. No bound rests on this.

Points that lie together have nearly the same lowest cones. So a packet of them walks the tree as
one, and each step is a loop over the packet, in single precision, which the compiler vectorises.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..arrays import Array, Index
from .compiled import kernel
from .kd_tree import FlatTree, joined
from .threads import in_threads

LANES = 64  # points in a packet
_LEAF = 16
_TAG = 2**12 - 1  # a height's last bits number its cone, so that min and max carry that along
_STEEPEST = 1e6  # a slope is cut to this, so that its square fits single precision


def along_curve(points: Array, sides: Array) -> Index:
    """An order for points of a box in which those that follow each other are near: Morton's."""
    d = len(sides)
    bits = np.arange(int(np.clip(np.log2(1 + len(points)) / d + 3, 1, min(16, 62 // d))))
    spread = (np.arange(2 ** len(bits))[:, None] >> bits & 1) @ (1 << d * bits)
    cells = (points.T * ((len(spread) - 0.5) / sides.max())).astype(np.intp)
    return np.argsort(sum(spread[along] << j for j, along in enumerate(cells)))


class Packets:
    """Cones on points (n, d), n ≥ 1. One rises at the larger of the slopes at its two ends."""

    def __init__(self, points: Array, slopes: Array, norm: float) -> None:
        self.tree = FlatTree.of(points, _LEAF, np.ones(points.shape[1]))
        self.slopes = slopes[self.tree.order].clip(max=_STEEPEST)
        self.walk = _walker(points.shape[1], norm)

    def lowest(self, heights: Array, points: Array, slopes: Array) -> Index:
        """Shape (b, min(d + 4, n)), lowest first. It is quick for points `along_curve`."""
        tree, slopes = self.tree, slopes.clip(max=_STEEPEST)
        cones = tree, (heights := heights[tree.order]), tree.least(heights), self.slopes
        found = np.empty((len(points), min(points.shape[1] + 4, len(heights))), np.intp)

        def work(packets: slice) -> None:
            part = slice(packets.start * LANES, packets.stop * LANES)
            self.walk(*cones, points[part], slopes[part], found[part])

        in_threads(work, -(-len(points) // LANES), grain=32)
        return found


@cache
def _walker(d: int, norm: float) -> Callable[..., None]:
    """The loops over a packet are vectorised only if these two are known when it is compiled."""
    k, zero = d + 4, np.float32(0)
    # The rows of the scratch: the points, their slopes, and their k lowest heights.
    slope, ranked, worst = d, d + 1, d + k

    @kernel(fastmath=True, error_model="numpy")
    def walk(
        tree: FlatTree, heights: Array, least: Array, rates: Array,
        at: Array, slopes: Array, found: Index,
    ) -> None:  # fmt: skip
        """Depth first, nearer child first. All is measured from the packet's middle point."""
        points, order, spans, first, last = tree
        work, apex = np.empty((worst + 1, LANES), np.float32), np.empty(d, np.float32)
        stack, met = np.empty(128, np.intp), np.zeros(_TAG + _LEAF, np.intp)
        for start in range(0, len(at), LANES):
            middle = min(start + LANES // 2, len(at) - 1)
            for lane in range(LANES):
                q = min(start + lane, len(at) - 1)
                for j in range(d):
                    work[j, lane] = at[q, j] - at[middle, j]
                work[slope, lane] = slopes[q]
            for lane in range(LANES):
                for a in range(k):
                    work[ranked + a, lane] = 2.0**60
            stack[0], top, count, base = 1, 1, 0, 0.0
            while top and count < _TAG - _LEAF:
                top -= 1
                node, useful = np.uintp(stack[top]), False
                height = np.float32(least[node] - base)
                for lane in range(LANES):
                    away = zero
                    for j in range(d):
                        ahead = np.float32(first[node, j] - at[middle, j]) - work[j, lane]
                        behind = work[j, lane] - np.float32(last[node, j] - at[middle, j])
                        away = joined(away, work[slope, lane] * max(ahead, behind, zero), norm)
                    useful |= away < joined(zero, max(work[worst, lane] - height, zero), norm)
                if not useful:
                    continue
                if 2 * node < len(spans):
                    lean = 0.0
                    for j in range(d):
                        lower = first[2 * node, j] + last[2 * node, j]
                        upper = first[2 * node + 1, j] + last[2 * node + 1, j]
                        lean += (upper - lower) * (4 * at[middle, j] - lower - upper)
                    stack[top], stack[top + 1] = 2 * node + (lean <= 0), 2 * node + (lean > 0)
                    top += 2
                    continue
                base = base if count else least[node]
                for i in range(np.uintp(spans[node, 0]), np.uintp(spans[node, 1])):
                    height, rate = np.float32(heights[i] - base), np.float32(rates[i])
                    useful = False
                    for j in range(d):
                        apex[j] = points[i, j] - at[middle, j]
                    for lane in range(LANES):
                        away = zero
                        for j in range(d):
                            away = joined(away, work[j, lane] - apex[j], norm)
                        away *= joined(zero, work[slope, lane], norm)
                        useful |= away < joined(zero, max(work[worst, lane] - height, zero), norm)
                    if not useful:
                        continue
                    for lane in range(LANES):
                        away = zero
                        for j in range(d):
                            away = joined(away, work[j, lane] - apex[j], norm)
                        away = np.sqrt(away) if norm == 2 else away
                        value = np.float32(height + max(rate, work[slope, lane]) * away)
                        value = np.int32(value.view(np.int32) & ~_TAG | count).view(np.float32)
                        before = np.float32(-(2.0**61))
                        for a in range(k):
                            held = work[ranked + a, lane]
                            work[ranked + a, lane], before = max(before, min(held, value)), held
                    met[count], count = i, count + 1
            for lane in range(min(LANES, len(at) - start)):
                for a in range(found.shape[1]):
                    tag = np.float32(work[ranked + a, lane]).view(np.int32) & _TAG
                    found[start + lane, a] = order[met[tag]]

    return walk
