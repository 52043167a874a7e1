"""The box of inputs, and the one conversion between physical units and the unit cube."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .arrays import Array, Mask, Plain, numbers
from .errors import InputError, nearest_name
from .names import Entries, by_input, entries, has_named_rows

# A value counts as a rounding of a face only if its last digit is at most this share of the axis.
_COARSEST_DIGIT = 0.01
HALF_DIGIT = 0.501  # the most that rounding moves a value, in last digits, with a little slack
_FLOAT32, _ARITHMETIC = 2.0**-23, 1e-14  # errors of float32 in a value, and of float64 in an axis


@dataclass(frozen=True)
class Log:
    """An axis that is sampled, and assumed about, in log10 of the input."""

    low: float
    high: float

    def __post_init__(self) -> None:
        low, high = numbers((self.low, self.high), "The ends of a Log axis")
        if not 0 < low <= high < np.inf:
            raise InputError(f"A Log axis needs 0 < low <= high < inf; got {self}.")
        if np.log10(high) - np.log10(low) > 300:
            raise InputError(f"A Log axis may span at most 300 decades; got {self}.")


class Domain:
    """Named inputs, each a (low, high), a `Log`, or one fixed value.

    Everything inside the package works in *unit* coordinates: the d free inputs, each mapped to
    [0, 1]. Assumptions are stated in *axis* coordinates: the input itself, or its log10.

    Attributes:
        names: of the D inputs; "x0", "x1", ... when a list was given.
        low, high: shape (D,), in physical units.
        log, free: shape (D,); which inputs are `Log` axes, and which are not fixed.
        span: shape (d,); the length of each free input in axis coordinates.
    """

    names: tuple[str, ...]

    def __init__(self, inputs: "Mapping[str, Any] | Iterable[Any] | Domain") -> None:
        if isinstance(inputs, Domain):
            inputs = inputs.axes
        inputs = by_input(inputs)
        if isinstance(inputs, str) or not isinstance(inputs, Iterable):
            raise InputError(f"domain must be a dict or a list of (low, high); got {inputs!r}.")
        if not isinstance(inputs, Mapping):
            inputs = {f"x{j}": axis for j, axis in enumerate(inputs)}
        self.names = tuple(map(str, inputs))
        ends = np.array([_ends(name, axis) for name, axis in inputs.items()]).reshape(-1, 2)
        self.low, self.high = ends.T.copy()
        self.log = np.array([isinstance(axis, Log) for axis in inputs.values()], dtype=bool)
        self.free = self.low < self.high
        if not self.free.any():
            raise InputError(
                "domain has no input that varies. Give a (low, high) for each input, "
                "as in [(0, 1)] or {'T': (280, 360)}."
            )
        self.span = self._from_low(self.high[None])[0]

    @classmethod
    def around(cls, X: Any) -> Self:
        """The bounding box of some points, named after their columns if they have any."""
        first = X[0] if has_named_rows(X) else X
        names = (
            []
            if getattr(X, "ndim", 0) == 1 and hasattr(X, "iloc")
            else [name for name, _ in entries(first)]
        )
        rows = cls(dict.fromkeys(names, (0, 1))).rows(X) if names else as_rows(X)
        if not len(rows):
            raise InputError("X has no rows, so there is no box around it.")
        names = names or [f"x{j}" for j in range(rows.shape[1])]
        return cls(dict(zip(names, zip(rows.min(0), rows.max(0), strict=True), strict=True)))

    @property
    def d(self) -> int:
        """How many inputs vary."""
        return len(self.span)

    @property
    def free_names(self) -> list[str]:
        return [name for name, free in zip(self.names, self.free, strict=True) if free]

    @property
    def axes(self) -> dict[str, Log | tuple[float, float]]:
        """The inputs as the constructor takes them."""
        rows = zip(self.names, self.low.tolist(), self.high.tolist(), self.log, strict=True)
        return {name: Log(low, high) if log else (low, high) for name, low, high, log in rows}

    def rows(self, X: Any) -> Array:
        """A user's points as a new array of shape (n, D). Named columns are matched by name."""
        return as_rows(self.ordered(X), len(self.names))

    def ordered(self, X: Any) -> Any:
        """X with any named columns put in the order of the inputs, and nothing else checked."""
        if found := self._named(X):
            labels, values = zip(*found, strict=True)
            picked = [values[labels.index(find_column(name, labels, "X"))] for name in self.names]
            columns = [numbers(column, "X") for column in picked]
            try:
                return np.column_stack(np.broadcast_arrays(*columns))
            except ValueError:
                shapes = dict(zip(self.names, map(np.shape, columns), strict=True))
                raise InputError(f"X's columns must be of one length; got {shapes}.") from None
        if has_named_rows(X):
            rows = [self.ordered(row) for row in X]
            return [row[0] if np.shape(row)[:-1] == (1,) else row for row in rows]
        return X

    def is_point(self, X: Any) -> bool:
        """Whether X is written as one point, and not as rows or columns, even of one run."""
        if found := self._named(X):
            return all(np.ndim(entry) == 0 for _, entry in found)
        return numbers(self.ordered(X), "X").ndim < 2

    def per_input(self, values: Any, what: str) -> list[Any]:
        """Values given by name or in order, as a list over the free inputs."""
        if isinstance(values := by_input(values), Mapping):
            for name in values:
                if name not in self.names:
                    hint = nearest_name(name, self.names)
                    raise InputError(f"{what} names {name!r}, which is not an input. {hint}")
            if missing := [name for name in self.free_names if name not in values]:
                raise InputError(f"{what} says nothing of {', '.join(missing)}; give every input.")
            return [values[name] for name in self.free_names]
        if len(values) == len(self.names):
            return [value for value, free in zip(values, self.free, strict=True) if free]
        if len(values) == self.d:
            return list(values)
        raise InputError(
            f"{what} has {len(values)} entries, but the domain has {len(self.names)} inputs."
        )

    def contains(self, X: Array) -> Mask:
        return np.all((self.low <= X) & (self.high >= X), axis=-1)

    def admits(self, X: Array) -> Mask:
        """Which points are inside, or past a face only by rounding, as 6.28319 is on (0, 2π).

        Such a point is used where it lies, so its unit coordinates are just outside [0, 1].
        """
        within = (self.low <= X) & (self.high >= X)
        past = np.nonzero(~within)
        x, j = X[past], past[-1]
        face = x.clip(self.low[j], self.high[j])
        lengths = abs(self.low)  # a fixed input has no other scale than its value
        lengths[self.free] = self.span
        on_log = face * np.minimum(lengths[j] * np.log(10), 10)  # so at least two digits are kept
        length = np.where((self.log & self.free)[j], on_log, lengths[j])
        with np.errstate(all="ignore"):
            digit = 10 ** np.ceil(np.log10(abs(x - face) / HALF_DIGIT))  # the finest that fits
            rest = np.minimum(abs(x - digit * np.round(x / digit)), abs(x - face))
        rounded = rest <= _FLOAT32 * abs(x) + _ARITHMETIC * length
        within[past] = rounded & (digit <= _COARSEST_DIGIT * length) & ((x > 0) | ~self.log[j])
        return within.all(axis=-1)

    def to_unit(self, X: Array) -> Array:
        """Physical (n, D) to unit (n, d), to within a few units of rounding at any offset."""
        return self._from_low(X) / self.span

    def from_unit(self, u: Array, *, clip: bool = True) -> Array:
        """Unit (n, d) to physical (n, D), exact on the faces, and inside the box if `clip`."""
        low, high, log = self.low[self.free], self.high[self.free], self.log[self.free]
        step = u * self.span
        step[:, log] = low[log] * np.expm1(step[:, log] * np.log(10))
        X = np.tile(self.low, (len(u), 1))
        inside = np.where(u >= 1, high, np.clip(low + step, low, high))
        X[:, self.free] = inside if clip else np.where((u < 0) | (u > 1), low + step, inside)
        return X

    def describe(self, x: Array) -> str:
        """One physical point in words."""
        return ", ".join(f"{name}={value:.9g}" for name, value in zip(self.names, x, strict=True))

    def state(self) -> Plain:
        rows = zip(self.low.tolist(), self.high.tolist(), self.log.tolist(), strict=True)
        return {"names": list(self.names), "axes": [list(row) for row in rows]}

    @classmethod
    def restore(cls, state: Plain) -> Self:
        axes = [Log(low, high) if log else (low, high) for low, high, log in state["axes"]]
        return cls(dict(zip(state["names"], axes, strict=True)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.state() == other.state()

    def __repr__(self) -> str:
        return f"Domain({self.axes})"

    def _from_low(self, X: Array) -> Array:
        low, log = self.low[self.free], self.log[self.free]
        step = np.ascontiguousarray(X[:, self.free] - low)
        if log.any():
            # log1p keeps a narrow axis exact near its low end, and log is exact far below it.
            ratio = X[:, self.free][:, log] / low[log]
            if (ratio <= 0).any():
                raise InputError("An input on a Log axis must be above 0.")
            near = np.log1p(np.maximum(step[:, log] / low[log], -0.5))
            step[:, log] = np.where(ratio < 0.5, np.log(ratio), near) / np.log(10)
        return step

    def _named(self, X: Any) -> Entries:
        """X's columns with their labels; or nothing, if it goes by position."""
        found = entries(X)
        labels = [name_key(label) for label, _ in found]
        matched = [name_key(name) in labels for name in self.names] if found else [True]
        if isinstance(X, Mapping) or all(matched):
            return found
        unnamed = self.names == tuple(f"x{j}" for j in range(len(self.names)))
        numbered = labels == [str(j) for j in range(len(labels))]
        column = len(self.names) == 1 and hasattr(X, "iloc") and X.ndim == 1  # labelled by run
        plain = isinstance(X, tuple) and not any(matched)  # a namedtuple is also a tuple
        return [] if unnamed or numbered or column or plain else found


def name_key(name: object) -> str:
    """A column's name without the spaces and letter case that people vary."""
    return "".join(str(name).split()).casefold()


def find_column(name: str, columns: Iterable[Any], what: str) -> Any:
    """The one of `columns` that means `name`: an exact match, or else the only loose one."""
    columns = list(columns)
    found = [column for column in columns if str(column).strip() == name]
    found = found or [column for column in columns if name_key(column) == name_key(name)]
    if not found:
        raise InputError(f"{what} has no column {name!r}. {nearest_name(name, map(str, columns))}")
    if len(found) > 1:
        raise InputError(f"{what} has several columns that could be {name!r}: {found}.")
    return found[0]


def as_rows(X: Any, width: int | None = None) -> Array:
    """Finite points of shape (n, width). A flat list is one point, or n points of one input."""
    rows = given = numbers(X, "X")
    if rows.ndim < 2:
        rows = rows.reshape(-1, width if width and rows.size in (0, width) else 1)
    if rows.ndim != 2 or width not in (None, rows.shape[1]):
        raise InputError(f"X must have shape (n, {width or 'd'}); got {given.shape}.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"X must be finite; row {row}, column {column} is {rows[row, column]}.")
    return rows


def _ends(name: str, axis: Any) -> tuple[float, float]:
    ends = numbers((axis.low, axis.high) if isinstance(axis, Log) else axis, f"Input {name!r}")
    if ends.shape not in ((), (2,)):
        raise InputError(f"Input {name!r} must be (low, high), a Log or one value; got {axis!r}.")
    low, high = np.broadcast_to(ends, 2).tolist()
    if not 0 <= high - low < np.inf:
        raise InputError(f"Input {name!r} needs finite ends with low <= high; got {axis!r}.")
    return low, high
