"""One box of the domain: a kernel interpolant of the runs in and around it, and its error bar."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arrays import Array, Index, Mask
from ..domain import Domain
from ..geometry.picking import untried
from .kernel import Kernel, matern
from .parts import row_parts
from .survey import FEW_INPUTS, Survey, around, survey
from .trend import DEGREE
from .window import Window

OVERLAP = 0.08  # of a side: how far past its box a patch still has a say in predictions
REACH = 0.3  # of a side: how far past its box it takes runs from
IDLE = 0.05  # of the most that any input moves an output: an idle input moves it by less
ALL = slice(None)

# The bar at x is the larger of two extrapolations from the errors that the runs near x show when
# each is left out. Both scale those errors by t, the power function at x over that at the run.
# The smooth one is in proportion to t. The rough one falls more slowly, as the error does at a kink
# that no run has hit yet. docs/estimation.md reports how often these margins held.
_SMOOTH = 5.5
_ROUGH, _ROUGH_POWER = 3.5, 0.45
_SAME = 1e-12  # in the kernel's metric: a point so near to a run differs only by rounding
_BATCH = 900  # runs: a patch with more is surveyed with as many tries again
_SWINGS = 30  # runs from which each input is moved, to see whether it matters
_CROWDED = 0.15  # of the distance to its 2d-th nearest run: a candidate this near to one is skipped


@dataclass(frozen=True, eq=False)
class Runs:
    """Samples as patches take them.

    Attributes:
        u, y: shapes (n, d) and (n, m).
        unit: shape (m,); the error that is allowed. Patches work in it, and so do those below.
        surprises: shape (n,); how many times its bar each run was off when new, at least 1.
        noise: shape (m,).
        scatter: the standard deviation that a fit may leave unexplained.
    """

    domain: Domain
    u: Array
    y: Array
    unit: Array
    surprises: Array
    noise: Array
    scatter: float


class _View(NamedTuple):
    """Points in the kernel's metric, their features, and their whitened covariances."""

    z: Array
    features: Array
    runs: Array
    mean: Array
    apart: Array  # from the nearest run


