"""A certificate for a fitted model and any samples."""

from dataclasses import dataclass
from typing import Any

from ..arrays import Array, count, non_negative
from ..assumptions.base import Assumption, Corridor
from ..assumptions.combined import corridor_of, read_assumptions
from ..compute import MEMORY, Compute
from ..domain import Domain
from ..errors import InputError, nearest_name
from ..samples import Samples
from ..surrogates.choice import Model, not_a_model
from ..surrogates.frozen import Frozen
from .certificate import Certificate, Finding
from .error import ModelError
from .guarded import Held
from .refine import RTOL, Refinement

METHODS = ("refine",)


@dataclass(frozen=True)
class Method:
    """A way to certify, with its options checked."""

    name: str = "refine"
    rtol: float = RTOL
    max_cells: int | None = None

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise InputError(f"Unknown method {self.name!r}. {nearest_name(self.name, METHODS)}")
        non_negative(self.rtol, "rtol")
        if self.max_cells is not None:
            count(self.max_cells, "max_cells")

    def find(self, function: Frozen, corridor: Corridor, target: Array | None = None) -> Finding:
        error = ModelError(corridor, function)
        return Refinement(error, target, max_cells=self.max_cells).tighten(self.rtol)


def certify(
    model: Any,
    X: Any,
    y: Any,
    domain: Any,
    assume: Any,
    *,
    method: str = "refine",
    rtol: float = RTOL,
    noise: Any = 0.0,
    max_cells: int | None = None,
    memory: float = MEMORY,
    device: Any = "auto",
    neighbors: str = "auto",
) -> Certificate:
    """Bound max |f − model| over the whole domain.

    Args:
        model: a fitted surrogate, or a `Wrapped` one.
        X, y: runs of f, which need not be those that the model was trained on. Rows outside the
            domain are left out.
        assume: one assumption or a list.
        rtol: how near "refine" brings the bound to a value that is attained.
        noise: a hard limit on |y − f|; one value, or one for each output.
        max_cells: the work budget of "refine". When it is spent the bound is valid, but looser.
        memory: a cap on working memory, in bytes.

    Raises:
        AssumptionError: if the samples refute an assumption.
    """
    domain, compute = Domain(domain), Compute.of(device, neighbors, memory)
    way, assumptions = Method(method, rtol, max_cells), read_assumptions(assume, domain)
    return certify_samples(model, Samples.of(X, y, domain, noise), assumptions, way, compute)


def certify_samples(
    model: Model,
    samples: Samples,
    assumptions: tuple[Assumption, ...],
    method: Method,
    compute: Compute,
) -> Certificate:
    if not isinstance(model, Model):
        raise not_a_model(model)
    if not len(samples):
        raise InputError("There is no sample inside the domain, so the error has no bound.")
    function = frozen_for(model, samples, compute)
    corridor = corridor_of(assumptions, samples, compute)
    corridor.check()
    guarded = isinstance(model, Held) and method.name == "refine"
    found = model.own_finding(samples, assumptions) if guarded else None  # type: ignore[union-attr]
    found = found or method.find(function, corridor)
    return Certificate.of(found, method.name, samples, assumptions)


def frozen_for(model: Model, samples: Samples, compute: Compute) -> Frozen:
    """The model on the samples' domain, once it is known to have as many outputs as they do."""
    function = model.on(samples.domain, compute)
    outputs = compute.map(function, samples.u[:1], 1).shape[1]
    if outputs != samples.y.shape[1]:
        raise InputError(f"The model has {outputs} outputs, but y has {samples.y.shape[1]}.")
    return function
