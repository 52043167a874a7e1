import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial import Delaunay
from sklearn.neighbors import KNeighborsRegressor

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.designs.face_lattice import thinnest
from benchmarks.problems import heat, plate, sine

from ..curved import (
    assert_holds,
    corridor,
    design,
    grid,
    half_width,
    interval,
    random_boxes,
    reaches,
    ridges,
    spline,
)

seeds = st.integers(0, 2**31)


def layout(rng, kind, d):
    X = rng.random((rng.integers(d + 2, 60), d))
    return {
        "scattered": X,
        "lattice": (3 * X).round() / 3,
        "cluster": 0.5 + 1e-3 * X,
        "twins": np.vstack([X, (X + 1e-9).clip(0, 1)]),
        "thin": X * np.append(1e-6, np.ones(d - 1)),
    }[kind]


def best_upper(X, y, x, low, high, noise=0.0):
    steps = X - x
    rows, half = np.column_stack([np.ones(len(X)), steps]), (steps**2).sum(1) / 2
    limits = np.concatenate([y - low * half + noise, high * half + noise - y])
    return -linprog(
        -np.eye(len(x) + 1)[0], np.vstack([rows, -rows]), limits, bounds=(None, None)
    ).fun


@pytest.mark.parametrize("kind", ["scattered", "lattice", "cluster", "twins", "thin"])
@given(seeds, st.sampled_from([1, 2, 3, 4, 8]), st.sampled_from([0, 0.01]))
def test_functions_at_the_limits_stay_inside(kind, seed, d, noise):
    rng = np.random.default_rng(seed)
    low, high = np.sort(rng.normal(size=2) * 5)
    f, X = ridges(rng, d, low, high), layout(rng, kind, d)
    y = f(X) + noise * rng.choice([-1, 1], len(X))
    found = corridor(al.Curvature(low=low, high=high), X, y, noise)
    found.check()
    boxes, points = random_boxes(rng, 8, d)
    lower, upper = interval(found, points.reshape(-1, d))
    values = f(points)[..., None]
    assert (lower <= values.reshape(-1, 1)).all() and (values.reshape(-1, 1) <= upper).all()
    for slope in (None, torch.tensor(rng.normal(size=(8, 1, d)))):
        assert_holds(found.band(boxes, slope), boxes, points, values, values)


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize(("d", "n"), [(1, 6), (2, 12), (3, 20), (5, 50)])
def test_matches_the_whole_linear_program(d, n, noise):
    rng = np.random.default_rng(d)
    X, queries = rng.random((n, d)), rng.uniform(-0.1, 1.1, (15, d)).clip(0, 1)
    y = ridges(rng, d, -1, 2)(X)
    lower, upper = interval(corridor(al.Curvature(low=-2, high=3), X, y, noise), queries)
    assert upper[:, 0] == pytest.approx([best_upper(X, y, x, -2, 3, noise) for x in queries])
    assert lower[:, 0] == pytest.approx([-best_upper(X, -y, x, -3, 2, noise) for x in queries])


@pytest.mark.parametrize("outputs", [1, 20])
@pytest.mark.parametrize("kind", ["scattered", "lines"])
def test_never_wider_than_delaunay(kind, outputs):
    rng = np.random.default_rng(0)
    X = rng.random((400, 2)) if kind == "scattered" else grid(np.linspace(0, 1, 300), [0, 0.4, 1])
    queries, mesh = rng.uniform(0.1, 0.9, (300, 2)), Delaunay(X)
    corners = X[mesh.simplices[mesh.find_simplex(queries)]] - queries[:, None]
    weights = np.linalg.inv(np.concatenate([np.ones((300, 3, 1)), corners], -1))[:, 0]
    y = np.outer(ridges(rng, 2, -0.5, 0.5)(X), np.ones(outputs))
    lower, upper = interval(corridor(al.Curvature(1), X, y), queries)
    assert ((upper - lower)[:, 0] <= (weights * (corners**2).sum(-1)).sum(1) + 1e-7).all()


