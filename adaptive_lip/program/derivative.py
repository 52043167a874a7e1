"""The gradient of scalar code, by carrying each input's derivative along with every value."""

from functools import partial
from math import pi, sqrt
from typing import Any

from .scalar import Buffer, Code, Scalar, Statement, Variable

_FLAT = ("floor", "detach")  # floats whose derivative is 0


def differentiated(code: Code) -> Code:
    """Code whose y holds ∂y/∂x, of shape (outputs, inputs). At a kink it takes one side."""
    width, moving = code.x.size, _moving(code)
    new = Code(width, code.y.size * width)
    new.x, new.status, new.names = code.x, code.status, code.names
    slopes: dict[Any, list[Any]] = {}  # of variables, and the buffers that hold those of a buffer
    for buffer in code.buffers:
        if buffer in moving:
            slopes[buffer] = [
                Buffer(f"{buffer.name}_{j}", float, buffer.size) for j in range(width)
            ]
    zero = [0.0] * width
    for statement in code.statements:
        kind, result, operands = statement
        if kind == "store" and operands[0] is code.y:
            for j, slope in enumerate(slopes.get(operands[2], zero)):
                new.store(new.y, new.offset((operands[1], j), (code.y.size, width)), slope)
            continue
        new.statements.append(statement)
        if kind == "store" and operands[0] in moving:
            for buffer, slope in zip(
                slopes[operands[0]], slopes.get(operands[2], zero), strict=True
            ):
                new.store(buffer, operands[1], slope)
        elif result not in moving:
            continue
        elif kind == "load" and operands[0] is code.x:
            slopes[result] = [
                new.cast(new.apply("eq", operands[1], j), float) for j in range(width)
            ]
        elif kind == "load":
            slopes[result] = [new.load(buffer, operands[1]) for buffer in slopes[operands[0]]]
        else:
            slopes[result] = _chain(new, statement, [slopes.get(term, zero) for term in operands])
    return new.prune()


def _moving(code: Code) -> set[Any]:
    """The float variables and the buffers that vary with x."""
    moving: set[Any] = {code.x}
    size = 0
    while size < len(moving):  # a loop may read what a later statement stores
        size = len(moving)
        for kind, result, operands in code.statements:
            if kind == "store" and operands[2] in moving:
                moving.add(operands[0])
            elif result and result.type is float and kind not in _FLAT:
                moving.update([result] * (not moving.isdisjoint(operands)))
    return moving


def _chain(code: Code, statement: Statement, slopes: list[list[Scalar]]) -> list[Scalar]:
    """The derivatives of a result along each input, from those of its operands."""
    kind, result, operands = statement
    if kind in ("where", "maximum", "minimum"):
        order = "ge" if kind == "maximum" else "le"
        test = operands[0] if kind == "where" else code.apply(order, *operands)
        pairs = zip(*slopes[-2:], strict=True)
        return [a if a == b else code.apply("where", test, a, b) for a, b in pairs]
    total: list[Scalar] = [0.0] * len(slopes[0])
    for i, own in enumerate(slopes):
        if any(slope != 0 for slope in own):
            rate = _partial(code, kind, i, result, *operands)
            for j, slope in enumerate(own):
                if slope != 0:
                    total[j] = code.apply("add", total[j], code.apply("mul", rate, slope))
    return total


def _partial(code: Code, kind: str, i: int, y: Variable | None, a: Scalar, b: Scalar = 0) -> Scalar:
    """The derivative of y = kind(a, b) with respect to its operand i."""
    assert y is not None
    do = code.apply
    times, over = partial(do, "mul"), partial(do, "div")
    rules = {
        "add": lambda: 1.0,
        "sub": lambda: -1.0 if i else 1.0,
        "neg": lambda: -1.0,
        "mul": lambda: a if i else b,
        "div": lambda: do("neg", over(y, b)) if i else over(1.0, b),
        "pow": lambda: times(y, do("log", a)) if i else times(b, do("pow", a, do("sub", b, 1.0))),
        "abs": lambda: do("sub", do("gt", a, 0.0), do("lt", a, 0.0)),
        "sqrt": lambda: do("where", do("gt", y, 0.0), over(0.5, y), 0.0),
        "exp": lambda: y,
        "expm1": lambda: do("exp", a),
        "log": lambda: over(1.0, a),
        "log1p": lambda: over(1.0, do("add", 1.0, a)),
        "tanh": lambda: do("sub", 1.0, times(y, y)),
        "sin": lambda: do("cos", a),
        "cos": lambda: do("neg", do("sin", a)),
        "erf": lambda: times(2 / sqrt(pi), do("exp", do("neg", times(a, a)))),
    }
    return rules[kind]()
