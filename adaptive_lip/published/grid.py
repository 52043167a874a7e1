"""Grid mapping: the published bound on an even grid, from the sample nearest to each centre.

On a cell with centre c and half-diagonal s, whose nearest sample is X_i, the error is at most
K_f‖c − X_i‖ + |g(c) − g(X_i)| + e_i + (K_f + K_g)·s. Only the maximum is needed, so cells and
whole blocks that cannot hold it are ruled out without running the model on them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Index, count
from ..assumptions.base import Corridor
from ..compute import host
from ..errors import InputError
from ..geometry.neighbors import neighbors
from ..geometry.sweep import cell_indices, nearest_to_cells
from ..samples import Samples
from ..search.finding import Finding
from .constants import Constants, with_attained

MOST_CELLS = 10**10
_MOST_CHOSEN = 2e7  # cells, when the caller names no number
_SLACK = 0.1  # the share of the target that a grid of our choice adds to the bound
_DEEPER = 1.02  # a block is searched only for a hole so many times as deep as its sample's worst
_EVEN = 16  # times as many cells are swept in a loop, whose even runs let few blocks be ruled out
_LISTED = 2**16  # boxes in a certificate, beyond which cells are listed in blocks
_SEEDS = 512  # cells of a tile that are scored first, to have something to rule others out by
_SCORED = 0.1  # about the share of a grid's cells that are not ruled out, to judge the work by


def check_cells(cells: int | None, d: int) -> None:
    """Refuse a number of cells along each axis that is not whole, or that would take hours."""
    if cells is not None and count(cells, "cells") ** d > MOST_CELLS:
        raise InputError(
            f"A grid of {int(cells)}^{d} cells is over the limit of {MOST_CELLS:.0e}, which takes "
            f"hours. Use cells={int(MOST_CELLS ** (1 / d) + 1e-9)} or fewer, or method='refine', "
            "which splits only the cells that matter."
        )


def grid_bound(
    constants: Constants, samples: Samples, cells: int | None = None, target: Array | None = None
) -> Finding:
    """The formula's value with `cells` along each axis. `attained` is left to `with_attained`."""
    check_cells(cells, samples.domain.d)
    return _Grid(constants, samples, cells).run(target) if len(samples) else constants.unbounded()


def grid_holes(
    constants: Constants, corridor: Corridor, target: Array, cells: int | None
) -> tuple[Finding, Array, Array]:
    """The bound, with centres (k, d) of cells that are over the target, and their bound/target.

    There is one centre for each sample at most, about the worst of those nearest to it, and none
    that is itself a sample. Without `cells`, the grid adds a tenth of the target to the bound.
    """
    samples = corridor.samples
    check_cells(cells, samples.domain.d)
    if not len(samples):
        found = constants.unbounded()
        return found, found.worst[None], found.cell_bounds
    grid = _Grid(constants, samples, cells)
    found = with_attained(grid.run(target, holes=True), constants.function, corridor)
    over = grid.excess > 1
    return found, host(grid.holes[over]), host(grid.excess[over])


def cells_for(total: Array, lengths: Array, target: Array) -> int:
    """The cells along each axis that are chosen for a target, given K_f + K_g."""
    rate = (total / np.maximum(target, 1e-150)).max()
    wanted = np.ceil(rate * np.linalg.norm(lengths) / (2 * _SLACK))
    return int(np.clip(wanted, 1, _MOST_CHOSEN ** (1 / len(lengths))))


