"""Functions that can enclose their gradient on a box, and the slope bound that follows from it."""

from abc import abstractmethod

import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Boxes
from ..compute import Compute
from .frozen import Frozen

UNIT = 2.0**-52  # twice the most that one float64 operation rounds by
SLACK = 0.01  # the search stops once its bound is this near a slope that it has seen
WORK = 4e8  # or once its boxes have needed this many floats: a second or two


class Enclosed(Frozen):
    """A function whose `lipschitz` is found by branch and bound over its `gradient`."""

    @abstractmethod
    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """(middle, radius), each (b, m, d): on each box the gradient lies in middle ± radius."""

    @abstractmethod
    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        """What `lipschitz` returns, from a formula that needs no search."""

    @torch.no_grad()
    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        ceiling = self.ceiling(lengths, box)
        seen, settled = torch.zeros_like(ceiling), torch.zeros_like(ceiling)
        boxes, budget = box, min(WORK / self.footprint, 2e7 / len(ceiling))
        bounds = ceiling[None]
        while len(boxes):
            chunks = Compute(self.device).chunks(len(boxes), self.footprint)
            found = zip(*(self._steepness(boxes[part], lengths) for part in chunks), strict=True)
            least, most = map(torch.cat, found)
            budget -= len(boxes) + 8
            bounds = torch.fmin(bounds, most)
            seen = torch.fmax(seen, least.amax(0))
            excess = (bounds / seen).nan_to_num(0.0).amax(1)
            # Each round may spend a share of what is left, so that the worst boxes go deep.
            split = excess.topk(min(len(boxes), max(int(budget / 8), 0))).indices
            split = split[excess[split] > 1 + SLACK]
            settled = torch.maximum(settled, bounds.index_fill(0, split, 0.0).amax(0))
            split = split[(bounds[split] > settled).any(1)]
            boxes, bounds = _halves(boxes[split], self.pace), bounds[split].repeat(2, 1)
        return settled * (1 + ROUNDING)

    @property
    def pace(self) -> Tensor | float:
        """Shape (d,): about how fast the gradient changes along each axis. It guides splitting."""
        return 1.0

    def _steepness(self, boxes: Boxes, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient's norm in the middle of its enclosure and at its most, each (b, m)."""
        middle, radius = self.gradient(boxes)
        return (middle / lengths).norm(dim=-1), ((middle.abs() + radius) / lengths).norm(dim=-1)


def _halves(boxes: Boxes, pace: Tensor | float) -> Boxes:
    """Each box cut across its longest side: all the lower halves, then all the upper."""
    axis = (boxes.half * pace).argmax(1, keepdim=True)
    cut = boxes.centre.gather(1, axis)
    low, high = boxes.low.scatter(1, axis, cut), boxes.high.scatter(1, axis, cut)
    return Boxes(torch.cat([boxes.low, low]), torch.cat([high, boxes.high]))
