"""A Gaussian process's length scales and noise, by maximum marginal likelihood on gpytorch."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ...arrays import Array
from ...compute import host

_SCALES = (0.01, 20.0)  # in sides of the unit cube
_NOISE = (1e-10, 10.0)  # as a share of the kernel's variance
_COMPONENTS = 4  # of a field; the principal ones stand for it


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """Length scales (d,) in unit coordinates, and the noise as a share of the kernel's variance."""

    scales: Array
    noise: float


def most_likely(u: Tensor, y: Tensor, start: Hyperparameters | None) -> Hyperparameters:
    """For a few hundred points (n, d) with centred outputs (n, m), which share one kernel."""
    import gpytorch  # slow to import, and a stored model never needs it

    n, d = u.shape
    left, strength, _ = torch.linalg.svd(y, full_matrices=False)
    y, shares = left[:, :_COMPONENTS], strength[:_COMPONENTS] / strength[:_COMPONENTS].sum()
    kernel = gpytorch.kernels.RBFKernel(ard_num_dims=d).to(u).requires_grad_(False)
    kernel.lengthscale = 1.0
    identity = torch.eye(n).to(u)
    usual, doubt = np.log([0.25 * d**0.5] * d + [1e-6]), np.array([1.0] * d + [8.0])

    def loss(logs: Array) -> tuple[float, Array]:
        with torch.enable_grad():
            scales = u.new_tensor(logs[:d]).requires_grad_()
            v = u / scales.exp()
            covariance = kernel.forward(v, v)
        noise = float(np.exp(logs[d]))
        # Far points' covariances would be subnormal numbers, which are very slow.
        factor = torch.linalg.cholesky(covariance.detach().clamp(min=1e-30) + noise * identity)
        solved = torch.cholesky_solve(y, factor)
        # Each component's variance is at its optimum, energy / n, given the rest.
        energy = (y * solved).sum(0)
        value = factor.diagonal().log().sum() + n / 2 * (shares @ energy.log())
        pull = (torch.cholesky_inverse(factor) - n * (solved * shares / energy) @ solved.T) / 2
        (along,) = torch.autograd.grad(covariance, scales, pull)
        slope = np.append(host(along), noise * float(pull.trace()))
        away = (logs - usual) / doubt  # a weak prior settles what a handful of points cannot
        return (float(value) + away @ away / 2) / n, (slope + away / doubt) / n

    # "All is noise" is a local optimum, which a start at a short scale avoids.
    starts = [usual + np.array([shift] * d + [6.0]) for shift in (0.0, -1.0, -2.0)]
    if start is not None:
        starts.append(np.log(np.append(start.scales, start.noise)))
    first = min(starts, key=lambda logs: loss(logs)[0])
    options = {"maxfun": 25, "ftol": 2e-3, "gtol": 5e-3}
    limits = np.log([_SCALES] * d + [_NOISE])
    logs = minimize(loss, first, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
    return Hyperparameters(np.exp(logs[:d]), float(np.exp(logs[d])))
