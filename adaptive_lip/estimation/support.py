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
from .atlas import Atlas, fewest_runs

_FAR = 0.5  # of a side of the domain: a place with no run this near is unexplored
_FAR_MARGIN = 2.0  # on the bars, while a likely extreme is unexplored
_RESOLVED = 0.025  # with higher bars than this, nothing can be said of an unexplored place
_UNRESOLVED = 0.5  # and with higher bars than this, nothing of the height of a peak
# Where the interpolant goes beyond every output by more than the first of these, it may be wrong
# by all of that, as a limit may bite there. Past the second, growth may go on to any height.
_OVERSHOOT, _RUNAWAY = 0.4, 0.75
_NAMED = 6  # places, in a note


@dataclass(frozen=True, eq=False)
class Doubt:
    """A reason to distrust an estimate.

    Attributes:
        places: unit points (k, d) whose runs would help to settle it, most needed first.
        least: shape (m,); the least error that may be claimed. Infinite if there is no bound.
        margin: a further factor on the bars.
    """

    note: str
    places: Array
    least: Array
    margin: float = 1.0

    @property
    def fatal(self) -> bool:
        return bool(np.isinf(self.least).any())


def doubt_about(atlas: Atlas, samples: Samples) -> Doubt | None:
    """What the runs leave open at the places where the simulator is likeliest to be extreme."""
    u, y, d = samples.u, samples.y, samples.domain.d
    spread = np.maximum(np.ptp(y, axis=0), 1e-300) + 4 * atlas.noise
    if len(samples) < fewest_runs(d):
        note = f"An estimate needs at least {fewest_runs(d)} runs inside the domain."
        return Doubt(note, u[:0], np.full_like(spread, np.inf))
    if not len(places := extremes.places_to_try(atlas, samples)):
        return None
    values = atlas.predict(places)
    overshoot = np.maximum(values - y.max(0), y.min(0) - values).max(0) / spread
    bars = np.maximum(atlas.peaks.max(0) * atlas.unit - 1e-12 * np.abs(y).max(0), 0) / spread
    unexplored = KDTree(u).query(places)[0].max() > _FAR
    peaked = extremes.long_tailed(y) | extremes.long_tailed(-y)
    unknown = (overshoot > _RUNAWAY) | (peaked & (bars > _UNRESOLVED))
    unknown |= unexplored & (bars > _RESOLVED)
    least = np.where(overshoot > _OVERSHOOT, overshoot * spread, 0)
    if unknown.any():
        reason = "These runs cannot support an estimate: the simulator may go far beyond them"
    elif least.any() or unexplored:
        reason = "The estimate is wider because no run is near where the simulator may be extreme"
    else:
        return None
    named = samples.domain.from_unit(places[:_NAMED])
    listed = "; ".join(f"({samples.domain.describe(x)})" for x in named)
    least, margin = np.where(unknown, np.inf, least), _FAR_MARGIN if unexplored else 1.0
    return Doubt(f"{reason}. Run it at {listed}.", places, least, margin)
