"""A limit on the surrogate's error that is the same everywhere: `target=` as a number."""

from typing import Any

from torch import Tensor

from ..arrays import Array, brief, non_negative
from ..assumptions.half_width import CorridorObjective
from ..certificates.certificate import Certificate, rounded_up
from ..outputs import PerOutput, by_output, per_output
from ..region import Region
from ..registry import registered
from ..samples import Samples
from ..search.leaves import Leaves
from ..search.refinement import Refinement
from .answer import Answer
from .base import Goal
from .evidence import Evidence, Known


class Absolute(Goal):
    """|f − g| ≤ `limit` everywhere: one value, or one for each output."""

    about_model = True

    def __init__(self, limit: Any) -> None:
        self.limit = by_output(limit, "target", non_negative)

    def tolerance(self, samples: Samples) -> Array:
        return samples.per_output(self.limit, "target")

    def error_limit(self, samples: Samples) -> Array:
        return self.tolerance(samples)

    def error_share(self, samples: Samples) -> None:
        return None

    def excess(self, f: Known, samples: Samples) -> Tensor:
        return f.error - f.error.new_tensor(self.tolerance(samples))

    def search(
        self,
        error: CorridorObjective,
        region: Region,
        leaves: Leaves | None = None,
        max_cells: int | None = None,
    ) -> Refinement:
        """Of the error itself, so that the same boxes go on to give the certificate."""
        return Refinement(error, self.tolerance(error.corridor.samples), leaves, max_cells)

    def within(self, bounds: Array, names: tuple[str, ...] = ()) -> bool:
        """Whether bounds on the error, of the output's shape, meet it."""
        return bool((bounds.ravel() <= per_output(self.limit, bounds.shape, "target", names)).all())

    def answer(self, evidence: Evidence) -> Answer:
        certificate = evidence.certificate
        settled = self.within(certificate.bounds, certificate.names)
        sentence = (
            f"the error is at most {rounded_up(certificate.bound)}, which "
            f"{'meets' if settled else 'misses'} the target of {self}."
        )
        return Answer(certificate.kind, settled, sentence)

    def statement(self, answer: Answer, certificate: Certificate) -> str:
        return repr(certificate)

    def state(self) -> PerOutput:
        return self.limit

    def __repr__(self) -> str:
        return brief(self.limit)


def read_goal(target: Any) -> Goal:
    """From a user's `target`, or from a stored one."""
    if isinstance(target, dict) and target.keys() == {"kind", "arguments"}:
        return registered(Goal.kinds, target["kind"])(**target["arguments"])
    return target if isinstance(target, Goal) else Absolute(target)
