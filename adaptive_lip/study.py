"""What the user asked for, checked before any simulator time is spent."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .arrays import Array, Plain, brief, non_negative, per_output
from .assumptions.base import Assumption, Corridor
from .assumptions.combined import (
    corridor_of,
    read_assumptions,
    restore_assumptions,
    store_assumptions,
)
from .bounds.certify import Method
from .bounds.guarded import Guarded, Held
from .compute import Compute
from .domain import Domain
from .errors import InputError, ShapeError
from .learning.audit import share
from .registry import registered
from .samples import Samples
from .surrogates.base import Surrogate
from .surrogates.choice import Model, new_model
from .surrogates.wrapped import OWN


@dataclass(frozen=True, eq=False)
class Study:
    """A domain, assumptions and a target, and how to reach it.

    Attributes:
        target, noise: one value each, or arrays of the output's shape.
        surrogate: an untrained model, or None to leave the choice to the loop.
        coverage: the share of the domain that an estimate's audit must show, if the user set it.
    """

    domain: Domain
    assumptions: tuple[Assumption, ...]
    target: Array
    noise: Array
    surrogate: Model | None
    method: Method
    compute: Compute
    coverage: float | None = None

    @classmethod
    def of(
        cls,
        domain: Any,
        assume: Any,
        target: Any,
        noise: Any,
        surrogate: Any,
        method: Method,
        compute: Compute,
        coverage: Any = None,
    ) -> Self:
        domain = Domain(domain)
        auto = isinstance(surrogate, str) and surrogate == "auto"
        study = cls(
            domain,
            read_assumptions(assume, domain),
            non_negative(target, "target"),
            non_negative(noise, "noise"),
            None if auto else new_model(surrogate),
            method,
            compute,
            None if coverage is None else share(coverage, "coverage", optional=True),
        )
        if isinstance(study.surrogate, Held):
            study.surrogate.bare()  # a bad inner model is refused now, and not after the runs
        samples = study.no_samples()
        if (study.targets(samples) <= samples.noise).any():
            raise InputError(
                f"target ({brief(study.target)}) must be above the noise ({brief(study.noise)}): "
                "no number of runs pins f down more closely than that."
            )
        return study

    def samples(self, X: Array, y: Array) -> Samples:
        return Samples.of(X, y, self.domain, self.noise) if len(X) else self.no_samples()

    def no_samples(self) -> Samples:
        """An empty set of samples, whose output has the shape that the arguments imply."""

        def shaped(shape: tuple[int, ...]) -> Samples:
            X, y = np.empty((0, len(self.domain.names))), np.empty((0, *shape))
            samples = Samples.of(X, y, self.domain, self.noise)
            self.targets(samples)
            self.corridor(samples)
            return samples

        try:
            return shaped(())
        except ShapeError as error:
            return shaped(error.shape)

    def targets(self, samples: Samples) -> Array:
        """Shape (m,)."""
        return per_output(self.target, samples.shape, "target")

    def corridor(self, samples: Samples) -> Corridor:
        return corridor_of(self.assumptions, samples, self.compute)

    def state(self) -> Plain:
        return {
            "assumptions": store_assumptions(self.assumptions),
            "target": self.target,
            "noise": self.noise,
            "surrogate": _recipe(self.surrogate),
            "method": dict(vars(self.method)),
            "coverage": self.coverage,
        }

    @classmethod
    def restore(cls, state: Plain, domain: Domain, own: Any = None) -> Self:
        """`own` stands in for a user's model. Without it, the choice falls to the loop."""
        return cls(
            domain,
            restore_assumptions(state["assumptions"]),
            state["target"],
            state["noise"],
            _cook(state["surrogate"], own),
            Method(**state["method"]),
            Compute.of(),
            state["coverage"],
        )


def _recipe(model: Model | None) -> Plain | None:
    """How to build an untrained model again."""
    if isinstance(model, Guarded):
        return {"kind": "Guarded", "bare": _recipe(model.bare())}
    if isinstance(model, Surrogate):
        return {"kind": type(model).__name__, "params": model.get_params(deep=False)}
    return None if model is None else {"kind": OWN}


def _cook(recipe: Plain | None, own: Any) -> Model | None:
    if recipe is None or (
        own is None and OWN in (recipe["kind"], recipe.get("bare", recipe)["kind"])
    ):
        return None
    if recipe["kind"] == OWN:
        return new_model(own, guarded=True)
    if "bare" in recipe:
        return Guarded(_cook(recipe["bare"], own.surrogate_ if isinstance(own, Held) else own))
    return registered(Surrogate.kinds, recipe["kind"])(**recipe["params"])
