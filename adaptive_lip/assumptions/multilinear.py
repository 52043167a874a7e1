"""A field that is, by definition, the multilinear interpolant of its values at a mesh's nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain, steady
from ..band import Band, Boxes
from ..compute import Compute
from ..domain import Domain
from ..errors import InputError
from ..geometry.multilinear import Interpolation
from ..mesh import Fields, Product, read_mesh
from ..samples import Samples
from .base import Assumption, Corridor, Formula
from .range import Range
from .tiles import Tiles

_STEEPEST = 1000  # how many times finer a search may cut the mesh's axes than the others
_SHARED = 16  # about how many boxes of a search share one nodal band


class Multilinear(Assumption):
    """What `between="linear"` states. The assumptions beside it then hold at each node.

    Args:
        mesh: the nodes of each of the domain's last axes.
    """

    def __init__(self, mesh: Sequence[Any]) -> None:
        self.mesh = [np.array(axis, float) for axis in mesh]

    def inputs(self, domain: Domain) -> Domain:
        """What the other assumptions are about."""
        return domain.leading(len(domain.names) - len(self.mesh))

    def fields(self, samples: Samples) -> Fields:
        return Fields.of_product(Product.blocks(samples, self.mesh, linear=True), len(self.mesh))

    def corridor(self, samples: Samples, compute: Compute) -> "FieldCorridor":
        return FieldCorridor(
            samples, self.fields(samples), partial(Range().corridor, compute=compute)
        )

    def arguments(self) -> Plain:
        return {"mesh": self.mesh}

    def __repr__(self) -> str:
        sizes = " × ".join(str(len(axis)) for axis in self.mesh)
        return f"f is linear between its {sizes} nodes, at each of which the rest holds"


def parted(assumptions: Sequence[Any]) -> tuple[tuple[Assumption, ...], Multilinear | None]:
    """The assumptions that the user stated, and `between="linear"` if it is among them."""
    linear = next((item for item in assumptions if isinstance(item, Multilinear)), None)
    return tuple(item for item in assumptions if not isinstance(item, Multilinear)), linear


def with_between(assume: Any, between: Any, mesh: Any, domain: Domain, method: str) -> Any:
    """A user's `assume`, with what their `between` adds to it."""
    given = [] if assume is None else assume if isinstance(assume, list | tuple) else [assume]
    stated, linear = parted(given)
    if between is None and linear is None:
        return assume
    if between is not None and not (isinstance(between, str) and between == "linear"):
        raise InputError(f"between must be 'linear' or None; got {between!r:.80}.")
    if mesh is None:
        raise InputError("between says what a field is between its nodes, so it needs mesh=.")
    axes = read_mesh(mesh, domain)
    if not domain.free[: -len(axes)].any():
        raise InputError(
            "mesh covers every input that varies, so between='linear' leaves nothing to assume. "
            "Leave between out, and state an assumption about the coordinates."
        )
    if method != "refine":
        raise InputError(f"between='linear' needs method='refine', the default; got {method!r}.")
    if all(isinstance(item, Range) for item in stated):
        raise InputError(
            "between='linear' needs an assumption about the other inputs, such as Lipschitz(K). To "
            "estimate the error, leave out mesh and its axes, so that the field is the output: the "
            "error at the nodes carries over to their interpolant."
        )
    return [*stated, Multilinear(axes)]


