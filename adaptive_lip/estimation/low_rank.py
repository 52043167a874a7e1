"""The runs of a field as a few modes, and how much that cuts from each node."""

from typing import NamedTuple

import numpy as np

from ..arrays import ROUNDING, Array
from .parts import node_parts

_AT_ONCE = 64  # nodes, the worst held, from which further modes are taken in one step


class LowRank(NamedTuple):
    """Runs (n, m) as amplitudes @ modes.

    Attributes:
        amplitudes, modes: shapes (n, r) and (r, m).
        cut: shape (m,); at each node, the Euclidean norm over the runs of what is left out.
    """

    amplitudes: Array
    modes: Array
    cut: Array


def low_rank(y: Array, tolerance: Array, most: Array) -> LowRank | None:
    """With each node's `cut` under its tolerance (m,); None if that saves little.

    A tolerance that is under the rounding of the runs is raised to that, but not past `most` (m,).
    Each node is held to its own limit, so a spike at one node keeps its mode, however small its
    share of the variance.
    """
    (n, m), low, high = y.shape, y.min(0), y.max(0)
    mean = y.mean(0).clip(low, high)  # so that a constant node stays exact
    rounding = ROUNDING * np.sqrt(n) * np.maximum(high, -low) + 1e-300
    limit = np.minimum(np.maximum(tolerance, rounding), most)
    basis, parts = np.full((n, 1), n**-0.5), node_parts(m, n)
    for nodes in (slice(None, None, len(parts)), *parts):  # a sample first shows most of the modes
        basis = _extended(basis, (y[:, nodes] - mean[nodes]) / limit[nodes], m // 2)
    if basis.shape[1] > m // 2:
        return None
    modes, cut = np.empty((basis.shape[1], m)), np.empty(m)
    for nodes in parts:
        rest = y[:, nodes] - mean[nodes]
        modes[1:, nodes] = basis[:, 1:].T @ rest
        rest -= basis[:, 1:] @ modes[1:, nodes]
        cut[nodes] = np.linalg.norm(rest / limit[nodes], axis=0) * limit[nodes]
    basis[:, 0], modes[0] = 1, mean
    return LowRank(basis, modes, cut)


def _extended(basis: Array, columns: Array, most: int) -> Array:
    """An orthonormal basis (n, r), grown until each column is within 1 of it, or r > `most`."""
    new = basis
    while basis.shape[1] < min(most + 1, len(basis)):
        columns = columns - new @ (new.T @ columns)
        sizes = np.einsum("ij,ij->j", columns, columns)
        if sizes.max() <= 1:
            break
        columns, sizes = columns[:, sizes > 1], sizes[sizes > 1]
        # Nodes side by side are alike, so those of one step are taken from all sizes.
        order = np.argsort(-sizes)[:: max(len(sizes) // _AT_ONCE, 1)]
        vectors, values, _ = np.linalg.svd(columns[:, order], full_matrices=False)
        new = vectors[:, values > max(0.5, values[0] / 100)][:, : len(basis) - basis.shape[1]]
        new = np.linalg.qr(new - basis @ (basis.T @ new))[0]
        basis = np.hstack([basis, new])
    return basis
