"""The contract that every surrogate must keep, as checks that a plug-in's tests can call.

    check_surrogate(MySurrogate())

or one test for each check:

    @pytest.mark.parametrize("check", CHECKS)
    def test_contract(check):
        check(MySurrogate())

A check takes an unfitted surrogate, leaves it as it is, and raises an error on a breach.
"""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.testing import assert_, assert_allclose, assert_array_equal, assert_raises
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch import Tensor

from .arrays import Array
from .assumptions.first_order.lipschitz import Lipschitz
from .band import Boxes
from .campaign.store import decode, encode
from .compute import Compute
from .domain import Domain, Log
from .errors import InputError
from .samples import Samples
from .surrogates.base import Surrogate
from .surrogates.frozen import Frozen
from .surrogates.model import Training

_WORDING = "The input is refused, in other words than the check looks for."
_FLAT = "A flat X is accepted: it is one point, or n points of one input."
# The `expected_failed_checks` of scikit-learn's `check_estimator`, for any surrogate.
SKLEARN_EXCEPTIONS = {
    "check_complex_data": _WORDING,
    "check_estimators_empty_data_messages": _WORDING,
    "check_estimators_nan_inf": _WORDING,
    "check_n_features_in_after_fitting": _WORDING,
    "check_requires_y_none": _WORDING,
    "check_dtype_object": "An object among the numbers raises InputError, and not TypeError.",
    "check_fit1d": _FLAT,
    "check_fit2d_predict1d": _FLAT,
}

_SQUARE = Domain([(0, 1), (0, 1)])
_MIXED = Domain({"a": (2.0, 5.0), "held": 7.0, "b": Log(0.1, 30.0)})
_CPU = Compute()


def check_surrogate(model: Surrogate) -> None:
    """Run every check."""
    for check in CHECKS:
        check(model)


def assert_encloses(function: Frozen, d: int, *, rng: Any = 0, reach: float = 0.0) -> None:
    """Assert that bands hold `forward` on boxes of every size, up to `reach` outside the cube."""
    rng = np.random.default_rng(rng)
    centre = rng.uniform(-reach, 1 + reach, (240, d))
    half = 10 ** rng.uniform(-5, 0.3, (240, 1)) * rng.random((240, d))
    half[:10], half[10:20, 0] = 0.0, 0.0
    low, high = (_on(function, (centre + side).clip(-reach, 1 + reach)) for side in (-half, half))
    boxes = Boxes(low, high)
    with torch.no_grad():
        band = function.band(boxes)
        m = function(low).shape[1]
        assert_(band.low.shape == band.high.shape == (240, m), "A band must have shape (b, m).")
        assert_(band.slope.shape == (240, m, d), "A band's slope must have shape (b, m, d).")
        assert_(band.slope.isfinite().all(), "A band's slope must be finite.")
        assert_(function.band(boxes[:0]).low.shape == (0, m), "No boxes must give no bands.")
        for trial in range(40):
            share = rng.random((240, d))
            u = low.lerp(high, _on(function, share.round() if trial % 2 else share))
            level = function(u) - (band.slope * (u - boxes.centre)[:, None]).sum(-1)
            inside = (band.low <= level) & (level <= band.high)
            assert_(inside.all(), f"The function leaves its band at u = {u[~inside.all(1)][:1]}.")


def assert_no_steeper(function: Frozen, lengths: Any, box: Boxes, *, rng: Any = 0) -> None:
    """Assert that no short chord in the box is steeper than `lipschitz` says."""
    lengths = _on(function, lengths)
    with torch.no_grad():
        constants = function.lipschitz(lengths, box)
        rng, shape = np.random.default_rng(rng), (4000, len(lengths))
        start = rng.uniform(-0.05, 1.05, shape)
        ends = (start, start + rng.normal(0, 1e-3, shape))
        u, v = (box.low.lerp(box.high, _on(function, end.clip(0, 1))) for end in ends)
        first, second = function(u), function(v)
        rises = (first - second).abs() - 1e-9 * first.abs().amax(0)
        allowed = constants * ((u - v) * lengths).norm(dim=1, keepdim=True)
    assert_(constants.shape == first.shape[1:], "lipschitz must have shape (m,).")
    assert_(not (rises > allowed).any(), f"A chord is steeper than lipschitz = {constants}.")
    assert_(not constants.isnan().any(), "lipschitz must not be NaN.")


