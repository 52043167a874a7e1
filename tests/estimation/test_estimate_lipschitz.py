import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import adaptive_lip as al

ZERO = al.Wrapped(lambda X: 0 * X[:, 0], 0)


@given(
    n=st.integers(2, 80),
    d=st.integers(1, 4),
    k=st.integers(1, 12),
    norm=st.sampled_from([1, 2, np.inf]),
    noise=st.sampled_from([0, 0.01]),
)
def test_the_estimate_is_the_least_that_the_samples_allow(n, d, k, norm, noise):
    rng = np.random.default_rng(n)
    X, scale = rng.random((n, d)), rng.uniform(0.5, 2, d)
    y = np.sin(3 * X.sum(1))
    found = al.estimate_lipschitz(X, y, k=k, norm=norm, scale=scale, noise=noise)
    gaps = cdist(X / scale, X / scale, "minkowski", p=norm) + np.eye(n)
    assert ((abs(y - y[:, None]) - 2 * noise).clip(0) / gaps).max() == pytest.approx(found.K)
    assert al.certify(ZERO, X, y, [(0, 1)] * d, found, noise=noise, rtol=1).kind == "estimated"


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi"])
@pytest.mark.parametrize("options", [{}, {"local": True}, {"method": "gp"}])
def test_a_certificate_on_any_estimate_is_estimated(options, method):
    X = np.random.default_rng(0).random((60, 2))
    y = np.sin(3 * X.sum(1))
    found = al.estimate_lipschitz(X, y, **options)
    assert isinstance(found, al.Lipschitz) and found.estimated
    certificate = al.certify(ZERO, X, y, [(0, 1)] * 2, found, method=method)
    assert certificate.kind == "estimated" and "estimated=True" in repr(certificate)


@pytest.mark.parametrize("method", ["neighbors", "gp"])
def test_each_output_has_its_own_constant(method):
    X = np.random.default_rng(0).random((200, 2))
    y = np.sin(3 * X[:, :1]) * [1, 1000, 0]
    first, second, third = al.estimate_lipschitz(X, y, method=method).per_output
    assert second == pytest.approx(1000 * first, rel=1e-3) and third == 0
    assert 2.9 < first <= 3 if method == "neighbors" else first > 3


def test_a_local_estimate_follows_the_slope_and_tightens_the_bound():
    X = np.random.default_rng(0).random((1500, 2))
    y, model = X[:, 0] ** 4, al.Wrapped(lambda X: X[:, 0] ** 4, 4)
    local = al.estimate_lipschitz(X, y, local=True)
    flat, steep = local.K(np.array([[0, 0], [0.9, 0]]), np.array([[0.2, 1], [1, 1]]))
    assert flat < 0.3 and 3.7 < steep <= 4
    part = [(0, 0.5), (0, 1)]
    by_place, overall = (al.certify(model, X, y, part, K) for K in (local, al.Lipschitz(steep)))
    assert by_place.bound < 0.5 * overall.bound


def test_the_gp_constant_grows_with_confidence_and_follows_units():
    X = np.random.default_rng(0).random((50, 2))
    y = np.sin(3 * X.sum(1))
    low, high = (al.estimate_lipschitz(X, y, method="gp", confidence=c).K for c in (0.5, 0.999))
    assert 3 * np.sqrt(2) < low < high
    stretched = al.estimate_lipschitz(100 * X, y, method="gp", confidence=0.5, margin=2).K
    assert stretched == pytest.approx(2 * low / 100, rel=1e-3)


def test_log_axes_and_repeated_points():
    X = np.repeat([1.0, 100.0], 20)
    assert pytest.approx(3) == al.estimate_lipschitz(X, np.log10(X) * 3, domain=[al.Log(1, 100)]).K


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        ([0.5, 0.5, 1], [1, 2, 3], {}, "Give noise"),
        ([0.5], [1], {"domain": [(0, 1)]}, "two different points"),
        ([0, 1], [0, 1], {"k": 0}, "k must be"),
        ([0, 1], [0, 1], {"margin": 0.5}, "margin"),
        ([0, 1], [0, 1], {"confidence": 0.9}, "confidence of 'gp'"),
        ([0, 1], [0, 1], {"method": "gp", "local": True}, "options of method='neighbors'"),
        ([0, 1], [0, 1], {"method": "gp", "confidence": 1}, "between 0 and 1"),
        ([0, 1], [0, 1], {"method": "neighbours"}, "Did you mean 'neighbors'"),
    ],
)
def test_bad_input(X, y, options, message):
    with pytest.raises(al.InputError, match=message):
        al.estimate_lipschitz(X, y, **options)
