"""Where the simulator's extremes may lie, judged from the order of its outputs.

The tail of a sharp peak can be a millionth of its height at every run, so that an interpolant of
the outputs is flat. Their ranks still rise towards the peak, whatever the scale.
"""

import numpy as np
import scipy
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from ..arrays import Array, Index, Mask
from ..domain import Domain
from ..samples import Samples
from .atlas import Atlas, one_thread
from .kernel import matern
from .parts import node_parts
from .patch import Patch, Runs
from .tuning import tune
from .window import Window, extent, outermost

_OUTPUTS = 12  # of a field, only so many are searched: those with the longest tails
_RUNS = 300  # that one search rests on, at most
_STARTS = 8  # the best runs, from which the ranks' interpolant is climbed
_SCATTER = 0.3  # the standard deviation of normal scores that a fit may leave unexplained
_LONG_TAIL = 4.0  # `_tail_lengths` is about 1 for a uniform sample, and 2 for a normal one
_RECORD = 0.25  # of the outputs' range: a run that widens it by more has found something new
_FORESEEN = 0.1  # of how far a run goes beyond the others: a fit that is off by less foresaw it
_STEPS = np.geomspace(0.01, 0.5, 12)  # of the domain: the distances from a peak that are tried
_GROUPS = 4  # into which idle inputs are put, when each input is to be moved from a corner
_BESIDE = 0.03  # of the domain: a short step
_ROOT = 0.75  # a second step that rises by less than this share of the first may follow a cusp
_CUSPS, _CLOSER = 2, 6  # so many of those are tried again, with a step so many times shorter
_OUTERMOST = 128  # runs, from which such steps are tried
_NEW = 0.02  # of the domain: a place that is nearer to a run, along every input, has been run


def _tail_lengths(y: Array) -> Array:
    """Shape (2, m): from the median to the top and the bottom, over the 90th and 10th centile's."""
    (n, m), found = y.shape, []
    places = np.array([0.5, 0.9, 0.1, 1, 0]) * (n - 1)
    below, share = places.astype(int), places % 1
    for nodes in node_parts(m, n):
        ordered = np.sort(y[:, nodes].T)  # which is faster than NumPy's quantiles
        low, high = ordered[:, below], ordered[:, np.minimum(below + 1, n - 1)]
        median, *rest = (low + share * (high - low)).T
        usual, far = np.abs(rest - median).reshape(2, 2, -1)
        found.append(far / np.maximum(usual, 1e-300 + 1e-12 * far))
    return np.hstack(found)


def long_tailed(y: Array) -> Mask:
    """Shape (2, m): whether a few outputs stand far above or below the rest, as on a flank."""
    return _tail_lengths(y) > _LONG_TAIL


def searched_sides(y: Array, among: Mask) -> Mask:
    """Shape (2, m): `long_tailed` among some sides, and only as many as a search takes."""
    tails = _tail_lengths(y) * among
    return (tails > _LONG_TAIL) & (tails >= np.sort(tails, None)[-_OUTPUTS:][0])


def sets_record(atlas: Atlas, samples: Samples, known: int) -> bool:
    """Whether the runs after the first `known` go well beyond their range, however small it is.

    A run does not count if the atlas lacks it, and yet foresaw how far it would go.
    """
    old, new = np.split(atlas.scaled(samples.y), [known])
    low, high = old.min(0), old.max(0)
    least = _RECORD * (high - low) + 2 * atlas.noise + 1e-12 * np.maximum(high, -low)
    for u, y in zip(samples.u[known:], new, strict=True):
        beyond = np.maximum(y - high, low - y)
        if (record := beyond > least).any() and atlas.size == known:
            record &= np.abs(atlas.predict(u[None])[0] - y) > _FORESEEN * beyond
        if record.any():
            return True
    return False


def new_lead(atlas: Atlas, samples: Samples, known: int) -> bool:
    """Whether a run after the first `known` calls for another search: a record, or an outlier."""
    worst = _outlier(atlas.unexplained(), samples.u)
    return sets_record(atlas, samples, known) or (worst is not None and worst >= known)


def places_to_try(atlas: Atlas, samples: Samples, heights: Array | None = None) -> Array:
    """Unit points (k, d) with no run yet, where the simulator may be extreme; likeliest first.

    Args:
        heights: shape (n, k); if given, only the maxima of these are searched for.
    """
    y = atlas.scaled(samples.y) if heights is None else heights
    domain, u = samples.domain, samples.u
    places = [_by_ranks(domain, u, y, troughs=heights is None), _by_errors(atlas, domain, u)]
    return unvisited(samples.region.nearest(np.vstack(places)), u, domain)


