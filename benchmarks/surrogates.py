"""How fast the surrogates fit, predict and bound themselves.

python -m benchmarks.surrogates [section ...] [--quick]

The sections are models, peer, processes, networks, optimisers, large and heat_network.
"""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from functools import partial
from itertools import chain
from unittest.mock import patch

import numpy as np
import psutil
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.samples import Samples
from adaptive_lip.surrogates.model import Training
from adaptive_lip.surrogates.networks import training

from . import held_out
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


def friedman(a, b, c, d, e, *inert):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def hartmann(*x):
    rates = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    squares = (np.column_stack(x)[:, None] - centres) ** 2
    return -np.exp(-(squares * rates).sum(-1)) @ [1, 1.2, 3, 3.2]


# The first two helped to choose both models' defaults, and the next five the Gaussian process's.
FUNCTIONS = [
    (friedman, 10),
    (hartmann, 6),
    (held_out.six_hump_camel, 2),
    (held_out.short_column, 3),
    (held_out.colville, 4),
    (held_out.dixon_price, 5),
    (held_out.loeppky, 10),
    (held_out.sobol_g, 2),
    (held_out.genz_oscillatory, 7),
    (held_out.bratley, 8),
]


class MLP:
    """Three layers of 32, as `Sandwich` has, trained by Adam for twice its steps on the cube."""

    def __init__(self, activation):
        self.activation = activation

    def fit(self, X, y, steps=4000):
        torch.manual_seed(0)
        layers = [(torch.nn.Linear(n, 32), self.activation()) for n in (X.shape[1], 32, 32)]
        self.net = torch.nn.Sequential(*chain(*layers), torch.nn.Linear(32, 1))
        self.mean, self.deviation = y.mean(), y.std()
        u, y = self.standard(X), torch.tensor((y - self.mean) / self.deviation).float()
        adam = torch.optim.Adam(self.net.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 0.02, total_steps=steps)
        for rows in torch.randint(len(u), (steps, 512)):
            adam.zero_grad()
            (self.net(u[rows])[:, 0] - y[rows]).square().mean().backward()
            adam.step()
            schedule.step()
        return self

    def standard(self, X):
        return torch.tensor((X - 0.5) * 12**0.5).float()

    def predict(self, X):
        return self.net(self.standard(X)).detach().numpy()[:, 0] * self.deviation + self.mean


def largest_error(model, function, d, n):
    """In percent of the spread, on 10,000 fresh points; and the seconds that the fit took."""
    X, fresh = np.split(np.random.default_rng(1).random((14_000, d)), [4000])
    y, truth, start = function(X[:n]), function(fresh), time.process_time()
    with warnings.catch_warnings(action="ignore"):  # the peer's optimiser warns
        model.fit(X[:n], y)
    seconds = time.process_time() - start
    return 100 * np.abs(model.predict(fresh) - truth).max() / np.ptp(truth), seconds


def compare(name, function, d, n, **models):
    """Prints each model's error, and returns the first one's as a multiple of the best other's."""
    found = {label: largest_error(model, function, d, n) for label, model in models.items()}
    figures = [f"{label} {error:.2g}% in {s:.1f} s" for label, (error, s) in found.items()]
    show(f"{name}, d = {d}, {n:,} runs", ", ".join(figures), "the first is least")
    errors = [error for error, _ in found.values()]
    return errors[0] / min(errors[1:])


def of_points(function):
    return lambda X: function(*X.T)


def exact_process(d):
    # From its default scale of 1, and with no noise term, the peer often takes all for noise.
    rbf = RBF(np.full(d, d**0.5 / 4), (0.03, 1e3))
    kernel = ConstantKernel() * rbf + WhiteKernel(1e-2, (1e-10, 1))
    return GaussianProcessRegressor(kernel, normalize_y=True)


