"""What the rest of the package asks of any model, built in, guarded or the user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain
from ..assumptions.base import Assumption, Corridor
from ..assumptions.field_errors import across_mesh
from ..assumptions.half_width import CorridorObjective
from ..band import Boxes
from ..compute import Compute
from ..domain import Domain
from ..errors import InputError
from ..program.base import Program
from ..program.tracing import trace
from ..samples import Samples
from ..search.finding import Finding
from ..search.objective import unknown_is_infinite
from .frozen import Frozen


@dataclass(frozen=True, eq=False)
class Training:
    """One request to fit. At least one sample is given.

    Attributes:
        assume: the user's assumptions, or None.
        tolerance: shape (m,); training may stop once no residual is above it. None asks for the
            best fit that a moderate effort gives.
        warm: whether the surrogate was last fitted on this domain, and may go on from there.
        guarded: whether a guard will hold it, so that its misfit is no part of any bound.
    """

    samples: Samples
    assume: Any = None
    tolerance: Array | None = None
    warm: bool = False
    compute: Compute = field(default_factory=Compute.of)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    guarded: bool = False


class Model(ABC):
    """Its values, its error under a corridor, its smooth part and its program."""

    guarded: ClassVar[bool] = False  # whether it is held inside the corridor

    @abstractmethod
    def train(self, training: Training) -> Self: ...

    @abstractmethod
    def predict(self, X: Any) -> Array: ...

    @abstractmethod
    def on(self, domain: Domain, compute: Compute) -> Frozen:
        """What `predict` runs, in the unit coordinates of any domain with the same inputs."""

    @abstractmethod
    def state(self) -> Plain:
        """The fitted model as plain data."""

    @abstractmethod
    def use(self, compute: Compute) -> Self:
        """Predict there from now on."""

    @property
    def smooth(self) -> "Model | None":
        """The fitted model without its guard."""
        return self

    def bare(self) -> "Model | None":
        """The model that a loop trains, and then hands to `finished`."""
        return self

    def finished(
        self,
        bare: "Model | None",
        assumptions: tuple[Assumption, ...],
        corridor: Corridor,
        epsilon: Array,
        finding: Finding | None = None,
        relative: Array | None = None,
    ) -> "Model":
        """The model for the user, given the trained one. A guard holds it within ε of f."""
        assert bare is not None
        return bare

    def error(self, corridor: Corridor) -> CorridorObjective:
        """The worst that a simulator in the corridor could differ from it, once `finished`."""
        function = self.for_samples(corridor.samples, corridor.compute)
        return across_mesh(ModelError(corridor, function))

    def error_as_fitted(
        self, corridor: Corridor, assumptions: tuple[Assumption, ...], claim: Array
    ) -> CorridorObjective | None:
        """What to bound, to check a `claim` (m,) on its error as it stands. None if nothing can."""
        return self.error(corridor)

    def error_beyond(self, corridor: Corridor, relative: Array) -> CorridorObjective:
        """Its error, but for the part that `share_used` covers. `relative` is (rtol, floor)."""
        return self.error(corridor)

    def share_used(self, relative: Array) -> Array | float:
        """Shape (m,): how far a guard lets it stray, as a share of max(rtol·|f|, floor)."""
        return 0.0

    def own_finding(self, samples: Samples, assumptions: tuple[Assumption, ...]) -> Finding | None:
        """A bound that it carries with it, if that rests on these samples and assumptions."""
        return None

    def program(self, domain: Domain) -> Program | None:
        """What `predict` computes, from physical inputs. None if it has no fixed formula."""
        function = self.on(domain, Compute())
        return trace_on(domain, lambda u, x: function(u))

    def rounding(self, domain: Domain, probes: Array, compute: Compute) -> Array:
        """Shape (m,): how far rounding can move its program's values, judged at unit points.

        That is the width of its band on a box as small as the rounding of an input. It varies
        slowly, with the size of the model's sums, and is largest towards the corners.
        """
        function = self.on(domain, compute)

        def widths(u: Tensor) -> Tensor:
            band = function.band(boxes := Boxes(u - ROUNDING, u + ROUNDING))
            return (band.high - band.low + 2 * boxes.swing(band.slope)).nan_to_num(np.inf, np.inf)

        return compute.map(widths, probes, function.footprint).max(0)

    def for_samples(self, samples: Samples, compute: Compute) -> Frozen:
        """`on` the samples' domain, once it is known to have as many outputs as they do."""
        function = self.on(samples.domain, compute)
        outputs = compute.map(function, samples.u[:1], 1).shape[1]
        if outputs != samples.y.shape[1]:
            raise InputError(f"The model has {outputs} outputs, but y has {samples.y.shape[1]}.")
        return function


def trace_on(domain: Domain, function: Callable[[Tensor, Tensor], Tensor]) -> Program:
    """The program of function(u, x), of the free inputs in unit and in physical coordinates."""
    free = torch.tensor(np.flatnonzero(domain.free))
    low, log = torch.tensor(domain.low)[free], torch.tensor(domain.log)[free]

    def physical(X: Tensor) -> Tensor:
        step = (x := X.index_select(1, free)) - low
        if log.any():  # the infinity keeps the other inputs, and their gradients, out of log1p
            step = torch.where(log, (step / low.where(log, np.inf)).log1p() / np.log(10), step)
        return function(step / torch.tensor(domain.span), x)

    return trace(physical, len(domain.names))


class ModelError(CorridorObjective):
    """max(U − g, g − L), for a function g."""

    def __init__(self, corridor: Corridor, function: Frozen) -> None:
        super().__init__(corridor)
        self.function = function
        self.footprint += function.footprint
        self.effort += function.footprint

    def at(self, u: Tensor) -> Tensor:
        (low, high), (least, most) = self.corridor.ends(u), self.function.ends(u)
        return unknown_is_infinite(torch.maximum(high - least, most - low))

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        g = self.function.band(boxes)
        f = self.corridor.band(boxes, g.slope)
        return unknown_is_infinite(torch.maximum(f.high - g.low, g.high - f.low)), g.high - g.low