class _Grid:
    """One pass over a grid. Inside it, values leave out the slack (K_f + K_g)·s of every cell."""

    def __init__(self, constants: Constants, samples: Samples, cells: int | None) -> None:
        # Past this many cells, blocks are small beside the gaps between samples, and ruling them
        # out keeps the work from growing.
        self.most_swept = max(16 * 4**samples.domain.d * len(samples), _LISTED)
        size = len(samples) + _SCORED * min((cells or 0) ** samples.domain.d, self.most_swept)
        function, self.compute = constants.function.placed(constants.compute, size)
        self.constants = constants = replace(constants, function=function, compute=self.compute)
        self.cells, self.region = cells, samples.region
        tensor, fitted = self.compute.tensor, constants.predict(samples.u)
        points = samples.u * constants.lengths
        self.search, self.points = neighbors(points, self.compute), tensor(points)
        self.fitted, self.errors = tensor(fitted), tensor(constants.errors(fitted, samples.y))
        self.lengths, self.k_f, self.total = map(
            tensor, (constants.lengths, constants.k_f, constants.total)
        )
        (self.n, self.d), self.m = points.shape, fitted.shape[1]
        self.footprint = constants.function.forward_footprint + 8 * (self.d + self.m)
        self.best, self.worst = torch.zeros_like(self.total), torch.zeros_like(self.lengths) + 0.5
        self.target: Tensor | None = None

    @torch.no_grad()
    def run(self, target: Array | None, holes: bool = False) -> Finding:
        self.p = self._choose(target) if self.cells is None else int(self.cells)
        self.slack = self.total * self.lengths.norm() / (2 * self.p)
        if holes:
            self.target = self.compute.tensor(target)
            self.holes, self.excess = torch.zeros_like(self.points), self.total.new_zeros(self.n)
        if self.p**self.d > self.most_swept * (_EVEN if holes else 1):
            low, high, tops = self._by_blocks()
        else:
            low, high, tops = map(
                np.concatenate, zip(*map(self._sweep, self._tiles()), strict=True)
            )
        bounds, slack = host(self.best + self.slack), float(self.slack.max())
        note = (
            f"With {self.constants}, the grid of {self.p}^{self.d} cells adds {slack:.3g} "
            "to the bound; more cells add less."
        )
        cells_found = low / self.p, high / self.p, np.minimum(tops, bounds.max())
        return Finding(bounds, np.nan, host(self.worst), *cells_found, (note,))

    def _choose(self, target: Array | None) -> int:
        """Cells along each axis for a slack that is a tenth of the target, or of the bound."""
        if target is None:
            probes = self.compute.tensor(self.region.probes(_SEEDS))
            parts = self.compute.chunks(_SEEDS, self.footprint)
            target = host(torch.cat([self._formula(probes[i], 1)[0][:, 0] for i in parts]).amax(0))
        return cells_for(self.constants.total, self.constants.lengths, target)

    def _formula(self, u: Tensor, near: Tensor | int) -> tuple[Tensor, Tensor, Tensor]:
        """Values (b, k, m) from k samples for each point, with their distances and indices.

        `near` gives the samples (b, k), or how many of the nearest to take.
        """
        at = u * self.lengths
        near = self.search.nearest(at, near) if isinstance(near, int) else near
        gaps = (self.points[near] - at[:, None]).norm(dim=-1)
        drift = (self.constants.function(u)[:, None] - self.fitted[near]).abs()
        values = self.k_f * gaps[..., None] + drift + self.errors[near]
        return values.nan_to_num(np.inf, np.inf), gaps, near

    def _score(self, index: Tensor, near: Tensor | int) -> tuple[Tensor, Tensor, Tensor]:
        """`_formula` on the cells with these indices (b, d), keeping what is worst so far."""
        u = (index.double() + 0.5) / self.p
        values, gaps, near = self._formula(u, near)
        own = values[:, 0]
        largest, where = (own + self.slack).amax(1).max(0)
        if largest > (self.best + self.slack).max():
            self.worst = u[where]
        self.best = torch.maximum(self.best, own.amax(0))
        if self.target is not None:
            # A centre that is a sample already has nothing more to give.
            excess = self._excess(own) * (gaps[:, 0] * self.p > 1e-6 * self.lengths.min())
            self.excess.scatter_reduce_(0, near[:, 0], excess.nan_to_num(0, np.inf), "amax")
            rows = (excess == self.excess[near[:, 0]]).nonzero()[:, 0]
            # Of cells that tie for a sample take the last, as a GPU would write them in any order.
            owners = near[rows, 0]
            last = rows.new_zeros(self.n).scatter_reduce_(0, owners, rows, "amax")
            self.holes[owners] = u[last[owners]]
        return values, gaps, near

    def _excess(self, values: Tensor) -> Tensor:
        assert self.target is not None
        return ((values + self.slack) / self.target).amax(1)

    def _matters(self, bounds: Tensor, owner: Tensor) -> Tensor:
        """Which bounds (b, m) could raise the maximum, or the worst hole beside their sample."""
        matters = (bounds > self.best).any(1)
        if self.target is None:
            return matters
        return matters | (self._excess(bounds) > (_DEEPER * self.excess[owner]).clamp(min=1))

    def _by_blocks(self) -> tuple[Index, Index, Array]:
        """Halve blocks, worst first, until each is ruled out or is one cell. Returns a cover."""
        low = torch.zeros(1, self.d, dtype=torch.int64, device=self.compute.device)
        stack = [(low, low + self.p, low[:, 0], 0)]
        # The cover is the blocks at one depth; deeper ones raise the bound of their ancestor.
        listed_depth, listed, tops = _LISTED.bit_length() - 1, [], self.total.new_zeros(2 * _LISTED)
        entries, largest_error = 0, self.errors.amax(0)
        while stack:
            low, high, entry, depth = stack.pop()
            bounds, owner = self._bound_blocks(low, high, largest_error)
            single = (high - low == 1).all(1)
            split = self._matters(bounds, owner) & ~single
            if depth <= listed_depth:
                new = ~split | (depth == listed_depth)
                entry = entries + new.cumsum(0) - 1
                entries += int(new.sum())
                listed.append(torch.stack([low[new], high[new]]))
            top = (bounds + self.slack).amax(1)
            tops.scatter_reduce_(0, entry[~split], top[~split], "amax")
            rows = split.nonzero()[:, 0]
            rows = rows[top[rows].argsort()].repeat_interleave(2)
            low, high, entry = low[rows], high[rows], entry[rows]
            axis = ((high - low - 1) * self.lengths)[::2].argmax(1, keepdim=True)
            middle = (low + high)[::2].gather(1, axis) // 2
            high[::2].scatter_(1, axis, middle)
            low[1::2].scatter_(1, axis, middle)
            parts = self.compute.chunks(len(rows), (self.d + 2) * self.footprint)
            stack += [(low[i], high[i], entry[i], depth + 1) for i in parts if len(rows)]
        low, high = host(torch.cat(listed, 1))
        return low, high, host(tops[:entries])

    def _bound_blocks(self, low: Tensor, high: Tensor, most: Tensor) -> tuple[Tensor, Tensor]:
        """At least the value of every cell in each block, and the sample nearest to its middle."""
        middle = (low + high) // 2
        radius = ((middle - low) * self.lengths / self.p).norm(dim=1, keepdim=True)
        values, gaps, near = self._score(middle, self.d + 2)
        # No cell is farther than `reach` from its nearest sample, which must be a rival.
        reach, rivals = gaps[:, :1] + radius, gaps <= gaps[:, :1] + 2 * radius
        by_reach = self.total * reach[..., None] + self.errors[near]
        each = torch.minimum(values + self.total * radius[..., None], by_reach)
        bounds = torch.where(rivals[..., None], each, 0.0).amax(1)
        if near.shape[1] < self.n:
            bounds = torch.where(rivals[:, -1:], self.total * reach + most, bounds)
        return torch.where(radius > 0, bounds, values[:, 0]), near[:, 0]

    def _tiles(self) -> Iterator[tuple[Index, Index]]:
        """The first index and the shape of blocks that each fit in memory."""
        shape = np.full(self.d, self.p)
        while shape.prod() > self.compute.memory / 128:
            shape[shape.argmax()] = -(-shape.max() // 2)
        for low in product(*(range(0, self.p, size) for size in shape)):
            yield np.array(low), np.minimum(shape, self.p - np.array(low))

    def _sweep(self, tile: tuple[Index, Index]) -> tuple[Index, Index, Array]:
        """Find every cell's nearest sample, and score the cells that are far enough from it."""
        step, device = self.constants.lengths / self.p, self.compute.device
        owner, gap = nearest_to_cells(self.search, self.points, step, *tile)
        tops = gap * float(self.total.max())
        tops += host((self.errors + self.slack).amax(1))[owner]

        def score(cells: Index, always: bool) -> None:
            for part in self.compute.chunks(len(cells), self.footprint):
                rows = cells[part]
                near = torch.as_tensor(owner[rows], device=device)
                if not always:
                    bounds = (
                        self.total * self.compute.tensor(gap[rows])[:, None] + self.errors[near]
                    )
                    keep = self._matters(bounds, near)
                    rows, near = rows[host(keep)], near[keep]
                if len(rows):
                    index = cell_indices(torch.as_tensor(rows, device=device), *tile)
                    values = self._score(index, near[:, None])[0][:, 0]
                    tops[rows] = host((values + self.slack).amax(1))

        if self.p**self.d <= _LISTED:
            score(np.arange(len(tops)), always=True)
        else:
            run = -(-len(tops) // _SEEDS)
            seeds = tops[: len(tops) // run * run].reshape(-1, run).argmax(1)
            score(seeds + run * np.arange(len(seeds)), always=True)
            cut = self.best if self.target is None else self.best.minimum(self.target - self.slack)
            safe = ((cut - self.errors) / self.total).nan_to_num(np.inf).amin(1)
            score(np.flatnonzero(gap > host(safe)[owner]), always=False)
        return self._pooled(tops, *tile)

    def _pooled(self, tops: Array, low: Index, shape: Index) -> tuple[Index, Index, Array]:
        """The tile in blocks, few enough to list, each with the largest bound of its cells."""
        size = -(-self.p // int(_LISTED ** (1 / self.d) + 1e-9))
        blocks = -(-shape // size)
        for axis in range(self.d if size > 1 else 0):
            rows = tops.reshape(blocks[:axis].prod(), shape[axis], -1)
            tops = np.stack([rows[:, j : j + size].max(1) for j in range(0, shape[axis], size)], 1)
        first = low + size * host(cell_indices(torch.arange(tops.size), 0 * low, blocks))
        return first, np.minimum(first + size, low + shape), tops.ravel()
