"""The smallest lattice that covers a box with balls of radius 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..arrays import Array, Mask
from ..geometry.grids import corner_bits, crossed

_SHAPES = 256  # ratios between the axes that are tried
_COARSE = 0.25  # of the covering radius: levels farther apart may each be worth a lattice
_EXACT = 6  # dimensions up to which a staggered lattice's Euclidean radius is found exactly


@dataclass(frozen=True, eq=False)
class Lattice:
    """A grid, or two grids that are staggered along some axes as the bricks of a wall are.

    Attributes:
        steps: shape (d,). A plain axis has so many cells, with a node in the middle of each. A
            staggered one has the nodes 0, 1/steps, …, 1, which belong to the two grids in turn.
        levels: shape (d,); how many values a discrete axis takes, and 0 for the others.
    """

    steps: Array
    staggered: Mask
    levels: Array

    @property
    def size(self) -> float:
        return float(_sizes(self.steps[None], self.staggered)[0])

    @property
    def per_axis(self) -> Array:
        return np.where(self.staggered, (self.steps + 1) / 2, self.steps)

    def points(self, inset: Array | None = None) -> Array:
        return np.vstack([crossed(grid) for grid in self.grids(inset)])

    def grids(self, inset: Array | None = None) -> Iterator[list[Array]]:
        """In the unit cube. `inset` (d,) moves a plain axis's end nodes to that far from a face."""
        inset = 0.5 / self.steps if inset is None else inset
        for parity in range(1 + self.staggered.any()):
            axes = zip(self.steps, self.staggered, self.levels, inset, strict=True)
            yield [_nodes(*axis, parity) for axis in axes]


def _nodes(steps: float, staggered: bool, levels: float, inset: float, parity: int) -> Array:
    if staggered:
        nodes = np.arange(parity, steps + 1, 2) / steps
        return np.round(nodes * (levels - 1)) / (levels - 1) if levels else nodes
    if levels:  # the middle level of each cell
        return (2 * np.arange(steps) + 1) * levels // (2 * steps) / (levels - 1)
    return np.linspace(inset, 1 - inset, int(steps))


@lru_cache(maxsize=256)
def covering_lattice(
    sides: tuple[float, ...], norm: float, levels: tuple[float, ...] | None = None
) -> Lattice:
    """For a box with these sides. Staggering pays on the long axes, and never in the max norm.

    Args:
        levels: as in a `Lattice`. Only the levels need covering, and the nodes lie on them.
    """
    lengths, d = np.maximum(sides, 1e-300), len(sides)
    counts = np.zeros(d) if levels is None else np.array(levels)
    if norm == np.inf:
        served = 2 * np.floor((counts - 1) / lengths) + 1
        steps = np.ceil(np.where(counts > 0, counts / served.clip(1), lengths / 2))
        return Lattice(steps, np.zeros(d, bool), counts)
    lattices = []
    for layered in layerings(lengths, counts):
        rank = np.argsort(np.argsort(-lengths * ~layered, kind="stable"))
        for longest in (0, *range(2, d + 1 - layered.sum())):
            lattices.append(_smallest(lengths, rank < longest, norm, counts, layered))
    return min(lattices, key=lambda pair: pair[0])[1]


def layerings(sides: Array, levels: Array) -> Iterator[Mask]:
    """The sets of discrete axes to try running at every level: none, the coarsest, and so on."""
    apart = np.where(levels > 0, sides / np.maximum(levels - 1, 1), 0)
    for least in np.unique([np.inf, *apart[apart > _COARSE]]):
        yield (apart >= least) | (levels == 1)


def widest_gaps(sides: Array, steps: Array, levels: Array) -> Array:
    """Between nodes that cut each side into so many steps, and are then rounded to its levels."""
    whole = np.maximum(levels - 1, 1)
    return sides / np.where(levels > 0, whole / np.ceil(whole / steps), steps)


def _smallest(
    sides: Array, staggered: Mask, norm: float, levels: Array, layered: Mask
) -> tuple[float, Lattice]:
    """Bisect on the spacing, for many ratios at once. The size is infinite if none covers."""
    spread = np.linspace(0, 0.5, _SHAPES)[:, None]
    ratios = np.exp(spread * np.random.default_rng(0).normal(size=(_SHAPES, len(sides))))
    rates, most = sides * (1 + staggered) * ratios, np.where(levels > 0, levels - staggered, np.inf)

    def steps_at(density: Array) -> Array:
        return np.where(layered, most, np.minimum(np.ceil(density * rates), most))

    def covers(steps: Array) -> Mask:
        # A node in the middle of s levels is ⌊s/2⌋ levels from the farthest.
        across = 2 * (np.ceil(levels / steps) // 2) * sides / np.maximum(levels - 1, 1)
        gaps = np.where((levels > 0) & ~staggered, across, widest_gaps(sides, steps, levels))
        return _radii(gaps, staggered, norm) <= 1

    sparse, dense = np.zeros((_SHAPES, 1)), np.full((_SHAPES, 1), 8.0 * len(sides))
    for _ in range(min(8 + int(np.log2(1 + sides.max())), 24)):
        middle = (sparse + dense) / 2
        enough = covers(steps_at(middle))[:, None]
        sparse, dense = np.where(enough, sparse, middle), np.where(enough, middle, dense)
    steps = steps_at(dense)
    sizes = np.where(covers(steps), _sizes(steps, staggered), np.inf)
    return sizes.min(), Lattice(steps[sizes.argmin()], staggered, levels)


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
