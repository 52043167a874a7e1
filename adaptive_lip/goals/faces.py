"""Where an extreme must lie: an input whose slope has one sign pins it to a face of the domain."""

import numpy as np

from ..arrays import Mask
from ..assumptions.base import Corridor
from ..assumptions.first_order.cones import Cones
from ..region import Box, Region


def face_of_extreme(corridor: Corridor, outputs: Mask, sign: int) -> Region:
    """The face on which each of some outputs (m,) has its maximum, or with sign −1 its minimum.

    Curvature bounds need runs on all sides, so it is the whole region unless slopes alone suffice.
    """
    whole, shape = corridor.samples.region, (len(outputs), corridor.samples.domain.d)
    cones = [part for part in getattr(corridor, "parts", [corridor]) if isinstance(part, Cones)]
    if not (any(part.closes for part in cones) and isinstance(whole, Box) and outputs.any()):
        return whole
    least = np.max([np.broadcast_to(part.low, shape) for part in cones], axis=0)[outputs]
    most = np.min([np.broadcast_to(part.high, shape) for part in cones], axis=0)[outputs]
    up, down = ((least >= 0).all(0), (most <= 0).all(0))[::sign]
    low = np.where(up, whole.high, whole.low)
    return Box(low, np.where(down & ~up, whole.low, whole.high))
