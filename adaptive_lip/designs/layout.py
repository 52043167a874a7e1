"""A near-minimal set of samples whose cones hold a forecast function within a tolerance.

Where the function is nearly as steep as its cones, they lie close along it and few samples do. So
the best layout is uneven and stretched, and it is found by optimisation: samples are added at the
worst places, and then all are moved, in turns, until no place is over the tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Index
from ..geometry.cone_tree import ConeTree, Gauge
from ..geometry.packets import Packets, along_curve
from ..geometry.table import Table
from ..region import Box
from .base import Ground
from .relaxation import Probes, apart, relax

_ROUGH = 2.0  # samples are only added until the error is about that of so many times too few
_LEAST_ROUGH = 1.3  # but no lower than this: in many inputs, that would add far too many
_ROUNDS = 12  # in which the limit comes down from there; as many again may follow
_SMALL, _SMALL_ROUNDS = 3000, 18  # a layout of fewer samples is quick, so it is given longer
_AIM = 0.965  # samples move to bring the errors down to this
_LIMIT = 0.997  # and one is added where an error is over this
_SOFT = 0.12  # cones within this of the lowest share a probe's pull; less past three inputs
_NUDGE = 1e-3  # of the shortest reach of a cone: the step of a finite difference
_SWEEPS = 10  # of moves, in each round
_JERKY = 3  # the least patience with whole numbers whose steps matter
_SLOTS = 32  # for each probe, in the table of gaps, so that few share one by chance
_STILL = 0.1  # of a cone's reach: a sample that moves less keeps the forecast's tangent plane
_KEPT = 0.65  # of the probes, from one round to the next


@dataclass(frozen=True, eq=False)
class CoverProblem:
    """What is to be covered: a box, in units where the tolerance and the cones' slope are 1.

    Attributes:
        values: the forecast, from points (b, d) of the box to (b, m).
        table: a factor on the cones' slope, over the unit cube.
        guarded: whether the error is (U − L)/2, or max(U − f, f − L).
        ground: the part of the box that counts, and where samples may lie.
        rooms: if the tolerance varies, how far U may be over f and L under it, (b, d) to (b, 2m).
    """

    sides: Array
    norm: float
    table: Table
    values: Callable[[Array], Array]
    guarded: bool
    ground: Ground
    rooms: Callable[[Array], Array] = None  # type: ignore[assignment]

    def steepness(self, first: Array, second: Array, rows: Index | None = None) -> Array:
        """The cones' slope between points (..., d). Of the second, only the `rows`, if given."""
        if self.table.windows.size == 1:
            shape = first.shape[:-1] if rows is None else rows.shape
            return np.full(shape, self.table.windows.item())
        first, second = first / self.sides, second / self.sides
        second = second if rows is None else second[rows]
        return self.table.over(np.minimum(first, second), np.maximum(first, second))

    @property
    def grain(self) -> Array:
        """Shape (d,): the step between the levels of a whole number, and 0 along a range."""
        return self.ground.region.steps[self.ground.free] * self.sides

    def placed(self, points: Array) -> Array:
        """Points of the box, with any that are outside the region moved to its edge."""
        if isinstance(self.ground.region, Box):
            return points
        return self.ground.nearest(points / self.sides) * self.sides

    def slopes(self, points: Array) -> tuple[Array, Array]:
        """The forecast's values (b, m) and gradients (b, m, d)."""
        nudges = np.vstack([np.zeros(len(self.sides)), np.diag(1e-5 * self.sides)])
        values = self.values((points[:, None] + nudges).reshape(-1, len(self.sides)))
        values = values.reshape(len(points), len(nudges), -1)
        gradient = (values[:, 1:] - values[:, :1]).swapaxes(1, 2) / (1e-5 * self.sides)
        return values[:, 0].copy(), np.ascontiguousarray(gradient)


def probes_for(samples: float, d: int, outputs: int) -> float:
    """How many probes a layout needs, which sets its time and memory."""
    return max(2**d, 4) * samples * outputs


def cover(
    problem: CoverProblem, fixed: Array, rng: np.random.Generator, most: float, patience: int = 1
) -> Array | None:
    """The points to add to `fixed` (at least one), or None if that takes over `most` in all.

    Args:
        patience: multiplies the rounds. An uneven layout has to even out over more scales, and
            gains from slower steps.
    """
    layout = _Layout(problem, fixed, rng)
    rough, soft = (
        max(_ROUGH ** (1 / max(layout.d, 1.5)), _LEAST_ROUGH),
        _SOFT * min(3 / layout.d, 1),
    )
    while len(layout.points) <= most:
        layout.sweep(aim=np.inf, soft=0.25, sweeps=2, probes=0.5)
        if layout.add(rough, spacing=1) <= len(layout.points) / 10:
            break
    # A sample that moves by whole levels overshoots, so it is pulled less and given longer.
    jerky = bool(((problem.grain > _LIMIT - _AIM) & (problem.grain < 1)).any())
    rounds, aim = (
        max(_ROUNDS * max(patience, _JERKY * jerky), _SMALL_ROUNDS * (most < _SMALL)),
        _LIMIT - (_LIMIT - _AIM) / (1 + 4 * jerky),
    )
    for step in range(rounds + _ROUNDS):
        if len(layout.points) > most:
            return None
        left = max(1 - step / rounds, 0)
        slack = 0.7 * (rough - _LIMIT) * left**2
        layout.sweep(aim + max(slack - 0.2, 0), soft=soft * (1 + left / 2), sweeps=_SWEEPS)
        if layout.add(_LIMIT + slack, spacing=2) <= len(layout.points) / 400 and not left:
            break
    return layout.points[len(fixed) :] if len(layout.points) <= most else None


