"""A line or a plane through the domain, and what a result holds on it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index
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
        return u

    def near(self, u: Array) -> Index:
        """Which of some unit points to draw: about one layer of them, the nearest to the slice."""
        count = int(len(u) ** (len(self.axes) / self.domain.d))
        if count >= len(u):
            return np.arange(len(u))
        distance = np.abs(u[:, self.others] - self.through[self.others]).max(1)
        return np.flatnonzero(distance <= np.partition(distance, count)[count])

    def paint(self, cells: Cells, side: int, lengths: Array) -> Array:
        """The cells' bounds on `side` pixels along each axis, and NaN where no cell is listed.

        A pixel that holds several cells takes their largest bound. Cells that are listed by their
        sample alone take the pixels nearest to it, in the coordinates u·lengths.
        """
        low, high = self.domain.to_unit(cells.low), self.domain.to_unit(cells.high)
        shape = (side,) * len(self.axes)
        if np.array_equal(low, high):
            tree = KDTree(low * lengths, balanced_tree=False)
            nearest = tree.query(self.grid((np.arange(side) + 0.5) / side) * lengths)[1]
            return cells.bounds[nearest].reshape(shape)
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
        return np.where(image < 0, np.nan, image).reshape(shape)
