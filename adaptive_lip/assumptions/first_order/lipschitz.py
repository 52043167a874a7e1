"""One constant that limits how fast the output can change."""

from copy import copy
from typing import Any, Self

import numpy as np

from ...arrays import Array, Plain, brief, non_negative, numbers
from ...compute import Compute
from ...domain import Domain
from ...errors import InputError
from ...outputs import by_output
from ...samples import Samples
from ..arguments import read_scale, scaled_sides, show_scale
from ..base import Assumption
from ..regional import Raster, is_regional, restored
from .cones import Cones


class Lipschitz(Assumption):
    """|f(x) − f(x′)| ≤ K‖(x − x′)/scale‖.

    Args:
        K: one number, `Regions`, or a function (low, high) -> the constant on each box, whose
            corners have shape (n, inputs) and physical units.
        norm: 1, 2 or inf.
        scale: a length for each input, by name or in order; in decades on a `Log` axis.
        per_output: in place of K, an array of the output's shape, or a dict by name.
        estimated: marks a constant that was inferred from samples, and so cannot certify.
    """

    def __init__(
        self,
        K: Any = None,
        *,
        norm: Any = 2,
        scale: Any = None,
        per_output: Any = None,
        estimated: bool = False,
    ) -> None:
        if (K is None) == (per_output is None):
            raise InputError("Lipschitz takes either K or per_output=, and not both.")
        K = restored(K)
        if K is not None and not is_regional(K):
            if np.iterable(K) and not isinstance(K, str):
                raise InputError(
                    f"K must be one number; got {K!r:.80}. For a limit on each input use Slopes, "
                    "and for a constant for each output use Lipschitz(per_output=...)."
                )
            K = float(non_negative(K, "K"))
        if np.ndim(norm) or float(numbers(norm, "norm")) not in (1, 2, np.inf):
            raise InputError(f"norm must be 1, 2 or inf; got {norm!r}.")
        self.K, self.norm, self.scale = K, float(norm), read_scale(scale)
        self.per_output = (
            None if per_output is None else by_output(per_output, "per_output", non_negative)
        )
        self.estimated = estimated

    def settled(self, domain: Domain) -> Self:
        if not is_regional(self.K):
            return self
        settled = copy(self)
        settled.K = Raster.of(self.K, domain)
        if (least := settled.K.values.min()) < 0:
            raise InputError(f"A regional K must be at least 0; got {least:g}.")
        return settled

    def corridor(self, samples: Samples, compute: Compute) -> Cones:
        K = self.settled(samples.domain).K
        raster = K if isinstance(K, Raster) else None
        constant = 1.0 if raster else self.per_output if K is None else K
        factor = samples.per_output(constant, "per_output")
        sides = scaled_sides(self.scale, samples.domain)[None]
        return _LipschitzCones(self, samples, compute, -sides, sides, self.norm, factor, raster)

    def reaches_outside(self, convex: bool) -> bool:
        return is_regional(self.K) and not convex

    def arguments(self) -> Plain:
        return vars(self) | {"K": self.K.state() if isinstance(self.K, Raster) else self.K}

    def __repr__(self) -> str:
        if self.per_output is not None:
            constant = f"per_output={brief(self.per_output)}"
        else:
            constant = getattr(self.K, "__name__", repr(self.K)).removesuffix(".0")
        norm = "" if self.norm == 2 else f", norm={self.norm:g}"
        estimated = ", estimated=True" if self.estimated else ""
        return f"Lipschitz({constant}{norm}{show_scale(self.scale)}{estimated})"


class _LipschitzCones(Cones):
    def remedy(self, output: int, step: Array, rise: float, stretch: float) -> tuple[str, float]:
        needed = rise / np.linalg.norm(step * self.high[0], self.norm)
        where = "between them" if self.raster else "for all the samples"
        return f"K must be at least {needed:.6g} {where}", float(needed)
