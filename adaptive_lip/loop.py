"""Fit, bound, query, stop."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from . import persistence as stored
from .arrays import Array, Seed, count, generator
from .bookkeeping import Journal
from .campaign.command import Command
from .campaign.driver import drive
from .campaign.evaluation import Evaluator
from .campaign.ledger import Ledger
from .campaign.provenance import SAME_OUTPUT, confirm, vouch
from .campaign.signals import catching_signals
from .campaign.store import intact
from .certification import Method
from .compute import MEMORY, Compute
from .designs.forecast import Forecast, check_affordable
from .errors import AssumptionError, InputError, StoreError, check_options
from .methods import strategy_for
from .progress import Display
from .result import Result, Stop, explain
from .samples import Samples
from .search.refinement import RTOL
from .strategies.base import Request, Standing
from .strategies.checks import Checks
from .strategies.estimated import Estimating
from .study import Study

_AHEAD = 64  # calls made for each point that may be planned beyond the idle workers

logger = logging.getLogger(__package__)


class Loop:
    """Runs a simulator until a surrogate's largest error over the domain is under a target.

    Args:
        simulator: from x of shape (D,) to a float or an array; None to use `ask` and `tell`.
        domain: {name: (low, high)}, a list of (low, high), or a `Domain`.
        assume: one assumption, a list, or None to have the error estimated.
        target: in the output's units; one value, or one for each output.
        surrogate: "auto", a name or a surrogate. One that is named is certified as it is.
        method: how the bound is found: "refine", "grid", "voronoi" or "mesh". Under the last
            three, "auto" is a Gaussian process with no guard.
        mesh: the nodes of each of the domain's last axes. The simulator then takes the other
            inputs, and returns the field at the nodes, shape (p1, p2, ...). The surrogate takes
            every input, and is certified between the nodes too.
        rtol, max_cells, cells: the method's options, as for `certify`.
        max_calls: the most calls in all, stored and told ones included.
        batch_size: the most points in one vectorized call, and in one worst-first round.
        workers: a count of processes, a `concurrent.futures` executor, or a Dask client.
        timeout: seconds after which a run is killed and counted as failed.
        retries: how often a run is made again after its worker died.
        vectorized: the simulator takes shape (n, D), and returns one row for each point.
        noise: a hard limit on the simulator's own error; one value, or one for each output.
        coverage: the share of the domain that the audit of an estimate must show to be within
            the target, at 95% confidence: 0.95 unless given, and 0 for no audit.
        checks: how many runs at random places must agree with the stated assumptions before a
            certified stop: 10 to 20 unless given, and 0 for none.
        store: an SQLite file that keeps every run. Running again goes on from it.
        device: "auto", "cpu" or "cuda".
        neighbors: the search to use: "auto", "tree", "torch" or "faiss".
        memory: a cap in bytes on the working memory of a bound.
        progress: whether to show it. By default, only in a terminal or a notebook.
        rng: a seed or a generator. The same one gives the same serial run.
    """

    _result: Result | None
    _exhausted: tuple[int, int] | None  # calls and pending when nothing was left

    def __init__(
        self,
        simulator: Callable[[Array], Any] | None,
        domain: Any,
        assume: Any = None,
        *,
        target: Any,
        surrogate: Any = "auto",
        method: str = "refine",
        mesh: Any = None,
        rtol: float = RTOL,
        max_cells: int | None = None,
        cells: int | None = None,
        max_calls: int | None = None,
        batch_size: int | None = None,
        workers: Any = None,
        timeout: float | None = None,
        retries: int = 2,
        vectorized: bool = False,
        noise: Any = 0.0,
        coverage: float | None = None,
        checks: int | None = None,
        store: str | os.PathLike[str] | None = None,
        device: Any = "auto",
        neighbors: str = "auto",
        memory: float = MEMORY,
        progress: bool | None = None,
        rng: Seed = None,
        **unknown: Any,
    ) -> None:
        check_options(unknown, Loop)
        way, compute = Method(method, rtol, max_cells, cells), Compute.of(device, neighbors, memory)
        asked = domain, assume, target, noise, surrogate
        self.study = Study.of(*asked, way, compute, coverage, mesh)
        self.domain = self.study.domain
        self.max_calls = np.inf if max_calls is None else count(max_calls, "max_calls", least=0)
        self.batch_size = None if batch_size is None else count(batch_size, "batch_size")
        self._evaluator = None
        if isinstance(simulator, Command):
            simulator = simulator.over(self.study.inputs)
        if simulator is not None:
            self._evaluator = Evaluator(
                simulator, workers=workers, timeout=timeout, retries=retries, vectorized=vectorized
            )
        elif workers is not None or timeout is not None or vectorized:
            raise InputError("workers, timeout and vectorized need a simulator to run.")
        self._display = Display(progress, self.study.target)
        self._rng = generator(rng)
        self._strategy = strategy_for(self.study, self._rng)
        # Checks have a stream of their own, so that the design is the same with and without them.
        self._seed = int(deepcopy(self._rng).integers(2**62))
        estimating = isinstance(self._strategy, Estimating)
        checks = None if checks is None else count(checks, "checks", least=0)
        if checks and estimating:
            raise InputError(
                "checks puts stated assumptions to the test before a certified stop, and this "
                "study's bound is estimated. Leave it out; coverage sets an estimate's audit."
            )
        self._ledger = ledger = Ledger(self.study.inputs, store)
        with intact():
            self._open_journal()
            self._checks = Checks(ledger)
            self._checks.ask_for(0 if estimating else checks)
        if not len(ledger.X):
            vouch(ledger, simulator)

    def run(self) -> Result:
        """Ask, evaluate and tell, until the target is met or something stops it."""
        if (evaluator := self._evaluator) is None:
            raise InputError("run needs a simulator. Without one, use ask, tell and result.")

        def supply(room: int) -> Array:
            if self.batch_size and evaluator.vectorized:
                room = min(room, self.batch_size * evaluator.slots)
            # Planning before a worker is idle hides the time that it takes, but each point pending
            # then costs about one call more, so only a long campaign does.
            ahead = min(evaluator.slots - 1, self._ledger.calls // _AHEAD)
            wanted = evaluator.slots + ahead - self._ledger.outstanding
            return self._hand_out(room, wanted=min(room, wanted), held=True)

        with self._runs_kept(), catching_signals(), self._display, self._ledger.running():
            self._catch_up()
            self._ledger.release()
            self._confirm_simulator()
            if not len(self._ledger.X):  # a simulator that always failed may have been mended
                self.retry()
            try:
                halted = drive(evaluator, self._ledger, supply, self._told)
            finally:
                with suppress(StoreError):  # a simulator may keep a state, such as a count of calls
                    vouch(self._ledger, evaluator.simulator)
            try:
                result = self._conclude(Stop(halted) if halted else None)
            except KeyboardInterrupt:
                return stored.unfinished(self.study, self._ledger)
            self._display.update(result.calls, 0, result.certificate.bound, now=True)
        if result.stop is Stop.FAILURES:
            logger.warning(result.remedy)
        return result

    def ask(self, n: int = 1) -> Array:
        """Up to n points to run, shape (n, D). They stay pending until told."""
        n = count(n, "n")
        with self._runs_kept():
            self._catch_up()
            X = self._hand_out(n, wanted=n)
            while len(X) < n and len(more := self._hand_out(n - len(X), wanted=n - len(X))):
                X = np.vstack([X, more])
            if not len(X) and not self._ledger.outstanding and self._ledger.store:
                self._conclude(None)
        return X

    def tell(self, X: Any, y: Any) -> None:
        """Record runs, in any order, asked for or not. An output that is NaN counts as failed."""
        ledger = self._ledger
        calls, waiting = ledger.calls, ledger.queued + ledger.outstanding
        ledger.record(X, y, field=tuple(map(len, self.study.mesh)))
        unplanned = ledger.calls - calls - (waiting - ledger.queued - ledger.outstanding)
        if ledger.queued and unplanned > ledger.queued / 10:
            ledger.plan(ledger.planned[:0])  # so many runs from elsewhere call for a new plan
        with self._runs_kept():
            self._catch_up()
            self._told()

    def result(self) -> Result:
        """The surrogate and certificate for the runs so far."""
        with self._runs_kept(), catching_signals():
            self._catch_up()
            self._confirm_simulator()
            return self._conclude(None)

    def forget(self, rows: Any) -> None:
        """Withdraw mistaken runs, given as rows of the result's or an error's X and y.

        They stay in the store and in `result.withdrawn`, and out of every fit and bound. The runs
        after them move up.
        """
        self._ledger.forget(rows)
        self._catch_up()

    def reinstate(self, rows: Any) -> None:
        """Undo `forget`, for rows of `result.withdrawn`."""
        self._ledger.reinstate(rows)
        self._catch_up()

    def forecast(self) -> Forecast:
        """The calls that the target will take. It costs none."""
        ledger = self._ledger
        forecast = replace(self._strategy.forecast(self._journal.samples), done=ledger.calls)
        left = self._checks.left
        if self._journal.standing and self._journal.standing.met:
            return replace(forecast, calls=ledger.calls + left)
        if forecast.calls is None:
            return forecast
        planned = ledger.calls + ledger.outstanding + ledger.queued
        return replace(
            forecast, calls=max(forecast.calls, planned) + self._checks.at(forecast.calls)
        )

    @property
    def pending(self) -> Array:
        """The points asked for and not yet told."""
        return self._ledger.pending

    def release(self, X: Any = None) -> None:
        """Hand back pending points, by default all, so that they are asked for again."""
        self._ledger.release(X)

    def retry(self) -> None:
        """Plan the points that failed again. Their calls stay counted."""
        self._journal.retry()
        self._exhausted = self._result = None

    def _open_journal(self) -> None:
        self._journal = Journal(self._strategy, self._ledger)
        self._result = None
        self._exhausted = None
        self._expected = 0  # calls in all, once they have been forecast

    def _catch_up(self) -> None:
        """Read what others have stored. If runs were withdrawn, all that was learnt is void."""
        self._ledger.refresh()
        if self._ledger.edition != self._journal.edition:
            self._strategy = strategy_for(self.study, self._rng)
            self._open_journal()

    def _confirm_simulator(self) -> None:
        """If another version of the simulator made the stored runs, see that this one agrees."""
        if self._evaluator is not None:
            allowed = 2 * self.study.noise + SAME_OUTPUT * self.study.target
            confirm(self._ledger, self._evaluator, allowed, self.max_calls - self._ledger.calls)

    def _hand_out(self, n: int, wanted: int, held: bool = False) -> Array:
        """Up to n points from the plan, which is renewed if it has run out."""
        ledger = self._ledger
        budget = self.max_calls - ledger.calls - ledger.outstanding
        if min(budget, wanted) > 0 and not ledger.queued and self._worth_a_round():
            self._round(wanted, budget)
        return ledger.take(int(max(min(n, budget), 0)), held)

    def _round(self, wanted: int, budget: float) -> None:
        """Fit and bound; then, unless that settles it, plan the next points."""
        ledger, journal, inputs = self._ledger, self._journal, self.study.inputs
        # While checks are being made, the bound is not worked out again after each.
        checking = journal.standing and journal.standing.met and self._checks.left
        samples, standing = journal.assess() if not checking else (None, journal.standing)
        assert standing is not None
        if standing.met:
            ledger.plan(self._checks.draw(wanted, self._seed))
        elif not standing.trouble:
            assert samples is not None
            self._reckon_cost(samples)
            pending = inputs.to_unit(ledger.pending)
            request = Request(pending, journal.failed, wanted, budget, self.batch_size)
            points = self._strategy.propose(samples, request)
            journal.remember()
            ledger.plan(inputs.from_unit(points))
        self._exhausted = None if ledger.queued else (ledger.calls, ledger.outstanding)

    def _worth_a_round(self) -> bool:
        """After a round that found nothing to run, the next waits for half of what was pending."""
        if self._exhausted is None:
            return True
        calls, pending = self._exhausted
        return self._ledger.calls > calls and self._ledger.outstanding <= pending / 2

    def _reckon_cost(self, samples: Samples) -> None:
        """Refuse a study that is too dear, as soon as there is a forecast; renew it for show."""
        if self._expected and not self._display.shown:
            return
        forecast = replace(self._strategy.forecast(samples), done=self._ledger.calls)
        if self.max_calls == np.inf and not self._expected:
            check_affordable(forecast)
        self._expected = forecast.calls or 0

    def _told(self) -> None:
        ledger, journal = self._ledger, self._journal
        journal.review()
        if self._display.shown:
            planned_calls = ledger.calls + ledger.outstanding + ledger.queued
            left = min(max(self._expected, planned_calls), self.max_calls) - ledger.calls
            bound = journal.history[-1].bound if journal.history else np.inf
            self._display.update(ledger.calls, int(left), bound)

    def _conclude(self, halted: Stop | None) -> Result:
        ledger = self._ledger
        samples, standing = self._journal.assess()
        checks = self._checks.done, (left := self._checks.left)
        if standing.met and left:
            only = f"Only the checks of the assumptions are left: {left:,} runs at random places."
            standing = Standing(standing.bound, remaining=only)
            if self._checks.hopeless:
                trouble = "Most runs at random places fail, so the assumptions cannot be tested."
                standing = Standing(standing.bound, trouble=trouble, failing=True)
        if standing.met:
            stop = Stop.TARGET
        elif halted or standing.trouble:
            stop = halted or (Stop.FAILURES if standing.failing else Stop.SURROGATE)
        elif ledger.failures and not len(samples) and not ledger.queued:
            stop = Stop.FAILURES
        elif ledger.calls >= self.max_calls:
            stop = Stop.BUDGET
        elif self._exhausted == (ledger.calls, 0):
            stop = Stop.FAILURES if ledger.failures else Stop.SURROGATE
        else:
            stop = Stop.INTERRUPTED
        if self._result and (self._result.calls, self._result.stop) == (ledger.calls, stop):
            return self._result
        model, certificate = self._strategy.outcome(samples, checks)
        within = (certificate.bounds.ravel() <= self.study.targets(samples)).all()
        if within and certificate.kind == "certified" and not left:
            stop = Stop.TARGET
        self._journal.note(certificate.bound)
        remedy = explain(stop, ledger.failures, standing.trouble, standing.remaining)
        words = stop, remedy, self._journal.history
        self._result = stored.result_of(
            self.study, ledger, *words, lambda: model, lambda: certificate
        )
        if ledger.store:
            stored.save(ledger, self._result)
        return self._result

    @contextmanager
    def _runs_kept(self) -> Iterator[None]:
        """Whatever is raised carries every run made so far."""
        try:
            yield
        except BaseException as error:
            vars(error).update(X=np.array(self._ledger.X), y=np.array(self._ledger.y))
            vars(error).update(withdrawn=self._ledger.withdrawn)
            if isinstance(error, AssumptionError) and error.rows:
                error.args = (
                    f"{error} If one of these runs is itself a mistake, withdraw it by its number: "
                    "loop.forget([row]), or `adaptive-lip forget STUDY ROW`.",
                )
            if len(self._ledger.X):
                error.add_note(
                    f"The {len(self._ledger.X):,} runs so far are in this error's X and y."
                )
            raise
