"""Limits on each partial derivative."""

from typing import Any

import numpy as np

from ...arrays import Array, Plain
from ...compute import Compute
from ...samples import Samples
from ..arguments import limit_arrays, read_limits, show_limits
from ..base import Assumption
from .cones import Cones


class Slopes(Assumption):
    """low_j ≤ ∂f/∂x_j ≤ high_j, written like a domain: a (low, high) for each input.

    A limit may be infinite, or an array of the output's shape. On a `Log` axis the slope is per
    decade. `estimated` marks limits that were inferred from samples, and so cannot certify.
    """

    def __init__(self, limits: Any, *, estimated: bool = False) -> None:
        self.limits, self.estimated = read_limits(limits, "Slopes"), estimated

    def corridor(self, samples: Samples, compute: Compute) -> Cones:
        low, high = np.multiply(limit_arrays(self.limits, samples, "Slopes"), samples.domain.span)
        factor = np.ones(len(low))
        if (low == low[0]).all() and (high == high[0]).all():
            low, high = low[:1], high[:1]
        return _SlopeCones(self, samples, compute, low, high, 1.0, factor)

    def reaches_outside(self, convex: bool) -> bool:
        return not convex

    def arguments(self) -> Plain:
        return dict(vars(self))

    def __repr__(self) -> str:
        return f"Slopes({show_limits(self.limits)}{', estimated=True' * self.estimated})"


class _SlopeCones(Cones):
    def remedy(self, output: int, step: Array, rise: float, stretch: float) -> tuple[str, float]:
        group, domain = output % len(self.low), self.samples.domain
        moved = step != 0
        allowed = np.where(step > 0, self.high[group], self.low[group])[moved] @ step[moved]
        text = f"From the first to the second f rises by {rise:.6g}, but at most {allowed:.6g} fits"
        if moved.sum() == 1:
            slope = rise / (step * domain.span).sum()
            name = domain.free_names[moved.argmax()]
            return f"{text}; the limits for {name!r} must include {slope:.6g}", float(slope)
        if np.isfinite(stretch):
            text += f"; the ranges must be {stretch:.6g} times as wide, about their middles"
        return text, stretch
