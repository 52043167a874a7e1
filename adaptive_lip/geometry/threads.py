"""Running a kernel that releases the GIL on several cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ..cores import most_threads


def in_threads(kernel: Callable[[slice], None], rows: int, grain: int) -> None:
    """Call `kernel` on slices that cover the rows, with at least `grain` rows for each thread.

    `torch.set_num_threads` and OMP_NUM_THREADS limit the threads.
    """
    threads = min(most_threads(), rows // grain)
    if threads < 2:
        kernel(slice(0, rows))
        return
    step = -(-rows // (4 * threads))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(kernel, (slice(start, start + step) for start in range(0, rows, step))))
