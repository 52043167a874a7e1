"""The part of a domain's region that lies in a box, and points in it at which to look."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from ..arrays import Array, Index, Mask
from ..domain import Domain
from ..domain.cover import Cover
from ..geometry.grids import corner_bits
from ..geometry.picking import untried
from ..region import Region, region_of

CORNERED = 6  # with more inputs than this, the corners are too many to run them all
_SAME_CORNER = 0.05  # of the region's extent: corners that are nearer together count as one
_TILT = 0.1  # of a direction, at random, so that it leads to a corner and not to a whole face
_GENERATIONS = 40  # for each input: the most steps of an evolution
_SETTLED = 1e-5  # of the domain: a population that is this narrow has found its maximum


@dataclass(frozen=True, eq=False)
class Window:
    """The points of a domain whose unit coordinates lie between `low` and `high`."""

    domain: Domain
    low: Array
    high: Array

    @classmethod
    def whole(cls, domain: Domain) -> Self:
        return cls(domain, np.zeros(domain.d), np.ones(domain.d))

    @cached_property
    def region(self) -> Region:
        return region_of(self.domain)

    def describe(self) -> str:
        """The box in words, by the inputs whose range it narrows."""
        domain, narrow = self.domain, np.flatnonzero((self.low > 0) | (self.high < 1))
        low, high = domain.from_unit(np.array([self.low, self.high]))[:, domain.free]
        sides = [f"{domain.free_names[j]} {low[j]:.4g} to {high[j]:.4g}" for j in narrow]
        return ", ".join(sides) or "the domain"

    def holds(self, points: Array) -> Mask:
        """Which points (..., d) lie in the box, whether or not in the region."""
        return np.asarray(((points >= self.low) & (points <= self.high)).all(-1))

    def moved_in(self, points: Array) -> Array:
        """Points (..., d) moved into the box, and then into the region, which may undo that."""
        flat = points.clip(self.low, self.high).reshape(-1, len(self.low))
        return self.region.nearest(flat).reshape(points.shape)

    def tried(self, height: Callable[[Array], Array], points: Array) -> tuple[Array, Array]:
        """Points (..., d) put in the box and on levels, and their heights: −inf if outside."""
        points = self.domain.snapped(points.clip(self.low, self.high))
        inside = self.holds(points)
        inside[inside] = self.region.contains(points[inside])
        heights = np.full(inside.shape, -np.inf)
        if inside.any():
            heights[inside] = height(points[inside])
        return points, heights

    def scattered(self, rng: np.random.Generator) -> Array:
        """Points in the box, half of them drawn towards its faces, edges and corners."""
        points = rng.random((100 + 50 * len(self.low), len(self.low)))
        points[::2] = np.clip(2 * points[::2] - 0.5, 0, 1)
        return self.low + points * (self.high - self.low)

    def landmarks(self, rng: np.random.Generator) -> Array:
        """The region's corners in the box, and points inside that `scattered` ones may miss."""
        if not (self.domain.limits or self.domain.discrete.all()):
            return np.empty((0, len(self.low)))
        inside, ends = self.domain.cover.inside, corners(self.domain)
        inside = rng.permutation(np.unique(inside[self.holds(inside)], axis=0))
        return np.vstack([ends[self.holds(ends)], inside[: 100 + 50 * len(self.low)]])

    def evolved(
        self, height: Callable[[Array, Index], Array], populations: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The best point (k, d) that each of some populations (k, p, d) reaches, and its height.

        It is differential evolution, which needs to know only whether a point is inside, and whose
        steps take the shape of an edge or a corner. `height` is given points and their populations.
        """
        (k, p, d), groups = populations.shape, np.indices(populations.shape[:2])[0]

        def tried(points: Array) -> tuple[Array, Array]:
            points, heights = self.tried(lambda u: np.zeros(len(u)), points)
            if (inside := heights == 0).any():
                heights[inside] = height(points[inside], groups[inside])
            return points, heights

        points, heights = tried(populations)
        for _ in range(_GENERATIONS * d):
            leaders = np.argsort(-heights, axis=1)[groups, rng.integers(p // 4, size=(k, p))]
            first, second = points[groups, rng.integers(p, size=(2, k, p))]
            step = points[groups, leaders] - points + first - second
            trials, found = tried(points + rng.uniform(0.4, 1, (k, p, 1)) * step)
            better = found >= heights
            points[better], heights[better] = trials[better], found[better]
            if np.ptp(points, axis=1).max() < _SETTLED:
                break
        return points[range(k), heights.argmax(1)], heights.max(1)


def population_size(d: int) -> int:
    return 16 + 6 * d


def outermost(domain: Domain, directions: Array) -> Array:
    """Shape (k, d): the points of the region that lie farthest in some directions (k, d)."""
    if not domain.limits:
        return (directions > 0).astype(float)
    inside, rng = domain.cover.inside, np.random.default_rng(0)
    order = np.argsort(-directions @ inside.T, axis=1)
    starts = inside[order[:, np.arange(population_size(domain.d)) % len(inside)]]
    return Window.whole(domain).evolved(lambda u, k: (u * directions[k]).sum(1), starts, rng)[0]


def corners(domain: Domain) -> Array:
    """The points of the region that stick out: all the corners of a box, if they are few."""
    if domain.limits:
        return _corners(domain.cover)
    return corner_bits(domain.d).astype(float) if domain.d <= CORNERED else np.empty((0, domain.d))


def extent(domain: Domain) -> Array:
    """Shape (d,): how much of each input's range the region spans."""
    return np.ptp(corners(domain), axis=0).clip(min=1e-9) if domain.limits else np.ones(domain.d)


def unrun(domain: Domain, runs: Array) -> Array:
    """Some points of a domain of whole numbers that have no run. With none, it is exhausted."""
    known = np.unique(np.vstack([domain.cover.inside, corners(domain)]), axis=0)
    return known[untried(known, runs)]


def exhausted(domain: Domain, runs: Array) -> bool:
    return bool(domain.discrete.all()) and not len(unrun(domain, runs))


@lru_cache(maxsize=64)
def _corners(cover: Cover) -> Array:
    domain, d = Domain(cover.inputs.axes, where=cover.limits), cover.inputs.d
    diagonals = corners(domain.box) - 0.5
    directions = np.vstack([diagonals, np.eye(d), -np.eye(d)])
    directions += _TILT / d * np.random.default_rng(0).uniform(-1, 1, directions.shape)
    sides = np.ptp(cover.inside, axis=0).clip(min=1e-9)
    found = outermost(domain, directions / sides)
    return found[~np.tril(cdist(found / sides, found / sides) < _SAME_CORNER, -1).any(1)]
