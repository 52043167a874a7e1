"""The estimating strategy for any goal: the bar need be small only where the answer hangs on it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ...arrays import Array, Plain
from ...assumptions.combined import corridor_of
from ...estimation import exploration, extremes
from ...estimation.allowance import Allowance
from ...estimation.atlas import fewest_runs
from ...estimation.estimate import SLACK, Estimate
from ...estimation.evidence import Surveyed
from ...estimation.goal_atlas import GoalAtlas
from ...estimation.parts import row_parts
from ...estimation.support import Doubt
from ...goals.evidence import Share
from ...samples import Samples
from ...study import Study
from ...surrogates.clamped import stated_limits
from ..base import Request
from . import diagnosis, picks, surprises
from .strategy import Estimating

# The highest bar that will do, as a share of the room. What is left is the answer's margin. Beside
# the best run, where bars are dearest to lower, little is left.
_AIM, _CLIMBING_AIM = 0.8, 0.95
_CLAIM = 0.6  # of the aim: the least that is claimed, however low the bars are
_LOWER, _LEAST_AIM = 0.7, 0.2  # while the answer stays open, the aim falls by this factor, to this
_WORTH = 0.25  # tolerances: the least gain on the best run that a run is spent on
_FLANK = 0.03  # of the room: a smaller error does not reopen the fit, whatever its bar
_CLIMBS = 8  # the opening comes in about so many parts, each with a run where the fit is best
_AGAIN, _LAST_CHOICE = 3, 1500  # a logarithm is tried again as the runs triple, up to so many


class Answering(Estimating):
    """It weighs each bar against the goal's room, climbs for the best value, and probes rivals."""

    atlas: GoalAtlas

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        self.goal = study.goal
        if not self.goal.about_model:
            self.kept.aim = _CLIMBING_AIM if self.climbs else _AIM
        self._doubt: tuple[int, Doubt] | None = None  # and the atlas's size when it was found

    # Which points next.

    def _opening(self, samples: Samples, request: Request) -> Array:
        """One run may decide the goal, so the climb starts as soon as there is a fit."""
        if not self.climbs:
            return super()._opening(samples, request)
        have, peak, opening = len(samples) + len(request.pending), samples.u[:0], self.opening
        size, most = max(fewest_runs(self.d), have + request.wanted), self._opening_size(samples)
        if fewest_runs(self.d) <= len(samples) and have < most:
            peak = self._better_places(samples, request)[:1]
            size = have + max(request.wanted - len(peak), opening.most // _CLIMBS)
        return np.vstack([peak, opening.up_to(min(size, most), self.kept, samples, request)])

    def _refine(self, samples: Samples, request: Request, rng: np.random.Generator) -> Array:
        first = self._better_places(samples, request)
        if not (len(first) or len(request.pending)):  # with no room, even a low bar needs its run
            first = max(self.atlas.surveys, key=lambda survey: survey.values[0]).points[:1]
        self._over_target = np.vstack([self._over_target, first])
        points = super()._refine(samples, request, rng)
        # Few places may be open, and workers that would be idle take the next highest bars.
        idle = min(request.wanted, len(samples)) - len(points)
        request = replace(request, pending=np.vstack([request.pending, points]))
        spare = picks.highest_bars(self.atlas, samples, request, points[:0], idle, 0)
        return np.vstack([points, spare])

    def _probe(self, samples: Samples, request: Request) -> Array:
        self._over_target = np.vstack([self._over_target, self._better_places(samples, request)])
        return super()._probe(samples, request)

    def _first_probes(self, samples: Samples, most: int) -> Array:
        if not self.climbs:
            return super()._first_probes(samples, most)
        best = samples.u[self.atlas.heights(samples)[:, 0].argmax()]
        rivals = extremes.unvisited(self.atlas.summits(), samples.u, samples.domain)
        return np.vstack([rivals, self.atlas.along_inputs(best)])

    def _search(self, samples: Samples) -> Array:
        self.kept.searched = True
        heights = self.atlas.heights(samples) if self.climbs else None
        return extremes.places_to_try(self.atlas, samples, heights)

    def _better_places(self, samples: Samples, request: Request) -> Array:
        """The fit's summits that beat the best run, and can still be run."""
        points = extremes.unvisited(self.atlas.summits(_WORTH), request.pending, samples.domain)
        points = exploration.distinct(points, samples.u)
        return points[exploration.promising(points, samples.u, request.failed)]

    # What the new runs show.

    def _allowance(self, samples: Samples) -> Allowance:
        limits = stated_limits(self.study.assumptions, samples)
        return Allowance(self.goal, samples, samples.noise + self.kept.roughness, limits)

    def _new_atlas(self, samples: Samples, saved: Plain | None) -> GoalAtlas:
        if not saved:
            self.kept.chosen = len(samples)
            return GoalAtlas.of(self._allowance(samples))
        atlas = GoalAtlas(self._allowance(samples), saved["unit"], saved["noise"], saved["signs"])
        atlas.recall(saved, samples)
        return atlas

    def _learn(self, samples: Samples) -> None:
        """Start the fit afresh if its scale no longer suits, or a logarithm might now do better."""
        kept, n = self.kept, len(samples)
        grown = _AGAIN * kept.chosen <= n <= _LAST_CHOICE or kept.chosen < fewest_runs(self.d) <= n
        due = grown and self.goal.about_model and self.atlas.shares.max() > kept.aim
        if due or not self.atlas.suits(self._allowance(samples)):
            self._reopen_atlas(samples)
            kept.probes, kept.searched = 0, False
        else:
            super()._learn(samples)

    def _advance(self, samples: Samples) -> None:
        """While the fit promises a better run, one more probe is owed."""
        if len(exploration.distinct(self.atlas.summits(_WORTH)[:1], samples.u)):
            self.kept.probes = min(self.kept.probes, self._probes_needed(samples) - 1)
        self._move_on(samples)

    def _freeze(self, samples: Samples) -> None:
        """If the answer would then be settled. If not, run where it is most open."""
        kept, study, goal = self.kept, self.study, self.goal
        kept.audit_points = np.empty((0, self.d))
        model, certificate = self.conclude(samples)
        corridor = corridor_of(certificate.assumptions, samples, study.compute)
        evidence = Surveyed(certificate, lambda: corridor, lambda: model)
        error = evidence.error(goal.error_share(samples))
        share = Share(goal.share, error, samples.region, study.tolerance(samples))
        shares, worst = evidence.survey(share)
        if (shares > 1).any():
            kept.audit_points, kept.probes, self._over_target = None, 0, worst[None]
            kept.aim *= _LOWER
            if kept.aim < _LEAST_AIM:
                kept.trouble = diagnosis.unsettled(study, samples.domain.from_unit(worst[None])[0])

    def _strays(self, samples: Samples) -> bool:
        new, claim = samples.take(slice(self.atlas.size, None)), self._claim
        parts = (new.take(rows) for rows in row_parts(*new.y.shape))
        if any(self._exceeds(claim, samples, part) for part in parts):
            return True
        if not self.atlas.suits(self._allowance(samples)):
            return True
        return self.goal.about_model and surprises.refutes_bars(self.atlas, samples)

    def _exceeds(self, claim: Allowance, samples: Samples, new: Samples) -> bool:
        values = self._interpolated(samples, new.u)
        allowed = np.minimum(claim.widths(values), claim.room(values) / 2 + claim.noise)
        allowed = np.minimum(allowed, self.atlas.resolution + claim.noise)
        if not self.goal.about_model:  # far beyond its bar, a run may be on the flank of a peak
            bars = np.maximum(SLACK * self.atlas.bar(new.u) * self.atlas.unit, claim.tolerance)
            flank = np.maximum(bars, _FLANK * claim.room(values)) + claim.noise
            # Beside a jump it is as far off, but does not beat its neighbours.
            near = KDTree(samples.u[: self.atlas.size]).query(
                new.u, range(1, min(self.d + 2, self.atlas.size) + 1)
            )[1]
            around = samples.y[near]
            beats = np.array([new.y > around.max(1), new.y < around.min(1)])
            allowed = np.where(beats, np.minimum(allowed, flank), allowed)
        return bool((np.array([new.y - values, values - new.y]) > allowed).any())

    def _measure(self, samples: Samples) -> Callable[[Samples], tuple[Array, Array]]:
        """The interpolant's errors, unless the goal is about the model, and the room for each."""
        claim, model = self._claim, self.conclude(samples)[0] if self.goal.about_model else None

        def measure(runs: Samples) -> tuple[Array, Array]:
            values = model.predict(runs.X) if model else self._interpolated(samples, runs.u)
            above, below = claim.room(values := values.reshape(runs.y.shape)) + claim.noise
            return np.abs(runs.y - values), np.where(runs.y > values, above, below)

        return measure

    def _interpolated(self, samples: Samples, u: Array) -> Array:
        blend = self._settle(samples)[1].blend
        return self.study.compute.map(blend, u, blend.forward_footprint)

    def _target_near(self, samples: Samples, y: Array) -> Array:
        allowance = self._allowance(samples)
        room = allowance.room(y).min((0, 1), initial=1e100) + allowance.noise
        return np.maximum(room, allowance.tolerance)

    # The estimate.

    @property
    def _claim(self) -> Allowance:
        aim = self.kept.aim
        share = aim if self.goal.about_model else max(_CLAIM * aim, self.atlas.shares.max())
        return replace(self.atlas.allowance, share=float(share))

    def _stand_by(self, samples: Samples) -> tuple[Estimate, Doubt | None]:
        """The margins of unprobed bars, and within them what was probed for this goal."""
        if not self._doubt or self._doubt[0] != self.atlas.size or not self.frozen:
            self._doubt = self.atlas.size, self.doubt(samples)
        doubt, least = self._doubt[1], SLACK * self.study.tolerance(samples)
        estimate = self._estimate(samples).widened(doubt).up_to(least)
        if not self.frozen:
            return estimate, doubt
        note = diagnosis.checked(self.kept.probes)
        return estimate.within(self._claim, doubt, note), None
