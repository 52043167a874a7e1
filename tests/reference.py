"""Slow, plain references that share no code with the package."""

import itertools

import numpy as np


def lipschitz_corridor(X, y, K, norm=2, scale=1.0, noise=0.0):
    """A function from points to (L, U), for one output."""

    def corridor(points):
        reach = K * np.linalg.norm((points[:, None] - X) / scale, norm, axis=-1) + noise
        return (y - reach).max(1), (y + reach).min(1)

    return corridor


def slopes_corridor(X, y, limits, noise=0.0):
    low, high = np.transpose(limits)

    def rise(step):
        with np.errstate(invalid="ignore"):
            return np.where(step == 0, 0, np.maximum(low * step, high * step)).sum(-1) + noise

    def corridor(points):
        step = points[:, None] - X
        return (y - rise(-step)).max(1), (y + rise(step)).min(1)

    return corridor


def worst_case(corridor, predict):
    """max(U − g, g − L), as a function of points."""

    def error(points):
        (low, high), value = corridor(points), predict(points)
        return np.maximum(high - value, value - low)

    return error


def search(function, box, rng, *, points=3000, climbers=60, steps=70, starts=()):
    """The largest value found at random points, on faces and corners, and by climbing from them."""
    low, high = np.transpose(box).astype(float)
    u = np.clip(rng.uniform(-0.15, 1.15, (points, len(low))), 0, 1)
    u = np.vstack([u, list(itertools.product([0, 1], repeat=len(low)))])
    X = np.vstack([np.clip(low + u * (high - low), low, high), *starts])
    values = function(X)
    best = np.argsort(values)[-climbers:]
    X, values = X[best], values[best]
    for size in np.geomspace(0.1, 1e-4, steps):
        step = size * (high - low) * rng.normal(size=(4, *X.shape))
        tried = np.clip(X + step, low, high)
        found = function(tried.reshape(-1, len(low))).reshape(4, -1)
        for points_tried, values_found in zip(tried, found, strict=True):
            better = values_found > values
            X[better], values[better] = points_tried[better], values_found[better]
    return values.max()


class Waves:
    """A random sum of plane waves on the unit cube, with proven constants."""

    def __init__(self, d, rng, waves=3, pitch=3.0):
        self.frequency = rng.normal(size=(waves, d)) * pitch / np.sqrt(d)
        self.amplitude = rng.dirichlet(np.ones(waves))
        self.phase = rng.uniform(0, 2 * np.pi, waves)
        signs = np.array(list(itertools.product([-1, 1], repeat=waves)))
        self.gradients = (signs * self.amplitude) @ self.frequency

    def __call__(self, x):
        return np.sin(x @ self.frequency.T + self.phase) @ self.amplitude

    def lipschitz(self, norm=2):
        dual = {1: np.inf, 2: 2, np.inf: 1}[norm]
        return np.linalg.norm(self.gradients, dual, axis=1).max()

    def curvature(self):
        return self.amplitude @ (self.frequency**2).sum(1)

    def slopes(self):
        return [(-limit, limit) for limit in np.abs(self.gradients).max(0)]
