"""Domains with choices: each combination is a study of its own, and nothing carries across."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import LinearConstraint

import adaptive_lip as al

OFFSET = {"slow": 0.0, "fast": 3.0, "<b>$x$": -2.0}
INPUTS = {"x": (0, 2), "corner": al.Choice(list(OFFSET)), "y": (0, 1)}
K = al.Lipschitz(2.3)


def f(x):
    return OFFSET[x[1]] + np.sin(2 * x[0] + OFFSET[x[1]]) + x[2] ** 2 / 2


def everywhere(domain, count=1500):
    rng = np.random.default_rng(1)
    x, y = 2 * rng.uniform(-0.1, 1.1, count).clip(0, 1), rng.uniform(-0.1, 1.1, count).clip(0, 1)
    X = np.array([x, rng.choice(list(OFFSET), count).astype(object), y], object).T
    X = X[domain.contains(domain.rows(X))]
    return X, np.array([f(x) for x in X])


def alone(corner, assume, target):
    def simulator(x):
        return f([x[0], corner, x[1]])

    return al.Loop(simulator, {"x": (0, 2), "y": (0, 1)}, assume, target=target, rng=0).run()


@pytest.mark.parametrize("assume", [K, al.Curvature(4), None], ids=repr)
def test_the_bound_holds_for_every_choice_and_in_the_store(assume, tmp_path):
    store, target = tmp_path / "runs.db", 0.15 if assume is K else 0.03
    result = al.Loop(f, INPUTS, assume, target=target, store=store, rng=0).run()
    X, y = everywhere(result.domain)
    low, high = result.interval(X)
    assert result.stop == "target" and set(result.X[:, 1]) == set(OFFSET)
    assert result.certificate.kind == ("certified" if assume else "estimated")
    assert abs(result.predict(X) - y).max() <= result.certificate.bound <= target
    assert ((low <= y) & (y <= high)).all()
    assert_array_equal(al.load(store).predict(X), result.predict(X))
    assert al.verify(store)
    if assume:
        assert result.calls <= sum(alone(corner, assume, target).calls for corner in OFFSET)
    result.report(page := tmp_path / "page.html")
    assert "&lt;b&gt;$x$" in page.read_text() and "<b>$x$" not in page.read_text()


@pytest.mark.parametrize("assume", [K, None], ids=repr)
def test_the_maximum_is_over_all_choices(assume, tmp_path):
    store = tmp_path / "runs.db"
    result = al.Loop(f, INPUTS, assume, target=al.Maximum(0.03), store=store, rng=0).run()
    answer, best = result.answer, 3.5 + np.sin(7)
    assert result.stop == "target" and answer.low <= best <= answer.high <= answer.low + 0.03
    assert answer.x[1] == al.load(store).answer.x[1] == "fast" and al.verify(store)
    if assume:  # the choices that stay well under the best need few runs
        assert result.calls < 0.7 * sum(alone(c, K, al.Maximum(0.03)).calls for c in OFFSET)
    result.plot(inputs=["x", "corner"]).png(40)


def test_the_other_goals():
    def run(goal):
        return al.Loop(f, INPUTS, K, target=goal, rng=0).run()

    broken = run(al.Spec(low=-2.5))
    assert broken.stop == "violated" and broken.answer.x[1] == "<b>$x$"
    assert run(al.Spec(low=-3.3, high=4.5)).answer.verdict == "holds"
    labels = run(al.SafeSet(high=0.5, within=0.2)).answer
    X, y = everywhere(al.Domain(INPUTS))
    assert (y[labels.safe(X)] <= 0.5).all() and (y[~labels.safe(X)] > 0.3).all()
    assert labels.share[0] - 0.03 < (y <= 0.5).mean() < labels.share[1] + 0.03


def test_a_relative_goal_allows_each_choice_its_own_sign():
    domain = {"sign": al.Choice([-1, 1]), "x": (1, 2)}
    result = al.Loop(np.prod, domain, al.Slopes({"x": (-2, 2)}), target=al.Relative(0.05)).run()
    X = np.array([[s, x] for s in (-1, 1) for x in np.linspace(1, 2, 99)])
    assert result.stop == "target" and abs(result.predict(X) / X.prod(1) - 1).max() <= 0.05


def test_a_region_may_depend_on_the_choice_and_leave_one_out():
    domain = al.Domain({"top": al.Choice([-1, 1, 3]), "x": (0, 4)}, LinearConstraint([-1, 1], ub=0))
    result = al.Loop(lambda x: np.sin(x[1]), domain, al.Lipschitz(1), target=0.05, rng=0).run()
    X = np.array([[top, x] for top in (1, 3) for x in np.linspace(0, top, 99)])
    assert result.stop == "target" and (result.X[:, 1] <= result.X[:, 0]).all()
    assert abs(result.predict(X) - np.sin(X[:, 1])).max() <= result.certificate.bound
    assert result.query(al.Maximum(0.2)).settled


def test_a_choice_that_always_fails_does_not_stop_the_others():
    def simulator(x):
        return np.nan if x[1] == "fast" else f(x)

    result = al.Loop(simulator, INPUTS, K, target=0.3, rng=0).run()
    assert result.stop == "failures" and result.certificate.bound == np.inf
    X, y = everywhere(result.domain)
    works = X[:, 1] != "fast"
    assert abs(result.predict(X) - y)[works].max() <= 0.3


def test_a_hybrid_learns_only_of_the_choice_that_it_ran():
    hybrid = al.Loop(f, INPUTS, K, target=0.5, rng=0).run().hybrid(f, 0.1)
    X, y = everywhere(hybrid.domain, 200)
    assert abs(hybrid(X) - y).max() <= 0.1 and 0 < hybrid.calls < 200
    assert set(hybrid.X[:, 1]) == set(OFFSET)


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi"])
def test_one_model_of_all_choices_is_certified_on_each(method):
    domain, x = {"k": al.Choice([1, 2]), "x": (0, 1)}, np.linspace(0, 1, 11)
    X = np.array([[k, at] for k in (1, 2) for at in x])
    y, model = X[:, 1] + np.where(X[:, 0] == 2, 0.3, 0.1), al.Wrapped(lambda X: X[:, 1], 1)
    assert 0.3 <= al.certify(model, X, y, domain, al.Lipschitz(1), method=method).bound < 0.46
    assert al.certify(model, X[:11], y[:11], domain, al.Lipschitz(1), method=method).bound == np.inf


def test_a_replay_names_the_choice_that_is_short():
    X, y = everywhere(al.Domain(INPUTS))
    replay = al.replay(X, y, INPUTS, K, target=0.35, rng=0)
    assert replay.stop == "target" and replay.calls < replay.needed["random"] <= len(X)
    kept = X[:, 1] != "fast"
    short = al.replay(X[kept], y[kept], INPUTS, K, target=0.35, rng=0)
    assert short.stop == "budget" and set(short.next_points[:, 1]) == {"fast"}


@pytest.mark.parametrize("assume", [K, al.Curvature(4)], ids=repr)
def test_a_guard_is_fitted_to_all_choices_at_once(assume):
    corners = np.array([[x, c, y] for x in (0, 2) for c in OFFSET for y in (0, 1)], object)
    X = np.vstack([corners, everywhere(al.Domain(INPUTS), 300)[0]])
    y, (unseen, truth) = list(map(f, X)), everywhere(al.Domain(INPUTS))
    model = al.Interpolant().fit(X, y, domain=INPUTS, assume=assume)
    bound = al.certify(model, X, y, INPUTS, assume).bound
    assert abs(model.predict(unseen) - truth).max() <= bound < 0.7


def test_what_is_not_covered_is_told_by_the_inputs_that_confine_it():
    def simulator(x):
        return np.nan if x[0] == "slow" and x[1] > 0.7 else x[1]

    domain = {"corner": al.Choice(["fast", "slow"]), "a": (0, 1), "b": (0, 1)}
    result = al.Loop(simulator, domain, al.Lipschitz(1), target=0.1, rng=0).run()
    line = next(line for line in repr(result).splitlines() if "not covered" in line)
    assert "parts of corner 'slow', a 0." in line and line.endswith(" to 1")
