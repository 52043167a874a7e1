"""A line or a plane through the domain, and what a result holds on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index, Mask
from ..certificates.certificate import Cells
from ..domain import Domain


@dataclass(frozen=True, eq=False)
class Slice:
    """The free inputs `axes`, one or two, vary. The others stay as at the unit point `through`."""

    domain: Domain
    axes: list[int]
    through: Array

    @property
    def others(self) -> list[int]:
        return [j for j in range(self.domain.d) if j not in self.axes]

    @property
    def columns(self) -> Index:
        """Where `axes` stand among all the inputs."""
        return np.flatnonzero(self.domain.free)[self.axes]

    def ticks(self, steps: Array) -> Array:
        """Shape (axes, k): the physical values at some unit steps along each axis."""
        return self.domain.from_unit(np.tile(steps[:, None], self.domain.d)).T[self.columns]

    def grid(self, steps: Array) -> Array:
        """Unit points at those steps along every axis, the first axis varying slowest."""
        u = np.tile(self.through, (len(steps) ** len(self.axes), 1))
        mesh = np.meshgrid(*[steps] * len(self.axes), indexing="ij")
        u[:, self.axes] = np.stack(mesh, -1).reshape(len(u), -1)
        return self.domain.snapped(u)

    def near(self, u: Array) -> Index:
        """Which of some unit points to draw: about one layer of them, the nearest to the slice."""
        held = [j for j in self.others if j in self.domain.choice_axes]
        rows = np.flatnonzero((u[:, held] == self.through[held]).all(1))
        count = int(len(rows) ** (len(self.axes) / (self.domain.d - len(held))))
        if count >= len(rows):
            return rows
        distance = np.abs(u[rows][:, self.others] - self.through[self.others]).max(1)
        return rows[distance <= np.partition(distance, count)[count]]

    def inside(self, steps: Array) -> Mask:
        """Which points of the `grid` lie in the region."""
        return self.domain.admits(self.domain.from_unit(self.grid(steps)))

    def sample(self, function: Callable[[Array], Array], steps: Array) -> Array:
        """A function of physical points on the `grid`, with NaN outside the region."""
        inside = self.inside(steps)
        X = self.domain.from_unit(np.vstack([self.through, self.grid(steps)[inside]]))
        found = function(X)[1:]  # `through` is inside, so that there is always a point
        values = np.full((len(inside), *found.shape[1:]), np.nan)
        values[inside] = found
        return values

    def paint(self, cells: Cells, side: int, lengths: Array) -> Array:
        """The cells' bounds on `side` pixels along each axis, and NaN where no cell is listed.

        A pixel that holds several cells takes their largest bound. Cells that are listed by their
        sample alone take the pixels nearest to it, in the coordinates u·lengths.
        """
        low, high = self.domain.to_unit(cells.low), self.domain.to_unit(cells.high)
        shape = (side,) * len(self.axes)
        centres = (np.arange(side) + 0.5) / side
        if np.array_equal(low, high):
            tree = KDTree(low * lengths, balanced_tree=False)
            nearest = tree.query(self.grid(centres) * lengths)[1]
            return np.where(self.inside(centres), cells.bounds[nearest], np.nan).reshape(shape)
        # A level is drawn as reaching halfway to the next.
        rank, half = self.domain.rank, self.domain.discrete / 2
        low, high = (
            self.domain.at_rank(rank(u) + step) for u, step in ((low, -half), (high, half))
        )
        if half.any():
            low, high = low.clip(0, 1), high.clip(0, 1)
        at = self.through[self.others].clip(1e-12, 1 - 1e-12)
        cut = ((low[:, self.others] <= at) & (at < high[:, self.others])).all(1)
        first, last = (np.rint(end[cut][:, self.axes] * side).astype(int) for end in (low, high))
        first = first.clip(0, side - 1)
        sizes = np.maximum(last - first, 1)
        areas = sizes.prod(1)
        owner = np.repeat(np.arange(len(areas)), areas)
        place, pixel = np.arange(len(owner)) - (areas.cumsum() - areas)[owner], 0
        for j in range(len(self.axes)):
            place, step = np.divmod(place, sizes[owner, j])
            pixel = pixel * side + first[owner, j] + step
        image = np.full(side ** len(self.axes), -np.inf)
        np.maximum.at(image, pixel, cells.bounds[cut][owner])
        return np.where((image < 0) | ~self.inside(centres), np.nan, image).reshape(shape)
