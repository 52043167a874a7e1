"""A specification: whether f stays within limits over the whole domain."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import FIELD, ROUNDING, Array, positive
from ..assumptions.arguments import read_pair
from ..assumptions.base import Corridor
from ..errors import InputError
from ..outputs import by_output, given_values
from ..region import Region
from ..samples import Samples
from .answer import Answer
from .base import Goal, Room
from .evidence import Evidence, Known
from .faces import face_of_extreme

_WITHIN = 1e-3  # of the spread seen: the default for `within`
_RESOLVED = 64 * ROUNDING  # of an output's size: the least default that rounding leaves room for


class Limited(Goal):
    """A goal about limits on f. Each is one value, an array of the output's shape, or by name."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = read_pair((low, high), f"{type(self).__name__}'s limits")
        if not any(np.isfinite(given_values(end)).any() for end in (self.low, self.high)):
            raise InputError(f"{type(self).__name__} needs a limit: give low=, high= or both.")

    def limits(self, samples: Samples) -> tuple[Array, Array]:
        """Each of shape (m,)."""
        low = samples.per_output(self.low, "low", -np.inf)
        return low, samples.per_output(self.high, "high", np.inf)

    def overshoot(self, low: Tensor, high: Tensor, samples: Samples) -> Tensor:
        """Shape (b, m): how far an interval reaches past the limits; negative if it is inside."""
        floor, ceiling = map(low.new_tensor, self.limits(samples))
        over = torch.where(ceiling.isinf(), -np.inf, high - ceiling)
        return torch.maximum(over, torch.where(floor.isinf(), -np.inf, floor - low))


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Answer):
    """Whether f keeps its limits.

    Attributes:
        verdict: "holds", "violated" or "undecided".
        margin: if it holds, f stays at least so far inside the limits. If it is violated, minus
            how far the worst run is beyond them. If undecided, minus how far f may be beyond them.
        x: shape (D,); the worst run, or None if there is none.
        output: which output is worst there, as an index into the flattened output.
    """

    verdict: str
    margin: float
    x: Array | None
    output: int | None

    @property
    def passed(self) -> bool:
        return self.verdict == "holds"

    @property
    def observed(self) -> bool:
        return self.verdict == "violated"

    def implies(self, claim: Self) -> bool:
        if not (self.agrees(claim, "x", "output") and super().implies(claim)):
            return False
        if "violated" in (self.verdict, claim.verdict):
            return self.agrees(claim, "verdict", "margin")
        follows = claim.verdict in (self.verdict, "undecided")
        return follows and self.margin >= claim.margin - 1e-6 * abs(claim.margin)


