"""Keeps the workers supplied with points, and the ledger with what they return."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import psutil

from ..arrays import Array
from ..errors import InputError, StoreError
from .command import Command
from .evaluation import Evaluator
from .ledger import Ledger
from .runs import Withdrawn
from .signals import catching_signals
from .worker import Outcome, kill_descendants

HOPELESS = 8  # failed calls without one success, after which the simulator is taken to be broken
BLOCK = 4096  # the most points in one vectorized call
FIRST_BLOCK = 16  # points in the second vectorized call, after a trial of one; later calls double
# Once a vectorized call has raised, the next may hold one point for this many returned since.
THRIFT = 8
POLL_SECONDS = 1  # how often, while waiting for calls, to see whether a cluster has grown

logger = logging.getLogger(__name__)


def drive(
    evaluator: Evaluator, ledger: Ledger, ask: Callable[[int], Array], told: Callable[[], None]
) -> str | None:
    """Evaluates what `ask` gives, until it gives nothing and nothing is running.

    `ask(room)` returns up to `room` points, from `ledger.take(..., held=True)`. `told()` is called
    when the ledger has new outcomes. Both run in this thread. Outcomes that arrive meanwhile are
    stored at once, but show in the ledger's runs only afterwards. If either function raises, the
    calls in progress are finished and recorded first. This opens and closes the evaluator.

    Returns:
        None when done, "interrupted" on Ctrl-C or SIGTERM, or "failures" if every call fails.
    """
    crew = _Crew(evaluator, ledger)
    try:
        with catching_signals(crew.interrupt), ledger.running():
            try:
                with evaluator:
                    try:
                        _round_plans(ledger, evaluator.simulator)
                        (crew.alone if evaluator.serial else crew.together)(ask, told)
                    finally:
                        crew.leaving, ledger.rounding = True, None
            except KeyboardInterrupt:
                crew.interrupted = True
            finally:
                crew.dismiss()
        if crew.error is not None:
            raise crew.error
    except StoreError as error:
        error.X, error.y = ledger.domain.shown(ledger.X), ledger.y
        raise
    return "interrupted" if crew.interrupted else "failures" if crew.hopeless else None


def _round_plans(ledger: Ledger, simulator: Any) -> None:
    """For a program with formats, has every planned point moved to one that they can write."""
    if isinstance(simulator, Command) and simulator.input_rounding is not None:
        ledger.rounding = simulator.input_rounding
        ledger.plan(ledger.planned)


class _Crew:
    """The state of one `drive`. A job is the points of one call; a thread waits on each call."""

    def __init__(self, evaluator: Evaluator, ledger: Ledger) -> None:
        self.evaluator, self.ledger = evaluator, ledger
        self.streak, self.raised = 0, False  # points returned since the start, or the last error
        self.spoilt: list[tuple[Array, str]] = []  # batches that raised, each with its error
        self.jobs: deque[Array] = deque()
        self.running = self.successes = self.failures = 0
        self.slots = 1
        self.error: BaseException | None = None
        self.interrupted = self.leaving = self.dismissed = False
        self.exposed: Callable[..., Any] | None = None  # the function that Ctrl-C may interrupt now
        self.older = psutil.Process().children()  # processes that are not the simulator's
        self.mutex = threading.RLock()
        self.events: SimpleQueue[None] = SimpleQueue()

    @property
    def block(self) -> int:
        """The most points in the next call.

        The first call has one point, so that a transposed output shows in its shape. A call that
        raises wastes all its points, so the size grows only with the points returned so far.
        """
        if not (self.evaluator.vectorized and self.streak):
            return 1
        trusted = self.streak // THRIFT if self.raised else max(FIRST_BLOCK, self.streak)
        return min(max(trusted // self.slots, 1), BLOCK)

    @property
    def hopeless(self) -> bool:
        return self.failures >= HOPELESS and not self.successes

    @property
    def halted(self) -> bool:
        return self.interrupted or self.leaving or self.error is not None or self.hopeless

    def alone(self, ask: Callable[[int], Array], told: Callable[[], None]) -> None:
        """Makes one call after another in this thread."""
        while not self.halted:
            if not self.jobs:
                self.share(self.interruptibly(ask, self.block))
            if not self.jobs:
                return
            job = self.jobs.popleft()
            self.settle(job, self.interruptibly(self.evaluator, self.ledger.domain.shown(job)))
            if self.absorb():
                self.interruptibly(told)

    def together(self, ask: Callable[[int], Array], told: Callable[[], None]) -> None:
        """Keeps every worker busy, with a thread for each call in progress."""
        while not self.interrupted:
            with self.mutex:  # count and absorb together, so that no finished call is missed
                in_hand = self.running + len(self.jobs)
                news = self.absorb()
            try:
                slots, self.slots = self.slots, self.evaluator.slots
                if news and self.error is None:
                    self.interruptibly(told)
                # A spare job for each worker keeps it busy while `ask` thinks.
                room = (2 * self.slots if self.slots > 1 else 1) - in_hand
                if room > 0 and not self.halted and (news or not in_hand or self.slots > slots):
                    self.share(self.interruptibly(ask, room * self.block))
            except Exception as error:
                self.error = self.error or error
            with self.mutex:
                while self.jobs and self.running < self.slots and not self.halted:
                    self.running += 1
                    job = self.jobs.popleft()
                    threading.Thread(target=self.work, args=(job,), daemon=True).start()
                if not self.running and self.events.empty():
                    return
            self.interruptibly(self.wait)

    def wait(self) -> bool:
        """Waits up to POLL_SECONDS for a call to end, and says whether one did."""
        try:
            self.events.get(timeout=POLL_SECONDS)
        except Empty:
            return False
        while not self.events.empty():
            self.events.get()
        return True

    def work(self, job: Array) -> None:
        """A thread's loop: makes a call, stores its outcome, and takes the next job."""
        while True:
            outcome: Any = None
            try:
                outcome = self.evaluator(self.ledger.domain.shown(job))
            except BaseException as error:
                self.report(error)
            with self.mutex:
                try:
                    if outcome is not None and not self.dismissed:
                        self.settle(job, outcome)
                except Exception as error:
                    self.report(error)
                done = self.halted or not self.jobs or self.running > self.slots
                self.running -= done
                self.events.put(None)
                if done:
                    return
                job = self.jobs.popleft()

    def report(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.interrupted = True
        elif isinstance(error, StoreError) or not (self.leaving or self.interrupted):
            self.error = self.error or error

    def share(self, X: Array) -> None:
        """Cuts points into jobs."""
        if len(X) == 1:
            self.jobs.append(X)
        elif len(X):
            parts = min(len(X), max(self.slots, -(-len(X) // self.block)))
            self.jobs.extend(np.array_split(X, parts))

    def settle(self, job: Array, outcome: Outcome) -> None:
        """Commits what a call gave. An output that fits neither its points nor the earlier runs
        is kept too, and raises an InputError."""
        if isinstance(outcome, str):
            if self.interrupted or self.leaving:  # the signal may have reached the simulator too
                return
            self.streak, self.raised = 0, True
            if len(job) > 1:
                self.spoilt.append((job, outcome))
                return
            successes = self.ledger.arrive(job, outcome)
        else:
            try:
                if outcome.values.shape[:1] != (len(job),):
                    raise InputError(
                        "With vectorized=True the simulator must return one row for each point; "
                        f"given shape {job.shape} it returned shape {outcome.values.shape}."
                    )
                y = self.ledger.in_order(outcome)
            except InputError as error:
                self.ledger.arrive(job, str(error))
                self.ledger.keep(Withdrawn(job, outcome.values, str(error), failed=True))
                raise
            self.streak += len(job)
            successes = self.ledger.arrive(job, y)
        self.successes += successes
        self.failures += not successes

    def absorb(self) -> bool:
        """Shows new outcomes in the ledger, and says if there were any. Replans failed batches."""
        spoilt, self.spoilt = self.spoilt, []
        for job, error in spoilt:
            self.ledger.spend(job, error)
        return self.ledger.absorb() or bool(spoilt)

    def dismiss(self) -> None:
        """At the end, waits for the calls that could not be stopped, and records every outcome."""
        with suppress(KeyboardInterrupt):
            self.exposed, warned = self.wait, False
            while self.running:
                if not (self.wait() or warned):
                    warned = True
                    logger.warning(
                        "Waiting for the runs that have begun. Interrupt again to leave."
                    )
        self.exposed = None
        with self.mutex:
            self.dismissed = True
            self.absorb()

    def interruptibly(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function that Ctrl-C may interrupt. Elsewhere, the signal only sets a flag."""
        self.exposed = function
        try:
            if self.interrupted:
                raise KeyboardInterrupt
            return function(*arguments)
        finally:
            self.exposed = None

    def interrupt(self, *_: object) -> None:
        """Turns Ctrl-C and SIGTERM into an interruption that never splits a commit."""
        self.interrupted = True
        exposed, self.exposed = self.exposed, None
        if exposed is self.evaluator:  # the programs of a simulator that runs in this process
            kill_descendants(os.getpid(), spare=self.older)
        if exposed is not None:
            raise KeyboardInterrupt
