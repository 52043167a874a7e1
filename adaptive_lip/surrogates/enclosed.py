"""Functions that can enclose their gradient on a box, and the slope bound that follows from it."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Boxes
from ..compute import Compute
from .frozen import Frozen

UNIT = 2.0**-52  # twice the most that one float64 operation rounds by
SLACK = 0.01  # the search stops once its bound is this near a slope that it has seen
WORK = 4e8  # or once its boxes have needed this many floats: a second or two
_ROUND = 2e5  # the fixed cost of a round, in the same measure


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
        bounds = self.ceiling(lengths(box)[0], box)[None]
        seen, settled = torch.zeros_like(bounds[0]), torch.zeros_like(bounds[0])
        boxes, budget = box, WORK / self.footprint
        while len(boxes):
            middle, most = self._steepness(boxes, lengths)
            bounds = torch.fmin(bounds, most)
            likely = boxes.centre[middle.argmax(0).unique()]
            seen = torch.fmax(seen, self._steepness(Boxes(likely, likely), lengths)[1].amax(0))
            budget -= len(boxes) + len(likely) + _ROUND / self.footprint
            # Each round may spend a share of what is left, so that the worst boxes go deep.
            excess = (bounds / seen).nan_to_num(0.0).amax(1)
            split = excess.topk(min(len(boxes), max(int(budget / 12), 0))).indices
            split = split[excess[split] > 1 + SLACK]
            settled = torch.maximum(settled, bounds.index_fill(0, split, 0.0).amax(0))
            split = split[(bounds[split] > settled).any(1)]
            boxes, bounds = _halves(boxes[split], self.pace), bounds[split].repeat(2, 1)
        return settled * (1 + ROUNDING)

    @property
    def pace(self) -> Tensor | float:
        """Shape (d,): about how fast the gradient changes along each axis. It guides splitting."""
        return 1.0

    def _steepness(self, boxes: Boxes, lengths: Callable[[Boxes], Tensor]) -> list[Tensor]:
        """The gradient's norm in the middle of its enclosure and at its most, each (b, m)."""
        norms = []
        for part in Compute(self.device).chunks(len(boxes), self.footprint):
            middle, radius = self.gradient(boxes[part])
            both = torch.stack([middle, middle.abs() + radius]) / lengths(boxes[part])[:, None]
            norms.append(both.norm(dim=-1))
        return list(torch.cat(norms, 1))


def _halves(boxes: Boxes, pace: Tensor | float) -> Boxes:
    """Each box cut across its longest side: all the lower halves, then all the upper."""
    axis = (boxes.half * pace).argmax(1, keepdim=True)
    cut = boxes.centre.gather(1, axis)
    low, high = boxes.low.scatter(1, axis, cut), boxes.high.scatter(1, axis, cut)
    return Boxes(torch.cat([boxes.low, low]), torch.cat([high, boxes.high]))
