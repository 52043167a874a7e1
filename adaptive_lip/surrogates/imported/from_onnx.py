"""Reading an ONNX file, by running its nodes on arrays of neurons."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

from ...arrays import Index, Plain
from ...errors import InputError
from ..graph.builder import FOREIGN, Builder, Unsupported, Value, varies
from ..graph.layers import DOUBLE, SINGLE
from ..graph.network import Graph
from . import functions

_UNITS: dict[int, float] = {TensorProto.DOUBLE: DOUBLE, TensorProto.FLOAT: SINGLE}
_OLDEST = 7  # the first opset with today's broadcasting
_SHAPE_ONLY = ("Shape", "Size")
# These only copy elements, from the inputs at these positions.
_MOVES = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), (0,)),
    **dict.fromkeys(("Slice", "Split", "Gather", "GatherElements", "GatherND"), (0,)),
    **dict.fromkeys(("Expand", "Tile", "ArrayFeatureExtractor"), (0,)),
    "Concat": range(2**31),
    "Where": (1, 2),
    **dict.fromkeys(("ScatterND", "ScatterElements"), (0, 2)),
}


def read(source: Any) -> Plain:
    """From a path or a `ModelProto`. Several inputs, or outputs, are set side by side in order."""
    model = inliner.inline_local_functions(_loaded(source))
    # The first point of two and the last of three must be treated alike.
    found, other = _read_point(model, 2, 0), _read_point(model, 3, -1)
    x = torch.tensor(np.random.default_rng(0).uniform(0.5, 1, (8, found["width"])))
    first, second = (Graph(item["width"], item["layers"])(x) for item in (found, other))
    if first.shape != second.shape or not torch.allclose(
        first, second, 1e-9, 1e-12, equal_nan=True
    ):
        raise Unsupported("the batch's size, or a point's place in it")
    return found


def _read_point(model: Any, batch: int, point: int) -> Plain:
    """What it computes for one point of a batch, which has this size unless the file fixes it."""
    graph, stored = model.graph, {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    opsets = {item.domain: item.version for item in model.opset_import}
    if opsets.get("", _OLDEST) < _OLDEST:
        raise InputError(f"The model has opset {opsets['']}; export it with {_OLDEST} or later.")
    inputs = [item for item in graph.input if item.name not in stored]
    shapes = [_shape(item, batch) for item in inputs]
    sizes = [int(np.prod(shape[1:])) for shape, _ in shapes]
    reader = _Reader(builder := Builder(sum(sizes)), stored, opsets)
    own = np.split(builder.inputs, np.cumsum(sizes)[:-1])
    for item, (shape, batched), neurons in zip(inputs, shapes, own, strict=True):
        builder.unit = _unit(item.type.tensor_type.elem_type)
        x = np.full(shape, FOREIGN)
        x[point] = builder.rounded(neurons).reshape(shape[1:])
        reader.varying[item.name] = x if batched else x[0], builder.unit
    for node in _without_thresholds(graph):
        reader.run(node)
    points = shapes[0][0][0]
    outputs = [builder.neurons(reader.value(item.name)) for item in graph.output]
    if any(y.size % points for y in outputs):
        raise Unsupported("other points of the batch, as a batch's own mean does")
    layers = builder.finished(np.concatenate([y.reshape(points, -1)[point] for y in outputs]))
    size, first = sum(y.size for y in outputs) // points, outputs[0].shape
    whole = len(outputs) == 1 and first[:1] == (points,)
    return {"width": sum(sizes), "shape": list(first[1:]) if whole else [size], "layers": layers}


def _loaded(source: Any) -> Any:
    if isinstance(source, onnx.ModelProto):
        return source
    try:
        model = onnx.load(Path(source), format="protobuf")
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        raise InputError(f"{source} cannot be read as an ONNX file: {error}") from None
    if not (model.graph.input and model.graph.output):
        raise InputError(f"{source} holds no ONNX graph with inputs and outputs.")
    return model


def _shape(item: Any, batch: int) -> tuple[list[int], bool]:
    """An input's shape, points first, and whether the file itself has that axis."""
    first, *rest = sizes = [axis.dim_value for axis in item.type.tensor_type.shape.dim] or [0, 0]
    if min(rest, default=1) < 1:
        raise InputError(
            f"The model's input {item.name!r} needs a fixed size after its first axis."
        )
    if first > 0 and not rest:
        return [1, *sizes], False
    return [first if first > 0 else batch, *rest], True


def _unit(kind: int) -> float:
    if kind not in _UNITS:
        raise Unsupported(f"values of type {TensorProto.DataType.Name(kind)}")
    return _UNITS[kind]


