"""From a program's tensor operations to scalar code for one point.

An operation is either *kept*, in a buffer that one loop fills, or worked out element by element
inside the loop that reads it. The operations that only one side of a branch needs go inside it.
"""

from collections import defaultdict
from dataclasses import replace
from math import inf, prod
from os.path import commonprefix
from typing import Any

from .base import ELEMENTWISE, Operation, Program
from .scalar import KEEP_TYPE, LOGIC, TESTS, Buffer, Code, Scalar

_Place = tuple[tuple[str, int], ...]  # the branches around a statement: each a `where` and a side
_ALWAYS_KEPT = ("matmul", "cat", "lowest")
_MOVES = ("reshape", "transpose", "gather", "row", "cat", "sum", "amax")  # which keep the type
_DEEPEST = 40  # operations that are worked out one inside another, for Python's recursion limit


def lower(program: Program, check: Program | None = None) -> Code:
    """The code of a program. Its status is the one output of `check`, or else 0."""
    code = Code(program.width, program.operations[-1].shape[1])
    code.store(code.status, 0, 0)
    if check is not None:
        _Lowering(code, check).write(code.status)
    _Lowering(code, program).write(code.y)
    return code.prune()


class _Lowering:
    def __init__(self, code: Code, program: Program) -> None:
        self.code = code
        self.steps: dict[str, Operation] = {}
        for step in program.operations:
            if step.kind == "shortcut":
                step = replace(step, kind="where")
            elif step.kind == "either":
                step = replace(step, kind="reshape", operands=step.operands[:1])
            self.steps[step.result] = step
        self.last = program.operations[-1].result
        self.buffers = {"x": code.x} | {k: code.table(c) for k, c in program.constants.items()}
        self.types = {name: buffer.type for name, buffer in self.buffers.items()}
        self.shapes = {"x": (1, program.width)} | {k: c.shape for k, c in program.constants.items()}
        for name, step in self.steps.items():
            self.shapes[name], self.types[name] = tuple(map(abs, step.shape)), self._type(step)
        self.kept: dict[_Place, list[Operation]] = defaultdict(list)  # each in reverse order
        self.branches: set[str] = set()
        self._plan()

    def write(self, out: Buffer) -> None:
        self._run(())
        self._fill(out, self.last)

    def _type(self, step: Operation) -> type:
        if step.kind in (*TESTS, *LOGIC, "argmin", "lowest", "long"):
            return int
        terms = step.operands[:1] if step.kind in ("gather", "row") else step.operands
        whole = all(self.types[name] is int for name in terms)
        return int if whole and step.kind in KEEP_TYPE + _MOVES else float

    def _size(self, name: str) -> int:
        return prod(self.shapes[name])

    def _plan(self) -> None:
        """Decide, from the last operation back, which are kept and in which branch."""
        # For each value, its readers: where each stands, its loop, and how deep it is in that loop.
        readers: dict[str, list[tuple[_Place, Any, int]]] = {self.last: [((), "y", 0)]}
        reread: set[str] = set()  # values that a loop would work out more than once
        searched: set[str] = set()  # values over a tree, of which a search reads only a few
        for name, step in reversed(self.steps.items()):
            if name not in readers:
                continue
            places, loops, depths = zip(*readers[name], strict=True)
            place: Any = commonprefix(places)  # which takes any sequences
            loop, depth = loops[0], max(depths) + 1
            sparse = name in searched and step.kind not in _ALWAYS_KEPT
            if step.kind == "where" and self._size(step.operands[0]) == 1 and not sparse:
                self.branches.add(name)
            shared = len(set(loops)) > 1 or name in reread or depth > _DEEPEST
            if name in self.branches or step.kind in _ALWAYS_KEPT or (shared and not sparse):
                self.kept[place].append(step)
                loop, depth = name, 0
            for i, operand in enumerate(step.operands):
                side = ((name, i),) if name in self.branches and i else ()
                own = (name, i) if side or step.kind in ("cat", "matmul") else loop
                readers.setdefault(operand, []).append((place + side, own, depth))
                along = self.shapes[operand][-1:]
                follows = sparse and along == self.shapes[name][-1:]
                if (step.kind == "lowest" and i < 3) or (follows and not self._reads_buffer(step)):
                    searched.update([operand] * (along != (1,)))
                if sparse or self._rereads(step, operand):
                    reread.add(operand)

    def _rereads(self, step: Operation, operand: str) -> bool:
        if step.kind == "reshape":
            return self._reads_buffer(step)
        if step.kind == "matmul":
            return operand == step.operands[1] and self.shapes[step.result][0] > 1
        return step.kind != "cat" and self._size(operand) < self._size(step.result)

    def _reads_buffer(self, step: Operation) -> bool:
        """Whether it is a reshape that does more than add and drop axes of size 1."""
        before, after = (self.shapes[name] for name in (step.operands[0], step.result))
        return step.kind == "reshape" and [n for n in before if n > 1] != [
            n for n in after if n > 1
        ]

    def _run(self, place: _Place) -> None:
        """Fill the buffers that belong to one branch."""
        code = self.code
        for step in reversed(self.kept[place]):
            name = step.result
            out = code.memory(self.types[name], self._size(name))
            if name in self.branches:
                test = self._at(step.operands[0], (0,) * len(step.shape))
                for side, block in (1, ("if", test)), (2, ("else",)):
                    with code.block(*block):
                        self._run((*place, (name, side)))
                        self._fill(out, step.operands[side], self.shapes[name])
            elif step.kind in _ALWAYS_KEPT:
                getattr(self, f"_{step.kind}")(step, out)
            else:
                self._fill(out, name)
            self.buffers[name] = out

    def _fill(self, out: Buffer, name: str, shape: tuple[int, ...] | None = None) -> None:
        shape = shape or self.shapes[name]
        for index in self.code.each(*shape):
            self.code.store(out, self.code.offset(index, shape), self._at(name, index))

    def _at(self, name: str, index: tuple[Scalar, ...]) -> Any:
        """One element of a value, which is broadcast to the shape that the index runs over."""
        code, shape = self.code, self.shapes[name]
        own = zip(index[len(index) - len(shape) :], shape, strict=True)
        index = tuple(0 if size == 1 else i for i, size in own)
        if (known := code.recall(key := (self, name, index))) is not None:
            return known
        if name in self.buffers:
            return code.remember(key, code.load(self.buffers[name], code.offset(index, shape)))
        return code.remember(key, self._element(self.steps[name], index))

    def _element(self, step: Operation, index: tuple[Scalar, ...]) -> Any:
        code, kind, first = self.code, step.kind, step.operands[0]
        dim, shape = step.attributes.get("dim", 0), self.shapes[step.result]
        match kind:
            case "zeros_like":
                return 0.0
            case "sigmoid":
                decay = code.apply("exp", code.apply("neg", self._at(first, index)))
                return code.apply("div", 1.0, code.apply("add", 1.0, decay))
            case "long":
                return code.cast(self._at(first, index), int)
            case "transpose":
                return self._at(first, index[::-1])
            case "reshape" if self._reads_buffer(step):
                return code.load(self.buffers[first], code.offset(index, shape))
            case "reshape":
                moving = (i for i, size in zip(index, shape, strict=True) if size > 1)
                return self._at(
                    first, tuple(next(moving) if n > 1 else 0 for n in self.shapes[first])
                )
            case "gather":
                end = dim + len(self.shapes[step.operands[1]])
                picked = self._at(step.operands[1], index[dim:end])
                return self._at(first, (*index[:dim], picked, *index[end:]))
            case "row":
                return self._at(first, (self._at(step.operands[1], (0, 0)), *index))
            case "sum" | "amax" | "argmin":
                return self._reduced(step, index)
        assert kind in ELEMENTWISE
        return code.apply(kind, *(self._at(name, index) for name in step.operands))

    def _reduced(self, step: Operation, index: tuple[Scalar, ...]) -> Any:
        code, kind, (name,), dim = self.code, step.kind, step.operands, step.attributes["dim"]
        total, best = code.memory(self.types[step.result]), code.memory(float)
        code.store(total, 0, -inf if kind == "amax" and total.type is float else 0)
        code.store(best, 0, inf)
        for (i,) in code.each(self.shapes[name][dim]):
            value = self._at(name, (*index[:dim], i, *index[dim:]))
            if kind == "argmin":
                self._keep_least(best, total, value, i)
            else:
                joined = code.apply("add" if kind == "sum" else "maximum", code.load(total), value)
                code.store(total, 0, joined)
        return code.load(total)

    def _keep_least(self, least: Buffer, which: Buffer, value: Scalar, item: Scalar) -> None:
        code = self.code
        lower = code.apply("lt", value, code.load(least))
        for buffer, new in (least, value), (which, item):
            code.store(buffer, 0, code.apply("where", lower, new, code.load(buffer)))

    def _matmul(self, step: Operation, out: Buffer) -> None:
        code, (left, right), shape = self.code, step.operands, self.shapes[step.result]
        for (place,) in code.each(out.size):
            code.store(out, place, 0.0)
        for i, k in code.each(*self.shapes[left]):
            factor = self._at(left, (i, k))
            for (j,) in code.each(shape[1]):
                term = code.apply("mul", factor, self._at(right, (k, j)))
                place = code.offset((i, j), shape)
                code.store(out, place, code.apply("add", code.load(out, place), term))

    def _cat(self, step: Operation, out: Buffer) -> None:
        code, dim, start = self.code, step.attributes["dim"], 0
        for name in step.operands:
            for index in code.each(*self.shapes[name]):
                moved = (*index[:dim], code.apply("add", index[dim], start), *index[dim + 1 :])
                code.store(out, code.offset(moved, self.shapes[step.result]), self._at(name, index))
            start += self.shapes[name][dim]

    def _lowest(self, step: Operation, out: Buffer) -> None:
        """Depth first, the nearer child first, past each node whose floor cannot beat the best."""
        code, (values, floors, order, rows, *enough) = self.code, step.operands
        nodes, apply = self.shapes[rows][0], self.code.apply
        waiting, under = (code.memory(holds, nodes.bit_length() + 1) for holds in (int, float))
        height, which, least = code.memory(int), code.memory(int), code.memory(float)
        with code.block("for", 0, out.size) as column:
            limit = self._at(enough[0], (0, column)) if enough else inf
            for buffer, start in (
                (waiting, 1),
                (under, -inf),
                (height, 1),
                (which, 0),
                (least, limit),
            ):
                code.store(buffer, 0, start)
            with code.block("while", height):
                code.store(height, 0, top := apply("sub", code.load(height), 1))
                node = code.load(waiting, top)
                with code.block("if", apply("lt", code.load(under, top), code.load(least))):
                    with code.block("if", apply("ge", node, nodes // 2)):
                        ends = [self._at(rows, (node, side)) for side in (0, 1)]
                        with code.block("for", *ends) as i:
                            self._keep_least(least, which, self._at(values, (0, column, i)), i)
                        if enough:
                            found = apply("lt", code.load(least), limit)
                            code.store(height, 0, apply("where", found, 0, top))
                    with code.block("else"):
                        children = [left := apply("mul", node, 2), apply("add", left, 1)]
                        lows = [self._at(floors, (0, column, child)) for child in children]
                        orders = (
                            (
                                first := apply(
                                    "lt", *(self._at(order, (0, 0, child)) for child in children)
                                )
                            ),
                            apply("sub", 1, first),
                        )
                        for child, low, later in zip(children, lows, orders, strict=True):
                            code.store(waiting, slot := apply("add", top, later), child)
                            code.store(under, slot, low)
                        code.store(height, 0, apply("add", top, 2))
            code.store(out, column, code.load(which))
