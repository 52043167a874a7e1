"""A cubic spline on an even grid: a smooth stand-in for a model, at the speed of a table."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from ..arrays import ROUNDING, Array
from ..band import Band, Boxes
from ..surrogates.frozen import Frozen

MOST_INPUTS = 3  # a point takes 4^d coefficients, and the grid grows as a power
_MOST_COEFFICIENTS = 2**16  # half a megabyte, which stays in a processor's cache
_FIRST_CELLS, _FITS = 8, 6  # along each axis; and how many grids are tried
# Row k holds the coefficients of t^k in the four B-splines that are not zero on a cell.
_BASIS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class Spline(Frozen):
    """A sum of products of cubic B-splines. Past a face, the outer cells' cubics go on."""

    coefficients: Tensor  # (cells_1 + 3, ..., cells_d + 3, m)
    bends: Tensor  # (m, d, d); limits on the size of the second derivatives in the cube
    steepest_slopes: Tensor  # (m, d); and of the first
    rounding: Tensor  # (m,); of a value, and what that of its input adds

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        *sizes, m = self.coefficients.shape
        self.cells, axes = [size - 3 for size in sizes], range(len(sizes))
        # A spline's derivative is a spline of its differences, and lies within their range.
        slopes = [self.coefficients.diff(dim=j) * self.cells[j] for j in axes]

        def largest(tables: list[Tensor]) -> Tensor:
            return torch.stack([table.abs().reshape(-1, m).amax(0) for table in tables], -1)

        bends = [largest([slope.diff(dim=k) * self.cells[k] for k in axes]) for slope in slopes]
        self.derive("steepest_slopes", largest(slopes))
        self.derive("bends", torch.stack(bends, 1))
        size = largest([self.coefficients])[:, 0] + self.steepest_slopes.sum(1)
        self.derive("rounding", ROUNDING * size)
        self.forward_footprint = 3 * 4 ** len(sizes) * m + 32 * len(sizes)
        self.footprint = 2 * self.forward_footprint

    def forward(self, u: Tensor, along: int | None = None) -> Tensor:
        """The values, or their derivatives `along` an axis."""
        shape, table = self.coefficients.shape, self.coefficients
        strides = np.cumprod([1, *shape[:0:-1]])[::-1].copy()
        scaled = u * table.new_tensor(self.cells)
        cell = scaled.detach().clamp(min=0).minimum(table.new_tensor(self.cells) - 1).floor()
        first = (cell * table.new_tensor(strides[:-1])).sum(1, keepdim=True).long()
        near = np.indices((4,) * len(self.cells) + shape[-1:]).reshape(len(shape), -1).T @ strides
        values, within = table.take(first + torch.tensor(near, device=table.device)), scaled - cell
        for j, cells in enumerate(self.cells):
            basis = _BASIS if j != along else cells * np.arange(1, 4)[:, None] * _BASIS[1:]
            t = within[:, j, None]
            weights = reduce(lambda total, row: total * t + row, table.new_tensor(basis).flip(0))  # noqa: B023
            rest = 4 ** (len(self.cells) - 1 - j) * shape[-1]
            values = (values.reshape(-1, 4, rest) * weights[:, :, None]).sum(1)
        return values

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        inside = bool((box.low >= 0).all() and (box.high <= 1).all())
        return (self.steepest_slopes / lengths).norm(dim=1) * (1 + 1e-9 if inside else np.inf)

    def band(self, boxes: Boxes) -> Band:
        """For boxes in the cube, or past it by no more than rounding."""
        centre, half = boxes.centre, boxes.half
        slope = torch.stack([self(centre, j) for j in range(len(self.cells))], -1)
        bend = torch.einsum("mjk,bj,bk->bm", self.bends, half, half) / 2
        rounding = self.rounding * (1 + half @ half.new_tensor(self.cells))[:, None] ** 2
        return Band.around(self(centre), slope, bend * (1 + 1e-9) + rounding)


def work_of(d: int, m: int) -> int:
    """About how many numbers a spline works out for one point: its products, and its weights."""
    return 4**d * m + 16 * d


def fitted_spline(
    function: Callable[[Array], Array], allowed: Callable[[Array, Array], Array], d: int
) -> Spline | None:
    """A spline that seems to be close enough to a function of unit points, if a small one is.

    Args:
        allowed: from points and the function's values there, how far off each may be.
    """
    cells = np.full(d, _FIRST_CELLS)
    for _ in range(_FITS):
        # Two points to a cell lie on its knots and midway, where a spline is farthest off.
        axes = [np.linspace(0, 1, 2 * count + 1) for count in cells]
        u = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, d)
        if not np.isfinite(flat := function(u)).all():
            return None
        values = coefficients = flat.reshape(*map(len, axes), -1)
        room, misses = allowed(u, flat).reshape(values.shape) + 1e-300, np.zeros(d)
        for j, axis in enumerate(axes):
            knots = np.arange(-3, cells[j] + 4) / cells[j]
            design = BSpline.design_matrix(axis, knots, 3).toarray()
            fit = np.linalg.pinv(design)
            misses[j] = 2 * d * (abs(_along(design @ fit, values, j) - values) / room).max()
            coefficients = _along(fit, coefficients, j)
        if misses.max() <= 1:
            return Spline(coefficients=coefficients)
        # The error falls at best as the fourth power of the spacing.
        finer = np.ceil(cells * np.where(misses > 1, 1.2 * misses**0.25, 1))
        if np.prod(finer + 3) * flat.shape[1] > _MOST_COEFFICIENTS:
            return None
        cells = finer.astype(int)
    return None


def _along(matrix: Array, values: Array, axis: int) -> Array:
    return np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
