"""Goals and their evidence on a domain with choices, one combination at a time."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from ..arrays import Array
from ..assumptions.base import Corridor
from ..certificates.slices import part_of
from ..region import Region
from ..samples import Samples
from ..surrogates.switched import model_on
from .base import Goal, Room
from .evidence import Evidence, Known


class Pooled(Goal):
    """A goal on one slice that is judged by the runs of all.

    A slice that stays well under the best run of another then needs only a few runs of its own.
    """

    def __init__(self, goal: Goal, everything: Callable[[], Samples]) -> None:
        self.goal, self.everything = goal, everything

    def tolerance(self, samples: Samples) -> Array:
        return self.goal.tolerance(self._pool(samples))

    def excess(self, f: Known, samples: Samples) -> Tensor:
        return self.goal.excess(f, self._pool(samples))

    def share(self, f: Known, samples: Samples) -> Tensor:
        return self.goal.share(f, self._pool(samples))

    def room(self, values: Array, samples: Samples) -> Room | None:
        return self.goal.room(values, self._pool(samples))

    def merit(self, values: Array, samples: Samples) -> Array | None:
        return self.goal.merit(values, self._pool(samples))

    def parts(self, corridor: Corridor) -> list[tuple[Goal, Region]]:
        return [(Pooled(goal, self.everything), at) for goal, at in self.goal.parts(corridor)]

    def check(self, samples: Samples) -> None:
        self.goal.check(samples)

    @property
    def adapts(self) -> bool:
        return self.goal.adapts

    def __repr__(self) -> str:
        return repr(self.goal)

    def _pool(self, samples: Samples) -> Samples:
        return self.everything() if len(samples) else samples


class SlicedEvidence(Evidence):
    """The evidence of each slice, side by side.

    Args:
        kind_of: builds a slice's evidence, from the arguments of `Evidence`.
    """

    def __init__(self, kind_of: Callable[..., Evidence], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._kind_of = kind_of

    @cached_property
    def slices(self) -> list[Evidence]:
        return [
            self._kind_of(
                part_of(self.certificate, part.domain),
                partial(self._slice_corridor, i),
                partial(self._slice_model, part.domain),
                self.rtol,
                self.max_cells,
            )
            for i, part in enumerate(self.samples.slices)
        ]

    def volume(self, label: Callable[[Known], tuple[Tensor, Tensor]]) -> tuple[float, float]:
        domain = self.samples.domain
        if domain.limits and self.kind == "certified":  # the slices' sizes must be proven too
            return super().volume(label)
        sizes = [part.cover.volume if domain.limits else 1.0 for part in domain.slices()]
        least, most = np.average([part.volume(label) for part in self.slices], 0, sizes)
        return float(least), float(most)

    def interval(
        self, X: Array, is_open: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Array, Array]:
        domain = self.samples.domain
        ends = np.full((2, len(X), self.samples.y.shape[1]), [[[-np.inf]], [[np.inf]]])
        for part, rows in zip(self.slices, domain.by_slice(domain.to_unit(X)), strict=True):
            if len(rows):
                ends[:, rows] = part.interval(X[rows], is_open)
        return ends[0], ends[1]

    def _slice_corridor(self, i: int) -> Corridor:
        return self.corridor.slices[i]  # type: ignore[attr-defined]

    def _slice_model(self, part: Any) -> Any:
        return model_on(self.model(), part)
