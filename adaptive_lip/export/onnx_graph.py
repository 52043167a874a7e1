"""A `Portable` as an ONNX graph that stays in float64 under onnxruntime.

torch's own exporter writes Python numbers as float32 and has no loop over chunks of a batch. So
torch.fx lists the module's operations, and each is written here with float64 operators.
"""

from collections.abc import Callable
from copy import copy
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, checker, helper, numpy_helper
from torch import Tensor, fx

from ..arrays import Array
from ..errors import InputError
from .torch_module import Portable

_OPSET, _IR = 18, 8
_LARGEST = 2e9  # bytes; protobuf's limit
_BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "div": "Div"}
_BINARY |= {"maximum": "Max", "minimum": "Min", "and": "And", "gt": "Greater", "lt": "Less"}
_BINARY |= {"le": "LessOrEqual", "ge": "GreaterOrEqual"}
_UNARY = {name.lower(): name for name in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Tanh")}
_UNARY |= {"detach": "Identity"}


def serialized(module: Portable, metadata: dict[str, str]) -> bytes:
    """A model with the input "x" of shape (n, D), and the output "y"."""
    width, names = len(module.domain.names), count()
    body, top = _Graph(names), _Graph(names)
    values = body.node("Identity", _translate(module, body, "chunk"))
    if sum(len(constant.raw_data) for constant in body.constants) > _LARGEST:
        raise InputError("This model is over the 2 GB that an ONNX file holds. Use to_torch().")
    step = body.graph(_declared("chunk", ["rows", width]), _declared(values, ["rows", "outputs"]))

    # The batch is padded to whole chunks, at least one, and is evaluated a chunk at a time.
    n = top.node("Shape", "x", end=1)
    some = top.node("Max", n, [1])
    chunks = top.node("Div", top.node("Add", some, [module.rows - 1]), [module.rows])
    rows = top.node("Div", top.node("Add", some, top.node("Sub", chunks, [1])), chunks)
    spare = top.node("Sub", top.node("Mul", chunks, rows), n)
    filler = top.node("Expand", module.domain.low[None], top.node("Concat", spare, [1], axis=0))
    shape = top.node("Concat", chunks, rows, [width], axis=0)
    stacked = top.node("Reshape", top.node("Concat", "x", filler, axis=0), shape)
    y = top.node("Scan", stacked, body=step, num_scan_inputs=1)
    y = top.node("Slice", top.node("Reshape", y, [-1, *module.shape]), [0], n, [0])
    top.nodes.append(helper.make_node("Identity", [y], ["y"], "y"))

    model = helper.make_model(
        top.graph(_declared("x", ["n", width]), _declared("y", ["n", *module.shape])),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR,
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

    def __init__(self, names: "count[int]") -> None:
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


class _Operations:
    """torch's operations by name. `example` is the first operand's value on a trial run."""

    example: Tensor

    def __init__(self, graph: _Graph) -> None:
        self.node = graph.node

    def named(self, name: str) -> Callable[..., str]:
        if name in _BINARY:
            return partial(self._binary, _BINARY[name])
        if name in _UNARY:
            return partial(self.node, _UNARY[name])
        if not hasattr(self, name):
            raise InputError(f"The model uses torch's {name!r}, which cannot go to ONNX here.")
        return getattr(self, name)

    def _binary(self, operator: str, *operands: Any) -> str:
        first, second = map(_real, operands)
        if operator in ("Add", "Sub", "Mul", "Div"):
            first, second = self._hidden(first, second), self._hidden(second, first)
        return self.node(operator, first, second)

    def _hidden(self, operand: Any, other: Any) -> Any:
        """onnxruntime's optimiser reads a lone constant as a float32, unless it is expanded."""
        if isinstance(operand, str) or np.size(operand) > 1:
            return operand
        with np.errstate(over="ignore"):
            exact = np.float32(operand) == operand
        return operand if exact else self.node("Expand", operand, self.node("Shape", other))

    def matmul(self, first: Any, second: Any) -> str:
        return self.node("Gemm", first, second)

    def addmm(self, offset: Any, first: Any, second: Any) -> str:
        return self._binary("Add", self.matmul(first, second), offset)

    def where(self, condition: Any, first: Any, second: Any) -> str:
        return self.node("Where", condition, _real(first), _real(second))

    def clamp(self, x: str, min: Any = None, max: Any = None) -> str:
        x = x if min is None else self._binary("Max", x, min)
        return x if max is None else self._binary("Min", x, max)

    def log1p(self, x: str) -> str:
        """Kahan's form, which undoes the rounding of 1 + x."""
        rounded = self.node("Add", x, 1.0)
        ratio = self.node("Div", x, self.node("Sub", rounded, 1.0))
        mended = self.node("Mul", self.node("Log", rounded), ratio)
        return self.node("Where", self.node("Equal", rounded, 1.0), x, mended)

    def isinf(self, x: str) -> str:
        return self.node("IsInf", x)

    def isfinite(self, x: str) -> str:
        return self.node("Less", self.node("Abs", x), np.inf)

    def zeros_like(self, x: str) -> str:
        return self.node("Expand", 0.0, self.node("Shape", x))

    def ones_like(self, x: str) -> str:
        return self.node("Expand", 1.0, self.node("Shape", x))

    def sum(self, x: str, dim: int, keepdim: bool = False) -> str:
        return self.node("ReduceSum", x, [dim], keepdims=int(keepdim))

    def prod(self, x: str, dim: int) -> str:
        factors = (self.node("Gather", x, j, axis=dim) for j in range(self.example.shape[dim]))
        return reduce(partial(self.node, "Mul"), factors)

    def argmin(self, x: str, dim: int) -> str:
        return self.node("ArgMin", x, axis=dim, keepdims=0)

    def cdist(self, x: str, sites: Array, p: float, compute_mode: str) -> str:
        if p != 2:
            raise InputError(f"The model uses cdist with p={p}, which cannot go to ONNX here.")
        steps = self._binary("Sub", self.node("Unsqueeze", x, [1]), sites)
        return self.node("Sqrt", self.sum(self.node("Mul", steps, steps), 2))

    def cat(self, parts: list[Any], dim: int) -> str:
        return self.node("Concat", *parts, axis=dim)

    def stack(self, parts: list[Any], dim: int) -> str:
        return self.cat([self.node("Unsqueeze", part, [dim]) for part in parts], dim)

    def index_select(self, x: str, dim: int, index: Any) -> str:
        return self.node("Gather", x, index, axis=dim)

    def take(self, table: Array, index: str) -> str:
        return self.node("Gather", table.ravel(), index)

    def T(self, x: str) -> str:
        return self.node("Transpose", x, perm=[1, 0])

    def getitem(self, x: str, key: Any) -> str:
        axis = 0
        for item in key if isinstance(key, tuple) else (key,):
            if item is None:
                x = self.node("Unsqueeze", x, [axis])
            elif isinstance(item, int):
                x = self.node("Gather", x, item, axis=axis)
            elif item != slice(None):
                stop = np.iinfo(np.int64).max if item.stop is None else item.stop
                x = self.node("Slice", x, [item.start or 0], [stop], [axis], [item.step or 1])
            axis += not isinstance(item, int)
        return x


class _Tracer(fx.Tracer):
    traced_func_name = "flat"


@torch.no_grad()
def _translate(module: Portable, graph: _Graph, given: str) -> str:
    """Writes `module.flat` of the value `given` into the graph, and returns the result's name."""
    root = copy(module)  # tracing adds its constants to the module
    try:
        traced = _Tracer().trace(root)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise InputError(f"The model cannot be traced for ONNX: {error}") from error
    trial = fx.Interpreter(root, garbage_collect_values=False, graph=traced)
    trial.run(torch.tensor(module.domain.low[None]))
    operations, values = _Operations(graph), dict[fx.Node, Any]()
    for node in traced.nodes:
        args, kwargs = (fx.map_arg(given, values.get) for given in (node.args, node.kwargs))
        if node.op == "placeholder":
            values[node] = given
        elif node.op == "get_attr":
            values[node] = trial.env[node].numpy()
        elif node.op != "output":
            name = getattr(node.target, "__name__", node.target)
            name, args = (args[1], args[:1]) if name == "getattr" else (name.strip("_"), args)
            operations.example = trial.env[node.all_input_nodes[0]]
            values[node] = operations.named(name)(*args, **kwargs)
    return args[0]


def _real(operand: Any) -> Any:
    """A Python number as a float64."""
    return float(operand) if isinstance(operand, int) else operand


def _declared(name: str, shape: list[Any]) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
