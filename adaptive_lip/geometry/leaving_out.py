"""A `where=` that leaves out the part of a domain around some bad points, written as code.

That part is a union of *cuts*. A cut is where some planes all have their positive side: a half of
the space, a corner, a slab or a box.
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arrays import Array, Mask, first_of_each
from ..domain import Domain

NEAR = 0.005  # of the domain, along every input: how close a good run must be to clear a failure
_APART = 0.01  # of the domain: runs that are nearer together count as one
_RUNS = 1000  # of each kind, that the planes are fitted to
_FEW_INPUTS = 3  # up to so many, a place whose nearest run is bad is taken for bad
_SPLITS = 3  # times that the bad points may be halved, each half with a cut of its own
_GAIN = 0.03  # of the domain: what two cuts must save, to replace one
_SLIGHT = 0.1  # of the largest: a smaller coefficient of a plane is put down to chance
_MISFIT = 30.0  # the cost of a run on the wrong side of an oblique plane, against its steepness
# How far the bad part reaches is known only to within the spacing of the runs. So a plane stands
# back until it has passed so many good runs, and by a share of the way to the nearest good run.
_PASSED, _STAND_BACK = 4, 1.0
_DIGITS = 3  # of an input's range, to which the code gives a place


class _Cut(NamedTuple):
    """The unit points u with normals @ u > levels."""

    normals: Array
    levels: Array

    def holds(self, u: Array) -> Mask:
        return np.asarray((u @ self.normals.T > self.levels).all(1))


def uncleared(failed: Array, good: Array) -> Array:
    """The failures with no good run close by."""
    return failed[KDTree(good).query(failed, p=np.inf)[0] > NEAR]


def clustered(points: Array, failed: Array, good: Array) -> Mask:
    """Which failures have another among their two nearest runs."""
    return KDTree(failed).query(points, [2])[0][:, 0] < KDTree(good).query(points, [2])[0][:, 0]


def where_without(domain: Domain, good: Array, bad: Array) -> list[str]:
    """Code for constraints that keep well clear of the `bad` unit points; none if nothing is left.

    The domain may have a choice only as a fixed input. They then apply to that choice alone.
    """
    if not len(good) or not len(bad):
        return []
    good, bad, probes = _thinned(good, bad), _thinned(bad, good), domain.cover.inside
    if domain.d <= _FEW_INPUTS:  # so that no sliver is left in between two cuts
        tries = domain.cover.nearest(1.2 * probes[:_RUNS] - 0.1)
        bad = np.vstack([bad, tries[KDTree(bad).query(tries)[0] < KDTree(good).query(tries)[0]]])
    cuts = _cuts(good, np.unique(bad, axis=0), probes, _SPLITS)
    return [_code(domain, cut) for cut in cuts] if _lost(cuts, probes) < 1 else []


def advice(constraints: list[str], purpose: str) -> str:
    """The sentence that shows the code from `where_without`, if there is any."""
    code = f"    where=[{', '.join(constraints)}]\n"
    return f"\nTo {purpose}, give this to al.Domain(domain, ...):\n{code}" if constraints else ""


def _thinned(points: Array, others: Array) -> Array:
    """One point in each small cell; and of many, those nearest to the others and an even share."""
    points = points[np.argsort(KDTree(others).query(points)[0])]
    points = points[first_of_each((points / _APART).round())]
    near, far = np.split(points, [_RUNS // 2])
    return np.vstack([near, far[:: 1 + 2 * len(far) // _RUNS]])


def _lost(cuts: list[_Cut], probes: Array) -> float:
    return float(np.any([cut.holds(probes) for cut in cuts], axis=0).mean())


def _cuts(good: Array, bad: Array, probes: Array, splits: int) -> list[_Cut]:
    """One cut around all the bad points, or several if they take much less of the domain."""
    axes = np.vstack([np.eye(bad.shape[1]), -np.eye(bad.shape[1])])
    whole = [_cut(good, bad, np.vstack([axes, _oblique(good, bad)]))]
    if not splits or len(bad) < 2 or not whole[0].holds(good).any():
        return whole
    apart = cdist(bad, bad)
    first, second = np.unravel_index(apart.argmax(), apart.shape)
    nearer = apart[first] < apart[second]
    parts = [
        cut for half in (nearer, ~nearer) for cut in _cuts(good, bad[half], probes, splits - 1)
    ]
    gain = _lost(whole, probes) - _lost(parts, probes)
    # A cut that has no good run among its bad points is not halved: the middle would be left in.
    mixed = (good @ whole[0].normals.T > (bad @ whole[0].normals.T).min(0)).all(1).any()
    return parts if mixed and gain > _GAIN * (len(parts) - 1) else whole


def _cut(good: Array, bad: Array, normals: Array) -> _Cut:
    """Around the bad points, with as few of these planes as keep the good ones out of it."""
    depths = (bad @ normals.T).min(0) - good @ normals.T
    chosen, left = list[int](), np.ones(len(good), bool)
    while (counts := (depths[left] > 0).sum(0)).max() > 0:
        chosen.append(int(counts.argmax()))
        left &= depths[:, chosen[-1]] <= 0
    normals, depths = normals[chosen], depths[:, chosen]
    used = np.flatnonzero(normals.any(0))
    if not len(used):
        return _Cut(normals, np.empty(0))
    reach = KDTree(good[:, used]).query(bad[:, used])[0]
    levels = (bad @ normals.T - _STAND_BACK * reach[:, None]).min(0)
    for k, own in enumerate(depths.T):
        # Only the runs that no other plane keeps out say how far the bad part reaches this way.
        alone = np.sort(own[(own > 0) & (np.delete(depths, k, 1) <= 0).all(1)])
        passed = alone[min(_PASSED, len(alone)) - 1] if len(alone) else np.inf
        levels[k] = min(levels[k], (bad @ normals[k]).min() - passed) - _APART
    return _Cut(normals[np.isfinite(levels)], levels[np.isfinite(levels)])


def _oblique(good: Array, bad: Array) -> Array:
    """Shape (0 or 1, d): the unit normal of a plane that parts them best, using few inputs.

    It is a support vector machine with a 1-norm, which is a linear program.
    """
    signs, (n, d) = np.repeat([-1.0, 1.0], [len(good), len(bad)]), np.vstack([good, bad]).shape
    terms = signs[:, None] * np.c_[np.vstack([good, bad]), np.ones(n)]
    costs = np.r_[np.tile(np.r_[np.ones(d), 0], 2), np.full(n, _MISFIT)]
    found = scipy.optimize.linprog(costs, np.c_[-terms, terms, -np.eye(n)], -np.ones(n)).x
    normal = found[:d] - found[d + 1 : 2 * d + 1]
    normal[abs(normal) < _SLIGHT * abs(normal).max()] = 0
    return normal[None] / np.linalg.norm(normal) if normal.any() else np.empty((0, d))


def _code(domain: Domain, cut: _Cut) -> str:
    """A `Constraint`, which serves a certified bound as well as an estimate."""
    columns, planes = np.flatnonzero(domain.free), []
    slopes = np.zeros((len(cut.levels) + 1, len(domain.names)))  # the last row stays 0
    for row, normal, level in zip(slopes, *cut, strict=False):
        foot, terms = 0.5 + normal * (level - normal.sum() / 2), []  # a point on the plane
        for k in np.flatnonzero(normal):
            j, span = columns[k], domain.span[k]
            value = f"X[:, {j}]" + ".astype(float)" * domain.text
            value = f"np.log10({value})" if domain.log[j] else value
            at = (np.log10(domain.low[j]) if domain.log[j] else domain.low[j]) + foot[k] * span
            at = round(float(at), _DIGITS - int(np.floor(np.log10(span))))
            row[j] = float(f"{normal[k] / span:.{_DIGITS}g}")
            terms.append(f"{row[j]:g} * ({value} - {at!r})".replace("- -", "+ "))
        planes.append(" + ".join(terms).replace("+ -", "- "))
    code = planes[0] if len(planes) == 1 else f"np.min([{', '.join(planes)}], axis=0)"
    for j, choice in domain.choices.items():
        code = f"np.where(X[:, {j}] == {choice.value(domain.low[j])!r}, {code}, -1)"
    ends = np.delete(np.c_[slopes.min(0), slopes.max(0)], [*domain.choices], axis=0)
    limits = ", ".join(f"({low:g}, {high:g})" for low, high in ends)
    return f"al.Constraint(lambda X: {code}, al.Slopes([{limits}]))"
