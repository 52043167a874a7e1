"""How hard some runs put a stated assumption to the test."""

from math import ceil

import numpy as np
from scipy.spatial import KDTree

from ..assumptions.base import Assumption
from ..assumptions.combined import corridor_of
from ..assumptions.second_order.axis_curvature import AxisCurvature
from ..compute import Compute
from ..samples import Samples

TOO_FEW = (
    "The runs are too few, or too close together, to have tested the assumptions: a constant that "
    "is far too small would pass. Add runs at random places."
)
_VALUES = 10_000  # runs times outputs, at most, on which that share is measured
_CELLS, _OCCUPIED = 64, 12  # of so many parts of the domain, the runs must lie in so many


def utilization(assumption: Assumption, samples: Samples) -> float | None:
    """A share of the assumption that the runs use: 0 is none of it, and past 1 they refute it."""
    if len(samples) < 2:
        return None
    if not isinstance(assumption, AxisCurvature):  # which needs whole lines of runs
        samples = _some(samples, max(_VALUES // samples.y.shape[1], 200))
    return corridor_of([assumption], samples, Compute()).utilization()


def too_few(samples: Samples) -> bool:
    if not samples.domain.is_box:  # its parts are then the surroundings of some spread points
        sites = np.unique(samples.region.probes(_CELLS), axis=0)
        occupied = np.unique(KDTree(sites).query(_some(samples, _VALUES).u)[1])
        return len(occupied) < min(_OCCUPIED, len(sites))
    side = ceil(_CELLS ** (1 / samples.domain.d))
    cells = (_some(samples, _VALUES).u * side).astype(int).clip(max=side - 1)
    return len(np.unique(cells, axis=0)) < _OCCUPIED


def _some(samples: Samples, most: int) -> Samples:
    if len(samples) <= most:
        return samples
    return samples.take(np.random.default_rng(0).choice(len(samples), most, replace=False))
