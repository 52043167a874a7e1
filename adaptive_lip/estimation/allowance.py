"""How far f may be from its interpolant, place by place, before a goal's answer would change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from ..arrays import ROUNDING, Array, Plain
from ..domain import Domain
from ..goals.absolute import read_goal
from ..goals.base import Goal
from ..goals.evidence import Known
from ..samples import Samples

_POWERS = (-6.0, 26.0)  # of two, times the tolerance: the least and most room that is looked for
_BISECTIONS = 10  # of that range, which leave 2% of the room unused


@dataclass(frozen=True, eq=False)
class Allowance:
    """The room that a goal leaves around a predicted value, given some runs.

    Attributes:
        noise: shape (m,); the stated noise, and any small jumps that were found.
        limits: shape (2, m); a stated `Range`, past which f needs no room.
        share: how much of the room an estimate claims that f stays within.
    """

    goal: Goal
    samples: Samples
    noise: Array
    limits: Array
    share: float = 1.0

    @cached_property
    def tolerance(self) -> Array:
        return self.goal.tolerance(self.samples)

    def room(self, values: Array) -> Array:
        """Shape (2, b, m): above and below values (b, m), beyond the noise. It may be negative."""
        floor, ceiling = self.limits
        values = values.clip(floor, ceiling)
        above, below = self.goal.room(values, self.samples) or (self._bisected(values),) * 2
        room = np.array([above, below])
        room[room >= np.array([ceiling - values, values - floor])] = np.inf
        return room - self.noise

    def widths(self, values: Array) -> Array:
        """Shape (2, b, m): how far above and below these values f is claimed to stay."""
        room = np.maximum(self.room(values) * (1 - 1e-9) - ROUNDING * np.abs(values), 0)
        # Nothing finer than the tolerance was tested. A model needs the rest of the room itself.
        finest = 0 if self.goal.about_model else self.tolerance - self.noise
        return np.minimum(room, np.maximum(self.share * room, finest)) + self.noise

    def state(self) -> Plain:
        samples = self.samples
        runs = {"X": samples.X, "y": samples.outputs, "noise": samples.noise.reshape(samples.shape)}
        own = {"goal": self.goal.state(), "samples": runs, "names": list(samples.names)}
        return own | {"noise": self.noise, "limits": self.limits, "share": self.share}

    @classmethod
    def restore(cls, state: Plain, domain: Domain) -> Self:
        samples = replace(
            Samples.of(**state["samples"], domain=domain), names=tuple(state["names"])
        )
        goal = read_goal(state["goal"])
        return cls(goal, samples, state["noise"], state["limits"], state["share"])

    def _bisected(self, values: Array) -> Array:
        """For a goal with no `room` of its own: the widest even interval that settles it."""
        good, bad = (np.full((len(values), 1), power) for power in _POWERS)
        for _ in range(_BISECTIONS):
            middle = (good + bad) / 2
            f = _Interval(values, 2**middle * self.tolerance)
            settled = (self.goal.share(f, self.samples) <= 1).all(1, keepdim=True).numpy()
            good, bad = np.where(settled, middle, good), np.where(settled, bad, middle)
        return np.where(good > _POWERS[0], 2**good * self.tolerance, 0)


def seeks_best(goal: Goal, samples: Samples) -> bool:
    """Whether the answer hangs on the best value that f takes, as a worst case does."""
    return not goal.about_model and goal.merit(samples.y[:0], samples) is not None


class _Interval(Known):
    """Values, give or take an error."""

    def __init__(self, values: Array, error: Array) -> None:
        self.ends = torch.tensor(values - error), torch.tensor(values + error)
        self.error = torch.tensor(error)
