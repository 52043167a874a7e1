"""Whole loops on simulators that fail, hang and are interrupted."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import adaptive_lip as al

from .test_driver import until
from .test_ledger import disk_full_at

SQUARE = {"a": (0, 1), "b": (0, 1)}


def hill(x):
    return np.sin(x[0]) * np.sin(x[1])


def loop(simulator=hill, domain=SQUARE, assume=None, **options):
    options = {"target": 0.1, "surrogate": "interpolant", "rng": 0} | options
    return al.Loop(simulator, domain, assume or al.Lipschitz(1), **options)


def counting(calls, at=None, then=None):
    """`hill`, which notes its points, and does something else at one call."""

    def simulator(x):
        calls.append(x.copy())
        return then() if len(calls) == at else hill(x)

    return simulator


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


def test_the_fifth_of_eight_runs_raises(store):
    loop(counting(calls := [], 5, lambda: 1 / 0), max_calls=8, store=store).run()
    result = al.load(store)
    assert_array_equal(result.X, calls[:4] + calls[5:])
    assert result.calls == 8 and "ZeroDivisionError" in result.failures[0].error


def test_a_region_of_nan_is_left_uncovered(store):
    calls = []

    def simulator(x):
        calls.append(tuple(x))
        return np.nan if x[0] > 0.7 else hill(x)

    result = loop(simulator, store=store).run()
    assert result.stop == "failures" and len(calls) < 3 * loop().run().calls
    assert (result.X[:, 0] <= 0.7).all() and np.isfinite(result.y).all()
    assert "not covered" in repr(result) and result.uncovered.high[:, 0].max() == 1
    assert loop(simulator, store=store).run().stop == "failures"
    assert len(set(calls)) == len(calls)
    mended = loop(store=store)
    mended.retry()
    assert mended.run().stop == "target"


def test_a_broken_simulator_stops_soon_and_can_be_mended(store):
    result = loop(lambda x: x.no_such_field, store=store).run()
    assert result.stop == "failures" and result.calls <= 8
    assert "Traceback" in repr(result) and "no_such_field" in repr(al.load(store))
    result = loop(store=store).run()
    assert result.stop == "target" and not result.failures


@pytest.mark.parametrize(
    ("accident", "error"), [(lambda: time.sleep(600), "timed out"), (lambda: os._exit(1), "died")]
)
def test_a_lambda_on_two_workers_outlives_a_hang_or_a_crash(accident, error):
    first = loop().ask(1)[0]
    result = loop(
        lambda x: accident() if (x == first).all() else x[0], workers=2, timeout=1, retries=1
    ).run()
    [failure] = result.failures
    assert error in failure.error and len(result.y) > 10
    assert_array_equal(result.y, result.X[:, 0])


def test_a_simulator_may_reuse_its_arrays(store):
    out = np.zeros(2)

    def simulator(x):
        out[:], x[:] = x, 7
        return out

    loop(simulator, store=store).run()
    assert_array_equal(al.load(store).y, al.load(store).X)


def test_the_bound_uses_a_rounded_point_as_told():
    asking = loop(None, [(0.00837, 0.82837)], target=0.45)
    told = asking.ask(1).round(2)
    asking.tell(told, [0.0])
    assert not len(asking.pending)
    farthest = abs(told - [0.00837, 0.82837]).max()
    assert farthest <= asking.result().certificate.bound <= farthest * 1.011


def test_rows_outside_the_box_are_kept_and_left_out(store):
    asking = loop(None, [(0, 1)], store=store)
    asking.tell([0.5, 1.01, -3], [0, 99, 99])
    asking.result()
    result = al.load(store)
    assert result.X.ravel().tolist() == [0.5, 1.01, -3]
    assert result.certificate.bound >= 0.5 and "2 outside the domain" in repr(result)


def test_tables_are_told_by_name_and_in_any_order(store):
    X = loop(None, store=store).ask(5)
    frame = pd.DataFrame({"y": hill(X.T), " B": X[:, 1], "a": X[:, 0]}).iloc[[3, 0]]
    asking = loop(None, store=store)
    asking.tell(frame, frame["y"])
    assert_array_equal(asking.pending, X[[1, 2, 4]])
    assert_array_equal(al.load(store).X, X[[3, 0]])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_campaign_repeats_no_finished_run(store, number):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    simulator = counting(calls := [], 6, lambda: signal.raise_signal(number))
    result = loop(simulator, store=store).run()
    signal.signal(signal.SIGINT, before)
    assert (result.stop, result.calls, al.load(store).stop) == ("interrupted", 5, "interrupted")
    assert_array_equal(loop(simulator, store=store).run().X, calls[:5] + calls[6:])
    assert len(np.unique(calls, axis=0)) == len(calls) - 1
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_second_process_is_told_why_not_and_takes_over_after_a_kill(store):
    script = f"""
