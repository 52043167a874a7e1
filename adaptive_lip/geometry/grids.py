"""Listing the points of a grid."""

from functools import cache

import numpy as np

from ..arrays import Array, Index


def crossed(axes: list[Array]) -> Array:
    """Every combination of the axes' values, in C order. `np.meshgrid` stops at 32 axes."""
    points = np.empty((1, 0))
    for axis in axes:
        points = np.column_stack([points.repeat(len(axis), 0), np.tile(axis, len(points))])
    return points


@cache
def corner_bits(d: int) -> Index:
    """Shape (2^d, d), in C order: 1 where a corner of a box is at the high end of an axis."""
    return np.arange(2**d)[:, None] >> np.arange(d)[::-1] & 1
