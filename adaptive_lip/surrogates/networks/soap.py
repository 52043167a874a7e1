"""SOAP (Vyas and others, 2024): Adam, run in the eigenbases of each weight matrix's gradients.

`python -m benchmarks.surrogates optimisers` sets it beside torch's own optimisers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.99  # Adam's β₁ and β₂
_REFRESH = 10  # steps between updates of the bases
_LARGEST = 256  # side of a matrix that is still worth rotating


class Soap:
    """Descends on tensors of shape (..., rows, columns): each matrix has its own two bases."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights, self.steps = weights, 0
        self.mean = [torch.zeros_like(weight) for weight in weights]
        self.square = [torch.zeros_like(weight) for weight in weights]
        self.sides = [(_Side(weight), _Side(weight.mT)) for weight in weights]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        refresh = self.steps % _REFRESH == 0 or self.steps < 4  # at first they move fast
        self.steps += 1
        rate *= (1 - _MEMORY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        parts = zip(self.weights, gradients, self.mean, self.square, self.sides, strict=True)
        for weight, gradient, mean, square, (left, right) in parts:
            left.observe(gradient, square, refresh)
            right.observe(gradient.mT, square.mT, refresh)
            mean.lerp_(gradient, 1 - _MOMENTUM)
            rotated = right.into(left.into(gradient).mT).mT
            square.lerp_(rotated * rotated, 1 - _MEMORY)
            move = right.into(left.into(mean).mT).mT / (square + 1e-20).sqrt_()
            weight.sub_(right.back(left.back(move.clamp_(-3, 3)).mT).mT, alpha=rate)


class _Side:
    """The eigenbasis of the running covariance between a gradient's rows."""

    def __init__(self, weight: Tensor) -> None:
        self.active = 1 < weight.shape[-2] <= _LARGEST
        if self.active:
            self.covariance = weight.new_zeros(*weight.shape[:-1], weight.shape[-2])
            self.basis = torch.eye(weight.shape[-2]).to(weight).expand_as(self.covariance)

    def observe(self, gradient: Tensor, square: Tensor, refresh: bool) -> None:
        """Take in a gradient. On a refresh, move `square` in place into the new basis."""
        if not self.active:
            return
        self.covariance.lerp_(gradient @ gradient.mT, 1 - _MEMORY)
        if refresh:
            basis = torch.linalg.eigh(self.covariance.double()).eigenvectors.to(square)
            square.copy_((basis.mT @ self.basis).square() @ square)
            self.basis = basis

    def into(self, matrix: Tensor) -> Tensor:
        return self.basis.mT @ matrix if self.active else matrix

    def back(self, matrix: Tensor) -> Tensor:
        return self.basis @ matrix if self.active else matrix
