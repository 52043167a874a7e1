"""Refinement for a simulator that returns a field: only the other inputs can be chosen."""

from dataclasses import replace
from math import ceil

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, first_of_each
from ..assumptions.base import Corridor
from ..compute import host
from ..designs.forecast import Forecast
from ..designs.lookup import design_for
from ..geometry.picking import untried
from ..goals.base import Goal
from ..region import Region
from ..samples import Samples
from ..search.refinement import Excuse
from ..stopping import Standing
from .base import Request
from .certified import Certified
from .resolution import resolving_corridor

_DENSE = 0.3  # of the way to the nearest node: runs this near leave the error to the mesh
_FAR_OVER = 2.0  # times the target: an error on a run's own field that no other run will mend
_CELLS = 400  # for each run, in a rough search for holes
_TIGHTER = (1.0, 0.7, 0.5, 0.25, 0.1)  # shares of the tolerance that a grid of runs is tried for


class OnMesh(Certified):
    """Runs go where the worst places lie, whatever their coordinates along the mesh."""

    unmendable = (
        "The mesh is too coarse for the target: at {where}, between the nodes of a run that was "
        "made, the bound is {excess:.3g} times what is allowed. Use a finer mesh, a looser target, "
        "or a stronger assumption."
    )

    def bound(self, samples: Samples) -> Standing:
        standing = super().bound(samples)
        if standing.met or standing.trouble:
            return standing
        return replace(standing, trouble=self._too_coarse(samples))

    def parts(self, corridor: Corridor) -> list[tuple[Goal, Region]]:
        return [(self.study.goal, corridor.samples.region)]

    def review(self, samples: Samples) -> float | None:
        resolving_corridor(self.study, samples)
        return None

    def holes(self, excused: Excuse | None = None) -> tuple[Array, Array]:
        """A hole is a tube along the mesh, so a rough search serves until it finds none."""
        search, budget = self.search, self.search.max_cells
        if self._holes is None or excused:
            runs = len(self.study.runs(self.corridor.samples))
            search.max_cells = min(budget, len(search.leaves) + _CELLS * runs)
            errors = super().holes(excused)[1]
            search.max_cells = budget
            if search.spent and not (errors > 1).any():
                self._holes = None
        return super().holes(None if self._holes else excused)

    def lay_out(self, corridor: Corridor, request: Request) -> Array | None:
        """Only an assumption that needs a tensor grid has a design that runs can follow."""
        need, d = self.requirement(corridor), self.study.inputs.d
        if need is None or need.room:
            return None
        tried = np.vstack([self.study.runs(corridor.samples), request.pending, request.failed])
        for share in _TIGHTER:
            design = design_for(corridor, replace(need, tolerance=share * need.tolerance))
            if design and not design.ordered:
                return None
            points = design.points()[:, :d] if design else tried[:0]
            points = points[first_of_each(points)]
            if len(points := points[untried(points, tried)]) or len(request.pending):
                return points if design else None
        return None

    def forecast(self, samples: Samples) -> Forecast:
        """Rough: the runs of a design that could choose the nodes too."""
        inputs, need = self.study.inputs, self.requirement(corridor := self.study.corridor(samples))
        design = design_for(corridor, need) if need and not need.room else None
        if design is None or not np.isfinite(design.calls):
            return Forecast(None)
        along = design.per_axis[: inputs.d]
        calls = ceil(max(design.calls / design.per_axis[inputs.d :].prod(), along.prod()))
        return Forecast(calls, per_input=dict(zip(inputs.free_names, along.tolist(), strict=True)))

    def _too_coarse(self, samples: Samples) -> str | None:
        """Looks at each hole's place on the mesh, in the field of the run nearest to it."""
        study, error, d = self.study, self.search.objective, self.study.inputs.d
        holes, aspect, runs = self.holes()[0], self.corridor.aspect, study.runs(samples)
        if not len(holes):
            return None
        apart, nearest = KDTree(runs * aspect[:d]).query(holes[:, :d] * aspect[:d])
        places = np.c_[runs[nearest], holes[:, d:]]
        errors = study.compute.map(error.at, places, error.footprint)
        excess = (errors / host(self.search.unit)).max(1)
        dense = apart < _DENSE * np.linalg.norm(study.gaps * aspect[d:])
        # With few runs a model may be poor between the nodes, and a corridor open.
        lost = np.isfinite(excess) & ((excess > _FAR_OVER) | dense & (excess > 1))
        if not lost.any() or len(runs) < 2**d + 2 * d:
            return None
        worst = np.flatnonzero(lost)[excess[lost].argmax()]
        where = study.domain.describe(study.domain.from_unit(places[[worst]])[0])
        return self.unmendable.format(where=where, excess=excess[worst])
