"""A plain fit of a nearly polynomial function, whose weights are huge and cancel."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import adaptive_lip as al
from adaptive_lip.band import Boxes


def smooth(X):
    return X[:, 0] * X[:, 1] + np.exp(X[:, 2] / 2) * X[:, 0]


@pytest.fixture(scope="module")
def model():
    X = np.random.default_rng(0).random((150, 4))
    return al.GaussianProcess().fit(X, smooth(X), domain=[(0, 1)] * 4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_is_as_near_as_an_exact_process(model):
    runs, X = np.random.default_rng(0).random((150, 4)), np.random.default_rng(1).random((5000, 4))
    kernel = ConstantKernel() * RBF(np.full(4, 0.5), (0.03, 1e3)) + WhiteKernel(1e-2, (1e-10, 1))
    peer = GaussianProcessRegressor(kernel, normalize_y=True).fit(runs, smooth(runs))
    ours, theirs = (abs(fit.predict(X) - smooth(X)).max() for fit in (model, peer))
    assert ours < 1.5 * theirs < 1e-3


def test_the_norm_is_above_the_exact_one_and_near_it(model):
    function = model.function_
    z, weights = function.z[: function.broad].tolist(), function.weights[: function.broad, 0]
    terms = [
        ([Decimal(x) for x in p], Decimal(w)) for p, w in zip(z, weights.tolist(), strict=True)
    ]
    with localcontext(prec=50):
        exact = sum(
            v * w * (-sum((a - b) ** 2 for a, b in zip(p, q, strict=True)) / 2).exp()
            for p, v in terms
            for q, w in terms
        ).sqrt()
    assert weights.abs().sum() > 1e6 and float(exact) <= float(function.norm)
    if np.finfo(np.longdouble).eps < 1e-18:
        assert float(function.norm) < 1.5 * float(exact)


@pytest.mark.parametrize("half", [1e-9, 1e-3, 0.1])
def test_its_bands_hold_it(model, half):
    rng = np.random.default_rng(2)
    centre = torch.tensor(rng.random((2000, 4)))
    step = torch.tensor(rng.uniform(-half, half, centre.shape))
    band = model.function_.band(Boxes(centre - half, centre + half))
    level = model.function_(centre + step) - (band.slope * step[:, None]).sum(-1)
    assert ((band.low <= level) & (level <= band.high)).all()
    assert (band.high - band.low).max() < 1e-3 + 30 * half**2


def test_a_search_ends_though_rounding_is_most_of_the_bound():
    X = np.linspace(0, 1, 400)[:, None]
    y = np.sin(6 * X[:, 0])
    fitted = al.GaussianProcess().fit(X, y)
    found = al.certify(fitted, X, y, [(0, 1)], al.Curvature(37), rtol=1e-4, max_cells=50_000)
    assert found.attained <= found.bound < 1e-4 and not any("budget" in n for n in found.notes)
