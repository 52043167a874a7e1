"""Fit, bound, query, stop."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from . import stored
from .arrays import Array, Seed, count, same
from .bounds.certify import Method
from .campaign.command import Command
from .campaign.driver import drive
from .campaign.evaluation import Evaluator
from .campaign.ledger import Ledger
from .compute import MEMORY, Compute
from .errors import InputError
from .progress import Display
from .result import Result, Round, Stop, explain
from .samples import Samples
from .sampling.choice import strategy_for
from .sampling.forecast import Forecast
from .sampling.picking import doomed
from .sampling.strategy import Request, Standing
from .study import Study
from .surrogates.choice import restore_model
from .surrogates.wrapped import OWN

MOST_CALLS = 1_000_000  # a forecast above this is refused, unless max_calls is given
_CHECKS = 1.4  # the calls grow by this factor between checks of the assumptions

logger = logging.getLogger(__package__)


class Loop:
    """Runs a simulator until a surrogate's largest error over the domain is under a target.

    Args:
        simulator: from x of shape (D,) to a float or an array; None to use `ask` and `tell`.
        domain: {name: (low, high)}, a list of (low, high), or a `Domain`.
        assume: one assumption, a list, or None to have the error estimated.
        target: in the output's units; one value, or one for each output.
        surrogate: "auto", a name or a surrogate. One that is named is certified as it is.
        method: how the bound is found: "refine", "grid", "voronoi" or "mesh".
        max_calls: the most calls in all, stored and told ones included.
        batch_size: the most points in one vectorized call, and in one worst-first round.
        workers: a count of processes, a `concurrent.futures` executor, or a Dask client.
        timeout: seconds after which a run is killed and counted as failed.
        retries: how often a run is made again after its worker died.
        vectorized: the simulator takes shape (n, D), and returns one row for each point.
        noise: a hard limit on the simulator's own error; one value, or one for each output.
        coverage: the share of the domain that the audit of an estimate must show to be within
            the target, at 95% confidence: 0.95 unless given, and 0 for no audit.
        store: an SQLite file that keeps every run. Running again goes on from it.
        device: "auto", "cpu" or "cuda".
        neighbors: the search to use: "auto", "tree", "torch" or "faiss".
        memory: a cap in bytes on the working memory of a bound.
        progress: whether to show it. By default, only in a terminal or a notebook.
        rng: a seed or a generator. The same one gives the same serial run.
        **options: those that `certify` takes for the method: `rtol`, `max_cells`, `cells`, `mesh`.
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
        max_calls: int | None = None,
        batch_size: int | None = None,
        workers: Any = None,
        timeout: float | None = None,
        retries: int = 2,
        vectorized: bool = False,
        noise: Any = 0.0,
        coverage: float | None = None,
        store: str | os.PathLike[str] | None = None,
        device: Any = "auto",
        neighbors: str = "auto",
        memory: float = MEMORY,
        progress: bool | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> None:
        way, compute = Method(method, **options), Compute.of(device, neighbors, memory)
        self.study = Study.of(domain, assume, target, noise, surrogate, way, compute, coverage)
        self.domain = self.study.domain
        self.max_calls = np.inf if max_calls is None else count(max_calls, "max_calls", least=0)
        self.batch_size = None if batch_size is None else count(batch_size, "batch_size")
        self._evaluator = None
        if isinstance(simulator, Command):
            simulator = simulator.over(self.domain)
        if simulator is not None:
            self._evaluator = Evaluator(
                simulator, workers=workers, timeout=timeout, retries=retries, vectorized=vectorized
            )
        elif workers is not None or timeout is not None or vectorized:
            raise InputError("workers, timeout and vectorized need a simulator to run.")
        self._display = Display(progress, self.study.target)
        self._strategy = strategy_for(self.study, np.random.default_rng(rng))
        self._ledger = Ledger(self.domain, store)
        self._assessed: tuple[int, Samples, Standing] | None = None  # at so many runs
        self._result: Result | None = None
        self._exhausted: tuple[int, int] | None = None  # calls and pending when nothing was left
        self._resume()

    def run(self) -> Result:
        """Ask, evaluate and tell, until the target is met or something stops it."""
        if (evaluator := self._evaluator) is None:
            raise InputError("run needs a simulator. Without one, use ask, tell and result.")

        def supply(room: int) -> Array:
            if self.batch_size and evaluator.vectorized:
                room = min(room, self.batch_size * evaluator.slots)
            return self._hand_out(room, wanted=min(room, 2 * evaluator.slots - 1), held=True)

        with self._runs_kept(), self._display, self._ledger.running():
            self._ledger.release()
            if not len(self._ledger.X):  # a simulator that always failed may have been mended
                self.retry()
            halted = drive(evaluator, self._ledger, supply, self._told)
            result = self._conclude(halted and Stop(halted))
            self._display.update(result.calls, 0, result.certificate.bound, now=True)
        if result.stop is Stop.FAILURES:
            logger.warning(result.remedy)
        return result

    def ask(self, n: int = 1) -> Array:
        """Up to n points to run, shape (n, D). They stay pending until told."""
        n = count(n, "n")
        with self._runs_kept():
            self._ledger.refresh()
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
        ledger.record(X, y)
        unplanned = ledger.calls - calls - (waiting - ledger.queued - ledger.outstanding)
        if ledger.queued and unplanned > ledger.queued / 10:
            ledger.plan(ledger.planned[:0])  # so many runs from elsewhere call for a new plan
        with self._runs_kept():
            self._told()

    def result(self) -> Result:
        """The surrogate and certificate for the runs so far."""
        with self._runs_kept():
            self._ledger.refresh()
            return self._conclude(None)

    def forecast(self) -> Forecast:
        """The calls that the target will take. It costs none."""
        ledger = self._ledger
        forecast = replace(self._strategy.forecast(self._samples()), done=ledger.calls)
        if self._assessed and self._assessed[2].met:
            return replace(forecast, calls=ledger.calls)
        if forecast.calls is None:
            return forecast
        planned = ledger.calls + ledger.outstanding + ledger.queued
        return replace(forecast, calls=max(forecast.calls, planned))

    @property
    def pending(self) -> Array:
        """The points asked for and not yet told."""
        return self._ledger.pending

    def release(self, X: Any = None) -> None:
        """Hand back pending points, by default all, so that they are asked for again."""
        self._ledger.release(X)

    def retry(self) -> None:
        """Plan the points that failed again. Their calls stay counted."""
        self._ledger.retry()
        self._next_cull, self._exhausted, self._result = 1.0, None, None

    def _hand_out(self, n: int, wanted: int, held: bool = False) -> Array:
        """Up to n points from the plan, which is renewed if it has run out."""
        ledger = self._ledger
        budget = self.max_calls - ledger.calls - ledger.outstanding
        if budget > 0 and not ledger.queued and self._worth_a_round():
            self._round(wanted, budget)
        return ledger.take(int(max(min(n, budget), 0)), held)

    def _round(self, wanted: int, budget: float) -> None:
        """Fit and bound; then, unless that settles it, plan the next points."""
        ledger, domain = self._ledger, self.domain
        samples, standing = self._assess()
        if not (standing.met or standing.trouble):
            self._reckon_cost(samples)
            pending = domain.to_unit(ledger.pending)
            request = Request(pending, self._failed(), wanted, budget, self.batch_size)
            points = self._strategy.propose(samples, request)
            self._remember()
            ledger.plan(domain.from_unit(points))
        self._exhausted = None if ledger.queued else (ledger.calls, ledger.outstanding)

    def _worth_a_round(self) -> bool:
        """After a round that found nothing to run, the next waits for half of what was pending."""
        if self._exhausted is None:
            return True
        calls, pending = self._exhausted
        return self._ledger.calls > calls and self._ledger.outstanding <= pending / 2

    def _assess(self) -> tuple[Samples, Standing]:
        self._recall()
        if self._assessed is None or self._assessed[0] != len(self._ledger.X):
            samples, standing = self._samples(), Standing(np.inf)
            if len(samples):
                standing = self._strategy.assess(samples)
                self._remember()
                self._note(standing.bound)
            self._assessed = len(self._ledger.X), samples, standing
        return self._assessed[1:]

    def _remember(self) -> None:
        if self._ledger.store and (memory := self._strategy.memory()):
            self._ledger.put("memory", memory)

    def _recall(self) -> None:
        """Take up what the strategy learnt in another process, such as an audit under way."""
        if (memory := self._ledger.get("memory")) and self._strategy.recall(memory):
            self._assessed = None

    def _reckon_cost(self, samples: Samples) -> None:
        if self._expected and not self._display.shown:
            return
        forecast = self._strategy.forecast(samples)
        if self.max_calls == np.inf and (forecast.calls or 0) - len(samples) > MOST_CALLS:
            raise InputError(
                f"This target would take over {MOST_CALLS:,} calls. {forecast}\nState a stronger "
                "assumption (a curvature bound often saves most) or a looser target, or set max_calls."
            )
        self._expected = forecast.calls or 1

    def _told(self) -> None:
        """Now and then, check the assumptions, so that a wrong one wastes few runs."""
        ledger = self._ledger
        if ledger.calls >= self._next_check:
            self._next_check = _CHECKS * ledger.calls
            samples = self._samples()
            self.study.targets(samples)
            if len(samples) and (bound := self._strategy.glance(samples)) is not None:
                self._note(bound)
        if len(ledger.failures) >= self._next_cull and ledger.queued:
            self._next_cull = 1.2 * len(ledger.failures)
            samples, planned = self._samples(), ledger.planned
            aspect = self.study.corridor(samples).aspect
            ledger.plan(
                planned[~doomed(self.domain.to_unit(planned), samples.u, self._failed(), aspect)]
            )
        if self._display.shown:
            planned_calls = ledger.calls + ledger.outstanding + ledger.queued
            left = min(max(self._expected, planned_calls), self.max_calls) - ledger.calls
            self._display.update(
                ledger.calls, int(left), self._history[-1].bound if self._history else np.inf
            )

    def _conclude(self, halted: Stop | None) -> Result:
        ledger = self._ledger
        samples, standing = self._assess()
        if standing.met:
            stop = Stop.TARGET
        elif halted or standing.trouble:
            stop = halted or Stop.SURROGATE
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
        model, certificate = self._strategy.outcome(samples)
        if (
            certificate.bounds.ravel() <= self.study.targets(samples)
        ).all() and certificate.kind == "certified":
            stop = Stop.TARGET
        self._note(certificate.bound)
        self._result = Result(
            self.study,
            ledger.X,
            ledger.y,
            stop=stop,
            remedy=explain(stop, ledger.failures, standing.trouble),
            calls=ledger.calls,
            failures=ledger.failures,
            history=self._history,
            model=lambda: model,
            certificate=lambda: certificate,
        )
        if ledger.store:
            stored.save(ledger, self._result)
        return self._result

    def _resume(self) -> None:
        """Go on from the store. A plan and a history are dropped if the study has changed."""
        ledger, study = self._ledger, self.study.state()
        if ledger.shape is not None:
            self.study.targets(self.study.samples(ledger.X[:1], ledger.y[:1]))
        if not same(ledger.get("study"), study):
            ledger.plan(ledger.planned[:0])
            ledger.put("study", study, history=stored.history_state([]), memory={})
        self._history = stored.read_history(ledger)
        self._next_check = _CHECKS * (self._history[-1].calls if self._history else ledger.calls)
        self._next_cull, self._expected = 1.0, 0
        self._recall()
        saved = ledger.get("result")
        if saved and saved["model"] and same(saved["study"]["surrogate"], study["surrogate"]):
            bare = saved["model"].get("bare", saved["model"])
            if bare and bare["kind"] != OWN:
                self._strategy.resume(restore_model(bare))

    def _note(self, bound: float) -> None:
        calls = self._ledger.calls
        self._history = [*(r for r in self._history if r.calls < calls), Round(calls, bound)]
        self._ledger.put("history", stored.history_state(self._history))

    def _samples(self) -> Samples:
        return self.study.samples(self._ledger.X, self._ledger.y)

    def _failed(self) -> Array:
        X = np.reshape(
            [failure.x for failure in self._ledger.failures], (-1, len(self.domain.names))
        )
        return self.domain.to_unit(X[self.domain.contains(X)])

    @contextmanager
    def _runs_kept(self) -> Iterator[None]:
        """Whatever is raised carries every run made so far."""
        try:
            yield
        except BaseException as error:
            vars(error).update(X=np.array(self._ledger.X), y=np.array(self._ledger.y))
            if len(self._ledger.X):
                error.add_note(
                    f"The {len(self._ledger.X):,} runs so far are in this error's X and y."
                )
            raise
