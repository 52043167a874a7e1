"""The loop under a published bound: "grid", "voronoi" or "mesh"."""

from abc import abstractmethod
from dataclasses import replace
from math import ceil

import numpy as np

from ..arrays import Array, brief
from ..assumptions.base import Corridor
from ..certificates.certificate import Certificate
from ..designs.forecast import Forecast, check_affordable
from ..designs.lattice import Lattice, covering_lattice
from ..errors import InputError
from ..geometry.picking import among_failures, evenly_ordered, untried
from ..geometry.voronoi import check_size
from ..samples import Samples
from ..search.finding import Finding
from ..stopping import Standing
from ..strategies.base import Request, Strategy
from ..strategies.holes import HoleFiller
from ..strategies.resolution import check_inputs_resolve, resolving_corridor
from ..strategies.trainer import HOPELESS, REFIT, TRIAL, Trainer
from ..study import Study
from ..surrogates.lookup import new_model
from ..surrogates.model import Model
from ..surrogates.wrapped import Wrapped
from .bounds import require_box
from .constants import Constants, simulator_constant, with_attained
from .grid import cells_for, check_cells, grid_bound, grid_holes
from .voronoi import voronoi_bound, voronoi_holes

_PILOT = 0.1  # of a lattice's calls, at most, are run to settle the model and its constant
_ROUGH, _QUICK = 3, 1e5  # a grid of over so many cells is first searched so many times coarser
_STEEP, _MANY = 10, 10_000  # K_g over K_f, and the calls that it costs, past which a loop stops
_ENOUGH = (
    0.8  # of a lattice's calls: with so many runs in hand, filling holes is cheaper than a lattice
)


