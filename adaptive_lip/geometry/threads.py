"""Running a kernel that releases the GIL on several cores."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from ..cores import most_threads


def in_threads(kernel: Callable[[slice], None], rows: int, grain: int) -> None:
    """Call `kernel` on slices that cover the rows, with at least `grain` rows for each thread.

    `torch.set_num_threads` and OMP_NUM_THREADS limit the threads. The caller's is one of them, so
    on a busy machine it does not wait for a thread that has yet to get a core.
    """
    threads = min(most_threads(), rows // grain)
    if threads < 2:
        kernel(slice(0, rows))
        return
    step = -(-rows // (4 * threads))
    parts = iter([slice(start, start + step) for start in range(0, rows, step)])

    def work() -> None:
        for part in parts:
            kernel(part)

    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        deque(parts, maxlen=0)  # after an error or Ctrl-C, the others take no more
        for other in others:
            if not other.cancel():
                other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a small kernel, so they are kept. A fork needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "adaptive_lip")
