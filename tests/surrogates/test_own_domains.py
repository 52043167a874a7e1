"""Models on domains with a region, or with choices of text."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import adaptive_lip as al

CORNERS = {"corner": al.Choice(["slow", "fast", "typical"]), "x": (0, 1)}
GAIN = {"slow": 0.2, "fast": 0.9, "typical": 0.5}


def delay(x):
    return GAIN[x[0]] * x[1]


def own_model():
    return al.Wrapped(lambda X: [delay(x) + 0.01 for x in X], 0.9)


def test_a_model_keeps_the_box_and_not_the_users_code():
    domain = al.Domain([(0, 1), (0, 1)], where=lambda X: X.sum(1) < 1.5)
    X = np.random.default_rng(0).random((30, 2))
    model = al.Polynomial().fit(X, X.sum(1), domain=domain)
    assert pickle.loads(pickle.dumps(model)).domain_ == domain.box


def test_a_wrapped_model_is_given_the_texts_in_certify():
    X = [[corner, x] for corner in GAIN for x in np.linspace(0, 1, 21)]
    y = [delay(x) for x in X]
    found = al.certify(
        own_model(), X, y, CORNERS, al.Lipschitz(1), held_out=([["fast", 0.33]], [0.297])
    )
    assert 0.01 <= found.bound < 0.05


@pytest.mark.parametrize("kind", ["bare", "guarded", "regressor"])
def test_a_model_of_ones_own_runs_in_a_loop_and_loads_again(kind, tmp_path):
    made = {"bare": own_model, "guarded": lambda: al.Guarded(own_model())}
    model = made.get(kind, lambda: al.Guarded(LinearRegression()))()
    options = {"target": 0.1, "surrogate": model, "store": tmp_path / "runs.db", "rng": 0}
    result = al.Loop(delay, CORNERS, al.Lipschitz(1), **options).run()
    own = result.surrogate if kind == "regressor" else own_model()
    for found in (result, al.load(tmp_path / "runs.db", surrogate=own)):
        assert found.stop == "target"
        assert found.predict([["fast", 0.5]]) == pytest.approx(0.45, abs=0.011)
