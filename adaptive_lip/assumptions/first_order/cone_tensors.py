"""How high some chosen cones reach on boxes, and planes that lie over them, in torch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...band import Boxes
from ..regional import Raster


@dataclass(frozen=True, eq=False)
class ConeTensors:
    """The cones over f and over −f, less their trend, as 2m columns.

    Tensors have the axes (d, k, 2m, b), or the last of them: inputs, candidate samples, columns and
    boxes. With the long axis last, torch's loops are several times faster.

    Attributes:
        points, heights: the apexes, of shapes (d, n) and (2m, n).
        factor, up, down: shapes (2m, 1) and (d, 1, 2m, 1); as in `Cones`.
        bounded: whether `up` and `down` are finite, and so alike.
    """

    points: Tensor
    heights: Tensor
    factor: Tensor
    up: Tensor
    down: Tensor
    norm: float
    bounded: bool
    raster: Raster | None

    def planes(self, boxes: Boxes, index: Tensor) -> tuple[Tensor, Tensor]:
        """Some planes over U on each box: values at the centre (k, 2m, b), slopes (d, k, 2m, b)."""
        ahead, behind, K = self._steps(boxes, index)
        half, heights = inputs_first(boxes.half), self._apex_heights(index)
        if self.norm == 2:
            # For any t > 0, ‖v‖ ≤ (‖v‖²/t + t)/2, and each v_j² lies under its chord. This is
            # tight where ‖v‖ = t, so t is a distance between the typical and the farthest corner's.
            first, last = (self.up * behind) ** 2, (self.up * ahead) ** 2
            square = (first + last).sum(0) / 2
            t = ((square + torch.maximum(first, last).sum(0)) / 2).sqrt_().clamp_(min=1e-300)
            value = heights + K * (square / t + t) / 2
            gradient = (self.up**2 / 2) * (ahead - behind) * (K / t)
        else:
            at_high, at_low = K * self.term(ahead, -ahead), K * self.term(-behind, behind)
            gradient = ((at_high - at_low) / (2 * half)).nan_to_num_(0, 0, 0)  # each term's chord
            far = torch.maximum(at_high, at_low)
            if self.norm == np.inf:  # the largest term alone is followed
                gradient = gradient * (far == far.amax(0))
            swing = gradient * half
            ends = torch.maximum(at_high - swing, at_low + swing)
            swing = swing.abs_()
            value = heights + (
                ends.sum(0) if self.norm == 1 else (ends - swing).amax(0) + swing.sum(0)
            )
        # Maxima lie on the ridge between two cones, where their mean is far closer than either.
        values = [value, value.mean(0, keepdim=True)]
        gradients = [gradient, gradient.mean(1, keepdim=True)]
        if self.norm == np.inf:
            values.append(heights[:1] + far[:, :1].amax(0))
            gradients.append(torch.zeros_like(gradients[1]))
        value, gradient = torch.cat(values), torch.cat(gradients, 1)
        return value.nan_to_num_(np.inf, np.inf), gradient.nan_to_num_(0, 0, 0)

    def far_corner(self, boxes: Boxes, index: Tensor) -> Tensor:
        """The highest that the cones `index` reach on each box, with no trend."""
        ahead, behind, K = self._steps(boxes, index)
        reach = self.reach(self.term(ahead, behind))
        return self._apex_heights(index) + torch.where(reach > 0, K * reach, 0.0)

    def reach(self, terms: Tensor) -> Tensor:
        """The norm of the inputs' terms, which lie along the first axis."""
        if self.norm == np.inf:
            return terms.amax(0)
        return terms.sum(0) if self.norm == 1 else (terms * terms).sum(0).sqrt()

    def _steps(self, boxes: Boxes, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How far each box goes ahead of and behind the samples `index`, and the cones' factors."""
        apex = self.points.gather(1, index.reshape(1, -1).expand(len(self.points), -1))
        apex = apex.view(len(apex), *index.shape)
        low, high, K = inputs_first(boxes.low), inputs_first(boxes.high), self.factor
        if self.raster:
            hull = torch.minimum(low, apex).movedim(0, -1), torch.maximum(high, apex).movedim(0, -1)
            K = K * self.raster.over(*hull)
        return high - apex, apex - low, K

    def _apex_heights(self, index: Tensor) -> Tensor:
        return self.heights.expand(len(index), -1, -1).gather(2, index)

    def term(self, ahead: Tensor, behind: Tensor) -> Tensor:
        """The largest t_j over each box, for each axis j."""
        if self.bounded:
            return self.up * torch.maximum(ahead, behind)
        return torch.maximum(
            torch.where(ahead > 0, self.up * ahead, 0.0),
            torch.where(behind > 0, self.down * behind, 0.0),
        )


def inputs_first(values: Tensor) -> Tensor:
    """Shape (b, d) as (d, 1, 1, b)."""
    return values.T.contiguous()[:, None, None]
