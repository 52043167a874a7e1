"""The Gaussian process and the polynomial, against plain references."""

import pickle
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.compute import MEMORY, Compute
from adaptive_lip.samples import Samples
from adaptive_lip.surrogates import enclosed
from adaptive_lip.surrogates.chebyshev import ChebyshevSum
from adaptive_lip.surrogates.gp import model as gp
from adaptive_lip.surrogates.gp.inducing import Hyperparameters, posterior_mean
from adaptive_lip.surrogates.gp.kernel_sum import KernelSum
from adaptive_lip.surrogates.gp.likelihood import most_likely
from adaptive_lip.surrogates.model import Training
from adaptive_lip.surrogates.targets import Targets
from adaptive_lip.testing import assert_encloses, assert_no_steeper

SMOOTH = [al.GaussianProcess, al.Polynomial]


def points(n, d=2, seed=0):
    return np.random.default_rng(seed).random((n, d))


def wave(X):
    return np.sin(6 * X[:, 0]) * np.sin(6 * X[:, 1])


def request(X, y, tolerance=None, noise=0.0):
    samples = Samples.of(X, y, al.Domain([(0, 1)] * X.shape[1]), noise)
    tolerance = None if tolerance is None else np.broadcast_to(tolerance, samples.y.shape[1:])
    return Training(samples, tolerance=tolerance)


def assert_holds_gradients(function, d, rng, reach=0.0):
    """Autograd's gradients lie in the enclosures, and under the formula for the constant."""
    centre = torch.tensor(rng.uniform(-reach, 1 + reach, (300, d)))
    half = torch.tensor(10 ** rng.uniform(-4, -0.5, (300, 1)) * rng.random((300, d)))
    middle, radius = function.gradient(Boxes(centre - half, centre + half))
    u = (centre + half * torch.tensor(rng.normal(0, 2, (300, d))).clamp(-1, 1)).requires_grad_()
    (gradient,) = torch.autograd.grad(function(u)[:, -1].sum(), u)
    assert ((gradient - middle[:, -1]).abs() <= radius[:, -1]).all()
    lengths = torch.tensor(rng.uniform(0.5, 2, d))
    hull = Boxes(*u.detach().aminmax(dim=0, keepdim=True))
    assert (gradient / lengths).norm(dim=1).max() <= function.ceiling(lengths, hull)[-1]


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([1, 150]))
def test_any_kernel_sum_is_enclosed(seed, d, m):
    rng = np.random.default_rng(seed)
    broad, local = rng.integers(1, 6), rng.integers(0, 6)
    scales = 10 ** rng.uniform(-1, 0.5, d)
    function = KernelSum(
        scales=scales,
        z=(rng.random((broad + local, d)) - 0.5) / scales,
        widths=np.append(np.ones(broad), 10 ** rng.uniform(-2, 0, local)),
        weights=rng.normal(size=(broad + local, m)),
        tilt=rng.normal(size=(d, m)),
        offset=rng.normal(size=m),
    )
    assert_encloses(function, d, rng=rng, reach=0.3)
    assert_holds_gradients(function, d, rng, reach=0.3)


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(0, 12), st.sampled_from([1, 150]))
def test_any_polynomial_is_enclosed(seed, d, degree, m):
    rng = np.random.default_rng(seed)
    powers = np.array([power for power in np.ndindex(*[degree + 1] * d) if sum(power) <= degree])
    coefficients = rng.normal(size=(len(powers), m))
    coefficients[rng.random(len(powers)) < rng.random()] = 0  # a lone term leaves the least slack
    function = ChebyshevSum(powers=powers, coefficients=coefficients, offset=np.zeros(m))
    u = rng.uniform(-0.1, 1.1, (20, d))
    terms = np.prod(
        [chebyshev.chebvander(2 * u[:, j] - 1, degree)[:, powers[:, j]] for j in range(d)], 0
    )
    np.testing.assert_allclose(function(torch.tensor(u)), terms @ coefficients, atol=1e-8)
    reach = rng.choice([0, 0.2])
    assert_encloses(function, d, rng=rng, reach=reach)
    assert_holds_gradients(function, d, rng, reach=reach)


