"""A design for slopes that are limited on one side only: halving boxes, and running their ends."""

import numpy as np
import torch

from ..arrays import Array
from ..assumptions.base import Corridor
from ..band import Boxes
from ..geometry.picking import untried
from ..region import Region
from .base import Design, Requirement

_HALVINGS = 36  # of each side, at most


def monotone_design(corridor: Corridor, need: Requirement, directions: Array) -> Design | None:
    """The next runs, or None if none is needed.

    A run bounds f only over an orthant, so a box needs one at the corner where f is largest and one
    at the opposite corner. A box that has both and is still too wide is halved.

    Args:
        directions: shape (k, d); for each kind of output, 1 or −1 along the axes where f may rise
            or fall without limit, and 0 along the others.
    """
    samples, compute, d = corridor.samples, corridor.compute, corridor.d
    allowed = 2 * samples.noise + need.tolerance * (2 if need.guarded else 1)
    tried = samples.u if need.failed is None else np.vstack([samples.u, need.failed])
    corners, region = np.unique(np.vstack([directions, -directions]), axis=0), samples.region
    ends, wanted, calls = np.array([[np.zeros(d), np.ones(d)]]), [np.empty((0, d))], 0.0

    def as_run(u: Array) -> Array:
        """Where a run asked for at u lands, once it is rounded to physical units."""
        return samples.domain.to_unit(samples.domain.from_unit(u.reshape(-1, d))).reshape(u.shape)

    for step in range(_HALVINGS * d):
        widths = compute.map(
            lambda ends: corridor.width(Boxes(ends[:, 0], ends[:, 1])),
            as_run(ends),
            corridor.footprint,
        )
        excess = (widths / allowed).max(1)
        ends, excess = ends[excess > 1], excess[excess > 1]
        # The edge does not depend on the inputs with no limit, so runs move only along the others.
        centres = region.nearest(ends.mean(1))
        needed = np.where(
            corners > 0, ends[:, 1:], np.where(corners < 0, ends[:, :1], centres[:, None])
        )
        missing = untried(as_run(needed).reshape(-1, d), tried).reshape(needed.shape[:2])
        wanted.append(needed[missing])
        waiting = missing.any(1)
        calls += (excess[waiting] ** d).sum()
        if not len(ends := _halved(ends[~waiting], step % d, region)):
            break
    points = np.random.default_rng(0).permutation(np.unique(np.vstack(wanted), axis=0))
    # Before its box is halved, a new box is only as narrow as its parent: about twice too wide.
    calls = len(samples) + max(calls / 2, len(points))
    per_axis = np.full(d, calls ** (1 / d))
    return Design(calls, per_axis, lambda: points, ordered=True) if len(points) else None


def _halved(ends: Array, axis: int, region: Region) -> Array:
    """The halves of boxes (b, 2, d) that may lie in the region. Neighbours share their corners.

    Between two levels that are next to each other there is nothing to bound, so they are parted.
    """
    lower, upper, (low, high) = ends.copy(), ends.copy(), ends[..., axis].T
    middle = region.snapped(ends.mean(1))[:, axis]
    parted = high - low < 1.5 * region.steps[axis]
    lower[:, 1, axis], upper[:, 0, axis] = np.where(parted, [low, high], middle)
    ends = np.unique(np.vstack([lower, upper]), axis=0)
    return ends[~region.excludes(Boxes(*torch.tensor(ends).unbind(1))).numpy()]
