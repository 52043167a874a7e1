"""Refusing a target that float64 is too coarse for, in the outputs or in the inputs."""

import numpy as np

from ..arrays import brief
from ..assumptions.base import Corridor
from ..designs.forecast import Forecast
from ..domain import Domain
from ..errors import InputError
from ..samples import Samples
from ..search.refinement import ALLOWANCES
from ..study import Study


def resolving_corridor(study: Study, samples: Samples) -> Corridor:
    """The corridor, unless the samples refute it or show the goal to be under the rounding."""
    corridor, target = study.corridor(samples), study.tolerance(samples)
    if len(samples):
        corridor.check()
    least = corridor.samples.noise + ALLOWANCES * corridor.allowance
    if (target <= least).any() and not study.goal.adapts:
        worst = (least / target).argmax()
        raise InputError(
            f"The target ({brief(target[worst])}) is under the rounding: with values and constants "
            f"of this size, no number of runs gives a bound under {least[worst]:.3g}. Use a looser "
            "target, or subtract a large offset or trend from the output before it is rounded."
        )
    return corridor


def check_inputs_resolve(domain: Domain, forecast: Forecast) -> None:
    """Refuse a design that needs more distinct values of an input than float64 has."""
    ends = np.array([domain.low, domain.high])
    steps = abs(domain.to_unit(np.nextafter(ends, ends[::-1])) - domain.to_unit(ends)).max(0)
    for name, step in zip(domain.free_names, steps, strict=True):
        if (needed := forecast.per_input.get(name, 0)) * step > 1:
            raise InputError(
                f"The target is under the rounding of the input {name!r}: it needs about "
                f"{needed:.3g} values, and float64 has only {1 / step:.3g} in its range. Use a "
                "looser target, or measure that input from a nearer origin."
            )
