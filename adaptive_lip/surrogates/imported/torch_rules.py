"""torch's operations, by their ATen names and arguments, in terms of a `Builder`'s."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Index
from ..graph.builder import Builder, Unsupported, Value
from . import functions

# These use a tensor's shape or its memory as it stands, and compute nothing from its values.
SHAPE_ONLY = {
    *("_unsafe_view", "unsafe_split", "zeros_like", "ones_like", "empty_like", "full_like"),
    *("new_zeros", "new_ones", "new_empty", "new_full", "_assert_tensor_metadata"),
}
# These only copy elements, from the arguments at these positions.
MOVES: dict[str, Any] = {
    **dict.fromkeys(("cat", "stack", "clone", "repeat", "flip", "roll"), (0,)),
    **dict.fromkeys(("index", "index_select", "gather"), (0,)),
    "where": (1, 2),
    "index_put": (0, 2),
}


def _add(sign: float, b: Builder, x: Value, y: Value, alpha: float = 1) -> Index:
    return b.add(x, y, sign * alpha)


def _divide(b: Builder, x: Value, y: Value, rounding_mode: str | None = None) -> Index:
    if rounding_mode:
        raise Unsupported(f"torch's 'div' with rounding_mode={rounding_mode!r}")
    return b.divide(x, y)


def _addmm(b: Builder, bias: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Index:
    return b.affine(x, y, bias, alpha, beta)


def _total(
    mean: bool, b: Builder, x: Index, dim: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    return b.total(x, dim, keepdim, mean)


def _extreme(largest: bool, b: Builder, x: Index, dim: Any = None, keepdim: bool = False) -> Index:
    return b.extreme(x, dim, keepdim, largest)


def _sort(b: Builder, x: Index, dim: int = -1, descending: bool = False, **_: Any) -> Index:
    return np.moveaxis(b.sort(np.moveaxis(x, dim, -1))[..., :: -1 if descending else 1], -1, dim)


def _norm(
    b: Builder, x: Index, p: float = 2, dim: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    return functions.norm(b, x, dim, keepdim, p)


def _variance(
    b: Builder, x: Index, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Index:
    variance = functions.moments(b, x, dim)[1]
    n = x.size / variance.size
    scaled = b.scale(variance, n / (n - (1 if correction is None else correction)))
    return scaled if keepdim else scaled.squeeze(tuple(dim) if dim else None)


def _gated(b: Builder, x: Index, dim: int = -1) -> Index:
    value, gate = np.split(x, 2, dim)
    return b.multiply(value, b.map("sigmoid", gate))


def _batch_norm(b: Builder, x: Index, *arguments: Any) -> Index:
    *arrays, training, _, epsilon = arguments
    if training:
        raise Unsupported("batch normalisation without running statistics")
    return functions.batch_normalised(b, x, epsilon, *arrays)


def _map(name: str, b: Builder, x: Index) -> Index:
    return b.map(name, x)


def _converted(b: Builder, x: Index, **_: Any) -> Index:
    return b.rounded(x)


RULES: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_map, name)
        for name in ("tanh", "sigmoid", "erf", "silu", "sin", "cos", "exp", "log")
    },
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), Builder.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _addmm),
    **dict.fromkeys(("copy", "fill", "zero"), lambda b, _, x, *rest: b.rounded(x)),
    **dict.fromkeys(("max", "amax"), partial(_extreme, True)),
    **dict.fromkeys(("min", "amin"), partial(_extreme, False)),
    **dict.fromkeys(("clamp", "clamp_min"), Builder.clip),
    "_to_copy": _converted,
    "add": partial(_add, 1.0),
    "sub": partial(_add, -1.0),
    "rsub": lambda b, x, y, alpha=1: b.add(y, x, -alpha),
    "neg": lambda b, x: b.scale(x, -1.0),
    "mul": Builder.multiply,
    "addcmul": lambda b, z, x, y, value=1: b.add(z, b.multiply(x, y), value),
    "div": _divide,
    "pow": Builder.power,
    "sqrt": lambda b, x: b.power(x, 0.5),
    "rsqrt": lambda b, x: b.power(x, -0.5),
    "reciprocal": lambda b, x: b.power(x, -1.0),
    "expm1": lambda b, x: b.add(b.map("exp", x), -1.0),
    "log1p": lambda b, x: b.map("log", b.add(x, 1.0)),
    "log2": lambda b, x: b.scale(b.map("log", x), 1 / np.log(2)),
    "log10": lambda b, x: b.scale(b.map("log", x), 1 / np.log(10)),
    "relu": lambda b, x: b.leaky(x, 0.0),
    "abs": lambda b, x: b.leaky(x, -1.0),
    "leaky_relu": lambda b, x, leak=0.01: b.leaky(x, leak),
    "_prelu_kernel": Builder.leaky,
    "elu": lambda b, x, alpha=1.0, scale=1.0, rate=1.0: functions.elu(b, x, alpha, scale, rate),
    "celu": lambda b, x, alpha=1.0: functions.elu(b, x, alpha, 1.0, 1 / alpha),
    "softplus": lambda b, x, beta=1.0, threshold=20.0: functions.softplus(b, x, beta, threshold),
    "log_sigmoid_forward": lambda b, x: functions.softplus(b, x, -1.0),
    "gelu": lambda b, x, approximate="none": functions.gelu(b, x, approximate),
    "mish": functions.mish,
    "_softmax": lambda b, x, dim, _: functions.softmax(b, x, dim),
    "hardtanh": lambda b, x, low=-1.0, high=1.0: b.clip(x, low, high),
    "clamp_max": lambda b, x, high: b.clip(x, None, high),
    "maximum": Builder.maximum,
    "minimum": Builder.minimum,
    "sort": _sort,
    "sum": partial(_total, False),
    "mean": partial(_total, True),
    "var": _variance,
    "std": lambda b, *args, **kwargs: b.power(_variance(b, *args, **kwargs), 0.5),
    "glu": _gated,
    "hardsigmoid": functions.hard_sigmoid,
    "hardswish": functions.hard_swish,
    "constant_pad_nd": lambda b, x, pads, value=0.0: functions.padded(
        b, x, [(0, 0)] * (x.ndim - len(pads) // 2) + np.reshape(pads, (-1, 2))[::-1].tolist(), value
    ),
    "prod": lambda b, x, dim=None, keepdim=False, **_: b.product(x, dim, keepdim),
    "linalg_vector_norm": _norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": lambda b, x, *rest: functions.batch_normalised(
        b, x, rest[-1], *rest[:4]
    ),
    "native_layer_norm": lambda b, x, shape, gain, bias, epsilon: functions.layer_normalised(
        b, x, len(shape), epsilon, gain, bias
    ),
}
