"""What the user asked for, checked before any simulator time is spent."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .arrays import Array, Plain, count, non_negative
from .assumptions.base import Assumption, Corridor
from .assumptions.combined import (
    corridor_of,
    read_assumptions,
    restore_assumptions,
    store_assumptions,
)
from .assumptions.multilinear import parted, with_between
from .certificates.audit import share
from .compute import Compute
from .domain import Domain
from .errors import InputError, ShapeError, nearest_name
from .goals.absolute import read_goal
from .goals.base import Goal
from .mesh import Product, listed, read_mesh
from .outputs import Outputs, PerOutput, by_output
from .region import Region, region_of
from .registry import registered
from .samples import Samples
from .search.refinement import RTOL
from .surrogates.base import Surrogate
from .surrogates.columns import check_order
from .surrogates.guard import Guarded, unguarded
from .surrogates.imported.model import Imported
from .surrogates.lookup import new_model
from .surrogates.model import Model
from .surrogates.switched import model_on
from .surrogates.wrapped import OWN, Wrapped

METHODS = ("refine", "grid", "voronoi", "mesh", "estimate")


@dataclass(frozen=True)
class Method:
    """A way to certify, with its options checked."""

    name: str = "refine"
    rtol: float = RTOL
    max_cells: int | None = None
    cells: int | None = None

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise InputError(f"Unknown method {self.name!r}. {nearest_name(self.name, METHODS)}")
        if non_negative(self.rtol, "rtol").ndim:
            raise InputError(f"rtol must be one number; got {self.rtol!r}.")
        for option, owner in (("max_cells", "refine"), ("cells", "grid")):
            if (value := getattr(self, option)) is not None:
                count(value, option)
                if self.name != owner:
                    raise InputError(
                        f"{option} is an option of method={owner!r}, and the method is "
                        f"{self.name!r}. Leave it out, or change the method."
                    )

    @property
    def published(self) -> bool:
        return self.name in ("grid", "voronoi", "mesh")

    @property
    def unused(self) -> tuple[str, ...]:
        """A note for a published bound or an estimate, if options were set that it ignores."""
        if self.published:
            note = "rtol plays no part: this is the exact value of the method's formula."
            return (note,) * (self.rtol != RTOL)
        return ("rtol and max_cells play no part in an estimate.",) * (self != Method(self.name))


@dataclass(frozen=True, eq=False)
class Study:
    """A domain, assumptions and a goal, and how to reach it.

    Attributes:
        noise: one value, an array of the output's shape, or a dict by name.
        surrogate: an untrained model, or None to leave the choice to the loop.
        coverage: the share of the domain that an estimate's audit must show, if the user set it.
        mesh: if each run gives a field, the nodes of each of the domain's last axes.
    """

    domain: Domain
    assumptions: tuple[Assumption, ...]
    goal: Goal
    noise: PerOutput
    surrogate: Model | None
    method: Method
    compute: Compute
    coverage: float | None = None
    mesh: tuple[Array, ...] = ()

    @classmethod
    def of(
        cls,
        domain: Any,
        assume: Any,
        target: Any,
        noise: Any,
        surrogate: Any,
        method: Method,
        compute: Compute,
        coverage: Any = None,
        mesh: Any = None,
        between: Any = None,
    ) -> Self:
        domain = Domain(domain)
        domain.check()
        auto = isinstance(surrogate, str) and surrogate == "auto"
        study = cls(
            domain,
            read_assumptions(with_between(assume, between, mesh, domain, method.name), domain),
            read_goal(target),
            by_output(noise, "noise", non_negative),
            None if auto else new_model(surrogate),
            method,
            compute,
            None if coverage is None else share(coverage, "coverage", optional=True),
            () if mesh is None else tuple(read_mesh(mesh, domain)),
        )
        if study.mesh and not domain.free[: -len(study.mesh)].any():
            raise InputError(
                "mesh covers every input that varies, so there is no run to choose. For the one "
                "field that there is, use certify(..., mesh=)."
            )
        if study.mesh and not len(study._one_run):
            raise InputError(f"Along some axis, mesh has no node inside {domain}.")
        if study.surrogate is not None:
            bare = study.surrogate.bare()  # a bad inner model is refused now, not after the runs
            if isinstance(bare, Imported):
                bare.on(domain, compute)
        if isinstance(own := unguarded(study.surrogate), Wrapped):
            check_order(own.inputs or domain.names, domain)
        study.goal.check(study.no_samples())
        return study

    @property
    def between(self) -> str | None:
        """What the field is between the nodes, if that is stated. It is one of the assumptions."""
        return "linear" if parted(self.assumptions)[1] else None

    @property
    def is_estimated(self) -> bool:
        """Whether its error is learnt from the runs: on request, or as no runs could bound it."""
        closes = self.corridor(self.no_samples()).closes
        return self.method.name == "estimate" or not (closes or self.method.published)

    @cached_property
    def inputs(self) -> Domain:
        """What the simulator takes: the domain without its mesh axes."""
        domain = self.domain
        return domain.leading(len(domain.names) - len(self.mesh)) if self.mesh else domain

    @cached_property
    def region(self) -> Region:
        """Where runs are placed."""
        return region_of(self.inputs)

    @cached_property
    def gaps(self) -> Array:
        """For each mesh axis that varies, the farthest that a unit coordinate is from a node."""
        pairs = zip(self._one_run.far_ends(), self._one_run.nodes, strict=True) if self.mesh else ()
        return np.array([np.abs(ends - nodes).max() for ends, nodes in pairs])

    def samples(self, X: Array, y: Array | Outputs) -> Samples:
        """From runs as the simulator makes them. On a mesh, each gives a sample at every node."""
        if not len(X):
            return self.no_samples()
        if not self.mesh:
            return Samples.of(X, y, self.domain, self.noise)
        return listed(
            Product.of(X, y, self.mesh, self.domain, self.noise, linear=bool(self.between))
        )

    def runs(self, samples: Samples) -> Array:
        """The runs that gave these samples, in the unit coordinates of `inputs`."""
        return samples.u[:: len(self._one_run), : self.inputs.d] if self.mesh else samples.u

    def product(self, samples: Samples) -> Product:
        """These samples, as runs crossed with the mesh."""
        return Product.blocks(samples, self.mesh) if self.mesh else Product.plain(samples)

    @cached_property
    def _one_run(self) -> Product:
        field = np.zeros((1, *map(len, self.mesh)))
        return Product.of(
            self.inputs.low[None], field, self.mesh, self.domain, linear=bool(self.between)
        )

    def no_samples(self) -> Samples:
        """An empty set of samples, with the output's shape and names that the arguments imply."""
        shape: tuple[int, ...] = ()
        names: tuple[str, ...] = ()
        while True:
            X, y = np.empty((0, len(self.domain.names))), np.empty((0, *shape))
            unknown = tuple(f"output {j}" for j in range(len(names), int(np.prod(shape))))
            try:
                outputs = Outputs(y, names and names + unknown)
                samples = Samples.of(X, outputs, self.domain, self.noise)
                self.tolerance(samples)
                self.corridor(samples)
                return samples
            except ShapeError as error:
                if error.names:
                    names = tuple(dict.fromkeys(names + error.names))
                    shape = shape if np.prod(shape) >= len(names) else (len(names),)
                elif not shape or (names and np.prod(error.shape) > np.prod(shape)):
                    shape = error.shape
                else:
                    raise

    def tolerance(self, samples: Samples) -> Array:
        """Shape (m,): how closely the goal needs each output known, where it is hardest."""
        return self.goal.tolerance(samples)

    def margin(self, samples: Samples) -> Array:
        """Shape (m,): what the noise leaves of the tolerance."""
        return self.tolerance(samples) - samples.noise

    def corridor(self, samples: Samples) -> Corridor:
        return corridor_of(self.assumptions, samples, self.compute)

    def state(self) -> Plain:
        mesh = {"mesh": {"domain": self.domain.state(), "nodes": list(self.mesh)}}
        return (mesh if self.mesh else {}) | {
            "assumptions": store_assumptions(self.assumptions),
            "target": self.goal.state(),
            "noise": self.noise,
            "surrogate": _recipe(self.surrogate),
            "method": dict(vars(self.method)),
            "coverage": self.coverage,
        }

    @classmethod
    def restore(cls, state: Plain, inputs: Domain, own: Any = None, device: Any = "auto") -> Self:
        """`own` stands in for a user's model. Without it, the choice falls to the loop."""
        mesh = state.get("mesh")
        return cls(
            Domain.restore(mesh["domain"]) if mesh else inputs,
            restore_assumptions(state["assumptions"]),
            read_goal(state["target"]),
            state["noise"],
            _from_recipe(state["surrogate"], model_on(own, inputs.slices()[0]) if own else None),
            Method(**state["method"]),
            Compute.of(device),
            state["coverage"],
            tuple(mesh["nodes"]) if mesh else (),
        )


def _recipe(model: Model | None) -> Plain | None:
    """How to build an untrained model again."""
    if isinstance(model, Guarded):
        return {"kind": "Guarded", "bare": _recipe(model.bare())}
    if isinstance(model, Surrogate):
        return {"kind": type(model).__name__, "params": model.get_params(deep=False)}
    return None if model is None else model.state()


def _from_recipe(recipe: Plain | None, own: Any) -> Model | None:
    if recipe is None or (
        own is None and OWN in (recipe["kind"], recipe.get("bare", recipe)["kind"])
    ):
        return None
    if recipe["kind"] == OWN:
        return new_model(own, guarded=True)
    if "bare" in recipe:
        return Guarded(_from_recipe(recipe["bare"], unguarded(own)))
    kind = registered(Surrogate.kinds, recipe["kind"])
    return kind(**recipe["params"]) if "params" in recipe else kind.restore(recipe)