def processes(quick):
    """The largest error of `GaussianProcess` and of scikit-learn's, on the same runs."""

    def ratio(name, function, d, n):
        pair = {"ours": al.GaussianProcess(), "scikit-learn": exact_process(d)}
        return compare(name, function, d, n // 5 if quick else n, **pair)

    # The last two are polynomials, on which the peer is nearer by weights that no band could bear.
    for function, d in [*FUNCTIONS, (held_out.beale, 2), (held_out.styblinski_tang, 3)]:
        ratio(function.__name__, of_points(function), d, 1000)
    ratios = [
        ratio(family.__name__, held_out.drawn(family, d, 0)[0], d, 400)
        for family, sizes in held_out.FAMILIES.items()
        for d in sizes
        if d <= 10
    ]
    figures = f"median {np.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    show(f"ours/theirs, on {len(ratios)} that tuned nothing", figures, "1")


def networks(quick):
    """The largest error of `Sandwich` and of plain networks of its size, on the same runs."""
    for function, d in FUNCTIONS:
        trio = {"Sandwich": al.Sandwich(), "tanh": MLP(torch.nn.Tanh), "GELU": MLP(torch.nn.GELU)}
        compare(function.__name__, of_points(function), d, 800 if quick else 4000, **trio)


class Plain:
    """One of torch's optimisers in SOAP's place. Muon leaves what is not a matrix to Adam."""

    def __init__(self, name, weights):
        self.weights, self.views = weights, matrices(weight.detach() for weight in weights)
        square = [view for view in self.views if name == "Muon" and min(view.shape) > 2]
        rest = [view for view in self.views if not any(view is other for other in square)]
        kind = torch.optim.AdamW if name == "AdamW" else torch.optim.Adam
        self.optimisers = [kind(rest, betas=(0.9, 0.99), fused=True)]
        if square:
            self.optimisers.append(torch.optim.Muon(square, weight_decay=0))

    def step(self, gradients, rate):
        for view, gradient in zip(self.views, matrices(gradients), strict=True):
            view.grad = gradient.contiguous()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()


def matrices(tensors):
    return [matrix for tensor in tensors for matrix in (tensor if tensor.dim() == 3 else [tensor])]


DESCEND = training._Trainer.descend


def polish(trainer, weights, optimiser, steps, rate):
    """A round of training whose second half is L-BFGS on all the rows."""
    DESCEND(trainer, weights, optimiser, steps // 2, rate)
    options = {"history_size": 20, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    search = torch.optim.LBFGS(optimiser.weights, max_iter=steps // 5, tolerance_grad=0, **options)

    def loss():
        search.zero_grad()
        value = trainer._residual(trainer._arrays(weights), slice(None)).square().mean().log()
        value.backward()
        return value

    search.step(loss)


def optimisers(quick):
    """A `Sandwich` trained by SOAP, and by torch's own optimisers for the same time."""

    def fit(samples, steps):
        start = time.process_time()
        model = al.Sandwich(steps=steps).fit(samples.X, samples.outputs, domain=samples.domain)
        residual = np.abs(model.predict(samples.X) - samples.outputs).max() / np.ptp(samples.y)
        return time.process_time() - start, residual

    figures = "{:.1f} s, largest residual {:.3%} of the spread".format
    for name in ["sine"] if quick else ["sine", "holder", "water"]:
        samples = runs(name, 1000)
        seconds, residual = fit(samples, 2000 if quick else 8000)
        show(f"{name}: SOAP", figures(seconds, residual), "the least")
        for rival in "Adam", "AdamW", "Muon", "Adam, then L-BFGS":
            with (
                patch.object(training, "Soap", partial(Plain, rival)),
                patch.object(training._Trainer, "descend", polish if "," in rival else DESCEND),
            ):
                steps = int(800 * seconds / min(fit(samples, 800)[0] for _ in range(2)))
                show(f"  {rival}", figures(*fit(samples, steps)))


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
    main(__doc__, models, peer, processes, networks, optimisers, large, heat_network)
