"""Limits on the eigenvalues of the Hessian."""

from copy import copy
from typing import Any, Self

import numpy as np

from ...arrays import Plain, brief, non_negative
from ...compute import Compute
from ...domain import Domain
from ...errors import InputError
from ...outputs import by_output
from ...samples import Samples
from ..arguments import read_pair, read_scale, scaled_sides, show_scale
from ..base import Assumption
from ..regional import Raster, is_regional, restored
from .corridor import CurvatureCorridor
from .limits import Ceiling, Limits


class Curvature(Assumption):
    """The eigenvalues of the Hessian, in the coordinates x/scale, lie in [−M, M] or [low, high].

    Args:
        M: one number, `Regions`, or a function (low, high) -> the constant on each box, whose
            corners have shape (n, inputs) and physical units.
        low, high: in place of M. Each is given as M is, or as an array of the output's shape.
            One that is left out is infinite, and leaves one side of the corridor open.
        scale: a length for each input, by name or in order; in decades on a `Log` axis.
        per_output: in place of M, an array of the output's shape, or a dict by name.
        estimated: marks a constant that was inferred from samples, and so cannot certify.
    """

    def __init__(
        self,
        M: Any = None,
        *,
        low: Any = None,
        high: Any = None,
        scale: Any = None,
        per_output: Any = None,
        estimated: bool = False,
    ) -> None:
        signed = low is not None or high is not None
        if (M is not None) + (per_output is not None) + signed != 1:
            raise InputError("Curvature takes just one of: M, low= and high=, or per_output=.")
        M, low, high = _constant(M, "M"), _constant(low, "low"), _constant(high, "high")
        if isinstance(M, np.ndarray | dict):
            if isinstance(M, dict) or M.ndim:
                raise InputError(
                    f"M must be one number; got {brief(M)}. For signed limits use "
                    "Curvature(low=, high=), for limits on each input use AxisCurvature, and for "
                    "a constant for each output use Curvature(per_output=...)."
                )
            M = non_negative(M.item(), "M")
        ends = ((low, -np.inf), (high, np.inf))
        read_pair(
            tuple(end.tolist() if isinstance(end, np.ndarray) else far for end, far in ends),
            "Curvature's limits",
        )
        self.M, self.low, self.high, self.scale = M, low, high, read_scale(scale)
        self.per_output = (
            None if per_output is None else by_output(per_output, "per_output", non_negative)
        )
        self.estimated = estimated

    def settled(self, domain: Domain) -> Self:
        settled = copy(self)
        for name in ("M", "low", "high"):
            if is_regional(constant := getattr(self, name)):
                setattr(settled, name, Raster.of(constant, domain))
        if isinstance(settled.M, Raster) and (least := settled.M.values.min()) < 0:
            raise InputError(f"A regional M must be at least 0; got {least:g}.")
        return settled

    def corridor(self, samples: Samples, compute: Compute) -> CurvatureCorridor:
        own = self.settled(samples.domain)
        size = own.per_output if own.M is None else own.M
        if size is None:
            down = _ceiling(own.low, -1, samples, "low")
            limits = Limits(down, _ceiling(own.high, 1, samples, "high"))
        else:
            both = _ceiling(size, 1, samples, "per_output")
            limits = Limits(both, both)
        if not limits.ordered():
            raise InputError(f"{self} must have low <= high everywhere in the domain.")
        sides = scaled_sides(self.scale, samples.domain)
        return CurvatureCorridor(own, samples, compute, limits, sides)

    def reaches_outside(self, convex: bool) -> bool:
        return not convex or any(map(is_regional, (self.M, self.low, self.high)))

    def arguments(self) -> Plain:
        items = vars(self).items()
        return {name: item.state() if isinstance(item, Raster) else item for name, item in items}

    def __repr__(self) -> str:
        given = {"": self.M, "low=": self.low, "high=": self.high, "per_output=": self.per_output}
        shown = ", ".join(
            name + (getattr(item, "__name__", repr(item)) if is_regional(item) else brief(item))
            for name, item in given.items()
            if item is not None
        )
        return f"Curvature({shown}{show_scale(self.scale)}{', estimated=True' * self.estimated})"


def _constant(value: Any, name: str) -> Any:
    """None, a regional constant, or an array."""
    value = restored(value)
    return value if value is None or is_regional(value) else by_output(value, name)


def _ceiling(limit: Any, sign: int, samples: Samples, name: str) -> Ceiling:
    if isinstance(limit, Raster):
        return limit if sign > 0 else Raster(limit.domain, limit.edges, -limit.values)
    return sign * samples.per_output(sign * np.inf if limit is None else limit, name)
