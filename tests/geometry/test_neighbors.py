import subprocess
import sys
from importlib.metadata import packages_distributions

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from adaptive_lip import InputError
from adaptive_lip.compute import Compute, host
from adaptive_lip.geometry.neighbors import neighbors

FAISS_GPU = any("gpu" in name for name in packages_distributions().get("faiss", []))
IN_PROCESS = pytest.mark.skipif(FAISS_GPU, reason="some GPU builds of faiss abort the process")
SEARCHES = ["tree", "torch", pytest.param("faiss", marks=IN_PROCESS)]


def assert_nearest(points, queries, k, compute):
    found = neighbors(points, compute).nearest(compute.tensor(queries), k)
    assert found.dtype == torch.int64 and found.device.type == compute.device.type
    found, distances = host(found), cdist(queries, points)
    expected = np.sort(distances, axis=1)[:, :k]
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), expected, rtol=1e-12)
    assert (np.diff(np.sort(found, axis=1), axis=1) > 0).all()


@pytest.mark.parametrize("search", SEARCHES)
@given(
    n=st.sampled_from([0, 1, 2, 31, 33, 65, 700, 2049]),
    b=st.sampled_from([0, 1, 50]),
    d=st.integers(1, 6),
    k=st.sampled_from([1, 3, 100]),
    repeats=st.booleans(),
)
def test_each_search_agrees_with_brute_force(search, n, b, d, k, repeats):
    rng = np.random.default_rng(n + d)
    points = rng.integers(0, 3, (n, d)) / 2 if repeats else rng.random((n, d))
    assert_nearest(points, rng.random((b, d)) * 2 - 0.5, k, Compute.of("auto", search, 1e6))


@pytest.mark.parametrize("search", SEARCHES)
def test_points_far_from_the_origin(search):
    rng = np.random.default_rng(0)
    points, queries = rng.random((20_000, 3)) + 1e7, rng.random((200, 3)) + 1e7
    assert_nearest(points, queries, 2, Compute.of("auto", search))


def test_missing_faiss_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(InputError, match="faiss-cpu"):
        neighbors(np.zeros((1, 2)), Compute(neighbors="faiss"))


@pytest.mark.skipif(not FAISS_GPU, reason="faiss-gpu is not installed")
def test_faiss_gpu_in_its_own_process():
    script = (
        "from tests.geometry.test_neighbors import *; rng = np.random.default_rng(0);"
        "assert_nearest(rng.random((999, 4)), rng.random((99, 4)), 3, Compute.of('auto', 'faiss'))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
