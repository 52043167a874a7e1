"""The Lipschitz networks: their constants, their bands, and training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.surrogates import enclosed
from adaptive_lip.surrogates.networks import training as network
from adaptive_lip.surrogates.networks.orthogonal import OrthogonalLayers
from adaptive_lip.surrogates.networks.sandwich import SandwichLayers
from adaptive_lip.testing import assert_encloses

from .test_smooth_surrogates import assert_holds_gradients, points, request, wave

VARIANTS = [
    al.Sandwich(width=8, depth=2, steps=400),
    al.Sandwich(width=8, depth=1, steps=400, activation="relu"),
    al.Orthogonal(width=8, depth=2, steps=400),
    al.Orthogonal(width=7, depth=2, steps=400, normalization="spectral"),
]


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(enclosed, "WORK", 3e7)


def random_arrays(rng, d, m, depth, width=5):
    return {
        "gain": rng.uniform(0.5, 8, d),
        "bias": rng.normal(size=(depth, width)),
        "last": rng.normal(size=(width, m)),
        "offset": rng.normal(size=m),
    }


networks = (st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([1, 20]), st.integers(1, 4))


@given(*networks, st.booleans())
def test_a_sandwich_is_enclosed_whatever_its_weights(seed, d, m, depth, relu):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(0, 0.4, (2, depth, 5, 5))
    own = random_arrays(rng, d, m, depth)
    psi = np.exp(rng.normal(size=(depth, 5)))
    function = SandwichLayers(A=A, B=B, psi=psi, leak=np.zeros(5 * relu), **own)

    u = rng.random((9, d))
    h = np.pad((u - 0.5) * own["gain"], [(0, 0), (0, 5 - d)])
    for i in range(depth):
        z = 2**0.5 * h @ B[i].T / psi[i] + own["bias"][i]
        h = 2**0.5 * (psi[i] * (np.maximum(z, 0) if relu else np.tanh(z))) @ A[i]
    np.testing.assert_allclose(
        function(torch.tensor(u)), h @ own["last"] + own["offset"], atol=1e-9
    )
    assert_encloses(function, d, rng=rng, reach=0.3)
    assert_holds_gradients(function, d, rng)


@given(*networks)
def test_an_orthogonal_network_is_enclosed_whatever_its_weights(seed, d, m, depth):
    rng = np.random.default_rng(seed)
    W, leak = rng.normal(0, 0.5, (depth, 5, 5)), np.array([-1.0, 1, -1, 1, -1])
    function = OrthogonalLayers(W=W, leak=leak, **random_arrays(rng, d, m, depth))
    assert_encloses(function, d, rng=rng, reach=0.3)
    assert_holds_gradients(function, d, rng)


@pytest.mark.parametrize("leak", [-0.5, 2.0])
def test_an_activation_that_voids_the_constant_is_refused(leak):
    own, A = random_arrays(np.random.default_rng(0), 1, 1, 1), np.ones((1, 5, 5))
    with pytest.raises(al.InputError, match="leak"):
        SandwichLayers(A=A, B=A, psi=np.ones((1, 5)), leak=np.full(5, leak), **own)


@pytest.mark.parametrize("model", VARIANTS, ids=repr)
def test_a_fixed_constant_is_kept_even_when_the_samples_want_more(model):
    domain = al.Domain([(0, 10), (0, 2)])
    X = domain.from_unit(points(100))
    y = np.column_stack([5 * X[:, 0], 0.5 * X[:, 1]])
    fitted = type(model)(**model.get_params() | {"lipschitz": [2.0, 3.0]}).fit(X, y, domain=domain)
    assert (fitted.lipschitz_ <= [2.0, 3.0]).all()
    assert fitted.lipschitz_[0] > 1.5
    assert float(fitted.function_.stretch) == pytest.approx(1, abs=1e-12)


def test_a_fixed_constant_serves_inputs_of_very_different_lengths():
    domain = al.Domain([(280, 360), (1e5, 2e7)])
    X = domain.from_unit(points(200))
    y = 4e-7 * X[:, 1] - 0.003 * (X[:, 0] - 270) ** 2
    model = al.Sandwich(lipschitz=1.0, width=8, depth=2, steps=1600).fit(X, y, domain=domain)
    assert np.abs(model.predict(X) - y).max() < 0.02 * np.ptp(y)


def test_training_reaches_a_tolerance_and_a_warm_start_keeps_it():
    X = points(1000)
    asked = request(X, wave(X), 0.03)
    model = al.Sandwich(width=16).train(asked)
    before = model.predict(X)
    assert np.abs(before - wave(X)).max() <= 0.03
    assert model.function_.ceiling(torch.ones(2), Boxes.cube(2)) < 3 * 6
    np.testing.assert_array_equal(model.train(replace(asked, warm=True)).predict(X), before)

    centre = torch.tensor(X)
    bands = [model.function_.band(Boxes(centre - half, centre + half)) for half in (2e-3, 2e-4)]
    wide, narrow = ((band.high - band.low).max() for band in bands)
    assert wide < 2e-3 and narrow < wide / 80


def test_rows_outside_the_pool_are_fitted_too(monkeypatch):
    monkeypatch.setattr(network, "_POOL", 2000)
    monkeypatch.setattr(network, "_CHECKED", 5000)
    X = points(20_000)
    y = np.exp(2 * X[:, 0] * X[:, 1])
    model = al.Sandwich(width=8, depth=2).train(request(X, y, 0.05))
    assert np.abs(model.predict(X) - y).max() <= 0.05


def test_more_inputs_than_neurons_and_training_without_gradients_enabled():
    X = points(80, 5)
    with torch.no_grad():
        assert al.Orthogonal(width=2, depth=1, steps=400).fit(X, X.sum(1)).score(X, X.sum(1)) > 0.9


@pytest.mark.parametrize(
    "model",
    [
        al.Sandwich(activation="gelu"),
        al.Sandwich(lipschitz=0),
        al.Sandwich(lipschitz=[1, 2]),
        al.Sandwich(width=1),
        al.Orthogonal(depth=0),
        al.Orthogonal(steps=0.5),
        al.Orthogonal(normalization="none"),
    ],
    ids=repr,
)
def test_bad_options_are_named(model):
    option = repr(model).split("(")[1].split("=")[0]
    with pytest.raises(al.InputError, match=option):
        model.fit(points(9), np.arange(9))


def test_a_sandwich_generalises_in_many_inputs():
    X, fresh = points(1500, 8), points(2000, 8, seed=1)
    rates = np.linspace(1.2, 0.2, 8)
    model = al.Sandwich(steps=4000).fit(X, np.sin(X @ rates))
    assert np.abs(model.predict(fresh) - np.sin(fresh @ rates)).max() < 0.06
