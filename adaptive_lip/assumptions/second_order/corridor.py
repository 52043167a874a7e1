"""The corridor of `Curvature`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ...arrays import FIELD, LARGE_FIELD, ROUNDING, Array, Index
from ...band import Band, Boxes
from ...compute import Compute, host
from ...geometry.compiled import kernel
from ...geometry.grids import corner_bits
from ...samples import Samples
from ...search.objective import Envelope
from ..base import REPEATS_DIFFER, Assumption, Corridor
from ..half_width import HalfWidth
from ..regional import Raster
from .corners import blended, ceiling, mean_slope, times
from .limits import KINK_OR_NOISE, Limits
from .memo import CornerMemo
from .simplex import refuting_weights
from .sites import LARGEST_MISS, OWN_WEIGHTS, Sites

_CORNER_INPUTS = 6  # with more, a box has too many corners, and bands come from its centre
_PIVOTING = 40  # the effort of one linear program, for each entry of its basis
_THINNING = 4  # far samples are compared in subsets, each this many times smaller than the last


class Tightest(NamedTuple):
    """Some sites, and by how much the limits must widen to fit them: negative if they do fit."""

    excess: float
    limit: float  # half the range of the limits there, or the one limit that is finite
    sites: Index
    output: int

    @property
    def utilization(self) -> float:
        if 0 < self.limit < np.inf:
            return 1 + self.excess / self.limit
        return np.inf if self.excess > 0 else 0.0


def _severity(found: Tightest) -> tuple[float, float]:
    return found.utilization, found.excess


class CurvatureCorridor(Corridor):
    """At a point, Taylor's formula summed over d + 1 samples with weights that cancel the gradient.

    On a box, those bounds at its corners, plus what the curvature allows between them.
    """

    assumption: Assumption

    def __init__(
        self,
        assumption: Assumption,
        samples: Samples,
        compute: Compute,
        limits: Limits,
        sides: Array,
    ) -> None:
        super().__init__(samples, compute)
        self.assumption, self.limits, self.sides = assumption, limits, sides
        self.closes = limits.bounded
        self.drift = 0.0 if limits.finite else ROUNDING

    @cached_property
    def sites(self) -> Sites:
        return Sites(self.samples, self.compute, self.limits, self.sides)

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        return self._at(u, 0)[:2]

    def _at(self, u: Tensor, q: int) -> tuple[Tensor, Tensor, Tensor]:
        """L and U, and for q sets of weights the `_leverage` (b, 2, q, d + 1) behind each."""
        high, leverage = u.new_full((len(u), self.m), np.inf), u.new_zeros(len(u), 2, q, self.d + 1)
        low = -high
        if not len(self.samples) or not len(u):
            return low, high, leverage
        sites, wanted = self.sites, u.new_tensor(np.eye(self.d + 1)[0])
        for part in self.compute.chunks(len(u), self._point_footprint):
            points = host(u[part])
            if sites.spans:
                index, weights, _ = sites.weights(points)
            else:  # the slope across the samples' plane is unknown, and rounding leaves the plane
                index = sites.tree.query(points * self.sides)[1].reshape(1, -1, 1, 1)
                weights = (sites.u[index] == points[:, None, None]).all(-1).astype(float)
            # The sets of weights for U and for L are summed as one batch, and the better is kept.
            sets, at = (len(index), -1), u[part].repeat(len(index), 1)
            index = index.reshape(-1, *index.shape[2:])
            signed = u.new_tensor(weights.reshape(index.shape))
            lower, upper = sites.total(at, index, signed, wanted).ends()
            low[part], first = lower.unflatten(0, sets).max(0)
            high[part], second = upper.unflatten(0, sets).min(0)
            if q:
                own = self._leverage(at, index, (-signed).clamp(min=0)).unflatten(0, sets)
                taken = torch.stack([first, second], 1)[..., :q, None]
                leverage[part] = torch.where(taken == 0, own[0, :, None], own[-1, :, None])
        return low, high, leverage

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        if not len(self.samples) or not len(boxes) or not self.sites.spans:
            return self._unbounded(boxes, slope)
        banded = self._band_from_centre if self.d > _CORNER_INPUTS else self._band_from_corners
        return banded(boxes, slope)

    def inside(self, boxes: Boxes, u: Tensor) -> tuple[Tensor, Tensor] | None:
        """The corners' multilinear interpolants, and what the curvature allows between them."""
        if self.shape is None:
            return None
        lower, upper, sag, lift = self._at_corners(boxes)
        t = ((u - boxes.low) / (boxes.high - boxes.low)).nan_to_num(0, 0, 0)[:, None]
        shares = torch.where(u.new_tensor(corner_bits(self.d)) > 0, t, 1 - t).prod(-1)[:, None]

        def side(corners: Tensor, bend: Tensor) -> Tensor:
            bends = times(4 * t * (1 - t), bend.clamp(min=0)).sum(-1) * (1 + ROUNDING)
            return times(shares, corners + ROUNDING * corners.abs()).sum(-1) + bends

        return -side(-lower, lift), side(upper, sag)

    @cached_property
    def envelope(self) -> Envelope | None:
        """A field's outputs share their weights, so the width of `inside` needs no values."""
        if self.shape is None:
            return None
        return Envelope(HalfWidth(self.shape), self._scale * (1 + 8 * ROUNDING), np.zeros(self.m))

    @cached_property
    def shape(self) -> "CurvatureCorridor | None":
        """For a field, the corridor of f = 0 under a limit of 1, with the same weights.

        An output's width is at most its `_scale` times this one's. For that, its noise stands for
        every output's own, their rounding, and the most that weights may miss.
        """
        limits, samples = self.limits, self.samples
        plain = limits.finite and not limits.rasters and self.d <= _CORNER_INPUTS
        if not (self.m > FIELD and len(samples) and plain and self.sites.spans):
            return None
        radius = samples.noise + (LARGEST_MISS / ROUNDING + 8) * self.allowance
        with np.errstate(all="ignore"):
            noise = (radius / self._scale).max(keepdims=True)
        if not np.isfinite(noise):  # some output has no curvature to measure it in
            return None
        zero = replace(samples.only(slice(1)), y=np.zeros((len(samples), 1)), noise=noise)
        unit = Limits(np.ones(1), np.ones(1))
        shape = CurvatureCorridor(self.assumption, zero, self.compute, unit, self.sides)
        shape.sites.own, shape.sites.noise_cost = 0, self.sites.noise_cost
        return shape

    @property
    def _scale(self) -> Array:
        """Shape (m,): half the range of the limits, widened to hold 0 as in a band."""
        low, high = self.limits.over(self.samples.u, self.samples.u)
        return (high.clip(0) - low.clip(max=0)) / 2

    def check(self) -> None:
        """Test each sample against its neighbours, among all the samples and in thinner subsets."""
        if not len(self.samples):
            return
        if len(self.sites.u) < len(self.samples):
            self._check_repeats()
        if (tightest := self._tightest) is None or tightest.excess <= 0:
            for raster in self.limits.rasters if self.d <= _CORNER_INPUTS else ():
                self.interval(raster.faces_near(self.samples.u))
            return
        index = sorted(self.sites.first[tightest.sites].tolist())
        needed = tightest.limit + tightest.excess if self.limits.symmetric else None
        remedy = (
            f"The limits must widen by at least {tightest.excess:.6g}"
            if needed is None
            else f"M must be at least {needed:.6g}"
        )
        remedy += f" among them. {KINK_OR_NOISE}"
        raise self._refuted_by(index, tightest.output, remedy, needed)

    def utilization(self) -> float | None:
        if not self.limits.sized:
            return None
        tightest = self._tightest if len(self.samples) else None
        return 0.0 if tightest is None else max(tightest.utilization, 0.0)

    @property
    def edge_trouble(self) -> str | None:
        if not self._confined:
            return None
        inside = self.samples.domain.cover.inside
        if np.linalg.matrix_rank(inside - inside[:1]) == self.d:
            return None
        return (
            "Curvature needs runs that vary in every direction, and the region lies in one plane. "
            "Fix or leave out an input that the others decide, or use Lipschitz or Slopes."
        )

    @property
    def lengths(self) -> Array:
        return self.sides

    @property
    def footprint(self) -> int:
        corners = 2**self.d if self.d <= _CORNER_INPUTS else (self.d + 1) ** 2
        return corners * (8 * self.m + self.d + 4 + 4 * self._levers * (self.d + 1))

    @property
    def effort(self) -> float:
        d, own = self.d, self.m if self.m <= OWN_WEIGHTS else 0
        point = (d + 1) ** 2 * (_PIVOTING * (2 + own) + self.m / 4)
        point += (d + 1) * sum(raster.effort for raster in self.limits.rasters)
        return self.footprint + point * (2**d / 4 if d <= _CORNER_INPUTS else 3 + d / 8)

    @cached_property
    def allowance(self) -> Array:
        return self.sites.allowance if len(self.samples) else super().allowance

    @property
    def _point_footprint(self) -> int:
        own = self.m if self.m <= OWN_WEIGHTS else 1
        return (self.d + 1) * (2 * self.m + 8 * own * (self.d + 2)) + 3 * self.sites.pool_size

    @cached_property
    def _memo(self) -> CornerMemo:
        width = 2 * self.m + 2 * self._levers * (self.d + 1)
        return CornerMemo(self.d, width, self.compute.memory / 4)

    @property
    def _confined(self) -> bool:
        """Whether the limits are assumed of only a part of the box."""
        return bool(self.samples.domain.limits)

    @property
    def _levers(self) -> int:
        """For how many sets of weights a band needs the `_leverage`."""
        return self._confined * (self.m if self.m <= OWN_WEIGHTS else 1)

    def _leverage(self, u: Tensor, index: Index, negative: Tensor) -> Tensor:
        """Σ|λ|δ and then Σ|λ|, shape (b, q, d + 1), given the negative weights' sizes (b, k, q).

        A corner, or the centre, may lie outside the region, where f need not exist. Its weights
        still serve a point that is inside, a step r away. But the negative ones then pay for their
        sites' distances to that point, which adds (high − low)·(Σ|λ|·‖r‖²/2 − Σ|λ|δ·r).
        """
        pull = (negative[..., None] * self._steps(u, index)).sum(1)
        return torch.cat([pull, negative.sum(1)[..., None]], -1)

    def _steps(self, u: Tensor, index: Index) -> Tensor:
        """δ = site − u in scaled coordinates, shape (b, k, q, d)."""
        return u.new_tensor(self.sites.z[index]) - (u * u.new_tensor(self.sides))[:, None, None]

    def _bends(self, boxes: Boxes) -> tuple[Tensor, Tensor, Tensor]:
        """How far f may sag and lift along each side, and the range of the limits."""
        low, high = map(boxes.low.new_tensor, self.limits.over(host(boxes.low), host(boxes.high)))
        squares = ((boxes.half * boxes.half.new_tensor(self.sides)) ** 2 / 2)[:, None]
        return times(squares, -low[..., None]), times(squares, high[..., None]), high - low

    def _at_corners(self, boxes: Boxes) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """L and U at the corners (b, m, 2^d), and the sag and the lift between them (b, m, d)."""
        sag, lift, span = self._bends(boxes)

        def at(u: Array) -> Array:
            parts = self._at(self.compute.tensor(u), self._levers)
            return host(torch.cat([part.flatten(1) for part in parts], 1))

        low, high = (np.ascontiguousarray(host(end)) for end in (boxes.low, boxes.high))
        values, m = self.compute.tensor(self._memo.at_corners(low, high, at)), self.m
        lower, upper = (
            end.transpose(0, 1).contiguous().movedim(0, -1)  # corners first in memory
            for end in values[..., : 2 * m].split(m, -1)
        )
        if self._confined:
            leverage = values[..., 2 * m :].unflatten(-1, (2, -1, self.d + 1))
            sides = values.new_tensor(self.sides)
            bend = times(blended(leverage, boxes.half * sides, sides.norm()), span[..., None])
            lift, sag = lift.clamp(min=0) + bend[0], sag.clamp(min=0) + bend[1]
        return lower, upper, sag, lift

    def _band_from_corners(self, boxes: Boxes, slope: Tensor | None) -> Band:
        lower, upper, sag, lift = self._at_corners(boxes)
        if slope is None:
            slope = mean_slope(lower, upper, boxes.half)
        rise, pad = slope * boxes.half[:, None], ROUNDING * slope.abs().sum(-1)
        return Band(-ceiling(-lower, lift, -rise) - pad, ceiling(upper, sag, rise) + pad, slope)

    def _band_from_centre(self, boxes: Boxes, slope: Tensor | None) -> Band:
        """Intervals for f and its gradient at the centre, and Taylor's remainder."""
        sag, lift, span = self._bends(boxes)
        u, unit = boxes.centre, boxes.low.new_tensor(np.eye(self.d + 1))
        index = self.sites.weights(host(u), shared=True)[0][0]
        steps = u.new_tensor(self.sites.u[index[..., 0]]) - u[:, None]
        weights = torch.linalg.inv_ex(torch.cat([torch.ones_like(steps[..., :1]), steps], -1))[0]
        ends = [
            self.sites.total(u, index, weights[:, j, :, None], unit[j]).ends()
            for j in range(1, self.d + 1)
        ]
        least, most = (torch.stack(side, -1) for side in zip(*ends, strict=True))
        if slope is None:
            slope = ((least + most) / 2).nan_to_num(0, 0, 0)
        half = boxes.half[:, None]
        swing = times(half, torch.maximum(most - slope, slope - least)).sum(-1)
        below, above = (swing + bend.clamp(min=0).sum(-1) for bend in (sag, lift))
        (low, high, leverage), pad = self._at(u, self._levers), ROUNDING * slope.abs().sum(-1)
        if self._confined:  # the gradient's weights take either sign, as x moves in the box
            moving = (weights[:, 1:].abs() * boxes.half[..., None]).sum(1)[..., None]
            pull = leverage[..., :-1].norm(dim=-1).amax(1)
            pull = pull + (moving * self._steps(u, index).norm(dim=-1)).sum(1)
            size = leverage[..., -1].amax(1) + moving.sum(1)
            reach = (half * half.new_tensor(self.sides)).norm(dim=-1)
            extra = times((pull * reach + size * reach**2 / 2).nan_to_num(np.inf, np.inf), span)
            below, above = below + extra, above + extra
        below, above = below * (1 + ROUNDING) + pad, above * (1 + ROUNDING) + pad
        return Band(low - below, high + above, slope)

    def _check_repeats(self) -> None:
        samples, sites = self.samples, self.sites
        apart = samples.y - sites.y[sites.site_of]
        excess = apart - samples.noise - sites.allowance
        if excess.max() > 0:
            i, output = map(int, np.unravel_index(excess.argmax(), excess.shape))
            j = int(np.where(sites.site_of == sites.site_of[i], apart[:, output], np.inf).argmin())
            raise self._refuted_by([j, i], output, REPEATS_DIFFER.format(apart[i, output]))

    @cached_property
    def _tightest(self) -> Tightest | None:
        """The sites that come nearest to refuting the limits, or go farthest past them."""
        if self.m > LARGE_FIELD:
            return max(filter(None, self._in_parts(LARGE_FIELD)), key=_severity, default=None)
        found, sites = [], self.sites
        subset = np.random.default_rng(0).permutation(len(sites.u))
        while len(subset) > 2:
            tree, k = KDTree(sites.z[subset]), min(2 * sites.pool_size, len(subset))
            for part in self.compute.chunks(len(subset), 4 * k * (self.m + self.d)):
                pools = subset[tree.query(sites.z[subset[part]], range(2, k + 1))[1]]
                found.append(self._tightest_among(subset[part], pools))
            subset = subset[: len(subset) // _THINNING] if k < len(subset) else subset[:0]
        return max(found, key=_severity, default=None)

    def _in_parts(self, step: int) -> Iterator[Tightest | None]:
        """`_tightest` for so many outputs at a time."""
        for start in range(0, self.m, step):
            some = slice(start, start + step)
            ends = self.limits.down, self.limits.up
            limits = Limits(*(end if isinstance(end, Raster) else end[some] for end in ends))
            terms = self.samples.only(some), self.compute, limits, self.sides
            found = CurvatureCorridor(self.assumption, *terms)._tightest
            yield found and found._replace(output=start + found.output)

    def _tightest_among(self, tested: Index, pools: Index) -> Tightest:
        """Test some sites (b,), each against its neighbours (b, k), and keep the worst."""
        sites, tensor = self.sites, self.compute.tensor
        outputs = self._likeliest_outputs(tested, pools)
        index, weights = refuting_weights(
            tested, pools, outputs, sites.z, sites.y, sites.radius, sites.site_limits
        )
        index = np.hstack([index, np.broadcast_to(tested[:, None, None], index[:, :1].shape)])
        weights = np.hstack([weights, -weights.sum(1, keepdims=True)])
        # These weights cancel any plane, so the interval for their sum must hold zero.
        u, nothing = tensor(sites.u[tested]), tensor(np.zeros(self.d + 1))
        total = sites.total(u, index, tensor(weights), nothing, outputs)
        halves = ((sites.z[index] - sites.z[tested, None, None]) ** 2).sum(-1) / 2
        size = np.maximum((abs(weights) * halves).sum(1), 1e-300)
        room = torch.where(total.least.isinf(), total.most, (total.most - total.least) / 2)
        with np.errstate(all="ignore"):
            excess, limit = host(total.ends()[0]) / size, host(room) / size
            # A limit that is only a sign has no share to use up: any excess outranks all shares.
            unsized = np.where(excess > 0, excess * 1e100, -np.inf)
            share = np.where((limit > 0) & (limit < np.inf), excess / limit, unsized)
        row, slot = np.unravel_index(np.nan_to_num(share, nan=-np.inf).argmax(), share.shape)
        used = abs(weights[row, :, slot]) > 1e-12 * abs(weights[row, :, slot]).max()
        return Tightest(
            float(excess[row, slot]),
            float(limit[row, slot]),
            np.unique(index[row, used, slot]),
            int(outputs[row, slot]),
        )

    def _likeliest_outputs(self, tested: Index, pools: Index) -> Index:
        """Shape (b, q): every output, or of a field those that a least-squares plane fits worst."""
        if self.m <= OWN_WEIGHTS:
            return np.tile(np.arange(self.m), (len(tested), 1))
        sites = self.sites
        steps = sites.z[pools] - sites.z[tested, None]
        limits = sites.site_limits[tested % len(sites.site_limits)]
        finite = np.nan_to_num(limits, posinf=0, neginf=0)
        middle = finite.sum(1) / np.isfinite(limits).sum(1).clip(1)
        rooms = middle, limits[:, 1] - middle, middle - limits[:, 0]
        fitting = np.asarray(np.linalg.pinv(steps), float)
        share = _misfits(sites.y, sites.radius, tested, pools, steps, fitting, *rooms)
        return np.argpartition(-share, OWN_WEIGHTS, axis=1)[:, :OWN_WEIGHTS].copy()


@kernel(error_model="numpy")
def _misfits(
    y: Array, radius: Array, tested: Index, pools: Index, steps: Array, fitting: Array,
    middle: Array, up: Array, down: Array,
) -> Array:  # fmt: skip
    """Shape (b, m): the largest share of its room by which a neighbour lies off the best plane."""
    (b, k, d), m = steps.shape, y.shape[1]
    share, rise, slope = np.zeros((b, m)), np.empty(m), np.empty((d, m))
    for p in range(b):
        slope[:], site = 0, tested[p]
        for turn in range(2 * k):  # once to fit the plane, and once to measure from it
            i = turn % k
            half, near = (steps[p, i] ** 2).sum() / 2 + 1e-300, pools[p, i]
            for c in range(m):
                rise[c] = y[near, c] - y[site, c] - middle[p, c] * half
            for j in range(d):
                if turn < k:
                    _add(slope[j], fitting[p, j, i], rise)
                else:
                    _add(rise, -steps[p, i, j], slope[j])
            for c in range(m if turn >= k else 0):
                room = 2 * radius[site, c] + (up[p, c] if rise[c] > 0 else down[p, c]) * half
                share[p, c] = max(share[p, c], abs(rise[c]) / room)
    return share


@kernel()
def _add(total: Array, weight: float, values: Array) -> None:
    for c in range(len(total)):
        total[c] += weight * values[c]
