"""Writing a graph's layers, by arithmetic on arrays that hold the numbers of neurons.

An array of whole numbers stands for neurons, and one of floats for constants. So a reshape, a
slice or a join is done on the array itself, and adds no layer.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...arrays import Index, Plain
from ...errors import InputError
from .layers import DOUBLE

Value = Any  # an array of neurons or of constants, or a Python float
FOREIGN = -1  # stands for whatever depends on another point of the batch
# Neurons and operands, past which one box's enclosure would not fit in a chunk of memory.
_LARGEST = 2_000_000
_SUM_AND_DIFFERENCE = np.array([[1.0, -1.0], [1.0, 1.0]])


class Unsupported(InputError):
    """An operation, or a use of one, that cannot be enclosed."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The model uses {what}, which cannot be enclosed. Use Wrapped(predict, lipschitz) "
            "with a constant that you state, or Guarded(Wrapped(predict, inf)), which needs none."
        )


def varies(x: Value) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "i"


class Builder:
    """Collects layers.

    Attributes:
        inputs: the neurons of the inputs.
        unit: the unit roundoff of the layers that are added next.
    """

    def __init__(self, width: int) -> None:
        self.inputs, self.unit = np.arange(width), DOUBLE
        self.layers: list[Plain] = []
        self._starts, self._size = [0, width], 0
        self._sorted: dict[bytes, Index] = {}

    def finished(self, outputs: Value) -> list[Plain]:
        """The layers that these outputs need, of which the last gives them in order."""
        outputs = self.neurons(outputs).ravel()
        if (outputs == FOREIGN).any():
            raise Unsupported("other points of the batch, as a batch's own mean does")
        if not self.layers or not np.array_equal(outputs, np.arange(*self._starts[-2:])):
            self.unit = DOUBLE
            self.scale(outputs, 1.0)
        starts = np.array(self._starts)
        needed = np.arange(len(starts) - 1) % len(self.layers) == 0  # the inputs and the outputs
        for i in reversed(range(len(self.layers))):
            needed[starts.searchsorted(self.layers[i]["index"], "right") - 1] |= needed[i + 1]
        number = np.repeat(needed, np.diff(starts)).cumsum() - 1
        kept = zip(self.layers, needed[1:], strict=True)
        return [layer | {"index": number[layer["index"]]} for layer, keep in kept if keep]

    def append(self, layers: Sequence[Plain], inputs: Index) -> Index:
        """Add the layers of another graph, fed by these neurons, and return its outputs."""
        number = inputs
        for layer in layers:
            rewired: Plain = layer | {"index": number[layer["index"]]}
            outputs = self._new(**rewired)
            number = np.append(number, outputs)
        return outputs

    def neurons(self, x: Value) -> Index:
        """x itself, or neurons that hold its constants."""
        return x if varies(x) else self.sum([self.inputs[:1].reshape(())], [0.0], x)

    def sum(
        self, terms: Sequence[Index], weights: Sequence[Value], bias: Value = 0.0, slack: Any = None
    ) -> Index:
        """Σ weight·term + bias, with broadcasting. `slack` is that of `Sum`, for each term."""
        if slack is None:  # a weight is rounded, and then its product
            slack = [np.abs(weight) * np.where(np.abs(weight) == 1, 0, 2) for weight in weights]
        numbers = (np.asarray(item, float) for item in (*weights, *slack, bias))
        *parts, bias = np.broadcast_arrays(*terms, *numbers)
        index, factors, slacks = (np.stack(parts[i * len(terms) :][: len(terms)]) for i in range(3))

        def layer(own: Any) -> Index:
            arrays = {"weights": factors[:, own], "slack": slacks[:, own], "bias": bias[own]}
            return self._new("sum", index[:, own], **arrays)

        return _where_own(index, layer)

    def scale(self, x: Index, factor: Value, bias: Value = 0.0) -> Index:
        return self.sum([x], [factor], bias)

    def rounded(self, x: Index) -> Index:
        """x, converted to this precision."""
        return self.sum([x], [1.0], slack=[1.0])

    def add(self, x: Value, y: Value, factor: float = 1.0) -> Index:
        """x + factor·y."""
        if varies(x) and varies(y):
            return self.sum([x, y], [1.0, factor])
        if varies(y) and factor != 1:
            return self.scale(y, factor, x)
        x, bias = (x, float(factor) * y) if varies(x) else (y, x)
        own, last = x != FOREIGN, self.layers[-1] if self.layers else {}
        whole = np.array_equal(x[own], np.arange(*self._starts[-2:]))
        fits = np.broadcast_shapes(x.shape, np.shape(bias)) == x.shape
        plain = last.get("kind") == "dense" and last["unit"] == self.unit and not last["bias"].any()
        if not (plain and whole and fits):
            return self.scale(x, 1.0, bias)
        # A runtime may fuse the two, so the bias must be rounded as one of the product's terms.
        fused = last | {"bias": np.broadcast_to(bias, x.shape)[own]}
        return _where_own(x[None], lambda own: self._new(**fused))

    def multiply(self, x: Value, y: Value) -> Index:
        if not (varies(x) or varies(y)):
            return self.scale(self.neurons(x), y)
        if not (varies(x) and varies(y)):
            return self.scale(x, y) if varies(x) else self.scale(y, x)
        index = np.stack(np.broadcast_arrays(x, y))
        if np.array_equal(*index):
            return self.power(index[0], 2.0)
        return _where_own(index, lambda own: self._new("product", index[:, own]))

    def divide(self, x: Value, y: Value) -> Index:
        return self.multiply(x, self.power(y, -1.0) if varies(y) else np.divide(1.0, y))

    def map(self, name: str, x: Index, parameters: Value = (), jump: float = 0.0) -> Index:
        def layer(own: Any) -> Index:
            given = np.broadcast_to(parameters, x.shape)[own] if name == "leaky" else parameters
            arguments = {"name": name, "parameters": np.array(given, float), "jump": jump}
            return self._new("map", x[own][None], **arguments)

        return _where_own(x[None], layer)

    def leaky(self, x: Value, leak: Value) -> Index:
        if varies(leak):
            raise Unsupported("a ReLU whose leak depends on the inputs")
        return self.map("leaky", x, leak)

    def power(self, x: Value, exponent: Value) -> Index:
        if varies(exponent):
            log = self.map("log", x) if varies(x) else np.log(x)
            return self.map("exp", self.multiply(exponent, log))
        x, exponents = np.broadcast_arrays(x, np.asarray(exponent, float))
        y = x.copy()
        for p in set(exponents.ravel().tolist()) - {1}:
            some = x[exponents == p]
            y[exponents == p] = self.map("power", some, p) if p else self.scale(some, 0.0, 1.0)
        return y

    def clip(self, x: Index, low: Value = None, high: Value = None) -> Index:
        """max(x, low), and then its min with high."""
        x = self.neurons(x)
        if varies(low):
            x, low = self.sort(np.stack(np.broadcast_arrays(x, low), -1))[..., 1], None
        if varies(high):
            return self.sort(np.stack(np.broadcast_arrays(self.clip(x, low), high), -1))[..., 0]
        ends = -np.inf if low is None else low, np.inf if high is None else high
        if any(np.isnan(end).any() for end in ends):
            raise InputError("The model has a limit that is not a number, so it has no bound.")
        x, lows, highs = np.broadcast_arrays(x, *ends)
        y = x.copy()
        for limits in sorted(set(zip(lows.flat, highs.flat, strict=True)) - {(-np.inf, np.inf)}):
            some = (lows == limits[0]) & (highs == limits[1])
            y[some] = self.map("clip", x[some], limits)
        return y

    def maximum(self, *values: Value) -> Index:
        return reduce(self.clip, sorted(values, key=varies, reverse=True))

    def minimum(self, *values: Value) -> Index:
        return reduce(lambda x, y: self.clip(x, None, y), sorted(values, key=varies, reverse=True))

    def matmul(self, x: Value, y: Value) -> Index:
        """As numpy's, of which either side or both may vary."""
        if x.ndim == 1 or y.ndim == 1:
            product = self.matmul(x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y)
            return product.squeeze((-2,) * (x.ndim == 1) + (-1,) * (y.ndim == 1))
        if not varies(x):
            return self.matmul(y.mT, x.mT).mT
        if varies(y):
            return self.total(self.multiply(x[..., None], y[..., None, :, :]), -2)
        if y.size > y.shape[-2] * y.shape[-1]:
            terms, weights = (
                np.moveaxis(x[..., None], -2, 0),
                np.moveaxis(y[..., None, :, :], -2, 0),
            )
            return self.sum(list(terms), list(weights))
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape)
        own, weights = (x != FOREIGN).all(-1), y.reshape(y.shape[-2:])
        result = np.full((*x.shape[:-1], weights.shape[1]), FOREIGN)
        if own.any():
            bias = np.zeros(result[own].size)
            result[own] = self._new("dense", x[own], weights=weights, bias=bias).reshape(
                own.sum(), -1
            )
        return result

    def affine(self, x: Value, y: Value, bias: Value, alpha: float = 1, beta: float = 1) -> Index:
        """alpha·(x @ y) + beta·bias. `bias` may be None."""
        if not (varies(x) or varies(y)):
            return self.add(alpha * (x @ y), bias, beta)
        product = self.matmul(x, y) if alpha == 1 else self.scale(self.matmul(x, y), alpha)
        return product if bias is None else self.add(product, bias, beta)

    def total(self, x: Index, axes: Any, keep: bool = False, mean: bool = False) -> Index:
        """The sum or the mean over some axes; over all, if there are none."""
        lines, shape = _lines(x, axes, keep)
        weights = np.full((lines.shape[-1], 1), 1 / lines.shape[-1] if mean else 1.0)
        return self.matmul(lines, weights).reshape(shape)

    def product(self, x: Index, axes: Any, keep: bool = False) -> Index:
        lines, shape = _lines(x, axes, keep)
        return reduce(self.multiply, lines.T).reshape(shape)

    def extreme(self, x: Index, axes: Any, keep: bool, largest: bool) -> Index:
        lines, shape = _lines(x, axes, keep)
        while (n := lines.shape[-1]) > 1:
            winners = self.sort(lines[:, : n - n % 2].reshape(len(lines), -1, 2))[..., int(largest)]
            lines = np.hstack([winners, lines[:, n - n % 2 :]])
        return lines.reshape(shape)

    def sort(self, x: Index) -> Index:
        """In rising order along the last axis, by Batcher's bitonic network."""
        if (key := str(x.shape).encode() + x.tobytes()) in self._sorted:
            return self._sorted[key].copy()
        unit, self.unit = self.unit, DOUBLE  # the model itself sorts exactly
        n = x.shape[-1]
        x = np.concatenate([x, self.neurons(np.zeros((*x.shape[:-1], n % 2)))], -1)
        places = np.arange(x.shape[-1])
        for level in range((n - 1).bit_length()):
            for flip in (2 ** (level + 1) - 1, *(2**i for i in reversed(range(level)))):
                first = places[(places < places ^ flip) & (places ^ flip < n)]
                compared = np.stack([first, first ^ flip], -1)
                # The rest pass through in pairs too, so that each stage keeps the norm.
                pairs = np.vstack([compared, np.setdiff1d(places, compared).reshape(-1, 2)])
                leak = np.ones(pairs.shape)
                leak[: len(compared), 1] = -1
                # The lesser and the greater are half the sum ∓ half the size of the difference.
                halves = self.matmul(x[..., pairs], _SUM_AND_DIFFERENCE / 2)
                x[..., pairs] = self.matmul(self.leaky(halves, leak), _SUM_AND_DIFFERENCE.T)
        self.unit, self._sorted[key] = unit, x[..., :n]
        return x[..., :n].copy()

    def _new(self, kind: str, index: Index, **arguments: Any) -> Index:
        """Add a layer, and return its neurons."""
        count = len(arguments["bias"]) if kind == "dense" else index.shape[1]
        if not all(np.isfinite(arguments.get(name, 0)).all() for name in ("weights", "bias")):
            raise InputError("The model has a weight that is not finite, so it has no bound.")
        self._size += count + index.size
        if self._size > _LARGEST:
            raise Unsupported(f"over {_LARGEST:,} neurons and operands for one point")
        self.layers.append({"kind": kind, "index": index, "unit": self.unit, **arguments})
        self._starts.append(self._starts[-1] + count)
        return np.arange(*self._starts[-2:])


def _where_own(index: Index, layer: Callable[[Any], Index]) -> Index:
    """The neurons of a layer that is made only where no term of `index` (terms, ...) is foreign."""
    own, result = (index != FOREIGN).all(0), np.full(index.shape[1:], FOREIGN)
    if own.any():
        result[own] = layer(own)
    return result


def _lines(x: Index, axes: Any, keep: bool) -> tuple[Index, list[int]]:
    """x as (results, terms) for a reduction over some axes, and the shape of the results."""
    axes = normalize_axis_tuple(
        range(x.ndim) if axes is None or not np.size(axes) else axes, x.ndim
    )
    shape = [1 if j in axes else n for j, n in enumerate(x.shape) if keep or j not in axes]
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(int(np.prod(shape)), -1), shape
