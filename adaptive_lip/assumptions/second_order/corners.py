"""Bands from the corners of a box, for a function whose second derivatives are limited.

Write a point of the box as centre + half·s, with s in [−1, 1]^d. If ∂²f/∂s_j² ≥ −2·sag_j, then
f ≤ multilinear(corner values) + Σ_j sag_j (1 − s_j²), by interpolating along one axis at a time.
Corner values have shape (b, m, 2^d), in the order of `corner_bits`.
"""

import torch
from torch import Tensor

from ...arrays import ROUNDING
from ...geometry.grids import corner_bits


def times(weight: Tensor, value: Tensor) -> Tensor:
    """The product, with 0·∞ = 0."""
    return torch.where(weight == 0, 0.0, weight * value)


def mean_slope(lower: Tensor, upper: Tensor, half: Tensor) -> Tensor:
    """Shape (b, m, d): the slope midway between those of the two sides, where they are finite."""
    sides = torch.stack([lower, upper])
    finite = sides.isfinite().all(-1, keepdim=True)
    middle = torch.where(finite, sides, 0.0).sum(0) / finite.sum(0).clamp(min=1)
    rise = middle @ _signs(half) / middle.shape[-1]
    return torch.where(half[:, None] > 0, rise / half[:, None], 0.0)


def ceiling(values: Tensor, sag: Tensor, rise: Tensor) -> Tensor:
    """Shape (b, m): at least f − rise·s over each box. `sag` and `rise` have shape (b, m, d)."""
    signs = _signs(sag)
    finite = values.isfinite().all(-1) & sag.isfinite().all(-1)
    level = values - rise @ signs.T
    sag = sag.clamp(min=0)
    # Take out the corners' own plane, and what is left is one parabola for each axis. That is
    # exact unless there are cross terms, for which the plainer bound can be the better.
    tilt = level @ signs / len(signs)
    steep = tilt.abs()
    peaks = torch.where(steep < 2 * sag, sag + steep / (4 * sag) * steep, steep)
    separate = (level - tilt @ signs.T).amax(-1) + peaks.sum(-1)
    plain = level.amax(-1) + sag.sum(-1)
    size = values.abs().amax(-1) + (rise.abs() + sag).sum(-1)
    return torch.where(finite, torch.minimum(separate, plain) + ROUNDING * size, torch.inf)


def _signs(like: Tensor) -> Tensor:
    return like.new_tensor(2 * corner_bits(like.shape[-1]) - 1)
