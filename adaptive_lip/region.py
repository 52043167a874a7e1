"""Where a bound must hold, in unit coordinates: which boxes lie in it, and points drawn from it."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from .arrays import Array
from .band import Boxes
from .domain import Domain

SMALLEST = 2.0**-44  # half-width under which a side is not cut again
_PREFERENCE = 16  # a side that holds a preferred cut counts as so many times longer


class Region(ABC):
    """A part of the box from `low` to `high`, each of shape (d,)."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high, self.d = low, high, len(low)
        self.width = max(int((low < high).sum()), 1)  # how many inputs vary in it, or 1 in a point

    @abstractmethod
    def excludes(self, boxes: Boxes) -> Tensor:
        """Shape (b,): which boxes, or points, in the hull are proven to lie outside."""

    @abstractmethod
    def place(self, uniform: Array) -> Array:
        """Points of the region, as evenly spread over it as those given are over the unit cube."""

    def hull(self, device: torch.device | None = None) -> Boxes:
        """The one box around it, where a search starts."""
        ends = torch.tensor(np.array([self.low, self.high]), device=device)
        return Boxes(ends[:1], ends[1:])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent uniform points, as an audit needs them."""
        return self.place(rng.random((count, self.d)))

    def spread(self, count: int, rng: np.random.Generator) -> Array:
        """Random points that leave no large gap: scrambled Sobol points."""
        return self.place(sobol(count, self.d, rng))

    def probes(self, count: int) -> Array:
        """Spread points that are the same every time, at which to look at a cheap function."""
        return self.spread(count, np.random.default_rng(0))

    def split(
        self, boxes: Boxes, lengths: Tensor, cuts: list[Array] | None = None
    ) -> tuple[Boxes, Boxes]:
        """The two halves of each box, which depend on that box alone.

        Args:
            lengths: shape (d,) or (b, d); the cube's sides in the metric in which the longest side
                of a box is cut.
            cuts: for each axis, sorted places at which to cut sooner than in the middle.
        """
        sides, places = boxes.half * lengths * (boxes.half > SMALLEST), boxes.centre
        if cuts is not None:
            columns = zip(cuts, places.T, strict=True)
            nearest = torch.stack([_nearest(at.new_tensor(axis), at) for axis, at in columns], 1)
            inside = (boxes.low < nearest) & (nearest < boxes.high)
            sides = torch.where(inside, _PREFERENCE * sides, sides)
            places = torch.where(inside, nearest, places)
        axis = sides.argmax(1, keepdim=True)
        place = places.gather(1, axis)
        lower = Boxes(boxes.low, boxes.high.scatter(1, axis, place))
        return lower, Boxes(boxes.low.scatter(1, axis, place), boxes.high)


class Box(Region):
    """The whole of a box, which may be flat along some axes."""

    def excludes(self, boxes: Boxes) -> Tensor:
        return torch.zeros_like(boxes.low[:, 0], dtype=torch.bool)

    def place(self, uniform: Array) -> Array:
        return self.low + uniform * (self.high - self.low)


def region_of(domain: Domain) -> Region:
    return Box(np.zeros(domain.d), np.ones(domain.d))


def sobol(count: int, d: int, rng: np.random.Generator) -> Array:
    return qmc.Sobol(d, rng=rng).random_base2(max(count - 1, 1).bit_length())[:count]


def _nearest(cuts: Tensor, at: Tensor) -> Tensor:
    if not len(cuts):
        return torch.zeros_like(at)
    return cuts[torch.searchsorted((cuts[1:] + cuts[:-1]) / 2, at.contiguous())]
