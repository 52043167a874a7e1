"""Refinement for a field that is linear between its nodes, so that the mesh costs no runs."""

from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np

from ..arrays import Array
from ..assumptions.base import Corridor
from ..assumptions.field_errors import half_width
from ..assumptions.half_width import CorridorObjective
from ..assumptions.multilinear import FieldCorridor, parted
from ..designs.base import Requirement
from ..designs.forecast import Forecast, forecast_design
from ..samples import Samples
from ..study import Study
from ..surrogates.base import Surrogate
from ..surrogates.interpolated import Interpolated
from .base import Request
from .on_mesh import OnMesh
from .planner import Planner


class BetweenNodes(OnMesh):
    """Runs are laid out as if the field at the nodes were the output."""

    unmendable = (
        "No run can mend the model's error between the nodes: at {where}, in a run that was made, "
        "the bound is {excess:.3g} times what is allowed. Use a model that follows the interpolant "
        "more closely, Guarded(model), or a looser target."
    )

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        if isinstance(model := self.trainer.model, Surrogate):
            self.trainer.model = Interpolated(model, list(study.mesh))
        stated = parted(study.assumptions)[0]
        self.planner = Planner(
            replace(study, domain=study.inputs, assumptions=stated, mesh=()), rng
        )

    def lay_out(self, corridor: Corridor, request: Request) -> Array | None:
        if (need := self._nodal_requirement(corridor)) is None:
            return super().lay_out(corridor, request)
        return self.planner.lay_out(cast(FieldCorridor, corridor).nodal, need, request)

    def forecast(self, samples: Samples) -> Forecast:
        corridor = cast(FieldCorridor, self.study.corridor(samples))
        if (need := self._nodal_requirement(corridor)) is None:
            return Forecast(None)
        return forecast_design(corridor.nodal, copy(self.planner).informed(corridor.nodal, need))

    def _nodal_requirement(self, corridor: Corridor) -> Requirement | None:
        need, count = self.requirement(corridor), cast(FieldCorridor, corridor).interpolation.count
        if need is None or need.room:
            return None
        return replace(need, tolerance=np.tile(need.tolerance, count))

    def _error(self, corridor: Corridor) -> CorridorObjective:
        if self.model_counts or self.study.goal.error_limit(corridor.samples) is None:
            return super()._error(corridor)
        return half_width(corridor)
