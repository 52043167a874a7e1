"""Corridors on faces, at the edge of rounding, and in more inputs than can be finished."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip.assumptions.combined import corridor_of, read_assumptions
from adaptive_lip.assumptions.half_width import HalfWidth
from adaptive_lip.compute import Compute
from adaptive_lip.geometry.table import Table
from adaptive_lip.samples import Samples
from adaptive_lip.search import refinement as refine
from benchmarks import oversized

inf = np.inf


def corridor(assume, X, y, domain=None):
    X = np.reshape(X, (len(X), -1))
    domain = al.Domain(domain or [(0, 1)] * X.shape[1])
    return corridor_of(read_assumptions(assume, domain), Samples.of(X, y, domain), Compute())


def test_a_box_in_a_face_takes_the_side_that_gives_less():
    rng, edges = np.random.default_rng(0), np.linspace(0, 1, 5)
    values = rng.random((4, 4, 4))
    low, high = np.sort(rng.integers(9, size=(2, 400, 3)) / 8, axis=0)

    def slow(low, high):
        choices = [
            [np.flatnonzero((edges[:-1] < b) & (edges[1:] > a))]
            if a < b
            else np.flatnonzero((edges[:-1] <= a) & (edges[1:] >= a))[:, None]
            for a, b in zip(low, high, strict=True)
        ]
        return min(values[np.ix_(*cells)].max() for cells in product(*choices))

    assert Table.of([edges] * 3, values).over(low, high).tolist() == list(map(slow, low, high))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [
        (al.Lipschitz, [0.5, 0.75, 1, 0.25, 0, 0.125, 0.375], [0.2, 0.2, 0.2, 0, 0, 0, 0]),
        (al.Lipschitz, [0.4, 0.6], [0, 1.5]),  # the pair alone allows 2
        (al.Curvature, [0, 0.25, 0.5, 0.75, 1], [0, 0, 0.1, 0.2, 0.3]),
    ],
)
def test_a_regional_constant_is_refuted_on_either_side_of_a_face(kind, x, y, mirrored):
    assume = kind(al.Regions([([(0, 0.5) if mirrored else (0.5, 1)], 10)], elsewhere=1))
    with pytest.raises(al.AssumptionError):
        corridor(assume, 1 - np.array(x) if mirrored else x, y).check()


@pytest.mark.parametrize("kind", [al.Lipschitz, al.Curvature])
def test_an_inverted_interval_refutes_a_statement_and_widens_an_estimate(kind):
    given, u = ([0, 0.3, 0.6, 1], [0, 5, 0, 5]), np.linspace(0, 1, 21)[:, None]
    with pytest.raises(al.AssumptionError, match="no value fits"):
        corridor(kind(1), *given).interval(u)
    assert np.less_equal(*corridor(kind(1, estimated=True), *given).interval(u)).all()


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("axis", [False, True])
def test_a_steep_wall_just_outside_the_hull_is_held(d, sign, axis):
    X = np.array(list(product([0.1, 0.3, 0.5], repeat=d)))
    u = np.full((40, d), 0.2)
    u[:, 0] = 0.5 + np.geomspace(1e-16, 1e-9, 40)
    low, high = (0, inf) if sign > 0 else (-inf, 0)
    bend = al.AxisCurvature([(low, high)] * d) if axis else al.Curvature(low=low, high=high)
    for K in (1e3, 1e9, 1e13):
        below, above = corridor([bend, al.Lipschitz(K)], X, np.zeros(len(X))).interval(u)
        wall = sign * K * (u[:, :1] - 0.5)
        assert ((below <= wall) & (wall <= above)).all()


@pytest.mark.parametrize("width", [1e-4, 1e-8])
@pytest.mark.parametrize(
    "assume", [al.AxisCurvature([(0, inf)]), al.Curvature(low=0), al.Slopes([(0, inf)])], ids=repr
)
def test_a_narrow_convex_ramp_is_accepted_and_a_dent_in_it_is_not(assume, width):
    x = np.r_[np.linspace(-1.3, 0.4, 9), np.linspace(0.7 - width, 0.7, 30)]
    y = np.maximum(x - (0.7 - width), 0) / width
    corridor(assume, x, y, [(-1.3, 0.7)]).check()
    y[20] -= 0.1
    with pytest.raises(al.AssumptionError):
        corridor(assume, x, y, [(-1.3, 0.7)]).check()


def test_inputs_that_round_to_one_unit_point_do_not_refute_a_sign():
    x, rising = np.r_[-1, 0, np.geomspace(1e-24, 1, 25)], al.Slopes([(0, inf)])
    corridor(rising, x, np.cbrt(x), [(-1, 1)]).check()
    with pytest.raises(al.AssumptionError, match="At one point"):
        corridor(rising, [0.5, 0.5], [0, 1e-6]).check()


def test_a_function_at_its_limit_is_accepted_on_nearly_coincident_samples():
    for seed in range(150):
        rng, d = np.random.default_rng(seed), 1 + seed % 3
        X = 3 + 30 * rng.random(d) + 10 ** rng.uniform(-14.5, -9) * rng.random((8, d))
        y = -((X - X[0]) ** 2).sum(1) / 200 + (X - X[0]) @ rng.normal(0, 1e4, d)
        for assume in al.Curvature(0.01), al.Curvature(low=-0.01), al.AxisCurvature([(-1, 1)] * d):
            assert (corridor(assume, X, y, [(3, 33)] * d).utilization() or 0) <= 1


@pytest.mark.parametrize(
    ("assume", "share"),
    [
        (al.Slopes([(-inf, 3)]), 0.5),
        (al.Slopes([(0, inf)]), None),
        (al.Curvature(high=8), 0.25),
        (al.Curvature(low=0), None),
        (al.AxisCurvature([(-inf, 8)]), 0.25),
        (al.AxisCurvature([(0, inf)]), None),
    ],
    ids=repr,
)
def test_the_strain_of_a_lone_limit_is_measured_from_zero(assume, share):
    assert corridor(assume, [0, 0.5, 1], [0, 0.25, 1]).utilization() == pytest.approx(share)


STATED = [
    al.Lipschitz(1),
    al.Slopes([(-1, 1)]),
    al.Slopes([(0, inf)]),
    al.Curvature(1),
    al.AxisCurvature([(-1, 1)]),
    [al.Lipschitz(1), al.Range(low=0)],
]


@pytest.mark.parametrize(
    ("assume", "options"),
    [*((assume, {}) for assume in STATED), (STATED[0], {"method": "voronoi"})],
    ids=repr,
)
def test_a_target_under_the_rounding_is_refused_at_the_first_value(assume, options):
    loop = al.Loop(lambda x: 1e12 + np.sin(x[0]), [(0, 1)], assume, target=0.01, **options)
    with pytest.raises(al.InputError, match="under the rounding") as caught:
        loop.run()
    assert len(caught.value.X) == len(caught.value.y) == 1


@pytest.mark.parametrize("assume", STATED, ids=repr)
def test_a_target_just_over_the_rounding_is_met(assume):
    given = lambda x: 1e11 + np.sin(x[0]), [(0, 1)], assume
    result = al.Loop(*given, target=0.012, surrogate="interpolant", rng=0).run()
    assert result.stop == "target" and result.calls < 1500


@pytest.mark.parametrize("assume", [STATED[0], STATED[3], STATED[4]], ids=repr)
def test_inputs_that_are_too_coarse_are_refused_before_any_call(assume):
    loop = al.Loop(lambda x: 0.0, [(1e15, 1e15 + 1)], assume, target=1e-4)
    with pytest.raises(al.InputError, match="rounding of the input") as caught:
        loop.run()
    assert not len(caught.value.X)


@pytest.mark.parametrize(
    ("name", "d"), [("Lipschitz", 50), ("signs", 40), ("Curvature", 10), ("regional K", 35)]
)
def test_an_oversized_study_ends_in_a_valid_bound(monkeypatch, name, d):
    monkeypatch.setattr(refine, "_EFFORT", 2e6)
    monkeypatch.setattr(oversized, "CALLS", 30)
    assert oversized.loop(name, d, surrogate="interpolant").startswith("budget at 30 calls")


@pytest.mark.parametrize(("name", "d"), [("AxisCurvature", 20), ("regional K", 70)])
def test_a_study_that_can_get_no_bound_is_refused_before_any_call(name, d):
    assert oversized.loop(name, d).startswith("refused after 0 calls")


def test_refinement_keeps_its_cells_within_the_memory_cap():
    X, memory = np.array(list(product([0.0, 1.0], repeat=8))), 2e6
    samples = Samples.of(X, 0 * X[:, 0], al.Domain([(0, 1)] * 8))
    error = HalfWidth(al.Lipschitz(1).corridor(samples, Compute(memory=memory)))
    found = refine.Refinement(error, max_cells=20_000).tighten(rtol=0)
    assert found.cell_bounds.size * 8 * 20 < memory / 4  # 20 floats for each cell
    assert found.bounds[0] >= np.sqrt(8) / 2


def test_kernels_are_never_stale_and_need_no_writable_folder(tmp_path):
    head = "from adaptive_lip.geometry.compiled import kernel\n"
    inner = head + "from numbers_ import SCALE\n@kernel()\ndef inner(x): return x * SCALE + {}\n"
    outer = head + "from inner import inner\n@kernel()\ndef outer(x): return inner(x)\n"
    script = f"""
import importlib, os, pathlib, sys
def run(scale, shift):
    pathlib.Path("numbers_.py").write_text(f"SCALE = {{scale}}")
    pathlib.Path("inner.py").write_text({inner!r}.format(shift))
    for name in "numbers_", "inner", "outer":
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    outer = importlib.import_module("outer").outer
    print(outer(1), len(outer.stats.cache_hits))
pathlib.Path("outer.py").write_text({outer!r})
run(2, 0), run(2, 0), run(3, 0), run(3, 10)
os.rename("__pycache__", "old")
pathlib.Path("__pycache__").touch()  # a file in the way stops even root
run(4, 0)
"""
    nowhere = str(tmp_path / "outer.py" / "home")
    env = os.environ | {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}
    env["PYTHONPATH"] = os.path.dirname(al.__path__[0])
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["2 0", "2 1", "3 0", "13 0", "4 0"], done.stderr
