"""How many threads the toolkit's own array work takes.

OpenMP's and BLAS's threads spin while they wait for each other. If one of them has to share its
core with another process, every operation waits for its turn, and a run is ten times slower. So
work starts on one thread, and only large work takes more: as many as there are spare cores.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psutil
import torch
from threadpoolctl import ThreadpoolController

# The least work that repays more than one thread: the floats that a whole job writes, those that
# one pass over rows holds, and the values that a model is fitted to.
LARGE_JOB, LARGE_PASS, LARGE_FIT = 1e8, 1e6, 1000
_WINDOW = 0.25  # seconds, at least, over which the load is measured; the system counts in 0.01
_BACKGROUND = 0.3  # of a core: other processes that take less than this are not made room for


class Load:
    """Follows how many of this process's cores the other processes leave free."""

    def __init__(self) -> None:
        self._last = _clocks()
        self._spare = self._last[-1]

    def spare_cores(self, running: int) -> int:
        """At least 1. `running` is how many threads this process has been using."""
        if time.monotonic() - self._last[0] >= _WINDOW:
            before, self._last = self._last, _clocks()
            elapsed, idle, own, _ = (b - a for a, b in zip(before, self._last, strict=True))
            free = min(int((idle + own) / elapsed + _BACKGROUND), self._last[-1])
            # Threads beyond the free cores held the others back, and so hid how much they want.
            self._spare = max(free, 1) if running <= free else 1
        return self._spare


def _clocks() -> tuple[float, float, float, int]:
    """The time; the seconds that our cores have idled and that we have run; and those cores."""
    times = psutil.cpu_times(percpu=True)
    # macOS has no affinity mask.
    ours = getattr(psutil.Process(), "cpu_affinity", lambda: range(len(times)))()
    idle = sum(core.idle for number, core in enumerate(times) if number in ours)
    return time.monotonic(), idle, time.process_time(), len(ours)


class _Limit:
    """The thread counts of torch and BLAS, and the user's own, which they never exceed."""

    def __init__(self) -> None:
        self.owner = threading.get_ident()
        self.most = self.threads = torch.get_num_threads()
        self._blas = [(library, library.get_num_threads()) for library in _blas(len(sys.modules))]
        self.wide = False

    def set(self, threads: int, wide: bool) -> None:
        self.wide = wide
        for library, most in self._blas:
            library.set_num_threads(min(threads, most))
        if (threads := min(threads, self.most)) == self.threads:
            return
        torch.set_num_threads(threads)
        self.threads = threads
        if threads < self.most and threading.active_count() > 1:
            # That call also sets the count that other threads start with, such as a simulator's.
            # The same call from another thread puts it back, and leaves this thread's as it is.
            helper = threading.Thread(target=torch.set_num_threads, args=(self.most,))
            helper.start()
            helper.join()


@lru_cache(1)
def _blas(modules_loaded: int) -> list[Any]:
    """The search takes milliseconds, so it is made again only after an import."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


_load = Load()
_limit: _Limit | None = None
_turn = threading.RLock()  # BLAS's count is the whole process's, so one thread at a time sets it


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Around the toolkit's own work, and never around the simulator. It nests, and decorates."""
    global _limit
    if not _turn.acquire(blocking=False):
        yield
        return
    outer = _limit
    try:
        limit = _limit = outer or _Limit()
        before = (limit.threads, limit.wide) if outer else (sys.maxsize, False)
        try:
            limit.set(1, wide=False)
            yield
        finally:
            limit.set(*before)
    finally:
        _limit = outer
        _turn.release()


def expect_work(large: bool) -> None:
    """Once work is large, the rest of its `sharing_cores` block keeps to the spare cores."""
    limit = _limit
    if limit and limit.owner == threading.get_ident() and (large or limit.wide):
        limit.set(_load.spare_cores(limit.threads), wide=True)


def most_threads() -> int:
    """The user's limit: for threads that sleep while they wait, and so need no other."""
    limit = _limit
    return limit.most if limit else torch.get_num_threads()
