"""Functions that both torch and ONNX have, in terms of a `Builder`'s few operations."""

import re
from typing import Any

import numpy as np

from ...arrays import Index
from ..graph.builder import Builder, Unsupported, Value, varies

_LEAST_THRESHOLD = 15  # from here on, softplus jumps by less than float32's rounding
_FUSED = 8  # roundings of each term, in a normalisation that a library computes its own way


def elu(b: Builder, x: Index, alpha: float, scale: float = 1.0, rate: float = 1.0) -> Index:
    """scale·x above 0, and scale·alpha·(exp(rate·x) − 1) below."""
    if rate <= 0:
        raise Unsupported("an ELU that grows as its input falls")
    plain = b.map("elu", x if rate == 1 else b.scale(x, rate))
    if alpha == scale == rate == 1:
        return plain
    return b.sum([plain, b.leaky(x, 0.0)], [scale * alpha, scale * (1 - alpha * rate)])


def softplus(b: Builder, x: Index, beta: float = 1.0, threshold: float = np.inf) -> Index:
    """Past `threshold` torch returns x itself, which is within exp(−threshold)/beta."""
    if varies(beta) or varies(threshold):
        raise Unsupported("a softplus whose terms depend on the inputs")
    if threshold < _LEAST_THRESHOLD:
        raise Unsupported(f"a softplus that jumps at a threshold of {threshold:g}")
    jump = float(np.logaddexp(0, -threshold))
    y = b.map("softplus", x if beta == 1 else b.scale(x, beta), jump=jump)
    return y if beta == 1 else b.scale(y, 1 / beta)


def gelu(b: Builder, x: Index, approximate: str) -> Index:
    return b.map("tanh gelu" if approximate == "tanh" else "gelu", x)


def hard_sigmoid(b: Builder, x: Index, slope: float = 1 / 6, level: float = 0.5) -> Index:
    return b.clip(b.scale(x, slope, level), 0.0, 1.0)


def hard_swish(b: Builder, x: Index) -> Index:
    return b.rounded(b.multiply(x, hard_sigmoid(b, x)))  # a library may divide by 6 last


def padded(b: Builder, x: Index, pads: Any, value: Value) -> Index:
    """With (before, after) entries of `value` along each axis. A negative count removes some."""
    wide = np.pad(x, np.maximum(pads, 0), constant_values=b.neurons(value).item())
    cuts = zip(np.maximum(np.negative(pads), 0), wide.shape, strict=True)
    return wide[tuple(slice(first, size - last) for (first, last), size in cuts)]


def norm(b: Builder, x: Index, axes: Any, keep: bool, p: float) -> Index:
    if not 0 < p < np.inf:
        raise Unsupported(f"a norm of order {p}")
    return b.power(b.total(b.power(b.leaky(x, -1.0), p), axes, keep), 1 / p)


def mish(b: Builder, x: Index) -> Index:
    return b.multiply(x, b.map("tanh", softplus(b, x)))


def softmax(b: Builder, x: Index, axis: int) -> Index:
    powers = b.map("exp", b.add(x, b.extreme(x, axis, True, largest=True), -1.0))
    # The largest term is 1, which the clip tells to the enclosure.
    return b.divide(powers, b.clip(b.total(powers, axis, True), 0.5))


def einsum(b: Builder, equation: str, *operands: Value) -> Index:
    """Of two operands, with the result's axes named and none repeated in one term."""
    if not (found := re.fullmatch(r"(\w*),(\w*)->(\w*)", equation.replace(" ", ""))) or any(
        len(set(term)) < len(term) for term in found.groups()
    ):
        raise Unsupported(f"the einsum {equation!r}")
    first, second, result = found.groups()
    axes = list(dict.fromkeys(result + first + second))
    x, y = (
        np.einsum(f"{term}->{''.join(a for a in axes if a in term)}", operand)[
            tuple(slice(None) if a in term else None for a in axes)
        ]
        for term, operand in zip((first, second), operands, strict=True)
    )
    products, summed = b.multiply(x, y), range(len(result), len(axes))
    return b.total(products, tuple(summed)) if summed else products


def batch_normalised(b: Builder, x: Index, epsilon: float, *arrays: Value) -> Index:
    """Along axis 1, by a stored gain, bias, mean and variance. The first two may be None."""
    if any(map(varies, arrays)):
        raise Unsupported("batch normalisation whose terms depend on the inputs")
    gain, bias, mean, variance = (
        np.reshape(default if array is None else array, (-1,) + (1,) * (x.ndim - 2))
        for array, default in zip(arrays, (1.0, 0.0, 0.0, 1.0), strict=True)
    )
    factor = gain / np.sqrt(variance + epsilon)
    # A library may multiply (x − mean)·factor out, and then it rounds each part.
    slack = [_FUSED * np.abs(factor), _FUSED * (np.abs(mean * factor) + np.abs(bias))]
    return b.sum([x, b.neurons(1.0)], [factor, 0.0], bias - mean * factor, slack)


def layer_normalised(
    b: Builder, x: Index, axes: int, epsilon: float, gain: Value, bias: Value
) -> Index:
    """Over the last `axes` axes. `gain` and `bias` may be None."""
    lines = x.reshape(*x.shape[: x.ndim - axes], -1)
    centred, variance = moments(b, lines, -1)
    factor = b.power(b.scale(variance, 1.0, epsilon), -0.5)
    y = b.multiply(centred, factor).reshape(x.shape)
    y = y if gain is None else b.multiply(y, gain)
    return y if bias is None else b.add(y, bias)


def moments(b: Builder, x: Index, axes: Any) -> tuple[Index, Index]:
    """x less its mean over some axes, and the mean square of that, with those axes kept."""
    mean = b.total(x, axes, True, mean=True)
    centred, n = b.sum([x, mean], [1.0, -1.0], slack=[_FUSED, _FUSED]), x.size / mean.size
    variance = b.total(b.power(centred, 2.0), axes, True, mean=True)
    # A library may find the variance in one pass, as the mean square less the squared mean.
    variance = b.sum([variance, b.power(mean, 2.0)], [1.0, 0.0], slack=[n + _FUSED, 3 * n + _FUSED])
    return centred, b.leaky(variance, 0.0)
