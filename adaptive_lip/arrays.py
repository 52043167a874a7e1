"""Array types, and the checks that turn a user's numbers into them.

Shapes use one notation throughout: n samples, b boxes or query points, D inputs of which d are
free to vary, and m outputs (a field is flattened).
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Array = NDArray[np.float64]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]
Shape = tuple[int, ...]
Seed = int | np.random.Generator | None
Plain = dict[str, Any]  # nested dicts, lists, strings, numbers and arrays: what a store can hold

# Every bound is widened by this share of the magnitudes summed to get it: 256 units of float64
# rounding, where the formulas commit a few dozen.
ROUNDING = 2.0**-45
_COPIED = 5 * 10**7  # values, 400 MB: larger runs are not copied for the user
FIELD = 16  # more outputs than this are treated as a whole, rather than each for itself
LARGE_FIELD = 10_000  # and with more than this, the model inside a guard is of low rank


def numbers(value: Any, name: str) -> Array:
    """`value` as a new float64 array, with NaN for what is masked or missing."""
    try:
        plain = np.asarray(_unwrapped(value))
        if value is None or plain.dtype.kind == "c":
            raise TypeError
        return np.array(plain, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers; got {value!r:.80}.") from None


def _unwrapped(value: Any) -> Any:
    """Without masks, pandas' NA and tensors, at any depth: NumPy drops a mask in silence."""
    if isinstance(value, float | int | str | bytes):
        return value
    if isinstance(value, Sequence):
        return value if set(map(type, value)) <= {float, int} else list(map(_unwrapped, value))
    if hasattr(value, "requires_grad"):  # a tensor, which may be of a type that NumPy lacks
        tensor = value.detach().cpu()
        return (tensor if tensor.is_complex() else tensor.double()).numpy()
    array = np.asanyarray(value)
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(array), np.nan, array.data)
    if array.dtype != object:
        return array
    if (items := array.tolist()) is not value:
        return _unwrapped(items) if array.size else array
    return np.nan if value is None or type(value).__name__ == "NAType" else value


def non_negative(value: Any, name: str) -> Array:
    """`value` as an array of finite numbers, none below zero."""
    array = numbers(value, name)
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"{name} must be finite and at least 0; got {value!r:.80}.")
    return array


def positive(value: Any, name: str) -> Array:
    """`value` as an array of finite numbers, all above zero."""
    array = numbers(value, name)
    if not (np.isfinite(array) & (array > 0)).all():
        raise InputError(f"{name} must be finite and above 0; got {value!r:.80}.")
    return array


def count(value: Any, name: str, least: int = 1) -> int:
    """`value` as a whole number of at least `least`."""
    whole = isinstance(value, int | float | np.integer) and not isinstance(value, bool)
    if not (whole and value >= least and float(value).is_integer()):
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def generator(rng: Seed) -> np.random.Generator:
    """From a user's `rng`."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(
            f"rng must be a whole number of at least 0, a NumPy Generator or None; got {rng!r:.80}."
        ) from None


def steady(value: Any) -> Array:
    """Rounded to 24 bits, for planning: a plan then comes out the same in any physical units."""
    fraction, exponent = np.frexp(value)
    return np.ldexp(np.round(fraction * 2**24), exponent - 24)


def handed_over(array: Array, most: int = _COPIED) -> Array:
    """A copy for the user to change; or, past `most` values, a view that cannot be written."""
    if array.size <= most:
        return np.array(array)
    return np.asarray(array.data.toreadonly())


def same(first: Any, second: Any) -> bool:
    """Whether two pieces of plain data are equal, arrays included."""
    try:
        np.testing.assert_equal(first, second)
    except (AssertionError, ValueError):
        return False
    return True


def brief(value: Any) -> str:
    """A number, an array or a dict of them in a few characters, for a summary."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {brief(item)}" for name, item in value.items()) + "}"
    array = np.asarray(value, dtype=np.float64)
    if array.size > 4:
        return f"{array.min():.4g} to {array.max():.4g}"
    text = ", ".join(f"{item:.6g}" for item in array.ravel())
    return f"[{text}]" if array.ndim else text


def counted(number: int, noun: str) -> str:
    """Such as "1 run" or "1,200 runs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Text that standard output can encode: a pipe on Windows has no "≤"."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not "≤".encode(encoding, "ignore"):
        text = text.replace("≤", "<=").replace("≥", ">=")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def first_of_each(keys: NDArray[Any]) -> Index:
    """Where each distinct value (n,) or row (n, d) first occurs, in order."""
    return np.sort(np.unique(keys, axis=0 if keys.ndim > 1 else None, return_index=True)[1])
