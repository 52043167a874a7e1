"""What a design is asked for, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..arrays import Array, Mask
from ..region import Region

WORST_FIRST = 1.6  # sampling the worst places first takes about this many times a lattice's points


@dataclass(frozen=True, eq=False)
class Ground:
    """A region, seen in the unit coordinates of some of its axes. The others are pinned."""

    region: Region
    free: Mask

    @classmethod
    def of(cls, region: Region) -> Self:
        return cls(region, region.low < region.high)

    def lifted(self, u: Array) -> Array:
        """Points on the axes that vary, as points of the domain."""
        points = np.tile(self.region.low, (len(u), 1))
        points[:, self.free] = u
        return points

    def nearest(self, u: Array) -> Array:
        return self.region.nearest(self.lifted(u), rough=True)[:, self.free]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.region.draw(count, rng)[:, self.free]


@dataclass(frozen=True, eq=False)
class Requirement:
    """What a design of samples must achieve.

    Attributes:
        tolerance: shape (m,); the target less the noise and any misfit.
        guarded: whether (U − L)/2 must be under it, or both U − f and f − L.
        forecast: the expected f, unit (b, d) to (b, m); None before there are values to go by.
        failed: unit (k, d); where the simulator failed, for a design that can go round it.
        room: if the tolerance varies with the value: from f (b, m) to how far U may be over it and
            L under it, side by side (b, 2m). `tolerance` is then the least of that.
        merit: from f (b, m) to how much a run there would help by its value alone, or to None.
        region: the only part of the domain that needs runs, if not all of it does.
        draft: whether only a part of the design will be run, so that it may be rough.
    """

    tolerance: Array
    guarded: bool
    forecast: Callable[[Array], Array] | None = None
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    failed: Array | None = None
    room: Callable[[Array], Array] | None = None
    merit: Callable[[Array], Array | None] | None = None
    region: Region | None = None
    draft: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    """Samples that would meet a requirement. Cheap to make; only `points` lays them out.

    Attributes:
        calls: about how many samples it takes in all, those in hand included.
        per_axis: shape (d,); about how many of them lie along each input.
        points: returns the samples still to run, unit (k, d).
        ordered: whether the order of `points` matters and must be kept.
        wants_values: whether a forecast of f would let it do with fewer.
        uncovered: the share of the region, along its edge, that it leaves to hole filling.
    """

    calls: float
    per_axis: Array
    points: Callable[[], Array]
    ordered: bool = False
    wants_values: bool = False
    uncovered: float = 0.0
