"""The small linear programs that choose which samples to weigh, and how.

Nothing here is trusted: `CurvatureCorridor` bounds f from whatever weights come back, and pays
for what they miss. Every program is: minimise Σ_k cost_k(λ_k) subject to Σ_k λ_k·column_k = e_0,
where a weight costs `costs[0, k]` a unit if positive and `costs[1, k]` a unit if negative. The
first d + 1 columns are the identity at a prohibitive cost, so a solution always exists.
"""

import numpy as np

from ...arrays import Array, Index
from ...geometry.compiled import kernel

_PROHIBITIVE = 1e7  # relative to the largest true cost
# Equal costs are common on grids. Breaking ties the same way everywhere keeps one triangulation.
_JITTER = 1e-7
_GOLDEN = 0.6180339887498949  # its multiples, modulo 1, give each site a jitter of its own
_PIVOTS = 30  # at most, for each row; a program cut short still gives valid weights


@kernel()
def bounding_weights(
    points: Array,
    pools: Index,
    sites: Array,
    noise: float,
    penalty: float,
    y: Array,
    radius: Array,
    site_limits: Array,
    point_limits: Array,
) -> tuple[Index, Array, Array]:
    """Weights with Σλ = 1 and Σλ·site = point, on d + 1 sites from each point's pool.

    First they minimise Σ|λ|(‖site − point‖² + noise), which does not depend on y and gives
    Delaunay weights unless signed ones do better. From there, for each of the m columns of `y`,
    one program lowers U and another raises L.

    Args:
        points, sites: shapes (b, d) and (n, d), in scaled coordinates.
        pools: shape (b, k); each point's candidate sites, the nearest first.
        penalty: how many times as much a negative weight costs at first; it may be infinite.
        y, radius: shape (n, m); f is within the radius of y. With m = 0 the first weights stand.
        site_limits, point_limits: the curvature's (low, high), shapes (n or 1, 2, m) and
            (b or 1, 2, m).

    Returns:
        Sites and weights, each of shape (2, b, d + 1, m), or (1, b, d + 1, 1) if m = 0; and two
        balls as (centre, radius), shape (b, 2, d + 1). Only a site inside one of them could
        improve the first weights.
    """
    (b, k), d, m = pools.shape, points.shape[1], y.shape[1]
    r = d + 1
    index = np.empty((2 if m else 1, b, r, max(m, 1)), np.intp)
    weights, balls = np.zeros(index.shape), np.zeros((b, 2, r))
    columns, costs = np.eye(r, r + k), np.empty((2, r + k))
    columns[0, r:] = 1.0
    squares, scales, work = np.empty(k), np.empty(r), np.empty((3, r + k))
    basis, inverse = np.empty((2, r), np.intp), np.empty((r, r))
    first_basis, first_inverse = basis.copy(), inverse.copy()
    for p in range(b):
        pool = pools[p]
        _offsets(points[p], pool, sites, columns, squares, scales)
        unit = squares.max() + noise + 1e-300
        for i in range(k):
            jitter = _JITTER * (pool[i] * pool[i] * _GOLDEN % 1.0)
            cost = (squares[i] + noise) / unit
            costs[0, r + i] = cost + jitter
            costs[1, r + i] = penalty * (cost + 2 * _JITTER - jitter)
        _start(columns, first_basis, first_inverse)
        _solve(columns, costs, first_basis, first_inverse, work)
        if squares[0] > 0:
            # The dual is a plane v + g·δ that lies between the two costs at every site.
            height, slope = work[0, 0] * unit, 0.0
            for j in range(d):
                shift = work[0, j + 1] * unit / scales[j + 1] / 2
                balls[p, 0, j] = points[p, j] + shift
                balls[p, 1, j] = points[p, j] - shift / penalty
                slope += shift * shift
            balls[p, 0, d] = np.sqrt(max(slope + height - noise, 0.0))
            balls[p, 1, d] = np.sqrt(max((slope / penalty - height) / penalty - noise, 0.0))
        if not m:
            _read(columns, first_basis, first_inverse, pool, index[0, p, :, 0], weights[0, p, :, 0])
        here = point_limits[p % len(point_limits)]
        for output in range(m):
            for side in range(2):
                sign = 1 - 2 * side  # L is −U for the function −f
                for i in range(k):
                    site = pool[i]
                    at = site if len(site_limits) > 1 else 0
                    low = min(here[0, output], site_limits[at, 0, output])
                    high = max(here[1, output], site_limits[at, 1, output])
                    if side:
                        low, high = -high, -low
                    rise, half = sign * (y[site, output] - y[pool[0], output]), squares[i] / 2
                    costs[0, r + i] = radius[site, output] + rise - (low * half if half else 0.0)
                    costs[1, r + i] = radius[site, output] - rise + (high * half if half else 0.0)
                for i in range(r):
                    basis[0, i], basis[1, i] = first_basis[0, i], first_basis[1, i]
                    for j in range(r):
                        inverse[i, j] = first_inverse[i, j]
                _solve(columns, costs, basis, inverse, work)
                slots, values = index[side, p, :, output], weights[side, p, :, output]
                _read(columns, basis, inverse, pool, slots, values)
    return index, weights, balls


