"""What the loop asks of a way to reach the target. A strategy never runs the simulator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, Plain
from ..certificates.certificate import Certificate
from ..designs.forecast import Forecast
from ..samples import Samples
from ..study import Study
from ..surrogates.lookup import Model


@dataclass(frozen=True)
class Standing:
    """How far some samples get.

    Attributes:
        bound: on the error, the largest over the outputs; it may be loose while over the target.
        met: whether every output is under its target.
        trouble: if more runs cannot help, why not and what can.
        failing: whether that trouble is a part of the domain where runs only fail.
        remaining: if little is left to do, what it is and how many runs it takes, as a sentence.
    """

    bound: float
    met: bool = False
    trouble: str | None = None
    failing: bool = False
    remaining: str | None = None


@dataclass(frozen=True, eq=False)
class Request:
    """What a proposal must reckon with. Points are in unit coordinates.

    Attributes:
        pending: shape (k, d); being run, or about to be.
        failed: shape (k, d); gave no output.
        wanted: how many points could be run at once just now. More may be proposed, and will wait.
        budget: calls still allowed, the pending ones aside.
        batch_size: the most points that one worst-first round may choose, if the user set that.
        mending: whether to skip any design, and go straight to the worst places.
    """

    pending: Array
    failed: Array
    wanted: int = 1
    budget: float = np.inf
    batch_size: int | None = None
    mending: bool = False


class Strategy(ABC):
    """Each round calls `assess`, if there are samples, and then `propose` on the same ones."""

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        self.study, self.rng = study, rng

    @abstractmethod
    def assess(self, samples: Samples) -> Standing:
        """Fit as far as is needed, and bound."""

    @abstractmethod
    def propose(self, samples: Samples, request: Request) -> Array:
        """The next points, unit (k, d), in the order to run them. None if nothing would help."""

    @abstractmethod
    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        """A model that later rounds leave as it is, and its certificate. Follows `assess`."""

    @abstractmethod
    def forecast(self, samples: Samples) -> Forecast:
        """The calls that the target will take in all."""

    def outcome(
        self, samples: Samples, checks: tuple[int, int] = (0, 0)
    ) -> tuple[Model | None, Certificate]:
        """`conclude`, for any number of samples, given the checks that are done and left."""
        if len(samples):
            model, certificate = self.conclude(samples)
            if certificate.method != "estimate":
                certificate = replace(certificate, checks=checks[0], checks_left=checks[1])
            return model, certificate.tested_on(samples)
        return None, Certificate.unbounded(self.study.method.name, samples, self.study.assumptions)

    def glance(self, samples: Samples) -> float | None:
        """Between rounds: check the stated assumptions, and give a bound if one comes cheaply."""
        self.study.corridor(samples).check()
        return None

    def resume(self, model: Model) -> None:  # noqa: B027
        """Go on from the bare model that an earlier run of the same study concluded with."""

    def memory(self) -> Plain | None:
        """What another process needs, besides the runs, to go on from here."""
        return None

    def recall(self, memory: Plain) -> bool:
        """Go on from a `memory` of the same study, if it is news. Returns whether it was."""
        return False
