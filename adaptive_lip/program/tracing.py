"""Recording a program, by running torch code on a stand-in for its input."""

from collections.abc import Callable
from functools import partial, partialmethod, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .base import ELEMENTWISE, OPERATIONS, Operation, Program

_TINY = 1e-300  # a floor under a square root, which keeps its gradient finite at 0


def trace(function: Callable[[Any], Any], width: int) -> Program:
    """The program of a function from (b, width) to (b, m), with copies of the tensors it uses."""
    program = Program(width, {}, [])
    x = Traced(program, "x", torch.zeros(0, width, dtype=torch.float64))
    try:
        _shaped(y := function(x), y.example)  # makes y the last result
    except (AttributeError, IndexError, RuntimeError, TypeError) as error:
        raise InputError(f"The model is not a fixed list of tensor operations: {error}") from error
    return program


class Traced:
    """Stands in for a tensor, and adds whatever is done with it to a program."""

    __array_ufunc__ = None  # so that a NumPy number leaves `number * traced` to this class

    def __init__(self, program: Program, name: str, example: Tensor) -> None:
        """`example` is its value on a batch of no points, which gives its shape and type."""
        self.program, self.name, self.example = program, name, example

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return _apply(function.__name__, *args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        return _record("transpose", self) if name == "T" else partial(self._method, name)

    def _method(self, name: str, *args: Any, **kwargs: Any) -> Any:
        result = _apply(name, self, *args, **kwargs)
        if name.endswith("_"):  # torch's mark of a method that works in place
            self.name = result.name
        return result

    def _reflected(self, name: str, other: Any) -> Any:
        return _apply(name, other, self)


for _name in "add sub mul truediv pow matmul and or neg eq ne lt le gt ge getitem bool".split():  # noqa: SIM905
    setattr(Traced, f"__{_name}__", partialmethod(Traced._method, _name))
    setattr(Traced, f"__r{_name}__", partialmethod(Traced._reflected, _name))


def _apply(name: str, *args: Any, **kwargs: Any) -> Any:
    name = name.strip("_")
    if name in _REWRITES:
        return _REWRITES[name](*args, **kwargs)
    if name not in ELEMENTWISE or kwargs:
        raise InputError(f"The model uses torch's {name!r} in a way that cannot be exported.")
    return _record(name, *args)


def _record(kind: str, *operands: Any, **attributes: Any) -> Traced:
    """Add one of the `OPERATIONS` to the program of its operands."""
    program = next(item.program for item in operands if isinstance(item, Traced))
    values = [item if isinstance(item, Traced) else _constant(program, item) for item in operands]
    if "dim" in attributes:
        attributes["dim"] %= values[0].example.ndim
    example = OPERATIONS[kind](*(value.example for value in values), **attributes)
    name, sizes = f"v{len(program.operations)}", [size or -1 for size in example.shape]
    program.operations.append(Operation(name, kind, [v.name for v in values], attributes, sizes))
    return Traced(program, name, example)


def _constant(program: Program, value: Tensor | float) -> Traced:
    array = value.numpy(force=True) if isinstance(value, Tensor) else float(value)
    program.constants[name := f"c{len(program.constants)}"] = np.array(array, order="C")
    return Traced(program, name, torch.from_numpy(program.constants[name]))


def _shaped(x: Traced, like: Tensor) -> Traced:
    return _record("reshape", x, shape=[size or -1 for size in like.shape])


def _index(x: Any, key: Any) -> Traced:
    """x[key], for whole numbers, slices and None."""
    key = key if isinstance(key, tuple) else (key,)
    like = x.example[key]
    for dim, item in enumerate(item for item in key if item is not None):
        if not isinstance(item, int | slice):
            raise InputError(f"The model indexes with {item!r:.40}, which cannot be exported.")
        if item != slice(None):
            x = x.index_select(dim, torch.arange(x.example.shape[dim])[item].reshape(-1))
    return _shaped(x, like)


def _reduce(kind: str, x: Traced, dim: int, keepdim: bool = False) -> Traced:
    result = _record(kind, x, dim=dim)
    return result.unsqueeze(dim) if keepdim else result


def _clamp(x: Any, min: Any = None, max: Any = None) -> Traced:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


def _pieces(x: Traced, count: int, dim: int) -> list[Any]:
    return [x.index_select(dim, part) for part in torch.arange(x.example.shape[dim]).chunk(count)]


def _distances(x: Any, sites: Tensor, p: float, compute_mode: str) -> Traced:
    steps = x.T[:, :, None] - sites.T[:, None]
    return (steps * steps).sum(0).clamp(min=_TINY).sqrt() if p == 2 else _apply(f"cdist, p={p}")


# torch's other functions, in terms of a program's few operations.
_REWRITES: dict[str, Callable[..., Any]] = {
    "getitem": _index,
    **{kind: partial(_reduce, kind) for kind in ("sum", "amax", "argmin")},
    "clamp": _clamp,
    "chunk": _pieces,
    "truediv": partial(_record, "div"),
    "and": partial(_record, "logical_and"),
    "or": partial(_record, "logical_or"),
    "matmul": partial(_record, "matmul"),
    "addmm": lambda offset, first, second: first @ second + offset,
    "isinf": lambda x: x.abs() == np.inf,
    "isfinite": lambda x: x.abs() < np.inf,
    "ones_like": lambda x: torch.zeros_like(x) + 1,
    "prod": lambda x, dim: reduce(torch.mul, _pieces(x, x.example.shape[dim], dim)).sum(dim),
    "unsqueeze": lambda x, dim: _shaped(x, x.example.unsqueeze(dim)),
    "cat": lambda parts, dim: _record("cat", *parts, dim=dim),
    "stack": lambda parts, dim: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "index_select": lambda x, dim, index: _record("gather", x, index, dim=dim),
    "take": lambda table, index: _record("gather", table.flatten(), index, dim=0),
    "cdist": _distances,
}
