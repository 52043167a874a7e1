"""Functions of a corridor that a search can maximise, and the first of them: its half-width."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Boxes
from ..compute import host
from ..region import SMALLEST
from ..search.objective import Objective, unknown_is_infinite
from .base import Corridor


class CorridorObjective(Objective):
    """An objective with a column for each output, whose boxes are cut as suits the corridor."""

    def __init__(self, corridor: Corridor) -> None:
        samples = corridor.samples
        super().__init__(samples.region, corridor.m, corridor.compute, corridor.footprint)
        self.corridor, self.effort, self.samples = corridor, corridor.effort, len(samples)
        self.exact, self.jumps = corridor.exact, corridor.jumps
        self.allowance, self.probe_every = corridor.allowance, corridor.probe_every
        self.rounding = 64 * ROUNDING * samples.sizes

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        lengths = self.compute.tensor(self.corridor.aspect)
        if evenly is not None:
            lengths = torch.where(evenly[:, None], 1.0, lengths)
        return self.region.split(boxes, lengths, self.corridor.cuts)


class HalfWidth(CorridorObjective):
    """(U − L)/2: the error of the corridor's centre, and of any guarded model.

    Args:
        least: shape (m,); it counts as at least this, as a guard's error does with its ε.
    """

    def __init__(self, corridor: Corridor, least: Tensor | None = None) -> None:
        super().__init__(corridor)
        self.least = self.compute.tensor(np.zeros(self.columns)) if least is None else least
        if least is None:
            self.prover, self.envelope = corridor.prover, corridor.envelope

    def at(self, u: Tensor) -> Tensor:
        low, high = self.corridor.ends(u)
        return unknown_is_infinite((high - low) / 2).maximum(self.least)

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        bound = unknown_is_infinite(self.corridor.width(boxes) / 2)
        if (empty := (bound < 0).any(1)).any():  # no f fits there, which must not pass for narrow
            self.corridor.ends(boxes.centre[empty])
            if self.region.limited.any():  # that centre may lie outside, and refute nothing
                bound = bound.masked_fill(bound < 0, np.inf)
        return bound.maximum(self.least), torch.zeros_like(bound)

    def narrowed(
        self, u: Tensor, is_open: Callable[[Tensor, Tensor], Tensor], *, flat: bool = False
    ) -> tuple[Tensor, Tensor]:
        """L and U at points, as narrow as a search could prove them wherever they are too wide.

        A corridor that is not exact may be wider at a point than on the box that settled it. That
        box is found again by splitting the domain as the search did.

        Args:
            is_open: from L and U to which rows (b,) are still too wide.
            flat: whether the search also used level bands, as a goal's `low` and `high` do.
        """
        corridor = self.corridor
        low, high = corridor.at(u)
        if corridor.exact:
            return low, high
        low, high = low.clone(), high.clone()
        in_a_box = (u >= 0) & (u <= 1)
        if self.region.levels.any():  # no box holds a point between two levels for long
            in_a_box &= u == self.compute.tensor(self.region.snapped(host(u)))
        rows = in_a_box.all(1).nonzero()[:, 0]
        boxes = corridor.start(u[rows])
        while True:
            wide = is_open(low[rows], high[rows])
            rows, boxes = rows[wide], boxes[wide]
            if not len(rows):
                return low, high
            bands = [corridor.band(boxes)]
            bands += [corridor.band(boxes, 0 * bands[0].slope)] if flat else []
            for band in bands:
                plane = (band.slope * (u[rows] - boxes.centre)[:, None]).sum(-1)
                low[rows] = torch.fmax(low[rows], band.low + plane)
                high[rows] = torch.fmin(high[rows], band.high + plane)
            if ends := corridor.inside(boxes, u[rows]):
                low[rows], high[rows] = low[rows].fmax(ends[0]), high[rows].fmin(ends[1])
            divisible = boxes.half.amax(1) > SMALLEST
            rows, (lower, upper) = rows[divisible], self.split(boxes[divisible])
            above = (u[rows] > lower.high).any(1, keepdim=True)
            boxes = Boxes(upper.low.where(above, lower.low), upper.high.where(above, lower.high))
