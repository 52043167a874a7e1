"""Where to sample under `AxisCurvature`: the tensor grid of fewest new points.

A gap h along axis j costs c_j·h²/8, where c_j is half the range of the limits for (U − L)/2, and
how far f's own curvature is from them for U − f and f − L. The outermost planes stand τ·h inside
the faces. Extrapolating to the face costs c_j·τ(1 + τ)·h²/2, and multiplies the errors of the axes
filled before it by 1 + 2τ, so τ is chosen to make the face no worse than the middle of a gap.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index, Mask
from ..assumptions.second_order.axis_curvature import AxisCorridor
from ..assumptions.second_order.axis_grid import SAME_PLANE
from ..region import Region
from .base import Design, Requirement
from .curvature import MARGIN
from .edges import near_region, share_within

_PROBES = 512  # points at which the forecast's curvature is measured
_CORNERS = 16  # of a cell around each probe, at which to look for the region's edge
_BEND_MARGIN = 1.05  # a factor on that curvature, since the probes miss the very sharpest place
_STRAIGHT = 0.05  # an axis whose whole length costs under this share needs only its two faces
_SAME_NODE = 1e-5  # a sample within this share of a gap from a node counts as that node
_GAPS = 240  # sizes of gap that are tried along each axis
_STATES = 400  # partial grids kept from one axis to the next
_OUTPUTS = 8  # with more kinds of output than this, each axis takes the worst of them
_INSET_INPUTS = 6  # with more, the nodes that insets add on the faces far outnumber the runs
_MOST_NODES = 1e7  # along one axis, for the samples in hand to be matched against them
# Points that stand in for a failed node, in gaps from it: one close by, or else a pair around it.
_SUBSTITUTES = ((1e-3,), (-0.04, 0.04))


@dataclass(frozen=True, eq=False)
class Axis:
    """The nodes that one axis could have: those `kept`, with more between and around them.

    The outermost nodes stand `inset` gaps inside the faces. A whole number has `levels`, on which
    the nodes lie, and between which nothing needs bounding.
    """

    kept: Array
    inset: float
    levels: float = 0

    def layouts(self, gaps: Array) -> tuple[Array, Array]:
        """For each largest gap allowed, the number of nodes and the largest gap that results."""
        if self.levels:
            counts, steps = np.array([self._whole_steps(gap)[1:] for gap in gaps]).T
            # Between nodes s levels apart, k(s − k) is at most ⌊s²/4⌋.
            return counts, 2 * np.sqrt(steps**2 // 4) / (self.levels - 1)
        if not len(self.kept):
            counts = np.ceil(1 / gaps + 1 - 2 * self.inset).clip(2)
            return counts, 1 / (counts - 1 + 2 * self.inset)
        inner, outer = self._parts(gaps)
        ends = np.where(outer > 0, self._margins / (outer + self.inset).clip(1e-300), 0)
        widest = np.maximum((np.diff(self.kept) / inner).max(1), ends.max(1))
        return inner.sum(1) + outer.sum(1) + 1, widest

    def nodes(self, gap: float) -> Array:
        if self.levels:
            ends, _, step = self._whole_steps(gap)
            counts = np.ceil(np.diff(ends) / step).cumsum()
            ranks = np.interp(np.arange(counts[-1] + 1), [0, *counts], ends)
            return np.floor(ranks + 0.5) / (self.levels - 1)
        if not len(self.kept):
            (count,), (step,) = self.layouts(np.array([gap]))
            return np.linspace(self.inset * step, 1 - self.inset * step, int(count))
        (inner,), (outer,) = (parts.astype(int) for parts in self._parts(np.array([gap])))
        kept, reach = self.kept, self._margins * outer / (outer + self.inset).clip(1e-300)
        stops = [kept[0] - reach[0], *kept, kept[-1] + reach[1]]
        runs = zip(stops, stops[1:], [outer[0], *inner, outer[1]], strict=False)
        return np.hstack([*(np.linspace(*run, endpoint=False) for run in runs), stops[-1]])

    def _whole_steps(self, gap: float) -> tuple[Array, float, float]:
        """In levels: the nodes that others go between, how many there are in all, and the step."""
        last = self.levels - 1
        step = np.clip(np.floor(gap * last), 1, last)
        # The gaps can come out shorter than the step, and the inset allows for that.
        inset = np.floor(self.inset * (step - 1) * (1 - step / last))
        stops = (
            np.union1d(np.round(self.kept * last), [0, last])
            if len(self.kept)
            else np.array([inset, last - inset])
        )
        parts = np.ceil(np.diff(stops) / step)
        return stops, parts.sum() + 1, np.ceil(np.diff(stops) / parts).max()

    @property
    def _margins(self) -> Array:
        return np.array([self.kept[0], 1 - self.kept[-1]])

    def _parts(self, gaps: Array) -> tuple[Array, Array]:
        """Into how many parts each kept gap is cut, and how many nodes are added at each end."""
        inner = np.ceil(np.diff(self.kept) / gaps[:, None] - 1e-9).clip(1)
        adjacent = (np.diff(self.kept) / inner)[:, [0, -1]]
        outer = np.ceil(self._margins / gaps[:, None] - self.inset).clip(1)
        return inner, np.where(self._margins <= self.inset * adjacent + 1e-12, 0, outer)


@dataclass(frozen=True, eq=False)
class Plan:
    """A grid: for each axis, the largest gap allowed and the number of nodes."""

    axes: list[Axis]
    gaps: Array
    counts: Array

    @property
    def nodes(self) -> list[Array]:
        return [axis.nodes(gap) for axis, gap in zip(self.axes, self.gaps, strict=True)]

    def missing(self, u: Array) -> float:
        """How many of its points are not among `u`."""
        known = len(u) and self.counts.max() < _MOST_NODES
        return prod(self.counts.tolist()) - (len(_places(self.nodes, u)) if known else 0)


def lay_out(corridor: AxisCorridor, need: Requirement) -> Design | None:
    """The cheaper of a new grid and a refinement of the one in hand; None if that will do."""
    samples, d = corridor.samples, corridor.d
    costs = _bends(corridor, need) / (8 * need.tolerance[:, None])
    noise = samples.noise / need.tolerance * (1 if need.guarded else 2)
    rows = np.unique(np.column_stack([costs, noise]), axis=0)
    rows = rows if len(rows) <= _OUTPUTS else rows.max(0, keepdims=True)
    costs, noise = rows[:, :-1], rows[:, -1]
    starts, region = [[np.empty(0)] * d], samples.region
    whole = not region.limited.any()
    if len(samples) and whole:
        full = [max(axis.count.max() / 2, 2 ** (d - 1)) for axis in corridor.planes]
        kept = [a.places[a.count >= least] for a, least in zip(corridor.planes, full, strict=True)]
        starts += [kept] * (min(map(len, kept)) > 1)
    plans = []
    shares = (1.0, 0.5, 0.0) if noise.any() else (1.0, 0.0)
    for share in shares if d <= _INSET_INPUTS and whole else (0.0,):
        insets, gain = _insets(corridor.order, costs.max(0), share)
        if (budget := MARGIN - (gain - 1) * noise).min() > 0:
            for kept in starts:
                plans.append(
                    _cheapest(list(map(Axis, kept, insets, region.levels)), costs / budget[:, None])
                )
    missing = [plan.missing(samples.u) for plan in plans]
    if not min(missing):
        return None
    plan = plans[np.argmin(missing)]
    if not whole:
        return _inside(plan, region)

    def points() -> Array:
        nodes = plan.nodes
        index = coarse_to_fine(nodes, costs.max(0))
        u = np.column_stack([axis[k] for axis, k in zip(nodes, index.T, strict=True)])
        flat = np.ravel_multi_index(tuple(index.T), tuple(map(len, nodes)))
        fresh = ~np.isin(flat, _places(nodes, samples.u))
        failed = fresh & np.isin(flat, _places(nodes, need.failed))
        if not failed.any():
            return u[fresh]
        along = [j for j in corridor.order if not region.levels[j]][-1:]
        instead = [
            point
            for j in along
            for point in _substitutes(nodes, index[failed], j, samples.u, need.failed)
        ]
        return np.vstack([*instead, u[fresh & ~failed]])

    wants_values = not need.guarded and need.forecast is None and bool(plan.counts.max() > 2)
    return Design(len(samples) + min(missing), plan.counts, points, True, wants_values)


def _inside(plan: Plan, region: Region) -> Design:
    """The grid's points in the region. Cells that the edge cuts are left to other assumptions."""
    probes, steps = region.probes(_PROBES), 1 / (plan.counts - 1)
    steps[plan.counts == region.levels] = 0
    corners = probes[:, None] + steps * np.random.default_rng(0).choice(
        [-0.5, 0.5], (_CORNERS, region.d)
    )
    held = region.contains(region.snapped(corners.clip(0, 1).reshape(-1, region.d)))

    def points() -> Array:
        u = near_region(plan.nodes, region, np.zeros(region.d))
        return u[region.contains(u)]

    calls = max(prod(plan.counts.tolist()) * share_within(region, steps, -1), 1)
    return Design(
        calls, plan.counts, points, uncovered=1 - held.reshape(len(probes), -1).all(1).mean()
    )


