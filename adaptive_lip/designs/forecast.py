"""How many calls a target will take, and what would make it take fewer."""

from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from ..assumptions.base import Corridor
from ..errors import InputError
from .base import Requirement
from .lookup import design_for

MOST_CALLS = 1_000_000  # a forecast above this is refused, unless max_calls is given


@dataclass(frozen=True, repr=False)
class Forecast:
    """The expected cost of a study.

    Attributes:
        calls: in all, those already made included; None where the assumptions do not tell.
        done: the calls already made.
        per_input: about how many samples will lie along each input.
        alternatives: for some changes to the study, in words, the calls that it would then take.
    """

    calls: int | None
    done: int = 0
    per_input: dict[str, float] = field(default_factory=dict)
    alternatives: dict[str, int] = field(default_factory=dict)

    @property
    def remaining(self) -> int | None:
        return None if self.calls is None else max(self.calls - self.done, 0)

    @property
    def driver(self) -> str | None:
        """The input that needs the most samples along it."""
        return max(self.per_input, key=self.per_input.__getitem__, default=None)

    def __repr__(self) -> str:
        if self.calls is None:
            return (
                f"No forecast after {self.done:,} calls: there are too few runs to judge by, or "
                "this study chooses its runs one round at a time."
            )
        lines = [f"About {self.calls:,} calls in all, {self.remaining:,} still to make."]
        if self.per_input:
            along = ", ".join(f"{name} {count:.3g}" for name, count in self.per_input.items())
            lines.append(f"  {self.driver} drives the cost. Samples along each input: {along}")
        lines += [f"  {change}: about {calls:,}" for change, calls in self.alternatives.items()]
        return "\n".join(lines)


def check_affordable(forecast: Forecast) -> None:
    if (forecast.remaining or 0) > MOST_CALLS:
        raise InputError(
            f"This target would take over {MOST_CALLS:,} calls. {forecast}\nState a stronger "
            "assumption (a curvature bound often saves most) or a looser target, set max_calls, "
            "or settle for method='estimate'."
        )


def forecast_design(corridor: Corridor, need: Requirement) -> Forecast:
    """The forecast that follows from the corridor's own designs."""
    design, samples = design_for(corridor, need), corridor.samples
    if design is None or not np.isfinite(design.calls):
        return Forecast(None)
    target = need.tolerance + samples.noise
    # A corridor's width is in proportion to its constants, so halving them doubles the tolerance.
    changes = {
        "with twice the target": need.tolerance + target,
        "with five times the target": need.tolerance + 4 * target,
        "with constants (or ranges) a quarter smaller": need.tolerance / 0.75,
    }
    needs = {change: replace(need, tolerance=tolerance) for change, tolerance in changes.items()}
    if not need.guarded:
        needs["with a guarded surrogate"] = replace(need, guarded=True)
    designs = {change: design_for(corridor, other) for change, other in needs.items()}
    return Forecast(
        ceil(design.calls),
        per_input=dict(zip(samples.domain.free_names, design.per_axis.tolist(), strict=True)),
        alternatives={change: ceil(other.calls) for change, other in designs.items() if other},
    )
