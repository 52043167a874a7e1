"""From a corridor to the next points: a pilot, a design at the final spacing, then its holes."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..assumptions.base import Corridor
from ..assumptions.half_width import HalfWidth
from ..designs.base import Design, Requirement
from ..designs.lookup import design_for
from ..designs.pilot_fit import PilotFit, fit_pilot
from ..errors import InputError
from ..geometry.picking import among_failures, evenly_ordered, untried
from ..samples import Samples
from ..study import Study
from .base import Request

_DESIGNS = 2  # laid out for one requirement, at most; the holes that they leave are filled
_FEW_HOLES = 0.03  # the share of the domain that may be over the target
_PILOT = 0.03  # of a design's calls are run first, to forecast the values by
_LONGEST_PILOT = 0.1  # or this many, while the forecast is off by more than the tolerance
_GROWTH, _LAST_PART = 2, 0.7  # a part multiplies the runs so, up to this share of the design
_GOOD_FORECAST = 0.15  # an error, as a share of the tolerance, that a design can absorb
_LARGEST = 100_000  # calls; a larger design is laid out only if the budget can finish it
_SMALL = 64  # calls; a design this small is begun even if the budget cannot finish it
_OVER_BUDGET = 1.25  # a design this far over the budget is made coarser, so that it ends even


class Planner:
    """Chooses points for one study."""

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        self.study, self.rng, self.designs = study, rng, 0
        self.pilot_fit: PilotFit | None = None

    def informed(self, corridor: Corridor, need: Requirement) -> Requirement:
        """The requirement with a fit to the pilot runs, if its design has use for one."""
        design, samples = design_for(corridor, need), corridor.samples
        if design is None or not design.wants_values or len(samples) < _least_pilot(samples) // 2:
            return need
        if self.pilot_fit is None or len(samples) > 1.25 * self.pilot_fit.samples:
            self.pilot_fit = fit_pilot(corridor, need.tolerance)
        return replace(need, forecast=self.pilot_fit.values)

    def lay_out(self, corridor: Corridor, need: Requirement, request: Request) -> Array | None:
        """The next part of a design, or None if it is time to fill holes."""
        samples, pending = corridor.samples, len(request.pending)
        known, need = len(samples) + pending, replace(need, rng=self.rng, failed=request.failed)
        design, affordable = design_for(corridor, need), known + request.budget
        if design is None or self._done_with(design, corridor, need, pending):
            return None
        if design.wants_values:
            informed = self.informed(corridor, need)
            pilot = self._pilot(samples, known, min(design.calls, affordable))
            if informed.forecast is None or known < 0.9 * pilot:
                points = self._fresh(_within(design, corridor, need, affordable), corridor, request)
                return points[: max(pilot - known, request.wanted)] if len(points) else None
            need = informed
            if pending:  # plan as if they had returned as forecast
                expected = samples.plus(request.pending, informed.forecast(request.pending))
                corridor = self.study.corridor(expected)
            design = design_for(corridor, need) or design
        points = self._fresh(_within(design, corridor, need, affordable), corridor, request)
        # While the forecast is poor, only a part of the design is run, and the rest laid out anew.
        part = max(min(_GROWTH * known, int(_LAST_PART * (known + len(points)))) - known, 0)
        if self.pilot_fit and self.pilot_fit.miss > _GOOD_FORECAST and part > known / 3:
            return points[: max(part, request.wanted)]
        self.designs += 1
        # What an ordered design lacks may all be pending, and then scattered runs would be wasted.
        return points if len(points) or (design.ordered and pending) else None

    def _pilot(self, samples: Samples, known: int, calls: float) -> int:
        """How many of a design's calls to make before laying it out by their values."""
        pilot = max(_least_pilot(samples), min(_PILOT * calls, 100 * samples.domain.d))
        if self.pilot_fit and self.pilot_fit.miss > 1:
            pilot = max(pilot, min(_GROWTH * known, _LONGEST_PILOT * calls))
        return int(pilot)

    def _done_with(
        self, design: Design, corridor: Corridor, need: Requirement, pending: int
    ) -> bool:
        """Whether so little is left that filling holes beats another design."""
        samples = corridor.samples
        if design.ordered:
            return False
        if self.designs >= _DESIGNS or (self.designs and pending):
            return True
        if not self.designs and (self.pilot_fit or len(samples) < design.calls / 4):
            return False
        return HalfWidth(corridor).is_seldom_over(need.tolerance + samples.noise, _FEW_HOLES)

    def _fresh(self, design: Design | None, corridor: Corridor, request: Request) -> Array:
        """The design's points that are still worth running, in a good order."""
        good = corridor.samples.u
        if design is None:
            return good[:0]
        points = design.points()
        points = points[untried(points, np.vstack([good, request.pending, request.failed]))]
        points = points[~among_failures(points, good, request.failed, corridor.aspect)]
        return points if design.ordered else evenly_ordered(points, corridor.aspect, self.rng)


def _least_pilot(samples: Samples) -> int:
    return 8 * samples.domain.d + 8


def _within(design: Design, corridor: Corridor, need: Requirement, calls: float) -> Design | None:
    """The design, or the finest like it that can be finished in so many calls.

    If none can, it is one that is small enough to lay out and begin, or else None.
    """
    if design.calls <= _OVER_BUDGET * calls:
        return design
    fine, coarse = 0.0, 32.0  # doublings of the tolerance
    fitting, coarsest = None, design
    for _ in range(11):
        middle = (fine + coarse) / 2
        coarser = design_for(corridor, replace(need, tolerance=need.tolerance * 2**middle))
        if coarser and coarser.calls > calls:
            fine, coarsest = middle, coarser
        else:
            coarse, fitting = middle, coarser or fitting
    if fitting or np.isinf(design.calls):  # a design with no forecast goes a few runs at a time
        return fitting or design
    if not len(corridor.samples) and coarsest.calls > _SMALL:
        raise InputError(
            f"Under these assumptions the error has no bound before about {coarsest.calls:,.0f} "
            f"calls, and max_calls allows {calls:,.0f}. Raise it, or state Curvature, Lipschitz "
            "or Slopes, which need no grid."
        )
    return next((one for one in (design, coarsest) if one.calls <= _LARGEST), None)