def _bends(corridor: AxisCorridor, need: Requirement) -> Array:
    """The c_j of the formula above for each output, shape (m, d)."""
    low, high = corridor.limits
    if need.guarded or need.forecast is None:
        return (high - low) / (2 if need.guarded else 1)
    d, f, bends = corridor.d, need.forecast, np.empty_like(low)
    probes = (1.2 * corridor.samples.region.probes(_PROBES) - 0.1).clip(0, 1)  # some on the faces
    steps = np.sqrt(8 * need.tolerance[:, None] / d / (high - low).clip(1e-300)).min(0)
    for j, step in enumerate(np.diag(steps.clip(1e-5, 0.5))):
        u = probes.clip(step, 1 - step)
        second = (f(u - step) - 2 * f(u) + f(u + step)) / step[j] ** 2
        bends[:, j] = np.maximum(second.max(0) - low[:, j], high[:, j] - second.min(0))
    return np.fmin(_BEND_MARGIN * bends, high - low)


def _insets(order: list[int], costs: Array, share: float) -> tuple[Array, float]:
    """τ for each axis, and the factor by which they multiply the noise."""
    insets, gain = np.zeros(len(order)), 1.0
    for j in reversed(order):
        if costs[j] > _STRAIGHT:
            insets[j] = share * (np.sqrt(1 + 1 / gain) - 1) / 2
            gain *= 1 + 2 * insets[j]
    return insets, gain


