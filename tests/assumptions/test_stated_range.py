"""Predictions keep a stated Range, wherever they are made, and the bound is about them."""

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adaptive_lip as al
from adaptive_lip import testing
from adaptive_lip.compute import Compute

pytestmark = pytest.mark.filterwarnings("ignore:The (guard is|certified|estimated)")

BOX, DENSE = [(0, 1)], np.linspace(0, 1, 4001)[:, None]
STATED = {
    "lipschitz": [al.Lipschitz(1), al.Range(0, np.inf)],
    "curvature": [al.Curvature(2), al.Range(low=0), al.Range(high=0.17)],
    "estimate": al.Range(0, np.inf),
}
SMALL = {"width": 8, "depth": 2, "steps": 120}
TRAINED = [al.GaussianProcess(), al.Polynomial(), al.Sandwich(**SMALL), al.Orthogonal(**SMALL)]
CASES = [
    *(("lipschitz", model) for model in ["auto", "interpolant", *TRAINED]),
    *(("curvature", model) for model in ["auto", "gp"]),
    *(("estimate", model) for model in ["auto", "polynomial"]),
]


def hinge(X):
    return np.maximum(0, X[..., 0] - 0.6) ** 2


@pytest.mark.parametrize(("stated", "surrogate"), CASES, ids=str)
def test_every_way_to_predict_keeps_the_range(stated, surrogate, tmp_path):
    store, X = tmp_path / "runs.db", np.linspace(0, 1, 23)[:, None]
    loop = al.Loop(None, BOX, STATED[stated], target=0.1, surrogate=surrogate, store=store, rng=0)
    loop.tell(X, hinge(X))
    result = loop.result()
    values = result.predict(DENSE)
    assert values.min() >= 0
    assert np.abs(values - hinge(DENSE)).max() <= result.certificate.bound
    assert_array_equal(al.load(store).predict(DENSE), values)
    assert al.verify(store)
    assert result.hybrid(hinge, 0.5 * result.certificate.bound)(DENSE[::400]).min() >= 0

    for guard in [True] if surrogate == "interpolant" else [True, False]:
        module = result.export(tmp_path / "model.onnx", guard=guard)
        (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": DENSE})
        for found in exported, module(torch.tensor(DENSE)).numpy():
            assert found.min() >= 0 and np.abs(found - hinge(DENSE)).max() <= module.bound


@pytest.mark.parametrize("model", TRAINED, ids=repr)
def test_bands_and_constants_are_of_the_clamped_function(model):
    X, domain = np.random.default_rng(0).random((60, 2)), al.Domain([(0, 1), (0, 1)])
    y = np.sin(4 * X + X[:, ::-1]) + [0, 1e6]
    low, high = [-0.3, -np.inf], [0.5, 1e6 + 0.2]
    model.fit(X, y, domain=domain, assume=al.Range(low, high))
    free = type(model).restore(model.state() | {"limits": None})
    assert_array_equal(model.predict(X), free.predict(X).clip(low, high))
    for seen in domain, al.Domain([al.Log(0.1, 1), (0, 0.5)]):
        function, u = model.on(seen, Compute()), X
        assert_allclose(Compute().map(function, u, 1), model.predict(seen.from_unit(u)), atol=1e-7)
        testing.assert_encloses(function, 2)


@pytest.mark.parametrize("model", [al.GaussianProcess(), al.Guarded()], ids=repr)
def test_a_model_stored_without_limits_predicts_as_it_was_certified(model):
    X = np.linspace(0, 1, 12)[:, None]
    state = model.fit(X, hinge(X), domain=BOX, assume=STATED["lipschitz"]).state()
    for part in state, state.get("bare"):
        for added in ("limits", "columns") if part else ():
            del part[added]
    old = type(model).restore(state)
    assert old.predict(DENSE).min() < 0 <= model.predict(DENSE).min()
    assert_array_equal(type(model).restore(old.state()).predict(DENSE), old.predict(DENSE))