def test_bands_hold_and_stay_narrow_when_weights_cancel():
    X = points(2000)
    function = al.GaussianProcess(max_inducing=300).train(request(X, wave(X), 1e-9)).function_
    assert function.weights.abs().sum() > 1e4
    assert_encloses(function, 2)
    centre = torch.tensor(points(500, seed=1))
    band = function.band(Boxes(centre, centre))
    # The same sum from differences, in extended precision.
    own = {name: array.astype(np.longdouble) for name, array in function.arrays().items()}
    v = (centre.numpy() - np.longdouble(0.5)) / own["scales"]
    kernels = np.exp(-((v[:, None] - own["z"]) ** 2).sum(-1) / (2 * own["widths"] ** 2))
    exact = own["offset"] + v @ own["tilt"] + kernels @ own["weights"]
    assert (band.low.numpy() <= exact).all() and (exact <= band.high.numpy()).all()
    assert (band.high - band.low).max() < 1e-5


@pytest.mark.parametrize("kind", SMOOTH)
def test_fit_bands_and_constant_are_tight(kind):
    X, fresh = points(1500), points(1000, seed=1)
    model = kind().train(request(X, wave(X), 1e-4))
    assert np.abs(model.predict(X) - wave(X)).max() <= 1e-4
    assert np.abs(model.predict(fresh) - wave(fresh)).max() <= 2e-3
    assert 5.99 <= model.lipschitz_ <= 6.15
    centre = torch.tensor(0.1 + 0.8 * fresh)
    band = model.function_.band(Boxes(centre - 1e-3, centre + 1e-3))
    assert (band.high - band.low).max() <= 1.3 * 72e-6  # what the Hessian alone can need


@pytest.mark.parametrize("work", [1, 1e6])
def test_a_spent_search_still_gives_a_constant_that_holds(monkeypatch, work):
    monkeypatch.setattr(enclosed, "WORK", work)
    X = points(300)
    function = al.GaussianProcess().fit(X, wave(X)).function_
    assert_no_steeper(function, [1.0, 1.0], Boxes.cube(2))


@pytest.mark.parametrize("kind", SMOOTH)
def test_the_constant_on_a_log_axis_is_tight_from_either_view(kind):
    X = np.geomspace(1, 100, 200)[:, None]
    model = kind().fit(X, 3 * X[:, 0], domain=[al.Log(1, 100)])
    assert 2.99 <= model.lipschitz_ <= 3.2
    linear = model.on(al.Domain([(1, 100)]), al.compute.Compute())
    assert 2.99 <= linear.lipschitz(torch.tensor([99.0]).double(), Boxes.cube(1)) <= 3.2


def test_with_every_sample_inducing_the_mean_is_the_exact_posterior():
    X, fresh = points(25), points(50, seed=1)
    targets, scales, noise = Targets(request(X, wave(X), 10.0), 0, 0), np.array([0.2, 0.3]), 1e-2
    function = posterior_mean(targets, Hyperparameters(scales, noise), 2000)
    kernel = RBF(scales) + ConstantKernel(1e4) * DotProduct(1.0)
    exact = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X - 0.5, wave(X))
    np.testing.assert_allclose(
        function(torch.tensor(fresh))[:, 0], exact.predict(fresh - 0.5), atol=1e-4
    )


def test_hyperparameters_of_a_sample_path_are_recovered():
    X, scales = points(300), np.array([0.1, 0.5])
    y = np.linalg.cholesky(RBF(scales)(X) + 1e-4 * np.eye(300)) @ np.random.default_rng(1).normal(
        size=(300, 1)
    )
    found = most_likely(torch.tensor(X), torch.tensor(y), None)
    np.testing.assert_allclose(found.scales, scales, rtol=0.2)
    assert 2e-5 < found.noise < 5e-4


def test_inducing_points_grow_only_as_the_tolerance_needs():
    X = points(2000)
    counts = [
        len(al.GaussianProcess().train(request(X, wave(X), t)).function_.z) for t in (0.3, 1e-5)
    ]
    assert counts[0] <= 72 < counts[1] <= 250
    assert (
        len(al.GaussianProcess(max_inducing=20).train(request(X, wave(X), 1e-5)).function_.z) <= 20
    )


def test_a_kink_gets_local_kernels():
    X = points(2000)
    y = np.abs(X[:, 0] - 0.3 * X[:, 1] - 0.3)
    model = al.GaussianProcess().train(request(X, y, 4e-3))
    assert np.abs(model.predict(X) - y).max() <= 4e-3
    assert model.function_.broad < len(model.function_.z)
    assert_encloses(model.function_, 2)


def test_fast_variation_is_not_taken_for_noise():
    X = points(2500)
    y = np.sin(30 * X[:, 0]) * np.cos(23 * X[:, 1])
    assert np.abs(al.GaussianProcess().train(request(X, y, 0.02)).predict(X) - y).max() <= 0.02


