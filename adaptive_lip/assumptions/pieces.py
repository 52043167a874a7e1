"""A corridor's bands on a grid with about one run in each piece, merged for larger boxes.

One cone is a poor bound on a box that holds many runs. A search mends that by splitting the box,
but on a mesh it would have to do so again for every part of the mesh.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING
from ..band import Band, Boxes
from ..geometry.grids import crossed
from ..geometry.multilinear import packed
from .base import Corridor

_MOST = 32  # pieces that are merged for one box. A larger box is split in any case


class Pieces:
    """The grid halves the cube's longest side, as a search does, and is bounded on first use."""

    def __init__(self, corridor: Corridor) -> None:
        self.corridor, self.sizes = corridor, np.ones(corridor.d, int)
        while 2 * self.sizes.prod() <= len(corridor.samples):
            self.sizes[(corridor.aspect / self.sizes).argmax()] *= 2
        self._sizes = corridor.compute.tensor(self.sizes)

    def suits(self, boxes: Boxes) -> Tensor:
        """Shape (b,): which boxes lie in the cube, and meet a few pieces but more than one."""
        count = self._spans(boxes)[1].prod(1)
        return (count > 1) & (count <= _MOST) & ((boxes.low >= 0) & (boxes.high <= 1)).all(1)

    def bands(self, boxes: Boxes, rows: Tensor, columns: Tensor) -> Tensor:
        """Shape (k, 2 + d): the `packed` band of each of some outputs, on a box that it `suits`."""
        first, counts = self._spans(boxes)
        slots = torch.arange(int(counts[rows].prod(1).max()), device=rows.device)[:, None]
        # Each box's pieces, (b, slots, d), which repeat if it has fewer than there are slots.
        places = first[:, None] + slots // (counts.cumprod(1) // counts)[:, None] % counts[:, None]
        index = (places * (self._sizes.prod() / self._sizes.cumprod(0))).sum(-1).long()
        low = (places / self._sizes).maximum(boxes.low[:, None])
        high = ((places + 1) / self._sizes).minimum(boxes.high[:, None])
        steps, half = (low + high) / 2 - boxes.centre[:, None], (high - low) / 2
        centred = steps - steps.mean(1, keepdim=True)
        fitting = (centred / centred.square().sum(1, keepdim=True)).nan_to_num(0, 0, 0)
        fitting = fitting * (counts > 1)[:, None]
        (ends, trend), found = self._ends, []
        for part in self.corridor.compute.chunks(len(rows), 4 * steps[0].numel()):
            box, column = rows[part], columns[part]
            lows, highs = ends[index[box], column[:, None]].unbind(-1)
            slope = (((lows + highs) / 2)[:, None] @ fitting[box]).nan_to_num(0, 0, 0).mT
            rise, swing = (steps[box] @ slope)[..., 0], (half[box] @ slope.abs())[..., 0]
            level = (boxes.centre[box] * trend[column]).sum(1)
            pad = ROUNDING * (slope[..., 0].abs() + trend[column].abs()).sum(1)
            least, most = (lows - rise - swing).amin(1), (highs - rise + swing).amax(1)
            band = Band(least + level - pad, most + level + pad, slope[..., 0] + trend[column])
            found.append(packed(band))
        return torch.cat(found)

    def _spans(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """The first piece that each box meets along each axis, and how many; each (b, d)."""
        first = (boxes.low * self._sizes).floor().minimum(self._sizes - 1).clamp(min=0)
        last = (boxes.high * self._sizes).ceil().minimum(self._sizes)
        return first.long(), (last - first).long().clamp(min=1)

    @cached_property
    def _ends(self) -> tuple[Tensor, Tensor]:
        """The least and most of f − trend·u on each piece, (pieces, m, 2), and the trend (m, d)."""
        corridor, compute = self.corridor, self.corridor.compute
        places = compute.tensor(crossed([np.arange(size) for size in self.sizes]))
        pieces = Boxes(places / self._sizes, (places + 1) / self._sizes)
        trend, ends = corridor.band(Boxes.cube(corridor.d, compute.device)).slope, []
        for part in compute.chunks(len(pieces), corridor.footprint):
            band = corridor.band(some := pieces[part], trend.expand(len(some), -1, -1))
            ends.append(
                torch.stack([band.low, band.high], -1) - (some.centre @ trend[0].T)[..., None]
            )
        return torch.cat(ends), trend[0]
