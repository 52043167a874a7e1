"""A result as a `torch.nn.Module`, in plain tensor operations that any exporter can follow."""

from collections.abc import Iterable
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from ..arrays import Array, Shape
from ..assumptions.first_order.cones import Cones
from ..assumptions.range import Slab
from ..domain import Domain
from ..errors import InputError
from ..estimation.patchwork import Blend
from ..surrogates.frozen import Derived, Frozen
from ..surrogates.guard import guarded

_CHUNK = 1e6  # floats of working memory for the rows that are evaluated together


class Portable(torch.nn.Module):
    """Physical inputs (n, D) to outputs (n,) + the output's shape, in float64.

    It holds copies of all that it needs. Outside the domain it goes on, with no bound.

    Attributes:
        bound: max |f − module| over the domain; the largest of `bounds`, of the output's shape.
        kind, premise: "certified" or "estimated", and what that rests on.
        domain: the inputs' names and ranges.
        guarded: whether the guard is included.
        met: whether `bounds` are within `target`.
        notes: what differs from the result that it came from, and whether it misses the target.
    """

    bound: float
    bounds: Array
    kind: str
    premise: str
    target: Array
    met: bool
    notes: tuple[str, ...]
    free: Tensor
    low: Tensor
    span: Tensor
    logarithmic: Tensor
    base: Tensor
    epsilon: Tensor
    limits: Tensor
    kept: Tensor

    def __init__(
        self,
        domain: Domain,
        shape: Shape,
        function: Frozen | None,
        corridors: Iterable[Cones | Slab] = (),
        epsilon: Array | None = None,
        kept: Array | None = None,
    ) -> None:
        """`kept` (2, m) is the stated range that the outputs are clamped to, if there is one."""
        super().__init__()
        self.domain, self.shape, self.guarded = deepcopy(domain), shape, epsilon is not None
        self.function = function and _traceable(deepcopy(function).cpu())
        corridors = list(corridors)
        searches = [_Cones(c) for c in corridors if isinstance(c, Cones)]
        self.cones = torch.nn.ModuleList(searches)
        slabs = [(c.low, c.high) for c in corridors if isinstance(c, Slab)]
        lows, highs = zip(*slabs, strict=True) if slabs else ([[-np.inf]], [[np.inf]])
        low, log = domain.low[domain.free], domain.log[domain.free]
        _keep(self, free=np.flatnonzero(domain.free), low=low, span=domain.span, logarithmic=log)
        _keep(self, base=np.where(log, low, np.inf), limits=[np.max(lows, 0), np.min(highs, 0)])
        _keep(self, epsilon=[] if epsilon is None else epsilon, kept=[] if kept is None else kept)
        self.clamps = kept is not None
        # torch chunks the search for itself; a traced graph is given `rows` at a time instead.
        self.batch = _rows(getattr(function, "forward_footprint", 0) + 32 * int(np.prod(shape)))
        self.rows: int = min([self.batch, *(cones.rows for cones in searches)])

    def forward(self, X: Tensor) -> Tensor:
        if X.ndim != 2 or X.shape[1] != len(self.domain.names):
            raise InputError(f"X must have shape (n, {len(self.domain.names)}); got {X.shape}.")
        chunks = [X] if _traced(X) else X.split(self.batch)
        return torch.cat([self.flat(chunk.double()) for chunk in chunks]).reshape(-1, *self.shape)

    def flat(self, X: Tensor) -> Tensor:
        """`forward` on one chunk, with shape (b, m)."""
        x = X.index_select(1, self.free)
        step = x - self.low
        if self.domain.log.any():
            step = torch.where(
                self.logarithmic, (step / self.base).log1p() / np.log(10).item(), step
            )
        u = step / self.span
        value: Any = None if self.function is None else self.function(u)
        if self.guarded:
            low, high = (torch.zeros_like(u[:, :1]) + limit for limit in self.limits)
            for cones in self.cones:
                below, above = cones(u, x)
                low, high = torch.maximum(low, below), torch.minimum(high, above)
            value = guarded(value, low, high, self.epsilon)
        return value.clamp(*self.kept) if self.clamps else value

    def extra_repr(self) -> str:
        return f"{self.domain}, {self.kind} error ≤ {self.bound:.9g}"


