"""The multilinear interpolant of values at a mesh's nodes: at points, and enclosed on boxes.

Unit points are (u, z): the inputs of a run, and then the mesh's coordinates. A *nodal* function
takes u alone and returns P·m columns, the m outputs at each of the P nodes in C order.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array
from ..band import Band, Boxes
from ..compute import Compute

_LEAST_WEIGHT = 1e-100  # in place of 0, which would make NaN of an infinite value


# From distinct u, or boxes of them, and a mask (q, P) of the nodes that are needed, to a table
# (q, P·m, ...). The other nodes' entries may hold anything.
Nodal = Callable[[Any, Tensor], Tensor]


class Interpolation:
    """Between `nodes`, which rise from 0 to 1 along each of the last axes.

    A nodal function is dear, so it is called once for each distinct u in a batch.

    Args:
        footprint: the floats that the nodal function needs for one u.
    """

    def __init__(self, nodes: list[Array], compute: Compute, footprint: int) -> None:
        self.axes, self.compute = [compute.tensor(axis) for axis in nodes], compute
        self.sizes, self.footprint = [len(axis) for axis in nodes], footprint
        self.count = prod(self.sizes)

    def at(self, nodal: Nodal, points: Tensor) -> Tensor:
        """Shape (b, m, ...), at points (b, d). Past the outer nodes it stays level."""
        lead = points.shape[1] - len(self.axes)
        groups = self._groups(points[:, :lead])
        return _in_order(
            [(rows, self._blend(nodal, u, which, points[rows, lead:])) for rows, u, which in groups]
        )

    def formula(self, table: Tensor, points: Tensor, m: int) -> Tensor:
        """`at` with no search, so that it can be traced, from each point's `table` (b, P·m)."""
        width = (points if isinstance(points, Tensor) else points.example).shape[1]
        places = np.unravel_index(np.arange(self.count).repeat(m), self.sizes or (1,))
        for j, axis in enumerate(self.axes):
            column, gaps = width - len(self.axes) + j, axis.diff()
            z = points[:, column : column + 1]
            # How far z is through each cell. A node's weight is the drop from one cell to the next.
            through = ((z - axis[:-1]) / gaps).clamp(0.0, 1.0)
            ahead = torch.cat([torch.ones_like(z), through], 1)
            hats = ahead - torch.cat([through, torch.zeros_like(z)], 1)
            weights = hats.index_select(1, torch.as_tensor(places[j], device=axis.device))
            table = torch.where(weights > 0, table, table.clamp(-1e300, 1e300)) * weights
        outputs = torch.arange(self.count * m, device=self.compute.device).view(-1, m).T
        return torch.stack([table.index_select(1, columns).sum(1) for columns in outputs], 1)

    def band(self, nodal: Nodal, boxes: Boxes, slope: Tensor | None) -> Band:
        """A band of the given slope, or of a fitted one, from the nodal function's `packed` bands.

        Within a cell the distance from a plane is convex along each axis of the mesh. So it is
        largest at a *knot*: a point of the box whose every coordinate is a node's or an end's.
        """
        lead = boxes.low.shape[1] - len(self.axes)
        parts = []
        for rows, runs, which in self._box_groups(boxes, lead):
            owner, z = self._knots(some := boxes[rows], lead)
            at_knots = self._blend(nodal, runs, which[owner], z)
            low, high, along_runs = at_knots[..., 0], at_knots[..., 1], at_knots[..., 2:]
            step = (z - some.centre[owner, lead:])[:, None]
            if slope is None:
                tilt = _fitted_slope((low + high) / 2, along_runs, step, owner, len(rows))
            else:
                tilt = slope[rows]
            swing = (
                (along_runs - tilt[owner, :, :lead]).abs() * runs.half[which[owner], None]
            ).sum(-1)
            rise = tilt[owner, :, lead:] * step
            swing = swing + ROUNDING * (swing + rise.abs().sum(-1))
            low = _reduced(low - rise.sum(-1) - swing, owner, len(rows), "amin")
            high = _reduced(high - rise.sum(-1) + swing, owner, len(rows), "amax")
            parts.append((rows, packed(Band(low, high, tilt))))
        whole = _in_order(parts)
        return Band(whole[..., 0], whole[..., 1], whole[..., 2:])

    def largest(self, nodal: Nodal, boxes: Boxes) -> Tensor:
        """Shape (b, m): the most on each box, given the most at each node, (b, P·m)."""
        lead = boxes.low.shape[1] - len(self.axes)
        parts = []
        for rows, runs, which in self._box_groups(boxes, lead):
            owner, z = self._knots(boxes[rows], lead)
            at_knots = self._blend(nodal, runs, which[owner], z)
            parts.append((rows, _reduced(at_knots, owner, len(rows), "amax")))
        return _in_order(parts)

    def _groups(self, keys: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each chunk of the distinct keys: the rows that have them, the keys, and which."""
        distinct, which = distinct_rows(keys)
        for part in self.compute.chunks(len(distinct), self.footprint):
            rows = ((which >= part.start) & (which < part.stop)).nonzero()[:, 0]
            yield rows, distinct[part], which[rows] - part.start

    def _box_groups(self, boxes: Boxes, lead: int) -> Iterator[tuple[Tensor, Boxes, Tensor]]:
        keys = torch.cat([boxes.low[:, :lead], boxes.high[:, :lead]], 1)
        for rows, distinct, which in self._groups(keys):
            yield rows, Boxes(*(end.contiguous() for end in distinct.chunk(2, 1))), which

    def _knots(self, boxes: Boxes, lead: int) -> tuple[Tensor, Tensor]:
        """Each knot's box (k,), and its coordinates along the mesh."""
        owner = torch.arange(len(boxes), device=boxes.low.device)
        z = boxes.low[:, :0]
        for j, axis in enumerate(self.axes, lead):
            low, high = boxes.low[:, j].contiguous(), boxes.high[:, j].contiguous()
            inner = torch.searchsorted(axis, low, right=True)  # the first node past the low end
            counts = ((torch.searchsorted(axis, high) - inner).clamp(min=0) + 2)[owner]
            parent = torch.repeat_interleave(counts)
            place = torch.arange(len(parent), device=z.device) - (counts.cumsum(0) - counts)[parent]
            owner = owner[parent]
            padded = torch.cat([axis[:1] - np.inf, axis, axis[:1] + np.inf])
            along = padded[(inner[owner] + place).clamp(max=len(axis) + 1)]
            z = torch.cat([z[parent], along.clamp(low[owner], high[owner])[:, None]], 1)
        return owner, z

    def _blend(self, nodal: Nodal, distinct: Any, which: Tensor, z: Tensor) -> Tensor:
        """The rows `which` of the nodal table, each interpolated at its coordinates z."""
        corners = [(which, z.new_ones(len(which)))]  # each one's row of the flat table, and weight
        for axis, along in zip(self.axes, z.T.contiguous(), strict=True):
            cell = torch.searchsorted(axis[1:-1], along, right=True)
            share = ((along - axis[cell]) / (axis[cell + 1] - axis[cell])).clamp(0, 1)
            # A node of no weight gives way to its neighbour, lest its value be infinite or unknown.
            sides = [(cell + (share == 1), 1 - share), (cell + (share > 0), share)]
            corners = [(i * len(axis) + j, w * v) for i, w in corners for j, v in sides]
        needed = which.new_zeros(len(distinct) * self.count, dtype=torch.bool)
        needed[torch.cat([index for index, _ in corners])] = True
        table = nodal(distinct, needed.view(-1, self.count))
        table = table.unflatten(1, (self.count, -1)).flatten(0, 1)
        total = table.new_zeros(len(which), *table.shape[1:])
        for index, weight in corners:
            weight = weight.clamp(min=_LEAST_WEIGHT).view(-1, *[1] * (table.ndim - 1))
            total.addcmul_(table.index_select(0, index), weight)
        return total


def distinct_rows(keys: Tensor) -> tuple[Tensor, Tensor]:
    """As `keys.unique(dim=0, return_inverse=True)`, which is many times slower."""
    which = keys.new_zeros(len(keys), dtype=torch.long)
    for column in keys.T:
        values, place = column.unique(return_inverse=True)
        seen, which = (which * len(values) + place).unique(return_inverse=True)
    return keys.new_empty(len(seen), keys.shape[1]).index_put_((which,), keys), which


def packed(band: Band) -> Tensor:
    """Shape (b, m, 2 + d): its two ends, and then its slope."""
    return torch.cat([band.low[..., None], band.high[..., None], band.slope], -1)


def _fitted_slope(
    middle: Tensor, along_runs: Tensor, step: Tensor, owner: Tensor, b: int
) -> Tensor:
    """Shape (b, m, d): the knots' mean slope along u, and their least-squares slope along z."""
    step = step - _reduced(step, owner, b, "mean")[owner]
    rise = _reduced(middle[..., None] * step, owner, b, "sum")
    along_mesh = (rise / _reduced(step * step, owner, b, "sum")).nan_to_num(0, 0, 0)
    return torch.cat([_reduced(along_runs, owner, b, "mean"), along_mesh], -1)


def _reduced(values: Tensor, owner: Tensor, b: int, how: str) -> Tensor:
    """Values at the knots, reduced to one for each of the b boxes. A NaN stays one."""
    index = owner.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    empty = values.new_zeros(b, *values.shape[1:])
    return empty.scatter_reduce(0, index, values, how, include_self=False)


def _in_order(parts: list[tuple[Tensor, Tensor]]) -> Tensor:
    """One tensor, from some of its rows at a time, each with their places."""
    rows, values = map(torch.cat, zip(*parts, strict=True))
    return values[rows.argsort()]
