"""A test of a surrogate on fresh uniform runs, whose statement rests on no assumption."""

from dataclasses import dataclass
from math import ceil, floor, log
from typing import Any, Self

from scipy.special import betaincinv

from ..arrays import Array, Plain, brief, numbers
from ..errors import InputError

COVERAGE = CONFIDENCE = 0.95
# A loop's first audit seldom fails, so it takes this part of the risk: at the default coverage,
# what 60 runs need. Each later one takes a part of what is left.
_FIRST, _LATER = 0.925, 0.6
_ON_REQUEST = 0.5  # the part that an audit on request takes, so that it may be made once more
_UNMOVED = 1e-5  # of a range: rounding that is too fine to mention


def share(value: Any, name: str, *, optional: bool = False) -> float:
    """A user's share, strictly between 0 and 1; or 0 too if it is `optional`."""
    number = numbers(value, name)
    if number.ndim or not (0 < number < 1 or (optional and number == 0)):
        none = ", or 0 for no audit" * optional
        raise InputError(f"{name} must be a share such as 0.95, under 1{none}; got {value!r}.")
    return float(number)


def runs_needed(coverage: float, confidence: float = CONFIDENCE, part: float = _ON_REQUEST) -> int:
    """How many runs show that coverage with this part of the risk, if none of them misses."""
    return ceil(log(part * (1 - confidence)) / log(coverage))


def part_of_risk(attempt: int) -> float:
    """What the k-th audit of a loop takes. All together take the whole."""
    return _FIRST if attempt == 1 else (1 - _FIRST) * _LATER * (1 - _LATER) ** (attempt - 2)


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """At `confidence`, the error is within `tolerance` on at least `share` of the domain.

    Attributes:
        X, y: the runs, drawn uniformly after the surrogate was fixed.
        errors: |y − surrogate|, shape (n, m). A loop's audit of a field of over 100,000 nodes keeps
            it, and the tolerance, only at the nodes where some run is worst.
        tolerance: shape (m,); the target or bound, plus any stated noise. Under another goal than
            an absolute error, shape (n, m): the error at each run that would change the answer.
        coverage: the share that it set out to show.
        attempt: which of a study's audits it is.
        failures: runs that gave no output. The statement is about where the simulator runs.
        part: of the risk, 1 − confidence, that it takes. The rest is left for other attempts.
        moved: how far a run was from the point that was drawn, at most, as a share of an input's
            range. Where inputs were rounded, the statement is about the rounded points.
    """

    X: Array
    y: Array
    errors: Array
    tolerance: Array
    coverage: float = COVERAGE
    confidence: float = CONFIDENCE
    attempt: int = 1
    failures: int = 0
    part: float = _ON_REQUEST
    moved: float = 0.0

    @property
    def runs(self) -> int:
        return len(self.errors)

    @property
    def misses(self) -> int:
        """Runs at which some output was not within the tolerance."""
        return int((~(self.errors <= self.tolerance)).any(1).sum())

    @property
    def worst(self) -> float:
        """The largest error seen."""
        return float(self.errors.max(initial=0))

    @property
    def share(self) -> float:
        """The Clopper-Pearson lower limit."""
        hits, risk = self.runs - self.misses, self.part * (1 - self.confidence)
        return float(betaincinv(hits, self.misses + 1, risk)) if hits else 0.0

    @property
    def passed(self) -> bool:
        return self.share >= self.coverage

    def __repr__(self) -> str:
        failed = f"; {self.failures:,} more gave no output" * bool(self.failures)
        percent = floor(1000 * self.share) / 10
        pointwise = self.tolerance.ndim == 2
        limit = "what the answer allows" if pointwise else brief(self.tolerance.squeeze())
        runs = " where the simulator runs" * bool(self.failures)
        rounded = f" That is with the inputs rounded, by up to {100 * self.moved:.2g}% of a range."
        return (
            f"At {100 * self.confidence:g}% confidence, at least {percent:g}% of the domain{runs} "
            f"is within {limit} ({self.runs:,} random runs, {self.misses:,} over, the worst off "
            f"by {self.worst:.3g}{failed}).{rounded * (self.moved > _UNMOVED)}"
        )

    def state(self) -> Plain:
        return dict(vars(self))

    @classmethod
    def restore(cls, state: Plain | None) -> Self | None:
        # The first release gave the k-th audit 2^−k of the risk.
        return None if state is None else cls(**{"part": 0.5 ** state["attempt"]} | state)
