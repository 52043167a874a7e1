"""Names that a user's data carries, so that nothing that has them is taken by position."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import numbers
from .errors import InputError

Entries = list[tuple[Any, Any]]
Names = tuple[str, ...]

# What people call the two ends of an interval, as in `frame.agg(["min", "max"])`.
_ENDS = [("low", "high"), ("min", "max"), ("lower", "upper"), ("lo", "hi"), ("lb", "ub")]


def entries(value: Any) -> Entries:
    """(label, entry) for each column of a table, or each value of a point. Empty if unlabelled."""
    if hasattr(value, "_fields"):  # a namedtuple
        return list(zip(value._fields, value, strict=True))
    if hasattr(value, "items"):  # a dict, pandas' Series and DataFrame, xarray's Dataset
        return list(value.items())
    if hasattr(value, "coords"):  # xarray's DataArray: its last dimension that has names
        for axis, dim in reversed(list(enumerate(value.dims))):
            labels = np.asarray(value.coords[dim]).tolist() if dim in value.coords else []
            if is_text(labels) and (len(value.dims) == 1 or tuple(labels) not in _ENDS):
                return list(zip(labels, np.moveaxis(numbers(value, dim), axis, 0), strict=True))
    if hasattr(getattr(value, "dtype", None), "to_schema"):  # polars' Series of records
        value = value.struct.unnest()
    labels = (
        getattr(getattr(value, "dtype", None), "names", None)  # a structured array
        or getattr(value, "column_names", None)  # pyarrow
        or (value.keys() if hasattr(value, "keys") else getattr(value, "columns", ()))  # polars
    )
    return [(label, value[label]) for label in labels]


def has_named_rows(value: Any) -> bool:
    """Whether this is a list of dicts, of namedtuples or the like."""
    if not isinstance(value, Sequence) or set(map(type, value)) <= {list, tuple, float, int}:
        return False
    return any(map(entries, value))


def column_names(X: Any) -> Names:
    """The names that points carry, as a table, one of its rows or a dict; or none."""
    labels = tuple(label for label, _ in entries(X[0] if has_named_rows(X) else X))
    return labels if is_text(labels) else ()


def by_input(value: Any) -> Any:
    """Something given for each input: as a dict if it carries the inputs' names, or else as it is.

    A table of intervals may have a column for each input, or a row, under columns that name
    the two ends.
    """
    found = entries(value)
    if isinstance(value, Mapping):
        return {name: _low_first(entry) for name, entry in found}
    if (ends := _low_first(value)) is not value:
        low, high = map(by_input, ends)
        if isinstance(low, dict):
            return {name: (low[name], high[name]) for name in low}
        return list(zip(low, high, strict=True)) if np.ndim(low) else ends
    if not is_text([name for name, _ in found]):
        if not (found and hasattr(value, "columns")):
            return value
        return by_input(value.T) if is_text(value.index) else numbers(value, "A table")
    for name, entry in found:
        if is_text([label for label, _ in entries(entry)]) and _low_first(entry) is entry:
            raise InputError(
                f"In a table of intervals, call the two ends 'low' and 'high'; got {name!r} over "
                f"{[label for label, _ in entries(entry)]}."
            )
    if len(dict(found)) < len(found):
        raise InputError(f"Each input must be named once; got {[name for name, _ in found]}.")
    return by_input(dict(found))


def _low_first(pair: Any) -> Any:
    """(low, high) if the pair names its two ends, or else the same object."""
    found = {str(label).casefold(): end for label, end in entries(pair)}
    return next(((found[a], found[b]) for a, b in _ENDS if found.keys() == {a, b}), pair)


def is_text(labels: Any) -> bool:
    return len(labels) > 0 and all(isinstance(label, str) for label in labels)
