"""A certificate for a fitted model and any samples."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .arrays import Array
from .assumptions.base import Assumption, Corridor
from .assumptions.combined import corridor_of, on_slice, read_assumptions
from .assumptions.coverage import check_covers
from .assumptions.half_width import CorridorObjective
from .assumptions.multilinear import FieldCorridor, parted, with_between
from .certificates.certificate import Certificate
from .certificates.slices import merged
from .compute import MEMORY, Compute, host
from .cores import sharing_cores
from .domain import Domain
from .errors import AssumptionError, InputError
from .estimation.estimate import estimated_certificate, open_ended
from .estimation.held_out import audited
from .mesh import Fields, Product, listed
from .outputs import Outputs
from .published.bounds import published_bound
from .published.screening import ALL_PAIRS
from .samples import Samples
from .search.refinement import RTOL, Refinement, modest_cells
from .study import Method
from .surrogates.base import Surrogate
from .surrogates.guard import GuardedSurrogate
from .surrogates.lookup import as_model, not_a_model
from .surrogates.model import Model, ModelError
from .surrogates.switched import model_on
from .surrogates.wrapped import Wrapped

_PROBES = 64  # points at which a model's rounding is compared with its error
_EXACT_CELLS = 200_000  # at most, for a model that shows no error at all: under a second's work
_CELLS_A_SIDE, _FEWEST_CELLS = 6, 50_000  # for each run, and in all, that resolve a corridor
_TESTED_RUNS = 200  # at least, on which to measure how much of an assumption whole fields use


def certify(
    model: Any,
    X: Any,
    y: Any,
    domain: Any,
    assume: Any = None,
    *,
    method: str = "refine",
    rtol: float = RTOL,
    cells: int | None = None,
    mesh: Any = None,
    between: str | None = None,
    noise: Any = 0.0,
    held_out: tuple[Any, Any] | None = None,
    max_cells: int | None = None,
    memory: float = MEMORY,
    device: Any = "auto",
    neighbors: str = "auto",
) -> Certificate:
    """Bound max |f − model| over the whole domain.

    Args:
        model: a fitted surrogate, a `Wrapped` one, or any model that `Imported` takes. With no
            assumption, also any other fitted object that has `predict`.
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
        between: "linear" if the field is the multilinear interpolant of its nodal values. The
            assumptions then concern only the inputs in X.
        noise: a hard limit on |y − f|; one value, or one for each output.
        held_out: (X, y) of other runs, drawn uniformly at random, to audit the bound on.
        max_cells: the work budget of "refine". When it is spent the bound is valid, but looser.
        memory: a cap on working memory, in bytes.
        device, neighbors: where array work runs, and the search for near samples.

    Raises:
        AssumptionError: if the samples refute an assumption.
    """
    domain, compute = Domain(domain), Compute.of(device, neighbors, memory)
    domain.check()
    model = as_model(model)
    way = Method(method, rtol, max_cells, cells)
    assumptions = read_assumptions(with_between(assume, between, mesh, domain, method), domain)
    if not (assumptions or isinstance(model, Model)) and hasattr(model, "predict"):
        model = Wrapped(model.predict, np.inf)  # an estimate searches it, and needs no constant
    linear = parted(assumptions)[1] is not None
    samples: Samples | Product
    if flat := mesh is None:
        samples = Samples.of(X, y, domain, noise)
    else:
        samples = Product.of(X, y, mesh, domain, noise, linear=linear)
    if isinstance(samples, Samples):
        samples = samples.in_order(getattr(model, "output_names_", ()))
    try:
        certificate = certify_samples(model, samples, assumptions, way, compute)
    except AssumptionError as error:
        # Its rows count among all that were given, which the samples that it saw may not be.
        error.X, error.y = domain.rows(X) if flat else X, Outputs.of(y, "y").values
        raise
    certificate = certificate.tested_on(_some(samples, whole_runs=linear))
    if held_out is None:
        return certificate
    return audited(certificate, model.predict, held_out, listed(samples))


@sharing_cores()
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
    if len(samples.domain.choice_axes):
        return _certify_slices(model, listed(samples), assumptions, method, compute)
    first = samples.take(np.arange(1))
    function = model.for_samples(first, compute)
    if method.published:
        found = published_bound(function, samples, assumptions, method, compute)
    else:
        corridor = _corridor(samples, assumptions, compute)
        corridor.check()
        if method.name == "estimate" or open_ended(corridor, assumptions):
            if isinstance(corridor, FieldCorridor):
                raise InputError(
                    "These assumptions leave f unbounded; add one such as Lipschitz(K)."
                )
            runs = corridor.samples
            return estimated_certificate(function, runs, assumptions, compute, method.unused)
        check_covers(corridor)
        own = model.guarded and model.own_finding(listed(samples), assumptions)
        error = ModelError(corridor, function) if model.guarded else model.error(corridor)
        if isinstance(model, Surrogate) and not model.guarded:
            error.rounding = error.rounding + _noticeable_rounding(model, error, method.rtol)
        found = own or _search(model, error, method.max_cells).tighten(method.rtol)
    return replace(Certificate.of(found, method.name, first, assumptions), samples=len(samples))


def _search(model: Model, error: CorridorObjective, max_cells: int | None) -> Refinement:
    """With a smaller budget where no work would bring the bound near to what is attained."""
    search = Refinement(error, max_cells=max_cells)
    if max_cells:
        return search
    if (host(search.attained) <= error.rounding).all():
        return Refinement(error, max_cells=min(_EXACT_CELLS, modest_cells(error)))
    guard = model.function_.corridor if isinstance(model, GuardedSurrogate) else None
    if guard and np.isinf(guard.steepness(guard.lengths)).any():
        # A guard that can jump is enclosed only by its whole corridor, however small the box.
        cells = max(_CELLS_A_SIDE**guard.d * len(guard.samples), _FEWEST_CELLS)
        return Refinement(error, max_cells=min(cells, modest_cells(error), search.max_cells))
    return search


def _noticeable_rounding(model: Model, error: CorridorObjective, rtol: float) -> Array:
    """Shape (m,): what the model's bands allow for rounding, if a search could not get past it."""
    probes, domain = error.region.probes(_PROBES), error.corridor.samples.domain
    rounding = model.rounding(domain, probes, error.compute)
    seen = error.compute.map(error.at, probes, error.footprint).max(0)
    return np.where(np.isfinite(rounding) & (rounding > rtol * seen), rounding, 0)


