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
    signs, sides = _signs(half), [_leading(lower), _leading(upper)]
    finite = torch.stack([side.abs().amax(0) < torch.inf for side in sides])
    rises = torch.stack([torch.tensordot(signs.T, side, 1) for side in sides], 1).where(finite, 0.0)
    rise = (rises.sum(1) / (finite.sum(0).clamp(min=1) * len(signs))).movedim(0, -1)
    return torch.where(half[:, None] > 0, rise / half[:, None], 0.0)


def ceiling(values: Tensor, sag: Tensor, rise: Tensor) -> Tensor:
    """Shape (b, m): at least f − rise·s over each box. `sag` and `rise` have shape (b, m, d)."""
    signs = _signs(sag)
    values, sag, rise = map(_leading, (values, sag, rise))
    level, finite = values - torch.tensordot(signs, rise, 1), sag.abs().amax(0) < torch.inf
    sag = sag.clamp(min=0)
    # Take out the corners' own plane, and what is left is one parabola for each axis. That is
    # exact unless there are cross terms, for which the plainer bound can be the better.
    tilt = torch.tensordot(signs.T / len(signs), level, 1)
    steep = tilt.abs()
    peaks = torch.where(steep < 2 * sag, sag + steep / (4 * sag) * steep, steep)
    separate = (level - torch.tensordot(signs, tilt, 1)).amax(0) + peaks.sum(0)
    plain = level.amax(0) + sag.sum(0)
    size = values.abs().amax(0) + (rise.abs() + sag).sum(0)
    finite = finite & (size < torch.inf)
    return torch.where(finite, torch.minimum(separate, plain) + ROUNDING * size, torch.inf)


def blended(leverage: Tensor, half: Tensor, diameter: Tensor) -> Tensor:
    """Shape (2, b, q, d): a sag that covers the multilinear blend of N·‖r‖²/2 − v·r.

    Each corner has its own v and N, in `leverage` (b, 2^d, 2, q, d + 1), and r leads from it to the
    point. Along an edge from a to b, that axis's terms blend to at most
    (1 − s²)·(max(N_a, N_b)·half² + (v_b − v_a)·half)/2. v rounds as N times the `diameter` does.
    """
    b, d = half.shape
    pulls = leverage.reshape(b, *[2] * d, *leverage.shape[2:])
    gains = [pulls[..., j].diff(dim=j + 1).flatten(1, d).amax(1) for j in range(d)]
    most, half = leverage[..., -1:].amax(1), half[:, None, None]
    sag = (most * (half + ROUNDING * diameter) + torch.stack(gains, -1)) * half / 2
    return sag.nan_to_num(torch.inf, torch.inf).clamp(min=0).transpose(0, 1)


def _leading(values: Tensor) -> Tensor:
    """With the last axis first in memory: torch is slow to reduce along a short last one."""
    return values.movedim(-1, 0).contiguous()


def _signs(like: Tensor) -> Tensor:
    return like.new_tensor(2 * corner_bits(like.shape[-1]) - 1)
