"""What the runs suggest about a simulator, as an assumption that is marked estimated."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain, brief
from ..assumptions.base import Assumption, Corridor
from ..assumptions.first_order.lipschitz import Lipschitz
from ..assumptions.first_order.slopes import Slopes
from ..assumptions.second_order.axis_curvature import AxisCurvature
from ..band import Band, Boxes
from ..compute import Compute, host
from ..domain import Domain
from ..errors import InputError
from ..samples import Samples
from .allowance import Allowance
from .blend import Blend
from .kernel import ORDERS
from .parts import row_parts
from .window import Window

# The limits found on the interpolant are widened by these shares of their range and of their size.
_SLOPE_MARGIN, _CURVATURE_MARGIN = (0.25, 0.05), (0.75, 0.25)
_STEP = 0.01  # of a region's side, for finite differences


class LearntBox(NamedTuple):
    """A box of the domain, and what was learnt on it.

    Attributes:
        low, high: its corners, shape (D,), in physical units.
        error: how far f may be from the interpolant; of the output's shape.
        slopes, curvature: a (low, high) for each input's first and second derivative.
            `curvature` is None where the runs show a kink, or a bend too sharp to tell from one.
    """

    low: Array
    high: Array
    error: Array
    slopes: dict[str, list[Array]]
    curvature: dict[str, list[Array]] | None


class Learnt(Assumption):
    """In each region, f is within a learnt distance of an interpolant of the runs.

    `slopes`, `axis_curvature` and `lipschitz` give the constants that this suggests, marked
    estimated. `adopt` gives them as stated assumptions.

    Args:
        domain, blend: the states of the domain and of the interpolant.
        errors: shape (regions,) + the output's shape.
        allowance: the state of what was probed for a goal. It narrows the errors, place by place.
    """

    estimated = True

    def __init__(
        self, domain: Plain, blend: Plain, errors: Array, allowance: Plain | None = None
    ) -> None:
        self.domain, self.blend, self.errors = Domain.restore(domain), Blend(**blend), errors
        self.allowance = Allowance.restore(allowance, self.domain) if allowance else None

    def corridor(self, samples: Samples, compute: Compute) -> "Tube":
        if samples.domain != self.domain:
            raise InputError(f"This estimate was learnt on {self.domain}, and holds only there.")
        if len(samples) and samples.y.shape[1] != self.errors[0].size:
            raise InputError(f"This estimate is of {self.errors[0].size} outputs; y has others.")
        return Tube(self, samples, compute)

    def arguments(self) -> Plain:
        own = {"domain": self.domain.state(), "blend": self.blend.arrays(), "errors": self.errors}
        return own | ({"allowance": self.allowance.state()} if self.allowance else {})

    @property
    def kinked(self) -> Any:
        """Shape (regions,): where the roughest kernel fitted best."""
        return host(self.blend.orders) == ORDERS[0]

    @property
    def regions(self) -> list[LearntBox]:
        low, high = (self.domain.from_unit(host(end)) for end in (self.blend.low, self.blend.high))
        rows = zip(low, high, self.errors, *self._limits, self.kinked, strict=True)
        return [
            LearntBox(low, high, error, self._named(slopes), None if kink else self._named(bends))
            for low, high, error, slopes, bends, kink in rows
        ]

    @property
    def slopes(self) -> Slopes:
        return Slopes(self._named(_hull(self._limits[0])), estimated=True)

    @property
    def axis_curvature(self) -> AxisCurvature | None:
        """None if any region is kinked."""
        if self.kinked.any():
            return None
        return AxisCurvature(self._named(_hull(self._limits[1])), estimated=True)

    @property
    def lipschitz(self) -> Lipschitz:
        """Euclidean, in axis coordinates."""
        constants = np.linalg.norm(np.abs(self._limits[0]).max(1), axis=1).max(0)
        if constants.size == 1:
            return Lipschitz(constants.item(), estimated=True)
        return Lipschitz(per_output=constants.reshape(self.errors.shape[1:]), estimated=True)

    def adopt(self) -> list[Assumption]:
        """The slopes, and the curvature if there is one, as assumptions that you vouch for."""
        found = (self.slopes, self.axis_curvature)
        stated = [type(item)(item.limits) for item in found if item is not None]
        for item in stated:
            item.adopted = True
        return list(stated)

    def __repr__(self) -> str:
        return f"Learnt(within {brief(self.errors.max(0))} of the runs' interpolant)"

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        """Of the slopes and of the curvature in axis coordinates, each (regions, 2, d, m)."""
        blend, rng, slopes, bends = self.blend, np.random.default_rng(0), [], []
        compute, sites, d = Compute(blend.device), host(blend.sites), self.domain.d
        patches = np.split(sites, host(blend.starts[1:-1].long()))
        for (low, high), owned in zip(blend.boxes, patches, strict=True):
            step = _STEP * (high - low)
            window = Window(self.domain, low, high)
            u = window.scattered(rng)
            if self.domain.limits:  # beyond the runs, the interpolant may be far outside the region
                first, second = rng.choice(owned, (2, len(u)))
                u = first + rng.random((len(u), 1)) * (second - first)
                u = u[window.holds(u)] if window.holds(u).any() else u
            u = np.vstack([u, rng.permutation(sites[window.holds(sites)])[:100]])
            u = u.clip(step, 1 - step)
            moves = np.vstack([np.zeros(d), np.diag(step), -np.diag(step)])
            length, m = (step * self.domain.span)[:, None], self.errors[0].size
            low, high = np.full((2, d, m), np.inf), np.full((2, d, m), -np.inf)
            for rows in row_parts(len(u), len(moves) * m):
                points = (u[rows] + moves[:, None]).reshape(-1, d)
                values = compute.map(blend, points, blend.forward_footprint)
                here, up, down = np.split(values.reshape(len(moves), -1, m), [1, d + 1])
                rises = np.concatenate([up - here, here - down], axis=1)
                for k, each in enumerate([rises, up + down - 2 * here]):
                    low[k], high[k] = (
                        np.minimum(low[k], each.min(1)),
                        np.maximum(high[k], each.max(1)),
                    )
            slopes.append(_widened(low[0], high[0], *_SLOPE_MARGIN) / length)
            bends.append(_widened(low[1], high[1], *_CURVATURE_MARGIN) / length**2)
        return np.array(slopes), np.array(bends)

    def _named(self, limits: Array) -> dict[str, list[Array]]:
        shaped = limits.swapaxes(0, 1).reshape(-1, 2, *self.errors.shape[1:])
        return dict(zip(self.domain.free_names, map(list, shaped), strict=True))


class Tube(Corridor):
    """The interpolant ± an error, which passes smoothly from one region's value to the next's."""

    exact, closes, yields = True, False, True

    def __init__(self, learnt: Learnt, samples: Samples, compute: Compute) -> None:
        super().__init__(samples, compute)
        self.blend, self.probed = learnt.blend.on(compute.device), learnt.allowance
        self.errors = compute.tensor(learnt.errors.reshape(len(learnt.errors), -1))

    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        centre = self.blend(u)
        above = below = self._error(self.blend.shares(u))
        if self.probed:
            above, below = self.compute.tensor(self.probed.widths(host(centre))).minimum(above)
        return centre - below, centre + above

    def _error(self, shares: Tensor) -> Tensor:
        """An infinite error times a share of 0 is NaN, which `fmin` passes over."""
        return torch.fmin(shares @ self.errors, self.errors.amax(0))

    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        band = self.blend.band(boxes)
        error = self._error(self.blend.share_range(boxes)[1]) * (1 + ROUNDING)
        band = Band(band.low - error, band.high + error, band.slope)
        return band if slope is None else band.tilted(slope, boxes)

    def check(self) -> None:
        samples, worst = self.samples, (0.0, 0, 0)
        for rows in row_parts(len(samples), self.m):
            (low, high), y = self.interval(samples.u[rows]), samples.y[rows]
            excess = np.maximum(low - y, y - high) - samples.noise
            if (excess > worst[0]).any():
                i, output = map(int, np.unravel_index(excess.argmax(), excess.shape))
                worst = excess[i, output], rows.start + i, output
        if worst[0] > 0:
            raise self.refuted(
                f"The samples refute the learnt estimate: {samples.describe(*worst[1:])} lies "
                f"{worst[0]:.3g} outside it. Pass assume=None to learn from these samples.",
                [worst[1]],
            )

    @property
    def footprint(self) -> int:
        return self.blend.footprint


def _widened(low: Array, high: Array, of_range: float, of_size: float) -> Array:
    margin = of_range * (high - low) + of_size * np.maximum(-low, high)
    return np.array([low - margin, high + margin])


def _hull(limits: Array) -> Array:
    return np.array([limits[:, 0].min(0), limits[:, 1].max(0)])
