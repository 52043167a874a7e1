"""A certificate for a fitted model and any samples."""

from dataclasses import replace
from typing import Any

import numpy as np

from .assumptions.base import Assumption
from .assumptions.combined import corridor_of, read_assumptions
from .certificates.certificate import Certificate
from .compute import MEMORY, Compute
from .domain import Domain
from .errors import AssumptionError, InputError
from .estimation.estimate import estimated_certificate, open_ended
from .estimation.held_out import audited
from .mesh import Product, listed
from .outputs import Outputs
from .published.bounds import published_bound
from .published.screening import ALL_PAIRS
from .samples import Samples
from .search.refinement import RTOL, Refinement
from .study import Method
from .surrogates.lookup import not_a_model
from .surrogates.model import Model, ModelError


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
    if isinstance(samples, Samples):
        samples = samples.in_order(getattr(model, "output_names_", ()))
    try:
        certificate = certify_samples(model, samples, assumptions, way, compute)
    except AssumptionError as error:
        # Its rows count among all that were given, which the samples that it saw may not be.
        error.X, error.y = domain.rows(X) if flat else X, Outputs.of(y, "y").values
        raise
    if isinstance(samples, Product):  # of which there may be millions
        some = np.random.default_rng(0).choice(len(samples), min(len(samples), ALL_PAIRS), False)
        certificate = certificate.tested_on(samples.take(some))
    else:
        certificate = certificate.tested_on(samples)
    if held_out is None:
        return certificate
    return audited(certificate, model.predict, held_out, listed(samples))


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
    function = model.for_samples(first, compute)
    if method.published:
        found = published_bound(function, samples, assumptions, method, compute)
    else:
        runs = listed(samples)
        corridor = corridor_of(assumptions, runs, compute)
        corridor.check()
        if method.name == "estimate" or open_ended(corridor, assumptions):
            return estimated_certificate(function, runs, assumptions, compute, method.unused)
        found = model.own_finding(runs, assumptions) or Refinement(
            ModelError(corridor, function), max_cells=method.max_cells
        ).tighten(method.rtol)
    return replace(Certificate.of(found, method.name, first, assumptions), samples=len(samples))
