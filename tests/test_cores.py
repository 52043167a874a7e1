"""The toolkit takes the threads that are spare, and leaves the user's settings as they were."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import adaptive_lip as al
from adaptive_lip import Loop, cores
from adaptive_lip.compute import Compute


def threads():
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return torch.get_num_threads(), *blas


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    with threadpool_limits(4, "blas"):
        yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("spare, taken", [(1, 1), (3, 3), (64, 4)])
def test_only_large_work_takes_the_spare_cores(four_threads, monkeypatch, spare, taken):
    monkeypatch.setattr(cores._load, "spare_cores", lambda running: spare)
    seen = []

    def noting(u):
        seen.append(threads())
        return u

    for footprint in (10, 10**6):
        Compute().map(noting, np.zeros((2, 1)), footprint)
    assert seen == [(1, 1), (taken, taken)] and threads() == (4, 4)


def test_an_error_and_other_threads_meet_the_users_settings(four_threads):
    with ThreadPoolExecutor(1) as started, ThreadPoolExecutor(1) as later:
        started.submit(int).result()
        with pytest.raises(ZeroDivisionError), cores.sharing_cores():
            assert threads() == (1, 1) and cores.most_threads() == 4
            assert [pool.submit(torch.get_num_threads).result() for pool in (started, later)] == [
                4,
                4,
            ]
            raise ZeroDivisionError
    assert threads() == (4, 4)


def test_the_simulator_keeps_its_threads(four_threads):
    seen = set()

    def simulator(x):
        seen.add(threads())
        return np.sin(x[0])

    Loop(simulator, [(0, 1)], al.Lipschitz(1), target=0.1, checks=0, rng=0).run()
    assert seen == {(4, 4)} == {threads()}


@pytest.mark.parametrize(
    "idle, own, running, spare",
    [
        (15, 1, 1, 16),
        (0.1, 15.8, 16, 16),
        (13, 1, 1, 14),
        (0, 14, 14, 14),
        (0, 8, 16, 1),
        (0, 0.6, 1, 1),
    ],
)
def test_spare_cores_are_the_idle_ones_and_our_own(monkeypatch, idle, own, running, spare):
    clocks = iter([(-1.0, 0, 0, 16), (0.0, idle, own, 16)])
    monkeypatch.setattr(cores, "_clocks", lambda: next(clocks))
    assert cores.Load().spare_cores(running) == spare
