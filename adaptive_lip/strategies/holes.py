"""Runs at the worst of the holes: the places where a bound is still over what the goal allows."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..geometry.picking import among_failures, beside_failures, clear_of, untried, worst_first
from ..samples import Samples
from ..search.refinement import Excuse
from ..study import Study
from .base import Request

# Points (k, d) in holes, and the share of its tolerance that each uses, given those to pass over.
HoleFinder = Callable[[Excuse | None], tuple[Array, Array]]


class HoleFiller:
    """Chooses points for one study, and notices when they stop helping."""

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        self.study, self.rng = study, rng
        self._best = (np.inf, 0, 0)  # the least worst share so far, its runs, and rounds since

    def points(self, samples: Samples, request: Request, find: HoleFinder, aspect: Array) -> Array:
        """Worst first, spaced in the metric `aspect`; no rows if no run would help."""
        runs, d = self.study.runs(samples), self.study.inputs.d
        if not len(runs):
            count = max(request.wanted, request.batch_size or 2 * d + 1)
            return self.study.region.spread(count, self.rng)
        aspect, failed = aspect[:d], request.failed
        holes, shares = find(beside_failures(runs, failed, aspect) if len(failed) else None)
        holes = holes[:, :d]
        hopeful = ~among_failures(holes, runs, failed, aspect)
        if (hopeful & (shares > 1)).any():  # the others may need no run at all
            hopeful &= shares > 1
        holes, shares = holes[hopeful], shares[hopeful]
        if self.stalled(shares.max(initial=0), len(runs)):
            return holes[:0]
        chosen = worst_first(holes, shares, runs, request.pending, aspect, request.wanted)
        points = self.study.region.nearest(clear_of(holes[chosen], failed, runs, aspect, self.rng))
        return points[untried(points, np.vstack([runs, failed]))][: request.batch_size]

    def stalled(self, worst: float, n: int) -> bool:
        """Whether many rounds, which multiplied the runs, left the worst share as it was."""
        best, then, rounds = self._best
        self._best = (worst, n, 0) if worst < 0.95 * best or not then else (best, then, rounds + 1)
        return rounds >= 5 and n > 8 * then + 100 * self.study.domain.d