@kernel()
def refuting_weights(
    tested: Index,
    pools: Index,
    outputs: Index,
    sites: Array,
    y: Array,
    radius: Array,
    limits: Array,
) -> tuple[Index, Array]:
    """Around each site tested, the weights that come nearest to refuting the limits.

    They have Σλδ = 0 and Σ|λ|‖δ‖²/2 fixed, and the program's dual finds the gradient at the
    site that needs the limits widened least. `outputs` has shape (b, q), the other arguments are
    as in `bounding_weights`, and both results have shape (b, d + 1, q).
    """
    (b, k), q, r = pools.shape, outputs.shape[1], sites.shape[1] + 1
    index, weights = np.empty((b, r, q), np.intp), np.zeros((b, r, q))
    columns, costs = np.eye(r, r + 2 * k), np.full((2, r + 2 * k), np.inf)
    squares, scales, work = np.empty(k), np.empty(r), np.empty((3, r + 2 * k))
    basis, inverse = np.empty((2, r), np.intp), np.empty((r, r))
    for p in range(b):
        own, pool = tested[p], pools[p]
        _offsets(sites[own], pool, sites, columns, squares, scales)
        unit = squares.max() + 1e-300
        for i in range(k):
            columns[0, r + i] = columns[0, r + k + i] = squares[i] / unit
            for j in range(1, r):
                columns[j, r + k + i] = -columns[j, r + i]
        for slot in range(q):
            output = outputs[p, slot]
            for i in range(k):
                one, other = own % len(limits), pool[i] % len(limits)
                low = min(limits[one, 0, output], limits[other, 0, output])
                high = max(limits[one, 1, output], limits[other, 1, output])
                rise = y[pool[i], output] - y[own, output]
                slack = radius[pool[i], output] + radius[own, output]
                costs[0, r + i] = slack - rise + high * squares[i] / 2
                costs[0, r + k + i] = slack + rise - low * squares[i] / 2
            _identity(basis, inverse)
            _solve(columns, costs, basis, inverse, work)
            _refine(columns, basis, inverse)
            for i in range(r):
                column = basis[0, i] - r
                index[p, i, slot] = pool[max(column, 0) % k]
                if column >= 0 and inverse[i, 0] > 0:
                    weights[p, i, slot] = inverse[i, 0] if column < k else -inverse[i, 0]
    return index, weights


@kernel()
def _offsets(
    point: Array, pool: Index, sites: Array, columns: Array, squares: Array, scales: Array
) -> None:
    """Fill in δ = site − point, each row scaled to at most 1, and ‖δ‖²."""
    r = len(point) + 1
    squares[:] = 0.0
    for j in range(1, r):
        largest = 0.0
        for i in range(len(pool)):
            offset = sites[pool[i], j - 1] - point[j - 1]
            columns[j, r + i] = offset
            squares[i] += offset * offset
            largest = max(largest, abs(offset))
        scales[j] = largest if largest > 0 else 1.0
        for i in range(len(pool)):
            columns[j, r + i] /= scales[j]


