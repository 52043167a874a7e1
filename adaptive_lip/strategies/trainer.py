"""When a loop trains its model: before runs are paid for a misfit that no run can remove."""

from copy import copy, deepcopy

import numpy as np

from ..arrays import Array, brief
from ..assumptions.base import Corridor
from ..estimation.parts import row_parts
from ..samples import Samples
from ..study import Study
from ..surrogates.base import Surrogate
from ..surrogates.model import Model, ModelError, Training

# The misfit is the largest residual at the samples. These are shares of the target less the noise.
AIM = 0.03  # what training is asked for
REFIT = 0.08  # above this it is asked again: misfit costs about (1 − share)^−d in calls
HOPELESS = 0.8  # above this, more runs cannot reach the target
TRIAL = 50  # samples for each input, before a model that can be trained is given up on
_TRIES = 3  # at training, in one round


class Trainer:
    """Keeps one model fitted to a growing set of samples.

    Attributes:
        trained: the samples that it was last fitted to; −1 if it came from a store.
        misfit: shape (m,), as `fit` left it.
        on_trial: whether it misses its samples, but they are so few that more may yet help.
    """

    def __init__(self, study: Study, rng: np.random.Generator, model: Model | None) -> None:
        self.study, self.rng, self.model = study, rng, model
        self.trained, self.on_trial = 0, False
        self.misfit: Array | float = 0.0
        self.accepted: Array | float = 0.0  # the misfit that training last ended with

    def resume(self, model: Model) -> None:
        if type(model) is type(self.model):
            self.model, self.trained = model, -1

    def train(self, samples: Samples) -> None:
        """Fit a copy, so that a result already handed out keeps its model."""
        assert self.model is not None
        study, tolerance = self.study, AIM * self.study.margin(samples) + samples.noise
        model = deepcopy(self.model) if isinstance(self.model, Surrogate) else copy(self.model)
        terms = study.assumptions, tolerance, self.trained != 0, study.compute, self.rng
        guarded = study.surrogate is None or study.surrogate.guarded
        self.model, self.trained = model.train(Training(samples, *terms, guarded)), len(samples)

    def catch_up(self, samples: Samples) -> None:
        """Train once if the model is far from samples that it has not seen."""
        stale = self.model is not None and self.trained != len(samples)
        if stale and (self._residuals(samples) > REFIT * self.study.margin(samples)).any():
            self.train(samples)

    def fit(self, corridor: Corridor) -> str | None:
        """Train while the misfit calls for it. Says what is wrong if it stays too large."""
        samples, compute = corridor.samples, self.study.compute
        margin, self.misfit = self.study.margin(samples), self._residuals(samples)
        allowed = np.minimum(np.maximum(REFIT * margin, 1.25 * self.accepted), HOPELESS * margin)
        for _ in range(_TRIES):
            if (self.misfit <= allowed).all():
                break
            self.train(samples)
            before, self.misfit = self.misfit, self._residuals(samples)
            self.accepted, allowed = self.misfit, HOPELESS * margin
            if (self.misfit > 0.8 * before).all():  # training is getting nowhere
                break
        assert self.model is not None
        error = ModelError(corridor, self.model.for_samples(samples, compute))
        # Noise counts here too: where the corridor is as wide as the noise, g must stay near y.
        floor = compute.map(error.at, samples.u, error.footprint).max(0)
        fits = (floor <= np.maximum(samples.noise + HOPELESS * margin, 2 * samples.noise)).all()
        early = isinstance(self.model, Surrogate) and len(samples) < TRIAL * samples.domain.d
        self.on_trial = early and not fits
        if fits or early:
            return None
        return (
            f"Even at the samples, {self.model!r} may be off by {brief(floor)}, against a target "
            f"of {self.study.goal}, and more runs cannot mend that. Use surrogate='auto' "
            "or Guarded(...), a model with more capacity, or a looser target."
        )

    def trial_points(self, samples: Samples, pending: int) -> Array:
        """Doubles the runs, for a model that picks its own size and needs more before it fits."""
        count = max(len(self.study.runs(samples)) - pending, 0)
        return self.study.region.spread(count, self.rng)

    def _residuals(self, samples: Samples) -> Array:
        """Shape (m,): the largest residual that the noise does not explain."""
        if self.model is None or not self.trained:
            return np.full(samples.y.shape[1], np.inf)
        function = self.model.for_samples(samples, self.study.compute)
        compute, most = self.study.compute, samples.noise
        for rows in row_parts(*samples.y.shape):
            values = compute.map(function, samples.u[rows], function.forward_footprint)
            most = np.maximum(most, np.abs(values - samples.y[rows]).max(0))
        return np.nan_to_num(most, nan=np.inf, posinf=np.inf) - samples.noise
