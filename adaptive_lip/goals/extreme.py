"""The worst case: the largest or the smallest value of f, to within a tolerance."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from ..arrays import ROUNDING, Array, Mask, positive
from ..assumptions.base import Corridor
from ..errors import InputError, nearest_name
from ..outputs import base_names
from ..region import Region
from ..samples import Samples
from .answer import Answer
from .base import Goal, Room
from .evidence import Evidence, Known
from .faces import face_of_extreme

_SHORT = 1 - 1e-9  # of `within` is used, so that high − low is under it after rounding too
_OTHERS = 0.01  # of its spread: how closely the surrogate follows an output that is not asked about


@dataclass(frozen=True, eq=False, repr=False)
class Extreme(Answer):
    """The extreme value lies between `low` and `high`.

    Attributes:
        x: shape (D,); the best run, or None if there is none.
        output: which output has the extreme there, as an index into the flattened output.
    """

    low: float
    high: float
    x: Array | None
    output: int | None

    def implies(self, claim: Self) -> bool:
        slack = 1e-6 * (self.high - self.low) if np.isfinite(self.high - self.low) else 0
        inside = self.low >= claim.low - slack and self.high <= claim.high + slack
        return inside and self.agrees(claim, "x", "output") and super().implies(claim)


class Maximum(Goal):
    """The largest value of f over the domain, known to `within`.

    Args:
        output: the index or the name of the one output, or named array, to look at.
            By default, all of them.
    """

    sign: ClassVar[int] = 1

    def __init__(self, within: float, *, output: Any = None) -> None:
        self.within = positive(within, "within")
        if self.within.ndim:
            raise InputError(f"within must be one number; got {within!r:.80}. Choose an output=.")
        index = np.ravel(0 if output is None or isinstance(output, str) else output)
        if index.dtype.kind not in "iu":
            raise InputError(f"output must be an index or a name; got {output!r:.80}.")
        self.output = output if output is None or isinstance(output, str) else index.tolist()

    def tolerance(self, samples: Samples) -> Array:
        """With noise, the best run may be that much too high."""
        spread = np.ptp(samples.y, axis=0) if len(samples) else 0.0
        others = np.maximum(self.within, _OTHERS * spread + 2 * samples.noise)
        return np.where(self._asked(samples), self.within - samples.noise, others)

    def check(self, samples: Samples) -> None:
        if len(samples) or self.output is None or not np.ptp(samples.noise):
            super().check(samples)

    def excess(self, f: Known, samples: Samples) -> Tensor:
        top = f.high if self.sign > 0 else -f.low
        ignored = top.new_tensor(~self._asked(samples)) > 0
        return (top - self._level(samples)).masked_fill(ignored, -np.inf)

    def parts(self, corridor: Corridor) -> list[tuple[Goal, Region]]:
        return [(self, face_of_extreme(corridor, self._asked(corridor.samples), self.sign))]

    def room(self, values: Array, samples: Samples) -> Room:
        room = np.where(self._asked(samples), self._level(samples) - self.sign * values, np.inf)
        other = np.full_like(room, np.inf)
        return (room, other) if self.sign > 0 else (other, room)

    def merit(self, values: Array, samples: Samples) -> Array:
        best = self._sure(samples, values).max(1) - self._sure(samples).max(initial=-np.inf)
        return best / self.within

    def answer(self, evidence: Evidence) -> Extreme:
        samples, name = evidence.samples, type(self).__name__.lower()
        if not len(samples):
            sentence = f"nothing is known of the {name}, as there is no run."
            return Extreme(evidence.kind, False, sentence, -np.inf, np.inf, None, None)
        sure, shares = self._sure(samples), self.largest_share(evidence)
        if (past := samples.past_faces).any():  # these count for what they prove on the face
            lower, upper = evidence.corridor.interval(samples.u[past].clip(0, 1))
            sure[past] = np.minimum(sure[past], lower if self.sign > 0 else -upper)
        run, output = map(int, np.unravel_index(sure.argmax(), sure.shape))
        level, settled = self._level(samples), bool((shares <= 1).all())
        excess = float(((shares - 1) * self.tolerance(samples))[self._asked(samples)].max())
        top = level + excess + ROUNDING * (abs(level) + abs(excess))
        ends: list[float] = [float(sure.max()), float(min(top, level) if settled else top)]
        low, high = ends if self.sign > 0 else (-ends[1], -ends[0])
        within = float(self.within)
        settled &= not past.any() or high - low <= within
        digits = int(np.clip(np.log10(abs(ends[0]) / within + 1) + 4, 5, 17))
        # Each end moves out by a unit of its last digit, so that printing never narrows the two.
        down, up = 10.0 ** (1 - digits) * np.abs([low, high])
        if isinstance(self.output, str):
            name += f" of {self.output}"
        elif self.output is None and len(base_names(samples.names)) > 1:
            name += " over all the outputs together"
        sentence = (
            f"the {name} is between {low - down:.{digits}g} and {high + up:.{digits}g}"
            + f", which is not yet within {self.within:g}" * (not settled)
            + f". The {'highest' if self.sign > 0 else 'lowest'} run is "
            + f"{samples.describe(run, output)}."
        )
        best = samples.domain.shown(samples.X[run].copy())
        return Extreme(evidence.kind, settled, sentence, low, high, best, output)

    def _asked(self, samples: Samples) -> Mask:
        """Shape (m,). Before the first run the outputs are not known, and all count."""
        asked = np.zeros(samples.shape, dtype=bool)
        if self.output is None or not len(samples):
            return ~asked.ravel()
        if isinstance(self.output, str):
            named = np.array([self.output in (n, *base_names([n])) for n in samples.names])
            if not named.any():
                known = base_names(samples.names)
                hint = nearest_name(self.output, known) if known else "Give an index."
                raise InputError(f"No output is named {self.output!r}. {hint}")
            return named
        try:
            (asked if len(self.output) > 1 else asked.reshape(-1))[tuple(self.output)] = True
        except IndexError:
            raise InputError(
                f"output={self.output} is no index into an output of shape {samples.shape}."
            ) from None
        return asked.ravel()

    def _sure(self, samples: Samples, values: Array | None = None) -> Array:
        """The least that sign·f can be at each run, or at runs with these `values`."""
        values = samples.y if values is None else values
        return np.where(self._asked(samples), self.sign * values - samples.noise, -np.inf)

    def _level(self, samples: Samples) -> float:
        """What sign·f must be shown to stay under."""
        return float(self._sure(samples).max(initial=-np.inf) + _SHORT * self.within)


class Minimum(Maximum):
    """The smallest value of f over the domain, known to `within`. See `Maximum`."""

    sign = -1
