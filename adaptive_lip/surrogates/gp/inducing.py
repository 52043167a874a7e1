"""The sparse posterior mean of a Gaussian process, on as few inducing points as fit the samples."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ...arrays import Array
from ...compute import host
from ..targets import Targets
from .kernel_sum import KernelSum, exponents, kernel_around, kernels

_FIRST = 32  # inducing points: fewer would save no time worth having
# Slopes need more digits than values. So a fit that is within its tolerance goes on while that
# helps, up to so many points, or down to this share of the tolerance.
_CHEAP, _FINEST = 72, 0.01
_ROWS = 3000  # that the regression starts on; rows that it then misses are added
_MODERATE = 800  # inducing points beyond which a fit with no tolerance adds no local kernels
_ALLOWANCE = 1e-12  # about what a band allows for rounding, for each unit of weight
# The most that it may add up to, as a share of (the samples' spacing / the shortest length scale)².
# A corridor's width is seldom under that square, so a bound does not notice it.
_UNNOTICED = 0.05
_SHORT = 0.25  # a shorter length scale counts as this, since it may stem from one steep place
_FAR = 50.0  # ‖z‖² from which a kernel's rounding grows in proportion to that
# Where the likelihood found no noise, a fit this near, in half-spreads, has no kink to attend to.
_SMOOTH = 1e-3
_PLANE_RIDGE = 1e-4  # the trend's ridge, as a share of the broad kernels': it is nearly free
_LOCAL_RIDGE = 0.03  # keeps neighbouring local kernels from cancelling
_BROAD_GAIN, _LOCAL_GAIN = 0.75, 0.93  # a round helps if it leaves less than this of the error
_COVERED, _FEW_INPUTS = 0.1, 3  # unexplained prior variance that is little, in so many inputs
_PATIENCE = 4  # rounds of local kernels in a row that do not help, before the fit ends
_WORST = 1000  # rows, at most, that one such round attends to
_CORRELATED = 0.1  # between neighbours' residuals, above which they are not noise


class Precision(NamedTuple):
    """How near to singular a fit may come. Smooth functions gain from weights that cancel.

    Attributes:
        noise, scale: the least noise, as a share of the kernel's variance, and the longest length
            scale, in sides of the unit cube.
        exhausted: prior variance left, under which a further point adds only rounding.
        cost: the least error that each unit of weight counts as.
    """

    noise: float
    scale: float
    exhausted: float
    cost: float


FOR_BANDS = Precision(noise=1e-10, scale=300.0, exhausted=1e-13, cost=_ALLOWANCE)


def precision_of(targets: Targets) -> Precision:
    """A tolerance must cover what bands allow for rounding. With none, the values count most.

    They round by far less, so the noise may then fall to about where Cholesky's method fails.
    """
    if targets.demanded:
        return FOR_BANDS
    noise = float(np.clip(1e-18 * len(targets) ** 2, 1e-14, 1e-12))
    return Precision(noise, scale=3e4, exhausted=1e-15, cost=_ALLOWANCE / 1024)


class Hyperparameters(NamedTuple):
    """Length scales (d,) in unit coordinates, and the noise as a share of the kernel's variance."""

    scales: Array
    noise: float


class Pivots:
    """Points in the order that pivoted Cholesky takes them: most unexplained variance first."""

    def __init__(self, v: Tensor, exhausted: float) -> None:
        self.exhausted = exhausted
        self.v, self.unexplained = v, torch.ones_like(v[:, 0])
        self.factor, self.taken = v.new_zeros(0, len(v)), list[int]()

    def grow(self, count: int) -> bool:
        """Take points up to `count` in all. Whether there were any more to take."""
        before = len(self.taken)
        factor = torch.cat([self.factor, self.v.new_zeros(max(count - before, 0), len(self.v))])
        for k in range(before, count):
            variance, i = self.unexplained.max(0)
            if variance < self.exhausted:
                break
            column = kernel_around(self.v, self.v[i])
            factor[k] = column.addmv_(factor[:k].T, factor[:k, i], alpha=-1) / variance.sqrt()
            self.unexplained -= factor[k] ** 2
            self.taken.append(int(i))
        self.factor = factor[: len(self.taken)]
        return len(self.taken) > before


