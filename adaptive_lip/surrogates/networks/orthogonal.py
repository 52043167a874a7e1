"""A network of orthonormal layers and GroupSort (Anil, Lucas and Grosse, 2019)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...errors import InputError
from .layers import Layers
from .training import Network, Weights, first_rows


class OrthogonalLayers(Layers):
    """Layers h ↦ σ(hW + bias), each with a constant of at most ‖W‖₂.

    Sorting a pair keeps its sum and takes the absolute value of its difference. The weights absorb
    that rotation, so σ is the identity on half of the neurons and |z| on the others.
    """

    least_leak = -1.0
    W: Tensor  # (depth, width, width); the first layer uses d rows

    @staticmethod
    def matrices(arrays: Weights) -> list[Tensor]:
        W, gain = arrays["W"], arrays["gain"]
        return [gain[:, None] * W[0, : len(gain)], *W[1:], arrays["last"]]

    def _stretch(self) -> Tensor:
        return torch.linalg.matrix_norm(self.W, 2).prod()


@dataclass(kw_only=True, eq=False, repr=False)
class Orthogonal(Network):
    """A piecewise linear network whose layers keep the gradient's norm.

    Args:
        normalization: "cayley" for orthonormal weights, or "spectral" to divide each matrix by its
            largest singular value, which fits less well under the same constant.
        lipschitz, width, depth, steps: as for `Sandwich`.
    """

    frozen = OrthogonalLayers
    _gains = 4.0, 4.0
    depth: int = 6
    normalization: str = "cayley"

    def _draw(self, shape: tuple[int, int, int], rng: np.random.Generator) -> dict[str, Array]:
        depth, width, _ = shape
        X = rng.normal(0, 1 / width**0.5, shape)
        if self.normalization == "spectral":
            X = np.linalg.qr(X).Q
        return {"X": X, "bias": rng.normal(0, 0.3, (depth, 1, width))}

    def _body(self, weights: Weights, d: int) -> Weights:
        X = weights["X"]
        identity = torch.eye(X.shape[-1]).to(X)
        if self.normalization == "cayley":
            W = 2 * torch.linalg.inv_ex(identity + X - X.mT).inverse - identity
        elif self.normalization == "spectral":
            X = first_rows(X, d)
            W = X / torch.linalg.matrix_norm(X, 2, keepdim=True)
        else:
            raise InputError(
                f"normalization must be 'cayley' or 'spectral'; got {self.normalization!r}."
            )
        leak = torch.ones_like(identity[0])
        leak[::2] = -1
        return {"W": W, "bias": weights["bias"][:, 0], "leak": leak}
