"""A Lipschitz constant inferred from samples. No bound that rests on one is certified."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..arrays import Array, count, non_negative
from ..assumptions.arguments import scaled_sides
from ..assumptions.first_order.lipschitz import Lipschitz
from ..assumptions.regional import Raster
from ..compute import Compute, host
from ..domain import Domain
from ..errors import InputError, nearest_name
from ..geometry.neighbors import Neighbors, neighbors
from ..samples import Samples
from ..surrogates.gp.kernel_sum import gram

METHODS = ("neighbors", "gp")
_NEIGHBORS, _CONFIDENCE = 10, 0.99  # the defaults of k and confidence
_ALL_PAIRS = 100_000  # samples, up to which far pairs can raise the estimate
_GROUPS = 16  # of outputs, each raised by its own factor
_CELLS = 2**16  # in a local estimate, at most
_GP_ROWS = 400  # samples that the Gaussian process is fitted to, at a cost of their cube
_THIRD = 1.3802  # the largest third derivative of exp(−t²/2), at t = √(3 − √6)


def estimate_lipschitz(
    X: Any,
    y: Any,
    *,
    method: str = "neighbors",
    k: int | None = None,
    local: bool = False,
    confidence: float | None = None,
    margin: float = 1.0,
    domain: Any = None,
    norm: Any = 2,
    scale: Any = None,
    noise: Any = 0.0,
    device: Any = "auto",
) -> Lipschitz:
    """A `Lipschitz` marked as estimated, with a constant for each output.

    Args:
        method: "neighbors" takes the steepest slope from any sample to its k nearest, which can
            only understate the true constant. "gp" takes the constant that a sample path of a
            fitted Gaussian process stays under with probability `confidence`, which is very loose.
        k: 10 by default.
        local: for "neighbors", a constant that varies from place to place. Outputs share it.
        confidence: 0.99 by default.
        margin: a factor of at least 1 on the result.
        domain: by default, the samples' bounding box. Give it if an axis is a `Log` one.
        norm, scale: as for `Lipschitz`.
        noise: a hard limit on |y − f|, which is taken off every rise.
    """
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}. {nearest_name(method, METHODS)}")
    if (k is not None or local) if method == "gp" else confidence is not None:
        raise InputError("k and local are options of method='neighbors', and confidence of 'gp'.")
    k = count(_NEIGHBORS if k is None else k, "k")
    chance = non_negative(_CONFIDENCE if confidence is None else confidence, "confidence")
    if chance.ndim or not 0 < chance < 1:
        raise InputError(f"confidence must be one number between 0 and 1; got {confidence!r}.")
    if np.ndim(margin) or non_negative(margin, "margin") < 1:
        raise InputError(f"margin must be one number of at least 1; got {margin!r}.")
    samples = Samples.of(X, y, Domain.around(X) if domain is None else Domain(domain), noise)
    if not len(samples) or not np.ptp(samples.u, axis=0).any():
        raise InputError("A slope needs samples at two different points inside the domain.")

    estimate = _Estimate(samples, Lipschitz(1, norm=norm, scale=scale), Compute.of(device))
    slopes = estimate.slopes(k)
    constants = estimate.unrefuted(slopes.max(0))
    if method == "gp":
        constants = np.maximum(constants, estimate.probable(float(chance)))
    if local:
        raster = estimate.regional(slopes.max(1), k, constants.max())
        return estimate.stated(K=LocalSlopes(raster, margin))
    if not samples.shape:
        return estimate.stated(K=margin * constants[0])
    return estimate.stated(per_output=margin * constants.reshape(samples.shape))


@dataclass(frozen=True, repr=False)
class LocalSlopes:
    """A regional constant for any domain. Outside its table it goes on as at the table's edge."""

    raster: Raster
    margin: float

    def __call__(self, low: Array, high: Array) -> Array:
        own = self.raster.domain
        corners = (own.to_unit(np.clip(end, own.low, own.high)) for end in (low, high))
        return self.margin * self.raster.over(*corners)

    def __repr__(self) -> str:
        return repr(self.raster)


