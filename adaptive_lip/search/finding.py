"""What a search, or any other method of certification, returns."""

from dataclasses import dataclass

from ..arrays import Array


@dataclass(frozen=True, eq=False)
class Finding:
    """A bound on each column of an objective, with the boxes that prove it, in unit coordinates.

    Attributes:
        bounds: shape (m,).
        attained: the largest value found at a point, and `worst` that point, (d,).
        low, high, cell_bounds: the cells, of shapes (c, d), (c, d) and (c,).
        notes: sentences that the reader of the certificate should see.
        half_widths: as in `Cells`.
    """

    bounds: Array
    attained: float
    worst: Array
    low: Array
    high: Array
    cell_bounds: Array
    notes: tuple[str, ...] = ()
    half_widths: Array | None = None
