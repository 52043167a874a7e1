"""The design that suits a corridor."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from ..assumptions.base import Corridor
from ..assumptions.combined import Intersection
from ..assumptions.first_order.cones import Cones
from ..assumptions.second_order.axis_curvature import AxisCorridor
from ..assumptions.second_order.corridor import CurvatureCorridor
from . import curvature, slope, tensor_grid, uneven
from .base import WORST_FIRST, Design, Requirement


def design_for(corridor: Corridor, need: Requirement) -> Design | None:
    """A layout that meets the requirement. Without one, the worst places are sampled first."""
    if need.room is not None:
        return uneven.lay_out(corridor, need)
    return lay_out(corridor, need) if corridor.closes else None


@singledispatch
def lay_out(corridor: Corridor, need: Requirement) -> Design | None:
    """Register a function here for a corridor of your own."""
    return None


@lay_out.register
def _cheapest(corridor: Intersection, need: Requirement) -> Design | None:
    designs = [design for part in corridor.parts if (design := design_for(part, need))]
    whole = min((design.calls for design in designs if not design.uncovered), default=np.inf)
    designs = [
        replace(one, calls=one.calls + WORST_FIRST * one.uncovered * whole)
        if one.uncovered
        else one
        for one in designs
    ]
    return min(designs, key=lambda design: design.calls, default=None)


lay_out.register(Cones, slope.lay_out)
lay_out.register(CurvatureCorridor, curvature.lay_out)
lay_out.register(AxisCorridor, tensor_grid.lay_out)
