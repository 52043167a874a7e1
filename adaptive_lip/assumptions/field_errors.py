"""Objectives on a field that is linear between its nodes."""

from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..band import Boxes
from ..geometry.multilinear import distinct_rows
from ..search.finding import Finding
from .base import Corridor
from .half_width import CorridorObjective, HalfWidth
from .multilinear import FieldCorridor

# How much longer than the others a side along the mesh counts, where a model's own slack holds a
# box open and where the corridor does. A cut along the mesh needs no new nodal band.
_SOONER, _LATER = 5.0, 0.5
# A search with no target gets more work for more runs, but only up to so many: about half a minute.
_MOST_RUNS = 1500


class WorstNode(CorridorObjective):
    """The largest over the nodes of a `nodal` objective, so that a search never splits the mesh.

    Its region is flat along the mesh's axes, which `located` undoes.
    """

    def __init__(self, corridor: FieldCorridor, nodal: CorridorObjective) -> None:
        super().__init__(corridor)
        self.nodal, self.field, lead = nodal, corridor, nodal.region.d
        self.footprint, self.effort, self.samples = nodal.footprint, nodal.effort, nodal.samples
        self.region = copy(self.region)
        self.region.high = np.r_[self.region.high[:lead], self.region.low[lead:]]
        self.region.width = nodal.region.width

    def at(self, u: Tensor) -> Tensor:
        return self.field.padded(self._worst(self.nodal.at(u[:, : self.nodal.region.d])))

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        lead = self.nodal.region.d
        bounds, own = self.nodal.over(Boxes(boxes.low[:, :lead], boxes.high[:, :lead]))
        return self.field.padded(self._worst(bounds)), self._worst(own)

    def located(self, found: Finding) -> Finding:
        """With cells that span the mesh, and the worst point at its node."""
        lead, nodes = self.nodal.region.d, self.field.nodes
        errors = self.compute.map(self.nodal.at, found.worst[None, :lead], self.footprint)
        node = np.unravel_index(errors.argmax(), (*map(len, nodes), self.columns))
        high = found.high.copy()
        high[:, lead:] = 1
        place = [axis[i] for axis, i in zip(nodes, node, strict=False)]
        return replace(found, high=high, worst=np.r_[found.worst[:lead], place])

    def _worst(self, values: Tensor) -> Tensor:
        return torch.amax(values.unflatten(1, (-1, self.columns)), 1)


class AcrossMesh(CorridorObjective):
    """An `error` that varies between the nodes, as that of a model of all the inputs does.

    It takes a search's boxes many at a time, and sorts them so that those with the same inputs
    before the mesh's share one band of the nodal corridor.
    """

    def __init__(self, corridor: FieldCorridor, error: CorridorObjective) -> None:
        super().__init__(corridor)
        self.error, self.lead = error, corridor.nodal.d
        self.footprint, self.effort = 4 * (self.columns + corridor.d), error.effort
        self.samples = min(len(corridor.nodal.samples), _MOST_RUNS)

    def at(self, u: Tensor) -> Tensor:
        parts = self.compute.chunks(len(u), self.error.footprint)
        return torch.cat([self.error.at(u[part]) for part in parts])

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        order = distinct_rows(boxes.centre[:, : self.lead])[1].argsort()
        parts = self.compute.chunks(len(order), self.error.footprint)
        found = zip(*(self.error.over(boxes[order[part]]) for part in parts), strict=True)
        bounds, own = (torch.cat(column)[order.argsort()] for column in found)
        return bounds, own

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        aspect = self.compute.tensor(self.corridor.aspect).expand_as(boxes.low)
        slack = torch.zeros_like(aspect[:, :1]) > 0 if evenly is None else evenly[:, None]
        lengths = torch.where(slack, 1.0, aspect)
        lengths[:, self.lead :] *= torch.where(slack, _SOONER, _LATER)
        return self.region.split(boxes, lengths, self.corridor.cuts)


def across_mesh(error: CorridorObjective) -> CorridorObjective:
    """The same error, in the form that is quickest to search."""
    return AcrossMesh(error.corridor, error) if isinstance(error.corridor, FieldCorridor) else error


def half_width(corridor: Corridor) -> CorridorObjective:
    """The quickest objective whose maximum is that of (U − L)/2."""
    if isinstance(corridor, FieldCorridor):
        return WorstNode(corridor, HalfWidth(corridor.nodal))
    return HalfWidth(corridor)
