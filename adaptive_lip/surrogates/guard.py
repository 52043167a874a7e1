"""Surrogates that are held inside the corridor, so that its half-width bounds their error."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import FIELD, ROUNDING, Array, Plain, same
from ..assumptions.base import Assumption, Corridor
from ..assumptions.combined import (
    corridor_of,
    read_assumptions,
    restore_assumptions,
    store_assumptions,
)
from ..assumptions.field_errors import half_width
from ..assumptions.half_width import CorridorObjective, HalfWidth
from ..band import Band, Boxes
from ..compute import Compute, host
from ..domain import Domain
from ..errors import InputError
from ..outputs import Outputs
from ..program.base import Program
from ..program.tracing import shortcut
from ..samples import Samples
from ..search.finding import Finding
from ..search.refinement import Refinement
from .base import Surrogate
from .clamped import stated_range
from .frozen import Frozen
from .lookup import new_model, restore_model
from .model import Model, ModelError, Training, trace_on

NO_SMOOTH_MODEL = (
    "An Interpolant is the corridor's centre, and has no smooth model inside it. Run the study "
    "again with surrogate='gp', which goes on from the stored runs."
)


def guarded(value: Tensor | None, low: Tensor, high: Tensor, epsilon: Tensor) -> Tensor:
    """What `Guard` computes from g, L and U, each of shape (b, m)."""
    centre = torch.where(low.isinf(), high, torch.where(high.isinf(), low, (low + high) / 2))
    centre = torch.where(centre.isfinite(), centre, 0.0)
    if value is None:
        return centre
    held = torch.minimum(torch.maximum(value, high - epsilon), low + epsilon)
    held = torch.where(epsilon.isinf(), value, held)
    return torch.where(value.isfinite() & (high - low <= 2 * epsilon), held, centre)


def allowed_error(low: Tensor, high: Tensor, relative: Tensor) -> Tensor:
    """max(rtol·|f|, floor) at its least, for f between two ends. `relative` has both terms."""
    least = torch.maximum(low, -high).clamp(min=0)
    return torch.maximum(relative[0] * least * (1 - ROUNDING), relative[1])


class Guard(Frozen):
    """clip(g, U − ε, L + ε) wherever U − L ≤ 2ε, and the corridor's centre elsewhere or with no g.

    Its error at a point is at most max(ε, (U − L)/2). Unless the corridor is exact, it is slow
    where (U − L)/2 is over ε (m,), which should be a bound that a refinement of it proved. With
    `relative`, shape (2, m), ε is lowered at each point to max(rtol·|f|, floor).
    """

    epsilon: Tensor
    relative: Tensor

    def __init__(
        self,
        corridor: Corridor,
        inner: Frozen | None,
        epsilon: Array,
        relative: Array | None = None,
    ) -> None:
        super().__init__(epsilon=epsilon, relative=[] if relative is None else relative)
        self.corridor, self.inner = corridor, inner
        self.footprint = corridor.footprint + (inner.footprint if inner else 0)
        self.forward_footprint = corridor.footprint + (inner.forward_footprint if inner else 0)
        self.to(corridor.compute.device)

    def forward(self, u: Tensor) -> Tensor:
        low, high = self.interval(u)
        return guarded(self.inner(u) if self.inner else None, low, high, self.allowed(low, high))

    def allowed(self, low: Tensor, high: Tensor) -> Tensor:
        """ε where f is between `low` and `high`."""
        if not len(self.relative):
            return self.epsilon
        return torch.minimum(self.epsilon, allowed_error(low, high, self.relative))

    def interval(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """L and U, at most 2ε apart wherever a refinement can prove that they are."""

        def too_wide(low: Tensor, high: Tensor) -> Tensor:
            return (high - low > 2 * self.allowed(low, high)).any(1)

        u = u.clamp(0, 1) if self.stops_at_faces else u
        return HalfWidth(self.corridor).narrowed(u, too_wide, flat=len(self.relative) > 0)

    @property
    def stops_at_faces(self) -> bool:
        """Whether the corridor may be infinite just past a face, where rounding can put a point."""
        return self.corridor.jumps or self.corridor.drift > 0

    @property
    def terms(self) -> tuple[Array, Array | None]:
        """`epsilon` and `relative`, as the constructor takes them."""
        return host(self.epsilon), host(self.relative) if len(self.relative) else None

    def finding(self, found: Finding) -> Finding:
        """What a refinement of the half-width proves of this function, on each cell too."""
        epsilon, exact = host(self.epsilon), self.corridor.exact
        # Wherever it is wider than 2ε, `interval` goes on through every box that a refinement has.
        bounds = np.maximum(found.bounds, epsilon)
        least = (0.0 if self.inner is None else epsilon.max()) if exact else bounds.max()
        cells = np.maximum(found.cell_bounds, least)
        return replace(found, bounds=bounds, cell_bounds=cells, half_widths=found.cell_bounds)

    def band(self, boxes: Boxes) -> Band:
        if not self.corridor.exact:
            raise InputError(
                "Under this assumption a guarded model can be certified only on the samples, "
                "domain, noise and assumptions that it was fitted with. Fit it again with these."
            )
        # The result never leaves the hull of L, U and g.
        g = self.inner.band(boxes) if self.inner else None
        hull = self.corridor.band(boxes, g.slope if g else None)
        if self.stops_at_faces and (past := ((boxes.low < 0) | (boxes.high > 1)).any(1)).any():
            inside = Boxes(boxes.low.clamp(0, 1), boxes.high.clamp(0, 1))
            face = self.corridor.band(inside, torch.zeros_like(hull.slope)).tilted(
                hull.slope, boxes
            )
            low = torch.where(past[:, None], face.low, hull.low)
            hull = Band(low, torch.where(past[:, None], face.high, hull.high), hull.slope)
        if g:
            hull = Band(torch.minimum(g.low, hull.low), torch.maximum(g.high, hull.high), g.slope)
        return super().band(boxes).narrower(hull)

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        sides = lengths.new_tensor(self.corridor.steepness(host(lengths)))
        if self.inner and len(self.relative):  # ε moves too, as in L + ε = (1 + rtol)·L
            sides = sides * (1 + self.relative[0])
        return torch.maximum(sides, self.inner.lipschitz(lengths, box)) if self.inner else sides


class GuardedSurrogate(Surrogate):
    """What `Guarded` and `Interpolant` share.

    Attributes:
        surrogate_: the fitted bare model, or None.
        finding_: the bound that a refinement proved, unless the model came from a store.
    """

    guarded = True
    function_: Guard
    finding_: Finding | None

    @abstractmethod
    def bare(self) -> Model | None:
        """A new model to train and put inside the guard."""

    @property
    def smooth(self) -> Model | None:
        return self.surrogate_

    def error(self, corridor: Corridor) -> CorridorObjective:
        return half_width(corridor)

    def program(self, domain: Domain) -> Program | None:
        guard, own = self._moved(Compute()), self.function_.corridor.samples.domain
        if (formula := guard.corridor.formula()) is None:
            return None

        def held(u: Tensor, x: Tensor) -> Tensor:
            value = guard.inner(u) if guard.inner else None
            if guard.stops_at_faces:
                u, x = (
                    u.clamp(0, 1),
                    x.clamp(*torch.tensor(np.array([own.low, own.high])[:, own.free])),
                )
            ends = formula.ends(u, x)
            y = guarded(value, *ends, guard.allowed(*ends))
            if value is not None and formula.rough and guard.corridor.m <= FIELD:
                # The nearest runs mostly show that the guard has nothing to do.
                room = guard.allowed(value, value)
                room = guard.allowed(value - room, value + room)
                low, high = formula.rough(u, x, value - room, value + room)
                is_free = (low >= value - room) & (high <= value + room) & value.isfinite()
                y = shortcut(is_free.long().sum(1, keepdim=True) == guard.corridor.m, value, y)
            return y if self.limits_ is None else y.clamp(*torch.tensor(self.limits_))

        return trace_on(own, held)

    def rounding(self, domain: Domain, probes: Array, compute: Compute) -> Array:
        """Only the corridor's: however the model inside rounds, the guard holds it."""
        formula = self.function_.corridor.formula()
        assert formula is not None
        return formula.rounding

    def error_as_fitted(
        self, corridor: Corridor, assumptions: tuple[Assumption, ...], claim: Array
    ) -> CorridorObjective | None:
        """In its own corridor the error is max(ε, (U − L)/2). In another, it needs bands."""
        guard, function = self.function_, self.for_samples(corridor.samples, corridor.compute)
        if self.rests_on(corridor.samples, assumptions) and (host(guard.epsilon) <= claim).all():
            return half_width(corridor)
        return ModelError(corridor, function) if guard.corridor.exact else None

    def error_beyond(self, corridor: Corridor, relative: Array) -> HalfWidth:
        guard = self.function_
        if self._keeps(relative) or (guard.inner is None and corridor.exact):
            return HalfWidth(corridor)
        return HalfWidth(corridor, guard.epsilon.to(corridor.compute.device))

    def share_used(self, relative: Array) -> Array | float:
        guard = self.function_
        if not self._keeps(relative) or (guard.inner is None and guard.corridor.exact):
            return 0.0
        return (host(guard.relative) / np.maximum(relative, 1e-300)).max(0)

    def _keeps(self, relative: Array) -> bool:
        """Whether its ε is everywhere within these relative terms."""
        own = self.function_.terms[1]
        return own is not None and bool((own <= relative).all())

    def finished(
        self,
        bare: Model | None,
        assumptions: tuple[Assumption, ...],
        corridor: Corridor,
        epsilon: Array,
        finding: Finding | None = None,
        relative: Array | None = None,
    ) -> Self:
        return copy(self).hold(bare, assumptions, corridor, epsilon, finding, relative)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        domain: Any = None,
        assume: Any = None,
        noise: Any = 0.0,
        device: Any = "auto",
    ) -> Self:
        """Fit to runs in physical units. With no domain, it is the data's bounding box."""
        return self._fit(X, y, domain, assume, device, noise)

    def _train(self, training: Training) -> Guard:
        assumptions = read_assumptions(training.assume, training.samples.domain)
        if not assumptions:
            raise InputError(f"{type(self).__name__} needs assume=, such as Lipschitz(K).")
        corridor = corridor_of(assumptions, training.samples, training.compute)
        corridor.check()
        if (bare := self.bare()) is not None:
            bare.train(replace(training, warm=False, guarded=True))
        finding = Refinement(half_width(corridor)).tighten()
        return self.hold(bare, assumptions, corridor, finding.bounds, finding).function_

    def hold(
        self,
        bare: Model | None,
        assumptions: tuple[Assumption, ...],
        corridor: Corridor,
        epsilon: Array,
        finding: Finding | None = None,
        relative: Array | None = None,
    ) -> Self:
        """Become the guard around a fitted model, given ε and perhaps a refinement of (U − L)/2."""
        samples, guard = corridor.samples, _guard(corridor, bare, epsilon, relative)
        self.surrogate_, self.assumptions_ = bare, assumptions
        self.limits_, self._compute = stated_range(assumptions, samples), corridor.compute
        self.finding_ = finding and guard.finding(finding)
        return self._adopt(guard, samples.domain, samples.shape)

    def _moved(self, compute: Compute) -> Guard:
        if (guard := self.function_).device == compute.device:
            return guard
        corridor = corridor_of(self.assumptions_, guard.corridor.samples, compute)
        return _guard(corridor, self.surrogate_, *guard.terms)

    def rests_on(self, samples: Samples, assumptions: tuple[Assumption, ...]) -> bool:
        """Whether these are the samples and assumptions that it was fitted with."""
        corridor = self.function_.corridor
        mine, theirs = (
            [given.domain.state(), given.X, given.noise, store_assumptions(stated)]
            for given, stated in [(corridor.samples, self.assumptions_), (samples, assumptions)]
        )
        # A clamp to any range but the stated one could move it out of the corridor.
        clamp = self.limits_ is None or same(self.limits_, stated_range(assumptions, samples))
        return clamp and same(mine, theirs) and np.array_equal(corridor.samples.y, samples.y)

    def own_finding(self, samples: Samples, assumptions: tuple[Assumption, ...]) -> Finding | None:
        """The guard's own bound, if it rests on these samples and assumptions."""
        if not self.rests_on(samples, assumptions):
            return None
        corridor, epsilon = self.function_.corridor, host(self.function_.epsilon)
        if self.finding_ is None:
            target = epsilon.clip(1e-300, 1e300)  # bounds are divided by it
            found = Refinement(half_width(corridor), target).tighten()
            self.finding_ = self.function_.finding(found)
        return self.finding_

    def state(self) -> Plain:
        samples = self.function_.corridor.samples
        return {
            "kind": type(self).__name__,
            "bare": None if self.surrogate_ is None else self.surrogate_.state(),
            "assumptions": store_assumptions(self.assumptions_),
            "epsilon": host(self.function_.epsilon),
            "relative": self.function_.terms[1],
            "domain": samples.domain.state(),
            "X": samples.X,
            "y": samples.outputs,
            "names": list(samples.names),
            "noise": samples.noise.reshape(samples.shape),
            "limits": self.limits_,
            "columns": list(self._columns),
        }

    @classmethod
    def restore(cls, state: Plain, own: Any = None) -> Self:
        """`own` is the user's model, if the guard was around one."""
        bare = state["bare"] and restore_model(state["bare"], unguarded(own))
        y = Outputs(state["y"], tuple(state.get("names", ())))
        samples = Samples.of(state["X"], y, Domain.restore(state["domain"]), state["noise"])
        assumptions = restore_assumptions(state["assumptions"])
        corridor = corridor_of(assumptions, samples, Compute())
        held = cls(bare) if bare else cls()
        return held.hold(
            bare, assumptions, corridor, state["epsilon"], None, state.get("relative")
        )._recall(state)


class Guarded(GuardedSurrogate):
    """A model held inside the corridor, whose error is then at most the corridor's half-width.

    Args:
        surrogate: a surrogate or its name, a `Wrapped` model, or any scikit-learn regressor.
            It needs no Lipschitz constant.
    """

    def __init__(self, surrogate: Any = "gp") -> None:
        self.surrogate = surrogate

    def bare(self) -> Model:
        return new_model(self.surrogate, guarded=True)


class Interpolant(GuardedSurrogate):
    """The centre of the corridor. It needs no training, and no model has a smaller bound."""

    def bare(self) -> None:
        return None


def _guard(corridor: Corridor, bare: Model | None, epsilon: Array, relative: Array | None) -> Guard:
    inner = None if bare is None else bare.on(corridor.samples.domain, corridor.compute)
    return Guard(corridor, inner, epsilon, relative)


def unguarded(model: Any) -> Any:
    """The model inside a guard, fitted or not; any other as it is."""
    return getattr(model, "surrogate_", model.surrogate) if isinstance(model, Guarded) else model