class FieldCorridor(Corridor):
    """The interpolants of L and U at the nodes: weights that are never negative keep their order.

    Args:
        samples: any samples of the field, for the domain and the output's shape.
        fields: the runs, on which alone it rests.
        build: gives the corridor of such runs, with all of their nodes or some.
    """

    probe_every = 256  # a point costs far more than a box, which shares its work with others

    def __init__(
        self, samples: Samples, fields: Fields, build: Callable[[Samples], Corridor]
    ) -> None:
        self.tiles, self.nodes = Tiles(fields, build), fields.nodes
        self.nodal = nodal = self.tiles.whole
        super().__init__(samples, nodal.compute)
        self.interpolation = Interpolation(self.nodes, self.compute, nodal.m * (nodal.d + 2))
        self.exact, self.nested, self.drift = nodal.exact, nodal.nested, nodal.drift
        self.closes, self.jumps = nodal.closes, nodal.jumps
        # What interpolating rounds by. Slopes count, since the nodes' places are rounded too.
        size = self.over_nodes(np.abs(fields.y).max(0, initial=0)) + fields.slopes.sum(0)
        self.rounding = self.compute.tensor(ROUNDING * size)

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        ends = partial(self.tiles.table, lambda part, runs: torch.stack(part.ends(runs), -1))
        low, high = self.interpolation.at(ends, u).unbind(-1)
        return low - self._pad(low), high + self._pad(high)

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        band = self.interpolation.band(self.tiles.bands, boxes, slope)
        swing = boxes.swing(band.slope)
        low, high = (3 * self._pad(end.abs() + swing) for end in (band.low, band.high))
        return Band(band.low - low, band.high + high, band.slope)

    def width(self, boxes: Boxes) -> Tensor:
        if not self.exact:
            return super().width(boxes)
        widths = partial(self.tiles.table, lambda part, runs: part.width(runs))
        return self.padded(self.interpolation.largest(widths, boxes))

    def padded(self, error: Tensor) -> Tensor:
        """An error or a width at the nodes, with what interpolating rounds by."""
        return error + 8 * self._pad(error)

    def start(self, u: Tensor) -> Boxes:
        """Only the run's inputs: no box that spans cells is narrower than the point's own place."""
        runs, z = self.nodal.start(u[:, : self.nodal.d]), u[:, self.nodal.d :]
        return Boxes(torch.cat([runs.low, z], 1), torch.cat([runs.high, z], 1))

    def check(self) -> None:
        self.nodal.check()

    def formula(self) -> Formula | None:
        if (nodal := self.nodal.formula()) is None:
            return None

        def ends(u: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
            tables = nodal.ends(u[:, : self.nodal.d], x[:, : self.nodal.d])
            low, high = (self.interpolation.formula(table, u, self.m) for table in tables)
            return low - self._pad(low), high + self._pad(high)

        return Formula(ends, self.over_nodes(nodal.rounding) + self.rounding.cpu().numpy())

    def over_nodes(self, values: Array) -> Array:
        """Shape (m,): the largest of one value for each node and output."""
        return values.reshape(-1, self.m).max(0)

    @property
    def lengths(self) -> Array:
        return self._with_mesh(self.nodal.lengths)

    @cached_property
    def aspect(self) -> Array:
        """A level band widens along the mesh as fast as the field changes there."""
        fields, aspect = self.tiles.fields, self._with_mesh(self.nodal.aspect)
        if len(fields) > 1:
            across_runs = self.over_nodes(np.ptp(fields.y, axis=0))
            ratios = fields.slopes / np.where(across_runs > 0, across_runs, np.inf)
            aspect[self.nodal.d :] *= steady(ratios.max(1).clip(1, _STEEPEST))
        return aspect

    @property
    def cuts(self) -> list[Array] | None:
        runs = self.nodal.cuts
        return None if runs is None else [*runs, *(axis[:0] for axis in self.nodes)]

    @property
    def footprint(self) -> int:
        return 4 ** len(self.nodes) * self.m * (self.d + 2) + 64

    @property
    def effort(self) -> float:
        return self.footprint + self.nodal.effort / _SHARED

    @cached_property
    def allowance(self) -> Array:
        return self.over_nodes(self.nodal.allowance) + 4 * self.rounding.cpu().numpy()

    def utilization(self) -> float | None:
        return None

    def _pad(self, values: Tensor) -> Tensor:
        return self.rounding + ROUNDING * values.abs().clamp(max=1e300)

    def _with_mesh(self, sides: Array) -> Array:
        return np.r_[sides, [sides.max()] * len(self.nodes)]
