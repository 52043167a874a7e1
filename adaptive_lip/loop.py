"""Fit, bound, query, stop."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import persistence
from .arrays import Array, Seed, count, generator
from .bookkeeping import Campaign, check_formats
from .campaign.command import Command
from .campaign.driver import drive
from .campaign.evaluation import Evaluator
from .campaign.provenance import vouch
from .compute import MEMORY, Compute
from .cores import sharing_cores
from .designs.forecast import Forecast, check_affordable
from .errors import InputError, check_options
from .progress import Display
from .result import Result
from .scheduling import Scheduler
from .search.refinement import RTOL
from .stopping import Standing, Stop, reason
from .strategies.base import Request, Source, Strategy
from .study import Method, Study

_FEW_VALUES = 200  # with more, only a loop's first `ask` or `tell` adds a test of the assumptions

logger = logging.getLogger(__package__)


@sharing_cores()
def advance(strategy: Strategy, runs: Source, request: Request | None = None) -> Standing:
    """One round of the algorithm, for a campaign or a replay. It stops by planning no point."""
    samples, standing = runs.samples, runs.standing
    if standing is None:  # there are new runs
        standing = Standing(np.inf)
        if len(samples):
            strategy.fit(samples)
            standing = strategy.study.goal.judged(strategy.bound(samples), samples)
        runs.note(standing)
    if request is not None and not (standing.trouble or standing.broken):
        # A goal that looks met is put to the test, by runs that the strategy did not choose.
        runs.plan(runs.trials(request) if standing.met else strategy.query(samples, request))
    return standing


class Loop:
    """Runs a simulator until a surrogate's largest error is under a target, or a goal is settled.

    Args:
        simulator: a function from one point, an array of the D inputs, to a float, an array or a
            dict of named outputs; a `Command`; or None to use `ask` and `tell`.
        domain: {name: (low, high)}, a list of (low, high), or a `Domain`. If it has text
            choices, x and every X are arrays of objects.
        assume: one assumption, a list, or None to have the error estimated.
        target: the largest error to accept, in the output's units: one value, or one for each
            output. Or a goal: `Maximum`, `Minimum`, `Spec`, `SafeSet` or `Relative`.
        surrogate: "auto", "gp", "polynomial", "sandwich", "orthogonal", "interpolant", or a model.
            Any but "auto" is certified as it is, with no guard.
        method: how the bound is found: "refine", "grid", "voronoi" or "mesh". Under the last
            three, "auto" is a Gaussian process with no guard. "estimate" learns the error from
            the runs, whatever is assumed.
        mesh: the nodes of each of the domain's last axes. The simulator then takes the other
            inputs, and returns the field at the nodes, shape (p1, p2, ...). The surrogate takes
            every input, and is certified between the nodes too.
        between: "linear" if the field is the multilinear interpolant of its nodal values. The
            assumptions then concern only the simulator's inputs.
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
        between: str | None = None,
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
        self.study = Study.of(*asked, way, compute, coverage, mesh, between)
        self.max_calls = np.inf if max_calls is None else count(max_calls, "max_calls", least=0)
        self.batch_size = None if batch_size is None else count(batch_size, "batch_size")
        self._evaluator = None
        if isinstance(simulator, Command):
            simulator = simulator.over(self.study.inputs, tuple(map(len, self.study.mesh)))
            check_formats(simulator, self.study)
        if simulator is not None:
            self._evaluator = Evaluator(
                simulator, workers=workers, timeout=timeout, retries=retries, vectorized=vectorized
            )
        elif workers is not None or timeout is not None or vectorized:
            raise InputError("workers, timeout and vectorized need a simulator to run.")
        self._display = Display(progress, self.study.goal)
        self._campaign = Campaign(self.study, store, checks, generator(rng))
        self.study, self._ledger = self._campaign.study, self._campaign.ledger
        self.domain, self.checks = self.study.domain, self._campaign.checks.asked
        self._scheduler = Scheduler(self._ledger, self._round, self.max_calls, self.batch_size)
        self._expected = 0  # calls in all, once they have been forecast
        self._tested: tuple[int, int] | None = None  # the edition and the count of the runs
        if not len(self._ledger.X):
            vouch(self._ledger, simulator)

    def run(self) -> Result:
        """Ask, evaluate and tell, until the goal is met or something stops it."""
        campaign, ledger, evaluator = self._campaign, self._ledger, self._evaluator
        if evaluator is None:
            raise InputError("run needs a simulator. Without one, use ask, tell and result.")
        with ledger.running(), campaign.keeping_runs(), self._display:
            ledger.release()
            if not len(ledger.X):  # a simulator that always failed may have been mended
                self.retry()
            with campaign.simulating(evaluator, self.max_calls):
                supply = partial(self._scheduler.for_workers, evaluator)
                halted = drive(evaluator, ledger, supply, self._told)
            try:
                result = self._conclude(Stop(halted) if halted else None)
            except KeyboardInterrupt:
                return persistence.unfinished(self.study, ledger)
            self._display.update(result.calls, 0, result.certificate.bound, now=True)
        if result.stop is Stop.FAILURES:
            logger.warning(result.remedy)
        return result

    def ask(self, n: int = 1) -> Array:
        """Up to n points to run, shape (n, D). They stay pending until told."""
        n = count(n, "n")
        with self._campaign.keeping_runs():
            self._test_assumptions()
            X = self._scheduler.for_user(n)
            if not len(X) and not self._ledger.outstanding and self._ledger.store:
                self._conclude(None)
        return self._ledger.domain.shown(X)

    def tell(self, X: Any, y: Any) -> None:
        """Record runs, in any order, asked for or not. An output that is NaN counts as failed."""
        self._campaign.tell(X, y)
        with self._campaign.keeping_runs():
            self._test_assumptions()
            self._told()

    def result(self) -> Result:
        """The surrogate and certificate for the runs so far."""
        campaign = self._campaign
        with campaign.keeping_runs(), campaign.simulating(self._evaluator, self.max_calls):
            return self._conclude(None)

    def forecast(self) -> Forecast:
        """The calls that the goal will take. It costs none."""
        self._campaign.catch_up()
        return self._campaign.forecast()

    @property
    def pending(self) -> Array:
        """The points asked for and not yet told."""
        return self._ledger.domain.shown(self._ledger.pending)

    def release(self, X: Any = None) -> None:
        """Hand back pending points, by default all, so that they are asked for again."""
        self._ledger.release(X)

    def retry(self) -> None:
        """Plan the points that failed again. Their calls stay counted."""
        self._campaign.retry()
        self._scheduler.wake()

    def forget(self, rows: Any) -> None:
        """Withdraw mistaken runs, given as rows of the result's or an error's X and y.

        They stay in the store and in `result.withdrawn`, and out of every fit and bound. The runs
        after them move up.
        """
        self._hand_over_memory()
        self._ledger.forget(rows)

    def reinstate(self, rows: Any) -> None:
        """Undo `forget`, for rows of `result.withdrawn`."""
        self._hand_over_memory()
        self._ledger.reinstate(rows)

    def _hand_over_memory(self) -> None:
        """The ledger keeps the part that outlasts a change of runs. A store has it already."""
        if not self._ledger.store and (memory := self._campaign.strategy.memory()):
            self._ledger.put("memory", memory)

    def _round(self, wanted: int, budget: float) -> None:
        campaign = self._campaign
        standing = advance(campaign.strategy, campaign)
        if standing.is_open and (self._display.shown or not self._expected):
            forecast = campaign.forecast()
            if budget == np.inf and not self._expected:  # the first forecast, before its calls
                check_affordable(forecast)
            self._expected = forecast.calls or 0
        advance(campaign.strategy, campaign, campaign.request(wanted, budget, self.batch_size))

    @sharing_cores()
    def _test_assumptions(self) -> None:
        """Runs that are made by hand are dear, and may be mistyped, so each is tested at once."""
        ledger, study = self._ledger, self.study
        state = ledger.edition, len(ledger.X)
        due = self._tested is None or (state != self._tested and ledger.y.size <= _FEW_VALUES)
        if due and study.assumptions and len(samples := self._campaign.samples):
            study.corridor(samples).check()
        self._tested = state

    def _told(self) -> None:
        campaign, ledger = self._campaign, self._ledger
        campaign.review()
        if self._display.shown:
            planned = ledger.calls + ledger.outstanding + ledger.queued
            left = min(max(self._expected, planned), self.max_calls) - ledger.calls
            bound = campaign.history[-1].bound if campaign.history else np.inf
            self._display.update(ledger.calls, int(left), bound)

    def _conclude(self, halted: Stop | None) -> Result:
        campaign, scheduler = self._campaign, self._scheduler
        campaign.refresh_standing()
        standing = campaign.checks.applied_to(advance(campaign.strategy, campaign))
        stop = reason(standing, self._ledger, halted, spent=scheduler.spent, stuck=scheduler.stuck)
        return campaign.result(stop, standing)
