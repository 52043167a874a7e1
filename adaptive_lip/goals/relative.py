"""A limit on the surrogate's error as a share of the value."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..arrays import FIELD, ROUNDING, Array, non_negative, positive
from ..certificates.certificate import rounded_up
from ..errors import InputError
from ..outputs import by_output, given_values
from ..region import is_convex
from ..samples import Samples
from ..surrogates.guard import allowed_error
from .answer import Answer
from .base import Goal, Room
from .evidence import Evidence, Known

_PAIRS, _STEPS = 16, 256  # pairs of runs of opposite sign, and points on the line between each
_RESOLVED = 1e-11  # of an output's largest size: an error that rounding leaves room to prove


@dataclass(frozen=True, eq=False, repr=False)
class RelativeError(Answer):
    """The largest |f − g| / max(|f|, floor/rtol) is at most `bound`; `bounds` has each output's."""

    bound: float
    bounds: Array

    def implies(self, claim: Self) -> bool:
        least = np.minimum(claim.bounds, claim.bound)
        return bool((self.bounds <= least * (1 + 1e-6)).all()) and super().implies(claim)


class Relative(Goal):
    """|f − g| ≤ max(rtol·|f|, floor) everywhere. Each is one value, or one for each output."""

    about_model = True

    def __init__(self, rtol: Any, *, floor: Any = 0.0) -> None:
        self.rtol = by_output(rtol, "rtol", positive)
        self.floor = by_output(floor, "floor", non_negative)
        if (shares := given_values(self.rtol)).max() >= 1 or shares.min() < _RESOLVED:
            raise InputError(
                f"rtol is a share from {_RESOLVED:g} to under 1, such as 0.01 for 1%; got {rtol!r}."
            )

    @property
    def adapts(self) -> bool:
        return True

    def error_share(self, samples: Samples) -> Array:
        rtol = samples.per_output(self.rtol, "rtol")
        return np.array([rtol, samples.per_output(self.floor, "floor", 0)])

    def tolerance(self, samples: Samples) -> Array:
        """What the smallest run allows, or if that is out of reach, the least that is not."""
        allowed = np.min(self.room(samples.y, samples)[0], 0) if len(samples) else 1.0
        self.error_share(samples)  # which must have the output's shape, with no samples too
        return np.maximum(allowed, 1.001 * self._finest(samples))

    def excess(self, f: Known, samples: Samples) -> Tensor:
        return f.error - allowed_error(*f.ends, f.error.new_tensor(self.error_share(samples)))

    def share(self, f: Known, samples: Samples) -> Tensor:
        allowed = allowed_error(*f.ends, f.error.new_tensor(self.error_share(samples)))
        share = (f.error / allowed).nan_to_num(np.inf, np.inf) * (1 + ROUNDING)
        return torch.where(f.error > 0, share, 0.0)

    def check(self, samples: Samples) -> None:
        """Whether the noise is too large shows only in the runs: see `obstacle`."""
        self.error_share(samples)

    def obstacle(self, samples: Samples) -> str | None:
        y, floor, finest = samples.y, self.error_share(samples)[1], self._finest(samples)
        signs = (y.min(0, initial=np.inf) < 0) & (y.max(0, initial=-np.inf) > 0)
        pairs = {
            int(k): _across_zero(samples, y[:, k])
            for k in np.flatnonzero(signs & (floor <= finest))[:FIELD]
        }
        crosses = np.isin(np.arange(y.shape[1]), [k for k, pair in pairs.items() if pair])
        small = self._allowed(y, samples) <= finest
        if not (lost := crosses | small.any(0)).any():
            return None
        output = int(lost.argmax())
        if crosses[output]:
            runs = (samples.describe(i, output) for i in pairs[output])
            cause = f"The output crosses zero, between {' and '.join(runs)}"
        else:
            run = samples.describe(int(small[:, output].argmax()), output)
            cause = f"The output is as good as zero at {run}"
        above = f", above the noise of {samples.noise[output]:g}" * bool(samples.noise[output])
        return (
            f"{cause}, and no number of runs gives a relative error there. Give Relative a floor=, "
            f"the absolute error that will do near zero{above}."
        )

    def room(self, values: Array, samples: Samples) -> Room:
        """The corridor's nearer side counts as the value, so a little less than rtol is left."""
        rtol, floor = self.error_share(samples)
        room = np.maximum(rtol / (1 + rtol) * np.abs(values), floor)
        return room, room

    def merit(self, values: Array, samples: Samples) -> Array:
        """The smallest value sets the finest spacing, or shows that f reaches zero."""
        return (1 - self.room(values, samples)[0] / self.tolerance(samples)).max(1)

    def answer(self, evidence: Evidence) -> RelativeError:
        samples = evidence.samples
        terms, shares = self.error_share(samples), self.largest_share(evidence)
        if len(samples):  # a guard lets its model stray, as far as this goal allows at most
            shares = np.maximum(shares, evidence.model().share_used(terms))
        bounds, settled = (shares * terms[0]).reshape(samples.shape), bool((shares <= 1).all())
        sentence = (
            f"the error is at most {rounded_up(100 * bounds.max())}% of the value"
            + ", or of floor/rtol where that is larger" * bool(terms[1].any())
            + f", which {'meets' if settled else 'misses'} {self}."
        )
        return RelativeError(evidence.kind, settled, sentence, float(bounds.max()), bounds)

    def _allowed(self, values: Array, samples: Samples) -> Array:
        """The error that is allowed at runs with these values."""
        rtol, floor = self.error_share(samples)
        return np.maximum(rtol * (np.abs(values) - samples.noise), floor)

    def _finest(self, samples: Samples) -> Array:
        """Shape (m,): what the noise and the rounding leave to be had."""
        return samples.noise + _RESOLVED / 10 * samples.sizes + 1e-300


def _across_zero(samples: Samples, y: Array) -> tuple[int, ...]:
    """A negative and a positive run between which f passes zero in the region, or nothing.

    Across a gap in the region, or between two whole numbers, it need not.
    """
    region = samples.region
    if is_convex(samples.domain) and not region.levels.any():
        return int(y.argmin()), int(y.argmax())
    below, above = np.flatnonzero(y < 0), np.flatnonzero(y > 0)
    places = samples.u * np.maximum(region.levels * region.d, 1)  # other levels lie far off
    apart, nearest = KDTree(places[above]).query(places[below])
    order = apart.argsort()[:_PAIRS]
    first, second = samples.u[below[order]], samples.u[above[nearest[order]]]
    line = first + np.linspace(0, 1, _STEPS)[1:-1, None, None] * (second - first)
    joined = region.contains(line.reshape(-1, region.d)).reshape(len(line), -1).all(0)
    joined &= (first == second)[:, region.levels > 0].all(1)
    return next(((int(below[i]), int(above[nearest[i]])) for i in order[joined]), ())
