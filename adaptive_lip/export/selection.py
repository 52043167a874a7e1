"""Which function is deployed for a result, and the bound that goes with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from ..arrays import ROUNDING, Array
from ..assumptions.base import Assumption, Corridor
from ..assumptions.half_width import CorridorObjective
from ..assumptions.multilinear import FieldCorridor
from ..certificates.certificate import Certificate
from ..certification import certify_samples
from ..compute import CPU, Compute, host
from ..domain import Domain
from ..errors import InputError
from ..estimation.estimate import METHOD as ESTIMATE
from ..estimation.evidence import learnt_in
from ..estimation.learnt import Learnt
from ..goals.evidence import Known
from ..program.base import Program
from ..search.refinement import Refinement, modest_cells
from ..study import Study
from ..surrogates.clamped import clamped, stated_range
from ..surrogates.compiled import disagreement, program_of, rounding
from ..surrogates.frozen import Frozen
from ..surrogates.guard import NO_SMOOTH_MODEL, GuardedSurrogate
from ..surrogates.model import Model, ModelError, trace_on
from ..surrogates.switched import switch
from .band_table import band_table
from .spline import StandIn, work_of
from .spline_fit import MOST_INPUTS, Fit, fitted_spline

_LOOSER = (
    1.05  # a table may raise the bound by this factor, within the target, to have fewer leaves
)
_GAP = 0.002  # of the allowed error: how near a spline stays to the model that it stands in for
_GAP_MARGIN = 2  # under an estimate the gap is probed, not proven, and so counts this many times
_SCREEN = 2048  # points at which a function must reach the goal, before a proof is tried
_FITTING = 1e9  # numbers that the model may work out for one grid of a spline: a second or two
# Inside a guard, a model that works out more numbers than this for a point gives way to a spline,
# which keeps within this share of the allowed error from it, but for this share of its points.
_HEAVY, _INNER_GAP, _INNER_MISSES = 1000, 0.05, 0.2
_SAVING = 3  # a spline is used if the model computes so many times more numbers for each point


@dataclass(frozen=True, eq=False)
class Selection:
    """A program from physical inputs, with what is known of it.

    Attributes:
        smooth: the program whose gradient goes with it.
        bounds: shape (m,), on |f − program|, rounding included.
        reaches: whether it reaches the goal wherever the result's own model does.
        reference: the torch code that it was traced from.
        rounding: shape (m,); how far the two may differ.
    """

    program: Program
    smooth: Program
    bounds: Array
    reaches: bool
    guarded: bool
    summary: str
    reference: Callable[[Array], Array]
    rounding: Array

    @classmethod
    def switched(cls, domain: Domain, parts: list["Selection | None"]) -> "Selection":
        """From one for each of `domain.slices()`, or None where no run has succeeded."""
        known = [part for part in parts if part is not None]
        bounds, whole = np.max([part.bounds for part in known], 0), len(known) == len(parts)

        def reference(X: Array) -> Array:
            values = np.full((len(X), len(bounds)), np.nan)
            for part, rows in zip(parts, domain.by_slice(domain.to_unit(X)), strict=True):
                if part is not None and len(rows):
                    values[rows] = part.reference(X[rows]).reshape(len(rows), -1)
            return values

        return cls(
            switch(domain, [part.program if part else None for part in parts]),
            switch(domain, [part.smooth if part else None for part in parts]),
            bounds if whole else bounds + np.inf,
            whole and all(part.reaches for part in known),
            any(part.guarded for part in known),
            f"{known[0].summary}, and the like for each other combination of choices",
            reference,
            np.max([part.rounding for part in known], 0),
        )


@dataclass(frozen=True, eq=False)
class Selector:
    """A fitted model with its certificate. If `met`, it reaches the goal."""

    study: Study
    model: Model
    corridor: Corridor
    certificate: Certificate
    met: bool
    all_cells: bool  # whether the certificate still has them all; a store keeps only so many

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        return self.certificate.assumptions

    @property
    def bounds(self) -> Array:
        return self.certificate.bounds.ravel()

    @property
    def estimated(self) -> bool:
        """Whether the bounds come from what was `Learnt`, and not from a search."""
        return self.certificate.method == ESTIMATE

    def select(self, guard: bool, compact: bool) -> Selection:
        """What `predict` computes, where that has a formula; or else the next best."""
        model, smooth = self.model, self.model.smooth
        compact = compact and self.met and self.study.goal.about_model
        if model.guarded and not guard:
            if smooth is None:
                raise InputError(NO_SMOOTH_MODEL)
            return self._bare(smooth)
        program = program_of(model, self.corridor.samples)
        if not model.guarded:
            assert program is not None
            return (compact and self._spline(model, program)) or self._as_fitted(program)
        if program is None and (learnt := learnt_in(self.certificate)):
            return self._interpolant(learnt)
        if smooth and (compact or program is None) and self._seems_enough(self._frozen(smooth)):
            spline = compact and self._spline(smooth, self._smooth_program)
            if (found := spline or self._bare(smooth)).reaches:
                return found
        light = self._lightened(smooth) if compact and smooth else None
        return light or self._guarded(program)

    def _guarded(self, program: Program | None) -> Selection:
        return self._tabulated() if program is None else self._as_fitted(program)

    def _lightened(self, smooth: Model) -> Selection | None:
        """The guard around a spline of a heavy model. Its bound holds whatever is inside it."""
        heavy, model = self._smooth_program.work > _HEAVY, self.model
        fit = self._fit(smooth, self._smooth_program, _INNER_GAP, _INNER_MISSES) if heavy else None
        if fit is None or not isinstance(model, GuardedSurrogate):
            return None
        inner, (epsilon, relative) = StandIn(fit.spline, model.domain_), model.function_.terms
        light = model.finished(inner, self.assumptions, self.corridor, epsilon, None, relative)
        found = replace(self, model=light)._guarded(light.program(model.domain_))
        summary = f"{found.summary}, with {fit.spline} in place of the model inside"
        return replace(found, smooth=self._smooth_program, summary=summary)

    def _as_fitted(self, program: Program) -> Selection:
        model, samples, compute = self.model, self.corridor.samples, self.study.compute
        allowance = 0 if self.estimated else rounding(model, samples, compute)
        bounds, limit = self.bounds, self._limit
        if (bounds <= limit).all() and (bounds + allowance > limit).any():
            # The search stopped just under the target, and left no room for the rounding.
            tighter = self._search(model.error(self.corridor), allowance)
            if (tighter + allowance <= limit).all():
                model = model.finished(model.smooth, self.assumptions, self.corridor, tighter)
                bounds, program = tighter, model.program(samples.domain) or program
        smooth = self._smooth_program if model.guarded and model.smooth else program
        apart = disagreement(model, samples, compute)
        terms = True, model.guarded, repr(model), model.predict, apart
        return Selection(program, smooth, bounds + allowance, *terms)

    def _bare(self, bare: Model) -> Selection:
        """The model inside the guard, with a bound of its own."""
        study, samples, function = self.study, self.corridor.samples, self._frozen(bare)
        program, allowance = self._smooth_program, rounding(bare, samples, study.compute)
        if self.estimated:
            found = certify_samples(bare, samples, self.assumptions, study.method, study.compute)
            bounds = np.where(np.isinf(self.bounds), np.inf, found.bounds.ravel())
        else:
            bounds = self._search(bare.error(self.corridor), allowance) + allowance
        terms = self._reaches(function, bounds), False, repr(bare), bare.predict, allowance
        return Selection(program, program, bounds, *terms)

    def _interpolant(self, learnt: Learnt) -> Selection:
        """An estimate says that f is near its interpolant, which therefore needs no guard."""
        errors, blend = learnt.errors.reshape(len(learnt.errors), -1), learnt.blend.on(CPU)
        summary = "the estimate's own interpolant, which needs no guard"
        apart = 2 * host(blend.slop.amax(0)) + ROUNDING * self.corridor.samples.sizes
        if "signs" in blend.arrays():  # the rounding of a logarithm is a share of the value
            apart = apart * np.maximum(self.corridor.samples.sizes, 1)
        return self._of(blend, np.maximum(errors.max(0), self.bounds), summary, apart)

    def _tabulated(self) -> Selection:
        study, samples, bare = self.study, self.corridor.samples, self.model.smooth
        allowance = rounding(bare, samples, study.compute) if bare else 0 * self.corridor.allowance
        relative = study.goal.error_share(samples) if self.met else None
        inner = bare.on(samples.domain, Compute()) if bare else None
        limits, corridor, m = (
            stated_range(self.assumptions, samples),
            self.corridor,
            self.corridor.m,
        )
        # Between a mesh's nodes, f is the interpolant of its values there, and so are the strips.
        field = corridor if isinstance(corridor, FieldCorridor) and relative is None else None
        allowance = allowance + (0 if field is None else 2 * host(field.rounding))
        limit = np.where(self.bounds <= self._limit, self._limit - allowance, np.inf)
        epsilon = np.minimum(_LOOSER * self.bounds + corridor.allowance, limit)
        if field is not None:
            table = band_table(field.nodal, None, np.resize(epsilon, field.nodal.m), None)
        else:
            placed = self._frozen(bare) if bare else None
            table = band_table(corridor, placed, epsilon, relative, self._cover)

        def held(u: torch.Tensor, x: object = None) -> torch.Tensor:
            y, room = table(u[:, : table.strips.shape[2] - 2])
            if field is not None:
                y, room = (field.interpolation.formula(part, u, m) for part in (y, room))
            y = inner(u).clamp(y - room, y + room) if inner else y
            return y if limits is None else y.clamp(*torch.tensor(limits))

        program = trace_on(samples.domain, held)
        summary = f"{self.model!r}, whose guard is a table of {len(table.strips) - 1:,} bands"
        footprint = 8 * table.strips[0].size + (inner.forward_footprint if inner else 0)
        return Selection(
            program,
            self._smooth_program if bare else program,
            table.bounds.reshape(-1, m).max(0) + allowance,
            table.settled,
            True,
            summary,
            lambda X: Compute().map(held, samples.domain.to_unit(X), footprint),
            allowance + 2 * self.corridor.allowance,
        )

    def _fit(self, model: Model, program: Program, gap: float, may_miss: float = 0) -> Fit | None:
        """A spline within a share `gap` of the allowed error from a model, if it is quicker."""
        samples, compute, function = self.corridor.samples, self.study.compute, self._frozen(model)
        domain, m = samples.domain, samples.y.shape[1]
        if domain.d > MOST_INPUTS or program.work < _SAVING * work_of(domain.d, m):
            return None

        def values(u: Array) -> Array:
            return compute.map(function, u, function.forward_footprint)

        def allowed(at: Array) -> Array:
            return gap * (self.study.goal.room(at, samples) or (self._limit + 0 * at,))[0]

        work = min(program.work, function.forward_footprint)  # torch itself skips far patches
        return fitted_spline(values, allowed, samples, _FITTING / work, may_miss)

    def _spline(self, model: Model, program: Program) -> Selection | None:
        """A spline in place of a smooth model, if it still reaches the goal."""
        if (fit := self._fit(model, program, _GAP)) is None:
            return None
        samples, compute, function = self.corridor.samples, self.study.compute, self._frozen(model)
        spline, u, gaps = fit.spline, fit.u, _GAP_MARGIN * fit.gaps
        own = clamped(spline, stated_range(self.assumptions, samples))
        placed = own.on(compute.device)
        allowance = 2 * spline.rounding.numpy()
        if self.estimated:
            bounds = self.bounds + gaps.max(0) + allowance
            reaches = (self._excess(function, u) + gaps <= 0).all() and (
                bounds <= self._limit
            ).all()
        elif reaches := self._seems_enough(placed):
            bounds = self._search(ModelError(self.corridor, placed), allowance) + allowance
            reaches = self._reaches(placed, bounds)
        summary = f"{spline}, in place of {model!r}"
        return self._of(own, bounds, summary, allowance) if reaches else None

    def _of(self, function: Frozen, bounds: Array, summary: str, apart: Array) -> Selection:
        domain = self.corridor.samples.domain
        program = trace_on(domain, lambda u, x: function(u))

        def reference(X: Array) -> Array:
            return Compute().map(function, domain.to_unit(X), function.forward_footprint)

        return Selection(program, program, bounds, True, False, summary, reference, apart)

    def _search(self, error: CorridorObjective, allowance: Array | float) -> Array:
        """Bounds on an error, which leave room for an allowance under the target if they can."""
        tolerance, method = self.study.tolerance(self.corridor.samples), self.study.method
        target = np.where(allowance < tolerance, tolerance - allowance, tolerance)
        return Refinement(error, target, max_cells=method.max_cells).tighten(method.rtol).bounds

    def _reaches(self, function: Frozen, bounds: Array) -> bool:
        """Whether a function with these bounds on its error is shown to reach the goal."""
        goal, samples = self.study.goal, self.corridor.samples
        if not goal.about_model or goal.error_limit(samples) is not None:
            return bool((bounds <= self._limit).all())
        if self.estimated or not self._seems_enough(function):
            return False
        error = ModelError(self.corridor, function)
        search = goal.search(error, samples.region, max_cells=modest_cells(error))
        return not len(search.find_holes()[0])

    def _seems_enough(self, function: Frozen) -> bool:
        """Whether it reaches the goal at some points, so that a proof is worth trying."""
        u = self.corridor.samples.region.probes(_SCREEN)
        return (
            self.met
            and self.study.goal.about_model
            and bool((self._excess(function, u) <= 0).all())
        )

    def _excess(self, function: Frozen, u: Array) -> Array:
        error, samples = ModelError(self.corridor, function), self.corridor.samples
        return self.study.compute.map(
            lambda part: self.study.goal.excess(Known(error, part), samples), u, error.footprint
        )

    def _frozen(self, model: Model) -> Frozen:
        return model.on(self.corridor.samples.domain, self.study.compute)

    @cached_property
    def _smooth_program(self) -> Program:
        assert self.model.smooth is not None
        program = program_of(self.model.smooth, self.corridor.samples)
        assert program is not None
        return program

    @property
    def _cover(self) -> tuple[Array, Array] | None:
        """The certificate's unit cells, if a stored result knows no more of its region."""
        domain, cells = self.corridor.samples.domain, self.certificate.cells
        if not domain.missing or not self.all_cells:
            return None
        return domain.to_unit(cells.low), domain.to_unit(cells.high)

    @cached_property
    def _limit(self) -> Array:
        """Shape (m,): the absolute error that the goal allows, or infinity."""
        limit = self.study.goal.error_limit(self.corridor.samples)
        return np.full(self.corridor.m, np.inf) if limit is None else limit
