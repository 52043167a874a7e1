"""Matérn kernels of half-integer order, and the choice of one for a set of runs."""

from dataclasses import dataclass
from functools import cache
from math import comb, factorial
from typing import Any

import numpy as np
import scipy
import torch
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from ..arrays import Array

ORDERS = (1, 2, 4)  # ν = order + 1/2; the first is what a kink calls for
_LEAST_NUGGET = 1e-13
_ROTATED = 10  # with more inputs than this the metric is diagonal until there are many runs
_ISOTROPY = 0.3  # weight of the prior that keeps the log length scales together
_FLATTEST = -3.5  # log of the least rate along the fastest direction
_RATES = (-9.0, 6.0)
_COMPONENTS = 8  # of a field, that the likelihood looks at


def matern(r: Any, order: int) -> Any:
    """The kernel k(r), of an array or a tensor of distances, with k(0) = 1."""
    return _horner(r, order) * (np.exp if isinstance(r, np.ndarray | float) else torch.exp)(-r)


def matern_rate(r: Any, order: int) -> Any:
    """−k′(r)/r, which is a Matérn kernel of one order less."""
    return matern(r, order - 1) / (2 * order - 1)


def parameters(d: int) -> int:
    """How many numbers `tune` chooses, with few runs."""
    return int(np.triu(_free(d, 0)).sum()) + 1


@dataclass(frozen=True, eq=False)
class Kernel:
    """matern(‖(u − u′) @ metric‖, order), with `nugget` added to the diagonal."""

    metric: Array
    order: int
    nugget: float