class _Cones(torch.nn.Module):
    """`Cones.at` by trying every sample. As there, the lower side is the upper side of −f."""

    sites: Tensor  # (d, n), in unit coordinates
    places: Tensor  # (d, n), in physical units
    heights: Tensor  # (2m, n)
    starts: Tensor
    factor: Tensor
    trend: Tensor
    slack: Tensor
    rates: Tensor  # (2, d, 2m or 1, 1): of rise ahead of a sample and behind it; 0 for infinity
    walls: Tensor  # as `rates`: infinite where they are, and otherwise 0

    def __init__(self, cones: Cones) -> None:
        super().__init__()
        samples, (n, m) = cones.samples, cones.level.shape
        up, down = (np.broadcast_to(rate, (m, samples.domain.d)) for rate in (cones.up, cones.down))
        rates = np.array([np.vstack([up, down]).T, np.vstack([down, up]).T])[..., None]
        rates = rates[:, :, :1] if (rates == rates[:, :, :1]).all() else rates
        self.norm, self.outputs, self.bounded = cones.norm, m, cones.bounded
        self.rows = _rows(8 * m * n)
        _keep(self, sites=samples.u.T, places=samples.X[:, samples.domain.free].T)
        _keep(self, heights=np.hstack([cones.level, -cones.level]).T, starts=n * np.arange(2 * m))
        _keep(self, factor=np.tile(cones.factor, 2)[:, None], trend=cones.trend.T)
        _keep(self, slack=samples.noise + cones.allowance, rates=np.nan_to_num(rates, posinf=0))
        _keep(self, walls=np.where(np.isinf(rates), np.inf, 0))

    def forward(self, u: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        index = self._lowest(u.detach(), x.detach())
        sites, places = ([row.take(index)[:, :, None] for row in rows] for rows in self._points)
        heights = self.heights.take(index + self.starts)[:, :, None]
        top, trend = self._tops(u, x, sites, places, heights)[:, :, 0], u @ self.trend
        upper, lower = top[:, : self.outputs], top[:, self.outputs :]
        return trend - lower - self.slack, trend + upper + self.slack

    def _lowest(self, u: Tensor, x: Tensor) -> Tensor:
        """Shape (b, 2m): the samples with the lowest cones. No gradient is kept of the others."""
        every = self.sites, self.places, self.heights
        if _traced(u):
            return self._tops(u, x, *every).argmin(2)
        index = u.new_empty(len(u), len(self.heights), dtype=torch.long)
        for into, *points in zip(*(rows.split(self.rows) for rows in (index, u, x)), strict=True):
            into.copy_(self._tops(points[0], points[1], *every).argmin(2))
        return index

    @property
    def _points(self) -> tuple[Tensor, Any]:
        return self.sites, () if self.bounded else self.places

    def _tops(self, u: Tensor, x: Tensor, sites: Any, places: Any, heights: Tensor) -> Tensor:
        """Shape (b, 2m, k): the heights of k cones at each point."""
        terms = (self._term(u, x, sites, places, j) for j in range(len(sites)))
        if self.norm == 2:  # the floor keeps the gradient at a sample finite
            reach = reduce(torch.add, (term * term for term in terms)).clamp(min=1e-300).sqrt()
        else:
            reach = reduce(torch.add if self.norm == 1 else torch.maximum, terms)
        return heights + self.factor * reach

    def _term(self, u: Tensor, x: Tensor, sites: Any, places: Any, j: int) -> Tensor:
        step, (up, down) = u[:, j, None, None] - sites[j], self.rates[:, j]
        if self.bounded:
            return up * (step if self.norm == 2 else step.abs())
        # An infinite limit makes the side of a sample matter, so it is not left to rounding.
        here, (ahead, behind) = x[:, j, None, None], self.walls[:, j]
        walls = torch.where(here > places[j], ahead, torch.where(here < places[j], behind, 0.0))
        return torch.maximum(up * step, -down * step) + walls


class _EveryPatch(Blend):
    """A `Blend` that skips no patch, so that the work does not depend on the points."""

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        self.forward_footprint += len(self.sites)

    def forward(self, u: Tensor) -> Tensor:
        shares, patches = self.shares(u), range(len(self.offsets))
        parts = (shares[:, p, None] * self._value(p, self._placed(p, u)[2]) for p in patches)
        return reduce(torch.add, parts).clamp(*self.limits)


def _traceable(function: Frozen) -> Frozen:
    if isinstance(function, Derived):
        function.inner = _traceable(function.inner)
    return _EveryPatch(**function.arrays()) if isinstance(function, Blend) else function


def _rows(footprint: int) -> int:
    return max(1, int(_CHUNK / footprint))


def _traced(values: Any) -> bool:
    """Whether a tracer is at work, which would take a number of chunks for a constant."""
    return isinstance(values, fx.Proxy) or torch.jit.is_tracing() or torch.compiler.is_compiling()


def _keep(module: torch.nn.Module, **arrays: Any) -> None:
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(np.array(array, order="C")))
