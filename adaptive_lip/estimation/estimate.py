"""From an atlas to an estimated bound on any model's error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, brief
from ..assumptions.base import Assumption, Corridor
from ..assumptions.combined import corridor_of
from ..assumptions.range import Range
from ..band import Boxes
from ..certificates.certificate import Certificate
from ..compute import Compute, host
from ..domain import Domain
from ..samples import Samples
from ..search.finding import Finding
from ..search.leaves import Leaves
from ..search.refinement import RTOL, Refinement
from ..surrogates.clamped import stated_limits
from ..surrogates.frozen import Frozen
from ..surrogates.model import ModelError
from .allowance import Allowance
from .atlas import Atlas
from .blend import Blend
from .flaws import conflict
from .learnt import Learnt
from .parts import node_parts, row_parts
from .patch import OVERLAP
from .patchwork import chart
from .support import Doubt, doubt_about
from .survey import survey
from .window import Window

METHOD = "estimate"
# Of the room beyond the noise: what a loop aims for and claims. The rest lets a faster model, such
# as a spline of the interpolant, be deployed within the same target.
CLAIMED = 0.995
SLACK = 2.0  # a further margin, for bars that no run has probed
_FLOOR = 0.3  # of the largest error: no region claims less, as a quiet one is the least tested
_SEARCH_MARGIN = 1.05  # on a gap that a search found, as it may stop short of the top
_TOLERANCE = 0.05  # of the interpolant's own error: how loosely a model's gap from it is bounded
_FINEST = 2e-5  # of the outputs' range: and it is never bounded more tightly, as that takes long
_WORK = 6e8  # floats of working memory that the proof of a gap may take: a few seconds
UNSEEN = "An estimate cannot see a spike that is narrower than the spacing of the runs."


@dataclass(frozen=True, eq=False)
class Estimate:
    """How far f is from an interpolant, and a model from the same interpolant, region by region.

    Attributes:
        errors: the first distance, shape (regions, m). It leaves out `noise`.
        gaps: the second, shape (m,), over the whole domain.
        worst: shape (regions, d); a place in each region where a run would tell most.
        notes: sentences on how the gaps were found.
        allowance: what was probed for a goal other than an absolute error.
    """

    domain: Domain
    blend: Blend
    errors: Array
    noise: Array
    gaps: Array
    worst: Array
    compute: Compute
    notes: tuple[str, ...] = ()
    allowance: Allowance | None = None

    @classmethod
    def of(
        cls, atlas: Atlas, samples: Samples, stated: tuple[Assumption, ...], compute: Compute
    ) -> Self:
        """The atlas's bars, raised wherever a stated assumption shows the interpolant is off."""
        blend = Blend.of(atlas, stated_limits(stated, samples)).to(compute.device)
        # An interpolant is never nearer to f than its own rounding.
        errors = atlas.peaks * atlas.unit + host(blend.slop) / 16
        errors += atlas.low_rank.cut if atlas.low_rank else 0
        worst = np.array([patch.survey.points[0] for patch in atlas.patches])
        gaps = np.zeros_like(errors[0])
        own = cls(samples.domain, blend, errors, atlas.noise, gaps, worst, compute)
        if atlas.signs.any():  # an error of a logarithm, its noise included, grows with the value
            sizes = own._highest(lambda u: blend(u).abs(), 0, samples.sizes + 1e-300)[0]
            noise = np.where(atlas.signs, 0, atlas.noise)
            own = replace(
                own, errors=atlas.absolute(errors + atlas.noise, sizes) - noise, noise=noise
            )
        if all(isinstance(item, Range) for item in stated):  # the blend is held within those
            return own
        corridor = corridor_of(stated, samples, compute)

        def breach(u: Tensor) -> Tensor:
            (low, high), value = corridor.at(u), blend(u)
            return torch.maximum(low - value, value - high).clamp(min=0)

        peaks, places = own._highest(breach, corridor.footprint, atlas.unit)
        return own._raised(2 * peaks - own.noise, places)

    @property
    def bounds(self) -> Array:
        """Shape (regions, m)."""
        return self.errors + self.noise + self.gaps

    def tested(self, samples: Samples) -> Self:
        """With the errors raised to twice what these runs, which were not fitted, show."""
        peaks = np.zeros_like(self.errors)
        blend, u = self.blend, samples.u
        near = self.compute.map(blend.shares, u, len(peaks) * u.shape[1]) > 0
        for rows in row_parts(len(u), len(self.noise)):
            values = self.compute.map(blend, u[rows], blend.forward_footprint)
            for errors, own in zip(np.abs(values - samples.y[rows]), near[rows], strict=True):
                peaks[own] = np.maximum(peaks[own], 2 * (errors - self.noise))
        return self._raised(peaks, self.worst)

    def against(self, function: Frozen) -> Self:
        """The estimate for another model than the interpolant, with gaps that a search found."""
        peaks, places = self._highest(
            lambda u: (function(u) - self.blend(u)).abs().nan_to_num(torch.inf, torch.inf),
            function.forward_footprint,
            self._scale,
        )
        return self._with_gaps(peaks.max(0), places[(peaks / self._scale).max(1).argmax()])

    def proven(self, function: Frozen, samples: Samples, tolerance: Array | None = None) -> Self:
        """Follows `against`: the gaps bounded from the model's bands, if it has any.

        Args:
            tolerance: shape (m,); by how much they may be overstated, to save work.
        """
        if not self.gaps.any() and function.checksum() == self.blend.checksum():
            return self
        band = function.band(Boxes.cube(samples.domain.d, function.device))
        if not (band.high - band.low).isfinite().all():
            return self.searched("The model has no finite Lipschitz constant")
        if tolerance is None:
            tolerance = np.maximum(_TOLERANCE * self._scale, _FINEST * np.ptp(samples.y, axis=0))
        # A refinement stops within RTOL of what it bounds, so this offset makes that the tolerance.
        offset = tolerance / RTOL
        tube = replace(self, errors=np.tile(offset, (len(self.errors), 1)), noise=0 * offset)
        error = ModelError(tube.learnt(samples).corridor(samples, self.compute), function)
        search = _InOrder(error, max_cells=int(_WORK / error.footprint) + 1)
        proof = search.tighten()
        bounds, seen = proof.bounds - offset, host(search.attained) - offset
        found = self._with_gaps(seen, proof.worst) if (seen > self.gaps).any() else self
        note = (
            f"The model is proven to be within {brief(bounds)} of the runs' interpolant, though "
            f"the most seen is {brief(found.gaps)}: it has too many inputs or too large a constant "
            "for a tight proof. A Patchwork fitted on this domain needs none."
        )
        loose = (bounds > 1.5 * found.gaps + 2 * tolerance).any()
        return replace(found, gaps=np.maximum(bounds, found.gaps), notes=(note,) * int(loose))

    def searched(self, why: str) -> Self:
        """Follows `against`: the gaps with a margin for the search, and a note of `why`."""
        note = f"{why}, so its distance from the runs' interpolant was searched for, not proven."
        return replace(self, gaps=_SEARCH_MARGIN * self.gaps, notes=(note,))

    def widened(self, doubt: Doubt) -> Self:
        """With the margin that bars need if no run has probed them."""
        shares = (self.errors + 1e-300) / (self.errors.max(0) + 1e-300)
        errors = SLACK * doubt.margin * np.maximum(self.errors, shares * doubt.bars)
        extra = 0 if doubt.fatal else doubt.extra
        return replace(self, errors=np.maximum(errors, _FLOOR * errors.max(0)) + extra)

    def up_to(self, target: Array) -> Self:
        """With no bound under what a loop with this target probes and audits for."""
        room = CLAIMED * (target - self.noise) - self.gaps
        return replace(self, errors=np.maximum(self.errors, room))

    def within(self, allowance: Allowance, doubt: Doubt, note: str) -> Self:
        """Narrowed to what was probed for a goal. Beyond that, a fatal doubt leaves no bound."""

        def widest(u: Tensor) -> Tensor:
            return self.compute.tensor(allowance.widths(host(self.blend(u))).max(0))

        claimed = _SEARCH_MARGIN * self._highest(widest, 0, allowance.tolerance)[0] - self.noise
        errors = self.errors + (doubt.extra if doubt.fatal else 0)
        if allowance.goal.about_model:  # every bar was probed, and for nothing finer than this
            errors = np.where(np.isfinite(claimed), claimed, errors)
        errors = np.minimum(errors, claimed)
        return replace(self, errors=errors, allowance=allowance, notes=(note, *self.notes))

    def learnt(self, samples: Samples) -> Learnt:
        errors = (self.errors + self.noise).reshape(-1, *samples.shape)
        probed = self.allowance.state() if self.allowance else None
        return Learnt(samples.domain.state(), self.blend.arrays(), errors, probed)

    def certificate(
        self,
        samples: Samples,
        stated: tuple[Assumption, ...],
        notes: tuple[str, ...],
        doubt: Doubt | None = None,
    ) -> Certificate:
        """Under the `stated` assumptions and what was learnt, unless `doubt` leaves no bound."""
        if doubt and doubt.fatal:
            nothing = Certificate.unbounded(METHOD, samples, stated)
            worst = np.vstack([samples.domain.from_unit(doubt.places), nothing.worst])[0]
            return replace(nothing, kind="estimated", worst=worst, notes=(*notes, *doubt.notes))
        if not any(isinstance(item, Learnt) for item in stated):
            stated += (self.learnt(samples),)
        found = self._finding(samples, (*notes, *(doubt.notes if doubt else ()), *self.notes))
        return Certificate.of(found, METHOD, samples, stated)

    def _finding(self, samples: Samples, notes: tuple[str, ...]) -> Finding:
        bounds, low, high = self.bounds, host(self.blend.low), host(self.blend.high)
        cells = bounds.max(1)
        if (kinked := host(self.blend.orders) == 1).any():
            where = Window(samples.domain, low[kinked].min(0), high[kinked].max(0)).describe()
            notes += (f"There is a kink, or a bend too sharp to tell from one, within {where}.",)
        worst = self.worst[cells.argmax()]
        return Finding(bounds.max(0), cells.max(), worst, low, high, cells, (*notes, UNSEEN))

    @property
    def _scale(self) -> Array:
        return np.maximum((self.errors + self.noise).max(0), 1e-300)

    def _with_gaps(self, gaps: Array, place: Array) -> Self:
        """Where the gaps outweigh a region's errors, their `place` is the one to run."""
        wide = (gaps / self._scale).max() > (self.errors / self._scale).max(1, keepdims=True)
        return replace(
            self, gaps=np.maximum(gaps, self.gaps), worst=np.where(wide, place, self.worst)
        )

    def _raised(self, errors: Array, places: Array) -> Self:
        higher = (errors > self.errors).any(1, keepdims=True)
        worst = np.where(higher, places, self.worst)
        return replace(self, errors=np.maximum(self.errors, errors), worst=worst)

    def _highest(
        self, function: Callable[[Tensor], Tensor], footprint: int, scale: Array
    ) -> tuple[Array, Array]:
        """The peaks (regions, m) of a function over the reach of each patch, and where they are."""
        blend, rng, found = self.blend, np.random.default_rng(0), []

        def scaled(u: Array) -> Array:
            return self.compute.map(function, u, footprint + blend.forward_footprint) / scale

        owned = np.split(host(blend.sites), host(blend.starts[1:-1].long()))
        for (low, high), sites in zip(blend.boxes, owned, strict=True):
            reach = OVERLAP * (high - low)
            window = Window(self.domain, *np.clip([low - reach, high + reach], 0, 1))
            tries = [window.scattered(rng) for _ in range(max(2, 16 // len(owned)))]
            starts = np.vstack([*tries, sites])
            found.append(survey(scaled, window, starts, sites, rng, len(scale)))
        peaks = np.array([item.peaks for item in found]) * scale
        return peaks, np.array([item.points[0] for item in found])


class _InOrder(Refinement):
    """It keeps near boxes together, as a batch costs time for each patch that it touches."""

    def _children(self, parents: Leaves) -> Leaves:
        children = super()._children(parents)
        return children[children.boxes.low[:, 0].argsort(stable=True)]


def open_ended(corridor: Corridor, assumptions: tuple[Assumption, ...]) -> bool:
    """Whether only an estimate can give a bound: one is assumed, or f is unbounded at a corner."""
    if any(isinstance(item, Learnt) for item in assumptions):
        return True
    if corridor.closes:
        return False
    d = corridor.samples.domain.d
    corners = np.unique(np.random.default_rng(0).integers(2, size=(512, d)), axis=0).astype(float)
    corners = corridor.samples.region.nearest(corners)

    def unbounded(u: Tensor) -> Tensor:
        return torch.cat(corridor.at(u), 1).isinf().any(1)

    return bool(corridor.compute.map(unbounded, corners, corridor.footprint).any())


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
        blend = given[0].blend.on(compute.device)
        errors = given[0].errors.reshape(len(given[0].errors), -1)
        centres, none = samples.region.nearest(host(blend.low + blend.high) / 2), 0 * samples.noise
        estimate = Estimate(samples.domain, blend, errors, none, none, centres, compute)
        estimate = estimate.against(function).proven(function, samples)
        return estimate.certificate(samples, assumptions, notes)
    atlas = chart(samples)
    if clash := conflict(samples, atlas.unit):
        notes += (clash,)
    estimate = Estimate.of(atlas, samples, assumptions, compute)
    doubt = doubt_about(atlas, samples)
    if doubt.fatal:
        return estimate.certificate(samples, assumptions, notes, doubt)
    if scatter := _scatter(atlas, samples):
        notes += (
            f"The runs scatter by up to {scatter:.3g} about a smooth function. If that is "
            "the solver's noise, state its limit as noise=.",
        )
    estimate = estimate.widened(doubt).against(function).proven(function, samples)
    return estimate.certificate(samples, assumptions, notes, doubt)


def _scatter(atlas: Atlas, samples: Samples) -> float:
    """The interpolant's largest miss of a run beyond the noise, if it misses most runs; else 0."""
    worst, scattered = 0.0, False
    for nodes in node_parts(len(atlas.unit), len(samples)):
        y = samples.y[:, nodes]
        misfit = np.abs(atlas.predict(samples.u, nodes) - y) - samples.noise[nodes]
        scattered |= bool((np.median(misfit, axis=0) > 1e-3 * np.ptp(y, axis=0)).any())
        worst = max(worst, misfit.max())
    return worst * scattered