def _corridor(
    samples: Samples | Product, assumptions: tuple[Assumption, ...], compute: Compute
) -> Corridor:
    """`corridor_of`, which need not list the samples of a field that is linear between nodes."""
    stated, linear = parted(assumptions)
    if linear is None or isinstance(samples, Samples):
        return corridor_of(assumptions, listed(samples), compute)
    some = samples.take(np.arange(len(samples.u)) * samples.y.shape[1])
    fields = Fields.of_product(samples, len(linear.mesh))
    return FieldCorridor(some, fields, partial(corridor_of, stated, compute=compute))


def _some(samples: Samples | Product, whole_runs: bool) -> Samples:
    """Listed samples, few enough to test though a mesh may have millions."""
    if isinstance(samples, Samples):
        return samples
    size = samples.y.shape[1] if whole_runs else 1
    count, most = len(samples) // size, max(ALL_PAIRS // size, _TESTED_RUNS)
    chosen = np.random.default_rng(0).choice(count, min(count, most), replace=False)
    return samples.take((size * chosen[:, None] + np.arange(size)).ravel())


def _certify_slices(
    model: Model,
    samples: Samples,
    assumptions: tuple[Assumption, ...],
    method: Method,
    compute: Compute,
) -> Certificate:
    if method.name == "refine" and (found := model.own_finding(samples, assumptions)):
        # One guard was fitted to all the choices.
        return Certificate.of(found, method.name, samples, assumptions)
    parts = []
    for own in samples.slices:
        stated, fitted = on_slice(assumptions, own.domain), model_on(model, own.domain)
        parts.append(
            certify_samples(fitted, own, stated, method, compute)
            if len(own) and fitted
            else Certificate.unbounded(method.name, own, stated)
        )
    return merged(parts, samples)
