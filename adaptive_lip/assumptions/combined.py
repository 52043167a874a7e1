"""Several assumptions at once: reading them, storing them, and intersecting their corridors."""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Plain
from ..band import Band, Boxes
from ..compute import Compute
from ..domain import Domain
from ..errors import InputError
from ..registry import registered
from ..samples import Samples
from ..search.objective import Envelope
from .base import Assumption, Corridor, Formula
from .multilinear import FieldCorridor, parted
from .range import Range
from .switched import SwitchedCorridor

_SHOWN = 3  # combinations of choices, in a summary


def read_assumptions(assume: Any, domain: Domain) -> tuple[Assumption, ...]:
    """A user's `assume` (one, a list or None), with regional constants tabulated."""
    given = [] if assume is None else assume if isinstance(assume, list | tuple) else [assume]
    for item in given:
        if not isinstance(item, Assumption):
            raise InputError(
                "assume takes an assumption such as Lipschitz(K) or Slopes(limits), a list of "
                f"them, or None; got {item!r:.80}."
            )
    linear = parted(given)[1]
    return tuple(_settled(item, linear.inputs(domain) if linear else domain) for item in given)


def _settled(item: Assumption, domain: Domain) -> Assumption:
    if not len(domain.choice_axes) or isinstance(item, PerChoice):
        return item.settled(domain)
    return PerChoice.of([item.settled(part) for part in domain.slices()], domain)


def on_slice(assumptions: Sequence[Assumption], part: Domain) -> tuple[Assumption, ...]:
    """What some assumptions say of one combination of choices."""
    found = (item.on(part) if isinstance(item, PerChoice) else item for item in assumptions)
    return tuple(item for item in found if item is not None)


def corridor_of(assumptions: Sequence[Assumption], samples: Samples, compute: Compute) -> Corridor:
    """The corridor that all the assumptions allow. It is not yet checked against the samples."""
    if len(samples.domain.choice_axes):
        slices = [corridor_of(on_slice(assumptions, p.domain), p, compute) for p in samples.slices]
        return SwitchedCorridor(slices, samples, compute)
    stated, linear = parted(assumptions)
    if linear:
        at_nodes = partial(corridor_of, stated, compute=compute)
        return FieldCorridor(samples, linear.fields(samples), at_nodes)
    if len(assumptions) > 1:
        return Intersection(assumptions, samples, compute)
    return (assumptions[0] if assumptions else Range()).corridor(samples, compute)


def store_assumptions(assumptions: Sequence[Assumption]) -> list[Plain]:
    """Each one's class and arguments, and a mark on those that were adopted from an estimate."""
    stored = []
    for item in assumptions:
        arguments = {name: value for name, value in item.arguments().items() if name != "adopted"}
        mark = {"adopted": True} if item.adopted else {}
        stored.append({"kind": type(item).__name__, "arguments": arguments, **mark})
    return stored


def restore_assumptions(stored: Sequence[Plain]) -> tuple[Assumption, ...]:
    found = [registered(Assumption.kinds, item["kind"])(**item["arguments"]) for item in stored]
    for assumption, item in zip(found, stored, strict=True):
        if item.get("adopted"):
            assumption.adopted = True
    return tuple(found)


class PerChoice(Assumption):
    """An assumption that differs between combinations of choices, as one that was learnt does.

    Attributes:
        slices: each combination's own, by its choices in words. One with no runs may have none.
    """

    def __init__(self, labels: list[str], stored: list[Plain]) -> None:
        self.slices = dict(zip(labels, restore_assumptions(stored), strict=True))
        self.estimated = any(item.estimated for item in self.slices.values())

    @classmethod
    def of(cls, items: Sequence[Assumption | None], domain: Domain) -> Assumption:
        """From one for each of `domain.slices()`. If they are all the same, it is that one."""
        if items[0] is not None and all(item is items[0] for item in items):
            return items[0]
        found = {
            p.choices_made: item for p, item in zip(domain.slices(), items, strict=True) if item
        }
        return cls(list(found), store_assumptions(list(found.values())))

    def on(self, part: Domain) -> Assumption | None:
        return self.slices.get(part.choices_made)

    def corridor(self, samples: Samples, compute: Compute) -> Corridor:
        own = [self] if len(samples.domain.choice_axes) else on_slice([self], samples.domain)
        return corridor_of(own, samples, compute)

    def arguments(self) -> Plain:
        return {"labels": list(self.slices), "stored": store_assumptions([*self.slices.values()])}

    def __repr__(self) -> str:
        shown = [f"{label}: {item!r}" for label, item in self.slices.items()]
        more = [f"and {len(shown) - _SHOWN} more"] * (len(shown) > _SHOWN)
        return f"PerChoice({'; '.join(shown[:_SHOWN] + more)})"


