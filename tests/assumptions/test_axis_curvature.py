from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.designs.base import Requirement
from adaptive_lip.designs.lookup import design_for
from benchmarks.problems import PROBLEMS

from ..curved import (
    assert_holds,
    corridor,
    design,
    grid,
    half_width,
    interval,
    random_boxes,
    reaches,
    spline,
)

seeds = st.integers(0, 2**31)
ROUND = al.AxisCurvature([(-8, 8), (-2, 2)])


def at_the_limits(rng, limits):
    """Each pure second derivative is at one of its limits everywhere; the mixed ones are large."""
    (low, high), periods = np.array(limits).T, rng.uniform(0.1, 1.5, len(limits))

    def f(X):
        bends = spline(X, periods) @ (high - low) / 2 + (X * X) @ (high + low) / 4
        return bends + 30 * (X - 0.4).prod(-1)

    return f


def damaged(rng, kind, d):
    def some_grid():
        return grid(*[rng.uniform(-0.3, 1.3, rng.integers(2, 6)).clip(0, 1) for _ in range(d)])

    X = some_grid()
    return {
        "whole": X,
        "holes": X[rng.random(len(X)) < 0.7],
        "extras": np.vstack([X, rng.random((10, d))]),
        "two": np.vstack([X, some_grid()]),
        "rounded": np.where(rng.random(X.shape) < 0.1, X.round(2), X),
        "jittered": (X + rng.choice([0, 2e-16, 1e-12], X.shape)).clip(0, 1),
    }[kind]


@pytest.mark.parametrize("kind", ["whole", "holes", "extras", "two", "rounded", "jittered"])
@given(seeds, st.integers(1, 4), st.sampled_from([0, 0.01]))
def test_functions_at_the_limits_stay_inside_and_bands_hold_the_corridor(kind, seed, d, noise):
    rng = np.random.default_rng(seed)
    limits = np.sort(5 * rng.normal(size=(d, 2)))
    f, X = at_the_limits(rng, limits), damaged(rng, kind, d)
    limits[0, 1] += np.inf if seed % 5 == 0 else 0
    y = f(X) + noise * rng.choice([-1, 1], len(X))
    found = corridor(al.AxisCurvature(limits), X, y, noise)
    found.check()
    boxes, points = random_boxes(rng, 10, d)
    lower, upper = (side.reshape(10, -1, 1) for side in interval(found, points.reshape(-1, d)))
    assert (lower[..., 0] <= f(points)).all() and (f(points) <= upper[..., 0]).all()
    for slope in (None, torch.tensor(rng.normal(size=(10, 1, d)))):
        assert_holds(found.band(boxes, slope), boxes, points, lower, upper)
    assert (upper - lower <= found.width(boxes).numpy()[:, None]).all()


@given(seeds)
def test_no_sampled_box_does_better(seed):
    rng = np.random.default_rng(seed)
    limits, axes = np.array([(-3, 1), (0.5, 2)]), np.sort(rng.random((2, 5)))
    f, X = at_the_limits(rng, limits), grid(*axes)[rng.random(25) < 0.6]
    found, sampled = corridor(al.AxisCurvature(limits), X, f(X)), set(map(tuple, X))
    for box in product(*(combinations(axis, 2) for axis in axes)):
        if sampled >= set(product(*box)):
            (a, b), corners = np.transpose(box), f(grid(*box)).reshape(2, 2)
            x = rng.uniform(a, b, (5, 2))
            level, sags = RegularGridInterpolator(box, corners)(x), (x - a) * (b - x) / 2
            lower, upper = interval(found, x)
            assert (upper[:, 0] <= level - sags @ limits[:, 0] + 1e-8).all()
            assert (lower[:, 0] >= level - sags @ limits[:, 1] - 1e-8).all()


def test_the_width_on_a_grid_is_exact_whatever_the_cross_terms():
    X = grid(np.linspace(0, 1, 5), np.linspace(0, 1, 3))
    found = corridor(
        ROUND, np.vstack([X, X[:4], [[0.3, 0.7]]]), np.r_[1e3 * X.prod(1), 0, 0, 0, 0, 210]
    )
    assert found.width(Boxes.cube(2)).item() / 2 == pytest.approx(8 / 128 + 2 / 32)
    assert [axis.tolist() for axis in found.cuts] == [[0.25, 0.5, 0.75], [0.5]]


@pytest.mark.parametrize("lost", range(25))
def test_one_missing_node_leaves_a_finite_bound(lost):
    X = np.delete(grid(*[np.linspace(0, 1, 5)] * 2), lost, axis=0)
    assert half_width(corridor(ROUND, X, X.prod(1)))[0] < 0.15


