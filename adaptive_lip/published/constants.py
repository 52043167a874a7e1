"""What the grid, Voronoi and mesh bounds share: two global constants in one metric."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ..arrays import ROUNDING, Array
from ..assumptions.base import Corridor
from ..band import Boxes
from ..compute import Compute, host
from ..errors import InputError
from ..mesh import Product
from ..samples import Samples
from ..search.finding import Finding
from ..surrogates.frozen import Frozen
from ..surrogates.model import ModelError

_PROBES = 8  # points at which the model's allowance for its own rounding is read
_OWN_PRECISION = (
    "This bound is proven for the model's weights in float64, which predict runs. Its rounding in "
    f"its own precision is only judged at {_PROBES} points; method='refine' proves that too."
)


@dataclass(frozen=True, eq=False)
class Constants:
    """Euclidean Lipschitz constants in the coordinates u·lengths.

    Attributes:
        k_f, k_g: shape (m,); of the simulator, and of the model `function`.
        floor: shape (m,); the noise, and an allowance for rounding.
        reach: shape (2, d); the box on which `k_g` holds.
    """

    function: Frozen
    compute: Compute
    lengths: Array
    k_f: Array
    k_g: Array
    floor: Array
    reach: Array

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        function: Frozen,
        corridor: Corridor,
        method: str,
        every: Samples | Product | None = None,
        earlier: "Constants | None" = None,
    ) -> Self:
        """Refuses if either constant is infinite.

        Args:
            every: all the samples, if the corridor has only some.
            earlier: those of the same function and assumptions, whose search for k_g may serve.
        """
        samples, compute, lengths = corridor.samples, corridor.compute, corridor.lengths
        k_f = simulator_constant(corridor, method)
        reach = _reach(samples if every is None else every)
        if earlier and np.array_equal(earlier.reach, reach):
            k_g = earlier.k_g
        else:
            hull = Boxes(*compute.tensor(reach)[:, None])
            k_g = host(function.lipschitz(compute.tensor(lengths), hull))
        if not np.isfinite(k_g).all():
            raise InputError(
                f"method={method!r} needs a model with a finite Lipschitz constant, and this one "
                "has none. Use method='refine'."
            )
        # k_g holds for exact arithmetic. A band on a single point is the model's own allowance
        # for its rounding, of which the formulas commit at most four half-widths.
        points = compute.tensor(samples.region.probes(_PROBES))
        band = function.band(Boxes(points, points))
        own = 2 * host((band.high - band.low).nan_to_num(np.inf, np.inf).amax(0))
        size = samples.sizes + (k_f + k_g) * np.linalg.norm(lengths)
        floor = samples.noise + own + 2 * ROUNDING * (size + samples.noise)
        return cls(function, compute, lengths, k_f, k_g, floor, reach)

    @property
    def total(self) -> Array:
        """K_f + K_g, kept above 0 so that it can divide."""
        return np.maximum(self.k_f + self.k_g, 1e-150)

    def predict(self, u: Array) -> Array:
        return self.compute.map(self.function, u, self.function.forward_footprint)

    def errors(self, fitted: Array, y: Array) -> Array:
        """At least |f − g| at the samples, and infinite where g is not a number."""
        return np.nan_to_num(np.abs(y - fitted) + self.floor, copy=False, nan=np.inf, posinf=np.inf)

    def unbounded(self) -> Finding:
        """The finding when there are no samples."""
        d, infinite = len(self.lengths), np.full(len(self.k_f), np.inf)
        cube = np.zeros((1, d)), np.ones((1, d))
        return Finding(infinite, np.inf, np.full(d, 0.5), *cube, infinite[:1])

    def __str__(self) -> str:
        return f"K_f = {self.k_f.max():.4g} and K_g = {self.k_g.max():.4g}"


def _reach(samples: Samples | Product) -> Array:
    """Shape (2, d): the box around the cube and the samples, as g may be steeper past a face."""
    product = samples if isinstance(samples, Product) else Product.plain(samples)
    ends = np.empty((2, len(product.meshed)))
    ends[:, ~product.meshed] = product.u.min(0, initial=0), product.u.max(0, initial=1)
    for j, axis in zip(np.flatnonzero(product.meshed), product.nodes, strict=True):
        ends[:, j] = axis.min(initial=0), axis.max(initial=1)
    return ends


def simulator_constant(corridor: Corridor, method: str) -> Array:
    """K_f in the corridor's own metric, which must be finite."""
    k_f = corridor.lipschitz(corridor.lengths)
    if not np.isfinite(k_f).all():
        raise InputError(
            f"method={method!r} needs a finite bound on every slope: Lipschitz, or Slopes with "
            "finite limits. Add one to assume, or use method='refine'."
        )
    return k_f


@torch.no_grad()
def with_attained(found: Finding, function: Frozen, corridor: Corridor) -> Finding:
    """The finding, with the error that the corridor allows at its worst point.

    It also notes if the model's owner runs it in less precision than `predict` does.
    """
    error = ModelError(corridor, function).at(corridor.compute.tensor(found.worst[None]))
    rounds = any(getattr(part, "rounds", False) for part in function.modules())
    attained = min(float(error.max()), float(found.bounds.max()))
    notes = (_OWN_PRECISION,) * (rounds and _OWN_PRECISION not in found.notes)
    return replace(found, attained=attained, notes=found.notes + notes)
