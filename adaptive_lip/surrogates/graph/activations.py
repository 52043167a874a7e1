"""Functions of one neuron, with what is needed to enclose each on an interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]
# Places on the axis: fixed ones, or those that matter between two ends.
Places = tuple[float, ...] | Callable[[Tensor, Tensor], list[Tensor]]

# With no formula for its tangents, a function is compared with its chord after each of so many
# equal steps. What it may do between them is 1/16 of what its curvature allows on the whole.
_STEPS = 4
_UNEVEN = 1.0001  # allows for steps that rounding has left unequal
_PAD = 1e-8  # widens an interval, so that rounding cannot spoil its chord's slope
_MANY_WAVES = 1e6  # past this, rounding hides where a crest is, so a sine takes its whole range
_ROOT_2, _ROOT_2_OVER_PI, _CUBIC = 2**0.5, (2 / math.pi) ** 0.5, 0.044715  # in GELU's formulas


@dataclass(frozen=True)
class Activation:
    """A continuous function f, which a library computes to within

        `ulps` · unit roundoff · (|f| + `floor` + `gate`·|z|).

    Attributes:
        curvature: the most of |f″|, anywhere or between two ends. None if f is farthest from a
            chord at one of its `turns` or `tangents`.
        tangents: from a slope to the places where f has it, if there is a formula for them.
        turns: where f changes direction, or has a corner or a pole.
        slope_turns: where f′ changes direction.
    """

    value: Function
    slope: Function
    curvature: float | Callable[[Tensor, Tensor], Tensor] | None
    turns: Places = ()
    slope_turns: Places = ()
    tangents: Callable[[Tensor], list[Tensor]] | None = None
    ulps: float = 12.0  # torch, onnxruntime and CUDA were all written to be within about 8
    floor: float = 1.0
    gate: float = 0.0

    def relaxed(self, low: Tensor, high: Tensor) -> tuple[Tensor, ...]:
        """(chord, offset, gap, least, most): f(z) is chord·z + offset ± gap, and in that range."""
        high = high + (_PAD * high.abs() + (_PAD * self.floor + 1e-300))
        width, first, last = high - low, self.value(low), self.value(high)
        chord, turns = (last - first) / width, _between(self.turns, low, high)
        values = [self.value(z) for z in turns]
        least, most = _extremes(first, last, *values)
        unseen: Any = 0.0
        if self.tangents:
            turns = [z.clamp_(low, high) for z in self.tangents(chord)]
            values = [self.value(z) for z in turns]
        elif self.curvature is not None:
            turns = [torch.add(low, width, alpha=i / _STEPS) for i in range(1, _STEPS)]
            values = [self.value(z) for z in turns]
            bend = self.curvature(low, high) if callable(self.curvature) else self.curvature
            unseen = width.square_().mul_(bend * (_UNEVEN / (8 * _STEPS**2)))
        pairs = zip([low, *turns], [first, *values], strict=True)
        below, above = _extremes(*(torch.addcmul(f, chord, z, value=-1) for z, f in pairs))
        gap, spread = (above - below).mul_(0.5).add_(unseen), (most - least).mul_(0.5)
        tilted = gap <= spread  # on a wide interval, a level line can be nearer
        offset = torch.where(tilted, above + below, most + least).mul_(0.5)
        return chord.where(tilted, 0.0), offset, gap.where(tilted, spread), least, most

    def slopes(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest f′ on intervals."""
        return _extremes(*map(self.slope, [low, high, *_between(self.slope_turns, low, high)]))


def _between(places: Places, low: Tensor, high: Tensor) -> list[Tensor]:
    """Each place, or the end of the interval that is nearest to it."""
    if callable(places):
        return places(low, high)
    return [low.clamp(min=place).minimum(high) for place in places]


