"""Keeping a model's predictions within a stated `Range`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, per_output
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


def stated_range(assume: Any, samples: Samples) -> Array | None:
    """Shape (2, m): the limits that every `Range` in a user's `assume` allows; None with none."""
    given = assume if isinstance(assume, list | tuple) else [assume]
    ends = [
        [per_output(end, samples.shape, "Range") for end in (item.low, item.high)]
        for item in given
        if isinstance(item, Range)
    ]
    return np.array([np.max(ends, 0)[0], np.min(ends, 0)[1]]) if ends else None
