import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import joblib
import numpy as np
import psutil
import pytest

from adaptive_lip import (
    AdaptiveLipError,
    AssumptionError,
    Domain,
    InputError,
    Lipschitz,
    Loop,
    StoreError,
)
from adaptive_lip.campaign.driver import HOPELESS, drive
from adaptive_lip.campaign.evaluation import Evaluator
from adaptive_lip.campaign.ledger import Ledger
from adaptive_lip.campaign.signals import catching_signals

LINE = Domain([(0, 1000)])


def planned(n, path=None):
    ledger = Ledger(LINE, path)
    ledger.plan(np.arange(n, dtype=float)[:, None])
    return ledger


def run(simulator, ledger, told=lambda: None, **options):
    evaluator = Evaluator(simulator, **options)
    return drive(evaluator, ledger, lambda room: ledger.take(room, held=True), told)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_an_error_costs_one_run_and_its_text_is_kept(tmp_path):
    def simulator(x):
        if x[0] == 4:
            raise RuntimeError("the mesh is tangled")
        return x[0]

    assert run(simulator, planned(8, tmp_path / "runs.db")) is None
    stored = Ledger.read(tmp_path / "runs.db")
    assert stored.y.tolist() == [0, 1, 2, 3, 5, 6, 7]
    [(x, error)] = stored.failures
    assert x == 4 and "the mesh is tangled" in error and "in simulator" in error


@pytest.mark.parametrize(
    ("output", "text"),
    [(None, "None"), ("a", "real numbers"), (1j, "real"), ([1, 2], "shape"), (np.inf, "finite")]
    + [(np.ma.masked, "finite")],
)
def test_an_unusable_output_is_a_failure(output, text):
    ledger = planned(3)
    run(lambda x: output if x[0] == 2 else 1.0, ledger)
    assert len(ledger.y) == 2 and text in ledger.failures[0].error


@pytest.mark.parametrize("how", ["serial", "threads", "vectorized"])
def test_a_broken_simulator_is_given_up_on(how, threads):
    calls, ledger = [], planned(500)
    options = {"serial": {}, "threads": {"workers": threads}, "vectorized": {"vectorized": True}}
    assert run(lambda x: calls.append(x) or sys.exit(3), ledger, **options[how]) == "failures"
    assert len(calls) < 3 * HOPELESS and "SystemExit: 3" in ledger.failures[0].error
    assert ledger.calls + ledger.queued == 500


def test_quick_failures_do_not_outvote_a_slow_success(threads):
    ledger = planned(30)

    def simulator(x):
        assert x[0] == 0 and until(lambda: len(ledger.failures) >= HOPELESS)
        return 1.0

    assert run(simulator, ledger, workers=threads) is None
    assert ledger.calls == 30


def test_arguments_and_outputs_are_copied():
    out = np.zeros(2)

    def simulator(x):
        out[:] = x[0]
        x[0] = -1
        return out

    run(simulator, ledger := planned(3))
    assert ledger.X.tolist() == [[0], [1], [2]]
    assert ledger.y.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_a_vectorized_error_is_traced_to_its_point():
    def simulator(X):
        assert 37 not in X
        return np.where(X[:, 0] == 5, np.nan, X[:, 0])

    run(simulator, ledger := planned(100), vectorized=True)
    assert sorted(failure.x[0] for failure in ledger.failures) == [5, 37]
    assert ledger.y.tolist() == ledger.X[:, 0].tolist() and len(ledger.y) == 98


def test_a_simulator_that_is_not_vectorized_is_named():
    with pytest.raises(InputError, match="one row for each point"):
        run(lambda X: X.sum(), planned(5), vectorized=True)


def test_a_slow_run_holds_up_no_other(threads):
    ledger = planned(40)
    run(lambda x: x[0] or until(lambda: ledger.calls == 39), ledger, workers=threads)
    assert (ledger.X[-1, 0], ledger.y[-1]) == (0, 1)


