"""Bands and gradient enclosures of a smooth function, from its Taylor form on each box."""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor

from ..arrays import ROUNDING
from ..band import Band, Boxes
from .enclosed import UNIT, Enclosed


def affordable_order(d: int, m: int) -> int:
    """The remainder's order: 3 keeps the Hessians, unless there are too many numbers in them."""
    return 3 if m * (d + 1) ** 2 <= 512 else 2


@dataclass(frozen=True, eq=False)
class Expansion:
    """A function's derivatives at the centres of boxes, and what they leave out on each box.

    Attributes:
        value, slope, hessian: shapes (b, m), (b, m, d) and (b, m, d, d); the last may be left out.
        remainder: shape (b, m); how far the function can be from this polynomial, with rounding.
        slope_remainder: shape (b, m, d); the same for each partial derivative.
    """

    value: Tensor
    slope: Tensor
    hessian: Tensor | None
    remainder: Tensor
    slope_remainder: Tensor


class Taylor(Enclosed):
    """A function that is enclosed by way of `expand`."""

    @abstractmethod
    def expand(self, boxes: Boxes) -> Expansion: ...

    def band(self, boxes: Boxes) -> Band:
        form, half = self.expand(boxes), boxes.half
        below = above = form.remainder * (1 + ROUNDING) + 2 * UNIT * form.value.abs()
        if form.hessian is not None:
            terms = form.hessian * (half[:, :, None] * half[:, None, :] / 2)[:, None]
            total = terms.abs().sum((-1, -2)) * (1 + ROUNDING)
            squares = terms.diagonal(dim1=-1, dim2=-2)  # each moves the value one way only
            below = below + (total - squares.clamp(min=0).sum(-1))
            above = above + (total + squares.clamp(max=0).sum(-1))
        return Band(form.value - below, form.value + above, form.slope)

    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        form = self.expand(boxes)
        radius = form.slope_remainder
        if form.hessian is not None:
            radius = radius + (form.hessian.abs() * boxes.half[:, None, None]).sum(-1)
        return form.slope, radius
