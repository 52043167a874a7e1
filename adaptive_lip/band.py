"""Boxes, and the bands that enclose a function on them: the type that joins all the parts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Boxes:
    """A batch of closed boxes in unit coordinates; `low` and `high` have shape (b, d)."""

    low: Tensor
    high: Tensor

    @classmethod
    def cube(cls, d: int, device: torch.device | None = None) -> Self:
        low = torch.zeros(1, d, dtype=torch.float64, device=device)
        return cls(low, low + 1)

    @cached_property
    def centre(self) -> Tensor:
        return (self.low + self.high) / 2

    @cached_property
    def half(self) -> Tensor:
        return torch.maximum(self.high - self.centre, self.centre - self.low)

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.low[index], self.high[index])

    def swing(self, slope: Tensor) -> Tensor:
        """The most that a plane of slope (b, m, d) moves from each centre, shape (b, m)."""
        return (slope.abs() * self.half[:, None]).sum(-1)


@dataclass(frozen=True, eq=False)
class Band:
    """Two parallel planes around a function on each box.

    low + slope·(u − centre) ≤ function(u) ≤ high + slope·(u − centre), rounding included.
    `low` and `high` have shape (b, m) and may be infinite; `slope` is finite, shape (b, m, d).
    """

    low: Tensor
    high: Tensor
    slope: Tensor

    @classmethod
    def around(cls, value: Tensor, slope: Tensor, width: Tensor) -> Self:
        return cls(value - width, value + width, slope)

    def tilted(self, slope: Tensor, boxes: Boxes) -> Self:
        """The narrowest band of another slope that holds this one."""
        swing = boxes.swing(self.slope - slope)
        return type(self)(self.low - swing, self.high + swing, slope)

    def narrower(self, other: Self) -> Self:
        """For each box and output, whichever whole band is narrower. A NaN band never wins."""
        mine, theirs = self.high - self.low, other.high - other.low
        keep = (mine <= theirs) | theirs.isnan()
        return type(self)(
            torch.where(keep, self.low, other.low),
            torch.where(keep, self.high, other.high),
            torch.where(keep[..., None], self.slope, other.slope),
        )
