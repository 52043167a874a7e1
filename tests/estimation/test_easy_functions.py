"""Early stops where f is easy or most inputs are idle, and which inputs matter."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import adaptive_lip as al
from adaptive_lip.estimation.importance import ranking, total_indices

from .test_estimates import GRID, assert_holds, run


def cube(d):
    return [(0, 1)] * d


def near_faces(d):
    return np.random.default_rng(1).uniform(-0.3, 1.3, (5000, d)).clip(0, 1)


def sparse(X):
    return np.sin(4 * X[:, 0]) * X[:, 1] + 2 * (X[:, 2] - 0.4) ** 2 + 0.1 * (X[:, 3] - X[:, 4])


@pytest.mark.parametrize(
    ("d", "f", "calls"),
    [
        (2, lambda X: X[:, 0] ** 3 - X[:, 0] * X[:, 1], 100),
        (8, lambda X: np.sin(5 * X + np.arange(8)).sum(1) / 4, 200),
    ],
)
def test_a_polynomial_or_an_additive_function_stops_early(d, f, calls):
    result = run(f, domain=cube(d))
    assert (result.stop, result.calls <= calls) == ("target", True)
    assert_holds(result, f, near_faces(d))


@pytest.mark.parametrize(("d", "calls", "seed"), [(20, 220, 0), (20, 220, 1), (50, 280, 2)])
def test_idle_inputs_cost_little_and_are_ranked_last(d, calls, seed):
    order = np.random.default_rng(seed).permutation(d)
    result = run(lambda X: sparse(X[:, order]), domain=cube(d), target=0.0268, rng=seed)
    assert (result.stop, result.calls <= calls) == ("target", True)
    assert_holds(result, lambda X: sparse(X[:, order]), near_faces(d))
    indices = total_indices(result.predict, result.domain, np.ones(1, bool))
    assert set(list(indices)[:3]) == {f"x{j}" for j in order[:3]}
    assert len(repr(result)) < 700 + 12 * d


def test_a_small_error_that_the_bars_ruled_out_reopens_the_fit():
    def plane(X):
        return X.sum(1)

    first = run(plane)
    hidden = max(first.X[-60:], key=lambda x: np.linalg.norm(first.X[:-60] - x, axis=1).min())

    def f(X):  # at that run of the audit, a tenth of the target
        return plane(X) + 0.1 * np.maximum(1 - ((X - hidden - 0.03) ** 2).sum(1) / 0.0025, 0) ** 3

    result = run(f)
    assert result.certificate.audit.attempt > 1
    assert_holds(result, f, GRID)


def test_a_kink_at_any_corner_of_five_inputs_is_run():
    corner = np.array([1, 0, 0, 1, 0])
    result = run(
        lambda X: X.sum(1) + np.maximum(0.3 - abs(X - corner).sum(1), 0),
        domain=cube(5),
        max_calls=130,
    )
    assert result.stop == "budget"
    assert (corner == result.X).all(1).any()


def test_a_root_at_an_edge_is_probed_at_ever_shorter_steps():
    def f(X):
        return np.sqrt(X[:, :4] @ [0.6, 1.4, 1.0, 0.8]) + np.sin(X @ [0.3, -0.2, 0.4, 0.1, 0.5])

    result = run(f, domain=cube(5), target=0.06, rng=2, max_calls=250)
    X = np.c_[np.kron(np.geomspace(1e-4, 0.1, 30)[:, None], np.eye(4)), np.full(120, 0.5)]
    assert abs(result.predict(X) - f(X)).max() <= result.certificate.bound
    assert (result.X[:, :4].sum(1) < 0.02).any(where=result.X[:, :4].any(1))


def indices_of(f, domain, m=1):
    def predict(X):
        assert domain.contains(X).all()
        return f(X)

    found = total_indices(predict, domain, np.ones(m, bool))
    assert list(found.values()) == sorted(found.values(), reverse=True)
    return [found[name] for name in domain.names]


def test_the_indices_of_ishigamis_function():
    def f(X):
        return np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2

    found = indices_of(f, al.Domain([(-np.pi, np.pi)] * 3 + [2.0]))
    assert found == pytest.approx([0.5576, 0.4424, 0.2437, 0], abs=0.02)


def test_discrete_inputs_count_at_their_values():
    domain = al.Domain([al.Integer(0, 1), al.Choice([0.0, 0.1, 3.0]), (0, 3)])
    parts = np.array([1 / 4, np.var([0, 0.1, 3]), 9 / 12])
    assert indices_of(lambda X: X.sum(1), domain) == pytest.approx(parts / parts.sum(), abs=0.01)


def test_in_a_region_an_input_moves_only_as_far_as_the_others_allow():
    triangle = al.Domain(cube(2), where=LinearConstraint([1, 1], ub=1))
    # Var x = 1/18, and the mean of Var(x | y) = (1 − y)² / 12 is 1/24.
    assert indices_of(lambda X: X[:, 0], triangle) == pytest.approx([0.75, 0], abs=0.04)


def test_a_few_outputs_count_alike_and_a_fields_by_their_variance():
    square = al.Domain(cube(2))
    few = indices_of(lambda X: np.c_[X[:, 0], 1e6 * X[:, 1], 0 * X[:, 0]], square, 3)
    field = indices_of(lambda X: np.repeat(X * [1, 3], 20, axis=1), square, 40)
    assert few + field == pytest.approx([0.5, 0.5, 0.1, 0.9], abs=0.01)
    assert indices_of(lambda X: 0 * X[:, 0], square) == [0, 0]


def test_a_ranking_is_short():
    line = ranking({f"x{j}": 0.1 * (j < 8) for j in range(50)})
    assert line.startswith("x0, x1, x2, x3, x4, in order of importance; then 3 more; 42 with")
