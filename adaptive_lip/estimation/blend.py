"""Local kernel interpolants, smoothly joined: their values, their bands and their constants."""

import warnings
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain, handed_over
from ..band import Band, Boxes
from ..compute import host
from ..program.sparse_sum import sparse_sum
from ..program.tracing import Traced, trace
from ..surrogates.frozen import Frozen
from .atlas import Atlas
from .kernel import matern, matern_rate
from .parts import node_parts
from .patch import OVERLAP, Patch, ramps
from .trend import Fitted

_INLINED = 16  # patches, at most, that each get their own code in a program
_BATCHED = 2**18  # the footprint at which a batch has some 16 points
_COPIED = 10**7  # values: more modes may be as large as the runs, so every copy shares them
_MOMENTS = 1e7  # floats that a patch's Hessian may take to work out; a large field does without


class Blend(Frozen):
    """Σ w_p g_p / Σ w_p, held between `limits`; g_p(u) = offset_p + Σ_i weights_i k_p(u, site_i).

    w_p is 1/2 on the faces of box p, and falls smoothly to 0 a little beyond them. Patch p owns the
    rows from starts[p] to starts[p + 1] of `sites` and `weights`. Where `signs` (m,) is not 0, the
    sum is a logarithm, and the output is that sign times its exponential. Given `trends` and
    `spans`, g_p also has the polynomials `Fitted(trends[p], spans[p])`. Given `modes`
    (r, m), the offsets, weights and trends have r columns, and their sum is multiplied by it.
    """

    low: Tensor
    high: Tensor
    metrics: Tensor
    orders: Tensor
    offsets: Tensor
    starts: Tensor
    sites: Tensor
    weights: Tensor
    limits: Tensor
    signs: Tensor
    trends: Tensor
    spans: Tensor
    modes: Tensor
    norms: Tensor
    slop: Tensor

    def __init__(self, modes: Any = None, **arrays: Any) -> None:
        super().__init__(**arrays)
        self.is_low_rank = modes is not None
        if self.is_low_rank:
            with warnings.catch_warnings(action="ignore"):  # that a shared array is read-only
                modes = torch.as_tensor(handed_over(np.asarray(modes, float), _COPIED))
            self.register_buffer("modes", modes.contiguous())
        starts = self.starts.long().tolist()
        self._rows = list(map(slice, starts, starts[1:]))
        self._orders = self.orders.long().tolist()
        (count, d), m, most = self.low.shape, self.limits.shape[1], max(np.diff(starts))
        self.forward_footprint = int(4 * most + 4 * m + 4 * count * d)
        self.footprint = 2 * self.forward_footprint + m * (d + 1) * (16 + 4 * d)
        if self.is_low_rank:  # each batch of points reads all the modes, so it may not be tiny
            self.forward_footprint = min(self.forward_footprint, _BATCHED)
        sums = torch.stack([self.weights[rows].abs().sum(0) for rows in self._rows])
        if "trends" in arrays:
            sums += self.trends.abs().sum((1, 2))
        self.derive("slop", ROUNDING * self._sizes(sums + self.offsets.abs()))
        self.derive("norms", torch.zeros(0))
        self._logged, self._trended = "signs" in arrays, [False] * count
        if "trends" in arrays:
            self._trended, terms = self.trends.flatten(1).any(1).tolist(), self.trends.shape[1]
            self.footprint += 3 * d * terms * (terms + m)

    @classmethod
    def of(cls, atlas: Atlas, limits: Array) -> Self:
        patches, low_rank, unit = atlas.patches, atlas.low_rank, atlas.unit
        extras = {"signs": atlas.signs} if atlas.signs.any() else {}
        if low_rank:
            fits = [patch.solved(low_rank.amplitudes[patch.members]) for patch in patches]
            extras["modes"], unit = low_rank.modes, np.ones(1)
        else:
            fits = [patch.solved(patch.runs.y[patch.members] / unit) for patch in patches]
        offsets, weights = zip(*fits, strict=True)
        if any(patch.kernel.trend for patch in patches):
            spans = [p.kernel.trend.span if p.kernel.trend else (p.low, p.high) for p in patches]
            powers = np.array(list(map(Patch.trend, patches, weights))) * unit
            extras |= {"trends": powers, "spans": np.array(spans)}
        return cls(
            low=np.array([patch.low for patch in patches]),
            high=np.array([patch.high for patch in patches]),
            metrics=np.array([patch.kernel.metric for patch in patches]),
            orders=[patch.kernel.order for patch in patches],
            offsets=np.array(offsets) * unit,
            starts=np.cumsum([0, *(len(patch.sites) for patch in patches)]),
            sites=np.vstack([patch.sites for patch in patches]),
            weights=np.vstack(weights) * unit,
            limits=limits,
            **extras,
        )

    def arrays(self) -> Plain:
        arrays = {name: host(tensor) for name, tensor in self.state_dict().items()}
        return {name: handed_over(item, _COPIED) for name, item in arrays.items()}

    @property
    def boxes(self) -> list[tuple[Array, Array]]:
        return list(zip(host(self.low), host(self.high), strict=True))

    def forward(self, u: Tensor) -> Tensor:
        if isinstance(u, Traced):
            return self._output(self._value(0, u) if len(self.offsets) == 1 else self._traced(u))
        shares = self.shares(u)
        value = u.new_zeros(len(u), self.offsets.shape[1])
        for p, rows in _users(shares):
            value[rows] += shares[rows, p, None] * self._value(p, u[rows])
        return self._output(value)

    def _traced(self, u: Traced) -> Tensor:
        """Σ w_p g_p / Σ w_p, in which compiled code skips the patches that have no say."""
        if len(patches := range(len(self.offsets))) <= _INLINED:
            sums = reduce(torch.add, (self._weighted(p, u) for p in patches))
        else:
            alike, reach = self._padded(), OVERLAP * (self.high - self.low)
            programs = [trace(partial(alike._weighted, p), reach.shape[1]) for p in patches]
            sums = sparse_sum(programs, host(self.low - reach), host(self.high + reach), u)
        return sums[:, 1:] / sums[:, :1]

    def _weighted(self, p: int, u: Any) -> Tensor:
        """Shape (b, 1 + m): w_p and w_p g_p."""
        low, high = self.low[p], self.high[p]
        weight = ramps(((u.clamp(0, 1) - (low + high) / 2) / (high - low)).abs())[:, None]
        return torch.where(weight > 0, torch.cat([weight, weight * self._value(p, u)], 1), 0.0)

    def _padded(self) -> Self:
        """The same function with as many sites in every patch, the added ones of weight 0."""
        starts = host(self.starts).astype(np.intp)
        rows = starts[:-1, None] + np.arange(np.diff(starts).max())
        own, rows = (rows < starts[1:, None]).reshape(-1, 1), rows.clip(max=starts[1:, None] - 1)
        sites, weights = host(self.sites)[rows.ravel()], host(self.weights)[rows.ravel()] * own
        even = np.arange(len(starts)) * rows.shape[1]
        return type(self)(**self.arrays() | {"starts": even, "sites": sites, "weights": weights})

    def _nodal(self, columns: Tensor, axis: int = -1) -> Tensor:
        """From the amplitudes of the modes, along an axis, to the outputs."""
        if not self.is_low_rank:
            return columns
        if axis == -1:
            return columns @ self.modes
        return (columns.movedim(axis, -1) @ self.modes).movedim(-1, axis)

    def _sizes(self, columns: Tensor) -> Tensor:
        """Shape (k, m): the magnitudes that `_nodal` sums, given those (k, r) of its argument."""
        if not self.is_low_rank:
            return columns
        parts = node_parts(*self.modes.shape[::-1])
        # Doubled, as this further sum rounds too.
        return torch.cat([2 * columns @ self.modes[:, nodes].abs() for nodes in parts], 1)

    def _output(self, value: Tensor) -> Tensor:
        value = self._nodal(value)
        if self._logged:
            logs = self.signs.abs()
            value = (1 - logs) * value + self.signs * (logs * value).exp()
        return value.clamp(*self.limits)

    def shares(self, u: Tensor) -> Tensor:
        """Shape (b, patches): the say of each patch at each point, adding up to 1."""
        weights = ramps(self._off_centre(u).abs())
        return weights / weights.sum(1, keepdim=True)

    def share_range(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """The least and the most of `shares` over each box."""
        first, last = self._off_centre(boxes.low), self._off_centre(boxes.high)
        least = ramps(torch.maximum(-first, last))
        most = ramps(torch.maximum(first, -last).clamp(min=0))
        lows = least / (least + most.sum(1, keepdim=True) - most)
        highs = most / (most + least.sum(1, keepdim=True) - least)
        return lows.nan_to_num(0).clamp(0, 1), highs.nan_to_num(0).clamp(0, 1)

    def band(self, boxes: Boxes) -> Band:
        band = self._sum_band(boxes)
        if self._logged:
            band = _exponential(band, boxes, self.signs)
        (floor, ceiling), swing = self.limits, boxes.swing(band.slope)
        low = band.low.clamp(floor - swing, ceiling - swing)
        return Band(low, band.high.clamp(floor + swing, ceiling + swing), band.slope)

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        constants = self._sum_lipschitz(lengths, box)
        if not self._logged:
            return constants
        band = self._sum_band(box)
        largest = (band.high + box.swing(band.slope))[0].exp() * (1 + 1e-9)
        return torch.where(self.signs != 0, largest * constants, constants)

    def _sum_band(self, boxes: Boxes) -> Band:
        shares, (least, most) = self.shares(boxes.centre), self.share_range(boxes)
        own = [(p, rows, self._band(p, boxes[rows])) for p, rows in _users(most)]
        slope = boxes.low.new_zeros(len(boxes), self.limits.shape[1], boxes.low.shape[1])
        for p, rows, band in own:
            slope[rows] += shares[rows, p, None, None] * band.slope
        own = [(p, rows, band.tilted(slope[rows], boxes[rows])) for p, rows, band in own]

        def top(sign: int) -> Tensor:
            """The most of Σ share_p·end_p: at most the largest end, and near its central value."""
            ends = [(p, rows, band.high if sign > 0 else -band.low) for p, rows, band in own]
            central, drift = slope.new_zeros(2, *slope.shape[:2])
            hull = central - torch.inf
            for p, rows, end in ends:
                central[rows] += shares[rows, p, None] * end
                hull[rows] = torch.maximum(hull[rows], end)
            for p, rows, end in ends:
                gap = end - central[rows]
                drift[rows] += gap * torch.where(gap > 0, most[rows, p, None], least[rows, p, None])
            return torch.minimum(hull, central + drift) + ROUNDING * (central.abs() + hull.abs())

        return Band(-top(-1), top(1), slope)

    def _sum_lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        stretch = torch.linalg.matrix_norm(self.metrics / lengths[:, None], 2)
        steepest = self._norms() * (stretch / (2 * self.orders - 1).sqrt())[:, None]
        sides, centres = self.high - self.low, (self.low + self.high) / 2
        half = (0.5 + OVERLAP) * sides
        # A patch that has a say on a face of the cube has it all the way out from there.
        first = torch.where(centres - half > 0, centres - half, box.low.clamp(max=0))
        last = torch.where(centres + half < 1, centres + half, box.high.clamp(min=1))
        for p in np.flatnonzero(self._trended).tolist():
            slopes = self._nodal_trend(p).steepest(first[p], last[p])
            steepest[p] += reduce(torch.hypot, slopes / lengths[:, None])
        if len(steepest) == 1:
            return steepest[0] * (1 + 1e-9)
        # ∇g = Σ share_p ∇g_p + Σ (g_p − g) ∇w_p / Σ w, and Σ w is at least 2^−d.
        beyond = torch.maximum(-box.low, box.high - 1).clamp(min=0)
        swing = steepest * ((half + beyond) * lengths).norm(dim=1, keepdim=True)
        middle = torch.cat([self._value(p, centre[None]) for p, centre in enumerate(centres)])
        middle = self._nodal(middle)
        apart = (middle + swing).amax(0) - (middle - swing).amin(0)
        rates = (0.75 / OVERLAP / (sides * lengths)).norm(dim=1)
        together = max(
            rates[((centres - centre).abs() < half + own).all(1)].sum()
            for centre, own in zip(centres, half, strict=True)
        )
        return (steepest.amax(0) + 2 ** len(lengths) * together * apart) * (1 + 1e-9)

    def _off_centre(self, u: Tensor) -> Tensor:
        return (u.clamp(0, 1)[:, None] - (self.low + self.high) / 2) / (self.high - self.low)

    def _placed(self, p: int, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Points and the patch's sites in its metric, and the distances between them."""
        z, sites = ((x - self.low[p]) @ self.metrics[p] for x in (u, self.sites[self._rows[p]]))
        return z, sites, torch.cdist(z, sites, compute_mode="donot_use_mm_for_euclid_dist")

    def _value(self, p: int, u: Tensor) -> Tensor:
        value = self._kernel_sum(p, self._placed(p, u)[2])
        return value + self._trend(p).value(u) if self._trended[p] else value

    def _kernel_sum(self, p: int, r: Tensor) -> Tensor:
        return self.offsets[p] + matern(r, self._orders[p]) @ self.weights[self._rows[p]]

    def _trend(self, p: int) -> Fitted:
        return Fitted(self.trends[p], self.spans[p])

    def _nodal_trend(self, p: int) -> Fitted:
        return Fitted(self._nodal(self.trends[p]), self.spans[p])

    def _norms(self) -> Tensor:
        """Shape (patches, m): at least the norm of each sum of kernels in its kernel's space."""
        if not len(self.norms):
            norms = []
            for p, rows in enumerate(self._rows):
                gram = matern(self._placed(p, self.sites[rows])[2], self._orders[p])
                own, parts = self.weights[rows], node_parts(self.limits.shape[1], len(gram))
                weights = (own @ self.modes[:, j] if self.is_low_rank else own[:, j] for j in parts)
                # Multiplying out the modes moves the weights by less than the slop, in sum.
                moved = self.slop[p] * self.is_low_rank
                norms.append(torch.cat([_norm(gram, part) for part in weights]) + moved)
            self.norms = torch.stack(norms)
        return self.norms

    def _band(self, p: int, boxes: Boxes) -> Band:
        """The tangent of g_p, with a remainder from its norm."""
        order, metric, weights = self._orders[p], self.metrics[p], self.weights[self._rows[p]]
        z, sites, r = self._placed(p, boxes.centre)
        pull = matern_rate(r, order)
        slope = torch.stack(
            [(pull * (sites[:, j] - z[:, j, None])) @ weights for j in range(len(metric))], -1
        )
        reach = ((boxes.half @ (metric @ metric.T).abs()) * boxes.half).sum(1, keepdim=True).sqrt()
        if order == 1:
            remainder = 4 / 3 * reach**1.5
        else:  # half the root of the kernel's fourth derivative at 0, times reach²
            remainder = (0.75 / (2 * order - 1) / (2 * order - 3)) ** 0.5 * reach**2
        width = self._norms()[p] * remainder
        if order > 2 and weights.numel() * len(metric) ** 2 <= _MOMENTS:
            # One more term of the Taylor series leaves far less to the norm, which is large. The
            # factor is the root of the kernel's sixth derivative at 0, over 3!.
            factor = (15 / (2 * order - 1) / (2 * order - 3) / (2 * order - 5)) ** 0.5 / 6
            hessian = self._nodal(self._hessian(p, z, sites, r), 1).abs()
            bend = torch.einsum("bmjk,bj,bk->bm", hessian, boxes.half, boxes.half) / 2
            size = z.norm(dim=1, keepdim=True) + sites.norm(dim=1).max() + 1
            rounding = self.slop[p] * (size * boxes.half @ metric.norm(dim=1)[:, None]) ** 2
            width = torch.minimum(width, bend + rounding + self._norms()[p] * factor * reach**3)
        width = width + self.slop[p] * (2 + reach)
        band = Band.around(
            self._nodal(self._kernel_sum(p, r)), self._nodal(slope @ metric.T, 1), width
        )
        if not self._trended[p]:
            return band
        trend = self._nodal_trend(p).band(boxes)
        if self.is_low_rank:  # `forward` sums the trend of each mode first, and rounds otherwise
            extra = self._sizes(self._trend(p).rounding(boxes))
            trend = Band(trend.low - extra, trend.high + extra, trend.slope)
        return Band(band.low + trend.low, band.high + trend.high, band.slope + trend.slope)

    def _hessian(self, p: int, z: Tensor, sites: Tensor, r: Tensor) -> Tensor:
        """Of g_p in unit coordinates, shape (b, m, d, d), at points as `_placed` gives them."""
        order, metric, weights = self._orders[p], self.metrics[p], self.weights[self._rows[p]]
        bend = matern_rate(r, order - 1) / (2 * order - 1)
        at, sites = (z @ metric.T)[:, None], sites @ metric.T
        # Σ bend·weight·(at − site)(at − site)ᵀ, multiplied out so that sums run over sites once.
        first = weights[:, :, None] * sites[:, None]
        second = torch.tensordot(bend, first[..., None] * sites[:, None, None], 1)
        half = ((bend @ weights)[..., None] * at / 2 - torch.tensordot(bend, first, 1))[..., None]
        cross = half * at[:, :, None]
        pull = matern_rate(r, order) @ weights
        return second + cross + cross.mT - pull[..., None, None] * (metric @ metric.T)


def _norm(gram: Tensor, weights: Tensor) -> Tensor:
    """Shape (m,): at least the root of wᵀ gram w, for each column of the weights."""
    size = weights.abs().amax(0).clamp(min=1e-300)  # or squares underflow
    weights = weights / size
    rounding = (len(gram) + 64) * 2.0**-52 * weights.abs().sum(0) ** 2
    return size * ((weights * (gram @ weights)).sum(0).abs() + rounding).sqrt()


def _exponential(band: Band, boxes: Boxes, signs: Tensor) -> Band:
    """A band of sign·exp(v), given one of v. Outputs whose sign is 0 keep theirs."""
    swing, least, most = boxes.swing(band.slope), band.low.exp(), band.high.exp()
    rate = ((band.low + band.high) / 2).exp().nan_to_num(0).clamp(max=1e150)
    # For |t| ≤ swing, 1 + t ≤ exp(t) ≤ t + exp(swing) − swing. Both planes then take one slope.
    low = least - (rate - least).abs() * swing
    high = most * (swing.exp() - swing) + (most - rate).abs() * swing
    high = high.nan_to_num(np.inf, np.inf)
    slop = ROUNDING * high * (1 + band.high.abs())
    low, high = (low - slop).nan_to_num(-np.inf, -np.inf, -np.inf), high + slop
    return Band(
        torch.where(signs > 0, low, torch.where(signs < 0, -high, band.low)),
        torch.where(signs > 0, high, torch.where(signs < 0, -low, band.high)),
        band.slope * torch.where(signs != 0, signs * rate, 1)[..., None],
    )


def _users(shares: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each patch that has a say anywhere, with the rows where it has."""
    patches, rows = (shares.T > 0).nonzero().T
    patches, counts = patches.unique_consecutive(return_counts=True)
    return zip(patches.tolist(), rows.split(counts.tolist()), strict=True)
