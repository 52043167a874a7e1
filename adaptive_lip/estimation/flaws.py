"""What no smooth fit can follow: runs that conflict, jumps, and a solver's noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index, Mask, Plain
from ..domain import Domain
from ..geometry.picking import untried
from ..region import region_of
from ..samples import Samples

_SHORTEST = 1e-6  # of the domain: a change over less than this counts as a discontinuity
_DECIMALS = 10  # runs whose unit coordinates agree to so many are at one place
_WIDEST_GAP = 0.01  # of the domain: a change across a narrower gap of failed runs is a jump
_PARTS = 4  # into which each step cuts the line
_STEPS = 3  # the last ones, which are too short for any slope to show


def conflict(samples: Samples, allowed: Array) -> str | None:
    """Names the two runs at one place that differ most, if by over `allowed` (m,) and the noise."""
    labels = np.unique(samples.u.round(_DECIMALS), axis=0, return_inverse=True)[1].ravel()
    most, sentence = 1.0, None
    for label in np.flatnonzero(np.bincount(labels) > 1):
        rows = np.flatnonzero(labels == label)
        excess = (np.ptp(samples.y[rows], axis=0) - 2 * samples.noise) / allowed
        if excess.max() > most:
            most, output = excess.max(), int(excess.argmax())
            pair = np.sort(rows[samples.y[rows, output].argsort()[[0, -1]]])
            both = " and ".join(samples.describe(i, output) for i in pair)
            sentence = f"Two runs at the same place conflict: {both}."
    return sentence


@dataclass(frozen=True, eq=False)
class LineSearch:
    """Tells a jump or noise from a steep or kinked function, along a line between two runs.

    Each step cuts the line into parts, and keeps the part whose rise is least like the others'.
    On a continuous function the parts soon rise alike. At a jump one part stays unlike the rest,
    and under noise all do.

    Attributes:
        points: shape (k + 1, d); the two ends, and between them the points to run.
        deviations: shape (steps, 2, m); at each step so far, the largest deviation of a part's
            rise from the usual one, and the second largest.
        blocked: whether no run could be made between the ends.
    """

    points: Array
    deviations: Array
    blocked: bool = False

    @classmethod
    def between(cls, ends: Array, m: int) -> Self:
        return cls(np.linspace(ends[0], ends[1], _PARTS + 1), np.empty((0, 2, m)))

    @classmethod
    def restore(cls, state: Plain) -> Self:
        return cls(state["points"], state["odd"])

    def state(self) -> Plain:
        return {"points": self.points, "odd": self.deviations}  # their name in a store

    def to_run(self, samples: Samples, failed: Array) -> Array:
        """Its points that have neither a run nor a failure."""
        points = self.points[self.runs(samples) < 0]
        return points[untried(points, failed)]

    def runs(self, samples: Samples) -> Index:
        """The sample that stands for each of its points, or −1 if there is none."""
        distances, rows = KDTree(samples.u).query(self.points, p=np.inf)
        return np.where(distances <= self.spacing / 20, rows, -1)

    def lies_in(self, domain: Domain) -> bool:
        """Whether it has a length, and all of its points can be run."""
        return self.spacing > 0 and bool(region_of(domain).contains(self.points).all())

    @property
    def spacing(self) -> float:
        return float(np.abs(self.points[1] - self.points[0]).max())

    @property
    def finished(self) -> bool:
        return self.blocked or (self.spacing < _SHORTEST / 16 and len(self.deviations) >= _STEPS)

    @property
    def size(self) -> Array:
        """Shape (m,): the largest change seen over next to no distance."""
        return self.deviations[-_STEPS:, 0].max(0)

    def is_noise(self, output: int) -> bool:
        worst, second = self.deviations[-_STEPS:, :, output].sum(0)
        return bool(second > 0.1 * worst)

    def closer(self, y: Array, ran: Mask, harmless: Array) -> Self | None:
        """The next step, given the outputs of the points that `ran`; None if nothing is amiss."""
        if not (ran[0] and ran[-1]):
            return None
        if not ran[1:-1].any():
            # The change is a jump if it has kept its size while the line shrank to a narrow gap.
            sizes = (self.deviations[-_STEPS:, 0] / harmless).max(1)
            lasts = len(sizes) == _STEPS and sizes[-1] > sizes[0] / 2
            narrow = _PARTS * self.spacing < _WIDEST_GAP
            return replace(self, blocked=True) if lasts and narrow else None
        lengths, rises = np.diff(np.flatnonzero(ran))[:, None], np.diff(y, axis=0)
        slopes = rises / lengths
        # Of only two parts, the flatter is the one without the jump.
        flatter = np.take_along_axis(slopes, np.abs(slopes).argmin(0)[None], 0)
        deviations = np.abs(rises - lengths * (np.median(slopes, 0) if len(y) > 3 else flatter))
        if (deviations <= harmless).all():
            return None
        part = (deviations / harmless).max(1).argmax()
        points = np.linspace(self.points[ran][part], self.points[ran][part + 1], len(self.points))
        largest = -np.sort(-deviations, 0)[:2]
        return replace(self, points=points, deviations=np.vstack([self.deviations, [largest]]))
