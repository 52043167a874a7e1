"""The thinnest centred lattice that covers a box, and each of its faces by that face's own points.

That is what interpolation needs: for Delaunay weights, Σλ‖δ‖² ≤ R² throughout a box exactly when
every face of it, of every dimension, has each of its points within R of a sample on that face.

Side j is cut into N_j half-steps. The lattice is the points whose indices are all even or all odd.
A face holds one of the two kinds, and gets the other too, by projection, only where it needs it.
With the right steps this is hexagonal in 2-D, body-centred cubic in 3-D, and D* beyond.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from ..arrays import Array, Mask
from ..geometry.grids import corner_bits, crossed
from .lattice import staggered_radius_squared

_CENTRED_INPUTS = 7  # with more, the faces are too many to count, and a plain grid is used
CENTRED_STEP = 3.2  # Σ half-step² at covering radius 1: exact in 3-D, and near enough in others
_TRIALS, _PARENTS = 400, 8  # step sizes tried in each round of the search, and kept for the next


@dataclass(frozen=True, eq=False)
class FaceLattice:
    """`steps` half-steps along each of the `sides` (in units of R), with `count` points in all."""

    sides: Array
    steps: Array
    centred: bool
    count: float

    @property
    def per_axis(self) -> Array:
        """As many along each axis as would make a grid of the same count."""
        along = self.steps / 2 + 1
        return along * np.exp((np.log(self.count) - np.log(along).sum()) / len(along))

    def points(self) -> Array:
        """Shape (count, d), in the unit cube."""
        return np.vstack(list(self._blocks())) / self.steps

    def _blocks(self) -> Iterator[Array]:
        """The indices of the even and the odd points, and of their projections onto faces."""
        steps, squares = self.steps.astype(int), (self.sides / self.steps) ** 2
        if not self.centred:
            yield crossed([np.arange(0, n + 1, 2) for n in steps])
            return
        for odd, projected in product((0, 1), corner_bits(len(steps)) > 0):
            block = crossed(
                [
                    np.array([end for end in (0, n) if end % 2 != odd], int)
                    if onto_face
                    else np.arange(odd, n + 1, 2)
                    for n, onto_face in zip(steps, projected, strict=True)
                ]
            )
            if odd and projected.any():  # the even points take a corner that both kinds reach
                block = block[(block % steps != 0).any(1)]
            if not projected.any() or squares[~projected].sum() > 1:
                yield block
            elif not odd:  # where faces of the two kinds meet, neither has points of its own
                yield block[(block % steps == 0)[:, ~projected].any(1)]


@lru_cache(maxsize=1024)
def thinnest(sides: tuple[float, ...]) -> FaceLattice:
    """The layout of fewest points for a box whose sides are in units of the covering radius."""
    lengths = np.array(sides)
    cells, count = _search(2 * np.sqrt(len(sides)) ** -1, lengths, _grid_fits, _grid_count)
    best = FaceLattice(lengths, 2 * cells, False, count)
    if 1 < len(sides) <= _CENTRED_INPUTS:
        typical = np.sqrt(CENTRED_STEP / len(sides))
        steps, count = _search(typical, lengths, _centred_fits, _centred_count)
        if count < best.count:
            return FaceLattice(lengths, steps, True, count)
    return best


def _search(
    typical: float,
    sides: Array,
    fits: Callable[[Array], Mask],
    count: Callable[[Array, Array], Array],
) -> tuple[Array, float]:
    """Seeded random search over the numbers of steps, the longest side's found by bisection."""
    rng, last = np.random.default_rng(0), sides.argmax()
    noise = rng.uniform(-0.8, 0.8, (_TRIALS, len(sides)))
    noise[0] = -0.1  # one start that surely fits
    trials = np.ceil(sides / typical / np.exp(noise)).clip(1)
    for spread in (0.1, 0.03, 0.01, 0.0):
        trials = np.unique(trials, axis=0)
        low = np.zeros(len(trials))
        high = low + np.ceil(16 * sides[last] / typical) + 1
        for _ in range(min(int(np.log2(high[0])) + 1, 60)):
            trials[:, last] = np.ceil((low + high) / 2)
            enough = fits((sides / trials) ** 2)
            low, high = np.where(enough, [low, trials[:, last]], [trials[:, last], high])
        trials[:, last] = high
        squares = (sides / trials) ** 2
        counts = np.where(fits(squares), count(trials, squares), np.inf)
        order = counts.argsort(kind="stable")[:_PARENTS]
        best, parents = trials[order], trials[rng.choice(order, _TRIALS)]
        moved = parents + rng.normal(size=parents.shape) * np.maximum(spread * parents, 0.7)
        trials = np.vstack([best, moved.round().clip(1)])
    return best[0], float(counts[order[0]])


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
