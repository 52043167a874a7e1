"""The tensor grid that some samples lie on, with an interval for f at every one of its nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from ...arrays import ROUNDING, Array, Index
from ...geometry.compiled import kernel
from ...samples import Samples

# Coordinates this close are one plane: a round trip through physical units moves them less.
SAME_PLANE = 2.0**-48
_SPARE_VALUES = 2**21  # nodes times outputs that a grid may have, however few its samples
_CHORDS = 4  # how many nodes back to look for a slope to extrapolate with


@dataclass(frozen=True, eq=False)
class Planes:
    """The distinct coordinates along one axis.

    Attributes:
        places: sorted.
        label: shape (n,); which of them each sample has.
        count: how many samples have each.
    """

    places: Array
    label: Index
    count: Index

    @classmethod
    def of(cls, coordinates: Array) -> Self:
        """Coordinates within `SAME_PLANE` above a plane join it; those at a face join the face."""
        near_face = np.abs(coordinates - coordinates.round()) <= SAME_PLANE
        values, label = np.unique(
            np.where(near_face, coordinates.round(), coordinates), return_inverse=True
        )
        first = np.diff(values, prepend=-1.0) > SAME_PLANE
        first |= values - values[first][first.cumsum() - 1] > SAME_PLANE
        label = (first.cumsum() - 1)[label]
        return cls(values[first], label, np.bincount(label))


@dataclass(frozen=True, eq=False)
class Lines:
    """The distinct sampled places, sorted along the lines that run parallel to one axis.

    Attributes:
        line, x: which line each place is on, and where along it.
        lowest, highest: shape (places, m); the samples there with the least and the greatest y.
    """

    line: Index
    x: Array
    lowest: Index
    highest: Index

    @classmethod
    def along(cls, j: int, planes: list[Planes], y: Array) -> Self:
        labels = np.array([axis.label for axis in [planes[j], *planes[:j], *planes[j + 1 :]]])
        order = np.lexsort(labels)
        changed = np.diff(labels[:, order], prepend=-1) != 0
        new = changed.any(0)
        lowest = highest = np.broadcast_to(order[new, None], (new.sum(), y.shape[1]))
        if not new.all():
            ranked = np.lexsort([y[order].T, np.broadcast_to(new.cumsum(), y.shape[::-1])]).T
            lowest, highest = order[ranked[new]], order[ranked[np.roll(new, -1)]]
        x = planes[j].places[labels[0, order[new]]]
        return cls(changed[1:].any(0).cumsum()[new], x, lowest, highest)

    def extremes(self) -> tuple[Index, Index]:
        """The first and the last place of each line that has two."""
        first = np.flatnonzero(np.diff(self.line, prepend=-1))
        last = np.append(first[1:], len(self.line)) - 1
        return first[last > first], last[last > first]

    def neighbors(self) -> tuple[Index, Index]:
        """Each place that has a next one on its line, and that next one."""
        first = np.flatnonzero(np.diff(self.line) == 0)
        return first, first + 1

    def triples(self) -> Iterator[Index]:
        """Three places on a line, shape (3, k): neighbours, then ever farther apart for noise."""
        step = 1
        while (first := np.flatnonzero(self.line[: -2 * step] == self.line[2 * step :])).size:
            yield first + step * np.arange(3)[:, None]
            step = max(step + 1, int(1.5 * step))


@dataclass(frozen=True, eq=False)
class Grid:
    """Nodes along each axis, both faces included, and low ≤ f ≤ high where they cross.

    `low` and `high` have shape (nodes in all, m), in C order, and may be infinite.
    """

    nodes: list[Array]
    low: Array
    high: Array

    @classmethod
    def of(
        cls, samples: Samples, planes: list[Planes], limits: Array, radius: Array, order: list[int]
    ) -> Self:
        """Nodes with no sample are filled from their lines, along the axes in the given order.

        `limits` has shape (2, m, d), in unit coordinates; f is within `radius` (m,) of y.
        """
        m = samples.y.shape[1]
        kept = _kept_planes(planes, len(samples), m)
        pairs = list(zip(planes, kept, strict=True))
        nodes = [np.union1d(axis.places[keep], [0.0, 1.0]) for axis, keep in pairs]
        on = np.all([keep[axis.label] for axis, keep in pairs], axis=0)
        shape = tuple(map(len, nodes))
        places = [axis.places[axis.label[on]] for axis in planes]
        flat = np.ravel_multi_index(tuple(map(np.searchsorted, nodes, places)), shape)
        ceilings = np.full((2, prod(shape), m), np.inf)  # of f, and of −f
        np.minimum.at(ceilings[0], flat, samples.y[on] + radius)
        np.minimum.at(ceilings[1], flat, radius - samples.y[on])
        if np.isinf(ceilings).any() or samples.noise.any():
            outwards = not samples.domain.limits  # past an edge, f need not keep the limits
            # One sweep gives all that any sampled box does; the second carries extrapolations on.
            for j in 2 * order:
                lines = ceilings.reshape(2, prod(shape[:j]), shape[j], -1, m)
                _sweep(lines, nodes[j], np.ascontiguousarray(limits[..., j]), outwards)
        return cls(nodes, -ceilings[1], ceilings[0])


def _kept_planes(planes: list[Planes], n: int, m: int) -> list[np.ndarray]:
    """Which planes make the grid: those that can hold a cell's face, or a sample on a grid line."""
    d = len(planes)
    full = [axis.count >= 2 ** (d - 1) for axis in planes]
    off = sum(~keep[axis.label] for axis, keep in zip(planes, full, strict=True))
    kept = [np.bincount(axis.label[off <= 1], minlength=len(axis.count)) > 0 for axis in planes]
    kept = [keep | whole for keep, whole in zip(kept, full, strict=True)]
    # Unrelated grids multiply. Drop the planes that hold least, until the product is affordable.
    room = max(2 * 2**d * n, min(_SPARE_VALUES // m, 64 * 2**d * n))
    sizes = [int(keep.sum()) for keep in kept]
    if prod(sizes) > room:
        shares = [
            (planes[j].count[i] / planes[j].count.max(), j, i)
            for j in range(d)
            for i in np.flatnonzero(kept[j])
        ]
        for _, j, i in sorted(shares):
            kept[j][i] = False
            sizes[j] -= 1
            if prod(max(size, 1) for size in sizes) <= room:
                break
    return kept


@kernel()
def _sweep(lines: Array, x: Array, limits: Array, outwards: bool) -> None:
    """Lower the ceilings of f and −f, shape (2, before, len(x), after, m), along each line."""
    hull, back = np.empty(len(x), np.intp), -x[::-1]
    for before in range(lines.shape[1]):
        for after in range(lines.shape[3]):
            for output in range(lines.shape[4]):
                for side in range(2):
                    bend = -limits[1, output] if side else limits[0, output]
                    if bend > -np.inf:
                        _interpolate(lines[side, before, :, after, output], x, bend, hull)
                for side in range(2):
                    bend = -limits[0, output] if side else limits[1, output]
                    top = lines[side, before, :, after, output]
                    other = lines[1 - side, before, :, after, output]
                    if outwards and bend < np.inf:
                        _extrapolate(top, other, x, bend)
                        _extrapolate(top[::-1], other[::-1], back, bend)


@kernel()
def _interpolate(top: Array, x: Array, low: float, hull: Index) -> None:
    """f − low·x²/2 is convex, so it lies under the lower hull of its ceilings."""
    size = 0
    for k in range(len(x)):
        if top[k] < np.inf:
            while size > 1:
                middle = hull[size - 1]
                if _between(top, x, low, hull[size - 2], middle, k) >= top[middle]:
                    break
                size -= 1
            hull[size], size = k, size + 1
    for edge in range(size - 1):
        for k in range(hull[edge] + 1, hull[edge + 1]):
            top[k] = min(top[k], _between(top, x, low, hull[edge], k, hull[edge + 1]))


@kernel()
def _between(top: Array, x: Array, low: float, a: int, k: int, b: int) -> float:
    """The ceiling at node k that follows from those at a and b, on either side of it."""
    left, right = x[k] - x[a], x[b] - x[k]
    sag = -low * left * right / 2
    line = (top[a] * right + top[b] * left) / (left + right)
    return line + sag + ROUNDING * (abs(top[a]) + abs(top[b]) + abs(sag))


@kernel()
def _extrapolate(top: Array, other: Array, x: Array, high: float) -> None:
    """Carry a ceiling on f′ forward: it is at most a chord behind it, plus what f″ can add."""
    slope = np.inf
    for k in range(1, len(x) - 1):
        if top[k] == np.inf:
            continue
        for a in range(max(k - _CHORDS, 0), k):
            gap = x[k] - x[a]
            chord = (top[k] + other[a] + ROUNDING * (abs(top[k]) + abs(other[a]))) / gap
            slope = min(slope, chord + high * gap / 2 + ROUNDING * abs(high) * gap)
        if slope < np.inf:
            step = x[k + 1] - x[k]
            size = abs(slope) + abs(high) * step
            reach = top[k] + (slope + high * step / 2) * step
            top[k + 1] = min(top[k + 1], reach + ROUNDING * (abs(top[k]) + size * step))
            slope += high * step + ROUNDING * size
