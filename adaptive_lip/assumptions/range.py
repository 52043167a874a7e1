"""Known limits of the output."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain, brief
from ..band import Band, Boxes
from ..compute import Compute
from ..samples import Samples
from .arguments import read_pair
from .base import Assumption, Corridor, Formula


class Range(Assumption):
    """low ≤ f ≤ high. Either may be infinite, an array of the output's shape, or a dict by name."""

    def __init__(self, low: Any = -np.inf, high: Any = np.inf) -> None:
        self.low, self.high = read_pair((low, high), "Range")

    def ends(self, samples: Samples) -> Array:
        """Shape (2, m). An output that a dict leaves out has no limit."""
        low = samples.per_output(self.low, "Range", -np.inf)
        return np.array([low, samples.per_output(self.high, "Range", np.inf)])

    def corridor(self, samples: Samples, compute: Compute) -> "Slab":
        return Slab(self, samples, compute)

    def arguments(self) -> Plain:
        return dict(vars(self))

    def __repr__(self) -> str:
        return f"Range({brief(self.low)}, {brief(self.high)})"


class Slab(Corridor):
    """The same limits everywhere, whatever the samples."""

    exact, nested, closes = True, True, False

    def __init__(self, assumption: Range, samples: Samples, compute: Compute) -> None:
        super().__init__(samples, compute)
        self.assumption = assumption
        ends = assumption.ends(samples)
        size = np.maximum(np.abs(np.where(np.isfinite(ends), ends, 0)).max(0), samples.sizes)
        self.low, self.high = ends[0] - ROUNDING * size, ends[1] + ROUNDING * size

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        return u.new_tensor(self.low).repeat(len(u), 1), u.new_tensor(self.high).repeat(len(u), 1)

    def formula(self) -> Formula:
        def ends(u: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
            zero = torch.zeros_like(u[:, :1])
            return zero + torch.tensor(self.low), zero + torch.tensor(self.high)

        return Formula(ends, np.zeros_like(self.low))

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        low, high = self.at(boxes.low)
        flat = Band(low, high, low.new_zeros(*low.shape, self.d))
        return flat if slope is None else flat.tilted(slope, boxes)

    def check(self) -> None:
        y = self.samples.y
        over, under = y.max(0, initial=-np.inf) - self.high, self.low - y.min(0, initial=np.inf)
        if len(y) and ((excess := np.maximum(over, under) - self.samples.noise) > 0).any():
            output = int(excess.argmax())
            i = int((y[:, output] * np.sign(over[output] - under[output])).argmax())
            raise self.refuted(
                f"The samples refute {self.assumption}: {self.samples.describe(i, output)} lies "
                f"outside it. They need Range({brief(y.min(0))}, {brief(y.max(0))}).",
                [i],
                float(y[i, output]),
            )

    def steepness(self, lengths: Array) -> Array:
        return np.zeros(self.m)

    def utilization(self) -> float | None:
        """Of the outputs that have both limits: one alone has no middle to measure from."""
        both = np.isfinite(self.high - self.low)
        if not len(self.samples) or not both.any():
            return None
        low, half = self.low[both], (self.high - self.low)[both] / 2
        reach = np.abs(self.samples.y[:, both] - low - half).max(0) - self.samples.noise[both]
        return float(np.max(reach / np.where(half > 0, half, np.inf), initial=0))
