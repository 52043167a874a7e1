"""A sparse Gaussian process: the default surrogate."""

import numpy as np
import torch

from ..arrays import count
from .base import Surrogate, Training
from .inducing import posterior_mean
from .kernel_sum import KernelSum
from .likelihood import Hyperparameters, most_likely
from .targets import Targets

_SUBSET = 200  # samples that the hyperparameters are learnt on


class GaussianProcess(Surrogate):
    """The posterior mean of a Gaussian process with a linear trend and an RBF kernel.

    It learns one length scale for each input, and adds inducing points until it fits the samples.
    Around a kink it adds narrower kernels.

    Args:
        max_inducing: the most inducing points. Prediction takes time in proportion to those used.
    """

    frozen = KernelSum
    _learnt: tuple[Hyperparameters, int] | None = None  # and from how many samples

    def __init__(self, *, max_inducing: int = 2000) -> None:
        self.max_inducing = max_inducing

    def _train(self, training: Training) -> KernelSum:
        most = count(self.max_inducing, "max_inducing")
        targets = Targets(training, default=1e-5)
        with torch.no_grad():
            hyper = self._hyperparameters(targets, training.warm)
            return posterior_mean(targets, hyper, most)

    def _hyperparameters(self, targets: Targets, warm: bool) -> Hyperparameters:
        start, known = self._learnt if warm and self._learnt else (None, 0)
        if start and len(targets) < 2 * known:
            return start
        rows = targets.rows(_SUBSET)
        u, y = targets.u[rows], targets.y[rows]
        n, d = u.shape
        trend = torch.cat([torch.ones_like(u[:, :1]), u], 1)[:, : d + 1 if n > 3 * d + 3 else 1]
        y = y - trend @ (torch.linalg.pinv(trend) @ y)
        if y.abs().max() < 1e-10:
            return Hyperparameters(np.full(d, 0.25 * d**0.5), 1e-8)
        self._learnt = most_likely(u, y, start), len(targets)
        return self._learnt[0]
