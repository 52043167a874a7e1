"""A program as an ONNX graph that stays in float64 under onnxruntime.

torch's own exporter writes Python numbers as float32 and has no loop over chunks of a batch.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, checker, helper, numpy_helper

from ..arrays import Array
from ..errors import InputError
from ..program.base import Operation
from .torch_module import Portable

_OPSET, _IR_VERSION = 18, 8
_LARGEST = 2e9  # bytes; protobuf's limit
_ERF_FLAT, _ERF_TERMS = 6.0, 100  # erf is 1 past there, and so many terms reach it in float64
_ARITHMETIC = ("add", "sub", "mul", "div")
_SAME_NAME: tuple[str, ...] = (
    *_ARITHMETIC,
    "where",
    "abs",
    "neg",
    "sqrt",
    "exp",
    "log",
    "tanh",
    "transpose",
)
_SAME_NAME += ("floor", "sin", "pow")
_OPERATORS = {kind: kind.capitalize() for kind in _SAME_NAME}
_OPERATORS |= {"maximum": "Max", "minimum": "Min", "matmul": "Gemm", "detach": "Identity"}
_OPERATORS |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_OPERATORS |= {"eq": "Equal", "logical_and": "And", "logical_or": "Or"}


def serialized(module: Portable, metadata: dict[str, str]) -> bytes:
    """A model with the input "x" of shape (n, D), and the output "y"."""
    width, names = len(module.domain.names), count()
    body, top = _Graph(names), _Graph(names)
    values: dict[str, Any] = {"x": "chunk", **module.program.constants}
    for step in module.program.dense:
        values[step.result] = last = _write(body, step, [values[name] for name in step.operands])
    if sum(len(constant.raw_data) for constant in body.constants) > _LARGEST:
        raise InputError("This model is over the 2 GB that an ONNX file holds. Use to_torch().")
    chunk = body.graph(_declared("chunk", ["rows", width]), _declared(last, ["rows", "outputs"]))

    # The batch is padded to whole chunks, at least one, and is evaluated a chunk at a time.
    n = top.node("Shape", "x", end=1)
    some = top.node("Max", n, [1])
    chunks = top.node("Div", top.node("Add", some, [module.rows - 1]), [module.rows])
    rows = top.node("Div", top.node("Add", some, top.node("Sub", chunks, [1])), chunks)
    spare = top.node("Sub", top.node("Mul", chunks, rows), n)
    filler = top.node("Expand", module.domain.low[None], top.node("Concat", spare, [1], axis=0))
    shape = top.node("Concat", chunks, rows, [width], axis=0)
    stacked = top.node("Reshape", top.node("Concat", "x", filler, axis=0), shape)
    y = top.node("Scan", stacked, body=chunk, num_scan_inputs=1)
    y = top.node("Slice", top.node("Reshape", y, [-1, *module.shape]), [0], n, [0])
    top.nodes.append(helper.make_node("Identity", [y], ["y"], "y"))

    model = helper.make_model(
        top.graph(_declared("x", ["n", width]), _declared("y", ["n", *module.shape])),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="adaptive-lip",
    )
    helper.set_model_props(model, metadata)
    checker.check_model(model)
    return model.SerializeToString()


def evaluate(model: bytes, X: Array) -> Array:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": X})[0]


class _Graph:
    """Nodes and constants. An operand is the name of a value, or else a constant."""

    def __init__(self, names: Iterator[int]) -> None:
        self.names = names
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs, name = list(map(self.name, operands)), f"v{next(self.names)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def name(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        self.constants.append(numpy_helper.from_array(np.asarray(operand), f"c{next(self.names)}"))
        return self.constants[-1].name

    def graph(self, given: Any, returned: Any) -> Any:
        name = f"surrogate{next(self.names)}"
        return helper.make_graph(self.nodes, name, [given], [returned], self.constants)


def _write(graph: _Graph, step: Operation, operands: list[Any]) -> str:
    """Add the nodes for one operation, and return the name of their result."""
    node, x, dim = graph.node, operands[0], step.attributes.get("dim")
    if step.kind in (*_ARITHMETIC, "pow"):
        operands = [_exact(graph, *operands), _exact(graph, *operands[::-1])]
    match step.kind:
        case kind if kind in _OPERATORS:
            return node(_OPERATORS[kind], *operands)
        case "cat" | "gather":
            return node("Concat" if step.kind == "cat" else "Gather", *operands, axis=dim)
        case "sum" | "amax":
            return node("ReduceSum" if step.kind == "sum" else "ReduceMax", x, [dim], keepdims=0)
        case "argmin" | "lowest":
            return node("ArgMin", x, axis=step.attributes.get("dim", -1), keepdims=0)
        case "long":
            return node("Cast", x, to=TensorProto.INT64)
        case "cos":  # onnxruntime has this one, and the next three, in float32 or not at all
            return node("Sin", node("Add", x, _exact(graph, np.array(np.pi / 2), x)))
        case "sigmoid":
            return node("Div", 1.0, node("Add", node("Exp", node("Neg", x)), 1.0))
        case "expm1":  # 2·tanh(x/2)/(1 − tanh(x/2)) keeps its digits near 0
            half = node("Tanh", node("Mul", x, 0.5))
            near = node("Div", node("Add", half, half), node("Sub", 1.0, half))
            return node("Where", node("Less", x, 1.0), near, node("Sub", node("Exp", x), 1.0))
        case "erf":
            return _erf(graph, x)
        case "reshape":
            return node("Reshape", x, step.shape)
        case "zeros_like":
            return node("Expand", 0.0, node("Shape", x))
        case "log1p":  # Kahan's form, which undoes the rounding of 1 + x
            rounded = node("Add", x, 1.0)
            mended = node("Mul", node("Log", rounded), node("Div", x, node("Sub", rounded, 1.0)))
            return node("Where", node("Equal", rounded, 1.0), x, mended)
    raise InputError(f"The model uses torch's {step.kind!r}, which cannot go to ONNX here.")


def _erf(graph: _Graph, x: str) -> str:
    """2/√π · exp(−x²) · Σ 2ⁿx²ⁿ⁺¹/(2n + 1)!!, whose terms all have one sign."""
    node = graph.node
    x = node("Max", node("Min", x, _ERF_FLAT), -_ERF_FLAT)
    square = node("Mul", x, x)
    total = node("Expand", 1.0, node("Shape", x))
    for n in range(_ERF_TERMS, 0, -1):
        total = node("Add", node("Div", node("Mul", total, square), n + 0.5), 1.0)
    total = node("Mul", node("Mul", total, x), node("Exp", node("Neg", square)))
    return node("Mul", total, _exact(graph, np.array(2 / np.sqrt(np.pi)), x))


def _exact(graph: _Graph, operand: Any, other: Any) -> Any:
    """onnxruntime's optimiser reads a lone constant as a float32, unless it is expanded."""
    with np.errstate(over="ignore"):
        safe = isinstance(operand, str) or operand.size > 1 or np.float32(operand) == operand
    return operand if safe else graph.node("Expand", operand, graph.node("Shape", other))


def _declared(name: str, shape: list[Any]) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
