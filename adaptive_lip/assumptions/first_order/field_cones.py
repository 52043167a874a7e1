"""Cones of one shape on every output of a field, read from the runs where they lie in memory.

Each sample's height is y (n, m) less its `shift` (n,), and the loops run along the outputs.
"""

import numpy as np

from ...arrays import Array, Index
from ...geometry.compiled import kernel

_BLOCK = 1024  # outputs that are worked on together, and stay in the cache


@kernel()
def lowest_cones(y: Array, shift: Array, factor: Array, index: Index, reach: Array) -> Array:
    """Shape (b, 2m): min of ±height + factor · reach, over the samples `index` (b, k)."""
    m = y.shape[1]
    top = np.full((len(index), 2 * m), np.inf)
    for start in range(0, m, _BLOCK):
        stop = min(start + _BLOCK, m)
        for q in range(len(index)):
            upper, lower, rate = top[q, start:stop], top[q, m + start : m + stop], factor[start:]
            for k in range(index.shape[1]):
                row, base, step = y[index[q, k], start:], shift[index[q, k]], reach[q, k]
                for c in range(len(upper)):
                    height, rise = row[c] - base, rate[c] * step
                    upper[c], lower[c] = min(upper[c], rise + height), min(lower[c], rise - height)
    return top


@kernel()
def steepest_rises(y: Array, shift: Array, slack: Array, first: int, reach: Array) -> Array:
    """Shape (m,): the most of (|rise| − slack)/reach, from b samples to all those before them.

    They are the samples from `first` on, and `reach` has shape (b, n).
    """
    most = np.zeros(y.shape[1])
    for start in range(0, len(most), _BLOCK):
        best, spare = most[start : start + _BLOCK], slack[start:]
        for i in range(first, first + len(reach)):
            for j in range(i):
                one, other = y[i, start:], y[j, start:]
                base, rate = shift[i] - shift[j], 1 / max(reach[i - first, j], 1e-300)
                for c in range(len(best)):
                    best[c] = max(best[c], (abs(one[c] - other[c] - base) - spare[c]) * rate)
    return most
