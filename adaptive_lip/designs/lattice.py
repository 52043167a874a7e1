"""The smallest lattice that covers a box with balls of radius 1."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..arrays import Array, Mask
from ..geometry.grids import corner_bits, crossed

_SHAPES = 256  # ratios between the axes that are tried
_EXACT = 6  # dimensions up to which a staggered lattice's Euclidean radius is found exactly


@dataclass(frozen=True, eq=False)
class Lattice:
    """A grid, or two grids that are staggered along some axes as the bricks of a wall are.

    Attributes:
        steps: shape (d,). A plain axis has so many cells, with a node in the middle of each. A
            staggered one has the nodes 0, 1/steps, …, 1, which belong to the two grids in turn.
    """

    steps: Array
    staggered: Mask

    @property
    def size(self) -> float:
        return float(_sizes(self.steps[None], self.staggered)[0])

    @property
    def per_axis(self) -> Array:
        return np.where(self.staggered, (self.steps + 1) / 2, self.steps)

    def points(self, inset: Array | None = None) -> Array:
        """In the unit cube. `inset` (d,) moves a plain axis's end nodes to that far from a face."""
        inset = 0.5 / self.steps if inset is None else inset
        grids = []
        for parity in range(1 + self.staggered.any()):
            axes = [
                np.arange(parity, steps + 1, 2) / steps
                if both
                else np.linspace(end, 1 - end, int(steps))
                for steps, both, end in zip(self.steps, self.staggered, inset, strict=True)
            ]
            grids.append(crossed(axes))
        return np.vstack(grids)


@lru_cache(maxsize=256)
def covering_lattice(sides: tuple[float, ...], norm: float) -> Lattice:
    """For a box with these sides. Staggering pays on the long axes, and never in the max norm."""
    lengths, d = np.maximum(sides, 1e-300), len(sides)
    rank = np.argsort(np.argsort(-lengths, kind="stable"))
    if norm == np.inf:
        return Lattice(np.ceil(lengths / 2), rank < 0)
    lattices = [_smallest(lengths, rank < longest, norm) for longest in (0, *range(2, d + 1))]
    return min(lattices, key=lambda lattice: lattice.size)


def _smallest(sides: Array, staggered: Mask, norm: float) -> Lattice:
    """Bisect on the spacing, for many ratios between the axes at once."""
    spread = np.linspace(0, 0.5, _SHAPES)[:, None]
    ratios = np.exp(spread * np.random.default_rng(0).normal(size=(_SHAPES, len(sides))))
    rates = sides * (1 + staggered) * ratios
    sparse, dense = np.zeros((_SHAPES, 1)), np.full((_SHAPES, 1), 8.0 * len(sides))
    for _ in range(min(8 + int(np.log2(1 + sides.max())), 24)):
        middle = (sparse + dense) / 2
        covers = (_radii(sides / np.ceil(middle * rates), staggered, norm) <= 1)[:, None]
        sparse, dense = np.where(covers, sparse, middle), np.where(covers, middle, dense)
    steps = np.ceil(dense * rates)
    covers = _radii(sides / steps, staggered, norm) <= 1
    return Lattice(steps[np.where(covers, _sizes(steps, staggered), np.inf).argmin()], staggered)


def _sizes(steps: Array, staggered: Mask) -> Array:
    with np.errstate(over="ignore"):
        even, odd = (steps[:, staggered] // 2 + 1).prod(1), np.ceil(steps[:, staggered] / 2).prod(1)
        return steps[:, ~staggered].prod(1) * (even + odd if staggered.any() else 1)


def _radii(gaps: Array, staggered: Mask, norm: float) -> Array:
    """The covering radius for each row of gaps (c, d). A plain axis adds half its gap."""
    if norm == 1:
        return gaps.sum(1) / 2
    squares = gaps[:, staggered] ** 2
    exact = 0 < staggered.sum() <= _EXACT
    inner = staggered_radius_squared(squares) if exact else squares.sum(1) / 2
    return np.sqrt(inner + (gaps[:, ~staggered] ** 2).sum(1) / 4)


def staggered_radius_squared(squares: Array) -> Array:
    """The squared covering radius of two staggered grids, for rows of squared gaps w (c, d).

    A point lies in a box with a node at two opposite corners. The farthest from both maximises
    Σ w·s² over 0 ≤ s ≤ 1 with Σ w·s ≤ Σw/2, which is at a vertex: one s at most is not 0 or 1.
    """
    ones = corner_bits(squares.shape[1])
    full = (squares @ ones.T)[..., None]
    left, own = squares.sum(1)[:, None, None] / 2 - full, squares[:, None] + 1e-300
    part = np.minimum(left.clip(0), own)
    return np.where((left >= 0) & (ones == 0), full + part * (part / own), 0).max((1, 2))
