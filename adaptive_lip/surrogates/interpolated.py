"""A model of a field's nodal values, carried between the nodes as the field itself is."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain, same
from ..assumptions.base import Corridor
from ..assumptions.field_errors import WorstNode
from ..assumptions.half_width import CorridorObjective
from ..assumptions.multilinear import FieldCorridor, Multilinear
from ..band import Band, Boxes
from ..compute import Compute
from ..domain import Domain
from ..geometry.multilinear import Interpolation, packed
from .base import Surrogate
from .frozen import Frozen
from .lookup import restore_model
from .model import Training


class Interpolating(Frozen):
    """The multilinear interpolant of a function `nodal` of the inputs before the mesh's."""

    def __init__(self, nodal: Frozen, nodes: list[Array], outputs: int) -> None:
        super().__init__()
        self.to(nodal.device)
        self.nodal, self.nodes, self.outputs = nodal, nodes, outputs
        self.forward_footprint = 2 ** len(nodes) * outputs + 64
        self.footprint = 16 * 2 ** len(nodes) * self.forward_footprint

    def forward(self, u: Tensor) -> Tensor:
        between = self._between(self.nodal.forward_footprint)
        if isinstance(u, Tensor) and not u.requires_grad:
            return between.at(lambda runs, _: self.nodal(runs), u)
        return between.formula(self.nodal(u[:, : -len(self.nodes) or None]), u, self.outputs)

    def band(self, boxes: Boxes) -> Band:
        between = self._between(self.nodal.footprint)
        band = between.band(lambda runs, _: packed(self.nodal.band(runs)), boxes, None)
        pad = ROUNDING * (band.low.abs() + band.high.abs() + band.slope.abs().sum(-1))
        return Band(band.low - pad, band.high + pad, band.slope)

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        """The steepest node's constant, with the steepest step along each axis of the mesh."""
        lead = len(lengths) - len(self.nodes)
        runs = Boxes(box.low[:, :lead], box.high[:, :lead])
        square = self.nodal.lipschitz(lengths[:lead], runs).view(-1, self.outputs).amax(0) ** 2
        band, sizes = self.nodal.band(runs), [len(axis) for axis in self.nodes]
        middle, radius, slope = (
            part.view(*sizes, self.outputs, -1)
            for part in ((band.high + band.low) / 2, (band.high - band.low) / 2, band.slope)
        )
        for j, axis in enumerate(self.nodes):
            steps = middle.diff(dim=j).abs() + radius.unfold(j, 2, 1).sum(-1)
            steps = steps[..., 0] + slope.diff(dim=j).abs() @ runs.half[0]
            slopes = steps.movedim(j, -1) / (lengths.new_tensor(np.diff(axis)) * lengths[lead + j])
            square = square + slopes.amax(-1).reshape(-1, self.outputs).amax(0) ** 2
        return square.sqrt() * (1 + ROUNDING)

    def _between(self, footprint: int) -> Interpolation:
        return Interpolation(self.nodes, Compute(self.device), footprint)


class Interpolated(Surrogate):
    """What a loop makes of a built-in surrogate under `between="linear"`.

    Its error is linear between the nodes, so the largest at a node bounds it everywhere.

    Args:
        surrogate: the model to train, with one output for each node.
        mesh: the nodes of each of the domain's last axes.
    """

    function_: Interpolating
    nodal_: Surrogate | None = None

    def __init__(self, surrogate: Surrogate, mesh: list[Array]) -> None:
        self.surrogate, self.mesh = surrogate, mesh

    def _train(self, training: Training) -> Interpolating:
        fields, tolerance = Multilinear(self.mesh).fields(training.samples), training.tolerance
        if tolerance is not None:
            tolerance = np.tile(tolerance, fields.shape[0])
        warm = training.warm and self.nodal_ is not None
        nodal = self.nodal_ if self.nodal_ and warm else deepcopy(self.surrogate)
        self.nodal_ = nodal.train(replace(training, samples=fields, tolerance=tolerance, warm=warm))
        return self._interpolating(fields.nodes, training.compute)

    def error(self, corridor: Corridor) -> CorridorObjective:
        own = self.domain_ == corridor.samples.domain.box
        if (
            own
            and isinstance(corridor, FieldCorridor)
            and same(corridor.nodes, self.function_.nodes)
        ):
            assert self.nodal_ is not None
            return WorstNode(corridor, self.nodal_.error(corridor.nodal))
        return super().error(corridor)

    def train(self, training: Training) -> Self:
        super().train(training)
        self.limits_ = None  # each node is clamped to a stated range, and so is their interpolant
        return self

    def state(self) -> Plain:
        assert self.nodal_ is not None
        return {
            "kind": type(self).__name__,
            "nodal": self.nodal_.state(),
            "mesh": list(self.mesh),
            "nodes": self.function_.nodes,
            "domain": self.domain_.state(),
        }

    @classmethod
    def restore(cls, state: Plain) -> Self:
        nodal: Any = restore_model(state["nodal"])
        model = cls(nodal, state["mesh"])
        model.nodal_ = nodal
        function = model._interpolating(state["nodes"], Compute())
        return model._adopt(function, Domain.restore(state["domain"]), nodal.shape_[1:])

    def _interpolating(self, nodes: list[Array], compute: Compute) -> Interpolating:
        nodal = self.nodal_
        assert nodal is not None
        outputs = int(np.prod(nodal.shape_[1:]))
        return Interpolating(nodal.on(nodal.domain_, compute), nodes, outputs)

    def __repr__(self, *_: Any) -> str:
        return f"{self.surrogate!r} at each node"
