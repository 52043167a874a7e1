"""One call of the simulator, and a process of its own for calls that may hang or crash."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Container
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import cloudpickle
import psutil

from ..arrays import Array
from ..errors import InputError, ProgramError
from ..outputs import Outputs

Simulator = Callable[[Array], Any]
Outcome = Outputs | str  # the outputs, one row for each point, or else the text of an error

FILES = 8  # open files that this process needs for each worker
EXIT_SECONDS = 5  # how long an idle worker has to exit before it is killed
WATCH_SECONDS = 0.2  # how often a worker checks that its parent is alive

_simulator: Simulator | InputError  # of this worker process, or why it has none
_pools: dict[str, "Pool"] = {}  # of this Dask worker, one for each campaign


def call(simulator: Simulator, X: Array, vectorized: bool) -> Outcome:
    """Runs the simulator on a copy of X, which has one row unless `vectorized`."""
    try:
        output = simulator(X.copy() if vectorized else X[0].copy())
    except ProgramError as error:  # whose traceback would show only this package's code
        return str(error)
    except (Exception, SystemExit) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    try:
        y, names, axis = Outputs.of(output, "The simulator's output", batch=vectorized)
    except InputError as error:
        return str(error)
    return Outputs(y if vectorized and (y.ndim or len(X) > 1) else y[None], names, axis)


class Worker:
    """A process that makes one call at a time, and is replaced when it hangs or dies.

    Each has a loky pool to itself, as a pool fails all its runs when one process is killed.
    """

    def __init__(self, simulator: bytes, threads: int | None) -> None:
        self._simulator, self._threads = simulator, threads
        self._pool: Any = None
        self._pid: int | None = None
        self._closed = False
        self._mutex = threading.RLock()

    def run(self, X: Array, vectorized: bool, timeout: float | None, retries: int) -> Outcome:
        for _ in range(retries + 1):
            try:
                pool = self._pool or self._start()
                # Wait for the process first, so that its start is not timed. Ask each time, as
                # loky replaces a process that seems to leak memory.
                if self._pid is None or timeout is not None:
                    self._pid = pool.submit(os.getpid).result()
                self._pid, outcome = pool.submit(_call_loaded, X, vectorized).result(timeout)
                return outcome
            except TimeoutError:
                self._kill()
                return f"The run timed out after {timeout:g} s, and was killed."
            except BrokenExecutor as error:
                self._kill()
                cause = " ".join(str(error).split())
        return f"The worker died in each of {retries + 1} attempts at this run. {cause}"

    def close(self, kill: bool) -> None:
        """Ends the process: at once if `kill`, or else letting it flush its files."""
        with self._mutex:
            self._closed = True
            if self._pid is not None and not kill:
                self._pool.shutdown(wait=False)
                with suppress(psutil.Error):
                    psutil.Process(self._pid).wait(timeout=EXIT_SECONDS)
            self._kill()

    def _start(self) -> Any:
        from joblib import ParallelBackendBase
        from joblib.externals.loky import ProcessPoolExecutor

        names = ParallelBackendBase.MAX_NUM_THREADS_VARS if self._threads else ()
        limit = {name: os.environ.get(name, str(self._threads)) for name in names}
        with self._mutex:
            if self._closed:
                raise CancelledError
            arguments = os.getpid(), self._simulator
            self._pool = ProcessPoolExecutor(1, initializer=_begin, initargs=arguments, env=limit)
            self._pool.submit(int)  # starts the process, where `close` cannot miss it
            return self._pool

    def _kill(self) -> None:
        with self._mutex:
            pool, pid, self._pool, self._pid = self._pool, self._pid, None, None
            if pool is not None:
                pool.shutdown(kill_workers=True)
            if pid is not None:
                _kill_group(pid)


class Pool:
    """As many workers as there are threads that call at once. They start when first needed."""

    def __init__(self, simulator: bytes, threads: int | None = None) -> None:
        self._simulator, self._threads = simulator, threads
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False
        self._mutex = threading.Lock()

    def run(self, *call: Any) -> Outcome:
        """Takes the arguments of `Worker.run`."""
        with self._mutex:
            if self._closed:
                raise CancelledError
            worker = self._idle.pop() if self._idle else Worker(self._simulator, self._threads)
            self._busy.add(worker)
        try:
            return worker.run(*call)
        finally:
            with self._mutex:
                if worker in self._busy:
                    self._busy.remove(worker)
                    self._idle.append(worker)

    def close(self) -> None:
        """Ends the processes, and kills the calls in progress."""
        with self._mutex:
            self._closed, self._simulator = True, b""
            idle, busy, self._idle, self._busy = self._idle, self._busy, [], set()
        if workers := [*idle, *busy]:
            with ThreadPoolExecutor(len(workers)) as threads:
                list(threads.map(lambda worker: worker.close(kill=worker in busy), workers))


def call_in_child(campaign: str | None, simulator: bytes, *call: Any) -> Outcome:
    """One call in a child of an executor's worker, which a hang or a crash then leaves unharmed.

    The child is kept for the next call of a `campaign`, until `end_children`.
    """
    multiprocessing.current_process().daemon = False  # Dask's daemons may not have children
    if campaign is not None:
        return _pools.setdefault(campaign, Pool(simulator)).run(*call)
    with closing(Pool(simulator)) as pool:
        return pool.run(*call)


def end_children(campaign: str) -> None:
    """Ends a campaign's processes. Its closed pool stays listed, so a late call starts none."""
    _pools.setdefault(campaign, Pool(b"")).close()


def allow_open_files(number: int) -> None:
    """Raises the soft limit on open files, which is often 1,024 and on macOS 256."""
    if os.name == "posix":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= hard < number:
            raise InputError(
                f"So many workers need {number:,} open files, but the limit is {hard:,}. Use "
                "fewer, or a Dask cluster."
            )
        if 0 <= soft < number:
            resource.setrlimit(resource.RLIMIT_NOFILE, (number, hard))


def kill_descendants(pid: int, spare: Container[psutil.Process] = ()) -> None:
    """Kills a process's children, but for those in `spare`, with all that they started."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            with suppress(psutil.Error):
                for process in [] if child in spare else [child, *child.children(recursive=True)]:
                    with suppress(psutil.Error):
                        process.kill()


def _kill_group(pid: int) -> None:
    """Kills what a worker started, even programs whose own parent has gone."""
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _begin(parent: int, simulator: bytes) -> None:
    """Sets a worker up: it loads the simulator, ignores Ctrl-C, and ends if its parent does."""
    global _simulator

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH_SECONDS)
        kill_descendants(os.getpid())
        _kill_group(os.getpid())

    if os.name == "posix":
        os.setsid()
        threading.Thread(target=watch, daemon=True).start()
    try:
        _simulator = cloudpickle.loads(simulator)
    except Exception as error:
        _simulator = InputError(f"A worker process cannot load the simulator: {error!r}")


def _call_loaded(X: Array, vectorized: bool) -> tuple[int, Outcome]:
    if isinstance(_simulator, InputError):
        raise _simulator
    return os.getpid(), call(_simulator, X, vectorized)
