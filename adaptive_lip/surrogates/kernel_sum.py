"""The mean of a Gaussian process, frozen: a plane plus a weighted sum of Gaussian kernels."""

from typing import Any

import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Band, Boxes
from .enclosed import UNIT, Enclosed, quadratic_range

# With unit length scale, a sum of kernels whose RKHS norm is 1 has k-th directional derivatives
# of at most √((2k − 1)!!). One kernel's are at most 1.09·√(k!)·exp(−r²/4) at distance r, by
# Cramér's inequality for Hermite polynomials. Both tables are rounded up.
_BY_NORM = {1: 1.001, 2: 1.733, 3: 3.874}
_BY_DISTANCE = {1: 1.09, 2: 1.54, 3: 2.67}
_FACTORIAL = {2: 2, 3: 6}


def exponents(z: Tensor, widths: Tensor) -> Tensor:
    """The matrix (d + 2, k) that takes [v, ‖v‖², 1] to −‖v − z‖²/(2·width²), for k centres z."""
    ones = torch.ones_like(widths)[None]
    return torch.cat([z.T, -ones / 2, -(z * z).sum(1)[None] / 2]) / widths**2


def kernels(v: Tensor, table: Tensor) -> Tensor:
    """Shape (b, k): the kernels whose `exponents` are `table`, at the points v."""
    return _powers(v, table).exp_()


def _powers(v: Tensor, table: Tensor) -> Tensor:
    # The floor changes a kernel by under 1e-34, and keeps slow subnormal numbers out.
    lifted = torch.cat([v, (v * v).sum(1, keepdim=True)], 1)
    return torch.addmm(table[-1], lifted, table[:-1]).clamp_(-80.0, 0.0)


