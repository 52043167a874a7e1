"""The thinnest centred lattice that covers a box, and each of its faces by that face's own points.

That is what interpolation needs: for Delaunay weights, Σλ‖δ‖² ≤ R² throughout a box exactly when
every face of it, of every dimension, has each of its points within R of a sample on that face.

Side j is cut into N_j half-steps. The lattice is the points whose indices are all even or all odd.
A face holds one of the two kinds, and gets the other too, by projection, only where it needs it.
With the right steps this is hexagonal in 2-D, body-centred cubic in 3-D, and D* beyond.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from ..arrays import Array, Mask
from ..geometry.grids import corner_bits, crossed
from .lattice import layerings, staggered_radius_squared, widest_gaps

_CENTRED_INPUTS = 7  # with more, the faces are too many to count, and a plain grid is used
CENTRED_STEP = 3.2  # Σ half-step² at covering radius 1: exact in 3-D, and near enough in others
_TRIALS, _PARENTS = 400, 8  # step sizes tried in each round of the search, and kept for the next


@dataclass(frozen=True, eq=False)
class FaceLattice:
    """A lattice of `count` points, repeated at every level of some discrete axes.

    Attributes:
        layers: shape (d,); how many levels each of those axes has, and 0 for the others.
        steps, squares: for each of the others, how many half-steps it has, and the square of the
            longest, in units of R.
    """

    layers: Array
    steps: Array
    squares: Array
    centred: bool
    count: float

    @property
    def per_axis(self) -> Array:
        """As many along each axis as would make a grid of the same count."""
        along, own = self.layers.copy(), self.layers == 0
        along[own] = self.steps / 2 + 1
        along[own] *= np.exp((np.log(self.count) - np.log(along).sum()) / max(own.sum(), 1))
        return along

    def points(self, cross: Callable[[list[Array]], Array] = crossed) -> Array:
        """Shape (count, d), in the unit cube, and not yet rounded to any levels.

        Args:
            cross: lists the points of a grid, or only those that are wanted.
        """
        own = self.layers == 0

        def listed(indices: list[Array]) -> Array:
            nodes = (index / n for index, n in zip(indices, self.steps, strict=True))
            return cross([np.linspace(0, 1, int(n)) if n else next(nodes) for n in self.layers])

        if not self.centred:
            return listed([np.arange(0, n + 1, 2) for n in self.steps])
        blocks = []  # of the even and the odd points, and of their projections onto faces
        for odd, projected in product((0, 1), corner_bits(len(self.steps)) > 0):
            block = listed(
                [
                    np.array([end for end in (0, n) if end % 2 != odd])
                    if onto_face
                    else np.arange(odd, n + 1, 2)
                    for n, onto_face in zip(self.steps, projected, strict=True)
                ]
            )
            if odd and projected.any():  # the even points take a corner that both kinds reach
                block = block[(block[:, own] % 1 != 0).any(1)]
            if not projected.any() or self.squares[~projected].sum() > 1:
                blocks.append(block)
            elif not odd:  # where faces of the two kinds meet, neither has points of its own
                blocks.append(block[(block[:, own] % 1 == 0)[:, ~projected].any(1)])
        return np.vstack(blocks)


@lru_cache(maxsize=1024)
def thinnest(sides: tuple[float, ...], levels: tuple[float, ...] | None = None) -> FaceLattice:
    """The layout of fewest points for a box whose sides are in units of the covering radius.

    Args:
        levels: how many values each discrete axis takes, and 0 for the others.
    """
    lengths, counts = np.array(sides), np.zeros(len(sides)) if levels is None else np.array(levels)
    found = []
    for layered in layerings(lengths, counts):
        layers, copies, d = counts * layered, float(counts[layered].prod()), int((~layered).sum())
        if not d:
            found.append(FaceLattice(layers, layers[:0], layers[:0], False, copies))
            continue
        axes = lengths[~layered], counts[~layered]
        cells, squares, count = _search(2 / np.sqrt(d), *axes, _grid_fits, _grid_count)
        found.append(FaceLattice(layers, 2 * cells, squares / 4, False, copies * count))
        if 1 < d <= _CENTRED_INPUTS:
            typical = np.sqrt(CENTRED_STEP / d)
            steps, squares, count = _search(typical, *axes, _centred_fits, _centred_count)
            found.append(FaceLattice(layers, steps, squares, True, copies * count))
    return min(found, key=lambda lattice: lattice.count)


def _search(
    typical: float,
    sides: Array,
    levels: Array,
    fits: Callable[[Array], Mask],
    count: Callable[[Array, Array], Array],
) -> tuple[Array, Array, float]:
    """Seeded random search over the numbers of steps, the longest side's found by bisection."""
    rng, last = np.random.default_rng(0), np.lexsort([-sides, levels > 0])[0]
    noise = rng.uniform(-0.8, 0.8, (_TRIALS, len(sides)))
    noise[0] = -0.1  # one start that surely fits
    trials = np.ceil(sides / typical / np.exp(noise)).clip(1)
    whole = np.maximum(levels - 1, 1)
    trials = np.where(levels > 0, np.ceil(whole / (whole // trials).clip(1)), trials)
    for spread in (0.1, 0.03, 0.01, 0.0):
        trials = np.unique(trials, axis=0)
        low = np.zeros(len(trials))
        high = low + np.ceil(16 * sides[last] / typical) + 1
        for _ in range(min(int(np.log2(high[0])) + 1, 60)):
            trials[:, last] = np.ceil((low + high) / 2)
            enough = fits(widest_gaps(sides, trials, levels) ** 2)
            low, high = np.where(enough, [low, trials[:, last]], [trials[:, last], high])
        trials[:, last] = high
        squares = widest_gaps(sides, trials, levels) ** 2
        counts = np.where(fits(squares), count(trials, squares), np.inf)
        order = counts.argsort(kind="stable")[:_PARENTS]
        best, parents = trials[order], trials[rng.choice(order, _TRIALS)]
        moved = parents + rng.normal(size=parents.shape) * np.maximum(spread * parents, 0.7)
        trials = np.vstack([best, moved.round().clip(1)])
    return best[0], widest_gaps(sides, best[0], levels) ** 2, float(counts[order[0]])


def _grid_fits(squares: Array) -> Mask:
    return squares.sum(1) <= 4


def _grid_count(cells: Array, squares: Array) -> Array:
    return (cells + 1).prod(1)


def _centred_fits(squares: Array) -> Mask:
    return staggered_radius_squared(squares) <= 1


def _centred_count(steps: Array, squares: Array) -> Array:
    """How many points `FaceLattice._blocks` gives, for each row of steps."""
    projected = corner_bits(steps.shape[1]) > 0
    needed = (squares @ ~projected.T > 1) | ~projected.any(1)

    def blocks(on_faces: Array, along: Array) -> Array:
        return np.where(projected, on_faces[:, None], along[:, None]).prod(-1)

    ends = steps % 2
    odd, even = blocks(2 - ends, (steps + 1) // 2), blocks(ends, steps // 2 + 1)
    odd -= blocks(2 - ends, ends) * projected.any(1)
    return np.where(needed, odd + even, even - blocks(ends, (steps - 1) // 2)).sum(1)
