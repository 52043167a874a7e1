"""Where a bound must hold, in unit coordinates: which boxes lie in it, and points drawn from it."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

from .arrays import Array, Mask
from .band import Boxes
from .compute import host
from .domain import Domain
from .domain.where import SLACK, Linear, Masked

SMALLEST = 2.0**-44  # half-width under which a side is not cut again
_PREFERENCE = 16  # a side that holds a preferred cut counts as so many times longer
_MASK_PROBES = 16  # in a box, and as many of its corners, before a mask rules it out


class Region(ABC):
    """A part of the box from `low` to `high`, each of shape (d,).

    Attributes:
        levels: shape (d,); how many values each discrete input takes, and 0 for the others.
        limited: shape (d,); the inputs that its edge may depend on. None, if it has no edge but
            the faces of the box.
    """

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high, self.d = low, high, len(low)
        self.levels: Array = np.zeros(self.d)
        self.limited: Mask = np.zeros(self.d, bool)
        self.width = max(int((low < high).sum()), 1)  # how many inputs vary in it, or 1 in a point

    @abstractmethod
    def excludes(self, boxes: Boxes) -> Tensor:
        """Shape (b,): which boxes, or points, in the hull are proven to lie outside."""

    @abstractmethod
    def includes(self, boxes: Boxes) -> Tensor:
        """Shape (b,): which boxes in the hull are proven to lie inside, but for their levels."""

    @abstractmethod
    def contains(self, u: Array) -> Mask:
        """Shape (n,): at which points the simulator may be run."""

    @abstractmethod
    def nearest(self, u: Array, rough: bool = False) -> Array:
        """Each point if it is inside, and otherwise one near it on the region's edge.

        Args:
            rough: whether the edge need only be found to a few digits. The point is still inside.
        """

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent uniform points, as an audit needs them."""

    @abstractmethod
    def spread(self, count: int, rng: np.random.Generator) -> Array:
        """Random points that leave no large gap: scrambled Sobol points."""

    def face(self, low: Array, high: Array) -> Self:
        """Its part within corners that pin some inputs, none of them `limited`, to an end."""
        face = copy(self)
        face.low, face.high, face.width = low, high, max(int((low < high).sum()), 1)
        return face

    def snapped(self, u: Array) -> Array:
        """Points with each discrete input at its nearest level."""
        return u

    def volumes(self, boxes: Boxes) -> Tensor:
        """Shape (b,), in proportion to the boxes' volumes, or along a discrete input to levels."""
        return (boxes.high - boxes.low + boxes.low.new_tensor(self.steps)).prod(1)

    @property
    def steps(self) -> Array:
        """Shape (d,): from one level of a whole number to the next, and 0 along a range."""
        return (self.levels > 0) / np.maximum(self.levels - 1, 1)

    def hull(self, device: torch.device | None = None) -> Boxes:
        """The one box around it, where a search starts."""
        ends = torch.tensor(np.array([self.low, self.high]), device=device)
        return Boxes(ends[:1], ends[1:])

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
        return self._halves(boxes, axis, places.gather(1, axis))

    def _halves(self, boxes: Boxes, axis: Tensor, place: Tensor) -> tuple[Boxes, Boxes]:
        lower = Boxes(boxes.low, boxes.high.scatter(1, axis, place))
        return lower, Boxes(boxes.low.scatter(1, axis, place), boxes.high)


class Box(Region):
    """The whole of a box, which may be flat along some axes."""

    def excludes(self, boxes: Boxes) -> Tensor:
        return torch.zeros_like(boxes.low[:, 0], dtype=torch.bool)

    def includes(self, boxes: Boxes) -> Tensor:
        return ~self.excludes(boxes)

    def contains(self, u: Array) -> Mask:
        return np.all((self.low <= u) & (u <= self.high), axis=1)

    def nearest(self, u: Array, rough: bool = False) -> Array:
        return u.clip(self.low, self.high)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.low + rng.random((count, self.d)) * (self.high - self.low)

    def spread(self, count: int, rng: np.random.Generator) -> Array:
        return self.low + sobol(count, self.d, rng) * (self.high - self.low)