def test_runs_are_committed_while_ask_thinks_and_kept_when_it_raises(tmp_path, threads):
    path, thinking = tmp_path / "runs.db", threading.Event()
    ledger = planned(8, path)

    def ask(room):
        if ledger.queued:
            return ledger.take(room, held=True)
        seen = ledger.calls
        thinking.set()
        assert until(lambda: Ledger.read(path).calls == 7) and ledger.calls == seen
        raise AssumptionError("refuted")

    def simulator(x):
        time.sleep(0.3 * (x[0] == 7 and until(lambda: Ledger.read(path).calls == 7)))
        return x[0] == 0 or thinking.wait(60)

    with pytest.raises(AssumptionError):
        drive(Evaluator(simulator, workers=threads), ledger, ask, lambda: None)
    assert ledger.calls == Ledger.read(path).calls == 8


def test_an_interruption_keeps_the_runs_that_an_executor_has_begun(threads):
    begun = []

    def told():
        assert until(lambda: len(begun) == 5)
        raise KeyboardInterrupt

    def simulator(x):
        begun.append(x[0])
        return x[0] == 0 or time.sleep(1) or 1

    assert run(simulator, ledger := planned(50), told, workers=threads) == "interrupted"
    assert sorted(ledger.X[:, 0]) == sorted(begun) and ledger.calls + ledger.queued == 50


@pytest.mark.filterwarnings("ignore:A worker stopped")
def test_a_worker_that_loky_renews_for_its_memory_goes_on():
    def simulator(x):
        from joblib.externals.loky import process_executor

        process_executor._MAX_MEMORY_LEAK_SIZE = process_executor._MEMORY_LEAK_CHECK_DELAY = -1e9
        return os.getpid()

    run(simulator, ledger := planned(3), workers=1)
    assert len(ledger.y) == 3 and len(set(ledger.y)) > 1


def test_a_hung_run_is_killed_with_all_that_it_started(tmp_path):
    def simulator(x):
        if x[0] == 1:
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            script = "sleep 600 >/dev/null & echo $!"
            orphan = int(subprocess.check_output(["sh", "-c", script]))
            (tmp_path / "pids").write_text(f"{os.getpid()} {child.pid} {orphan}")
            time.sleep(600)
        return x[0]

    assert run(simulator, ledger := planned(4), timeout=1) is None
    assert ledger.y.tolist() == [0, 2, 3] and "timed out after 1 s" in ledger.failures[0].error
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert until(lambda: all(map(gone, pids)))


def test_a_dead_worker_is_replaced_and_retries_are_capped(tmp_path):
    def simulator(x):
        with (log := tmp_path / f"{x[0]:.0f}").open("a") as file:
            file.write(".")
        if x[0] == 2 or (x[0] == 4 and log.read_text() == "."):
            os._exit(1)
        return x[0]

    run(simulator, ledger := planned(6), workers=2, retries=1)
    assert sorted(ledger.y) == [0, 1, 3, 4, 5] and "died" in ledger.failures[0].error
    assert [len((tmp_path / str(i)).read_text()) for i in range(6)] == [1, 1, 2, 1, 2, 1]


def test_workers_and_their_threads_keep_to_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert Evaluator(abs, workers=-1).slots == joblib.cpu_count() <= 2
    run(
        lambda x: [int(os.environ["OMP_NUM_THREADS"]), "torch" in sys.modules, os.getpid()],
        ledger := planned(4),
        workers=-1,
    )
    assert ledger.y[:, :2].tolist() == [[1, 0]] * 4
    assert all(gone(int(pid)) for pid in ledger.y[:, 2])


def test_a_process_pool_runs_a_lambda_and_says_when_it_breaks():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.raises(AdaptiveLipError, match="lost a worker"):
            run(lambda x: x[0] if x[0] < 3 else os._exit(1), ledger := planned(5), workers=pool)
        assert ledger.y.tolist() == [0, 1, 2] and ledger.queued == 2