def _cheapest(axes: list[Axis], costs: Array) -> Plan:
    """The fewest nodes with Σ_j costs_j·gap_j² ≤ 1 in each row, by dynamic programming."""
    sizes, errors = np.zeros(1), np.zeros((1, len(costs)))
    gaps, counts = np.empty((1, 0)), np.empty((1, 0))
    for axis, cost in zip(axes, costs.T, strict=True):
        widest = 1 / np.sqrt(max(cost.max(), 0.99))
        tried = widest * np.geomspace(1, 1 / np.sqrt(20 * len(axes)), _GAPS)
        count, gap = axis.layouts(tried)
        count, last = np.unique(count[::-1], return_index=True)
        gap, tried = gap[::-1][last], tried[::-1][last]
        sizes = (sizes[:, None] + np.log(count)).ravel()
        errors = (errors[:, None] + gap[:, None] ** 2 * cost).reshape(len(sizes), -1)
        order = np.lexsort([errors.max(1), sizes])
        worst = errors[order].max(1)
        keep = order[(worst <= 1) & (worst == np.minimum.accumulate(worst))]
        keep = keep[np.unique(np.linspace(0, len(keep) - 1, _STATES).astype(int))]
        sizes, errors, (state, option) = sizes[keep], errors[keep], np.divmod(keep, len(count))
        gaps = np.column_stack([gaps[state], tried[option]])
        counts = np.column_stack([counts[state], count[option]])
    return Plan(axes, gaps[0], counts[0])


def _places(nodes: list[Array], u: Array | None) -> Index:
    """The flat indices of the grid's points that are among `u`."""
    if u is None:
        return np.empty(0, np.intp)
    index = [np.searchsorted((x[1:] + x[:-1]) / 2, at) for x, at in zip(nodes, u.T, strict=True)]
    # A domain far from the origin rounds each node, and rounds it the same way in every point.
    near = [
        abs(x[k] - at) <= max(_SAME_NODE * np.diff(x).min(), SAME_PLANE)
        for x, k, at in zip(nodes, index, u.T, strict=True)
    ]
    on = np.all(near, axis=0)
    strides = np.cumprod([1, *(len(x) for x in nodes[:0:-1])])[::-1]
    return np.unique(strides @ np.array(index)[:, on])


def coarse_to_fine(nodes: list[Array], costs: Array) -> Index:
    """Every point's indices, a plane at a time, each plane halving the costliest gap left."""
    urgencies = []
    for x, cost in zip(nodes, costs, strict=True):
        urgency, ends = np.full(len(x), np.inf), np.array([0, len(x) - 1])
        while len(ends) < len(x):
            wide = np.diff(ends) > 1
            a, b = ends[:-1][wide], ends[1:][wide]
            urgency[(a + b) // 2] = (cost + 1e-300) * (x[b] - x[a]) ** 2
            ends = np.union1d(ends, (a + b) // 2)
        urgencies.append(urgency)
    ranks = (-np.hstack(urgencies)).argsort(kind="stable").argsort()
    shape = [len(x) for x in nodes]
    index = np.indices(shape).reshape(len(shape), -1).T
    return index[np.lexsort(np.sort(ranks[index + np.cumsum([0, *shape[:-1]])], axis=1).T)]


def _substitutes(
    nodes: list[Array], lost: Index, j: int, sampled: Array, failed: Array | None
) -> list[Array]:
    """Points on the line along axis j through each failed node, unless its neighbours failed."""

    def among(points: Array, others: Array | None) -> Mask:
        return KDTree(others).query(points)[0] < _SAME_NODE * np.diff(nodes[j]).min()

    alone = KDTree(lost).query(lost, [2], p=1)[0][:, 0] > 1
    substitutes = []
    for index in lost[alone]:
        node = np.array([x[k] for x, k in zip(nodes, index, strict=True)])
        gap = nodes[j][index[j] + (1 if index[j] == 0 else -1)] - node[j]
        for shares in _SUBSTITUTES:
            points = node + np.outer(shares, gap * np.eye(len(nodes))[j])
            points = points[(points[:, j] >= 0) & (points[:, j] <= 1)]
            if not among(points, failed).any():
                substitutes.append(points[~among(points, sampled)])
                break
    return substitutes