class Restricted(Region):
    """The points of the cube that meet a domain's `where`, with each discrete input at a level."""

    def __init__(self, domain: Domain) -> None:
        super().__init__(np.zeros(domain.d), np.ones(domain.d))
        self.domain, self.cover = domain, domain.cover
        self.levels = (domain.rank(self.high) + 1) * domain.discrete
        for limit in domain.limits:
            self.limited |= limit.A[:, domain.free].any(0) if isinstance(limit, Linear) else True

    def excludes(self, boxes: Boxes) -> Tensor:
        """Proven outside; or, under a mask function, with no point inside found in or near it."""
        low, high = host(boxes.low), host(boxes.high)
        outside, point = np.zeros(len(low), bool), (low == high).all(1)
        outside[point] = ~self.cover.contains(low[point], SLACK)
        outside[~point] = self.cover.excludes(low[~point], high[~point])
        if self._masked:
            ask = ~outside & ~point
            outside[ask] = self._looks_empty(low[ask], high[ask])
        return torch.as_tensor(outside, device=boxes.low.device)

    def includes(self, boxes: Boxes) -> Tensor:
        """Proven inside; or, under a mask function, with no point outside found in it."""
        low, high = host(boxes.low), host(boxes.high)
        inside = np.ones(len(low), bool)
        for limit in self.domain.limits:
            if inside.any() and not isinstance(limit, Masked):
                inside[inside] = limit.includes(self.domain, low[inside], high[inside])
        if self._masked:
            inside[inside] = self._all_found(True, low[inside], high[inside])
        return torch.as_tensor(inside, device=boxes.low.device)

    def contains(self, u: Array) -> Mask:
        return self.cover.contains(u)

    def nearest(self, u: Array, rough: bool = False) -> Array:
        return self._pinned(self.cover.nearest(u, rough))

    def snapped(self, u: Array) -> Array:
        return self.domain.snapped(u)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._pinned(self.cover.sample(count, lambda k: rng.random((k, self.d + 1))))

    def spread(self, count: int, rng: np.random.Generator) -> Array:
        return self._pinned(self.cover.sample(count, lambda k: sobol(k, self.d + 1, rng)))

    def split(
        self, boxes: Boxes, lengths: Tensor, cuts: list[Array] | None = None
    ) -> tuple[Boxes, Boxes]:
        """Choices are parted first, since nothing is known across them."""
        first = np.ones(self.d)
        first[self.domain.choice_axes] = 1e100
        return super().split(boxes, lengths * lengths.new_tensor(first), cuts)

    def _halves(self, boxes: Boxes, axis: Tensor, place: Tensor) -> tuple[Boxes, Boxes]:
        cut = host(axis[:, 0]), host(place[:, 0])
        top, bottom = self.cover.halves(host(boxes.low), host(boxes.high), *cut)
        return Boxes(boxes.low, place.new_tensor(top)), Boxes(place.new_tensor(bottom), boxes.high)

    def _pinned(self, u: Array) -> Array:
        return np.where(self.low == self.high, self.low, u)

    @property
    def _masked(self) -> bool:
        return any(isinstance(limit, Masked) for limit in self.domain.limits)

    def _looks_empty(self, low: Array, high: Array) -> Mask:
        """Whether no point inside is known, or found, in each box widened by half on every side."""
        half = (high - low) / 2
        empty = self.cover.tree.query(low + half, p=np.inf)[0] > 2 * half.max(1, initial=0)
        empty[empty] = self._all_found(False, (low - half)[empty], (high + half)[empty])
        return empty

    def _all_found(self, inside: bool, low: Array, high: Array) -> Mask:
        """Whether every probe of each box is `inside`, or else whether every one is outside."""
        alike, steps = (
            np.ones(len(low), bool),
            sobol(_MASK_PROBES, self.d, np.random.default_rng(0)),
        )
        steps = np.vstack([np.unique(steps.round(), axis=0), steps])
        for step in [np.full((1, self.d), 0.5), *np.array_split(steps, 4)]:
            u = low[alike, None] + (high - low)[alike, None] * step
            found = self.contains(self.snapped(u.clip(0, 1).reshape(-1, self.d)))
            alike[alike] = (found == inside).reshape(-1, len(step)).all(1)
        return alike


def is_convex(domain: Domain) -> bool:
    """Whether the region is known to hold the straight line between any two of its points.

    Lines are straight in axis coordinates, in which a linear limit on a `Log` input is curved.
    """
    return all(
        isinstance(limit, Linear)
        and (
            ~limit.A[:, domain.log & domain.free].any(1)
            | ((limit.A[:, domain.free] != 0).sum(1) < 2)
        ).all()
        for limit in domain.limits
    )


def region_of(domain: Domain) -> Region:
    return Box(np.zeros(domain.d), np.ones(domain.d)) if domain.is_box else Restricted(domain)


def sobol(count: int, d: int, rng: np.random.Generator) -> Array:
    return scipy.stats.qmc.Sobol(d, rng=rng).random_base2(max(count - 1, 1).bit_length())[:count]


def _nearest(cuts: Tensor, at: Tensor) -> Tensor:
    if not len(cuts):
        return torch.zeros_like(at)
    return cuts[torch.searchsorted((cuts[1:] + cuts[:-1]) / 2, at.contiguous())]