class Regression:
    """Weighted ridge regression on a plane, broad kernels and local ones, grown in place.

    The broad kernels are whitened by their prior, which makes the solution the usual sparse
    posterior mean and keeps the normal equations well conditioned.
    """

    def __init__(self, targets: Targets, hyper: Hyperparameters, pivots: Pivots, rows: Tensor):
        self.targets, self.scales = targets, targets.compute.tensor(hyper.scales)
        self.z = pivots.v[pivots.taken]
        self.widths, self.whitener = torch.ones_like(self.z[:, 0]), pivots.factor[:, pivots.taken]
        self.whitener, (self.broad, d) = self.whitener.triu(), self.z.shape
        # With a handful of samples a free plane would swing wildly between them.
        share = _PLANE_RIDGE if len(rows) > 2 * d else 1.0
        plane = self.scales.new_full((d + 1,), hyper.noise * share)
        plane[1:] /= self.scales**2
        self.ridge = torch.cat([plane, hyper.noise * self.widths])
        # Bands must allow for rounding in proportion to the weights, so that counts as error too.
        inverse = torch.linalg.solve_triangular(self.whitener, torch.diag(self.widths), upper=True)
        self.rounding_penalty = (len(rows) * self.broad) * (inverse.T @ inverse)
        self.cost = precision_of(targets).cost
        self.rows, self.design = rows, self._features(rows)
        self.importance = torch.ones_like(self.design[:, :1])
        self.gram = self.design.T @ self.design

    def emphasise(self, rows: Tensor, importance: Tensor) -> None:
        """Count these rows again, or for the first time, each `importance` (b,) times."""
        design, importance = self._features(rows), importance[:, None]
        self.gram.addmm_(design.T, design * importance)
        slots = torch.full((len(self.targets),), -1, device=rows.device)
        slots[self.rows] = torch.arange(len(self.rows), device=rows.device)
        new = slots[rows] < 0
        self.importance[slots[rows][~new]] += importance[~new]
        if new.any():
            self.rows = torch.cat([self.rows, rows[new]])
            self.design = torch.cat([self.design, design[new]])
            self.importance = torch.cat([self.importance, importance[new]])

    def add_local(self, z: Tensor, widths: Tensor) -> None:
        columns = kernels(self.scaled(self.rows), exponents(z, widths))
        self.design = torch.cat([self.design, columns], 1)
        cross = self.design.T @ (columns * self.importance)
        self.gram = torch.cat([torch.cat([self.gram, cross[: -len(z)]], 1), cross.T])
        self.ridge = torch.cat([self.ridge, torch.full_like(widths, _LOCAL_RIDGE)])
        self.z, self.widths = torch.cat([self.z, z]), torch.cat([self.widths, widths])

    def solve(self) -> KernelSum:
        targets, d = self.targets, len(self.scales)
        moments = self.design.T @ (targets.y[self.rows] * self.importance)
        block, spacing = slice(d + 1, d + 1 + self.broad), len(targets) ** (-1 / d)
        most = _UNNOTICED * (spacing / self.scales.min().clamp(_SHORT, 1)) ** 2
        most = most / (self.z.square().sum(1).max() / _FAR).clamp(min=1)
        while True:
            matrix = self.gram + torch.diag(self.ridge + 1e-13 * self.gram.diagonal())
            matrix[block, block] += self.cost**2 * self.rounding_penalty
            solution = torch.cholesky_solve(moments, torch.linalg.cholesky(matrix))
            broad = torch.linalg.solve_triangular(self.whitener, solution[block], upper=True)
            if self.cost >= _ALLOWANCE or _ALLOWANCE * broad.abs().sum(0).max() <= most:
                break
            self.cost *= 4
        solution, broad = solution * targets.scale, broad * targets.scale
        level, tilt, local = solution[:1], solution[1 : block.start], solution[block.stop :]
        return KernelSum(
            scales=self.scales,
            z=self.z,
            widths=self.widths,
            weights=torch.cat([broad, local]),
            tilt=tilt,
            offset=targets.offset + level[0],
        )

    def scaled(self, rows: Tensor) -> Tensor:
        return (self.targets.u[rows] - 0.5) / self.scales

    def _features(self, rows: Tensor) -> Tensor:
        v = self.scaled(rows)
        columns = kernels(v, exponents(self.z, self.widths))
        broad, local = columns[:, : self.broad], columns[:, self.broad :]
        broad = torch.linalg.solve_triangular(self.whitener, broad, upper=True, left=False)
        return torch.cat([torch.ones_like(v[:, :1]), v, broad, local], 1)


