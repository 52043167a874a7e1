"""What a goal can find out about f: at points, on boxes, and over the whole domain."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..assumptions.base import Corridor
from ..assumptions.half_width import CorridorObjective, HalfWidth
from ..band import Boxes
from ..certificates.certificate import Certificate
from ..compute import host
from ..region import SMALLEST, Region
from ..samples import Samples
from ..search.refinement import RTOL, Refinement, modest_cells
from ..surrogates.model import Model
from .faces import past_holes

_VOLUME_CELLS = 400_000  # boxes, at most, that are looked at to measure a part of the domain
_EDGE_CELLS = 1_000_000  # and with those that are labelled already, but cut by the region's edge
_VOLUME_GAP = 1e-4  # of the domain: undecided boxes that hold less are not split further


class Known:
    """What is known on some boxes, or at some points. Each member has shape (b, m).

    Attributes:
        low, high: f is between them.
        error: at least the surrogate's error.
    """

    def __init__(self, error: CorridorObjective, where: Boxes | Tensor) -> None:
        self._error, self._where = error, where

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        corridor, where = self._error.corridor, self._where
        if isinstance(where, Tensor):
            return corridor.ends(where)
        flat = where.low.new_zeros(len(where), self._error.columns, where.low.shape[1])
        band = corridor.band(where, flat)
        return band.low, band.high

    @property
    def low(self) -> Tensor:
        return self.ends[0]

    @property
    def high(self) -> Tensor:
        return self.ends[1]

    @cached_property
    def error(self) -> Tensor:
        where = self._where
        return self._error.at(where) if isinstance(where, Tensor) else self._error.over(where)[0]


class Share(CorridorObjective):
    """A goal's `share` as an objective. It is at most 1 where the goal is settled.

    Args:
        room: the goal's, as a function of f's values, if one side of the corridor can settle it.
    """

    def __init__(
        self,
        share: Callable[[Known, Samples], Tensor],
        error: CorridorObjective,
        region: Region,
        tolerance: Array,
        room: Callable[[Array], Any] | None = None,
    ) -> None:
        super().__init__(error.corridor)
        self.share, self.error, self.region, self.room = share, error, region, room
        self.runs = error.corridor.samples
        self.footprint, self.effort = error.footprint, error.effort
        self.rounding = np.minimum(self.rounding / tolerance, RTOL)
        self.allowance = np.minimum(self.allowance / tolerance, RTOL)

    def at(self, u: Tensor) -> Tensor:
        return self.share(Known(self.error, u), self.runs)

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        shares = self.share(Known(self.error, boxes), self.runs)
        return shares, torch.zeros_like(shares)

    def aimed(self, holes: Array) -> Array:
        return past_holes(self.corridor, holes, self.room) if self.room else holes


class Evidence:
    """What an answer rests on. The corridor and the model are built only if it needs them.

    Args:
        rtol: how near a search brings its bound to a value that is attained.
    """

    def __init__(
        self,
        certificate: Certificate,
        corridor: Callable[[], Corridor],
        model: Callable[[], Model],
        rtol: float = RTOL,
        max_cells: int | None = None,
    ) -> None:
        self.certificate, self._corridor, self.model = certificate, corridor, model
        self.kind, self.rtol, self.max_cells = certificate.kind, rtol, max_cells

    @cached_property
    def corridor(self) -> Corridor:
        return self._corridor()

    @property
    def samples(self) -> Samples:
        return self.corridor.samples

    @cached_property
    def slices(self) -> list["Evidence"]:
        """That of each combination of choices."""
        return [self]

    def error(self, allowed: Array | None) -> CorridorObjective:
        """The surrogate's error, for a goal with this `error_share`. With None it is not needed."""
        if allowed is None or not len(self.samples):
            return HalfWidth(self.corridor)
        return self.model().error_beyond(self.corridor, allowed)

    def largest(self, share: Share, *, decide: bool = False) -> Array:
        """Shape (m,): at least the largest share over its region."""
        search = Refinement(share, np.ones(share.columns), max_cells=self.max_cells)
        # It looks for holes as a loop does, since tightening may stop just short of the target.
        is_open = (search.missed and share.exact) or len(search.find_holes()[0])
        if decide and is_open and search.missed:
            return np.full(share.columns, np.inf)
        return search.tighten(1e9 if decide else self.rtol).bounds

    @torch.no_grad()
    def volume(self, label: Callable[[Known], tuple[Tensor, Tensor]]) -> tuple[float, float]:
        """The least and the most of the region that a set takes up.

        Args:
            label: says which boxes are proven to lie in the set, and which outside it.
        """
        width, compute = HalfWidth(self.corridor), self.corridor.compute
        region, boxes = width.region, width.region.hull(compute.device)
        labels = boxes.low.new_zeros(1, 2) > 0  # in the set, and out of it
        budget, room = min(_VOLUME_CELLS, modest_cells(width) // 4), _EDGE_CELLS
        # For each label, the volume that surely has it, and that of points which may lack it.
        sure, unsure, (least, most) = np.zeros(2), np.zeros(2), (0.0, 1.0)
        while most - least > _VOLUME_GAP and 0 < len(boxes) <= room:
            if len(rows := (~labels.any(1)).nonzero()[:, 0]) > budget:
                break
            budget, room = budget - len(rows), room - len(boxes)
            for part in compute.chunks(len(rows), width.footprint):
                labels[rows[part]] = torch.stack(label(Known(width, boxes[rows[part]])), 1)
            volumes, done = region.volumes(boxes), labels.any(1)
            done[done.clone()] = region.includes(boxes[done])
            sure += host(volumes[done] @ labels[done].double())
            # A box that the edge may cut counts wholly against a label, and never for it.
            lacking = volumes[:, None] * ~labels
            against = sure[::-1] + unsure + host(lacking[~done].sum(0))
            shares = np.divide(sure, sure + against, out=np.ones(2), where=against > 0)
            least, most = float(shares[0]), 1 - float(shares[1])
            rest = ~done & (boxes.half > SMALLEST).any(1)
            unsure += host(lacking[~done & ~rest].sum(0))
            lower, upper = width.split(boxes[rest])
            boxes = Boxes(torch.cat([lower.low, upper.low]), torch.cat([lower.high, upper.high]))
            kept = ~region.excludes(boxes)
            boxes, labels = boxes[kept], labels[rest].repeat(2, 1)[kept]
        return least, most

    @torch.no_grad()
    def interval(
        self, X: Array, is_open: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Array, Array]:
        """L and U at physical points, narrowed as a search would wherever `is_open` (b,) holds."""
        width, u = HalfWidth(self.corridor), self.samples.domain.to_unit(X)
        compute = self.corridor.compute
        parts = [compute.tensor(u[part]) for part in compute.chunks(len(u), width.footprint)]
        ends = [width.narrowed(part, is_open, flat=True) for part in parts]
        return host(torch.cat([low for low, _ in ends])), host(
            torch.cat([high for _, high in ends])
        )
