"""The kinds of layer in a graph. Each can replace itself, on a box, by a linear map and a gap.

A layer reads the neurons that its `index` numbers, in that order and flattened. It stands for any
way to compute it in floating point with the unit roundoff `unit`.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...arrays import Index
from ..enclosed import UNIT
from .activations import FAMILIES, FIXED, Activation

DOUBLE, SINGLE = 2.0**-53, 2.0**-24  # the unit roundoffs of float64 and float32
_TINY = {DOUBLE: 1e-300, SINGLE: 1.2e-38}  # a number under this may be flushed to 0
_LARGEST = {DOUBLE: 1e300, SINGLE: 3e38}


class Relaxation(NamedTuple):
    """On each box, a layer gives push(its operands, `factors`) + `offset` ± `gap`.

    It also lies between `low` and `high`. All but `factors` broadcast to shape (b, neurons).
    """

    factors: Tensor
    offset: Tensor
    gap: Tensor
    low: Tensor
    high: Tensor


class Layer(torch.nn.Module, ABC):
    """A layer whose neuron r is made from column r of `index`, of shape (terms, neurons)."""

    def __init__(self, index: Index, unit: float, **arrays: Any) -> None:
        super().__init__()
        self.terms, self.neurons = index.shape
        self.largest, self.tiny = _LARGEST[unit], _TINY[unit]
        self.unit = unit + UNIT  # since `relax` rounds too
        for name, array in arrays.items():
            tensor = torch.tensor(np.array(array, np.float64, order="C"))
            self.register_buffer(name, tensor, persistent=False)

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def relax(self, low: Tensor, high: Tensor) -> Relaxation:
        """Given the ranges of its operands."""

    @abstractmethod
    def slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor | None]:
        """(factors, play): its derivatives on those ranges are factors ± play."""

    def push(self, x: Tensor, factors: Tensor) -> Tensor:
        """The linear map, from (b, k, operands) to (b, k, neurons). `factors` is (b, operands)."""
        x = x * factors[:, None]
        return x if self.terms == 1 else x.unflatten(-1, (self.terms, self.neurons)).sum(-2)

    def pull(self, y: Tensor, factors: Tensor) -> Tensor:
        """The transpose of `push`."""
        return (y[:, :, None] * factors.unflatten(-1, (1, self.terms, self.neurons))).flatten(2)


class Dense(Layer):
    """x @ `weights` + `bias`, for each row of an `index` of shape (rows, terms).

    Its `factors` are the weights, the same for every box.
    """

    weights: Tensor  # (terms, columns)
    bias: Tensor  # (rows·columns,)

    def __init__(self, index: Index, unit: float, weights: Any, bias: Any) -> None:
        super().__init__(index, unit, weights=weights, bias=bias)
        (self.rows, self.terms), self.neurons = index.shape, len(bias)
        self.positive = min(np.min(weights), np.min(bias)) >= 0
        self.summed = int(np.count_nonzero(weights, axis=0).max())  # adding a zero is exact
        self.unit *= (1 + self.unit) ** (self.summed + 2)  # errors compound

    def forward(self, x: Tensor) -> Tensor:
        if self.rows == 1:
            return torch.addmm(self.bias, x, self.weights)
        products = x.reshape(-1, self.rows, self.terms, 1) * self.weights
        return products.sum(2).reshape(-1, self.neurons) + self.bias

    def relax(self, low: Tensor, high: Tensor) -> Relaxation:
        middle, radius, sizes = (high + low).mul_(0.5), (high - low).mul_(0.5), self.weights.abs()
        centre, reach = self.push(middle, self.weights) + self.bias, self.push(radius, sizes)
        total = self.push(middle.abs() + radius, sizes) + self.bias.abs()
        # In any order of summing, no partial sum is over half of the total size plus the result's.
        # Two more roundings go to the products, and to a scale that a runtime folds into them.
        gap = (centre.abs() + reach).mul_(self.unit * self.summed / 2)
        gap.add_(total, alpha=self.unit * (self.summed / 2 + 2)).add_(2 * self.terms * self.tiny)
        reach += gap
        least = centre - reach
        if self.positive:  # so that rounding cannot take a sum of squares under 0
            least = least.maximum(
                self.push(low.clamp(max=0), sizes) * (1 + self.unit * (self.summed + 2))
            )
        return Relaxation(self.weights, self.bias, gap, least, centre + reach)

    def slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, None]:
        return self.weights, None

    def push(self, x: Tensor, factors: Tensor) -> Tensor:
        if self.rows == 1:
            return x @ factors
        return (x.unflatten(-1, (self.rows, -1)) @ factors).flatten(-2)

    def pull(self, y: Tensor, factors: Tensor) -> Tensor:
        return self.push(y, factors.T)


class Sum(Layer):
    """Σ `weights`·x + `bias`, in which each neuron has weights of its own.

    Besides the rounding of the sum, each term may be off by `slack`·|x| unit roundoffs.
    """

    weights: Tensor  # (1, terms·neurons), as `slack` is
    slack: Tensor
    bias: Tensor

    def __init__(self, index: Index, unit: float, weights: Any, bias: Any, slack: Any) -> None:
        slack = slack + (len(index) - 1 + np.any(bias)) * np.abs(weights)
        flat = {"weights": np.reshape(weights, (1, -1)), "slack": np.reshape(slack, (1, -1))}
        super().__init__(index, unit, bias=bias, **flat)
        self.unit *= (1 + self.unit) ** (self.terms + 8)  # errors compound

    def forward(self, x: Tensor) -> Tensor:
        return self._total(x * self.weights) + self.bias

    def relax(self, low: Tensor, high: Tensor) -> Relaxation:
        # Each end has its own rounding, so that a sum of terms that are at least 0 stays so.
        first, last = low * self.weights, high * self.weights
        below, above = (end.abs() * (self.unit * self.slack) for end in (low, high))
        own = self.unit * (self.terms + 1) * self.bias.abs()
        least = self._total(torch.minimum(first - below, last - above)) + (self.bias - own)
        most = self._total(torch.maximum(first + below, last + above)) + (self.bias + own)
        gap = self._total(torch.maximum(below, above)) + (own + 2 * self.terms * self.tiny)
        return Relaxation(self.weights, self.bias, gap, least, most)

    def slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, None]:
        return self.weights, None

    def _total(self, x: Tensor) -> Tensor:
        return x if self.terms == 1 else x.reshape(-1, self.terms, self.neurons).sum(1)


class Product(Layer):
    """x·y, for the two rows of `index`."""

    def forward(self, x: Tensor) -> Tensor:
        return x[:, : self.neurons] * x[:, self.neurons :]

    def relax(self, low: Tensor, high: Tensor) -> Relaxation:
        ends = torch.stack([low, high])
        corners = ends[:, None, :, : self.neurons] * ends[None, :, :, self.neurons :]
        least, most = corners.amin((0, 1)), corners.amax((0, 1))
        below, above = (2 * self.unit * end.abs() for end in (least, most))
        # Around the centres a and b, xy = bx + ay − ab + (x − a)(y − b).
        middle, radius = self.slopes(low, high)
        gap = self(radius) + torch.maximum(below, above) + self.tiny
        return Relaxation(middle, -self(middle), gap, least - below, most + above)

    def slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        low, high = low.roll(self.neurons, 1), high.roll(self.neurons, 1)
        return (high + low) / 2, (high - low) / 2


class Map(Layer):
    """An activation of each neuron. One of the `FAMILIES` takes `parameters`.

    The model's own function may stand `jump` away from it, as torch's softplus does.
    """

    values: Tensor

    def __init__(
        self, index: Index, unit: float, name: str, parameters: Any = (), jump: float = 0.0
    ) -> None:
        super().__init__(index, unit, values=parameters)
        self.name, self.jump = name, jump

    @property
    def activation(self) -> Activation:
        return FAMILIES[self.name](self.values) if self.name in FAMILIES else FIXED[self.name]

    def forward(self, x: Tensor) -> Tensor:
        return self.activation.value(x)

    def relax(self, low: Tensor, high: Tensor) -> Relaxation:
        activation = self.activation
        chord, offset, gap, least, most = activation.relaxed(low, high)
        rate = self.unit * activation.ulps
        fixed: Any = rate * activation.floor + self.jump
        if activation.gate:
            fixed = torch.maximum(high, -low).mul_(rate * activation.gate).add_(fixed)
        below, above = (end.abs().mul_(rate).add_(fixed) for end in (least, most))
        gap = gap.add_(torch.maximum(below, above)).add_(self.tiny)
        return Relaxation(chord, offset, gap, least - below, most + above)

    def slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        least, most = self.activation.slopes(low, high)
        return (most + least) / 2, (most - least) / 2 + 16 * UNIT * self.activation.floor


KINDS: dict[str, Any] = {"dense": Dense, "sum": Sum, "product": Product, "map": Map}
