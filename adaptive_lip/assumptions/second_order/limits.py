"""The limits of `Curvature` on any box, whether they are constant, per output or regional."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...geometry.grids import crossed
from ..regional import Raster

KINK_OR_NOISE = (
    "If the output has a kink there, no limit holds: use Lipschitz or Slopes. If it is noisy or "
    "rounded, give noise="
)
Ceiling = Array | Raster  # shape (m,), or one regional constant for all the outputs


@dataclass(frozen=True, eq=False)
class Limits:
    """−down ≤ each eigenvalue ≤ up. Either may be infinite."""

    down: Ceiling
    up: Ceiling

    @property
    def rasters(self) -> list[Raster]:
        return [end for end in (self.down, self.up) if isinstance(end, Raster)]

    @property
    def symmetric(self) -> bool:
        return self.down is self.up

    @cached_property
    def bounded(self) -> bool:
        """Whether every output has both limits finite, at least somewhere."""
        return all(np.isfinite(_rows(end)).any(0).all() for end in (self.down, self.up))

    @cached_property
    def finite(self) -> bool:
        """Whether every limit is finite everywhere."""
        return all(np.isfinite(_rows(end)).all() for end in (self.down, self.up))

    @property
    def sized(self) -> bool:
        """Whether the limits state a size, and not merely a sign as convexity does."""
        ends = [_rows(end) for end in (self.down, self.up)]
        return self.bounded or any(((end > 0) & (end < np.inf)).any() for end in ends)

    @cached_property
    def largest(self) -> Array:
        """Shape (m or 1,): the size of the largest finite limit."""
        rows = [_rows(end) for end in (self.down, self.up)]
        return np.maximum(*(np.where(np.isfinite(end), abs(end), 0).max(0) for end in rows))

    def ordered(self) -> bool:
        """Whether low ≤ high at the centre of each cell of a regional limit."""
        for raster in () if self.symmetric else self.rasters:
            centres = crossed([(axis[1:] + axis[:-1]) / 2 for axis in raster.edges])
            if not np.less_equal(*self.over(centres, centres)).all():
                return False
        return True

    def over(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The low and the high limit on unit boxes (..., d); they broadcast to shape (..., m)."""
        up = _over(self.up, low, high)
        return -(up if self.symmetric else _over(self.down, low, high)), up


def _over(ceiling: Ceiling, low: Array, high: Array) -> Array:
    return ceiling.over(low, high)[..., None] if isinstance(ceiling, Raster) else ceiling


def _rows(ceiling: Ceiling) -> Array:
    return ceiling.values.reshape(-1, 1) if isinstance(ceiling, Raster) else ceiling[None]
