"""Why a loop stopped, and what to do about it."""

import re
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from .campaign.ledger import Ledger
from .geometry.leaving_out import advice, clustered, uncleared, where_without

# How a Python function fails if it takes x for a dict, a record or a number.
_MISREAD_POINT = re.compile(r"(Traceback(.*\n)+)?(Index|Key|Attribute|Type)Error.*")
TOO_CLOSE = "It is too close to call. A smaller `within` decides more, at the cost of more runs."


class Stop(StrEnum):
    """Why a loop stopped. Only `TARGET` is success, and each equals its name in lower case.

    Attributes:
        TARGET: the goal is met, and the checks or the audit agree.
        VIOLATED: a run breaks the `Spec`.
        UNDECIDED: the `Spec` is too close to call.
        BUDGET: `max_calls` is spent, or a replay has used all its rows.
        SURROGATE: more runs would not help, as when the model cannot fit those that it has.
        FAILURES: the simulator fails where runs are needed.
        INTERRUPTED: by Ctrl-C or SIGTERM, or the result was asked for midway.
    """

    TARGET = "target"
    VIOLATED = "violated"
    UNDECIDED = "undecided"
    BUDGET = "budget"
    SURROGATE = "surrogate"
    FAILURES = "failures"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Standing:
    """How far some samples get.

    Attributes:
        bound: on the error, the largest over the outputs. It may be loose until the goal is met.
        met: whether the goal is settled everywhere.
        broken: whether a run answers it with a no.
        trouble: if more runs cannot help, why not and what can.
        failing: whether that trouble is a part of the domain where runs only fail.
        remaining: if little is left to do, what it is and how many runs it takes, as a sentence.
    """

    bound: float
    met: bool = False
    trouble: str | None = None
    failing: bool = False
    remaining: str | None = None
    broken: bool = False

    @property
    def is_open(self) -> bool:
        """Whether more runs are needed, and could help."""
        return not (self.met or self.trouble or self.broken)


def reason(
    standing: Standing, ledger: Ledger, halted: Stop | None, *, spent: bool, stuck: bool
) -> Stop:
    """The stop of a campaign as it stands.

    Args:
        halted: what ended the runs from outside, if anything did.
        spent: whether `max_calls` is used up.
        stuck: whether the last round found no point to run.
    """
    if standing.broken or standing.met:
        return Stop.VIOLATED if standing.broken else Stop.TARGET
    if halted or standing.trouble:
        return halted or (Stop.FAILURES if standing.failing else Stop.SURROGATE)
    if ledger.failures and not ledger.queued and not ledger.domain.admits(ledger.X).any():
        return Stop.FAILURES
    if spent:
        return Stop.BUDGET
    if stuck:
        return Stop.FAILURES if ledger.failures else Stop.SURROGATE
    return Stop.INTERRUPTED


def remedy(stop: Stop, standing: Standing, ledger: Ledger) -> str:
    """What to do about a stop, in words."""
    if stop is Stop.FAILURES:
        return _about_failures(standing, ledger)
    if stop is Stop.BUDGET:
        more = "Raise max_calls and run again, on the same store or after telling the runs."
        return f"{standing.remaining} {more}" if standing.remaining else more
    if stop is Stop.INTERRUPTED:
        return (
            f"{standing.remaining or 'The target is not reached yet.'} Run or ask again to go on."
        )
    if stop is Stop.UNDECIDED:
        return TOO_CLOSE
    if stop is Stop.SURROGATE:
        return standing.trouble or (
            "More runs no longer lower the bound. State a stronger assumption, or a looser target."
        )
    return ""


def _about_failures(standing: Standing, ledger: Ledger) -> str:
    domain, (x, error) = ledger.domain, ledger.failures[-1]
    cause = standing.trouble or "The simulator fails where runs are still needed."
    way_out = ""
    if not len(ledger.X):
        cause = "The simulator has failed in every run."
        if _MISREAD_POINT.fullmatch(error):
            cause += f" The simulator is given one array, [{', '.join(domain.names)}]."
    elif "mesh" not in (ledger.get("study") or {}):  # a study on a mesh takes no `where`
        way_out = advice(_without_failures(ledger), "leave the failures out")
    last = f"The last failure, at {domain.describe(x)}:\n{error}"
    return f"{cause} Mend it, or shrink the domain.{way_out or ' '}{last}"


def _without_failures(ledger: Ledger) -> list[str]:
    """Constraints, as code, that leave out where runs fail by more than chance."""
    runs, constraints = (ledger.X, np.array([failure.x for failure in ledger.failures])), []
    for part in ledger.domain.slices():
        good, failed = (part.to_unit(X[part.admits(X)]) for X in runs)
        if len(good) and len(lost := uncleared(failed, good)):
            together = clustered(lost, failed, good)
            constraints += where_without(part, good, lost[together] if together.any() else lost)
    return constraints
