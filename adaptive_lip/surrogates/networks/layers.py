"""A frozen network with a constant by construction."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...band import Band, Boxes
from ...compute import host
from ...errors import InputError
from ..enclosed import UNIT, Enclosed
from ..frozen import cone_band
from ..graph.builder import Builder
from ..graph.network import Graph


def activate(z: Tensor, leak: Tensor) -> Tensor:
    """tanh if `leak` is empty. Otherwise max(z, leak·z): ReLU at 0, |z| at −1 and z at 1."""
    return torch.maximum(z, leak * z) if leak.numel() else z.tanh()


class Layers(Enclosed):
    """Affine maps of gain·(u − ½), with an activation between each two."""

    least_leak: ClassVar[float]  # the least slope of an activation for which `_stretch` holds
    gain: Tensor  # (d,)
    bias: Tensor  # (depth, width)
    leak: Tensor  # (width,) or (0,); see `activate`
    last: Tensor  # (width, m)
    offset: Tensor  # (m,)
    first: Tensor  # (d, width); this and the rest are derived
    hidden: Tensor  # (depth − 1, width, width)
    final: Tensor  # (width, m)
    paths: Tensor  # (d, m); with `floor` (m,), a limit on the size of any sum, for its rounding
    floor: Tensor
    stretch: Tensor  # see `_stretch`

    @staticmethod
    @abstractmethod
    def matrices(arrays: dict[str, Tensor]) -> list[Tensor]:
        """The depth + 1 affine maps' matrices, each (inputs, outputs), as products of arrays."""

    @abstractmethod
    def _stretch(self) -> Tensor:
        """The constant of all that lies between `gain` and `last`, measured from the arrays."""

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        if ((self.leak < self.least_leak) | (self.leak > 1)).any():
            raise InputError(f"leak must be from {self.least_leak:g} to 1; got {self.leak}.")
        depth, width = self.bias.shape
        first, *hidden, final = self.matrices(self.state_dict())
        self.derive("first", first.contiguous())
        self.derive("hidden", torch.stack(hidden) if hidden else first.new_zeros(0, width, width))
        self.derive("final", final.contiguous())
        self.derive("stretch", self._stretch())
        sizes = self.matrices({name: array.abs() for name, array in self.state_dict().items()})
        # No sum in the network is larger than |u − ½| @ paths + floor, as |activation(z)| ≤ |z|.
        paths, floor = sizes[0], torch.zeros_like(self.bias[0])
        for size, bias in zip(sizes[1:], self.bias, strict=True):
            paths, floor = paths @ size, (floor + bias.abs()) @ size
        self.derive("paths", paths)
        self.derive("floor", floor)
        self._rounding = 4 * UNIT * (depth + 1) * (width + 16)
        self.graph = self._graph()
        self.forward_footprint, self.footprint = 8 * width + 2 * len(floor), self.graph.footprint

    def forward(self, u: Tensor) -> Tensor:
        h = activate(torch.addmm(self.bias[0], u - 0.5, self.first), self.leak)
        for i in range(len(self.hidden)):
            h = activate(torch.addmm(self.bias[i + 1], h, self.hidden[i]), self.leak)
        return h @ self.final + self.offset

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        exact = self.stretch * self.last.norm(dim=0) * (self.gain.abs() / lengths).max()
        return exact + self._rounding * (exact + (self.paths.T / lengths).norm(dim=1))

    def band(self, boxes: Boxes) -> Band:
        band = self.graph.band(boxes)
        # On a box too large to relax, the global constant does better.
        constants = self.ceiling(torch.ones_like(self.first[:, 0]), boxes)
        if (band.high - band.low <= 2 * constants * boxes.half.norm(dim=1, keepdim=True)).all():
            return band
        sums = ((boxes.centre - 0.5).abs() + boxes.half) @ self.paths + self.floor
        cone, rounding = cone_band(self(boxes.centre), constants, boxes.half), self._rounding * sums
        return band.narrower(Band(cone.low - rounding, cone.high + rounding, cone.slope))

    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        return self.graph.gradient(boxes)

    @property
    def pace(self) -> Tensor:
        return self.first.norm(dim=1)

    def _graph(self) -> Graph:
        """What `forward` computes, in the form that encloses it."""
        builder, leak = Builder(len(self.first)), host(self.leak)
        h = builder.add(builder.inputs, -0.5)
        for weights, bias in zip([self.first, *self.hidden], self.bias, strict=True):
            z = builder.affine(h, host(weights), host(bias))
            h = builder.leaky(z, leak) if len(leak) else builder.map("tanh", z)
        outputs = builder.affine(h, host(self.final), host(self.offset))
        return Graph(len(self.first), builder.finished(outputs)).to(self.device)
