"""Scalar code as C99 that needs only libm, allocates nothing and keeps no state."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from ..program.scalar import Buffer, Code, Variable
from .c_names import is_reserved

_MOST_STACK = 4e6  # bytes; half of what a main thread usually has
_FRAME = 256  # bytes for a function's arguments, saved registers and alignment
_TYPES = {int: "int", float: "double"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "logical_and": "&", "logical_or": "|"}
_INFIX |= {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FORMS = {kind: f"{{0}} {sign} {{1}}" for kind, sign in _INFIX.items()}  # the rest are libm's
_FORMS |= {"maximum": "{0} >= {1} ? {0} : {1}", "minimum": "{0} <= {1} ? {0} : {1}"}
_FORMS |= {"where": "{0} ? {1} : {2}", "neg": "-({0})", "abs": "fabs({0})", "detach": "{0}"}
_FORMS |= {"long": "(int){0}", "float": "(double){0}"}
_BLOCKS = {"if": "if ({0}) {{", "else": "}} else {{", "while": "while ({0} > 0) {{", "end": "}}"}
_BLOCKS |= {"for": "for (int {i} = {0}; {i} < {1}; ++{i}) {{"}
# Each macro marks a compiler option that drops the tests for NaN, or reorders arithmetic.
_PREAMBLE = """
#include <float.h>
#include <math.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) \\
    || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || DBL_MANT_DIG < 53
#error "The error bound needs IEEE doubles: compile without -ffast-math and its parts."
#endif
"""


def identifier(stem: str) -> str:
    """The C function's name: the file's, with "_" for each character that a name cannot have."""
    name = re.sub(r"\W", "_", stem, flags=re.ASCII)
    if not name[0].isalpha() or is_reserved(name) or re.search(r'["\\\n\r]|\?\?', stem):
        raise InputError(
            f"The C function is named after its file, and C does not allow the name {stem!r}. "
            f"Use one such as {f'model_{name}.c'!r}."
        )
    return name


def stack_bytes(code: Code) -> int:
    """What an unoptimised build takes, in which each variable has a place of its own."""
    arrays = sum(buffer.size + 1 for buffer in code.buffers if buffer.data is None)  # 1 to align
    return _FRAME + 8 * (arrays + sum(line.result is not None for line in code.statements))


def comment(paragraphs: list[str]) -> str:
    """A block comment in ASCII, which no text can end or break out of."""
    lines = []
    for paragraph in paragraphs:
        text = paragraph.replace("≤", "<=").encode("unicode_escape").decode()
        text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
        indent = " " * (len(text) - len(text.lstrip()) + 2)
        lines += textwrap.wrap(text, 96, subsequent_indent=indent) or [""]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


def source(name: str, header: str, value: Code, gradient: Code) -> str:
    """The text of name.c, which defines `name` and `name_gradient`."""
    if (stack := max(stack_bytes(value), stack_bytes(gradient))) > _MOST_STACK:
        raise InputError(
            f"In C this model needs {stack / 1e6:.3g} MB of stack, and the limit is "
            f"{_MOST_STACK / 1e6:g} MB. Export it to ONNX, or use compile()."
        )
    tables: dict[Any, str] = {}  # names, by contents: the two functions share most
    names: dict[Any, str] = {value.y: "y", gradient.y: "dy"}
    lines = [f'#include "{header}"', _PREAMBLE]
    for buffer in (*value.buffers, *gradient.buffers):
        if buffer.data is not None:
            if (key := (buffer.type, buffer.data.tobytes())) not in tables:
                tables[key] = f"{name}_table{len(tables)}"
                lines += _table(tables[key], buffer)
            names[buffer] = tables[key]
    for function, code in (name, value), (f"{name}_gradient", gradient):
        lines += [f"int {function}(const double *x, double *{names[code.y]})", "{"]
        lines += [*_body(code, names), "    return status;", "}", ""]
    return "\n".join(lines)


def literal(number: float) -> str:
    return repr(number).replace("inf", "INFINITY").replace("nan", "NAN")


def _table(name: str, buffer: Buffer) -> Iterator[str]:
    assert buffer.data is not None
    numbers, row = buffer.data.tolist(), 4 if buffer.type is float else 12
    yield f"static const {_TYPES[buffer.type]} {name}[{buffer.size}] = {{"
    for start in range(0, len(numbers), row):
        yield "    " + ", ".join(map(literal, numbers[start : start + row])) + ","
    yield "};\n"


def _body(code: Code, names: dict[Any, str]) -> Iterator[str]:
    own = dict.fromkeys(buffer for buffer in code.buffers if buffer.data is None)
    for buffer in own:
        size = f"[{buffer.size}]" if buffer.size > 1 else " = 0"
        yield f"    {_TYPES[buffer.type]} {buffer.name}{size};"

    def text(operand: Any) -> str:
        if isinstance(operand, Variable | Buffer):
            return names.get(operand, operand.name)
        return literal(operand)

    depth = 1
    for kind, result, operands in code.statements:
        terms = list(map(text, operands))
        if kind in ("load", "store"):
            lone = operands[0] in own and operands[0].size == 1
            form = ("{0}" if lone else "{0}[{1}]") + " = {2};" * (kind == "store")
        else:
            form = (_BLOCKS | _FORMS).get(kind) or f"{kind}({', '.join(['{}'] * len(terms))})"
        line = form.format(*terms, i=result and result.name)
        if result and kind != "for":
            line = f"const {_TYPES[result.type]} {result.name} = {line};"
        depth -= kind in ("else", "end")
        yield "    " * depth + line
        depth += line.endswith("{")