@pytest.mark.parametrize("n", [0, 1, 500])
def test_scattered_samples_give_no_bound(n):
    found = corridor(ROUND, np.random.default_rng(0).random((n, 2)), np.zeros(n))
    found.check()
    assert np.isinf(interval(found, [[0.5, 0.5]])).all()
    assert found.width(Boxes.cube(2)).isinf().all()


def test_many_unrelated_planes_do_not_void_the_grid():
    X = grid(*[np.linspace(0, 1, 6)] * 3)
    edges = np.eye(3).repeat(400, 0) * np.random.default_rng(0).random((1200, 1))
    found = corridor(al.AxisCurvature([(-1, 1)] * 3), np.vstack([X, edges]), np.zeros(1416))
    assert len(found.grid.low) < 2e6
    assert np.ptp(interval(found, [[0.5, 0.5, 0.5]])) <= 0.0301


def test_each_output_has_its_own_limits():
    X, sizes = grid(np.linspace(0, 2, 5)), np.array([1.0, 1000.0])
    assumption = al.AxisCurvature({"T": (0, sizes)})
    found = corridor(assumption, X, X**2 * sizes / 2, domain={"T": (0, 2)})
    found.check()
    assert half_width(found) == pytest.approx(sizes / 64)
    assert (
        repr(al.AxisCurvature(**assumption.arguments())) == "AxisCurvature({'T': (0, [1, 1000])})"
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_refutation_names_three_samples_and_the_limit(sign):
    X = grid([0, 1, 2], [0, 3, 10])
    y, domain = sign * 1.5 * X[:, 1] ** 2, {"a": (0, 2), "b": (0, 10)}
    with pytest.raises(al.AssumptionError, match=f"'b' must include {3 * sign}") as error:
        corridor(ROUND, X, y, domain=domain).check()
    assert error.value.needed == pytest.approx(3 * sign)
    assert X[list(error.value.rows), 1].tolist() == [0, 3, 10]
    assert corridor(ROUND, X, y / 3, domain=domain).utilization() == pytest.approx(0.5)


def test_samples_moved_onto_one_plane_refute_nothing_on_a_steep_line():
    X = 0.5 + np.array([[0], [2e-15], [1e-6], [2e-6]])
    found = corridor(al.AxisCurvature([(0, 0)]), X, 1e6 * (X[:, 0] - 0.5))
    found.check()
    lower, upper = interval(found, [[0.75]])
    assert lower <= 2.5e5 <= upper


def test_other_refutations():
    X = np.linspace(0, 1, 500)[:, None]
    with pytest.raises(al.AssumptionError, match="must include"):
        corridor(al.AxisCurvature([(-1, 1)]), X, X[:, 0] ** 2, noise=0.01).check()
    with pytest.raises(al.AssumptionError, match="noise must be at least 0.5"):
        corridor(ROUND, [[0.5, 0.5]] * 2, [1, 2]).check()
    with pytest.raises(al.AssumptionError, match="all the lines"):
        corridor(ROUND, [[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]], [0, 0, 9, 9]).check()


@pytest.mark.parametrize("limits", [1.0, [(1, -1), (0, 1)], [(0, 1)], {"x0": (0, 1)}])
def test_bad_arguments(limits):
    with pytest.raises(al.InputError, match="AxisCurvature"):
        corridor(al.AxisCurvature(limits), [[0, 0]], [0])


def test_too_many_inputs_for_a_grid_are_refused():
    with pytest.raises(al.InputError, match="at most 20 inputs"):
        corridor(al.AxisCurvature([(-1, 1)] * 30), np.zeros((1, 30)), [0])


@given(seeds, st.integers(1, 5), st.sampled_from([0, 0.02, 3]))
def test_designs_meet_their_requirement_and_no_grid_with_faces_is_smaller(seed, d, noise):
    rng = np.random.default_rng(seed)
    bends = 10 ** rng.uniform(-1, [4, 3, 2, 1.5, 1][d - 1], d) * (rng.random(d) < 0.9)
    assumption = al.AxisCurvature([(0, 2 * bend) for bend in bends])
    plan = design(assumption, d, 1.0, noise=noise)
    X = plan.points()
    assert reaches(corridor(assumption, X, X.prod(1), noise), 1 + noise)
    cells = grid(*[np.arange(1, 3 + 2 * np.sqrt(bend)) for bend in bends])
    assert plan.calls == len(X) <= (cells + 1).prod(1)[(bends / cells**2).sum(1) <= 7.98].min()


def test_the_design_for_flame_survives_physical_units():
    problem, need = PROBLEMS["flame"], Requirement(np.array([8.5]), True)
    assumption, domain = al.AxisCurvature(problem.axis_curvature), al.Domain(problem.domain)

    def on(X):
        return corridor(assumption, X, np.zeros(len(X)), domain=problem.domain)

    X = domain.from_unit(design_for(on(np.empty((0, 3))), need).points())
    assert len(X) < 1311 and reaches(on(X), 8.5)
    assert len(design_for(on(X[:500]), need).points()) == len(X) - 500


@pytest.mark.parametrize("factor", [1.2, 2, 4, 30])
def test_a_tighter_target_reuses_planes_where_that_is_cheaper(factor):
    X = design(ROUND, 2, 0.003).points()
    more, afresh = (design(ROUND, 2, 0.003 / factor, start) for start in (X, None))
    assert more.calls <= afresh.calls + len(X) * (0.5 if factor == 4 else 1)
    X = np.vstack([X, more.points()])
    assert len(X) == more.calls and reaches(corridor(ROUND, X, X.prod(1)), 0.003 / factor)


def test_every_prefix_of_a_design_is_an_even_grid():
    X = design(ROUND, 2, 1e-3).points()
    for n in (30, 100, 300, 600):
        assert half_width(corridor(ROUND, X[:n], np.zeros(n)))[0] < 4e-3 * len(X) / n


@pytest.mark.parametrize("tries", [1, 2])
@pytest.mark.parametrize("lost", [0, 3, 8, 40])
def test_a_design_goes_round_a_failed_node(lost, tries):
    X = design(ROUND, 2, 0.02).points()
    failed, X = X[[lost]], np.delete(X, lost, axis=0)
    for _ in range(tries):
        detour = design(ROUND, 2, 0.02, X, failed=failed).points()
        failed = np.vstack([failed, detour])
    X = np.vstack([X, detour])
    assert len(detour) <= tries and reaches(corridor(ROUND, X, X.prod(1)), 0.02)


def test_a_forecast_saves_calls_without_the_guard():
    blind = design(ROUND, 2, 1e-3, guarded=False)
    flat = design(ROUND, 2, 1e-3, guarded=False, forecast=lambda u: u[:, :1])
    assert blind.wants_values and flat.calls < 0.6 * blind.calls


@given(seeds, st.integers(1, 3))
def test_the_corridor_goes_on_past_the_faces(seed, d):
    rng = np.random.default_rng(seed)
    limits, X = np.sort(5 * rng.normal(size=(d, 2))), grid(*[np.linspace(0, 1, 4)] * d)
    f, far = at_the_limits(rng, limits), rng.uniform(-1, 2, (50, d))
    lower, upper = interval(corridor(al.AxisCurvature(limits), X, f(X)), far)
    assert np.isfinite([lower, upper]).all()
    assert (lower[:, 0] <= f(far)).all() and (f(far) <= upper[:, 0]).all()


@given(seeds, st.integers(1, 3), st.sampled_from([0, 0.01]))
def test_bands_hold_the_corridor_past_the_faces(seed, d, noise):
    rng = np.random.default_rng(seed)
    limits, X = np.sort(5 * rng.normal(size=(d, 2))), grid(*[np.linspace(0, 1, 2 + seed % 3)] * d)
    found = corridor(al.AxisCurvature(limits), X, at_the_limits(rng, limits)(X), noise)
    boxes, points = random_boxes(rng, 60, d)
    boxes, points = Boxes(3 * boxes.low - 1, 3 * boxes.high - 1), 3 * points - 1
    lower, upper = (side.reshape(60, -1, 1) for side in interval(found, points.reshape(-1, d)))
    assert_holds(found.band(boxes), boxes, points, lower, upper)
    assert (upper - lower <= found.width(boxes).numpy()[:, None]).all()


def test_a_loop_goes_round_failed_runs():
    calls = []

    def simulator(x):
        calls.append(x)
        return np.nan if len(calls) in (1, 30, 90) else x.prod()

    result = al.Loop(
        simulator, [(0, 1)] * 2, ROUND, target=0.01, surrogate="interpolant", checks=0
    ).run()
    assert result.stop == "target" and result.calls <= design(ROUND, 2, 0.01).calls + 3


def test_a_loop_that_runs_out_of_calls_leaves_an_even_grid():
    options = {"target": 1e-4, "surrogate": "interpolant", "max_calls": 300}
    result = al.Loop(np.prod, [(0, 1)] * 2, ROUND, **options).run()
    assert result.stop == "budget" and result.certificate.bound < 0.005
