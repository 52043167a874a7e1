"""Telling a jump or solver noise from a steep or kinked function, by zooming in along a line."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array

_SHORTEST = 1e-6  # of the domain: a change over less than this counts as a discontinuity
_PARTS = 4
_STEPS = 3  # the last ones, which are too short for any slope to show


@dataclass(frozen=True, eq=False)
class Zoom:
    """A line between two runs, cut into even parts. Each step keeps the part that is out of line.

    On a continuous function the parts soon rise alike. At a jump one part stays out of line, and
    under noise all do.

    Attributes:
        points: shape (k + 1, d); the two ends, and between them the points to run.
        odd: shape (steps, 2, m); how far out of line the worst part was so far, and the runner-up.
    """

    points: Array
    odd: Array

    @classmethod
    def between(cls, ends: Array, m: int) -> Self:
        return cls(np.linspace(ends[0], ends[1], _PARTS + 1), np.empty((0, 2, m)))

    @property
    def spacing(self) -> float:
        return float(np.abs(self.points[1] - self.points[0]).max())

    @property
    def finished(self) -> bool:
        return self.spacing < _SHORTEST / 16 and len(self.odd) >= _STEPS

    @property
    def size(self) -> Array:
        """Shape (m,): the largest change seen over next to no distance."""
        return self.odd[-_STEPS:, 0].max(0)

    def is_noise(self, output: int) -> bool:
        worst, second = self.odd[-_STEPS:, :, output].sum(0)
        return bool(second > 0.1 * worst)

    def closer(self, y: Array, harmless: Array) -> Self | None:
        """The next step, given the outputs at `points`; None if no part is out of line."""
        rises = np.diff(y, axis=0)
        odd = np.abs(rises - np.median(rises, axis=0))
        if (odd <= harmless).all():
            return None
        part = (odd / harmless).max(1).argmax()
        points = np.linspace(self.points[part], self.points[part + 1], len(self.points))
        return replace(self, points=points, odd=np.vstack([self.odd, [-np.sort(-odd, 0)[:2]]]))
