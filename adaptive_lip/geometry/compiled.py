"""The decorator that compiles every numba kernel, and keeps its cache on disk fresh."""

from collections.abc import Callable
from numbers import Number
from typing import Any, TypeVar, cast

import joblib
import numpy as np
from numba import njit
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """`numba.njit` with these options, released from the GIL and cached where that is possible."""

    def compiled(function: F) -> F:
        options["no_cfunc_wrapper"] = True  # no kernel is passed as a value, and it slows compiling
        # numba names a cache file after the function, and notices changes only to its own file.
        function.__qualname__ += "_" + _fingerprint(function.__globals__)
        try:
            return cast(F, njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:  # no folder is writable, so each process compiles for itself
            return cast(F, njit(nogil=True, **options)(function))

    return compiled


def _fingerprint(module: dict[str, Any]) -> str:
    """A hash of a module's source, its constants, and the fingerprints of the kernels it calls."""
    constants = {k: v for k, v in module.items() if isinstance(v, Number | tuple | np.ndarray)}
    callees = [value.py_func.__qualname__ for value in module.values() if is_jitted(value)]
    source = module["__loader__"].get_data(module["__file__"])
    return str(joblib.hash((source, constants, callees)))[:12]