class Intersection(Corridor):
    """What several corridors have in common."""

    def __init__(self, assumptions: Sequence[Assumption], samples: Samples, compute: Compute):
        super().__init__(samples, compute)
        self._stated = " and ".join(map(str, assumptions)) + " taken together"
        self.parts = [assumption.corridor(samples, compute) for assumption in assumptions]
        self.exact = all(part.exact for part in self.parts)
        self.nested = all(part.nested for part in self.parts)
        self.jumps = any(part.jumps for part in self.parts)
        self.closes = any(part.closes for part in self.parts)
        # A slope bound in one part turns the drift of another into a limit on the values.
        rate = np.nan_to_num(self.lipschitz(np.ones(self.d)), posinf=0) * np.sqrt(self.d)
        self._pads = {part: compute.tensor(part.drift * rate) for part in self.parts}
        # The metric is that of a slope bound if there is one, and else of any part that has one.
        self._lead = min(
            self.parts,
            key=lambda part: (
                np.isinf(part.lipschitz(part.lengths)).any(),
                np.ptp(part.aspect) == 0,
            ),
        )

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        lows, highs = zip(*(part.at(u) for part in self.parts), strict=True)
        return self._common(lows, highs, u)

    def formula(self) -> Formula | None:
        formulas = [formula for part in self.parts if (formula := part.formula())]

        def ends(u: Tensor, x: Tensor, *within: Tensor) -> tuple[Tensor, Tensor]:
            found = [
                f.rough(u, x, *within) if within and f.rough else f.ends(u, x) for f in formulas
            ]
            lows, highs = zip(*found, strict=True)
            return reduce(torch.maximum, lows), reduce(torch.minimum, highs)

        rough = ends if any(formula.rough for formula in formulas) else None
        rounding = np.sum([formula.rounding for formula in formulas], 0)
        return Formula(ends, rounding, rough) if len(formulas) == len(self.parts) else None

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        bands = [part.band(boxes, slope) for part in self.parts]
        if slope is None:
            slope = reduce(Band.narrower, bands).slope
            bands = [band.tilted(slope, boxes) for band in bands]
        lows, highs = [band.low for band in bands], [band.high for band in bands]
        return Band(*self._common(lows, highs, boxes.centre), slope)

    def width(self, boxes: Boxes) -> Tensor:
        parts = [part for part in self.parts if type(part).width is not Corridor.width]
        own = [part.width(boxes) + 2 * self._pads[part] for part in parts]
        return reduce(torch.fmin, own, super().width(boxes))

    @property
    def envelope(self) -> Envelope | None:
        found = [envelope for part in self.parts if (envelope := part.envelope)]
        return found[0] if self.exact and len(found) == 1 else None

    def check(self) -> None:
        for part in self.parts:
            part.check()

    @property
    def lengths(self) -> Array:
        return self._lead.lengths

    @property
    def aspect(self) -> Array:
        return self._lead.aspect

    @property
    def cuts(self) -> list[Array] | None:
        cuts = [cuts for part in self.parts if (cuts := part.cuts) is not None]
        return [np.unique(np.concatenate(axis)) for axis in zip(*cuts, strict=True)] or None

    @property
    def footprint(self) -> int:
        return sum(part.footprint for part in self.parts)

    @property
    def effort(self) -> float:
        return sum(part.effort for part in self.parts)

    @cached_property
    def allowance(self) -> Array:
        closing = [part for part in self.parts if part.closes] or self.parts
        return np.min([part.allowance for part in closing], axis=0)

    def lipschitz(self, lengths: Array) -> Array:
        return np.min([part.lipschitz(lengths) for part in self.parts], axis=0)

    def steepness(self, lengths: Array) -> Array:
        return np.max([part.steepness(lengths) for part in self.parts], axis=0)

    def utilization(self) -> float | None:
        shares = (part.utilization() for part in self.parts)
        return max((share for share in shares if share is not None), default=None)

    def _common(
        self, lows: Sequence[Tensor], highs: Sequence[Tensor], u: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What the parts' intervals at u share. Guesses come last, and never empty it."""
        ends = [
            (part, low - self._pads[part], high + self._pads[part])
            for part, low, high in zip(self.parts, lows, highs, strict=True)
        ]
        ends.sort(key=lambda end: end[0].yields)
        low, high = ends[0][1:]
        for part, own_low, own_high in ends[1:]:
            if part.yields:  # where it misses the others, slide it until its middle is inside
                middle = (own_low + own_high) / 2
                apart = (own_low > high) | (own_high < low)
                shift = torch.where(apart, middle.clamp(low, high) - middle, 0)
                own_low, own_high = (own_low + shift).fmin(high), (own_high + shift).fmax(low)
            low, high = torch.fmax(low, own_low), torch.fmin(high, own_high)
        self._require_order(low, high, u, self._stated)
        return low, high
