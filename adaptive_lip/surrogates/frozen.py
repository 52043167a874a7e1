"""The frozen float64 function behind a surrogate, and its view from another domain."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain
from ..band import Band, Boxes
from ..compute import Compute, host
from ..domain import Domain

_UNMOVED = 1e6  # times the longest length: stands in for that of an input which cannot move


class Frozen(torch.nn.Module, ABC):
    """Unit coordinates (b, d) to outputs (b, m) in physical units, defined by named arrays alone.

    `cls(**function.arrays())` is the same function. Whatever a bound needs is derived from those
    arrays, never stored beside them, so a changed weight cannot hide behind an old constant.
    """

    footprint: int = 1024  # floats of working memory that one box needs in `band`
    forward_footprint: int = 256  # and that one point needs in `forward`
    dense: bool = False  # whether it is all large tensor operations, which a GPU runs faster
    _anchor: Tensor

    def __init__(self, **arrays: Any) -> None:
        super().__init__()
        for name, array in arrays.items():
            tensor = array.detach() if isinstance(array, Tensor) else torch.tensor(np.array(array))
            # One layout, so that a restored function sums in the same order.
            self.register_buffer(name, tensor.double().clone(memory_format=torch.contiguous_format))
        self.derive("_anchor", next(self.buffers(), torch.zeros(0)).new_zeros(0))
        self._constants: dict[bytes, Array] = {}  # for `band`, by box: each may take a search

    def derive(self, name: str, tensor: Tensor) -> None:
        """Keep a tensor that moves with the function between devices, but is not stored."""
        self.register_buffer(name, tensor, persistent=False)

    def arrays(self) -> Plain:
        return {name: host(tensor).copy() for name, tensor in self.state_dict().items()}

    def checksum(self) -> list[int]:
        """Reveals a write to an array, after which the constants derived from it are stale."""
        return [zlib.crc32(host(tensor.contiguous())) for tensor in self.state_dict().values()]

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    def on(self, device: torch.device) -> Self:
        """This function or a copy of it, on a device. `to` would move it from under other users."""
        return self if device == self.device else deepcopy(self).to(device)

    def placed(self, compute: Compute, points: float) -> tuple[Self, Compute]:
        """The function where it is best run on so many points, and that place."""
        compute = compute.for_work(self.dense * points * self.forward_footprint)
        return self.on(compute.device), compute

    @abstractmethod
    def forward(self, u: Tensor) -> Tensor: ...

    @abstractmethod
    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        """Shape (m,): a proven Euclidean constant over one box, in the coordinates u·lengths."""

    def ends(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the most that it gives at points. They differ if its owner rounds more."""
        value = self(u)
        return value, value

    def steepest(self, lengths: Callable[[Boxes], Tensor], box: Boxes) -> Tensor:
        """`lipschitz` where the lengths vary, as on a Log axis: given as their least on boxes."""
        return self.lipschitz(lengths(box)[0], box)

    def band(self, boxes: Boxes) -> Band:
        """A band around what `forward` computes. This one is valid, but wide for small targets."""
        cube = Boxes.cube(boxes.low.shape[1], boxes.low.device)
        corners = torch.cat([cube.low, cube.high, boxes.low, boxes.high])
        hull = Boxes(*corners.aminmax(dim=0, keepdim=True))
        if (key := host(torch.cat([hull.low, hull.high])).tobytes()) not in self._constants:
            self._constants[key] = host(self.lipschitz(torch.ones_like(hull.low[0]), hull))
        return cone_band(self(boxes.centre), cube.low.new_tensor(self._constants[key]), boxes.half)


def cone_band(value: Tensor, constants: Tensor, half: Tensor) -> Band:
    """The flat band value ± K‖half‖, for values (b, m), constants (m,) and half-widths (b, d)."""
    width = constants * (half.norm(dim=-1, keepdim=True) * (1 + ROUNDING))
    flat = value.new_zeros(*value.shape, half.shape[-1])
    return Band.around(value, flat, width + ROUNDING * value.abs())


class Derived(Frozen):
    """A function that is made from another, `inner`, at little further cost and on its device."""

    def __init__(self, inner: Frozen, **arrays: Any) -> None:
        super().__init__(**arrays)
        self.to(inner.device)
        self.inner, self.dense = inner, inner.dense
        self.footprint, self.forward_footprint = inner.footprint, inner.forward_footprint


