"""Estimates under a `where` and with whole numbers, and the `where` that a remedy offers."""

import re

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import adaptive_lip as al
from adaptive_lip.estimation.survey import climb
from adaptive_lip.estimation.window import Window, corners

from .test_estimates import SQUARE, assert_holds, run, wave


def radius(X, centre=0.5):
    return np.linalg.norm(X - centre, axis=1)


def simplex(d):
    return al.Domain([(0, 1)] * d, where=LinearConstraint(np.ones(d), ub=1))


def on_square(where):
    return al.Domain(SQUARE, where=where)


def only_inside(f, domain):
    def simulator(X):
        assert domain.contains(X).all()
        return f(X)

    return simulator


def fine_grid(domain):
    X = np.indices((501, 501)).reshape(2, -1).T / 500
    return X[domain.contains(X)][::-3]


RING = on_square(lambda X: abs(radius(X) - 0.4) <= 0.1)
REGIONS = {
    "steep at its edge": (simplex(2), lambda X: np.sqrt(1.01 - X.sum(1)) + wave(X)),
    "ring round a pole": (RING, lambda X: 1 / radius(X) + wave(X)),
    "thin": (
        on_square(LinearConstraint([1, -1], -0.003, 0.003)),
        lambda X: wave(X) + X @ [99, -99],
    ),
    "tiny": (on_square(lambda X: radius(X) < 0.02), lambda X: wave(25 * X)),
    "horn": (on_square(lambda X: X[:, 1] <= X[:, 0] ** 4), lambda X: np.exp(-30 * X[:, 0])),
    "island": (
        on_square(lambda X: (X[:, 0] < 0.6) | (radius(X, [0.66, 0.5]) < 0.02)),
        lambda X: X.sum(1) + 0.3 * (X[:, 0] > 0.6),
    ),
    "jump across a gap": (
        on_square(lambda X: abs(X[:, 1] - 0.3 - 0.4 * X[:, 0] ** 2) > 0.05),
        lambda X: wave(X) + (X[:, 1] > 0.3 + 0.4 * X[:, 0] ** 2),
    ),
}


@pytest.mark.parametrize("name", REGIONS)
def test_the_estimate_holds_up_to_the_edge(name):
    domain, f = REGIONS[name]
    result = run(only_inside(f, domain), domain=domain)
    assert (result.stop, len(result.failures)) == ("target", 0)
    assert_holds(result, f, fine_grid(domain))


def test_runs_reach_each_edge_and_the_audit_is_uniform():
    result = run(wave, domain=RING, coverage=0.99)
    assert [radius(result.X).min(), radius(result.X).max()] == pytest.approx([0.3, 0.5], abs=1e-6)
    inner = radius(result.certificate.audit.X) < 0.4
    assert inner.mean() == pytest.approx((16 - 9) / (25 - 9), abs=0.08)


def test_the_region_is_asked_in_batches():
    sizes = []
    result = run(wave, domain=on_square(lambda X: sizes.append(len(X)) or radius(X) <= 0.5))
    assert result.stop == "target"
    assert np.mean(sizes) > 30


@pytest.mark.parametrize("d", [2, 4, 8])
def test_the_corners_of_a_simplex_are_found(d):
    found = corners(simplex(d))
    assert abs(found[:, None] - np.eye(d)).max(2).min(0).max() < 1e-3


@pytest.mark.parametrize("d", [2, 6])
def test_a_climb_follows_a_curved_edge(d):
    slopes, ball = np.linspace(-1, 2, d), al.Domain([(0, 1)] * d, where=lambda X: radius(X) <= 0.5)
    _, top = climb(lambda u: (u - 0.5) @ slopes, Window.whole(ball), np.full(d, 0.5))
    assert top == pytest.approx(np.linalg.norm(slopes) / 2, rel=1e-4)


def test_each_goal_is_answered_for_the_region_alone():
    def f(X):
        return 2 + X @ [0.6, 0.8]

    top, X = 2.7 + 0.5, fine_grid(RING)  # the square's is 3.4
    best, spec, safe, relative = (
        run(only_inside(f, RING), domain=RING, target=goal)
        for goal in (
            al.Maximum(1e-3),
            al.Spec(high=3.25),
            al.SafeSet(high=2.7, within=0.02),
            al.Relative(1e-3),
        )
    )
    assert best.answer.low <= top <= best.answer.high <= top + 1e-3
    assert spec.answer.verdict == "holds"
    assert safe.answer.share[0] <= 0.5 <= safe.answer.share[1]
    assert (f(X)[safe.answer.safe(X)] <= 2.7).all()
    assert abs(relative.predict(X) / f(X) - 1).max() <= relative.answer.bound <= 1e-3


def test_a_whole_number_costs_no_more_than_a_range():
    def f(X):
        return np.sin(X[:, 0] * X[:, 1] / 2)

    domain = al.Domain([al.Integer(2, 9), (0, 3)])
    result = run(only_inside(f, domain), domain=domain)
    assert result.calls <= run(f, domain=[(2, 9), (0, 3)]).calls
    assert_holds(
        result, f, np.array([(k, x) for k in range(2, 10) for x in np.linspace(0, 3, 300)])
    )


