"""Fields: bars for groups of nodes, modes and what they cut, and the limits of size."""

import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.campaign import store
from adaptive_lip.compute import Compute
from adaptive_lip.estimation import parts
from adaptive_lip.estimation.atlas import CUT, Atlas
from adaptive_lip.estimation.blend import Blend
from adaptive_lip.estimation.estimate import Estimate
from adaptive_lip.estimation.field_patch import FieldPatch
from adaptive_lip.estimation.kernel import Kernel
from adaptive_lip.estimation.patch import Patch, Runs
from adaptive_lip.samples import MOST_OUTPUTS, Samples
from adaptive_lip.testing import assert_encloses, assert_no_steeper
from benchmarks import fields

SQUARE, CUBE = [(0, 1)] * 2, [(0, 1)] * 3


def runs_of(field, n, d, p, seed=0):
    u = fields.trial_points(n, d) if seed else np.random.default_rng(0).random((n, d))
    return u, np.array([field(x, p).ravel() for x in u])


@pytest.fixture
def small_parts(monkeypatch):
    """So that a small field is worked on in several parts, as a large one is."""
    monkeypatch.setattr(parts, "_CACHED", 2**13)
    monkeypatch.setattr(parts, "_WHOLE_ROWS", 2**13)


@pytest.mark.parametrize(("field", "p"), [(fields.front, 70), (fields.noisy, 20)])
def test_a_groups_bar_is_over_that_of_each_of_its_nodes(field, p, small_parts):
    (u, y), rng = runs_of(field, 60, 3, p), np.random.default_rng(1)
    unit, noise = 10 ** rng.uniform(-3, -1, p * p), rng.random(p * p) * (field is fields.noisy)
    runs = Runs(al.Domain(CUBE), u, y, unit, 1 + rng.random(60), noise, 0.02)
    terms = np.zeros(3), np.ones(3), Kernel(3 * np.eye(3), 4, 1e-6), runs, np.arange(5, 60)
    grouped, plain, points = FieldPatch(*terms), Patch(*terms), fields.trial_points(200, 3)
    bars = grouped.spread(grouped.bar(points))
    assert (bars >= plain.bar(points) * (1 - 1e-6) - 1e-6).all()
    assert bars.max() < 1.5 * plain.bar(points).max()
    assert (grouped.spread(grouped.misfit.max(0)) >= plain.misfit.max(0) - 1e-6).all()
    assert_allclose(grouped.unexplained, plain.unexplained, 1e-6)
    assert_allclose(grouped.value(points), plain.value(points), atol=1e-6)


@pytest.mark.parametrize("field", [fields.spike, fields.front, fields.waves])
def test_what_the_modes_cut_is_counted_at_each_node_and_between_the_runs(field, small_parts):
    (u, y), points = runs_of(field, 150, 3, 30), fields.trial_points(500, 3)
    atlas = Atlas(3, unit := np.geomspace(1e-3, 1, 900), np.zeros(900))
    atlas.fit(samples := Samples.of(u, y, al.Domain(CUBE)))
    blend, cut = Blend.of(atlas, np.outer([-np.inf, np.inf], unit)), atlas.low_rank.cut
    apart = abs(blend(torch.tensor(points)).numpy() - atlas.blended(points)).max(0)
    assert (apart <= cut + blend.slop.amax(0).numpy() / 16 + 1e-11).all()
    assert (cut <= CUT * unit).all()
    assert (Estimate.of(atlas, samples, (), Compute()).errors >= atlas.peaks * unit + cut).all()
    assert field is fields.front or len(blend.modes) < 100


@pytest.mark.parametrize("additive", [False, True])
def test_the_bands_and_the_constants_of_modes_hold(additive):
    rng = np.random.default_rng(0)
    u, y = runs_of(fields.contact, 150, 2, 20)
    y = np.sin(7 * u) @ rng.random((2, 400)) if additive else y[:, :1] + u @ y[:2] + y[:, [210]]
    function = al.Patchwork().fit(u, y, domain=SQUARE).function_
    assert function.is_low_rank and ("trends" in function.arrays()) >= additive
    function.arrays()["modes"][:] = 0  # a copy
    assert function.modes.any()
    assert_encloses(function, 2, reach=0.2)
    assert_no_steeper(function, [1.0, 3.0], Boxes.cube(2))