def _extremes(first: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    least = most = first
    for other in others:
        least, most = torch.minimum(least, other), torch.maximum(most, other)
    return least, most


def leaky(leak: Tensor) -> Activation:
    """z above 0, and leak·z below: ReLU at 0, |z| at −1 and z itself at 1."""
    return Activation(
        lambda z: torch.where(z > 0, z, leak * z),
        lambda z: torch.where(z > 0, 1.0, leak),
        None,
        turns=(0.0,),
        ulps=2,
        floor=0,
    )


def clip(limits: Tensor) -> Activation:
    """z held between two limits, either of which may be infinite."""
    least, most = (float(limit) for limit in limits)
    return Activation(
        lambda z: z.clamp(least, most),
        lambda z: ((z > least) & (z < most)).to(z.dtype),
        None,
        turns=tuple(filter(math.isfinite, (least, most))),
        slope_turns=((least + most) / 2,) * math.isfinite(most - least),
        ulps=1,
        floor=0,
    )


def power(exponent: Tensor) -> Activation:
    """z^p, for p other than 0 and 1. Unless p is whole, it is not a number below 0."""
    p = float(exponent)
    return Activation(
        (lambda z: z * z) if p == 2 else (lambda z: z**p),
        lambda z: p * z ** (p - 1),
        lambda *ends: abs(p * (p - 1)) * _extremes(*(z.abs() ** (p - 2) for z in ends))[1],
        turns=(0.0,),
        slope_turns=(0.0,),
        # torch may round p to float32, which moves f by |ln f| roundings: at most 89.
        ulps=Activation.ulps + 89 * (float(exponent.float()) != p),
        floor=0,
    )


def _crests(phase: float) -> Places:
    """The first two places of the form phase + kπ in an interval."""

    def places(low: Tensor, high: Tensor) -> list[Tensor]:
        first = ((low - phase) / math.pi).ceil() * math.pi + phase
        near = low.abs() < _MANY_WAVES
        return [(first + k).clamp(low, high).where(near, phase + k) for k in (0, math.pi)]

    return places


def _tanh_tangents(slope: Tensor, stretch: float = 1.0) -> list[Tensor]:
    """±acosh(1/√slope), where tanh has this slope."""
    slope = slope.clamp(0, 1)
    place = (1 - slope).sqrt_().add_(1).div_(slope.sqrt_()).log_()
    return [place * stretch, place * -stretch]


def _normal_share(z: Tensor) -> Tensor:
    return (torch.erf(z / _ROOT_2) + 1) * 0.5


def _tanh_share(z: Tensor) -> Tensor:
    return (torch.tanh(z * (z * z * (_ROOT_2_OVER_PI * _CUBIC) + _ROOT_2_OVER_PI)) + 1) * 0.5


def _tanh_gelu_slope(z: Tensor) -> Tensor:
    share = _tanh_share(z)
    return share + 2 * _ROOT_2_OVER_PI * share * (1 - share) * z * (1 + 3 * _CUBIC * z * z)


def _gated(share: Function, slope: Function, bend: float, dip: float, peak: float) -> Activation:
    """z·share(z), which is least at `dip`, and whose slope is greatest and least at ±`peak`."""
    return Activation(lambda z: z * share(z), slope, bend, (dip,), (-peak, peak), floor=0, gate=1)


# Curvatures are rounded up. The turns were found by Brent's method, to the last digit.
FIXED = {
    "tanh": Activation(
        torch.tanh, lambda z: 1 - z.tanh() ** 2, None, slope_turns=(0.0,), tangents=_tanh_tangents
    ),
    "sigmoid": Activation(
        torch.sigmoid,
        lambda z: z.sigmoid() * (-z).sigmoid(),
        None,
        slope_turns=(0.0,),
        tangents=lambda slope: _tanh_tangents(4 * slope, 2.0),
    ),
    "erf": Activation(
        torch.erf, lambda z: 2 / math.pi**0.5 * (-z * z).exp(), 0.968, slope_turns=(0.0,)
    ),
    "softplus": Activation(
        lambda z: (z + z.abs()) * 0.5 + (-z.abs()).exp().log1p(),
        torch.sigmoid,
        None,
        tangents=lambda slope: [slope.clamp(0, 1).logit()],
    ),
    "elu": Activation(
        lambda z: torch.where(z > 0, z, z.clamp(max=0).expm1()),
        lambda z: z.clamp(max=0).exp(),
        None,
        tangents=lambda slope: [slope.clamp(0, 1).log()],
    ),
    "gelu": _gated(
        _normal_share,
        lambda z: _normal_share(z) + z * (-z * z / 2).exp() * (_ROOT_2_OVER_PI / 2),
        0.798,
        -0.7517915246935645,
        _ROOT_2,
    ),
    "tanh gelu": _gated(
        _tanh_share, _tanh_gelu_slope, 0.798, -0.7524614220710162, 1.418504008790828
    ),
    "silu": _gated(
        torch.sigmoid,
        lambda z: z.sigmoid() * (1 + z * (-z).sigmoid()),
        0.5,
        -1.278464542761074,
        2.399357280515468,
    ),
    "sin": Activation(torch.sin, torch.cos, 1.0, _crests(math.pi / 2), _crests(0.0)),
    "cos": Activation(torch.cos, lambda z: -z.sin(), 1.0, _crests(0.0), _crests(math.pi / 2)),
    "exp": Activation(torch.exp, torch.exp, lambda low, high: high.exp(), floor=0),
    "log": Activation(torch.log, torch.reciprocal, lambda low, high: low**-2),
}
FAMILIES = {"leaky": leaky, "clip": clip, "power": power}  # each takes an array of parameters
