"""A certificate for a fitted model and any samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array, Index, count, non_negative, numbers
from .assumptions.base import Assumption, Corridor
from .assumptions.combined import corridor_of, read_assumptions
from .certificates.certificate import Certificate, Finding
from .compute import MEMORY, Compute
from .domain import Domain
from .errors import AssumptionError, InputError, nearest_name
from .estimation.estimate import estimated_certificate, open_ended
from .estimation.held_out import audited
from .mesh import Product
from .published.constants import Constants, simulator_constant, witnessed
from .published.grid import check_cells, grid_bound
from .published.screening import ALL_PAIRS, nearest, suspects
from .published.voronoi import as_product, voronoi_bound
from .samples import Samples
from .search.objective import ModelError
from .search.refinement import RTOL, Refinement
from .surrogates.frozen import Frozen
from .surrogates.guard import Held
from .surrogates.lookup import Model, frozen_for, not_a_model

METHODS = ("refine", "grid", "voronoi", "mesh", "estimate")


@dataclass(frozen=True)
class Method:
    """A way to certify, with its options checked."""

    name: str = "refine"
    rtol: float = RTOL
    max_cells: int | None = None
    cells: int | None = None

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise InputError(f"Unknown method {self.name!r}. {nearest_name(self.name, METHODS)}")
        if non_negative(self.rtol, "rtol").ndim:
            raise InputError(f"rtol must be one number; got {self.rtol!r}.")
        for option, owner in (("max_cells", "refine"), ("cells", "grid")):
            if (value := getattr(self, option)) is not None:
                count(value, option)
                if self.name != owner:
                    raise InputError(
                        f"{option} is an option of method={owner!r}, and the method is "
                        f"{self.name!r}. Leave it out, or change the method."
                    )

    @property
    def unused(self) -> tuple[str, ...]:
        """A note for an estimate, if options were set that it has no use for."""
        return ("rtol and max_cells play no part in an estimate.",) * (self != Method(self.name))

    def check(self, corridor: Corridor) -> None:
        """Refuse, with or without samples, an assumption or a size that the method cannot take."""
        if self.name not in ("refine", "estimate"):
            simulator_constant(corridor, self.name)
            check_cells(self.cells, corridor.samples.domain.d)

    def find(self, function: Frozen, corridor: Corridor, target: Array | None = None) -> Finding:
        """The bound, on a corridor that has been checked against its samples."""
        if self.name == "refine":
            error = ModelError(corridor, function)
            return Refinement(error, target, max_cells=self.max_cells).tighten(self.rtol)
        constants = Constants.of(function, corridor, self.name)
        found = self.formula(constants, self.arrange(corridor.samples), target)
        return witnessed(found, function, corridor)

    def arrange(self, samples: Samples | Product) -> Samples | Product:
        """The samples as the method takes them: as a product, or listed one by one."""
        if self.name in ("voronoi", "mesh"):
            return as_product(samples, self.name)
        return samples.take(np.arange(len(samples))) if isinstance(samples, Product) else samples

    def formula(
        self, constants: Constants, arranged: Samples | Product, target: Array | None = None
    ) -> Finding:
        """The value of a published bound."""
        if isinstance(arranged, Product):
            found = voronoi_bound(constants, arranged)
        else:
            found = grid_bound(constants, arranged, self.cells, target)
        return self.noted(found)

    def noted(self, found: Finding) -> Finding:
        """A published bound, with a note of any option that it has no use for."""
        unused = ("rtol plays no part: this is the exact value of the method's formula.",)
        return replace(found, notes=found.notes + unused * (self.rtol != RTOL))


def certify(
    model: Any,
    X: Any,
    y: Any,
    domain: Any,
    assume: Any,
    *,
    method: str = "refine",
    rtol: float = RTOL,
    cells: int | None = None,
    mesh: Any = None,
    noise: Any = 0.0,
    held_out: tuple[Any, Any] | None = None,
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
        assume: one assumption or a list. With None, or any that leave f unbounded, the error is
            estimated from the runs.
        method: "refine", which is the tightest, or a published bound: "grid", "voronoi", "mesh".
            "estimate" learns the error from the runs, whatever is assumed.
        rtol: how near "refine" brings the bound to a value that is attained.
        cells: how many cells "grid" has along each input. By default, enough that their size
            adds about a tenth to the bound, up to twenty million cells in all.
        mesh: the nodes of each of the domain's last axes. X then holds the other inputs, and y
            has shape (n, p1, p2, ...). Without it, "mesh" finds the mesh axes of a flat table.
        noise: a hard limit on |y − f|; one value, or one for each output.
        held_out: (X, y) of other runs, drawn uniformly at random, to audit the bound on.
        max_cells: the work budget of "refine". When it is spent the bound is valid, but looser.
        memory: a cap on working memory, in bytes.
        device, neighbors: where array work runs, and the search for near samples.

    Raises:
        AssumptionError: if the samples refute an assumption.
    """
    domain, compute = Domain(domain), Compute.of(device, neighbors, memory)
    way, assumptions = Method(method, rtol, max_cells, cells), read_assumptions(assume, domain)
    flat = mesh is None
    samples = Samples.of(X, y, domain, noise) if flat else Product.of(X, y, mesh, domain, noise)
    try:
        certificate = certify_samples(model, samples, assumptions, way, compute)
    except AssumptionError as error:
        # Its rows count among all that were given, which the samples that it saw may not be.
        error.X, error.y = domain.rows(X) if flat else X, numbers(y, "y")
        raise
    most = min(len(samples), ALL_PAIRS)
    some = np.random.default_rng(0).choice(len(samples), most, replace=False)
    certificate = certificate.tested_on(samples if flat else samples.take(some))  # type: ignore[arg-type]
    if held_out is None:
        return certificate
    return audited(certificate, model.predict, held_out, samples.take(np.arange(len(samples))))