def test_a_step_between_whole_numbers_is_no_jump_but_one_along_a_range_is():
    domain = [al.Integer(0, 5), (0, 1)]
    assert run(lambda X: X[:, 0] % 2 + np.sin(X[:, 1]), domain=domain).stop == "target"
    assert "a jump" in run(lambda X: X[:, 0] / 5 + (X[:, 1] > 0.37), domain=domain).remedy


@pytest.mark.parametrize("target", [1e-3, al.Maximum(1e-3)])
@pytest.mark.parametrize("levels", [(2,), (3, 3), (9, 9)])
def test_whole_numbers_are_each_run_once_at_most(levels, target):
    def f(X):
        return np.sin(77 * (X[:, 0] + 3.3 * X[:, -1]) ** 2)

    X = np.indices(levels).reshape(len(levels), -1).T
    result = run(f, domain=[al.Integer(0, k - 1) for k in levels], target=target)
    assert (result.stop, result.calls) == ("target", len(np.unique(result.X, axis=0)))
    assert result.y.max() == f(X).max()
    assert_holds(result, f, X)


@pytest.mark.parametrize("target", [0.01, al.Maximum(0.01)])
def test_a_level_that_keeps_one_point_is_settled_by_its_run(target):
    domain = al.Domain([al.Integer(0, 3), (0, 1)], where=LinearConstraint([1, 3], ub=3))
    result = run(lambda X: np.exp(X[:, 0]) + X[:, 1], domain=domain, target=target, max_calls=250)
    assert (result.stop, result.y.max()) == ("target", np.exp(3))


def test_a_whole_number_at_which_runs_fail_is_named():
    result = run(lambda X: np.where(X[:, 0] == 7, np.nan, X[:, 0]), domain=[al.Integer(0, 7)])
    assert (result.stop, result.certificate.bound) == ("failures", np.inf)


def test_runs_that_fail_on_the_very_edge_let_it_finish():
    result = run(lambda X: np.where(X.sum(1) > 1 - 1e-5, np.nan, wave(X)), domain=simplex(2))
    assert (result.stop, len(result.failures) > 0) == ("target", True)


def test_stored_runs_are_judged_on_the_region():
    def f(X):
        return np.exp(3 * X.sum(1))

    X = np.random.default_rng(0).random((300, 2))
    X, domain = X[X.sum(1) <= 1], simplex(2)
    model, tests = al.Patchwork().fit(X, f(X), domain=domain), fine_grid(domain)
    bound = al.certify(model, X, f(X), domain, None).bound
    assert abs(model.predict(tests) - f(tests)).max() <= bound < 0.05 * np.ptp(f(tests))
    assert al.certify(model, X, f(X), SQUARE, None).bound > 100 * bound


def test_the_forecast_knows_the_region():
    def forecast(domain):
        loop = al.Loop(lambda x: np.sin(30 * x[0] * x[1]), domain, target=0.01, max_calls=90, rng=0)
        loop.run()
        return loop.forecast().calls

    assert forecast(on_square(lambda X: X.max(1) < 0.3)) < forecast(SQUARE) / 3
    assert forecast([al.Integer(0, 9)] * 2) <= 100


def offered(result):
    """The domains that a remedy's code gives, once it is pasted."""
    code = re.findall(r"^ +where=(.*)$", result.remedy, re.M)
    return [al.Domain(result.domain, where=eval(each)) for each in code]


PARTS = {
    "a corner": lambda U: (U > 0.75).all(1),
    "oblique": lambda U: U @ [1, 0.7] > 1.2,
    "a disc": lambda U: radius(U, [0.6, 0.4]) < 0.2,
    "two corners": lambda U: abs(U[:, 0] - U[:, 1]) > 0.65,
}
ODD_UNITS = al.Domain({"p": al.Log(1e5, 1e7), "fixed": 3.0, "T": (1e7, 1e7 + 2)})


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(("flaw", "stop"), [(np.nan, "failures"), (1, "surrogate")])
def test_the_where_in_a_remedy_leaves_the_trouble_out(part, flaw, stop, tmp_path):
    def f(X):
        U = ODD_UNITS.to_unit(X)
        return wave(U) + np.where(PARTS[part](U), flaw, 0)

    result = run(f, domain=ODD_UNITS)
    assert result.stop == stop
    domain = offered(result)[0]
    assert domain.cover.volume > 0.5
    assert run(f, domain=domain).stop == "target"


def test_either_side_of_a_jump_in_many_inputs_can_be_kept():
    def f(X):
        return wave(X) + (X[:, 3] > 0.7)

    X = np.random.default_rng(0).random((5000, 5))
    below, above = (domain.contains(X) for domain in offered(run(f, domain=[(0, 1)] * 5)))
    assert X[below, 3].max() < 0.7 < X[above, 3].min()
    assert below.mean() + above.mean() > 0.8


def test_the_where_for_failures_keeps_a_bound_certified():
    def f(X):
        return np.where(PARTS["oblique"](X), np.nan, wave(X))

    (domain,) = offered(run(f, al.Lipschitz(3.7), target=0.3))
    result = run(f, al.Lipschitz(3.7), domain=domain, target=0.3)
    assert (result.stop, result.certificate.kind) == ("target", "certified")
