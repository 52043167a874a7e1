"""The search for a jump or noise, once the bars have stopped falling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...arrays import Array, Plain
from ...estimation.atlas import Atlas
from ...estimation.flaws import LineSearch
from ...estimation.kernel import SMOOTH
from ...samples import Samples
from ...study import Study
from . import diagnosis
from .memory import Memory

LOOKS = 1.5  # the runs grow by this factor between looks
_PROGRESS = 0.7  # the highest bar must fall to this share of its lowest, to count as falling
_PATIENCE = 3  # a smooth fit is suspected only once the runs have grown so much with no progress


@dataclass
class JumpFinder:
    """Starts line searches, steps them, and notes in a `Memory` what they find.

    Attributes:
        line: the search that is under way.
        asked: whether the points of its present step have been handed out.
    """

    line: LineSearch | None = None
    asked: bool = False

    @classmethod
    def restore(cls, state: Plain | None) -> Self:
        return cls(LineSearch.restore(state), state["asked"]) if state else cls()

    def state(self) -> Plain | None:
        return {"asked": self.asked, **self.line.state()} if self.line else None

    def look(self, atlas: Atlas, samples: Samples, kept: Memory) -> None:
        """Start a line search if the highest bar has not halved; give up if it has long stalled."""
        domain, n, highest = samples.domain, len(samples), atlas.shares.max()
        patch = atlas.patches[atlas.shares.max(1).argmax()]
        suspect = patch.kernel.order < SMOOTH or n > _PATIENCE * kept.lowest[0]
        if suspect and highest > kept.last_look[1] / 2:
            # A step from one whole number to the next is no jump, so the line keeps to one.
            ends = patch.suspects()
            ends[1] = np.where(domain.discrete, ends[0], ends[1])
            if (line := LineSearch.between(ends, samples.y.shape[1])).lies_in(domain):
                self.line, self.asked = line, False
        kept.last_look = [n, highest]
        if highest < _PROGRESS * kept.lowest[1]:
            kept.lowest = [n, highest]
        stalled = diagnosis.stalled(n, int(kept.lowest[0]), domain.d, bool(atlas.noise.any()))
        kept.trouble = kept.trouble or stalled

    def has_no_run_left(self, samples: Samples, failed: Array) -> bool:
        """Whether its present step asks for nothing more: its points have failed, or had runs."""
        return bool(self.line and (self.asked or not len(self.line.to_run(samples, failed))))

    def points(self, samples: Samples, pending: Array, failed: Array) -> Array:
        assert self.line
        self.asked |= not len(pending)
        return pending[:0] if len(pending) else self.line.to_run(samples, failed)

    def step(
        self,
        samples: Samples,
        kept: Memory,
        study: Study,
        target_near: Callable[[Samples, Array], Array],
        *,
        overdue: bool,
    ) -> bool:
        """Narrow the search once its runs are in, or, if `overdue`, with those that are.

        Returns whether it found a roughness that the next fit should smooth over.
        """
        assert self.line
        ran = (rows := self.line.runs(samples)) >= 0
        if not (ran.all() or overdue):
            return False
        y, tolerance = samples.y[rows[ran]], study.tolerance(samples)
        target = target_near(samples, y)
        harmless = diagnosis.HARMLESS * target + 4 * samples.noise + kept.roughness
        line, self.line, self.asked = self.line.closer(y, ran, harmless), None, False
        if not (line and line.lies_in(samples.domain)):  # across a gap in the region, f may jump
            return False
        if not line.finished:
            self.line = line
            return False
        noisy = line.is_noise(int((line.size / harmless).argmax()))
        if noisy and not study.goal.about_model:  # noise is taken to be alike everywhere
            target = tolerance
        sizes, note, kept.trouble = diagnosis.discontinuity(line, samples, target, harmless)
        kept.notes += [note]
        if rough := noisy if kept.trouble else bool((sizes <= diagnosis.FATAL * tolerance).all()):
            kept.roughness = np.maximum(sizes, kept.roughness)
        return rough
