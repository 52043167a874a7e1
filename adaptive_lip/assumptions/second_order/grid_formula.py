"""The corridor on a tensor grid, in operations that can be traced into a program."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...geometry.grids import corner_bits
from .corners import times


def grid_ends(nodes: list[Array], tops: Tensor, bends: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """L and U at points (b, d). Past a face they are those on it.

    Args:
        tops: shape (2, nodes in all, m); the ceilings of f and of −f at the nodes, in C order.
        bends: shape (2, m, d); what each rises by, times (u_j − a_j)(b_j − u_j).
    """
    strides = np.cumprod([1, *map(len, nodes[:0:-1])])[::-1].copy()
    bits, u = corner_bits(len(nodes)), u.clamp(0, 1)
    firsts, weights, sags = [], [], []
    for j, axis in enumerate(nodes):
        cell, table = _cell(axis, at := u[:, j, None]), torch.tensor(axis)
        start, end = table.take(cell), table[1:].take(cell)
        firsts.append(cell * torch.tensor(strides[j]))
        weights.append(
            torch.where(torch.tensor(bits[:, j] > 0), at - start, end - at) / (end - start)
        )
        sags.append(_times((at - start) * (end - at), bends[:, :, j].flatten()))
    corners = reduce(torch.add, firsts) + torch.tensor(bits.astype(np.intp) @ strides)
    rows, m = torch.cat(list(tops), 1), tops.shape[2]
    values = rows.take(corners[:, :, None] * torch.tensor(2 * m) + torch.arange(2 * m))
    top = reduce(torch.add, sags, _times(reduce(torch.mul, weights)[:, :, None], values).sum(1))
    return -top[:, m:], top[:, :m]


def _times(weight: Tensor, value: Tensor) -> Tensor:
    """`times`, with a finite gradient where the value is infinite."""
    return torch.where(value.isinf(), times(weight.detach(), value), weight * _finite(value))


def _finite(value: Tensor) -> Tensor:
    return torch.where(value.isinf(), 0.0, value)


def _cell(axis: Array, at: Tensor) -> Tensor:
    """Which cell of an axis holds each value, by bisection; on a node, that to its right."""
    levels = (len(axis) - 2).bit_length()
    starts = torch.tensor(np.append(axis[:-1], np.full(2**levels - len(axis) + 1, np.inf)))
    cell = torch.zeros_like(at).long()
    for level in reversed(range(levels)):
        step = torch.tensor(2**level)
        cell = cell + (starts.take(cell + step) <= at).long() * step
    return cell