def posterior_mean(targets: Targets, hyper: Hyperparameters, most: int) -> KernelSum:
    """Broad kernels for as long as they pay; then local ones at the samples still missed."""
    rows = targets.rows(_ROWS)
    v = (targets.u[rows] - 0.5) / targets.compute.tensor(hyper.scales)
    pivots = Pivots(v, precision_of(targets).exhausted)
    # Broad kernels that stop helping are given up once little prior variance is unexplained. In
    # many inputs they help slowly, and local ones less, so there it must be under the noise.
    covered = _COVERED if len(hyper.scales) <= _FEW_INPUTS else min(_COVERED, hyper.noise)
    count, error = min(_FIRST, most), torch.inf
    passed: KernelSum | None = None  # the last fit within the tolerance
    while pivots.grow(count):
        if 4 * count > len(rows):
            rows = torch.cat([rows, targets.rows(4 * count - len(rows))]).unique()
        regression = Regression(targets, hyper, pivots, rows)
        function = regression.solve()
        residual = targets.residual(function)
        excess = targets.excess(residual)
        previous, error = error, float(excess.square().mean().sqrt())
        if passed is not None and (excess.max() > 1 or error > _BROAD_GAIN * previous):
            break
        if excess.max() <= 1:
            passed = function
            if count >= _CHEAP or excess.max() < _FINEST or not targets.demanded:
                break
        elif error > _BROAD_GAIN * previous and pivots.unexplained.max() < covered:
            break
        count = min(count * 3 // 2, max(most * 3 // 4, count))
    if passed is not None:
        return passed
    tree = KDTree(host((targets.u - 0.5) / regression.scales), balanced_tree=False)
    if not targets.demanded:
        smooth = hyper.noise < FOR_BANDS.noise and residual.abs().max() < _SMOOTH
        if smooth or _is_noise(residual, tree):
            return function
        most = min(most, _MODERATE, len(function.z) + len(targets) // 8)
    return _with_local_kernels(regression, function, excess, tree, most)


def _is_noise(residual: Tensor, samples: KDTree) -> bool:
    """Whether residuals look like noise: a sample's says little of its nearest neighbour's."""
    rows = np.arange(0, samples.n, samples.n // 5000 + 1)
    nearest = samples.query(samples.data[rows], [min(2, samples.n)])[1][:, 0]
    mine = residual[rows]
    return bool((mine * residual[nearest]).sum() < _CORRELATED * mine.square().sum())


def _with_local_kernels(
    regression: Regression, best: KernelSum, excess: Tensor, tree: KDTree, most: int
) -> KernelSum:
    """The fit with more weight on its worst rows, and narrower kernels around them."""
    targets, least, idle = regression.targets, float(excess.max()), 0
    while least > 1 and idle < _PATIENCE and (targets.demanded or len(regression.z) < most):
        worst, rows = excess.topk(min(len(excess), _WORST))
        missed = worst > max(0.8, 0.5 * float(worst[0]))
        rows, worst = rows[missed], worst[missed]
        room = min(most - len(regression.z), max(16, len(regression.z) // 6))
        # Kernels stay wider than the samples' spacing, unless nothing else will reach them.
        z, widths = _place_kernels(regression, rows, tree, room, 0.6 * 0.7**idle)
        if len(z):
            regression.add_local(z, widths)
        regression.emphasise(rows, 2 * worst / worst[0])
        function = regression.solve()
        excess = targets.excess(targets.residual(function))
        idle = 0 if excess.max() < _LOCAL_GAIN * least else idle + 1
        if excess.max() < least:
            best, least = function, float(excess.max())
    return best


def _place_kernels(
    regression: Regression, rows: Tensor, samples: KDTree, room: int, narrowest: float
) -> tuple[Tensor, Tensor]:
    """Centres and widths for up to `room` of these rows, taken in order and kept apart.

    A kernel is as wide as the gap to the nearest centre, and at least `narrowest` sample spacings.
    """
    v = regression.scaled(rows)
    distances = torch.cdist(v, regression.z)
    spacing = v.new_tensor(samples.query(host(v), [min(3, samples.n)])[0][:, 0])
    widths = torch.maximum(distances.amin(1), narrowest * spacing).clamp(1e-4, 0.7)[:, None]
    # A row is skipped if a kernel about as narrow already stands almost on it.
    twins = (distances < 0.1 * widths) & (regression.widths < 1.3 * widths)
    crowds, free = host(torch.cdist(v, v) < widths), host(~twins.any(1))
    chosen: list[int] = []
    for i in range(len(v)):
        if free[i] and len(chosen) < room:
            chosen.append(i)
            free &= ~crowds[i]
    return v[chosen], widths[chosen, 0]
