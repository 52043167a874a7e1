"""The lowest of the cones at a point, in operations that can be traced into a program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...geometry.kd_tree import FlatTree
from ...program.tracing import lowest
from ...samples import Samples

_LEAF = 8  # cones to a leaf of the tree
_TINY = 1e-150  # a floor under a divisor


@dataclass(frozen=True, eq=False)
class ConeFormula:
    """min_i heights_i + factor · reach(term(u − u_i, u_i − u)), for each of c columns.

    Tensors have the axes (d, b, c, cones), or the last of them.

    Attributes:
        heights: shape (n, c).
        factor: shape (c, 1).
        rates: shape (d, 1, c, 1); the sum of each term's rates of rise, ahead and behind.
        norm: that which `reach` takes of the terms: 1, 2 or infinity.
    """

    samples: Samples
    heights: Array
    factor: Tensor
    rates: Tensor
    aspect: Array
    term: Callable[[Tensor, Tensor], Tensor]
    reach: Callable[[Tensor], Tensor]
    norm: float

    def __call__(self, u: Tensor, x: Tensor, enough: Tensor | None = None) -> Tensor:
        """Shape (c, b), from the free inputs in unit and in physical coordinates.

        Args:
            enough: shape (b, c). If it is given, the cone may be any one under it, or else any.
        """
        tree, places, heights = self._sorted
        # Find the lowest cones without gradients, and then compute those alone with them.
        index = self._search(u.detach(), x.detach(), enough)[:, :, None]
        (d, c), n = (len(self.aspect), len(self.factor)), len(heights)
        starts = n * torch.arange(max(d, c))[:, None]  # of a flat table's rows
        apexes = [torch.tensor(table.T).take(index + starts[:d, None, None]) for table in places]
        step = self._step([_spread(u), _spread(x)], apexes)
        terms = self.term(step, -step)  # where one is 0 or infinite, its gradient would be NaN
        step = torch.where((terms > 0) & terms.isfinite(), step, step.detach())
        return (torch.tensor(heights.T).take(index + starts[:c]) + self._rise(step))[:, :, 0].T

    @cached_property
    def _sorted(self) -> tuple[FlatTree, Array, Array]:
        """A tree, and in its order the runs' unit and physical places (2, n, d) and heights."""
        tree = FlatTree.of(self.samples.u, _LEAF, self.aspect)
        physical = self.samples.X[:, self.samples.domain.free][tree.order]
        return tree, np.array([tree.points, physical]), self.heights[tree.order]

    def _search(self, u: Tensor, x: Tensor, enough: Tensor | None) -> Tensor:
        """Shape (b, c): which cone is lowest."""
        rates, points = self.rates, [_spread(u), _spread(x)]
        (tree, places, heights), floors = self._sorted, self._floors(points)
        # Most of an array library's time goes on passes over every cone, so the rates and the
        # factors are taken out of them. Columns that differ in nothing else share their passes.
        if rates.isfinite().all() and self.factor.all():
            scales = (rates[:, :, :1] if (rates == rates[:, :, :1]).all() else rates) / 2
            step = points[0] * scales - _columns(places[0]) * scales
            rise = self.reach(step if self.norm == 2 else step.abs())
            values, floors = torch.tensor(heights.T) / self.factor + rise, floors / self.factor
            enough = None if enough is None else enough / self.factor.T
        else:
            step = self._step(points, list(map(_columns, places)))
            values = torch.tensor(heights.T) + self._rise(step)
        low, high = _columns(tree.low), _columns(tree.high)
        gaps = ((points[0] - points[0].clamp(low, high)).abs() * _columns(self.aspect[None])).sum(0)
        return lowest(values, floors, gaps, torch.tensor(tree.rows), enough)

    def _floors(self, points: list[Tensor]) -> Tensor:
        """Shape (b, c, nodes): no cone under a node is lower.

        The node's heights lie over a plane, so its cones lie over the least, for z in its box, of
        plane(z) + rise(u − z). A level plane would leave about √n nodes to visit where f is steep.
        """
        (tree, places, heights), ones = self._sorted, torch.ones_like(self.rates)
        up, down = (self.factor * self.term(ones * sign, -ones * sign) for sign in (1, -1))
        level, slope = _planes(tree, heights, -down[:, 0].numpy(), up[:, 0].numpy())
        boxes = [(_columns(_least(tree, at)), _columns(-_least(tree, -at))) for at in places]
        centre, half = (boxes[0][0] + boxes[0][1]) / 2, (boxes[0][1] - boxes[0][0]) / 2
        nearest = [point.clamp(*box) for point, box in zip(points, boxes, strict=True)]
        step = self._step(points, nearest)
        if self.norm == 1:  # each input has its own term, which is least at the nearest place
            return level + (slope * (nearest[0] - centre)).sum(0) + self._rise(step)
        # A norm lies over its tangent, which is taken at the box's centre.
        away = points[0] - centre
        rise = self._rise(away).clamp(min=_TINY)
        pull = up * away / rise
        if self.norm == np.inf:  # only the largest term counts; equal ones share
            largest = torch.where((up * away).abs() >= rise * (1 - 1e-9), pull, 0.0)
            pull = largest / largest.abs().sum(0).clamp(min=_TINY)
        return level + (up * pull * away - (slope - up * pull).abs() * half).sum(0)

    def _rise(self, step: Tensor) -> Tensor:
        return self.factor * self.reach(self.term(step, -step))

    def _step(self, points: list[Tensor], apexes: list[Tensor]) -> Tensor:
        """Under an infinite limit only a step's sign counts, so it is not left to rounding."""
        step = points[0] - apexes[0]
        infinite = self.rates.isinf()
        return torch.where(infinite, points[1] - apexes[1], step) if infinite.any() else step


