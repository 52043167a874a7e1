"""Choosing rows from a pool of stored runs, by a strategy that sees only those chosen so far."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Index
from ..assumptions.base import Design
from ..assumptions.second_order.axis_grid import Planes
from ..designs.tensor_grid import coarse_to_fine
from ..samples import Samples
from .base import Request, Standing, Strategy

_GROWTH = 0.15  # of the rows in use: the least that a round asks for
_PATIENCE = 8  # slow rounds, after which each takes more rows around the places that it asks for
_FINEST = 6  # halvings in a search for the widest gap along an axis


def rounds(
    strategy: Strategy, pool: Samples, aspect: Array, missed: Callable[[Index], Index]
) -> Iterator[tuple[Index, Standing]]:
    """The loop, with each point that it asks for replaced by the nearest row not yet used.

    Yields the rows in use after each round. It ends at the target, in trouble, or with every row.

    Args:
        missed: given rows that meet the target, others that show them to be wrong.
    """
    used, nowhere, slow = np.empty(0, np.intp), pool.u[:0], 0
    places, standing, free = pool.u * aspect, Standing(np.inf), np.ones(len(pool), dtype=bool)
    tree, listed = KDTree(places), np.arange(len(pool))
    while free.any() and not standing.trouble:
        if standing.met:
            if not len(new := missed(used)):
                return
        else:
            request = Request(nowhere, nowhere, 1 + int(_GROWTH * len(used)), mending=True)
            points = strategy.propose(pool.take(used), request)
            if not len(points):
                points = strategy.rng.random((request.wanted, pool.domain.d))
            if len(listed) > free.sum():
                listed = np.flatnonzero(free)
                tree = KDTree(places[listed], balanced_tree=False)
            each = min(int(1.4 ** max(slow - _PATIENCE, 0)), len(listed))
            near = listed[tree.query(points * aspect, range(1, each + 1))[1].T.ravel()]
            new = near[np.sort(np.unique(near, return_index=True)[1])]
        slow += len(new) < _GROWTH / 3 * len(used)
        used, free[new] = np.concatenate([used, new]), False
        standing = strategy.assess(pool.take(used))
        yield used, standing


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
