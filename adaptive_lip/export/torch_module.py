"""A result's program as a `torch.nn.Module`."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from ..arrays import Array, Shape
from ..compute import CPU
from ..domain import Domain
from ..errors import InputError
from ..program.base import Program
from ..program.lowering import lower
from ..program.native import Native


class Portable(torch.nn.Module):
    """Physical inputs (n, D) to outputs (n,) + the output's shape, in float64.

    It holds copies of all that it needs. Outside the domain it goes on, with no bound.

    Attributes:
        bound: max |f − module| over the domain; the largest of `bounds`, of the output's shape.
        kind, premise: "certified" or "estimated", and what that rests on.
        domain: the inputs' names and ranges.
        names: one for each flat output, if they have any.
        guarded: whether the guard is included.
        summary: what the function is, in a few words.
        goal: the study's goal as text, if it is about the surrogate.
        target: the limit on the error, or None if the goal is of another kind.
        met: whether `bounds` are within `target`, or else whether that other goal is reached.
        notes: what differs from the result that it came from, and whether it misses the target.
    """

    names: tuple[str, ...]
    bound: float
    bounds: Array
    kind: str
    premise: str
    guarded: bool
    summary: str
    goal: str
    target: Array | None
    met: bool
    notes: tuple[str, ...]

    def __init__(self, program: Program, domain: Domain, shape: Shape) -> None:
        super().__init__()
        self.program, self.domain, self.shape = program, deepcopy(domain), shape
        self.rows, (self._searches, self._rest) = program.rows, program.apart()
        self._compiled: dict[str, Native] = {}
        for name in sorted(
            {name for step in program.dense for name in step.operands} & {*program.constants}
        ):
            self.register_buffer(name, torch.from_numpy(program.constants[name]))

    def forward(self, X: Tensor) -> Tensor:
        if X.ndim != 2 or X.shape[1] != self.program.width:
            raise InputError(f"X must have shape (n, {self.program.width}); got {X.shape}.")
        # torch's own tracers would take the number of chunks for a constant.
        whole = torch.jit.is_tracing() or torch.compiler.is_compiling()
        constants, X = dict(self.named_buffers()), X.double()
        hidden = (
            whole or torch.func.debug_unwrap(X) is not X
        )  # as under vmap, it has no numbers to read
        if X.device != CPU or not self._searches or hidden:
            values = [
                self.program(chunk, constants) for chunk in ([X] if whole else X.split(self.rows))
            ]
        else:
            values = [
                self._rest(chunk, constants | self._lowest(chunk))
                for chunk in X.split(self._rest.rows)
            ]
        return torch.cat(values).reshape(-1, *self.shape)

    def _lowest(self, X: Tensor) -> dict[str, Tensor]:
        """The cones that the guard needs, by a compiled search, where torch would try them all."""
        self._compiled = self._compiled or {
            name: Native(lower(p)) for name, p in self._searches.items()
        }
        points = X.detach().numpy()
        return {
            name: torch.from_numpy(run(points)[0]).long() for name, run in self._compiled.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_compiled": {}}

    def extra_repr(self) -> str:
        return f"{self.domain}, {self.kind} error ≤ {self.bound:.9g}"
