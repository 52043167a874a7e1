"""What a loop hands back: the runs, the surrogate and its certificate."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .arrays import Array, Plain, Seed, generator, handed_over, printable
from .assumptions.base import Corridor
from .assumptions.combined import corridor_of
from .assumptions.half_width import HalfWidth
from .campaign.runs import Failure, Withdrawn
from .campaign.store import intact
from .certificates.audit import CONFIDENCE, COVERAGE, Audit, runs_needed, share
from .certificates.certificate import Cells, Certificate
from .certification import certify, certify_samples
from .errors import AssumptionError, InputError, check_options
from .estimation import importance as sobol
from .estimation.evidence import evidence_of, learnt_in
from .estimation.held_out import audit_rows, fresh_runs
from .estimation.learnt import Learnt
from .goals.absolute import Absolute, read_goal
from .goals.answer import Answer
from .goals.evidence import Evidence
from .outputs import Outputs
from .samples import Samples
from .search.refinement import modest_cells
from .stopping import Stop
from .study import Method, Study
from .surrogates.compiled import Compiled
from .surrogates.guard import NO_SMOOTH_MODEL
from .surrogates.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .export.torch_module import Portable
    from .hybrid import Hybrid


class Round(NamedTuple):
    """A valid bound after so many calls. Until the last round it may be loose."""

    calls: int
    bound: float


class Result:
    """The outcome of a study. The model and the certificate are built when first asked for.

    Attributes:
        stop: why it stopped, and `remedy` what to do about that.
        calls: runs, failures and withdrawn runs together.
        X, y: every successful run in order, those outside the domain included.
        failures: each failed run's point and error.
        withdrawn: outputs that are kept but not used, each with its point and the reason.
        history: the bound as the calls grew.
    """

    def __init__(
        self,
        study: Study,
        X: Array,
        y: Outputs,
        *,
        stop: Stop,
        remedy: str,
        calls: int,
        failures: Sequence[Failure],
        history: Sequence[Round],
        model: Callable[[], Model | None],
        certificate: Callable[[], Certificate],
        withdrawn: Sequence[Withdrawn] = (),
        answer: Plain | None = None,
    ) -> None:
        self.study, self.domain = study, study.domain
        self.X, self.y, self.calls = study.inputs.shown(np.array(X)), handed_over(y.values), calls
        self.stop, self.remedy = stop, remedy
        self.failures, self.history = tuple(failures), tuple(history)
        self.withdrawn, self._answer = tuple(withdrawn), answer
        self._runs, self._model, self._certificate = (X, y), model, certificate

    @cached_property
    def surrogate(self) -> Model | None:
        """The model that the certificate is about; None if no run succeeded."""
        model = self._model()
        return model and model.use(self.study.compute)

    @cached_property
    def certificate(self) -> Certificate:
        """The bound on the surrogate's error, and what it rests on."""
        return replace(self._certificate(), names=self.names)  # a study may have renamed them

    @property
    def names(self) -> tuple[str, ...]:
        """One for each flat output, or none if the outputs have none."""
        return self.samples.names

    @property
    def target(self) -> Any:
        """The limit on the error, in the output's order, or else the goal."""
        if not isinstance(goal := self.study.goal, Absolute):
            return goal
        if isinstance(goal.limit, dict):
            return goal.tolerance(self.samples).reshape(self.samples.shape)
        return goal.limit[()]

    @cached_property
    def samples(self) -> Samples:
        return self.study.samples(*self._runs)

    @cached_property
    def corridor(self) -> Corridor:
        return corridor_of(self.certificate.assumptions, self.samples, self.study.compute)

    @cached_property
    def answer(self) -> Answer:
        """The answer to the study's goal, from the runs in hand. It prints as a sentence."""
        if self._answer is None:
            return self.query(self.study.goal)
        with intact():
            return Answer.restore(self._answer, self.study.goal, self.evidence)

    @cached_property
    def evidence(self) -> Evidence:
        corridor, cells = partial(getattr, self, "corridor"), self.study.method.max_cells
        return evidence_of(self.certificate, corridor, self.fitted, max_cells=cells)

    @property
    def met(self) -> bool:
        """Whether the goal is reached. A loop must also have made its checks or its audit."""
        if self.stop is Stop.TARGET:
            return True
        checked = self.certificate.kind == "certified" and not self.certificate.checks_left
        return checked and self.answer.passed

    @property
    def outside(self) -> int:
        """How many of the runs lie outside the domain, and are left out."""
        return len(self.X) - len(self.study.runs(self.samples))

    @property
    def learnt(self) -> Learnt | None:
        """What an estimate learnt about the simulator; None if the bound rests on no such thing."""
        return learnt_in(self.certificate)

    @property
    def uncovered(self) -> Cells:
        """The cells whose bound is over the (largest) target."""
        cells = self.certificate.cells
        return cells.take(cells.bounds > self.study.tolerance(self.samples).max())

    @cached_property
    def bare_bound(self) -> float | None:
        """For a guarded surrogate, a bound for the model inside it, if that has a finite one."""
        bare = self.surrogate and self.surrogate.smooth
        if bare is None or bare is self.surrogate:
            return None
        parts = [part for part in getattr(bare, "slices", [bare]) if part]
        if any(np.isinf(vars(part).get("lipschitz_", 0)).any() for part in parts):
            return None
        cells = max(2_000_000 // self.samples.y.shape[1], 10_000)
        quick = Method(rtol=0.05, max_cells=min(cells, modest_cells(HalfWidth(self.corridor))))
        assumptions, compute = self.certificate.assumptions, self.study.compute
        try:
            bound = certify_samples(bare, self.samples, assumptions, quick, compute).bound
        except AssumptionError:  # the constant of a Wrapped model, which the guard did not need
            return None
        return bound if np.isfinite(bound) else None

    def query(self, goal: Any) -> Answer:
        """Answer any goal from the runs in hand, with no call."""
        goal = read_goal(goal)
        goal.check(self.samples)
        return goal.answer(self.evidence)

    def predict(
        self, X: Any, *, guard: bool = True, extrapolate: bool = False, compiled: bool = True
    ) -> Array:
        """The surrogate at points (n, D); shape (n,) + the output's shape.

        Args:
            guard: False gives the smooth model inside any guard, whose bound is `bare_bound`.
            extrapolate: allows points outside the domain, where no bound holds.
            compiled: whether a single point goes to machine code, which the first such call makes.
        """
        own = self._guarded if guard else self._smooth
        if compiled and not self.domain.text and (y := own.at(X, extrapolate)) is not None:
            return y
        X = self.domain.rows(X)
        if compiled and (y := own.at(X, extrapolate)) is not None:  # given by name, or with text
            return y
        X = self._inside(X, extrapolate)
        return own.model.predict(X).reshape(len(X), *self.samples.shape)

    def gradient(self, X: Any, *, extrapolate: bool = False) -> Array:
        """The derivatives of the smooth model inside any guard. No bound covers them.

        They are in physical units, with shape (n,) + the output's shape + (D,).
        """
        X = self._inside(self.domain.rows(X), extrapolate)
        return self._smooth.gradient(X)[0].reshape(len(X), *self.samples.shape, X.shape[1])

    def importance(self, output: int | str | None = None) -> dict[str, float]:
        """Each input's total Sobol index on the surrogate, largest first.

        Args:
            output: the name or the flat index of one output. By default, all count.
        """
        columns = sobol.columns_of(self.samples, output)
        return sobol.total_indices(self.fitted().predict, self.domain, columns)

    @cached_property
    def ranking(self) -> str | None:
        """The inputs that matter most, in one line; None where a summary leaves that out."""
        if self.surrogate is None or not sobol.can_rank(self.samples):
            return None
        terms = self.domain, sobol.columns_of(self.samples, None), sobol.ROUGH_POINTS
        indices = sobol.total_indices(self.surrogate.predict, *terms)
        varied = self.domain.free_names
        return sobol.ranking({name: index for name, index in indices.items() if name in varied})

    def interval(self, X: Any, *, extrapolate: bool = False) -> tuple[Array, Array]:
        """(low, high), between which the simulator's value lies at each point.

        A point outside the domain is refused, or with `extrapolate` gets an infinite interval.
        """
        X, corridor = self._inside(self.domain.rows(X), extrapolate), self.corridor
        inside, u = self.domain.admits(X), self.domain.to_unit(X)
        both = np.full((2, len(X), self.samples.y.shape[1]), [[[-np.inf]], [[np.inf]]])
        both[:, inside] = corridor.interval(u[inside])
        low, high = both.reshape(2, len(X), *self.samples.shape)
        return low, high

    def certify(self, assume: Any = None, **options: Any) -> Certificate:
        """Another certificate for the same surrogate and runs, by `certify`'s methods and options.

        The assumptions, the noise, the mesh and the device are this result's, unless given.
        """
        check_options(options, certify)
        study, assume = self.study, self.certificate.assumptions if assume is None else assume
        own: dict[str, Any] = study.compute.options() | {
            "noise": study.noise,
            "mesh": study.mesh or None,
            "between": study.between,
        }
        X, y = self._runs
        return certify(self.fitted(), X, y, self.domain, assume, **own | options)

    def audit(
        self,
        simulator: Callable[[Array], Any] | None = None,
        *,
        held_out: tuple[Any, Any] | None = None,
        coverage: float = COVERAGE,
        confidence: float = CONFIDENCE,
        rng: Seed = None,
        **running: Any,
    ) -> Audit:
        """Test the surrogate against the target, on runs that it has not seen.

        Args:
            simulator: to make as many uniform runs as the coverage needs. The audit keeps them.
            held_out: in its place, (X, y) of runs that were drawn uniformly and kept aside.
            **running: `workers`, `timeout`, `retries` and `vectorized` as for `Loop`, and `store`,
                a file of the audit's own that it can go on from.
        """
        model, asked = self.fitted(), {"coverage": coverage, "confidence": confidence}
        terms: Plain = {name: share(value, name) for name, value in asked.items()}
        if (simulator is None) == (held_out is None) or (running and simulator is None):
            raise InputError("audit takes either a simulator and its options, or held_out=(X, y).")
        self.domain.require_code("An audit")
        failures, target = 0, self.study.tolerance(self.samples)
        if simulator is not None and self.study.mesh:
            raise InputError(
                "A run on a mesh gives no uniform point between the nodes. Audit with "
                "held_out=(X, y), whose X has the mesh's coordinates too."
            )
        if simulator is not None:
            count, rng = runs_needed(coverage, confidence), generator(rng)
            held_out, failures = fresh_runs(simulator, self.domain, count, rng, **running)
        seen, goal = self.samples, self.study.goal
        terms |= {"fresh": simulator is not None, "failures": failures}
        return audit_rows(model.predict, held_out, seen, target, goal, **terms)

    def plot(self, *, inputs: Any = None, through: Any = None, output: Any = None) -> "Figure":
        """The surrogate and the runs, the bound on each cell, and the bound as the calls grew.

        Args:
            inputs: the names to draw along: one gives a line, and more give a map for each pair.
                By default, up to three that matter most.
            through: a point at which the other inputs are held; by default the worst.
            output: the name or index of the one to draw; by default the worst for its target.
        """
        from .report.plots import Plots  # matplotlib is slow to import

        return Plots(self, inputs, through, output).figure()

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Surrogate sign-off",
        outputs: Sequence[str] = (),
    ) -> None:
        """Write the sign-off page, one .html file. `outputs` renames each output, or them all."""
        from .report.page import write_page

        write_page(self, path, title, outputs)

    def to_torch(self, *, guard: bool = True) -> "Portable":
        """The surrogate as a float64 `torch.nn.Module`, with its `domain` and its own `bound`.

        With `guard=False` it is the smooth model inside any guard.
        """
        from .export.deployment import portable

        return _announced(portable(self, guard), guard)

    def export(
        self, path: str | os.PathLike[str], *, guard: bool = True, compact: bool = True
    ) -> "Portable":
        """Write an .onnx file, or name.c and name.h. Returns what they hold, as `to_torch` does.

        Args:
            compact: whether C may hold a quicker, smooth model, if that too meets the target.
        """
        from .export.deployment import export

        return _announced(export(self, path, guard, compact=compact), guard)

    def compile(
        self, *, guard: bool = True, compact: bool = True, extrapolate: bool = False
    ) -> Any:
        """What `export` writes in C, as a function of D floats that numba code can call too.

        It returns a float, or a tuple of the flat outputs, and has its own `bound`.
        """
        from .export.deployment import compiled

        function, module = compiled(self, guard, compact, extrapolate)
        _announced(module, guard)
        return function

    def hybrid(
        self,
        simulator: Callable[[Array], Any],
        tolerance: Any,
        *,
        vectorized: bool = False,
        store: str | os.PathLike[str] | None = None,
    ) -> "Hybrid":
        """A callable that runs the simulator only where the error could be over `tolerance`.

        Args:
            tolerance: one value, or one for each output.
            vectorized: the simulator takes shape (n, D).
            store: an SQLite file that keeps the new runs, and that a later hybrid goes on from.
        """
        from .hybrid import Hybrid

        return Hybrid(self, simulator, tolerance, vectorized=vectorized, store=store)

    def fitted(self) -> Model:
        """The surrogate, which must exist."""
        if self.surrogate is None:
            raise InputError("There is no surrogate, because no run inside the domain succeeded.")
        return self.surrogate

    def __getstate__(self) -> dict[str, Any]:
        built = {"surrogate": self.surrogate, "certificate": self.certificate}
        kept = {name: item for name, item in vars(self).items() if not isinstance(item, Compiled)}
        return kept | built | {"_model": None, "_certificate": None}

    def __str__(self) -> str:
        return printable(repr(self))

    def __repr__(self) -> str:
        from .report.text import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from .report.page import summary

        return summary(self)

    @cached_property
    def _guarded(self) -> Compiled:
        return Compiled(self.fitted(), self.samples, self.study.compute)

    @cached_property
    def _smooth(self) -> Compiled:
        if (smooth := self.fitted().smooth) is None:
            raise InputError(NO_SMOOTH_MODEL)
        return (
            Compiled(smooth, self.samples, self.study.compute)
            if self.fitted().guarded
            else self._guarded
        )

    def _inside(self, X: Array, extrapolate: bool) -> Array:
        if not extrapolate and not (inside := self.domain.admits(X)).all():
            row = int(inside.argmin())
            raise InputError(
                f"Row {row} ({self.domain.describe(X[row])}) is outside {self.domain}, where the "
                "bound does not hold. Pass extrapolate=True to go on without one."
            )
        return X


def _announced(module: "Portable", guard: bool) -> "Portable":
    if module.notes and (guard or not module.met):
        warnings.warn(" ".join(module.notes), stacklevel=3)
    return module
