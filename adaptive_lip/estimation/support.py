"""Whether runs that nothing has probed can support an estimate, and where to run if they cannot.

Random runs leave the corners of the domain far away, all the more in many inputs, and a function
that grows towards one can be any size there. The limits below are shares of the outputs' range.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array
from ..samples import Samples
from . import extremes
from .atlas import Atlas, fewest_runs, too_few
from .parts import node_parts
from .patchwork import chart
from .window import corners, extent, outermost

_FAR = 0.5  # of a side of the domain: a place with no run this near is unexplored
_FAR_MARGIN = 2.0  # on the bars, while a likely extreme is unexplored
# The highest bar, for a fit that is close, fair, or poor.
_CLOSE, _FAIR, _POOR = 0.008, 0.025, 0.5
# The overshoot is how far the interpolant goes beyond every output. It may be wrong by all of a
# large one, as a limit may bite there, and by a slight one too unless the fit is close. On the
# flank of a peak, or past the last of these, growth may go on to any height.
_SLIGHT, _STEEP, _LARGE, _RUNAWAY = 0.1, 0.25, 0.4, 0.75
_STEPS = 0.2 * np.arange(7)  # from a corner, as shares of the way to the middle
_SHARPEST = 8.0  # the most that a bend at a corner multiplies the bars
_ALONE = 3  # of several outputs, so many of the worst fitted also get a kernel of their own
_MANY_INPUTS = 10  # with more than this, few of the inputs are taken to act together
_NAMED, _NUMBERS = 6, 60  # the most places in a note, and the most coordinates if it has several


@dataclass(frozen=True, eq=False)
class Doubt:
    """How far to distrust an estimate.

    Attributes:
        notes: the reason and where to run, if the runs leave a likely extreme open.
        places: unit points (k, d) whose runs would help to settle it, most needed first.
        extra: shape (m,); to be added to the estimate. Infinite if there is no bound.
        bars: shape (m,); what the highest bars are raised to.
        margin: a further factor on them.
    """

    notes: tuple[str, ...]
    places: Array
    extra: Array
    bars: Array | float = 0.0
    margin: float = 1.0

    @property
    def fatal(self) -> bool:
        return bool(np.isinf(self.extra).any())


def doubt_about(atlas: Atlas, samples: Samples) -> Doubt:
    """What the runs leave open at the places where the simulator is likeliest to be extreme."""
    u, y, d = samples.u, atlas.scaled(samples.y), samples.domain.d
    spread = np.maximum(np.ptp(y, axis=0), 1e-300) + 4 * atlas.noise
    if too_few(samples):
        note = f"An estimate needs at least {fewest_runs(d)} runs inside the domain."
        return Doubt((note,), u[:0], np.full_like(spread, np.inf))
    places, low, high = extremes.places_to_try(atlas, samples), y.min(0), y.max(0)
    bars = np.maximum(atlas.peaks.max(0) * atlas.unit - 1e-12 * np.maximum(high, -low), 0) / spread
    settled = Doubt((), u[:0], 0 * spread, _raised_bars(atlas, samples, places, bars, spread))
    if not len(places):
        return settled
    overshoot = np.empty_like(spread)
    for nodes in node_parts(len(spread), len(places)):
        values = atlas.predict(places, nodes)
        overshoot[nodes] = np.maximum(values - high[nodes], low[nodes] - values).max(0)
    overshoot /= spread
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
        return settled
    extra = atlas.absolute(extra, samples.sizes)
    named = samples.domain.from_unit(places[: np.clip(_NUMBERS // d, 1, _NAMED)])
    listed = "; ".join(f"({samples.domain.describe(x)})" for x in named)
    extra, margin = np.where(unknown, np.inf, extra), _FAR_MARGIN if unexplored else 1.0
    return Doubt((f"{reason}. Run it at {listed}.",), places, extra, settled.bars, margin)


def _raised_bars(
    atlas: Atlas, samples: Samples, places: Array, shares: Array, spread: Array
) -> Array:
    """Shape (m,): bars that are `shares` of the spread, raised for what lies beyond the runs."""
    domain, bars, inexact = samples.domain, shares * spread, np.flatnonzero(shares)
    middle = domain.cover.inside.mean(0) if domain.limits else 0.5
    suspects = np.vstack([places, max(atlas.surveys, key=lambda each: each.values[0]).points[0]])
    ends = np.unique(np.vstack([corners(domain), outermost(domain, suspects - middle)]), axis=0)
    lines, raised = ends + _STEPS[:, None, None] * (middle - ends), np.empty_like(bars)
    # Bars take f to be as rough beyond the runs as among them. Where the fit bends more at a corner
    # than anywhere farther in, as on a peak or at a root, f is likely to bend more still.
    for nodes in node_parts(len(bars), lines[..., 0].size):
        values = atlas.predict(np.concatenate(lines), nodes).reshape(*lines.shape[:2], -1)
        bends = np.abs(np.diff(values, 2, axis=0)).max(1)
        inner = bends[2:].max(0) + 1e-300
        sharper = bends[0].clip(inner, _SHARPEST * inner) / inner
        raised[nodes] = np.minimum(sharper * bars[nodes], bars[nodes] + 2 * bends[0])
    # A kernel that suits the other outputs may level off where this one's own would go on rising.
    for j in inexact[np.argsort(-shares[inexact])][: _ALONE * (len(bars) > 1)]:
        one, fitted = slice(j, j + 1), samples.take(slice(atlas.size))
        y, noise = atlas.scaled(fitted.y)[:, one], atlas.noise[one]
        own = chart(replace(fitted, y=y, shape=(), noise=noise, names=()))
        raised[j] += np.abs(own.predict(ends) - atlas.predict(ends, one)).max() / 2
    # What moves over a field's nodes, such as a front, may reach one only beyond the last run.
    if atlas.is_field and len(inexact):
        usual = np.minimum(np.median(shares[inexact]) * spread, bars.max())
        raised = np.maximum(raised, np.where(shares > 0, usual, np.median(bars[inexact])))
    return atlas.absolute(raised, samples.sizes)


def _few(d: int) -> int:
    """Under so many runs, a fit says nothing of a place that is far from them all."""
    return d * (d + 5) + 6 if d <= _MANY_INPUTS else 6 * d + 6
