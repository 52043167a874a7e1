from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import adaptive_lip as al
from adaptive_lip.geometry import voronoi
from benchmarks import references


def sites(kind, n, d, rng):
    X = rng.random((n, d))
    if kind == "lattice":  # with repeats, and points on faces and corners
        return rng.integers(0, 4, (n, d)) / 3
    if kind == "line":
        return X[:, :1] * np.linspace(1, 0.5, d)
    if kind == "face":
        return X * (np.arange(d) > 0)
    if kind == "sphere":
        return 0.5 + 0.4 * (X - 0.5) / np.linalg.norm(X - 0.5, axis=1, keepdims=True)
    if kind == "cluster":
        return np.vstack([0.3 + 1e-4 * X, rng.random((3, d))])
    return X


@pytest.mark.parametrize("kind", ["random", "lattice", "line", "face", "sphere", "cluster"])
@given(n=st.integers(1, 30), d=st.integers(1, 5), seed=st.integers(0, 999))
def test_radii_equal_a_half_space_reference(kind, n, d, seed):
    rng = np.random.default_rng(seed)
    sides = rng.uniform(0.5, 2, d) if seed % 2 else np.ones(d)
    X = sites(kind, n, d, rng) * sides
    found = al.cell_radii(X, [(0, side) for side in sides])
    np.testing.assert_allclose(found, references.radii(X, 0, sides), atol=1e-7, rtol=0)


@pytest.mark.parametrize("d", [2, 3, 6])
def test_many_random_points(d):
    X = np.random.default_rng(d).random((4000 // d, d))
    expected = references.radii(X, 0, np.ones(d), rows=slice(8))
    np.testing.assert_allclose(al.cell_radii(X, [(0, 1)] * d)[:8], expected, atol=1e-9)


@pytest.mark.parametrize("jitter", [0, 1e-16, 1e-14, 1e-13, 1e-12, 1e-10])
@pytest.mark.parametrize(("d", "p"), [(1, 50), (2, 30), (3, 3), (4, 5), (6, 3)])
def test_a_lattice_with_any_jitter(d, p, jitter):
    X = (np.array(list(product(range(p), repeat=d))) + 0.5) / p
    X += jitter * np.random.default_rng(0).standard_normal(X.shape)
    np.testing.assert_allclose(al.cell_radii(X, [(0, 1)] * d), np.sqrt(d) / (2 * p), atol=1e-8)


@given(d=st.integers(2, 5), power=st.integers(-16, -6), seed=st.integers(0, 999))
def test_near_repeats_still_cover_the_box(d, power, seed):
    rng = np.random.default_rng(seed)
    X = (rng.integers(0, 3, (60, d)) / 2 + 10.0**power * rng.standard_normal((60, d))).clip(0, 1)
    radii = al.cell_radii(X, [(0, 1)] * d)
    probes = np.vstack([rng.random((2000, d)), rng.integers(0, 5, (2000, d)) / 4])
    distance, nearest = cKDTree(X).query(probes, 60)
    tied = distance <= distance[:, :1] + 1e-15
    assert (tied & (distance <= radii[nearest])).any(1).all()


def test_a_cell_with_very_many_faces():
    angles = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    X = np.vstack([[0, 0], np.column_stack([np.cos(angles), np.sin(angles)])])
    assert al.cell_radii(X, [(-1, 1)] * 2)[0] == pytest.approx(0.5 / np.cos(np.pi / 2000), 1e-9)


def test_a_shift_changes_nothing():
    X = np.random.default_rng(0).random((30, 2)) + 1e7
    shifted = al.cell_radii(X, [(1e7, 1e7 + 1)] * 2)
    np.testing.assert_allclose(shifted, al.cell_radii(X - 1e7, [(0, 1)] * 2), rtol=1e-12)


def test_a_needle_of_a_box():
    X = np.random.default_rng(0).random((30, 2)) * [1e-8, 1e8]
    along = al.cell_radii(X[:, 1], [(0, 1e8)])
    np.testing.assert_allclose(al.cell_radii(X, [(0, 1e-8), (0, 1e8)]), along, rtol=1e-9)


@pytest.mark.parametrize("side", [1e-200, 1, 1e200])
def test_sizes_whose_squares_leave_the_range_of_floats(side):
    X = np.array([[0, 0], [5e-324, 0], [1e-300, 1e-310], [1, 1]]) * side
    np.testing.assert_allclose(al.cell_radii(X, [(0, side)] * 2), side, rtol=1e-9)


def test_log_and_fixed_axes():
    radii = al.cell_radii([[10, 2], [1000, 2]], {"k": al.Log(1, 1e6), "c": (2, 2)})
    np.testing.assert_allclose(radii, [1, 3])


def test_no_points():
    assert al.cell_radii(np.zeros((0, 2)), [(0, 1)] * 2).shape == (0,)


def test_refusals(monkeypatch):
    with pytest.raises(al.InputError, match="8 dimensions.*refine"):
        al.cell_radii(np.zeros((5, 9)), [(0, 1)] * 9)
    with pytest.raises(al.InputError, match="row 1"):
        al.cell_radii([0.5, 1.5], [(0, 1)])
    monkeypatch.setattr(voronoi, "MOST_VERTICES", 20)
    with pytest.raises(al.InputError, match="over 20 vertices"):
        al.cell_radii(np.random.default_rng(0).random((50, 4)), [(0, 1)] * 4)
