"""The kinds of input besides a plain range: logarithmic, whole numbers, and choices."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from ..arrays import Array, numbers
from ..errors import InputError, nearest_name
from .columns import name_key

FLOAT32 = 2.0**-23  # the share of a value that float32's rounding may move it by
_LARGEST_WHOLE = 10**12  # up to which unit coordinates still tell whole numbers well apart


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


@dataclass(frozen=True)
class Integer:
    """Whole numbers from low to high, both included. Assumptions hold between them too."""

    low: int
    high: int

    def __post_init__(self) -> None:
        ends = numbers((self.low, self.high), "The ends of an Integer")
        if ends.shape != (2,) or not (ends[0] <= ends[1] and (ends == ends.round()).all()):
            raise InputError(f"An Integer needs whole numbers with low <= high; got {self}.")
        if abs(ends).max() > _LARGEST_WHOLE:
            raise InputError(f"An Integer may reach ±{_LARGEST_WHOLE:.0e} at most; got {self}.")
        object.__setattr__(self, "low", int(ends[0]))
        object.__setattr__(self, "high", int(ends[1]))


class Choice:
    """One of some numbers or texts, with nothing assumed from one value to another.

    Attributes:
        values: as given.
        text: whether any of them is text.
        codes: the number that stands for each inside the package. A number is itself. A text is its
            index, or among numbers one below them all: −1, −2 and so on if none is negative.
        known: `values`, and then any that a store's earlier domains had. Those have codes too, so
            that their runs can be shown and told, and they lie outside the domain.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"Choice takes a list of numbers or texts; got {values!r:.80}.")
        listed = sorted(values, key=repr) if isinstance(values, Set) else values
        self.values = tuple(v.item() if isinstance(v, np.generic) else v for v in listed)
        if not self.values:
            raise InputError("Choice needs at least one value.")
        for value in self.values:
            if not (
                isinstance(value, str) or (isinstance(value, Real) and np.isfinite(float(value)))
            ):
                raise InputError(f"A choice must be text or a finite number; got {value!r:.80}.")
        if len(set(self.values)) < len(self.values):
            raise InputError(f"Each choice must be listed once; got {list(self.values)!r:.200}.")
        self.text = any(isinstance(value, str) for value in self.values)
        self.known: tuple[Any, ...] = self.values
        self.codes = self.known_codes

    @property
    def known_codes(self) -> Array:
        given = [value for value in self.values if not isinstance(value, str)]
        if not given:
            return np.arange(len(self.known), dtype=np.float64)
        step, codes = 1 - np.floor(min(0, *given)), dict[float, None]()
        spare = (-step * k for k in count(1))
        for value in self.known:
            taken = isinstance(value, str) or float(value) in codes
            codes[next(code for code in spare if code not in codes) if taken else value] = None
        return np.array(list(codes), np.float64)

    def encoded(self, column: Any, name: str) -> Array:
        """The codes of some text choices. Letter case and spaces count only where they must."""
        given = np.asarray(column, dtype=object)
        try:
            known = self.known_codes
            codes = {value: known[self._index(value, name)] for value in set(given.flat)}
        except TypeError:
            raise InputError(f"Each {name} must be one of {self}; got {column!r:.80}.") from None
        return np.array([codes[value] for value in given.flat], np.float64).reshape(given.shape)

    def snapped(self, column: Array) -> Array:
        """Numbers, each as the choice that it is but for the digits that a file has dropped."""
        levels = np.sort(self.codes)
        nearest = levels[np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, column)]
        return np.where(abs(column - nearest) <= FLOAT32 * abs(nearest), nearest, column)

    def value(self, code: float) -> Any:
        """The choice that a code stands for. A number that is none of them stays as it is."""
        found = np.flatnonzero(self.known_codes == code)
        return self.known[found[0]] if len(found) else code

    def _index(self, given: Any, name: str) -> int:
        if given in self.known:
            return self.known.index(given)
        loose = [i for i, value in enumerate(self.known) if name_key(value) == name_key(given)]
        if len(loose) != 1:
            hint = nearest_name(given, map(str, self.values))
            raise InputError(f"{given!r:.80} is not a choice of {name!r}. {hint}")
        return loose[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Choice) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __repr__(self) -> str:
        return f"Choice({list(self.values)})"


Axis = Log | Integer | Choice | tuple[float, float]


def ends_of(name: str, axis: Any) -> tuple[float, float]:
    """The least and the greatest number that an input takes."""
    if isinstance(axis, Choice):
        return axis.codes.min(), axis.codes.max()
    given = (axis.low, axis.high) if isinstance(axis, Log | Integer) else axis
    listed = isinstance(given, list | tuple) and any(isinstance(end, str) for end in given)
    try:
        ends = numbers(given, f"Input {name!r}")
    except InputError as error:
        raise InputError(f"{error}{' For text, use Choice([...]).' * listed}") from None
    if ends.shape not in ((), (2,)):
        raise InputError(
            f"Input {name!r} must be (low, high), a Log or one value; got {axis!r}. For a list of "
            "values, use Choice([...])."
        )
    low, high = np.broadcast_to(ends, 2).tolist()
    if not 0 <= high - low < np.inf:
        raise InputError(f"Input {name!r} needs finite ends with low <= high; got {axis!r}.")
    return low, high
