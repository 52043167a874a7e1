"""The corridor on a domain with choices: one for each combination, and nothing across them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..band import Band, Boxes
from ..compute import Compute, host
from ..domain import Domain
from ..samples import Samples
from .base import Corridor


class SwitchedCorridor(Corridor):
    """`slices` are corridors on `samples.slices`. A box that spans two of them has no bound."""

    def __init__(self, slices: Sequence[Corridor], samples: Samples, compute: Compute) -> None:
        super().__init__(samples, compute)
        self.slices, self._axes = list(slices), other_axes(samples.domain)
        self.exact = all(part.exact for part in slices)
        self.closes = all(part.closes for part in slices)
        self.jumps = any(part.jumps for part in slices)

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        ends = self._unbounded(points := Boxes(u, u))
        for part, rows, own in self._apart(points):
            ends.low[rows], ends.high[rows] = part.ends(own.low)
        return ends.low, ends.high

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        band = self._unbounded(boxes, None if slope is None else slope.clone())
        for part, rows, own in self._apart(boxes):
            found = part.band(own, None if slope is None else slope[rows][..., self._axes])
            band.low[rows], band.high[rows] = found.low, found.high
            slopes = band.slope[rows]
            slopes[..., self._axes] = found.slope
            band.slope[rows] = slopes
        return band

    def width(self, boxes: Boxes) -> Tensor:
        width = self._unbounded(boxes).high
        for part, rows, own in self._apart(boxes):
            width[rows] = part.width(own)
        return width

    def check(self) -> None:
        for part in self.slices:
            if len(part.samples):
                part.check()

    @property
    def lengths(self) -> Array:
        return self._spanning([part.lengths for part in self.slices])

    @property
    def aspect(self) -> Array:
        return self._spanning([part.aspect for part in self.slices])

    @property
    def footprint(self) -> int:
        return max(part.footprint for part in self.slices)

    @property
    def effort(self) -> float:
        return max(part.effort for part in self.slices)

    @cached_property
    def allowance(self) -> Array:
        return np.max([part.allowance for part in self.slices], axis=0)

    def utilization(self) -> float | None:
        shares = (part.utilization() for part in self.slices if len(part.samples) > 1)
        return max((share for share in shares if share is not None), default=None)

    def _spanning(self, sides: list[Array]) -> Array:
        """Sides for the whole cube, on which any two choices are farther apart than all else."""
        whole = np.full(self.d, 1e6 * np.max(sides))
        whole[self._axes] = np.max(sides, axis=0)
        return whole

    def _apart(self, boxes: Boxes) -> Iterator[tuple[Corridor, Tensor, Boxes]]:
        for i, rows, own in apart(self.samples.domain, boxes):
            yield self.slices[i], rows, own


def other_axes(domain: Domain) -> list[int]:
    """The free inputs that are not choices."""
    return [j for j in range(domain.d) if j not in domain.choice_axes]


def apart(domain: Domain, boxes: Boxes) -> Iterator[tuple[int, Tensor, Boxes]]:
    """Each slice's index, the rows of the boxes that lie in it, and those as it sees them."""
    low, high, axes = host(boxes.low), host(boxes.high), other_axes(domain)
    single = ((low == high) & (low == domain.snapped(low)))[:, domain.choice_axes].all(1)
    for i, found in enumerate(domain.by_slice(low)):
        if len(rows := torch.as_tensor(found[single[found]], device=boxes.low.device)):
            yield i, rows, Boxes(boxes.low[rows][:, axes], boxes.high[rows][:, axes])
