"""C, and the functions that are compiled from the same code."""

import pickle
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import adaptive_lip as al

from .c import built
from .test_export import BOX, CASES, pair, points, rising, run_onnx, stiff, told


def differences(function, X, domain):
    """Central differences, of shape (n, m, D)."""
    steps = 1e-4 * np.where(domain.log, X, domain.high - domain.low + ~domain.free)
    columns = []
    for j, axis in enumerate(np.eye(X.shape[1])):
        ends = [function(X + sign * steps * axis).reshape(len(X), -1) for sign in (1, -1)]
        columns.append((ends[0] - ends[1]) / (2 * steps[:, j, None]))
    return np.stack(columns, -1), steps[:, None] / 1e-4


@pytest.mark.parametrize("case", CASES)
def test_c_computes_predict_and_the_gradient(case, tmp_path):
    result = CASES[case]()
    module, model = built(result, tmp_path, compact=False, optimise="-O2")
    X = np.vstack([points(result.domain, 500), result.X])
    expected = result.predict(X).reshape(len(X), -1)
    assert_allclose(model(X), expected, rtol=0, atol=1e-8)
    assert not any(model.statuses)
    assert_allclose(
        np.vstack([result.predict(x) for x in X[:20, None]]).ravel(), expected[:20].ravel(), 0, 1e-8
    )
    assert result.predict(X[:1]).shape == result.predict(X[:2])[:1].shape
    assert (
        float(re.search(r"MODEL_BOUND (\S+)", (tmp_path / "model.h").read_text())[1])
        == module.bound
    )
    assert np.isfinite(model.gradient(X)).all()
    if result.surrogate.smooth is not None:
        found = result.gradient(X[:100])
        assert found.shape == (100, *result.y.shape[1:], X.shape[1])
        found = found.reshape(100, -1, X.shape[1])
        slopes, sides = differences(
            lambda X: result.predict(X, guard=False, extrapolate=True), X[:100], result.domain
        )
        assert_allclose(model.gradient(X[:100]) * sides, found * sides, rtol=0, atol=1e-7)
        # A network's kink, or the corner of a stated range, may lie within a step of a few points.
        assert np.quantile(abs(found - slopes) * sides, 0.97) < 1e-4


def test_a_point_outside_the_domain_is_told_apart_from_one_inside(tmp_path):
    inputs = {"a": (0, 1), "n": al.Integer(1, 4), "fixed": 2.0}
    domain = al.Domain(inputs, where=LinearConstraint([[1, 0.1, 0]], ub=1.2))
    X = np.array([[a, n, 2] for a in np.linspace(0, 0.8, 9) for n in range(1, 5)])
    loop = al.Loop(None, domain, al.Lipschitz(2), target=2.0, surrogate=stiff(), rng=0)
    loop.tell(X, np.sin(X[:, 0] + X[:, 1]))
    result = loop.result()
    _, model = built(result, tmp_path, "my-model")
    cases = {
        (0.5, 2, 2): 0,
        (1.0, 2, 2): 0,
        (1.1, 2, 2): 1,
        (np.nan, 2, 2): 1,
        (0.5, np.inf, 2): 1,
        (0.5, 2, 2.1): 1,
        (0.5, 2.5, 2): 2,
        (0.9, 4, 2): 3,
    }
    for run in model, model.gradient:
        run(list(cases))
        assert model.statuses == list(cases.values())
    function = result.compile()
    for x in (x for x, status in cases.items() if status):
        for call in function, lambda *x: result.predict([x]), lambda *x: result.gradient([x]):
            with pytest.raises(al.InputError):
                call(*x)
    header = (tmp_path / "my-model.h").read_text()
    for said in "whole number from 1 to 4", "fixed at 2.0", "a + 0.1*n <= 1.2", "Lipschitz(2":
        assert said in header


