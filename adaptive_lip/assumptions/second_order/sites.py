"""The samples under a curvature bound: which to weigh near a point, and what weights prove."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import qr
from scipy.spatial import KDTree
from torch import Tensor

from ...arrays import ROUNDING, Array, Index
from ...compute import Compute, host
from ...geometry.threads import in_threads
from ...samples import Samples
from ..rounding import rise_over
from .corners import times
from .limits import Limits
from .simplex import bounding_weights

OWN_WEIGHTS = 8  # outputs, at most, that get a program each; a larger field shares its weights
_FLAT = 1e-10  # samples this near a plane, in unit coordinates, do not span the domain
LARGEST_MISS = 2.0**-36  # weights that miss their equalities by more prove nothing
_LARGEST_DRIFT = 2.0**-48  # the same under an infinite limit, where no slope pays for a miss
_ROUNDS = 12  # times, at most, that a point's candidates are added to, plus one for each input
# An infinite regional limit enters the programs as so many times the largest finite one, so that
# they avoid its cells and still have a solution.
_KINK_COST = 1e3
# The cost of negative weights under regional limits, where extrapolating from a finely sampled
# region looks cheaper than it is.
_REGIONAL_PENALTY = 100.0


class Sum(NamedTuple):
    """Σλ·f(site) is within `spread` of `value`, and f's curvature adds `least` to `most` to it."""

    value: Tensor
    spread: Tensor
    least: Tensor
    most: Tensor

    def ends(self) -> tuple[Tensor, Tensor]:
        """An interval for the same sum over f's tangent plane."""
        low, high = self.value - self.spread - self.most, self.value + self.spread - self.least
        return low.nan_to_num(-np.inf, -np.inf, -np.inf), high.nan_to_num(np.inf, np.inf, np.inf)


