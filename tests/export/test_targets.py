"""Whatever stopped at "target" is deployed with that target met, in every form."""

import numpy as np
import onnxruntime
import pytest
import torch

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.certificates import certificate
from adaptive_lip.export import band_table, deployment
from adaptive_lip.export.spline import Spline

from .. import test_between as between
from .c import built
from .test_export import points, stiff

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SQUARE = [(0, 2), (0, 1)]
REGIONAL = al.Lipschitz(al.Regions([({"x0": (0.9, 2)}, 0.9)], elsewhere=1.1))


def wave(X):
    return 1.5 + np.sin(X[..., 0]) * np.cos(X[..., 1])


def forms(result, folder, X):
    """Each deployed form, with its values at X."""
    module, model = built(result, folder)
    yield module, model(X)[:, 0]
    module = result.export(path := folder / "model.onnx")
    yield module, onnxruntime.InferenceSession(path).run(None, {"x": X})[0]
    yield module, module(torch.tensor(X)).numpy()


@pytest.mark.parametrize(
    ("assume", "target", "surrogate"),
    [
        (al.Curvature(1), 0.01, "auto"),
        (al.Curvature(1), al.Relative(0.01), stiff()),
        ([al.Curvature(1), al.Range(1.5, 2.5)], 0.02, "interpolant"),
        ([al.Curvature(1), al.AxisCurvature([(-1, 0)] * 2)], 0.01, stiff()),
        (al.AxisCurvature([(-1, 0)] * 2), al.Relative(0.005), stiff()),
        (REGIONAL, 0.15, stiff()),
        (al.Lipschitz(lambda low, high: 1 + high[:, 1] / 9), al.Relative(0.1), "interpolant"),
        (al.Lipschitz(1), 0.15, "gp"),
        (None, 1e-3, stiff()),
        (None, al.Relative(1e-3), "auto"),
    ],
    ids=lambda item: repr(item)[:24],
)
def test_every_form_meets_the_target(assume, target, surrogate, tmp_path):
    result = al.Loop(wave, SQUARE, assume, target=target, surrogate=surrogate, rng=0).run()
    assert result.stop == "target"
    X = np.vstack([points(SQUARE, 4000), result.X, result.certificate.worst])
    # Under a slope bound, or on a grid, f can be anywhere in the corridor.
    admissible = [wave(X), *result.interval(X) * (assume is not None and result.corridor.exact)]
    for module, y in forms(result, tmp_path, X):
        assert module.met and not module.notes
        for f in admissible:
            assert abs(y - f).max() <= module.bound
            assert (
                abs(y - f) <= (target if np.isscalar(target) else target.rtol * f + 1e-14)
            ).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_table_holds_for_a_simulator_that_bends_as_far_as_it_may(seed):
    """These runs are 0 on a grid, where f may be any of the waves below."""
    rng, cells = np.random.default_rng(seed), 4
    X = np.indices((cells + 1, cells + 1)).reshape(2, -1).T / cells
    loop = al.Loop(None, [(0, 1)] * 2, al.Curvature(2), target=1.0, surrogate=stiff(), noise=0.01)
    loop.tell(X, 0.01 * rng.choice([-1, 1], len(X)))
    module, U = loop.result().to_torch(), rng.random((4000, 2))
    within = U * cells % 1
    arches = (within * (1 - within) * (-1) ** np.floor(U * cells)).sum(1) / cells**2
    worst = abs(module(torch.tensor(U)).numpy()) + abs(arches)
    assert "table" in module.summary and 0.5 * module.bound < worst.max() <= module.bound


def test_a_table_that_is_cut_short_states_its_larger_bound(monkeypatch):
    result = al.Loop(wave, SQUARE, REGIONAL, target=0.15, surrogate=stiff(), rng=0).run()
    monkeypatch.setattr(band_table, "MOST_NUMBERS", 400)
    with pytest.warns(UserWarning, match="misses the target"):
        module = result.to_torch()
    X = points(SQUARE, 3000)
    assert abs(module(torch.tensor(X)).numpy() - result.interval(X)).max() <= module.bound
    assert not module.met


