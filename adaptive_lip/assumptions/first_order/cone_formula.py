"""The lowest of the cones at a point, in operations that can be traced into a program."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...geometry.kd_tree import FlatTree
from ...program.tracing import lowest
from ...samples import Samples

_LEAF = 8  # cones to a leaf of the tree


@dataclass(frozen=True, eq=False)
class ConeFormula:
    """min_i heights_i + factor · reach(term(u − u_i, u_i − u)), for each of c columns.

    Tensors have the axes (d, b, c, cones), or the last of them.

    Attributes:
        heights: shape (n, c).
        factor: shape (c, 1).
        rates: shape (d, 1, c, 1); the sum of each term's rates of rise, ahead and behind.
    """

    samples: Samples
    heights: Array
    factor: Tensor
    rates: Tensor
    aspect: Array
    term: Callable[[Tensor, Tensor], Tensor]
    reach: Callable[[Tensor], Tensor]

    def __call__(self, u: Tensor, x: Tensor) -> Tensor:
        """Shape (c, b), from the free inputs in unit and in physical coordinates."""
        tree = FlatTree.of(self.samples.u, _LEAF, self.aspect)
        physical = self.samples.X[:, self.samples.domain.free][tree.order]
        heights, places = self.heights[tree.order], np.array([tree.points, physical])
        # Find the lowest cones without gradients, and then compute those alone with them.
        index = self._search(tree, places, heights, u.detach(), x.detach())[:, :, None]
        (d, c), n = (len(self.aspect), len(self.factor)), len(heights)
        starts = n * torch.arange(max(d, c))[:, None]  # of a flat table's rows
        apexes = [torch.tensor(table.T).take(index + starts[:d, None, None]) for table in places]
        step = self._step([_spread(u), _spread(x)], apexes)
        terms = self.term(step, -step)  # where one is 0 or infinite, its gradient would be NaN
        step = torch.where((terms > 0) & terms.isfinite(), step, step.detach())
        rise = self.factor * self.reach(self.term(step, -step))
        return (torch.tensor(heights.T).take(index + starts[:c]) + rise)[:, :, 0].T

    def _search(
        self, tree: FlatTree, places: Array, heights: Array, u: Tensor, x: Tensor
    ) -> Tensor:
        """Shape (b, c): which cone is lowest."""
        rates, factor, points = self.rates, self.factor, [_spread(u), _spread(x)]
        # Most of an array library's time goes on passes over every cone. If the columns differ
        # only in their factors, it and the rates are taken out of those passes.
        alike = bool(rates.isfinite().all() & (rates == rates[:, :, :1]).all() & (factor > 0).all())
        if alike:
            points[0] = points[0] * (rates[:, :, :1] / 2)
            places = places * (rates[:, 0, 0, 0] / 2).numpy()
            heights = heights / factor.T.numpy()

        def tops(apexes: list[Tensor], own: Array) -> Tensor:
            step = self._step(points, apexes)
            rise = self.reach(step.abs()) if alike else factor * self.reach(self.term(step, -step))
            return torch.tensor(own.T) + rise

        def table(rows: Array) -> Tensor:
            return torch.tensor(rows.T)[:, None, None]

        # No cone under a node is lower than one from its least height and its nearest place.
        boxes = [(table(_least(tree, at)), table(-_least(tree, -at))) for at in places]
        nearest = [point.clamp(*box) for point, box in zip(points, boxes, strict=True)]
        floors = tops(nearest, _least(tree, heights))
        return lowest(tops(list(map(table, places)), heights), floors, torch.tensor(tree.rows))

    def _step(self, points: list[Tensor], apexes: list[Tensor]) -> Tensor:
        """Under an infinite limit only a step's sign counts, so it is not left to rounding."""
        step = points[0] - apexes[0]
        infinite = self.rates.isinf()
        return torch.where(infinite, points[1] - apexes[1], step) if infinite.any() else step


def _spread(points: Tensor) -> Tensor:
    """Shape (b, d) as (d, b, 1, 1)."""
    return points.T[:, :, None, None]


def _least(tree: FlatTree, values: Array) -> Array:
    """Shape (nodes, k): the least of the values (n, k) under each node. Node 0 is not used."""
    levels = [np.minimum.reduceat(values, tree.rows[len(tree.rows) // 2 :, 0])]
    while len(levels[0]) > 1:
        levels.insert(0, np.minimum(levels[0][::2], levels[0][1::2]))
    return np.vstack([levels[0], *levels])
