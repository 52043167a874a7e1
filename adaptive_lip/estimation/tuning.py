"""The choice of a kernel for a set of runs, by their likelihood."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from ..arrays import Array, Mask
from .kernel import ORDERS, SMOOTH, Kernel, matern_factor
from .trend import DEGREE, Trend, polynomials, variances

_LEAST_NUGGET = 1e-13  # of the kernel's variance
# A prior keeps the log length scales together, with this weight. Past a squared gap of _IDLE it
# lets go, so that many idle inputs do not outvote the few that matter.
_ISOTROPY, _IDLE = 0.3, 3.0
_ALIKE = 0.02  # weight of the prior that keeps together the log variances of the inputs' trends
_FLATTEST = -3.5  # log of the least rate along the fastest direction
_RATES = (-9.0, 6.0)
_TURN_PRICE, _TREND_PRICE = 0.5, 1.0  # in log likelihood: of each further parameter of either kind
# A trend may swing between runs near a face, so it must also cut the errors by about this share.
_TREND_GAIN = 0.3
_ACTIVE = 0.05  # of the fastest rate: the metric is not turned towards a slower input
_MANY_INPUTS = 10  # with more than this, a fresh start takes longer length scales
_FIRST_TREND = (5.0, -1.5)  # the log variance and the log decay of a fresh trend
_FIRST_SLOPES = (-4.0, 2.0, -1.5)  # and of one that is mostly slopes, with their log variance
_FEW_INPUTS = 6  # with more than this, that one is tried too
_CHEAP = 150  # with fewer runs a descent takes more steps, up to three times as many
_PACE = 3.0  # how much farther a step moves a log variance than a log rate
_cost = attrgetter("cost")


class _Choice(NamedTuple):
    """A kernel as the likelihood takes it.

    Attributes:
        logs: shape (d, d); the matrix logarithm of the metric.
        mixed: shape (d,); the inputs among which the metric may turn. It is diagonal in the rest.
        nugget: its logarithm.
        trend: a trend's `logs`, or empty.
    """

    order: int
    logs: Array
    mixed: Mask
    nugget: float
    trend: Array
    cost: float = np.inf

    @property
    def free(self) -> Mask:
        return np.outer(self.mixed, self.mixed) | np.eye(len(self.mixed), dtype=bool)

    @property
    def metric(self) -> Array:
        rates, axes = np.linalg.eigh(self.logs)
        return (axes * np.exp(rates.clip(*_RATES))) @ axes.T * self.free


def tune(
    u: Array,
    y: Array,
    sides: Array,
    start: Kernel | None,
    scatter: float,
    span: Array | None = None,
) -> Kernel:
    """The likeliest kernel for runs (n, d) and (n, m) around a box with these sides.

    Among as many of the inputs that matter as the runs allow, the metric is a full matrix, so it
    can line up with an oblique ridge or kink. The nugget may explain a standard deviation of at
    most `scatter`. A trend is tried only if it is given a `span`.
    """
    (n, d), y = u.shape, y - y.mean(0)
    if not y.any():
        return Kernel(np.diag(1 / sides), SMOOTH, 1e-8)
    basis = u[:, :0] if span is None else polynomials(u, span)
    fit, most = _Likelihood((u - u.mean(0)) / sides, y, scatter, basis), _most_mixed(n, d)
    # A direction once taken for inert has no gradient to bring it back, hence fresh starts too.
    noisy, eye = np.clip(2 * np.log(scatter / np.abs(y).max()), -16, -6), np.eye(d)
    fresh = _Choice(SMOOTH, eye * (d <= _MANY_INPUTS), np.full(d, most == d), noisy, np.empty(0))
    tries = [fit.descend(fresh, 20)]
    if start is None:
        tries.append(fit.descend(fresh._replace(order=2, logs=0 * eye, nugget=np.log(1e-9)), 25))
    else:
        tries.append(fit.descend(_choice_of(start, sides, trend=span is not None), 8))
    if span is not None:
        logs = np.repeat(_FIRST_TREND, [d + 1, 1])
        additive = fresh._replace(logs=fresh.logs - eye, mixed=np.zeros(d, bool), trend=logs)
        tries.append(fit.descend(additive, 25))
        if d > _FEW_INPUTS:  # slopes that most inputs share may leave few to the rest of the kernel
            logs = np.repeat(_FIRST_SLOPES, [d, 1, 1])
            sloped = min(tries, key=_cost)._replace(mixed=additive.mixed, nugget=noisy, trend=logs)
            tries.append(fit.descend(sloped._replace(logs=fresh.logs - eye), 25))
    best = min(tries, key=_cost)
    rates = np.linalg.norm(best.metric, axis=1)
    mixed = (np.argsort(np.argsort(-rates)) < most) & (rates > _ACTIVE * rates.max())
    if (mixed != best.mixed).any():
        best = min(best, fit.descend(best._replace(mixed=mixed), 12), key=_cost)
    tries = [best]
    for other in set(ORDERS) & {best.order // 2, best.order * 2}:
        moved = best._replace(order=other, logs=best.logs + eye * 1.3 * np.log(other / best.order))
        if fit.descend(moved, 0).cost < best.cost + 0.1:
            tries.append(fit.descend(moved, 4))
    best = min(tries, key=_cost)
    trend = Trend(span, best.trend) if span is not None and len(best.trend) else None
    nugget = _least_nugget(trend) + np.exp(min(best.nugget, 3))
    return Kernel(best.metric / sides[:, None], best.order, nugget, trend)


def _most_mixed(n: int, d: int) -> int:
    """Among how many inputs n runs can choose a full metric, with some to spare for testing it."""
    return max(k for k in range(1, d + 1) if k <= 2 or k * (k + 1) // 2 + 2 * d + 3 <= n)


def _least_nugget(trend: Trend | None) -> float:
    return _LEAST_NUGGET * (1 + (trend.variances.sum() if trend else 0))


def _choice_of(kernel: Kernel, sides: Array, *, trend: bool) -> _Choice:
    scaled, mixed = sides[:, None] * kernel.metric, np.count_nonzero(kernel.metric, axis=1) > 1
    squares, axes = np.linalg.eigh(scaled @ scaled.T)
    logs = (axes * np.log(np.maximum(squares, 1e-8)) / 2) @ axes.T
    nugget = np.log(max(kernel.nugget - _least_nugget(kernel.trend), 1e-30))
    kept = kernel.trend.logs if kernel.trend and trend else np.empty(0)
    return _Choice(kernel.order, logs, mixed, nugget, kept)


class _Likelihood:
    """Minus the restricted log likelihood for each run, with the mean and variance profiled out."""

    def __init__(self, x: Array, y: Array, scatter: float, polynomials: Array) -> None:
        self.x, self.y, self.scatter, self.polynomials = x, y, scatter, polynomials

    def descend(self, start: _Choice, steps: int) -> _Choice:
        """A likelier choice of the same form. Its cost includes the price of that form."""
        n, d = self.x.shape
        theta = np.r_[(start.logs * start.free).ravel(), start.nugget, start.trend]
        pace = np.ones(len(theta))
        pace[d * d : d * d + d + 2] = _PACE

        def paced(place: Array) -> tuple[float, Array]:
            cost, slope = self.cost(place * pace, start)
            return cost, slope * pace

        if steps := int(steps * np.clip(_CHEAP / n, 1, 3)):
            options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-3, "gtol": 3e-3}
            found = scipy.optimize.minimize(
                paced, theta / pace, (), "L-BFGS-B", True, options=options
            )
            theta, cost = found.x * pace, found.fun
        else:
            cost = self.cost(theta, start)[0]
        price = _TURN_PRICE * np.triu(start.free, 1).sum() + _TREND_PRICE * len(start.trend)
        price += _TREND_GAIN * n * bool(len(start.trend))
        logs, (nugget,), trend = np.split(theta, [d * d, d * d + 1])
        return _Choice(
            start.order, logs.reshape(d, d), start.mixed, nugget, trend, cost + price / n
        )

    def cost(self, theta: Array, form: _Choice) -> tuple[float, Array]:
        """With its gradient. `theta` holds a choice's logs, nugget and trend, in that order."""
        x, y, (n, d), order, free = self.x, self.y, self.x.shape, form.order, form.free
        matrix = theta[: d * d].reshape(d, d) * free
        log_nugget, trend = theta[d * d], theta[d * d + 1 :]
        logs, axes = np.linalg.eigh((matrix + matrix.T) / 2)
        logs, nugget = logs.clip(*_RATES), np.exp(min(log_nugget, 3))
        z = x @ ((axes * np.exp(logs)) @ axes.T)
        r = cdist(z, z)
        decay = np.exp(-r)
        gram = matern_factor(r, order) * decay
        gram.flat[:: n + 1] += nugget + _LEAST_NUGGET
        if len(trend):
            every, own, shared = variances(trend)
            gram += (self.polynomials * every.ravel()) @ self.polynomials.T
            gram.flat[:: n + 1] += _LEAST_NUGGET * every.sum()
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
        excess = max(log_nugget + np.log(energy / n / y.shape[1]) - 2 * np.log(self.scatter), 0.0)
        value = volume + np.log(ones.sum()) / 2 + (n - 1) / 2 * np.log(energy)
        value += (
            _ISOTROPY * _IDLE * np.log1p(spread**2 / _IDLE).sum() + 10 * flat**2 + n * excess**2 / 8
        )

        # d(value) = ½ Σ inverse ∘ d(gram), once the two profiled terms are taken off it.
        pulls = np.column_stack([ones, weights])
        shares = np.append(1 / ones.sum(), np.full(y.shape[1], (n - 1 + n * excess / 2) / energy))
        inverse -= (pulls * shares) @ pulls.T
        by_nugget, by_trend = np.trace(inverse) / 2 * nugget + n * excess / 4, trend
        if len(trend):
            each = np.einsum("ik,ik->k", inverse @ self.polynomials, self.polynomials)
            each = (each + _LEAST_NUGGET * np.trace(inverse)).reshape(d, DEGREE) / 2
            unlike = trend[:d] - trend[:d].mean()
            value += _ALIKE * unlike @ unlike
            by_inputs = (each * own).sum(1) + 2 * _ALIKE * unlike
            by_decay = (each * own).sum(0) @ np.arange(DEGREE)
            by_trend = np.append(by_inputs, [each[:, 0].sum() * shared, by_decay])
        inverse *= decay
        inverse *= matern_factor(r, order - 1)
        by_metric = x.T @ (inverse @ z - inverse.sum(1)[:, None] * z) / (2 * order - 1)
        # The derivative of a matrix exponential, by divided differences of its eigenvalues.
        gap = np.abs(logs[:, None] - logs) / 2 + 1e-9
        divided = np.exp((logs[:, None] + logs) / 2) * np.sinh(gap) / gap
        by_logs = axes.T @ (by_metric + by_metric.T) @ axes / 2 * divided
        pull = 2 * _ISOTROPY * spread / (1 + spread**2 / _IDLE)
        by_logs += np.diag(pull - pull.mean())
        by_logs[-1, -1] += 20 * flat
        by_matrix = (axes @ by_logs @ axes.T * free).ravel()
        return value / n, np.concatenate([by_matrix, [by_nugget], by_trend]) / n
