"""The quantity to be bounded: the worst that an admissible simulator could differ from g."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..assumptions.base import Corridor
from ..band import Boxes
from ..surrogates.frozen import Frozen


class Error(ABC):
    """A function of position with one value for each output, known at points and over boxes."""

    def __init__(self, corridor: Corridor) -> None:
        self.corridor, self.footprint = corridor, corridor.footprint
        self.effort = corridor.effort

    @abstractmethod
    def at(self, u: Tensor) -> Tensor:
        """Its value at points, shape (b, m). Never NaN."""

    @abstractmethod
    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """A bound on each box, never NaN, and the part of it due to g's own band; each (b, m)."""


class ModelError(Error):
    """max(U − g, g − L)."""

    def __init__(self, corridor: Corridor, function: Frozen) -> None:
        super().__init__(corridor)
        self.function = function
        self.footprint += function.footprint
        self.effort += function.footprint

    def at(self, u: Tensor) -> Tensor:
        (low, high), value = self.corridor.ends(u), self.function(u)
        return _unknown_is_infinite(torch.maximum(high - value, value - low))

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        g = self.function.band(boxes)
        f = self.corridor.band(boxes, g.slope)
        return _unknown_is_infinite(torch.maximum(f.high - g.low, g.high - f.low)), g.high - g.low


class HalfWidth(Error):
    """(U − L)/2: the error of the corridor's centre, and of any guarded model."""

    def at(self, u: Tensor) -> Tensor:
        low, high = self.corridor.ends(u)
        return _unknown_is_infinite((high - low) / 2)

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        bound = _unknown_is_infinite(self.corridor.width(boxes) / 2)
        if (empty := (bound < 0).any(1)).any():  # no f fits there, which must not pass for narrow
            self.corridor.ends(boxes.centre[empty])
        return bound, torch.zeros_like(bound)


def _unknown_is_infinite(values: Tensor) -> Tensor:
    """A NaN compares false, and would pass for small."""
    return values.nan_to_num(np.inf, np.inf, np.inf)
