"""Machine code as a numba function of D floats, which Python and other numba code can call."""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from ..errors import InputError
from ..program.native import SIGNATURE, TYPES, Native
from .torch_module import Portable

_LONGEST_TUPLE = 200  # numba takes very long to compile a longer one, so more outputs are an array
_DESCRIBED = ("bound", "bounds", "kind", "premise", "met", "guarded", "summary", "names", "domain")
# numba needs a function with one parameter for each input. Only these names go into its text.
_TEMPLATE = """
def surrogate({inputs}):
    x = ({inputs},)
    y = {outputs}
    if call(x, y) and not extrapolate:
        raise InputError(outside)
    return {returned}
"""
_KEPT: list[Native] = []  # numba code that calls one may outlive the function that it was made for


def jitted(native: Native, module: Portable, extrapolate: bool) -> Any:
    """It returns a float, or a tuple of the flat outputs, and has the module's attributes."""
    m, inputs = native.outputs, ", ".join(f"x{j}" for j in range(native.inputs))

    @intrinsic
    def call(typing: Any, x: Any, y: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            point = builder.bitcast(
                cgutils.alloca_once_value(builder, values[0]), SIGNATURE.args[0]
            )
            out = context.make_array(y)(context, builder, values[1]).data
            # Marked as dynamic, so that numba caches no caller on disk with this address in it.
            address = context.add_dynamic_addr(builder, native.address, info="surrogate")
            code = builder.bitcast(address, SIGNATURE.as_pointer())
            return builder.call(code, [point, out, TYPES[int](1)])

        return numba.int32(x, y), write

    @intrinsic
    def room(typing: Any) -> Any:
        """For the outputs, on the stack: an allocation would take as long as a small model."""

        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return cgutils.alloca_once(builder, TYPES[float], m)

        return numba.types.CPointer(numba.float64)(), write

    outputs, returned = f"carray(room(), {m})", ", ".join(f"y[{i}]" for i in range(m))
    if m > _LONGEST_TUPLE:
        outputs, returned = f"empty({m})", "y"
    elif module.shape:
        returned += ","
    outside = (
        f"The point is outside {module.domain}, where the bound does not hold. Compile with "
        "extrapolate=True to go on without one."
    )
    names: dict[str, Any] = {"call": call, "room": room, "carray": numba.carray, "empty": np.empty}
    names |= {"InputError": InputError, "outside": outside, "extrapolate": extrapolate}
    exec(_TEMPLATE.format(inputs=inputs, outputs=outputs, returned=returned), names)
    function = numba.njit((numba.float64,) * native.inputs)(names["surrogate"])
    _KEPT.append(native)
    for name in _DESCRIBED:
        setattr(function, name, getattr(module, name))
    return function
