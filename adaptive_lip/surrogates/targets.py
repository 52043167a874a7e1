"""The samples as every trainer wants them: on the device, with outputs of unit spread."""

from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .frozen import Frozen
from .model import Training

_RESOLUTION = 1e-9  # no fit is asked to come nearer than this share of the output's spread
# Bounds square their terms, so a wider spread would overflow. Under its inverse, y is a constant.
_WIDEST = 1e100


class Targets:
    """Scaled outputs, how near a fit must come to them, and seeded subsets of their rows.

    Attributes:
        u, y: shapes (n, d) and (n, m); the user's outputs are offset + scale·y.
        tolerance: shape (m,), in y's units. It is never under the stated noise.
        demanded: whether the tolerance was asked for, and is not just the trainer's `default`.
        compute: where to train, given about how many floats the training writes, its `work`.
    """

    def __init__(self, training: Training, default: float, work: float) -> None:
        samples, self.rng = training.samples, training.rng
        self.compute = training.compute.for_work(work)
        self.u, y = self.compute.tensor(samples.u), self.compute.tensor(samples.y)
        low, high = y.aminmax(dim=0)
        self.offset, spread = low / 2 + high / 2, high / 2 - low / 2
        if spread.max() > _WIDEST:
            raise InputError(f"y must span under {_WIDEST:g}; got {spread.max():.3g}. Rescale it.")
        varies = spread > 1 / _WIDEST
        self.scale, self._shrink = spread * varies, torch.where(varies, 1 / spread, 0.0)
        self.y = (y - self.offset) * self._shrink
        self.demanded = training.tolerance is not None
        asked = self.compute.tensor(training.tolerance) if self.demanded else default * spread
        asked = torch.maximum(asked, self.compute.tensor(samples.noise)) * self._shrink
        self.tolerance = torch.where(varies, asked.clamp(_RESOLUTION, 1 / _RESOLUTION), 1.0)

    def __len__(self) -> int:
        return len(self.u)

    def rows(self, most: int) -> Tensor:
        """Up to `most` rows, drawn at random."""
        n = len(self)
        index = np.arange(n) if n <= most else self.rng.choice(n, most, replace=False)
        return torch.as_tensor(index, device=self.u.device)

    def take(self, rows: Tensor) -> Self:
        """Some rows, under the same scaling."""
        some = copy(self)
        some.u, some.y = self.u[rows], self.y[rows]
        return some

    def excess(self, residual: Tensor) -> Tensor:
        """Shape (b,): each row's largest residual, as a multiple of the tolerance."""
        return (residual.abs() / self.tolerance).amax(1)

    @torch.no_grad()
    def residual(self, function: Frozen, rows: Tensor | None = None) -> Tensor:
        """y less a function that gives the user's outputs, in y's units, on some rows or all."""
        u, y = (self.u, self.y) if rows is None else (self.u[rows], self.y[rows])
        chunks = self.compute.chunks(len(u), function.forward_footprint)
        return torch.cat([y[i] - (function(u[i]) - self.offset) * self._shrink for i in chunks])