class _Layout:
    """Samples, and the probes that watch the gaps between them."""

    def __init__(self, problem: CoverProblem, fixed: Array, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.fixed, self.points = problem, rng, len(fixed), fixed.copy()
        self.d, self.owed = len(problem.sides), np.zeros_like(fixed)
        self.probes, self.column = np.empty((0, self.d)), np.empty(0, np.intp)
        # Where each sample was when the forecast was last taken there, and its values and slopes.
        self.taken, (self.values, self.gradient) = fixed.copy(), problem.slopes(fixed)

    def sweep(self, aim: float, soft: float, sweeps: int, probes: float = 1) -> None:
        """Move probes and samples, with this share of the usual `probes`."""
        self._forecast()
        m, self.owed = self.level.shape[1], self.owed / 2
        self._spawn(self.gradient, int(probes * probes_for(len(self.points) + 32, self.d, m)))
        self.errors, self.near = self._relax(self.probes, self.column, aim, soft, sweeps)
        self.probes = self.problem.placed(self.probes)
        self.points[self.fixed :] = self.problem.placed(self.points[self.fixed :])

    def add(self, limit: float, spacing: int) -> int:
        """Put samples at probes over the limit that share none of their `spacing` lowest cones."""
        over = np.flatnonzero(self.errors > limit)
        # A probe may have climbed away from the samples that it watches, so it is measured afresh.
        self.errors[over], self.near[over] = self._relax(
            self.probes[over], self.column[over], 0.0, 1.0, 0
        )
        over = over[np.argsort(-self.errors[over])][: (self.errors[over] > limit).sum()]
        over = over[
            apart(np.hstack([*self.near[over, :, :spacing].swapaxes(0, 1)]), len(self.points))
        ]
        self.points = np.vstack([self.points, self.probes[over]])
        self.owed = np.vstack([self.owed, 0 * self.probes[over]])
        self.errors[over] = 0
        return len(over)

    def _forecast(self) -> None:
        """Set `level` at every sample. One that has hardly moved keeps its tangent plane."""
        points, old = self.points, np.arange(len(self.points)).clip(max=len(self.taken) - 1)
        self.taken, self.values, self.gradient = (
            self.taken[old],
            self.values[old],
            self.gradient[old],
        )
        moved = abs(points - self.taken).max(1) * self.problem.steepness(points, points) > _STILL
        if moved.any():
            self.taken[moved] = points[moved]
            self.values[moved], self.gradient[moved] = self.problem.slopes(points[moved])
        self.level = self.values + np.einsum("nmd,nd->nm", self.gradient, points - self.taken)

    def _relax(
        self, probes: Array, column: Index, aim: float, soft: float, sweeps: int
    ) -> tuple[Array, Index]:
        problem, d, m = self.problem, self.d, self.level.shape[1]
        rows, output = np.arange(len(probes)), column % m
        faces = np.column_stack([output, output + m]) if problem.guarded else column[:, None]
        # Packets need probes that lie close together, and know a regional constant only roughly.
        dense = sweeps or (2 * len(probes) > len(self.points) and problem.table.windows.size == 1)
        near = (self._near_cones if dense else self._lowest_cones)(probes, faces)
        if near.shape[2] < d + 4:  # so few samples that some must stand twice
            near = np.ascontiguousarray(near[..., np.arange(d + 4).clip(max=near.shape[2] - 1)])
        signs, plane = np.where(faces < m, 1.0, -1.0), np.zeros((len(rows), d + 1))
        steep = problem.steepness(probes[:, None, None], self.points, near)
        if problem.rooms is not None:
            gain, plane = self._local_limits(probes, column)
            signs, steep = signs * gain[:, None], steep * gain[:, None, None]
        elif not problem.guarded:  # each probe watches one side, from the forecast's tangent
            slope = self.gradient[near[:, 0, : d + 1], output[:, None]].mean(1)
            value = problem.values(probes)[rows, output] - (slope * probes).sum(1)
            plane = -signs * np.column_stack([slope, value])
        samples = self.points, self.owed, self.level, self.gradient, self.fixed
        box = problem.sides, problem.grain, problem.norm
        watching = Probes(probes, output, signs, plane, near, steep)
        return relax(*samples, *box, watching, aim, soft, sweeps), near

    def _lowest_cones(self, probes: Array, faces: Index) -> Index:
        """Shape (q, faces, k): the samples that may set those columns of (U, −L) at each probe."""
        problem, sides = self.problem, self.problem.sides[None]
        # A goal may watch only some outputs, and only one side of them.
        watched = np.unique(faces) if len(faces) else np.arange(2)
        gauge = Gauge(sides, sides, np.ones(len(watched)), problem.norm, problem.table)
        heights = np.hstack([self.level, -self.level])[:, watched]
        tree, unit = ConeTree(self.points / sides, heights, gauge, problem.sides), probes / sides
        near = tree.lowest(unit, unit, min(self.d + 4, len(self.points)))
        return near[np.arange(len(near))[:, None], np.searchsorted(watched, faces)]

    def _near_cones(self, probes: Array, faces: Index) -> Index:
        """Nearly the same, and far quicker, for probes that lie close together along a curve."""
        problem, heights = self.problem, np.hstack([self.level, -self.level])
        cones = Packets(
            self.points, problem.steepness(self.points, self.points), float(problem.norm)
        )
        slopes = problem.steepness(probes, probes)
        near = np.empty((*faces.shape, min(self.d + 4, len(self.points))), np.intp)
        for face, columns in enumerate(faces.T):
            for column in (watched := np.flatnonzero(np.bincount(columns))):
                rows = np.flatnonzero(columns == column) if len(watched) > 1 else slice(None)
                near[rows, face] = cones.lowest(heights[:, column], probes[rows], slopes[rows])
        return near

    def _local_limits(self, probes: Array, column: Index) -> tuple[Array, Array]:
        """1/room at each probe, and the plane that makes its error 1 where the room is used up."""
        problem, d = self.problem, self.d
        points = (probes[:, None] + np.vstack([np.zeros(d), _NUDGE * np.eye(d)])).reshape(-1, d)
        rows, columns = np.arange(len(points)), column.repeat(d + 1)
        limit = room = problem.rooms(points)[rows, columns]
        if not problem.guarded:
            values = problem.values(points)
            limit = room + np.hstack([values, -values])[rows, columns]
        limit, gain = limit.reshape(-1, d + 1), 1 / room[:: d + 1]
        steep = problem.steepness(probes, probes)[:, None]  # where the room jumps, it is no guide
        slope = ((limit[:, 1:] - limit[:, :1]) / _NUDGE).clip(-steep, steep)
        plane = np.column_stack([-slope, (slope * probes).sum(1) - limit[:, 0]]) * gain[:, None]
        plane[:, -1] += 1
        return gain, plane

    def _spawn(self, gradient: Array, count: int) -> None:
        """Keep the best probe of each gap, and start new ones where the samples' reach ends."""
        problem, rng, (n, m, d) = self.problem, self.rng, gradient.shape
        if len(self.probes):
            order = np.argsort(self.errors)
            # A hash of the cones that meet at a probe names its gap, whose slot the best one takes.
            tags = rng.integers(2**40, size=(2, n + 2 * m))
            slots = np.empty(_SLOTS * len(order), np.int32)  # only those that are written are read
            gap = sum(
                tags[side, self.near[:, side, a]]
                for side in range(self.near.shape[1])
                for a in range(min(d + 1, self.near.shape[2]))
            )
            gap = (gap + tags[0, n + self.column] * (not problem.guarded))[order] % len(slots)
            slots[gap] = order
            best = order[slots[gap] == order][::-1]
            kept = np.sort(best[: int(_KEPT * count)])
            self.probes, self.column = self.probes[kept], self.column[kept]
        count -= len(self.probes)
        source, column = np.arange(count) * n // count, rng.integers(2 * m, size=count)
        way = rng.normal(size=(count, d))
        way /= np.linalg.norm(way, problem.norm, axis=1, keepdims=True)
        steep = problem.steepness(self.points, self.points)[source]
        lean = (gradient[source, column % m] * way).sum(1) * (1 - 2 * (column // m))
        reach = 1 / np.maximum(steep - lean, 0.15 * steep + 1 / problem.sides.sum())
        if problem.rooms is not None:
            rooms = problem.rooms(self.points)[source]
            column = _tightest(rooms, rng)
            reach = rooms[np.arange(count), column] * (
                reach if problem.guarded else 1 / (steep + 1e-9)
            )
        probes = np.clip(self.points[source] + way * reach[:, None], 0, problem.sides)
        probes[::8] = problem.ground.draw(len(probes[::8]), rng) * problem.sides
        probes = problem.placed(probes)
        if problem.rooms is not None:
            column = _tightest(problem.rooms(probes), rng)
        probes, column = np.vstack([self.probes, probes]), np.concatenate([self.column, column])
        order = along_curve(probes, problem.sides)
        self.probes, self.column = probes.take(order, 0), column[order]


def _tightest(rooms: Array, rng: np.random.Generator) -> Index:
    """For each row, at random, one of the columns whose room is within a few times the least."""
    return (rooms * rng.uniform(1, 3, rooms.shape)).argmin(1)
