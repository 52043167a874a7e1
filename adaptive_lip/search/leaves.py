"""The boxes of a search that have not been split further."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..band import Boxes


@dataclass(frozen=True, eq=False)
class Leaves:
    """Boxes of a partition, each with what is known of the objective on it.

    Attributes:
        score: shape (c,); the bound over the refinement's `unit`, the largest over the columns.
        top: the bound itself, the largest over the columns.
        seen: the value at the box's probe, measured as `score` is; 0 if it was not taken.
        evenly: whether its next cut is across its longest side, whatever the objective's metric,
            because a model's own slack makes up most of its excess.
    """

    low: Tensor
    high: Tensor
    score: Tensor
    top: Tensor
    seen: Tensor
    evenly: Tensor

    @classmethod
    def unknown(cls, boxes: Boxes) -> Self:
        nothing = torch.zeros_like(boxes.low[:, 0])
        return cls(boxes.low, boxes.high, nothing + np.inf, nothing + np.inf, nothing, nothing > 0)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def condensed(self, count: int, hull: Boxes) -> Self:
        """The worst boxes, and the whole `hull` with a bound for what the others covered.

        A point's bound is then the largest among the boxes that hold it, which is all that the
        maximum needs.
        """
        order = self.score.argsort(descending=True)
        rest = self[order[count:]]
        whole = replace(
            self.unknown(hull), score=rest.score[:1], top=rest.top.amax(0, keepdim=True)
        )
        return self.join([whole, self[order[:count]]])

    def parted(self, lower: Boxes, upper: Boxes) -> Self:
        """Both halves of each box, side by side so that boxes near in order are near in space."""
        known = self.score, self.top, self.seen, self.evenly
        pairs = (lower.low, upper.low), (lower.high, upper.high), *zip(known, known, strict=True)
        return type(self)(*(torch.stack(pair, 1).flatten(0, 1) for pair in pairs))

    @property
    def boxes(self) -> Boxes:
        return Boxes(self.low, self.high)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: Any) -> Self:
        if isinstance(index, Tensor) and index.dtype == torch.bool:
            index = index.nonzero()[:, 0]
        return type(self)(*(getattr(self, f.name)[index] for f in fields(self)))
