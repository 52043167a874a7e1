"""The mean of a Gaussian process, frozen: a plane plus a weighted sum of Gaussian kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...arrays import FIELD, Array
from ...band import Boxes
from ...compute import host
from ..enclosed import UNIT
from ..taylor import Expansion, Taylor, affordable_order

# With unit length scale, a sum of kernels whose RKHS norm is 1 has k-th directional derivatives
# of at most √((2k − 1)!!). One kernel's are at most 1.09·√(k!)·exp(−r²/4) at distance r, by
# Cramér's inequality for Hermite polynomials. Both tables are rounded up.
_BY_NORM = {1: 1.001, 2: 1.733, 3: 3.874}
_BY_DISTANCE = {1: 1.09, 2: 1.54, 3: 2.67}
_LEAST_LOG = -80.0  # changes a kernel by under 1e-34, and keeps slow subnormal numbers out


def exponents(z: Tensor, widths: Tensor) -> Tensor:
    """The matrix (d + 2, k) that takes [v, ‖v‖², 1] to −‖v − z‖²/(2·width²), for k centres z."""
    ones = torch.ones_like(widths)[None]
    return torch.cat([z.T, -ones / 2, -(z * z).sum(1)[None] / 2]) / widths**2


def kernels(v: Tensor, table: Tensor) -> Tensor:
    """Shape (b, k): the kernels whose `exponents` are `table`, at the points v."""
    return _log_kernels(v, table).exp_()


def kernel_around(v: Tensor, centre: Tensor) -> Tensor:
    """Shape (b,): one kernel of width 1, from differences, which keep more digits than a table."""
    return (v - centre).square_().sum(1).mul_(-0.5).clamp_(min=_LEAST_LOG).exp_()


def gram(z: Tensor) -> Tensor:
    """Shape (k, k): the kernel of width 1 between every two of the points z."""
    return kernels(z, exponents(z, torch.ones_like(z[:, 0])))


def _log_kernels(v: Tensor, table: Tensor) -> Tensor:
    lifted = torch.cat([v, (v * v).sum(1, keepdim=True)], 1)
    return torch.addmm(table[-1], lifted, table[:-1]).clamp_(_LEAST_LOG, 0.0)


def _long_square(z: Array, weights: Array) -> Array:
    """Shape (m,): weightsᵀ·gram(z)·weights, computed in long floats."""
    squares = sum((axis[:, None] - axis) ** 2 for axis in z.T.astype(np.longdouble))
    return np.asarray((weights * (np.exp(-squares / 2) @ weights)).sum(0), float)


class KernelSum(Taylor):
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
    table: Tensor  # see `exponents`; this and the rest are derived
    moments: Tensor  # weights times logs of z, whose sums over the kernels give the derivatives
    masses: Tensor  # (4, m); row i is Σ |weights|/widths^2i
    reach: Tensor  # the largest ‖z‖
    highest_order = 3

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        z, weights, precision = self.z, self.weights, self.widths[:, None] ** -2
        (k, d), m = z.shape, weights.shape[1]
        self.broad = int((self.widths == 1).cumprod(0).sum())
        self.order = min(affordable_order(d, m), self.highest_order)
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
        self._norm: Tensor | None = None
        self.forward_footprint = 4 * (k + m + d)
        self.footprint = 4 * (k + self.moments.shape[1]) + 2 * (k - self.broad) + 64

    @property
    def norm(self) -> Tensor:
        """Shape (m,): the broad kernels' RKHS norm, rounded up.

        Their weights cancel in its square, so rounding may be most of that. It is then summed again
        in NumPy's longest float.
        """
        if self._norm is None:
            z, broad = self.z[: self.broad], self.weights[: self.broad]
            error = 2 * self._per_sum + self._per_exponent * (2 * self.reach) ** 2
            error = error * broad.abs().sum(0) ** 2
            square = (broad * (gram(z) @ broad)).sum(0)
            if len(square) <= FIELD and (error > square.abs()).any():
                square = square.new_tensor(_long_square(host(z), host(broad))) * (1 + UNIT)
                error = error * float(np.finfo(np.longdouble).eps / UNIT)
            self._norm = (square.clamp(min=0) + error).sqrt()
        return self._norm.to(self.device)

    def forward(self, u: Tensor) -> Tensor:
        v = (u - 0.5) / self.scales
        return self.offset + torch.addmm(v @ self.tilt, kernels(v, self.table), self.weights)

    def expand(self, boxes: Boxes) -> Expansion:
        scales, order, masses = self.scales, self.order, self.masses
        v, radius = (boxes.centre - 0.5) / scales, (boxes.half / scales).norm(dim=1, keepdim=True)
        size = v.norm(dim=1, keepdim=True) + radius + self.reach  # at least ‖v‖ + ‖z‖ on the box
        logs = _log_kernels(v, self.table)
        bend = self._next_derivative(logs, radius, size) * radius ** (order - 1) / (order - 1)
        value, slope, hessian = self._derivatives(v, logs.exp_())

        # The rounding of Σ weight·kernel/width^2i; each derivative brings a factor size/width².
        of_sum = [
            self._per_sum * masses[i] + self._per_exponent * size**2 * masses[i + 1]
            for i in range(3)
        ]
        of_plane = self._per_sum * self.tilt.norm(dim=0)
        of_value = 2 * (of_sum[0] + of_plane * size)
        of_hessian = size**2 * of_sum[2] + len(scales) * of_sum[1]
        of_slope = of_plane + size * of_sum[1] + radius * of_hessian
        return Expansion(
            value,
            slope / scales,
            None if hessian is None else hessian / (scales[:, None] * scales),
            (bend / order + of_slope) * radius + of_value,
            (bend + of_slope)[..., None] / scales,
        )

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        lengths = lengths * self.scales
        local = self.weights[self.broad :].abs() / self.widths[self.broad :, None]
        bent = _BY_NORM[1] * self.norm + _BY_DISTANCE[1] * local.sum(0)
        return (self.tilt.T / lengths).norm(dim=1) + bent / lengths.min()

    @property
    def pace(self) -> Tensor:
        return 1 / self.scales

    def _next_derivative(self, logs: Tensor, radius: Tensor, size: Tensor) -> Tensor:
        """Shape (b, m): the most of any directional derivative in v of `order`, on each box."""
        most = _BY_NORM[self.order] * self.norm
        if self.broad == len(self.z):
            return most
        widths = self.widths[self.broad :]
        # Distances in widths, shortened by the box's radius and by their own rounding.
        nearer = radius + (2 * self._per_exponent) ** 0.5 * size
        gaps = (logs[:, self.broad :] * -2).sqrt_().addcdiv_(nearer, widths, value=-1)
        decay = gaps.clamp_(min=0).square_().mul_(-0.25).exp_()
        masses = self.weights[self.broad :].abs() / widths[:, None] ** self.order
        return most + _BY_DISTANCE[self.order] * (decay @ masses)

    def _derivatives(self, v: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The value, gradient and any Hessian in v, from the kernels' values (b, k) there."""
        (b, d), m = v.shape, len(self.offset)
        sums = (values @ self.moments).view(b, m, self.moments.shape[1] // m)
        value = self.offset + (v @ self.tilt + sums[..., 0])
        v, total = v[:, None], sums[..., d + 1, None]
        slope = self.tilt.T + (sums[..., 1 : d + 1] - total * v)
        if self.order == 2:
            return value, slope, None
        second = sums[..., d + 2 :].unflatten(-1, (d + 1, d + 1))
        second = second[..., :d] - second[..., d:] * v[:, :, None]
        hessian = second[..., :d, :] - second[..., d:, :] * v[..., None]
        return value, slope, hessian - torch.diag_embed(total.expand(b, m, d))
