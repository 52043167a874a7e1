"""The strategy under stated assumptions: run a design, bound by search, and fill the holes left."""

from collections import defaultdict
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays import Array
from ..assumptions.base import Corridor
from ..assumptions.coverage import check_covers
from ..assumptions.half_width import CorridorObjective, HalfWidth
from ..certificates.certificate import Certificate
from ..designs.base import Requirement
from ..designs.forecast import Forecast, forecast_design
from ..designs.grid_refinement import grid_of, off_planes, refined_grid
from ..geometry.picking import untried
from ..goals.base import Goal
from ..region import Region
from ..samples import Samples
from ..search.leaves import Leaves
from ..search.refinement import Excuse, Refinement, modest_cells
from ..stopping import Standing
from ..study import Study
from ..surrogates.guard import Guarded
from ..surrogates.model import Model
from .base import Request, Strategy
from .holes import HoleFiller
from .planner import Planner
from .resolution import check_inputs_resolve, resolving_corridor
from .staged import StagedPlanner
from .trainer import AIM, HOPELESS, Trainer

_QUICK_WORK = 2_000_000  # floats of work for a loose bound between rounds
_FEWEST = 64  # samples under which such a bound tells nothing
_GROWTH = 1.5  # the samples grow at least so much between two of them
_PROVABLE = 6  # inputs up to which a proof that has not ended in seconds may still end