class Published(Strategy):
    """What the published bounds share: every point must be within one radius of a run."""

    corridor: Corridor  # on the samples that were last fitted
    constants: Constants
    _measured: Model | None = None  # the model that those constants are of

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        require_box(study.domain, study.method.name)
        self.trainer = Trainer(study, rng, study.surrogate or new_model("gp"))
        self.filler = HoleFiller(study, rng)
        nothing, name = study.no_samples(), study.method.name
        corridor = study.corridor(nothing)
        self.lengths, self.k_f = corridor.lengths, simulator_constant(corridor, name)
        check_cells(study.method.cells, study.domain.d)
        self.total, self.refitted = 2 * self.k_f, True  # until a model tells its own constant
        inner = self.model.bare()
        if (isinstance(inner, Wrapped) and np.isinf(inner.lipschitz_).any()) or (
            self.model.guarded and np.isinf(corridor.steepness(self.lengths)).any()
        ):
            raise InputError(
                f"method={name!r} needs a model with a finite Lipschitz constant, and "
                f"{self.model!r} has none here. Use method='refine', or another surrogate."
            )
        if name == "mesh" and not study.mesh:
            raise InputError(
                "method='mesh' needs mesh=[nodes, ...], the nodes at which each run gives the "
                "field. For a simulator of single points, use method='voronoi'."
            )
        if reason := self.obstacle(nothing, self.k_f):
            raise InputError(reason)

    @abstractmethod
    def search(self, corridor: Corridor) -> tuple[Finding, Array, Array]:
        """The bound, the places (k, d) that are over the target, and by what factor."""

    def slack(self, samples: Samples, total: Array) -> Array | float:
        """What the method adds to the bound, however many runs there are."""
        return 0.0

    def lay_out(self, corridor: Corridor, request: Request) -> Array | None:
        """The next part of a design, or None if it is time to fill holes."""
        return None

    @property
    def model(self) -> Model:
        assert self.trainer.model is not None
        return self.trainer.model

    def fit(self, samples: Samples) -> None:
        self.corridor, trainer, before = (
            resolving_corridor(self.study, samples),
            self.trainer,
            self.model,
        )
        if self.model.guarded:  # a guard is always about all the samples
            trainer.train(samples)
        if len(samples) >= 2 * trainer.trained:  # a misfit that was put up with may now train away
            trainer.accepted = 0.0
        self._trouble = trainer.fit(self.corridor)
        function = self.model.for_samples(samples, self.study.compute)
        earlier = self.constants if self.model is self._measured else None
        self.constants = Constants.of(
            function, self.corridor, self.study.method.name, None, earlier
        )
        self._measured = self.model
        self.total, self.refitted = self.constants.total, self.model is not before

    def bound(self, samples: Samples) -> Standing:
        self.found, holes, excess = self.search(self.corridor)
        self._holes, bound = (holes, excess), float(self.found.bounds.max())
        if (self.found.bounds <= self.study.tolerance(samples)).all():
            return Standing(bound, met=True)
        trainer, trouble = self.trainer, self._trouble
        if steep := self._too_steep(samples):
            trainer.on_trial = not trouble and len(samples) < TRIAL * samples.domain.d
            trainer.trained *= not trainer.on_trial  # it is fitted afresh to the next samples
        if len(self.study.runs(samples)) >= self._least_pilot and not trainer.on_trial:
            trouble = trouble or steep or self.obstacle(samples, self.total, trainer.misfit)
        return Standing(bound, trouble=trouble)

    def query(self, samples: Samples, request: Request) -> Array:
        if self.trainer.on_trial:
            return self.trainer.trial_points(samples, len(request.pending))
        corridor = self.corridor if len(samples) else resolving_corridor(self.study, samples)
        if not len(samples):
            check_inputs_resolve(self.study.inputs, self.forecast(samples))
        if not request.worst_first and (points := self.lay_out(corridor, request)) is not None:
            return points
        return self.filler.points(samples, request, lambda _: self._holes, self.lengths)

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        study, found = self.study, with_attained(self.found, self.constants.function, self.corridor)
        found = replace(found, notes=found.notes + study.method.unused)
        return self.model, Certificate.of(found, study.method.name, samples, study.assumptions)

    def review(self, samples: Samples) -> None:
        resolving_corridor(self.study, samples)

    def resume(self, model: Model) -> None:
        self.trainer.resume(model)

    def forecast(self, samples: Samples) -> Forecast:
        if (lattice := self.lattice(samples)) is None:
            return Forecast(None)
        looser = {"twice": 2, "five times": 5}
        others = {word: self.lattice(samples, factor) for word, factor in looser.items()}
        return Forecast(
            ceil(lattice.size),
            per_input=dict(
                zip(self.study.inputs.free_names, lattice.per_axis.tolist(), strict=True)
            ),
            alternatives={f"with {k} the target": ceil(v.size) for k, v in others.items() if v},
        )

    def obstacle(self, samples: Samples, total: Array, misfit: Array | float = 0.0) -> str | None:
        """Why no number of runs will do, given K_f + K_g or a lower bound on it."""
        study, slack = self.study, self.slack(samples, total)
        least = samples.noise + misfit + slack + total * self._mesh_reach
        if (least < study.tolerance(samples)).all():
            return None
        remedies = ["a finer mesh"] * bool(study.mesh) + ["more cells"] * bool(np.any(slack))
        return (
            f"With K_f + K_g of at least {brief(total.squeeze())}, method={study.method.name!r} "
            f"gives no bound under {brief(least.squeeze())} however many runs are made, and the "
            f"target is {study.goal}. Use "
            f"{', '.join([*remedies, 'a looser target'])} or method='refine'."
        )

    def lattice(self, samples: Samples, looser: float = 1.0) -> Lattice | None:
        """The runs that bring every point within reach, if the model stays as it is."""
        margin = self.study.margin(samples)
        left = looser * self.study.tolerance(samples) - samples.noise
        left = left - self.slack(samples, self.total)
        # A misfit under REFIT is not trained away, so room is left for it, as far as there is any.
        spare = np.minimum(REFIT * margin, (left - self.total * self._mesh_reach) / 2)
        left = left - np.clip(1.25 * self.trainer.misfit, spare, HOPELESS * margin)
        reach = min(float((left / np.maximum(self.total, 1e-150)).min()), 1e100)
        if reach <= self._mesh_reach:
            return None
        sides = self.lengths[: self.study.inputs.d] / np.sqrt(reach**2 - self._mesh_reach**2)
        return covering_lattice(tuple(sides.clip(1e-6, 1e12)), 2)

    def _too_steep(self, samples: Samples) -> str | None:
        """Whether the model's constant, and not the simulator's, would cost a great many runs."""
        lattice, k_g = self.lattice(samples), self.constants.k_g
        if (k_g <= _STEEP * self.k_f).all() or not lattice or lattice.size < _MANY:
            return None
        return (
            f"{self.model!r} has K_g = {brief(k_g.squeeze())} against K_f = "
            f"{brief(self.k_f.squeeze())}, so method={self.study.method.name!r} would take about "
            f"{lattice.size:,.0f} calls. Use another surrogate, or method='refine'."
        )

    @property
    def _mesh_reach(self) -> float:
        """How far a point can be from the nearest node, along the mesh axes."""
        return float(np.linalg.norm(self.study.gaps * self.lengths[self.study.inputs.d :]))

    @property
    def _least_pilot(self) -> int:
        return 8 * self.study.inputs.d + 8


