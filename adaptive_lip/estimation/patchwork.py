"""The surrogate that comes with a learnt error bar."""

import numpy as np

from ..arrays import Array
from ..assumptions.combined import read_assumptions
from ..samples import Samples
from ..surrogates.base import Surrogate
from ..surrogates.clamped import stated_limits
from ..surrogates.model import Training
from .atlas import Atlas
from .blend import Blend


class Patchwork(Surrogate):
    """Local kernel interpolants, each with its own smoothness and directions, smoothly joined.

    It is the surrogate of a loop that has no constants to go by. It stays within any `Range`.
    """

    frozen = Blend

    def _train(self, training: Training) -> Blend:
        samples = training.samples
        assumptions = read_assumptions(training.assume, samples.domain)
        return Blend.of(chart(samples, training.tolerance), stated_limits(assumptions, samples))


def chart(samples: Samples, unit: Array | None = None) -> Atlas:
    """Patches fitted to stored runs. With no allowed error `unit`, any scatter may be smoothed."""
    spread = np.ptp(samples.y, axis=0)
    scale = np.where(spread > 0, spread / 100, 1)
    scale = scale if unit is None else np.where(unit > 0, unit, scale)
    atlas = Atlas(samples.domain.d, scale, samples.noise, smoothing=unit is None)
    atlas.fit(samples)
    return atlas