class Reframed(Derived):
    """A function fitted in the unit coordinates of `own`, taking those of `seen`.

    Each own coordinate v is a monotone map of one seen coordinate u: a line, an exponential or a
    logarithm, according to which of the two domains has that input on a Log axis.
    """

    select: Tensor
    start: Tensor
    rate: Tensor
    stretch: Tensor
    exponential: Tensor
    logarithmic: Tensor

    def __init__(self, inner: Frozen, own: Domain, seen: Domain) -> None:
        span = np.zeros(len(seen.names))
        span[seen.free] = seen.span
        span, low = span[own.free], seen.low[own.free]
        own_log, seen_log = own.log[own.free], seen.log[own.free]
        exponential, logarithmic, ln10 = seen_log & ~own_log, own_log & ~seen_log, np.log(10)
        start = own.to_unit(seen.low[None])[0]
        # v = start + stretch·φ(rate·u), where φ is expm1, log1p or the identity.
        rate = np.where(exponential, span * ln10, span / np.where(logarithmic, low, 1))
        stretch = np.where(exponential, low, np.where(logarithmic, 1 / ln10, 1)) / own.span
        select = np.eye(len(own.names))[seen.free][:, own.free]
        super().__init__(inner, select=select, start=start, rate=rate, stretch=stretch)
        self.derive("exponential", torch.as_tensor(exponential, device=inner.device))
        self.derive("logarithmic", torch.as_tensor(logarithmic, device=inner.device))

    def forward(self, u: Tensor) -> Tensor:
        return self.inner(self._own(u))

    def band(self, boxes: Boxes) -> Band:
        own, pad = self._own_boxes(boxes)
        band = self.inner.band(own)
        half = boxes.half @ self.select
        chord = torch.where(half > 0, (own.half - pad).clamp(min=0) / half, 0.0)
        # A convex or concave map leaves its chord by at most twice as much as at the midpoint.
        bow = 2 * (self._own(boxes.centre) - own.centre).abs() + 4 * pad
        slack = (band.slope.abs() * bow[:, None]).sum(-1)
        slope = (band.slope * chord[:, None]) @ self.select.T
        return Band(band.low - slack, band.high + slack, slope)

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        own = self._own_boxes(box)[0]
        ends = (self.rate * (end @ self.select) for end in (box.low, box.high))
        most = torch.maximum(*map(self._pace, ends))

        def own_lengths(boxes: Boxes) -> Tensor:
            # dv/du is monotone, and padded so that it holds for a v that was rounded.
            pad = ROUNDING * (self.start.abs() + boxes.low.abs() + boxes.high.abs())
            low, high = (
                (v - self.start) / self.stretch for v in (boxes.low - pad, boxes.high + pad)
            )
            pace = torch.where(
                self.exponential, 1 + high, torch.where(self.logarithmic, -low, 0).exp()
            )
            pace = torch.minimum(pace * self.rate * self.stretch, most) * (1 + 4 * ROUNDING)
            found = torch.where(pace > 0, (lengths @ self.select) / pace, 0.0)
            return found.where(found > 0, _UNMOVED * torch.maximum(found.max(), lengths.max()))

        return self.inner.steepest(own_lengths, own)

    def _pace(self, t: Tensor) -> Tensor:
        """dv/du where rate·u = t."""
        bend = torch.where(self.logarithmic, 1 / (1 + t), (t * self.exponential).exp())
        return bend * self.rate * self.stretch

    def _own(self, u: Tensor) -> Tensor:
        t = self.rate * (u @ self.select)
        # Masked first, as an overflow in a branch that is not taken would still spoil gradients.
        bent = (t * self.logarithmic.double()).log1p() + (t * self.exponential.double()).expm1()
        return self.start + self.stretch * torch.where(self.logarithmic | self.exponential, bent, t)

    def _own_boxes(self, boxes: Boxes) -> tuple[Boxes, Tensor]:
        low, high = self._own(boxes.low), self._own(boxes.high)
        pad = ROUNDING * (self.start.abs() + low.abs() + high.abs())
        return Boxes(low - pad, high + pad), pad
