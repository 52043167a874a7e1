"""One certificate from those of each combination of choices, and each one's part of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ..assumptions.combined import PerChoice, on_slice
from ..domain import Domain
from ..samples import Samples
from .certificate import Cells, Certificate

_NOTES = 6  # that concern only some combinations; more are counted, and not shown
_AUDITED = "Each combination of choices had its own audit. The one shown is the weakest."


def merged(parts: Sequence[Certificate], samples: Samples) -> Certificate:
    """From one for each of `samples.slices`."""
    domain, worst = samples.domain, max(parts, key=lambda part: part.bound)
    made = [part for part in parts if part.samples] or parts  # with no run, nothing was estimated
    columns = zip_longest(*(part.assumptions for part in parts))
    names = set.intersection(*(set(part.cells.arrays) for part in parts))
    cells = {name: np.concatenate([part.cells.arrays[name] for part in parts]) for name in names}
    audits = [part.audit for part in parts if part.audit]
    audit = min(audits, key=lambda audit: audit.share) if len(audits) == len(parts) else None
    return replace(
        worst,
        bounds=np.array(np.max([part.bounds for part in parts], axis=0)),
        attained=max(part.attained for part in parts),
        kind="estimated" if any(part.kind == "estimated" for part in parts) else "certified",
        method=made[0].method,
        assumptions=tuple(PerChoice.of(column, domain) for column in columns),
        domain=domain,
        samples=len(samples),
        cells=Cells(**cells),
        notes=_notes(parts) + (_AUDITED,) * bool(audit),
        audit=audit,
        utilizations=(),
    )


def part_of(certificate: Certificate, part: Domain) -> Certificate:
    """What it says of one slice. The bounds stay those of the whole."""
    columns, cells = [*part.choices], certificate.cells
    own = (cells.low[:, columns] == part.low[columns]).all(1)
    assumptions = on_slice(certificate.assumptions, part)
    return replace(certificate, domain=part, assumptions=assumptions, cells=cells.take(own))


def _notes(parts: Sequence[Certificate]) -> tuple[str, ...]:
    common = [note for note in parts[0].notes if all(note in part.notes for part in parts)]
    own = [
        f"With {part.domain.choices_made}: {note}"
        for part in parts
        for note in (part.notes if part.samples else ["No run has succeeded."])
        if note not in common
    ]
    more = [f"There are {len(own) - _NOTES} more notes on single choices."] * (len(own) > _NOTES)
    return (*common, *own[:_NOTES], *more)
