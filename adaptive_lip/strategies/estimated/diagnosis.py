"""Why more runs cannot reach an estimated target, in words for the user."""

import numpy as np
from scipy.spatial import KDTree

from ...arrays import Array, brief
from ...estimation.flaws import LineSearch
from ...estimation.sides import sides_of_jump
from ...geometry.leaving_out import advice, where_without
from ...samples import Samples
from ...study import Study

HARMLESS = 1 / 40  # of the target: a jump that a fit can absorb
FATAL = 0.6  # of the target: a jump or noise that leaves too little of it
CONFLICT = (
    "No surrogate can be within the target of both. Withdraw the mistaken one with `forget`, or, "
    "if the simulator is that noisy, state noise= and loosen the target."
)
_OTHER_MODEL = "Use surrogate='auto' or Guarded(...), a larger model, or a looser target."
# Runs before a bound that does not fall is given up on. Waves may need that many to be resolved,
# but in many inputs more runs are hardly closer together.
_PATIENCE, _SHORT_PATIENCE, _MANY_INPUTS = 20_000, 3_000, 10
_NOISY_PATIENCE = 180  # under noise, for each input and three more
_MARGIN = 1.3  # on the size of a jump or of noise, of which a line search sees only a sample


def discontinuity(
    search: LineSearch, samples: Samples, target: Array, harmless: Array
) -> tuple[Array, str, str | None]:
    """What a finished line search found: its size (m,), a note, and a remedy if it is too large."""
    output = int((search.size / harmless).argmax())
    noisy, size = search.is_noise(output), search.size[output]
    where = samples.domain.describe(samples.domain.from_unit(search.points[:1])[0])
    what = "There is solver noise" if noisy else "There is a jump"
    which = f" in {samples.label(output)}" * (len(target) > 1)
    span = "across a gap too narrow to run in" if search.blocked else "over no distance"
    note = f"{what}{which}: the output changes by {size:.3g} {span} at {where}."
    sizes = np.where(search.size > harmless, _MARGIN * search.size, 0)
    if not (samples.noise + sizes > FATAL * target)[sizes > 0].any():
        return sizes, note, None
    remedy = (
        "Tighten the solver's tolerance, or loosen the target and state noise=."
        if noisy
        else f"Split the domain at the jump, or set a target above {2.5 * size:.3g}."
        + _either_side(search, samples, output)
    )
    return sizes, note, f"{note} More runs cannot reach the target. {remedy}"


def _either_side(search: LineSearch, samples: Samples, output: int) -> str:
    """The `where=` that keeps the larger side of a jump, and the one that keeps the other."""
    domain, (first, last) = samples.domain, KDTree(samples.u).query(search.points[[0, -1]])[1]
    sides = sides_of_jump(samples.u, samples.y[:, output], (first, last))
    distances = [KDTree(side).query(domain.cover.inside)[0] for side in sides]
    large, small = sides if np.mean(distances[0] < distances[1]) > 0.5 else sides[::-1]
    kept = advice(where_without(domain, large, small), "keep to its larger side")
    other = advice(where_without(domain, small, large), "keep to its smaller side")
    return (kept.rstrip() + other).rstrip()


def poor_model(study: Study, gaps: Array) -> str:
    return (
        f"{study.surrogate!r} may be {brief(gaps)} away from what the runs show, against a target "
        f"of {study.goal}, and more runs cannot mend that. {_OTHER_MODEL}"
    )


def unsettled(study: Study, x: Array) -> str:
    """A remedy, if the bars are low and the goal is still open at a point."""
    remedy = "Check the assumptions, or loosen the target."
    if study.surrogate is not None and study.goal.about_model:
        remedy = f"{study.surrogate!r} is too far from what the runs show. {_OTHER_MODEL}"
    return f"More runs do not settle {study.goal} at {study.domain.describe(x)}. {remedy}"


def checked(probes: int) -> str:
    """What an answer was tested on, besides the audit."""
    return f"{probes:,} more runs, at the places most likely to change the answer, agreed with it."


def stalled(n: int, lowest: int, d: int, noisy: bool) -> str | None:
    """A remedy, if the bars of n runs are no lower than those of `lowest`, long before."""
    patience = _PATIENCE if d <= _MANY_INPUTS else _SHORT_PATIENCE
    if n <= max(8 * lowest, _NOISY_PATIENCE * (d + 3) if noisy else patience):
        return None
    return (
        f"The last {n - lowest:,} runs did not lower the estimate. The simulator is too "
        f"{'noisy' if noisy else 'rough'} for this target: loosen it, or shrink the domain."
    )
