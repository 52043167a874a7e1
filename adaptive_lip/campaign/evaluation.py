"""Where the simulator runs: in this process, in local workers, on an executor or on Dask."""

import inspect
import time
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from threading import Lock
from typing import Any, Self

import cloudpickle
import joblib

from ..arrays import Array, count, numbers
from ..errors import AdaptiveLipError, InputError
from .worker import FILES, Outcome, Simulator, Worker, allow_open_files, call, call_with_timeout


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
            if seconds.ndim or not 0 < seconds < 1e9:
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
        self._idle: list[Worker] = []
        self._busy: set[Any] = set()  # local workers, or an executor's futures
        self._open = False

    @property
    def slots(self) -> int:
        """How many calls can run at once. A Dask cluster may grow and shrink."""
        if self._dask is not None and time.monotonic() > self._counted + 1:
            self._slots = max(1, sum(self._dask.nthreads().values()))
            self._counted = time.monotonic()
        return self._slots

    def __enter__(self) -> Self:
        self._open = True
        if self._executor is None and not self.serial:
            allow_open_files(FILES * self._slots + 256)
        return self

    def __exit__(self, *_: object) -> None:
        """Stops the calls in hand. A user's executor is left open."""
        with self._mutex:
            self._open = False
            idle, busy, self._idle, self._busy = self._idle, self._busy, [], set()
        if self._executor is not None:
            for future in busy:
                future.cancel()
        elif workers := [*idle, *busy]:
            with ThreadPoolExecutor(len(workers)) as closing:
                list(closing.map(lambda worker: worker.close(kill=worker in busy), workers))

    def __call__(self, X: Array) -> Outcome:
        """One call, waited for, from any of `slots` threads. X has one row unless vectorized."""
        if self.serial:
            outcome = call(self.simulator, X, self.vectorized)
        else:
            outcome = self._locally(X) if self._executor is None else self._remotely(X)
        if self.vectorized and not isinstance(outcome, str) and outcome.shape[:1] != (len(X),):
            raise InputError(
                f"With vectorized=True the simulator must return one row for each point; given "
                f"shape {X.shape} it returned shape {outcome.shape}."
            )
        return outcome

    def _locally(self, X: Array) -> Outcome:
        with self._mutex:
            if not self._open:
                raise CancelledError
            if not self._idle:
                self._idle.append(Worker(self._pickled, max(1, joblib.cpu_count() // self._slots)))
            worker = self._idle.pop()
            self._busy.add(worker)
        try:
            return worker.run(X, self.vectorized, self.timeout, self.retries)
        finally:
            with self._mutex:
                if worker in self._busy:
                    self._busy.remove(worker)
                    self._idle.append(worker)

    def _remotely(self, X: Array) -> Outcome:
        task: tuple[Any, ...]
        if self.timeout is not None:
            task = call_with_timeout, self._pickled, X, self.vectorized, self.timeout, self.retries
        else:
            task = call, _Portable(self.simulator, self._pickled), X, self.vectorized
        future = None
        try:
            with self._mutex:
                if not self._open:
                    raise CancelledError
                if self._dask is not None:
                    future = self._dask.submit(*task, pure=False)
                else:
                    future = self._executor.submit(*task)  # type: ignore[union-attr]
                self._busy.add(future)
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
                self._busy.discard(future)


class _Portable:
    """A simulator that the standard pickle can send, even if it is a lambda."""

    def __init__(self, simulator: Simulator, pickled: bytes) -> None:
        self.simulator, self.pickled = simulator, pickled

    def __call__(self, x: Array) -> Any:
        return self.simulator(x)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self.pickled,)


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
