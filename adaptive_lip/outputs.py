"""A simulator's outputs with their names, and values that are given for each output."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Plain, Shape, numbers
from .errors import InputError, ShapeError, nearest_name
from .names import Names, entries, has_named_rows, is_text

PerOutput = Array | dict[str, Array]  # one value, an array of the output's shape, or by name
UNNAMED = ("y",)  # what outputs are called until they have names


class Curve(np.ndarray):
    """A program's output with its `axis`: {"name": ..., "values": ...}, such as frequencies."""

    axis: Plain


class Outputs(NamedTuple):
    """Outputs as numbers.

    Attributes:
        names: along the last axis of the values, or one for them all, or none.
        axis: that of a `Curve`.
    """

    values: Array
    names: Names = ()
    axis: Plain | None = None

    @classmethod
    def of(cls, y: Any, what: str, *, batch: bool = True) -> "Outputs":
        """From one run's output, or from a `batch`, whose first axis is the runs."""
        if isinstance(y, Outputs):
            return y
        if isinstance(y, Mapping):
            return cls._of_dict(y, what, batch)
        if batch and has_named_rows(y):
            rows = [cls.of(row, what, batch=False) for row in y]
            first = next((row for row in rows if row.names), rows[0])
            # A run that failed may be a lone NaN among the others' dicts.
            failed = np.full_like(first.values, np.nan)
            ordered = [row.ordered(first.names) for row in rows]
            ordered = [failed if not row.ndim and np.isnan(row) else row for row in ordered]
            return cls(numbers(ordered, what), first.names)
        values, names = numbers(y, what), tuple(name for name, _ in entries(y))
        if values.ndim > batch and values.shape[-1] == len(set(names)) and is_text(names):
            return cls(values, names)
        if batch and not is_text(names) and isinstance(name := getattr(y, "name", None), str):
            return cls(values, (name,))  # one column of a table
        return cls(values, axis=vars(y).get("axis") if isinstance(y, Curve) else None)

    @classmethod
    def _of_dict(cls, y: Mapping[str, Any], what: str, batch: bool) -> "Outputs":
        """Values of one shape are stacked along a last axis, and any others laid end to end."""
        if not is_text(y):
            raise InputError(
                f"{what} must have text for its keys, and at least one; got {y!r:.80}."
            )
        parts = {name: numbers(value, f"{what} {name!r}") for name, value in y.items()}
        shapes = {name: part.shape for name, part in parts.items()}
        if len(set(shapes.values())) == 1:
            values = np.stack(list(parts.values()), -1)
            return cls(np.atleast_2d(values) if batch else values, tuple(parts))
        runs = {shape[:batch] for shape in shapes.values()}
        if len(runs) > 1:
            raise InputError(f"{what} needs a row of each output for each run; got {shapes}.")
        names = (flat_names((name,), shape[batch:]) for name, shape in shapes.items())
        flat = [part.reshape(*part.shape[:batch], -1) for part in parts.values()]
        return cls(np.concatenate(flat, -1), sum(names, ()))

    def take(self, rows: Any) -> "Outputs":
        return self._replace(values=self.values[rows])

    def ordered(self, order: Sequence[str]) -> Array:
        """The values, with named outputs put in the `order` of earlier runs'."""
        if (
            not self.names
            or base_names(order) in ((), UNNAMED)
            or len(order) == len(self.names) == 1
        ):
            return self.values
        if set(self.names) != set(order):
            raise InputError(
                f"The outputs are {list(self.names)}, but those of the study or of earlier runs "
                f"are {list(order)}."
            )
        place = {name: j for j, name in enumerate(self.names)}
        return self.values[..., [place[name] for name in order]]


@lru_cache(16)
def flat_names(names: Names, shape: Shape) -> Names:
    """One name for each flat output, such as "T[2]"; or none, if `names` do not fit the shape."""
    if len(names) == prod(shape):
        return names
    if shape[-1:] == (len(names),) or len(names) == 1:
        field = shape[:-1] if shape[-1] == len(names) else shape
        places = (", ".join(map(str, index)) for index in np.ndindex(field))
        return tuple(f"{name}[{place}]" for place in places for name in names)
    return ()


def base_names(names: Sequence[str]) -> Names:
    """The distinct names without their indices: "T" for "T[0]" and "T[1]"."""
    return tuple(dict.fromkeys(map(_base, names)))


def by_output(value: Any, what: str, read: Callable[[Any, str], Array] = numbers) -> PerOutput:
    """A user's value for each output, as a dict if it carries their names."""
    found = entries(value)
    if not is_text([name for name, _ in found]):
        return read(value, what)
    values = {name: read(entry, f"{what} for {name!r}") for name, entry in found}
    if any(value.ndim or np.isnan(value) for value in values.values()):
        raise InputError(f"By name, {what} takes one number for each output; got {value!r:.80}.")
    return values


def given_values(value: PerOutput) -> Array:
    """The numbers alone, for checks to which the names do not matter."""
    return np.array(list(value.values())) if isinstance(value, dict) else value


def per_output(
    value: Any, shape: Shape, what: str, names: Names = (), default: float | None = None
) -> Array:
    """One value, or one for each output, as shape (m,).

    Args:
        names: of the flat outputs, for a value that is given by name.
        default: for outputs that such a value leaves out. Without one, it must name them all.
    """
    if isinstance(value := by_output(value, what), dict):
        return _by_name(value, what, names, default)
    if value.size == 1:
        return np.full(prod(shape), value.item())
    if value.shape != shape:
        raise ShapeError(
            f"{what} has shape {value.shape}, but the output has shape {shape}. "
            "Give one value, or one for each output.",
            value.shape,
        )
    return value.ravel()


def _by_name(given: dict[str, Array], what: str, names: Names, default: float | None) -> Array:
    exact, bases = np.array(names, str), np.array(list(map(_base, names)), str)
    values = np.full(len(names), np.nan if default is None else float(default))
    for name, value in sorted(given.items()):  # "T[2]" comes after "T", and so overrides it
        if not (chosen := (exact == name) | (bases == name)).any():
            hint = "The outputs have none: return a dict, or give the values in order."
            hint = nearest_name(name, base_names(names)) if names else hint
            message = f"{what} names {name!r}, which is not an output's name. {hint}"
            raise ShapeError(message, names=tuple(given))
        values[chosen] = value
    if missing := base_names(exact[np.isnan(values)].tolist()):
        raise InputError(f"{what} says nothing of {', '.join(missing)}; give every output.")
    return values


def _base(name: str) -> str:
    stem, _, index = name.removesuffix("]").rpartition("[")
    return stem if stem and index.replace(", ", "").isdigit() else name
