"""A campaign's records: its runs, how far they got, its checks, and going on from a store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from . import persistence
from .arrays import FIELD, LARGE_FIELD, Array, count, handed_over
from .campaign import domains
from .campaign.command import Command
from .campaign.evaluation import Evaluator
from .campaign.ledger import Ledger
from .campaign.provenance import SAME_OUTPUT, confirm, vouch
from .campaign.signals import catching_signals
from .campaign.store import Store, intact
from .cores import sharing_cores
from .designs.forecast import Forecast
from .domain import Domain
from .errors import AssumptionError, InputError, StoreError
from .estimation.parts import check_memory
from .geometry.picking import among_failures
from .methods import strategy_for
from .result import Result, Round
from .samples import Samples
from .stopping import Standing, Stop, remedy
from .strategies.base import Request, Source
from .strategies.checks import Checks
from .study import Study
from .surrogates.gp.model import GaussianProcess
from .surrogates.guard import Guarded

_REVIEWS = 1.4  # the calls grow by this factor between tests of the assumptions
_CORRIDOR_COPIES = (
    8  # of a field's runs, at least, that a bound takes unless it reads them in place
)
_CULLS = 1.2  # and the failures by this, between looks for planned points among them


def check_formats(command: Command, study: Study) -> None:
    """Refuse, before any call, a format that has too few digits for the stated assumptions."""

    def calls_on(line: Domain) -> int | None:
        along = replace(study, domain=line)
        return strategy_for(along, np.random.default_rng(0)).forecast(along.no_samples()).calls

    if command.input_rounding and study.assumptions and not study.mesh:
        command.input_rounding.check_resolution(calls_on)


class Campaign(Source):
    """Keeps a strategy, the runs in a ledger and the history of the bound in step.

    A stored plan and history are dropped if the study has changed, or runs were withdrawn.
    """

    _standing: Standing | None
    _bounded: int  # the runs that `_standing` is about
    _seen: int  # the runs that the goal has been shown
    _result: Result | None
    _asked_stop: Stop  # that `_result` was asked for, before its answer was known
    _next_review: float

    def __init__(self, study: Study, store: Any, checks: Any, rng: np.random.Generator) -> None:
        study.domain.require_code("Keeping new runs inside this domain")
        self.study, self.strategy = study, strategy_for(study, rng)
        checks = None if checks is None else count(checks, "checks", least=0)
        if checks and not self.strategy.rests_on_assumptions:
            raise InputError(
                "checks puts stated assumptions to the test before a certified stop, and this "
                "study's bound is estimated. Leave it out; coverage sets an estimate's audit."
            )
        self._watched = study.goal.error_limit(study.no_samples()) is None
        if store is not None and not domains.holds(
            file := Store(store, study.inputs), study.inputs
        ):
            persistence.check_runs(Ledger.read(store), study)
            domains.change(file, study.inputs)
        self.ledger = Ledger(study.inputs, store)
        if self.ledger.store and any((dropped := self.ledger.store.dropped).values()):
            self.study = replace(study, domain=study.domain.remembering(dropped))
            self.strategy = strategy_for(self.study, rng)
        # Checks have a stream of their own, so that the design is the same with and without them.
        self.checks = Checks(self.ledger, seed=int(deepcopy(rng).integers(2**62)))
        self._start()
        self.checks.ask_for(checks if self.strategy.rests_on_assumptions else 0)

    @property
    def samples(self) -> Samples:
        return self.study.samples(self.ledger.X, self.ledger.outputs)

    @property
    def standing(self) -> Standing | None:
        """A met goal stays met while its checks are made, so that each needs no new bound."""
        self._recall()
        if self._standing and self._standing.met and self.checks.left:
            return self._standing
        return self._standing if self._bounded == len(self.ledger.X) else None

    def refresh_standing(self) -> None:
        """Have the next round bound every run, the checks so far included."""
        if self._bounded != len(self.ledger.X):
            self._standing = None

    def note(self, standing: Standing) -> None:
        self._standing, self._bounded = standing, len(self.ledger.X)
        self._remember()
        if self._bounded:
            self._note_bound(standing.bound)

    def request(self, wanted: int, budget: float, batch_size: int | None) -> Request:
        pending = self.study.inputs.to_unit(self.ledger.pending)
        return Request(pending, self._failed, wanted, budget, batch_size)

    def trials(self, request: Request) -> Array:
        return self.checks.draw(request.wanted)

    def plan(self, points: Array) -> None:
        self._remember()
        self.ledger.plan(self.study.inputs.from_unit(points))

    def tell(self, X: Any, y: Any) -> None:
        ledger = self.ledger
        calls, waiting = ledger.calls, ledger.queued + ledger.outstanding
        ledger.record(X, y, field=tuple(map(len, self.study.mesh)))
        unplanned = ledger.calls - calls - (waiting - ledger.queued - ledger.outstanding)
        if unplanned > ledger.queued / 10 and self._plan_may_change:
            ledger.plan(ledger.planned[:0])  # so many runs from elsewhere call for a new plan

    def retry(self) -> None:
        self.ledger.retry()
        self._next_cull, self._result = 1.0, None

    def catch_up(self) -> None:
        """Read what others have stored. If runs were withdrawn, all that was learnt is void."""
        self.ledger.refresh()
        if self.ledger.edition != self._edition:
            self.strategy = strategy_for(self.study, self.strategy.rng)
            self._start()

    def review(self) -> None:
        """Now and then, test the assumptions and drop planned points that lie among failures."""
        ledger, study = self.ledger, self.study
        if self._watched and len(ledger.X) > self._seen:
            # The plan ends with the run that decides a goal. Old runs show where it crosses zero.
            rows = np.r_[: min(self._seen, 1), self._seen : len(ledger.X)]
            self._seen = len(ledger.X)
            new = study.samples(ledger.X[rows], ledger.outputs.take(rows))
            if len(new) and not study.goal.judged(Standing(np.inf), new).is_open:
                ledger.plan(ledger.planned[:0])
                self._standing = None
        if ledger.calls >= self._next_review:
            self._next_review = _REVIEWS * ledger.calls
            study.goal.check(samples := self.samples)
            if self.strategy.rests_on_assumptions and (nodes := samples.y.shape[1]) > FIELD:
                check_memory(len(samples), nodes)
                if not _is_bounded_in_place(study, samples):
                    check_memory(len(samples), nodes, _CORRIDOR_COPIES)
            with sharing_cores():
                bound = self.strategy.review(samples) if len(samples) else None
            if bound is not None:
                self._note_bound(bound)
        if len(ledger.failures) >= self._next_cull and self._plan_may_change:
            self._next_cull = _CULLS * len(ledger.failures)
            samples, planned = self.samples, ledger.planned
            aspect = study.corridor(samples).aspect[: study.inputs.d]
            points = study.inputs.to_unit(planned)
            ledger.plan(planned[~among_failures(points, study.runs(samples), self._failed, aspect)])

    @sharing_cores()
    def forecast(self) -> Forecast:
        """The strategy's forecast, with what is planned already and the checks."""
        ledger = self.ledger
        forecast = replace(self.strategy.forecast(self.samples), done=ledger.calls)
        if self._standing and self._standing.met:
            return replace(forecast, calls=ledger.calls + self.checks.left)
        if forecast.calls is None:
            return forecast
        calls = max(forecast.calls, ledger.calls + ledger.outstanding + ledger.queued)
        return replace(forecast, calls=calls + self.checks.left_after(forecast.calls))

    @sharing_cores()
    def result(self, stop: Stop, standing: Standing) -> Result:
        """The result of the runs as they were last bounded. It is stored too."""
        ledger, checks = self.ledger, self.checks
        if self._result and (self._result.calls, self._asked_stop) == (ledger.calls, stop):
            return self._result
        model, certificate = self.strategy.outcome(
            self.samples, (checks.done, 0 if standing.broken else checks.left)
        )
        self._note_bound(certificate.bound)
        words = stop, remedy(stop, standing, ledger), self.history
        result = persistence.result_of(
            self.study, ledger, *words, lambda: model, lambda: certificate
        )
        if stop is Stop.TARGET and not result.answer.passed:
            result.stop, result.remedy = Stop.UNDECIDED, remedy(Stop.UNDECIDED, standing, ledger)
        elif stop is not Stop.TARGET and result.met:  # the last, tight bound may have done it
            result.stop, result.remedy = Stop.TARGET, ""
        if ledger.store:
            persistence.save(ledger, result)
        self._result, self._asked_stop = result, stop
        return result

    @contextmanager
    def simulating(self, evaluator: Evaluator | None, max_calls: float) -> Iterator[None]:
        """Around work for a simulator: first see that it is the one that made the runs."""
        if evaluator is None:
            yield
            return
        tolerance = self.study.tolerance(samples := self.samples).reshape(samples.shape)
        allowed = 2 * samples.noise.reshape(samples.shape) + SAME_OUTPUT * tolerance
        confirm(self.ledger, evaluator, allowed, max_calls - self.ledger.calls)
        try:
            yield
        finally:
            with suppress(StoreError):  # a simulator may keep a state, such as a count of its calls
                vouch(self.ledger, evaluator.simulator)

    @contextmanager
    def keeping_runs(self) -> Iterator[None]:
        """Whatever is raised carries every run made so far, and SIGTERM raises as Ctrl-C does."""
        try:
            with catching_signals():
                self.catch_up()
                yield
        except BaseException as error:
            ledger = self.ledger
            X, y = np.array(ledger.domain.shown(ledger.X)), handed_over(ledger.y)
            vars(error).update(X=X, y=y, withdrawn=ledger.shown(ledger.withdrawn))
            if isinstance(error, AssumptionError) and error.rows:
                error.args = (
                    f"{error} If one of these runs is itself a mistake, withdraw it by its number: "
                    "loop.forget([row]), or `adaptive-lip forget STUDY ROW`.",
                )
            if len(X):
                error.add_note(f"The {len(X):,} runs so far are in this error's X and y.")
            raise

    @property
    def _plan_may_change(self) -> bool:
        """Whether points are planned that may be dropped. Those of an audit may not."""
        if not self.ledger.queued:
            return False
        self._recall()
        return not self.strategy.sampling

    @property
    def _failed(self) -> Array:
        """Where runs failed, in unit coordinates."""
        inputs = self.study.inputs
        X = np.reshape([failure.x for failure in self.ledger.failures], (-1, len(inputs.names)))
        return inputs.to_unit(X[inputs.admits(X)])

    @intact()
    def _start(self) -> None:
        """Take up the ledger as it stands."""
        ledger = self.ledger
        self._standing = self._result = None
        self._edition, self._bounded, self._seen = ledger.edition, 0, 0
        persistence.adopt_study(ledger, self.study)
        self.history = persistence.read_history(ledger)
        self._next_review = _REVIEWS * (self.history[-1].calls if self.history else ledger.calls)
        self._next_cull = 1.0
        self._recall()
        if model := persistence.last_model(ledger, self.study):
            self.strategy.resume(model)

    def _note_bound(self, bound: float) -> None:
        calls = self.ledger.calls
        self.history = [*(past for past in self.history if past.calls < calls), Round(calls, bound)]
        self.ledger.put("history", persistence.history_state(self.history))

    def _remember(self) -> None:
        """Store what the strategy has learnt besides the runs."""
        if self.ledger.store and (memory := self.strategy.memory()):
            self.ledger.put("memory", memory)

    def _recall(self) -> None:
        """Take up what the strategy learnt in another process, such as an audit under way."""
        if (memory := self.ledger.get("memory")) and self.strategy.recall(memory):
            self._standing = None


def _is_bounded_in_place(study: Study, samples: Samples) -> bool:
    """Whether a field is certified as a whole, and neither corridor nor model copies its runs."""
    (runs, nodes), surrogate = samples.y.shape, study.surrogate or Guarded()
    if nodes <= LARGE_FIELD or nodes < runs or study.goal.error_limit(samples) is None:
        return False
    if not (surrogate.guarded and isinstance(surrogate.bare(), GaussianProcess | None)):
        return False
    corridor, repeats = study.corridor(samples), len(np.unique(samples.u, axis=0)) < runs
    # Cones, which are exact, take repeated runs as they are. `Curvature` merges them into copies.
    return corridor.envelope is not None and (corridor.exact or not repeats)