class Sites:
    """The distinct sampled places, of which there is at least one.

    Attributes:
        u, z: shape (n, d); in unit and in scaled coordinates.
        first, site_of: a sample at each site, and the site of each sample.
        y, radius: shape (n, m); f is within the radius of y, rounding included. A large field's
            are never built: `total` reads a few of its rows from the samples.
        own: how many outputs have weights of their own; with none, the values do not affect them.
        sizes: shape (d + 1, m); at least |f| and each |∂f/∂u_j|, if the sites span the domain.
    """

    def __init__(self, samples: Samples, compute: Compute, limits: Limits, sides: Array) -> None:
        self.compute, self.limits, self.sides, self.noise = compute, limits, sides, samples.noise
        self.u, self.first, site_of = np.unique(
            samples.u, axis=0, return_index=True, return_inverse=True
        )
        self.site_of = site_of.ravel()  # NumPy 2.0.0 gives a column
        self.z = self.u * sides
        self._values, self._rows, excess = samples.y, self.first, np.zeros((1, 1))
        if len(self.u) < len(samples):
            least, most = samples.y[self.first], samples.y[self.first]
            np.minimum.at(least, self.site_of, samples.y)
            np.maximum.at(most, self.site_of, samples.y)
            self._values, excess = (least + most) / 2, (most - least) / 2
            self._rows = np.arange(len(self.u))
        self.sizes, self.spans = self._sizes()
        if not (limits.finite and self.spans):  # f may be far steeper than one simplex shows
            self.sizes[1:] += rise_over(ROUNDING, samples) / ROUNDING
        self.allowance = ROUNDING * self.sizes.sum(0)
        radius = np.maximum(samples.noise - excess, 0) + self.allowance
        d, self.m = len(sides), samples.y.shape[1]
        self._radius = np.broadcast_to(radius, self._values.shape)
        self.own = self.m if self.m <= OWN_WEIGHTS else 0
        with np.errstate(divide="ignore", invalid="ignore"):
            self.noise_cost = float(np.median(np.nan_to_num(2 * self.noise / limits.largest)))
        self.pool_size = min(4 * d + 2 ** min(d, 5), len(self.u))
        self._tensors = compute.tensor(self.u), compute.tensor(self.sizes)

    @cached_property
    def y(self) -> Array:
        return self._values[self._rows]

    @cached_property
    def radius(self) -> Array:
        return np.array(self._radius, order="C")

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.z)

    def point_limits(self, u: Array) -> Array:
        """The limits at points as the programs take them: shape (b or 1, 2, m)."""
        ends = np.empty((len(u) if self.limits.rasters else 1, 2, self.m))
        ends[:, 0], ends[:, 1] = self.limits.over(u, u)
        if self.limits.rasters and self.limits.bounded:
            ends = ends.clip(-_KINK_COST * self.limits.largest, _KINK_COST * self.limits.largest)
        return ends

    @cached_property
    def site_limits(self) -> Array:
        return self.point_limits(self.u)

    def weights(self, u: Array, *, shared: bool = False) -> tuple[Index, Array, Array]:
        """`bounding_weights` at points (b, d), from candidates that no other site would improve."""
        (b, d), own = u.shape, 0 if shared else self.own
        index = np.empty((2 if own else 1, b, d + 1, max(own, 1)), np.intp)
        weights, balls = np.empty(index.shape), np.empty((b, 2, d + 1))
        y, radius = (self.y, self.radius) if own else np.empty((2, len(self.u), 0))
        z, tree, site_limits = u * self.sides, self.tree, self.site_limits
        penalty = _REGIONAL_PENALTY if self.limits.rasters else 1.0
        penalty = penalty if self.limits.bounded else np.inf
        shape = (self.z, min(self.noise_cost, float(self.sides @ self.sides)), penalty)

        def solve(part: slice) -> None:
            rows = np.arange(b)[part]
            distance, pools = tree.query(z[rows], range(1, self.pool_size + 1))
            known = distance[:, -1]
            for _ in range(_ROUNDS + d):
                index[:, rows], weights[:, rows], balls[rows] = bounding_weights(
                    z[rows], pools, *shape, y, radius, site_limits, self.point_limits(u[rows])
                )
                wanted, extra = self._better_sites(z[rows], balls[rows], pools, known)
                if not wanted.any():
                    break
                rows, known = rows[wanted], known[wanted]
                pools = np.hstack([pools[wanted], extra[wanted]])

        in_threads(solve, b, grain=512)
        return index, weights, balls

    def total(
        self,
        u: Tensor,
        index: Index,
        weights: Tensor,
        wanted: Tensor,
        outputs: Index | None = None,
    ) -> Sum:
        """Taylor's formula about points u (b, d), summed over sites with any weights at all.

        With δ = site − u, Σλ·f(site) = f·Σλ + ∇f·Σλδ + Σλθ‖δ‖²/2 for some θ within the limits.
        `wanted` (d + 1,) is what (Σλ, Σλδ) should be, and the spread pays for the difference.
        `index` and `weights` have shape (b, k, q), with q = 1 if all outputs share them.
        `outputs` (b, q) names the output of each column, if they are not all of them in order.
        """
        (sites, sizes), tensor = self._tensors, self.compute.tensor
        chosen = torch.as_tensor(index, device=u.device)
        steps, size = sites[chosen] - u[:, None, None], weights.abs()
        moments = torch.cat([weights[..., None], weights[..., None] * steps], -1).sum(1)
        miss = (moments - wanted).abs()
        halves = (steps * steps) @ u.new_tensor(self.sides**2 / 2)
        ends = self._limits(u, index, outputs)
        if outputs is None and index.shape[2] == 1:
            value = weights.mT @ tensor(self._values[self._rows[index[..., 0]]])
            spread = size.mT @ tensor(self._radius[index[..., 0]])
            value, spread = value[:, 0], (spread + miss @ sizes)[:, 0]
        else:
            names = np.arange(self.m)[None] if outputs is None else outputs
            columns = torch.as_tensor(names, device=u.device)
            value = (weights * tensor(self.y[index, names[:, None]])).sum(1)
            spread = (size * tensor(self.radius[index, names[:, None]])).sum(1)
            spread = spread + (miss * sizes.T[columns]).sum(-1)
        allowed = LARGEST_MISS if self.limits.finite else _LARGEST_DRIFT
        spread = torch.where(miss.amax(-1) <= allowed * size.sum(1), spread, np.inf)
        positive, negative = weights.clamp(min=0) * halves, weights.clamp(max=0) * halves
        if not self.limits.rasters:
            positive, negative = positive.sum(1, keepdim=True), negative.sum(1, keepdim=True)
        least = (times(positive, ends[0]) + times(negative, ends[1])).sum(1)
        most = (times(positive, ends[1]) + times(negative, ends[0])).sum(1)
        return Sum(value, spread, least, most)

    def _limits(self, u: Tensor, index: Index, outputs: Index | None) -> list[Tensor]:
        """The limits between each point and its sites, broadcasting to shape (b, k, q or m)."""
        if self.limits.rasters:
            here, there = host(u)[:, None, None], self.u[index]
            ends = self.limits.over(np.minimum(here, there), np.maximum(here, there))
        else:
            ends = self.limits.over(self.u, self.u)
        pick = slice(None) if outputs is None else outputs[:, None]
        return [u.new_tensor(end[..., 0] if end.ndim > 1 else end[pick]) for end in ends]

    def _better_sites(
        self, z: Array, balls: Array, pools: Index, known: Array
    ) -> tuple[np.ndarray, Index]:
        """Which points have a ball with a new site inside, and the sites nearest to its centre.

        Every site within `known` of a point is in its pool already.
        """
        centres, radii = balls[..., :-1], balls[..., -1]
        count = min(z.shape[1] + 1, len(self.z))
        reach = np.linalg.norm(centres - z[:, None], axis=-1) + radii
        unsure = (radii > 0) & (reach > known[:, None]) & (reach < np.inf)
        unsure &= self.pool_size < len(self.z)
        extra = np.broadcast_to(pools[:, :1, None], (len(z), 2, count)).copy()
        distance, near = self.tree.query(centres[unsure], range(1, count + 1))
        extra[unsure] = near
        new = (near[:, :, None] != pools[unsure.nonzero()[0], None]).all(-1)
        unsure[unsure.copy()] = (new & (distance < (1 - 1e-12) * radii[unsure, None])).any(1)
        return unsure.any(1), extra.reshape(len(z), -1)

    def _sizes(self) -> tuple[Array, bool]:
        """Bounds on f and its gradient from one large simplex, and whether there is one.

        They only ever multiply rounding errors, so a limit that is infinite is left out.
        """
        steps = self.u - self.u[0]
        triangle, order = qr(steps.T, mode="r", pivoting=True)
        # A simplex too thin to bound f from still shows a slope, which `check` must allow for.
        heights = abs(triangle.diagonal())
        far = order[: (heights > ROUNDING).sum()]
        bend = self.limits.largest * (self.sides @ self.sides)
        y, rows = self._values, self._rows
        rises = abs(y[rows[far]] - y[rows[0]]) + 2 * self.noise + bend
        slopes = 2 * abs(np.linalg.pinv(steps[far])) @ rises  # twice, for the inverse's own error
        value = np.maximum(y.max(0), -y.min(0)) + self.noise + slopes.sum(0) + bend
        return np.vstack([value, slopes]), bool((heights > _FLAT).sum() == len(self.sides))
