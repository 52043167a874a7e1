"""A Gaussian process's length scales and noise, by maximum marginal likelihood on gpytorch.

gpytorch is slow to import and a stored model never needs it, so import this module only to fit.
"""

import warnings

import gpytorch
import numpy as np
import torch
from linear_operator.operators import DenseLinearOperator
from linear_operator.utils.warnings import NumericalWarning
from scipy.optimize import minimize
from torch import Tensor

from ...arrays import Array
from ...compute import host
from .inducing import FOR_BANDS, Hyperparameters, Precision

_SHORTEST = 0.01  # length scale, in sides of the unit cube
_NOISIEST = 10.0  # the noise's variance, as a share of the kernel's
_COMPONENTS = 4  # principal components that stand for a field
_FLOOR = 1e-30  # added to covariances: far points' would be subnormal numbers, which are slow
# When L-BFGS stops: soon for a first estimate, and later for the one that refines it.
_ROUGH = {"maxfun": 25, "ftol": 2e-3, "gtol": 5e-3}
_FINE = {"maxfun": 40, "ftol": 2e-4, "gtol": 1e-3}


class _Process(gpytorch.models.ExactGP):
    """Zero mean and an RBF kernel of unit variance. Its raw parameters are logarithms."""

    def __init__(self, u: Tensor, y: Tensor) -> None:
        log = gpytorch.constraints.Positive(torch.exp, torch.log)
        super().__init__(u, y, gpytorch.likelihoods.GaussianLikelihood(noise_constraint=log))
        self.rbf = gpytorch.kernels.RBFKernel(ard_num_dims=u.shape[1], lengthscale_constraint=log)

    def forward(self, u: Tensor) -> gpytorch.distributions.MultivariateNormal:
        covariance = DenseLinearOperator(self.rbf.forward(u, u) + _FLOOR)
        return gpytorch.distributions.MultivariateNormal(torch.zeros_like(u[:, 0]), covariance)


def most_likely(
    u: Tensor,
    y: Tensor,
    start: Hyperparameters | None,
    fine: bool = False,
    precision: Precision = FOR_BANDS,
) -> Hyperparameters:
    """For up to 1,000 points (n, d) with centred outputs (n, m), which share one kernel."""
    n, d = u.shape
    left, strength, _ = torch.linalg.svd(y, full_matrices=False)
    shares = strength[:_COMPONENTS] / strength[:_COMPONENTS].sum()
    # The likelihood of an output of zeros gives the determinant's term alone.
    outputs = torch.cat([torch.zeros_like(u.T[:1]), left.T[:_COMPONENTS]])
    model = _Process(u, outputs).to(u)
    marginal = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    parameters = model.rbf.raw_lengthscale, model.likelihood.raw_noise
    # A weak normal prior on the logarithms settles what a handful of points cannot.
    mean, deviation = np.log([0.25 * d**0.5] * d + [1e-6]), np.array([1.0] * d + [8.0])

    def loss(logs: Array) -> Tensor:
        """Minus the log posterior for each point, with each component's variance at its optimum."""
        torch.nn.utils.vector_to_parameters(u.new_tensor(logs), parameters)
        densities = marginal(model(u), outputs)
        prior = np.square((logs - mean) / deviation).sum() / n
        variances = 2 * (densities[0] - densities[1:])  # yᵀK⁻¹y/n
        return (shares @ (n * variances / (2 * np.pi)).log() + prior) / 2 - densities[0]

    @torch.enable_grad()
    def with_gradient(logs: Array) -> tuple[float, Array]:
        gradient = torch.autograd.grad(value := loss(logs), parameters)
        return value.item(), np.append(*map(host, gradient)) + (logs - mean) / deviation**2 / n

    # "All is noise" is a local optimum, which a start at a short scale avoids.
    starts = [mean + np.array([shift] * d + [6.0]) for shift in (0.0, -1.0, -2.0)]
    if start is not None:
        starts.append(np.log(np.append(start.scales, start.noise)))
    limits = np.log([(_SHORTEST, precision.scale)] * d + [(precision.noise, _NOISIEST)])
    search = _FINE if fine else _ROUGH
    # Cholesky at every size: gpytorch's iterative solver is random, and too rough for tiny noise.
    # Where that fails it warns and adds noise, which only steers the search away.
    quiet = warnings.catch_warnings(action="ignore", category=NumericalWarning)
    with gpytorch.settings.fast_computations(log_prob=False), torch.no_grad(), quiet:
        first = min(starts, key=lambda logs: loss(logs).item())
        logs = minimize(with_gradient, first, jac=True, bounds=limits, options=search).x
    return Hyperparameters(np.exp(logs[:d]), float(np.exp(logs[d])))
