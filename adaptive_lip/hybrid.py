"""A stand-in for the simulator, which runs it only where the surrogate is not sure enough."""

import os
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from .arrays import Array, Index, brief, non_negative
from .assumptions.base import Corridor
from .assumptions.combined import corridor_of
from .campaign.command import Command
from .campaign.evaluation import Evaluator
from .campaign.ledger import Ledger
from .campaign.provenance import SAME_OUTPUT, confirm
from .campaign.runs import Failure
from .errors import AssumptionError, InputError
from .estimation.estimate import METHOD as ESTIMATE
from .goals.absolute import Absolute
from .goals.evidence import Evidence
from .outputs import Outputs, by_output, flat_names
from .persistence import conclude
from .result import Result
from .samples import Samples
from .strategies.per_choice import study_on
from .study import Study
from .surrogates.guard import guarded
from .surrogates.model import Model

_WINDOW = 64  # unanswered points of a batch that are tried again after each run
_RECENT = 24  # new runs, at least, before the corridor on all runs is built again
_GROWTH = 1.25  # factor by which the runs grow before all are checked, or estimated from, again
_SIMPLICES = 4  # a new run's corridor takes in enough neighbours to make this many simplices


class Hybrid:
    """A callable whose every answer is a run, or else within `tolerance` of the simulator.

    Attributes:
        calls: how often it ran the simulator, and `answered` for how many points it did not.
        X, y: its own successful runs, and `failures` the others.
        kind: whether the tolerance is "certified" or "estimated".
    """

    def __init__(
        self,
        result: Result,
        simulator: Callable[[Array], Any],
        tolerance: Any,
        *,
        vectorized: bool = False,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        if result.study.mesh:
            raise InputError(
                "A hybrid needs a simulator of single points, and this one gives a field on a "
                "mesh. Make the study with the field as its output, without mesh=."
            )
        result.domain.require_code("A hybrid")
        result.fitted()
        self.domain, self.shape = result.domain, result.samples.shape
        self.names, tolerance = result.names, by_output(tolerance, "tolerance", non_negative)
        self.tolerance = result.samples.per_output(tolerance, "tolerance")
        if (self.tolerance < result.samples.noise).any():
            raise InputError(
                f"tolerance ({brief(tolerance)}) must be at least the noise "
                f"({brief(result.study.noise)}): not even a run is nearer than that."
            )
        if isinstance(simulator, Command):
            simulator = simulator.over(self.domain)
        evaluator = Evaluator(simulator, vectorized=vectorized)
        self.simulator, self.vectorized, self.kind = simulator, vectorized, result.certificate.kind
        self.calls = self.answered = 0
        self.failures: list[Failure] = []
        self._runs: dict[bytes, Array] = {}
        self._knowledge = [
            _Knowledge(study_on(result.study, part.samples.domain), part, self.tolerance)
            for part in result.evidence.slices
        ]
        self._ledger = Ledger(self.domain, store)
        if store is not None:
            allowed = 2 * result.samples.noise + SAME_OUTPUT * self.tolerance
            confirm(self._ledger, evaluator, allowed.reshape(self.shape))
            self._ledger.put("hybrid", {})  # so that no audit takes its runs for random ones
        if len(self._ledger.X):
            self._take_up(self._ledger, result)

    @property
    def X(self) -> Array:
        return self.domain.shown(self._points)

    @property
    def _points(self) -> Array:
        return np.frombuffer(b"".join(self._runs)).reshape(-1, len(self.domain.names)).copy()

    @property
    def y(self) -> Array:
        return np.reshape(list(self._runs.values()), (-1, *self.shape))

    def __call__(self, x: Any) -> Any:
        """One point (D,) gives one output, and a batch (n, D) a row for each point."""
        X = self.domain.rows(x)
        try:
            y = self._answer(X).reshape(len(X), *self.shape)
        except AssumptionError as error:
            X, y = map(np.concatenate, zip(*(own.runs() for own in self._knowledge), strict=True))
            error.X, error.y = self.domain.shown(X), y
            raise
        return y[0] if len(X) == 1 and self.domain.is_point(x) else y

    def __repr__(self) -> str:
        return (
            f"Hybrid({self.kind} within {brief(self.tolerance.reshape(self.shape))}: "
            f"{self.answered:,} answered, {self.calls:,} simulated)"
        )

    def _answer(self, X: Array) -> Array:
        y, inside = np.full((len(X), len(self.tolerance)), np.nan), self.domain.contains(X)
        if not self.domain.is_box:  # past a plain box the simulator is run, but not past a region
            inside = self.domain.admits(X) & self.domain.box.contains(X)
            self._refuse(X[~inside])
        doubtful = self._fill(X, y, np.flatnonzero(inside))
        for start in range(0, len(doubtful), _WINDOW):
            rows = doubtful[start : start + _WINDOW]
            rows = self._fill(X, y, rows) if start else rows
            while len(rows):
                y[rows[0]] = self._run(X[rows[0]])
                rows = self._fill(X, y, rows[1:])
        for row in np.flatnonzero(~inside):
            y[row] = self._run(X[row])
        return y

    def _fill(self, X: Array, y: Array, rows: Index) -> Index:
        """Answers those of the rows that need no run, and returns the others."""
        if not len(rows):
            return rows
        values, sure = y[rows], np.zeros(len(rows), bool)
        for own, found in self._slices_of(X[rows]):
            values[found], sure[found] = own.answers(X[rows[found]])
        y[rows[sure]] = values[sure]
        self.answered += int(sure.sum())
        return rows[~sure]

    def _slices_of(self, X: Array) -> list[tuple["_Knowledge", Index]]:
        """What is known of each combination of choices among some points, and their rows."""
        rows = self.domain.by_slice(self.domain.to_unit(X))
        return [pair for pair in zip(self._knowledge, rows, strict=True) if len(pair[1])]

    def _learn(self, X: Array, y: Array) -> None:
        inside = self.domain.admits(X)
        for own, rows in self._slices_of(X[inside]):
            own.learn(X[inside][rows], y[inside][rows])

    def _run(self, x: Array) -> Array:
        """The simulator's flat output. Its errors are noted, and then go on to the caller."""
        if (key := x.tobytes()) in self._runs:
            self.answered += 1
            return self._runs[key]
        if not (self.domain.is_box or self.domain.contains(x)):  # past the edge by rounding
            self._refuse(x[None])
        self.calls += 1
        try:
            output = self.simulator(self.domain.shown(np.array([x] if self.vectorized else x)))
            y, names, _ = Outputs.of(output, "The simulator's output", batch=self.vectorized)
            names = flat_names(names, y.shape[self.vectorized :])
            y = Outputs(y.ravel(), names).ordered(self.names)
            if len(y) != len(self.tolerance):
                raise InputError(
                    f"The output has {len(y)} values; the runs' shape is {self.shape}."
                )
        except Exception:
            self._fail(x, traceback.format_exc().rstrip())
            raise
        if not np.isfinite(y).all():
            self._fail(x, "The output is not finite.")
            return y
        self._runs[key] = y
        try:
            self._ledger.record(x[None], y.reshape(1, *self.shape))
        finally:
            self._learn(x[None], y[None])
        return y

    def _refuse(self, outside: Array) -> None:
        for x in outside[:1]:
            raise InputError(
                f"{self.domain.describe(x)} is outside {self.domain}, where the simulator is "
                "never called."
            )

    def _fail(self, x: Array, error: str) -> None:
        self.failures.append(Failure(self.domain.shown(x.copy()), error))
        self._ledger.fail(x, error)

    def _take_up(self, ledger: Ledger, result: Result) -> None:
        """Go on from the stored runs that the result does not have."""
        if ledger.y[0].size != len(self.tolerance):
            raise InputError(f"The stored outputs have shape {ledger.shape}, not {self.shape}.")
        known = {x.tobytes() for x in self.domain.rows(result.X)}
        runs = ((x.tobytes(), y.ravel()) for x, y in zip(ledger.X, ledger.y, strict=True))
        self._runs = {key: y for key, y in runs if key not in known}
        if self._runs:
            self._learn(self._points, self.y.reshape(len(self._runs), -1))


class _Knowledge:
    """Where f can be, given a result and the runs since.

    Any subset of the runs gives a valid corridor. So the recent runs and their neighbours have a
    small one, built after each run, and the one on all runs is built only once in about √n.
    """

    def __init__(self, study: Study, evidence: Evidence, tolerance: Array) -> None:
        self.model: Model | None = evidence.model()
        self.certificate, samples = evidence.certificate, evidence.samples
        self.study = replace(study, goal=Absolute(tolerance.reshape(samples.shape)))
        self.tolerance, self.whole = tolerance, evidence.corridor
        self.recent = samples.take(slice(0))
        self.local: Corridor | None = None
        self.checked = len(samples)
        self.refuted: AssumptionError | None = None

    def runs(self) -> tuple[Array, Array]:
        samples = _joined(self.whole.samples, self.recent)
        return samples.X, samples.outputs

    def answers(self, X: Array) -> tuple[Array, Any]:
        """Values (b, m) at points inside the domain, and which are within the tolerance."""
        if self.refuted:
            raise self.refuted
        values = np.full((len(X), len(self.tolerance)), np.nan)
        if self.model:
            values = self.model.predict(X).reshape(values.shape)
        settled = self.certificate.bounds.ravel() <= self.tolerance
        if settled.all():
            return values, np.ones(len(X), dtype=bool)
        low, high = self.interval(self.study.domain.to_unit(X))
        narrow = (low <= high) & (high - low <= 2 * self.tolerance)
        held = guarded(*map(torch.tensor, (values, low, high, self.tolerance))).numpy()
        return np.where(settled, values, held), (settled | narrow).all(1)

    def interval(self, u: Array) -> tuple[Array, Array]:
        ends = [corridor.interval(u) for corridor in (self.whole, self.local) if corridor]
        return np.max([low for low, _ in ends], 0), np.min([high for _, high in ends], 0)

    def learn(self, X: Array, y: Array) -> None:
        new = self.study.samples(
            X, Outputs(y.reshape(len(y), *self.recent.shape), self.recent.names)
        )
        if not len(new):
            return
        self.recent, n = _joined(self.recent, new), len(self.whole.samples)
        try:
            low, high = self.interval(new.u)
            surprised = bool(((new.y < low - new.noise) | (new.y > high + new.noise)).any())
            due = surprised or n + len(self.recent) >= _GROWTH * self.checked
            if self.certificate.method == ESTIMATE:
                if due:
                    self._estimate()
            elif due or len(self.recent) > max(_RECENT, n**0.5):
                self._merge(check=due)
            else:
                self.local = self._corridor(_joined(self._neighbors(), self.recent))
        except AssumptionError as error:
            self.refuted = error
            raise

    def _merge(self, check: bool) -> None:
        self._adopt(_joined(self.whole.samples, self.recent))
        if check:
            self.whole.check()
            self.checked = len(self.whole.samples)

    def _estimate(self) -> None:
        """An estimated corridor does not narrow with more runs, so it is estimated afresh."""
        samples = _joined(self.whole.samples, self.recent)
        model, self.certificate = conclude(self.study, samples)
        self.model, self.checked = model or self.model, len(samples)
        self._adopt(samples)

    def _adopt(self, samples: Samples) -> None:
        self.whole, self.local, self.recent = self._corridor(samples), None, samples.take(slice(0))
        vars(self).pop("_tree", None)

    def _corridor(self, samples: Samples) -> Corridor:
        return corridor_of(self.certificate.assumptions, samples, self.study.compute)

    def _neighbors(self) -> Samples:
        """The earlier runs that a corridor may have to combine with the recent ones."""
        samples = self.whole.samples
        if self.whole.nested:
            return samples.take(slice(0))
        count = min(_SIMPLICES * (samples.domain.d + 1), len(samples))
        return samples.take(
            np.unique(self._tree.query(self.recent.u * self.whole.aspect, count)[1])
        )

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.whole.samples.u * self.whole.aspect)


def _joined(first: Samples, second: Samples) -> Samples:
    X, u, y = (np.concatenate([getattr(first, name), getattr(second, name)]) for name in "Xuy")
    return replace(first, X=X, u=u, y=y, rows=np.arange(len(X)))
