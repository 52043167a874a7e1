"""The published bounds by name, with the test of their assumptions on many samples."""

from dataclasses import replace

import numpy as np

from ..arrays import Array, Index
from ..assumptions.base import Assumption, Corridor
from ..assumptions.combined import corridor_of
from ..compute import Compute
from ..mesh import Product, listed
from ..samples import Samples
from ..search.finding import Finding
from ..study import Method
from ..surrogates.frozen import Frozen
from .constants import Constants, witnessed
from .grid import grid_bound
from .screening import ALL_PAIRS, nearest, suspects
from .voronoi import as_product, voronoi_bound


def published_bound(
    function: Frozen,
    samples: Samples | Product,
    assumptions: tuple[Assumption, ...],
    method: Method,
    compute: Compute,
    target: Array | None = None,
) -> Finding:
    """These bounds need no corridor, so past a size one is built on only some of the samples."""

    def corridor_on(index: Index) -> Corridor:
        return corridor_of(assumptions, samples.take(index), compute)

    every = len(samples) <= ALL_PAIRS
    corridor = corridor_on(np.arange(len(samples) if every else 1))
    constants = Constants.of(function, corridor, method.name)

    def formula() -> Finding:
        if method.name == "grid":
            found = grid_bound(constants, listed(samples), method.cells, target)
        else:
            found = voronoi_bound(constants, as_product(samples, method.name))
        return replace(found, notes=found.notes + method.unused)

    if every:
        corridor.check()
        return witnessed(formula(), function, corridor)

    product = samples if isinstance(samples, Product) else Product.plain(samples)
    tested = suspects(product, constants)
    corridor_on(tested).check()
    found = formula()
    corridor = corridor_on(nearest(product, constants, found.worst))
    corridor.check()
    note = (
        f"The assumptions were tested on all pairs among {len(tested):,} of the {len(samples):,} "
        "samples, which include the steepest steps between neighbours, and among the "
        f"{len(corridor.samples):,} nearest to the worst point. method='refine' tests every pair."
    )
    return witnessed(replace(found, notes=(*found.notes, note)), function, corridor)
