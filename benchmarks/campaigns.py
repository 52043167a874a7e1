"""Campaigns under kills, on Dask, with many workers, and with a large store.

python -m benchmarks.campaigns [kills] [dask] [busy] [store] [--quick]
"""

import multiprocessing
import os
import signal
import tempfile
import time
from functools import wraps
from pathlib import Path

import numpy as np

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger

from .problems import PROBLEMS
from .sections import main

SINE = PROBLEMS["sine"]


def sine_loop(simulator, target, **options):
    assume = al.Lipschitz(SINE.lipschitz)
    return al.Loop(simulator, SINE.domain, assume, target=target, progress=False, rng=0, **options)


def sleeper(log, shortest):
    """A simulator that takes from 1 to 10 times `shortest`, and logs its point, start and end."""

    def simulator(x):
        start = time.time()
        time.sleep(shortest * 10 ** (hash(tuple(x)) % 1000 / 999))
        with open(log, "ab") as file:
            file.write(np.array([*x, start, time.time()]).tobytes())
        return np.sin(x[0]) * np.sin(x[1])

    return simulator


def read_log(log):
    return np.fromfile(log).reshape(-1, 4) if log.exists() else np.empty((0, 4))


def show(what, value, target):
    print(f"  {what:<58} {value:>10}   target: {target}", flush=True)


def one_life(folder, target, workers):
    simulator = sleeper(folder / "log", 0.01)
    sine_loop(simulator, target, workers=workers, store=folder / "runs.db").run()


def kills(folder, quick):
    count, target, workers = (10, 0.12, 2) if quick else (100, 0.04, 2)
    print(f"{count} SIGKILLs at random moments of one campaign with {workers} workers")
    context = multiprocessing.get_context("forkserver")  # so that a life is not spent importing
    context.set_forkserver_preload(["adaptive_lip.loop"])
    store, log, rng = folder / "runs.db", folder / "log", np.random.default_rng(0)
    sine_loop(None, target, store=store)
    committed = np.empty((0, 2))
    killed = lost = repeated = dearest = 0
    while True:
        log.unlink(missing_ok=True)
        life = context.Process(target=one_life, args=(folder, target, workers))
        life.start()
        if killed < count and rng.random() < 0.7:  # the rest strike while it starts or plans
            while life.is_alive() and not log.exists():
                time.sleep(0.01)
        life.join(rng.uniform(0, 1) if killed < count else None)
        life.kill()
        life.join()
        time.sleep(0.3)  # for the workers to notice
        X, ran = al.load(store).X, set(map(tuple, read_log(log)[:, :2]))
        lost += not np.array_equal(X[: len(committed)], committed)
        repeated += len(ran & set(map(tuple, committed)))
        dearest = max(dearest, len(ran - set(map(tuple, X))))
        committed = X
        if life.exitcode != -signal.SIGKILL:
            break
        killed += 1
    show("kills, after each of which the store opened", killed, count)
    show("kills that lost a committed run", lost, 0)
    show("committed runs repeated", repeated, 0)
    show("most runs that one kill cost", dearest, f"at most {workers}")
    show(f"stop, after {len(committed):,} runs", al.load(store).stop, "target")


def dask(folder, quick):
    from distributed import Client, LocalCluster

    target, log = 0.2 if quick else 0.1, folder / "log"
    print("A Dask cluster of 4 local processes, one killed midway")
    midway, sleep = sine_loop(SINE.simulator, target).run().calls // 2, sleeper(log, 0.005)

    def simulator(x):
        if len(read_log(log)) >= midway and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sleep(x)

    cluster = LocalCluster(n_workers=4, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster) as client:
        result = sine_loop(simulator, target, workers=client, store=folder / "runs.db").run()
    show("a worker was killed", str((folder / "killed").exists()), True)
    show(
        f"stop, after {result.calls:,} calls and {len(result.failures)} failures",
        result.stop,
        "target",
    )


def busy(folder, quick):
    workers, target, shortest = (8, 0.15, 0.2) if quick else (32, 0.05, 0.4)
    print(f"{workers} workers, on runs of {shortest:g} to {10 * shortest:g} s")
    serial = sine_loop(SINE.simulator, target).run()
    simulator = sleeper(folder / "log", shortest)
    loop = sine_loop(simulator, target, workers=workers, store=folder / "runs.db")
    began = time.time()
    result = loop.run()
    whole = time.time() - began
    start, end = read_log(folder / "log")[:, 2:].T
    worked = (end - start).sum() / workers
    show("busy, over the whole of run()", f"{worked / whole:.1%}", "at least 90%")
    show("busy, from the first call to the last", f"{worked / (end.max() - start.min()):.1%}", "")
    ratio = f"{result.calls / serial.calls:.3f}"
    show(
        f"calls over those of a serial run ({result.calls:,} / {serial.calls:,})",
        ratio,
        "at most 1.15",
    )
    show("stop", result.stop, "target")


def store(folder, quick):
    print("A large store")
    rng, tells = np.random.default_rng(0), {}
    for runs in (1000, 100_000 if quick else 1_000_000):
        path, X = folder / f"{runs}.db", rng.uniform(-np.pi, np.pi, (runs + 200, 2))
        y = SINE.simulator(X.T)
        Ledger(al.Domain(SINE.domain), path).record(X[:runs], y[:runs])
        began = time.perf_counter()
        loop = sine_loop(None, 0.05, store=path)
        opened = time.perf_counter()
        assert al.load(path).calls == runs
        loaded = time.perf_counter()
        loop.tell(X[runs], y[runs])
        told = time.perf_counter()
        for x, value in zip(X[runs + 1 :], y[runs + 1 :], strict=True):
            loop.tell(x, value)
        tells[runs] = (time.perf_counter() - told) / 199
    show(f"Loop(store=) on {runs:,} runs", f"{opened - began:.2f} s", "seconds")
    show(f"load on {runs:,} runs", f"{loaded - opened:.2f} s", "seconds")
    show("the first tell, which tests every stored run", f"{told - loaded:.2f} s", "")
    show("tell at 1,000 runs", f"{1e3 * tells[1000]:.2f} ms", "")
    show(f"tell at {runs:,} runs", f"{1e3 * tells[runs]:.2f} ms", "the same")


def in_scratch(section):
    @wraps(section)
    def run(quick):
        with tempfile.TemporaryDirectory() as folder:
            section(Path(folder), quick)

    return run


if __name__ == "__main__":
    main(__doc__, *map(in_scratch, (kills, dask, busy, store)))
