"""What one-sided slopes tell a goal: the face that holds an extreme, and where a run helps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Mask
from ..assumptions.base import Corridor
from ..assumptions.coverage import parts_of
from ..assumptions.first_order.cones import Cones
from ..region import Region

_HALVINGS = 20  # at most, of a step past a hole


def face_of_extreme(corridor: Corridor, outputs: Mask, sign: int) -> Region:
    """The face on which each of some outputs (m,) has its maximum, or with sign −1 its minimum.

    Curvature bounds need runs on all sides, so it is the whole region unless slopes alone suffice.
    An input that the region's edge depends on is not pinned: its face may lie outside.
    """
    whole, slopes = corridor.samples.region, _slopes(corridor)
    if slopes is None or not outputs.any():
        return whole
    least, most = slopes[:, outputs]
    up, down = (np.array([(least >= 0).all(0), (most <= 0).all(0)]) & ~whole.limited)[::sign]
    low = np.where(up, whole.high, whole.low)
    return whole.face(low, np.where(down & ~up, whole.low, whole.high))


def past_holes(corridor: Corridor, holes: Array, room: Callable[[Array], Any]) -> Array:
    """Where to run for some holes (k, d), given the goal's `room` as a function of f's values.

    Along an input with one infinite slope limit, a run lowers U on only one side of itself, and
    raises L on only the other. Runs inside a hole never close it, so they go a little past it.
    """
    samples, slopes = corridor.samples, _slopes(corridor)
    if slopes is None or not (len(holes) and len(samples)):
        return holes
    # The finite limit is the rate at which the room is used up.
    rates = np.where(np.isinf(slopes[1]), -slopes[0], np.where(np.isinf(slopes[0]), slopes[1], 0))
    if not (rates > 0).any():
        return holes
    tree = KDTree(samples.u)
    values = samples.y[tree.query(holes)[1]]
    if (sides := room(values)) is None:
        return holes
    rooms, (low, high) = np.hstack(sides), corridor.interval(holes)
    used = np.where(np.isinf(rooms), 0, np.hstack([high - values, values - low]))
    worst = (used - rooms).argmax(1)  # a column of U, or after those, of L
    rates, open_above = rates[worst % corridor.m], np.isinf(slopes[1, worst % corridor.m])
    spare = np.nan_to_num(rooms[np.arange(len(holes)), worst], posinf=0).clip(0)
    steps = spare[:, None] / (2 * corridor.d * np.where(rates > 0, rates, np.inf))  # half of it
    steps = np.where(open_above == (worst < corridor.m)[:, None], steps, -steps).clip(-1, 1)
    for _ in range(_HALVINGS):  # a run where there is one already would tell nothing new
        apart = tree.query((holes + steps).clip(0, 1))[0]
        steps[apart < np.linalg.norm(steps, axis=1) / 2] /= 2
    return holes + steps


def _slopes(corridor: Corridor) -> Array | None:
    """Shape (2, m, d): the tightest limits of its cones. None unless those alone can bound f."""
    cones = [part for part in parts_of(corridor) if isinstance(part, Cones)]
    if not any(part.closes and not part.edge_trouble for part in cones):
        return None
    shape = 2, corridor.m, corridor.d
    limits = np.array([np.broadcast_to([part.low, part.high], shape) for part in cones])
    return np.array([limits[:, 0].max(0), limits[:, 1].min(0)])
