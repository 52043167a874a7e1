"""Patches that cover the domain, split and refitted as runs come in."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..arrays import Array, Index, Mask, Plain
from ..samples import Samples
from .field_patch import GROUPS, FieldPatch, components
from .kernel import SMOOTH, Kernel
from .low_rank import LowRank, low_rank
from .patch import ALL, IDLE, OVERLAP, REACH, Outlook, Patch, Runs, ramps
from .survey import Survey
from .trend import Trend
from .tuning import tune
from .window import exhausted, extent

_CAPACITY = (48, 100, 200, 320, 500, 700, 900)  # runs in one patch, by the number of inputs
_WHOLE = 250  # but a smooth fit of the whole domain takes this many, as seams raise the bars
# A smooth field takes so many times more, up to a limit: its runs are dear, and seams cost many.
_ROOMY, _ROOMIEST = 4, 2000
_TUNED = 500  # runs, at most, that choose the kernel of a patch which is over its capacity
_STALE = 0.2  # a kernel is chosen again once the runs have grown by this share
_NARROWEST = 1e-6  # side of a box that is still split
CANDIDATES = 200  # places for each batch of a patch's tries, among which a round chooses
_WIDEST = 3.0  # the most that one surprise multiplies the bars around it
_SCATTER = 0.02  # of the allowed error: what a fit may put down to noise that nobody stated
CUT = 0.004  # of the allowed error, or of the highest bar if less: what low rank may cost a field
_GAIN_MARGIN = 2.0  # on the largest norm of the runs' weights, as it is only surveyed


def fewest_runs(d: int) -> int:
    """Below this the runs cannot both choose a kernel and test it."""
    return min(3 * d + 4, d + 24)


def too_few(samples: Samples) -> bool:
    """Whether the runs are under `fewest_runs`, in a domain that has more points to run."""
    return len(samples) < fewest_runs(samples.domain.d) and not exhausted(samples.domain, samples.u)


@dataclass(frozen=True, eq=False)
class _Part:
    """A box, and its kernel as chosen when there were `tuned` runs in all."""

    low: Array
    high: Array
    kernel: Kernel | None = None
    tuned: int = 0
    patch: Patch | None = None
    reach: float = np.inf  # no run beyond this belongs to the patch

    @property
    def whole(self) -> bool:
        return bool((self.high - self.low == 1).all())

    def distance(self, u: Array) -> Array:
        """From the box, in units of its sides."""
        outside = np.maximum(np.maximum(self.low - u, u - self.high), 0) / (self.high - self.low)
        return np.sqrt(np.einsum("ij,ij->i", outside, outside))

    def halves(self, sites: Array) -> list["_Part"]:
        """Split across the side along which the function varies most over these runs."""
        assert self.kernel is not None
        sides = np.minimum(self.high - self.low, np.ptp(sites, axis=0))
        rates = sides * np.linalg.norm(self.kernel.metric, axis=1)
        across, middle = np.arange(len(rates)) == rates.argmax(), (self.low + self.high) / 2
        return [
            _Part(self.low, np.where(across, middle, self.high), self.kernel),
            _Part(np.where(across, middle, self.low), self.high, self.kernel),
        ]


class Atlas:
    """What the first `size` samples say about f and about the error of their interpolant.

    Args:
        unit: shape (m,); the error that is allowed beyond the noise. Bars are in these units.
        noise: shape (m,).
        smoothing: whether a fit may put any amount of scatter down to noise.
    """

    def __init__(self, d: int, unit: Array, noise: Array, *, smoothing: bool = False) -> None:
        self.unit, self.noise, self.size, self.surprises = unit, noise, 0, np.empty(0)
        self.signs = np.zeros_like(unit)  # of the outputs whose logarithm is fitted
        self._scatter = 1e9 if smoothing else _SCATTER + (noise / unit).max()
        self._capacity = _CAPACITY[min(d, len(_CAPACITY)) - 1]
        self.is_field = len(unit) > 2 * GROUPS
        self._parts = [_Part(np.zeros(d), np.ones(d))]

    @property
    def patches(self) -> list[Patch]:
        return [part.patch for part in self._parts if part.patch]

    @property
    def peaks(self) -> Array:
        """Shape (patches, m): the highest bar in each."""
        return np.array([patch.survey.peaks for patch in self.patches])

    @property
    def surveys(self) -> list[Survey]:
        """For each patch, its bar as a share of the `room`."""
        return [patch.survey for patch in self.patches]

    @property
    def shares(self) -> Array:
        """Shape (patches, m): the highest such share in each."""
        return np.array([survey.peaks for survey in self.surveys])

    @property
    def idle(self) -> Mask:
        """Shape (d,): the inputs that move the interpolant little, and by less than a `unit`."""
        swings = np.max([patch.swings for patch in self.patches], axis=0)
        return (swings < np.minimum(1, IDLE * swings.max(0))).all(1)

    def scaled(self, y: Array) -> Array:
        """Outputs as they are fitted. `unit` and `noise` are on this scale."""
        return y

    def absolute(self, errors: Array, sizes: Array) -> Array:
        """Errors of `scaled` outputs in the outputs' own units, where those have such sizes."""
        return np.where(self.signs, sizes * np.expm1(np.minimum(errors, 50)), errors)

    def room(self, u: Array, values: Array) -> Array | float:
        """The bar that will do at points (b, d) with these `scaled` values (b, m)."""
        return 1.0

    @cached_property
    def low_rank(self) -> LowRank | None:
        """A field's `scaled` runs, with `cut` as the most that it moves the interpolant anywhere.

        The interpolant is Σ w_i(u) y_i, so cutting r_i from each run moves it by at most ‖w‖ ‖r‖.
        """
        if not self.is_field:
            return None
        with one_thread():
            norms = [np.linalg.norm(p.cardinal(p.survey.points), axis=1) for p in self.patches]
            gain = _GAIN_MARGIN * max(1, *map(np.max, norms))
            allowed = CUT * min(self.peaks.max(), 1) * self.unit
            found = low_rank(self.patches[0].runs.y, allowed / gain, CUT * self.unit / gain)
        return found and found._replace(cut=gain * found.cut)

    def fit(self, samples: Samples, surprises: Array | float = 1.0) -> None:
        """Take in the samples past `size`, each of which was off by so many times its bar."""
        new = np.broadcast_to(np.clip(surprises, 1, _WIDEST), len(samples) - len(self.surprises))
        every, noise = np.append(self.surprises, new), self.noise / self.unit
        vars(self).pop("low_rank", None)
        y = self.scaled(samples.y)
        runs = Runs(samples.domain, samples.u, y, self.unit, every, noise, self._scatter)
        waiting, done = self._parts[::-1], []
        with one_thread():
            while waiting:
                part = waiting.pop()
                if part.patch and (part.distance(runs.u[self.size :]) > part.reach).all():
                    part.patch.runs = runs  # which frees an earlier copy of them
                    done.append(part)
                    continue
                fitted = self._refit(part, runs)
                (done if len(fitted) == 1 else waiting).extend(fitted)
        self._parts, self.size, self.surprises = done, len(samples), every

    def bar(self, u: Array) -> Array:
        """Shape (b, m): the highest bar that a patch gives at each point."""
        bars = np.zeros((len(u), len(self.unit)))
        for patch, near in self._near(u):
            bars[near] = np.maximum(bars[near], patch.spread(patch.bar(u[near])))
        return bars

    def top_bar(self, u: Array) -> Array:
        """Shape (b,): the largest of those."""
        bars = np.zeros(len(u))
        for patch, near in self._near(u):
            bars[near] = np.maximum(bars[near], patch.bar(u[near]).max(1))
        return bars

    def share(self, u: Array) -> Array:
        """Shape (b,): the largest bar at each point, over its `room`."""
        return self.top_bar(u)

    def predict(self, u: Array, nodes: slice = ALL) -> Array:
        """Shape (b, m): at each point, the interpolant of the patch that holds it, `scaled`."""
        values, nearest = np.empty((len(u), len(self.unit[nodes]))), self._nearest(u)
        for i in np.unique(nearest):
            values[nearest == i] = self.patches[i].value(u[nearest == i], nodes)
        return values * self.unit[nodes]

    def blended(self, u: Array) -> Array:
        """Shape (b, m): the patches' interpolants as a `Blend` joins them, `scaled`."""
        low, high = np.array([(part.low, part.high) for part in self._parts]).swapaxes(0, 1)
        weights = ramps(np.abs(u.clip(0, 1)[:, None] - (low + high) / 2) / (high - low))
        values = np.zeros((len(u), len(self.unit)))
        for patch, say in zip(self.patches, weights.T / weights.sum(1), strict=True):
            if (rows := say > 0).any():
                values[rows] += say[rows, None] * patch.value(u[rows])
        return values * self.unit

    def owners(self, u: Array) -> list[Patch]:
        patches = self.patches
        return [patches[i] for i in self._nearest(u)]

    def unexplained(self) -> Array:
        """Shape (size,): each run's error when it is left out, allowing for how isolated it is."""
        errors = np.zeros(self.size)
        for patch in self.patches:
            own = patch.window(0).holds(patch.sites)
            errors[patch.members[own]] = patch.unexplained[own]
        return errors

    def pick(
        self, most: int, level: float, pending: Array, allowed: Callable[[Array], Mask]
    ) -> Array:
        """Worst first, the places whose bar would stay above `level` with all before them run."""
        patches, surveys, chosen = self.patches, self.surveys, list(pending)
        heap = [(-survey.values[0], i) for i, survey in enumerate(surveys)]
        heapq.heapify(heap)
        outlooks: dict[int, tuple[Outlook, int]] = {}
        with one_thread():
            while heap and -heap[0][0] > level and len(chosen) < len(pending) + most:
                i = heapq.heappop(heap)[1]
                if i not in outlooks:
                    points = surveys[i].points
                    if not len(
                        points := points[allowed(points)][: CANDIDATES * patches[i].batches]
                    ):
                        continue
                    outlooks[i] = self._outlook(patches[i], points), 0
                outlook, seen = outlooks[i]
                outlook.expect(np.reshape(chosen[seen:], (-1, pending.shape[1])))
                outlooks[i] = outlook, len(chosen)
                bar, point = outlook.worst()
                if bar > level and (not heap or bar >= -heap[0][0]):
                    chosen.append(point)
                heapq.heappush(heap, (-bar, i))
        return np.reshape(chosen[len(pending) :], (-1, pending.shape[1]))

    def turning_points(self, level: float) -> Array:
        """The interpolant's peaks and troughs where the bar is above `level`, highest bar first."""
        pairs = zip(self.patches, self.surveys, strict=True)
        with one_thread():
            found = [p.turning_points() for p, survey in pairs if survey.values[0] > level]
        points = np.vstack([np.empty((0, len(self._parts[0].low))), *found])
        bars = self.share(points)
        return points[np.argsort(-bars)[: np.count_nonzero(bars > level)]]

    def runs_to_reach(self, aim: float) -> float:
        """Rough: each patch's bar is taken to fall with its spacing to the power of its order."""
        patches, d = self.patches, len(self._parts[0].low)
        sizes = np.array([len(patch.sites) for patch in patches])
        powers = [min(d / (patch.kernel.order + 1), 1.5) for patch in patches]
        growth = np.maximum(self.shares.max(1) / aim, 1) ** powers
        return float(self.size * min(sizes @ growth / sizes.sum(), 20))

    def state(self) -> Plain:
        """With the samples, this gives the same patches again."""
        kernels = [patch.kernel for patch in self.patches]
        return {
            "boxes": np.array([(part.low, part.high) for part in self._parts]),
            "tuned": [part.tuned for part in self._parts],
            "metrics": np.array([kernel.metric for kernel in kernels]),
            "orders": [kernel.order for kernel in kernels],
            "nuggets": [kernel.nugget for kernel in kernels],
            "trends": [k.trend and {"span": k.trend.span, "logs": k.trend.logs} for k in kernels],
            "alarms": self.surprises,  # their name in a store
        }

    def recall(self, state: Plain, samples: Samples) -> None:
        stored = state.get("trends", [None] * len(state["tuned"]))  # the first release had none
        trends = [item and Trend(**item) for item in stored]
        kernels = map(Kernel, state["metrics"], state["orders"], state["nuggets"], trends)
        rows = zip(state["boxes"], kernels, state["tuned"], strict=True)
        self._parts = [_Part(*box, kernel, tuned) for box, kernel, tuned in rows]  # type: ignore[call-arg]
        self.surprises = state["alarms"]
        self.fit(samples.take(slice(len(self.surprises))))

    def _outlook(self, patch: Patch, candidates: Array) -> Outlook:
        return Outlook(patch, candidates)

    def _near(self, u: Array) -> Iterator[tuple[Patch, Mask]]:
        """Each patch whose bar counts at some of the points, and those points."""
        for part in self._parts:
            if part.patch and (near := part.distance(u) <= OVERLAP / 2).any():
                yield part.patch, near

    def _nearest(self, u: Array) -> Index:
        return np.argmin([part.distance(u) for part in self._parts], axis=0)

    def _refit(self, part: _Part, runs: Runs) -> list[_Part]:
        """The part with a new patch, or its two halves."""
        distance, n = part.distance(runs.u), len(runs.u)
        least = self._capacity // 3
        reach = np.inf if n <= least else max(REACH, np.partition(distance, least)[least])
        members = np.flatnonzero(distance <= reach)
        smooth = part.kernel is None or part.kernel.order >= SMOOTH
        most = min(self._capacity * (_ROOMY if smooth and self.is_field else 1), _ROOMIEST)
        crowded = len(members) > max(most, _WHOLE * (smooth and part.whole))
        if crowded and (part.high - part.low).min() > _NARROWEST and reach == REACH:
            if part.kernel is None or len(members) > 2 * most:
                part = self._tuned(part, runs, _thinned(members, self._capacity))
            return part.halves(runs.u[members])
        members = _thinned(members, self._capacity) if crowded else members
        old = np.count_nonzero(members < part.tuned)
        if len(members) - old > _STALE * old:
            part = self._tuned(part, runs, _thinned(members, max(self._capacity, _TUNED)))
        assert part.kernel is not None
        kind = FieldPatch if self.is_field else Patch
        patch = kind(part.low, part.high, part.kernel, runs, members)
        _ = patch.survey
        return [replace(part, patch=patch, reach=reach)]

    def _tuned(self, part: _Part, runs: Runs, members: Index) -> _Part:
        sides = np.minimum(part.high - part.low, extent(runs.domain))
        u, start, span = runs.u[members], part.kernel, None
        # A trend that was of no use to the larger box is not tried again.
        if len(sides) > 1 and (start is None or start.trend or part.whole):
            reach = OVERLAP * (part.high - part.low)
            ends = np.vstack([u, np.clip([part.low - reach, part.high + reach], 0, 1)])
            span = np.array([ends.min(0), ends.max(0)])
        y = components(runs, members) if self.is_field else runs.y[members] / runs.unit
        kernel = tune(u, y, sides, start, runs.scatter, span)
        return replace(part, kernel=kernel, tuned=len(runs.u))


def _thinned(members: Index, most: int) -> Index:
    return np.sort(np.random.default_rng(0).permutation(members)[:most])


def one_thread() -> Any:
    """On matrices this small, the thread pools of NumPy and SciPy only slow each other down."""
    return _pools().limit(limits=1, user_api="blas")


_pools = cache(ThreadpoolController)
