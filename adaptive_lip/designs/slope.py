"""Designs under a slope bound: a lattice, or an optimised layout where the values help."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Array, steady
from ..assumptions.first_order.cones import Cones
from ..geometry.picking import untried
from ..region import sobol
from .base import Design, Ground, Requirement
from .edges import EDGE_LAYER, near_region, onto_edge, share_within
from .lattice import Lattice, covering_lattice
from .layout import CoverProblem, cover, probes_for
from .monotone import monotone_design

_MARGIN = 1.002  # a lattice is this much finer than it must be, so that its bound is quick to prove
_TIE = 1e-7  # of a step: how far a lattice that just barely fails is stretched
_FEW = 24  # calls under which no layout gains on a lattice
_OUTPUTS = 4  # beyond so many, some output is flat nearly everywhere and the values do not help
_GAINS = {1: 3, 2: 6, np.inf: 2}  # by norm, the inputs up to which a layout tends to beat a lattice
_PROBES = 2e6  # the most that a layout may use
_TRUST = 0.99  # the forecast is flattened by this factor, which errs on the safe side
_WORTH = 0.95  # of a lattice's calls: a layout leaves some holes, so it must save this much
_MOVED, _APART = 0.7, 0.4  # covering radii: see `onto_edge`
_UNGUARDED = 1.3  # times as many samples hold each side of the corridor as hold its half-width


def lay_out(cones: Cones, need: Requirement) -> Design | None:
    if cones.edge_trouble:
        return None
    if not cones.bounded:
        return monotone_design(cones, need, 1.0 * np.isinf(cones.up) - np.isinf(cones.down))
    return _Designer(cones, need).design()


class _Designer:
    """Works in a box of `sides`, where an output may change by its tolerance over a unit step."""

    def __init__(self, cones: Cones, need: Requirement) -> None:
        samples = cones.samples
        self.samples, self.need, self.cones, domain = samples, need, cones, samples.domain
        self.d, self.regional = domain.d, cones.table.windows.size > 1
        self.tolerance = np.maximum(need.tolerance - 4 * cones.allowance, need.tolerance / 4)
        self.region = region = samples.region
        self.probes = region.probes(512)
        constants = cones.table.over(self.probes, self.probes)
        self.typical = float(np.mean(constants**self.d)) ** (1 / self.d)
        sides = (cones.up * cones.factor[:, None] / self.tolerance[:, None]).max(0) * max(
            self.typical, 1e-300
        )
        self.exact_sides = np.clip(sides, 1e-6, 1e12)
        self.sides = steady(self.exact_sides)
        # Points are rounded to physical units, which moves them this far along a side.
        moved = np.spacing(np.maximum(abs(domain.low), abs(domain.high)))[domain.free]
        self.blur = min(float(self.sides @ (moved / (domain.high - domain.low)[domain.free])), 0.5)
        reach = (1 - self.blur) / _MARGIN / (1 if need.guarded else _UNGUARDED ** (1 / self.d))
        self.radii = steady(self.sides / reach)  # the sides, in covering radii
        self.lattice = covering_lattice(tuple(self.radii), cones.norm, tuple(region.levels))
        self.size = max(self.lattice.size * share_within(region, self.radii, EDGE_LAYER), 1)
        self.informative = len(need.tolerance) <= _OUTPUTS

    def design(self) -> Design:
        calls, per_axis = self.size, self.lattice.per_axis
        outputs = len(self.tolerance) if self.informative else 1
        movable = calls > _FEW and probes_for(calls * self.saving, self.d, outputs) <= _PROBES
        gains = self.informative and (self.d <= _GAINS[self.cones.norm] or not self.need.guarded)
        if movable and (self.regional or gains):
            expected = calls * self.saving
            points = self.spread if self.need.forecast is None else self.laid_out
            return Design(
                expected, per_axis * self.saving ** (1 / self.d), points, wants_values=True
            )
        if self.regional:  # no lattice fits, so the worst places are sampled first
            return Design(1.5 * calls, per_axis, lambda: np.empty((0, self.d)))
        size, points = self.plain()
        return Design(size, per_axis, points, wants_values=self.tied is not None)

    def plain(self) -> tuple[float, Callable[[], Array]]:
        """The lattice to use, and its size."""
        if (tied := self.tied) is None or not self.monotone:
            return self.size, self.fitted
        inset = np.minimum((1 - _TIE - self.blur) / self.exact_sides, 0.5 / tied.steps)
        return tied.size, lambda: tied.points(inset)

    def fitted(self) -> Array:
        """The lattice's points in the region, with those that cover its edge moved onto it."""
        points = np.vstack(
            [near_region(g, self.region, 1 / self.radii) for g in self.lattice.grids()]
        )
        return onto_edge(points, self.region, self.radii, _MOVED, _APART, inner_first=True)

    @cached_property
    def tied(self) -> Lattice | None:
        """In the max norm, the grid that round numbers often make just barely too coarse.

        Its ends can be moved out very slightly. The tiny gaps that this opens between its cells are
        closed by any difference between neighbours' values, so it serves a strictly monotone f.
        """
        if self.cones.norm != np.inf or self.regional or not self.need.guarded:
            return None
        if not self.samples.domain.is_box:
            return None
        sides = self.exact_sides
        steps = np.maximum(np.ceil(sides / 2 * (1 - _TIE)), 1 + (sides > 2 - 4 * _TIE))
        smaller = (steps < self.lattice.steps).any()
        return replace(self.lattice, steps=steps) if smaller else None

    @property
    def monotone(self) -> bool:
        if self.need.forecast is None:
            return True  # for the pilot
        slopes = self.problem.slopes(self.probes[:64] * self.sides)[1]
        return bool(((slopes > 100 * _TIE).all(0) | (slopes < -100 * _TIE).all(0)).all())

    @cached_property
    def saving(self) -> float:
        """The calls of a layout over those of a lattice, from the volume that one sample covers."""
        if self.need.forecast is None or not self.informative:
            return 1.0
        points = self.probes * self.sides
        steep = self.problem.steepness(points, points)
        slopes = self.problem.slopes(points)[1] / np.maximum(steep, 1e-12)[:, None, None]
        if self.cones.norm == 1:
            density = np.clip(1 - slopes**2, 0.05, 1).prod(-1) * 1.35 ** (self.d - 1)
        else:
            used = np.linalg.norm(slopes, 2 if self.cones.norm == 2 else 1, axis=-1)
            density = np.clip(1 - used**2, 0.05, 1) ** ((self.d + 1) / 2)
        return min(float(np.average(density.max(1), weights=steep**self.d + 1e-300)), 1.0)

    @cached_property
    def problem(self) -> CoverProblem:
        cones, forecast, guarded = self.cones, self.need.forecast, self.need.guarded

        trend, scale = steady(cones.trend.T), steady((_TRUST if guarded else 1) / self.tolerance)

        def values(points: Array) -> Array:
            assert forecast is not None
            u = points / self.sides
            return (forecast(u) - u @ trend) * scale

        table = cones.table._replace(windows=cones.table.windows / max(self.typical, 1e-300))
        return CoverProblem(self.sides, cones.norm, table, values, guarded, Ground.of(self.region))

    def spread(self) -> Array:
        """Points for a pilot: the lattice's own, or else as dense as the regional constant asks."""
        if not self.regional:
            return self.plain()[1]()
        count, rng = int(self.size), self.need.rng
        points = sobol(2 ** min(count.bit_length() + 4, 20), self.d + 1, rng)
        u = np.ascontiguousarray(points[:, 1:])
        u = u if self.samples.domain.is_box else self.region.spread(len(u), rng)
        density = (self.cones.table.over(u, u) / self.typical) ** self.d
        return u[points[:, 0] < density * count / len(u)]

    def laid_out(self) -> Array:
        problem, fixed = self.problem, steady(self.samples.u)
        if not self.informative:
            problem = replace(problem, values=lambda z: 0 * z[:, :1], guarded=True)
        if self.regional:
            most, otherwise = 4 * self.size + len(fixed), np.empty((0, self.d))
        else:
            otherwise = self.plain()[1]()
            to_run = untried(otherwise, self.samples.u).sum()
            most = len(fixed) + to_run * (_WORTH if problem.guarded else 4)
        points = cover(problem, fixed * self.sides, self.need.rng, most)
        return otherwise if points is None else self.region.nearest(points / self.sides)