def unvisited(places: Array, runs: Array, domain: Domain) -> Array:
    """The places that are near no run, and near no place before them."""
    at, runs = places / extent(domain), runs / extent(domain)
    apart = cdist(at, runs, "chebyshev").min(1, initial=np.inf) > _NEW
    repeated = np.tril(cdist(at, at, "chebyshev") <= _NEW, -1).any(1)
    return places[apart & ~repeated]


def flanks(atlas: Atlas, samples: Samples, even: int) -> Array:
    """On the line along each input that matters through a sharp peak, the highest bar's place.

    A peak's flanks take up next to no volume, and a fit can be sure of one that it has not seen.
    The first `even` runs are evenly spread, and show whether the extremes are sharp.
    """
    d, lines, sides = samples.domain.d, [], np.diag(extent(samples.domain))[~atlas.idle]
    steps = np.multiply.outer(np.append(_STEPS, -_STEPS), sides).swapaxes(0, 1)
    y = atlas.scaled(samples.y)
    for side, (sign, ends) in enumerate([(1, y.max(0)), (-1, y.min(0))]):
        parts = (np.vstack([y[:even, nodes], ends[nodes]]) for nodes in node_parts(len(ends), even))
        tails = np.concatenate([_tail_lengths(part)[side] for part in parts])
        sharpest = np.argsort(-tails)[: min(np.count_nonzero(tails > _LONG_TAIL), _OUTPUTS)]
        for row in np.unique((sign * y[:, sharpest]).argmax(0)):
            lines += list(Window.whole(samples.domain).moved_in(samples.u[row] + steps))
    return np.reshape([line[atlas.top_bar(line).argmax()] for line in lines], (-1, d))


