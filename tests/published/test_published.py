"""The grid, Voronoi and mesh bounds, against their formulas and against the corridor."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import adaptive_lip as al
from adaptive_lip.compute import Compute
from adaptive_lip.geometry import voronoi
from adaptive_lip.published import grid, screening
from adaptive_lip.published.constants import Constants
from adaptive_lip.samples import Samples
from benchmarks import references

ONE = al.Lipschitz(1)
METHODS = [{"method": "grid", "cells": 12}, {"method": "voronoi"}]
each_method = pytest.mark.parametrize("how", METHODS, ids=["grid", "voronoi"])


def f(X):
    return np.sin(3 * X).sum(1) / (3 * np.sqrt(X.shape[1]))


def g(X):
    return f(X) + 0.05 * np.cos(10 * X[:, 0])


MODEL = al.Wrapped(g, 1.5)


def box(sides):
    return [(0, side) for side in sides]


def scattered(n, d, seed=0):
    rng = np.random.default_rng(seed)
    sides = rng.uniform(0.5, 2, d)
    return rng.random((n, d)) ** (1 + seed % 3) * sides, sides


def crossed(X, mesh):
    return np.array([[*x, *node] for x in X for node in product(*mesh)])


def voronoi_formula(X, sides):
    return (abs(f(X) - g(X)) + 2.5 * references.radii(X, 0, sides)).max()


def assert_cells_hold(certificate, X, sides):
    """Each probe is in a listed box, and no box is under the error that the corridor allows."""
    probes, cells = np.random.default_rng(0).random((60, len(sides))) * sides, certificate.cells
    distance = cdist(probes, X)
    upper, lower = (f(X) + distance).min(1), (f(X) - distance).max(1)
    for probe, error in zip(probes, np.maximum(upper - g(probes), g(probes) - lower), strict=True):
        inside = ((cells.low <= probe) & (probe <= cells.high)).all(1)
        assert inside.sum() == 1 and error <= cells.bounds[inside]
    assert np.prod(cells.high - cells.low, axis=1).sum() == pytest.approx(np.prod(sides))
    assert cells.bounds.max() == pytest.approx(certificate.bound)


@given(
    d=st.integers(1, 5),
    n=st.sampled_from([1, 2, 9, 200, 3000]),
    cells=st.sampled_from([1, 50, 3000, 150_000]),
    memory=st.sampled_from([1e6, 2e9]),
    seed=st.integers(0, 99),
)
def test_grid_equals_its_formula(d, n, cells, memory, seed):
    (X, sides), p = scattered(n, d, seed), round(cells ** (1 / d))
    found = al.certify(MODEL, X, f(X), box(sides), ONE, method="grid", cells=p, memory=memory)
    expected = references.grid_bound(g, X, f(X), sides, p, 1, 1.5)
    assert expected <= found.bound <= expected * (1 + 1e-10)
    assert 0 < found.attained <= found.bound and found.method == "grid"
    assert_cells_hold(found, X, sides)


@pytest.mark.parametrize("search", ["tree", "torch"])
@pytest.mark.parametrize(("n", "d", "p"), [(100, 2, 400), (2000, 2, 300), (3000, 4, 18)])
def test_grid_bounds_each_output_by_blocks_and_by_sweep(n, d, p, search):
    X, sides = scattered(n, d)

    def both(X):
        return np.column_stack([g(X), 1000 * f(X)])

    y, k_f, k_g = f(X)[:, None] * [1, 1000], np.array([1, 1000]), np.array([1.5, 1000])
    model, assume = al.Wrapped(both, k_g), al.Lipschitz(per_output=k_f)
    found = al.certify(model, X, y, box(sides), assume, method="grid", cells=p, neighbors=search)
    expected = references.grid_bound(both, X, y, sides, p, k_f, k_g)
    np.testing.assert_allclose(found.bounds, expected, rtol=1e-10)


def test_grid_rules_out_nearly_all_of_a_fine_grid():
    (X, sides), seen = scattered(200, 2), []
    model = al.Wrapped(lambda X: seen.append(len(X)) or g(X), 1.5)
    found = al.certify(model, X, f(X), box(sides), ONE, method="grid", cells=100_000)
    assert sum(seen) < 1e6
    assert found.bound <= references.grid_bound(g, X, f(X), sides, 300, 1, 1.5)
    assert_cells_hold(found, X, sides)


def test_grid_chooses_its_own_cells():
    X, sides = scattered(200, 2)
    chosen, fine = (
        al.certify(MODEL, X, f(X), box(sides), ONE, method="grid", cells=p) for p in (None, 5000)
    )
    assert fine.bound < chosen.bound < 1.15 * fine.bound


@pytest.mark.parametrize("cells", [None, 30, 700])
def test_sampling_the_holes_of_the_grid_reaches_the_target(cells):
    domain, compute, X = al.Domain(box([1, 1])), Compute.of(), np.empty((0, 2))
    target = np.array([0.2])
    for _ in range(20):
        corridor = ONE.corridor(Samples.of(X, f(X), domain), compute)
        constants = Constants.of(MODEL.on(domain, compute), corridor, "grid")
        found, holes, excess = grid.grid_holes(constants, corridor, target, cells)
        assert (excess > 1).all() and (len(holes) > 0) == (found.bounds[0] > 0.2)
        assert excess.max(initial=1) == pytest.approx(max(found.bounds[0] / 0.2, 1))
        X = np.vstack([X, holes])
    assert not len(holes) and len(X) < 250


@given(d=st.integers(2, 4), n=st.sampled_from([1, 4, 30, 150]), seed=st.integers(0, 99))
def test_voronoi_equals_its_formula(d, n, seed):
    X, sides = scattered(n, d, seed)
    found = al.certify(MODEL, X, f(X), box(sides), ONE, method="voronoi")
    assert found.bound == pytest.approx(voronoi_formula(X, sides), rel=1e-9)
    assert len(found.cells) == n and found.cells.bounds.max() == found.bound


def test_unfinished_cells_are_never_too_small():
    X, sides = scattered(3000, 3)
    found = al.certify(MODEL, X, f(X), box(sides), ONE, method="voronoi")
    exact = abs(f(X) - g(X)) + 2.5 * al.cell_radii(X, box(sides))
    assert found.bound == pytest.approx(exact.max(), rel=1e-10)
    assert (found.cells.bounds >= exact).all() and (found.cells.bounds > 1.01 * exact).any()


def test_a_cell_with_too_many_vertices_leaves_a_looser_bound(monkeypatch):
    X, sides = scattered(50, 4)
    monkeypatch.setattr(voronoi, "MOST_VERTICES", 20)
    found = al.certify(MODEL, X, f(X), box(sides), ONE, method="voronoi")
    assert found.bound > voronoi_formula(X, sides) and "too many vertices" in repr(found)


def test_a_line_counts_both_errors_and_both_ends():
    zero = al.Wrapped(lambda X: 0 * X[:, 0], 0)
    for X, expected in ([0.9, 0.1], (0.1 + 0.3 + 0.8) / 2), ([0.4, 0.1], 0.1 + 0.6):
        found = al.certify(zero, X, [0.1, 0.3], [(0, 1)], ONE, method="voronoi")
        assert found.bound == pytest.approx(expected)


def test_a_regular_grid_needs_no_diagram_in_any_dimension():
    X = np.array(list(product([0.25, 0.75], repeat=10)))
    found = al.certify(al.Wrapped(f, 1), X, f(X), box([1] * 10), ONE, method="voronoi")
    assert found.bound == pytest.approx(2 * np.sqrt(10) / 4)


@given(
    others=st.integers(0, 2),
    sizes=st.lists(st.integers(1, 4), min_size=2, max_size=2) | st.just([3]),
    ends=st.booleans(),
    seed=st.integers(0, 99),
)
def test_mesh_equals_the_voronoi_formula_on_all_its_points(others, sizes, ends, seed):
    rng, others = np.random.default_rng(seed), max(others, 2 - len(sizes))
    X, sides = rng.random((4 if others else 1, others)), np.ones(others + len(sizes))
    mesh = [rng.permutation([*rng.random(p), *[0, 1] * ends]) for p in sizes]
    flat = crossed(X, mesh)
    y = f(flat).reshape(len(X), *map(len, mesh))
    found = al.certify(MODEL, X, y, box(sides), ONE, method="mesh", mesh=mesh)
    assert found.bound == pytest.approx(voronoi_formula(flat, sides), rel=1e-9)
    assert found.samples == len(flat)

    table = rng.permutation(np.vstack([flat, flat[:2]]))[:, rng.permutation(len(sides))]
    recognised = al.certify(MODEL, table, f(table), box(sides), ONE, method="mesh")
    assert recognised.bound == pytest.approx(voronoi_formula(table, sides), rel=1e-9)


def test_mesh_with_log_fixed_and_outlying_nodes_and_two_outputs():
    domain = {"a": (0, 1), "k": al.Log(1, 100), "c": (5, 5)}
    X, mesh = np.array([[0.25], [0.75], [3.0]]), {"c": [5], "k": [10, 1e3]}
    model = al.Wrapped(lambda X: np.zeros((len(X), 2)), 0)
    assume = al.Lipschitz(per_output=[1, 2])
    found = al.certify(model, X, np.zeros((3, 2, 1, 2)), domain, assume, method="mesh", mesh=mesh)
    np.testing.assert_allclose(found.bounds, np.hypot(0.25, 1) * np.array([1, 2]))
    assert found.samples == 2


@pytest.mark.parametrize("how", [*METHODS, {"method": "refine"}])
def test_every_method_takes_a_mesh(how):
    X, mesh = np.random.default_rng(0).random((6, 2)), [[0.1, 0.5, 0.8]]
    flat, domain = crossed(X, mesh), box([1] * 3)
    found = al.certify(MODEL, X, f(flat).reshape(6, 3), domain, ONE, mesh=mesh, **how)
    assert found.bound == pytest.approx(al.certify(MODEL, flat, f(flat), domain, ONE, **how).bound)


def test_mesh_refusals():
    X, mesh, domain = np.random.default_rng(0).random((6, 2)), [[0.1, 0.5, 0.8]], box([1] * 3)
    flat = crossed(X, mesh)
    with pytest.raises(al.InputError, match="one missing row.*voronoi"):
        al.certify(MODEL, flat[1:], f(flat[1:]), domain, ONE, method="mesh")
    for y, nodes, message in (
        (np.zeros((6, 4)), mesh, r"shape \(6, 3\)"),
        (np.full((6, 3), np.nan), mesh, "voids the mesh"),
        (np.zeros((6, 3)), mesh[0], "list with the finite nodes"),
        (np.zeros((6, 3)), {"x0": mesh[0]}, "last inputs"),
        (np.zeros((6, 3)), [[2, 3, 4]], "no sample inside"),
    ):
        with pytest.raises(al.InputError, match=message):
            al.certify(MODEL, X, y, domain, ONE, method="mesh", mesh=nodes)


@each_method
@given(
    d=st.integers(1, 3),
    kind=st.sampled_from([1, 2, np.inf, "slopes"]),
    noise=st.sampled_from([0, 0.1]),
    seed=st.integers(0, 99),
)
def test_no_admissible_simulator_is_off_by_more(how, d, kind, noise, seed):
    X, sides = scattered(1 + seed // 3, d, seed)
    rates = np.linspace(2, 3, d)
    probes = np.random.default_rng(seed).uniform(-0.2, 1.2, (3000, d)).clip(0, 1) * sides
    steps = (probes[:, None] - X) * rates
    if kind == "slopes":
        assume = al.Slopes([(-rate / 2, rate) for rate in rates])
        up, down = np.maximum(steps, -steps / 2).sum(2), np.maximum(-steps, steps / 2).sum(2)
    else:
        assume = al.Lipschitz(1, norm=kind, scale=1 / rates)
        up = down = np.linalg.norm(steps, kind, axis=2)
    upper, lower = (f(X) + up).min(1) + noise, (f(X) - down).max(1) - noise
    found = al.certify(MODEL, X, f(X), box(sides), assume, noise=noise, **how)
    assert np.maximum(upper - g(probes), g(probes) - lower).max() <= found.bound


@each_method
def test_a_fitted_surrogate_is_bounded_no_better_than_by_refinement(how):
    X, sides = scattered(80, 2)
    given = al.GaussianProcess().fit(X, f(X)), X, f(X), box(sides), ONE
    refined = al.certify(*given)
    assert refined.attained <= al.certify(*given, **how).bound < 4 * refined.bound


@each_method
def test_offsets_and_units_change_nothing(how):
    X = (np.random.default_rng(0).random((30, 2)) + 1e7) - 1e7
    plain = al.certify(MODEL, X, f(X), box([1, 1]), ONE, **how).bound
    moved = al.Wrapped(lambda X: g(X - 1e7), 1.5)
    shifted = al.certify(moved, X + 1e7, f(X), [(1e7, 1e7 + 1)] * 2, ONE, **how)
    assert shifted.bound == pytest.approx(plain, rel=1e-6)
    zero, sides = al.Wrapped(lambda X: 0 * X[:, 0], 0), np.array([1e-8, 1e8])
    needle = al.certify(zero, X * sides, f(X), box(sides), al.Lipschitz(1, scale=sides), **how)
    assert needle.bound == pytest.approx(al.certify(zero, X, f(X), box([1, 1]), ONE, **how).bound)


def test_a_float32_search_still_gives_a_float64_distance():
    pytest.importorskip("faiss")
    zero, domain = al.Wrapped(lambda X: 0 * X[:, 0], 0), [(0.7499, 0.7503)]
    how = {"method": "grid", "cells": 1, "neighbors": "faiss", "device": "cpu"}
    found = al.certify(zero, [0.75], [0], domain, ONE, **how)
    assert found.bound == pytest.approx(1e-4 + 2e-4, rel=1e-9)


@pytest.mark.parametrize("how", [*METHODS, {"method": "grid", "cells": 300}])
def test_a_model_that_returns_nan_has_no_finite_bound(how):
    X, sides = scattered(300, 2)
    broken = al.Wrapped(lambda X: np.where(X[:, 0] < 0.2, np.nan, 0), 1)
    assert al.certify(broken, X, f(X), box(sides), ONE, **how).bound == np.inf


@each_method
def test_samples_that_refute_the_assumption(how):
    X = np.array([[9.0], [0.1], [0.2]])
    with pytest.raises(al.AssumptionError, match="at least 50") as caught:
        al.certify(MODEL, X, 50 * X[:, 0], [(0, 1)], ONE, **how)
    assert sorted(caught.value.X[list(caught.value.rows), 0]) == [0.1, 0.2]


@each_method
def test_one_bad_run_among_many_is_found_and_the_notes_say_what_was_tested(how):
    X, sides = scattered(6 * screening.ALL_PAIRS, 3)
    y = f(X)
    found = al.certify(MODEL, X, y, box(sides), ONE, **how)
    assert "of the 60,000 samples" in found.notes[-1]
    distance, value = cdist([found.worst], X)[0], g(found.worst[None])[0]
    error = max((y + distance).min() - value, value - (y - distance).max())
    assert found.attained == pytest.approx(error)
    y[31_234] += 0.2
    with pytest.raises(al.AssumptionError) as caught:
        al.certify(MODEL, X, y, box(sides), ONE, **how)
    assert 31_234 in caught.value.rows and len(caught.value.X) == len(X)


def test_one_bad_node_in_a_large_mesh_is_found():
    X, mesh = np.random.default_rng(0).random((400, 2)), [np.linspace(0, 1, 30)] * 2
    y = f(crossed(X, mesh)).reshape(400, 30, 30)
    found = al.certify(MODEL, X, y, box([1] * 4), ONE, method="mesh", mesh=mesh)
    assert len(found.cells) == 400 and found.samples == y.size
    y[123, 4, 5] += 0.06
    with pytest.raises(al.AssumptionError) as caught:
        al.certify(MODEL, X, y, box([1] * 4), ONE, method="mesh", mesh=mesh)
    assert 123 in caught.value.rows


@pytest.mark.parametrize("method", ["grid", "voronoi", "mesh"])
def test_an_infinite_constant_is_refused_in_favour_of_refine(method):
    X = np.array([[0.2], [0.7]])
    for model, assume in (
        (al.Wrapped(g, np.inf), ONE),
        (MODEL, al.Slopes([(-1, np.inf)])),
        (MODEL, al.Range(-1, 1)),
    ):
        with pytest.raises(al.InputError, match="method='refine'"):
            al.certify(model, X, f(X), [(0, 1)], assume, method=method)


@pytest.mark.parametrize(
    ("d", "options", "message"),
    [
        (9, {"method": "voronoi"}, "8 dimensions.*refine"),
        (8, {"method": "grid", "cells": 100}, r"100\^8.*cells=17.*refine"),
        (2, {"method": "grid", "cells": 2.5}, "whole number"),
        (2, {"cells": 10}, "option of method='grid'"),
        (2, {"method": "voronoi", "max_cells": 10}, "option of method='refine'"),
        (2, {"method": "veronoi"}, "Did you mean 'voronoi'"),
    ],
)
def test_quick_refusals(d, options, message):
    X, sides = scattered(1000, d)
    with pytest.raises(al.InputError, match=message):
        al.certify(MODEL, X, f(X), box(sides), ONE, **options)