@pytest.mark.parametrize("kind", SMOOTH)
def test_noise_is_smoothed(kind):
    X, fresh = points(2000), points(500, seed=1)
    model = kind().fit(X, wave(X) + np.random.default_rng(2).normal(0, 0.1, 2000))
    assert np.std(model.predict(fresh) - wave(fresh)) < 0.03


@pytest.mark.parametrize("kind", SMOOTH)
def test_each_output_meets_its_own_tolerance(kind):
    X, tolerance = points(800), np.array([1e-12, 1e2, 1e-9])
    y = np.column_stack([1e-8 * wave(X), 1e7 + 1e4 * X[:, 0] ** 2, np.full(800, 5.0)])
    assert (np.abs(kind().train(request(X, y, tolerance)).predict(X) - y).max(0) <= tolerance).all()


def test_rows_outside_the_working_subset_are_fitted_too(monkeypatch):
    monkeypatch.setattr(gp, "_WORKING", 400)
    X = points(20_000)
    model = al.GaussianProcess().train(request(X, wave(X), 1e-4))
    assert np.abs(model.predict(X) - wave(X)).max() <= 1e-4


def test_a_million_predictions_are_chunked():
    X = points(200, 3)
    model, rows = al.GaussianProcess(max_inducing=40).fit(X, wave(X)), []
    model.function_.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    assert model.predict(points(100**3, 3)).shape == (100**3,)
    assert 8 * max(rows) * len(model.function_.z) < MEMORY / 100


def test_finished_chunks_are_not_kept():
    X, made = points(100, 3), []

    def double(u):
        assert not any(chunk() is not None for chunk in made[:-1])
        made.append(weakref.ref(chunk := 2 * u.numpy()))
        return torch.from_numpy(chunk)

    assert np.array_equal(Compute(memory=1000).map(double, X, 3), 2 * X)
    assert len(made) == 10


def test_a_warm_refit_survives_pickling():
    X = points(600)
    model = pickle.loads(pickle.dumps(al.GaussianProcess().train(request(X[:400], wave(X[:400])))))
    scales = model.function_.scales
    model.train(Training(request(X, wave(X)).samples, warm=True))
    assert torch.equal(model.function_.scales, scales)


def test_the_polynomial_finds_the_true_degree():
    X = points(200, 3)
    y = X[:, 0] ** 2 * X[:, 1] ** 3 - X[:, 2]
    assert al.Polynomial().fit(X, y).function_.degree == 5
    assert al.Polynomial(degree=2).fit(X, y).function_.degree == 2


def test_a_polynomial_on_a_lattice_stays_tame_between_the_nodes():
    X = np.array(list(np.ndindex(3, 20))) / [2, 19]
    fresh = points(200)
    model = al.Polynomial().fit(X, X[:, 0] + np.sin(3 * X[:, 1]))
    assert np.abs(model.predict(fresh) - fresh[:, 0] - np.sin(3 * fresh[:, 1])).max() < 0.01


@pytest.mark.parametrize(
    ("model", "word"),
    [
        (al.Polynomial(degree=-1), "degree"),
        (al.Polynomial(degree=40), "terms"),
        (al.GaussianProcess(max_inducing=0), "max_inducing"),
    ],
)
def test_bad_options_are_named(model, word):
    with pytest.raises(al.InputError, match=word):
        model.fit(points(99, 3), np.arange(99))


def test_scikit_learn_can_search_over_a_pipeline():
    X = points(90)
    pipeline = make_pipeline(StandardScaler(), al.Polynomial())
    search = GridSearchCV(pipeline, {"polynomial__degree": [1, 3]}, cv=3).fit(X, X[:, 0] ** 3)
    assert search.best_params_ == {"polynomial__degree": 3}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_in_many_inputs_the_process_is_as_near_as_an_exact_one():
    X, fresh = points(450, 9), points(2000, 9, seed=1)
    y, truth = (1 / (1 + x @ np.linspace(0.1, 0.6, 9)) ** 3 for x in (X, fresh))
    exact = GaussianProcessRegressor(ConstantKernel() * RBF(np.ones(9)), alpha=1e-6)
    ours, theirs = (
        np.abs(model.fit(X, y).predict(fresh) - truth).max()
        for model in (al.GaussianProcess(), exact)
    )
    assert ours < 1.2 * theirs
