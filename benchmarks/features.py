"""Every feature's time and memory, at a small and a large size, on random sums of plane waves.

python -m benchmarks.features [loops] [domains] [models] [stored] [using] [commands] [--quick]

A row gives processor seconds at each size, any count that the job returns, such as its calls, and
how far the large job raised this process's memory, by Linux's /proc. The size n is about the number
of runs, and ten times as many points are predicted; slow rows, marked n/10, take a tenth of it.
Set FEATURES to a pattern to run only the rows whose names match it. Run it twice, as the first run
compiles the kernels.
"""

import os
import re
import subprocess
import sys
import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy.optimize import LinearConstraint
from sklearn.gaussian_process import GaussianProcessRegressor
from torch import nn

import adaptive_lip as al
from tests.reference import Waves

from .sections import main

SCRATCH = TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def seconds():
    """Of this process and of the children that have ended."""
    return sum(os.times()[:4])


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measured(job):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = megabytes("VmRSS"), seconds()
    with warnings.catch_warnings(action="ignore"):
        outcome = job()
    taken, count = seconds() - began, getattr(outcome, "calls", outcome)
    count = f"{count:,}" if isinstance(count, int) else ""
    return f"{taken:6.2f} s {count:>8}", megabytes("VmHWM") - before


def table(rows, sizes, quick):
    """Each row makes a job for a size, and only the job is timed."""
    print(f"{'n':<44}", *(f"{n:>8,}{'':9}" for n in sizes[: 2 - quick]))
    for name, make in rows.items():
        if re.search(os.environ.get("FEATURES", ""), name):
            jobs = (make(n // 10 if name.endswith("n/10") else n) for n in sizes[: 2 - quick])
            cells, growth = zip(*map(measured, jobs), strict=True)
            print(f"{name:<44}", *cells, f"{growth[-1]:6.0f} MB", flush=True)


@cache
def waves(d):
    return Waves(d, np.random.default_rng(100 + d))


def cube(d):
    return [(0, 1)] * d


def points(n, d):
    return np.random.default_rng(n).random((n, d))


def terms(kind, d, n):
    """An assumption of some kind, and the target that takes about n runs under it."""
    f, step = waves(d), n ** (-1 / d)
    K, M = f.lipschitz(), f.curvature()
    first, second = K * d**0.5 * step / 3, M * d * step**2 / 6
    half = [(0, 0.5), *cube(d - 1)]
    return {
        "Lipschitz": (al.Lipschitz(K), first),
        "max norm": (al.Lipschitz(f.lipschitz(np.inf), norm=np.inf), 2 * first),
        "Slopes": (al.Slopes(f.slopes()), first),
        "regional K": (al.Lipschitz(al.Regions([(half, K)], elsewhere=2 * K)), 2 * first),
        "Curvature": (al.Curvature(M), second),
        "regional M": (al.Curvature(al.Regions([(half, M)], elsewhere=2 * M)), 2 * second),
        "AxisCurvature": (al.AxisCurvature([(-M, M)] * d), second),
        "K, M, Range": ([al.Lipschitz(K), al.Curvature(M), al.Range(-1, 1)], second),
        "no assumption": (None, (10 / n) ** (4 / d)),
    }[kind]


def loop(kind, d, n, *, goal=None, domain=None, simulator=None, looser=1, **options):
    assume, target = terms(kind, d, n)
    target = goal(target) if goal else looser * target
    options |= {"target": target, "rng": 0, "progress": False, "vectorized": True}
    return al.Loop(simulator or waves(d), domain or cube(d), assume, **options)


def running(kind, d, **options):
    return lambda n: lambda: loop(kind, d, n, **options).run()


def by_hand(n):
    def job():
        own = loop("Lipschitz", 2, n)
        while len(X := own.ask(16)):
            own.tell(X, waves(2)(X))
        return own.result()

    return job


def loops(quick):
    """Each assumption and each goal."""
    kinds = ["Lipschitz", "max norm", "Slopes", "regional K", "Curvature", "regional M"]
    kinds += ["AxisCurvature", "K, M, Range", "no assumption"]
    rows = {f"{kind}, 3 inputs": running(kind, 3) for kind in kinds}
    rows |= {f"{kind}, 5 inputs, n/10": running(kind, 5) for kind in ("Lipschitz", "Curvature")}
    goals = {
        "Maximum": lambda target: al.Maximum(target / 4),
        "Spec": lambda target: al.Spec(low=-1 - target / 2, high=1 + target / 2),
        "SafeSet": lambda target: al.SafeSet(high=0, within=target),
        "Relative": lambda target: al.Relative(min(4 * target, 0.5), floor=target),
    }
    for kind in "Lipschitz", "Curvature", "no assumption":
        rows |= {f"{name}, {kind}": running(kind, 2, goal=goal) for name, goal in goals.items()}
    table(rows | {"ask and tell, 16 at a time": by_hand}, (200, 2000), quick)


def off_ball(X):
    return np.linalg.norm(X - 0.5, axis=1) - 0.5


def domains(quick):
    """Each kind of domain, and of output."""

    def shape(name, d):
        return {
            "simplex": al.Domain(cube(d), where=LinearConstraint(np.ones(d), ub=d / 2)),
            "ball": al.Domain(cube(d), where=al.Constraint(off_ball, al.Lipschitz(1))),
            "masked ball": al.Domain(cube(d), where=lambda X: off_ball(X) <= 0),
        }[name]

    rows = {
        f"{name}, {kind}, {d} inputs": running(kind, d, domain=shape(name, d))
        for name, d in [("simplex", 3), ("ball", 3), ("masked ball", 2)]
        for kind in ("Lipschitz", "Curvature", "no assumption")
    }
    rows["ball, Curvature, 4 inputs, n/10"] = running(
        "Curvature", 4, domain=shape("ball", 4), looser=4
    )
    f, nodes, mesh = waves(2), np.linspace(0, 1, 500), np.linspace(0, 1, 20)
    for kind in "Lipschitz", "Curvature", "no assumption":
        rows[f"Integer, {kind}"] = running(
            kind, 2, domain=[al.Integer(0, 40), (0, 1)], simulator=lambda X: f(X / [40, 1])
        )
        choices = [al.Choice([1, 2, 3, 4]), *cube(2)]
        rows[f"Choice, {kind}"] = running(
            kind, 2, domain=choices, simulator=lambda X: f(X[:, 1:]) + X[:, 0], looser=2
        )
        rows[f"500 outputs, {kind}"] = running(kind, 2, simulator=lambda X: np.outer(f(X), nodes))
    rows["mesh of 20 nodes, linear between"] = running(
        "Lipschitz",
        2,
        domain=cube(3),
        simulator=lambda X: np.outer(f(X), mesh),
        mesh=[mesh],
        between="linear",
    )
    table(rows, (100, 1000), quick)


def models(quick):
    """Loops with each surrogate, and under each method."""
    names = "gp", "polynomial", "interpolant", "sandwich", "orthogonal"
    rows = {f'surrogate="{name}"': running("Lipschitz", 2, surrogate=name) for name in names}
    for method, d in ("grid", 2), ("grid", 4), ("voronoi", 2), ("voronoi", 4):
        rows[f'method="{method}", {d} inputs'] = running("Lipschitz", d, method=method, looser=4)
    table(rows, (100, 1000), quick)


def network(d, between):
    torch.manual_seed(0)
    hidden = [part for n in (d, 32, 32) for part in (nn.Linear(n, 32), *between())]
    return nn.Sequential(*hidden, nn.Linear(32, 1))


def stored(quick):
    """Fitting, certifying and replaying random runs in three inputs."""
    f = waves(3)

    def fitting(model):
        return lambda n: partial(model.fit, X := points(n, 3), f(X), domain=cube(3))

    def certifying(kind, model=None, **options):
        def make(n):
            X = points(n, 3)
            own = model or al.GaussianProcess().fit(X[:500], f(X[:500]), domain=cube(3))
            return partial(al.certify, own, X, f(X), cube(3), terms(kind, 3, n)[0], **options)

        return make

    def replaying(kind, d):
        def make(n):
            X, (assume, target) = points(n, d), terms(kind, d, n / 40)
            job = partial(al.replay, X, waves(d)(X), cube(d), assume, target=target, rng=0)
            return lambda: (str(result := job()), result)[1]  # its summary tries two more orders

        return make

    def exact(n):
        X, plane = points(n, 3), al.Wrapped(lambda X: X.sum(1), 3**0.5)
        return partial(al.certify, plane, X, X.sum(1), cube(3), al.Slopes([(1, 1)] * 3))

    rows = {f"fit {kind.__name__}": fitting(kind()) for kind in (al.GaussianProcess, al.Polynomial)}
    for kind in "Lipschitz", "Slopes", "regional K", "Curvature":
        rows[f"certify, {kind}"] = certifying(kind)
    rows["certify, no assumption, n/10"] = certifying("no assumption")
    rows |= {
        f"certify by {way}": certifying("Lipschitz", method=way) for way in ("grid", "voronoi")
    }
    rows["certify, no error at all"] = exact
    own = {
        "ReLU": network(3, lambda: [nn.ReLU()]),
        "LayerNorm": network(3, lambda: [nn.LayerNorm(32), nn.GELU()]),
        "scikit-learn GP": GaussianProcessRegressor(alpha=1e-6, optimizer=None).fit(
            X := points(100, 3), f(X)
        ),
    }
    rows |= {f"certify {name}": certifying("Lipschitz", model) for name, model in own.items()}
    rows["estimate_lipschitz"] = lambda n: partial(al.estimate_lipschitz, X := points(n, 3), f(X))
    for kind, d in ("Lipschitz", 2), ("Lipschitz", 3), ("Curvature", 2), ("no assumption", 2):
        rows[f"replay, {kind}, {d} inputs"] = replaying(kind, d)
    table(rows, (2000, 40_000), quick)


@cache
def store(kind, n):
    loop(kind, 2, n, store=(path := FOLDER / f"{kind} {n}.db")).run()
    return path


def using(quick):
    """What is done with a result, each on one that is newly loaded."""

    def singly(result, n):
        for x in points(2000, 2).tolist():
            result.predict(x)

    def hybrid(result, n):
        call = result.hybrid(waves(2), 0.9 * result.certificate.bound)
        for x in points(300, 2):
            call(x)

    uses = {
        "summary": lambda result, n: str(result),
        "predict, one point": lambda result, n: result.predict([0.3, 0.6]),
        "predict, 2,000 points singly": singly,
        "predict": lambda result, n: result.predict(points(10 * n, 2)),
        "interval": lambda result, n: result.interval(points(10 * n, 2)),
        "gradient": lambda result, n: result.gradient(points(10 * n, 2)),
        "importance": lambda result, n: result.importance(),
        "query": lambda result, n: result.query(al.Maximum(0.01)),
        "compile": lambda result, n: result.compile(),
        "export C": lambda result, n: result.export(FOLDER / "model.c"),
        "export ONNX": lambda result, n: result.export(FOLDER / "model.onnx"),
        "to_torch": lambda result, n: result.to_torch(),
        "hybrid, 300 points singly": hybrid,
        "report": lambda result, n: result.report(FOLDER / "page.html"),
    }

    def loaded(kind, use):
        return lambda n: partial(lambda path: use(al.load(path), n), store(kind, n))

    rows = {}
    for kind in "Lipschitz", "Curvature", "no assumption":
        rows[f"{kind}: load"] = loaded(kind, lambda result, n: result)
        rows[f"{kind}: verify"] = lambda n, kind=kind: partial(al.verify, store(kind, n))
        rows |= {f"{kind}: {name}": loaded(kind, use) for name, use in uses.items()}
    table(rows, (200, 5000), quick)


MODEL = "from math import sin\ndef f(x): return sin(x[0]) * sin(x[1])\n"
STUDY = 'simulator = "model.py:f"\ntarget = {}\ndomain = {{ a = [-3, 3], b = [-3, 3] }}\n'
STUDY += "assume = {{ lipschitz = 1 }}\n"


def commands(quick):
    """Each as a whole process, in the order in which they need each other."""

    def command(line, n):
        (folder := FOLDER / str(n)).mkdir(exist_ok=True)
        (folder / "model.py").write_text(MODEL)
        for name in "study", "asked":
            (folder / f"{name}.toml").write_text(STUDY.format(target := 2.2 / n**0.5))
        if "runs.csv" in line:
            result = al.load(folder / "study.db")
            rows = np.c_[result.X, result.y]
            np.savetxt(folder / "runs.csv", rows, delimiter=",", header="a,b,y", comments="")
        words = [sys.executable, "-m", "adaptive_lip", *line.format(2 * target).split()]
        return partial(subprocess.run, words, cwd=folder, capture_output=True, check=True)

    lines = ["forecast study.toml", "run study.toml", "status study.db"]
    lines += ["ask asked.toml -n 8", "tell asked.toml runs.csv", "predict study.db runs.csv"]
    lines += ["certify runs.csv --output y --lipschitz 1"]
    lines += ["replay runs.csv --output y --lipschitz 1 --target {}", "verify study.db"]
    lines += ["report study.db --to page.html", "export study.db --to model.onnx"]
    table({line.split()[0]: partial(command, line) for line in lines}, (200, 34_000), quick)


if __name__ == "__main__":
    main(__doc__, loops, domains, models, stored, using, commands)
