"""The safe set: where in the domain f keeps its limits."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Mask, positive
from ..outputs import by_output
from ..samples import Samples
from .answer import Answer
from .base import Room
from .evidence import Evidence, Known
from .spec import Limited


@dataclass(frozen=True, eq=False, repr=False)
class Labels(Answer):
    """Which points are safe.

    Attributes:
        share: the least and the most of the domain that keeps the limits, by volume. Only the
            region counts, and each value of a whole number counts alike.
    """

    share: tuple[float, float]
    goal: "SafeSet | None" = field(default=None, compare=False)
    evidence: Evidence | None = field(default=None, compare=False)

    def safe(self, X: Any) -> Mask:
        """Shape (n,): true only where f keeps the limits, and never outside the domain.

        Once the answer is settled, it is false only where f breaks them or is nearer than `within`.
        """
        goal, evidence = self.goal, self.evidence
        assert goal is not None and evidence is not None
        samples = evidence.samples
        X = samples.domain.rows(X)
        safe = samples.domain.contains(X)
        ends = evidence.interval(  # narrowing is slow where no search has settled the label
            X[safe], lambda low, high: (goal.doubt(low, high, samples) > 0) & self.settled
        )
        low, high = map(torch.tensor, ends)
        safe[safe] = (goal.overshoot(low, high, samples) <= 0).all(1).numpy()
        return safe

    def implies(self, claim: Self) -> bool:
        inside = self.share[0] >= claim.share[0] - 1e-6 and self.share[1] <= claim.share[1] + 1e-6
        return inside and super().implies(claim)

    def _attached(self, goal: Any, evidence: Any) -> Self:
        return replace(self, share=(self.share[0], self.share[1]), goal=goal, evidence=evidence)


class SafeSet(Limited):
    """Asks where the output stays within some limits. The answer's `safe(X)` labels points.

    Args:
        low, high: as for `Spec`.
        within: a point where f is nearer than this to a limit may be labelled unsafe.
    """

    def __init__(self, *, low: Any = -np.inf, high: Any = np.inf, within: Any) -> None:
        super().__init__(low, high)
        self.within = by_output(within, "within", positive)

    def tolerance(self, samples: Samples) -> Array:
        self.limits(samples)  # which must have the output's shape too
        return samples.per_output(self.within, "within") / 2

    def excess(self, f: Known, samples: Samples) -> Tensor:
        doubt = self.doubt(f.low, f.high, samples)
        return doubt[:, None] * doubt.new_tensor(self.tolerance(samples))

    def doubt(self, low: Tensor, high: Tensor, samples: Samples) -> Tensor:
        """Shape (b,), in tolerances: at most 0 if every output is safe, or some one is unsafe."""
        tolerance = low.new_tensor(self.tolerance(samples))
        safe = (self.overshoot(low, high, samples) / tolerance).amax(1)
        # With its ends swapped, an interval's overshoot is how far all of it is past a limit.
        unsafe = (-self.overshoot(high, low, samples) / tolerance - 2).amin(1)
        return torch.minimum(safe, unsafe)

    def room(self, values: Array, samples: Samples) -> Room:
        """For whichever label is easier to prove."""
        (low, high), tolerance = self.limits(samples), self.tolerance(samples)
        safe = np.array([high - values, values - low])
        unsafe = 2 * tolerance - safe[::-1]
        best = (unsafe / tolerance).max((0, 2), keepdims=True)
        easier = best > (safe / tolerance).min((0, 2), keepdims=True)
        above, below = np.where(easier, np.where(unsafe / tolerance == best, unsafe, np.inf), safe)
        return above, below

    def answer(self, evidence: Evidence) -> Labels:
        samples = evidence.samples

        def label(f: Known) -> tuple[Tensor, Tensor]:
            inside = (self.overshoot(f.low, f.high, samples) <= 0).all(1)
            return inside, (self.overshoot(f.high, f.low, samples) > 0).any(1)

        settled = bool((self.largest_share(evidence, decide=True) <= 1).all())
        least, most = evidence.volume(label)
        sentence = (
            f"between {np.floor(1000 * least) / 10:g}% and {np.ceil(1000 * most) / 10:g}% of the "
            f"domain keeps the limits of {self}. "
            + ("Every point is labelled." if settled else "Some safe points are not yet labelled.")
        )
        return Labels(evidence.kind, settled, sentence, (least, most), self, evidence)
