"""A model never takes named inputs by position."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import adaptive_lip as al

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

BOX, K = {"a": (0, 1), "b": (0, 1)}, al.Lipschitz(4)
TABLE = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "b"])


def plane(X):
    return X @ [1.0, 3.0]


Y = plane(TABLE.to_numpy())


def fitted(model, X, domain):
    return lambda: model.fit(X, Y, domain=domain, assume=K)


def stored(make):
    return lambda: type(model := make()).restore(model.state())


def from_a_loop():
    loop = al.Loop(None, BOX, K, target=9, surrogate=al.Wrapped(plane, 4))
    loop.tell(TABLE, Y)
    return loop.result().surrogate


MODELS = {
    "named domain": fitted(al.Polynomial(), TABLE.to_numpy(), BOX),
    "no domain": fitted(al.Polynomial(), TABLE, None),
    "listed domain": fitted(al.Polynomial(), TABLE, [(0, 1)] * 2),
    "stored": stored(fitted(al.Polynomial(), TABLE, [(0, 1)] * 2)),
    "guarded": stored(fitted(al.Guarded("polynomial"), TABLE, [(0, 1)] * 2)),
    "wrapped, named": lambda: al.Wrapped(plane, 4, inputs=["a", "b"]),
    "wrapped, fitted": fitted(al.Wrapped(plane, 4), TABLE, None),
    "wrapped scikit-learn": lambda: al.Wrapped(LinearRegression().fit(TABLE, Y).predict, 4),
    "wrapped in a loop": from_a_loop,
}


@pytest.mark.parametrize("name", MODELS)
def test_names_in_another_order_are_matched_or_refused(name):
    model, swapped = MODELS[name](), TABLE[["b", "a"]]
    for X in swapped, dict(swapped.items()), TABLE.to_numpy():
        assert_allclose(model.predict(X), Y, atol=1e-6)
    assert_allclose(model.predict(swapped.iloc[3]), Y[3], atol=1e-6)
    with pytest.raises(al.InputError, match="no column 'b'"):
        model.predict(TABLE.rename(columns={"b": "c"}))
    for names in "ba", "BA", "bc":
        with pytest.raises(al.InputError, match="in the order"):
            al.certify(model, swapped.to_numpy(), Y, dict.fromkeys(names, (0, 1)), K)
    assert al.certify(model, swapped, Y, BOX, K, rtol=0.5).bound < 9


def test_a_model_whose_inputs_have_no_names_refuses_named_columns():
    model = al.Wrapped(plane, 4)
    with pytest.raises(al.InputError, match="inputs="):
        model.predict(TABLE)
    assert_allclose(model.predict(pd.DataFrame(TABLE.to_numpy())), Y)
    al.Guarded(model).fit(TABLE, Y, domain=BOX, assume=K)
    assert model.inputs == ()


def test_names_that_differ_only_in_case_are_two_names():
    box = {"t": (0, 1), "T": (0, 1)}
    model = al.Polynomial().fit(TABLE.to_numpy(), Y, domain=box)
    assert al.certify(model, TABLE.to_numpy(), Y, box, K, rtol=0.5).bound < 9
    with pytest.raises(al.InputError, match="in the order"):
        al.certify(model, TABLE.to_numpy(), Y, dict(reversed(box.items())), K)


def test_a_loop_refuses_another_order_before_any_call():
    model = al.Wrapped(plane, 4, inputs=["b", "a"])
    for surrogate in model, al.Guarded(model):
        with pytest.raises(al.InputError, match="in the order"):
            al.Loop(None, BOX, K, target=1, surrogate=surrogate)
