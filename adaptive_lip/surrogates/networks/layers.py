"""A frozen network, enclosed on boxes by linear relaxation of its activations."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...arrays import FIELD
from ...band import Band, Boxes
from ...errors import InputError
from ..enclosed import UNIT, Enclosed
from ..frozen import cone_band

_PAD = 1e-9  # widens every neuron's range, so that a chord always has a slope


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
            paths, floor = paths @ size, (floor + bias.abs() + _PAD) @ size
        self.derive("paths", paths)
        self.derive("floor", floor)
        self._rounding = 4 * UNIT * (depth + 1) * (width + 16)
        d, m = paths.shape
        self.forward_footprint = 8 * width + 2 * m
        per_neuron = depth * (d + 6) + 2 * d + 3 * min(m, FIELD) + 16
        self.footprint = width * per_neuron + 4 * m * (d + 2)

    def forward(self, u: Tensor) -> Tensor:
        h = activate(torch.addmm(self.bias[0], u - 0.5, self.first), self.leak)
        for i in range(len(self.hidden)):
            h = activate(torch.addmm(self.bias[i + 1], h, self.hidden[i]), self.leak)
        return h @ self.final + self.offset

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        exact = self.stretch * self.last.norm(dim=0) * (self.gain.abs() / lengths).max()
        return exact + self._rounding * (exact + (self.paths.T / lengths).norm(dim=1))

    def band(self, boxes: Boxes) -> Band:
        value, slope, error, relaxed = self._relax(boxes)
        sums = ((boxes.centre - 0.5).abs() + boxes.half) @ self.paths + self.floor
        rounding = self._rounding * (sums + error) + 4 * UNIT * value.abs()
        if len(self.offset) <= FIELD:
            error = self._traced([(chord, gap[:, None]) for _, _, chord, gap in relaxed])[..., 0]
        band = Band.around(value, slope.mT, error + rounding)

        # On a box too large to relax, the global constant does better.
        constants = self.ceiling(torch.ones_like(self.first[:, 0]), boxes)
        wide = (error > constants * boxes.half.norm(dim=1, keepdim=True)).any(1)
        if wide.any():
            cone = cone_band(self(boxes.centre), constants, boxes.half)
            return band.narrower(Band(cone.low - rounding, cone.high + rounding, cone.slope))
        return band

    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        middle = self.first.expand(len(boxes), -1, -1)
        radius, steps = torch.zeros_like(middle), []
        for (low, high, _, _), weight in zip(self._relax(boxes)[3], self._later, strict=True):
            least, most = self._slopes(low, high)
            slope, play = (most + least) / 2, (most - least) / 2
            doubt = play[:, None] * (middle.abs() + radius)
            steps.append((slope, doubt))
            middle = (middle * slope[:, None]) @ weight
            radius = (radius * slope.abs()[:, None] + doubt) @ weight.abs()
        radius = self._traced(steps) if len(self.offset) <= FIELD else radius.mT
        return middle.mT, radius + self._rounding * self.paths.T

    @property
    def pace(self) -> Tensor:
        return self.first.norm(dim=1)

    @property
    def _later(self) -> list[Tensor]:
        return [*self.hidden, self.final]

    def _relax(self, boxes: Boxes) -> tuple[Tensor, Tensor, Tensor, list[Any]]:
        """The output as value (b, m) + δ·slope (b, d, m) ± error (b, m).

        Also, for each layer, its neurons' ranges, and the slopes and errors of their relaxations.
        """
        value, slope = (boxes.centre - 0.5) @ self.first, self.first.expand(len(boxes), -1, -1)
        error, relaxed = torch.zeros_like(value), []
        for bias, weight in zip(self.bias, self._later, strict=True):
            z = value + bias
            reach = (boxes.half[:, None] @ slope.abs())[:, 0] + error + _PAD
            reach = reach + self._rounding * (reach + z.abs())
            low, high = z - reach, z + reach
            middle, chord, gap = self._chord(low, high)
            relaxed.append((low, high, chord, gap))
            value, slope = middle @ weight, (slope * chord[:, None]) @ weight
            error = (chord.abs() * error + gap) @ weight.abs()
        return value + self.offset, slope, error, relaxed

    def _traced(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Shape (b, m, k): the outputs' errors, from each layer's slopes and errors (b, k, width).

        Tracing back through signed weights lets paths cancel, at a cost that a field cannot afford.
        """
        influence = self.final.T
        total = influence.abs() @ steps[-1][1].mT
        for i in reversed(range(len(self.hidden))):
            influence = (influence * steps[i + 1][0][:, None]) @ self.hidden[i].T
            total = total + influence.abs() @ steps[i][1].mT
        return total

    def _chord(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The activation on [low, high] as middle + chord·(z − the range's centre) ± gap."""
        first, last = activate(low, self.leak), activate(high, self.leak)
        chord, mean = (last - first) / (high - low), (first + last) / 2
        # It is farthest from its chord at the kink, or where tanh has the chord's slope.
        if self.leak.numel():
            places = [torch.zeros_like(low)]
        else:
            turn = (1 - chord).clamp_(0, 1).sqrt_()
            turn = ((1 + turn) / (1 - turn)).log_().mul_(0.5)
            places = [turn, -turn]
        above = below = torch.zeros_like(low)
        for place in places:
            z = place.clamp(low, high)
            away = activate(z, self.leak) - first - chord * (z - low)
            above, below = torch.maximum(above, away), torch.minimum(below, away)
        return mean + (above + below) / 2, chord, (above - below) / 2

    def _slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The activation's least and greatest slope on [low, high]."""
        if self.leak.numel():
            return torch.where(low > 0, 1.0, self.leak), torch.where(high < 0, self.leak, 1.0)
        nearest, farthest = low.clamp(min=0) - high.clamp(max=0), torch.maximum(-low, high)
        return 1 - farthest.tanh() ** 2, 1 - nearest.tanh() ** 2
