"""What the runs say to a goal."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from ..arrays import Plain, same


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """It prints as a sentence, and is valid whatever the stop.

    Attributes:
        kind: "certified", or "estimated" if anything was inferred from samples.
        settled: whether the goal's question is answered as closely as it asks.
    """

    kinds: ClassVar[dict[str, type["Answer"]]] = {}

    kind: str
    settled: bool
    sentence: str

    def __init_subclass__(cls) -> None:
        Answer.kinds[cls.__name__] = cls

    @property
    def passed(self) -> bool:
        """Whether a loop may stop at "target"."""
        return self.settled

    @property
    def observed(self) -> bool:
        """Whether one run shows it, so that it rests on no assumption and no estimate."""
        return False

    def implies(self, claim: Self) -> bool:
        """Whether an earlier answer to the same goal says nothing that this one does not."""
        return self.settled or not claim.settled

    def agrees(self, claim: Self, *names: str) -> bool:
        """Whether both have the same of these attributes, which follow from the runs alone."""
        return all(same(getattr(self, name), getattr(claim, name)) for name in names)

    def facts(self) -> Plain:
        """Its attributes, as plain data."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.compare}

    def state(self) -> Plain:
        return {"type": type(self).__name__, "facts": self.facts()}

    @classmethod
    def restore(cls, state: Plain, goal: Any, evidence: Any) -> "Answer":
        """`goal` and `evidence` serve an answer that can be asked about points."""
        return Answer.kinds.get(state["type"], Answer)(**state["facts"])._attached(goal, evidence)

    def _attached(self, goal: Any, evidence: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return self.sentence if self.observed else f"{self.kind.capitalize()}: {self.sentence}"
