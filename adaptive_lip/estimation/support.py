"""Whether runs that nothing has probed can support an estimate, and where to run if they cannot.

Random runs leave the corners of the domain far away, all the more in many inputs, and a function
that grows towards one can be any size there. The limits below are shares of the outputs' range.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..samples import Samples
from . import extremes
from .atlas import Atlas, fewest_runs, too_few
from .parts import node_parts
from .window import extent

_FAR = 0.5  # of a side of the domain: a place with no run this near is unexplored
_FAR_MARGIN = 2.0  # on the bars, while a likely extreme is unexplored
# The highest bar, for a fit that is close, fair, or poor.
_CLOSE, _FAIR, _POOR = 0.008, 0.025, 0.5
# The overshoot is how far the interpolant goes beyond every output. It may be wrong by all of a
# large one, as a limit may bite there, and by a slight one too unless the fit is close. On the
# flank of a peak, or past the last of these, growth may go on to any height.
_SLIGHT, _STEEP, _LARGE, _RUNAWAY = 0.1, 0.25, 0.4, 0.75
_MANY_INPUTS = 10  # with more than this, few of the inputs are taken to act together
_NAMED, _NUMBERS = 6, 60  # the most places in a note, and the most coordinates if it has several


@dataclass(frozen=True, eq=False)
class Doubt:
    """A reason to distrust an estimate.

    Attributes:
        places: unit points (k, d) whose runs would help to settle it, most needed first.
        extra: shape (m,); to be added to the estimate. Infinite if there is no bound.
        margin: a further factor on the bars.
    """

    note: str
    places: Array
    extra: Array
    margin: float = 1.0

    @property
    def fatal(self) -> bool:
        return bool(np.isinf(self.extra).any())


def doubt_about(atlas: Atlas, samples: Samples) -> Doubt | None:
    """What the runs leave open at the places where the simulator is likeliest to be extreme."""
    u, y, d = samples.u, atlas.scaled(samples.y), samples.domain.d
    spread = np.maximum(np.ptp(y, axis=0), 1e-300) + 4 * atlas.noise
    if too_few(samples):
        note = f"An estimate needs at least {fewest_runs(d)} runs inside the domain."
        return Doubt(note, u[:0], np.full_like(spread, np.inf))
    if not len(places := extremes.places_to_try(atlas, samples)):
        return None
    low, high, overshoot = y.min(0), y.max(0), np.empty_like(spread)
    for nodes in node_parts(len(spread), len(places)):
        values = atlas.predict(places, nodes)
        overshoot[nodes] = np.maximum(values - high[nodes], low[nodes] - values).max(0)
    overshoot /= spread
    bars = np.maximum(atlas.peaks.max(0) * atlas.unit - 1e-12 * np.maximum(high, -low), 0) / spread
    sides = extent(samples.domain)
    unexplored = KDTree(u / sides).query(places / sides)[0].max() > _FAR
    peaked = extremes.long_tailed(y).any(0)
    unknown = (overshoot > _RUNAWAY) | (peaked & ((bars > _POOR) | (overshoot > _STEEP)))
    unknown |= unexplored & ((bars > _FAIR) | (len(u) < _few(d)))
    counts = overshoot > np.where(bars > _CLOSE, _SLIGHT, _LARGE)
    extra = np.where(counts, overshoot * spread, 0)
    if unknown.any():
        reason = "These runs cannot support an estimate: the simulator may go far beyond them"
    elif extra.any() or unexplored:
        reason = "The estimate is wider because no run is near where the simulator may be extreme"
    elif (overshoot > _SLIGHT).any():
        reason = "The estimate takes the simulator to go on beyond its runs, with no limit reached"
    else:
        return None
    extra = atlas.absolute(extra, samples.sizes)
    named = samples.domain.from_unit(places[: np.clip(_NUMBERS // d, 1, _NAMED)])
    listed = "; ".join(f"({samples.domain.describe(x)})" for x in named)
    extra, margin = np.where(unknown, np.inf, extra), _FAR_MARGIN if unexplored else 1.0
    return Doubt(f"{reason}. Run it at {listed}.", places, extra, margin)


def _few(d: int) -> int:
    """Under so many runs, a fit says nothing of a place that is far from them all."""
    return d * (d + 5) + 6 if d <= _MANY_INPUTS else 6 * d + 6