def check_conventions(model: Surrogate) -> None:
    """Parameters, cloning and pickling work as in scikit-learn, and `fit` changes no argument."""
    model, (X, y, options) = clone(model), _problem(_SQUARE)
    params, given = repr(model.get_params()), (X.copy(), y.copy())
    assert_(model.set_params(**model.get_params(deep=False)) is model, "set_params returns self.")
    assert_raises(NotFittedError, model.predict, X)
    assert_(model.fit(X, y, **options) is model, "fit must return the surrogate itself.")
    assert_(repr(model.get_params()) == params, "fit must not change the parameters.")
    assert_((given[0] == X).all() and (given[1] == y).all(), "fit must not change X or y.")
    assert_(model.n_features_in_ == 2, "n_features_in_ must count the inputs.")
    assert_(model.predict(X).dtype == np.float64, "Predictions must be float64.")
    assert_(model.score(X, y) > 0.5, "The fit must be well ahead of a constant.")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert_raises(NotFittedError, clone(model).predict, X)


def check_bad_input(model: Surrogate) -> None:
    """A short y, a y of NaN, no sample in the domain and too wide an X each raise InputError."""
    model, (X, y, options) = clone(model), _problem(_SQUARE)
    for points, values in [(X, y[1:]), (X, y * np.nan), (X + 9, y)]:
        assert_raises(InputError, model.fit, points, values, **options)
    assert_raises(InputError, model.fit(X, y, **options).predict, np.ones((4, 3)))


def check_shapes(model: Surrogate) -> None:
    """Columns and fields keep their shape, and a prediction does not depend on its batch."""
    for shape in [(), (1,), (3, 7)]:
        fitted, X, _ = _fitted(model, _SQUARE, shape)
        whole = fitted.predict(X)
        assert_(whole.shape == (len(X), *shape), f"predict gave shape {whole.shape} for {shape}.")
        assert_(fitted.predict(X[:0]).shape == (0, *shape), "No points must give no values.")
        assert_(np.shape(fitted.lipschitz_) == shape, "lipschitz_ must have the output's shape.")
        assert_allclose(fitted.predict(X[5:6]), whole[5:6], atol=1e-7)


def check_degenerate_samples(model: Surrogate) -> None:
    """One sample, repeats, samples on a line and a constant output all give a sound function."""
    X, y, options = _problem(_SQUARE)
    line = np.linspace([0, 0], [1, 1], 9)
    cases = [(X[:1], y[:1]), (X[[0, 1, 1, 1]], y[[0, 1, 1, 1]]), (line, line[:, 0]), (X, 0 * y + 3)]
    for points, values in cases:
        fitted = clone(model).fit(points, values, **options)
        assert_(np.isfinite(fitted.predict(X)).all(), "Predictions must be finite.")
        assert_encloses(fitted.function_, 2)


def check_units(model: Surrogate) -> None:
    """Tiny, huge and offset inputs and outputs are fitted as well as plain ones."""
    plain, X, y = _fitted(model, _SQUARE)
    allowed = 3 * np.abs(plain.predict(X) - y).max() + 1e-3
    domain = Domain([(0, 1e-8), (1e7, 1e7 + 1)])
    for scale, offset in [(1e-8, 0.0), (1.0, 1e7)]:
        points, values = domain.from_unit(X), scale * y + offset
        assume = Lipschitz(6 * scale, scale=domain.span)
        fitted = clone(model).fit(points, values, domain=domain, assume=assume)
        assert_allclose(fitted.predict(points), values, rtol=0, atol=scale * allowed)
        assert_encloses(fitted.function_, 2)


def check_anywhere(model: Surrogate) -> None:
    """With no domain it scales from the data, and it predicts outside them."""
    X, y, options = _problem(_SQUARE)
    fitted = clone(model).fit(X, y, assume=options["assume"])
    assert_(np.isfinite(fitted.predict(20 * X - 10)).all(), "Predictions must be finite anywhere.")


def check_bands(model: Surrogate) -> None:
    for domain, shape in [(Domain([(0, 1)]), ()), (_MIXED, (2,)), (Domain([(0, 1)] * 3), (40,))]:
        assert_encloses(_fitted(model, domain, shape)[0].function_, domain.d)


def check_constants(model: Surrogate) -> None:
    """`lipschitz` holds in any scaling, and `lipschitz_` in physical units, on a Log axis too."""
    fitted, X, _ = _fitted(model, _MIXED, (2,))
    function = fitted.function_
    part = Boxes(_on(function, [[0.1, 0.5]]), _on(function, [[0.4, 0.9]]))
    assert_no_steeper(function, [30.0, 0.2], Boxes.cube(2, function.device))
    assert_no_steeper(function, [1.0, 1.0], part)
    constants = fitted.lipschitz_
    for direction in ([1, 0, 0], [0, 0, 1], [0.6, 0, 0.8]):
        moved = np.minimum(X + 1e-4 * np.array(direction), _MIXED.high)
        rises = np.abs(fitted.predict(moved) - fitted.predict(X))
        allowed = constants * np.linalg.norm(moved - X, axis=1, keepdims=True) + 1e-9
        assert_(not (rises > allowed).any(), f"A chord is steeper than lipschitz_ = {constants}.")