def _without_thresholds(graph: Any) -> list[Any]:
    """The nodes, with torch's Where(x > threshold, x, Softplus(x)) as one softplus."""
    makers = {name: node for node in graph.node for name in node.output}

    def made(name: str, *operators: str) -> list[str]:
        node = makers.get(name)
        return list(node.input) if node is not None and node.op_type in operators else []

    nodes, tests = [], set()
    for node in graph.node:
        if node.op_type == "Where" and (test := made(node.input[0], "Greater")):
            x, smooth = node.input[1:]
            inner, *beta = made(smooth, "Div") or [smooth]
            scaled = made(test[0], "Mul") == [x, *beta] if beta else test[0] == x
            if scaled and made(inner, "Softplus") == test[:1]:
                tests.add(node.input[0])
                node = helper.make_node("TorchSoftplus", [x, test[1], *beta], node.output)
        nodes.append(node)
    read = {name for node in nodes for name in node.input}
    return [node for node in nodes if node.output[0] not in tests - read]


class _Reader:
    """The values so far: `constants`, and for those that are `varying`, neurons and precision."""

    def __init__(self, builder: Builder, constants: Plain, opsets: dict[str, int]) -> None:
        self.builder, self.constants, self.opsets = builder, constants, opsets
        self.varying: dict[str, tuple[Index, float]] = {}

    def value(self, name: str) -> Value:
        if name in self.varying:
            return self.varying[name][0]
        if name and name not in self.constants:
            raise Unsupported(f"{name!r}, a by-product of a node such as a maximum's index")
        return np.asarray(self.constants[name], float) if name else None

    def run(self, node: Any) -> None:
        operator, b = node.op_type, self.builder
        options = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        units = [self.varying[name][1] for name in node.input if name in self.varying]
        nested = any(isinstance(value, onnx.GraphProto) for value in options.values())
        random = operator.startswith("Random") or operator in ("Bernoulli", "Multinomial")
        if nested or random or node.domain not in ("", "ai.onnx", "ai.onnx.ml"):
            raise Unsupported(f"ONNX's {operator!r}")
        if operator == "CastLike" and node.input[1] in self.varying:
            options["to"] = {unit: kind for kind, unit in _UNITS.items()}[units.pop()]
            return self.run(helper.make_node("Cast", node.input[:1], node.output, **options))
        if not units or operator in _SHAPE_ONLY:
            self.constants |= self._evaluated(node, range(0))
            return None
        b.unit = _unit(options["to"]) if operator == "Cast" else max(units)
        if operator in _MOVES and options.get("reduction", b"none") == b"none":
            found = self._evaluated(node, _MOVES[operator])
        elif operator in _RULES:
            if operator == "Softmax" and self.opsets[""] < 13:  # it spanned all axes from `axis` on
                axes = self.value(node.input[0]).ndim
                if options.setdefault("axis", 1) % axes != axes - 1:
                    raise Unsupported("ONNX's 'Softmax' over several axes")
            found = {node.output[0]: _RULES[operator](b, *map(self.value, node.input), **options)}
        else:
            raise Unsupported(f"ONNX's {operator!r}")
        self.varying |= {name: (np.asarray(y), b.unit) for name, y in found.items()}
        return None

    def _evaluated(self, node: Any, moved: Any) -> Plain:
        """A node's outputs, by ONNX's own code. The inputs at positions `moved` are neurons."""
        feeds, renamed = {}, onnx.NodeProto()
        renamed.CopyFrom(node)
        for i, name in enumerate(node.input):
            if name:
                renamed.input[i] = own = f"input {i}"
                value = self.value(name)
                feeds[own] = (
                    self.builder.neurons(value) if i in moved else self.constants.get(name, value)
                )
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in names]
            for names in (feeds, node.output)
        )
        graph = helper.make_graph([renamed], "node", inputs, outputs)
        try:
            results = ReferenceEvaluator(graph, opsets=self.opsets).run(None, feeds)
        except NotImplementedError:
            raise Unsupported(f"ONNX's {node.op_type!r}") from None
        return dict(zip(node.output, results, strict=True))


def _gemm(b: Builder, x: Value, y: Value, bias: Value = None, **options: Any) -> Index:
    x, y = x.T if options.get("transA") else x, y.T if options.get("transB") else y
    return b.affine(x, y, bias, options.get("alpha", 1.0), options.get("beta", 1.0))


def _reduction(rule: Any, b: Builder, x: Index, axes: Any = (), **options: Any) -> Index:
    axes = np.array(() if axes is None else axes, int).ravel().tolist()
    if not axes and options.get("noop_with_empty_axes"):
        return x
    return rule(b, x, axes, bool(options.get("keepdims", 1)))


