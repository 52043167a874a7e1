"""The operations that a program may hold, and running one in torch."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import torch
from torch import Tensor

from ..arrays import Array, Plain

# These mean what they do in torch, broadcasting included. `detach` only stops gradients.
ELEMENTWISE = (
    *("add", "sub", "mul", "div", "pow", "maximum", "minimum", "where", "zeros_like", "detach"),
    *("abs", "neg", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos"),
    *("erf", "floor"),
    *("eq", "lt", "le", "gt", "ge", "logical_and", "logical_or"),
)
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*ELEMENTWISE, "sum", "amax", "argmin", "reshape")},
    "matmul": torch.mm,
    "transpose": torch.t,
    "cat": lambda *parts, dim: torch.cat(parts, dim),
    "gather": lambda x, index, dim: x[(slice(None),) * dim + (index,)],  # as numpy.take
    "long": Tensor.long,
    "lowest": lambda values, *tree: values.min(-1).indices,  # see `tracing.lowest`
    "shortcut": lambda condition, quick, full: full,  # see `tracing.shortcut`
    "either": lambda compiled, full: full,  # see `sparse_sum`, as for the next
    "row": lambda table, index: table[0],
}
_LARGEST_VALUE = 250_000  # floats (2 MB), so that a chunk's working values stay in the cache


@dataclass(frozen=True)
class Operation:
    """`result = kind(*operands, **attributes)`. In its `shape`, −1 is the number of points."""

    result: str
    kind: str
    operands: list[str]
    attributes: Plain
    shape: list[int]


@dataclass(frozen=True, eq=False)
class Program:
    """From the value "x", of shape (b, `width`), to its last operation's result, of shape (b, m).

    An operand names "x", a constant or an earlier result. Each point is computed by itself. Where
    a `where` has one condition for each point, compiled code works out only the side that it takes.
    """

    width: int
    constants: dict[str, Array]
    operations: list[Operation]

    def __post_init__(self) -> None:
        self.dense  # noqa: B018  torch's compiler cannot trace the first use of a cached property

    def __call__(self, x: Tensor, constants: Mapping[str, Tensor] | None = None) -> Tensor:
        """Run it in torch. `constants` may be tensors that the caller keeps on x's device."""
        constants = constants or {name: torch.as_tensor(c) for name, c in self.constants.items()}
        values = {"x": x, **constants}
        last_use = {name: step for step in self.dense for name in step.operands}
        for step in self.dense:
            operands = [values[name] for name in step.operands]
            for name in step.operands:
                if last_use[name] is step:
                    values.pop(name, None)
            values[step.result] = OPERATIONS[step.kind](*operands, **step.attributes)
        return values[step.result]

    def at(self, X: Array) -> Array:
        """Run it on an array of any length."""
        return torch.cat(list(map(self, torch.tensor(X).split(self.rows)))).numpy()

    @cached_property
    def dense(self) -> list[Operation]:
        """The operations that an array library needs: it takes no shortcut, and has no tree."""
        needed, steps = {self.operations[-1].result}, []
        for step in reversed(self.operations):
            if step.result not in needed:
                continue
            if step.kind == "lowest":
                step = replace(step, operands=step.operands[:1])
            elif step.kind in ("shortcut", "either"):
                step = Operation(
                    step.result, "reshape", step.operands[-1:], {"shape": step.shape}, step.shape
                )
            steps.append(step)
            needed.update(step.operands)
        return steps[::-1]

    def apart(self) -> tuple[dict[str, "Program"], "Program"]:
        """The program of each `lowest`, by name; and the rest, which takes those as constants."""
        needed = {step.result for step in self.dense}
        searches = {
            step.result: replace(self, operations=self.operations[:end])
            for end, step in enumerate(self.operations, 1)
            if step.kind == "lowest" and step.result in needed
        }
        rest = [step for step in self.operations if step.kind != "lowest"]
        return searches, replace(self, operations=rest)

    @property
    def rows(self) -> int:
        """How many points to evaluate together."""
        return max(1, _LARGEST_VALUE // max(abs(prod(step.shape)) for step in self.dense))

    @property
    def work(self) -> int:
        """How many numbers an array library works out for one point."""
        return sum(abs(prod(step.shape)) for step in self.dense)

    def state(self) -> Plain:
        return asdict(self)

    @classmethod
    def restore(cls, state: Plain) -> Self:
        operations = [Operation(**step) for step in state["operations"]]
        return cls(state["width"], state["constants"], operations)
