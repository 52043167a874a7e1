"""Corners in which a bound, or what is said beside it, could be too small."""

import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip.sampling.certifying import BareModel

from .reference import lipschitz_corridor, worst_case

LINE, SQUARE = [(0, 1)], [(0, 1)] * 2


def constant(value):
    return al.Wrapped(lambda X: np.full(len(X), float(value)), 0)


def largest_holding(cells, points):
    """For each point, the largest bound among the cells that hold it, or 0."""
    inside = ((cells.low <= points[:, None]) & (points[:, None] <= cells.high)).all(-1)
    return np.where(inside, cells.bounds, 0).max(1, initial=0)


@pytest.mark.parametrize("model", [al.Guarded(constant(9)), al.Interpolant()])
def test_each_cell_of_a_guard_bounds_its_predictions(model):
    X, y, assume = np.linspace(0, 0.5, 30)[:, None], np.zeros(30), al.Lipschitz(1)
    model.fit(X, y, domain=LINE, assume=assume)
    cells = al.certify(model, X, y, LINE, assume).cells
    points = np.linspace(0, 1, 1001)[:, None]
    errors = worst_case(lipschitz_corridor(X, y, 1), model.predict)(points)
    assert (errors <= largest_holding(cells, points)).all()
    assert cells.half_widths.min() < 0.9 * cells.half_widths.max()


def test_the_target_holds_outside_what_is_uncovered(tmp_path):
    model, store = al.Guarded(constant(9)), tmp_path / "runs.db"
    options = {"target": 0.02, "surrogate": model, "store": store, "rng": 0}
    first = al.Loop(lambda x: np.nan if x[0] > 0.8 else 0.0, LINE, al.Lipschitz(1), **options).run()
    points = np.linspace(0, 1, 1001)[:, None]
    for result in (first, al.load(store, surrogate=model)):
        errors = worst_case(lipschitz_corridor(result.X, result.y, 1), result.predict)(points)
        assert result.stop == "failures" and result.uncovered.low.min() >= 0.5
        assert (errors <= np.maximum(largest_holding(result.uncovered, points), 0.02)).all()
        assert errors.max() <= result.certify().bound <= 1.02 * result.certificate.bound


@pytest.mark.parametrize("corner", [(0, 1), (1, 0), (1, 1)])
def test_a_nan_that_only_a_probe_meets_voids_the_bound(corner):
    X = np.random.default_rng(0).random((30, 2))
    model = al.Wrapped(lambda X: np.where((corner == X).all(1), np.nan, 0.0), 0)
    assert al.certify(model, X, np.zeros(30), SQUARE, al.Lipschitz(1)).bound == np.inf


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi"])
def test_a_models_own_values_can_refute_its_constant(method):
    X, model = np.linspace(0, 1, 50), al.Wrapped(lambda X: np.sin(40 * X[:, 0] - 20), 10)
    with pytest.raises(al.AssumptionError, match="own values refute") as caught:
        al.certify(model, X, 0 * X, LINE, al.Lipschitz(1), method=method)
    assert 10 < caught.value.needed <= 40


def test_a_true_constant_stands_in_float32_and_a_guard_needs_none():
    X, box = np.linspace(300, 301, 50), [(300, 301)]
    model = al.Wrapped(lambda X: 7 * (X[:, 0].astype(np.float32) - 300.5), 7)
    assert al.certify(model, X, 7 * (X - 300.5), box, al.Lipschitz(7)).bound < 0.2
    guarded = al.Guarded(al.Wrapped(lambda X: X[:, 0], 0))
    result = al.Loop(lambda x: x[0], LINE, al.Lipschitz(2), target=0.1, surrogate=guarded).run()
    assert result.stop == "target" and result.bare_bound is None


@pytest.mark.parametrize(
    "assume", [al.Lipschitz(0), al.Slopes([(0, np.array([2, np.inf]))])], ids=["zero", "infinite"]
)
def test_a_restored_guard_whose_bound_is_zero_or_infinite(assume):
    X, y = np.linspace(0.2, 0.8, 5), np.zeros((5, 2))
    model = al.Interpolant().fit(X, y, domain=LINE, assume=assume)
    restored = al.Interpolant.restore(model.state())
    first, second = (al.certify(each, X, y, LINE, assume) for each in (model, restored))
    assert second.bounds == pytest.approx(first.bounds) and not second.notes
    assert (second.cells.high - second.cells.low).sum() == pytest.approx(1)


def test_a_model_that_agrees_only_at_the_runs_is_not_the_one_certified(tmp_path):
    store, X = tmp_path / "runs.db", np.linspace(0, 1, 21)
    loop = al.Loop(None, LINE, al.Lipschitz(1), target=0.1, surrogate=constant(0), store=store)
    loop.tell(X[:, None], 0 * X)
    assert loop.result().stop == "target"
    wavy = al.Wrapped(lambda X: np.sin(20 * np.pi * X[:, 0]).round(9), 63)
    with pytest.raises(al.InputError, match="not the model"):
        al.load(store, surrogate=wavy).predict([[0.025]])


def test_cells_do_not_outlive_their_model_when_a_fit_is_interrupted(monkeypatch):
    options = {"target": 0.1, "surrogate": al.Polynomial(degree=12)}
    loop, X = al.Loop(None, LINE, al.Lipschitz(1), **options), np.linspace(0, 1, 13)[:, None]
    loop.tell(X, np.zeros(13))
    assert loop.result().stop == "target"
    loop.tell([[13 / 24]], [0.04])
    train = BareModel.train

    def interrupted(self, samples):
        train(self, samples)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BareModel, "train", interrupted)
        loop.result()
    assert loop._strategy.leaves is None
    result = loop.result()
    error = worst_case(lipschitz_corridor(result.X, result.y, 1), result.predict)
    assert error(np.linspace(0, 1, 2001)[:, None]).max() <= result.certificate.bound


@pytest.mark.parametrize("side", [1e-170, 1e170])
def test_sides_whose_squares_leave_float64_need_a_scale(side):
    arguments = constant(0), [[0, 0], [side, side]], [0, 0], [(0, side)] * 2
    with pytest.raises(al.InputError, match="Give a scale"):
        al.certify(*arguments, al.Lipschitz(1 / side))


def test_a_refutation_by_rounding_points_to_noise():
    X, box = 1e6 + np.random.default_rng(0).random((50, 2)), [(1e6, 1e6 + 1)] * 2
    y, assume = 3 * X[:, 0] - 3 * X[:, 1], al.Slopes([(3, 3), (-3, -3)])
    with pytest.raises(al.AssumptionError, match=r"only \S+e-10 out.*noise="):
        al.Interpolant().fit(X, y, domain=box, assume=assume)
    assert al.Interpolant().fit(X, y, domain=box, assume=assume, noise=1e-9).finding_.bounds < 1e-8