@pytest.mark.parametrize("d", [2, 3, 7])
def test_bands_converge_to_points_and_ignore_the_batch(d):
    rng = np.random.default_rng(1)
    X, u = rng.random((80, d)), torch.tensor(rng.uniform(0.01, 0.99, (40, d)))
    found = corridor(al.Curvature(2), X, ridges(rng, d, -1, 1)(X))
    boxes = Boxes(u - 1e-7, u + 1e-7)
    band, (lower, upper) = found.band(boxes), found.at(u)
    assert (band.high - band.low).numpy() == pytest.approx((upper - lower).numpy(), abs=1e-4)
    assert found.band(boxes[7:8]).high.item() == pytest.approx(band.high[7].item(), abs=1e-14)


@pytest.mark.parametrize("size", [1e-170, 1.0, 1e170])
def test_a_tilted_band_touches_the_parabola_at_any_scale(size):
    found = corridor(al.Curvature(size), [[0], [1]], [0, 0])
    band = found.band(Boxes.cube(1), torch.tensor(np.full((1, 1, 1), 0.3 * size)))
    assert band.high.item() / size == pytest.approx(1 / 8 + 0.3**2 / 2)


@pytest.mark.parametrize("d", [2, 7])
@pytest.mark.parametrize("bend", [-3, 3])
def test_bands_hold_a_paraboloid_that_the_limits_leave_no_doubt_about(d, bend):
    rng = np.random.default_rng(d)
    f, X = ridges(rng, d, bend, bend), rng.random((30, d))
    boxes, points = random_boxes(rng, 20, d)
    band = corridor(al.Curvature(low=bend, high=bend), X, f(X)).band(boxes)
    assert_holds(band, boxes, points, f(points)[..., None], f(points)[..., None])


@pytest.mark.parametrize("columns", [1, 2])
def test_weights_pay_for_the_equalities_that_they_miss(columns):
    sites = corridor(al.Curvature(0), [[0], [1]], [[0, 0], [1, 1]]).sites
    index = np.tile([[[0], [1]]], columns)
    weights = torch.tensor(0.5 + 1e-11 * (index - 0.5))
    u, wanted = weights.new_tensor([[0.5]]), weights.new_tensor([1, 0])
    low, high = sites.total(u, index, weights, wanted).ends()
    assert (low <= 0.5).all() and (high >= 0.5).all() and (high - low < 1e-9).all()


def test_the_bound_on_a_grid_is_attained():
    X = grid(*[np.linspace(0, 1, 5)] * 2)
    found = corridor(al.Curvature(3), X, np.zeros(25))
    worst = -3 * spline(np.full(2, 0.125), 0.25).sum()
    assert worst <= half_width(found, 1e-3)[0] <= 1.002 * worst


@pytest.mark.parametrize("X", [np.empty((0, 2)), [[0.5, 0.5]], [[t, t] for t in (0, 0.3, 0.6, 1)]])
def test_samples_that_do_not_span_give_no_bound(X):
    found = corridor(al.Curvature(1), X, np.zeros(len(X)))
    found.check()
    assert np.isinf(interval(found, [[0.2, 0.7]])).all()
    assert found.width(Boxes.cube(2)).isinf().all()
    assert np.abs(interval(found, np.reshape(X, (-1, 2)))).max(initial=0) < 1e-11


def test_scale_offset_and_log_axes_change_nothing():
    rng = np.random.default_rng(2)
    u = (rng.random((30, 3)) * 1024).round() / 1024
    y = ridges(rng, 3, -1, 1)(u)
    X = np.column_stack([1e7 + u[:, 0], 1e-8 * u[:, 1], 10 ** (2 * u[:, 2])])
    domain = {"a": (1e7, 1e7 + 1), "b": (0, 1e-8), "c": al.Log(1, 100)}
    moved = corridor(al.Curvature(2, scale={"a": 1, "b": 1e-8, "c": 2}), X, y, domain=domain)
    assert half_width(moved) == pytest.approx(half_width(corridor(al.Curvature(2), u, y)))


@pytest.mark.parametrize("outputs", [2, 12])
def test_each_output_has_its_own_constant(outputs):
    X, sizes = grid(*[np.linspace(0, 1, 4)] * 2), np.geomspace(1, 1000, outputs)
    y = np.outer((X**2).sum(1) / 2, sizes)
    found = corridor(al.Curvature(per_output=sizes), X, y)
    found.check()
    assert half_width(found) / sizes == pytest.approx(np.full(outputs, 1 / 36), rel=0.02)
    y[:, 1] *= 1.5
    with pytest.raises(al.AssumptionError, match=r"y\[1\]") as error:
        corridor(al.Curvature(per_output=sizes), X, y).check()
    assert error.value.needed == pytest.approx(1.5 * sizes[1])


