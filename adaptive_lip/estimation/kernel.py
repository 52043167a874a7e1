"""The kernel of an interpolant: a Matérn kernel of half-integer order, and perhaps a trend."""

from dataclasses import dataclass
from functools import cache
from math import comb, factorial
from typing import Any

import numpy as np
import torch

from ..arrays import Array
from .trend import Trend

ORDERS = (1, 2, 4, 8)  # ν = order + 1/2; the first suits a kink, and the last a near polynomial
SMOOTH = 4  # the least order that shows no sign of a kink, a jump or noise


def matern(r: Any, order: int) -> Any:
    """The kernel k(r), of an array or a tensor of distances, with k(0) = 1."""
    exp: Any = np.exp if isinstance(r, np.ndarray | float) else torch.exp
    return matern_factor(r, order) * exp(-r)


def matern_rate(r: Any, order: int) -> Any:
    """−k′(r)/r, which is a Matérn kernel of one order less."""
    return matern(r, order - 1) / (2 * order - 1)


def matern_factor(r: Any, order: int) -> Any:
    """The polynomial k(r)·exp(r)."""
    value, *rest = _coefficients(order)
    for coefficient in rest:
        value = value * r
        value += coefficient
    return value


@dataclass(frozen=True, eq=False)
class Kernel:
    """matern(‖(u − u′) @ metric‖, order) plus any trend's, with `nugget` added to the diagonal."""

    metric: Array
    order: int
    nugget: float
    trend: Trend | None = None

    @property
    def parameters(self) -> int:
        """How many of its numbers were chosen to fit the runs."""
        trend = len(self.trend.logs) if self.trend else 0
        return int(np.count_nonzero(np.triu(self.metric))) + 1 + trend

    def features(self, u: Array) -> Array:
        """Those of the trend, or none."""
        return self.trend.features(u) if self.trend else u[:, :0]


@cache
def _coefficients(order: int) -> list[float]:
    """Of the polynomial in the kernel, highest power first."""
    return [
        comb(order, k) * 2**k * factorial(2 * order - k) / factorial(2 * order)
        for k in range(order, -1, -1)
    ]
