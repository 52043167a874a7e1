"""Limits on each pure second derivative, with nothing said of the mixed ones."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...arrays import ROUNDING, Array, Index, Plain
from ...band import Band, Boxes
from ...compute import Compute
from ...errors import InputError
from ...geometry.grids import corner_bits
from ...samples import Samples
from ..arguments import limit_arrays, read_limits, show_limits
from ..base import REPEATS_DIFFER, Assumption, Corridor, Formula
from ..rounding import rise_over
from .axis_grid import SAME_PLANE, Grid, Lines, Planes
from .corners import ceiling, mean_slope, times
from .grid_formula import grid_ends
from .limits import KINK_OR_NOISE

_SMALL_CELL = 8  # inputs up to which the corners of a cell are few
_MOST_INPUTS = 20  # one cell of a grid then has a million corners


class AxisCurvature(Assumption):
    """low_j ≤ ∂²f/∂x_j² ≤ high_j, written like a domain: a (low, high) for each input.

    It bounds f from samples on a tensor grid, and says nothing from scattered ones. A limit may be
    infinite, or an array of the output's shape. On a `Log` axis it is per decade squared.
    `estimated` marks limits that were inferred from samples, and so cannot certify.
    """

    def __init__(self, limits: Any, *, estimated: bool = False) -> None:
        self.limits, self.estimated = read_limits(limits, "AxisCurvature"), estimated

    def corridor(self, samples: Samples, compute: Compute) -> "AxisCorridor":
        if (d := samples.domain.d) > _MOST_INPUTS:
            raise InputError(
                f"AxisCurvature takes at most {_MOST_INPUTS} inputs that vary, as a grid in {d} "
                f"needs at least {2**d:,} runs. Use Curvature, which needs no grid."
            )
        limits = np.array(limit_arrays(self.limits, samples, "AxisCurvature"))
        return AxisCorridor(self, samples, compute, limits * samples.domain.span**2)

    def reaches_outside(self, convex: bool) -> bool:
        return not convex

    def arguments(self) -> Plain:
        return dict(vars(self))

    def __repr__(self) -> str:
        return f"AxisCurvature({show_limits(self.limits)}{', estimated=True' * self.estimated})"


class Bend(NamedTuple):
    """Three samples on a line, and a value that the second derivative must reach between them.

    `excess` is how far that is past a limit, and `utilization` is 1 at the limit and 0 midway.
    """

    utilization: float
    excess: float
    reaches: float
    axis: int
    output: int
    samples: list[int]


class AxisCorridor(Corridor):
    """On each cell of a grid, U = multilinear(U at the corners) − Σ low_j (u_j − a_j)(b_j − u_j)/2.

    `limits` has shape (2, m, d): the low and the high ones, in unit coordinates.
    """

    exact = True

    def __init__(
        self, assumption: Assumption, samples: Samples, compute: Compute, limits: Array
    ) -> None:
        super().__init__(samples, compute)
        self.assumption, self.limits = assumption, limits
        self.closes = bool(np.isfinite(limits).all())
        self.drift = 0.0 if self.closes else ROUNDING
        self.jumps = bool(samples.domain.limits)  # it is open in the cells that the edge cuts
        # Too few samples for one cell. In many inputs, finding that out would take very long.
        self._no_cell = self.d > _SMALL_CELL and len(samples) < 2**self.d
        self.planes = [Planes.of(axis) for axis in samples.u.T]
        self._bends = compute.tensor(np.stack([-limits[0], limits[1]]) / 2)  # of f, and of −f

    @cached_property
    def grid(self) -> Grid:
        radius = self.samples.noise + self.allowance
        return Grid.of(self.samples, self.planes, self.limits, radius, self.order)

    @property
    def order(self) -> list[int]:
        """The axes, in the order in which missing nodes are filled along them."""
        return np.argsort(-self.lengths, kind="stable").tolist()

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        if self._no_cell:
            high = u.new_full((len(u), self.m), np.inf)
            return -high, high
        cells = self._cells(u, right=True)
        upper, lower = self._ceilings(cells, u[:, :, None])[..., 0]
        return -lower, upper

    def formula(self) -> Formula | None:
        if self._no_cell:
            return None
        grid = self.grid.nodes, self._tops, self._bends
        return Formula(lambda u, x: grid_ends(*grid, u), self.allowance)

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        if self._no_cell:
            return self._unbounded(boxes, slope)
        if slope is None:
            piece, (upper, lower), _ = self._piece(boxes, self._cells(boxes.centre, right=True))
            slope = mean_slope(-lower, upper, piece.half)
        tops = slope.new_full((2, len(boxes), self.m), -np.inf)
        for rows, piece, corners, sags in self._pieces(boxes):
            rise = slope[rows] * piece.half[:, None]
            shift = (slope[rows] * (piece.centre - boxes.centre[rows])[:, None]).sum(-1)
            for side, sign in enumerate((1, -1)):
                top = ceiling(corners[side], sags[side], sign * rise)
                _keep_largest(tops[side], rows, top - sign * shift)
        pad = ROUNDING * slope.abs().sum(-1)
        return Band(-tops[1] - pad, tops[0] + pad, slope)

    def width(self, boxes: Boxes) -> Tensor:
        """The cross terms, which are f's own, are the same in U and L, and cancel."""
        if self._no_cell:
            return super().width(boxes)
        widths = boxes.low.new_full((len(boxes), self.m), -np.inf)
        for rows, _, corners, sags in self._pieces(boxes):
            sag, pad = sags.sum(0), ROUNDING * corners.abs().amax((0, -1))
            _keep_largest(widths, rows, ceiling(corners.sum(0), sag, torch.zeros_like(sag)) + pad)
        return widths

    def check(self) -> None:
        """Test repeated samples, triples on a line at every spacing, and the unsampled nodes."""
        samples, domain = self.samples, self.samples.domain
        if not len(samples):
            return
        line = self._lines[0]
        most, least = samples.y[line.highest, range(self.m)], samples.y[line.lowest, range(self.m)]
        if (excess := most - least - 2 * (samples.noise + self.allowance)).max() > 0:
            place, output = np.unravel_index(excess.argmax(), excess.shape)
            index = [int(line.lowest[place, output]), int(line.highest[place, output])]
            remedy = REPEATS_DIFFER.format((most - least)[place, output] / 2)
            raise self._refuted_by(index, int(output), remedy)
        if (bend := self._sharpest) and bend.excess > 0:
            needed = float(bend.reaches / domain.span[bend.axis] ** 2)
            name = domain.free_names[bend.axis]
            remedy = f"The limits for {name!r} must include {needed:.6g}. {KINK_OR_NOISE}"
            raise self._refuted_by(bend.samples, bend.output, remedy, needed)
        if self._no_cell:
            return
        if len(crossed := np.argwhere(self.grid.low > self.grid.high)):
            node = np.unravel_index(crossed[0, 0], tuple(map(len, self.grid.nodes)))
            u = np.array([[axis[k] for axis, k in zip(self.grid.nodes, node, strict=True)]])
            index = np.abs(samples.u - u).sum(1).argsort()[: 2 * self.d].tolist()
            where = domain.describe(domain.from_unit(u)[0])
            remedy = f"No value at {where} fits all the lines through it, so widen the limits"
            raise self._refuted_by(index, crossed[0, 1], remedy)
        self._check_scattered()

    def _check_scattered(self) -> None:
        """Samples off the grid add nothing to the corridor, but they must lie in it."""
        samples, axes = self.samples, zip(self.planes, self.grid.nodes, strict=True)
        on_grid = np.all([np.isin(axis.places, nodes)[axis.label] for axis, nodes in axes], axis=0)
        rows = np.flatnonzero(~on_grid)
        (low, high), y = self.interval(samples.u[rows]), samples.y[rows]
        excess = np.maximum(low - y, y - high) - samples.noise - self.allowance
        if (excess > 0).any():
            row, output = map(int, np.unravel_index(excess.argmax(), excess.shape))
            remedy = f"It lies {excess.max():.3g} outside what the grid allows, so widen the limits"
            raise self._refuted_by([rows[row]], output, remedy)

    def utilization(self) -> float | None:
        if not self.closes and not self._half_ranges.any():
            return None
        return max(self._sharpest.utilization, 0.0) if self._sharpest else 0.0

    @property
    def edge_trouble(self) -> str | None:
        if not self.samples.region.limited.any():
            return None
        return (
            "AxisCurvature bounds f only in grid cells whose corners can all be run, and the edge "
            "cuts through cells. Add Lipschitz, Slopes or Curvature for those, or use one of them "
            "instead."
        )

    @cached_property
    def lengths(self) -> Array:
        ranges = self.limits[1] - self.limits[0]
        roots = np.sqrt(np.where(np.isfinite(ranges), ranges, 0))
        shares = (roots / roots.max(1, keepdims=True).clip(1e-300)).max(0)
        return np.maximum(shares, 1e-3) * (roots.max() or 1.0)

    @cached_property
    def cuts(self) -> list[Array] | None:
        return None if self._no_cell else [axis[1:-1] for axis in self.grid.nodes]

    @property
    def footprint(self) -> int:
        return (1 if self._no_cell else 2**self.d) * (16 * self.m + 2) + 8 * self.d * self.m

    def _cells(self, u: Tensor, *, right: bool) -> Tensor:
        """Shape (b, d): the cell of each point; on a node, that to its right or to its left."""
        pairs = zip(self._nodes, u.T.contiguous(), strict=True)
        return torch.stack([torch.searchsorted(x[1:-1], at, right=right) for x, at in pairs], 1)

    def _pieces(self, boxes: Boxes) -> Iterator[tuple[Tensor, Boxes, Tensor, Tensor]]:
        """The parts that the cells cut the boxes into, in chunks, each with the box it is from."""
        first = self._cells(boxes.low, right=True)
        spans = (self._cells(boxes.high, right=False) - first + 1).clamp(min=1)
        counts = spans.prod(1)
        ends, total = counts.cumsum(0), int(counts.sum())
        for part in self.compute.chunks(total, self.footprint):
            serial = torch.arange(part.start, min(part.stop, total), device=first.device)
            rows = torch.searchsorted(ends, serial, right=True)
            rest, cells = serial - (ends - counts)[rows], first[rows]
            for j in range(self.d):
                cells[:, j] += rest % spans[rows, j]
                rest = rest // spans[rows, j]
            yield rows, *self._piece(boxes[rows], cells)

    def _piece(self, boxes: Boxes, cells: Tensor) -> tuple[Boxes, Tensor, Tensor]:
        """The part of each box in a cell, and U and −L on it. Outer cells go on past the faces.

        Returns them at its corners, shape (2, b, m, 2^d), and their sags, shape (2, b, m, d).
        """
        start, end = self._ends(cells)
        low = torch.where(start == 0, boxes.low, boxes.low.maximum(start))
        high = torch.where(end == 1, boxes.high, boxes.high.minimum(end))
        piece, bends = Boxes(low, high), self._bends[:, None]
        if (past := torch.maximum(start - low, high - end).clamp(min=0)).any():
            # Negative weights bring in the other side's bend. The kink at a face is convex.
            negative = ((1 + 2 * past / (end - start)).prod(1) - 1) / 2
            bends = bends + times(negative[:, None, None], bends.sum(0))
        corners = self._ceilings(cells, torch.stack([low, high], -1))
        return piece, corners, times(piece.half[:, None] ** 2, bends)

    def _ends(self, cells: Tensor) -> list[Tensor]:
        pairs = list(zip(self._nodes, cells.T, strict=True))
        return [torch.stack([x[cell + step] for x, cell in pairs], 1) for step in (0, 1)]

    def _ceilings(self, cells: Tensor, places: Tensor) -> Tensor:
        """U and −L, shape (2, b, m, k^d), where k places (b, d, k) along each axis cross."""
        (b, d, k), sizes = places.shape, [len(axis) for axis in self._nodes]
        strides = cells.new_tensor(np.cumprod([1, *sizes[:0:-1]])[::-1].copy())
        offsets = (cells.new_tensor(corner_bits(d)) * strides).sum(1)
        # The corners come before the boxes until the end, as torch is slow along a short last axis.
        values = self._tops[:, offsets[:, None] + (cells * strides).sum(1)]
        start, end = (side[..., None] for side in self._ends(cells))
        ahead, behind = (x.permute(1, 2, 0).contiguous() for x in (places - start, end - places))
        product = torch.mul if self._all_finite else times
        outside = bool((ahead * behind < 0).any())

        def mix(weight: Tensor, tops: Tensor) -> Tensor:
            """Past a face some weights are negative, and take the ceiling of the other side."""
            if outside:
                return product(weight.abs(), torch.where(weight < 0, tops.flip(0), tops))
            return product(weight, tops)

        for j in range(d):
            left, right = (side[j, :, None, :, None] for side in (ahead, behind))
            pairs = values.reshape(2, k**j, 2, 2 ** (d - 1 - j), b, self.m)
            values = mix(right / (left + right), pairs[:, :, :1])
            values += mix(left / (left + right), pairs[:, :, 1:])
            values += mix(left * right, self._bends[:, None, None, None, None, :, j])
        return values.reshape(2, k**d, b, self.m).nan_to_num(np.inf, np.inf, np.inf).movedim(1, -1)

    @cached_property
    def _nodes(self) -> list[Tensor]:
        return [self.compute.tensor(axis) for axis in self.grid.nodes]

    @cached_property
    def _tops(self) -> Tensor:
        """The ceilings of f and −f at the nodes, with room for the rounding of interpolation."""
        tops = self.compute.tensor(np.stack([self.grid.high, -self.grid.low]))
        return tops + ROUNDING * tops.abs()

    @cached_property
    def _all_finite(self) -> bool:
        return self.closes and bool(self._tops.isfinite().all())

    @cached_property
    def _lines(self) -> list[Lines]:
        return [Lines.along(j, self.planes, self.samples.y) for j in range(self.d)]

    @cached_property
    def allowance(self) -> Array:
        """Shape (m,): for the rounding of values and of positions, which needs f's slopes."""
        y, noise = self.samples.y, self.samples.noise
        size = np.abs(y).max(0, initial=0) + noise
        size += np.where(np.isfinite(self.limits), abs(self.limits), 0).sum((0, 2))
        limited = self.closes  # whether the limits and the lines bound the slope along every axis
        for line in self._lines if len(y) else ():
            a, b = line.extremes() if self.closes else line.neighbors()
            rises = abs(y[line.highest[b, 0]] - y[line.lowest[a, 0]]) + 2 * noise
            size += (rises / (line.x[b] - line.x[a])[:, None]).max(0, initial=0)
            limited &= len(a) > 0
        return ROUNDING * size + (0 if limited else rise_over(2 * SAME_PLANE, self.samples))

    @cached_property
    def _half_ranges(self) -> Array:
        """Shape (2, m, d): from each limit to the middle of the two, or to 0 if it is alone."""
        half = (self.limits[1] - self.limits[0]) / 2
        room = np.where(np.isfinite(half), half, [-self.limits[0], self.limits[1]])
        return np.nan_to_num(room, posinf=0).clip(0)

    @cached_property
    def _sharpest(self) -> Bend | None:
        """The three samples on a line that come nearest to the limits, or go farthest past them."""
        bends = (
            self._sharpest_of(j, triples[:, part])
            for j, line in enumerate(self._lines if len(self.samples) else ())
            for triples in line.triples()
            for part in self.compute.chunks(triples.shape[1], 16 * self.m)
        )
        return max(bends, key=lambda bend: (bend.excess > 0, bend.utilization), default=None)

    def _sharpest_of(self, j: int, triples: Index) -> Bend:
        """The worst of some triples along axis j, by their second divided differences."""
        line, (a, k, b), (low, high) = self._lines[j], triples, self.limits[..., j]
        left, right = (line.x[k] - line.x[a])[:, None], (line.x[b] - line.x[k])[:, None]
        slack, found = 2 * (self.samples.noise + self.allowance), []
        for sign, limit in ((1, high), (-1, low)):
            outer, inner = (line.highest, line.lowest)[::sign]
            index = np.stack([outer[a], inner[k], outer[b]])
            first, middle, last = self.samples.y[index, range(self.m)]
            sag = (first * right + last * left) / (left + right) - middle
            reaches = 2 * (sag - sign * slack) / (left * right)
            excess = sign * (reaches - limit)
            with np.errstate(all="ignore"):
                share = excess / self._half_ranges[int(sign > 0), :, j]
            utilization = np.nan_to_num(1 + share, nan=-np.inf)
            worst = np.where(excess > 0, utilization, -np.inf) if excess.max() > 0 else utilization
            row, output = map(int, np.unravel_index(worst.argmax(), worst.shape))
            at, named = (row, output), index[:, row, output].tolist()
            found.append(Bend(float(utilization[at]), excess[at], reaches[at], j, output, named))
        return max(found, key=lambda bend: (bend.excess > 0, bend.utilization))


def _keep_largest(tops: Tensor, rows: Tensor, values: Tensor) -> None:
    """Raise tops[rows] to `values`, where a row may repeat."""
    tops.scatter_reduce_(0, rows[:, None].expand_as(values), values, "amax")