class Spec(Limited):
    """Asks whether the output stays within some limits everywhere.

    It is settled once that is shown, or once a run breaks a limit by more than the noise.

    Args:
        low, high: one value, an array of the output's shape, or a dict by name. An output whose
            limit is infinite or left out is free.
        within: a margin that is too small to be worth deciding. By default 0.1% of the spread of
            the runs.
    """

    def __init__(self, *, low: Any = -np.inf, high: Any = np.inf, within: Any = None) -> None:
        super().__init__(low, high)
        self.within = None if within is None else by_output(within, "within", positive)

    @property
    def adapts(self) -> bool:
        return self.within is None

    def tolerance(self, samples: Samples) -> Array:
        nearest = self._nearest(samples)
        if self.within is not None:
            return samples.per_output(self.within, "within") - samples.noise
        spread = np.ptp(samples.y, axis=0) if len(samples) else np.ones_like(nearest)
        spread = spread if len(spread) <= FIELD else np.full_like(spread, spread.max())
        # Far from its limit an output needs no precision, though its runs may all be equal.
        size = np.maximum(spread, np.nan_to_num(-nearest, posinf=1))
        largest = samples.sizes
        # Runs that all lie on the limit have no spread, and their own size stands in for it.
        size = np.where(size > 0, size, np.where(largest > 0, largest, 1))
        return np.maximum(_WITHIN * size, 2 * samples.noise + _RESOLVED * largest)

    def excess(self, f: Known, samples: Samples) -> Tensor:
        return self.overshoot(f.low, f.high, samples) - f.low.new_tensor(self._leeway(samples))

    def broken(self, samples: Samples) -> bool:
        return bool((self._nearest(samples) > 0).any())

    def parts(self, corridor: Corridor) -> list[tuple[Goal, Region]]:
        """Each limit by itself, if monotone inputs pin the worst cases to faces."""
        limits = zip((-1, 1), self.limits(corridor.samples), strict=True)
        faces = {s: face_of_extreme(corridor, np.isfinite(end), s) for s, end in limits}
        if all((face.low < face.high).all() for face in faces.values()):
            return super().parts(corridor)
        sides = {-1: {"low": self.low}, 1: {"high": self.high}}
        return [
            (type(self)(**side, within=self.within), faces[sign])
            for sign, side in sides.items()
            if np.isfinite(given_values(*side.values())).any()
        ]

    def room(self, values: Array, samples: Samples) -> Room:
        (low, high), leeway = self.limits(samples), self._leeway(samples)
        return high + leeway - values, values - low + leeway

    def merit(self, values: Array, samples: Samples) -> Array:
        """A run that would stay well inside the limits has none."""
        nearest, tolerance = self._nearest(samples), self.tolerance(samples)
        gain = self._beyond(values, samples) - np.maximum(nearest, -4 * tolerance)
        return (gain / tolerance).max(1)

    def answer(self, evidence: Evidence) -> Verdict:
        samples = evidence.samples
        if not len(samples):
            sentence = f"{self} is undecided, as there is no run."
            return Verdict(evidence.kind, False, sentence, "undecided", -np.inf, None, None)
        beyond = self._of_runs(samples)
        run, output = map(int, np.unravel_index(beyond.argmax(), beyond.shape))
        worst, nearest = samples.describe(run, output), float(beyond.max())
        if nearest > 0:
            verdict, margin = "violated", -nearest
            sentence = f"{self} is violated: {worst} is {nearest:.4g} beyond the limit."
        else:
            margin = self._margin(evidence)
            verdict = "holds" if margin >= 0 else "undecided"
            sentence = (
                f"{self} holds everywhere, with a margin of at least {0.999 * margin:.4g}"
                if margin >= 0
                else f"{self} is undecided: f may pass a limit by up to {-1.001 * margin:.4g}"
            ) + f". The worst run is {worst}."
        facts = verdict, margin, samples.domain.shown(samples.X[run].copy()), output
        return Verdict(evidence.kind, verdict != "undecided", sentence, *facts)

    def _margin(self, evidence: Evidence) -> float:
        """The least distance from the corridor to the limits; negative if it passes them."""
        samples = evidence.samples
        within = (self.tolerance(samples) + samples.noise).reshape(samples.shape)
        strict = _Strict(low=self.low, high=self.high, within=within)
        overshoot = (strict.largest_share(evidence) - 1) * strict.tolerance(samples)
        limited = np.isfinite(self.limits(samples)).any(0)
        margin = -float(overshoot[limited].max())
        return margin - ROUNDING * abs(margin)

    def _beyond(self, values: Array, samples: Samples) -> Array:
        """Shape (b, m): how far runs are past the limits, less the noise."""
        low, high = self.limits(samples)
        return np.maximum(values - high, low - values) - samples.noise

    def _of_runs(self, samples: Samples) -> Array:
        """`_beyond` at the runs. One that lies past a face shows no violation in the domain."""
        beyond = self._beyond(samples.y, samples)
        return np.where(samples.past_faces[:, None], np.minimum(beyond, 0), beyond)

    def _nearest(self, samples: Samples) -> Array:
        return self._of_runs(samples).max(0, initial=-np.inf)

    def _leeway(self, samples: Samples) -> Array:
        """Shape (m,): once a run is within `within` of a limit, f need only be known to that."""
        return np.maximum(self._nearest(samples) + self.tolerance(samples) + samples.noise, 0)


class _Strict(Spec):
    """A specification that gives no leeway, however near a run comes."""

    def _leeway(self, samples: Samples) -> Array:
        return np.zeros(samples.y.shape[1])
