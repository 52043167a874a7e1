"""The corridor of a slope bound: a cone above and a cone below every sample."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array
from ..band import Band, Boxes
from ..compute import Compute, host
from ..geometry.cone_tree import ConeTree, Gauge
from ..geometry.neighbors import Neighbors, neighbors
from ..geometry.table import Table
from ..samples import Samples
from .base import Assumption, Corridor
from .regional import Raster

_NEIGHBORS = 16  # candidates from a search that knows nothing of the values


class Cones(Corridor):
    """U(u) = min_i y_i + factor · K · ‖t(u − u_i)‖, where t_j(δ) = max(low_j δ_j, high_j δ_j).

    `low` and `high` have shape (1, d), or (m, d) if they differ between outputs. Limits that are
    not symmetric need the 1-norm, in which the t_j are summed with their signs. K is the raster's
    constant on the box that holds u and u_i, or 1 without a raster.

    A linear trend is taken out of f, which leaves `up` ≥ 0 and `down` ≥ 0 as the rates of rise.
    The lower side is the upper side of −f, so the work is done once, on 2m columns.
    """

    exact = nested = True

    def __init__(
        self,
        assumption: Assumption,
        samples: Samples,
        compute: Compute,
        low: Array,
        high: Array,
        norm: float,
        factor: Array,
        raster: Raster | None = None,
    ) -> None:
        super().__init__(samples, compute)
        self.assumption, self.low, self.high = assumption, low, high
        self.norm, self.factor, self.raster = norm, factor, raster
        finite = np.isfinite([low, high])
        self.closes = bool(finite.any(0).all()) and not (raster and np.isinf(raster.values).any())
        ends = np.where(finite, [low, high], 0)
        self.trend = ends.sum(0) / np.maximum(finite.sum(0), 1)
        self.up, self.down = high - self.trend, self.trend - low
        if finite.all():
            self.up = self.down = np.maximum(self.up, self.down)
        self.level = samples.y - samples.u @ self.trend.T
        steepest = raster.values[np.isfinite(raster.values)].max(initial=0) if raster else 1
        size = np.abs(samples.y).max(0, initial=0) + steepest * factor * np.abs(ends).sum((0, 2))
        self.allowance = ROUNDING * (size + samples.noise)

        self._points = compute.tensor(samples.u)
        self._heights = compute.tensor(np.hstack([self.level, -self.level]))
        self._factor, self._trend = compute.tensor(np.tile(factor, 2)), compute.tensor(self.trend)
        self._noise, self._allowance = compute.tensor(samples.noise), compute.tensor(self.allowance)
        self._symmetric = bool((self.up == self.down).all())
        up, down = (
            np.broadcast_to(rate, (len(factor), low.shape[1])) for rate in (self.up, self.down)
        )
        self._up = compute.tensor(np.vstack([up, down]))
        self._down = compute.tensor(np.vstack([down, up]))

    @abstractmethod
    def remedy(self, output: int, step: Array, rise: float, stretch: float) -> tuple[str, float]:
        """In words and as a number, the constant that a rise over a step needs."""

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        if not len(self.samples):
            high = u.new_full((len(u), len(self.factor)), np.inf)
            return -high, high
        points = Boxes(u, u)
        top = self._far_corner(points, self._lowest(points))
        return self._sides(top, u, self._allowance)

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        if not len(self.samples):
            low, high = self.at(boxes.low)
            return Band(low, high, low.new_zeros(*low.shape, boxes.low.shape[1]))
        index = self._candidates(boxes)
        if slope is not None:
            return self._band(boxes, index, slope - self._trend)
        band = self._band(boxes, index, self._mean_tilt(boxes, index))
        if self.norm == np.inf:  # the tilt ignores the ridges of these cones, and may do harm
            band = band.narrower(self._band(boxes, index, torch.zeros_like(band.slope)))
        return band

    def check(self) -> None:
        """Test every pair of samples."""
        stretch, i, j, output = self._steepest_pair(1.0)
        if stretch <= 1:
            return
        samples, noise = self.samples, self.samples.noise[output]
        step, rise = samples.u[j] - samples.u[i], samples.y[j, output] - samples.y[i, output]
        if step.any():
            remedy, needed = self.remedy(output, step, rise - 2 * noise, stretch)
        else:
            remedy, needed = (
                f"At one point they differ, so noise must be at least {rise / 2:.6g}",
                None,
            )
        raise self.refuted(
            f"The samples refute {self.assumption}: see {samples.describe(i, output)} and "
            f"{samples.describe(j, output)}. {remedy}.",
            [i, j],
            needed,
        )

    def strain(self) -> float | None:
        return self._steepest_pair(0.0)[0] if np.isfinite(self.up + self.down).all() else None

    @property
    def lengths(self) -> Array:
        return _metric(np.maximum(abs(self.low), abs(self.high)))

    @property
    def aspect(self) -> Array:
        return _metric(self.up + self.down)

    @cached_property
    def cuts(self) -> list[Array] | None:
        """In the max norm, samples on a grid have box-shaped cells, which are best kept whole."""
        nodes = [np.unique(axis) for axis in self.samples.u.T] if self.norm == np.inf else None
        if nodes is None or np.prod([float(len(axis)) for axis in nodes]) > 2 * len(self.samples):
            return None
        return [(axis[1:] + axis[:-1]) / 2 for axis in nodes]

    @property
    def footprint(self) -> int:
        return super().footprint * (1 if self.compute.neighbors == "tree" else _NEIGHBORS)

    def lipschitz(self, lengths: Array) -> Array:
        rates = np.maximum(abs(self.low), abs(self.high)) / lengths
        rate = np.linalg.norm(rates, axis=1) if self.norm == 1 else rates.max(1)
        return (
            self.factor * rate * (self.raster.values.max() if self.raster else 1) * (1 + ROUNDING)
        )

    def steepness(self, lengths: Array) -> Array:
        return super().steepness(lengths) if self.raster else self.lipschitz(lengths)

    def _band(self, boxes: Boxes, index: Tensor, tilt: Tensor) -> Band:
        """The band of slope trend + tilt, from the cones of the samples `index` (b, 2m)."""
        both, half = torch.cat([tilt, -tilt], 1), boxes.half[:, None]
        ahead, behind, K = self._steps(boxes, index)
        if self.norm == 2:
            # For any t > 0, ‖v‖ ≤ (‖v‖²/t + t)/2, whose maximum splits by axis. It is tight
            # where ‖v‖ = t, so t is taken at the corner that looks highest.
            rate = K[..., None] * self._up
            step, spread = rate * (ahead - behind) / 2, rate * half
            square = _sum(step * step + spread * spread)
            push, lean = step * spread, both * half
            cross = _sum(push * (push - lean * square.sqrt()[..., None]).sign())
            t = torch.maximum(square + 2 * cross, square / 16).sqrt().clamp(min=1e-300)
            rise = (square / t + t) / 2 + _sum((push / t[..., None] - lean).abs())
        else:
            # These cones are convex, so each axis is highest at one of its ends.
            lean = both * half
            at_high = K[..., None] * self._term(ahead, -ahead) - lean
            at_low = K[..., None] * self._term(-behind, behind) + lean
            ends = torch.maximum(at_high, at_low)
            rise = _sum(ends) if self.norm == 1 else (ends - lean.abs()).amax(-1) + _sum(lean.abs())
        top = self._heights.gather(0, index) + rise.nan_to_num(np.inf, np.inf)
        allowance = 2 * self._allowance + ROUNDING * _sum(tilt.abs())
        return Band(*self._sides(top, boxes.centre, allowance), tilt + self._trend)

    def _mean_tilt(self, boxes: Boxes, index: Tensor) -> Tensor:
        """Midway between the slopes of the two cones, where the band is narrowest."""
        ahead, behind, K = self._steps(boxes, index)
        if self.norm == 1:
            slope = (self._term(ahead, -ahead) - self._term(-behind, behind)) / (ahead + behind)
        elif self.norm == 2:
            square = _sum(self._up**2 * (ahead * ahead + behind * behind) / 2)
            slope = self._up**2 * (ahead - behind) / (2 * square.sqrt()[..., None])
        else:
            step = self._up * (ahead - behind)
            slope = self._up * step.sign() * (step.abs() == step.abs().amax(-1, keepdim=True))
        upper, lower = (K[..., None] * slope).nan_to_num(0, 0, 0).chunk(2, 1)
        return (upper - lower) / 2

    def _far_corner(self, boxes: Boxes, index: Tensor) -> Tensor:
        """The highest that the cones `index` (b, 2m) reach on each box, with no trend."""
        ahead, behind, K = self._steps(boxes, index)
        terms = self._term(ahead, behind)
        if self.norm == np.inf:
            reach = terms.amax(-1)
        else:
            reach = _sum(terms) if self.norm == 1 else _sum(terms * terms).sqrt()
        return self._heights.gather(0, index) + torch.where(reach > 0, K * reach, 0.0)

    def _steps(self, boxes: Boxes, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How far each box goes ahead of and behind its samples, (b, 2m, d), and their factors."""
        apex = self._points.index_select(0, index.ravel()).view(*index.shape, boxes.low.shape[1])
        low, high, K = boxes.low[:, None], boxes.high[:, None], self._factor
        if self.raster:
            K = K * self.raster.over(torch.minimum(low, apex), torch.maximum(high, apex))
        return high - apex, apex - low, K

    def _term(self, ahead: Tensor, behind: Tensor) -> Tensor:
        if self._symmetric and np.isfinite(self.up).all():
            return self._up * torch.maximum(ahead, behind)
        return torch.maximum(
            torch.where(ahead > 0, self._up * ahead, 0.0),
            torch.where(behind > 0, self._down * behind, 0.0),
        )

    def _sides(self, top: Tensor, u: Tensor, allowance: Tensor) -> tuple[Tensor, Tensor]:
        (upper, lower), trend, slack = top.chunk(2, 1), u @ self._trend.T, self._noise + allowance
        return trend - lower - slack, trend + upper + slack

    def _lowest(self, boxes: Boxes) -> Tensor:
        found = self._tree.lowest(host(boxes.low), host(boxes.high))
        return torch.as_tensor(found, device=self.compute.device)

    def _candidates(self, boxes: Boxes) -> Tensor:
        """A good sample for each box and column. Any is sound."""
        if self.compute.neighbors == "tree":
            return self._lowest(boxes)
        aspect = self.compute.tensor(self.aspect)
        near = self._neighbors.nearest(boxes.centre * aspect, _NEIGHBORS)
        columns = [sample[:, None].expand(-1, len(self._factor)) for sample in near.T]
        tops = torch.stack([self._far_corner(boxes, index) for index in columns], 1)
        index = near.gather(1, tops.argmin(1))
        # A box this small is near a maximum, where only the very lowest cone will settle it.
        gap = ((boxes.centre - self._points[near[:, 0]]) * aspect).norm(dim=1)
        small = 16 * (boxes.half * aspect).norm(dim=1) < gap
        small |= tops.amin(1).isinf().any(1)
        index[small] = self._lowest(boxes[small])
        return index

    @cached_property
    def _neighbors(self) -> Neighbors:
        return neighbors(self.samples.u * self.aspect, self.compute)

    @cached_property
    def _tree(self) -> ConeTree:
        up, down = np.vstack([self.up, self.down]), np.vstack([self.down, self.up])
        if self._symmetric and len(self.up) == 1:
            up, down = self.up, self.down
        gauge = Gauge(up, down, np.tile(self.factor, 2), self.norm, self.table)
        return ConeTree(self.samples.u, host(self._heights), gauge, self.aspect)

    @cached_property
    def table(self) -> Table:
        return self.raster.table if self.raster else Table.constant(self.samples.domain.d)

    def _steepest_pair(self, stretch: float) -> tuple[float, int, int, int]:
        """The least factor, from `stretch` up, by which the cones must steepen to hold all samples.

        Also a low sample, a high one and an output that need it. Each pass takes the steepest of
        the pairs that the last factor still fails (Dinkelbach's method), and few are needed.
        """
        samples, pair = self.samples, (0, 0, 0)
        rows, m = np.arange(len(samples)), len(self.factor)
        slack = 2 * samples.noise + self.allowance
        while len(rows) and np.isfinite(stretch):
            gauge = Gauge(
                self.up, self.down, self.factor * max(stretch, 1e-300), self.norm, self.table
            )
            tree, before = ConeTree(samples.u, self.level, gauge, self.aspect), stretch
            failing = []
            for part in self.compute.chunks(len(rows), self.footprint):
                u = samples.u[rows[part]]
                below = tree.lowest(u, u)
                index, points = torch.as_tensor(np.tile(below, 2)), self.compute.tensor(u)
                top = self._far_corner(Boxes(points, points), index.to(points.device))
                base = np.take_along_axis(self.level, below, 0)
                rise = self.level[rows[part]] - base - slack
                with np.errstate(divide="ignore", invalid="ignore"):
                    ratio = np.where(rise > 0, rise / (host(top[:, :m]) - base), 0)
                i, output = map(int, np.unravel_index(ratio.argmax(), ratio.shape))
                if ratio[i, output] > stretch:
                    stretch = float(ratio[i, output])
                    pair = (int(below[i, output]), int(rows[part][i]), output)
                failing.append(rows[part][(ratio > before).any(1)])
            rows = np.concatenate(failing)
        return stretch, *pair


def _sum(terms: Tensor) -> Tensor:
    """The sum over a short last axis, which torch's own reduction does slowly."""
    return sum(terms.unbind(-1)[1:], terms[..., 0])


def _metric(rates: Array) -> Array:
    """Positive, finite lengths (d,) from rates (outputs, d) that may be neither."""
    usable = np.where(np.isfinite(rates), rates, 0)
    longest = usable.max(1, keepdims=True)
    if not longest.any():
        return np.ones(rates.shape[1])
    shares = np.where(np.isfinite(rates), usable / np.where(longest > 0, longest, 1), 1).max(0)
    return np.maximum(shares, 1e-6) * longest.max()
