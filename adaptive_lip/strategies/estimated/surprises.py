"""Testing the fit and its bars on new runs, before it takes them in."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...estimation import extremes
from ...estimation.atlas import Atlas, fewest_runs
from ...estimation.estimate import SLACK
from ...estimation.parts import row_parts
from ...samples import Samples
from .memory import Memory

_EXPECTED = 0.7  # of its bar: a new run that is off by more is a surprise
_NEGLIGIBLE = 0.02  # of the allowed error: a bar or an error that is too small to matter


class Tested(NamedTuple):
    """The fit's errors at the runs that it lacks, as shares of the room. Each has shape (n,).

    Attributes:
        errors: the largest over the outputs.
        unexpected: the largest of those that their bars did not lead one to expect.
        surprises: the most that an error is of its bar.
    """

    errors: Array
    unexpected: Array
    surprises: Array


def tested(atlas: Atlas, samples: Samples) -> Tested:
    new, found = samples.take(slice(atlas.size, None)), []
    for rows in row_parts(*new.y.shape):
        u = new.u[rows]
        room = atlas.room(u, values := atlas.blended(u))
        errors = (np.abs(values - atlas.scaled(new.y[rows])) - atlas.noise) / atlas.unit / room
        bars = atlas.bar(u) / room
        unexpected = errors.max(1, where=errors > _EXPECTED * bars, initial=0)
        found.append([errors.max(1), unexpected, (errors / np.maximum(bars, _NEGLIGIBLE)).max(1)])
    return Tested(*np.hstack(found))


def learn(atlas: Atlas, samples: Samples, kept: Memory) -> None:
    """Test the predictions that were made for the new runs, and then take them in."""
    if not (new := len(samples) - (known := atlas.size)):
        return
    highest, trusted = atlas.shares.max(), known >= fewest_runs(samples.domain.d)
    found = tested(atlas, samples)
    # A surprise matters if it comes near the highest bar, or near the aim.
    matters = min(SLACK * highest, kept.aim) / 2 + _NEGLIGIBLE / 2
    expected = trusted and (found.unexpected <= matters).all()
    kept.probes = kept.probes + new * bool(highest <= kept.aim) if expected else 0
    atlas.fit(samples, found.surprises if trusted else 1.0)
    if extremes.new_lead(atlas, samples, known):
        kept.searched = False
    if extremes.sets_record(atlas, samples, known):  # the bars so far knew nothing of it
        kept.lowest = [len(samples), np.inf]


def refutes_bars(atlas: Atlas, samples: Samples) -> bool:
    """Whether a new run is off by more than the highest bar, as on the flank of a peak."""
    limit = max(atlas.shares.max(), _NEGLIGIBLE)
    return len(samples) > atlas.size and bool((tested(atlas, samples).errors > limit).any())
