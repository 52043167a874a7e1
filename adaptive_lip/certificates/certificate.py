"""The statement that a reviewer signs: a bound, what it rests on, and where it is worst."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from ..arrays import FIELD, Array, Plain, brief, counted, printable
from ..assumptions.base import Assumption
from ..assumptions.combined import restore_assumptions, store_assumptions
from ..assumptions.coverage import region_notes
from ..assumptions.multilinear import parted
from ..domain import Domain
from ..samples import Samples
from ..search.finding import Finding
from .audit import Audit
from .evidence import TOO_FEW, too_few, utilization

STORED_CELLS = 500_000


@dataclass(frozen=True, eq=False)
class Cells:
    """Boxes that cover the domain, with a bound on each, the largest over the outputs.

    `low` and `high` have shape (c, D), in physical units, and `bounds` has shape (c,). Where
    there were too many to keep, the whole domain stands for all but the worst. Under
    "voronoi" and "mesh" a cell is not a box: `low` and `high` are both its sample.

    A guard lets its model stray as far where the corridor is narrow as where it is wide. For a
    guarded model, `half_widths` (c,) bounds (U − L)/2, and so shows where runs are scarce.
    """

    low: Array
    high: Array
    bounds: Array
    half_widths: Array | None = None

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def take(self, index: Any) -> "Cells":
        return Cells(**{name: array[index] for name, array in self.arrays.items()})

    def __len__(self) -> int:
        return len(self.bounds)


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """max |f − g| over the whole domain is at most `bound`, if the assumptions hold.

    Attributes:
        bound: the largest of `bounds`, which has the output's shape.
        attained: the largest max(U − g, g − L) found at a point, so that `bound / attained` is
            the slack of the search.
        worst: that point, shape (D,); of objects, if a choice is text.
        kind: "estimated" if any constant, or the region's edge, was inferred from samples, and
            otherwise "certified".
        noise: the stated limit on |y − f|, of the output's shape.
        samples: how many runs it rests on.
        audit: what fresh or held-out runs showed, if any were tried.
        utilizations: for each assumption, a share of it that the runs use. Past 1 they would
            refute it. None where that has no measure.
        checks, checks_left: the runs at random places that agree with the assumptions, and how
            many more a loop must make before it stops.
        names: one for each flat output, if they have any.
    """

    bound: float
    bounds: Array
    attained: float
    worst: Array
    kind: Literal["certified", "estimated"]
    method: str
    assumptions: tuple[Assumption, ...]
    noise: Array
    domain: Domain
    samples: int
    cells: Cells
    notes: tuple[str, ...] = field(default=())
    audit: Audit | None = None
    utilizations: tuple[float | None, ...] = ()
    checks: int = 0
    checks_left: int = 0
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.worst.dtype != object:
            object.__setattr__(self, "worst", self.domain.shown(self.worst))
        for array in (self.bounds, self.worst, self.noise, *self.cells.arrays.values()):
            array.flags.writeable = False

    @classmethod
    def of(
        cls, found: Finding, method: str, samples: Samples, assumptions: tuple[Assumption, ...]
    ) -> Self:
        domain = samples.domain
        bounds = np.where(np.isnan(found.bounds), np.inf, found.bounds)
        estimated = not assumptions or any(assumption.estimated for assumption in assumptions)
        return cls(
            bound=float(bounds.max()),
            bounds=bounds.reshape(samples.shape),
            attained=float(found.attained),
            worst=domain.from_unit(found.worst[None])[0],
            kind="estimated" if estimated or domain.probed else "certified",
            method=method,
            assumptions=assumptions,
            noise=samples.noise.reshape(samples.shape).copy(),
            domain=domain,
            samples=len(samples),
            cells=Cells(
                domain.from_unit(found.low),
                domain.from_unit(found.high),
                found.cell_bounds,
                found.half_widths,
            ),
            notes=found.notes + region_notes(domain, assumptions),
            names=samples.names,
        )

    @classmethod
    def unbounded(cls, method: str, samples: Samples, assumptions: tuple[Assumption, ...]) -> Self:
        """All that can be said with no sample."""
        d, infinite = samples.domain.d, np.full(samples.y.shape[1], np.inf)
        middle = samples.region.nearest(np.full((1, d), 0.5))[0]
        cube = np.zeros((1, d)), np.ones((1, d)), infinite[:1]
        return cls.of(Finding(infinite, np.inf, middle, *cube), method, samples, assumptions)

    def tested_on(self, samples: Samples) -> Self:
        """With a measure of how hard these samples, which agree with the assumptions, test them."""
        assumptions, linear = parted(self.assumptions)
        samples = linear.fields(samples) if linear else samples
        stated = [item for item in assumptions if not item.estimated]
        notes = [note for note in self.notes if note != TOO_FEW]
        notes += [TOO_FEW] * (bool(stated) and self.method != "estimate" and too_few(samples))
        notes += [note for note in samples.rounding_notes if note not in notes]
        utilizations = tuple(utilization(item, samples) for item in assumptions)
        return replace(self, utilizations=utilizations, notes=tuple(notes))

    @property
    def premise(self) -> str:
        """The assumptions and the noise, in words."""
        noise = [f"noise ≤ {brief(self.noise)}"] if self.noise.any() else []
        origins = {True: " (learnt from runs, then adopted)", False: ""}
        return "; ".join([*(f"{a!r}{origins[a.adopted]}" for a in self.assumptions), *noise])

    @property
    def evidence(self) -> str:
        """How hard the assumptions were tested, in words."""
        pairs = zip(self.assumptions, self.utilizations, strict=False)
        used = [
            f"{share:.1%} of {type(item).__name__}" for item, share in pairs if share is not None
        ]
        parts = [f"the runs use {' and '.join(used)}"] * bool(used)
        parts += [f"{self.checks:,} checks at random places agree"] * bool(self.checks)
        parts += [f"{counted(self.checks_left, 'check')} still to run"] * bool(self.checks_left)
        return "; ".join(parts)

    def __str__(self) -> str:
        return printable(repr(self))

    def __repr__(self) -> str:
        method = f" ({self.method})" * (self.method != "estimate" and bool(self.samples))
        lines = [f"  worst at  {self.domain.describe(self.worst)}"] * bool(self.samples)
        if self.bounds.size > 1:
            named = zip(self.names, map(rounded_up, self.bounds.flat), strict=False)
            listed = self.bounds.size <= FIELD and ", ".join(map(" ≤ ".join, named))
            lines.append(f"  outputs   {listed or brief(self.bounds)}")
        head = f"{self.kind.capitalize()} error ≤ {rounded_up(self.bound)}{method}"
        return self.under(head, *lines)

    def under(self, claim: str, *details: str) -> str:
        """A claim, followed by what it rests on, the lines of `details`, and any caveats."""
        lines = [claim, f"  assuming  {self.premise or 'nothing'}"]
        lines += [f"  tested    {self.evidence}"] * bool(self.evidence)
        lines += [*details, *[f"  audit     {self.audit}"] * bool(self.audit)]
        return "\n".join(lines + [f"  note      {note}" for note in self.notes])

    def state(self) -> Plain:
        """As plain data. Of very many cells, only the worst are kept."""
        cells, notes = self.cells, list(self.notes)
        if len(self.cells) > STORED_CELLS:
            rank = cells.bounds if cells.half_widths is None else cells.half_widths
            cells = cells.take(np.argpartition(rank, -STORED_CELLS)[-STORED_CELLS:])
            notes.append(f"Of {len(self.cells):,} cells, the worst {STORED_CELLS:,} were stored.")
        return vars(self) | {
            "assumptions": store_assumptions(self.assumptions),
            "domain": self.domain.state(),
            "cells": cells.arrays,
            "notes": notes,
            "audit": self.audit and self.audit.state(),
        }

    @classmethod
    def restore(cls, state: Plain) -> Self:
        rebuilt: dict[str, Any] = {
            "bounds": np.array(state["bounds"]),
            "assumptions": restore_assumptions(state["assumptions"]),
            "domain": Domain.restore(state["domain"]),
            "cells": Cells(**state["cells"]),
            "notes": tuple(state["notes"]),
            "names": tuple(state.get("names", ())),
            "audit": Audit.restore(state["audit"]),
            "utilizations": tuple(state.get("utilizations", ())),  # format 1 has none
        }
        return cls(**(state | rebuilt))


def rounded_up(bound: float) -> str:
    """A bound to four digits, never shown smaller than it is."""
    text = f"{bound:.4g}"
    if float(text) < bound:
        text = f"{float(text) + 10 ** (np.floor(np.log10(bound)) - 3):.4g}"
    return text
