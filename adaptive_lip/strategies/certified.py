"""The strategy under stated assumptions: plan, bound by refinement, and mend what is left."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace

import numpy as np
from numpy.random import default_rng

from ..arrays import Array, Mask, brief
from ..assumptions.base import Corridor, Goal
from ..certificates.certificate import Certificate
from ..designs.forecast import Forecast, forecast_design
from ..geometry.picking import beside_failures, doomed, sobol
from ..samples import Samples
from ..search.objective import Error, HalfWidth, ModelError
from ..search.refinement import Leaves, Refinement, modest_cells
from ..study import Study
from ..surrogates.base import Surrogate, Training
from ..surrogates.guard import Guarded, Held
from ..surrogates.lookup import Model, frozen_for
from .base import Request, Standing, Strategy
from .planner import Planner
from .resolution import check_inputs_resolve, check_outputs_resolve

Excuse = Callable[[Array], Mask]

# Residuals at the samples, as shares of the target less the noise.
AIM = 0.03  # what training is asked for
REFIT = 0.08  # above this it is asked again: misfit costs about (1 − share)^−d in calls
HOPELESS = 0.8
_TRIES = 3
_SPREAD = 256  # points that tell how much of the domain is over the target
TRIAL = 50  # samples for each input, before a model that can be trained is given up on
_GLIMPSE = 2_000_000
_PROVABLE = 6  # inputs up to which a proof that has not ended in seconds may still end
_GLANCE = 64  # samples under which a bound between rounds tells nothing


class Certifying(Strategy):
    """What certifying a guarded and a bare model have in common.

    Attributes:
        model: the bare model, if there is one.
    """

    guarded: bool
    model: Model | None
    corridor: Corridor  # on the samples that were last assessed

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        self.planner = Planner(study, rng)
        self.trained = 0  # the samples that the model was last fitted to; -1 if from a store
        self.spent = False  # whether the last search for holes ran out of work
        self.misfit: Array | float = 0.0
        self.leaves: Leaves | None = None
        self._holes: tuple[Array, Array] | None = None
        self._best = (np.inf, 0, 0)  # the least worst error so far, its samples, rounds since

    def propose(self, samples: Samples, request: Request) -> Array:
        corridor = self.corridor if len(samples) else self.study.corridor(samples)
        if not len(samples):
            check_outputs_resolve(corridor, self.study.targets(samples))
            check_inputs_resolve(self.study.inputs, self.forecast(samples))
        # With no finite slope bound f itself may jump, and then no design ever ends.
        may_jump = corridor.jumps and np.isinf(corridor.lipschitz(corridor.lengths)).any()
        endless = may_jump and len(samples) and not len(request.failed)
        if endless and self._stalled(self.standing.bound / self.study.target.max(), len(samples)):
            return samples.u[:0]
        points = None if request.mending else self.lay_out(corridor, request)
        if points is not None:
            return points
        runs, d = self.study.runs(samples), self.study.inputs.d
        if not len(runs):
            return sobol(max(request.wanted, request.batch_size or 2 * d + 1), d, self.rng)
        aspect = self.aspect(corridor)[:d]
        nearby = runs, request.failed, aspect
        holes, errors = self.holes(beside_failures(*nearby) if len(request.failed) else None)
        holes = holes[:, :d]
        hopeful = ~doomed(holes, *nearby)
        over = hopeful & (errors > 1)
        if over.any():  # the others may need no run at all
            hopeful = over
        if self._stalled(errors[hopeful].max(initial=0), len(runs)):
            return holes[:0]
        if not (self.spent and d > _PROVABLE and hopeful.any()):
            return self.planner.mend(runs, aspect, holes[hopeful], errors[hopeful], request)
        # The search saw only a part of the domain, and each one is dear. So a round doubles the
        # runs, and those that it found no hole for are spread evenly.
        count = max(request.wanted, len(runs) - len(request.pending))
        request = replace(request, wanted=count)
        worst = self.planner.mend(runs, aspect, holes[hopeful], errors[hopeful], request)
        return np.vstack([worst, sobol(count, d, self.rng)])[: request.batch_size or count]

    def aspect(self, corridor: Corridor) -> Array:
        """The metric in which runs are spaced."""
        return corridor.aspect

    def lay_out(self, corridor: Corridor, request: Request) -> Array | None:
        return self.planner.lay_out(corridor, self.goal(corridor.samples), request)

    def forecast(self, samples: Samples) -> Forecast:
        corridor = self.study.corridor(samples)
        planner = copy(self.planner)  # asking must not change the run
        return forecast_design(corridor, planner.informed(corridor, self.goal(samples)))

    def resume(self, model: Model) -> None:
        if type(model) is type(self.model):
            self.model, self.trained = model, -1

    def margin(self, samples: Samples) -> Array:
        return self.study.targets(samples) - samples.noise

    def goal(self, samples: Samples) -> Goal:
        margin = self.margin(samples)
        if self.guarded:
            return Goal(margin, guarded=True)
        share = np.clip(np.ceil(100 * self.misfit / margin) / 100, AIM, HOPELESS)
        return Goal(margin * (1 - share), guarded=False)

    def checked(self, samples: Samples) -> Corridor:
        """The corridor, unless the samples refute it or show the target to be out of reach."""
        corridor = self.study.corridor(samples)
        corridor.check()
        check_outputs_resolve(corridor, self.study.targets(samples))
        return corridor

    @abstractmethod
    def error(self, corridor: Corridor) -> Error:
        """The quantity that this strategy brings under the target."""

    def glance(self, samples: Samples) -> float | None:
        corridor = self.checked(samples)
        ready = len(samples) >= _GLANCE and (self.guarded or self.trained)
        return self.glimpse(self.error(corridor)) if ready else None

    def bound(self, corridor: Corridor) -> Standing:
        error, target = self.error(corridor), self.study.targets(corridor.samples)
        cells = self.study.method.max_cells
        if not cells and self.study.domain.d > _PROVABLE:
            cells = modest_cells(error)
            if self.spent:  # the old cells have used the whole budget
                self.leaves = None
        self.refinement = Refinement(error, target, self.leaves, cells)
        self._holes = None
        if (self.refinement.attained > self.refinement.unit).any():
            self.standing = Standing(self.glimpse(error))  # a design may follow, and needs no holes
        else:
            met = not len(self.holes()[0])
            self.standing = Standing(float(self.refinement.leaves.top.max()), met)
        return self.standing

    def holes(self, excused: Excuse | None = None) -> tuple[Array, Array]:
        if self._holes is None or excused:
            self._holes = self.refinement.find_holes(excused)
            self.leaves, self.spent = self.refinement.leaves, self.refinement.spent
        return self._holes

    def glimpse(self, error: Error) -> float:
        """A loose bound, for a small and fixed amount of work."""
        cells = max(_GLIMPSE // error.footprint, 64)
        cells = min(cells, modest_cells(error) // 20 + 1)
        return float(Refinement(error, max_cells=cells).tighten(rtol=0.25).bounds.max())

    def train(self, samples: Samples) -> None:
        """Fit a copy, so that a result already handed out keeps its model."""
        assert self.model is not None
        tolerance = AIM * self.margin(samples) + samples.noise
        self.model = deepcopy(self.model) if isinstance(self.model, Surrogate) else copy(self.model)
        study, warm = self.study, self.trained != 0
        self.model.train(
            Training(samples, study.assumptions, tolerance, warm, study.compute, self.rng)
        )
        self.trained = len(samples)

    def residuals(self, samples: Samples) -> Array:
        """Shape (m,): the largest residual that the noise does not explain."""
        assert self.model is not None
        if not self.trained:
            return np.full(samples.y.shape[1], np.inf)
        function = frozen_for(self.model, samples, self.study.compute)
        values = self.study.compute.map(function, samples.u, function.forward_footprint)
        residuals = np.nan_to_num(np.abs(values - samples.y), nan=np.inf, posinf=np.inf)
        return np.maximum(residuals.max(0) - samples.noise, 0)

    def _stalled(self, worst: float, n: int) -> bool:
        """Whether many rounds, which multiplied the samples, left the worst error as it was."""
        best, then, rounds = self._best
        self._best = (worst, n, 0) if worst < 0.95 * best or not then else (best, then, rounds + 1)
        return rounds >= 5 and n > 8 * then + 100 * self.study.domain.d


class GuardedModel(Certifying):
    """The bound is the corridor's half-width, so the model is trained only at the end."""

    guarded = True

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        self.guard = study.surrogate if isinstance(study.surrogate, Held) else Guarded()
        self.model = self.guard.bare()

    def assess(self, samples: Samples) -> Standing:
        self.corridor = corridor = self.checked(samples)
        if not corridor.nested:  # the guard must find again the boxes that certified it
            self.leaves = None
        return self.bound(corridor)

    def error(self, corridor: Corridor) -> Error:
        return HalfWidth(corridor)

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        study = self.study
        stale = self.model is not None and self.trained != len(samples)
        if stale and (self.residuals(samples) > REFIT * self.margin(samples)).any():
            self.train(samples)
        found = self.refinement.tighten(study.method.rtol)
        epsilon, target = found.bounds, study.targets(samples)
        # If runs are missing from only a part, the rest is still held to the target. The price is
        # that the model gives way to the corridor's centre in that part.
        if self.corridor.exact and (epsilon > target).any():
            error, points = self.refinement.error, sobol(_SPREAD, samples.domain.d, default_rng(0))
            if (study.compute.map(error.at, points, error.footprint) > target).any(1).mean() < 0.5:
                epsilon = np.minimum(epsilon, target)
        guard = copy(self.guard).hold(self.model, study.assumptions, self.corridor, epsilon, found)
        assert guard.finding_ is not None
        return guard, Certificate.of(guard.finding_, study.method.name, samples, study.assumptions)


