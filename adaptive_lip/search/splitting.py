"""Where a box is cut in two."""

import torch
from torch import Tensor

from ..assumptions.base import Corridor
from ..band import Boxes

SMALLEST = 2.0**-44  # half-width under which a side is not cut again
_PREFERENCE = 16  # a side that holds one of the corridor's cuts counts as so many times longer


def split(boxes: Boxes, corridor: Corridor, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
    """The two halves of each box, which depend on that box alone.

    A box is cut across its longest side, at the corridor's own cut there or else in the middle.
    Sides are measured in the corridor's metric or, where `evenly` (b,) says so, the unit cube's.
    """
    sides = boxes.half * corridor.compute.tensor(corridor.aspect)
    if evenly is not None:
        sides = torch.where(evenly[:, None], boxes.half, sides)
    sides, places = sides * (boxes.half > SMALLEST), boxes.centre
    if (cuts := corridor.cuts) is not None:
        columns = zip(cuts, places.T, strict=True)
        nearest = torch.stack([_nearest(places.new_tensor(axis), at) for axis, at in columns], 1)
        inside = (boxes.low < nearest) & (nearest < boxes.high)
        sides = torch.where(inside, _PREFERENCE * sides, sides)
        places = torch.where(inside, nearest, places)
    axis = sides.argmax(1, keepdim=True)
    place = places.gather(1, axis)
    lower = Boxes(boxes.low, boxes.high.scatter(1, axis, place))
    return lower, Boxes(boxes.low.scatter(1, axis, place), boxes.high)


def _nearest(cuts: Tensor, at: Tensor) -> Tensor:
    if not len(cuts):
        return torch.zeros_like(at)
    return cuts[torch.searchsorted((cuts[1:] + cuts[:-1]) / 2, at.contiguous())]
