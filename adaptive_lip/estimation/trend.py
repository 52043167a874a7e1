"""A sum of one polynomial in each input: its part in a kernel, and its values and bounds."""

from dataclasses import dataclass
from functools import cache, cached_property
from math import comb
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from ..arrays import ROUNDING, Array
from ..band import Band, Boxes

DEGREE = 12  # enough to follow two periods of a wave to 0.01%
_LOG_VARIANCES, _LOG_DECAYS = (-30.0, 16.0), (-8.0, 0.5)
_PIECES = 32  # into which a range is cut, to bound a polynomial's slope on it


@dataclass(frozen=True, eq=False)
class Trend:
    """Such a sum with random coefficients. It lets each run count along every input at once.

    Attributes:
        span: shape (2, d); the box that is mapped to [−1, 1], where the polynomials are Legendre's.
        logs: shape (d + 2,); the log variance of each input's polynomial, that of a further slope
            along every input, and the log of the factor from one degree's variance to the next's.
            The variance of the rest of the kernel is 1.
    """

    span: Array
    logs: Array

    @cached_property
    def variances(self) -> Array:
        """Shape (d, DEGREE): of each coefficient."""
        return variances(self.logs)[0]

    def features(self, u: Array) -> Array:
        """Shape (b, d·DEGREE): their inner product is the covariance of the trend."""
        return polynomials(u, self.span) * np.sqrt(self.variances).ravel()

    def powers(self, weights: Array) -> Array:
        """Shape (DEGREE + 1, d, m): features @ weights, by the power of each mapped input."""
        weights = weights.reshape(*self.variances.shape, -1) * np.sqrt(self.variances)[..., None]
        return np.einsum("kp,jkm->pjm", _legendre_powers(), weights)


def variances(logs: Array) -> tuple[Array, Array, float]:
    """Of a trend's coefficients (d, DEGREE); each input's own part of those; and the slopes'."""
    levels, decay = logs[:-1].clip(*_LOG_VARIANCES), logs[-1].clip(*_LOG_DECAYS)
    own, shared = np.exp(levels[:-1, None] + decay * np.arange(DEGREE)), np.exp(levels[-1])
    return own + shared * (np.arange(DEGREE) == 0), own, shared


def polynomials(u: Array, span: Array) -> Array:
    """Shape (b, d·DEGREE): the Legendre polynomials of each input, but for the constant."""
    values = legendre.legvander((2 * u - span.sum(0)) / (span[1] - span[0]), DEGREE)
    return values[..., 1:].reshape(len(u), u.shape[1] * DEGREE)


class Fitted(NamedTuple):
    """Σ_k t^k @ powers[k], for powers (K, d, m), where t is u mapped from `span` to [−1, 1]."""

    powers: Tensor
    span: Tensor

    def value(self, u: Tensor) -> Tensor:
        power = t = self._mapped(u)
        value = self.powers[0].sum(0) + t @ self.powers[1]
        for row in self.powers[2:]:
            power = power * t
            value = value + power @ row
        return value

    def band(self, boxes: Boxes) -> Band:
        """The tangent, give or take the other terms of the Taylor series, which is finite."""
        terms, reach, rounding = self._expanded(boxes)
        width = torch.einsum("bjkm,bjk->bm", terms[:, :, 2:].abs(), reach[..., 2:]) + rounding.sum(
            1
        )
        slope = (terms[:, :, 1] * self._rates[:, None]).mT
        return Band.around(terms[:, :, 0].sum(1), slope, width)

    def rounding(self, boxes: Boxes) -> Tensor:
        """Shape (b, m): the allowance that `band` makes for it."""
        return self._expanded(boxes)[2].sum(1)

    def steepest(self, low: Tensor, high: Tensor) -> Tensor:
        """Shape (d, m): at least the size of each slope, between two corners (d,)."""
        cuts = low + torch.linspace(0, 1, _PIECES + 1).to(low)[:, None] * (high - low)
        terms, reach, rounding = self._expanded(Boxes(cuts[:-1], cuts[1:]))
        degrees = torch.arange(1, len(self.powers)).to(low)
        slopes = torch.einsum("bjkm,bjk->bjm", terms[:, :, 1:].abs(), degrees * reach[..., :-1])
        return (slopes + len(degrees) * rounding).amax(0) * self._rates[:, None]

    @property
    def _rates(self) -> Tensor:
        return 2 / (self.span[1] - self.span[0])

    def _mapped(self, u: Tensor) -> Tensor:
        return (u - self.span.mean(0)) * self._rates

    def _expanded(self, boxes: Boxes) -> tuple[Tensor, Tensor, Tensor]:
        """In t: the Taylor coefficients (b, d, K, m) at the boxes' centres, the powers (b, d, K) of
        their half-widths, and an allowance (b, d, m) for rounding, here and in `value`."""
        t, half, count = self._mapped(boxes.centre), boxes.half * self._rates, len(self.powers)
        k = torch.arange(count, device=t.device)
        binomials = t.new_tensor([[comb(p, r) for p in range(count)] for r in range(count)])
        shift = binomials * (t[..., None] ** k)[..., (k - k[:, None]).clamp(min=0)]
        terms = torch.einsum("bjrk,kjm->bjrm", shift, self.powers)
        sizes = (t.abs() + half).clamp(min=1)[..., None] ** k
        rounding = 2 * ROUNDING * torch.einsum("bjk,kjm->bjm", sizes, self.powers.abs())
        return terms, half[..., None] ** k, rounding


@cache
def _legendre_powers() -> Array:
    """Shape (DEGREE, DEGREE + 1): each of the `polynomials`, by the powers of its input."""
    rows = [legendre.leg2poly(np.eye(k + 1)[k]) for k in range(1, DEGREE + 1)]
    return np.array([np.pad(row, (0, DEGREE + 1 - len(row))) for row in rows])