class BareModel(Certifying):
    """The model is certified as it is, so it is trained before samples are paid for its misfit."""

    guarded = False
    model: Model

    def __init__(self, study: Study, rng: np.random.Generator, model: Model) -> None:
        super().__init__(study, rng)
        self.model = model
        self._settled_for: Array | float = 0.0  # the misfit that training last ended with
        self.on_trial = False  # whether it misses so few samples that more may yet mend it

    def assess(self, samples: Samples) -> Standing:
        self.corridor = corridor = self.checked(samples)
        trouble = self.fit(samples)
        standing = self.bound(corridor)
        return standing if standing.met else replace(standing, trouble=trouble)

    def error(self, corridor: Corridor) -> Error:
        return ModelError(corridor, frozen_for(self.model, corridor.samples, self.study.compute))

    def propose(self, samples: Samples, request: Request) -> Array:
        """A model that picks its own size may need more samples before it fits any of them."""
        if not self.on_trial:
            return super().propose(samples, request)
        count = max(len(self.study.runs(samples)) - len(request.pending), 0)
        return sobol(count, self.study.inputs.d, self.rng)

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        found = self.refinement.tighten(self.study.method.rtol)
        return self.model, Certificate.of(found, "refine", samples, self.study.assumptions)

    def fit(self, samples: Samples) -> str | None:
        """Train if the misfit calls for it. Returns what is wrong if it stays too large."""
        margin = self.margin(samples)
        self.misfit = self.residuals(samples)
        allowed = np.minimum(
            np.maximum(REFIT * margin, 1.25 * self._settled_for), HOPELESS * margin
        )
        for _ in range(_TRIES):
            if (self.misfit <= allowed).all():
                break
            self.leaves = None  # first, or an interruption would leave them to a new model
            self.train(samples)
            before, self.misfit = self.misfit, self.residuals(samples)
            self._settled_for, allowed = self.misfit, HOPELESS * margin
            if (self.misfit > 0.8 * before).all():  # training is getting nowhere
                break
        error = self.error(self.corridor)
        # Noise counts here too: where the corridor is as wide as the noise, g must stay near y.
        floor = self.study.compute.map(error.at, samples.u, error.footprint).max(0)
        fits = (floor <= np.maximum(samples.noise + HOPELESS * margin, 2 * samples.noise)).all()
        early = isinstance(self.model, Surrogate) and len(samples) < TRIAL * samples.domain.d
        self.on_trial = early and not fits
        if fits or early:
            return None
        return (
            f"Even at the samples, {self.model!r} may be off by {brief(floor)}, against a target "
            f"of {brief(self.study.target)}, and more runs cannot mend that. Use surrogate='auto' "
            "or Guarded(...), a model with more capacity, or a looser target."
        )
