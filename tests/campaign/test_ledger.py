import resource
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from adaptive_lip import Domain, InputError, Log, StoreError
from adaptive_lip.campaign import store
from adaptive_lip.campaign.ledger import Ledger

SQUARE = Domain([(0, 1), (0, 1)])
POINTS = np.random.default_rng(0).random((8, 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs #1?.db"


@contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def contents(ledger):
    failures = [(failure.x.tolist(), failure.error) for failure in ledger.failures]
    arrays = ledger.X, ledger.y, ledger.pending, ledger.planned
    return [array.tolist() for array in arrays], failures, ledger.calls, ledger.shape


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 7), st.booleans()), max_size=25))
def test_two_ledgers_on_a_store_act_as_one_in_memory(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("store") / "runs.db"
    memory, stored = Ledger(SQUARE), [Ledger(SQUARE, path), Ledger(SQUARE, path)]
    for action, i, which in steps:
        for ledger in (memory, stored[which]):
            [
                lambda ledger, i: ledger.plan(POINTS[i:]),
                lambda ledger, i: ledger.take(i),
                lambda ledger, i: ledger.release(),
                lambda ledger, i: ledger.record(POINTS[i], [i, -i]),
                lambda ledger, i: ledger.record(POINTS[i].round(2), [i, -i]),
                lambda ledger, i: ledger.fail(POINTS[i], "diverged"),
                lambda ledger, i: ledger.retry(),
            ][action](ledger, i)
    assert contents(Ledger.read(path)) == contents(memory)
    assert [file.name for file in path.parent.iterdir()] == ["runs.db"]


@pytest.mark.parametrize(
    ("domain", "asked", "told"),
    [
        ([(0, 1)], 0.41837, 0.42),
        ([(0, 1)], 0.41837, 0.41),
        ([(0, 1)], 0.44, 0.4),
        ([(0, 1)], 0.41837, float(np.float32(0.41837))),
        ([(280, 360)], 291.73, 292.0),
        ([Log(1e-9, 1)], 1.2345e-7, 1.2e-7),
        ([(0.1234, 1)], 0.1234, 0.12),
    ],
)
def test_a_rounded_point_clears_the_one_asked(domain, asked, told):
    ledger = Ledger(Domain(domain))
    ledger.plan(np.array([[asked], [ledger.domain.high[0]]]))
    ledger.take(2)
    ledger.record([told], 1.0)
    assert ledger.X.tolist() == [[told]]
    assert ledger.pending.tolist() == [[ledger.domain.high[0]]]


def test_other_runs_leave_pending_points_alone():
    ledger = Ledger(Domain([(0, 1)]))
    ledger.plan(np.array([[0.41837], [0.4203], [1.0]]))
    ledger.take(3)
    ledger.record([0.45123, 7.0, 0.4203], [1, 2, 3])
    assert ledger.pending.tolist() == [[0.41837], [1.0]]


def test_points_that_round_alike_are_each_cleared():
    ledger = Ledger(Domain([(0, 1)]))
    ledger.plan(np.array([[0.419], [0.421], [0.9]]))
    ledger.take(3)
    ledger.record([0.42, 0.42], [1, 1])
    assert (ledger.pending.tolist(), ledger.calls) == ([[0.9]], 1)


def test_telling_twice_changes_nothing(path):
    X, y = [[0.42, 0.5], [0.9, 0.9]], [1.0, np.nan]
    ledger = Ledger(SQUARE, path)
    ledger.record(X, y)
    ledger.plan(np.array([[0.4203, 0.5], [0.9001, 0.9]]))
    ledger.take(2)
    before = contents(ledger)
    Ledger(SQUARE, path).record(X, y)
    assert contents(Ledger.read(path)) == before
    assert (len(ledger.X), len(ledger.failures), len(ledger.pending)) == (1, 1, 2)


def test_a_different_output_at_the_same_point_is_kept():
    ledger = Ledger(SQUARE)
    ledger.record([POINTS[0], POINTS[0]], [1, 2])
    assert ledger.y.tolist() == [1, 2]


@pytest.mark.parametrize("y", [np.ones(3), np.ones((2, 2)), np.ones((2, 0)), 1.0, ["a", "b"]])
def test_a_wrong_shape_is_refused_and_changes_nothing(path, y):
    ledger = Ledger(SQUARE, path)
    ledger.record(POINTS[0], [1, 2, 3])
    with pytest.raises(InputError):
        ledger.record(POINTS[1:3], y)
    assert ledger.y.shape == Ledger.read(path).y.shape == (1, 3)


def test_held_points_go_back_and_asked_points_stay_pending(path):
    ledger = Ledger(SQUARE, path)
    ledger.plan(POINTS)
    ledger.take(2)
    ledger.take(3, held=True)
    again = Ledger(SQUARE, path)
    assert_array_equal(again.pending, POINTS[:2])
    assert_array_equal(again.planned, POINTS[2:])


@pytest.mark.parametrize("part", [100, store.PART])
def test_plain_data_comes_back_exactly(path, monkeypatch, part):
    monkeypatch.setattr("adaptive_lip.campaign.store.PART", part)
    value = {"a": [0.1 + 0.2, np.inf, np.nan, None, "é"], "b": {"c": POINTS.T, "d": np.arange(2)}}
    Ledger(SQUARE, path).put("first", value, second={"n": np.int64(3), "zero": np.array(2.5)})
    ledger = Ledger.read(path)
    np.testing.assert_equal(ledger.get("first"), value)
    assert ledger.get("second") == {"n": 3, "zero": np.array(2.5)}
    assert ledger.get("third") is None


@pytest.mark.parametrize("code", [print, np.array([print])])
def test_code_is_never_stored(path, code):
    with pytest.raises(TypeError, match="plain data"):
        Ledger(SQUARE, path).put("study", {"f": code})


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"T": (1, 3), "p": (1, 2)}, r"T is \(1.0, 2.0\) there, not \(1.0, 3.0\)"),
        ({"T": (1, 2), "p": Log(1, 2)}, "p is .* not Log"),
        ({"T": (1, 2)}, r"inputs are \['T', 'p'\], not \['T'\]"),
    ],
)
def test_another_domain_is_refused_by_its_difference(path, other, difference):
    Ledger(Domain({"T": (1, 2), "p": (1, 2)}), path)
    with pytest.raises(InputError, match=difference):
        Ledger(Domain(other), path)


