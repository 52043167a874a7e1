"""Where the simulator runs: in this process, in local workers, on an executor or on Dask."""

import inspect
import time
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any, Self
from uuid import uuid4

import cloudpickle
import joblib

from ..arrays import Array, count, numbers
from ..errors import AdaptiveLipError, InputError
from .worker import (
    FILES,
    Outcome,
    Pool,
    Simulator,
    allow_open_files,
    call,
    call_in_child,
    end_children,
)

MAX_TIMEOUT = 1e9  # seconds; waiting on a lock overflows not far above this
RECOUNT_SECONDS = 1  # how often a Dask cluster is asked for its size
SPARE_FILES = 256  # open files allowed for everything but the workers


class Evaluator:
    """Calls a simulator. Processes start when first needed, and end with the `with` block.

    Args:
        workers: None to run in this process; a count of local processes, or -1 for one on each
            CPU that the quota allows; a `concurrent.futures` executor; or a Dask client.
        timeout: seconds after which one call, and whatever it started, is killed.
        retries: how often a call is made again after its worker died. An error or a time-out
            is the simulator's answer, and is not retried.
        vectorized: the simulator takes shape (n, D) and returns one row for each point.
    """

    def __init__(
        self,
        simulator: Simulator,
        *,
        workers: Any = None,
        timeout: float | None = None,
        retries: int = 2,
        vectorized: bool = False,
    ) -> None:
        check_simulator(simulator)
        if timeout is not None:
            seconds = numbers(timeout, "timeout")
            if seconds.ndim or not 0 < seconds < MAX_TIMEOUT:
                raise InputError(f"timeout must be seconds above 0, or None; got {timeout!r}.")
            timeout = float(seconds)
        if vectorized not in (True, False):
            raise InputError(f"vectorized must be True or False; got {vectorized!r}.")
        self.simulator, self.timeout, self.vectorized = simulator, timeout, vectorized
        self.retries = count(retries, "retries", least=0)
        self._executor = workers if hasattr(workers, "submit") else None
        client = getattr(workers, "_client", workers)  # also that of `client.get_executor()`
        self._dask = client if hasattr(client, "nthreads") else None
        self._slots, self._counted = _slots(workers), -float("inf")
        self.serial = workers is None and timeout is None
        threaded = isinstance(workers, ThreadPoolExecutor) and timeout is None
        self._pickled = b"" if self.serial or threaded else _pickled(simulator)
        self._mutex = Lock()
        self._futures: set[Any] = set()
        self._open = False

    @property
    def slots(self) -> int:
        """How many calls can run at once. A Dask cluster may grow and shrink."""
        if self._dask is not None and time.monotonic() > self._counted + RECOUNT_SECONDS:
            self._slots = max(1, sum(self._dask.nthreads().values()))
            self._counted = time.monotonic()
        return self._slots

    def __enter__(self) -> Self:
        self._open = True
        self._pool = Pool(self._pickled, max(1, joblib.cpu_count() // self._slots))
        self._campaign = None if self._dask is None else uuid4().hex
        if self._executor is None and not self.serial:
            allow_open_files(FILES * self._slots + SPARE_FILES)
        return self

    def __exit__(self, *_: object) -> None:
        """Stops the calls in progress. A user's executor is left open."""
        with self._mutex:
            self._open = False
            futures, self._futures = self._futures, set()
        for future in futures:
            future.cancel()
        self._pool.close()
        if self._dask is not None:
            with suppress(OSError, RuntimeError):  # if the cluster is gone, so are its processes
                self._dask.run(end_children, self._campaign, on_error="ignore")

    def __call__(self, X: Array) -> Outcome:
        """Makes one call and waits for it. Thread-safe. X has one row unless vectorized."""
        if self.serial:
            return call(self.simulator, X, self.vectorized)
        # The driver sends the points of a failed batch again, and counts them.
        terms = X, self.vectorized, self.timeout, self.retries if len(X) == 1 else 0
        if self._executor is None:
            return self._pool.run(*terms)
        if self.timeout is None and self._dask is None:
            task = partial(call, self.simulator)  # the standard pickle cannot send a lambda
            return self._submit(joblib.wrap_non_picklable_objects(task), X, self.vectorized)
        # In a Dask worker's own process, a solver that holds the GIL stops the heartbeat, and one
        # that crashes ends the runs of the other threads.
        return self._submit(call_in_child, self._campaign, self._pickled, *terms)

    def _submit(self, *task: Any) -> Outcome:
        future = None
        try:
            with self._mutex:
                if not self._open:
                    raise CancelledError
                if self._dask is not None:
                    future = self._dask.submit(*task, pure=False)
                else:
                    future = self._executor.submit(*task)  # type: ignore[union-attr]
                self._futures.add(future)
            return future.result()
        except BrokenExecutor as error:
            raise AdaptiveLipError(
                f"The executor lost a worker and cannot go on ({error}) Every finished run is "
                "kept. With `workers` as a count, or a Dask client, dead workers are replaced."
            ) from error
        except Exception as error:
            if type(error).__name__ != "KilledWorker":
                raise
            return f"The worker died in each of Dask's attempts at this run. {error}"
        finally:
            with self._mutex:
                self._futures.discard(future)


def check_simulator(simulator: Any) -> None:
    if not callable(simulator):
        raise InputError(f"simulator must be a function of x; got {simulator!r:.80}.")
    if inspect.isfunction(simulator):
        signature = inspect.signature(simulator, follow_wrapped=False)
        try:
            signature.bind(None)
        except TypeError:
            name = simulator.__name__ if simulator.__name__.isidentifier() else "f"
            raise InputError(
                f"simulator must take one argument, an array of all the inputs; got {name}"
                f"{signature}. Wrap it in a function of x that returns {name}(*x)."
            ) from None


def _slots(workers: Any) -> int:
    if workers is None:
        return 1
    if hasattr(workers, "submit"):
        # The Executor interface has no size; these are what the standard pools and mpi4py call it.
        size = getattr(workers, "_max_workers", None) or getattr(workers, "num_workers", None)
        return size or joblib.cpu_count()
    if isinstance(workers, int) and workers == -1:
        return joblib.cpu_count()
    try:
        return count(workers, "workers")
    except InputError:
        raise InputError(
            "workers must be a count of at least 1, -1 for every CPU, a concurrent.futures "
            f"executor or a Dask client; got {workers!r:.80}."
        ) from None


def _pickled(simulator: Simulator) -> bytes:
    try:
        return cloudpickle.dumps(simulator)
    except Exception as error:
        raise InputError(
            f"`workers` and `timeout` run the simulator in another process, but it cannot be sent "
            f"there: {error}. Open files, locks and connections inside the function, or pass "
            "workers=ThreadPoolExecutor(n) and no timeout."
        ) from error