def beside_corners(atlas: Atlas, samples: Samples, count: int) -> Array:
    """Short steps inwards from those of the outermost runs at which the interpolant bends most.

    A fit spreads what is odd about such a run over the gap to the next ones, but a limit that
    bites, or a root at a face, may take up far less room.
    """
    u, active, sides = samples.u, ~atlas.idle, extent(samples.domain)
    inwards = u.mean(0) - u
    # From the middle and not from the mean, which lies near a hard corner as runs gather there.
    outwards = (u - (u.min(0) + u.max(0)) / 2) / sides
    outer = np.argsort(-np.linalg.norm(outwards[:, active], axis=1))[:_OUTERMOST]
    starts, steps = u[outer], 2 * _BESIDE * inwards[outer]
    rows = np.argsort(-_bends(atlas, samples, starts, steps)[0])[: count - count // 2]
    starts, steps = starts[rows], steps[rows]
    # From the same runs, a step along one input stays on the other faces.
    along = np.sign(steps[:, None]) * np.diag(_BESIDE * sides)[active]
    again, along = starts.repeat(active.sum(), 0), along.reshape(-1, u.shape[1])
    rows = np.argsort(-_bends(atlas, samples, again, along)[0])[: count // 2]
    starts, steps = np.vstack([starts, again[rows]]), np.vstack([steps, along[rows]])
    places = [starts + steps]
    # A root bends alike at every scale, so the steps shrink while the fit still shows one.
    while len(rows := np.flatnonzero((cusps := _bends(atlas, samples, starts, steps)[1]) > 1)):
        rows = rows[np.argsort(-cusps[rows])[:_CUSPS]]
        starts, steps = starts[rows], steps[rows] / _CLOSER
        places.append(starts + steps)
    return samples.region.nearest(np.vstack(places))


def _bends(atlas: Atlas, samples: Samples, starts: Array, steps: Array) -> Array:
    """Shape (2, k): the interpolant's second difference over two steps, in the atlas's units.

    The second row counts only outputs whose slope falls off as a root's does.
    """
    points = [samples.region.nearest(starts + k * steps) for k in range(3)]
    bends = np.zeros((2, len(starts)))
    for nodes in node_parts(len(atlas.unit), len(starts)):
        first, second = np.diff([atlas.predict(each, nodes) for each in points], axis=0)
        bend = np.abs(second - first) / atlas.unit[nodes]
        bends = np.maximum(bends, np.max([bend, bend * (abs(second) < _ROOT * abs(first))], 2))
    return bends


def around(samples: Samples, row: int, active: Mask) -> Array:
    """Steps from a run, each way along some inputs, of half the distance to the nearest other."""
    start, sides = samples.u[row], extent(samples.domain)
    gaps = cdist([start / sides], samples.u / sides, "chebyshev")[0]
    steps = np.diag(gaps[gaps > 0].min(initial=1) / 2 * sides)[active]
    return samples.region.nearest(start + np.vstack([steps, -steps]))


def _by_ranks(domain: Domain, u: Array, y: Array, *, troughs: bool) -> Array:
    """Where the ranks of the outputs (n, m) point to their highest and their lowest values."""
    varying = np.flatnonzero(np.ptp(y, axis=0))
    if not len(varying):
        return u[:0]
    tails = _tail_lengths(y)[: 1 + troughs, varying]
    chosen = np.argsort(-tails.max(0))[:_OUTPUTS]
    y, tails, d = y[:, varying[chosen]], tails[:, chosen], u.shape[1]
    rows = _informative(y)
    scores = ndtri(scipy.stats.rankdata(y[rows], axis=0) / (len(rows) + 1))
    unit, places = np.ones(len(chosen)), []
    runs = Runs(domain, u[rows], scores, unit, np.ones(len(rows)), 0 * unit, _SCATTER)
    with one_thread():
        kernel = tune(runs.u, scores, extent(domain), None, _SCATTER)
        fit = Patch(np.zeros(d), np.ones(d), kernel, runs, np.arange(len(rows)))
        sides, outputs = np.unravel_index(np.argsort(-tails, None), tails.shape)
        # The corners at which a plane fitted to the scores is highest, or lowest.
        slopes = np.linalg.lstsq(runs.u - runs.u.mean(0), scores)[0].T
        uphill = outermost(domain, (1 - 2 * sides[:, None]) * slopes[outputs])
        for side, output, corner in zip(sides, outputs, uphill, strict=True):
            sign = 1 - 2 * side
            best = runs.u[np.argsort(-sign * scores[:, output])[:_STARTS]]
            summits = _climb(fit, sign * fit.weights[:, output], best)
            if tails[side, output] > _LONG_TAIL:
                # The interpolant of ranks levels off beyond the runs, short of a peak at a corner.
                # A sharp peak is missed if one input is misjudged, so half the step is tried too.
                places += [corner, *summits.round(), *summits, (corner + best[0]) / 2]
            else:
                places += [corner, summits[0]]
    return np.array(places)


def _by_errors(atlas: Atlas, domain: Domain, u: Array) -> Array:
    """Corners where a peak may hide under a trend that swamps it in the ranks.

    They are those that the worst explained runs point to, and the neighbours of an outlier that
    is itself a corner.
    """
    errors = atlas.unexplained()
    worst, centre = u[errors.argmax()], domain.cover.inside.mean(0) if domain.limits else 0.5
    pull = errors**2 @ (u[: len(errors)] - centre)
    places = list(outermost(domain, np.array([worst - centre, pull])))
    if _outlier(errors, u) is not None:
        # Inputs that seem idle are moved in a few groups, and the others one at a time.
        idle, flips = atlas.idle, np.eye(len(worst))
        groups = [flips[idle][k::_GROUPS].sum(0) for k in range(_GROUPS)]
        places += list(np.abs(worst - np.vstack([flips[~idle], groups])))
    return np.array(places, float)


def _outlier(errors: Array, u: Array) -> int | None:
    """The run that the others explain worst, if it is a corner and stands far out from the rest."""
    worst = int(errors.argmax())
    return worst if long_tailed(errors[:, None])[0, 0] and np.isin(u[worst], (0, 1)).all() else None


def _informative(y: Array) -> Index:
    """The rows with the most extreme outputs, and the earliest, which are evenly spread."""
    ranks = scipy.stats.rankdata(y, "ordinal", axis=0)
    outermost = np.argsort(np.minimum(ranks, len(y) + 1 - ranks).min(1), kind="stable")
    rest = np.setdiff1d(np.arange(len(y)), outermost[: _RUNS // 4])
    return np.append(outermost[: _RUNS // 4], rest)[:_RUNS]


def _climb(fit: Patch, weights: Array, starts: Array) -> Array:
    """The local maxima of Σ weights·kernel(u, site) that the starts lead to, highest first."""
    metric, order = fit.kernel.metric, fit.kernel.order
    sites = fit.sites @ metric

    def depth(flat: Array) -> tuple[float, Array]:
        z = flat.reshape(starts.shape) @ metric
        r = cdist(z, sites)
        pull = matern(r, order - 1) * weights / (2 * order - 1)
        slope = (pull @ sites - pull.sum(1, keepdims=True) * z) @ metric.T
        return -(matern(r, order) @ weights).sum(), -slope.ravel()

    box, options = [(0, 1)] * starts.size, {"maxiter": 60}
    found = scipy.optimize.minimize(depth, starts.ravel(), jac=True, bounds=box, options=options)
    summits = found.x.reshape(starts.shape)
    return summits[np.argsort(-fit.basis(summits) @ weights)]
