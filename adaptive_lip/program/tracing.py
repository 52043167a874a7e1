"""Recording a program, by running torch code on a stand-in for its input."""

from collections.abc import Callable, Sequence
from functools import partial, partialmethod, reduce
from hashlib import blake2b
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..errors import InputError
from .base import ELEMENTWISE, OPERATIONS, Operation, Program

_TINY = 1e-300  # a floor under a square root, which keeps its gradient finite at 0


def trace(function: Callable[[Any], Any], width: int) -> Program:
    """The program of a function from (b, width) to (b, m), with copies of the tensors it uses."""
    record = _Record({}, [])
    x = Traced(record, "x", torch.zeros(0, width, dtype=torch.float64))
    try:
        _shaped(y := function(x), y.example)  # makes y the last result
    except InputError:
        raise
    except (
        AssertionError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"The model is not a fixed list of tensor operations: {error}") from error
    return Program(width, *record)


def inlined(program: Program, x: Any) -> Any:
    """A program's result at x, which may be a tensor or a value that is being traced."""
    if not isinstance(x, Traced):
        return program(x)
    values = {"x": x} | {name: _constant(x.record, c) for name, c in program.constants.items()}
    for step in program.operations:
        operands = [values[name] for name in step.operands]
        values[step.result] = recorded(step.kind, *operands, **step.attributes)
    return values[step.result]


def selected(key: Any, cuts: Array, values: Sequence[Any]) -> Any:
    """values[i] where a key (b, 1) is past i rising cuts. Compiled code works out no other."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    lower = selected(key, cuts[: half - 1], values[:half])
    return torch.where(key < cuts[half - 1], lower, selected(key, cuts[half:], values[half:]))


def lowest(values: Any, floors: Any, order: Any, rows: Tensor, enough: Any = None) -> Any:
    """The argmin of `values` (b, c, n) along its last axis, which compiled code finds by a search.

    Args:
        floors: shape (b, c, nodes); no more than the least of the values under each node of a
            complete binary tree. The root is node 1, and node i has the children 2i and 2i + 1.
        order: shape (b, 1, nodes); of two children, that with the lesser is searched first.
        rows: shape (nodes, 2); where each node's values start and stop.
        enough: shape (b, c). Any value under it will do; and if there is none, any at all.
    """
    return recorded("lowest", values, floors, order, rows, *([] if enough is None else [enough]))


def shortcut(condition: Any, quick: Any, full: Any) -> Any:
    """`full`, which equals `quick` where a condition (b, 1) holds. Compiled code then skips it."""
    return recorded("shortcut", condition, quick, full)


def leaf_of(u: Any, axis: Array, cut: Array, child: Array, depth: int) -> Any:
    """Shape (b, 1): the leaf of a k-d tree that holds each point.

    A point goes from node i to child[i], or to the node after that if u[axis[i]] > cut[i]. A leaf
    is its own child, and has an infinite cut.
    """
    axes, node = torch.arange(getattr(u, "example", u).shape[1]), torch.zeros_like(u[:, :1]).long()
    tables = torch.tensor(axis), torch.tensor(cut), torch.tensor(child)
    for _ in range(depth):
        along, at, first = (table.take(node) for table in tables)
        node = (
            first + (torch.where(along == axes, u.detach(), 0.0).sum(1, keepdim=True) > at).long()
        )
    return node


class _Record(NamedTuple):
    """A program so far."""

    constants: dict[str, Array]
    operations: list[Operation]


class Traced:
    """Stands in for a tensor, and adds whatever is done with it to a program."""

    __array_ufunc__ = None  # so that a NumPy number leaves `number * traced` to this class

    def __init__(self, record: _Record, name: str, example: Tensor) -> None:
        """`example` is its value on a batch of no points, which gives its shape and type."""
        self.record, self.name, self.example = record, name, example

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return _apply(function.__name__, *args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        return recorded("transpose", self) if name == "T" else partial(self._method, name)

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
    return recorded(name, *args)


def recorded(kind: str, *operands: Any, **attributes: Any) -> Traced:
    """Add one of the `OPERATIONS` to the program of its operands."""
    record = next(item.record for item in operands if isinstance(item, Traced))
    values = [item if isinstance(item, Traced) else _constant(record, item) for item in operands]
    if "dim" in attributes:
        attributes["dim"] %= values[0].example.ndim
    example = OPERATIONS[kind](*(value.example for value in values), **attributes)
    name, sizes = f"v{len(record.operations)}", [size or -1 for size in example.shape]
    record.operations.append(Operation(name, kind, [v.name for v in values], attributes, sizes))
    return Traced(record, name, example)


def _constant(record: _Record, value: Tensor | Array | float) -> Traced:
    """It is named after its contents, so that a table which is used twice is kept once."""
    given = value.numpy(force=True) if isinstance(value, Tensor) else value
    array = np.array(given if isinstance(given, np.ndarray) else float(given), order="C")
    digest = blake2b(f"{array.dtype}{array.shape}".encode() + array.tobytes(), digest_size=12)
    kept = record.constants.setdefault(name := f"c{digest.hexdigest()}", array)
    return Traced(record, name, torch.from_numpy(kept))


def _shaped(x: Traced, like: Tensor) -> Traced:
    return recorded("reshape", x, shape=[size or -1 for size in like.shape])


def _reshape(x: Traced, *shape: Any) -> Traced:
    """x.reshape(−1, ...), which keeps each point's numbers together."""
    shape = tuple(shape[0]) if isinstance(shape[0], Sequence) else shape
    if len(x.example) or shape[0] != -1 or prod(shape[1:]) != prod(x.example.shape[1:]):
        raise InputError(f"The model's reshape to {shape} mixes points, and cannot be exported.")
    return recorded("reshape", x, shape=list(shape))


def _index(x: Any, key: Any) -> Traced:
    """x[key], for whole numbers, slices and None."""
    key = key if isinstance(key, tuple) else (key,)
    like = x.example[key]
    for dim, item in enumerate(item for item in key if item is not None):
        if not isinstance(item, Integral | slice):
            raise InputError(f"The model indexes with {item!r:.40}, which cannot be exported.")
        if item != slice(None):
            x = x.index_select(dim, torch.arange(x.example.shape[dim])[item].reshape(-1))
    return _shaped(x, like)


def _reduce(kind: str, x: Traced, dim: int, keepdim: bool = False) -> Traced:
    result = recorded(kind, x, dim=dim)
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
    "truediv": partial(recorded, "div"),
    "and": partial(recorded, "logical_and"),
    "or": partial(recorded, "logical_or"),
    **{kind: partial(recorded, kind) for kind in ("matmul", "long")},
    "addmm": lambda offset, first, second: first @ second + offset,
    "isinf": lambda x: x.abs() == np.inf,
    "isfinite": lambda x: x.abs() < np.inf,
    "ones_like": lambda x: torch.zeros_like(x) + 1,
    "prod": lambda x, dim: reduce(torch.mul, _pieces(x, x.example.shape[dim], dim)).sum(dim),
    "unsqueeze": lambda x, dim: _shaped(x, x.example.unsqueeze(dim)),
    "cat": lambda parts, dim: recorded("cat", *parts, dim=dim),
    "stack": lambda parts, dim: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "index_select": lambda x, dim, index: recorded("gather", x, index, dim=dim),
    "take": lambda table, index: recorded("gather", table.flatten(), index, dim=0),
    "reshape": _reshape,
    "square": lambda x: x * x,
    "cdist": _distances,
}
