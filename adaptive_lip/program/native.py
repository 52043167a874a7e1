"""Scalar code as machine code, by the LLVM that comes with numba. It needs no C compiler."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..arrays import Array
from .scalar import Buffer, Code, Scalar, Statement, Variable

TYPES = {int: ir.IntType(32), float: ir.DoubleType()}
_POINTER, _SIZE = TYPES[float].as_pointer(), ir.IntType(64)
# int f(const double *x, double *y, int n), for n points. It returns their largest status.
SIGNATURE = ir.FunctionType(TYPES[int], [_POINTER, _POINTER, TYPES[int]])
_CALL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)
_STACK = 16384  # floats of working memory that go on the stack; the rest is allocated for each call
_RELATIONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS |= {"maximum": ">=", "minimum": "<="}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor"}  # the rest are libm's, by name


class Native:
    """A compiled function of points (n, inputs). Any number of threads may call it at once.

    Attributes:
        address: of the machine code, which has the `SIGNATURE` and lives as long as this does.
    """

    def __init__(self, code: Code) -> None:
        self.inputs, self.outputs, self._tables = code.x.size, code.y.size, code.buffers
        with global_compiler_lock:
            self._library = cpu_target.target_context.codegen().create_library("surrogate")
            module = self._library.create_ir_module("surrogate")
            name = module.get_unique_name(f"surrogate_{id(self._library)}")
            _Writer(ir.Function(module, SIGNATURE, name), code).write()
            self._library.add_ir_module(module)
            self.address = self._library.get_pointer_to_function(name)
        self._call = _CALL(self.address)
        self._point, self._values = (ctypes.c_double * n for n in (self.inputs, self.outputs))

    def at(self, x: Sequence[float]) -> tuple[Any, int]:
        """At one point, with less overhead: a buffer of the values, and the status."""
        y = self._values()
        return y, self._call(self._point(*x), y, 1)

    def __call__(self, X: Array) -> tuple[Array, int]:
        """The values (n, outputs), and the largest status."""
        X, y = np.ascontiguousarray(X, np.float64), np.empty((len(X), self.outputs))
        assert X.shape == (len(y), self.inputs)
        return y, self._call(X.ctypes.data, y.ctypes.data, len(X))


class _Writer:
    """Writes the body of an LLVM function."""

    def __init__(self, function: ir.Function, code: Code) -> None:
        self.function, self.code = function, code
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.values: dict[Any, Any] = {}  # of variables, and the addresses of buffers
        self.blocks: list[tuple[Any, ...]] = []  # for each open one: where it goes on, and ends

    def write(self) -> None:
        builder, code, (x, y, n) = self.builder, self.code, self.function.args
        room, allocated, worst = _STACK, [], builder.alloca(TYPES[int])
        builder.store(self._value(0), worst)
        for buffer in sorted(code.buffers, key=lambda buffer: buffer.size):
            holds = TYPES[buffer.type]
            if buffer.data is not None:
                address = ir.Constant(_SIZE, buffer.data.ctypes.data).inttoptr(holds.as_pointer())
            elif buffer.size == 1 or (room := room - buffer.size) >= 0:
                array = builder.alloca(ir.ArrayType(holds, buffer.size))
                address = builder.bitcast(array, holds.as_pointer())
            else:
                allocated.append(
                    self._libc("malloc", _POINTER, ir.Constant(_SIZE, 8 * buffer.size))
                )
                address = builder.bitcast(allocated[-1], holds.as_pointer())
            self.values[buffer] = address
        point = self._loop(self._value(0), n)
        for buffer, start in (code.x, x), (code.y, y):
            offset = builder.mul(builder.sext(point, _SIZE), ir.Constant(_SIZE, buffer.size))
            self.values[buffer] = builder.gep(start, [offset])
        for statement in code.statements:
            self.values[statement.result] = self._statement(statement)
        statuses = builder.load(worst), builder.load(self.values[code.status])
        builder.store(self._operation("maximum", False, *statuses), worst)
        self._end()
        for address in allocated:
            self._libc("free", ir.VoidType(), address)
        builder.ret(builder.load(worst))

    def _statement(self, statement: Statement) -> Any:
        builder, (kind, _, operands) = self.builder, statement
        terms = [self._value(operand) for operand in operands]
        match kind:
            case "load":
                return builder.load(builder.gep(terms[0], terms[1:], inbounds=True))
            case "store":
                return builder.store(terms[2], builder.gep(terms[0], terms[1:2], inbounds=True))
            case "for":
                return self._loop(*terms)
            case "while":
                builder.branch(top := builder.append_basic_block())
                builder.position_at_end(top)
                return self._enter(
                    builder.icmp_signed(">", builder.load(terms[0]), TYPES[int](0)), top
                )
            case "if":
                return self._enter(self._true(terms[0]))
            case "else":
                otherwise, after = self.blocks.pop()[1], builder.append_basic_block()
                builder.branch(after)
                builder.position_at_end(otherwise)
                return self.blocks.append((after, after, None))
            case "end":
                return self._end()
        return self._operation(kind, terms[-1].type == TYPES[float], *terms)

    def _operation(self, kind: str, real: bool, *terms: Any) -> Any:
        builder, prefix = self.builder, "f" * real
        match kind:
            case "add" | "sub" | "mul" | "div" | "neg":
                return getattr(builder, prefix + kind)(*terms)
            case "logical_and" | "logical_or":
                return getattr(builder, kind.removeprefix("logical_") + "_")(*terms)
            case "where":
                return builder.select(self._true(terms[0]), *terms[1:])
            case "detach":
                return terms[0]
            case "long":
                return builder.fptosi(terms[0], TYPES[int])
            case "float":
                return builder.sitofp(terms[0], TYPES[float])
            case _ if kind in _RELATIONS:
                compare = builder.fcmp_ordered if real else builder.icmp_signed
                test = compare(_RELATIONS[kind], *terms)
                extreme = kind in ("maximum", "minimum")
                return builder.select(test, *terms) if extreme else builder.zext(test, TYPES[int])
        name = f"llvm.{_INTRINSICS[kind]}.f64" if kind in _INTRINSICS else kind
        return self._libc(name, TYPES[float], *terms)

    def _value(self, operand: Scalar | Buffer) -> Any:
        if isinstance(operand, Variable | Buffer):
            return self.values[operand]
        return TYPES[type(operand)](operand)

    def _true(self, flag: Any) -> Any:
        return self.builder.icmp_signed("!=", flag, TYPES[int](0))

    def _libc(self, name: str, gives: Any, *terms: Any) -> Any:
        module, signature = self.function.module, ir.FunctionType(gives, [t.type for t in terms])
        callee = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(callee, terms)

    def _loop(self, start: Any, stop: Any) -> Any:
        builder, before = self.builder, self.builder.block
        builder.branch(top := builder.append_basic_block())
        builder.position_at_end(top)
        counter = builder.phi(TYPES[int])
        counter.add_incoming(start, before)
        self._enter(builder.icmp_signed("<", counter, stop), top, counter)
        return counter

    def _enter(self, condition: Any, top: Any = None, counter: Any = None) -> None:
        """Open a block that runs if the condition holds, and then goes back to any `top`."""
        inside, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch(condition, inside, after)
        self.builder.position_at_end(inside)
        self.blocks.append((top or after, after, counter))

    def _end(self) -> None:
        builder, (onward, after, counter) = self.builder, self.blocks.pop()
        if counter is not None:
            counter.add_incoming(builder.add(counter, TYPES[int](1), flags=["nsw"]), builder.block)
        builder.branch(onward)
        builder.position_at_end(after)