class _Estimate:
    """Samples, in the coordinates and the norm of a `Lipschitz` whose constant is to be found."""

    def __init__(self, samples: Samples, form: Lipschitz, compute: Compute) -> None:
        self.samples, self.form, self.compute = samples, form, compute
        self.sides = scaled_sides(form.scale, samples.domain)
        self.search: Neighbors = neighbors(samples.u * self.sides, compute)

    def stated(self, **constant: Any) -> Lipschitz:
        return Lipschitz(**constant, norm=self.form.norm, scale=self.form.scale, estimated=True)

    def slopes(self, k: int) -> Array:
        """Shape (n, m): the steepest slope from each sample to its k nearest."""
        samples, tensor = self.samples, self.compute.tensor
        points, y, noise = tensor(samples.u * self.sides), tensor(samples.y), tensor(samples.noise)
        (n, d), m, found = points.shape, y.shape[1], []
        # Joining the least and the greatest value too keeps repeated points from giving 0.
        extremes = torch.stack([y.argmin(0), y.argmax(0)])
        across = (points[extremes[1]] - points[extremes[0]]).norm(self.form.norm, dim=-1)
        least = torch.where(across > 0, (y.amax(0) - y.amin(0) - 2 * noise) / across, 0.0)
        for part in self.compute.chunks(n, 3 * min(k + 1, n) * (d + m)):
            near = self.search.nearest(points[part], k + 1)
            gaps = (points[near] - points[part, None]).norm(self.form.norm, dim=-1, keepdim=True)
            rises = ((y[near] - y[part, None]).abs() - 2 * noise).clamp(min=0)
            if (clash := (gaps == 0) & (rises > 0)).any():
                i, j, output = clash.nonzero()[0].tolist()
                raise InputError(
                    f"No slope joins {samples.describe(part.start + i, output)} and "
                    f"{samples.describe(int(near[i, j]), output)}. Give noise, a limit on |y − f|."
                )
            found.append(torch.where(gaps > 0, rises / gaps, 0.0).amax(1))
        slopes, outputs = torch.cat(found), torch.arange(m, device=y.device)
        slopes[extremes[1], outputs] = torch.maximum(slopes[extremes[1], outputs], least)
        return host(slopes)

    def unrefuted(self, constants: Array) -> Array:
        """Constants (m,), raised if a far pair is steeper, as it would refute them."""
        samples, constants = self.samples, constants.copy()
        for group in np.array_split(np.arange(len(constants)), min(len(constants), _GROUPS)):
            y, noise = samples.y[:, group], samples.noise[group]
            some = replace(samples, y=y, noise=noise, shape=group.shape)
            constants[group] *= self._stretch(some, per_output=constants[group])
        return constants

    def regional(self, slopes: Array, k: int, most: float) -> Raster:
        """In each cell of a table, the steepest of the slopes (n,) in it and nearest to it."""
        samples, d = self.samples, self.samples.domain.d
        side = max(1, int(min(2 * len(samples), _CELLS) ** (1 / d)))
        centres = (np.indices((side,) * d).reshape(d, -1).T + 0.5) / side * self.sides
        steep = self.compute.tensor(slopes)
        values = self.compute.map(lambda at: steep[self.search.nearest(at, k)].amax(1), centres, k)
        values = values.reshape((side,) * d).clip(min=1e-3 * most)
        np.maximum.at(values, tuple((samples.u * side).astype(int).clip(max=side - 1).T), slopes)
        edges = [np.linspace(0, 1, side + 1)] * d
        stretch = self._stretch(samples, K=Raster(samples.domain, edges, values))
        return Raster(samples.domain, edges, np.minimum(values * stretch, most))

    def probable(self, confidence: float) -> Array:
        """Shape (m,): the bound of Lederer, Umlauft and Hirche (2019), for an RBF kernel.

        ∂f/∂u_j is a process of deviation s_j = σ/ℓ_j whose kernel has a slope of at most
        L_j = 1.38·s_j²/min ℓ. On a box of diameter r, with probability 1 − δ, every |∂f/∂u_j| is
        under √(2·ln(2d/δ))·s_j + 12·√(6d)·max(s_j, √(r·L_j)).
        """
        from ..surrogates.gp.likelihood import most_likely  # gpytorch is slow to import

        samples, (n, d), tensor = self.samples, self.samples.u.shape, self.compute.tensor
        rows = np.random.default_rng(0).choice(n, min(n, _GP_ROWS), replace=False)
        u, y = samples.u[rows], samples.y[rows] - samples.y[rows].mean(0)
        if not y.any():
            return np.zeros(y.shape[1])
        hyper = most_likely(tensor(u), tensor(y / np.maximum(np.abs(y).max(0), 1e-300)), None)
        kernel = host(gram(tensor((u - 0.5) / hyper.scales))) + hyper.noise * np.eye(len(u))
        sigma = np.sqrt((y * np.linalg.solve(kernel, y)).mean(0))
        tail = np.sqrt(2 * np.log(2 * d * y.shape[1] / (1 - confidence)))
        chaining = 12 * np.sqrt(6 * d * max(1, np.sqrt(d) * _THIRD / hyper.scales.min()))
        dual = {1: np.inf, 2: 2, np.inf: 1}[self.form.norm]
        return sigma * (tail + chaining) * np.linalg.norm(1 / (hyper.scales * self.sides), dual)

    def _stretch(self, samples: Samples, **constant: Any) -> float:
        """The factor, from 1 up, that a constant needs to hold between every pair of samples."""
        if len(samples) > _ALL_PAIRS:
            return 1.0
        utilization = self.stated(**constant).corridor(samples, self.compute).utilization() or 0.0
        return utilization * (1 + 1e-9) if 1 < utilization < np.inf else 1.0
