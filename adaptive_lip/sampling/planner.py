"""From a corridor to the next points: a pilot, a design at the final spacing, then mending."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..assumptions.base import Corridor, Design, Goal
from ..samples import Samples
from ..study import Study
from ..surrogates.base import Training
from ..surrogates.gp import GaussianProcess
from .picking import clear_of, doomed, evenly_ordered, sobol, untried, worst_first
from .strategy import Request

_DESIGNS = 2  # laid out for one goal, at most; what they leave is mended
_PILOT = 0.03  # of a design's calls are run first, to forecast the values by
_LONGEST_PILOT = 0.12
_GOOD_FORECAST = 0.15  # an error, as a share of the tolerance, that a design can absorb
_INDUCING = 400
_OVER_BUDGET = 1.25  # a design this far over the budget is made coarser, so that it ends even


class Planner:
    """Chooses points for one study."""

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        self.study, self.rng, self.designs = study, rng, 0
        self._fitted, self._miss = 0, np.inf

    def informed(self, corridor: Corridor, goal: Goal) -> Goal:
        """The goal with a forecast of f, if its design has use for one and there are values."""
        design, samples = corridor.design(goal), corridor.samples
        if design is None or not design.wants_values or len(samples) < _least_pilot(samples) // 2:
            return goal
        if len(samples) > 1.25 * self._fitted:
            held_out = np.arange(len(samples)) % 8 == 7
            seen, unseen = samples.take(~held_out), samples.take(held_out)
            tolerance = goal.tolerance * _GOOD_FORECAST / 8 + samples.noise
            training = Training(seen, None, tolerance, False, corridor.compute)
            self._forecaster = GaussianProcess(max_inducing=_INDUCING).train(training)
            self._fitted = len(samples)
            miss = np.abs(self._values(corridor, unseen.u) - unseen.y) - samples.noise
            self._miss = np.quantile((miss / goal.tolerance).max(1), 0.8) if len(unseen) else np.inf
        return replace(goal, forecast=lambda u: self._values(corridor, u), rng=self.rng)

    def lay_out(self, corridor: Corridor, goal: Goal, request: Request) -> Array | None:
        """The next part of a design, or None if it is time to mend."""
        samples, d = corridor.samples, corridor.samples.domain.d
        known = len(samples) + len(request.pending)
        goal = replace(goal, rng=self.rng, failed=request.failed)
        design = corridor.design(goal)
        if design is None or (self.designs >= _DESIGNS and not design.ordered):
            return None
        affordable = known + request.budget
        if design.wants_values and not self.designs:
            informed = self.informed(corridor, goal)
            calls = min(design.calls, affordable)
            least = max(_least_pilot(samples), min(_PILOT * calls, 100 * d))
            poor = self._miss > _GOOD_FORECAST and 2 * known <= _LONGEST_PILOT * calls
            if informed.forecast is None or known < least or poor:
                pilot = self._fresh(_within(design, corridor, goal, affordable), corridor, request)
                return pilot[: max(int(least) - known, known * poor, request.wanted)]
        if design.wants_values:
            goal = self.informed(corridor, goal)
            if goal.forecast and len(request.pending):  # plan as if they had returned as forecast
                expected = samples.plus(request.pending, goal.forecast(request.pending))
                corridor = self.study.corridor(expected)
            design = corridor.design(goal) or design
        if known > 0.95 * design.calls and self.designs and not design.ordered:
            return None
        self.designs += 1
        points = self._fresh(_within(design, corridor, goal, affordable), corridor, request)
        return points if len(points) else None

    def mend(self, corridor: Corridor, holes: Array, errors: Array, request: Request) -> Array:
        """Points in the worst of the places that are over the target."""
        samples, aspect = corridor.samples, corridor.aspect
        if not len(samples):
            count = max(request.wanted, request.batch_size or 2 * samples.domain.d + 1)
            return sobol(count, samples.domain.d, self.rng)
        chosen = worst_first(holes, errors, samples.u, request.pending, aspect, request.wanted)
        points = clear_of(holes[chosen], request.failed, samples.u, aspect, self.rng)
        points = points[untried(points, np.vstack([samples.u, request.failed]))]
        return points[: request.batch_size]

    def _fresh(self, design: Design, corridor: Corridor, request: Request) -> Array:
        """The design's points that are still worth running, in a good order."""
        points, good = design.points(), corridor.samples.u
        points = points[untried(points, np.vstack([good, request.pending, request.failed]))]
        points = points[~doomed(points, good, request.failed, corridor.aspect)]
        return points if design.ordered else evenly_ordered(points, corridor.aspect, self.rng)

    def _values(self, corridor: Corridor, u: Array) -> Array:
        function = self._forecaster.function_
        return corridor.compute.map(function, u, function.forward_footprint)


def _least_pilot(samples: Samples) -> int:
    return 8 * samples.domain.d + 8


def _within(design: Design, corridor: Corridor, goal: Goal, calls: float) -> Design:
    """The design, or the finest like it that can be finished in so many calls."""
    if design.calls <= _OVER_BUDGET * calls:
        return design
    for step in range(1, 400):
        coarser = corridor.design(replace(goal, tolerance=goal.tolerance * 1.04**step))
        if coarser is None:
            break
        design = coarser
        if design.calls <= calls:
            break
    return design