@pytest.mark.parametrize("assume", [al.Curvature(1), None])
def test_a_spline_is_deployed_only_where_it_fits_in_the_slack(assume, tmp_path):
    loop = al.Loop(None, SQUARE, assume, target=0.05, surrogate="auto", rng=0, checks=0)
    loop.tell(X := points(SQUARE, 200), wave(X))
    result = al.Loop(wave, SQUARE, target=1e-3, rng=0).run() if assume is None else loop.result()
    module, model = built(result, tmp_path)
    assert "spline" in module.summary and not module.guarded
    assert module.met and result.certificate.bound != module.bound <= result.target
    X = points(SQUARE, 4000, seed=5)
    assert abs(model(X)[:, 0] - wave(X)).max() <= module.bound
    assert abs(model(X)[:, 0] - result.predict(X, guard=False)).max() < 0.01 * result.target
    assert abs(model.gradient(X)[:, 0] - result.gradient(X)).max() < 0.01
    assert "spline" not in result.export(tmp_path / "model.c", compact=False).summary


def test_a_spline_lies_in_its_bands():
    rng = np.random.default_rng(0)
    edges = [0, 0.5, 0.625, 0.75, 1, 0, 0.5, 1]
    spline = Spline(coefficients=rng.normal(size=(7, 5, 2)), edges=edges)
    ends = torch.tensor(np.sort(rng.random((2, 500, 2)), 0))
    boxes = Boxes(ends[0], ends[0] + (ends[1] - ends[0]) * torch.tensor(rng.random((500, 1))) ** 4)
    band = spline.band(boxes)
    for share in *rng.random((20, 2)), *np.indices((2, 2)).reshape(2, -1).T:
        u = boxes.low + torch.tensor(share) * (boxes.high - boxes.low)
        level = spline(u) - (band.slope * (u - boxes.centre)[:, None]).sum(-1)
        assert ((band.low <= level) & (level <= band.high)).all()


@pytest.mark.parametrize("surrogate", ["gp", "auto"])
def test_a_bound_just_under_the_target_leaves_room_for_rounding(surrogate):
    def told(target):
        loop = al.Loop(
            None, SQUARE, al.Lipschitz(1), target=target, surrogate=surrogate, checks=0, rng=0
        )
        loop.tell(X := points(SQUARE, 40), wave(X))
        return loop.result()

    result = told(1.0)
    result.study.goal.limit[()] = result.certificate.bound
    assert result.to_torch().met


def test_a_worst_case_is_exported_with_whatever_bound_its_runs_give(tmp_path):
    result = al.Loop(wave, SQUARE, al.Curvature(1), target=al.Maximum(0.01), rng=0).run()
    X = points(SQUARE, 2000)
    for module, y in forms(result, tmp_path, X):
        assert (
            module.met and abs(y - wave(X)).max() <= module.bound < 1.06 * result.certificate.bound
        )


def test_a_stored_result_meets_its_target_without_the_code_of_its_region(tmp_path):
    def ring(X):
        return abs(np.hypot(X[:, 0], X[:, 1]) - 0.8) - 0.15

    domain = al.Domain(SQUARE, where=al.Constraint(ring, al.Lipschitz(1)))
    options = {"target": 0.01, "surrogate": stiff(), "store": tmp_path / "runs.db", "rng": 0}
    assert al.Loop(wave, domain, al.Curvature(1), **options).run().stop == "target"
    X = points(SQUARE, 20_000)
    X = X[ring(X) <= 0]
    for module, y in forms(al.load(tmp_path / "runs.db"), tmp_path, X):
        assert module.met and abs(y - wave(X)).max() <= module.bound <= 0.01
    with pytest.raises(al.InputError, match="Hand it back"):
        al.load(tmp_path / "runs.db").audit(wave)
    assert "which the caller must test" in (tmp_path / "model.h").read_text()


