"""The sandwich network of Wang and Manchester (2023), Lipschitz by construction."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...errors import InputError
from .layers import Layers
from .training import LOG_PACE, Network, Weights, first_rows


class SandwichLayers(Layers):
    """Layers h ↦ √2·AᵀΨ·σ(√2·Ψ⁻¹Bh + bias), each with a constant of at most ‖[A B]‖₂²."""

    least_leak = 0.0
    A: Tensor  # (depth, width, width)
    B: Tensor  # the same; the first layer uses d columns
    psi: Tensor  # (depth, width)

    @staticmethod
    def matrices(arrays: Weights) -> list[Tensor]:
        psi, gain = arrays["psi"], arrays["gain"]
        inner = 2**0.5 * arrays["B"].mT / psi[:, None]
        outer = 2**0.5 * psi[..., None] * arrays["A"]
        first = gain[:, None] * inner[0, : len(gain)]
        return [first, *(outer[:-1] @ inner[1:]), outer[-1] @ arrays["last"]]

    def _stretch(self) -> Tensor:
        return torch.linalg.matrix_norm(torch.cat([self.A, self.B], -1), 2).prod() ** 2


@dataclass(kw_only=True, eq=False, repr=False)
class Sandwich(Network):
    """A network whose hidden layers, those of Wang and Manchester, are 1-Lipschitz.

    Args:
        activation: "tanh", or "relu", which fits less closely but ends with a lower constant.
        lipschitz: the Euclidean constant to stay under, in physical units: one value, or one for
            each output. None learns it.
        width, depth: of the hidden layers.
        steps: the most steps of training in one fit. Outside a loop, `fit` takes a quarter.
    """

    frozen = SandwichLayers
    _gains = 2.0, 24.0
    activation: str = "tanh"

    def _draw(self, shape: tuple[int, int, int], rng: np.random.Generator) -> dict[str, Array]:
        depth, width, _ = shape
        X, Y = rng.normal(0, 0.5 / width**0.5, (2, *shape))
        bias = rng.normal(0, 0.5, (depth, 1, width))
        return {"X": X, "Y": Y, "log_psi": np.zeros_like(bias), "bias": bias}

    def _body(self, weights: Weights, d: int) -> Weights:
        if self.activation not in ("tanh", "relu"):
            raise InputError(f"activation must be 'tanh' or 'relu'; got {self.activation!r}.")
        X, Y, bias = weights["X"], first_rows(weights["Y"], d), weights["bias"][:, 0]
        # The Cayley transform, which makes the rows of [A B] orthonormal whatever X and Y are.
        identity = torch.eye(X.shape[-1]).to(X)
        inverse = torch.linalg.inv_ex(identity + X - X.mT + Y.mT @ Y).inverse
        return {
            "A": (2 * inverse - identity).mT,
            "B": (-2 * Y @ inverse).mT,
            "psi": (LOG_PACE * weights["log_psi"][:, 0]).exp(),
            # The first layer's biases keep pace with its gain, to spread its bends over the box.
            "bias": torch.cat([bias[:1] * (self._gain / 6), bias[1:]]),
            "leak": X.new_zeros(len(identity) if self.activation == "relu" else 0),
        }