def test_a_bump_at_one_node_meets_that_nodes_own_target_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PART", 10_000)  # so that the modes are written as large ones are
    f, target = partial(fields.spike, p=15), np.full((15, 15), 0.5)
    target[5, 7] = 0.005
    loop = partial(al.Loop, f, CUBE, target=target, rng=0)
    whole = loop().run()
    loop(store=tmp_path / "runs.db", max_calls=whole.calls - 20).run()
    loop(store=tmp_path / "runs.db").run()
    loaded, (u, y) = al.load(tmp_path / "runs.db"), runs_of(fields.spike, 1000, 3, 15, seed=1)
    assert (loaded.stop, loaded.calls) == ("target", whole.calls)
    assert_array_equal(loaded.predict(u), whole.predict(u))
    low, high = np.reshape(loaded.interval(u), (2, *y.shape))
    assert ((low <= y) & (y <= high) & (high - low <= 2 * target.ravel())).all()
    module = loaded.export(tmp_path / "field.onnx")
    assert_allclose(module(torch.tensor(u)).numpy().ravel(), whole.predict(u).ravel(), atol=1e-8)


@pytest.mark.parametrize(
    "goal", [al.Relative(0.01), al.Maximum(0.01), al.SafeSet(high=9, within=0.2)]
)
def test_goals_are_answered_for_a_field(goal, small_parts):
    def f(x):
        return np.exp(fields.smooth([x[0], 0.3, 2 * x[1]], 12))

    result, u = al.Loop(f, SQUARE, target=goal, rng=0).run(), fields.trial_points(300, 2)
    (low, high), y = result.interval(u), np.array([f(x) for x in u])
    assert result.stop == "target" and result.surrogate.function_.is_low_rank
    assert ((low <= y) & (y <= high)).all()


def test_a_large_field_takes_little_more_memory_than_its_runs(small_parts):
    tracemalloc.start()
    result = al.Loop(partial(fields.smooth, p=150), CUBE, target=0.02, rng=0).run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.stop == "target" and peak < 6 * result.y.nbytes


def test_too_large_a_field_is_refused_at_its_first_run_which_is_kept(monkeypatch):
    with pytest.raises(al.InputError, match=f"limit is {MOST_OUTPUTS:,}"):
        Samples.of(np.empty((0, 2)), np.empty((0, MOST_OUTPUTS + 1)), al.Domain(SQUARE))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1e6))
    with pytest.raises(al.InputError, match="GB of memory") as caught:
        al.Loop(partial(fields.front, p=50), SQUARE, target=0.1).run()
    assert caught.value.y.shape == (1, 50, 50)
    with pytest.raises(al.InputError, match="GB of memory"):
        al.Loop(None, SQUARE, target=np.ones((50, 50)))
    with pytest.raises(al.InputError, match="GB of memory") as caught:
        al.Loop(partial(fields.front, p=50), SQUARE, al.Lipschitz(100), target=10).run()
    assert len(caught.value.y) == 1


def test_a_constant_field_with_a_node_at_zero():
    field = np.linspace(0, 1, 200)
    result = al.Loop(lambda x: field, SQUARE, target=0.01, rng=0).run()
    assert_allclose(result.predict([[0.3, 0.4]] * 2)[0], field, atol=1e-12)


def test_a_search_for_a_jump_goes_on_where_its_points_have_runs_already():
    nodes = np.linspace(0, 1, 200)
    loop = al.Loop(lambda x: (nodes - x).clip(0), [(0, 1)], target=0.003, rng=0, max_calls=130)
    assert loop.run().stop == "budget"


def test_stored_runs_with_a_wall_at_a_fixed_value_get_a_close_estimate():
    u, y = runs_of(fields.smooth, 120, 3, 12)
    y = 300 + y * (np.arange(144) > 0)
    assert al.certify(al.Patchwork().fit(u, y, domain=CUBE), u, y, CUBE).bound < 1e-3
