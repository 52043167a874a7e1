"""How fast the surrogates fit, predict and bound themselves.

python -m benchmarks.surrogates [models peer large heat] [--quick]
"""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

import numpy as np
import psutil
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.samples import Samples
from adaptive_lip.surrogates.model import Training

from .problems import PROBLEMS, heat
from .sections import main


def timed(function, *args, **options):
    start = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start, result


def show(what, value, target="none"):
    print(f"  {what:44} {value:52} target: {target}", flush=True)


def runs(name, n, seed=0):
    problem = PROBLEMS[name]
    domain = al.Domain(problem.domain)
    X = domain.from_unit(np.random.default_rng(seed).random((n, domain.d)))
    return Samples.of(X, [problem.simulator(x) for x in X], domain)


def train(model, samples, tolerance):
    """The seconds that it takes, and the largest residual."""
    asked = Training(samples, tolerance=np.full(samples.y.shape[1], tolerance))
    seconds, _ = timed(model.train, asked)
    return seconds, np.abs(model.predict(samples.X) - samples.outputs).max()


def microseconds(model, samples, n=50_000):
    """For one point of `predict`, and for one box of `band`."""
    function, compute = model.function_, Compute(model.function_.device)
    u = np.random.default_rng(1).random((n, samples.domain.d))

    def band(centre):
        return function.band(Boxes(centre - 1e-3, centre + 1e-3)).high

    predict, _ = timed(model.predict, samples.domain.from_unit(u))
    bands, _ = timed(compute.map, band, u, function.footprint)
    return 1e6 * predict / n, 1e6 * bands / n


def models(quick):
    """Each model on `sine`, whose steepest slope is 1, and the GP on `water`."""
    sine = runs("sine", 1000 if quick else 6000)
    for model, tolerance in [
        (al.GaussianProcess(), 0.0015),
        (al.Polynomial(), 0.0015),
        (al.Sandwich(), 0.005),
        (al.Orthogonal(), 0.02),
    ]:
        seconds, residual = train(model, sine, tolerance)
        show(f"{model!r}: fit", f"{seconds:.2f} s, residual {residual:.2g}", f"≤ {tolerance}")
        show("  predict, band", "{:.2f} µs, {:.2f} µs".format(*microseconds(model, sine)))
        seconds, constant = timed(getattr, model, "lipschitz_")
        show("  lipschitz_", f"{constant:.3f} in {seconds:.2f} s", "≤ 1.2")
    water, model = runs("water", 3000), al.GaussianProcess()
    seconds, residual = train(model, water, 0.003)
    show("GP on water: fit", f"{seconds:.2f} s, residual {residual:.2g}", "≤ 0.003")
    show("  predict, band", "{:.2f} µs, {:.2f} µs".format(*microseconds(model, water)), "1 µs")


def peer(quick):
    """The GP beside scikit-learn's, each with its default effort."""
    samples, fresh = runs("sine", 500 if quick else 2000), runs("sine", 20_000, seed=1)
    for model in (al.GaussianProcess(), GaussianProcessRegressor(ConstantKernel() * RBF([1, 1]))):
        with warnings.catch_warnings(action="ignore"):  # the peer's optimiser warns as it stops
            fit, _ = timed(model.fit, samples.X, samples.outputs)
        predict, values = timed(model.predict, fresh.X)
        error = np.abs(values - fresh.outputs).max()
        figures = f"fit {fit:.2f} s, predict {1e6 * predict / len(fresh):.2f} µs, error {error:.1g}"
        show(f"{type(model).__name__}, n = {len(samples):,}", figures, "half the peer's times")


def large(quick):
    """The GP on many samples, many outputs and many queries."""
    n = 10_000 if quick else 100_000
    for name, size, tolerance in [("sine", n, 1e-4), ("holder", n, 0.3), ("heat", n // 20, 1e-4)]:
        samples, model = runs(name, size), al.GaussianProcess()
        seconds, residual = train(model, samples, tolerance)
        figures = f"{seconds:.2f} s, residual {residual:.2g}, {len(model.function_.z)} inducing"
        show(f"{name}, {size:,} x {samples.y.shape[1]:,} values", figures, f"≤ {tolerance}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        seconds, growth = fresh.submit(predict_many, 10 * n).result()
    figures = f"{seconds:.2f} s, peak memory up by {growth:.0f} MB"
    show(f"predicting {10 * n:,} points", figures, "under 2,000 MB")


def predict_many(n):
    X = np.random.default_rng(0).random((n, 3))
    model = al.GaussianProcess().fit(X[:2000], np.sin(4 * X[:2000].sum(1)))
    before = psutil.Process().memory_info().rss
    with ThreadPoolExecutor(1) as thread:
        job, peak = thread.submit(timed, model.predict, X), before
        while not wait([job], timeout=0.005).done:
            peak = max(peak, psutil.Process().memory_info().rss)
    return job.result()[0], (peak - before) / 1e6


def heat_network(quick):
    """One sandwich network of four wall temperatures and two coordinates."""
    walls = np.random.default_rng(0).random((200 if quick else 5000, 4))
    nodes = (np.indices((32, 32)).reshape(2, -1).T + 1) / 33
    X = np.hstack([np.repeat(walls, len(nodes), 0), np.tile(nodes, (len(walls), 1))])
    y = np.ravel([heat(x) for x in walls])
    seconds, model = timed(al.Sandwich().fit, X, y)
    error = np.abs(model.predict(X) - y).max()
    figures = f"{seconds:.1f} s, largest error {error:.3f}, constant {model.lipschitz_:.1f}"
    show(f"Sandwich on {len(X):,} rows", figures, "the talk's error, 0.1716")


if __name__ == "__main__":
    al.GaussianProcess().fit([0, 1, 2], [0, 1, 0])  # imports gpytorch, which no figure should hold
    main(__doc__, models, peer, large, heat_network)
