"""The corridor of a slope bound: a cone above and a cone below every sample."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...arrays import FIELD, ROUNDING, Array, steady
from ...band import Band, Boxes
from ...compute import Compute, host
from ...geometry.cone_tree import ConeTree, Gauge
from ...geometry.neighbors import Neighbors, neighbors
from ...geometry.shortlists import Shortlists
from ...geometry.subdivision import subdivide
from ...geometry.table import Table
from ...samples import Samples
from ...search.objective import Envelope, Proof, Prover
from ..base import REPEATS_DIFFER, Assumption, Corridor, Formula
from ..half_width import HalfWidth
from ..regional import Raster
from ..rounding import rise_over
from .cone_formula import ConeFormula
from .cone_tensors import ConeTensors, inputs_first
from .field_cones import lowest_cones, steepest_rises
from .pairs import Pair, steepest_pair

_NEIGHBORS = 16  # candidates from a search that knows nothing of the values
_LOOKUPS = 30  # about how many times one box's band looks up a regional constant
_TIED = 1e-100  # a step that only equal unit points are within
_SLIGHT = 1e-4  # an excess under this share of a rise may be the simulator's own rounding
# A box so many times smaller than its distance to the nearest sample is near a maximum of the
# error, where only the very lowest cones settle it.
_SMALL_BOX = 16
# A proof takes about 4^d boxes for each sample. Fewer in all do not repay compiling a prover, and
# past so many inputs it seldom finishes a box.
_MANY_BOXES, _PROVEN_INPUTS = 50_000, 7
_TREE_VALUES = 2**22  # of a wide field, the most that are in a tree at once: it takes ten copies


class Cones(Corridor):
    """U(u) = min_i y_i + factor · K · ‖t(u − u_i)‖, where t_j(δ) = max(low_j δ_j, high_j δ_j).

    `low` and `high` have shape (1, d), or (m, d) if they differ between outputs. Limits that are
    not symmetric need the 1-norm, in which the t_j are summed with their signs. K is the raster's
    constant on the box that holds u and u_i, or 1 without a raster.

    A linear trend is taken out of f, which leaves `up` ≥ 0 and `down` ≥ 0 as the rates of rise.
    The lower side is the upper side of −f, so the work is done once, on 2m columns.
    """

    exact = nested = True
    assumption: Assumption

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
        given_trend: Array | None = None,
    ) -> None:
        super().__init__(samples, compute)
        self.assumption, self.low, self.high = assumption, low, high
        self.norm, self.factor, self.raster = norm, factor, raster
        finite = np.isfinite([low, high])
        self.bounded, self.jumps = bool(finite.all()), not finite.all()
        self.closes = bool(finite.any(0).all()) and not (
            raster and raster.is_infinite_in(samples.region)
        )
        ends = np.where(finite, [low, high], 0)
        middle: Array = ends.sum(0) / np.maximum(finite.sum(0), 1)
        self.trend = middle if given_trend is None else given_trend
        self.up, self.down = high - self.trend, self.trend - low
        if self.bounded:
            self.up = self.down = np.maximum(self.up, self.down)
        steepest = raster.values[np.isfinite(raster.values)].max(initial=0) if raster else 1
        size = samples.sizes + steepest * factor * np.abs(ends).sum((0, 2))
        self.allowance = ROUNDING * (size + samples.noise)
        if not self.bounded:  # inputs that differ may round to one unit point, with a rise between
            self.allowance = self.allowance + rise_over(_TIED, samples)
        self._trend, self._noise = compute.tensor(self.trend), compute.tensor(samples.noise)
        self._allowance = compute.tensor(self.allowance)
        # A field's outputs may share one shape of cone. If they outnumber the samples, trying every
        # sample is quicker than a tree, and copies nothing.
        self._shared = self.m > FIELD and len(self.up) == 1 and self.bounded
        self._wide = self._shared and self.m >= len(samples) > 0

    @cached_property
    def level(self) -> Array:
        """Shape (n, m): the samples less the trend."""
        return self.samples.y - self.samples.u @ self.trend.T

    @cached_property
    def _tensors(self) -> ConeTensors:
        tensor, shape = self.compute.tensor, (self.m, self.d)
        up, down = np.broadcast_to(self.up, shape), np.broadcast_to(self.down, shape)
        return ConeTensors(
            tensor(self.samples.u.T),
            tensor(np.hstack([self.level, -self.level]).T),
            tensor(np.tile(self.factor, 2))[:, None],
            tensor(np.vstack([up, down]).T)[:, None, :, None],
            tensor(np.vstack([down, up]).T)[:, None, :, None],
            self.norm,
            self.bounded,
            self.raster,
        )

    @abstractmethod
    def remedy(self, output: int, step: Array, rise: float, stretch: float) -> tuple[str, float]:
        """In words and as a number, the constant that a rise over a step needs."""

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        if not len(self.samples):
            high = u.new_full((len(u), self.m), np.inf)
            return -high, high
        points = Boxes(u, u)
        if self._wide and not u.requires_grad:
            top = self._lowest_among(points, self._everyone(points))
        else:
            top = self._tensors.far_corner(points, self._lowest(points))[0]
        return self._sides(top, u, self._allowance)

    def formula(self) -> Formula | None:
        if self.raster:
            return None
        own = self._tensors
        shape = own.factor, own.up + own.down, self.aspect, own.term, own.reach
        tops = ConeFormula(self.samples, host(own.heights).T, *shape, self.norm)

        def rough(u: Tensor, x: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
            trend, slack = u @ self._trend.T, self._noise + self._allowance
            enough = torch.cat([high - trend - slack, trend - slack - low], 1)
            return self._sides(tops(u, x, enough), u, self._allowance)

        return Formula(
            lambda u, x: self._sides(tops(u, x), u, self._allowance), self.allowance, rough
        )

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        if not len(self.samples):
            return self._unbounded(boxes, slope)
        if not self._shared:
            return self._band(boxes, slope)
        band, small = self._flat_band(boxes)
        band = band if slope is None else band.tilted(slope, boxes)
        if small.any():
            own = self._band(boxes[small], None if slope is None else slope[small])
            own = own.narrower(Band(band.low[small], band.high[small], band.slope[small]))
            band.low[small], band.high[small] = own.low, own.high
            if slope is None:
                band.slope[small] = own.slope
        return band

    def _flat_band(self, boxes: Boxes) -> tuple[Band, Tensor]:
        """For a field, a band from samples that all outputs share, and where it is too rough."""
        shape = self._shape
        near = shape._lowest(boxes, min(_NEIGHBORS, len(self.samples)))
        top = self._lowest_among(boxes, near)
        if len(near) > 1:
            value, gradient = shape._tensors.planes(boxes, near[:2])
            ridge = value[2, 0] + (gradient[:, 2, 0].abs() * boxes.half.T).sum(0)
            pair, tensor = host(near[:2, 0]), self.compute.tensor
            mean = tensor((self.samples.y[pair] - self._shift[pair, None]).mean(0)).T
            rise = tensor(self.factor)[:, None] * ridge
            top = torch.minimum(top, torch.cat([rise + mean, rise - mean]))
        low, high = self._sides(top.nan_to_num(np.inf, np.inf), boxes.centre, 2 * self._allowance)
        inner = shape._tensors.far_corner(Boxes(boxes.centre, boxes.centre), near[:1])[0, 0]
        small = (
            torch.linalg.vector_norm(boxes.half * shape._tensors.up[:, 0, 0, 0], self.norm, 1)
            < inner / 8
        )
        return Band(low, high, self._trend.expand(*low.shape, -1).clone()), small

    def _lowest_among(self, boxes: Boxes, index: Tensor) -> Tensor:
        """Shape (2m, b): how high the lowest of the shared cones `index` (k, 1, b) reaches."""
        rows = np.ascontiguousarray(host(index[:, 0].T))
        cones = self.samples.y, self._shift, self.factor
        return self.compute.tensor(lowest_cones(*cones, rows, self._reach(boxes, index))).T

    def _reach(self, boxes: Boxes, index: Tensor) -> Array:
        """Shape (b, k): how far those cones rise, for a factor of 1."""
        return np.ascontiguousarray(host(self._shape._tensors.far_corner(boxes, index)[:, 0].T))

    def _everyone(self, boxes: Boxes) -> Tensor:
        every = torch.arange(len(self.samples), device=self.compute.device)
        return every[:, None, None].expand(-1, 1, len(boxes))

    @cached_property
    def _shift(self) -> Array:
        return self.samples.u @ self.trend[0]

    @cached_property
    def _shape(self) -> "Cones":
        """These cones on one output that is 0 everywhere: their geometry alone."""
        zero = replace(self.samples, y=self.samples.y[:, :1] * 0, shape=(), noise=np.zeros(1))
        arguments = -self.up, self.up, self.norm, np.ones(1), self.raster
        return type(self)(self.assumption, zero, self.compute, *arguments)

    def _part(self, outputs: slice) -> "Cones":
        """The shared cones of some outputs."""
        arguments = self.low, self.high, self.norm, self.factor[outputs], self.raster, self.trend
        return type(self)(self.assumption, self.samples.only(outputs), self.compute, *arguments)

    @property
    def envelope(self) -> Envelope | None:
        """U − L is at most the gap between the nearest sample's two cones, whatever its value."""
        if not (self._shared and len(self.samples)):
            return None
        return Envelope(
            HalfWidth(self._shape), self.factor, self.samples.noise + 2 * self.allowance
        )

    def _band(self, boxes: Boxes, slope: Tensor | None) -> Band:
        """From the best of a few planes over U and under L, for each output on its own."""
        if self._wide and self.m > (step := max(_TREE_VALUES // len(self.samples), 1)):
            parts = (slice(start, start + step) for start in range(0, self.m, step))
            bands = [
                self._part(o)._band(boxes, None if slope is None else slope[:, o]) for o in parts
            ]
            ends = zip(*((band.low, band.high, band.slope) for band in bands), strict=True)
            return Band(*(torch.cat(end, 1) for end in ends))
        value, gradient = self._tensors.planes(boxes, self._candidates(boxes))
        half = inputs_first(boxes.half)
        if slope is None:  # midway between the upper and the lower plane that are nearest together
            (above, below), (upper, lower) = value.chunk(2, -2), gradient.chunk(2, -2)
            apart = ((upper[:, :, None] + lower[:, None]).abs_() * half[:, None]).sum(0)
            pair = (above[:, None] + below[None] + apart).flatten(0, 1).min(0).indices
            pair = pair.expand(len(half), 1, -1, -1)
            tilt = (upper.gather(1, pair // len(value)) - lower.gather(1, pair % len(value))) / 2
            slope = tilt[:, 0].permute(2, 1, 0) + self._trend
        else:
            tilt = (slope - self._trend).permute(2, 1, 0)[:, None].contiguous()
        top = (value + ((gradient - torch.cat([tilt, -tilt], -2)).abs_() * half).sum(0)).amin(0)
        allowance = 2 * self._allowance + ROUNDING * tilt[:, 0].abs().sum(0).T
        return Band(*self._sides(top, boxes.centre, allowance), slope)

    @property
    def prover(self) -> Prover | None:
        plain = self.bounded and self.norm < np.inf and not self.raster and self.d <= _PROVEN_INPUTS
        large = len(self.samples) * 4**self.d >= _MANY_BOXES
        return self._prove if plain and large and self.m <= FIELD else None

    def _prove(self, low: Array, high: Array, enough: Array, near: Array, most: int) -> Proof:
        """The trend is the same in U and L, so U − L is the sum of two columns, and the slack."""
        slack, m = self.samples.noise + 2 * self.allowance, self.m
        limits = enumerate(zip(2 * (enough - slack), 2 * near, strict=True))
        found = [subdivide(self._tree, (o, o + m), low, high, *own, most) for o, own in limits]
        sums, peaks, parts = map(np.array, zip(*found, strict=True))
        bounds = (sums.T / 2 + slack).clip(0)
        worst = (bounds / enough.clip(1e-300)).argmax(1)
        return Proof(bounds, peaks[worst, np.arange(len(low))], parts.max(0))

    def check(self) -> None:
        """Test every pair of samples, and the faces on which a regional constant changes."""
        stretch, i, j, output = self._steepest_pair(1.0)
        if stretch <= 1:
            if self.raster:  # a pair gets the largest K between them, which may hold on only a part
                faces = self.raster.faces_near(self.samples.u)
                for part in self.compute.chunks(len(faces), self.footprint):
                    self.interval(faces[part])
            return
        samples, noise = self.samples, self.samples.noise[output]
        step, rise = samples.u[j] - samples.u[i], samples.y[j, output] - samples.y[i, output]
        if not step.any():
            raise self._refuted_by([i, j], output, REPEATS_DIFFER.format(rise / 2))
        remedy, needed = self.remedy(output, step, rise - 2 * noise, stretch)
        low, high = self.at(self.compute.tensor(samples.u[[j]]))
        if (excess := float((low - high)[0, output])) < _SLIGHT * abs(rise):
            remedy += f". They are only {excess:.2g} out: if the simulator rounds, state noise="
        raise self._refuted_by([i, j], output, remedy, needed)

    def utilization(self) -> float | None:
        if self.bounded:
            return self._steepest_pair(0.0)[0]
        # A limit with no opposite is measured from zero, as it has no middle.
        trend = np.where(np.isinf(self.up + self.down), np.clip(0, self.low, self.high), self.trend)
        rates = np.array([self.high - trend, trend - self.low])
        if not ((rates > 0) & (rates < np.inf)).any():
            return None
        shape = self.low, self.high, self.norm, self.factor, self.raster, trend
        return type(self)(self.assumption, self.samples, self.compute, *shape)._steepest_pair(0)[0]

    @property
    def edge_trouble(self) -> str | None:
        open_ended = np.isinf(self.up + self.down).any(0) & self.samples.region.limited
        if not open_ended.any():
            return None
        name = self.samples.domain.free_names[open_ended.argmax()]
        return (
            f"With an infinite slope limit for {name!r}, a point on the edge needs a run beyond "
            "it, outside the region. Give that input two finite limits, or add Lipschitz or "
            "Curvature."
        )

    @property
    def lengths(self) -> Array:
        return _metric(np.maximum(abs(self.low), abs(self.high)))

    @property
    def aspect(self) -> Array:
        return steady(_metric(self.up + self.down))

    @cached_property
    def cuts(self) -> list[Array] | None:
        """The 1-norm and the max norm are linear between the planes that a lattice lies on."""
        if not self.bounded:  # along an axis with an infinite limit, it jumps at every sample
            jumps = np.isinf((self.up + self.down).max(0))
            return [
                np.unique(axis) if jump else axis[:0]
                for axis, jump in zip(self.samples.u.T, jumps, strict=True)
            ]
        if self.norm == 2:
            return None
        counted = [np.unique(axis, return_counts=True) for axis in self.samples.u.T]
        if any(2 * counts[counts > 2].sum() <= len(self.samples) for _, counts in counted):
            return None
        planes = [nodes[counts > 2] for nodes, counts in counted]
        if self.norm == 1:
            return planes
        # In the max norm the cells are boxes, and those at the faces set a reach for them all.
        edges = []
        for nodes in planes:
            reach, gaps = max(nodes[0], 1 - nodes[-1]), np.diff(nodes)
            step = np.minimum(gaps / 2, reach)
            edges.append(np.unique([nodes[:-1] + step, nodes[1:] - step]))
        return edges

    @property
    def footprint(self) -> int:
        searched = 1 if self.compute.neighbors == "tree" else _NEIGHBORS
        return super().footprint * max(searched, 1 if self.m > FIELD else 3)

    @property
    def effort(self) -> float:
        return self.footprint + (_LOOKUPS * self.raster.effort if self.raster else 0)

    def lipschitz(self, lengths: Array) -> Array:
        rates = np.maximum(abs(self.low), abs(self.high)) / lengths
        rate = np.linalg.norm(rates, axis=1) if self.norm == 1 else rates.max(1)
        steepest = self.raster.values.max() if self.raster else 1
        return self.factor * rate * steepest * (1 + ROUNDING)

    def steepness(self, lengths: Array) -> Array:
        return super().steepness(lengths) if self.raster else self.lipschitz(lengths)

    def _sides(self, top: Tensor, u: Tensor, allowance: Tensor) -> tuple[Tensor, Tensor]:
        """L and U, from the 2m columns' heights, with the trend and the noise put back."""
        (upper, lower), trend, slack = top.T.chunk(2, 1), u @ self._trend.T, self._noise + allowance
        return trend - lower - slack, trend + upper + slack

    def _lowest(self, boxes: Boxes, k: int = 1) -> Tensor:
        # In the max norm, the cone that is lowest at a box's centre may be far from it at a corner.
        if (boxes.low is boxes.high or self.norm < np.inf) and self._shortlists:
            found = self._shortlists.lowest(host(boxes.centre), k)
        else:
            found = self._tree.lowest(host(boxes.low), host(boxes.high), k)
        return torch.as_tensor(np.ascontiguousarray(found.T), device=self.compute.device)

    def _candidates(self, boxes: Boxes) -> Tensor:
        """Two good samples for each column and box, shape (2, 2m, b). Any are sound."""
        if self.compute.neighbors == "tree" or len(self.samples) < _NEIGHBORS:
            return self._lowest(boxes, 2)
        aspect = self.compute.tensor(self.aspect)
        near = self._neighbors.nearest(boxes.centre * aspect, _NEIGHBORS).T
        index = near[:, None].expand(-1, len(self._tensors.factor), -1)
        tops, order = self._tensors.far_corner(boxes, index).topk(2, dim=0, largest=False)
        index = index.gather(0, order)
        gap = ((boxes.centre - self._tensors.points.T[near[0]]) * aspect).norm(dim=1)
        small = (_SMALL_BOX * (boxes.half * aspect).norm(dim=1) < gap) | tops[0].isinf().any(0)
        index[..., small] = self._lowest(boxes[small], 2)
        return index

    @cached_property
    def _neighbors(self) -> Neighbors:
        return neighbors(self.samples.u * self.aspect, self.compute)

    @cached_property
    def _tree(self) -> ConeTree:
        up, down = np.vstack([self.up, self.down]), np.vstack([self.down, self.up])
        if self.bounded and len(self.up) == 1:
            up, down = self.up, self.down
        gauge = Gauge(up, down, np.tile(self.factor, 2), self.norm, self.table)
        return ConeTree(self.samples.u, np.hstack([self.level, -self.level]), gauge, self.aspect)

    @cached_property
    def _shortlists(self) -> Shortlists | None:
        """So many cells, with lists so long, settle about nine points in ten on a design."""
        return Shortlists.of(
            self._tree, density=2.0 ** (self.d - 2), length=12 * max(self.d - 1, 1)
        )

    @cached_property
    def table(self) -> Table:
        return self.raster.table if self.raster else Table.constant(self.d)

    def _steepest_pair(self, least: float) -> Pair:
        if self._wide:  # a pass over all pairs picks the output
            samples, rises = self.samples, np.zeros(self.m)
            heights = samples.y, self._shift, 2 * samples.noise + self.allowance
            for part in self.compute.chunks(len(samples), len(samples) * self._shape.footprint):
                points = Boxes(u := self.compute.tensor(samples.u[part]), u)
                reach = self._reach(points, self._everyone(points))
                rises = np.maximum(rises, steepest_rises(*heights, part.start, reach))
            with np.errstate(all="ignore"):
                o = int(np.where(rises > 0, rises / self.factor, 0).argmax())
            return self._part(slice(o, o + 1))._steepest_pair(least)._replace(output=o)
        gauge = Gauge(self.up, self.down, self.factor, self.norm, self.table)
        return steepest_pair(self, self.level, gauge, self._tensors, least)


def _metric(rates: Array) -> Array:
    """Positive, finite lengths (d,) from rates (outputs, d) that may be neither."""
    usable = np.where(np.isfinite(rates), rates, 0)
    longest = usable.max(1, keepdims=True)
    if not longest.any():
        return np.ones(rates.shape[1])
    shares = np.where(np.isfinite(rates), usable / np.where(longest > 0, longest, 1), 1).max(0)
    return np.maximum(shares, 1e-6) * longest.max()
