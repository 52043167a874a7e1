"""The contract suite on every surrogate, and that the suite itself can fail."""

import pickle
import subprocess
import sys
from functools import partial, partialmethod

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import adaptive_lip as al
from adaptive_lip import testing
from adaptive_lip.band import Band
from adaptive_lip.surrogates import enclosed
from adaptive_lip.surrogates import guard as guarded
from adaptive_lip.surrogates.base import Surrogate
from adaptive_lip.surrogates.frozen import Frozen


class PlaneFunction(Frozen):
    def forward(self, u):
        return u @ self.slopes + self.level

    def lipschitz(self, lengths, box):
        return (self.slopes.T / lengths).norm(dim=1) * (1 + 1e-9)


class Plane(Surrogate):
    """The least that a plug-in writes."""

    frozen = PlaneFunction

    def _train(self, training):
        u, y = torch.tensor(training.samples.u), torch.tensor(training.samples.y)
        slopes = torch.linalg.pinv(u - u.mean(0)) @ (y - y.mean(0))
        return self.frozen(slopes=slopes, level=y.mean(0) - u.mean(0) @ slopes)


MODELS = {
    "gp": al.GaussianProcess(),
    "polynomial": al.Polynomial(),
    "sandwich": al.Sandwich(width=8, depth=2, steps=160),
    "orthogonal": al.Orthogonal(width=8, depth=2, steps=160),
    "interpolant": al.Interpolant(),
    "guarded": al.Guarded(al.Polynomial()),
    "plug-in": Plane(),
}


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(enclosed, "WORK", 1e7)


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize("name", MODELS)
def test_contract(name, check):
    check(MODELS[name])
    assert not hasattr(MODELS[name], "function_")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        *(MODELS[name] for name in ("gp", "polynomial", "interpolant", "guarded")),
        al.Orthogonal(width=8, depth=1, steps=100),
        al.Sandwich(width=8, depth=1, steps=160),
        al.Patchwork(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_finds_only_the_declared_exceptions(model, monkeypatch):
    # The checks pass no assumption, which a guard needs, and their ten inputs are slow to refine.
    fit = partialmethod(guarded.GuardedSurrogate.fit, assume=al.Lipschitz(1e4))
    monkeypatch.setattr(guarded.GuardedSurrogate, "fit", fit)
    monkeypatch.setattr(guarded, "Refinement", partial(guarded.Refinement, max_cells=64))
    found = check_estimator(model, expected_failed_checks=testing.SKLEARN_EXCEPTIONS)
    failed = {check["check_name"] for check in found if check["status"] == "xfail"}
    assert failed == set(testing.SKLEARN_EXCEPTIONS)


TRAINED = ["gp", "polynomial", "sandwich", "orthogonal"]


@pytest.mark.parametrize("name", TRAINED)
def test_a_constant_output_is_exact_and_an_absurd_one_is_refused(name):
    X = np.linspace(0, 1, 20)
    model = clone(MODELS[name]).fit(X, np.column_stack([X, 0 * X + 1e-9, 1e-200 * X]))
    assert (model.predict(X)[:, 1] == 1e-9).all()
    assert (model.lipschitz_[1:] == 0).all()
    with pytest.raises(al.InputError, match="Rescale"):
        model.fit(X, 1e200 * X)


@pytest.mark.parametrize("name", TRAINED)
def test_a_changed_weight_cannot_hide_behind_old_bounds(name):
    X = np.linspace(0, 1, 20)
    model = clone(MODELS[name]).fit(X, np.sin(3 * X))
    key = {"gp": "weights", "polynomial": "coefficients"}.get(name, "last")
    constant = model.lipschitz_
    model.state()["arrays"][key] *= 2
    assert model.lipschitz_ == constant
    getattr(model.function_, key).mul_(2)
    for use in (
        lambda: model.lipschitz_,
        lambda: al.certify(model, X, X, [(0, 1)], al.Lipschitz(1)),
    ):
        with pytest.raises(al.InputError, match="changed in place"):
            use()
    testing.assert_encloses(type(model).restore(model.state()).function_, 1)


def test_a_constant_that_is_too_small_is_caught(monkeypatch):
    honest = PlaneFunction.lipschitz
    monkeypatch.setattr(PlaneFunction, "lipschitz", lambda *given: 0.98 * honest(*given))
    with pytest.raises(AssertionError, match="steeper"):
        testing.check_constants(Plane())


def test_a_band_that_is_too_narrow_is_caught(monkeypatch):
    def narrow(self, boxes):
        band = Frozen.band(self, boxes)
        return Band(band.low, band.high.lerp(band.low, 0.01), band.slope)

    monkeypatch.setattr(PlaneFunction, "band", narrow)
    with pytest.raises(AssertionError, match="leaves its band"):
        testing.check_surrogate(Plane())


def test_a_stored_process_needs_no_gpytorch_and_the_suite_no_pytest():
    state = al.GaussianProcess().fit([0, 1, 2], [0, 1, 0]).state()
    code = """
import pickle, sys, adaptive_lip as al, adaptive_lip.testing
al.load, al.estimate_lipschitz
al.GaussianProcess.restore(pickle.load(sys.stdin.buffer)).predict([0.5])
assert not {"gpytorch", "pytest"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(state), check=True)
