"""A forecast of f that passes through every sample, and that a kink disturbs only nearby."""

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array

_CORE = 0.05  # of a fit's radius, added to each distance so that no neighbour outweighs the rest
_RIDGE = 1e-4  # of the mean weight, so that neighbours along a line still give a solution


class Shepard:
    """A blend of local quadratics, one through each sample (the modified Shepard method).

    Each is fitted twice, the second time with little weight on the neighbours that the first fit
    missed, so that it follows its own side of a kink.
    """

    def __init__(self, u: Array, y: Array, aspect: Array) -> None:
        self.points, self.y, self.aspect = u * aspect, y, aspect
        self.tree, (n, d) = KDTree(self.points), u.shape
        terms = d * (d + 3) // 2
        reach, near = self.tree.query(self.points, list(range(2, min(2 * terms + 2, n) + 1)))
        self.scale = np.maximum(reach[:, -1], 1e-300)
        basis = _quadratic((self.points[near] - self.points[:, None]) / self.scale[:, None, None])
        rise, close = y[near] - y[:, None], 1 / (reach / self.scale[:, None] + _CORE) ** 3
        weight = close
        for _ in range(2):
            weighted = (basis * weight[..., None]).swapaxes(1, 2)
            ridge = _RIDGE * weight.mean(1)[:, None, None] * np.eye(terms)
            self.coefficients = np.linalg.solve(weighted @ basis + ridge, weighted @ rise)
            miss = np.abs(basis @ self.coefficients - rise).max(2)
            weight = close / (1 + (miss / (np.median(miss, 1, keepdims=True) + 1e-300)) ** 2)

    def __call__(self, u: Array) -> Array:
        """Franke and Nielson's weights, which fall to 0 at the first sample that is left out."""
        points = u * self.aspect
        reach, near = self.tree.query(points, list(range(1, u.shape[1] + 4)))
        reach, edge, near = reach[:, :-1] + 1e-100, reach[:, -1:] * 1.001 + 2e-100, near[:, :-1]
        weight = (1 / reach - 1 / edge) ** 2
        basis = _quadratic((points[:, None] - self.points[near]) / self.scale[near, None])
        values = self.y[near] + np.einsum("bkt,bktm->bkm", basis, self.coefficients[near])
        return np.einsum("bk,bkm->bm", weight / weight.sum(1, keepdims=True), values)


def _quadratic(step: Array) -> Array:
    first, second = np.triu_indices(step.shape[-1])
    return np.concatenate([step, step[..., first] * step[..., second]], -1)
