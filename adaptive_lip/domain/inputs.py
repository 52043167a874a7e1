"""The box of inputs, and the one conversion between physical units and the unit cube."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..arrays import Array, Index, Mask, numbers
from ..errors import InputError, nearest_name
from ..names import Entries, by_input, entries, has_named_rows
from .axes import FLOAT32, Axis, Choice, Integer, Log, ends_of
from .columns import as_rows, find_column, name_key

# A value counts as a rounding of a face only if its last digit is at most this share of the axis.
_COARSEST_DIGIT = 0.01
HALF_DIGIT = 0.501  # the most that rounding moves a value, in last digits, with a little slack
_ARITHMETIC = 1e-14  # the error of float64 in a point, as a share of its axis


class Inputs:
    """Named inputs, each a (low, high), a `Log`, an `Integer`, a `Choice` or one fixed value.

    Everything inside the package works in *unit* coordinates: the d free inputs, each mapped to
    [0, 1]. Assumptions are stated in *axis* coordinates: the input itself, or its log10.
    Points are floats, with each text choice as its code; `rows` and `shown` convert.

    Attributes:
        names: of the D inputs; "x0", "x1", ... when a list was given.
        low, high: shape (D,), in physical units.
        log, free: shape (D,); which inputs are `Log` axes, and which are not fixed.
        whole: shape (D,); which are `Integer`.
        choices: each `Choice`, by its place among the D inputs.
        span: shape (d,); the length of each free input in axis coordinates.
    """

    names: tuple[str, ...]

    def __init__(self, inputs: Mapping[str, Any] | Iterable[Any]) -> None:
        inputs = by_input(inputs)
        if isinstance(inputs, str) or not isinstance(inputs, Iterable):
            raise InputError(f"domain must be a dict or a list of (low, high); got {inputs!r}.")
        if not isinstance(inputs, Mapping):
            inputs = {f"x{j}": axis for j, axis in enumerate(inputs)}
        self.names = tuple(map(str, inputs))
        ends = np.array([ends_of(name, axis) for name, axis in inputs.items()]).reshape(-1, 2)
        self.low, self.high = ends.T.copy()
        self.log = np.array([isinstance(axis, Log) for axis in inputs.values()], dtype=bool)
        self.whole = np.array([isinstance(axis, Integer) for axis in inputs.values()], dtype=bool)
        self.choices = {j: ax for j, ax in enumerate(inputs.values()) if isinstance(ax, Choice)}
        self._measure()

    def _measure(self) -> None:
        """Work out what follows from `low` and `high`."""
        self.free = self.low < self.high
        if not self.free.any():
            raise InputError(
                "domain has no input that varies. Give a (low, high) for each input, "
                "as in [(0, 1)] or {'T': (280, 360)}."
            )
        self.span = self._from_low(self.high[None])[0]
        # The places, among the d free inputs, of the choices and of the whole numbers.
        self.choice_axes: Index = np.flatnonzero(
            np.isin(np.flatnonzero(self.free), [*self.choices])
        )
        self.whole_axes: Index = np.flatnonzero(self.whole[self.free])
        self.discrete: Mask = np.isin(np.arange(self.d), [*self.choice_axes, *self.whole_axes])
        self.text = any(choice.text for choice in self.choices.values())
        if len(self.choice_axes) == self.d:
            raise InputError(
                "domain has only choices, so there is nothing between the runs to bound: run each "
                "combination. For numbers between which f is regular, use Integer or (low, high)."
            )
        # The unit coordinates of each choice's values, in rising order.
        self._levels = {
            k: (np.sort(self.choices[j].codes) - self.low[j]) / self.span[k]
            for k, j in enumerate(np.flatnonzero(self.free).tolist())
            if j in self.choices
        }

    @property
    def d(self) -> int:
        """How many inputs vary."""
        return len(self.span)

    @property
    def free_names(self) -> list[str]:
        return [name for name, free in zip(self.names, self.free, strict=True) if free]

    @property
    def axes(self) -> dict[str, Axis]:
        """The inputs as the constructor takes them."""
        axes: dict[str, Axis] = {}
        for j, (low, high) in enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True)):
            axis: Axis = Log(low, high) if self.log[j] else (low, high)
            if choice := self.choices.get(j):
                axis = choice if self.free[j] else Choice([choice.value(low)])
            axes[self.names[j]] = Integer(low, high) if self.whole[j] else axis
        return axes

    def rows(self, X: Any) -> Array:
        """A user's points as a new array of shape (n, D). Named columns are matched by name."""
        rows = as_rows(self.ordered(X), len(self.names))
        for j, choice in self.choices.items():
            rows[:, j] = choice.snapped(rows[:, j])
        return rows

    def shown(self, X: Array) -> Any:
        """Points (..., D) as the user sees them: with text choices, an array of objects."""
        if not self.text:
            return X
        shown = X.astype(object)
        for j, choice in self.choices.items():
            codes, index = np.unique(X[..., j], return_inverse=True)
            values = np.array([choice.value(code) for code in codes.tolist()], dtype=object)
            shown[..., j] = values[index.reshape(X.shape[:-1])]
        for j in np.flatnonzero(self.whole).tolist():
            if (X[..., j] % 1 == 0).all():
                shown[..., j] = X[..., j].astype(np.int64).astype(object)
        return shown

    def ordered(self, X: Any) -> Any:
        """X with named columns in the inputs' order and text as codes, and nothing else checked."""
        if found := self._named(X):
            labels, values = zip(*found, strict=True)
            picked = [values[labels.index(find_column(name, labels, "X"))] for name in self.names]
            columns = [self._column(j, column) for j, column in enumerate(picked)]
            try:
                return np.column_stack(np.broadcast_arrays(*columns))
            except ValueError:
                shapes = dict(zip(self.names, map(np.shape, columns), strict=True))
                raise InputError(f"X's columns must be of one length; got {shapes}.") from None
        if has_named_rows(X):
            rows = [self.ordered(row) for row in X]
            return [row[0] if np.shape(row)[:-1] == (1,) else row for row in rows]
        if self.text and not (isinstance(X, np.ndarray) and X.dtype == np.float64):
            table = np.array(X, dtype=object)
            if table.shape[-1:] == (len(self.names),):
                return np.stack(
                    [self._column(j, table[..., j]) for j in range(table.shape[-1])], -1
                )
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
        return np.all((self.low <= X) & (self.high >= X), axis=-1) & self._on_levels(X)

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
        rounded = rest <= FLOAT32 * abs(x) + _ARITHMETIC * length
        within[past] = rounded & (digit <= _COARSEST_DIGIT * length) & ((x > 0) | ~self.log[j])
        return within.all(axis=-1) & self._on_levels(X)

    def to_unit(self, X: Array) -> Array:
        """Physical (n, D) to unit (n, d), to within a few units of rounding at any offset."""
        return self._from_low(X) / self.span

    def from_unit(self, u: Array, *, clip: bool = True) -> Array:
        """Unit (n, d) to physical (n, D), exact on faces and levels, and inside if `clip`."""
        low, high, log = self.low[self.free], self.high[self.free], self.log[self.free]
        step = u * self.span
        step[:, log] = low[log] * np.expm1(step[:, log] * np.log(10))
        X = np.tile(self.low, (len(u), 1))
        inside = np.where(u >= 1, high, np.clip(low + step, low, high))
        X[:, self.free] = inside if clip else np.where((u < 0) | (u > 1), low + step, inside)
        if self.discrete.any():
            X = np.where(self._is_near(u, level := self.snapped(u)), self._exact(level, X), X)
        return X

    def snapped(self, u: Array) -> Array:
        """Unit points with each discrete input at its nearest *level*: a value that it takes."""
        return self.at_rank(np.where(self.discrete, self.rank(u).round(), u))

    def rank(self, u: Array) -> Array:
        """Unit points, with each discrete coordinate counted in levels from the lowest."""
        rank = np.array(u)
        rank[..., self.whole_axes] = rank[..., self.whole_axes].clip(0, 1) * self._steps
        for k, levels in self._levels.items():
            rank[..., k] = np.interp(u[..., k], levels, np.arange(len(levels)))
        return rank

    def at_rank(self, rank: Array) -> Array:
        """The inverse of `rank`. At whole ranks it gives what `to_unit` gives."""
        u = np.array(rank)
        u[..., self.whole_axes] /= self._steps
        for k, levels in self._levels.items():
            u[..., k] = np.interp(rank[..., k], np.arange(len(levels)), levels)
        return u

    def describe(self, x: Array) -> str:
        """One physical point in words. Its text choices may be codes, or as they are shown."""
        x = np.asarray(x)
        shown = zip(
            self.names, x if x.dtype == object else self.shown(x.astype(float)), strict=True
        )
        return ", ".join(f"{k}={v!r}" if isinstance(v, str) else f"{k}={v:.9g}" for k, v in shown)

    def describe_extent(self, low: Array, high: Array) -> str:
        """Where some physical boxes (b, D) lie, along the inputs that they do not span."""
        parts = []
        for j, name in enumerate(self.names):
            least, most = low[:, j].min(), high[:, j].max()
            if choice := self.choices.get(j):
                met = [c for c in choice.codes if ((low[:, j] <= c) & (c <= high[:, j])).any()]
                values = " or ".join(repr(choice.value(code)) for code in met)
                parts += [f"{name} {values}"] * (len(met) < len(choice.codes))
            elif least > self.low[j] or most < self.high[j]:
                parts.append(f"{name} {least:.4g} to {most:.4g}")
        return ", ".join(parts) or "the whole domain"

    @property
    def _steps(self) -> Array:
        return self.span[self.whole_axes]

    def _column(self, j: int, column: Any) -> Array:
        if (choice := self.choices.get(j)) and choice.text:
            return choice.encoded(column, self.names[j])
        return numbers(column, "X")

    def _on_levels(self, X: Array) -> Any:
        on = (X[..., self.whole] % 1 == 0).all(-1) if self.whole.any() else True
        for j, choice in self.choices.items():
            on = on & np.isin(X[..., j], choice.codes)
        return on

    def _is_near(self, u: Array, level: Array) -> Mask:
        """Shape (n, D): which discrete coordinates are at a level but for rounding."""
        near = np.zeros((len(u), len(self.names)), bool)
        near[:, self.free] = self.discrete & (abs(u - level) <= 4 * np.finfo(float).eps)
        return near

    def _exact(self, level: Array, X: Array) -> Array:
        """The physical values of those levels, with none of the rounding that X has."""
        exact, rank = X.round(), self.rank(level).round().astype(np.intp)
        for k, j in zip(self.choice_axes, np.flatnonzero(self.free)[self.choice_axes], strict=True):
            exact[:, j] = np.sort(self.choices[j].codes)[rank[:, k]]
        return exact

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
