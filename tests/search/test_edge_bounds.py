"""Corners in which a bound, or what is said beside it, could be too small."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.certificates.evidence import TOO_FEW
from adaptive_lip.geometry.table import Table
from adaptive_lip.search.leaves import Leaves
from adaptive_lip.strategies.trainer import Trainer

from ..reference import lipschitz_corridor, slopes_corridor, worst_case

LINE, SQUARE = [(0, 1)], [(0, 1)] * 2


def constant(value):
    return al.Wrapped(lambda X: np.full(len(X), float(value)), 0)


def largest_holding(cells, points):
    """For each point, the largest bound among the cells that hold it, or 0."""
    inside = ((cells.low <= points[:, None]) & (points[:, None] <= cells.high)).all(-1)
    return np.where(inside, cells.bounds, 0).max(1, initial=0)


@pytest.mark.parametrize("model", [al.Guarded(constant(9)), al.Interpolant()])
def test_each_cell_of_a_guard_bounds_its_predictions(model):
    X, y, assume = np.r_[np.linspace(0, 0.5, 29), 0.8][:, None], np.zeros(30), al.Lipschitz(1)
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
    assert second.bounds == pytest.approx(first.bounds) and second.notes == (TOO_FEW,)
    assert (second.cells.high - second.cells.low).sum() == pytest.approx(1)


def test_a_model_that_agrees_only_at_the_runs_is_not_the_one_certified(tmp_path):
    store, X = tmp_path / "runs.db", np.linspace(0, 1, 21)
    loop = al.Loop(
        None, LINE, al.Lipschitz(1), target=0.1, surrogate=constant(0), store=store, checks=0
    )
    loop.tell(X[:, None], 0 * X)
    assert loop.result().stop == "target"
    wavy = al.Wrapped(lambda X: np.sin(20 * np.pi * X[:, 0]).round(9), 63)
    with pytest.raises(al.InputError, match="not the model"):
        al.load(store, surrogate=wavy).predict([[0.025]])


def test_cells_do_not_outlive_their_model_when_a_fit_is_interrupted(monkeypatch):
    options = {"target": 0.1, "surrogate": al.Polynomial(degree=12), "checks": 0}
    loop, X = al.Loop(None, LINE, al.Lipschitz(1), **options), np.linspace(0, 1, 13)[:, None]
    loop.tell(X, np.zeros(13))
    assert loop.result().stop == "target"
    loop.tell([[13 / 24]], [0.04])
    train = Trainer.train

    def interrupted(self, samples):
        train(self, samples)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train", interrupted)
        loop.result()
    assert loop._campaign.strategy.leaves is None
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


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi"])
def test_a_large_offset_in_y_is_not_rounded_away(method):
    X, y, assume = np.linspace(0, 1, 8), np.full(8, 2.0**40), al.Lipschitz(1e-5)
    loop = al.Loop(None, LINE, assume, target=1, surrogate="interpolant")
    loop.tell(X[:, None], y)
    low, high = loop.result().interval([[0.5]])
    assert Fraction(high[0]) - 2**40 >= 1e-5 / 14 <= 2**40 - Fraction(low[0])
    assert al.certify(constant(2.0**40), X, y, LINE, assume, method=method).bound >= 1e-5 / 14


@pytest.mark.parametrize("max_cells", [1, 30, None])
def test_a_field_with_a_steep_common_trend(max_cells):
    rng, limits = np.random.default_rng(3), np.array([(9.0, 11), (-21, -20)])
    X = rng.random((12, 2))
    y = (X @ [10, -20.5])[:, None] + rng.normal(size=20)
    model = al.Wrapped(lambda X: np.zeros((len(X), 20)), 0)
    found = al.certify(model, X, y, SQUARE, al.Slopes(limits), max_cells=max_cells)
    points = np.clip(rng.uniform(-0.2, 1.2, (500, 2)), 0, 1)
    errors = np.array([np.abs(slopes_corridor(X, column, limits)(points)).max(0) for column in y.T])
    assert (errors.max(1) <= found.bounds).all()
    assert (errors.max(0) <= largest_holding(found.cells, points)).all()


@pytest.mark.parametrize("shape", [(37,), (9, 20), (4, 1, 7), (5, 6, 8)])
def test_a_table_gives_the_largest_of_the_cells_that_a_box_enters(shape):
    rng = np.random.default_rng(len(shape))
    edges, values = [np.r_[0, np.sort(rng.random(n - 1)), 1] for n in shape], rng.random(shape)
    low, high = np.sort(rng.random((2, 200, len(shape))), axis=0)
    for box, found in enumerate(Table.of(edges, values).over(low, high)):
        entered = [(e[1:] > low[box, j]) & (e[:-1] < high[box, j]) for j, e in enumerate(edges)]
        assert found == values[np.ix_(*entered)].max()


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi"])
def test_a_steep_region_between_a_sample_and_a_calm_one_counts(method):
    assume = al.Lipschitz(al.Regions([([(0.4, 0.5)], 10)], elsewhere=0.01))
    assert al.certify(constant(0), [0.0], [0.0], LINE, assume, method=method).bound >= 1.009
    loop = al.Loop(None, LINE, assume, target=1, surrogate="interpolant")
    loop.tell([[0.0]], [0.0])
    assert loop.result().interval([[1.0]])[1] >= 1.009
    assert loop.result().surrogate.lipschitz_ == np.inf


def test_a_guards_own_bound_is_not_reused_for_other_noise():
    X, y, assume = np.linspace(0, 1, 11), np.zeros(11), al.Lipschitz(1)
    model = al.Interpolant().fit(X, y, assume=assume)
    assert al.certify(model, X, y, LINE, assume, noise=0.5).bound >= 0.55


def test_cells_that_were_merged_to_save_memory_still_hold():
    X, y = np.indices((20, 20)).reshape(2, -1).T / 19, np.zeros(400)
    found = al.certify(constant(0), X, y, SQUARE, al.Lipschitz(1), memory=1e6)
    assert (found.cells.high - found.cells.low == 1).all(1).any()
    peaks = X[(X < 1).all(1)] + 0.5 / 19
    assert (largest_holding(found.cells, peaks) >= 0.5**0.5 / 19).all()


def test_a_guards_band_follows_the_corridor_away_from_its_model():
    X, assume = np.linspace(0, 1, 11), al.Lipschitz(1)
    model = al.Guarded(constant(0)).fit(X, np.full(11, 5.0), assume=assume)
    assert al.certify(model, X, 0 * X, LINE, assume).cells.bounds.min() >= 4.9


def test_a_raw_unit_models_constant_on_a_log_axis_under_a_published_bound():
    model, box = al.Wrapped(lambda X: X[:, 0] - 9, 1), [al.Log(9, 10)]
    assert al.certify(model, [9.0], [0.0], box, al.Lipschitz(0), method="voronoi").bound >= 1


def test_more_inputs_than_an_array_has_axes():
    X, box = np.full((1, 70), 0.5), [(0, 1)] * 70
    found = al.certify(constant(0), X, [0.0], box, al.Lipschitz(1), max_cells=10)
    assert 70**0.5 / 2 <= found.bound < 70**0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: al.Regions([(LINE, np.nan)], elsewhere=1), "is NaN"),
        (lambda: al.Log(1e-200, 1e200), "300 decades"),
    ],
)
def test_numbers_that_would_be_lost_are_refused(make, message):
    with pytest.raises(al.InputError, match=message):
        make()


def test_merged_cells_carry_their_worst_score_into_the_next_round():
    ends = torch.linspace(0, 1, 5, dtype=torch.float64)[:, None]
    scores = ends.new_tensor([2, 4, 1, 3])
    leaves = replace(Leaves.unknown(Boxes(ends[:-1], ends[1:])), score=scores, top=10 * scores)
    merged = leaves.condensed(2, Boxes.cube(leaves.low.shape[1]))
    assert (merged.score.tolist(), merged.top.tolist()) == ([2, 4, 3], [20, 40, 30])