def certify_samples(
    model: Model,
    samples: Samples | Product,
    assumptions: tuple[Assumption, ...],
    method: Method,
    compute: Compute,
) -> Certificate:
    """`certify`, on arguments that have been read."""
    if not isinstance(model, Model):
        raise not_a_model(model)
    if not len(samples):
        raise InputError("There is no sample inside the domain, so the error has no bound.")
    first = samples.take(np.arange(1))
    function = frozen_for(model, first, compute)
    if method.name in ("refine", "estimate"):
        listed = method.arrange(samples)
        assert isinstance(listed, Samples)
        corridor = corridor_of(assumptions, listed, compute)
        corridor.check()
        if method.name == "estimate" or open_ended(corridor, assumptions):
            return estimated_certificate(function, listed, assumptions, compute, method.unused)
        found = model.own_finding(listed, assumptions) if isinstance(model, Held) else None
        found = found or method.find(function, corridor)
    else:
        found = _published(function, samples, assumptions, method, compute)
    return replace(Certificate.of(found, method.name, first, assumptions), samples=len(samples))


def _published(
    function: Frozen,
    samples: Samples | Product,
    assumptions: tuple[Assumption, ...],
    method: Method,
    compute: Compute,
) -> Finding:
    """These bounds need no corridor, so past a size one is built on only some of the samples."""

    def corridor_on(index: Index) -> Corridor:
        return corridor_of(assumptions, samples.take(index), compute)

    every = len(samples) <= ALL_PAIRS
    corridor = corridor_on(np.arange(len(samples) if every else 1))
    method.check(corridor)
    constants, arranged = Constants.of(function, corridor, method.name), method.arrange(samples)
    if every:
        corridor.check()
        return witnessed(method.formula(constants, arranged), function, corridor)

    product = samples if isinstance(samples, Product) else Product.plain(samples)
    tested = suspects(product, constants)
    corridor_on(tested).check()
    found = method.formula(constants, arranged)
    corridor = corridor_on(nearest(product, constants, found.worst))
    corridor.check()
    note = (
        f"The assumptions were tested on all pairs among {len(tested):,} of the {len(samples):,} "
        "samples, which include the steepest steps between neighbours, and among the "
        f"{len(corridor.samples):,} nearest to the worst point. method='refine' tests every pair."
    )
    return witnessed(replace(found, notes=(*found.notes, note)), function, corridor)
