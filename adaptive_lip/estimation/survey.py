"""Where in a window a cheap function is largest, by scattered tries and a short climb."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from scipy.spatial.distance import cdist

from ..arrays import Array, Mask
from .parts import by_rows
from .window import Window, population_size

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


def around(centres: Array, spread: Array, rng: np.random.Generator) -> Array:
    """A step from a centre towards each point of `spread`: of any length, along some axes."""
    starts, count = centres[rng.integers(len(centres), size=len(spread))], (len(spread), 1)
    moved = rng.random(spread.shape) < spread.shape[1] ** -rng.random(count)
    return starts + moved * 30 ** -rng.random(count) * (spread - starts)


def survey(
    function: Callable[[Array], Array],
    window: Window,
    starts: Array,
    sites: Array,
    rng: np.random.Generator,
    nodes: int = 1,
) -> Survey:
    """Try `starts`, and climb from the best in steps that suit the distance to the `sites`.

    A window that holds nothing of the region gets the nearest of the sites instead. A function of
    many `nodes` is given few points at a time.
    """
    peaks = np.array(-np.inf)

    def height(u: Array) -> Array:
        nonlocal peaks
        outputs = function(u)
        peaks = np.maximum(peaks, outputs.max(0))
        return outputs.max(1)

    low, high = window.low, window.high
    d, sides = len(low), high - low
    points = np.vstack([window.moved_in(starts), window.landmarks(rng)])
    points = np.unique(points[window.holds(points)], axis=0)
    if not len(points):
        points = sites[[cdist([(low + high) / 2], sites).argmin()]]
    values = by_rows(height, points, nodes)
    best = np.argsort(-values)[:_CLIMBERS]
    reach = cdist(points[best] / sides, sites / sides).min(1).clip(1e-3, 0.5)
    for share in (0.7, 0.4, 0.2):
        steps = rng.normal(size=(len(best), _TRIES, d)) * sides / np.sqrt(d)
        tries = window.moved_in(points[best, None] + share * reach[:, None, None] * steps)
        tries = np.where(window.holds(tries)[..., None], tries, points[best, None])
        tops = by_rows(height, tries.reshape(-1, d), nodes).reshape(len(best), _TRIES)
        better = tops.max(1) > values[best]
        points[best[better]] = tries[better, tops.argmax(1)[better]]
        values[best[better]] = tops.max(1)[better]
    if d > FEW_INPUTS:
        anywhere = partial(by_rows, lambda u: function(u).max(1), nodes=nodes)  # it sets no peak
        ends = window.moved_in(_to_faces(anywhere, low, high, points[best]))
        if len(ends := ends[window.holds(ends)]):
            points = np.vstack([points, ends])
            values = np.append(values, by_rows(height, ends, nodes))
    order = np.argsort(-values)
    return Survey(points[order], values[order], peaks)


def along_axes(
    height: Callable[[Array], Array], window: Window, starts: Array, rng: np.random.Generator
) -> Array:
    """The highest point on a line through each start, along a random axis. It finds thin ridges."""
    (k, d), places = starts.shape, np.linspace(-1, 1, _ALONG)[:, None, None]
    reach = np.eye(d)[rng.integers(d, size=k)] * (window.high - window.low) / 2
    best = np.where(reach > 0, (window.low + window.high) / 2, starts)
    for _ in range(_ZOOMS):
        tries, heights = window.tried(height, best + places * reach)
        best, reach = tries[heights.argmax(0), range(k)], reach * 2 / (_ALONG - 1)
    return best


def climb(height: Callable[[Array], Array], window: Window, start: Array) -> tuple[Array, float]:
    """The local maximum in a window that a start in the region leads to, and its height."""
    domain, low, high = window.domain, window.low, window.high
    end, top = _climb_in_box(height, low, high, start, np.zeros(len(start), bool))
    if domain.is_box:
        return end, top
    if domain.discrete.any():
        end = _climb_in_box(height, low, high, domain.snapped(end), domain.discrete)[0]
    points, rng = np.array([start, window.region.nearest(end[None])[0]]), np.random.default_rng(0)
    if not window.region.contains(end[None])[0]:  # the maximum is on the edge
        count, reach = population_size(len(start)), np.abs(end - start).max()
        steps = reach * 10 ** -rng.random((count, 1)) * rng.normal(size=(count, len(start)))
        crowd = np.vstack([points, window.moved_in(points[np.arange(count) % 2] + steps)])
        found, tops = window.evolved(lambda u, _: height(u), crowd[None], rng)
        points = np.vstack([points, found[np.isfinite(tops)]])
    heights = height(points)
    return points[heights.argmax()], float(heights.max())


def _climb_in_box(
    height: Callable[[Array], Array], low: Array, high: Array, start: Array, fixed: Mask
) -> tuple[Array, float]:
    d, sides = len(start), np.where(fixed, 0, high - low)
    steps, low = (
        _STEP * np.vstack([np.zeros(d), np.eye(d), -np.eye(d)]),
        np.where(fixed, start, low),
    )

    def depth(t: Array) -> tuple[float, Array]:
        tries = np.clip(t + steps, 0, 1)
        here, up, down = np.split(-height(low + tries * sides), [1, d + 1])
        return here[0], (up - down) / (tries[1 : d + 1] - tries[d + 1 :]).diagonal()

    first = np.clip((start - low) / np.where(fixed, 1, sides), 0, 1)
    options = {"maxfun": 40, "ftol": 1e-6, "maxls": 8}
    found = scipy.optimize.minimize(depth, first, jac=True, bounds=[(0, 1)] * d, options=options)
    return low + found.x * sides, -depth(found.x)[0]


def _to_faces(height: Callable[[Array], Array], low: Array, high: Array, starts: Array) -> Array:
    """The corners and edges that starts lead to, as each input moves to a face that gains."""
    (k, d), found = starts.shape, []
    moved = np.eye(d, dtype=bool)
    for _ in range(_SWEEPS):
        tries = np.stack([np.where(moved, face, starts[:, None]) for face in (low, high)])
        stay = np.repeat(height(starts), d)
        heights = np.append(stay, height(tries.reshape(-1, d))).reshape(3, k, d)
        starts = np.choose(heights.argmax(0), [starts, low, high])
        found += [starts, np.where(heights[2] > heights[1], high, low)]
    return np.unique(np.vstack(found), axis=0)
