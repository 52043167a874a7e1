"""Designs for a tolerance that depends on f: a pilot, the best value, then the rest in stages."""

from dataclasses import replace
from math import ceil

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..assumptions.base import Corridor
from ..designs.base import Requirement
from ..designs.forecast import Forecast
from ..designs.lookup import design_for
from ..designs.pilot_fit import PilotFit, fit_pilot
from ..geometry.picking import among_failures, evenly_ordered, untried
from ..region import Region
from ..samples import Samples
from ..study import Study
from .base import Request

_PILOT = 6  # runs for each input that varies, and as many again, before the first fit
_GROWTH = 1.6  # a stage multiplies the runs by this
_LAST = 0.6  # once this share of a design has been run, the last stage runs all the rest
_GOOD_FIT = 0.05  # so does the stage after a fit that missed by under this share of the room
_STEADY = 0.1  # if its layout is within this share of the size of the one before
_OVERRUN = 1.05  # times a finished design: with more runs than this, it is laid out again
_TESTS = 8  # runs, at least, that such a fit must have been tested on
_CLIMBS = 4  # rounds in a row, at most, that run where the fit is best
_WORTH = 0.02  # tolerances: the least gain in the best value that a run is spent on
_STARTS, _TRIES, _STEPS = 8, 8, 24  # of the search for the best place on the fit


class StagedPlanner:
    """Every stage is laid out for the final spacing, from a fit to all the runs before it."""

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        self.study, self.rng = study, rng
        self.fit: PilotFit | None = None
        self.staged: PilotFit | None = None  # the fit that the last stage was laid out by
        self.climbs, self.done = 0, False
        self.total = 0  # the runs that the last layout came to

    def next_points(self, corridor: Corridor, need: Requirement, request: Request) -> Array | None:
        """The next stage, or None if it is time to fill holes."""
        region, pending = need.region or corridor.samples.region, request.pending
        samples, pilot = _inside(corridor.samples, region), _pilot_size(region)
        planned = design_for(corridor, need) is not None
        known = len(samples) + len(pending)
        # If the holes that a design left take many runs, its fit had missed something.
        self.done &= known < _OVERRUN * self.total + pilot
        if self.done or (not planned and known):
            return None
        if known < pilot and len(request.failed) < 4 * pilot:
            points = region.spread(max(pilot - known, min(request.wanted, 4 * pilot)), self.rng)
            # Whole numbers alone may have too few values for a pilot.
            points = points[untried(points, np.vstack([samples.u, pending, request.failed]))]
            return points if len(points) else None
        if len(samples) < pilot // 2:
            return pending[:0] if len(pending) else None
        trusted = self._miss(samples, need) < _GOOD_FIT
        need = replace(self._informed(corridor, need, refit=True), rng=self.rng)
        assert need.forecast is not None
        tried = np.vstack([samples.u, pending, request.failed])
        if self.climbs < _CLIMBS and len(peaks := self._peaks(need, region, samples, tried)):
            self.climbs += 1
            if request.wanted <= len(peaks):  # with workers to spare, a stage goes beside them
                return peaks[: request.wanted]
        else:
            self.climbs, peaks = 0, pending[:0]
        if len(expected := np.vstack([pending, peaks])):  # plan as if they had returned as forecast
            corridor = self.study.corridor(corridor.samples.plus(expected, need.forecast(expected)))

        def layout(draft: bool) -> Array:
            design = design_for(corridor, replace(need, draft=draft))
            points = design.points() if design else pending[:0]
            points = points[untried(points, tried)]
            return points[~among_failures(points, samples.u, request.failed, corridor.aspect)]

        points = layout(draft=True)
        self.staged = self.fit
        total, before = known + len(points), self.total
        trusted &= not len(peaks) and abs(total - before) < _STEADY * total
        self.total, self.done = total, trusted or known >= _LAST * total
        if self.done and len(points):
            points = min(points, layout(draft=False), key=lambda found: len(found) or np.inf)
        stage = len(points) if self.done else max(int((_GROWTH - 1) * known), request.wanted)
        points = np.vstack([peaks, evenly_ordered(points, corridor.aspect, self.rng)[:stage]])
        return points if len(points) else None

    def forecast(self, corridor: Corridor, need: Requirement) -> Forecast:
        region = need.region or corridor.samples.region
        early = len(_inside(corridor.samples, region)) < _pilot_size(region)
        if early or design_for(corridor, need) is None:
            return Forecast(None)
        design = design_for(corridor, self._informed(corridor, need))
        assert design is not None
        along = zip(self.study.domain.free_names, design.per_axis.tolist(), strict=True)
        return Forecast(ceil(design.calls), per_input=dict(along))

    def _informed(self, corridor: Corridor, need: Requirement, refit: bool = False) -> Requirement:
        samples = _inside(corridor.samples, need.region or corridor.samples.region)
        if self.fit is None or (refit and self.fit.samples != len(samples)):
            self.fit = fit_pilot(self.study.corridor(samples), need.tolerance, need.room)
        return replace(need, forecast=self.fit.values)

    def _miss(self, samples: Samples, need: Requirement) -> float:
        """How far off the last stage's fit was at the runs since, as a share of their room."""
        fit = self.staged
        if fit is None or need.room is None or len(samples) < fit.samples + _TESTS:
            return np.inf
        new = samples.take(slice(fit.samples, None))
        errors = np.tile(np.abs(fit.values(new.u) - new.y) - new.noise, 2) / need.room(new.y)
        return float(np.quantile(errors.max(1), 0.9))

    def _peaks(self, need: Requirement, region: Region, samples: Samples, tried: Array) -> Array:
        """Where the fit promises a better value than any run has, best first."""
        merit, forecast = need.merit, need.forecast
        assert merit is not None and forecast is not None
        if merit(samples.y) is None:
            return tried[:0]
        points = np.vstack([samples.u, region.probes(512)])
        gains = np.asarray(merit(forecast(points)))
        points = points[np.argsort(-gains)[:_STARTS]]
        for step in 0.1 * 0.7 ** np.arange(_STEPS):
            moves = step * self.rng.normal(size=(_TRIES, *points.shape))
            tries = points + np.vstack([0 * moves[:1], moves])
            tries = region.nearest(tries.reshape(-1, region.d)).reshape(tries.shape)
            gains = np.asarray(merit(forecast(tries.reshape(-1, region.d)))).reshape(len(tries), -1)
            points, gains = tries[gains.argmax(0), range(len(points))], gains.max(0)
        chosen = tried[:0]
        for point in points[np.argsort(-gains)][: np.count_nonzero(gains > _WORTH)]:
            apart = KDTree(np.vstack([tried, chosen])).query(point)[0]
            chosen = np.vstack([chosen, point]) if apart > 1e-4 else chosen
        return chosen


def _pilot_size(region: Region) -> int:
    return _PILOT * (1 + region.width)


def _inside(samples: Samples, region: Region) -> Samples:
    return samples.take(((samples.u >= region.low) & (samples.u <= region.high)).all(1))
