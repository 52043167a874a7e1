"""Functions that can enclose their gradient on a box, and the slope bound that follows from it."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Boxes
from ..compute import Compute, host
from ..region import Box
from ..search.objective import Objective, unknown_is_infinite
from ..search.refinement import Refinement
from .frozen import Frozen

UNIT = 2.0**-52  # twice the most that one float64 operation rounds by
WORK = 4e8  # floats that the search for the steepest place may write: a second or two


class Enclosed(Frozen):
    """A function whose `lipschitz` is found by branch and bound over its `gradient`."""

    dense = True

    @abstractmethod
    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """(middle, radius), each (b, m, d): on each box the gradient lies in middle ± radius."""

    @abstractmethod
    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        """What `lipschitz` returns, from a formula that needs no search."""

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        return self.steepest(lambda boxes: lengths.expand(len(boxes), -1), box)

    @torch.no_grad()
    def steepest(self, lengths: Callable[[Boxes], Tensor], box: Boxes) -> Tensor:
        ceiling = self.ceiling(lengths(box)[0], box)
        steepness = _Steepness(self, lengths, box, len(ceiling))
        search = Refinement(steepness, max_cells=int(WORK / 2 / self.footprint) + 1)
        found = ceiling.new_tensor(search.tighten(every_column=True).bounds)
        return torch.fmin(found, ceiling) * (1 + ROUNDING)

    @property
    def pace(self) -> Tensor | float:
        """Shape (d,): about how fast the gradient changes along each axis. It guides splitting."""
        return 1.0


class _Steepness(Objective):
    """The norm of a function's gradient on a box, in the coordinates u·lengths."""

    def __init__(
        self, function: Enclosed, lengths: Callable[[Boxes], Tensor], box: Boxes, outputs: int
    ) -> None:
        region = Box(host(box.low[0]), host(box.high[0]))
        super().__init__(region, outputs, Compute(function.device), function.footprint)
        self.function, self.lengths = function, lengths

    def at(self, u: Tensor) -> Tensor:
        return self.over(Boxes(u, u))[0]

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        middle, radius = self.function.gradient(boxes)
        most = ((middle.abs() + radius) / self.lengths(boxes)[:, None]).norm(dim=-1)
        return unknown_is_infinite(most), torch.zeros_like(most)

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        return self.region.split(boxes, self.function.pace * torch.ones_like(boxes.half))