class Patch:
    """Ordinary kriging of the runs `members`, trusted on the box from `low` to `high`.

    Its arrays have k columns: one for each output, unless it is a `FieldPatch`.

    Attributes:
        weights, offset: the interpolant is offset + kernel(u, sites) @ weights.
        values: shape (n, k); at its runs.
        left_out: shape (n, k); the error at each run of the interpolant of all the others.
        misfit: shape (n, k); its own error at each run, beyond the noise.
        unexplained: shape (n,); the largest of those beyond the noise, over the power function.
    """

    def __init__(self, low: Array, high: Array, kernel: Kernel, runs: Runs, members: Index) -> None:
        self.low, self.high, self.kernel, self.members = low, high, kernel, members
        self.domain, self.sites, self.noise = runs.domain, runs.u[members], runs.noise
        self.runs, self.batches = runs, -(-len(members) // _BATCH)
        self._z, n = (self.sites - low) @ kernel.metric, len(members)
        self._features, self._nugget = kernel.features(self.sites), kernel.nugget
        gram = self._gram = self.basis(self.sites)
        while (found := lapack.dpotrf(gram + self._nugget * np.eye(n), lower=1))[1]:
            self._nugget *= 10
        self._whiten = lapack.dtrtri(found[0], lower=1)[0]
        ones = self._whiten.sum(1)
        self._mass = np.linalg.norm(ones)
        self._ones = ones / self._mass
        self._mean_weights = self._ones @ self._whiten
        precision = np.maximum((self._whiten**2).sum(0) - self._mean_weights**2, 1e-12)[:, None]
        self._precision = precision
        errors = self._fit()
        del self._gram
        self.unexplained = (errors * np.sqrt(precision)).max(1)
        errors *= runs.surprises[members, None]
        # The kernel was chosen on these very runs, so their errors flatter it.
        errors *= n / max(n - kernel.parameters, n / 2)
        self._smooth = (_SMOOTH * errors) ** 2 * precision
        self._rough = (_ROUGH * errors * precision ** (_ROUGH_POWER / 2)) ** 4

    def window(self, margin: float) -> Window:
        """Its box, with the corners moved out by a share of its sides."""
        reach = margin * (self.high - self.low)
        return Window(self.domain, *np.clip([self.low - reach, self.high + reach], 0, 1))

    @property
    def inside(self) -> Mask:
        """Which of its runs lie where its bar is surveyed."""
        return self.window(OVERLAP / 2).holds(self.sites)

    def solved(self, y: Array) -> tuple[Array, Array]:
        """The offset (k,) and the weights (n, k) that interpolate values (n, k) at its runs."""
        white = self._whiten @ (y - y[0])
        level = self._ones @ white
        return y[0] + level / self._mass, self._whiten.T @ (white - np.outer(self._ones, level))

    def contrasts(self, y: Array) -> Array:
        """Values (n, k) at its runs, whitened by the kernel, and less their mean."""
        white = blas.dtrmm(1, self._whiten, y - y[0], lower=1, overwrite_b=1)
        return blas.dger(-1, self._ones, self._ones @ white, a=white, overwrite_a=1)

    def level(self, y: Array) -> Array:
        """Shape (k,): the mean that kriging gives to values (n, k) at its runs."""
        return y[0] + self._mean_weights @ (y - y[0]) / self._mass

    def value(self, u: Array, nodes: slice = ALL) -> Array:
        """Shape (b, m): the interpolant at points (b, d), for all outputs or some."""
        return self.offset[nodes] + self.basis(u) @ self.weights[:, nodes]

    def cardinal(self, u: Array) -> Array:
        """Shape (b, n): the weight of each run's value in the interpolant at each point."""
        return self._cardinal(self._view(u))

    def spread(self, columns: Array) -> Array:
        """Bars (..., k) of its columns, as those (..., m) of the outputs."""
        return columns

    def basis(self, u: Array) -> Array:
        """Shape (b, n): the kernel between points and the runs."""
        z = (u - self.low) @ self.kernel.metric
        return self._prior(cdist(z, self._z), self.kernel.features(u), self._features)

    def trend(self, weights: Array) -> Array:
        """The part of an interpolant that is a sum of polynomials, as `Trend.powers` gives it."""
        if self.kernel.trend:
            return self.kernel.trend.powers(self._features.T @ weights)
        return np.zeros((DEGREE + 1, len(self.low), weights.shape[1]))

    def bar(self, u: Array) -> Array:
        """Shape (b, k): the estimated error at points (b, d), beyond the noise."""
        bars = _bar(*self._scales(view := self._view(u)))
        # A run leaves no doubt at its own place, and no other run could lower a bar there.
        if self.domain.is_box:
            return bars * (view.apart > _SAME)[:, None]
        return bars * untried(u, self.sites)[:, None]

    @cached_property
    def survey(self) -> Survey:
        """The bar over the box. The same runs always give the same survey."""
        rng = np.random.default_rng([len(self.members), self.members[-1]])
        (n, d), sides = self.sites.shape, self.high - self.low
        window = self.window(OVERLAP / 2)
        spread = np.vstack([window.scattered(rng) for _ in range(self.batches)])
        # As many tries again go between the suspect runs and their neighbours.
        odds = np.abs(self.left_out).max(1) + 1e-300
        first = rng.choice(n, len(spread), p=odds / odds.sum())
        rank = rng.integers(min(2 * d + 3, n), size=len(spread))
        second = KDTree(self._z).query(self._z, range(1, min(2 * d + 3, n) + 1))[1][first, rank]
        step = self.sites[second] - self.sites[first]
        jitter = np.linalg.norm(step / sides, axis=1, keepdims=True) * rng.normal(size=step.shape)
        between = self.sites[first] + step / 2 + 0.3 * jitter * sides / np.sqrt(d)
        starts = [spread, between]
        if d > FEW_INPUTS:  # and near the extreme runs, where scattered tries then never fall
            output = self.values[:, self._hardest]
            centres = self.sites[[output.argmin(), output.argmax(), odds.argmax()]]
            starts.append(around(centres, spread, rng))
        found = survey(self.bar, window, np.vstack(starts), self.sites, rng)
        peaks = np.maximum(found.peaks, 2 * self.misfit[self.inside].max(0, initial=0))
        return Survey(found.points, found.values, self.spread(peaks))

    @cached_property
    def swings(self) -> Array:
        """Shape (d, m): the most that the interpolant moves from a run, along each input."""
        here, *moved = map(self.value, self._moves())
        return np.array([np.abs(values - here).max(0) for values in moved])

    def turning_points(self) -> Array:
        """The interpolant's top and bottom, if inside the box. It would round off a spike there."""
        rng, window = np.random.default_rng(len(self.members)), self.window(OVERLAP)

        def height(sign: int, u: Array) -> Array:
            return self.basis(u) @ (sign * self.weights[:, [self._hardest]])

        starts = np.vstack([window.scattered(rng), self.survey.points])
        found = [survey(partial(height, s), window, starts, self.sites, rng) for s in (1, -1)]
        points = np.array([item.points[0] for item in found])
        return points[self.window(0).holds(points)]

    def suspects(self) -> Array:
        """Shape (2, d): two runs with a steep step between them that the others do not explain."""
        y, errors = self.values[:, self._hardest], self.left_out[:, self._hardest]
        apart = cdist(self.sites, self.sites)
        apart[apart == 0] = np.inf
        clash = np.abs((y[:, None] - y) * (errors[:, None] - errors)) / apart
        return self.sites[list(np.unravel_index(clash.argmax(), clash.shape))]

    def _fit(self) -> Array:
        """Interpolate the runs. Returns their left-out errors (n, k), beyond the noise."""
        self._interpolate(self.runs.y[self.members] / self.runs.unit)
        return np.maximum(np.abs(self.left_out) - self.noise, 0)

    def _interpolate(self, y: Array) -> None:
        self.values, (self.offset, self.weights) = y, self.solved(y)
        self.left_out = self.weights / self._precision
        self._hardest = np.abs(self.left_out).max(0).argmax()  # the output that is fitted worst
        misses = np.abs(self._gram @ self.weights + self.offset - y)
        self.misfit = np.maximum(misses - self.noise, 0)

    def _moves(self) -> Array:
        """Shape (1 + d, b, d): some runs, and then those with each input at its far face."""
        (n, d), rng = self.sites.shape, np.random.default_rng(0)
        starts = self.sites[np.r_[self.unexplained.argmax(), rng.permutation(n)[:_SWINGS]]]
        far = np.where(starts > (self.low + self.high) / 2, self.low, self.high)
        return np.where(np.eye(d + 1, d, -1, dtype=bool)[:, None], far, starts)

    def _cardinal(self, view: _View) -> Array:
        weights = blas.dtrmm(1, self._whiten, view.runs.T, lower=1, trans_a=1).T
        return weights + np.outer(view.mean, self._mean_weights)

    def _prior(self, apart: Array, features: Array, other_features: Array) -> Array:
        prior = matern(apart, self.kernel.order)
        return prior + features @ other_features.T if self.kernel.trend else prior

    def _view(self, u: Array) -> _View:
        z, features = (u - self.low) @ self.kernel.metric, self.kernel.features(u)
        apart = cdist(z, self._z)
        prior = self._prior(apart, features, self._features)
        runs = blas.dtrmm(1, self._whiten, prior.T, lower=1, overwrite_b=1).T
        return _View(z, features, runs, 1 / self._mass - runs @ self._ones, apart.min(1))

    def _covariance(self, a: _View, b: _View) -> Array:
        prior = self._prior(cdist(a.z, b.z), a.features, b.features)
        return prior - a.runs @ b.runs.T + np.outer(a.mean, b.mean)

    def _scales(self, view: _View) -> tuple[Array, Array, Array]:
        """The kriging variance (b, 1), and the factors (b, k) of the smooth and the rough bar."""
        prior = 1 + np.einsum("ij,ij->i", view.features, view.features)
        variance = prior - np.einsum("ij,ij->i", view.runs, view.runs) + view.mean**2
        variance = (np.maximum(variance, 0) + 1e-14 * prior)[:, None]
        # A run counts as much as it does in the prediction itself.
        say = np.abs(self._cardinal(view))
        total = say.sum(1, keepdims=True)
        smooth, rough = np.sqrt(say @ self._smooth / total), np.sqrt(say @ self._rough / total)
        if self.noise.any():  # weights of norm w pass on noise of about 2w times its limit
            gain = np.maximum(2 * np.linalg.norm(say, axis=1, keepdims=True) - 1, 0)
            smooth += gain * self.noise / np.sqrt(variance)
        return variance, smooth, np.sqrt(rough)


class Outlook:
    """A patch's bar at some candidates, over their `room`, once planned runs are in."""

    def __init__(
        self, patch: Patch, candidates: Array, room: Callable[[Array], Array] | None = None
    ) -> None:
        self.patch, self.candidates, self._view = patch, candidates, patch._view(candidates)
        self._variance, *scales = patch._scales(self._view)
        highest = np.array([scale.max(1) for scale in scales])
        if room:
            for rows in row_parts(len(candidates), len(patch.runs.unit)):
                allowed = room(candidates[rows])
                highest[:, rows] = [(patch.spread(each[rows]) / allowed).max(1) for each in scales]
        self._scales = highest[..., None]
        self._planned = patch._view(candidates[:0])
        self._factor, self._shared = np.empty((0, 0)), np.empty((0, len(candidates)))
        # Where the variance is down to rounding or noise it no longer keeps runs apart.
        apart = np.sort(cdist(self._view.z, patch._z), axis=1)[:, : 2 * len(patch.low)]
        self._open, self._clearance = apart[:, 0] > _CROWDED * apart[:, -1], 0.5 * apart[:, 0]
        self._open[np.flatnonzero(apart[:, 0])[:1]] = True  # the highest bar must get its run

    def expect(self, points: Array) -> None:
        """Lower the bars as runs at these points will. Points far from the box are ignored."""
        patch, reach = self.patch, 0.7 * REACH * (self.patch.high - self.patch.low)
        points = points[((points > patch.low - reach) & (points < patch.high + reach)).all(1)]
        if not len(points):
            return
        new = patch._view(points)
        self._open &= cdist(self._view.z, new.z).min(1) > self._clearance
        link = solve_triangular(self._factor, patch._covariance(self._planned, new), lower=True)
        values, vectors = np.linalg.eigh(patch._covariance(new, new) - link.T @ link)
        root = vectors * np.sqrt(np.abs(values) + patch._nugget)
        own = np.linalg.qr(root.T).R.T
        rest = patch._covariance(new, self._view) - link.T @ self._shared
        shared = solve_triangular(own, rest, lower=True)
        self._variance = np.maximum(self._variance - (shared**2).sum(0)[:, None], 0)
        self._factor = np.block([[self._factor, np.zeros_like(link)], [link.T, own]])
        self._shared = np.vstack([self._shared, shared])
        self._planned = _View(*map(np.concatenate, zip(self._planned, new, strict=True)))

    def worst(self) -> tuple[float, Array]:
        """The highest bar, and where it is."""
        bars = np.where(self._open, _bar(self._variance, *self._scales)[:, 0], -1)
        return float(bars.max()), self.candidates[bars.argmax()]


def ramps(distance: Any) -> Any:
    """A patch's weight in a blend, at distances (..., d) from its centre in units of its sides."""
    t = (0.5 + OVERLAP - distance) / (2 * OVERLAP)
    t = t.clip(0, 1) if isinstance(t, np.ndarray) else t.clamp(0, 1)
    return (t * t * (3 - 2 * t)).prod(-1)


def _bar(variance: Array, smooth: Array, rough: Array) -> Array:
    return np.maximum(np.sqrt(variance) * smooth, variance ** (_ROUGH_POWER / 2) * rough)
