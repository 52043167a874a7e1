"""Telling a region where the simulator fails from runs that fail by chance, or at single points.

Each failed run is tried again a short way off. One good run there clears it. If try after try
fails too, it lies in a region of failures.
"""

from dataclasses import dataclass, replace
from math import ceil, log
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from ...arrays import Array
from ...certificates.certificate import Cells, Certificate
from ...domain import Domain
from ...estimation.exploration import distinct, farthest
from ...estimation.window import Window
from ...geometry.leaving_out import NEAR, clustered, uncleared
from ...samples import Samples

STREAK = 3  # failures close together, after which the other work waits for the tries
_FALSE_ALARM = 1e-5  # the chance that failures at random pass for a region around one of them
_RATES = (0.25, 0.8)  # the share of runs that fail by chance is taken to lie between these
_OUTLINES = 4  # rounds of runs that show how far a region reaches
_FEW_INPUTS = 6  # with more than this, a box around the failures says little, at great length
_TRIES = 16  # steps from a failure, of which one that stays in the region is run
_LOOKS = 20  # batches of scattered candidates, for the runs that outline a region


@dataclass(frozen=True, eq=False)
class FailingRegion:
    """A part of the domain where runs only fail.

    Attributes:
        inside: a point in it.
        box: shape (2, d); around the failures that lie in it, or among other failures.
        rounds: how many rounds of runs have shown how far it reaches.
    """

    inside: Array
    box: Array
    rounds: int

    @classmethod
    def of(cls, failed: Array, good: Array, earlier: Self | None) -> Self:
        sure, open_ = inside_region(failed, good), uncleared(failed, good)
        lost = np.vstack([sure, open_[clustered(open_, failed, good)]])
        box = np.array([lost.min(0), lost.max(0)])
        return cls(sure[0], box, earlier.rounds + 1 if earlier else 0)

    @property
    def outlined(self) -> bool:
        return self.rounds >= _OUTLINES

    def still_fails(self, good: Array) -> bool:
        return bool(len(uncleared(self.inside[None], good)))

    def describe(self, domain: Domain) -> str:
        points = domain.from_unit(np.vstack([self.inside, self.box]))
        inside, low, high = map(domain.describe, points)
        box = f" They were seen to fail in the box from ({low}) to ({high})."
        return f"Runs only fail in a region around ({inside}).{box * (domain.d <= _FEW_INPUTS)}"

    def voids(self, certificate: Certificate) -> Certificate:
        """The certificate with no bound in this region, and so none over the domain."""
        domain, cells = certificate.domain, certificate.cells
        low, high = domain.from_unit(self.box)
        return replace(
            certificate,
            notes=(self.describe(domain), *certificate.notes),
            bound=np.inf,
            bounds=np.full(certificate.bounds.shape, np.inf),
            worst=domain.from_unit(self.inside[None])[0],
            cells=Cells(
                np.vstack([cells.low, low]),
                np.vstack([cells.high, high]),
                np.append(cells.bounds, np.inf),
            ),
        )


def inside_region(failed: Array, good: Array) -> Array:
    """The failures around which too many tries have failed for that to be chance."""
    rate = np.clip(len(failed) / (len(failed) + len(good)), *_RATES)
    open_ = uncleared(failed, good)
    return open_[_tries(open_, failed) >= ceil(log(_FALSE_ALARM) / log(rate))]


def longest_streak(failed: Array, good: Array) -> int:
    """The most failures that lie close together, with no good run among them."""
    return int(_tries(uncleared(failed, good), failed).max(initial=0))


def retries(failed: Array, samples: Samples, pending: Array, rng: np.random.Generator) -> Array:
    """Points close to the uncleared failures: one for each, or several for a long streak."""
    good = samples.u
    centres = uncleared(uncleared(failed, good), pending)
    # Tries follow the failure that they are close to, so the first of each cluster stands for it.
    later = KDTree(centres).query_pairs(NEAR, p=np.inf, output_type="ndarray")[:, 1]
    centres = np.delete(centres, later, axis=0)
    tries = _tries(centres, failed)
    if tries.max(initial=0) >= STREAK:  # one region is enough to settle the matter
        centres = np.repeat(centres[[tries.argmax()]], (tries.max() + 1) // 2, axis=0)
    else:
        order = np.lexsort((~clustered(centres, failed, good), -tries))
        centres = centres[order[: 4 + len(good) // 10]]
    # A run may fail for being on the very edge, so a try that is inside is preferred.
    moved = centres + rng.uniform(-NEAR / 2, NEAR / 2, (_TRIES, *centres.shape))
    moved = 1 - np.abs(1 - np.abs(moved))  # reflected into the cube
    moved, inside = Window.whole(samples.domain).tried(lambda u: np.zeros(len(u)), moved)
    return samples.region.nearest(moved[inside.argmax(0), range(len(centres))])


def outline(failed: Array, samples: Samples, rng: np.random.Generator) -> Array:
    """Points that show how far a region reaches: spread over where the nearest run has failed."""
    good, whole = samples.u, Window.whole(samples.domain)
    d, open_ = good.shape[1], uncleared(failed, good)
    places = whole.moved_in(np.vstack([whole.scattered(rng) for _ in range(_LOOKS)]))
    places = distinct(np.vstack([places, whole.landmarks(rng)]), np.vstack([good, failed]))
    places = places[KDTree(open_).query(places)[0] < 1.5 * KDTree(good).query(places)[0]]
    return farthest(2 * d + 4, places, np.vstack([good, failed]))


def _tries(points: Array, failed: Array) -> Array:
    return np.asarray(KDTree(failed).query_ball_point(points, NEAR, p=np.inf, return_length=True))