def check_other_domains(model: Surrogate) -> None:
    """Seen from another domain it is the same function, with bands and constants that hold."""
    fitted, _, _ = _fitted(model, _MIXED)
    for axes in [
        [(2.5, 4.0), 7.0, Log(1.0, 10.0)],
        [Log(1.5, 5.5), (6.0, 8.0), (0.09, 35.0)],
        [3.0, 7.0, (1.0, 2.0)],
    ]:
        domain = Domain(dict(zip(_MIXED.names, axes, strict=True)))
        function, u = fitted.on(domain, _CPU), np.random.default_rng(0).random((50, domain.d))
        expected = fitted.predict(domain.from_unit(u))
        assert_allclose(_CPU.map(function, u, 1)[:, 0], expected, rtol=1e-7, atol=1e-7)
        assert_encloses(function, domain.d)
        assert_no_steeper(function, domain.span, Boxes.cube(domain.d))


def check_state(model: Surrogate) -> None:
    """The state is plain data that a store can hold, and gives back the very same function."""
    fitted, X, _ = _fitted(model, _MIXED, (2,))
    restored = type(fitted).restore(decode(encode(fitted.state())))
    restored.use(Compute(fitted.function_.device))
    assert_array_equal(restored.predict(X), fitted.predict(X))


def check_seeding(model: Surrogate) -> None:
    """The same rng gives the same fit, cold and warm, and no global random state is touched."""
    X, y, options = _problem(_SQUARE, n=400)
    samples, before, predictions = Samples.of(X, y, _SQUARE), _global_state(), []
    for _ in range(2):
        fitted, rng = clone(model), np.random.default_rng(7)
        for n in (30, 400):
            some, tolerance = samples.take(slice(n)), np.array([0.05])
            fitted.train(Training(some, options["assume"], tolerance, n > 30, _CPU, rng))
        predictions.append(fitted.predict(X))
    assert_array_equal(*predictions)
    assert_(_global_state() == before, "Training must draw only from the rng that it is given.")


def check_gradients(model: Surrogate) -> None:
    """Autograd through `forward` agrees with finite differences."""
    function = _fitted(model, _SQUARE)[0].function_
    u = _on(function, np.random.default_rng(0).random((50, 2))).requires_grad_()
    (gradient,) = torch.autograd.grad(function(u).sum(), u)
    with torch.no_grad():
        steps = 1e-5 * torch.eye(2).to(u)
        slopes = torch.cat([function(u + step) - function(u - step) for step in steps], 1) / 2e-5
    # A few of the steps may cross a kink.
    agree = (gradient - slopes).abs().amax(1) < 1e-3 * slopes.abs().max()
    assert_(agree.sum() >= 45, "The gradient of forward must be its slope.")


CHECKS: tuple[Callable[[Surrogate], None], ...] = (
    check_conventions,
    check_bad_input,
    check_shapes,
    check_degenerate_samples,
    check_units,
    check_anywhere,
    check_bands,
    check_constants,
    check_other_domains,
    check_state,
    check_seeding,
    check_gradients,
)


def _problem(domain: Domain, shape: Any = (), n: int = 60) -> tuple[Array, Array, dict[str, Any]]:
    """Samples of a smooth function, and the options of `fit` that are true of it."""
    u = np.random.default_rng(1).random((n, domain.d))
    phases = np.arange(np.prod(shape, dtype=int))
    y = np.sin(3 * u[:, :1] + phases) + u[:, -1:] ** 2
    options = {"domain": domain, "assume": Lipschitz(6, scale=domain.span)}
    return domain.from_unit(u), y.reshape(n, *shape), options


def _fitted(model: Surrogate, domain: Domain, shape: Any = ()) -> tuple[Surrogate, Array, Array]:
    X, y, options = _problem(domain, shape)
    return clone(model).fit(X, y, **options), X, y


def _on(function: Frozen, array: Any) -> Tensor:
    return Compute(function.device).tensor(array)


def _global_state() -> bytes:
    legacy = np.random.get_state()  # noqa: NPY002
    return pickle.dumps([random.getstate(), legacy, torch.get_rng_state().numpy()])