class KernelSum(Enclosed):
    """offset + v·tilt + Σ_j weights_j·exp(−‖v − z_j‖²/(2·widths_j²)), where v = (u − ½)/scales.

    The leading kernels, of width 1, are *broad*: their weights may be huge and cancel, so they are
    bounded together by their RKHS norm. The rest are *local*, and are bounded one by one.
    """

    scales: Tensor  # (d,)
    z: Tensor  # (k, d)
    widths: Tensor  # (k,)
    weights: Tensor  # (k, m)
    tilt: Tensor  # (d, m)
    offset: Tensor  # (m,)
    table: Tensor
    moments: Tensor
    norm: Tensor
    masses: Tensor
    reach: Tensor

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        z, weights, precision = self.z, self.weights, self.widths[:, None] ** -2
        (k, d), m = z.shape, weights.shape[1]
        self.broad = int((self.widths == 1).cumprod(0).sum())
        # Taylor forms keep the Hessian, unless there are too many outputs to afford it.
        self.order = 3 if m * (d + 1) ** 2 <= 512 else 2
        self.derive("table", exponents(z, self.widths))
        self.derive("reach", z.norm(dim=1).max())

        first = precision * torch.cat([z, torch.ones_like(precision)], 1)
        factors = [torch.ones_like(precision), first]
        if self.order == 3:
            factors.append((first[:, :, None] * first[:, None]).flatten(1))
        self.derive("moments", (weights[:, :, None] * torch.cat(factors, 1)[:, None]).flatten(1))
        self.derive("masses", torch.cat([precision**i for i in range(4)], 1).T @ weights.abs())

        # A kernel is computed to within `_per_exponent` times the size of its exponent's terms.
        self._per_sum, self._per_exponent = UNIT * (k + d * d + 16), UNIT * (d + 8)
        broad = weights[: self.broad]
        gram = kernels(z[: self.broad], self.table[:, : self.broad])
        error = 2 * self._per_sum + self._per_exponent * (2 * self.reach) ** 2
        square = (broad * (gram @ broad)).sum(0).clamp(min=0) + error * broad.abs().sum(0) ** 2
        self.derive("norm", square.sqrt())
        self.forward_footprint = 4 * (k + m + d)
        self.footprint = 4 * (k + self.moments.shape[1]) + 2 * (k - self.broad) + 64

    def forward(self, u: Tensor) -> Tensor:
        v = (u - 0.5) / self.scales
        return self.offset + torch.addmm(v @ self.tilt, kernels(v, self.table), self.weights)

    def band(self, boxes: Boxes) -> Band:
        half = boxes.half / self.scales
        radius = half.norm(dim=1, keepdim=True)
        value, slope, hessian, higher = self._taylor(boxes, radius)
        width = higher * radius**self.order / _FACTORIAL[self.order]
        size, (error, slope_error, hessian_error) = self._rounding(boxes, radius)
        width = width + 2 * error + (slope_error + hessian_error * radius) * radius
        width = width + ROUNDING * (width + size * self.tilt.norm(dim=0)) + 4 * UNIT * value.abs()
        if hessian is None:
            return Band.around(value, slope / self.scales, width)
        low, high = quadratic_range(hessian, half)
        return Band(value + (low - width), value + (high + width), slope / self.scales)

    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        half = boxes.half / self.scales
        radius = half.norm(dim=1, keepdim=True)
        _, slope, hessian, higher = self._taylor(boxes, radius)
        _, (_, slope_error, hessian_error) = self._rounding(boxes, radius)
        spread = higher * radius ** (self.order - 1) / (self.order - 1)
        spread = (spread + slope_error + hessian_error * radius)[..., None].expand_as(slope)
        if hessian is not None:
            spread = spread + (hessian.abs() * half[:, None, None]).sum(-1)
        return slope / self.scales, spread / self.scales

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        lengths = lengths * self.scales
        local = self.weights[self.broad :].abs() / self.widths[self.broad :, None]
        bent = _BY_NORM[1] * self.norm + _BY_DISTANCE[1] * local.sum(0)
        return (self.tilt.T / lengths).norm(dim=1) + bent / lengths.min()

    @property
    def pace(self) -> Tensor:
        return 1 / self.scales

    def _taylor(self, boxes: Boxes, radius: Tensor) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        """The value, gradient and any Hessian in v at each centre; the next derivative's most."""
        v = (boxes.centre - 0.5) / self.scales
        (b, d), m = v.shape, len(self.offset)
        powers = _powers(v, self.table)
        higher = _BY_NORM[self.order] * self.norm
        if self.broad < len(self.z):
            widths = self.widths[self.broad :]
            # Distances in widths, shortened by the box's radius and by their own rounding.
            blur = (2 * self._per_exponent) ** 0.5 * (v.norm(dim=1, keepdim=True) + self.reach)
            gaps = (powers[:, self.broad :] * -2).sqrt_().addcdiv_(radius + blur, widths, value=-1)
            decay = gaps.clamp_(min=0).square_().mul_(-0.25).exp_()
            masses = self.weights[self.broad :].abs() / widths[:, None] ** self.order
            higher = higher + _BY_DISTANCE[self.order] * (decay @ masses)

        sums = (powers.exp_() @ self.moments).view(b, m, self.moments.shape[1] // m)
        value = self.offset + (v @ self.tilt + sums[..., 0])
        v, total = v[:, None], sums[..., d + 1, None]
        slope = self.tilt.T + (sums[..., 1 : d + 1] - total * v)
        if self.order == 2:
            return value, slope, None, higher
        second = sums[..., d + 2 :].unflatten(-1, (d + 1, d + 1))
        second = second[..., :d] - second[..., d:] * v[:, :, None]
        hessian = second[..., :d, :] - second[..., d:, :] * v[..., None]
        return value, slope, hessian - torch.diag_embed(total.expand(b, m, d)), higher

    def _rounding(self, boxes: Boxes, radius: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A limit on ‖v‖ + ‖z‖, and the rounding (b, m) of a value, a gradient and a Hessian."""
        size = ((boxes.centre - 0.5) / self.scales).norm(dim=1, keepdim=True) + radius + self.reach
        square, masses = size * size, self.masses
        errors = [
            self._per_sum * masses[i] + self._per_exponent * square * masses[i + 1]
            for i in range(3)
        ]
        return size, [
            errors[0],
            size * errors[1],
            square * errors[2] + len(self.scales) * errors[1],
        ]
