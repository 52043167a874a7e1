"""A loop's bookkeeping: its history, checks between rounds, and going on from a store."""

import numpy as np

from . import persistence as stored
from .arrays import Array, same
from .campaign.ledger import Ledger
from .errors import InputError
from .geometry.picking import doomed
from .result import Round
from .samples import Samples
from .strategies.base import Standing, Strategy
from .surrogates.lookup import restore_model
from .surrogates.wrapped import OWN

_CHECKS = 1.4  # the calls grow by this factor between checks of the assumptions
_CULLS = 1.2  # and the failures by this, between looks for planned points among them


class Journal:
    """Keeps a strategy, the runs in a ledger and the history of the bound in step.

    A stored plan and history are dropped if the study has changed.

    Attributes:
        standing: how far the runs got when they were last assessed, or None.
    """

    def __init__(self, strategy: Strategy, ledger: Ledger) -> None:
        self.strategy, self.study, self.ledger = strategy, strategy.study, ledger
        self.standing: Standing | None = None
        self.edition = ledger.edition
        self._assessed: tuple[int, Samples] | None = None  # at so many runs
        self._adopt_study()
        self.history = stored.read_history(ledger)
        self._next_check = _CHECKS * (self.history[-1].calls if self.history else ledger.calls)
        self._next_cull = 1.0
        self._recall()
        self._resume_model()

    @property
    def samples(self) -> Samples:
        return self.study.samples(self.ledger.X, self.ledger.y)

    @property
    def failed(self) -> Array:
        """Where runs failed, in unit coordinates."""
        inputs = self.study.inputs
        X = np.reshape([failure.x for failure in self.ledger.failures], (-1, len(inputs.names)))
        return inputs.to_unit(X[inputs.contains(X)])

    def assess(self) -> tuple[Samples, Standing]:
        """Fit and bound, unless that was done for these very runs."""
        self._recall()
        if not (self.standing and self._assessed and self._assessed[0] == len(self.ledger.X)):
            samples, standing = self.samples, Standing(np.inf)
            if len(samples):
                standing = self.strategy.assess(samples)
                self.remember()
                self.note(standing.bound)
            self._assessed, self.standing = (len(self.ledger.X), samples), standing
        return self._assessed[1], self.standing

    def note(self, bound: float) -> None:
        calls = self.ledger.calls
        self.history = [*(past for past in self.history if past.calls < calls), Round(calls, bound)]
        self.ledger.put("history", stored.history_state(self.history))

    def remember(self) -> None:
        """Store what the strategy has learnt besides the runs."""
        if self.ledger.store and (memory := self.strategy.memory()):
            self.ledger.put("memory", memory)

    def review(self) -> None:
        """Now and then, check the assumptions and drop planned points that lie among failures."""
        ledger, study = self.ledger, self.study
        if ledger.calls >= self._next_check:
            self._next_check = _CHECKS * ledger.calls
            study.targets(samples := self.samples)
            if len(samples) and (bound := self.strategy.glance(samples)) is not None:
                self.note(bound)
        if len(ledger.failures) >= self._next_cull and ledger.queued:
            self._next_cull = _CULLS * len(ledger.failures)
            samples, planned = self.samples, ledger.planned
            nearby = (
                study.runs(samples),
                self.failed,
                study.corridor(samples).aspect[: study.inputs.d],
            )
            ledger.plan(planned[~doomed(study.inputs.to_unit(planned), *nearby)])

    def retry(self) -> None:
        self.ledger.retry()
        self._next_cull = 1.0

    def _recall(self) -> None:
        """Take up what the strategy learnt in another process, such as an audit under way."""
        if (memory := self.ledger.get("memory")) and self.strategy.recall(memory):
            self.standing = None

    def _adopt_study(self) -> None:
        ledger, study, earlier = self.ledger, self.study.state(), self.ledger.get("study") or {}
        meshes = [state["mesh"]["nodes"] for state in (earlier, study) if "mesh" in state]
        fits = [tuple(map(len, mesh)) == ledger.y.shape[1 : len(mesh) + 1] for mesh in meshes]
        # Runs that do not fit the stored mesh were not made on it: that mesh was a mistake.
        if len(ledger.X) and len(meshes) == 2 and fits[0] and not same(*meshes):
            raise InputError(
                "The stored runs were made on another mesh, whose nodes differ from these. Give "
                "the same mesh, or name a new store."
            )
        if len(ledger.X) and self.study.mesh and not fits[-1]:
            raise InputError(
                f"The stored runs have shape {ledger.shape}, but this mesh has "
                f"{tuple(map(len, self.study.mesh))} nodes. Give the mesh that they were made on "
                "or, if the simulator was at fault, name a new store."
            )
        if ledger.shape is not None:
            self.study.targets(self.study.samples(ledger.X[:1], ledger.y[:1]))
        if not same(earlier, study):
            ledger.plan(ledger.planned[:0])
            ledger.put("study", study, history=stored.history_state([]), memory={})

    def _resume_model(self) -> None:
        saved, study = self.ledger.get("result"), self.study.state()
        kept = ("surrogate", "mesh")
        if (
            saved
            and saved["model"]
            and all(same(saved["study"].get(k), study.get(k)) for k in kept)
        ):
            bare = saved["model"].get("bare", saved["model"])
            if bare and bare["kind"] != OWN:
                self.strategy.resume(restore_model(bare))
