"""Where in a box a cheap function is largest, by scattered tries and a short climb."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from ..arrays import Array

FEW_INPUTS = 3  # up to this many, scattered tries come near every corner and edge
_CLIMBERS, _TRIES = 12, 6  # the best points that are climbed from, and random steps from each
_ZOOMS, _ALONG = 5, 9  # times that a line is narrowed around its best point, and points on it
_STEP = 5e-4  # of a side, for finite differences: an interpolant's rounding rules out a finer one
_SWEEPS = 3  # times that each input is tried at its two faces


class Survey(NamedTuple):
    """Points (k, d) with their largest output (k,), highest first, and each output's peak (m,)."""

    points: Array
    values: Array
    peaks: Array


def scattered(low: Array, high: Array, rng: np.random.Generator) -> Array:
    """Points in a box, half of them drawn towards its faces, edges and corners."""
    points = rng.random((100 + 50 * len(low), len(low)))
    points[::2] = np.clip(2 * points[::2] - 0.5, 0, 1)
    return low + points * (high - low)


def around(centres: Array, spread: Array, rng: np.random.Generator) -> Array:
    """A step from a centre towards each point of `spread`: of any length, along some axes."""
    starts, count = centres[rng.integers(len(centres), size=len(spread))], (len(spread), 1)
    moved = rng.random(spread.shape) < spread.shape[1] ** -rng.random(count)
    return starts + moved * 30 ** -rng.random(count) * (spread - starts)


def survey(
    function: Callable[[Array], Array],
    low: Array,
    high: Array,
    starts: Array,
    sites: Array,
    rng: np.random.Generator,
) -> Survey:
    """Try `starts`, and climb from the best in steps that suit the distance to the `sites`."""
    d, sides = len(low), high - low
    points = np.unique(np.clip(starts, low, high), axis=0)
    outputs = function(points)
    values, peaks = outputs.max(1), outputs.max(0)
    best = np.argsort(-values)[:_CLIMBERS]
    reach = cdist(points[best] / sides, sites / sides).min(1).clip(1e-3, 0.5)
    for share in (0.7, 0.4, 0.2):
        steps = rng.normal(size=(len(best), _TRIES, d)) * sides / np.sqrt(d)
        tries = np.clip(points[best, None] + share * reach[:, None, None] * steps, low, high)
        outputs = function(tries.reshape(-1, d))
        peaks, tops = np.maximum(peaks, outputs.max(0)), outputs.max(1).reshape(len(best), _TRIES)
        better = tops.max(1) > values[best]
        points[best[better]] = tries[better, tops.argmax(1)[better]]
        values[best[better]] = tops.max(1)[better]
    if d > FEW_INPUTS:
        ends = _to_faces(function, low, high, points[best])
        outputs = function(ends)
        points, values = np.vstack([points, ends]), np.append(values, outputs.max(1))
        peaks = np.maximum(peaks, outputs.max(0))
    order = np.argsort(-values)
    return Survey(points[order], values[order], peaks)


def along_axes(
    height: Callable[[Array], Array],
    low: Array,
    high: Array,
    starts: Array,
    rng: np.random.Generator,
) -> Array:
    """The highest point on a line through each start, along a random axis. It finds thin ridges."""
    (k, d), places = starts.shape, np.linspace(-1, 1, _ALONG)[:, None, None]
    reach = np.eye(d)[rng.integers(d, size=k)] * (high - low) / 2
    best = np.where(reach > 0, (low + high) / 2, starts)
    for _ in range(_ZOOMS):
        tries = np.clip(best + places * reach, low, high)
        best = tries[height(tries.reshape(-1, d)).reshape(_ALONG, k).argmax(0), range(k)]
        reach = reach * 2 / (_ALONG - 1)
    return best


def climb(
    height: Callable[[Array], Array], low: Array, high: Array, start: Array
) -> tuple[Array, float]:
    """The local maximum in a box that a start leads to, and its height."""
    d, sides = len(start), high - low
    steps = _STEP * np.vstack([np.zeros(d), np.eye(d), -np.eye(d)])

    def depth(t: Array) -> tuple[float, Array]:
        tries = np.clip(t + steps, 0, 1)
        here, up, down = np.split(-height(low + tries * sides), [1, d + 1])
        return here[0], (up - down) / (tries[1 : d + 1] - tries[d + 1 :]).diagonal()

    first, options = np.clip((start - low) / sides, 0, 1), {"maxfun": 40, "ftol": 1e-6, "maxls": 8}
    found = minimize(depth, first, jac=True, bounds=[(0, 1)] * d, options=options)
    return low + found.x * sides, -depth(found.x)[0]


def _to_faces(function: Callable[[Array], Array], low: Array, high: Array, starts: Array) -> Array:
    """The corners and edges that starts lead to, as each input moves to a face that gains."""
    (k, d), found = starts.shape, []
    moved = np.eye(d, dtype=bool)
    for _ in range(_SWEEPS):
        tries = np.stack([np.where(moved, face, starts[:, None]) for face in (low, high)])
        stay = np.repeat(function(starts).max(1), d)
        heights = np.append(stay, function(tries.reshape(-1, d)).max(1)).reshape(3, k, d)
        starts = np.choose(heights.argmax(0), [starts, low, high])
        found += [starts, np.where(heights[2] > heights[1], high, low)]
    return np.unique(np.vstack(found), axis=0)