def test_dask_outlives_a_killed_worker(dask, tmp_path):
    def simulator(x):
        if x[0] == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), 9)
        return x[0]

    assert run(simulator, ledger := planned(12), workers=dask) is None
    assert sorted(ledger.y) == list(range(12)) and (tmp_path / "killed").exists()


def test_a_time_out_holds_on_dask(dask):
    run(lambda x: time.sleep(600 * x[0]) or 1, ledger := planned(2), workers=dask, timeout=1)
    assert ledger.y.tolist() == [1] and "timed out" in ledger.failures[0].error


@pytest.mark.parametrize("threaded", [False, True])
def test_a_store_that_cannot_be_written_loses_no_finished_run(tmp_path, threads, threaded):
    path, calls = tmp_path / "runs.db", []

    def simulator(x):
        calls.append(x[0])
        if x[0] == 10:
            path.rename(tmp_path / "moved.db")
        return x[0]

    with pytest.raises(StoreError) as caught:
        run(simulator, ledger := planned(50, path), workers=threads if threaded else None)
    assert sorted(caught.value.y) == sorted(calls) and len(calls) < 20
    (tmp_path / "moved.db").rename(path)
    run(lambda x: x[0], ledger)
    assert sorted(Ledger.read(path).y) == list(range(50))