def _top(b: Builder, x: Index, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Index:
    ordered = b.sort(np.moveaxis(x, axis, -1))[..., :: -1 if largest else 1]
    if not sorted:
        raise Unsupported("ONNX's 'TopK' in no set order")
    return np.moveaxis(ordered[..., : int(np.ravel(k)[0])], -1, axis)


def _pad(b: Builder, x: Index, pads: Any, value: Any = None, axes: Any = None, **given: Any) -> Any:
    if axes is not None or given.get("mode", b"constant") != b"constant":
        raise Unsupported("ONNX's 'Pad' with axes, or with another mode than 'constant'")
    pairs = np.array(pads, int).reshape(2, -1).T
    return functions.padded(b, x, pairs, 0.0 if value is None else value)


def _dropout(b: Builder, x: Index, ratio: Any = None, training: Any = None, **_: Any) -> Index:
    if training:
        raise Unsupported("dropout in training mode")
    return x


def _batch_norm(b: Builder, x: Index, *arrays: Any, epsilon: float = 1e-5, **options: Any) -> Index:
    if options.get("training_mode"):
        raise Unsupported("batch normalisation in training mode")
    return functions.batch_normalised(b, x, epsilon, *arrays)


def _layer_norm(b: Builder, x: Index, gain: Any, bias: Any = None, **options: Any) -> Index:
    b.unit = max(b.unit, _unit(options.get("stash_type", TensorProto.FLOAT)))
    axes = x.ndim - options.get("axis", -1) % x.ndim
    return functions.layer_normalised(b, x, axes, options.get("epsilon", 1e-5), gain, bias)


def _linear(b: Builder, x: Index, coefficients: Any, targets: int = 1, **options: Any) -> Index:
    if options.get("post_transform", b"NONE") != b"NONE":
        raise Unsupported("ONNX's 'LinearRegressor' with a post_transform")
    b.unit = SINGLE  # whatever its input is
    weights = np.reshape(coefficients, (targets, -1)).T
    return b.affine(x, weights, np.array(options.get("intercepts", 0.0)))


def _scaler(b: Builder, x: Index, offset: Any = 0.0, scale: Any = 1.0) -> Index:
    b.unit = SINGLE  # whatever its input is
    return b.scale(b.add(x, -np.array(offset)), np.array(scale))


def _map(name: str, b: Builder, x: Index) -> Index:
    return b.map(name, x)


_RULES: dict[str, Callable[..., Any]] = {
    **{
        name.capitalize(): partial(_map, name)
        for name in ("tanh", "sigmoid", "erf", "softplus", "sin", "cos", "exp", "log")
    },
    "MatMul": Builder.matmul,
    "Gemm": _gemm,
    "Einsum": lambda b, *operands, equation: functions.einsum(b, equation.decode(), *operands),
    "LinearRegressor": _linear,
    "Scaler": _scaler,
    "Cast": lambda b, x, **_: b.rounded(x),
    "Add": Builder.add,
    "Sum": lambda b, *terms: reduce(b.add, sorted(terms, key=varies, reverse=True)),
    "Sub": lambda b, x, y: b.add(x, y, -1.0),
    "Neg": lambda b, x: b.scale(x, -1.0),
    "Mul": Builder.multiply,
    "Div": Builder.divide,
    "Pow": Builder.power,
    "Sqrt": lambda b, x: b.power(x, 0.5),
    "Reciprocal": lambda b, x: b.power(x, -1.0),
    "Relu": lambda b, x: b.leaky(x, 0.0),
    "Abs": lambda b, x: b.leaky(x, -1.0),
    "LeakyRelu": lambda b, x, alpha=0.01: b.leaky(x, alpha),
    "PRelu": Builder.leaky,
    "Elu": lambda b, x, alpha=1.0: functions.elu(b, x, alpha),
    "Selu": lambda b, x, alpha=1.6732632423543772, gamma=1.0507009873554805: functions.elu(
        b, x, alpha, gamma
    ),
    "Celu": lambda b, x, alpha=1.0: functions.elu(b, x, alpha, 1.0, 1 / alpha),
    "TorchSoftplus": lambda b, x, threshold, beta=1.0: functions.softplus(b, x, beta, threshold),
    "Gelu": lambda b, x, approximate=b"none": functions.gelu(b, x, approximate.decode()),
    "Swish": lambda b, x, alpha=1.0: b.scale(b.map("silu", b.scale(x, alpha)), 1 / alpha),
    "Mish": functions.mish,
    "HardSigmoid": lambda b, x, alpha=0.2, beta=0.5: functions.hard_sigmoid(b, x, alpha, beta),
    "HardSwish": functions.hard_swish,
    "Pad": _pad,
    "Softmax": lambda b, x, axis=-1: functions.softmax(b, x, axis),
    "Clip": lambda b, x, min=None, max=None: b.clip(x, min, max),
    "Max": Builder.maximum,
    "Min": Builder.minimum,
    "TopK": _top,
    "ReduceSum": partial(_reduction, Builder.total),
    "ReduceMean": partial(_reduction, partial(Builder.total, mean=True)),
    "ReduceL1": partial(_reduction, partial(functions.norm, p=1.0)),
    "ReduceL2": partial(_reduction, partial(functions.norm, p=2.0)),
    "ReduceProd": partial(_reduction, Builder.product),
    "ReduceMin": partial(_reduction, partial(Builder.extreme, largest=False)),
    "ReduceMax": partial(_reduction, partial(Builder.extreme, largest=True)),
    "Dropout": _dropout,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
}
