"""Patches whose bars are weighed against the room that a goal leaves at each place."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arrays import FIELD, Array, Mask, Plain
from ..goals.base import Goal
from ..goals.spec import Spec
from ..samples import Samples
from .allowance import Allowance, seeks_best
from .atlas import CANDIDATES, CUT, Atlas, fewest_runs, one_thread
from .extremes import searched_sides
from .parts import by_rows, row_parts
from .patch import OVERLAP, Outlook, Patch
from .survey import Survey, along_axes, around, climb, survey
from .window import Window, extent

_NO_ROOM = 0.1  # of the unit: where there is less room, the lack counts as a bar
_DRIFT = 3.0  # a fit starts afresh once the goal's tolerance has changed by this factor
_TIGHTEST = 4  # runs with the least room, around which the bars are surveyed more closely
_STEPS = np.geomspace(0.025, 1, 12)  # of the domain: how far from the best run a probe may go
_RIVALS = 8  # runs that are better than all their neighbours, from which the fit is climbed
_APART = 0.1  # of the domain: a rival is at least so far from any better run or summit
_WATCHED, _WATCH = 3, 0.15  # the best rivals are watched, out to this share of the diagonal
_CAUTION = 3.0  # at such a rival, the room is 1 + this times less
_RESOLVED = 0.15  # of its spread: how closely an output under a spec is fitted, at least
_SIDES = 8  # with more limited sides than this, only the long-tailed are searched
_LOG_NOISE = 0.1  # of rtol: the most relative noise under which a logarithm is fitted


class GoalAtlas(Atlas):
    """An atlas for any goal. Its `shares` are the bars over the room, and are settled under 1.

    Args:
        allowance: the goal, and the noise and the limits in the outputs' own units.
        signs: shape (m,); the sign of each output whose logarithm is fitted, and 0 for the others.
    """

    def __init__(self, allowance: Allowance, unit: Array, noise: Array, signs: Array) -> None:
        super().__init__(allowance.samples.domain.d, unit, noise)
        self.allowance, self.signs = allowance, signs
        self._surveys: list[Survey] = []

    @classmethod
    def of(cls, allowance: Allowance) -> "GoalAtlas":
        """Fitted to the samples: to the logarithm of an output, if that leaves less to refine."""
        samples, size = allowance.samples, np.abs(allowance.samples.y).min(0)
        unit, rtol = _unit(allowance), _rtol(allowance.goal, samples)
        atlas = cls(allowance, unit, allowance.noise, np.zeros_like(unit))
        atlas.fit(samples)
        signs = np.sign(samples.y[0])
        allowed = (signs * samples.y > 0).all(0) & (allowance.noise < _LOG_NOISE * rtol * size)

        def fitted(logged: Mask) -> GoalAtlas:
            noise = np.divide(allowance.noise, size, out=allowance.noise.copy(), where=logged)
            other = cls(allowance, np.where(logged, rtol - noise, unit), noise, signs * logged)
            other.fit(samples)
            return other

        if len(samples) < fewest_runs(samples.domain.d) or not allowed.any():
            return atlas
        other = fitted(allowed)
        better = allowed & (other.shares.max(0) < atlas.shares.max(0))
        return other if (better == allowed).all() else fitted(better) if better.any() else atlas

    def suits(self, allowance: Allowance) -> bool:
        """Whether later runs keep the signs, and about the tolerance, that it was made for."""
        logged, drift = self.signs != 0, np.abs(np.log(_unit(allowance) / self.unit))
        same_sign = (self.signs * allowance.samples.y > 0).all(0)
        return bool(np.where(logged, same_sign, drift < np.log(_DRIFT)).all())

    def fit(self, samples: Samples, surprises: Array | float = 1.0) -> None:
        super().fit(samples, surprises)
        self.allowance = replace(self.allowance, samples=samples)
        with one_thread():
            self._summits = self._climbed(samples)
            self._surveys = list(map(self._survey, self.patches))

    @property
    def surveys(self) -> list[Survey]:
        return self._surveys

    @property
    def resolution(self) -> Array:
        """Shape (m,): the most room that is used, however far an output is from its limits.

        A spec's room can be many times the spread of the runs. The flank of a peak that breaks it
        would then pass for a small error of the fit.
        """
        allowance, samples = self.allowance, self.allowance.samples
        if not isinstance(allowance.goal, Spec):
            return np.full(len(self.unit), np.inf)
        limited = np.isfinite(allowance.goal.limits(samples)).any(0)
        spread = np.ptp(samples.y, axis=0)
        spread = spread if len(spread) <= FIELD else spread.max()
        return np.where(limited, np.maximum(_RESOLVED * spread, (1 + _CAUTION) * self.unit), np.inf)

    def scaled(self, y: Array) -> Array:
        if not self.signs.any():
            return y
        return np.log(self.signs * y, out=y.copy(), where=self.signs != 0)

    def room(self, u: Array, values: Array) -> Array:
        return np.maximum(self._wary(u, self._room(values)), _NO_ROOM)

    def share(self, u: Array) -> Array:
        def largest(u: Array) -> Array:
            return (self.bar(u) / self.room(u, self.predict(u))).max(1)

        return by_rows(largest, u, len(self.unit))

    def summits(self, gain: float = -np.inf) -> Array:
        """The fit's best places near the best run and its rivals, that gain so much on it."""
        points, gains = self._summits
        return points[gains > gain]

    def heights(self, samples: Samples) -> Array:
        """Shape (n, k): the goal's merit, and the limited sides of outputs that may overtake it."""
        y, limited = samples.y, np.zeros((2, len(self.unit)), bool)
        for rows in row_parts(*y.shape):
            limited |= np.isfinite(self.allowance.room(y[rows])).any(1)
        if limited.sum() > _SIDES:
            limited = searched_sides(y, limited)
        elif limited.sum() == 1:  # the merit ranks the runs as that side does
            limited[:] = False
        return np.c_[self._merits(samples), y[:, limited[0]], -y[:, limited[1]]]

    def along_inputs(self, best: Array) -> Array:
        """On the line along each input through a point, the place with the highest share."""
        steps = np.multiply.outer(np.append(_STEPS, -_STEPS), np.eye(len(best))).swapaxes(0, 1)
        samples, found = self.allowance.samples, []
        for line in Window.whole(samples.domain).moved_in(best + steps * extent(samples.domain)):
            if len(line := line[(line != best).any(1)]):
                found.append(line[self.share(line).argmax()])
        return np.reshape(found, (-1, len(best)))

    def state(self) -> Plain:
        return super().state() | {"unit": self.unit, "noise": self.noise, "signs": self.signs}

    def _outlook(self, patch: Patch, candidates: Array) -> Outlook:
        return Outlook(patch, candidates, lambda u: self.room(u, patch.value(u) * self.unit))

    def _physical(self, values: Array) -> Array:
        """The inverse of `scaled`, short of an overflow."""
        return np.where(self.signs, self.signs * np.exp(values.clip(-700, 700)), values)

    def _room(self, values: Array) -> Array:
        """On the nearer side of `scaled` values, in the atlas's units."""
        if not self.signs.any():
            return np.minimum(self.allowance.room(values).min(0), self.resolution) / self.unit
        room = self.allowance.room(values := self._physical(values)).min(0)
        logs = np.log1p(np.maximum(room, 0) / np.where(self.signs, np.abs(values), 1))
        return np.where(self.signs, logs, room) / self.unit

    def _wary(self, u: Array, room: Array) -> Array:
        """Less room near a rival peak, as a fit that has seen only its flank rounds it off."""
        apart = cdist(u, self.summits()[1 : 1 + _WATCHED], "sqeuclidean").min(1, initial=np.inf)
        caution = 1 + _CAUTION * np.exp(-apart / (_WATCH**2 * u.shape[1]))[:, None]
        return np.maximum(room / caution, np.minimum(room, 1 + _CAUTION))

    def _share(self, patch: Patch, u: Array, bars: Array | None = None) -> Array:
        room = self._wary(u, self._room(patch.value(u) * self.unit))
        bars = patch.spread(patch.bar(u) if bars is None else bars) + CUT * self.is_field
        return (bars + np.maximum(_NO_ROOM - room, 0)) / np.maximum(room, _NO_ROOM)

    def _survey(self, patch: Patch) -> Survey:
        """From where the bars are high, and from where the room is small."""
        rng, window = np.random.default_rng(self.size), patch.window(OVERLAP / 2)

        m = len(self.unit)
        tightness = partial(
            by_rows, lambda u: -self._room(patch.value(u) * self.unit).min(1), nodes=m
        )
        spread, inside = window.scattered(rng), patch.sites[patch.inside]
        summits = self.summits()[window.holds(self.summits())]
        tightest = patch.sites[np.argsort(-tightness(patch.sites))[:_TIGHTEST]]
        starts = [patch.survey.points, summits, around(np.vstack([tightest, summits]), spread, rng)]
        if not len(self.summits()):  # the room is then least along a thin edge, as of a safe set
            starts.append(along_axes(tightness, window, spread[:100], rng))
        found = survey(partial(self._share, patch), window, np.vstack(starts), patch.sites, rng, m)
        peaks, misfit = found.peaks, 2 * patch.misfit[patch.inside]
        for rows in row_parts(len(inside), m):
            peaks = np.maximum(
                peaks, self._share(patch, inside[rows], misfit[rows]).max(0, initial=0)
            )
        # The highest shares crowd around one place, so the rest are thinned to reach a round too.
        kept = np.arange(len(found.points))[:: max(len(found.points) // CANDIDATES, 1)]
        kept = np.union1d(kept, np.arange(min(len(found.points), CANDIDATES // 4)))
        return Survey(found.points[kept], found.values[kept], peaks)

    def _merits(self, samples: Samples) -> Array:
        goal = self.allowance.goal
        return by_rows(lambda y: np.asarray(goal.merit(y, samples)), samples.y, len(self.unit))

    def _climbed(self, samples: Samples) -> tuple[Array, Array]:
        """Local maxima (k, d) of the goal's merit on the fit, and their gains on the best run."""
        goal, u, d = self.allowance.goal, samples.u, samples.domain.d
        if not seeks_best(goal, samples) or len(u) < fewest_runs(d):
            return u[:0], np.empty(0)
        merits, sides = self._merits(samples), extent(samples.domain)

        def merit(patch: Patch, points: Array) -> Array:
            def of_fit(u: Array) -> Array:
                values = self._physical(patch.value(u) * self.unit).clip(*self.allowance.limits)
                return np.asarray(goal.merit(values, samples))

            return by_rows(of_fit, points, len(self.unit))

        neighbours = KDTree(u).query(u, min(d + 2, 6))[1]
        rivals = np.flatnonzero(merits >= merits[neighbours].max(1))
        starts = u[rivals[np.argsort(-merits[rivals])][: 50 * _RIVALS]]
        starts = starts[_apart(starts / sides)][:_RIVALS]
        # The fit may also have a peak between the runs, or in a corner.
        tries = [(merit(p, p.survey.points), p.survey.points) for p in self.patches]
        heights, points = map(np.concatenate, zip(*tries, strict=True))
        starts, found = np.vstack([starts, points[np.argsort(-heights)[:2]]]), []
        for patch, start in zip(self.owners(starts), starts, strict=True):
            found.append(climb(partial(merit, patch), patch.window(OVERLAP / 2), start))
        points, heights = map(np.array, zip(*found, strict=True))
        order = np.argsort(-heights)
        order = order[_apart(points[order] / sides)]
        return points[order], heights[order] - merits.max()


def _apart(points: Array) -> Mask:
    """Which points are far from all those before them."""
    return ~np.tril(cdist(points, points, "chebyshev") < _APART, -1).any(1)


def _unit(allowance: Allowance) -> Array:
    """What the noise leaves of the tolerance, and never so little that outputs overflow in it."""
    tolerance, size = allowance.tolerance, allowance.samples.sizes
    unit = np.where(allowance.noise < tolerance, tolerance - allowance.noise, tolerance)
    return np.maximum(unit, 1e-12 * size + 1e-100)


def _rtol(goal: Goal, samples: Samples) -> Array:
    """Shape (m,): the relative error that a goal allows, or 0 if it is about something else."""
    terms = goal.error_share(samples)
    return np.zeros(samples.y.shape[1]) if terms is None else terms[0]
