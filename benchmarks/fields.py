"""Fields on a p × p grid. Each takes a point of the unit cube.

`TUNING` was looked at while the estimate of a field was designed. `EVIDENCE` tuned nothing.
"""

import gc
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import adaptive_lip as al

from .problems import PROBLEMS


def grid(p):
    t = np.linspace(0, 1, p)
    return t[:, None], t[None]


def smooth(x, p):
    s, t = grid(p)
    return np.exp(-(1 + x[0]) * s) * np.sin(2 * t + 2 * x[1]) + x[2] * s * t


def front(x, p):
    """It moves and turns, so its rank falls slowly."""
    s, t = grid(p)
    return np.tanh((s - 0.3 - 0.4 * x[0] - 0.4 * (x[1] - 0.5) * (t - 0.5)) / 0.04)


def waves(x, p):
    s, t = grid(p)
    return (1 + x[2] * t) * np.sin((6 + 6 * x[0]) * s + (2 + 5 * x[1]) * t)


def spike(x, p):
    """One node has a bump of a few times the target, which no other node shows."""
    field = smooth(x, p)
    field[p // 3, p // 2] += 0.15 * np.exp(-((x[0] - 0.7) ** 2 + (x[1] - 0.3) ** 2) / 0.05)
    return field


def noisy(x, p):
    """Each node has its own noise of up to 0.002, so the rank is full."""
    rng = np.random.default_rng(np.frombuffer(np.asarray(x, float).tobytes(), np.uint32))
    return smooth(x, p) + rng.uniform(-0.002, 0.002, (p, p))


def hot_spot(x, p):
    s, t = grid(p)
    apart = (s - 0.3 - 0.4 * x[0]) ** 2 + (t - 0.3 - 0.4 * x[1]) ** 2
    return np.exp(-apart / (0.03 + 0.03 * x[2]))


def ripples(x, p):
    s, t = grid(p)
    r = np.hypot(s + 0.2 + 0.3 * x[0], t - x[1])
    return np.cos(9 * r) / np.sqrt(r)


def boundary_layer(x, p):
    s, t = grid(p)
    return (1 - np.exp(-t * 10 ** (0.5 + 1.5 * x[0]) / np.sqrt(s + 0.1))) * (1 + x[1] * s) + x[
        2
    ] * t


def contact(x, p):
    """Each node has a kink, at a place of its own."""
    s, t = grid(p)
    return np.maximum(0.2 + 0.6 * x[0] - (1 + x[1]) * ((s - 0.5) ** 2 + (t - 0.5) ** 2), 0)


def membrane(x, p):
    """Four damped modes, driven at one frequency."""
    s, t = grid(p)
    return sum(
        np.sin(np.pi * i * s)
        * np.sin(np.pi * j * t)
        * np.sin(np.pi * i * (0.2 + 0.3 * x[0]))
        * np.cos(j * x[3])
        / np.hypot(i * i + j * j - 1 - 5 * x[1], 1.5 + x[2])
        for i in (1, 2)
        for j in (1, 2)
    )


def corner_node(x, p):
    """One node grows towards a corner of the domain."""
    field = waves([0.2 * x[0], 0.2 * x[1], x[2]], p) + x[3]
    field[-2, 1] += 0.5 * np.exp(-6 * (x[0] + 1 - x[1] + x[2] + 1 - x[3]))
    return field


# Each field's inputs, and the noise that is stated for it.
TUNING = {smooth: (3, 0), front: (2, 0), waves: (3, 0), spike: (3, 0), noisy: (3, 0.002)}
EVIDENCE = {
    hot_spot: (3, 0),
    ripples: (2, 0),
    boundary_layer: (3, 0),
    contact: (2, 0),
    membrane: (4, 0),
    corner_node: (4, 0),
}


def trial_points(count, d):
    """Half of them are drawn towards the faces and corners."""
    u = np.random.default_rng(2027).random((count, d))
    u[::2] = np.clip(2 * u[::2] - 0.5, 0, 1)
    return u


def line(name, result, seconds, ratio, aim=""):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts in kB
    return (
        f"  {name:15} {result.stop:7} calls {result.calls:4}  {seconds:5.1f} s  "
        f"peak {peak:.2f} GB  true/bound {ratio:.2f}{'  MISS' * int(ratio > 1)}{aim}"
    )


def measured(name, f, d, seeds=1, noise=0, spread=None, aim=""):
    """To 1% of the spread. The true error is the largest over the nodes, at 3,000 points."""
    u, lines = trial_points(3000, d), []
    y = np.array([f(x) for x in u])
    for seed in range(seeds):
        start, target = time.process_time(), 0.01 * (spread or np.ptp(y))
        result = al.Loop(f, [(0, 1)] * d, target=target, noise=noise, rng=seed).run()
        seconds, errors = time.process_time() - start, abs(result.predict(u) - y).max(0)
        lines.append(line(name, result, seconds, (errors / result.certificate.bounds).max(), aim))
    return "\n".join(lines)


def million(field, assume=None, target=0.02, p=1000):
    """All that a user does with 130 runs of a million nodes: run, print, load, predict, report."""
    (d, noise), start = TUNING[field], time.process_time()
    f, u = partial(field, p=p), trial_points(8, d)
    with tempfile.TemporaryDirectory() as folder:
        options = {"noise": noise, "max_calls": 130, "store": Path(folder, "runs.db"), "rng": 0}
        str(al.Loop(f, [(0, 1)] * d, assume, target=target, **options).run())
        gc.collect()  # as when another process loads it
        str(result := al.load(options["store"]))
        error = max(abs(result.predict(x)[0] - f(x)).max() for x in u)
        result.interval(u)
        result.report(Path(folder, "page.html"))
    name, ratio = f"{field.__name__} 1000²", error / result.certificate.bound
    aim = f"  {assume or 'estimated'}, bound {result.certificate.bound:.3g} (target: 4 GB)"
    return line(name, result, time.process_time() - start, ratio, aim)


def fields(quick):
    """The seconds include the calls. The large ones each have a process, and so a peak."""
    for f, (d, noise) in (TUNING | EVIDENCE).items():
        print(measured(f.__name__, partial(f, p=32), d, 1 if quick else 3, noise), flush=True)
    plume, aim = PROBLEMS["plume"], "  (target: 5,000 calls, 1.5 GB)"
    large = partial(measured, "plume", plume.simulator, 5, spread=plume.spread, aim=aim)
    stated = None, al.Lipschitz(2.5), al.Curvature(6)
    millions = [partial(million, noisy, assume, target=0.01) for assume in stated]
    for job in () if quick else (large, *millions):
        with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
            print(pool.submit(job).result(), flush=True)
