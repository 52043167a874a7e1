"""Lists of cones by cell, against trying every cone."""

import pickle

import numpy as np
import pytest

from adaptive_lip.geometry.cone_tree import ConeTree, Gauge
from adaptive_lip.geometry.shortlists import Shortlists
from adaptive_lip.geometry.table import Table


@pytest.mark.parametrize("norm", [1.0, 2.0, np.inf])
@pytest.mark.parametrize("length", [3, 24])
def test_the_lowest_cones_are_found_however_short_the_lists(norm, length):
    rng = np.random.default_rng(length)
    points, rates = rng.random((300, 2)) ** 3, np.array([[1.0, 5.0], [2.0, 0.0]])
    heights, factor = np.sin(points @ rng.normal(size=(2, 4))), rng.uniform(0.5, 2, 4)
    tree = ConeTree(points, heights, Gauge(rates, rates, factor, norm, Table.constant(2)), rates[0])
    lists, u = Shortlists.of(tree, 1, length), rng.uniform(-0.2, 1.2, (2000, 2))
    steps = (u[:, None] - points)[:, None] * rates.repeat(2, 0)[:, None]
    tops = heights.T + factor[:, None] * np.linalg.norm(steps, norm, axis=-1)
    for own in lists, lists, pickle.loads(pickle.dumps(lists)):
        found = np.take_along_axis(tops, own.lowest(u, 2), -1)
        assert own.filled.any() and np.allclose(found, np.sort(tops)[..., :2], rtol=0, atol=1e-14)


@pytest.mark.parametrize("K", [1e-200, 1e-160, 1e155])
def test_a_constant_whose_square_does_not_fit_a_float_hides_no_cone(K):
    rng = np.random.default_rng(0)
    points, u, rates = rng.random((200, 2)), rng.random((1000, 2)), np.ones((1, 2))
    heights = 0.9 * np.linalg.norm(points - 0.4, axis=1, keepdims=True)
    gauge = Gauge(rates, rates, np.array([K]), 2.0, Table.constant(2))
    lists = Shortlists.of(ConeTree(points, K * heights, gauge, rates[0]), 1, 12)
    tops = heights.T + np.linalg.norm(u[:, None] - points, axis=-1)
    assert np.array_equal(lists.lowest(u, 1)[:, 0, 0], tops.argmin(1))
