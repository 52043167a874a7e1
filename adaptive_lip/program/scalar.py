"""Code for one point, in numbers, loops and branches: the form that C and LLVM are printed from."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

TESTS = ("eq", "lt", "le", "gt", "ge")  # each gives the int 0 or 1
LOGIC = ("logical_and", "logical_or")
KEEP_TYPE = ("add", "sub", "mul", "neg", "maximum", "minimum", "where", "detach")  # ints give ints
_FOLDED = {kind: getattr(operator, kind) for kind in ("add", "sub", "mul", "neg", *TESTS)}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}  # as the second operand, these change nothing
_SHORT, _COPIES = 4, 16  # loops so short are unrolled, until a statement has so many copies


class Variable(NamedTuple):
    """A number that is assigned once. Its type is int or float."""

    name: str
    type: type


Scalar = Variable | float | int


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array: a table if it has `data`, and otherwise an argument or working memory."""

    name: str
    type: type
    size: int
    data: np.ndarray | None = None


class Statement(NamedTuple):
    """`result = kind(*operands)`, where the kind is an elementwise operation or one of these.

    - "load" (buffer, index), "store" (buffer, index, value), and the casts "long" and "float".
    - "for" (start, stop), whose result counts; "if" (condition) and "else"; and "while" (buffer),
      which repeats while the buffer's one int is above 0. An "end" closes each.
    """

    kind: str
    result: Variable | None
    operands: tuple[Any, ...]


def type_of(value: Scalar) -> type:
    return value.type if isinstance(value, Variable) else type(value)


class Code:
    """A function that reads the buffer `x`, writes `y`, and returns the int in `status`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.x, self.y = Buffer("x", float, inputs), Buffer("y", float, outputs)
        self.status = Buffer("status", int, 1)
        self.statements: list[Statement] = []
        self.names = count()
        self._copies = 1
        self._spare: dict[tuple[type, int], list[Buffer]] = defaultdict(list)
        self._held: list[list[Buffer]] = [[]]  # by each open block
        self._known: list[dict[Any, Any]] = [{}]  # likewise

    @property
    def buffers(self) -> list[Buffer]:
        """The tables and the working memory that the statements use, `status` included."""
        used = (s.operands[0] for s in self.statements if s.kind in ("load", "store"))
        return [b for b in dict.fromkeys([self.status, *used]) if b not in (self.x, self.y)]

    def apply(self, kind: str, *operands: Scalar) -> Any:
        """The result of an elementwise operation, worked out now if that is possible."""
        test = operands[:1] if kind == "where" else ()
        terms = operands[len(test) :]
        whole = all(type_of(term) is int for term in terms) and kind in KEEP_TYPE + TESTS + LOGIC
        terms = terms if whole else tuple(self.cast(term, float) for term in terms)
        gives = int if whole or kind in TESTS else float
        if test and not isinstance(test[0], Variable):
            return terms[0] if test[0] else terms[1]
        if kind in _FOLDED and not any(isinstance(term, Variable) for term in terms):
            return gives(_FOLDED[kind](*terms))
        if kind in _NEUTRAL and terms[1] == _NEUTRAL[kind]:
            return terms[0]
        if kind in ("add", "mul") and terms[0] == _NEUTRAL[kind]:
            return terms[1]
        return self.assign(kind, gives, *test, *terms)

    def cast(self, value: Scalar, to: type) -> Any:
        if not isinstance(value, Variable):
            return to(value)
        return (
            value if value.type is to else self.assign("long" if to is int else "float", to, value)
        )

    def load(self, buffer: Buffer, index: Scalar = 0) -> Any:
        if buffer.data is not None and (buffer.size == 1 or isinstance(index, int)):
            return buffer.type(buffer.data[index if isinstance(index, int) else 0])
        return self.assign("load", buffer.type, buffer, index)

    def store(self, buffer: Buffer, index: Scalar, value: Scalar) -> None:
        self.add("store", buffer, index, self.cast(value, buffer.type))

    def assign(self, kind: str, gives: type, *operands: Any) -> Variable:
        result = Variable(f"v{next(self.names)}", gives)
        self.statements.append(Statement(kind, result, operands))
        return result

    def add(self, kind: str, *operands: Any) -> None:
        self.statements.append(Statement(kind, None, operands))

    def table(self, array: np.ndarray) -> Buffer:
        whole = array.dtype.kind != "f"
        data = np.array(array, np.int32 if whole else np.float64).ravel()
        return Buffer(f"t{next(self.names)}", int if whole else float, len(data), data)

    def memory(self, holds: type, size: int = 1) -> Buffer:
        """Working memory, which is used again once the present block has ended."""
        spare = self._spare[holds, size]
        self._held[-1].append(spare.pop() if spare else Buffer(f"w{next(self.names)}", holds, size))
        return self._held[-1][-1]

    def recall(self, key: Any) -> Any:
        """What `remember` was given in this block or one around it, or None."""
        return next((known[key] for known in self._known if key in known), None)

    def remember(self, key: Any, value: Any) -> Any:
        self._known[-1][key] = value
        return value

    @contextmanager
    def block(self, kind: str, *operands: Any) -> Iterator[Any]:
        """A "for", an "if" or a "while"; or an "else" for the "if" that has just ended."""
        if kind == "else":
            self.statements.pop()
        counter = Variable(f"i{next(self.names)}", int) if kind == "for" else None
        self.statements.append(Statement(kind, counter, operands))
        self._held.append([])
        self._known.append({})
        yield counter
        self._known.pop()
        for buffer in self._held.pop():
            self._spare[buffer.type, buffer.size].append(buffer)
        self.add("end")

    def each(self, *sizes: int) -> Iterator[tuple[Scalar, ...]]:
        """The indices of nested loops. What the caller adds for each becomes their body."""
        if not sizes:
            yield ()
        elif (size := sizes[0]) <= _SHORT and size * self._copies <= _COPIES:
            self._copies *= size
            for i in range(size):
                yield from ((i, *rest) for rest in self.each(*sizes[1:]))
            self._copies //= size
        else:
            with self.block("for", 0, size) as counter:
                yield from ((counter, *rest) for rest in self.each(*sizes[1:]))

    def offset(self, index: Sequence[Scalar], shape: Sequence[int]) -> Scalar:
        """The place of an element in an array whose last axis runs fastest."""
        place: Scalar = 0
        for i, size in zip(index, shape, strict=True):
            place = self.apply("add", self.apply("mul", place, size), i)
        return place

    def prune(self) -> "Code":
        """Drop each assignment and store that neither `y` nor `status` depends on."""
        live: set[Any] = {self.y, self.status}

        def needed(statement: Statement) -> bool:
            kind, result, operands = statement
            if kind == "store":
                return operands[0] in live
            return result is None or kind == "for" or result in live

        size = 0
        while size < len(live):  # a loop may read what a later statement stores
            size = len(live)
            for statement in filter(needed, reversed(self.statements)):
                live.update(statement.operands)
        self.statements = list(filter(needed, self.statements))
        return self
