"""Radii of Voronoi cells within a box."""

from typing import Any

import numpy as np

from ..arrays import ROUNDING, Array, Index, Mask
from ..domain import Domain
from ..errors import InputError
from .kd_tree import FlatTree
from .threads import in_threads
from .voronoi_kernels import farthest_vertices

MOST_DIMENSIONS = 8
MOST_VERTICES = 2**20  # of one cell at one time
MOST_WORK = 5e9  # in cells of two dimensions
_GROWTH = 3  # of a cell's cost with each dimension
_LEAF = 8  # sites in a leaf of the tree
_GRAIN = 3000  # cells of two dimensions that are worth a thread


def check_size(n: int, d: int, instead: str) -> None:
    """Refuse a diagram that would take hours."""
    if d > MOST_DIMENSIONS:
        raise InputError(
            f"Voronoi cells are limited to {MOST_DIMENSIONS} dimensions; got {d}. The cost of each "
            f"of the {n:,} cells grows about {_GROWTH:g} times with every dimension. {instead}"
        )
    if n > (most := int(MOST_WORK / _GROWTH ** (d - 2))):
        raise InputError(
            f"Voronoi cells in {d} dimensions are limited to {most:,} points, which take hours; "
            f"got {n:,}. {instead}"
        )


class Diagram:
    """The Voronoi cells of at least one site (n, d) in the box [0, sides]."""

    def __init__(self, sites: Array, sides: Array) -> None:
        self.sites, self.unit = sites, 2.0 ** np.frexp(sides.max())[1]  # dividing by it is exact
        self.sides = sides / self.unit
        n, d = sites.shape
        distinct, copy_of = sites, np.arange(n)
        if len(np.unique(sites[:, 0])) < n:
            distinct, copy_of = np.unique(sites, axis=0, return_inverse=True)
            copy_of = copy_of.ravel()  # NumPy 2.0.0 gives a column
        self._tree = FlatTree.of(distinct / self.unit, _LEAF, np.ones(d))
        self._rank = np.argsort(self._tree.order)[copy_of]  # each site's place in the tree

    def farthest(self, which: Index, enough: Array | float = 0.0) -> tuple[Array, Array, Mask]:
        """For the k sites `which`: radii (k,), the farthest points (k, d), and which are exact.

        No radius is too small. A cell is left unfinished once its radius is at most `enough`.
        """
        k, d = len(which), len(self.sides)
        order = np.argsort(self._rank[which])  # the tree's order, which keeps the cache warm
        jobs, limits = self._rank[which][order], np.broadcast_to(enough, k)[order] / self.unit
        steps, settled = np.empty((k, d)), np.empty(k, bool)

        def work(part: slice) -> None:
            todo = np.arange(k)[part]
            # Few cells need much room, so the rest do not pay for setting it aside.
            for room in (min(2 ** (d + 7), MOST_VERTICES), MOST_VERTICES):
                task = self._tree, self.sides, jobs[todo], limits[todo], room
                found, done = farthest_vertices(*task)
                steps[order[todo]], settled[order[todo]] = found, done
                todo = todo[~done]
                todo = todo[np.linalg.norm(found[~done], axis=1) > limits[todo]]
                if not len(todo):
                    break

        in_threads(work, k, grain=max(16, _GRAIN // _GROWTH ** max(d - 2, 0)))
        radii = np.linalg.norm(steps, axis=1) + ROUNDING * np.linalg.norm(self.sides)
        return radii * self.unit, self.sites[which] + steps * self.unit, settled


def cell_radii(X: Any, domain: Any) -> Array:
    """The distance from each point to the farthest point of its Voronoi cell within the domain.

    Distances are Euclidean in the inputs' own units, and in log10 along a `Log` axis. Repeated
    points share one cell. Returns shape (n,).
    """
    domain = Domain(domain)
    X = domain.rows(X)
    check_size(len(X), domain.d, "To bound an error, use certify(method='refine').")
    if len(outside := np.flatnonzero(~domain.contains(X))):
        raise InputError(
            f"X must lie inside the domain; row {outside[0]} ({domain.describe(X[outside[0]])}) "
            "does not. Leave such rows out, or widen the domain."
        )
    if not len(X):
        return np.zeros(0)
    diagram = Diagram(domain.to_unit(X) * domain.span, domain.span)
    radii, _, settled = diagram.farthest(np.arange(len(X)))
    if not settled.all():
        raise InputError(
            f"The cell of row {settled.argmin()} has over {MOST_VERTICES:,} vertices, which is the "
            "limit. To bound an error, use certify(method='refine')."
        )
    return radii