class WorstCells(Published):
    """The published loop: fit, map the grid, and run the centres of the worst cells."""

    rough = False  # whether the last search ended on the coarser grid

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        if self.rough:
            cells, target = self.study.method.cells, self.study.tolerance(samples)
            self.found, self.rough = grid_bound(self.constants, samples, cells, target), False
        return super().conclude(samples)

    def search(self, corridor: Corridor) -> tuple[Finding, Array, Array]:
        constants, target = self.constants, self.study.tolerance(corridor.samples)
        cells = self.study.method.cells or cells_for(self.total, self.lengths, target)
        self.rough = False
        if cells ** len(self.lengths) > _QUICK and cells > _ROUGH**2:
            rough = cells // _ROUGH
            more = self._half_diagonal(rough) - self._half_diagonal(cells)
            found = grid_holes(constants, corridor, target + self.total * more, rough)
            self.rough = len(found[1]) > 0
            if self.rough:
                return found
        return grid_holes(constants, corridor, target, cells)

    def slack(self, samples: Samples, total: Array) -> Array:
        chosen = cells_for(total, self.lengths, self.study.tolerance(samples))
        return total * self._half_diagonal(self.study.method.cells or chosen)

    def _half_diagonal(self, cells: int) -> float:
        return float(np.linalg.norm(self.lengths)) / (2 * cells)


class Covering(Published):
    """Under the Voronoi and mesh bounds: a pilot, a lattice, then the worst vertices."""

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        check_size(1, study.inputs.d, "Use method='refine'.")
        self.laid = False

    def search(self, corridor: Corridor) -> tuple[Finding, Array, Array]:
        constants, product = self.constants, self.study.product(corridor.samples)
        holes = voronoi_holes(constants, product, self.study.tolerance(corridor.samples))
        return voronoi_bound(constants, product), *holes

    def lay_out(self, corridor: Corridor, request: Request) -> Array | None:
        samples, d = corridor.samples, self.study.inputs.d
        runs, lattice = self.study.runs(samples), self.lattice(samples)
        known, aspect = len(runs) + len(request.pending), self.lengths[:d]
        size = min(lattice.size if lattice else np.inf, known + request.budget)
        if self.laid or len(runs) > max(_ENOUGH * size, 0):
            return None
        most = max(self._least_pilot, 2 * len(runs) * self.refitted)
        pilot = int(np.clip(_PILOT * size, d + 2, most)) if lattice else self._least_pilot
        if len(runs) < (0.8 if lattice else 1) * pilot:
            count = max(pilot, min(request.wanted, size / 4))
            points = self.study.region.spread(
                max(int(count) - known, int(not len(request.pending))), self.rng
            )
            points = (
                points[~among_failures(points, runs, request.failed, aspect)]
                if len(runs)
                else points
            )
            if len(points) or len(request.pending):
                return points
        if lattice is None:
            return None
        if request.budget == np.inf:
            check_affordable(replace(self.forecast(samples), done=known))
        looser = 1.0
        while lattice.size > max(request.budget, 1):  # a run that must stop early ends even
            looser *= 1.05
            lattice = self.lattice(samples, looser) or lattice
        points, self.laid = lattice.points(), True
        points = points[untried(points, np.vstack([runs, request.pending, request.failed]))]
        points = points[~among_failures(points, runs, request.failed, aspect)]
        return evenly_ordered(points, aspect, self.rng) if len(points) else None
