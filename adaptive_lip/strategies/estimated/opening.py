"""The first runs: an even spread, which goes on only while the fit says little."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from ...arrays import Array
from ...domain import Domain
from ...estimation.atlas import Atlas
from ...estimation.exploration import distinct, farthest, promising
from ...estimation.extremes import long_tailed
from ...estimation.window import corners
from ...geometry.picking import untried
from ...region import region_of
from ...samples import Samples
from ..base import Request
from .memory import Memory

_CORNERED = 4  # up to so many inputs, the opening has every corner; one more if it is not `short`
_MANY_INPUTS = 12  # past so many, most are taken to be idle until the fit fails
_BLIND = 0.25  # of an output's range: a fit with a higher bar is no guide to where to run
_GROWTH = 1.3  # of the opening, at each step
_SPARE = 4  # times the longest opening: the points laid out, as runs may fail
_LOOKOUTS = 4096  # points of a region, among which pieces with no run are looked for
_NEIGHBOURS, _IN_SIGHT = 4, 2  # of a point's nearest runs, so many must be in sight of it
_STOPS = np.array([0.2, 0.4, 0.6, 0.8])  # along a line, at which it is tested to be in the region


@dataclass(frozen=True, eq=False)
class Opening:
    """Its points, and how many of them are due.

    Attributes:
        short: whether the bars must fall everywhere, so that refining them explores too.
    """

    domain: Domain
    seed: int
    short: bool

    @property
    def least(self) -> int:
        d = self.domain.d
        size = self.most - 6 * max(d - _MANY_INPUTS, 0)
        if self.short:
            size = min(12 + 3 * d, 34 + d) + 2**d * self._cornered
        return max(size, len(self._landmarks) + 2 * d) if self.domain.limits else size

    @property
    def most(self) -> int:
        return self.usual(self.domain.d)

    def usual(self, active: int) -> int:
        """Its size where the fit does not shorten it, if so many inputs matter."""
        return 24 + (7 + self.short) * active + 2**self.domain.d * self._cornered

    def size(self, samples: Samples, atlas: Atlas) -> int:
        """The runs that it should have in all, given a fit to those so far."""
        ranges = np.ptp(y := atlas.scaled(samples.y), axis=0)
        blind = atlas.peaks.max(0) * atlas.unit >= _BLIND * ranges
        # Beside outputs that vary, one that never does is no sign of a poor fit.
        if len(samples) >= self.least and (blind[ranges > 0].any() or not ranges.any()):
            # On the flank of a peak, a fit cannot tell which inputs matter.
            unsure = not ranges.any() or long_tailed(y).any()
            most = self.most if unsure else self.usual(int((~atlas.idle).sum()))
            return min(int(_GROWTH * len(samples)), max(most, self.least))
        return self.least

    def up_to(self, size: int, kept: Memory, samples: Samples, request: Request) -> Array:
        """The next points, until there are `size` runs in all."""
        taken = np.vstack([samples.u, request.pending])
        if len(taken) >= size or kept.opened >= len(self._points):
            return taken[:0]
        kept.turn += 1
        points = self._points[kept.opened :]
        worth = promising(points, samples.u, request.failed) & untried(points, taken)
        rows = np.flatnonzero(worth)[: size - len(taken)]
        kept.opened += int(rows[-1]) + 1 if len(rows) else len(points)
        return points[rows]

    @property
    def _cornered(self) -> bool:
        return self.domain.d <= _CORNERED + (not self.short)

    @cached_property
    def _corners(self) -> Array:
        return corners(self.domain) if self._cornered else self._spread[:0]

    @cached_property
    def _points(self) -> Array:
        d, spread = self.domain.d, self._spread
        points = [spread[: 4 * d], self._corners, spread[4 * d :]]
        if self.domain.limits:
            points = [self._landmarks, spread[2 * d :]]
        return distinct(np.vstack(points), spread[:0])

    @cached_property
    def _spread(self) -> Array:
        domain, count = self.domain, _SPARE * self.most
        if domain.limits:
            return region_of(domain).spread(count, np.random.default_rng(self.seed))
        spread = qmc.Halton(domain.d, rng=self.seed).random(count)
        return spread if domain.is_box else domain.cover.placed(spread)

    @cached_property
    def _landmarks(self) -> Array:
        """Under a `where`: a few points inside, corners, points on the edge and in each piece."""
        domain, d, region = self.domain, self.domain.d, region_of(self.domain)
        around = region_of(domain.box).spread(len(self._spread), np.random.default_rng(self.seed))
        edge = region.nearest(around[~region.contains(around)])
        first = np.vstack([self._spread[: 2 * d], self._corners])
        first = np.vstack([first, farthest(d + 2, edge, first)])
        taken = np.vstack([first, self._spread[2 * d : 4 * d]])
        return np.vstack([first, _out_of_sight(domain, taken, self.most // 2)])


def _out_of_sight(domain: Domain, taken: Array, most: int) -> Array:
    """Points for the pieces of a region from which no straight way leads to the nearest `taken`.

    Across a gap f may be anything, however well the fit does on this side.
    """
    region, candidates, known = region_of(domain), domain.cover.inside[:_LOOKOUTS], len(taken)
    while len(taken) < known + most:
        near = taken[KDTree(taken).query(candidates, _NEIGHBOURS)[1]]
        stops = domain.snapped(near + _STOPS[:, None, None, None] * (candidates[:, None] - near))
        clear = region.contains(stops.reshape(-1, region.d)).reshape(stops.shape[:-1]).all(0)
        candidates = candidates[(clear.sum(1) < _IN_SIGHT) & untried(candidates, taken)]
        if not len(candidates):
            break
        taken = np.vstack([taken, farthest(1, candidates, taken)])
    return taken[known:]
