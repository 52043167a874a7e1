"""What a goal must supply: an excess that is at most 0 wherever the goal is settled."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Plain, brief
from ..assumptions.base import Corridor
from ..assumptions.half_width import CorridorObjective
from ..certificates.certificate import Certificate, rounded_up
from ..errors import InputError
from ..region import Region
from ..samples import Samples
from ..search.leaves import Leaves
from ..search.refinement import Refinement
from ..stopping import Standing
from .answer import Answer
from .evidence import Evidence, Known, Share

Room = tuple[Array, Array]  # how far U may be over f, and L under it; each (b, m), perhaps infinite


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
        """Shape (m,): the half-width that the corridor needs where the goal is hardest."""

    @abstractmethod
    def excess(self, f: Known, samples: Samples) -> Tensor:
        """Shape (b, m), in the outputs' units: at most 0 where the goal is settled.

        It may only fall as `f.low` rises, `f.high` and `f.error` fall, and samples are added.
        """

    def answer(self, evidence: Evidence) -> Answer:
        """By default, only whether the goal is settled everywhere."""
        settled = bool((self.largest_share(evidence, decide=True) <= 1).all())
        sentence = f"{self} is {'settled' if settled else 'not settled'}."
        return Answer(evidence.kind, settled, sentence)

    # What the runs can show with no bound.

    def check(self, samples: Samples) -> None:
        """Refuse a goal that no number of runs can settle. It is first called with no samples."""
        if ((tolerance := self.tolerance(samples)) <= samples.noise).any():
            raise InputError(
                f"The target, {self}, needs f to within {brief(tolerance.squeeze())}, which must "
                f"be above the noise ({brief(samples.noise.squeeze())}): no number of runs pins f "
                "down more closely than that."
            )

    def obstacle(self, samples: Samples) -> str | None:
        """If these runs show that it cannot be settled, why not and what to do."""
        return None

    def broken(self, samples: Samples) -> bool:
        """Whether one of these runs answers it with a no."""
        return False

    # Hints that save runs. No answer rests on them, but for `parts`.

    def parts(self, corridor: Corridor) -> list[tuple["Goal", Region]]:
        """Goals that together settle this one, each with the only region where it can be open."""
        return [(self, corridor.samples.region)]

    def room(self, values: Array, samples: Samples) -> Room | None:
        """Given a forecast of f, how wide the corridor may be. With None, no design is planned."""
        return None

    def merit(self, values: Array, samples: Samples) -> Array | None:
        """Shape (b,), in tolerances: by how much a run with these values would beat all so far."""
        return None

    # What loops and answers call.

    def judged(self, standing: Standing, samples: Samples) -> Standing:
        """A strategy's standing, unless the runs themselves say otherwise."""
        if self.broken(samples):
            return Standing(standing.bound, broken=True)
        obstacle = self.obstacle(samples)
        return Standing(standing.bound, trouble=obstacle) if obstacle else standing

    def statement(self, answer: Answer, certificate: Certificate) -> str:
        """The answer and its grounds. The place of the surrogate's largest error is left out, as
        it would pass for that of the worst case."""
        if answer.observed:
            return repr(answer)
        bound = certificate.bound
        size = f"is at most {rounded_up(bound)}" if np.isfinite(bound) else "has no bound"
        return certificate.under(repr(answer), f"  also      the surrogate's absolute error {size}")

    @property
    def adapts(self) -> bool:
        """Whether its tolerance follows from the runs, and is not a number that the user gave."""
        return False

    def error_limit(self, samples: Samples) -> Array | None:
        """Shape (m,): the absolute error that it allows the surrogate, if it is such a limit."""
        return None

    def error_share(self, samples: Samples) -> Array | None:
        """Shape (2, m): rtol and floor, if a guard must keep g within max(rtol·|f|, floor)."""
        return np.zeros((2, samples.y.shape[1])) if self.about_model else None

    def share(self, f: Known, samples: Samples) -> Tensor:
        """Shape (b, m): 1 + excess/tolerance, so that outputs in any units can be compared."""
        excess = self.excess(f, samples).nan_to_num(np.inf, np.inf, -np.inf)
        share = 1 + excess / excess.new_tensor(self.tolerance(samples))
        # Adding 1 must not round away an excess that is just over 0.
        return torch.where(excess > 0, share.clamp(min=1 + 2.0**-50), share).clamp(min=-1e100)

    def search(
        self,
        error: CorridorObjective,
        region: Region,
        leaves: Leaves | None = None,
        max_cells: int | None = None,
    ) -> Refinement:
        """The search for places where the goal is open: those with a score over 1."""
        samples = error.corridor.samples
        room = None if self.about_model else partial(self.room, samples=samples)
        share = Share(self.share, error, region, self.tolerance(samples), room)
        return Refinement(share, np.ones(error.columns), leaves, max_cells)

    def largest_share(self, evidence: Evidence, *, decide: bool = False) -> Array:
        """Shape (m,): at least the largest `share`; to `decide`, only as tight as that needs."""
        samples, found = evidence.samples, []
        for own in evidence.slices:
            error = own.error(self.error_share(samples))
            for goal, region in self.parts(own.corridor):
                share = Share(goal.share, error, region, goal.tolerance(samples))
                share.runs = samples  # a slice is judged by the runs of all
                found.append(own.largest(share, decide=decide))
        return np.max(found, axis=0)

    def state(self) -> Any:
        """As plain data, which `read_goal` takes."""
        return {"kind": type(self).__name__, "arguments": self.arguments()}

    def arguments(self) -> Plain:
        return dict(vars(self))

    def __repr__(self) -> str:
        """The call that builds it, without the arguments that are None or infinite."""
        shown = []
        for name, value in self.arguments().items():
            if isinstance(value, np.ndarray):
                shown += [f"{name}={brief(value)}"] * bool(np.isfinite(value).any())
            elif isinstance(value, dict) and all(type(v) is np.ndarray for v in value.values()):
                shown.append(f"{name}={brief(value)}")
            elif value is not None:
                shown.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"
