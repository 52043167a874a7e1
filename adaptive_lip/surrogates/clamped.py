"""Keeping a model's predictions within a stated `Range`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array
from ..assumptions.range import Range
from ..band import Band, Boxes
from ..samples import Samples
from .frozen import Derived, Frozen


class Clamped(Derived):
    """A function held between `limits` (2, m). If f is between them, no error grows by that."""

    limits: Tensor

    def forward(self, u: Tensor) -> Tensor:
        return self.inner(u).clamp(*self.limits)

    def band(self, boxes: Boxes) -> Band:
        band, (floor, ceiling) = self.inner.band(boxes), self.limits
        size = (band.low.abs() + band.high.abs()).nan_to_num(0, 0)
        swing = boxes.swing(band.slope) * (1 + ROUNDING) + ROUNDING * size
        # Where a limit acts, the planes must part far enough to hold that level too.
        low = band.low.clamp(floor - swing, ceiling - swing)
        high = band.high.clamp(floor + swing, ceiling + swing)
        least, most = (end.clamp(floor, ceiling) for end in (band.low - swing, band.high + swing))
        return Band(low, high, band.slope).narrower(Band(least, most, torch.zeros_like(band.slope)))

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        return self.inner.lipschitz(lengths, box)

    def steepest(self, lengths: Callable[[Boxes], Tensor], box: Boxes) -> Tensor:
        return self.inner.steepest(lengths, box)


def clamped(function: Frozen, limits: Array | None) -> Frozen:
    return function if limits is None else Clamped(function, limits=limits)


def stated_limits(assume: Any, samples: Samples) -> Array:
    """Shape (2, m): the limits that every `Range` in `assume` allows; infinite if there is none."""
    given = assume if isinstance(assume, list | tuple) else [assume]
    ranges = [Range(), *(item for item in given if isinstance(item, Range))]
    lows = [item.ends(samples)[0] for item in ranges]
    highs = [item.ends(samples)[1] for item in ranges]
    return np.array([np.max(lows, axis=0), np.min(highs, axis=0)])


def stated_range(assume: Any, samples: Samples) -> Array | None:
    """`stated_limits`, or None if they would clamp nothing."""
    limits = stated_limits(assume, samples)
    return limits if np.isfinite(limits).any() else None