def test_names_stay_text(tmp_path):
    names = ["*/ int broken; /*", "é??/\n#error x\\", "{0}\0%s"]
    X = points([(0, 1)] * 3, 20)
    domain = dict.fromkeys(names, (0, 1))
    loop = al.Loop(None, domain, al.Lipschitz(2), target=9.0, surrogate="polynomial", rng=0)
    loop.tell(X, [{"*/*/": x.sum(), "b\\": 0.0} for x in X])
    result = loop.result()
    assert_allclose(built(result, tmp_path)[1](X), result.predict(X), atol=1e-9)
    assert (tmp_path / "model.h").read_bytes().isascii()
    assert_allclose(result.compile()(*X[0]), result.predict(X)[0], atol=1e-9)
    for name in (
        "sin.c",
        "double.c",
        "2d.c",
        "main.c",
        'a"b.c',
        "lrintf.c",
        "memset.c",
        "xor.c",
        "M_PI.c",
    ):
        with pytest.raises(al.InputError, match="does not allow the name"):
            result.export(tmp_path / name)


def test_c_keeps_no_state_and_refuses_fast_math(tmp_path):
    CASES["gp in a guard"]().export(source := tmp_path / "model.c", compact=False)
    subprocess.run(["gcc", "-c", "-std=c99", "-fstack-usage", source], cwd=tmp_path, check=True)
    header = " ".join((tmp_path / "model.h").read_text().replace("*", "").split())
    stated = re.search(r"at most (\d+) and (\d+) bytes", header.replace(",", "")).groups()
    for line, most in zip((tmp_path / "model.su").read_text().splitlines(), stated, strict=True):
        assert int(most) / 2 < int(line.split()[1]) <= int(most)
    listed = subprocess.run(["nm", tmp_path / "model.o"], capture_output=True, text=True).stdout
    symbols = {line.split()[-1]: line.split()[-2] for line in listed.splitlines()}
    assert set(symbols.values()) <= set("TUr")  # code, libm and constants: nothing writable
    assert {name for name, kind in symbols.items() if kind == "U"} <= {"exp", "log1p", "sqrt"}
    for option in "-ffast-math", "-Ofast", "-ffinite-math-only":
        assert subprocess.run(["gcc", "-E", option, source], capture_output=True).returncode


def test_a_compiled_function_is_plain_and_works_inside_numba():
    result = CASES["outputs"]()
    function, X = result.compile(compact=False), points(BOX, 200)
    assert type(y := function(0.5, 3, 2000)) is tuple and type(y[0]) is float
    assert function.bound == result.to_torch().bound

    @numba.njit(nogil=True)
    def totals(X):
        return np.array([sum(function(a, b, c)) for a, b, c in X])

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(totals, [X] * 3):
            assert_allclose(found, result.predict(X).sum(1), rtol=1e-12)
    assert type(CASES["polynomial"]().compile(extrapolate=True)(0.9, 3, 2e3)) is float


def test_a_large_field_is_compiled_to_an_array():
    def field(X):
        return pair(X)[..., None] * np.linspace(0, 0.5, 9000)

    result = told(field, al.Lipschitz(1.1), "polynomial", n=12, target=9.0)
    x = points(BOX, 2)
    assert_allclose(result.compile()(*x[0]), result.predict(x)[0].ravel(), atol=1e-12)
    assert_allclose(result.gradient(x)[:, 1, -1], 2 * result.gradient(x)[:, 0, -1], atol=1e-9)


def test_one_point_is_predicted_alike_every_time_and_by_any_model():
    x = [0.3, 3, 5e3]
    for result in (
        CASES["gp in a guard"](),
        told(rising, al.Curvature(1), stiff()),
        told(rising, al.Lipschitz(1.1), al.Guarded(al.Wrapped(rising, 1))),
    ):
        first = result.predict(x)
        assert_array_equal(result.predict({"p": 5e3, "a": 0.3, "fixed": 3}), first)
        assert_array_equal(pickle.loads(pickle.dumps(result)).predict([x]), first)
        assert_allclose(result.predict([x, x])[:1], first, rtol=1e-10)
        assert_allclose(result.predict(x, compiled=False), first, rtol=1e-10)
        assert_allclose(result.predict(x, guard=False), result.surrogate.smooth.predict([x]), 1e-10)
        assert np.isfinite(result.predict([0.9, 3, 5e3], extrapolate=True))
    with pytest.raises(al.InputError, match="your own"):
        result.gradient(x)
    with pytest.raises(al.InputError, match="no smooth model"):
        CASES["max norm"]().gradient(x)


