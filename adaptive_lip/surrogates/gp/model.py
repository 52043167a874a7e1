"""A sparse Gaussian process."""

import numpy as np
import torch
from torch import Tensor

from ...arrays import LARGE_FIELD, Plain, count
from ..base import Surrogate
from ..model import Training
from ..targets import Targets
from .inducing import Hyperparameters, posterior_mean, precision_of
from .kernel_sum import KernelSum
from .modes import ModalSum, at_few_nodes

_SUBSET = 300  # samples that the hyperparameters are learnt on
# In more than three inputs so few are too sparse. A second search then takes this many for each
# input beyond two, up to a number whose cube still costs only a second or two.
_PER_INPUT, _LARGEST_SUBSET = 250, 1000
_WORKING, _PASSES = 100_000, 3  # more rows are fitted by a subset, which gains its worst misses
_ROW_WORK = 4000  # floats that a typical fit writes for each row, over all its passes


class GaussianProcess(Surrogate):
    """The posterior mean of a Gaussian process with a linear trend and an RBF kernel.

    It learns one length scale for each input, and adds inducing points until it fits the samples.
    Around a kink it adds narrower kernels.

    Args:
        max_inducing: the most inducing points. Prediction takes time in proportion to those used.
    """

    _learnt: tuple[Hyperparameters, int] | None = None  # and from how many samples

    def __init__(self, *, max_inducing: int = 2000) -> None:
        self.max_inducing = max_inducing

    @staticmethod
    def frozen(**arrays: Plain) -> KernelSum:  # type: ignore[override]
        return (ModalSum if "modes" in arrays else KernelSum)(**arrays)

    def _train(self, training: Training) -> KernelSum:
        if not training.guarded or training.samples.y.shape[1] <= LARGE_FIELD:
            return self._posterior(training)
        few, modes, mean = at_few_nodes(training)
        return ModalSum(**self._posterior(few).arrays(), modes=torch.from_numpy(modes), mean=mean)

    @torch.no_grad()
    def _posterior(self, training: Training) -> KernelSum:
        most = count(self.max_inducing, "max_inducing")
        targets = Targets(training, default=1e-6, work=_ROW_WORK * len(training.samples))
        hyper = self._hyperparameters(targets, training.warm)
        if len(targets) <= _WORKING:
            return posterior_mean(targets, hyper, most)
        rows = targets.rows(_WORKING)
        for _ in range(_PASSES):
            function = posterior_mean(targets.take(rows), hyper, most)
            excess = targets.excess(targets.residual(function))
            if excess.max() <= max(1.0, 1.2 * float(excess[rows].max())):
                break
            rows = torch.cat([rows, excess.topk(_WORKING // 20).indices]).unique()
        return function

    def _hyperparameters(self, targets: Targets, warm: bool) -> Hyperparameters:
        """Those of the last fit, learnt again each time that the samples double, while few."""
        hyper, known = self._learnt if warm and self._learnt else (None, 0)
        if hyper is None or (len(targets) >= 2 * known and known < 20 * _SUBSET):
            hyper = _learn(targets, _clusters(targets, _SUBSET // 5, 1), hyper)
            # Points a length scale apart say little of it, so look again from closer by.
            sparse = _SUBSET * np.minimum(hyper.scales, 1).prod() < 1
            if sparse and len(targets) > 2 * _SUBSET:
                close = _learn(targets, _clusters(targets, 3, _SUBSET // 3 - 1), hyper)
                hyper = max(hyper, close, key=lambda found: found.scales.prod())
            size = min(_PER_INPUT * (len(hyper.scales) - 2), _LARGEST_SUBSET, self.max_inducing)
            if size > _SUBSET:
                hyper = _learn(targets, targets.rows(int(size)), hyper, fine=True)
            self._learnt = hyper, len(targets)
        return hyper


def _learn(
    targets: Targets, rows: Tensor, start: Hyperparameters | None, fine: bool = False
) -> Hyperparameters:
    """The hyperparameters of what the linear trend leaves on these rows."""
    from .likelihood import most_likely  # here, so that a stored model never imports gpytorch

    u, y = targets.u[rows], targets.y[rows]
    n, d = u.shape
    trend = torch.cat([torch.ones_like(u[:, :1]), u], 1)[:, : d + 1 if n > 3 * d + 3 else 1]
    y = y - trend @ (torch.linalg.pinv(trend) @ y)
    if y.abs().max() < 1e-10:
        return Hyperparameters(np.full(d, 0.25 * d**0.5), 1e-8)
    return most_likely(u, y, start, fine, precision_of(targets))


def _clusters(targets: Targets, clusters: int, neighbors: int) -> Tensor:
    """Random rows, some with their nearest neighbours, lest fast variation be taken for noise."""
    rows = targets.rows(20_000)
    if len(rows) <= _SUBSET:
        return rows
    rows = rows[torch.as_tensor(targets.rng.permutation(len(rows)))]
    spread, rest = rows.tensor_split([_SUBSET - clusters * neighbors])
    distances = torch.cdist(targets.u[spread[:clusters]], targets.u[rest])
    return torch.cat([spread, rest[distances.topk(neighbors, largest=False).indices.unique()]])
