"""Inputs that reach a program in a format such as 8.2e, and so can take only some values."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..domain import Domain
from ..errors import InputError
from .numerals import number
from .waiting import keys_of

# Python's formats for a number, and Fortran's D.
FORMAT = re.compile(r"[<>^]?[-+ ]?#?\d*(?:d|(?:\.\d+)?[DEeFfGg]|\.\d+)")
PROBES = 101  # values of each input that are tried in its field before any run
HALVINGS = 64  # of an interval, which is enough to reach the last bit of a float
# Rounds in a row in which a nearby point may stand in for one that has been run. The random checks
# of the assumptions may need so many; a campaign that needs more is not getting anywhere.
STAND_INS = 20
INWARD_STEPS = 30  # doublings of the step that takes a rounded point back into the region
MOST_PROBES = 10**5  # of an input's values, in `check_resolution`


def formatted(name: str, value: float, form: str) -> str:
    """A value in a format, refused if it is wider than the format's field."""
    text = _text(value, form)
    if (width := re.split(r"[.a-zA-Z]", form)[0].lstrip("<>^+- #")) and len(text) > int(width):
        raise InputError(
            f"{name} = {value:.9g} is written as {text}, which overflows the {int(width)} "
            f"characters of {{{name}:{form}}}. Give it fewer digits, or a wider field."
        )
    return text


def written(value: float, forms: Sequence[str]) -> float:
    """The value that a program reads back."""
    for form in forms:
        value = number(_text(value, form)) + 0.0  # the sum turns -0.0 into 0.0
    return value


def _text(value: float, form: str) -> str:
    if form == "float32":
        with np.errstate(over="ignore"):
            return repr(float(np.float32(value)))
    if form.endswith("D"):
        return format(float(value), form[:-1] + "E").replace("E", "D")
    return format(round(value) if form.endswith("d") else float(value), form)


