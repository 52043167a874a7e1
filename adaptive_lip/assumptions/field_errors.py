"""Objectives on a field that is linear between its nodes."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..band import Boxes
from ..geometry.multilinear import distinct_rows
from ..region import SMALLEST
from ..search.finding import Finding
from .base import Corridor
from .half_width import CorridorObjective, HalfWidth
from .multilinear import FieldCorridor

# A side along the mesh counts as so much shorter where the corridor holds a box open.
_LATER = 0.5
_SLACK_WEIGHT = 2  # it counts double in choosing a cut, since it also skews the model's plane
_ANY_SIDE = 0.05  # the share of a model's slack that is put down to a box's longest side untried
# A search with no target gets more work for more runs, but only up to so many: about half a minute.
_MOST_RUNS = 1000
# The least footprint to declare. A search sizes its last rounds by it, and needs many small ones to
# follow the worst boxes down.
_LEAST = 1200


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
    """The `error` of a `function` of all the inputs, which may be largest between the nodes.

    It takes a search's boxes many at a time, and sorts them so that those with the same inputs
    before the mesh's share one band of the nodal corridor.
    """

    def __init__(self, corridor: FieldCorridor, error: Any) -> None:
        super().__init__(corridor)
        self.error, self.lead = error, corridor.nodal.d
        self.footprint, self.effort = max(4 * (self.columns + corridor.d), _LEAST), error.effort
        self.samples = min(len(corridor.nodal.samples), _MOST_RUNS)

    def at(self, u: Tensor) -> Tensor:
        parts = self.compute.chunks(len(u), self.error.footprint)
        return torch.cat([self.error.at(u[part]) for part in parts])

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        order = distinct_rows(boxes.centre[:, : self.lead])[1].argsort()
        parts = self.compute.chunks(len(order), self.error.footprint)
        found = zip(*(self.error.over(boxes[order[part]]) for part in parts), strict=True)
        bounds, own = (torch.cat(column)[order.argsort()] for column in found)
        return bounds, own * _SLACK_WEIGHT

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        """Where the model's own slack holds a box open, across the side that adds most to it."""
        lengths = self.compute.tensor(self.corridor.aspect).repeat(len(boxes), 1)
        lengths[:, self.lead :] = _LATER * lengths[:, : self.lead].amax(1, keepdim=True)
        # A search cuts its largest boxes without bounding them, and slack is the likelier cause.
        slack = (boxes.high - boxes.low).prod(1) * self.samples >= 1
        slack = slack if evenly is None else slack | evenly
        if slack.any():
            lengths[slack] = self._slack_rates(boxes[slack])
        return self.region.split(boxes, lengths, self.corridor.cuts)

    def _slack_rates(self, boxes: Boxes) -> Tensor:
        """Shape (b, d): how much halving each side narrows the model's band, for a unit of length.

        That depends mostly on a box's size and its place on the mesh, so one trial serves many.
        """
        places, d = boxes.centre.clone(), self.corridor.d
        places[:, : self.lead] = 0.5
        keys, which = distinct_rows(torch.cat([places, boxes.half], 1))
        centre, half = keys.chunk(2, 1)
        halves = half[:, None] * (1 - torch.eye(d + 1, d).to(half) / 2)  # the last is the whole box
        trials = Boxes(*((centre[:, None] + sign * halves).flatten(0, 1) for sign in (-1, 1)))
        parts = self.compute.chunks(len(trials), self.error.footprint)
        bands = (self.error.function.band(trials[part]) for part in parts)
        widths = torch.cat([(band.high - band.low).sum(1) for band in bands]).view(-1, d + 1)
        gains = (widths[:, -1:] / widths[:, :-1]).log().nan_to_num(0, 0, 0).clamp(min=0)
        # A long side counts for a little in any case, so that none stays uncut for ever.
        return (gains / half.clamp(min=SMALLEST) + _ANY_SIDE / half.amax(1, keepdim=True))[which]


def across_mesh(error: CorridorObjective) -> CorridorObjective:
    """The same error, in the form that is quickest to search."""
    return AcrossMesh(error.corridor, error) if isinstance(error.corridor, FieldCorridor) else error


def half_width(corridor: Corridor) -> CorridorObjective:
    """The quickest objective whose maximum is that of (U − L)/2."""
    if isinstance(corridor, FieldCorridor):
        return WorstNode(corridor, HalfWidth(corridor.nodal))
    return HalfWidth(corridor)