class Certified(Strategy):
    """A guard's bound does not depend on its model, which is then trained only at the end."""

    corridor: Corridor  # on the samples that were last fitted
    search: Refinement  # for where the goal is still open on them

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        check_covers(study.corridor(study.no_samples()))
        self.surrogate = study.surrogate or Guarded()
        self.model_counts = study.goal.about_model and not self.surrogate.guarded
        self.trainer = Trainer(study, rng, self.surrogate.bare())
        self.planner, self.filler = Planner(study, rng), HoleFiller(study, rng)
        self.stages: dict[int, StagedPlanner] = defaultdict(partial(StagedPlanner, study, rng))
        self.leaves: Leaves | None = None  # boxes whose bounds still hold, from the last round
        self.peaks = np.empty((0, study.domain.d))  # where the objective was highest in them
        self.part = 0  # the first part of the goal that is still open
        self.spent = False  # whether the last search for holes ran out of work
        self._due: float = _FEWEST  # the samples at which a review next takes a loose bound
        self._trouble: str | None = None
        self._holes: tuple[Array, Array] | None = None

    def fit(self, samples: Samples) -> None:
        self.corridor, before = resolving_corridor(self.study, samples), self.trainer.model
        # Taken away meanwhile, or an interruption would leave them to a new model.
        leaves, self.leaves = self.leaves, None
        if self.model_counts:
            self._trouble = self.trainer.fit(self.corridor)
        # A guard, an answer and `verify` must find the boxes again from the last runs alone.
        if self.trainer.model is before and self.corridor.nested:
            self.leaves = leaves

    def bound(self, samples: Samples) -> Standing:
        error, cells = self._error(self.corridor), self.study.method.max_cells
        parts, earlier = self.parts(self.corridor), self.part
        if not cells and parts[0][1].width > _PROVABLE:
            cells = modest_cells(error)
            if self.spent:  # the old boxes have used the whole budget
                self.leaves = None
        for self.part, (goal, region) in enumerate(parts):
            leaves = self.leaves if len(parts) == 1 or self.part == earlier == 0 else None
            self.search, self._holes = goal.search(error, region, leaves, cells), None
            if leaves and self.search.objective.prover:  # its boxes are too large to tell where
                self.search.scout(self.peaks)
            # If the goal is plainly open, a design may follow, and that needs no holes. Where the
            # corridor is not exact, a point may look open inside a box that is settled.
            plainly = self.search.missed and (error.exact or self.search.objective is error)
            if not (met := not plainly and not len(self.holes()[0])):
                break
        self.last_bound = np.inf  # under other goals, the error is bounded only at the end
        if self.search.objective is error:
            known = self.search.top  # of this search, or of the last round's
            # A corridor that jumps needs a bound on these very runs, to tell a stall by.
            searched = self._holes is not None or (known < np.inf and not self.corridor.jumps)
            self.last_bound = known if searched else _quick_bound(error)
        return Standing(self.last_bound, met, None if met else self._trouble or self._too_thin())

    def parts(self, corridor: Corridor) -> list[tuple[Goal, Region]]:
        return self.study.goal.parts(corridor)

    def query(self, samples: Samples, request: Request) -> Array:
        study, points = self.study, self._choose(samples, request)
        if study.inputs.is_box:
            return points
        # Whatever chose them, no run is made outside the region, or twice at the same levels.
        points = points[study.region.contains(points)]
        return points[untried(points, np.vstack([study.runs(samples), request.failed]))]

    def _choose(self, samples: Samples, request: Request) -> Array:
        study = self.study
        if self.trainer.on_trial:
            return self.trainer.trial_points(samples, len(request.pending))
        corridor = self.corridor if len(samples) else resolving_corridor(study, samples)
        region, absolute = self.parts(corridor)[self.part][1], study.goal.error_limit(samples)
        if not len(samples):
            check_inputs_resolve(study.inputs, self.forecast(samples))
        elif (
            absolute is not None
            and corridor.jumps
            and np.isinf(corridor.lipschitz(corridor.lengths)).any()
        ):
            # With no finite slope bound f itself may jump, and then no design ever ends.
            share = self.last_bound / study.tolerance(samples).max()
            if not len(request.failed) and self.filler.stalled(share, len(samples)):
                return samples.u[:0]
        if not request.worst_first and (points := self.lay_out(corridor, request)) is not None:
            return points
        if absolute is None and (grid := grid_of(corridor)) and not study.mesh:
            holes = self.holes() if len(samples) else None
            return refined_grid(grid, holes, np.vstack([request.pending, request.failed]))
        if not (self.spent and region.width > _PROVABLE):
            points = self.filler.points(samples, request, self.holes, corridor.aspect)
            return off_planes(corridor, points, self.rng)
        # The search saw only a part of the domain, and each one is dear. So a round doubles the
        # runs, and those that it found no hole for are spread evenly.
        count = max(request.wanted, len(study.runs(samples)) - len(request.pending))
        request = replace(request, wanted=count)
        worst = self.filler.points(samples, request, self.holes, corridor.aspect)
        spread = study.region.spread(count if len(worst) else 0, self.rng)
        return np.vstack([worst, spread])[: request.batch_size or count]

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        study, limit = self.study, self.study.goal.error_limit(samples)
        if not self.model_counts:
            self.trainer.catch_up(samples)
        trained, search = self.trainer.model, self.search
        if limit is None:  # the goal's search was of something else than the error
            error = (self.surrogate if self.surrogate.guarded else trained).error(self.corridor)  # type: ignore[union-attr]
            search = Refinement(error, max_cells=study.method.max_cells or modest_cells(error))
        found = search.tighten(study.method.rtol)
        epsilon = found.bounds
        # If runs are missing from only a part, a guard still holds the rest to the target. The
        # price is that the model gives way to the corridor's centre in that part.
        missed = limit is not None and self.corridor.exact and (epsilon > limit).any()
        if limit is not None and missed and search.objective.is_seldom_over(limit, 0.5):
            epsilon = np.minimum(epsilon, limit)
        model = self.surrogate.finished(
            trained,
            study.assumptions,
            self.corridor,
            epsilon,
            found,
            study.goal.error_share(samples),
        )
        found = model.own_finding(samples, study.assumptions) or found
        return model, Certificate.of(found, study.method.name, samples, study.assumptions)

    def forecast(self, samples: Samples) -> Forecast:
        corridor, planner = (
            self.study.corridor(samples),
            copy(self.planner),
        )  # asking changes nothing
        if (need := self.requirement(corridor)) is None:
            return Forecast(None)
        if need.room is not None:
            return copy(self.stages[self.part]).forecast(corridor, need)
        return forecast_design(corridor, planner.informed(corridor, need))

    def review(self, samples: Samples) -> float | None:
        corridor = resolving_corridor(self.study, samples)
        ready = len(samples) >= self._due and (self.surrogate.guarded or self.trainer.trained)
        if not ready or self.study.goal.error_limit(samples) is None:
            return None
        self._due = _GROWTH * len(samples)
        return _quick_bound(self._error(corridor))

    def resume(self, model: Model) -> None:
        self.trainer.resume(model)

    def requirement(self, corridor: Corridor) -> Requirement | None:
        """What a design must achieve; None for a goal whose holes are only filled worst first."""
        samples, (goal, region) = corridor.samples, self.parts(corridor)[self.part]
        margin, left = goal.tolerance(samples) - samples.noise, np.ones(1)
        if self.model_counts:
            left = 1 - np.clip(np.ceil(100 * self.trainer.misfit / margin) / 100, AIM, HOPELESS)
        need = Requirement(margin * left, guarded=goal.about_model and not self.model_counts)
        if goal.error_limit(samples) is not None:
            return need
        if goal.room(samples.y[:0], samples) is None:
            return None

        def room(values: Array) -> Array:
            sides = np.array(goal.room(values, samples))
            return np.hstack(np.maximum((sides - samples.noise) * left, need.tolerance))

        return replace(need, room=room, merit=partial(goal.merit, samples=samples), region=region)

    def lay_out(self, corridor: Corridor, request: Request) -> Array | None:
        """The next part of a design, or None if it is time to fill holes."""
        if (need := self.requirement(corridor)) is None:
            return None
        if need.room is None:
            return self.planner.lay_out(corridor, need, request)
        return self.stages[self.part].next_points(corridor, need, request)

    def holes(self, excused: Excuse | None = None) -> tuple[Array, Array]:
        """Points (k, d) where the goal may be open, each with the share of its tolerance used."""
        if self._holes is None or excused:
            self._holes = self.search.find_holes(excused)
            self.leaves, self.spent = self.search.leaves, self.search.spent
            self.peaks = self.search.peaks
        return self._holes

    def _too_thin(self) -> str | None:
        if self._holes is None or (place := self.search.out_of_reach()) is None:
            return None
        domain = self.corridor.samples.domain
        return (
            f"Near {domain.describe(domain.from_unit(place[None])[0])}, the region is too thin to "
            "put a run in, and is not proven empty. Everywhere else the goal is met. Change where "
            "so that it leaves that part out, or gives it some width."
        )

    def _error(self, corridor: Corridor) -> CorridorObjective:
        model = self.trainer.model
        return model.error(corridor) if self.model_counts and model else HalfWidth(corridor)


def _quick_bound(error: CorridorObjective) -> float:
    """A loose bound, for a small and fixed amount of work."""
    cells = min(max(_QUICK_WORK // error.footprint, 64), modest_cells(error) // 20 + 1)
    return float(Refinement(error, max_cells=cells).tighten(rtol=0.25).bounds.max())
