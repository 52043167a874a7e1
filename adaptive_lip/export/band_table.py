"""A guard for any corridor: a k-d tree, with a band that holds f on each of its leaves.

If f is in a band of half-width w ≤ ε, then any value within ε − w of the band's middle plane is
within ε of f. So the model is clipped to that strip. It is left free where its own band proves it
to be within ε already.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Mask
from ..assumptions.base import Corridor
from ..assumptions.half_width import HalfWidth
from ..band import Band, Boxes
from ..compute import host
from ..program.tracing import leaf_of
from ..region import SMALLEST
from ..surrogates.frozen import Frozen
from ..surrogates.guard import allowed_error

MOST_NUMBERS = 2e7  # in the strips of one table; past this, its bound is left over ε
# A strip that is only just wide enough would bend a good model onto its plane. So boxes are halved
# so many more times along each axis, while the table has fewer nodes than this.
_EXTRA_HALVINGS, _FEW_NODES = 2, 2**14
_TOUCHING = 1e-7  # of a cell's side: a box that enters it no further only touches it


@dataclass(frozen=True, eq=False)
class BandTable:
    """Strips on the leaves of a tree.

    Attributes:
        axis, cut, child, depth: the tree, as `leaf_of` takes it.
        row: each leaf's row of `strips`.
        strips: shape (rows, m, d + 2); each plane's slopes, its value at 0, and the room around it.
        bounds: shape (m,); on the error of what it returns.
        settled: whether every leaf is within what was allowed.
    """

    axis: Array
    cut: Array
    child: Array
    row: Array
    depth: int
    strips: Array
    bounds: Array
    settled: bool

    def __call__(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The middle plane at each point, and the room around it; each of shape (b, m)."""
        row, strips = torch.tensor(self.row), torch.tensor(self.strips)
        (_, m, width), node = strips.shape, leaf_of(u, self.axis, self.cut, self.child, self.depth)
        places = torch.arange(m * width).reshape(m, width)
        strip = strips.take((row.take(node) * torch.tensor(m * width))[:, :, None] + places)
        return (strip[:, :, :-2] * u[:, None]).sum(2) + strip[:, :, -2], strip[:, :, -1]


@torch.no_grad()
def band_table(
    corridor: Corridor,
    model: Frozen | None,
    epsilon: Array,
    relative: Array | None,
    cover: tuple[Array, Array] | None = None,
) -> BandTable:
    """Split the region as a search did, until each box's band is narrow enough.

    Args:
        epsilon, relative: the error to allow, as a `Guard` takes it.
        cover: the corners of boxes that hold the region, if it cannot rule any out by itself.
    """
    width, compute = HalfWidth(corridor), corridor.compute
    judge = _Judge(corridor, model, epsilon, relative)
    boxes, d, m = width.region.hull(compute.device), corridor.d, corridor.m
    above: list[Tensor] = []  # what each box inherits: its parent's band and allowed error
    extra = torch.zeros_like(boxes.low[:, 0])  # halvings since each box's band was narrow enough
    levels, nodes, bounds, settled = [], 0, np.zeros(m), True
    covered = _Covered(*cover) if cover else None
    while len(boxes):
        parts = compute.chunks(len(boxes), width.footprint + (model.footprint if model else 0))
        judged = [judge(boxes[part], [item[part] for item in above]) for part in parts]
        low, high, slope, allowed, free = map(torch.cat, zip(*judged, strict=True))
        outside = width.region.excludes(boxes)
        if covered:
            outside |= free.new_tensor(~covered.meets(host(boxes.low), host(boxes.high)))
        strips, error = _strips(boxes, Band(low, high, slope), allowed, outside)
        narrow, nodes = (error <= allowed).all(1), nodes + len(boxes)
        extra = extra + narrow
        finer = (extra <= _EXTRA_HALVINGS * d) & (model is not None and nodes < _FEW_NODES)
        split = ~free & ~outside & (~narrow | finer) & (boxes.half.amax(1) > SMALLEST)
        split &= (nodes / 2 + len(boxes)) * m * (d + 2) < MOST_NUMBERS
        if (counted := (held := ~split & ~free) & ~outside).any():
            bounds = np.maximum(bounds, host(error[counted].amax(0)))
            settled &= bool(narrow[counted].all())
        if covered:
            covered.split(host(split))
        centre = boxes.centre
        lower, upper = width.split(parents := boxes[split])
        axis = (lower.high < parents.high).double().argmax(1, keepdim=True)
        cut = ((lower.high + upper.low) / 2).gather(1, axis)
        levels.append([host(item) for item in (split, free, axis[:, 0], cut[:, 0], strips[held])])
        boxes = Boxes(
            *(_paired(getattr(lower, end), getattr(upper, end)) for end in ("low", "high"))
        )
        low, high, slope, allowed, extra, centre = (
            item[split].repeat_interleave(2, 0)
            for item in (low, high, slope, allowed, extra, centre)
        )
        shift = (slope * (boxes.centre - centre)[:, None]).sum(-1)
        pad = ROUNDING / 64 * (shift.abs() + low.abs() + high.abs())  # four roundings
        above = [low + shift - pad, high + shift + pad, slope, allowed]
    bounds = bounds if model is None else np.maximum(bounds, epsilon)
    return BandTable(*_tree(levels), bounds, settled)