def test_a_field_between_its_nodes_meets_its_target(tmp_path):
    options = {"target": 0.05, "surrogate": stiff(), "rng": 0, **between.LINEAR}
    result = al.Loop(between.field, between.DOMAIN, al.Curvature(1), **options).run()
    X = between.points(1000)
    for module, y in forms(result, tmp_path, X):
        assert module.met and abs(y - between.truth(X)).max() <= module.bound <= 0.05


@pytest.mark.parametrize("assume", [al.Lipschitz(1), REGIONAL])
def test_a_heavy_model_inside_a_guard_gives_way_to_a_spline(assume, tmp_path):
    def ridge(X):
        return 0.7 * abs(np.sin(X[..., 0] - 0.7 * X[..., 1] - 0.4))

    network = al.Guarded(al.Sandwich(steps=20, width=128))
    result = al.Loop(ridge, SQUARE, assume, target=0.15, surrogate=network, rng=0).run()
    module, model = built(result, tmp_path)
    assert module.guarded and module.met and "spline" in module.summary
    X = points(SQUARE, 3000)
    assert abs(model(X)[:, 0] - result.interval(X)).max() <= module.bound <= 0.15
    np.testing.assert_allclose(model.gradient(X)[:, 0], result.gradient(X), atol=1e-9)


def test_a_spline_covers_an_island_that_its_grid_misses():
    def discs(X):
        return np.minimum(np.hypot(*(X - 0.2).T) - 0.2, np.hypot(*(X - 0.78).T) - 0.025)

    domain = al.Domain([(0, 1)] * 2, where=al.Constraint(discs, al.Lipschitz(1)))
    result = al.Loop(lambda x: np.exp(2 * x[0]) * np.cos(x[1]), domain, target=1e-3, rng=0).run()
    function, X = result.compile(), 0.78 + 0.035 * (points([(0, 1)] * 2, 200) - 0.5)
    errors = [function(a, b) - np.exp(2 * a) * np.cos(b) for a, b in X]
    assert "spline" in function.summary and np.abs(errors).max() <= function.bound <= 1e-3


def test_a_table_goes_on_past_the_edge_of_its_region():
    domain = al.Domain(SQUARE, where=lambda X: (X**2).sum(1) < 0.8)
    loop = al.Loop(wave, domain, al.Curvature(1), target=0.01, surrogate="interpolant", rng=0)
    X = points([(0, 0.8)] * 2, 1000)
    assert abs(loop.run().to_torch()(torch.tensor(X)).numpy() - wave(X)).max() < 0.2


def test_a_cover_that_a_store_cut_down_is_not_trusted(tmp_path, monkeypatch):
    for module in certificate, deployment:
        monkeypatch.setattr(module, "STORED_CELLS", 100)
    monkeypatch.setattr(band_table, "MOST_NUMBERS", 2e4)
    disc = al.Constraint(lambda X: np.hypot(X[:, 0], X[:, 1]) - 0.9, al.Lipschitz(1))
    domain = al.Domain({"a": (0, 1), "b": (0, 1), "k": al.Choice([1, 2])}, where=disc)
    options = {"target": 0.01, "surrogate": stiff(), "store": tmp_path / "runs.db", "rng": 0}
    al.Loop(wave, domain, al.Curvature(1), **options).run()
    with pytest.warns(UserWarning, match="hand it back"):
        assert not al.load(tmp_path / "runs.db").to_torch().met


def test_a_guard_with_no_slope_limit_holds_just_past_a_face():
    assume = al.Slopes([(0, np.inf)] * 2)
    loop = al.Loop(lambda x: 5 + x[0] + x[1] ** 2, [(0, 1)] * 2, assume, target=0.3, rng=0)
    result, x = loop.run(), [1 + 2e-16, -1e-17]
    for y in *result.predict([x, x]), *result.predict(x), result.compile()(*x):
        assert abs(y - 6) <= 0.3
    boxes = Boxes(torch.tensor([[1.1, 0.2]]).double(), torch.tensor([[1.3, 0.3]]).double())
    band = (guard := result.surrogate.function_).band(boxes)
    level = guard(boxes.high) - (band.slope * boxes.half[:, None]).sum(-1)
    assert band.low <= level <= band.high
