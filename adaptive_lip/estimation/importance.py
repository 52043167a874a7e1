"""How much each input matters to a model: its total Sobol index."""

from collections.abc import Callable

import numpy as np

from ..arrays import FIELD, Array, Mask
from ..domain import Domain
from ..errors import InputError
from ..region import region_of
from ..samples import Samples

POINTS, ROUGH_POINTS = 2**12, 2**8  # for indices to about 0.01, and for a ranking alone
_NODES = 256  # of a field: so many of its outputs stand for it
_FLOATS = 2**22  # of outputs, that are predicted at once
_REDRAWS = 32  # tries at a value of an input that keeps its point in the region
_GOLDEN = (5**0.5 - 1) / 2  # the step of a lattice in the unit square
_MATTERS = 0.01  # the least index of an input that a summary names
_RANKED, _LARGE_FIELD = 3, 10_000  # the fewest inputs, and the most outputs, of a summary's ranking
_NAMED = 5  # inputs, in a summary


def total_indices(
    predict: Callable[[Array], Array], domain: Domain, columns: Mask, points: int = POINTS
) -> dict[str, float]:
    """By input, largest first: the share of the variance that is left once all others are known.

    Points are uniform over the region, and the model is never asked outside it. Of a few outputs
    the indices are averaged, as their units may differ. Those of a field share one variance.

    Args:
        predict: from physical points (n, D) to outputs, of any shape for each.
        columns: a mask (m,) of the flat outputs that count.
    """
    domain.require_code("Importance")
    rng, chosen = np.random.default_rng(0), np.flatnonzero(columns)
    chosen = chosen[rng.permutation(len(chosen))[:_NODES]]

    def outputs(u: Array) -> Array:
        parts = np.array_split(
            domain.from_unit(u), min(1 + len(u) * len(columns) // _FLOATS, len(u))
        )
        return np.vstack([predict(X).reshape(len(X), -1)[:, chosen] for X in parts]).T

    u = region_of(domain).spread(points, rng)
    first, moved = outputs(u), [outputs(_redrawn(domain, u, j, rng)) for j in range(domain.d)]
    variances, indices = first.var(1), np.zeros(len(domain.names))
    if (varies := variances > (1e-10 * np.abs(first).max(1)) ** 2).any():
        # Jansen's estimator: half the mean square of the change when one input is drawn anew.
        found = ((np.array(moved) - first)[:, varies] ** 2).mean(2) / (2 * variances[varies])
        weights = variances[varies] if columns.sum() > FIELD else None
        indices[domain.free] = np.average(found, 1, weights)
    return {domain.names[j]: float(indices[j]) for j in np.argsort(-indices, kind="stable")}


def columns_of(samples: Samples, output: int | str | None) -> Mask:
    """Shape (m,): the flat output that a user names or numbers, or else all."""
    labels, m = samples.names, samples.y.shape[1]
    if output is None:
        return np.ones(m, bool)
    if isinstance(output, str) and output in labels:
        return np.array(labels) == output
    if isinstance(output, int | np.integer) and -m <= output < m:
        return np.arange(m) == output % m
    named = f", or one of {', '.join(labels[:FIELD])}" * bool(labels)
    raise InputError(f"output must be an index under {m}{named}; got {output!r:.80}.")


def can_rank(samples: Samples) -> bool:
    """Whether a summary ranks the inputs: there are several, and it takes little time."""
    domain = samples.domain
    return domain.d >= _RANKED and samples.y.shape[1] <= _LARGE_FIELD and not domain.missing


def ranking(indices: dict[str, float]) -> str:
    """The inputs that matter most, as one short line."""
    named = [name for name, index in indices.items() if index >= _MATTERS]
    others, idle = max(len(named) - _NAMED, 0), len(indices) - len(named)
    parts = [f"{', '.join(named[:_NAMED])}, in order of importance"] * bool(named)
    parts += [f"then {others} more"] * bool(others)
    return "; ".join(parts + [f"{idle} with under {_MATTERS:.0%} of the variance"] * bool(idle))


def _redrawn(domain: Domain, u: Array, j: int, rng: np.random.Generator) -> Array:
    """The points with input j drawn anew, uniformly over the values that keep each in the region.

    A point for which no such value is found stays as it is: the input can hardly move there.
    """
    region, cover, moved = region_of(domain), domain.cover, u.copy()
    # Pairing each rank of the input with a point of a lattice leaves far less scatter than chance.
    draws, left = (
        (np.argsort(np.argsort(u[:, j], kind="stable")) * _GOLDEN + 0.5) % 1,
        np.arange(len(u)),
    )
    low, high = _range_of(domain)
    for _ in range(_REDRAWS):
        tries = u[left]
        tries[:, j] = cover.placed(np.repeat(draws[:, None], domain.d, 1), low, high)[:, j]
        inside = region.contains(tries)
        moved[left[inside]], left = tries[inside], left[~inside]
        if not len(left):
            break
        draws = rng.random(len(left))
    return moved


def _range_of(domain: Domain) -> Array:
    """Shape (2, d): a box around the region, with ends on the levels of discrete inputs."""
    inside = domain.cover.inside
    margin = 0.25 * np.ptp(inside, axis=0)  # as points drawn inside stop short of its corners
    return domain.snapped(np.clip([inside.min(0) - margin, inside.max(0) + margin], 0, 1))
