"""The published bounds at full size, each beside a peer that may use every core.

python -m benchmarks.published [radii voronoi grid scaling refusals field large heat] [--quick]

On a machine with a GPU, the section `large` measures the 14^6 grid on it.
"""

import multiprocessing
import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import Voronoi, cKDTree

import adaptive_lip as al
from examples.talk import heat as talk

from . import references
from .problems import heat as solve_heat
from .sections import main


def timed(function, *args, repeats=1, **options):
    """The least time of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*args, **options)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def show(what, value, target):
    print(f"  {what:58} {value:40} target: {target}", flush=True)


def wave(X):
    """1-Lipschitz."""
    return np.sin(2 * X.sum(1) / np.sqrt(X.shape[1])) / 2


def model(X):
    """1.1-Lipschitz."""
    return wave(X) + 0.01 * np.cos(10 * X[:, 0])


def points(n, d):
    return np.random.default_rng(d).random((n, d))


def certify(X, y, **options):
    domain = [(0, 1)] * X.shape[1]
    return al.certify(al.Wrapped(model, 1.1), X, y, domain, al.Lipschitz(1), **options)


def radii(quick):
    for d, n in (2, 20_000), (3, 10_000), (4, 5000), (5, 2000), (6, 2000):
        X, repeats = points(n // 4 if quick else n, d), 3 if d < 5 else 1
        ours, found = timed(al.cell_radii, X, [(0, 1)] * d, repeats=3)
        peer, _ = timed(Voronoi, X, repeats=repeats)
        value = f"{ours:.3f} s, Qhull {peer:.3f} s: {peer / ours:.1f}x"
        show(f"all radii, {len(X):,} points in {d}-D", value, "2x")
        off = abs(found[:20] - references.radii(X, 0, np.ones(d), slice(20))).max()
        show("  the first 20, against half-space intersection", f"{off:.1e}", "1e-7")


def voronoi(quick):
    X = points(20_000, 6)
    ours, _ = timed(certify, X, wave(X), method="voronoi")
    peer, _ = timed(Voronoi, X[: (n := 500 if quick else 2000)])
    value = f"{ours:.2f} s, Qhull on {n:,}: {peer:.2f} s"
    show("Voronoi bound, 20,000 points in 6-D", value, "a few seconds, under Qhull's")


def grid(quick):
    import faiss

    for d, n, p in (2, 10_000, 1000), (6, 51_200, 10) if quick else (6, 512_000, 14):
        X, sides, repeats = points(n, d), np.ones(d), 5 if d == 2 else 1
        y, centres = wave(X), references.centres(sides, p, np.arange(p**d))
        ours, found = timed(certify, X, y, method="grid", cells=p, device="cpu", repeats=repeats)
        exact = references.grid_bound(model, X, y, sides, p, 1, 1.1)
        show(f"{p}^{d} grid, {n:,} points: off the formula by", f"{found.bound - exact:.1e}", "0")
        peer, _ = timed(lambda X, at: cKDTree(X).query(at, workers=-1), X, centres, repeats=repeats)
        value = f"{ours:.3f} s, cKDTree {peer:.3f} s: {peer / ours:.1f}x"
        show("  against the search alone", value, "2x")
        index = faiss.IndexFlatL2(d)
        index.add(X.astype(np.float32))
        part = centres[:: len(centres) // 8192].astype(np.float32)
        peer = timed(index.search, part, 1)[0] * len(centres) / len(part)
        value = f"{ours:.3f} s, faiss {peer:.1f} s: {peer / ours:.0f}x"
        show("  against a flat index, scaled from a part", value, "100x" if d == 6 else "none")


def scaling(quick):
    n = 5000 if quick else 50_000
    mesh = [np.linspace(0, 1, 8)] * 2

    def on_mesh(X):
        walls, zero = X[: len(X) // 4], al.Wrapped(lambda X: 0 * X[:, 0], 0)
        given = zero, walls, np.zeros((len(walls), 8, 8)), [(0, 1)] * 6, al.Lipschitz(1)
        return al.certify(*given, method="mesh", mesh=mesh)

    for name, work in {
        "cell_radii": lambda X: al.cell_radii(X, [(0, 1)] * 4),
        "voronoi": lambda X: certify(X, wave(X), method="voronoi"),
        "grid": lambda X: certify(X, wave(X), method="grid", cells=round((20 * len(X)) ** 0.25)),
        "mesh": on_mesh,
    }.items():
        costs = []
        for X in points(n, 4), points(10 * n, 4):
            seconds, _ = timed(work, X)
            tracemalloc.start()
            work(X)
            costs.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        longer, larger = np.divide(costs[1], costs[0])
        value = f"time {longer:.1f}x, NumPy's memory {larger:.1f}x"
        show(f"{name}, at ten times the size", value, "about 12x and 10x")


def refusals(quick):
    def refused(d, **options):
        try:
            certify(X := points(20_000, d), wave(X), **options)
        except al.InputError as error:
            return error

    for what, d, options in (
        ("Voronoi in 9-D", 9, {"method": "voronoi"}),
        ("a grid of 100^8", 8, {"method": "grid", "cells": 100}),
    ):
        seconds, error = timed(refused, d, **options)
        show(what, f"{seconds:.3f} s, names refine: {'refine' in str(error)}", "refused at once")


def field(quick):
    walls, fields = talk.simulate(500 if quick else 5000)
    domain, assume = [(0, 1)] * 4, al.Lipschitz(1, norm=np.inf)
    fitted = al.Polynomial().fit(walls, fields, domain=domain)
    seconds, found = timed(al.certify, fitted, walls, fields, domain, assume)
    value = f"{found.bound:.4f} ({found.kind}) in {seconds:.1f} s"
    show(f"heat as 1,024 outputs, {len(walls):,} runs", value, "0.35 on 5,000")


@cache
def network(quick):
    walls, fields = talk.simulate(200 if quick else 5000)
    return walls, fields, talk.train(walls, fields, **{"steps": 1000} if quick else {})


def unstructured(fitted, n, cells):
    """Seconds and peak bytes of this process, for heat between its nodes at random points."""
    X = np.random.default_rng(0).uniform(*np.transpose(talk.DOMAIN), (n, 6))
    each_wall = RegularGridInterpolator(talk.MESH, np.stack([solve_heat(x) for x in np.eye(4)], -1))
    y = np.concatenate([(each_wall(x[:, 4:]) * x[:, :4]).sum(1) for x in np.array_split(X, 50)])
    # The slope is at most 1 in the walls, and 9.3 along either coordinate.
    given = talk.DOMAIN, al.Lipschitz(13.2)
    al.certify(fitted, X[:1000], y[:1000], *given, method="grid", cells=7)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    seconds, _ = timed(al.certify, fitted, X, y, *given, method="grid", cells=cells, device=device)
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def large(quick):
    n, cells = (200_000, 8) if quick else (5_120_000, 14)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, peak = pool.submit(unstructured, network(quick)[2], n, cells).result()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    value, target = f"{seconds:.1f} s, {peak / 1e9:.2f} GB", "4 GB on the CPU; 10 s on an H100"
    show(f"{cells}^6 grid, {n:,} random points, on {device}", value, target)


def heat(quick):
    walls, fields, fitted = network(quick)
    given, bounds = (fitted, walls, fields, talk.DOMAIN, talk.estimate(walls, fields)), {}
    for method, options in ("mesh", {}), ("grid", {"cells": 14}), ("refine", {}):
        seconds, found = timed(al.certify, *given, method=method, mesh=talk.MESH, **options)
        bounds[method] = found.bound
        show(f"heat network, {method}", f"{found.bound:.4f} in {seconds:.1f} s", "none")
    show("refine over grid", f"{bounds['refine'] / bounds['grid']:.2f}", "0.7")


if __name__ == "__main__":
    for options in {"method": "voronoi"}, {"method": "grid", "cells": 50}, {}:  # compile first
        certify(X := points(999, 3), wave(X), **options)
    main(__doc__, radii, voronoi, grid, scaling, refusals, field, large, heat)
