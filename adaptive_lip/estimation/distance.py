"""How far a model is from the interpolant of the runs. Neither costs a run, so this is proven."""

import numpy as np

from ..arrays import Array
from ..band import Boxes
from ..compute import Compute, host
from ..samples import Samples
from ..search.refinement import RTOL, Refinement
from ..surrogates.frozen import Frozen
from ..surrogates.model import ModelError
from .learnt import Learnt
from .patchwork import Blend

_WORK = 6e8  # floats of working memory that all the boxes may take together: a few seconds


def has_bands(function: Frozen, d: int) -> bool:
    """Whether anything is known of a model between the points where it is run."""
    band = function.band(Boxes.cube(d, function.device))
    return bool((band.high - band.low).isfinite().all())


def largest_gap(
    function: Frozen, blend: Blend, samples: Samples, compute: Compute, tolerance: Array
) -> tuple[Array, Array, Array]:
    """max |function − blend|, by branch and bound, to within `tolerance` (m,) if work allows.

    Returns the bound (m,), the largest gap seen at a point (m,), and that point (d,).
    """
    # A refinement stops within RTOL of what it bounds, so this offset makes that the tolerance.
    offset = tolerance / RTOL
    errors = np.tile(offset, len(blend.low)).reshape(-1, *samples.shape)
    tube = Learnt(samples.domain.state(), blend.arrays(), errors).corridor(samples, compute)
    error = ModelError(tube, function)
    search = Refinement(error, max_cells=int(_WORK / error.footprint) + 1)
    found = search.tighten()
    return found.bounds - offset, host(search.attained) - offset, found.worst