import time, adaptive_lip as al
calls = []
def simulator(x):
    calls.append(x)
    time.sleep(600 * (len(calls) > 5))
    return 0.0
al.Loop(simulator, {SQUARE}, al.Lipschitz(1), target=0.1, store={str(store)!r}).run()
"""
    second = loop(lambda x: calls.append(x) or 0.0, store=store)
    calls = []
    with subprocess.Popen([sys.executable, "-c", script]) as first:
        try:
            assert until(lambda: al.load(store).calls == 5)
            with pytest.raises(al.StoreError, match="in use"):
                second.run()
        finally:
            first.kill()
    kept = al.load(store).X
    result = loop(lambda x: calls.append(x) or 0.0, store=store).run()
    assert_array_equal(result.X, [*kept, *calls[1:]])  # the first compares the two simulators
    assert result.stop == "target" and len(np.unique(result.X, axis=0)) == result.calls - 1


def test_a_full_disk_loses_no_finished_run(store):
    calls = []
    campaign = loop(lambda x: calls.append(x) or np.full(400, hill(x)), store=store)
    with disk_full_at(store.stat().st_size + 40_000), pytest.raises(al.StoreError) as caught:
        campaign.run()
    assert_array_equal(caught.value.X, calls)
    assert al.load(store).calls == len(calls) - 1 > 0
    assert campaign.run().stop == "target"
    assert_array_equal(al.load(store).X, calls)


def test_other_inputs_or_a_newer_store_are_named(store):
    loop(store=store)
    with pytest.raises(al.InputError, match="its inputs are"):
        loop(domain=SQUARE | {"c": (0, 2)}, store=store)
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(al.InputError, match="newer release"):
        loop(store=store)


@pytest.mark.parametrize("change", [{"target": 0.05}, {"assume": al.Lipschitz(2)}, {}])
def test_a_changed_study_goes_on_from_the_stored_runs(store, change):
    first = loop(counting([]), store=store).run()
    second = loop(counting(calls := []), store=store, **change).run()
    assert second.stop == "target" and bool(calls) == bool(change)
    assert_array_equal(second.X, [*first.X, *calls])
    probes = np.random.default_rng(0).random((50, 2))
    assert_array_equal(al.load(store).predict(probes), second.predict(probes))


def test_a_refuted_assumption_keeps_the_runs_in_hand(store):
    calls = []
    with ThreadPoolExecutor(4) as pool, pytest.raises(al.AssumptionError):
        loop(lambda x: calls.append(x) or 50 * x[0], workers=pool, store=store).run()
    assert al.load(store).calls == len(calls)


def test_many_workers_cost_few_more_calls():
    with ThreadPoolExecutor(32) as pool:
        result = loop(lambda x: time.sleep(0.02 * x[0]) or hill(x), workers=pool, target=0.01).run()
    assert result.stop == "target" and result.calls <= 1.15 * loop(target=0.01).run().calls
