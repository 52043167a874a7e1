"""What the loop asks of a way to reach the goal, and of the runs that it works on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, Plain
from ..certificates.certificate import Certificate
from ..designs.forecast import Forecast
from ..samples import Samples
from ..stopping import Standing
from ..study import Study
from ..surrogates.model import Model


@dataclass(frozen=True, eq=False)
class Request:
    """What the next points must reckon with. Points are in unit coordinates.

    Attributes:
        pending: shape (k, d); being run, or about to be.
        failed: shape (k, d); gave no output.
        wanted: how many points could be run at once just now. More may be chosen, and will wait.
        budget: calls still allowed, the pending ones aside.
        batch_size: the most points that one worst-first round may choose, if the user set that.
        worst_first: whether to skip any design, and go straight to the worst places.
    """

    pending: Array
    failed: Array
    wanted: int = 1
    budget: float = np.inf
    batch_size: int | None = None
    worst_first: bool = False


class Source(ABC):
    """Where runs come from: a simulator, or a pool of stored ones."""

    @property
    @abstractmethod
    def samples(self) -> Samples:
        """The runs so far."""

    @property
    @abstractmethod
    def standing(self) -> Standing | None:
        """What was last noted, or None if runs have come in since."""

    @abstractmethod
    def note(self, standing: Standing) -> None:
        """Record how far the runs so far get."""

    @abstractmethod
    def trials(self, request: Request) -> Array:
        """Points that could still show a met goal to be false."""

    @abstractmethod
    def plan(self, points: Array) -> None:
        """Have these unit points run next."""


class Strategy(ABC):
    """A round calls `fit`, `bound` and `query` on the same samples. It never runs the simulator."""

    rests_on_assumptions: bool = True  # or else learns an error bar, and audits it

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        self.study, self.rng = study, rng

    @property
    def sampling(self) -> bool:
        """Whether its planned points are a random sample, which dropping any of them would bias."""
        return False

    @abstractmethod
    def fit(self, samples: Samples) -> None:
        """Test the assumptions, and train as far as the bound needs."""

    @abstractmethod
    def bound(self, samples: Samples) -> Standing: ...

    @abstractmethod
    def query(self, samples: Samples, request: Request) -> Array:
        """The next points, unit (k, d), in the order to run them; no rows if nothing would help.

        With no samples, it is called alone.
        """

    @abstractmethod
    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        """A model that later rounds leave as it is, and its certificate. Follows `bound`."""

    @abstractmethod
    def forecast(self, samples: Samples) -> Forecast:
        """The calls that the goal will take in all."""

    def assess(self, samples: Samples) -> Standing:
        """`fit` and `bound`, outside a loop."""
        self.fit(samples)
        return self.bound(samples)

    def outcome(
        self, samples: Samples, checks: tuple[int, int] = (0, 0)
    ) -> tuple[Model | None, Certificate]:
        """`conclude`, for any number of samples, given the checks that are done and left."""
        if not len(samples):
            study = self.study
            return None, Certificate.unbounded(study.method.name, samples, study.assumptions)
        model, certificate = self.conclude(samples)
        if self.rests_on_assumptions:
            certificate = replace(certificate, checks=checks[0], checks_left=checks[1])
        return model, certificate.tested_on(samples)

    def review(self, samples: Samples) -> float | None:
        """Between rounds: test the stated assumptions, and give a bound if one comes cheaply."""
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