def test_a_newer_format_is_refused(path):
    Ledger(SQUARE, path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="version 99.*newer release.*version 2"):
        Ledger.read(path)


def test_other_files_are_refused_and_left_as_they_are(tmp_path):
    (tmp_path / "runs.csv").write_text("x,y\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE people (name)")
    for file in list(tmp_path.iterdir()):
        before = file.read_bytes()
        with pytest.raises(InputError, match="not a store"):
            Ledger(SQUARE, file)
        assert file.read_bytes() == before
    with pytest.raises(InputError, match="no store"):
        Ledger.read(tmp_path / "missing.db")


def test_a_run_keeps_writers_out_and_lets_readers_in(path):
    first = Ledger(SQUARE, path)
    script = (
        "import sys; from adaptive_lip.campaign.ledger import Ledger; "
        "old = Ledger.read(sys.argv[1]); print(old.calls); Ledger(old.domain, sys.argv[1]).take(1)"
    )
    with first.running():
        first.record(POINTS[0], 1.0)
        with pytest.raises(StoreError, match="in use"):
            Ledger(SQUARE, path).record(POINTS[1], 2.0)
        other = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert other.stdout == "1\n" and "in use" in other.stderr
    Ledger(SQUARE, path).record(POINTS[1], 2.0)
    first.refresh()
    assert first.y.tolist() == [1, 2]


@pytest.mark.parametrize("local", [True, False])
def test_quick_runs_are_logged_on_a_local_disk_and_end_in_one_file(path, monkeypatch, local):
    monkeypatch.setattr(store, "SLOW", 0)
    monkeypatch.setattr(store, "_is_local", lambda path: local)
    ledger = Ledger(SQUARE, path)
    with ledger.running():
        for x in POINTS:
            ledger.record(x, 1.0)
        with pytest.raises(InputError):
            ledger.record(x, [1, 2])
        ledger.fail(x, "diverged")
        assert path.with_name(f"{path.name}-wal").exists() == local
        assert Ledger.read(path).calls == 9
    assert Ledger.read(path).calls == 9 and list(path.parent.iterdir()) == [path]


def test_writers_at_once_share_out_the_plan(path):
    X = np.random.default_rng(1).random((40, 2))
    Ledger(SQUARE, path).plan(X)

    def work(_):
        ledger = Ledger(SQUARE, path)
        while len(x := ledger.take(1)):
            ledger.record(x, x[:, 0])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(Ledger.read(path).y) == sorted(X[:, 0])


def test_runs_that_a_full_disk_refused_are_saved_with_the_next(path):
    ledger = Ledger(SQUARE, path)
    with disk_full_at(path.stat().st_size), pytest.raises(StoreError) as caught:
        ledger.record(POINTS[0], np.ones(5000))
    assert caught.value.y.shape == (1, 5000)
    assert Ledger.read(path).calls == 0
    ledger.record(POINTS[1], np.ones(5000))
    assert_array_equal(Ledger.read(path).X, POINTS[:2])
