"""What a goal must supply: an excess that is at most 0 wherever the goal is settled."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Plain, brief
from ..assumptions.base import Corridor
from ..assumptions.half_width import CorridorObjective, HalfWidth
from ..band import Boxes
from ..certificates.certificate import Certificate
from ..errors import InputError
from ..samples import Samples
from ..search.leaves import Leaves
from ..search.refinement import Refinement
from ..surrogates.model import Model


@dataclass(frozen=True, repr=False)
class Answer:
    """What the runs say to a goal. It is valid whatever the stop.

    Attributes:
        kind: "certified", or "estimated" if anything was inferred from samples.
        settled: whether the goal's question is answered as closely as it asks.
        sentence: the answer in words.
    """

    kind: str
    settled: bool
    sentence: str

    def __repr__(self) -> str:
        return f"{self.kind.capitalize()}: {self.sentence}"


class Known:
    """What is known on some boxes, or at some points. Each member has shape (b, m).

    Attributes:
        low, high: f is between them.
        error: at least the surrogate's error.
    """

    def __init__(self, error: CorridorObjective, where: Boxes | Tensor) -> None:
        self._error, self._where = error, where

    @cached_property
    def _ends(self) -> tuple[Tensor, Tensor]:
        corridor, where = self._error.corridor, self._where
        if isinstance(where, Tensor):
            return corridor.ends(where)
        flat = where.low.new_zeros(len(where), self._error.columns, where.low.shape[1])
        band = corridor.band(where, flat)
        return band.low, band.high

    @property
    def low(self) -> Tensor:
        return self._ends[0]

    @property
    def high(self) -> Tensor:
        return self._ends[1]

    @cached_property
    def error(self) -> Tensor:
        where = self._where
        return self._error.at(where) if isinstance(where, Tensor) else self._error.over(where)[0]


class Evidence:
    """What an answer rests on. The corridor and the model are built only if it needs them."""

    def __init__(
        self, certificate: Certificate, corridor: Callable[[], Corridor], model: Callable[[], Model]
    ) -> None:
        self.certificate, self._corridor, self._model = certificate, corridor, model

    @cached_property
    def corridor(self) -> Corridor:
        return self._corridor()

    def error(self, goal: "Goal") -> CorridorObjective:
        """The surrogate's error, or if the goal is not about that, the cheaper half-width."""
        return self._model().error(self.corridor) if goal.about_model else HalfWidth(self.corridor)


class Goal(ABC):
    """A question about the simulator. A subclass writes `tolerance` and `excess`.

    Its attributes are the arguments of its constructor, as plain data, for the store.
    """

    kinds: ClassVar[dict[str, type["Goal"]]] = {}
    # Whether it is about the surrogate. If not, a loop trains that only once, at its end.
    about_model: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        Goal.kinds[cls.__name__] = cls

    @abstractmethod
    def tolerance(self, samples: Samples) -> Array:
        """Shape (m,): how closely each output must be known where the goal is hardest."""

    @abstractmethod
    def excess(self, f: Known, samples: Samples) -> Tensor:
        """Shape (b, m), in the outputs' units: at most 0 where the goal is settled.

        It may only fall as `f.low` rises, `f.high` and `f.error` fall, and samples are added.
        """

    def answer(self, evidence: Evidence) -> Answer:
        """By default, only whether the goal is settled everywhere."""
        settled = not len(self.search(evidence.error(self)).find_holes()[0])
        sentence = f"{self} is {'settled' if settled else 'not settled'}."
        return Answer(evidence.certificate.kind, settled, sentence)

    def search(
        self, error: CorridorObjective, leaves: Leaves | None = None, max_cells: int | None = None
    ) -> Refinement:
        """The search for places where the goal is open: those with a score over 1."""
        return Refinement(Share(self, error), np.ones(error.columns), leaves, max_cells)

    def error_limit(self, samples: Samples) -> Array | None:
        """Shape (m,): the absolute error that it allows the surrogate, if it is such a limit."""
        return None

    def check(self, samples: Samples) -> None:
        """Refuse a goal that no number of runs can settle."""
        if ((tolerance := self.tolerance(samples)) <= samples.noise).any():
            raise InputError(
                f"target ({brief(tolerance.squeeze())}) must be above the noise "
                f"({brief(samples.noise.squeeze())}): no number of runs pins f down more closely "
                "than that."
            )

    def state(self) -> Any:
        """As plain data, which `read_goal` takes."""
        return {"kind": type(self).__name__, "arguments": self.arguments()}

    def arguments(self) -> Plain:
        return dict(vars(self))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({given})"


class Share(CorridorObjective):
    """1 + a goal's excess over its tolerance: the share of what is allowed that may be used."""

    def __init__(self, goal: Goal, error: CorridorObjective) -> None:
        super().__init__(error.corridor)
        self.goal, self.error = goal, error
        self.footprint, self.effort = error.footprint, error.effort
        tolerance = goal.tolerance(self.corridor.samples)
        self.rounding, self.allowance = self.rounding / tolerance, self.allowance / tolerance
        self._tolerance = self.compute.tensor(tolerance)

    def at(self, u: Tensor) -> Tensor:
        return self._share(u)

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        shares = self._share(boxes)
        return shares, torch.zeros_like(shares)

    def _share(self, where: Boxes | Tensor) -> Tensor:
        excess = self.goal.excess(Known(self.error, where), self.corridor.samples)
        excess = excess.nan_to_num(np.inf, np.inf) / self._tolerance
        # Adding 1 must not round away an excess that is just over 0.
        return torch.where(excess > 0, (1 + excess).clamp(min=1 + 2.0**-50), 1 + excess)
