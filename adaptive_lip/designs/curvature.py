"""Where to sample under `Curvature`: a lattice with its faces, or a graded layout if it varies.

With Delaunay weights and covering radius R, (U − L)/2 ≤ noise + c·R²/2, where c is half the range
of the limits. For U − f and f − L, c is instead how far f's own curvature is from the limits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy.spatial import KDTree

from ..arrays import LARGE_FIELD, Array, Mask
from ..assumptions.regional import Raster
from ..assumptions.second_order.corridor import CurvatureCorridor
from ..compute import host
from ..region import Region
from .base import WORST_FIRST, Design, Requirement
from .edges import near_region, onto_edge, share_within
from .face_lattice import CENTRED_STEP, FaceLattice, thinnest
from .graded import Density, relaxed
from .mending import mended

MARGIN = 0.998  # of the tolerance that a design spends; the rest lets the proof end early
_FORECAST_CELLS = 4096  # in the table of the forecast's own curvature
# A simplex averages the curvature over directions, so it feels only this share of the extreme
# eigenvalue's distance from the mean one.
_ANISOTROPY = 0.75
_DEPTH = 8  # times, at most, that the box is split into blocks with a lattice each
_CUTS = 7  # places along each axis at which a split is tried
_WORTH = 0.97  # a split is kept if it leaves at most this share of the points
_SEAM = 1e-6  # a block ends this far short of a steeper region, whose constant it would else take
_SURVEY = 256  # planned points around which the corridor in hand is looked at, to choose a plan
_NEGLIGIBLE = 50  # samples in hand are not planned around if a design takes so many times more
_PROBES = 1024  # points at which the density is averaged
_MOST_GRADED = {2: 30_000, 3: 8_000}  # points, by the number of inputs: some ten seconds' work
_FLAT = 1e-3  # a box this thin is not given to Qhull
_GRADED = 1.5  # a graded layout takes about this many times `_rough_count`
_MOVED, _APART = 1.5, 0.8  # covering radii: see `onto_edge`
_LAYER = 0.9  # as `EDGE_LAYER`, and wider since the edge itself needs runs

Block = tuple[Array, Array]


def lay_out(corridor: CurvatureCorridor, need: Requirement) -> Design | None:
    """The fewest points known to meet the requirement, or None if filling holes is cheaper."""
    if need.guarded and corridor.m > LARGE_FIELD and corridor.shape:
        # The nodes are too many to survey, so one output with a limit of 1 stands for the neediest.
        needed = _density(corridor, need)[0](*np.zeros((2, 1, corridor.d))).clip(1e-300)
        return lay_out(corridor.shape, replace(need, tolerance=1 / (2 * MARGIN * needed)))
    samples, d, region = corridor.samples, corridor.d, corridor.samples.region
    density, rasters = _density(corridor, need)
    blocks = [(np.zeros(d), np.ones(d))]
    if rasters:
        edges = [np.unique(np.hstack([raster.edges[j] for raster in rasters])) for j in range(d)]
        blocks = _partition(blocks[0], density, edges, corridor.sides, _DEPTH)[0]
    blocks = [block for low, high in blocks if (block := _on_levels(low, high, region))]
    reach = [np.sqrt(density(low, high)) * corridor.sides * (high - low) for low, high in blocks]
    if not np.isfinite(reach).all():
        return None
    levels = [
        np.round((high - low) * (region.levels - 1) + 1) * (region.levels > 0)
        for low, high in blocks
    ]
    lattices = [thinnest(tuple(a.tolist()), tuple(b)) for a, b in zip(reach, levels, strict=True)]
    calls = sum(lattice.count for lattice in lattices)
    per_axis = np.max([_per_axis(*pair) for pair in zip(lattices, blocks, strict=True)], 0)
    per_axis *= np.exp((np.log(calls) - np.log(per_axis).sum()) / d)
    radii = [np.sqrt(density(*block)).clip(1e-100) * corridor.sides for block in blocks]
    if region.limited.any():
        parts = zip(lattices, blocks, radii, strict=True)
        calls = max(
            sum(
                one.count * share_within(region, sides, _LAYER, block)
                for one, block, sides in parts
            ),
            d + 1,
        )

    def planned() -> Array:
        points = []
        for lattice, (low, high), sides in zip(lattices, blocks, radii, strict=True):
            u = lattice.points(
                partial(near_region, region=region, reach=_MOVED / sides, block=(low, high))
            )
            points.append(
                onto_edge(region.snapped((1 - u) * low + u * high), region, sides, _MOVED, _APART)
            )
        return np.unique(np.vstack(points), axis=0)

    points, whole = planned, not region.limited.any()
    if whole and d + 2 < calls and _nearly_linear(corridor, need):
        # The centre is not needed for the bound. It gives the assumption a chance to be refuted.
        calls, points = (
            d + 2,
            lambda: region.snapped(np.vstack([np.zeros(d), np.eye(d), np.full(d, 0.5)])),
        )
    wants_values = not need.guarded and need.forecast is None and calls > 2**d
    gradable = whole and d in _MOST_GRADED and (region.levels == 0).all()
    if rasters and gradable and corridor.sides.min() > _FLAT * corridor.sides.max():
        probes = samples.region.probes(_PROBES)
        size = _GRADED * float(_rough_count(density(probes, probes), corridor.sides).mean())
        if size < calls and max(size, len(samples)) < _MOST_GRADED[d]:

            def graded() -> Array:
                return _unsampled(relaxed(samples.u, density, corridor.sides), samples.u)

            total = max(size + len(samples) / 3, 1.1 * len(samples))
            return Design(total, per_axis * (size / calls) ** (1 / d), graded, False, wants_values)

    def design(calls: float, points: Callable[[], Array]) -> Design:
        def complete() -> Array:
            return points() if whole else mended(points(), corridor, density)

        return Design(calls, per_axis, complete, wants_values=wants_values)

    if not len(samples):
        return design(calls, points)
    if calls > _NEGLIGIBLE * len(samples):
        return design(calls, lambda: _unsampled(points(), samples.u))

    fresh = _unsampled(points(), samples.u)
    if not len(fresh):
        return None
    survey = fresh[np.random.default_rng(0).permutation(len(fresh))[:_SURVEY]]
    if len(fresh) < calls - len(samples) / 2:  # most of the samples in hand are this very plan's
        return design(len(samples) + len(fresh), lambda: fresh)
    over = _over_nearby(corridor, need, density, survey)
    needed = over.any(1).mean() * len(fresh)
    # Filling holes takes a point for each, however shallow, and there are more holes than samples.
    everywhere = max(WORST_FIRST * calls - len(samples), 2 * min(len(samples), calls))
    if over.mean() * everywhere <= needed:
        return None

    def still_needed() -> Array:
        return fresh[_over_nearby(corridor, need, density, fresh).any(1)]

    return Design(len(samples) + needed, per_axis, still_needed, False, wants_values)


def _on_levels(low: Array, high: Array, region: Region) -> Block | None:
    """The block cut back to the levels that it holds, or None if it holds none."""
    whole = np.maximum(region.levels - 1, 1)
    low = np.where(region.levels > 0, np.ceil(low * whole) / whole, low)
    high = np.where(region.levels > 0, np.floor(high * whole) / whole, high)
    return (low, high) if (low <= high).all() else None


def _density(corridor: CurvatureCorridor, need: Requirement) -> tuple[Density, list[Raster]]:
    """How fine the lattice must be on any box, and the tables that this depends on."""
    limits, room = corridor.limits, 2 * MARGIN * need.tolerance

    def stated(low: Array, high: Array) -> Array:
        least, most = limits.over(low, high)
        worst = ((most - least) / (2 if need.guarded else 1) / room).max(-1)
        return np.broadcast_to(worst, low.shape[:-1])

    if need.guarded or need.forecast is None:
        return stated, limits.rasters
    # With no guard, the error is from f's own curvature to the farther limit: a share of the range.
    d = corridor.d
    side = max(int((_FORECAST_CELLS / min(corridor.m, 16)) ** (1 / d) + 1e-9), 1)
    centres = (np.indices((side,) * d).reshape(d, -1).T + 0.5) / side
    spacing = 1 / np.sqrt(stated(centres, centres).clip(1e-300, 1e300))[:, None] / corridor.sides
    values = np.linalg.eigvalsh(_hessians(need.forecast, centres, spacing, corridor.sides))
    mean = values.mean(-1)
    least, most = limits.over(centres, centres)
    above = mean + _ANISOTROPY * (values[..., -1] - mean) - least
    below = most - mean + _ANISOTROPY * (mean - values[..., 0])
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.fmin(np.maximum(above, below) / (most - least), 1).max(1).reshape((side,) * d)
    share = Raster(corridor.samples.domain, [np.linspace(0, 1, side + 1)] * d, shares)
    return lambda low, high: stated(low, high) * share.over(low, high), limits.rasters or [share]


def _hessians(f: Callable[[Array], Array], u: Array, spacing: Array, sides: Array) -> Array:
    """Shape (b, m, d, d), in scaled coordinates, by differences that stay inside the cube."""
    d, steps = u.shape[1], spacing.clip(1e-5, 0.25)
    u = u.clip(2 * steps, 1 - 2 * steps)
    hessians = np.empty((*f(u).shape, d, d))
    for j, k in combinations_with_replacement(range(d), 2):
        a, b = steps * np.eye(d)[j], steps * np.eye(d)[k]
        difference = f(u + a + b) - f(u + a - b) - f(u - a + b) + f(u - a - b)
        area = 4 * steps[:, j] * steps[:, k] * sides[j] * sides[k]
        hessians[..., j, k] = hessians[..., k, j] = np.nan_to_num(difference / area[:, None])
    return hessians


def _partition(
    block: Block, density: Density, edges: list[Array], sides: Array, depth: int
) -> tuple[list[Block], float]:
    """Split a block wherever a lattice for each part takes fewer points, faces and all."""
    low, high = block

    def cost(low: Array, high: Array) -> Array:
        return _rough_count(density(low, high), sides * (high - low))

    whole = float(cost(low, high))
    axes, places = [], []
    for j, axis in enumerate(edges):
        inner = axis[(axis > low[j] + 2 * _SEAM) & (axis < high[j] - 2 * _SEAM)]
        if len(inner) > 2 * _CUTS:
            inner = inner[np.linspace(0, len(inner) - 1, _CUTS + 2).astype(int)[1:-1]]
        places += [*(inner - _SEAM), *(inner + _SEAM)]
        axes += [j] * (2 * len(inner))
    if not depth or not places or whole < 4 * 3 ** len(sides):
        return [block], whole
    at = np.eye(len(sides), dtype=bool)[axes]
    ends, starts = (np.where(at, np.array(places)[:, None], end) for end in (high, low))
    parts = cost(np.tile(low, (len(at), 1)), ends), cost(starts, np.tile(high, (len(at), 1)))
    best = np.argmin(parts[0] + parts[1])
    if parts[0][best] + parts[1][best] > _WORTH * whole:  # no one cut helps, but several may
        best = np.argmax((np.minimum(ends - low, high - starts) * sides)[at])
    (left, first), (right, second) = (
        _partition(part, density, edges, sides, depth - 1)
        for part in ((low, ends[best]), (starts[best], high))
    )
    return (left + right, first + second) if first + second < _WORTH * whole else ([block], whole)


def _rough_count(density: Array, sides: Array) -> Array:
    """Two interleaved grids of about the best steps, each with a layer on the faces."""
    cells = np.sqrt(density)[..., None] * sides / 2
    return 2 * (cells * np.sqrt(sides.shape[-1] / CENTRED_STEP) + 1.2).prod(-1)


def _per_axis(lattice: FaceLattice, block: Block) -> Array:
    return (lattice.per_axis - 1) / (block[1] - block[0]).clip(1e-300) + 1


def _nearly_linear(corridor: CurvatureCorridor, need: Requirement) -> bool:
    """Whether a corner and its d neighbours will do. Their weights have Σ|λ| ≤ 2d − 1."""
    d = corridor.d
    low, high = corridor.limits.over(np.zeros(d), np.ones(d))
    bend = (high - low) / (2 if need.guarded else 1) * (corridor.sides @ corridor.sides) / 2
    error = (2 * d - 1) * bend + (2 * d - 2) * corridor.samples.noise * (1 if need.guarded else 2)
    return bool((error <= MARGIN * need.tolerance).all())


def _unsampled(points: Array, sampled: Array) -> Array:
    return points[KDTree(sampled).query(points, distance_upper_bound=1e-7)[0] == np.inf]


def _over_nearby(
    corridor: CurvatureCorridor, need: Requirement, density: Density, u: Array
) -> Mask:
    """Shape (b, 2d): whether the requirement is missed in the simplices around each point."""
    (b, d), sides, samples = u.shape, corridor.sides, corridor.samples
    if not corridor.sites.spans:
        return np.ones((b, 2 * d), bool)
    reach = 0.7 / np.sqrt(density(u, u).clip(1e-300))[:, None, None] / sides
    probes = (u[:, None] + reach * np.vstack([np.eye(d), -np.eye(d)])).reshape(-1, d)
    probes, over = samples.region.nearest(probes), np.zeros(len(probes), bool)
    for part in corridor.compute.chunks(len(probes), corridor.footprint):
        # A simplex is at its worst near the centre of the ball through its corners.
        centres = corridor.sites.weights(probes[part], shared=True)[2][:, 0, :-1] / sides
        for places in (
            probes[part],
            samples.region.nearest(np.where(centres.any(1, keepdims=True), centres, probes[part])),
        ):
            low, high = map(host, corridor.at(corridor.compute.tensor(places)))
            error = (high - low) / (2 if need.guarded else 1)
            if not need.guarded and need.forecast is not None:
                expected = need.forecast(places).clip(low, high)
                error = np.maximum(high - expected, expected - low)
            over[part] |= ~(error <= need.tolerance + samples.noise).all(1)
    return over.reshape(b, 2 * d)
