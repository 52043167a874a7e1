"""A cubic spline on a graded grid: a smooth stand-in for a model, at the speed of a table."""

from functools import reduce
from math import factorial
from typing import Any, Self

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from ..arrays import ROUNDING, Array, Index, Plain
from ..band import Band, Boxes
from ..compute import Compute, host
from ..domain import Domain
from ..surrogates.frozen import Frozen
from ..surrogates.model import Model, Training


class Spline(Frozen):
    """A sum of products of cubic B-splines. Past a face, the outer cells' cubics go on."""

    coefficients: Tensor  # (cells_1 + 3, ..., cells_d + 3, m)
    edges: Tensor  # of the cells of each axis in turn, from 0 to 1; each cell is 2^−k wide
    slopes: Tensor  # (m, d); limits on the size of the derivatives in the cube
    bends: Tensor  # (m, d, d); and of the second derivatives
    rounding: Tensor  # (m,); of a value, and what that of its input adds

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        *sizes, m = (table := host(self.coefficients)).shape
        self.cells = [size - 3 for size in sizes]
        self._edges = np.split(host(self.edges), np.cumsum(np.add(self.cells, 1))[:-1])
        axes = list(enumerate(map(knots_of, self._edges)))

        def derivative(table: Array, j: int, knots: Array) -> Array:
            """The coefficients of a derivative, which lies within their range."""
            degree = 3 - (sizes[j] - table.shape[j])
            spans = (knots[4:] - knots[4 - degree : -degree])[: table.shape[j] - 1]
            return np.moveaxis(degree * np.diff(np.moveaxis(table, j, -1)) / spans, -1, j)

        def largest(tables: list[Array]) -> Tensor:
            return self.edges.new_tensor(np.array([abs(t).reshape(-1, m).max(0) for t in tables]).T)

        slopes = [derivative(table, *axis) for axis in axes]
        bends = [largest([derivative(slope, *axis) for axis in axes]) for slope in slopes]
        self.derive("slopes", largest(slopes))
        self.derive("bends", torch.stack(bends, 1))
        self.derive("rounding", ROUNDING * (largest([table])[:, 0] + self.slopes.sum(1)))
        self._tables = list(map(_cell_tables, self._edges))
        self.forward_footprint = 3 * 4 ** len(sizes) * m + 64 * len(sizes)
        self.footprint = 2 * self.forward_footprint

    def forward(self, u: Tensor, along: int | None = None) -> Tensor:
        """The values, or their derivatives `along` an axis."""
        shape, device = self.coefficients.shape, self.device
        strides, firsts, weights = np.cumprod([1, *shape[:0:-1]])[::-1].tolist(), [], []
        for j, tables in enumerate(self._tables):
            lookup, starts, cubics = (torch.as_tensor(table, device=device) for table in tables)
            at = u[:, j, None]
            cell = lookup.take((at.detach() * len(lookup)).clamp(0, len(lookup) - 1).long())
            row, t = cell * lookup.new_tensor(16), at - starts.take(cell)
            terms = [cubics.take(row + lookup.new_tensor(range(k, k + 4))) for k in (0, 4, 8, 12)]
            if j == along:
                terms = [(3 - k) * term for k, term in enumerate(terms[:3])]
            weights.append(reduce(lambda total, term, t=t: total * t + term, terms))  # type: ignore[misc]
            firsts.append(cell * lookup.new_tensor(strides[j]))
        near = np.indices((4,) * len(weights) + shape[-1:]).reshape(len(shape), -1).T @ strides
        values = self.coefficients.take(reduce(torch.add, firsts) + lookup.new_tensor(near))
        for j, weight in enumerate(weights):
            rest = 4 ** (len(weights) - 1 - j) * shape[-1]
            values = (values.reshape(-1, 4, rest) * weight[:, :, None]).sum(1)
        return values

    def __str__(self) -> str:
        return f"a cubic spline on {' x '.join(map(str, self.cells))} cells"

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        inside = bool((box.low >= 0).all() and (box.high <= 1).all())
        return (self.slopes / lengths).norm(dim=1) * (1 + 1e-9 if inside else np.inf)

    def band(self, boxes: Boxes) -> Band:
        """For boxes in the cube."""
        centre, half = boxes.centre, boxes.half
        slope = torch.stack([self(centre, j) for j in range(len(self.cells))], -1)
        bend = torch.einsum("mjk,bj,bk->bm", self.bends, half, half) / 2
        finest = half.new_tensor([len(lookup) for lookup, _, _ in self._tables])
        rounding = self.rounding * (1 + half @ finest)[:, None] ** 2
        return Band.around(self(centre), slope, bend * (1 + 1e-9) + rounding)


def knots_of(edges: Array) -> Array:
    """The cells' edges, and three more past each face."""
    steps = np.arange(1, 4)
    return np.r_[-edges[1] * steps[::-1], edges, 1 + (1 - edges[-2]) * steps]


def _cell_tables(edges: Array) -> tuple[Index, Array, Array]:
    """The cell of each of the finest steps; each cell's start; and its four B-splines as cubics.

    The last has shape (cells, 4, 4): powers of the distance from the start, highest first.
    """
    widths, cells = np.diff(edges), np.arange(len(edges) - 1)
    basis = BSpline(knots_of(edges), np.eye(len(edges) + 2), 3)
    own = cells[:, None], cells[:, None] + np.arange(4)
    cubics = [basis(edges[:-1], k)[own] / factorial(k) for k in (3, 2, 1, 0)]
    return cells.repeat((widths / widths.min()).astype(int)), edges[:-1].copy(), np.stack(cubics, 1)


def work_of(d: int, m: int) -> int:
    """About how many numbers a spline works out for one point: its products, and its weights."""
    return 4**d * m + 16 * d


class StandIn(Model):
    """A spline as the model inside a guard. It exists only while a result is being exported."""

    def __init__(self, spline: Spline, domain: Domain) -> None:
        self.spline, self.domain = spline, domain

    def on(self, domain: Domain, compute: Compute) -> Frozen:
        return self.spline.on(compute.device)

    def predict(self, X: Any) -> Array:
        return Compute().map(self.spline, self.domain.to_unit(X), self.spline.forward_footprint)

    def train(self, training: Training) -> Self:
        return self

    def use(self, compute: Compute) -> Self:
        return self

    def state(self) -> Plain:
        return self.spline.arrays()