def test_a_linear_field_needs_six_runs():
    X = design(al.Curvature(0), 4, 1e-6).points()
    found = corridor(al.Curvature(0), X, np.array([heat(x) for x in X]))
    found.check()
    x = np.array([0.9, 0.2, 0.8, 1.0])
    lower, upper = interval(found, [x])
    assert len(X) == 6 and reaches(found, np.full(1024, 1e-9))
    assert (lower <= heat(x).ravel()).all() and (heat(x).ravel() <= upper).all()


def test_one_limit_closes_one_side():
    X = grid(*[np.linspace(0, 1, 5)] * 2)
    found = corridor(al.Curvature(low=0), X, np.abs(X - 0.3).sum(1))
    found.check()
    boxes, points = random_boxes(np.random.default_rng(0), 50, 2)
    values, band = np.abs(points - 0.3).sum(-1, keepdims=True), found.band(boxes)
    assert_holds(band, boxes, points, values, values)
    assert band.high.isfinite().all() and band.low.isinf().all()
    assert not found.closes and found.utilization() is None
    with pytest.raises(al.AssumptionError, match="widen by at least"):
        corridor(al.Curvature(high=0), X, np.abs(X - 0.3).sum(1)).check()


def steep_right(X):
    return (X * X).sum(-1) / 2 + 49 / 2 * np.maximum(X[..., 0] - 0.7, 0) ** 2


REGIONS = al.Regions([({"x0": (0, 0.7)}, 1)], elsewhere=50)


@pytest.mark.parametrize(
    "assumption",
    [
        al.Curvature(REGIONS),
        al.Curvature(lambda low, high: np.where(high[:, 0] > 0.7, 50, 1)),
        al.Curvature(low=1, high=REGIONS),
        al.Curvature(low=lambda low, high: 1 - high[:, 0], high=REGIONS),
        al.Curvature(al.Regions([({"x0": (0, 0.7)}, 1)], elsewhere=np.inf)),
    ],
)
def test_regional_constants(assumption):
    rng = np.random.default_rng(3)
    X = rng.random((300, 2))
    found = corridor(assumption, X, steep_right(X))
    found.check()
    boxes, points = random_boxes(rng, 300, 2)
    values = steep_right(points)[..., None]
    assert_holds(found.band(boxes), boxes, points, values, values)
    lower, upper = interval(found, [[0.3, 0.5], [0.85, 0.5]])
    assert (upper - lower)[0] < 0.005 < (upper - lower)[1]
    with pytest.raises(al.AssumptionError):
        corridor(assumption, X, steep_right(X[:, ::-1])).check()


@pytest.mark.parametrize("X", [np.random.default_rng(4).random((50, 3)), grid([0, 0.2, 1], [0.5])])
def test_refutation_names_samples_that_suffice(X):
    y = 3.5 * (X * X).sum(1)
    with pytest.raises(al.AssumptionError, match="M must be at least 7 ") as error:
        corridor(al.Curvature(1), X, y).check()
    rows = list(error.value.rows)
    with pytest.raises(al.AssumptionError):
        corridor(al.Curvature(6.9), X[rows], y[rows]).check()
    assert corridor(al.Curvature(14), X, y).utilization() == pytest.approx(0.5)


def test_far_samples_refute_what_noise_hides_nearby():
    X = np.linspace(0, 1, 2000)[:, None]
    with pytest.raises(al.AssumptionError):
        corridor(al.Curvature(1), X, X[:, 0] ** 2, noise=0.01).check()


@pytest.mark.parametrize("length", [0, 1])
def test_samples_barely_off_a_point_or_a_line_refute_nothing(length):
    rng = np.random.default_rng(0)
    X = 0.25 + length * rng.random((20, 1)) / 2 + 1e-12 * rng.random((20, 3))
    for assumption in (al.Curvature(0), al.Curvature(low=0)):
        corridor(assumption, X, 1e3 * (X[:, 0] - X[:, 1])).check()


def test_repeats():
    X, y = [[0.0], [0.5], [0.5], [1.0]], [1.5, 1, 2, 1.5]
    with pytest.raises(al.AssumptionError, match="noise must be at least 0.5") as error:
        corridor(al.Curvature(100), X, y).check()
    found = corridor(al.Curvature(100), X, y, noise=0.6)
    found.check()
    assert error.value.rows == (1, 2)
    assert np.ravel(interval(found, [[0.5]])) == pytest.approx([1.4, 1.6])


