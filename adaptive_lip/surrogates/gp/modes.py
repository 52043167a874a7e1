"""A large field at low rank: a Gaussian process at a few nodes, from which the others follow.

No bound rests on the fit. A guard holds the model inside the corridor of every node's exact values,
so its bound covers whatever the modes leave out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.linalg import qr
from torch import Tensor

from ...arrays import ROUNDING, Array, Index
from ...band import Boxes
from ..enclosed import UNIT
from ..model import Training
from ..taylor import Expansion
from .kernel_sum import KernelSum

_MOST_VALUES = 2**25  # in all the modes: 270 MB, of which storing a model takes several copies
_CANDIDATES = 1024  # nodes that a pass adds to choose from: at first any, then the worst fitted
_PASSES = 3
_DEFAULT, _FINEST = 1e-6, 1e-9  # tolerances, as shares of a node's spread


class ModalSum(KernelSum):
    """mean + (a `KernelSum` of r outputs) @ modes."""

    modes: Tensor  # (r, m)
    mean: Tensor  # (m,)
    highest_order = 2  # a Hessian at every node would cost more than it saves

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        self.forward_footprint += 2 * len(self.mean)
        self.footprint += 4 * len(self.mean) * (len(self.scales) + 2)

    def forward(self, u: Tensor) -> Tensor:
        return torch.addmm(self.mean, super().forward(u), self.modes)

    def expand(self, boxes: Boxes) -> Expansion:
        own, sizes, share = super().expand(boxes), self.modes.abs(), UNIT * (len(self.modes) + 4)
        most = own.value.abs() + boxes.swing(own.slope) + own.remainder
        return Expansion(
            torch.addmm(self.mean, own.value, self.modes),
            self.modes.T @ own.slope,
            None,
            (own.remainder + 2 * share * most) @ sizes + 2 * share * self.mean.abs(),
            sizes.T @ (own.slope_remainder * (1 + share) + share * own.slope.abs()),
        )

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        return super().ceiling(lengths, box) @ self.modes.abs() * (1 + UNIT * len(self.modes))


def at_few_nodes(training: Training) -> tuple[Training, Array, Array]:
    """The training of a few centred nodes, and the modes (r, m) and mean that give all from those.

    Nodes are taken by pivoted QR, until they fit the others' runs to about their tolerance.
    """
    samples = training.samples
    (n, m), mean = samples.y.shape, samples.y.mean(0)
    spread = np.ptp(samples.y, axis=0)
    asked = _DEFAULT * spread if training.tolerance is None else training.tolerance
    tolerance = (
        np.max([asked, samples.noise, _FINEST * spread + ROUNDING * samples.sizes], 0) + 1e-150
    )
    parts = list(training.compute.chunks(m, 4 * n))

    def scaled(nodes: slice | Index) -> Array:
        return (samples.y[:, nodes] - mean[nodes]) / tolerance[nodes]

    nodes = np.arange(0, m, m // _CANDIDATES)
    for left in range(_PASSES)[::-1]:
        basis, triangle, order = qr(scaled(nodes), mode="economic", pivoting=True)
        rank = max(min((abs(triangle.diagonal()) > n**0.5).sum(), _MOST_VALUES // m), 1)
        basis, nodes = basis[:, :rank], nodes[order[:rank]]
        if left:
            rests = (part - basis @ (basis.T @ part) for part in map(scaled, parts))
            misses = np.concatenate([np.linalg.norm(rest, axis=0) for rest in rests])
            nodes = np.union1d(nodes, np.argsort(-misses)[: m // 8 : m // 8 // _CANDIDATES])
    solver, modes = np.linalg.pinv(scaled(nodes)) / tolerance[nodes, None], np.empty((rank, m))
    for part in parts:
        modes[:, part] = solver @ scaled(part) * tolerance[part]
    few = samples.only(nodes)
    few = replace(few, y=few.y - mean[nodes])
    own = None if training.tolerance is None else asked[nodes]
    return replace(training, samples=few, tolerance=own), modes, mean