class Rounding:
    """Moves points to the nearest ones inside the domain that the formats can write.

    Args:
        forms: the formats of an input, by its position.
    """

    def __init__(self, domain: Domain, forms: Mapping[int, Sequence[str]]) -> None:
        self.domain, self.forms = domain, forms
        self.stand_ins = 0
        for j in forms.keys() & domain.choices.keys():
            self._check_choices(j)
        self.ends = {j: self._ends(j) for j in forms}
        self._in_box(domain.from_unit(np.linspace(0, 1, PROBES)[:, None].repeat(domain.d, axis=1)))

    def __call__(self, X: Array) -> Array:
        rounded, domain = self._in_box(X), self.domain
        if not (domain.limits and (out := ~domain.contains(rounded)).any() and self._anchors.n):
            return rounded
        # Rounding took these across the region's edge. Each goes towards a point inside, by
        # doubling steps, until it is written inside.
        u, rows = domain.to_unit(rounded), np.flatnonzero(out)
        anchors = self._anchors.data[self._anchors.query(u)[1]]
        for share in 2.0 ** np.arange(-INWARD_STEPS, 1):
            nearer = domain.snapped(u[rows] + share * (anchors - u)[rows])
            rounded[rows] = self._in_box(domain.from_unit(nearer))
            if not len(rows := rows[~domain.contains(rounded[rows])]):
                break
        return rounded

    @cached_property
    def _anchors(self) -> Any:
        """A k-d tree of unit points that are spread over the region, and can be written."""
        from scipy.spatial import KDTree  # slow to import, and only a region needs it

        X = self._in_box(self.domain.from_unit(self.domain.cover.inside))
        return KDTree(self.domain.to_unit(X[self.domain.contains(X)]))

    def _in_box(self, X: Array) -> Array:
        X = X.copy()
        for j, forms in self.forms.items():
            X[:, j] = [written(value, forms) for value in X[:, j].clip(*self.ends[j]).tolist()]
            for value in X[:, j].tolist():
                for form in forms:
                    formatted(self.domain.names[j], value, form)
        return X

    def plan(self, X: Array, tried: Container[bytes], *, idle: bool) -> Array:
        """The points to run in place of X: rounded, and none of them tried before.

        If the campaign is `idle` and would be left with nothing to run, a nearby point stands in.

        Raises:
            InputError: if the campaign keeps asking for points that have been run.
        """
        rounded = self(X)
        fresh = self._untried(rounded, tried)
        if len(fresh) or not (idle and len(X)):
            self.stand_ins *= not len(fresh)
            return fresh
        self.stand_ins += 1
        untried = self._untried(self._nearby(rounded[0]), tried)
        if len(untried) and self.stand_ins <= STAND_INS:
            return untried[:1]
        raise self._too_coarse(
            f"it needs a run at {self.domain.describe(X[0])}, which is written as "
            f"{self.domain.describe(rounded[0])}, and that has been run"
        )

    def check_resolution(self, calls_on: Callable[[Domain], int | None]) -> None:
        """Refuses formats that cannot write even half the runs needed along one input.

        Args:
            calls_on: the calls that the target takes on a domain, or None if that is not known.
        """
        domain = self.domain
        for j in (j for j in self.forms if domain.free[j] and j not in domain.choices):
            name, fixed = domain.names[j], dict(zip(domain.names, domain.low, strict=True))
            line = Domain(fixed | {name: domain.axes[name]})
            try:
                count = min(calls_on(line) or 0, MOST_PROBES)
            except InputError:  # such as an assumption that cannot be stated on a line
                continue
            values = len(
                np.unique(self._in_box(line.from_unit(np.linspace(0, 1, count)[:, None]))[:, j])
            )
            levels = domain.high[j] - domain.low[j] + 1 if domain.whole[j] else count
            if 2 * values < min(count, levels):
                raise self._too_coarse(f"{name} needs {count:,} values, and it writes {values:,}")

    def _untried(self, X: Array, tried: Container[bytes]) -> Array:
        return X[np.array([key not in tried for key in keys_of(X)], bool) & self.domain.contains(X)]

    def _check_choices(self, j: int) -> None:
        name, forms = self.domain.names[j], self.forms[j]
        choice = self.domain.choices[j]
        for value in choice.values:
            if choice.text or written(value, forms) != value:
                raise InputError(
                    f"{{{name}:{forms[0]}}} cannot write each of {choice}. Write {{{name}}}."
                )

    def _too_coarse(self, reason: str) -> InputError:
        names = self.domain.names
        fields = ", ".join(f"{{{names[j]}:{f}}}" for j, forms in self.forms.items() for f in forms)
        return InputError(
            f"The format {fields} is too coarse for the target: {reason}. Give it more digits, "
            "end the domain at values that it can write, or raise the target."
        )

    def _nearby(self, x: Array) -> Array:
        """Points that can be written, at doubling distances from x along each rounded input."""
        spans = self.domain.high - self.domain.low
        steps = np.diag(spans)[list(self.forms)]
        shares = 2.0 ** np.arange(1 - HALVINGS, 1)
        return self(x + np.vstack([side * share * steps for share in shares for side in (-1, 1)]))

    def _ends(self, j: int) -> tuple[float, float]:
        """The lowest and the highest value of an input that can be written."""
        low, high, forms = float(self.domain.low[j]), float(self.domain.high[j]), self.forms[j]
        ends = []
        for end, other, side in ((low, high, 1), (high, low, -1)):
            outer, inner = end, end if side * (written(end, forms) - end) >= 0 else other
            for _ in range(HALVINGS):
                middle = (outer + inner) / 2
                inside = side * (written(middle, forms) - end) >= 0
                outer, inner = (outer, middle) if inside else (middle, inner)
            ends.append(written(inner, forms))
        if not (low <= ends[0] < ends[1] <= high or low == high == ends[0]):
            name = self.domain.names[j]
            wanted = f"{low!r}" if low == high else f"two values from {low!r} to {high!r}"
            raise InputError(f"{{{name}:{forms[0]}}} cannot write {wanted}. Give it more digits.")
        return ends[0], ends[1]
