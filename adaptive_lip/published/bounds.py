"""The published bounds by name, with the test of their assumptions on many samples."""

from dataclasses import replace

import numpy as np

from ..arrays import Array, Index
from ..assumptions.base import Assumption, Corridor
from ..assumptions.combined import corridor_of
from ..compute import Compute
from ..domain import Domain
from ..errors import InputError
from ..mesh import Product, listed
from ..samples import Samples
from ..search.finding import Finding
from ..study import Method
from ..surrogates.frozen import Frozen
from .constants import Constants, with_attained
from .grid import grid_bound
from .screening import ALL_PAIRS, nearest, worth_testing
from .voronoi import as_product, voronoi_bound


def require_box(domain: Domain, method: str) -> None:
    if not domain.is_box:
        raise InputError(
            f"method={method!r} bounds the error on a whole box, and this domain has a where or "
            "whole numbers. Use method='refine', the default."
        )


def published_bound(
    function: Frozen,
    samples: Samples | Product,
    assumptions: tuple[Assumption, ...],
    method: Method,
    compute: Compute,
    target: Array | None = None,
) -> Finding:
    """The bound that `method` names, after testing the assumptions against the samples.

    The formulas need no corridor, so of very many samples only a selection is tested.
    """

    def corridor_on(index: Index) -> Corridor:
        return corridor_of(assumptions, samples.take(index), compute)

    require_box(samples.domain, method.name)
    every = len(samples) <= ALL_PAIRS
    corridor = corridor_on(np.arange(len(samples) if every else 1))
    constants = Constants.of(function, corridor, method.name, samples)

    def formula() -> Finding:
        if method.name == "grid":
            found = grid_bound(constants, listed(samples), method.cells, target)
        else:
            found = voronoi_bound(constants, as_product(samples, method.name))
        return replace(found, notes=found.notes + method.unused)

    if every:
        corridor.check()
        return with_attained(formula(), function, corridor)

    product = samples if isinstance(samples, Product) else Product.plain(samples)
    tested = worth_testing(product, constants)
    corridor_on(tested).check()
    found = formula()
    corridor = corridor_on(nearest(product, constants, found.worst))
    corridor.check()
    note = (
        f"The assumptions were tested on all pairs among {len(tested):,} of the {len(samples):,} "
        "samples, which include the steepest steps between neighbours, and among the "
        f"{len(corridor.samples):,} nearest to the worst point. method='refine' tests every pair."
    )
    return with_attained(replace(found, notes=(*found.notes, note)), function, corridor)
