import numpy as np
import pytest

from adaptive_lip.geometry.packets import Packets, along_curve


@pytest.mark.parametrize("norm", [1.0, 2.0])
@pytest.mark.parametrize(("n", "slope", "offset"), [(3, 1, 0), (900, 1, 1e9), (900, 0, 0)])
def test_packets_find_nearly_the_lowest_cones(norm, n, slope, offset):
    rng, sides = np.random.default_rng(0), np.array([60.0, 20.0])
    points, at = rng.random((n, 2)) * sides, rng.random((3001, 2)) * sides
    at, heights = at[along_curve(at, sides)], offset + 3 * np.sin(points / 5).sum(1)
    own, slopes = slope * (1 + points[:, 0] / 60), slope * (1 + at[:, 0] / 60)
    found = Packets(points, own, norm).lowest(heights, at, slopes)
    rises = np.maximum(own, slopes[:, None]) * np.linalg.norm(at[:, None] - points, norm, axis=2)
    cones = heights - offset + rises
    assert np.abs(np.take_along_axis(cones, found, 1) - np.sort(cones)[:, :6]).max() < 0.03


def test_points_along_the_curve_are_near_the_next():
    at = np.random.default_rng(0).random((4096, 3))
    order = along_curve(at, np.ones(3))
    assert sorted(order) == list(range(4096))
    assert np.linalg.norm(np.diff(at[order], axis=0), axis=1).mean() < 0.1
