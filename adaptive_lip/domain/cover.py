"""Finding points in a region that is known only by asking about points and boxes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, Mask
from ..errors import InputError
from .inputs import Inputs
from .where import SLACK, Limit

_SURVEY = 4096  # points with which a region is first looked for
_KNOWN = 1024  # points inside that a survey wants
_MOST_TRIES = 2**21  # in a survey; a region that none of them hits counts as empty
_BATCH = 2**17  # the most points that the limits are asked about at once
_THIN = 1 / 16  # a region that fills less of its cover gets a finer one
_MOST_CELLS = 2**15
_HALVINGS = 22  # of a step across the edge: runs then lie within a millionth of the box from it
_ROUGH_HALVINGS = 8  # for points that will move again
_DIGITS = 9  # of an input's range, to which a point just outside is rounded
_WITNESSES = 64


class Cover:
    """Unit boxes that hold all of a region, and points that are known to lie inside it."""

    def __init__(self, inputs: Inputs, limits: tuple[Limit, ...]) -> None:
        self.inputs, self.limits = inputs, limits

    def contains(self, u: Array, slack: float = 0.0) -> Mask:
        """Which unit points lie in the region."""
        X = self.inputs.from_unit(u)
        inside = self.inputs.contains(X) & ((u >= 0) & (u <= 1)).all(1)
        for limit in self.limits:
            if inside.any():
                inside[inside] = limit.holds(self.inputs, X[inside], slack)
        return inside

    def excludes(self, low: Array, high: Array) -> Mask:
        """Which unit boxes are proven to lie outside."""
        outside = np.zeros(len(low), bool)
        # A limit says nothing from one choice to another.
        askable = (low == high)[:, self.inputs.choice_axes].all(1)
        for limit in self.limits:
            if (ask := askable & ~outside).any():
                outside[ask] = limit.excludes(self.inputs, low[ask], high[ask])
        return outside

    def halves(self, low: Array, high: Array, axis: Any, place: Array) -> tuple[Array, Array]:
        """The new high and low corners of boxes cut at `place` along `axis`, between levels."""
        rows, top, bottom = np.arange(len(low)), high.copy(), low.copy()
        top[rows, axis] = bottom[rows, axis] = place
        if (cut := self.inputs.discrete[axis]).any():
            first, last = (self.inputs.rank(end).round() for end in (low, high))
            below = np.floor(self.inputs.rank(top)).clip(first, np.maximum(last - 1, first))
            at = rows[cut], axis[cut]
            top[at] = self.inputs.at_rank(below)[at]
            bottom[at] = self.inputs.at_rank(np.minimum(below + 1, last))[at]
        return top, bottom

    def placed(self, uniform: Array, low: Any = 0.0, high: Any = 1.0) -> Array:
        """Points of the unit cube moved into boxes, evenly over each one's levels."""
        inputs = self.inputs
        first, last = (inputs.rank(np.broadcast_to(end, uniform.shape)) for end in (low, high))
        level = np.minimum(
            first.round() + np.floor(uniform * (last - first + 1).round()), last.round()
        )
        return inputs.at_rank(np.where(inputs.discrete, level, first + uniform * (last - first)))

    def sample(self, count: int, uniform: Callable[[int], Array]) -> Array:
        """Uniform points of the region, by rejection, from a source of points (k, d + 1)."""
        low, high, _, share = self._survey
        if not share:
            raise InputError(f"The region is empty: no point meets where={list(self.limits)}.")
        found = np.empty((0, self.inputs.d))
        while len(found) < count:
            u = self._candidates(uniform(min(int(1.2 * count / share) + 8, _BATCH)), low, high)
            found = np.vstack([found, u[self.contains(u)]])
        return found[:count]

    @property
    def inside(self) -> Array:
        """Some points spread over the region, the same every time. None if it is empty."""
        return self._survey[2]

    @property
    def volume(self) -> float:
        """About what share of its box the region fills."""
        low, high, _, share = self._survey
        return float(self._volumes(low, high).sum() * share)

    def nearest(self, u: Array, rough: bool = False) -> Array:
        """Each point if it is inside, and otherwise one near it on the region's edge."""
        u = self.inputs.snapped(u.clip(0, 1))
        out = ~self.contains(u)
        if out.any() and self.inputs.discrete.any() and not rough:
            # Limits may leave a lone point at a whole number, which bisection would never hit.
            rounded = self._rounded(u[out])
            hit = self.contains(rounded)
            u[np.flatnonzero(out)[hit]], out[out] = rounded[hit], ~hit
        if out.any():
            known = self.inside[self.tree.query(u[out])[1]]
            u[out] = self.edge_between(known, u[out], _ROUGH_HALVINGS if rough else _HALVINGS)[0]
        return u

    def _rounded(self, u: Array) -> Array:
        """Unit points moved to where each range has a round physical value, very near by."""
        inputs, X = self.inputs, self.inputs.from_unit(u)
        for j in np.flatnonzero(inputs.free)[~inputs.discrete]:
            size = inputs.low[j] if inputs.log[j] else inputs.high[j] - inputs.low[j]
            X[:, j] = X[:, j].round(int(np.clip(_DIGITS - np.log10(size), -99, 99)))
        return inputs.to_unit(X)

    def edge_between(
        self, inside: Array, outside: Array, halvings: int = _HALVINGS
    ) -> tuple[Array, Array]:
        """Pairs of points on either side of the edge, brought together by bisection."""
        for _ in range(halvings if len(inside) else 0):
            middle = self.inputs.snapped((inside + outside) / 2)
            met = self.contains(middle)[:, None]
            inside, outside = np.where(met, middle, inside), np.where(met, outside, middle)
        return inside, outside

    def straddling(self) -> tuple[Array, Array]:
        """Points inside and outside, some far from the edge and some close on either side."""
        u = self.placed(np.random.default_rng(0).random((_SURVEY, self.inputs.d)))
        outside = u[~self.contains(u, SLACK)][:_WITNESSES]
        near, past = self.edge_between(self.inside[self.tree.query(outside)[1]], outside)
        past = past[~self.contains(past, 2 * SLACK)]
        return np.vstack([self.inside[:_WITNESSES], near]), np.vstack([outside, past])

    @cached_property
    def tree(self) -> Any:
        """A k-d tree of `inside`."""
        from scipy.spatial import KDTree  # slow to import, and reading a store needs none

        return KDTree(self.inside)

    @cached_property
    def _survey(self) -> tuple[Array, Array, Array, float]:
        """The boxes' corners, points inside, and the share of the boxes that is inside."""
        d, rng = self.inputs.d, np.random.default_rng(0)
        low, high = np.zeros((1, d)), np.ones((1, d))
        finer = any(limit.provable for limit in self.limits)
        found, tried = np.empty((0, d)), 0
        while len(low) and len(found) < _KNOWN and tried < _MOST_TRIES:
            u = self._candidates(rng.random((min(_SURVEY + tried, _BATCH), d + 1)), low, high)
            found, tried = np.vstack([found, u[self.contains(u)]]), tried + len(u)
            if finer and len(found) < _THIN * tried:
                (low, high, finer), found, tried = self._refined(low, high), found[:0], 0
        return low, high, found, len(found) / max(tried, 1)

    def _refined(self, low: Array, high: Array) -> tuple[Array, Array, bool]:
        """The boxes halved several times, less those outside; and whether that could go on."""
        for _ in range(4):
            sides = high - low
            sides[:, self.inputs.choice_axes] *= 1e300  # limits are asked of one choice at a time
            cut = sides.max(1) > SLACK
            if not cut.any() or len(low) > _MOST_CELLS:
                return low, high, False
            axis = sides[cut].argmax(1)
            middle = (low + high)[cut][np.arange(len(axis)), axis] / 2
            top, bottom = self.halves(low[cut], high[cut], axis, middle)
            low, high = (
                np.vstack([low[~cut], low[cut], bottom]),
                np.vstack([high[~cut], top, high[cut]]),
            )
            kept = ~self.excludes(low, high)
            low, high = low[kept], high[kept]
        return low, high, True

    def _candidates(self, uniform: Array, low: Array, high: Array) -> Array:
        """Points spread over the boxes. The last uniform coordinate picks the box."""
        total = self._volumes(low, high).cumsum()
        cell = total.searchsorted(uniform[:, -1] * total[-1]).clip(max=len(low) - 1)
        return self.placed(uniform[:, :-1], low[cell], high[cell])

    def _volumes(self, low: Array, high: Array) -> Array:
        """Each box's share of the cube, counting levels along a discrete input."""
        rank, extra = self.inputs.rank, self.inputs.discrete
        return ((rank(high) - rank(low) + extra) / (rank(np.ones(len(extra))) + extra)).prod(1)
