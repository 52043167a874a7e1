"""Reading the posterior mean of a fitted Gaussian process with an RBF kernel."""

from typing import Any

import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from torch import Tensor

from ...arrays import Array, Plain
from ...band import Band, Boxes
from ...compute import host
from ...domain import Domain
from ...errors import InputError
from ..frozen import Derived, Frozen, Reframed
from ..gp.kernel_sum import KernelSum
from ..graph.builder import Unsupported
from ..graph.layers import DOUBLE, SINGLE
from .from_torch import evaluating_copy

_COMPARED = 32  # training points at which a prior is compared with its parts
_UNUSED = 1e30  # stands in for the length scale of an input that the kernel leaves out


def read_sklearn(model: GaussianProcessRegressor) -> Plain:
    if not hasattr(model, "alpha_"):
        raise InputError(
            "This GaussianProcessRegressor is not fitted. Call its fit first, or have a loop "
            "train it as Guarded(regressor)."
        )
    X, shape = np.array(model.X_train_, float), model.alpha_.shape[1:]
    alpha = model.alpha_.reshape(len(X), -1) * np.ravel(model._y_train_std)
    terms = _terms(model.kernel_)
    curved = [(factor, precision) for factor, precision in terms if np.any(precision)]
    if len(curved) != 1:
        raise Unsupported(f"the kernel {model.kernel_}, which has no RBF term or several")
    (factor, precision), level = curved[0], sum(c for c, p in terms if not np.any(p))
    offset = np.ravel(model._y_train_mean) + level * alpha.sum(0)
    mean = _mean(X, np.ravel(precision) ** -0.5, factor * alpha, 0.0, offset, DOUBLE)
    mean["mass"] = (factor + level) * np.abs(alpha).sum(0)
    return {"width": X.shape[1], "shape": list(shape) * (alpha.shape[1] > 1), "mean": mean}


def _terms(kernel: Any) -> list[tuple[float, Any]]:
    """A kernel between distinct points, as terms factor·exp(−Σ precision·δ²/2)."""
    kind = type(kernel)  # exactly, since Matern is a subclass of RBF
    if kind is kernels.Sum:
        return _terms(kernel.k1) + _terms(kernel.k2)
    if kind is kernels.Product:
        return [(a * b, p + q) for a, p in _terms(kernel.k1) for b, q in _terms(kernel.k2)]
    if kind is kernels.RBF:
        return [(1.0, np.array(kernel.length_scale, float) ** -2)]
    if kind is kernels.ConstantKernel:
        return [(kernel.constant_value, 0.0)]
    if kind is kernels.WhiteKernel:
        return []
    raise Unsupported(f"scikit-learn's kernel {kind.__name__!r}")


class Process:
    """A private copy of a user's gpytorch model."""

    def __init__(self, model: Any) -> None:
        import gpytorch  # here, so that a stored model never imports it

        if not isinstance(model, gpytorch.models.ExactGP) or model.train_inputs is None:
            raise Unsupported(f"{type(model).__name__!r}, and not an ExactGP with training data")
        self.model, self.X = evaluating_copy(model), model.train_inputs[0].detach()
        # Its weights may have been solved for under other settings than today's.
        self.model.prediction_strategy = model.prediction_strategy

    def run(self, X: Array) -> Array:
        with torch.no_grad():
            return host(self.model(self.X.new_tensor(X)).mean.double())

    def read(self, width: int | None) -> Plain:
        from gpytorch import kernels, means

        parts, X = list(self.model.children()), host(self.X.double())
        found = [[p for p in parts if isinstance(p, kind)] for kind in (kernels.Kernel, means.Mean)]
        if [len(some) for some in found] != [1, 1] or self.model.train_targets.ndim != 1:
            raise Unsupported("a Gaussian process with several kernels, means or tasks")
        (kernel,), (trend,) = found
        self._check_forward(trend, kernel)
        factor, used = 1.0, kernel.active_dims
        while type(kernel) is kernels.ScaleKernel:
            factor, kernel = factor * kernel.outputscale.item(), kernel.base_kernel
        known = (means.ZeroMean, means.ConstantMean, means.LinearMean)
        for part, kinds in [(kernel, (kernels.RBFKernel,)), (trend, known)]:
            if type(part) not in kinds:
                raise Unsupported(f"gpytorch's {type(part).__name__!r}")
        scales = np.full(X.shape[1], _UNUSED)
        scales[slice(None) if used is None else host(used)] = host(kernel.lengthscale).ravel()
        tilt, offset = (
            next(
                (
                    host(v.double())
                    for name in names
                    if (v := getattr(trend, name, None)) is not None
                ),
                0.0,
            )
            for names in (["weights"], ["constant", "bias"])
        )
        self.run(X[:1] + 1)  # which solves for the weights
        alpha = factor * host(self.model.prediction_strategy.mean_cache.double())[:, None]
        unit = DOUBLE if self.X.dtype == torch.float64 else SINGLE
        mean = _mean(X, scales, alpha, tilt, offset, unit)
        return {"width": X.shape[1], "shape": [], "mean": mean}

    @torch.no_grad()
    def _check_forward(self, trend: Any, kernel: Any) -> None:
        """Its prior must be these two parts alone, at some of its points and far beyond them."""
        some = self.X[:_COMPARED]
        x = torch.cat([some, some + 3 * (some - self.X.mean(0)), -some])
        prior = self.model.forward(x)
        same_kernel = torch.equal(prior.covariance_matrix, kernel(x).to_dense())
        if not (same_kernel and torch.equal(prior.mean, trend(x))):
            raise Unsupported("a transform around a Gaussian process's mean or kernel")


