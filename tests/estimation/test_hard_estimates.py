"""Estimates where runs say little: peaks at corners, failures, jumps, conflicts, flawed models."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import adaptive_lip as al
from benchmarks import unchosen_runs

from .test_estimates import SQUARE, assert_holds, run, wave


def towards_a_corner(kind, d, seed=0):
    """A function that is 1 at a random corner, and test points with many near that corner."""
    rng = np.random.default_rng(seed)
    corner, rates, tilt = rng.integers(2, size=d), rng.uniform(0.2, 1, d), rng.normal(size=d)
    shape = {
        "peak": lambda T: (1 + T @ rates) ** -(d + 1.0),
        "product": lambda T: (1 - T).prod(1),
        "growth": lambda T: np.exp(-3 * T.mean(1)),
        "peak on a trend": lambda T: (1 + T @ rates / 2) ** -(d + 1.0) + T @ tilt / (5 * d**0.5),
    }[kind]
    steps = rng.random((4000, d)) * (rng.random((4000, d)) < rng.random((4000, 1)))
    steps = np.vstack([np.zeros(d), steps, steps / 5, rng.integers(2, size=(1000, d))])
    return lambda X: shape(abs(X - corner)), abs(steps - corner)


@pytest.mark.parametrize(("kind", "d"), [("peak", 7), ("growth", 10), ("peak on a trend", 8)])
def test_the_estimate_holds_whichever_corner_is_the_hard_one(kind, d):
    f, X = towards_a_corner(kind, d)
    result = run(f, domain=[(0, 1)] * d, target=0.01)
    assert result.stop == "target"
    assert_holds(result, f, X)


@pytest.mark.parametrize(("kind", "calls"), [("product", 150), ("product", 260), ("peak", 260)])
def test_a_peak_in_twenty_inputs_is_not_passed_over(kind, calls):
    f, X = towards_a_corner(kind, 20)
    result = run(f, domain=[(0, 1)] * 20, target=0.01, max_calls=calls)
    assert (result.stop, result.y.max() == 1) == ("budget", calls > 200)
    assert_holds(result, f, X)


def test_every_output_has_its_extremes_run():
    (first, _), (second, _) = (towards_a_corner("peak", 9, seed) for seed in (1, 2))
    result = run(lambda X: np.c_[first(X), -second(X)], domain=[(0, 1)] * 9, max_calls=200)
    assert abs(result.y).max(0).tolist() == [1, 1]


@pytest.mark.parametrize(("d", "runs"), [(3, 50), (6, 50), (6, 300), (10, 200)])
def test_random_runs_hold_or_name_the_places_to_run(d, runs):
    (f, tests), cube = towards_a_corner("peak", d), [(0, 1)] * d
    X = np.random.default_rng(1).random((runs, d))
    for _ in range(2):
        model = al.Patchwork().fit(X, f(X), domain=cube)
        certificate = al.certify(model, X, f(X), cube, None)
        assert abs(model.predict(tests) - f(tests)).max() <= certificate.bound
        named = np.array(re.findall(r"x\d+=([^,)]+)", " ".join(certificate.notes)), float)
        X = np.vstack([X, named.reshape(-1, d)])
    assert f(X).max() == 1


def test_random_runs_of_a_mild_function_give_a_small_bound():
    def f(X):
        return X.sum(1) + 0.3 * np.sin(2 * X[:, 0] + X[:, 1])

    for d in (2, 5):
        X, cube = np.random.default_rng(1).random((150, d)), [(0, 1)] * d
        model = al.Patchwork().fit(X, f(X), domain=cube)
        assert al.certify(model, X, f(X), cube, None).bound < 0.01 * np.ptp(f(X))


def test_a_limit_that_no_run_reached_is_allowed_for():
    def f(X):
        return np.minimum(X[:, 0] * (X[:, 1] + X[:, 2]) + 0.2 * X[:, 1], 1.5)

    X, cube = np.random.default_rng(0).random((60, 3)), [(0, 1)] * 3
    X = X[f(X) < 1.3]
    model = al.Patchwork().fit(X, f(X), domain=cube)
    assert 0.5 < model.predict([[1, 1, 1]]) - 1.5 <= al.certify(model, X, f(X), cube, None).bound


@pytest.mark.parametrize("surrogate", ["auto", al.Guarded("polynomial")])
def test_a_pool_that_misses_a_peak_falls_short_and_names_it(surrogate):
    (f, _), X = towards_a_corner("peak", 7), np.random.default_rng(0).random((300, 7))
    result = al.replay(X, f(X), [(0, 1)] * 7, None, target=0.01, surrogate=surrogate, rng=0)
    assert (result.stop, result.certificate.bound) == ("budget", np.inf)
    assert f(result.next_points[:3]).max() == 1


# A root at a face, a peak beside rougher outputs, and a kink that moves over a field's nodes.
@pytest.mark.parametrize("number", [990, 702, 1139])
def test_stored_runs_allow_for_what_lies_beyond_the_outermost(number):
    p = unchosen_runs.problem("tuning", number)
    predict, bounds = unchosen_runs.estimated(p, p.f(p.X))
    assert 0.1 < (p.errors(predict, bounds) / bounds).max() <= 1


def test_a_node_that_no_stored_run_has_moved_is_not_taken_to_be_exact():
    def ramps(X):
        return np.maximum(np.linspace(0, 1, 200) - X, 0) ** 2

    X, ends = np.random.default_rng(6).random((80, 1)), np.array([[0.0], [1.0]])
    model = al.Patchwork().fit(X, ramps(X), domain=[(0, 1)])
    bounds = al.certify(model, X, ramps(X), [(0, 1)], None).bounds
    assert (abs(model.predict(ends) - ramps(ends)) <= bounds).all() and bounds.max() < 1


def test_a_replay_claims_no_target_that_its_table_cannot_support():
    X = np.random.default_rng(0).random((80, 2))
    result = al.replay(X, np.sqrt(X[:, 0]) * (1 + X[:, 1]), SQUARE, None, target=0.05, rng=0)
    assert result.stop == "budget"
    assert 0.05 < abs(result.predict([[0, 0], [0, 1]])).max() <= result.certificate.bound


def test_a_models_narrow_flaw_is_bounded():
    def flawed(X):
        return wave(X) + np.maximum(0.5 - 200 * np.linalg.norm(X - [0.613, 0.277], axis=1), 0)

    X = np.random.default_rng(0).random((60, 2))
    certificate = al.certify(al.Wrapped(flawed, 204), X, wave(X), SQUARE, None)
    assert 0.5 <= certificate.bound < 0.6
    assert certificate.worst == pytest.approx([0.613, 0.277], abs=0.003)
    assert run(wave, surrogate=al.Wrapped(flawed, 204)).stop == "surrogate"


def test_a_smooth_models_gap_is_bounded_tightly():
    X = np.random.default_rng(0).random((100, 2))
    learnt = al.Patchwork().fit(X, wave(X), domain=SQUARE)
    model = al.Polynomial(degree=3).fit(X, wave(X))
    fine = np.indices((400, 400)).reshape(2, -1).T / 399
    gap = abs(model.predict(fine) - learnt.predict(fine)).max()
    own = al.certify(learnt, X, wave(X), SQUARE, None).bound
    assert gap <= al.certify(model, X, wave(X), SQUARE, None).bound - own <= 1.03 * gap


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("box", [[(0.75, 0.75), (1, 1)], [(0.3, 0.4), (0.55, 0.65)]])
def test_a_region_of_failures_is_named(box, seed):
    def f(X):
        return np.where(((box[0] <= X) & (box[1] >= X)).all(1), np.nan, wave(X))

    result = run(f, rng=seed)
    assert (result.stop, result.certificate.bound) == ("failures", np.inf)
    named = np.array(re.findall(r"x\d=([^,)]+)", result.remedy)[2:6], float)
    assert named == pytest.approx(np.ravel(box), abs=0.1)
    assert result.calls < 200


def test_a_mended_simulator_goes_on_past_its_region_of_failures(tmp_path):
    store, broken = tmp_path / "runs.db", [True]

    def f(X):
        return np.where((X[:, 0] > 0.7) & broken[0], np.nan, wave(X))

    assert run(f, store=store).stop == run(f, store=store).stop == "failures"
    broken[0] = False
    loop = al.Loop(f, SQUARE, target=0.02, vectorized=True, store=store)
    loop.retry()
    assert loop.run().stop == "target"


@pytest.mark.parametrize("share", [0.1, 0.35])
@pytest.mark.parametrize("d", [1, 2, 4])
def test_failures_at_scattered_points_and_on_a_face_let_it_finish(share, d):
    def f(X):
        fails = (np.sin(1e7 * X.sum(1)) * 1e3 % 1 < share) | (X[:, 0] == 0)
        return np.where(fails, np.nan, wave(X))

    assert run(f, domain=[(0, 1)] * d).stop == "target"


@pytest.mark.parametrize(("width", "share"), [(1e-6, 0), (1e-4, 0), (0, 0.15)])
def test_a_jump_is_named_though_runs_fail_beside_it(width, share):
    rng = np.random.default_rng(0)

    def f(X):
        side = X[:, 1] - 0.2 - 0.6 * X[:, 0] ** 2
        fails = (abs(side) < width) | (rng.random(len(X)) < share)
        return np.where(fails, np.nan, wave(X) + (side > 0))

    result = run(f)
    assert (result.stop, result.calls < 400) == ("surrogate", True)
    assert "There is a jump" in result.remedy


def test_runs_that_conflict_are_named():
    loop = al.Loop(None, [(0, 1)], target=0.02, rng=0)
    loop.tell([0.5, 0.2, 0.5], [0.5, 0.2, 1.5])
    result = loop.result()
    assert result.stop == "surrogate"
    assert re.search(r"conflict: sample 0 .*y=0.5.* sample 2 .*y=1.5", result.remedy)
    loop.forget([2])
    assert len(loop.ask(3)) == 3

    X = np.random.default_rng(0).random((50, 2))[[*range(50), 7]]
    y = wave(X) + (np.arange(51) == 50)
    model = al.Patchwork().fit(X, y, domain=SQUARE)
    assert "conflict: sample 7" in al.certify(model, X, y, SQUARE, None).notes[0]
    assert "conflict" not in repr(al.certify(model, X, y, SQUARE, None, noise=0.5))


@pytest.mark.parametrize(
    ("name", "step", "value", "stop", "runs"),
    [
        ("auditing", 0, 0.28383692353677, "target", 128),
        ("jump", 1, 1.3937581101856, "surrogate", 137),
    ],
)
def test_an_estimate_that_the_first_release_stored_goes_on(name, step, value, stop, runs, tmp_path):
    """The stores were cut short during the audit, and during a line search."""
    store = shutil.copy(Path(__file__).parents[1] / "stores" / f"estimate-{name}-1.db", tmp_path)
    assert al.load(store).predict([[0.3, 0.6]]) == pytest.approx(value, rel=1e-9)
    result = run(lambda X: wave(X) + step * (X.sum(1) > 0.86), store=store)
    assert (result.stop, len(result.X)) == (stop, runs)


@pytest.mark.parametrize(
    ("fails", "step", "stop", "words"),
    [
        (lambda X: (X > 0.75).all(1), 0, "failures", "in a region"),
        (lambda X: np.sin(1e7 * X.sum(1)) > 0.9, 0, "target", ""),
        (lambda X: abs(X.sum(1) - 0.86) < 1e-6, 1, "surrogate", "a jump"),
    ],
)
def test_failures_are_told_apart_while_points_are_pending(fails, step, stop, words):
    loop, held = al.Loop(None, SQUARE, target=0.02, rng=0), np.empty((0, 2))
    while len(held := np.vstack([held, loop.ask(12 - len(held))])):
        X, held = held[-5:], held[:-5]
        loop.tell(X, np.where(fails(X), np.nan, wave(X) + step * (X.sum(1) > 0.86)))
    result = loop.result()
    assert (result.stop, words in result.remedy, result.calls < 400) == (stop, True, True)
