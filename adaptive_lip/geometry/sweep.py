"""The nearest point to every cell of a grid, at far less than the cost of a search for each.

Each point writes itself into the cells within some radius of it, where it is the nearest so far.
A cell that any point reached then holds its nearest one, and only the others are searched for.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Index
from ..compute import host
from .compiled import kernel
from .neighbors import Neighbors, Tree
from .threads import in_threads

_PROBES = 256  # cells whose distances to the points choose the radius
_SEARCH_COST = 150  # of one search, in writes to a cell; it grows with the dimension as they do


def cell_indices(flat: Tensor, low: Index, shape: Index) -> Tensor:
    """The grid indices (b, d) of some cells of a block, numbered in C order."""
    columns = []
    for start, size in zip(low[::-1].tolist(), shape[::-1].tolist(), strict=True):
        rest = flat // size
        columns.append(flat - rest * size + start)
        flat = rest
    return torch.stack(columns[::-1], 1)


def nearest_to_cells(
    search: Neighbors, points: Tensor, step: Array, low: Index, shape: Index
) -> tuple[Index, Array]:
    """For each cell of a block, in C order: the nearest of the points, and how far it is.

    The cell with index i has its centre at (i + 1/2)·step; the block starts at the index `low`.
    """
    compute, cells, d = search.compute, int(shape.prod()), len(step)

    def look_up(flat: Index) -> tuple[Index, Array]:
        index = cell_indices(torch.as_tensor(flat, device=compute.device), low, shape)
        centres = (index.double() + 0.5) * compute.tensor(step)
        found = search.nearest(centres, 1)[:, 0]
        return host(found), host((points[found] - centres).norm(dim=1))

    owner, gap = np.empty(cells, np.intp), np.full(cells, np.inf)
    if isinstance(search, Tree):
        probes = np.sort(look_up(np.random.default_rng(0).integers(cells, size=_PROBES))[1])
        # The radius that costs least, in writes and in searches for the cells left out.
        ball = math.pi ** (d / 2) / math.gamma(d / 2 + 1) * (probes[:, None] / step).prod(1)
        writes = search.n * ball / (np.ptp(search.tree.data, axis=0) / step + 1).clip(shape).prod()
        left_out = 1 - np.arange(1, _PROBES + 1) / _PROBES
        costs = writes + _SEARCH_COST * left_out
        radius = probes[costs.argmin()] + 1e-6 * step.min()  # on a lattice, many cells tie with it

        def write(part: slice) -> None:
            start, stop, _ = part.indices(shape[0])
            tree = search.tree.data, search.tree.indices
            _write(*tree, radius, step, low, shape, start, stop, owner, gap)

        if costs.min() < _SEARCH_COST:
            in_threads(write, shape[0], 1 + 100_000 * shape[0] // cells)
        np.sqrt(gap, out=gap)
    missing = np.flatnonzero(gap == np.inf)
    for part in compute.chunks(len(missing), 8 * d):
        owner[missing[part]], gap[missing[part]] = look_up(missing[part])
    return owner, gap


@kernel()
def _write(
    points: Array, order: Index, radius: float, step: Array, low: Index, shape: Index,
    start: int, stop: int, owner: Index, squares: Array,
) -> None:  # fmt: skip
    """Write every point into the cells within `radius`, among the block's rows start:stop."""
    d, limit = len(step), radius * radius
    first, last, at = np.empty(d, np.intp), np.empty(d, np.intp), np.empty(d, np.intp)
    offset, total = np.zeros(d, np.intp), np.zeros(d)  # of the axes before each one
    terms = np.empty((d, min(shape.max(), int(2 * radius / step.min()) + 3)))
    for i in order:
        for k in range(d):
            middle, reach = points[i, k] / step[k] - 0.5 - low[k], radius / step[k]
            first[k] = max(math.ceil(middle - reach), 0 if k else start)
            last[k] = min(math.floor(middle + reach) + 1, shape[k] if k else stop)
            if first[k] >= last[k]:
                break
            for j in range(first[k], last[k]):
                terms[k, j - first[k]] = ((low[k] + j + 0.5) * step[k] - points[i, k]) ** 2
        else:
            k, at[0] = 0, 0
            while k >= 0:
                if k == d - 1:
                    row, before = np.uintp(offset[k] * shape[k] + first[k]), total[k]
                    for j in range(last[k] - first[k]):
                        cell, square = row + np.uintp(j), before + terms[k, j]
                        nearer = (square < limit) & (square < squares[cell])
                        owner[cell] = i if nearer else owner[cell]
                        squares[cell] = square if nearer else squares[cell]
                    k -= 1
                elif at[k] == last[k] - first[k]:
                    k -= 1
                else:
                    total[k + 1] = total[k] + terms[k, at[k]]
                    offset[k + 1] = offset[k] * shape[k] + first[k] + at[k]
                    at[k] += 1
                    if total[k + 1] < limit:
                        k += 1
                        at[k] = 0
