"""From an atlas to an estimated bound on any model's error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..assumptions.base import Assumption, Corridor
from ..assumptions.combined import corridor_of
from ..bounds.certificate import Certificate, Finding
from ..compute import Compute, host
from ..samples import Samples
from ..surrogates.frozen import Frozen
from .atlas import Atlas, fewest_runs
from .learnt import Learnt
from .patch import OVERLAP
from .patchwork import Blend, chart, stated_limits
from .search import scattered, survey

METHOD = "estimate"
SLACK = 2.0  # a further margin, waived only as far as a loop's target needs
_FLOOR = 0.3  # of the largest error: no region claims less, as a quiet one is the least tested
UNSEEN = "An estimate cannot see a spike that is narrower than the spacing of the runs."


@dataclass(frozen=True, eq=False)
class Estimate:
    """How far f is from an interpolant, and a model from the same interpolant, region by region.

    Attributes:
        errors, gaps: those two distances, each of shape (regions, m). `errors` leaves out `noise`.
        worst: shape (regions, d); a place in each region where a run would tell most.
    """

    blend: Blend
    errors: Array
    noise: Array
    gaps: Array
    worst: Array
    compute: Compute

    @classmethod
    def of(
        cls, atlas: Atlas, samples: Samples, stated: tuple[Assumption, ...], compute: Compute
    ) -> Self:
        """The atlas's bars, raised wherever a stated assumption shows the interpolant is off."""
        blend = Blend.of(atlas, stated_limits(stated, samples)).to(compute.device)
        # An interpolant is never nearer to f than its own rounding.
        errors = atlas.peaks * atlas.unit + host(blend.slop) / 16
        worst = np.array([patch.survey.points[0] for patch in atlas.patches])
        own = cls(blend, errors, atlas.noise, np.zeros_like(errors), worst, compute)
        if not stated:
            return own
        corridor = corridor_of(stated, samples, compute)

        def breach(u: Tensor) -> Tensor:
            (low, high), value = corridor.at(u), blend(u)
            return torch.maximum(low - value, value - high).clamp(min=0)

        peaks, places = own._highest(breach, corridor.footprint, atlas.unit)
        return own._raised(2 * peaks - atlas.noise, places)

    @property
    def bounds(self) -> Array:
        """Shape (regions, m)."""
        return self.errors + self.noise + self.gaps

    def tested(self, samples: Samples) -> Self:
        """With the errors raised to twice what these runs, which were not fitted, show."""
        peaks = np.zeros_like(self.errors)
        values = self.compute.map(self.blend, samples.u, self.blend.forward_footprint)
        shares = self.compute.map(self.blend.shares, samples.u, self.blend.forward_footprint)
        for errors, near in zip(np.abs(values - samples.y) - self.noise, shares > 0, strict=True):
            peaks[near] = np.maximum(peaks[near], 2 * errors)
        return self._raised(peaks, self.worst)

    def against(self, function: Frozen) -> Self:
        """The estimate for another model than the interpolant."""
        scale = np.maximum((self.errors + self.noise).max(0), 1e-300)
        gaps, places = self._highest(
            lambda u: (function(u) - self.blend(u)).abs().nan_to_num(torch.inf, torch.inf),
            function.forward_footprint,
            scale,
        )
        wide = (gaps / scale).max(1) > (self.errors / scale).max(1)
        return replace(self, gaps=gaps, worst=np.where(wide[:, None], places, self.worst))

    def widened(self, target: Array | None = None) -> Self:
        """With the last margin applied. Outputs that are under a target stay under it."""
        errors = SLACK * self.errors
        largest = errors.max(0)
        errors = np.maximum(
            errors, _FLOOR * np.minimum(largest, np.inf if target is None else target)
        )
        if target is not None:
            room = target * (1 - 1e-12) - self.noise - self.gaps
            errors = np.where((self.bounds <= target).all(0), np.minimum(errors, room), errors)
        return replace(self, errors=errors)

    def learnt(self, samples: Samples) -> Learnt:
        errors = (self.errors + self.noise).reshape(-1, *samples.shape)
        return Learnt(samples.domain.state(), self.blend.arrays(), errors)

    def finding(self, samples: Samples, notes: tuple[str, ...] = ()) -> Finding:
        bounds, low, high = self.bounds, host(self.blend.low), host(self.blend.high)
        cells = bounds.max(1)
        if (kinked := host(self.blend.orders) == 1).any():
            first, last = samples.domain.from_unit(
                np.array([low[kinked].min(0), high[kinked].max(0)])
            )
            sides = zip(samples.domain.names, first, last, strict=True)
            where = ", ".join(f"{name} {a:.4g} to {b:.4g}" for name, a, b in sides)
            notes += (f"There is a kink, or a bend too sharp to tell from one, within {where}.",)
        worst = self.worst[cells.argmax()]
        return Finding(bounds.max(0), cells.max(), worst, low, high, cells, (*notes, UNSEEN))

    def _raised(self, errors: Array, places: Array) -> Self:
        higher = (errors > self.errors).any(1, keepdims=True)
        worst = np.where(higher, places, self.worst)
        return replace(self, errors=np.maximum(self.errors, errors), worst=worst)

    def _highest(
        self, function: Callable[[Tensor], Tensor], footprint: int, scale: Array
    ) -> tuple[Array, Array]:
        """The peaks (regions, m) of a function over the reach of each patch, and where they are."""
        blend, rng, found = self.blend, np.random.default_rng(0), []
        footprint += blend.forward_footprint
        owned = np.split(host(blend.sites), host(blend.starts[1:-1].long()))
        for low, high, sites in zip(host(blend.low), host(blend.high), owned, strict=True):
            reach = OVERLAP * (high - low)
            low, high = np.clip([low - reach, high + reach], 0, 1)
            tries = [scattered(low, high, rng) for _ in range(max(2, 16 // len(owned)))]
            found.append(
                survey(
                    lambda u: self.compute.map(function, u, footprint) / scale,
                    low,
                    high,
                    np.vstack([*tries, sites]),
                    sites,
                    rng,
                )
            )
        peaks = np.array([item.peaks for item in found]) * scale
        return peaks, np.array([item.points[0] for item in found])


def open_ended(corridor: Corridor, assumptions: tuple[Assumption, ...]) -> bool:
    """Whether only an estimate can give a bound: one is assumed, or f is unbounded at a corner."""
    if any(isinstance(item, Learnt) for item in assumptions):
        return True
    if corridor.closes:
        return False
    d = corridor.samples.domain.d
    corners = np.unique(np.random.default_rng(0).integers(2, size=(512, d)), axis=0).astype(float)
    ends = corridor.compute.map(lambda u: torch.cat(corridor.at(u)), corners, corridor.footprint)
    return bool(np.isinf(ends).any())


def estimated_certificate(
    function: Frozen,
    samples: Samples,
    assumptions: tuple[Assumption, ...],
    compute: Compute,
    notes: tuple[str, ...] = (),
) -> Certificate:
    """An estimate from stored runs, or from the `Learnt` among the assumptions if there is one."""
    given = [item for item in assumptions if isinstance(item, Learnt)]
    if given:
        blend, errors = given[0].blend, given[0].errors.reshape(len(given[0].errors), -1)
        centres = host(blend.low + blend.high) / 2
        estimate = Estimate(blend, errors, 0 * samples.noise, 0 * errors, centres, compute)
    elif len(samples) < fewest_runs(samples.domain.d):
        return too_few(samples, assumptions)
    else:
        atlas = chart(samples)
        estimate = Estimate.of(atlas, samples, assumptions, compute).widened()
        assumptions += (estimate.learnt(samples),)
        misfit = np.abs(compute.map(estimate.blend, samples.u, 1024) - samples.y) - samples.noise
        if (np.median(misfit, axis=0) > 1e-3 * np.ptp(samples.y, axis=0)).any():
            notes += (
                f"The runs scatter by up to {misfit.max():.3g} about a smooth function. If that is "
                "the solver's noise, state its limit as noise=.",
            )
        if not np.isin(samples.u, (0, 1)).all(1).any():
            notes += ("No run is at a corner of the domain, where an estimate is most often low.",)
    found = estimate.against(function).finding(samples, notes)
    return Certificate.of(found, METHOD, samples, assumptions)


def too_few(samples: Samples, assumptions: tuple[Assumption, ...]) -> Certificate:
    note = f"An estimate needs at least {fewest_runs(samples.domain.d)} runs inside the domain."
    unbounded = Certificate.unbounded(METHOD, samples, assumptions)
    return replace(unbounded, kind="estimated", notes=(note,))
