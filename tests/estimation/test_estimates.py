"""The loop, `certify` and audits when no constant is known."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import adaptive_lip as al

SQUARE = [(0, 1)] * 2
GRID = np.indices((81, 81)).reshape(2, -1).T / 80


def wave(X):
    return np.sin(3 * X[:, 0]) * np.cos(2 * X[:, -1])


def crease(X):
    return abs(X[:, 0] - 0.3 - 0.4 * X[:, 1] ** 2) + 0.2 * wave(X)


def run(f, assume=None, domain=SQUARE, **options):
    return al.Loop(f, domain, assume, **{"target": 0.02, "rng": 0} | options, vectorized=True).run()


def assert_holds(result, f, X=GRID):
    low, high = result.interval(X)
    assert result.certificate.kind == "estimated"
    assert (abs(result.predict(X) - f(X)).max(0) <= result.certificate.bounds).all()
    assert ((low <= f(X)) & (f(X) <= high)).all()


@pytest.fixture(scope="module")
def smooth():
    return run(wave)


@settings(max_examples=8)
@given(seed=st.integers(0, 999), kinked=st.booleans())
def test_the_estimate_holds_on_random_functions(seed, kinked):
    a, b, c = np.random.default_rng(seed).normal(size=(3, 2))

    def f(X):
        return np.sin(3 * X @ a) + kinked * abs((X - 0.5) @ b) + np.exp(X @ c / 2)

    result = run(f, target=0.05, rng=seed)
    assert result.stop == "target"
    assert result.certificate.bound <= 0.05
    assert_holds(result, f)


def test_the_audit_is_of_the_model_that_is_returned(smooth):
    audit = smooth.certificate.audit
    assert (audit.runs, audit.misses, audit.passed) == (60, 0, True)
    assert_array_equal(audit.X, smooth.X[-60:])
    assert_allclose(audit.errors[:, 0], abs(smooth.predict(audit.X) - audit.y))
    assert len(smooth.surrogate.function_.sites) == smooth.calls - 60
    assert "Estimated" in repr(smooth)
    assert "ertified" not in repr(smooth)
    assert "at least 95% of the domain" in repr(smooth)


@pytest.mark.parametrize(("coverage", "runs"), [(0.99, 306), (0, 0)])
def test_coverage_sets_the_size_of_the_audit(smooth, coverage, runs):
    result = run(wave, coverage=coverage)
    assert (result.stop, result.calls) == ("target", smooth.calls - 60 + runs)


def test_a_failed_audit_sends_the_loop_on_and_the_next_is_larger(smooth):
    hidden = max(smooth.X[-60:], key=lambda x: np.linalg.norm(smooth.X[:-60] - x, axis=1).min())

    def f(X):
        return wave(X) + np.maximum(1 - ((X - hidden) ** 2).sum(1) / 0.06**2, 0) ** 3 / 5

    result = run(f)
    assert (result.stop, result.certificate.audit.attempt) == ("target", 2)
    assert result.certificate.audit.runs == 119
    assert_holds(result, f)


def test_ask_and_tell_in_new_processes_with_rounding(tmp_path):
    def loop():
        return al.Loop(None, SQUARE, target=0.05, store=tmp_path / "runs.db", rng=0)

    while len(X := loop().ask(30).round(4)):
        assert al.load(tmp_path / "runs.db").stop == "interrupted"
        loop().tell(X[::-1], crease(X[::-1]))
    result = al.load(tmp_path / "runs.db")
    assert (result.stop, result.certificate.audit.runs) == ("target", 60)
    assert len(np.unique(result.X, axis=0)) == result.calls
    assert_holds(result, crease)


def test_an_audit_cut_short_is_resumed(tmp_path, smooth):
    store = tmp_path / "runs.db"
    cut = run(wave, store=store, max_calls=smooth.calls - 30)
    assert (cut.stop, cut.certificate.audit) == ("budget", None)
    assert "Only the audit is left, which takes 30 more runs" in cut.remedy
    result = run(wave, store=store, rng=5)
    assert (result.stop, result.calls) == ("target", smooth.calls)
    assert run(wave, store=store).calls == smooth.calls
    for again in (al.load(store), pickle.loads(pickle.dumps(result))):
        assert repr(again) == repr(result)
        assert_array_equal(again.interval(GRID), result.interval(GRID))
    tighter = run(wave, store=store, target=1e-4)
    assert tighter.stop == "target"
    assert tighter.certificate.audit.X[0].tolist() not in result.X.tolist()


def test_points_may_be_pending():
    loop, held = al.Loop(None, SQUARE, target=0.05, rng=0), np.empty((0, 2))
    while len(held := np.vstack([held, loop.ask(16 - len(held))])):
        loop.tell(held[-5:], crease(held[-5:]))
        held = held[:-5]
    assert loop.result().stop == "target"
    assert_holds(loop.result(), crease)


def test_units_change_nothing(smooth):
    domain = {"a": (1e7, 1e7 + 1), "fixed": 2.0, "b": al.Log(1, 10)}

    def f(X):
        return 1e-9 * wave(np.column_stack([X[:, 0] - 1e7, np.log10(X[:, 2])]))

    result = run(f, domain=domain, target=2e-11)
    assert result.calls == smooth.calls
    assert_holds(result, f, al.Domain(domain).from_unit(GRID))


def test_each_output_of_a_field_has_its_own_bound():
    def f(X):
        return np.stack([X, 1000 * np.column_stack([wave(X), crease(X)])], axis=1)

    target = np.array([[0.01, 0.01], [5, 50]])
    result = run(f, target=target)
    assert (result.certificate.bounds <= target).all()
    assert result.learnt.slopes.limits["x0"][0].shape == (2, 2)
    assert_holds(result, f)


def test_a_loop_claims_nothing_finer_than_it_tested():
    result = run(lambda X: 0 * X[:, 0])
    assert (result.stop, result.certificate.bound) == ("target", pytest.approx(0.0199))
    assert_allclose(result.interval(GRID)[1], 0.0199)


@pytest.mark.parametrize("calls", [1, 5, 20, 60])
def test_a_small_budget_gives_a_bound_that_holds(calls):
    result = run(crease, max_calls=calls)
    assert (result.stop, result.calls, result.certificate.kind) == ("budget", calls, "estimated")
    assert abs(result.predict(GRID) - crease(GRID)).max() <= result.certificate.bound


def test_a_kink_is_reported_and_has_no_curvature():
    result = run(crease)
    assert any("kink" in note for note in result.certificate.notes)
    assert result.learnt.axis_curvature is None
    assert any(region.curvature is None for region in result.learnt.regions)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_jump_is_found_in_few_calls(d):
    def f(X):
        return wave(X) + (X.sum(1) > 0.43 * d)

    result = run(f, domain=[(0, 1)] * d)
    assert (result.stop, result.calls < 400) == ("surrogate", True)
    assert "jump" in result.remedy
    assert_holds(result, f, np.random.default_rng(0).random((5000, d)))


@pytest.mark.parametrize(("size", "stop"), [(0.002, "target"), (0.05, "surrogate")])
def test_noise_is_smoothed_over_or_reported(size, stop):
    def f(X):
        return wave(X) + size * np.sin(1e11 * X[:, 0] * (1 + X[:, 1]) + 1e10 * X[:, 1])

    result = run(f)
    assert (result.stop, result.calls < 500) == (stop, True)
    assert ("solver noise" in result.remedy) == (stop != "target")
    assert_holds(result, f)


def test_stated_noise():
    rng = np.random.default_rng(0)
    result = run(lambda X: wave(X) + rng.uniform(-0.008, 0.008, len(X)), noise=0.008)
    assert result.stop == "target"
    assert_holds(result, wave)


def test_a_region_that_fails_is_not_covered():
    result = run(lambda X: np.where(X[:, 0] > 0.7, np.nan, wave(X)))
    assert (result.stop, result.certificate.bound) == ("failures", np.inf)
    assert result.calls < 300
    assert result.certificate.worst[0] > 0.7


def test_runs_that_fail_at_random_are_replaced():
    rng = np.random.default_rng(0)
    result = run(lambda X: np.where(rng.random(len(X)) < 0.1, np.nan, wave(X)))
    audit = result.certificate.audit
    assert (result.stop, audit.runs, audit.failures > 0) == ("target", 60, True)


def test_a_range_is_kept_to():
    def f(X):
        return np.maximum(wave(X), 0)

    result = run(f, al.Range(0, 1))
    assert result.predict(GRID).min() == 0
    assert result.interval(GRID)[0].min() > -1e-9
    assert_holds(result, f)


def test_monotonic_slopes_narrow_the_interval_and_can_be_refuted():
    def f(X):
        return np.tanh(4 * X.sum(1) - 3)

    rising = al.Slopes([(0, np.inf)] * 2)
    result = run(f, rising, method="estimate")
    assert_allclose(*result.interval(result.X), atol=1e-9)
    assert_holds(result, f)
    with pytest.raises(al.AssumptionError):
        run(wave, rising, method="estimate")


@pytest.mark.parametrize("surrogate", ["gp", "polynomial", "interpolant", al.Guarded("polynomial")])
def test_a_named_surrogate_is_honoured(surrogate, tmp_path):
    result = run(wave, surrogate=surrogate, store=tmp_path / "runs.db")
    assert result.stop == "target"
    assert not isinstance(result.surrogate, al.Patchwork)
    assert_holds(result, wave)
    assert_allclose(al.load(tmp_path / "runs.db").predict(GRID), result.predict(GRID), atol=1e-9)


@pytest.mark.parametrize(("offset", "stop"), [(0.01, "target"), (0.05, "surrogate")])
def test_a_users_own_model(offset, stop):
    result = run(wave, surrogate=al.Wrapped(lambda X: wave(X) + offset, np.inf))
    assert (result.stop, result.certificate.bound > offset) == (stop, True)


def test_learnt_constants_hold_and_can_be_adopted(smooth):
    learnt, (x, y) = smooth.learnt, GRID.T
    slopes, bends = learnt.slopes.limits["x0"], learnt.axis_curvature.limits["x1"]
    for (low, high), true in [
        (slopes, 3 * np.cos(3 * x) * np.cos(2 * y)),
        (bends, -4 * wave(GRID)),
    ]:
        assert low <= true.min() < true.max() <= high
        assert high - low < 3.5 * np.ptp(true)
    assert smooth.certify(learnt.lipschitz, rtol=0.2).kind == "estimated"
    assert smooth.certify(learnt.adopt(), rtol=0.2).kind == "certified"
    assert smooth.certify().bound == pytest.approx(smooth.certificate.bound)
    assert run(wave, learnt.adopt(), surrogate="interpolant").certificate.kind == "certified"


def test_the_forecast_is_roughly_right():
    loop = al.Loop(crease, SQUARE, target=0.01, vectorized=True, rng=0, max_calls=100)
    assert loop.forecast().calls is None
    loop.run()
    assert 1 / 4 < loop.forecast().calls / run(crease, target=0.01).calls < 4


@pytest.mark.parametrize("model", [al.Patchwork(), al.Polynomial()])
def test_certify_estimates_from_stored_runs(model):
    X, held = np.random.default_rng(0).random((2, 150, 2))
    model.fit(X, crease(X))
    certificate = al.certify(model, X, crease(X), SQUARE, None)
    error = abs(model.predict(GRID) - crease(GRID)).max()
    assert (certificate.kind, certificate.audit) == ("estimated", None)
    assert error <= certificate.bound < 20 * error
    audited = al.certify(model, X, crease(X), SQUARE, None, held_out=(held, crease(held)))
    assert (audited.audit.runs, audited.audit.passed) == (150, True)
    shifted = al.certify(model, X, crease(X), SQUARE, None, held_out=(held, crease(held) + 9))
    assert (shifted.bound > 9, shifted.audit.passed) == (True, False)


def test_certify_keeps_a_proof_that_partial_knowledge_gives(smooth):
    def certify(assume, **options):
        return al.certify(smooth.surrogate, smooth.X, smooth.y, SQUARE, assume, **options)

    assert certify(al.Range(-1, 1)).kind == "certified"
    assert certify(al.Range(-1, 1), method="estimate").bound < 0.02
    assert certify(al.Range(low=-1)).kind == "estimated"


def test_too_few_stored_runs_give_no_estimate(smooth):
    certificate = al.certify(smooth.surrogate, smooth.X[:4], smooth.y[:4], SQUARE, None)
    assert (certificate.bound, certificate.kind) == (np.inf, "estimated")


def test_a_learnt_assumption_is_tested_by_new_runs(smooth):
    with pytest.raises(al.AssumptionError, match="refute the learnt"):
        al.certify(smooth.surrogate, GRID, wave(GRID) + 0.1, SQUARE, smooth.learnt)


def test_any_result_can_be_audited(smooth, tmp_path):
    certified = run(wave, al.Lipschitz(3), target=0.5, surrogate="interpolant")
    assert certified.learnt is None
    options = {"vectorized": True, "store": tmp_path / "audit.db"}
    audit = certified.audit(wave, rng=0, **options)
    assert (audit.runs, audit.passed) == (72, True)
    assert_array_equal(certified.audit(wave, coverage=0.99, rng=1, **options).X[:72], audit.X)
    wrong = smooth.audit(lambda x: wave(x[None])[0] + (x[0] > 0.5), rng=0)
    assert (wrong.passed, 0.2 < wrong.share < 0.5) == (False, True)


@pytest.mark.parametrize(
    "call",
    [
        lambda result: result.audit(),
        lambda result: result.audit(wave, coverage=95),
        lambda result: result.audit(held_out=(result.X, result.y)),
        lambda result: result.audit(held_out=GRID),
        lambda result: run(wave, coverage=1),
        lambda result: run(wave, al.Lipschitz(3), coverage=0.9),
        lambda result: run(wave, method="grid"),
    ],
)
def test_bad_input(smooth, call):
    with pytest.raises(al.InputError):
        call(smooth)
