"""A bound on the lowest cone of one column plus the lowest of another, by halving a box in depth.

Each part inherits the few cones that can still be lowest in it, so it needs no search. Any cones
give a valid bound: which are kept, and where a box is cut, decide only how soon the proof ends.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import ROUNDING, Array, Index
from .compiled import kernel
from .cone_tree import ConeTree
from .kd_tree import FlatTree
from .threads import in_threads

_LONGEST = 4096  # cones that a box may start with
_HALVINGS = 12  # of each side, at most
_BATCH = 256  # boxes between chances to interrupt
_MIXES = 5  # times that a part's plane is mixed with those that are lowest at its worst corner
_KINK = 0.3  # of the longest half-side: an apex so far inside a part is where it is cut


class Subdivided(NamedTuple):
    """Each box's bound or infinity (b,), its highest point seen (b, d), and its parts (b,)."""

    bounds: Array
    peaks: Array
    parts: Index


def subdivide(
    tree: ConeTree, columns: tuple[int, int], low: Array, high: Array,
    enough: float, near: float, most: int,
) -> Subdivided:  # fmt: skip
    """Bound the sum on each box by `enough`, or else to within `near` of its largest value there.

    A box that takes over `most` parts is given up. The two columns must have the same cones, in
    the 1-norm or the 2-norm, which rise alike ahead and behind under one constant everywhere.
    The caller allows for rounding.
    """
    gauge, low, high = tree.gauge, np.ascontiguousarray(low), np.ascontiguousarray(high)
    rates = gauge.up[columns[0] * len(gauge.up) // len(gauge.factor)]
    longest = rates.max() or 1.0  # taken out of the norm, where its square may not fit a float
    factor = float(gauge.factor[columns[0]] * gauge.table.windows.item() * longest)
    heights = np.ascontiguousarray(tree.heights[tree.flat.order][:, columns].T)
    least = np.ascontiguousarray(tree.least[:, columns])
    ceilings = np.ascontiguousarray(tree.ranked(low, high, 1)[1][:, columns, 0])
    ceilings += ROUNDING * (abs(ceilings) + factor)
    cones = tree.flat, heights, least, tuple(rates / longest), factor, gauge.norm == 2
    found = Subdivided(np.full(len(low), np.inf), (low + high) / 2, np.zeros(len(low), np.intp))
    for start in range(0, len(low), _BATCH):
        arrays = [array[start : start + _BATCH] for array in (low, high, ceilings, *found)]

        def work(part: slice, arrays: list[Any] = arrays) -> None:
            _prove(
                *cones, float(enough), float(near), int(most), *(array[part] for array in arrays)
            )

        in_threads(work, len(arrays[0]), grain=16)
    return found


@kernel(inline="always")
def _apart(
    rates: tuple[float, ...], round_: bool,
    low: Array, high: Array, q: int, first: Array, last: Array, row: int,
) -> float:  # fmt: skip
    """The distance between box q and the box from `first[row]` to `last[row]`."""
    total = 0.0
    for j in range(len(rates)):
        step = rates[j] * max(low[q, j] - last[row, j], first[row, j] - high[q, j], 0.0)
        total += step * step if round_ else step
    return np.sqrt(total) if round_ else total


@kernel(fastmath={"contract", "arcp", "nsz"}, error_model="numpy")
def _prove(
    tree: FlatTree, heights: Array, least: Array, rates: tuple[float, ...], factor: float,
    round_: bool, enough: float, near: float, most: int,
    low: Array, high: Array, ceilings: Array, bounds: Array, peaks: Array, parts: Index,
) -> None:  # fmt: skip
    """Write the last three arrays. `rates` is a tuple, so that loops over the inputs are unrolled.

    Args:
        heights, least: shapes (2, n) and (nodes, 2), in the tree's order.
        round_: whether the norm is the 2-norm.
        ceilings: shape (b, 2); a cone that is over this on the whole box is never the lowest.
    """
    points, _, spans, first, last = tree
    d, deepest = len(rates), _HALVINGS * len(rates)
    # The parts that wait, each with where its two lists of cones begin and end in `lists`.
    corners, marks = np.empty((deepest + 2, 2, d)), np.empty((deepest + 2, 4), np.intp)
    lists, nodes = np.empty(8 * _LONGEST, np.uintp), np.empty(128, np.intp)
    # A plane over each cone: its rise from the centre to each face, its value at the centre, and
    # the value of a parallel plane under the cone.
    planes, mixed = np.empty((_LONGEST, d + 2)), np.empty((2, d + 1))
    centre, half, chosen = np.empty(d), np.empty(d), np.empty(2, np.intp)
    for q in range(len(low)):
        count = 0
        for side in range(2):
            marks[0, side], nodes[0], top = count, 1, 1
            while top and count < _LONGEST:
                top -= 1
                node, ceiling = nodes[top], ceilings[q, side]
                away = _apart(rates, round_, low, high, q, first, last, node)
                if least[node, side] + factor * away > ceiling:
                    continue
                if 2 * node < len(spans):
                    nodes[top], nodes[top + 1], top = 2 * node, 2 * node + 1, top + 2
                    continue
                for i in range(spans[node, 0], spans[node, 1]):
                    away = _apart(rates, round_, low, high, q, points, points, i)
                    lists[count] = i
                    count += heights[side, i] + factor * away <= ceiling
        marks[0, 2], marks[0, 3] = count, 0
        for j in range(d):
            corners[0, 0, j], corners[0, 1, j] = low[q, j], high[q, j]
        top, proven, highest, limit = 1, -np.inf, -np.inf, enough
        while top and parts[q] < most and count < _LONGEST:
            parts[q] += 1
            here = top - 1
            begin, end, depth = marks[here, 0], marks[here, 2], marks[here, 3]
            if not begin < marks[here, 1] < end:
                break
            spread = 0.0
            for j in range(d):
                centre[j] = (corners[here, 0, j] + corners[here, 1, j]) / 2
                half[j] = max(corners[here, 1, j] - centre[j], centre[j] - corners[here, 0, j])
                spread += (rates[j] * half[j]) ** 2
            seen = 0.0
            for side in range(2):
                best, lowest, floor = 0, np.inf, np.inf
                for place in range(marks[here, side], marks[here, side + 1]):
                    i, a = lists[np.uintp(place)], np.uintp(place - begin)
                    if round_:
                        # ‖v‖ ≤ (‖v‖²/t + t)/2 for any t > 0, and each v_j² is under its chord.
                        over = spread + 1e-300
                        for j in range(d):
                            over += (rates[j] * (centre[j] - points[i, j])) ** 2
                        over = np.sqrt(over)
                        under, rate = over - spread / over, factor / over
                        for j in range(d):
                            step = rates[j] * (centre[j] - points[i, j])
                            planes[a, j] = step * (rates[j] * half[j]) * rate
                    else:  # each term's chord
                        over = under = 0.0
                        for j in range(d):
                            step = centre[j] - points[i, j]
                            chord = min(max(step / (half[j] + 1e-300), -1.0), 1.0)
                            over += rates[j] * max(abs(step), half[j])
                            under += rates[j] * step * chord
                            planes[a, j] = factor * rates[j] * half[j] * chord
                    value = planes[a, d] = heights[side, i] + factor * over
                    planes[a, d + 1] = min(heights[side, i] + factor * under, value)
                    best, lowest = (place - begin, value) if value < lowest else (best, lowest)
                    floor = min(floor, planes[a, d + 1])
                chosen[side], seen = best, seen + floor
                for j in range(d + 1):
                    mixed[side, j] = planes[best, j]
            if seen > highest:
                highest, limit = seen, max(limit, seen + near) if seen > enough else limit
                for j in range(d):
                    peaks[q, j] = centre[j]
            # A mean of planes over one column's cones is over the lowest of them. Maxima lie on
            # the ridges between cones, where such a mean is far flatter than any one of them.
            bound = np.inf
            for mix in range(_MIXES + 1):
                bound = mixed[0, d] + mixed[1, d]
                for j in range(d):
                    bound += abs(mixed[0, j] + mixed[1, j])
                if bound <= limit or mix == _MIXES:
                    break
                for j in range(d):
                    centre[j] = np.sign(mixed[0, j] + mixed[1, j])
                for side in range(2):
                    best, lowest = 0, np.inf
                    for b in range(marks[here, side] - begin, marks[here, side + 1] - begin):
                        value = planes[np.uintp(b), d]
                        for j in range(d):
                            value += planes[np.uintp(b), j] * centre[j]
                        best, lowest = (b, value) if value < lowest else (best, lowest)
                    for j in range(d + 1):
                        mixed[side, j] += (planes[best, j] - mixed[side, j]) / (mix + 2)
            if depth == deepest and bound > limit:  # a tie with the limit, which no cut resolves
                limit = bound + near
            if bound <= limit:
                proven, top = max(proven, bound), here
                continue
            if depth == deepest or 2 * end - begin > len(lists):
                break
            # Both halves get the cones that may be under the best one's plane somewhere.
            kept = end
            for side in range(2):
                start, stop, best = marks[here, side], marks[here, side + 1], chosen[side]
                marks[top, side] = kept
                for place in range(start, stop):
                    a, swing = np.uintp(place - begin), 0.0
                    for j in range(d):
                        swing += abs(planes[a, j] - planes[best, j])
                    lists[np.uintp(kept)] = lists[np.uintp(place)]
                    kept += planes[a, d + 1] - swing <= planes[best, d]
            marks[top, 2], marks[top, 3] = kept, depth + 1
            axis, widest = 0, -1.0
            for j in range(d):
                axis, widest = (
                    (j, rates[j] * half[j]) if rates[j] * half[j] > widest else (axis, widest)
                )
            cut = (corners[here, 0, axis] + corners[here, 1, axis]) / 2
            if not round_:  # a cone is linear but for the planes through its apex, so cut there
                widest *= _KINK
                for side in range(2):
                    i = lists[begin + chosen[side]]
                    for j in range(d):
                        inside = min(
                            points[i, j] - corners[here, 0, j], corners[here, 1, j] - points[i, j]
                        )
                        if rates[j] * inside > widest:
                            axis, widest, cut = j, rates[j] * inside, points[i, j]
            for j in range(4):
                marks[here, j] = marks[top, j]
            for j in range(d):
                corners[top, 0, j], corners[top, 1, j] = corners[here, 0, j], corners[here, 1, j]
            uphill = int(mixed[0, axis] + mixed[1, axis] > 0)  # that half goes first, to fail soon
            corners[here, uphill, axis] = corners[top, 1 - uphill, axis] = cut
            top += 1
        if not top:
            bounds[q] = proven