def tune(u: Array, y: Array, sides: Array, start: Kernel | None, scatter: float) -> Kernel:
    """The likeliest kernel for runs (n, d) and (n, m) around a box with these sides.

    The metric is a full matrix, so it can line up with an oblique ridge or kink. The nugget may
    explain a standard deviation of at most `scatter`.
    """
    d, y = u.shape[1], y - y.mean(0)
    if y.shape[1] > _COMPONENTS:
        values, vectors = np.linalg.eigh(y @ y.T / y.shape[1])
        y = (vectors * np.sqrt(np.abs(values)))[:, -_COMPONENTS:]
    if not y.any():
        return Kernel(np.diag(1 / sides), ORDERS[-1], 1e-8)
    fit = _Likelihood((u - u.mean(0)) / sides, y, scatter)
    # A direction once taken for inert has no gradient to bring it back, hence a fresh start too.
    noisy = np.clip(2 * np.log(scatter / np.abs(y).max()), -16, -6)
    tries = [fit.descend(np.append(np.eye(d), noisy), ORDERS[-1], 20)]
    if start is None:
        tries.append(fit.descend(np.append(np.zeros((d, d)), np.log(1e-9)), ORDERS[1], 25))
    else:
        scaled = sides[:, None] * start.metric
        squares, axes = np.linalg.eigh(scaled @ scaled.T)
        logs = np.log(np.maximum(squares, 1e-8)) / 2
        theta = np.append((axes * logs) @ axes.T, np.log(max(start.nugget - _LEAST_NUGGET, 1e-30)))
        tries.append(fit.descend(theta, start.order, 8))
    cost, order, theta = min(tries, key=lambda found: found[0])
    for other in set(ORDERS) & {order // 2, order * 2}:
        moved = theta + np.append(np.eye(d), 0) * 1.3 * np.log(other / order)
        if fit.cost(moved, other)[0] < cost + 0.1:
            tries.append(fit.descend(moved, other, 4))
    _, order, theta = min(tries, key=lambda found: found[0])
    logs, axes, nugget = fit.read(theta)
    return Kernel((axes * np.exp(logs)) @ axes.T / sides[:, None], order, nugget)


class _Likelihood:
    """Minus the restricted log likelihood for each run, with the mean and variance profiled out.

    Its argument holds the matrix logarithm of the metric, flattened, and the log of the nugget.
    """

    def __init__(self, x: Array, y: Array, scatter: float) -> None:
        self.x, self.y, self.scatter, self.free = x, y, scatter, _free(x.shape[1], len(x))

    def read(self, theta: Array) -> tuple[Array, Array, float]:
        matrix = theta[:-1].reshape(self.free.shape) * self.free
        logs, axes = np.linalg.eigh((matrix + matrix.T) / 2)
        return np.clip(logs, *_RATES), axes, _LEAST_NUGGET + np.exp(min(theta[-1], 3))

    def descend(self, theta: Array, order: int, steps: int) -> tuple[float, int, Array]:
        options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-3, "gtol": 3e-3}
        found = scipy.optimize.minimize(
            self.cost, theta, (order,), "L-BFGS-B", jac=True, options=options
        )
        return found.fun, order, found.x

    def cost(self, theta: Array, order: int) -> tuple[float, Array]:
        x, y, n = self.x, self.y, len(self.x)
        logs, axes, nugget = self.read(theta)
        z = x @ (axes * np.exp(logs)) @ axes.T
        r = cdist(z, z)
        decay = np.exp(-r)
        gram = _horner(r, order) * decay
        gram.flat[:: n + 1] += nugget
        factor, failed = lapack.dpotrf(gram.T, lower=1, overwrite_a=1)
        if failed:
            return 1e6, np.zeros_like(theta)
        volume = np.log(factor.diagonal()).sum()
        inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
        inverse = inverse + inverse.T
        inverse.flat[:: n + 1] /= 2
        ones = inverse.sum(1)
        weights = inverse @ y - np.outer(ones, ones @ y / ones.sum())
        energy = np.vdot(weights, y)
        if not (energy > 0 and ones.sum() > 0):
            return 1e6, np.zeros_like(theta)
        spread, flat = logs - logs.mean(), min(logs[-1] - _FLATTEST, 0)
        excess = max(theta[-1] + np.log(energy / n / y.shape[1]) - 2 * np.log(self.scatter), 0.0)
        value = volume + np.log(ones.sum()) / 2 + (n - 1) / 2 * np.log(energy)
        value += _ISOTROPY * spread @ spread + 10 * flat**2 + n * excess**2 / 8

        # d(value) = ½ Σ inverse ∘ d(gram), once the two profiled terms are taken off it.
        pulls = np.column_stack([ones, weights])
        shares = np.append(1 / ones.sum(), np.full(y.shape[1], (n - 1 + n * excess / 2) / energy))
        inverse -= (pulls * shares) @ pulls.T
        by_nugget = np.trace(inverse) / 2 * (nugget - _LEAST_NUGGET) + n * excess / 4
        inverse *= decay
        inverse *= _horner(r, order - 1)
        by_metric = x.T @ (inverse @ z - inverse.sum(1)[:, None] * z) / (2 * order - 1)
        # The derivative of a matrix exponential, by divided differences of its eigenvalues.
        gap = np.abs(logs[:, None] - logs) / 2 + 1e-9
        divided = np.exp((logs[:, None] + logs) / 2) * np.sinh(gap) / gap
        by_logs = axes.T @ (by_metric + by_metric.T) @ axes / 2 * divided
        by_logs += np.diag(2 * _ISOTROPY * spread)
        by_logs[-1, -1] += 20 * flat
        return value / n, np.append(axes @ by_logs @ axes.T * self.free, by_nugget) / n


def _free(d: int, n: int) -> Array:
    """Which entries of the metric are chosen: all, once there are two runs for each."""
    return np.ones((d, d)) if d <= _ROTATED or n >= d * (d + 1) else np.eye(d)


@cache
def _coefficients(order: int) -> list[float]:
    """Of the polynomial in the kernel, highest power first."""
    return [
        comb(order, k) * 2**k * factorial(2 * order - k) / factorial(2 * order)
        for k in range(order, -1, -1)
    ]


def _horner(r: Any, order: int) -> Any:
    value, *rest = _coefficients(order)
    for coefficient in rest:
        value = value * r
        value += coefficient
    return value
