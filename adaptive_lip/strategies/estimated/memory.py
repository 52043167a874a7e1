"""What the estimating strategy must know to go on in another process, and its stages."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

import numpy as np

from ...arrays import Array, Plain
from .failures import FailingRegion

# Fields that stores of the first release hold under other names.
_RENAMED = {"laid": "opened", "calm": "probes", "check": "last_look", "drawn": "audit_points"}
_RENAMED |= {"best": "lowest", "found": "roughness", "since": "audit_start"}


class Stage(Enum):
    """What the next runs are for. A surprise at a late stage sends the loop back to refining."""

    OPENING = auto()  # an even spread, before there is a fit
    CHECKING_FAILURES = auto()  # tries close to failed runs, and the outline of a failing region
    LOCATING_A_JUMP = auto()  # a line search, when the bars have stopped falling
    REFINING = auto()  # the highest bars, until all are under the aim
    PROBING = auto()  # the likely extremes and the highest bars, to test that the bars hold
    AUDITING = auto()  # uniform runs, with the fit frozen


@dataclass
class Memory:
    """The state of a campaign, besides its runs, its atlas and any line search.

    Attributes:
        aim: the highest bar that will do, in the atlas's units.
        turn: counts the changes, so that the later of two memories is known.
        opened: how much of the opening has been proposed.
        chosen: the runs when it was last chosen whether to fit a logarithm.
        searched: whether the likely extremes have been proposed since a run last gave a lead.
        probes: runs since the last surprise that were made while the bars were under the aim.
        tips_start: what `probes` was when the search for tips began, or 0 before that.
        last_look, lowest: (runs, highest bar) at the last look for a jump, and at the lowest bar.
        roughness: shape (m,); the size of the noise or jumps that were found.
        trouble: why more runs cannot reach the target, once that is known.
        audits: how many have been started.
        audit_points: drawn after `audit_start` runs. The fit is frozen while this is set.
        unsure: whether some failure has yet to be cleared, or shown to lie in a region.
        region: where runs only fail, once that has been shown.
    """

    seed: int
    aim: float
    turn: int = 0
    opened: int = 0
    chosen: int = 0
    searched: bool = False
    probes: int = 0
    tips_start: int = 0
    last_look: list[float] = field(default_factory=lambda: [0, np.inf])
    lowest: list[float] = field(default_factory=lambda: [0, np.inf])
    roughness: Array | float = 0.0
    notes: list[str] = field(default_factory=list)
    trouble: str | None = None
    audits: int = 0
    audit_points: Array | None = None
    audit_start: int = 0
    audit_failures: int = 0
    unsure: bool = False
    region: FailingRegion | None = None

    def state(self) -> Plain:
        return vars(self) | {"region": self.region and dict(vars(self.region))}

    @classmethod
    def restore(cls, state: Plain) -> Self:
        """The first release's box of failures, "barren", is left out: it is found again."""
        fields = {_RENAMED.get(k, k): value for k, value in state.items() if k != "barren"}
        region = fields.pop("region", None)
        return cls(**fields, region=region and FailingRegion(**region))
