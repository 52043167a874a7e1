"""Functions of a corridor that a search can maximise, and the first of them: its half-width."""

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Boxes
from ..search.objective import Objective, unknown_is_infinite
from .base import Corridor


class CorridorObjective(Objective):
    """An objective with a column for each output, whose boxes are cut as suits the corridor."""

    def __init__(self, corridor: Corridor) -> None:
        samples = corridor.samples
        super().__init__(samples.region, corridor.m, corridor.compute, corridor.footprint)
        self.corridor, self.effort, self.samples = corridor, corridor.effort, len(samples)
        self.exact, self.jumps = corridor.exact, corridor.jumps
        self.allowance = corridor.allowance
        self.rounding = 64 * ROUNDING * np.abs(samples.y).max(0, initial=0)

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        lengths = self.compute.tensor(self.corridor.aspect)
        if evenly is not None:
            lengths = torch.where(evenly[:, None], 1.0, lengths)
        return self.region.split(boxes, lengths, self.corridor.cuts)


class HalfWidth(CorridorObjective):
    """(U − L)/2: the error of the corridor's centre, and of any guarded model."""

    def at(self, u: Tensor) -> Tensor:
        low, high = self.corridor.ends(u)
        return unknown_is_infinite((high - low) / 2)

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        bound = unknown_is_infinite(self.corridor.width(boxes) / 2)
        if (empty := (bound < 0).any(1)).any():  # no f fits there, which must not pass for narrow
            self.corridor.ends(boxes.centre[empty])
        return bound.clamp(min=0), torch.zeros_like(bound)
