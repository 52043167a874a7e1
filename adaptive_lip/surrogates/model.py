"""What the rest of the package asks of any model, built in, guarded or the user's own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Plain
from ..assumptions.base import Assumption, Corridor
from ..assumptions.half_width import CorridorObjective
from ..band import Boxes
from ..compute import Compute
from ..domain import Domain
from ..errors import InputError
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
    """

    samples: Samples
    assume: Any = None
    tolerance: Array | None = None
    warm: bool = False
    compute: Compute = field(default_factory=Compute.of)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))


class Model(ABC):
    """Its values, its error under a corridor, and its smooth part."""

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
    ) -> "Model":
        """The model for the user, given the trained one. A guard holds it within ε of f."""
        assert bare is not None
        return bare

    def error(self, corridor: Corridor) -> CorridorObjective:
        """The worst that a simulator in the corridor could differ from it, once `finished`."""
        return ModelError(corridor, self.for_samples(corridor.samples, corridor.compute))

    def error_as_fitted(
        self, corridor: Corridor, assumptions: tuple[Assumption, ...], claim: Array
    ) -> CorridorObjective | None:
        """What must be under `claim` (m,) for its error to be, whatever it was fitted with."""
        return self.error(corridor)

    def own_finding(self, samples: Samples, assumptions: tuple[Assumption, ...]) -> Finding | None:
        """A bound that it carries with it, if that rests on these samples and assumptions."""
        return None

    def for_samples(self, samples: Samples, compute: Compute) -> Frozen:
        """`on` the samples' domain, once it is known to have as many outputs as they do."""
        function = self.on(samples.domain, compute)
        outputs = compute.map(function, samples.u[:1], 1).shape[1]
        if outputs != samples.y.shape[1]:
            raise InputError(f"The model has {outputs} outputs, but y has {samples.y.shape[1]}.")
        return function


class ModelError(CorridorObjective):
    """max(U − g, g − L), for a function g."""

    def __init__(self, corridor: Corridor, function: Frozen) -> None:
        super().__init__(corridor)
        self.function = function
        self.footprint += function.footprint
        self.effort += function.footprint

    def at(self, u: Tensor) -> Tensor:
        (low, high), value = self.corridor.ends(u), self.function(u)
        return unknown_is_infinite(torch.maximum(high - value, value - low))

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        g = self.function.band(boxes)
        f = self.corridor.band(boxes, g.slope)
        return unknown_is_infinite(torch.maximum(f.high - g.low, g.high - f.low)), g.high - g.low