@kernel()
def _identity(basis: Index, inverse: Array) -> None:
    """A basis holds its columns in row 0, and in row 1 a 1 for each that enters negated."""
    inverse[:] = 0.0
    for i in range(len(inverse)):
        basis[0, i], basis[1, i], inverse[i, i] = i, 0, 1.0


@kernel()
def _start(columns: Array, basis: Index, inverse: Array) -> None:
    """All the weight on the nearest site, with the identity making up the difference."""
    r = len(inverse)
    _identity(basis, inverse)
    basis[0, 0] = r
    for j in range(1, r):
        inverse[j, 0] = abs(columns[j, r])
        if columns[j, r] > 0:
            basis[1, j], inverse[j, j] = 1, -1.0


@kernel()
def _solve(columns: Array, costs: Array, basis: Index, inverse: Array, work: Array) -> None:
    """The revised simplex method from a feasible basis. Leaves the dual in `work[0]`."""
    r, width = columns.shape
    largest = 1e-300
    for side in range(2):
        for i in range(r, width):
            if costs[side, i] < np.inf:
                largest = max(largest, abs(costs[side, i]))
    for i in range(r):
        costs[0, i] = costs[1, i] = _PROHIBITIVE * largest
    for _ in range(_PIVOTS * r):
        size = largest
        for j in range(r):
            total = 0.0
            for i in range(r):
                total += costs[basis[1, i], basis[0, i]] * inverse[i, j]
            work[0, j] = total
            size += abs(total)
        if not size < np.inf:
            return
        for i in range(width):
            work[1, i] = work[0, 0] * columns[0, i]
        for j in range(1, r):
            dual = work[0, j]
            for i in range(width):
                work[1, i] += dual * columns[j, i]
        gain, entering = 1e-13 * size, -1
        for i in range(width):
            own = max(work[1, i] - costs[0, i], -work[1, i] - costs[1, i])
            if own > gain:
                gain, entering = own, i
        if entering < 0:
            return
        negated = work[1, entering] - costs[0, entering] < gain
        longest = 0.0
        for i in range(r):
            total = 0.0
            for j in range(r):
                total += inverse[i, j] * columns[j, entering]
            work[2, i] = -total if negated else total
            longest = max(longest, abs(total))
        step, leaving = np.inf, -1
        for i in range(r):
            if work[2, i] > 1e-9 * longest:
                ratio = (max(inverse[i, 0], 0.0) + 1e-15) / work[2, i]  # ties go to large pivots
                if ratio < step:
                    step, leaving = ratio, i
        if leaving < 0:  # unbounded: the samples refute the limits, which `check` reports
            return
        for j in range(r):
            scaled = inverse[leaving, j] / work[2, leaving]
            for i in range(r):
                inverse[i, j] -= work[2, i] * scaled
            inverse[leaving, j] = scaled
        basis[0, leaving], basis[1, leaving] = entering, negated


@kernel()
def _refine(columns: Array, basis: Index, inverse: Array) -> None:
    """Take the pivots' rounding out of the solution, which is the inverse's first column."""
    r = len(inverse)
    for j in range(r - 1, -1, -1):
        miss = 0.0 if j else 1.0
        for i in range(r):
            miss -= (1 - 2 * basis[1, i]) * columns[j, basis[0, i]] * inverse[i, 0]
        for i in range(r):
            inverse[i, 0] += miss * inverse[i, j]


@kernel()
def _read(
    columns: Array, basis: Index, inverse: Array, pool: Index, index: Index, weights: Array
) -> None:
    """The basis as sites and signed weights. The identity's columns get no weight."""
    r = len(inverse)
    _refine(columns, basis, inverse)
    for i in range(r):
        index[i] = pool[max(basis[0, i] - r, 0)]
        if basis[0, i] >= r and inverse[i, 0] > 1e-15:
            weights[i] = (1 - 2 * basis[1, i]) * inverse[i, 0]