@pytest.mark.parametrize("assume", [al.Lipschitz(1), al.Curvature(1), None])
def test_choices_go_by_value_or_by_index(assume, tmp_path):
    def simulator(x):
        return np.sin(x[1]) * {"slow": 0.5, "fast": -1}[x[0]] + x[2]

    domain = {"corner": al.Choice(["slow", "fast"]), "x": (0, 2), "grade": al.Choice([7.0, 2.5])}
    result = al.Loop(simulator, domain, assume, target=0.05, rng=0).run()
    X = np.array([[k, x, g] for k in (0, 1) for x in np.linspace(0, 2, 50) for g in (7, 2.5)])
    shown = result.domain.shown(X)
    exact, (module, model) = np.array(list(map(simulator, shown))), built(result, tmp_path)
    function, torched = result.compile(), result.export(tmp_path / "model.onnx")
    assert module.met and torched.met
    for y in model(X)[:, 0], [function(*x) for x in X], run_onnx(tmp_path / "model.onnx", X):
        assert abs(y - exact).max() <= 0.05
    slopes = np.cos(X[:, 1:2]) * np.where(X[:, :1], -1, 0.5) * [0, 1, 0]
    assert_allclose(result.gradient(shown), slopes, atol=0.15)
    assert_allclose(model.gradient(X)[:, 0], result.gradient(shown), atol=0.01)
    assert_allclose(result.predict(["fast", 1.0, 7]), result.predict([["fast", 1.0, 7]] * 2)[0])
    model([[0.5, 1, 7], [1, 1, 3], [2, 1, 7]])
    assert model.statuses == [2, 2, 1]
    assert "one of 0 for 'slow', 1 for 'fast'" in (tmp_path / "model.h").read_text()


def test_single_points_in_a_tiny_hole_of_a_mask_are_always_refused():
    def mask(X):
        return (X[:, 0] ** 2 + X[:, 1] ** 2 < 0.8) & (abs(X - 0.3).max(1) > 1e-6)

    domain, X = al.Domain([(0, 1)] * 2, where=mask), points([(0, 1)] * 2, 400)
    X = np.vstack([X, 0.8**0.5 * np.array([[0.6, 0.8001], [0.6, 0.7999]]), [[0.3, 0.3]]])
    loop = al.Loop(None, domain, al.Lipschitz(2), target=9.0, surrogate="polynomial", rng=0)
    loop.tell(X[inside := mask(X)][:30], X[inside][:30].sum(1))
    result = loop.result()
    for x in X[inside][:200]:
        result.predict(x)
    for x in X[~inside]:
        with pytest.raises(al.InputError, match="outside"):
            result.predict(x)


def test_a_point_that_arithmetic_puts_past_a_face_is_inside():
    function = CASES["slopes"]().compile()
    for x in (np.nextafter(0.1, 0), 3, 1e5 * (1 + 2e-15)), (0.8, 0.1 * 3 * 10, np.exp(np.log(1e3))):
        assert function(*x) == pytest.approx(rising(np.array(x)), abs=function.bound)
    with pytest.raises(al.InputError):
        function(0.1 - 1e-12, 3, 1e4)


def test_a_missed_relative_target_and_a_rough_gradient_are_announced(tmp_path):
    result = told(rising, al.Lipschitz(1.1), "interpolant", n=5, target=al.Relative(1e-3))
    with pytest.warns(UserWarning, match="misses the target"):
        assert not result.export(tmp_path / "model.c").met
    assert "An Interpolant has no" in (tmp_path / "model.h").read_text()
