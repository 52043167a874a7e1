"""Runs of the simulator, checked and converted for the code that bounds and trains."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .arrays import Array, Index, Shape, non_negative, per_output
from .domain import Domain
from .errors import InputError
from .names import Outputs
from .region import Region, region_of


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
        names: of the outputs, if the simulator gave any.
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
        X, y = domain.rows(X), Outputs.of(y, "y").values
        if y.ndim == 0 or len(y) != len(X):
            raise InputError(f"y needs one row for each of the {len(X)} in X; got shape {y.shape}.")
        shape = y.shape[1:]
        y = y.reshape(len(y), int(np.prod(shape)))
        if not np.isfinite(y).all():
            row = np.argwhere(~np.isfinite(y))[0, 0]
            raise InputError(f"y must be finite; row {row} is not. Leave failed runs out.")
        noise = per_output(non_negative(noise, "noise"), shape, "noise")
        rows = np.flatnonzero(domain.admits(X))
        if len(rows) < len(X):
            X, y = X[rows], y[rows]
        return cls(domain, X, domain.to_unit(X), y, shape, noise, rows)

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
    def rounding_notes(self) -> list[str]:
        """What a certificate must say of runs that are in the domain only up to rounding."""
        domain, notes = self.domain, []
        past = np.maximum(domain.low - self.X, self.X - domain.high).max(0, initial=0)
        for j in np.flatnonzero(past):
            name = domain.names[j]
            notes.append(
                f"Some runs lie up to {past[j]:.2g} past the range of {name}, by rounding. They "
                "are used where they lie, so the assumptions must reach that far."
                if domain.free[j]
                else f"Some runs have the fixed input {name} off by up to {past[j]:.2g}, by "
                "rounding. They are taken as made at its value, so noise must cover any effect."
            )
        return notes

    def take(self, index: Any) -> Self:
        return replace(
            self, X=self.X[index], u=self.u[index], y=self.y[index], rows=self.rows[index]
        )

    def plus(self, u: Array, y: Array) -> Self:
        """With more samples, given as unit points (k, d) and flat outputs (k, m)."""
        X, rows = self.domain.from_unit(u), self.rows.max(initial=-1) + 1 + np.arange(len(u))
        X, u, y = np.vstack([self.X, X]), np.vstack([self.u, u]), np.vstack([self.y, y])
        return replace(self, X=X, u=u, y=y, rows=np.concatenate([self.rows, rows]))

    def describe(self, i: int, output: int = 0) -> str:
        """One sample in words, for an error message."""
        which = f"[{output}]" if self.y.shape[1] > 1 else ""
        where = self.domain.describe(self.X[i])
        return f"sample {self.rows[i]} ({where}; y{which}={self.y[i, output]:.9g})"