def _spread(points: Tensor) -> Tensor:
    """Shape (b, d) as (d, b, 1, 1)."""
    return points.T[:, :, None, None]


def _columns(rows: Array) -> Tensor:
    """Shape (k, d) as (d, 1, 1, k)."""
    return torch.tensor(rows.T)[:, None, None]


def _planes(tree: FlatTree, heights: Array, least: Array, most: Array) -> tuple[Tensor, Tensor]:
    """Planes under each node's heights (n, c), with slopes between two limits (d, c, 1).

    Returns their values at the boxes' centres (c, nodes), and their slopes (d, 1, c, nodes).
    """
    levels, slopes, d = [], [], len(least)
    for depth in range(len(tree.rows).bit_length() - 1):
        nodes = slice(2**depth, 2 ** (depth + 1))
        starts, counts = tree.rows[nodes, 0], np.diff(tree.rows[nodes])[:, 0]
        steps = tree.points - ((tree.low + tree.high)[nodes] / 2).repeat(counts, 0)
        means = np.add.reduceat(steps, starts) / counts[:, None]
        apart = (steps - means.repeat(counts, 0))[:, :, None]
        rises = heights - heights[starts].repeat(counts, 0)
        gram, sums = (np.add.reduceat(apart * other[:, None], starts) for other in (steps, rises))
        ridge = (1e-6 * np.trace(gram, axis1=1, axis2=2) + 1e-200)[:, None, None] * np.eye(d)
        slope = np.linalg.solve(gram + ridge, sums).clip(least[..., 0], most[..., 0])
        under = heights - np.einsum("nd,ndc->nc", steps, slope.repeat(counts, 0))
        levels.append(np.minimum.reduceat(under, starts))
        slopes.append(slope)
    tables = [torch.tensor(np.concatenate([item[0], *item])) for item in (levels, slopes)]
    return tables[0].T, tables[1].permute(1, 2, 0)[:, None]


def _least(tree: FlatTree, values: Array) -> Array:
    """Shape (nodes, k): the least of the values (n, k) under each node. Node 0 is not used."""
    levels = [np.minimum.reduceat(values, tree.rows[len(tree.rows) // 2 :, 0])]
    while len(levels[0]) > 1:
        levels.insert(0, np.minimum(levels[0][::2], levels[0][1::2]))
    return np.vstack([levels[0], *levels])
