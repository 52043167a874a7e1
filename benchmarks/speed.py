"""The toolkit's own time, beside that of its peers in the same run.

python -m benchmarks.speed [overhead] [choosing] [predict] [gpu] [--quick]
"""

import time
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import adaptive_lip as al
from adaptive_lip.compute import GPU_WORK, Compute
from tests.reference import Waves

from .problems import PROBLEMS, sine, water
from .sections import main

SINE, WATER = PROBLEMS["sine"], PROBLEMS["water"]


def timed(function, *arguments, **options):
    began = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - began, value


def run(*arguments, **options):
    return al.Loop(*arguments, progress=False, rng=0, **options).run()


def variance_loop(calls):
    """Sample where a GP is least sure among 2,000 points; learn its kernel every 25 calls."""
    rng, kernel = np.random.default_rng(0), ConstantKernel() * RBF([1.0, 1.0])
    candidates = rng.uniform(-np.pi, np.pi, (2000, 2))
    X = list(candidates[:10])
    y = [sine(x) for x in X]
    while len(X) < calls:
        optimizer = "fmin_l_bfgs_b" if len(X) % 25 == 10 else None
        with warnings.catch_warnings(action="ignore"):
            model = GaussianProcessRegressor(kernel, alpha=1e-8, optimizer=optimizer).fit(X, y)
            kernel, spread = model.kernel_, model.predict(candidates, return_std=True)[1]
        X.append(candidates[spread.argmax()])
        y.append(sine(X[-1]))


def overhead(quick):
    peer = timed(variance_loop, 300)[0] / 300
    print(f"scikit-learn GP variance loop of 300 calls: {1e3 * peer:.2f} ms a call")
    run(sine, SINE.domain, al.Lipschitz(1), target=0.5, surrogate="gp")  # load the kernels
    rows = [("sine", al.Lipschitz(1), 0.05), ("water", al.Slopes(WATER.slopes), 0.1)]
    for name, assume, target in [*rows, ("sine", al.Lipschitz(1), 0.2)]:
        problem = PROBLEMS[name]
        seconds, result = timed(
            run, problem.simulator, problem.domain, assume, target=target, surrogate="gp"
        )
        each = seconds / result.calls
        print(
            f"{name} to {target} with 'gp', {result.calls:,} calls: {1e3 * each:.2f} ms a call, "
            f"{each / peer:.2f} of the peer's (at most 0.5)"
        )


def learner(f, d, points):
    import adaptive

    peer = adaptive.LearnerND(f, [(0, 1)] * d)
    while peer.npoints < points:
        (x,), _ = peer.ask(1)
        peer.tell(x, f(np.array(x)))


def choosing(quick):
    """A whole run with no model to train, over its calls. The target is set for about n calls."""
    n = 1000 if quick else 5000
    for d, most in (2, 1), (3, 0.5), (4, 0.5):
        f, box = Waves(d, np.random.default_rng(d)), [(0, 1)] * d
        assume, target = al.Lipschitz(f.lipschitz()), f.lipschitz() * d**0.5 / 2 / n ** (1 / d)
        rough = run(f, box, assume, target=target, surrogate="interpolant")
        target *= (rough.calls / n) ** (1 / d)
        seconds, result = timed(run, f, box, assume, target=target, surrogate="interpolant")
        ours, peer = seconds / result.calls, timed(learner, f, d, n)[0] / n
        print(
            f"{d}-D, {result.calls:,} calls: {1e3 * ours:.3f} ms a point, LearnerND "
            f"{1e3 * peer:.3f}; ratio {ours / peer:.2f} (at most {most})",
            flush=True,
        )


def predict(quick):
    result = run(water, WATER.domain, al.Slopes(WATER.slopes), target=0.1)
    X = result.domain.from_unit(np.random.default_rng(0).random((100_000, 2)))
    peer = timed(lambda: [water(x) for x in X[:20_000]])[0] / 20_000
    for rows in 1000, 100_000:
        ours = min(timed(result.predict, X[:rows])[0] for _ in range(3)) / rows
        print(
            f"{rows:,} points: {1e6 * ours:.2f} µs each, CoolProp {1e6 * peer:.1f}; "
            f"{peer / ours:.1f} times faster (at least 3)"
        )


def gpu_jobs(quick):
    """Each job's name, and a function of the device. Sizes lie on both sides of auto's choice."""
    rng, box = np.random.default_rng(0), [(0, 1)] * 3
    f = Waves(3, rng)
    X = rng.random((3_000_000, 3))
    y, assume = f(X[:400_000]), al.Lipschitz(f.lipschitz())

    def fit(model, rows, device):
        return model.fit(X[:rows], y[:rows], domain=box, device=device)

    def predict(rows, device):
        return model.use(Compute.of(device)).predict(X[:rows])

    def bound(device, **how):
        return al.certify(model, X[:3000], y[:3000], box, assume, device=device, **how)

    def loop(device):
        return run(sine, SINE.domain, al.Lipschitz(1), target=0.1, device=device)

    def sizes(*sizes):
        return sizes[:1] if quick else sizes

    for rows in sizes(3000, 30_000, 300_000):
        yield f"GP fit, {rows:,} rows", partial(fit, al.GaussianProcess(), rows)
    for rows in sizes(3000, 400_000):
        yield f"polynomial fit, {rows:,} rows", partial(fit, al.Polynomial(), rows)
    for width in sizes(32, 128, 256):
        network = al.Sandwich(width=width, steps=400)
        yield f"Sandwich fit, width {width}, 100 steps", partial(fit, network, 3000)
    model = fit(al.GaussianProcess(), 3000, "cpu")
    for rows in sizes(1000, 100_000, 3_000_000):
        floats = rows * model.function_.forward_footprint
        yield f"GP predict, {rows:,} rows, {floats:.0e} floats", partial(predict, rows)
    model.use(Compute())
    yield "refined bound", bound
    yield "grid bound, 600^3 cells", partial(bound, method="grid", cells=600)
    f, box = Waves(6, rng), [(0, 1)] * 6
    X = rng.random((3000, 6))
    y, assume = f(X), al.Lipschitz(f.lipschitz())
    model = fit(al.GaussianProcess(max_inducing=200), 3000, "cpu")
    for cells in sizes(6, 12, 18):
        yield f"grid bound, {cells}^6 cells", partial(bound, method="grid", cells=cells)
    yield "a whole loop, sine to 0.1", loop


def gpu(quick):
    """Times on each device. A first pass at the least sizes loads the kernels and is not shown."""
    devices = ["cpu"]
    if torch.cuda.is_available():
        devices.append("cuda")
        seconds = timed(Compute.of, "cuda")[0]
        print(f"{torch.cuda.get_device_name()}, started and checked in {seconds:.2f} s")
    print(f"{torch.get_num_threads()} CPU threads; auto moves work of over {GPU_WORK:.0e} floats")
    for _, job in gpu_jobs(quick=True):
        for device in devices:
            job(device)
    for name, job in gpu_jobs(quick):
        times = ", ".join(f"{device} {timed(job, device)[0]:.3f} s" for device in devices)
        print(f"{name}: {times}", flush=True)


if __name__ == "__main__":
    main(__doc__, overhead, choosing, predict, gpu)
