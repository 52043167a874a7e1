"""A guess at f between the samples, to plan by. No bound rests on it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array, steady
from ..assumptions.base import Corridor
from ..samples import Samples
from ..surrogates.gp.model import GaussianProcess
from ..surrogates.model import Training
from .shepard import Shepard

_INDUCING = 200  # points of the Gaussian process, at most
_AIM = 0.02  # the residual asked of the GP, as a share of the tolerance
_HOLD_OUT = 8  # one sample in so many is kept out of the fits, to compare them on
_MOST = 50_000  # samples that it is fitted to
_LOCAL_TERMS = 2e7  # samples times outputs times d² beyond which local fits are not tried


class PilotFit(NamedTuple):
    """A forecast from unit (b, d) to (b, m), and its typical error over the tolerance."""

    values: Callable[[Array], Array]
    miss: float
    samples: int


def fit_pilot(
    corridor: Corridor, tolerance: Array, room: Callable[[Array], Array] | None = None
) -> PilotFit:
    """A Gaussian process or local quadratics, whichever better predicts some held-out samples.

    Args:
        room: as in a `Requirement`. Errors then count in proportion to how little of it there is.
    """
    samples, compute = corridor.samples.take(slice(-_MOST, None)), corridor.compute
    # Rounded, so that a change of units, which moves only the last bits, gives the same plan.
    tolerance = steady(tolerance)
    grain = tolerance * 2.0**-20
    samples = replace(samples, u=steady(samples.u), y=np.round(samples.y / grain) * grain)
    held_out = np.arange(1, len(samples) + 1) % _HOLD_OUT == 0
    seen, unseen = samples.take(~held_out), samples.take(held_out)

    def miss(values: Callable[[Array], Array]) -> float:
        errors = np.abs(values(unseen.u) - unseen.y) - samples.noise
        errors = errors / tolerance if room is None else np.tile(errors, 2) / room(unseen.y)
        return float(np.quantile(errors.max(1), 0.9))

    def local(given: Samples) -> Shepard:
        return Shepard(given.u, given.y, corridor.aspect)

    training = Training(seen, None, _AIM * tolerance + samples.noise, compute=compute)
    function = GaussianProcess(max_inducing=_INDUCING).train(training).function_

    def smooth(u: Array) -> Array:
        return compute.map(function, u, function.forward_footprint)

    best, d = PilotFit(smooth, miss(smooth), len(corridor.samples)), samples.domain.d
    if best.miss > _AIM and d * (d + 3) < len(seen) and samples.y.size * d**2 < _LOCAL_TERMS:
        rival = miss(local(seen))
        if rival < best.miss:
            return best._replace(values=local(samples), miss=rival)
    return best
