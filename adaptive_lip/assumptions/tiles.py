"""The corridor at some of a mesh's nodes, without the work of all the others."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Index
from ..band import Boxes
from ..geometry.multilinear import packed
from ..mesh import Fields
from ..samples import Samples
from .base import Corridor
from .pieces import Pieces

_TILE = 25  # about how many nodes share one corridor: over FIELD, so that they share their cones
_MOST_TILES = 256  # since each costs a call, a larger mesh has larger ones
_WHOLE = 12  # a query that needs over one tile in so many is answered for the whole field at once


class Tiles:
    """The corridor of the `whole` field, and one for each block of nodes, built on first use.

    Only an exact corridor is divided. Another may depend on which outputs it has, and a guard must
    find the very bands that a search used.
    """

    def __init__(self, fields: Fields, build: Callable[[Samples], Corridor]) -> None:
        self.fields, self.build, self.whole = fields, build, build(fields)
        sizes, count = [len(axis) for axis in fields.nodes], fields.shape[0]
        self.nodes: list[Index] = []
        self._built: dict[int, Corridor] = {}
        if self.whole.exact and count > _WHOLE * _TILE:
            side = round(max(_TILE, count / _MOST_TILES) ** (1 / len(sizes)))
            blocks = np.indices(sizes).reshape(len(sizes), -1) // side
            tile = np.unique(blocks, axis=1, return_inverse=True)[1]
            self.nodes = [np.flatnonzero(tile == i) for i in range(tile.max() + 1)]

    def table(self, ask: Callable[[Corridor, Any], Tensor], where: Any, needed: Tensor) -> Tensor:
        """What `ask` gives for q points or boxes, (q, P·m, ...), at the `needed` nodes (q, P)."""
        if not (self.nodes and len(where)):
            return _chunked(ask, self.whole, where)
        places = [torch.as_tensor(nodes, device=needed.device) for nodes in self.nodes]
        wanted = torch.stack([needed[:, nodes].any(1) for nodes in places])
        dense = wanted.sum(0) * _WHOLE > len(wanted)
        first = _chunked(ask, self.whole, where[dense]).unflatten(1, (needed.shape[1], -1))
        table = first.new_empty(len(where), *first.shape[1:])
        table[dense] = first
        for i in (wanted := wanted & ~dense).any(1).nonzero()[:, 0].tolist():
            if i not in self._built:
                self._built[i] = self.build(self.fields.at_nodes(self.nodes[i]))
            rows = wanted[i].nonzero()
            values = _chunked(ask, self._built[i], where[rows[:, 0]])
            table[rows, places[i]] = values.unflatten(1, (len(places[i]), -1))
        return table.flatten(1, 2)

    def bands(self, boxes: Boxes, needed: Tensor) -> Tensor:
        """A `table` of `packed` bands."""
        pieced = self._pieces.suits(boxes) if self.nodes else needed.new_zeros(len(boxes))
        table = self.table(lambda part, at: packed(part.band(at)), boxes, needed & ~pieced[:, None])
        if pieced.any():
            outputs = self.whole.m // needed.shape[1]
            rows, columns = (needed & pieced[:, None]).repeat_interleave(outputs, 1).nonzero().T
            table[rows, columns] = self._pieces.bands(boxes, rows, columns)
        return table

    @cached_property
    def _pieces(self) -> Pieces:
        return Pieces(self.whole)


def _chunked(ask: Callable[[Corridor, Any], Tensor], corridor: Corridor, where: Any) -> Tensor:
    parts = corridor.compute.chunks(len(where), corridor.footprint)
    return torch.cat([ask(corridor, where[part]) for part in parts])