def _mean(X: Array, scales: Any, weights: Array, tilt: Any, offset: Any, unit: float) -> Plain:
    """offset + x·tilt + Σ weights·exp(−‖(x − X)/scales‖²/2). `mass` is the size of that sum."""
    d, m = X.shape[1], weights.shape[1]
    sized = {"scales": (scales, d), "tilt": (tilt, (d, m)), "offset": (offset, m)}
    arrays = {name: np.array(np.broadcast_to(*pair), float) for name, pair in sized.items()}
    return arrays | {"X": X, "weights": weights, "mass": np.abs(weights).sum(0), "unit": unit}


def kernel_sum(mean: Plain) -> tuple[KernelSum, Domain]:
    """The mean as a function of the unit coordinates of a box around its data, and that box."""
    X, scales = mean["X"], mean["scales"]
    low, spread = X.min(0), np.ptp(X, axis=0)
    box = Domain(np.c_[low, low + np.where(spread > 0, spread, np.maximum(abs(low), 1))])
    function = KernelSum(
        scales=scales / box.span,
        z=(X - low - box.span / 2) / scales,
        widths=np.ones(len(X)),
        weights=mean["weights"],
        tilt=mean["tilt"] * scales[:, None],
        offset=mean["offset"] + (low + box.span / 2) @ mean["tilt"],
    )
    return function, box


def mean_on(mean: Plain, domain: Domain) -> Frozen:
    """The mean on a domain, with an allowance for the rounding of its own library."""
    function, box = kernel_sum(mean)
    (k, d), scales = mean["X"].shape, mean["scales"]
    ends = np.array([box.low, box.high, domain.low, domain.high])
    farthest = np.abs(ends).max(0)
    # A kernel is off by the rounding of x/scale, and of a squared distance that is multiplied out.
    across = np.linalg.norm(np.ptp(ends, axis=0) / scales)
    each = 3 * np.linalg.norm(farthest / scales) + 2 * (d + 4) * across**2 + 16
    # No partial sum is over half of the mass plus the result, which the RKHS norm limits.
    result = np.minimum(host(function.norm) + np.abs(mean["offset"]), mean["mass"])
    trend = np.abs(mean["offset"]) + farthest @ np.abs(mean["tilt"])
    size = each * mean["mass"] + k * (mean["mass"] + result) / 2 + (d + 8) * trend
    allowance = size * mean["unit"] * (1 + mean["unit"]) ** (k + each)
    return _Rounded(Reframed(function, box, domain), allowance=allowance)


class _Rounded(Derived):
    """A function that its own library computes to within `allowance` (m,)."""

    allowance: Tensor

    def forward(self, u: Tensor) -> Tensor:
        return self.inner(u)

    def ends(self, u: Tensor) -> tuple[Tensor, Tensor]:
        value = self(u)
        return value - self.allowance, value + self.allowance

    def band(self, boxes: Boxes) -> Band:
        band = self.inner.band(boxes)
        return Band(band.low - self.allowance, band.high + self.allowance, band.slope)

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        return self.inner.lipschitz(lengths, box)

    def steepest(self, lengths: Any, box: Boxes) -> Tensor:
        return self.inner.steepest(lengths, box)
