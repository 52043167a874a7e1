"""Designs under a slope bound, for a goal whose tolerance depends on the value of f."""

import numpy as np

from ..arrays import Array
from ..assumptions.base import Corridor
from ..assumptions.coverage import parts_of
from ..assumptions.first_order.cones import Cones
from ..geometry.table import Table
from ..region import Region
from .base import Design, Ground, Requirement
from .edges import EDGE_LAYER, share_within
from .lattice import covering_lattice
from .layout import CoverProblem, cover, probes_for

_OUTPUTS = 8  # beyond so many, a layout is too slow to optimise
_INPUTS = 6  # and beyond so many that vary
_PROBES = 2e6  # the most that a layout may use
_POINTS = 8192  # at which the density of runs is summed
_TRUST = 0.99  # a guarded design's forecast is flattened by this, which errs on the safe side
_PATIENCE = 4  # times a draft's rounds go into a layout that is run whole
_MOST = 4  # times the expected calls: a layout that grows past this is given up


def lay_out(corridor: Corridor, need: Requirement) -> Design | None:
    """The cheapest layout that any slope bound allows. With no forecast yet, its calls are NaN."""
    region = need.region or corridor.samples.region
    free = region.low < region.high
    designs = [
        _Layout(part, need, region).design()
        for part in parts_of(corridor)
        if isinstance(part, Cones)
        and np.isfinite((part.up + part.down)[:, free]).all()
        and (free.all() or not part.raster)
    ]
    suits = len(need.tolerance) <= _OUTPUTS and 0 < free.sum() <= _INPUTS
    return min(designs, key=lambda design: design.calls) if designs and suits else None


class _Layout:
    """Works on the axes that vary, where a cone rises by the least room over a unit step."""

    def __init__(self, cones: Cones, need: Requirement, region: Region) -> None:
        self.cones, self.need, self.region, self.ground = cones, need, region, Ground.of(region)
        self.free = free = self.ground.free
        self.d, self.regional = int(free.sum()), cones.raster is not None
        low, high = cones.low[:, free], cones.high[:, free]
        self.trend, self.rates = (low + high) / 2, (high - low) / 2 * cones.factor[:, None]

    def design(self) -> Design:
        if self.need.forecast is None:
            return Design(np.nan, np.zeros(self.region.d), lambda: np.empty((0, self.region.d)))
        problem = self._problem()
        points = self.region.probes(_POINTS)[:, self.free] * problem.sides
        steep, room = problem.steepness(points, points), problem.rooms(points).min(1)
        density = (steep / room) ** self.d
        if self.need.guarded:  # cones lie close along a function that is nearly as steep as they
            slopes = problem.slopes(points)[1] / np.maximum(steep, 1e-12)[:, None, None]
            used = np.linalg.norm(slopes, {1: np.inf, 2: 2, np.inf: 1}[problem.norm], axis=-1)
            density *= np.clip(1 - used.min(1) ** 2, 0.05, 1) ** ((self.d + 1) / 2)
        sides = problem.sides * np.clip(density.mean(), 1e-300, 1e100) ** (1 / self.d)
        sides, levels = sides.clip(1e-6, 1e12), self.region.levels[self.free]
        lattice = covering_lattice(tuple(sides), problem.norm, tuple(levels))
        per_axis, radii = np.ones((2, self.region.d))
        per_axis[self.free], radii[self.free] = lattice.per_axis, sides
        size = max(lattice.size * share_within(self.region, radii, EDGE_LAYER), 1)

        def points_to_run() -> Array:
            u = self.cones.samples.u
            fixed = u[(u == self.region.low)[:, ~self.free].all(1)][:, self.free] * problem.sides
            quick = probes_for(size, self.d, len(self.rates)) <= _PROBES
            most = len(fixed) + _MOST * size + 50
            terms = self.need.rng, most, 1 if self.need.draft else _PATIENCE
            found = cover(problem, fixed, *terms) if quick and len(fixed) else None
            found = np.empty((0, self.d)) if found is None else found / problem.sides
            return self.region.nearest(self.ground.lifted(found))

        return Design(size, per_axis, points_to_run)

    def _problem(self) -> CoverProblem:
        need, forecast, room = self.need, self.need.forecast, self.need.room
        assert forecast is not None and room is not None
        table, typical = Table.constant(self.d), 1.0
        if self.regional:
            probes = self.region.probes(512)
            typical = max(float(np.median(self.cones.table.over(probes, probes))), 1e-300)
            table = self.cones.table._replace(windows=self.cones.table.windows / typical)
        # Outputs share one shape of cone: in each one's unit, the steepest of theirs. An output
        # with no limit anywhere takes a unit so large that it plays no part.
        asked = np.isfinite(room(self.cones.samples.y)).reshape(-1, len(self.rates)).any(0)
        sides = (self.rates / need.tolerance[:, None])[asked].max(0) * typical
        sides, unit = sides.clip(1e-6, 1e12), need.tolerance
        scale = asked * (_TRUST if need.guarded else 1) / unit

        def values(points: Array) -> Array:
            u = points / sides
            return (forecast(self.ground.lifted(u)) - u @ self.trend.T) * scale

        def rooms(points: Array) -> Array:
            # No cone needs more room than it can rise across the whole box.
            widest = 2 * sides.sum() * min(table.windows.max(), 1e6) + 1
            return np.minimum(
                room(forecast(self.ground.lifted(points / sides))) / np.tile(unit, 2), widest
            )

        return CoverProblem(sides, self.cones.norm, table, values, need.guarded, self.ground, rooms)
