"""Which places the bars call for: to lower them, and then to test them."""

from functools import partial
from math import isqrt

import numpy as np

from ...arrays import Array
from ...estimation import exploration, extremes
from ...estimation.atlas import Atlas
from ...samples import Samples
from ..base import Request
from .memory import Memory
from .opening import Opening

_GROWTH = 0.15  # of the runs so far: the size of a round
_LEVEL = 0.8  # a round takes the places whose bar is above this share of the aim
_DEPTH = 30  # and within this factor of the highest, as the fit will change before the rest matter
_EXPLORE = 0.15  # for each such place, this many runs go where runs are sparsest
_EASY = 0.15  # of the allowed error: a fit whose highest bar is under this is close
_MANY_ACTIVE = 10  # past so many inputs that matter, each adds half a probe and not two
_IDLE_PER_PROBE = 8  # idle inputs, for each further probe
_TURNING = 0.05  # of the aim: a peak of the fit with a lower bar is not probed


def refining(
    atlas: Atlas,
    samples: Samples,
    request: Request,
    first: Array,
    aim: float,
    rng: np.random.Generator,
) -> Array:
    """`first`, the places with the highest bars, and a few where runs are sparsest."""
    n, busy = len(samples), len(request.pending)
    most = max(4, int(_GROWTH * n), min(request.wanted + busy, n)) - busy
    level = max(_LEVEL * aim, atlas.shares.max() / _DEPTH)
    picks = highest_bars(atlas, samples, request, first, most, level)
    if not (len(picks) or busy):
        picks = _around_misfit(atlas, samples, request)
    extra = int(_EXPLORE * len(picks) + rng.random())
    spare = samples.region.draw(500 + 4 * extra, rng)
    spare = spare[exploration.promising(spare, samples.u, request.failed)]
    taken = np.vstack([samples.u, request.pending, picks])
    spare = exploration.distinct(spare, taken)
    return np.vstack([picks, exploration.farthest(extra, spare, taken)])


def _around_misfit(atlas: Atlas, samples: Samples, request: Request) -> Array:
    """Steps from the run that the fit misses most, as it may at a kink that it takes for noise."""
    patch = atlas.patches[atlas.shares.max(1).argmax()]
    row = patch.members[(patch.misfit.max(1) * patch.inside).argmax()]
    points = exploration.distinct(extremes.around(samples, row, ~atlas.idle), samples.u)
    return points[exploration.promising(points, samples.u, request.failed)]


def first_probes(atlas: Atlas, samples: Samples, opening: Opening, aim: float, most: int) -> Array:
    """The flanks of sharp peaks, steps inside the corners, and the fit's own peaks."""
    flanks = extremes.flanks(atlas, samples, opening.least)
    if atlas.shares.max() > _EASY:
        flanks = np.vstack([flanks, extremes.beside_corners(atlas, samples, max(most // 2, 2))])
    return np.vstack([flanks, atlas.turning_points(_TURNING * aim)[: most // 2]])


def highest_bars(
    atlas: Atlas, samples: Samples, request: Request, first: Array, most: int, level: float
) -> Array:
    """`first`, then the highest bars: `most` in all."""
    allowed = partial(exploration.promising, good=samples.u, failed=request.failed)
    first = exploration.distinct(first, np.vstack([samples.u, request.pending]))
    first = first[allowed(first)]
    most = min(most - len(first), request.batch_size or len(samples))
    picks = atlas.pick(most, level, np.vstack([request.pending, first]), allowed)
    return np.vstack([first, picks])


def probes_needed(
    atlas: Atlas, samples: Samples, kept: Memory, opening: Opening, climbs: bool
) -> int:
    """How many runs at the weakest places must be no surprise before an audit."""
    active = samples.domain.d - int(atlas.idle.sum())
    least = 4 + 2 * min(active, _MANY_ACTIVE) + max(active - _MANY_ACTIVE, 0) // 2
    if not opening.short:  # the goal leaves many bars high
        least = active + 8 if climbs else 4 * active + 4
    least = max(least + (samples.domain.d - active) // _IDLE_PER_PROBE, isqrt(len(samples)))
    if kept.probes < least or atlas.shares.max() <= _EASY or not opening.short:
        return least
    # Only a close fit may do with less than a long opening and the probes after it.
    return max(least, kept.probes + opening.usual(active) + least - len(samples))
