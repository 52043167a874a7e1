"""What a search needs of the function that it maximises."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..arrays import ROUNDING, Array, Index
from ..band import Boxes
from ..compute import Compute
from ..region import Region
from .finding import Finding

_PROBES = 256  # points that tell how much of the region is over a limit


class Proof(NamedTuple):
    """What came of splitting some boxes inside an objective.

    Attributes:
        bounds: shape (b, columns); as from `over`, and infinite where the proof failed.
        peaks: shape (b, d); a point of each box where the objective is high.
        parts: shape (b,); how many parts of it were bounded.
    """

    bounds: Array
    peaks: Array
    parts: Index


# Its arguments are the boxes' corners; the bounds (columns,) that are enough; how near (columns,)
# to the largest value in a box its bound must come otherwise; and the most parts for one box.
Prover = Callable[[Array, Array, Array, Array, int], Proof]


class Envelope(NamedTuple):
    """A cheap objective of one column: another's are at most `scale` times it, plus `offset`."""

    objective: "Objective"
    scale: Array
    offset: Array

    def within(self, target: Array) -> Array:
        """Shape (columns,): the value up to which each column stays within its target."""
        with np.errstate(over="ignore"):
            room = (target * (1 - ROUNDING) - self.offset) / (self.scale + 1e-300)
        return room.clip(1e-300, 1e300)


class Objective(ABC):
    """A signed function on a region, with one or more columns, known at points and over boxes.

    Attributes:
        footprint, effort: the floats of memory that one box needs, and its work in units of about
            ten nanoseconds.
        allowance: shape (columns,); what its values have been raised by, to allow for rounding.
        rounding: shape (columns,); a bound this near an attained value needs no more work.
        samples: how many samples shape it. Its features are about as fine as their spacing.
        prover: if it can split a box and bound the parts far quicker than a search can.
        envelope: if one search can bound all its columns, though perhaps loosely.
    """

    exact = True  # whether `over` holds for the very values that `at` computes
    every_level = False  # whether a search must bound large boxes too, as their halves may be worse
    jumps = False  # whether it can be far higher right beside a face of the domain than on it
    probe_every = 8  # of the open boxes, the worst one in so many is also taken at a point
    samples = 0
    prover: Prover | None = None
    envelope: Envelope | None = None

    def __init__(self, region: Region, columns: int, compute: Compute, footprint: int) -> None:
        self.region, self.columns, self.compute = region, columns, compute
        self.footprint, self.effort = footprint, float(footprint)
        self.rounding: Array = np.zeros(columns)
        self.allowance: Array = np.zeros(columns)

    @abstractmethod
    def at(self, u: Tensor) -> Tensor:
        """Its values at points, shape (b, columns). Never NaN."""

    @abstractmethod
    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """An upper bound on each box, never NaN, and the part of it that is a model's own slack.

        Each has shape (b, columns). A box where that slack matters most is split evenly.
        """

    def is_seldom_over(self, limit: Array, share: float) -> bool:
        """Whether some column is over its limit on less than a share of the region."""
        u, most, over = self.region.probes(_PROBES), share * _PROBES, 0
        if self.envelope:
            own, room = self.envelope.objective, self.envelope.within(limit).min()
            u = u[self.compute.map(own.at, u, own.footprint)[:, 0] > room]
        for part in self.compute.chunks(len(u), self.footprint):
            if over < most <= over + len(u) - part.start:
                over += (self.compute.map(self.at, u[part], self.footprint) > limit).any(1).sum()
        return bool(over < most)

    def aimed(self, holes: Array) -> Array:
        """Where samples would best lower it at some points (k, d). By default, at those."""
        return holes

    def located(self, found: Finding) -> Finding:
        """What a search of it found, in the terms of the whole domain."""
        return found

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        """The two halves of each box. `evenly` (b,) asks for a cut across its longest side."""
        return self.region.split(boxes, boxes.low.new_ones(self.region.d))


def unknown_is_infinite(values: Tensor) -> Tensor:
    """A NaN compares false, and would pass for small."""
    return values.nan_to_num(np.inf, np.inf, np.inf)
