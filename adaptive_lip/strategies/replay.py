"""Choosing rows from a pool of stored runs, by a strategy that sees only those chosen so far."""

from collections.abc import Callable
from math import prod

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index, first_of_each
from ..assumptions.second_order.axis_grid import Planes
from ..designs.base import Design
from ..designs.tensor_grid import coarse_to_fine
from ..samples import Samples
from ..stopping import Standing
from .base import Request, Source

_GROWTH = 0.15  # of the rows in use: the least that a round asks for
_PATIENCE = 8  # slow rounds, after which each takes more rows around the places that it asks for
_FINEST = 6  # halvings in a search for the widest gap along an axis


class Pool(Source):
    """Stored runs as a loop's source: each point that it asks for becomes the nearest unused row.

    Args:
        aspect: the metric in which rows are near.
        missed: given rows that meet the goal, others that show that to be false.

    Attributes:
        used: the rows so far, in order.
        history: the number of rows and the bound, after each round.
    """

    def __init__(
        self,
        rows: Samples,
        aspect: Array,
        missed: Callable[[Index], Index],
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.aspect, self.missed, self.rng = rows, aspect, missed, rng
        self.used, self.history = np.empty(0, np.intp), list[tuple[int, float]]()
        self._free, self._slow_rounds = np.ones(len(rows), dtype=bool), 0
        self._standing: Standing | None = None
        self._index()

    @property
    def samples(self) -> Samples:
        return self.rows.take(self.used)

    @property
    def standing(self) -> Standing | None:
        return self._standing

    def note(self, standing: Standing) -> None:
        self._standing = standing
        self.history += [(len(self.used), standing.bound)] * bool(len(self.used))

    def request(self) -> Request | None:
        """None once every row is used."""
        nowhere, wanted = self.rows.u[:0], 1 + int(_GROWTH * len(self.used))
        return Request(nowhere, nowhere, wanted, worst_first=True) if self._free.any() else None

    def trials(self, request: Request) -> Array:
        return self.rows.u[self.missed(self.used)]

    def plan(self, points: Array) -> None:
        met, least = self._standing and self._standing.met, _GROWTH * len(self.used)
        if not len(points):
            if met:
                return
            points = self.rows.region.draw(1 + int(least), self.rng)
        each = 1 if met else int(1.4 ** max(self._slow_rounds - _PATIENCE, 0))
        near = self._nearest_free(points, min(each, int(self._free.sum()))).T.ravel()
        new = near[first_of_each(near)]
        self._slow_rounds += len(new) < least / 3
        self.used, self._free[new], self._standing = np.concatenate([self.used, new]), False, None

    def _index(self) -> None:
        """Build a tree of the rows that are free now. For a large pool that is slow."""
        self._indexed = np.flatnonzero(self._free)
        self._tree = KDTree(self.rows.u[self._indexed] * self.aspect, balanced_tree=False)

    def _nearest_free(self, points: Array, each: int) -> Index:
        """Shape (k, each). Used rows are looked past, until a new tree would cost less."""
        count = each
        while True:
            near = self._indexed[self._tree.query(points * self.aspect, range(1, count + 1))[1]]
            if ((free := self._free[near]).sum(1) >= each).all():
                return near[free & (free.cumsum(1) <= each)].reshape(-1, each)
            if (count := 4 * count) * len(points) > len(self._indexed):
                self._index()
                count = each


def coarsest_grid(pool: Samples, design: Design, meets: Callable[[Index], bool]) -> Index | None:
    """Of a pool on a tensor grid, the rows on as few of its planes as will do, coarse to fine.

    None if the pool's own grid does not meet the target.
    """
    d, planes = pool.domain.d, [Planes.of(axis) for axis in pool.u.T]
    full = [np.flatnonzero(axis.count >= 2 ** (d - 1)) for axis in planes]
    if not 0 < prod(map(len, full)) <= 2**d * len(pool):
        return None

    def kept(gaps: Array) -> list[Index]:
        axes = zip(planes, full, gaps, strict=True)
        return [nodes[_thinned(axis.places[nodes], gap)] for axis, nodes, gap in axes]

    def rows(gaps: Array) -> Index:
        on = [np.isin(axis.label, nodes) for axis, nodes in zip(planes, kept(gaps), strict=True)]
        return np.flatnonzero(np.all(on, axis=0))

    def widest(good: Array, bad: Array) -> Array:
        for _ in range(_FINEST):
            middle = np.sqrt(good * bad)
            found = rows(middle)
            if len(found) == len(rows(good)) or meets(found):
                good = middle
            else:
                bad = middle
        return good

    if not meets(rows(np.zeros(d))):
        return None
    gaps = 1 / np.maximum(design.per_axis - 1, 1)
    while not meets(rows(gaps)):
        gaps = gaps / 2
    gaps = widest(gaps, 2 * gaps)
    for j in np.argsort(gaps):
        gaps = widest(gaps, np.where(np.arange(d) == j, 4 * gaps, gaps))
    chosen, axes = rows(gaps), list(zip(planes, kept(gaps), strict=True))
    nodes, shape = [axis.places[index] for axis, index in axes], [len(index) for _, index in axes]
    rank = np.ravel_multi_index(tuple(coarse_to_fine(nodes, gaps**-2).T), shape).argsort()
    at = [index.searchsorted(axis.label[chosen]) for axis, index in axes]
    return chosen[rank[np.ravel_multi_index(at, shape)].argsort(kind="stable")]


def _thinned(nodes: Array, gap: float) -> Index:
    """The fewest of some rising nodes, both ends included, that are at most `gap` apart or next."""
    following, kept = nodes.searchsorted(nodes + gap * (1 + 1e-9), "right") - 1, [0]
    while kept[-1] < len(nodes) - 1:
        kept.append(max(following[kept[-1]], kept[-1] + 1))
    return np.array(kept)
