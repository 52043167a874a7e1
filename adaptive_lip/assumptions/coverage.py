"""Which assumptions can cover a region up to its edge, and what they need of f outside it."""

from collections.abc import Sequence

from ..domain import Domain
from ..errors import InputError
from ..region import is_convex
from .base import Assumption, Corridor


def parts_of(corridor: Corridor) -> list[Corridor]:
    """The corridors that it is the intersection of."""
    return getattr(corridor, "parts", [corridor])


def check_covers(corridor: Corridor) -> None:
    """Refuse assumptions that would bound f on a box, but cannot at the edge of this region."""
    troubles = [part.edge_trouble for part in parts_of(corridor) if part.closes]
    if troubles and all(troubles):
        where = list(corridor.samples.domain.limits)
        raise InputError(f"The assumptions cannot cover the region where={where}. {troubles[0]}")


def region_notes(domain: Domain, assumptions: Sequence[Assumption]) -> tuple[str, ...]:
    """What a certificate must say of its region."""
    convex, notes = is_convex(domain), []
    if domain.probed:
        notes.append(
            "The region's edge could only be probed, so a small piece of it may have been missed. "
            "To certify, state it as a LinearConstraint or a Constraint(function, assume)."
        )
    names = dict.fromkeys(type(a).__name__ for a in assumptions if a.reaches_outside(convex))
    if domain.limits and names:
        reason = (
            "A regional limit is used on whole boxes" if convex else "The region may not be convex"
        )
        notes.append(
            f"{reason}, so f must extend past the region's edge, and across any gap in it, within "
            f"the limits of {' and '.join(names)}. The simulator need not run there."
        )
    return tuple(notes)