@pytest.mark.parametrize(
    "options",
    [{"workers": 0}, {"workers": "4"}, {"timeout": 0}, {"timeout": np.nan}, {"retries": -1}],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Evaluator(abs, **options)


def test_a_simulator_that_cannot_be_sent_is_refused_at_once():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent"):
        Evaluator(lambda x: lock.locked(), workers=2)


CAMPAIGN = """
import os, pathlib, subprocess, sys
from adaptive_lip.campaign.driver import drive
from adaptive_lip.campaign.evaluation import Evaluator
from adaptive_lip.campaign.ledger import Ledger

def simulator(x):
    if x[0] >= 5:
        with subprocess.Popen(["sleep", "600"]) as child:
            pathlib.Path(f"{child.pid}.pid").touch()
            pathlib.Path(f"{os.getpid()}.pid").touch()
            child.wait()
    return x[0]

ledger = Ledger(Ledger.read("runs.db").domain, "runs.db")
evaluator = Evaluator(simulator, workers=int(sys.argv[1]) or None)
print(drive(evaluator, ledger, lambda room: ledger.take(room, held=True), lambda: None))
"""


@pytest.mark.parametrize(("signal", "workers"), [(2, 0), (15, 0), (2, 2), (15, 2), (9, 2)])
def test_a_signal_keeps_the_runs_and_leaves_no_process(tmp_path, signal, workers):
    planned(9, tmp_path / "runs.db")
    script = f"import signal; signal.signal(2, signal.default_int_handler)\n{CAMPAIGN}"
    command = [sys.executable, "-c", script, str(workers)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert until(lambda: len(list(tmp_path.glob("*.pid"))) == 2 * max(workers, 1))
        process.send_signal(signal)
        assert process.communicate(timeout=60)[0] == ("" if signal == 9 else "interrupted\n")
    assert until(lambda: all(gone(int(file.stem)) for file in tmp_path.glob("*.pid")))
    calls, ledger = [], Ledger(LINE, tmp_path / "runs.db")
    run(lambda x: calls.append(x[0]) or x[0], ledger)
    assert calls == [5, 6, 7, 8] and sorted(ledger.y) == list(range(9))


def test_sigterm_acts_as_ctrl_c_around_and_inside_a_drive():
    with catching_signals():
        assert run(lambda x: signal.raise_signal(signal.SIGTERM), planned(2)) == "interrupted"
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("share", [0.002, 0.05, 0.3, "a region"])
def test_a_vectorized_simulator_that_raises_wastes_few_points(share, threaded, threads):
    rng, sent = np.random.default_rng(0), []
    bad = np.arange(1000) // 200 == 1 if share == "a region" else rng.random(1000) < share

    def simulator(X):
        sent.append(len(X))
        assert not bad[X[:, 0].astype(int)].any()
        return X[:, 0]

    run(simulator, ledger := planned(1000), vectorized=True, workers=threads if threaded else None)
    assert sorted(ledger.y) == np.flatnonzero(~bad).tolist()
    assert len(ledger.failures) == bad.sum() and ledger.calls == sum(sent) < 1700


def test_vectorized_calls_soon_grow():
    sent = []
    run(lambda X: sent.append(len(X)) or X, planned(1000), vectorized=True)
    assert len(sent) <= 8 and sum(sent) == 1000


@pytest.mark.parametrize("outputs", [2, 3, 16])
def test_a_transposed_output_is_never_taken_for_runs(outputs):
    ledger = planned(outputs)
    with pytest.raises(InputError, match=rf"\(1, 1\).*\({outputs}, 1\)"):
        run(lambda X: np.arange(outputs)[:, None] + X.T, ledger, vectorized=True)
    assert not len(ledger.X) and ledger.withdrawn[0].y.shape == (outputs, 1)


def test_the_calls_in_hand_are_kept_when_an_output_changes_shape(threads):
    begun = []

    def simulator(x):
        begun.append(x[0])
        return -1 if x[0] == 0 else until(lambda: len(ledger.X)) * np.ones(3)

    with pytest.raises(InputError, match=r"\(3,\).*\(\)"):
        run(simulator, ledger := planned(500), workers=threads)
    assert ledger.calls == len(begun) == 1 + len(ledger.withdrawn) < 10


def test_named_outputs_keep_their_order_across_drives(tmp_path):
    first, second = namedtuple("First", "u v"), namedtuple("Second", "v u")
    run(lambda x: second(2, 1) if x[0] else first(1, 2), planned(2, tmp_path / "runs.db"))
    run(lambda x: second(2, 1), ledger := planned(1, tmp_path / "runs.db"))
    assert ledger.y.tolist() == [[1, 2]] * 3


def test_on_dask_a_held_gil_and_a_crash_harm_no_other_run(tmp_path):
    distributed = pytest.importorskip("distributed")
    from dask import config

    def simulator(x):
        with (tmp_path / "begun").open("a") as file:
            print(x[0], file=file)
        if x[0] == 1:
            time.sleep(0.5)
            os._exit(1)
        if x[0] == 0:
            ctypes.PyDLL(None).sleep(7)  # PyDLL keeps the GIL
        return os.getpid()

    # Dask waits for at least ten heartbeats of half a second.
    settings = {
        "distributed.scheduler.worker-ttl": "2s",
        "distributed.scheduler.allowed-failures": 0,
    }
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with (
        config.set(settings),
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        run(simulator, ledger := planned(6), workers=client, retries=0)
        assert until(lambda: all(gone(int(pid)) for pid in ledger.y))
    assert sorted(ledger.X[:, 0]) == [0, 2, 3, 4, 5] and "died" in ledger.failures[0].error
    assert len((tmp_path / "begun").read_text().split()) == 6 and len(set(ledger.y)) <= 2


@pytest.mark.parametrize("workers", [None, "threads"])
def test_points_sent_again_count_towards_the_budget(tmp_path, workers, threads):
    sent = []

    def simulator(X):
        sent.append(len(X))
        assert not (X > 0.6).all(1).any()
        return np.sin(X).prod(1)

    options = {"max_calls": 300, "store": tmp_path / "runs.db", "workers": workers and threads}
    loop = Loop(simulator, [(0, 1)] * 2, Lipschitz(1), target=0.01, vectorized=True, **options)
    result = loop.run()
    assert result.calls == sum(sent) == Ledger.read(tmp_path / "runs.db").calls == 300
    assert len(result.X) + len(result.failures) > 150