class _Judge:
    """The band on each box, the error that is allowed there, and whether the model is free."""

    def __init__(
        self, corridor: Corridor, model: Frozen | None, epsilon: Array, relative: Array | None
    ) -> None:
        self.corridor, self.model, tensor = corridor, model, corridor.compute.tensor
        self.epsilon, self.relative = (
            tensor(epsilon),
            None if relative is None else tensor(relative),
        )

    def __call__(self, boxes: Boxes, above: list[Tensor]) -> tuple[Tensor, ...]:
        f = self.corridor.band(boxes)
        allowed = self.epsilon.expand_as(f.low)
        if self.relative is not None:
            flat = self.corridor.band(boxes, torch.zeros_like(f.slope))
            allowed = allowed.minimum(allowed_error(flat.low, flat.high, self.relative))
        if above:
            f, allowed = f.narrower(Band(*above[:3])), allowed.fmax(above[3])
        free = torch.zeros_like(f.low[:, 0], dtype=torch.bool)
        if self.model is not None:
            g = self.model.band(boxes)
            tilted = f.tilted(g.slope, boxes)
            free = (torch.maximum(tilted.high - g.low, g.high - tilted.low) <= allowed).all(1)
        return f.low, f.high, f.slope, allowed, free


class _Covered:
    """Which boxes of each level meet a cover. Its cells are handed down to those they meet."""

    def __init__(self, low: Array, high: Array) -> None:
        inset = _TOUCHING * (high - low)
        self.low, self.high = low + inset - ROUNDING, high - inset + ROUNDING
        self.cells, self.boxes = np.arange(len(low)), np.zeros(len(low), np.intp)

    def meets(self, low: Array, high: Array) -> Mask:
        cells, boxes = self.cells, self.boxes
        met = ((self.low[cells] <= high[boxes]) & (self.high[cells] >= low[boxes])).all(1)
        self.cells, self.boxes = cells[met], boxes[met]
        return np.bincount(self.boxes, minlength=len(low)) > 0

    def split(self, which: Mask) -> None:
        kept = which[self.boxes]
        lower = 2 * (np.cumsum(which) - 1)[self.boxes[kept]]
        self.cells, self.boxes = np.tile(self.cells[kept], 2), np.r_[lower, lower + 1]


def _strips(boxes: Boxes, f: Band, allowed: Tensor, outside: Tensor) -> tuple[Tensor, Tensor]:
    """Rows of a table (b, m, d + 2), and the error (b, m) of values that are held to them."""
    middle = ((f.low + f.high) / 2).nan_to_num(0, 0, 0)
    half = ((f.high - f.low) / 2).nan_to_num(np.inf, np.inf)
    half = half + ROUNDING * (middle.abs() + f.slope.abs().sum(-1))
    room = torch.where(half.isinf(), np.inf, (allowed - half).clamp(min=0))
    # Outside the region a wide band keeps the model only within itself, and not on its plane.
    room = torch.where(outside[:, None] & (half > allowed), half, room)
    start = middle - (f.slope * boxes.centre[:, None]).sum(-1)
    return torch.cat([f.slope, start[..., None], room[..., None]], -1), half.maximum(allowed)


def _paired(lower: Tensor, upper: Tensor) -> Tensor:
    return torch.stack([lower, upper], 1).flatten(0, 1)


def _tree(levels: list[list[Any]]) -> tuple[Array, Array, Array, Array, int, Array]:
    """The arrays of a table. Two free siblings become one leaf, and all free leaves share row 0."""
    split, free, axes, cuts, strips = (np.concatenate(item) for item in zip(*levels, strict=True))
    child = 2 * np.cumsum(split) - 1  # nodes are numbered level by level
    row = np.cumsum(~split & ~free)
    axis, cut = np.zeros(len(split), np.intp), np.full(len(split), np.inf)
    axis[split], cut[split] = axes, cuts
    for _ in levels:
        free[split] = free[child[split]] & free[child[split] + 1]
    inner = split & ~free
    kept = np.append(0, np.add.outer(child[inner], [0, 1]))
    inner, number = inner[kept], np.arange(len(kept))
    unheld = np.zeros((1, *strips.shape[1:]))
    unheld[..., -1] = np.inf
    return (
        axis[kept],
        np.where(inner, cut[kept], np.inf),
        np.where(inner, 2 * np.cumsum(inner) - 1, number),
        np.where(split | free, 0, row)[kept],
        len(levels) - 1,
        np.concatenate([unheld, strips]),
    )
