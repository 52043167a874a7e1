"""Work on a field in parts, so that no array has a value for every point at every node."""

from collections.abc import Callable

import numpy as np
import psutil

from ..arrays import Array
from ..errors import InputError

_CACHED = 2**19  # floats in a part of the nodes: 4 MB, which stay in the cache
_WHOLE_ROWS = 2**23  # and in a part of the points. More, as each part reads all the runs again
_COPIES, _WORKING = 2, 50  # floats at each node: for each run, which may add a mode, and besides


def node_parts(nodes: int, rows: int) -> list[slice]:
    """Slices over the nodes, for work on so many rows at each."""
    return _slices(nodes, _CACHED // max(rows, 1))


def row_parts(rows: int, nodes: int) -> list[slice]:
    """Slices over rows, for work that needs all the nodes of each at once; at least one."""
    return _slices(rows, _WHOLE_ROWS // nodes)


def by_rows(function: Callable[[Array], Array], points: Array, nodes: int) -> Array:
    """A function of points that works on all the nodes, and returns only a little for each."""
    return np.concatenate([function(points[part]) for part in row_parts(len(points), nodes)])


def check_memory(runs: int, nodes: int, copies: int = _COPIES) -> None:
    """Refuse a field that would exhaust the machine's memory, while its runs can still be kept."""
    needed, total = 8 * nodes * (copies * runs + _WORKING), psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"A bound from {runs:,} runs of {nodes:,} outputs needs about "
            f"{needed / 1e9:.3g} GB of memory, and this machine has {total / 1e9:.3g} GB. Return a "
            "coarser field, or go on from the store on a larger machine."
        )


def _slices(count: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]
