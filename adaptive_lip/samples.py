"""Runs of the simulator, checked and converted for the code that bounds and trains."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .arrays import Array, Index, Mask, Shape, non_negative
from .domain import Domain
from .errors import InputError
from .outputs import UNNAMED, Outputs, by_output, flat_names, per_output
from .region import Region, region_of

MOST_OUTPUTS = 20_000_000  # of one run: 160 MB, and more than the nodes of a 256³ grid


@dataclass(frozen=True, eq=False)
class Samples:
    """The runs that lie inside a domain, or past a face only by rounding.

    Attributes:
        X: shape (n, D), in physical units.
        u: shape (n, d), in unit coordinates.
        y: shape (n, m).
        shape: of one output as the user sees it.
        noise: shape (m,); a hard limit on |y − f|.
        rows: shape (n,); where each stands among the runs given, outside ones included.
        names: one for each of the m outputs, or none if they are not known.
    """

    domain: Domain
    X: Array
    u: Array
    y: Array
    shape: Shape
    noise: Array
    rows: Index
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, X: Any, y: Any, domain: Domain, noise: Any = 0.0) -> Self:
        X, (y, names, _) = domain.rows(X), Outputs.of(y, "y")
        if y.ndim == 0 or len(y) != len(X):
            raise InputError(f"y needs one row for each of the {len(X)} in X; got shape {y.shape}.")
        shape = y.shape[1:]
        y = np.ascontiguousarray(y.reshape(len(y), int(np.prod(shape))))
        if y.shape[1] > MOST_OUTPUTS:
            raise InputError(
                f"An output of shape {shape} has {y.shape[1]:,} values, and the limit is "
                f"{MOST_OUTPUTS:,}. Return a coarser field, or only the part that matters."
            )
        if not np.isfinite([y.min(initial=0), y.max(initial=0)]).all():
            row = np.argwhere(~np.isfinite(y))[0, 0]
            raise InputError(f"y must be finite; row {row} is not. Leave failed runs out.")
        names = flat_names(names, shape)
        noise = read_noise(noise, shape, names)
        rows = np.flatnonzero(domain.admits(X))
        if len(rows) < len(X):
            X, y = X[rows], y[rows]
        return cls(domain, X, domain.to_unit(X), y, shape, noise, rows, names)

    def __len__(self) -> int:
        return len(self.u)

    @property
    def region(self) -> Region:
        return region_of(self.domain)

    @property
    def outputs(self) -> Array:
        """y as the user sees it."""
        return self.y.reshape(len(self), *self.shape)

    @property
    def named(self) -> Outputs:
        """`outputs` with their names."""
        return Outputs(self.outputs, self.names)

    @cached_property
    def sizes(self) -> Array:
        """Shape (m,): the largest magnitude of each output."""
        return np.maximum(self.y.max(0, initial=0), -self.y.min(0, initial=0))

    def label(self, output: int) -> str:
        """What to call a flat output, whether or not it has a name."""
        return (self.names or flat_names(UNNAMED, self.shape))[output]

    def per_output(self, value: Any, what: str, default: float | None = None) -> Array:
        """Shape (m,), from one value, an array or a dict by name. See `outputs.per_output`."""
        return per_output(value, self.shape, what, self.names, default)

    def in_order(self, names: tuple[str, ...]) -> Self:
        """With named outputs in the order of other runs', which has one name for each."""
        order = Outputs(np.arange(self.y.shape[1], dtype=float), self.names).ordered(names)
        columns = order.astype(np.intp)
        own = tuple(self.names[j] for j in columns) if self.names else ()
        return replace(self, y=self.y.take(columns, 1), noise=self.noise[columns], names=own)

    @cached_property
    def past_faces(self) -> Mask:
        """Shape (n,): which runs rounding has put past a face, along an input that varies."""
        domain = self.domain
        return ((domain.low > self.X) | (domain.high < self.X))[:, domain.free].any(1)

    @property
    def rounding_notes(self) -> list[str]:
        """What a certificate must say of runs that are in the domain only up to rounding."""
        domain, notes = self.domain, []
        past = np.maximum(domain.low - self.X, self.X - domain.high).max(0, initial=0)
        for j in np.flatnonzero(past):
            name = domain.names[j]
            notes.append(
                f"Some runs lie up to {past[j]:.2g} past the range of {name}, by rounding. They "
                "are used where they lie, so the assumptions must reach that far, and a regional "
                "constant with the value that it has just inside."
                if domain.free[j]
                else f"Some runs have the fixed input {name} off by up to {past[j]:.2g}, by "
                "rounding. They are taken as made at its value, so noise must cover any effect."
            )
        return notes

    @cached_property
    def slices(self) -> "list[Samples]":
        """The runs of each of `domain.slices()`, in its own unit coordinates."""
        domain = self.domain
        if not len(domain.choice_axes):
            return [self]
        within = replace(self, u=domain.without_choices(self.u))
        pairs = zip(domain.slices(), domain.by_slice(self.u), strict=True)
        return [replace(within.take(rows), domain=part) for part, rows in pairs]

    def take(self, index: Any) -> Self:
        return replace(
            self, X=self.X[index], u=self.u[index], y=self.y[index], rows=self.rows[index]
        )

    def only(self, outputs: slice | Index) -> "Samples":
        """With only some of the flat outputs."""
        y, noise = np.ascontiguousarray(self.y[:, outputs]), self.noise[outputs]
        return Samples(self.domain, self.X, self.u, y, y.shape[1:], noise, self.rows)

    def plus(self, u: Array, y: Array) -> Self:
        """With more samples, given as unit points (k, d) and flat outputs (k, m)."""
        X, rows = self.domain.from_unit(u), self.rows.max(initial=-1) + 1 + np.arange(len(u))
        X, u, y = np.vstack([self.X, X]), np.vstack([self.u, u]), np.vstack([self.y, y])
        return replace(self, X=X, u=u, y=y, rows=np.concatenate([self.rows, rows]))

    def describe(self, i: int, output: int = 0) -> str:
        """One sample in words, for an error message."""
        where = self.domain.describe(self.X[i])
        return f"sample {self.rows[i]} ({where}; {self.label(output)}={self.y[i, output]:.9g})"


def read_noise(noise: Any, shape: Shape, names: tuple[str, ...]) -> Array:
    return per_output(by_output(noise, "noise", non_negative), shape, "noise", names, default=0)