def test_the_kink_in_plate_refutes_a_modest_constant():
    domain = [(20, 60), (20, 60), (1000, 3000), (0.3, 0.7)]
    X = grid([20, 60], [20, 60], [1000, 3000], np.linspace(0.3, 0.7, 9))
    assumption = al.Curvature(100, scale=[40, 40, 2000, 0.4])
    with pytest.raises(al.AssumptionError, match="kink"):
        corridor(assumption, X, [plate(x) for x in X], domain=domain).check()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "just one of"),
        ({"M": 1, "low": 0}, "just one of"),
        ({"M": -1}, "at least 0"),
        ({"M": np.nan}, "finite"),
        ({"M": [1, 2]}, "per_output="),
        ({"M": "steep"}, "real numbers"),
        ({"low": 2, "high": 1}, "low <= high"),
        ({"low": np.nan}, "low <= high"),
        ({"low": 2, "high": REGIONS}, "low <= high"),
        ({"M": 1, "scale": [1, 0]}, "scale"),
        ({"per_output": [1, 2]}, "shape"),
        ({"M": lambda low, high: -1}, "at least 0"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(al.InputError, match=words):
        corridor(al.Curvature(**arguments), [[0, 0]], [0])


@pytest.mark.parametrize(
    ("assumption", "shown"),
    [
        (al.Curvature(2, scale=[1, 2]), "Curvature(2, scale=[1.0, 2.0])"),
        (al.Curvature(low=-1, high=0.5), "Curvature(low=-1, high=0.5)"),
        (al.Curvature(per_output=[3], estimated=True), "Curvature(per_output=[3], estimated=True)"),
        (al.Curvature(REGIONS), "Curvature(regional, 1 to 50)"),
    ],
)
def test_arguments_build_it_again(assumption, shown):
    again = al.Curvature(**assumption.settled(al.Domain([(0, 1)] * 2)).arguments())
    assert repr(again) == shown


def best_grid(sides):
    """The fewest points of any grid whose cells' half-diagonal is at most 1."""
    cells = grid(*[np.arange(1, np.ceil(2 * side) + 2) for side in sides])
    return (cells + 1).prod(1)[((sides / cells) ** 2).sum(1) <= 4].min()


@given(seeds, st.integers(1, 5))
def test_lattices_are_counted_right_and_never_worse_than_a_grid(seed, d):
    sides = np.random.default_rng(seed).uniform(0.2, [50, 50, 15, 7, 4][d - 1], d)
    lattice = thinnest(tuple(sides))
    assert len(np.unique(lattice.points(), axis=0)) == lattice.count <= best_grid(sides)


@pytest.mark.parametrize("seed", range(12))
def test_designs_meet_their_requirement(seed):
    d = 1 + seed % 4
    scale = np.random.default_rng(seed).uniform(0.5, 3, d)
    assumption, tolerance = al.Curvature(1, scale=scale), [1e-4, 1e-3, 5e-3, 0.02][d - 1]
    X = design(assumption, d, tolerance, noise=0.01).points()
    assert reaches(corridor(assumption, X, np.zeros(len(X)), noise=0.01), tolerance + 0.01)


def test_a_regional_design_is_fine_only_where_it_must_be():
    X = design(al.Curvature(REGIONS), 2, 0.005).points()
    assert len(X) < 0.4 * design(al.Curvature(50), 2, 0.005).calls
    assert reaches(corridor(al.Curvature(REGIONS), X, steep_right(X)), 0.005)


def test_a_design_goes_on_from_the_samples_in_hand():
    assumption = al.Curvature(1)
    X = np.random.default_rng(0).permutation(design(assumption, 2, 1e-3).points())
    assert len(design(assumption, 2, 1e-3, X[:100]).points()) == len(X) - 100
    assert design(assumption, 2, 1e-3, X) is None
    assert design(assumption, 2, 2e-3, X) is None
    more = np.vstack([X, design(assumption, 2, 7e-4, X).points()])
    assert reaches(corridor(assumption, more, np.zeros(len(more))), 7e-4)


def test_a_forecast_saves_calls_without_the_guard():
    blind = design(al.Curvature(10), 2, 1e-3, guarded=False)
    flat = design(al.Curvature(10), 2, 1e-3, guarded=False, forecast=lambda u: u[:, :1])
    assert blind.wants_values and flat.calls < 0.55 * blind.calls


@pytest.mark.parametrize(("d", "target"), [(1, 0.001), (2, 0.03), (3, 0.5)])
def test_a_graded_design_meets_its_requirement(d, target):
    assumption = al.Curvature(lambda low, high: d * np.exp(2 * high.sum(1)))
    plan = design(assumption, d, target)
    X = plan.points()
    assert len(X) < 0.65 * design(al.Curvature(d * np.exp(2 * d)), d, target).calls or d == 1
    assert 0.6 < plan.calls / len(X) < 1.6
    assert reaches(corridor(assumption, X, np.exp(2 * X.sum(1)) / 4), 1.1 * target)


def test_a_small_memory_changes_no_band():
    rng = np.random.default_rng(5)
    X = rng.random((40, 3))
    roomy = corridor(al.Curvature(1), X, ridges(rng, 3, -1, 1)(X))
    tight = al.Curvature(1).corridor(roomy.samples, Compute(memory=1e6))
    for _ in range(4):
        boxes = random_boxes(rng, 300, 3)[0]
        assert tight.width(boxes).numpy() == pytest.approx(roomy.width(boxes).numpy(), abs=1e-12)


@pytest.mark.parametrize(
    ("assume", "most"),
    [
        (al.Curvature(1), 840),
        (al.AxisCurvature([(-1, 1)] * 2), 1056),
        ([al.Curvature(1), al.Lipschitz(1), al.Range(-1, 1)], 840),
    ],
)
def test_a_loop_certifies_sine_and_stores_it(assume, most, tmp_path):
    store = tmp_path / "runs.db"
    options = {"target": 0.01, "surrogate": "interpolant", "store": store, "rng": 0, "checks": 0}
    result = al.Loop(sine, [(-np.pi, np.pi)] * 2, assume, **options).run()
    X = grid(*[np.linspace(-np.pi, np.pi, 150)] * 2)
    assert result.stop == "target" and result.calls <= most
    assert np.abs(result.predict(X) - sine(X.T)).max() <= result.certificate.bound <= 0.01
    assert al.load(store).predict(X[::50]) == pytest.approx(result.predict(X[::50]))


@pytest.mark.parametrize("share", [0.5, 1 - 1e-15])
def test_a_restored_guard_is_certified_even_where_the_search_ends_above_its_epsilon(share):
    rng, domain, assume = np.random.default_rng(0), [(0, 1)] * 2, al.Curvature(2)
    f, X = ridges(rng, 2, -2, 2), rng.random((15, 2))
    state = al.Guarded(al.Polynomial(degree=0)).fit(X, f(X), domain=domain, assume=assume).state()
    model = al.Guarded.restore(state | {"epsilon": share * state["epsilon"]})
    bound, fresh = (
        al.certify(model, X, f(X), domain, assume).bound,
        grid(*[np.linspace(0, 1, 30)] * 2),
    )
    low, high = (side.numpy()[:, 0] for side in model.function_.interval(torch.tensor(fresh)))
    value = model.predict(fresh)
    assert (low <= f(fresh)).all() and (f(fresh) <= high).all()
    assert np.abs(value - f(fresh)).max() <= bound <= 1.02 * state["epsilon"][0]
    assert np.maximum(high - value, value - low).max() <= bound + 1e-14  # L and U have room for it


@pytest.mark.parametrize("seed", range(6))
def test_guarded_and_bare_models_on_scattered_samples(seed):
    rng, d = np.random.default_rng(seed), 1 + seed % 3
    f, X, domain = ridges(rng, d, -2, 2), rng.random((40, d)), [(0, 1)] * d
    fresh = rng.uniform(-0.1, 1.1, (3000, d)).clip(0, 1)
    wild = al.Guarded(KNeighborsRegressor(1)).fit(X, f(X), domain=domain, assume=al.Curvature(2))
    for model in (wild, al.Polynomial().fit(X, f(X), domain=domain)):
        found = al.certify(model, X, f(X), domain, al.Curvature(2))
        assert np.abs(model.predict(fresh) - f(fresh)).max() <= found.bound < np.inf
        assert found.attained <= found.bound <= 1.02 * found.attained
