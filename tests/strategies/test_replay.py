import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import adaptive_lip as al
from adaptive_lip.cli import app
from adaptive_lip.samples import Samples
from adaptive_lip.strategies.replay import Pool

BOX = {"a": (-2, 2), "b": (-2, 2)}
ONE, BENDS = al.Lipschitz(1), al.AxisCurvature([(-1, 1)] * 2)


def f(X):
    return np.sin(X[:, 0]) * np.sin(X[:, 1])


def scattered(n, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (n, 2))


def gridded(p):
    return np.stack(np.meshgrid(*[np.linspace(-2, 2, p)] * 2), -1).reshape(-1, 2)


def error(result):
    X = np.vstack([gridded(30), scattered(1000, 9)])
    return abs(result.predict(X) - f(X)).max()


def whole_bound(X, assume):
    model = al.Interpolant().fit(X, f(X), domain=BOX, assume=assume)
    return al.certify(model, X, f(X), BOX, assume).bound


@pytest.mark.parametrize(
    ("X", "assume", "target"),
    [
        (scattered(2000), ONE, 0.3),
        (scattered(2000), al.Lipschitz(1.5, norm=np.inf), 0.4),
        (scattered(2000), [al.Slopes([(-1, 1)] * 2), al.Range(-1, 1)], 0.35),
        (scattered(2000), al.Lipschitz(lambda low, high: 1 + (high[:, 0] > 0)), 0.5),
        (scattered(2000), al.Curvature(1), 0.1),
        (scattered(2000), [BENDS, ONE], 0.3),
        (gridded(61), BENDS, 0.05),
    ],
)
def test_few_rows_give_a_true_bound(X, assume, target):
    result = al.replay(X, f(X), BOX, assume, target=target, rng=0)
    assert isinstance(result, al.Result) and result.stop == "target"
    assert error(result) <= result.certificate.bound <= target
    assert result.certificate.kind == "certified" and not len(result.next_points)
    assert result.calls == len(set(result.rows)) == result.certificate.samples
    assert np.array_equal(result.X, X[result.rows]) and (result.y == f(X)[result.rows]).all()
    assert result.calls == result.needed["chosen"] < 0.6 * result.needed["random"]


@pytest.mark.parametrize("assume", [ONE, al.Curvature(1), al.Slopes([(-1, 1)] * 2)])
@pytest.mark.parametrize("seed", range(2))
def test_a_pool_that_barely_suffices_reaches_the_target(assume, seed):
    X = scattered(150, seed)
    target = 1.005 * whole_bound(X, assume)
    result = al.replay(X, f(X), BOX, assume, target=target, rng=0)
    assert result.stop == "target" and result.certificate.bound <= target


def test_a_grid_with_failed_and_stray_rows_is_thinned():
    X = np.vstack([gridded(41), scattered(30)])
    y = np.where(np.arange(len(X)) % 97 == 50, np.nan, f(X))
    result = al.replay(X, y, BOX, BENDS, target=0.06, rng=0)
    assert result.stop == "target" and result.calls < len(X) / 3
    assert error(result) <= result.certificate.bound


def test_the_orders_are_compared_truly():
    X = scattered(1500)
    result = al.replay(X, f(X), BOX, ONE, target=0.35, rng=0)
    stored = result.needed["stored"]
    assert (
        whole_bound(X[: int(0.97 * stored) - 1], ONE) > 0.35 > whole_bound(X[:stored], ONE) / 1.02
    )
    assert result.curves.keys() == {"chosen", "stored", "random"}
    for name, curve in result.curves.items():
        assert curve[-1].calls == result.needed[name] and curve[0].bound > 0.35 >= curve[-1].bound
    calls, bound = result.curves["stored"][1]
    assert bound == pytest.approx(whole_bound(X[:calls], ONE), rel=0.06)
    assert f"stored order takes about {stored:,}" in repr(result)


@pytest.mark.parametrize(("assume", "target"), [(ONE, 0.25), (BENDS, 0.05), (None, 0.01)])
def test_running_the_next_points_mends_a_short_pool(assume, target):
    X = scattered(40)
    result = al.replay(X, f(X), BOX, assume, target=target, rng=0)
    assert result.stop == "budget" and result.calls == 40 and "next_points" in result.remedy
    assert result.certificate.bound > target and result.needed["chosen"] is None
    for _ in range(25):
        if result.stop == "target":
            break
        assert result.domain.contains(result.next_points).all()
        X = np.vstack([X, result.next_points])
        result = al.replay(X, f(X), BOX, assume, target=target, rng=0)
    assert result.stop == "target" and error(result) <= target


def test_a_messy_table_gives_the_clean_result():
    X = scattered(800)
    clean = al.replay(X, f(X), BOX, ONE, target=0.4, rng=1)
    odd = np.array([[np.nan, 0], [0, 0], [5, 0]])
    table = pd.DataFrame(np.vstack([odd, X, X[:50]])[:, ::-1], columns=["B ", "a"])
    y = pd.Series(np.r_[0, np.nan, 99, f(X), f(X[:50])])
    messy = al.replay(table, y, BOX, ONE, target=0.4, rng=1)
    assert (messy.rows == clean.rows + 3).all() and messy.available == 800
    assert messy.left_out == {"not finite": 2, "outside the domain": 1, "repeated": 50}
    assert (pickle.loads(pickle.dumps(messy)).predict(X) == clean.predict(X)).all()


def test_any_row_can_refute_the_assumption():
    X = scattered(800)
    y = f(X)
    y[0], y[700] = np.nan, 5
    with pytest.raises(al.AssumptionError) as caught:
        al.replay(X, y, BOX, ONE, target=1.0)
    assert 700 in caught.value.rows and len(caught.value.X) == 800


def test_a_named_surrogate_with_noise_and_two_outputs():
    X = scattered(2000)
    y = np.c_[f(X), 10 * f(X)] + np.random.default_rng(1).uniform(-0.01, 0.01, (2000, 2))
    assume = al.Lipschitz(per_output=[1, 10])
    result = al.replay(X, y, BOX, assume, target=[0.5, 4], noise=0.01, surrogate="gp", rng=0)
    assert result.stop == "target" and isinstance(result.surrogate, al.GaussianProcess)
    assert (result.certificate.bounds <= [0.5, 4]).all()
    assert result.calls < result.needed["random"]


def test_one_input_and_one_row():
    x = np.linspace(0, 1, 200)
    assert al.replay(x, x / 2, [(0, 1)], ONE, target=0.05, rng=0).calls < 25
    assert al.replay([0.5], [0.0], [(0, 1)], ONE, target=0.6).rows.tolist() == [0]


def test_with_no_assumption_the_bound_is_an_estimate():
    X, aside = scattered(1500), scattered(100, 1)
    result = al.replay(X, f(X), BOX, None, target=0.02, rng=0)
    assert (result.stop, result.certificate.kind) == ("target", "estimated")
    assert result.calls < 200 and result.certificate.audit is None
    assert error(result) <= result.certificate.bound
    audited = al.replay(X, f(X), BOX, None, target=0.02, held_out=(aside, f(aside)), rng=0)
    assert audited.certificate.audit.passed and audited.stop == "target"
    wrong = al.replay(X, f(X), BOX, None, target=0.02, held_out=(aside, f(aside) + 1), rng=0)
    assert wrong.stop != "target" and wrong.certificate.bound > 1


def test_an_estimate_never_ignores_a_row_that_contradicts_it():
    X = scattered(400)
    y = f(X) + 0.5 * np.exp(-((X - X[7]) ** 2).sum(1) / 0.003)
    result = al.replay(X, y, BOX, None, target=0.02, rng=0)
    assert abs(result.predict(X) - y).max() <= result.certificate.bound


@pytest.mark.parametrize(
    ("X", "y", "options", "words"),
    [
        (scattered(5), np.zeros(4), {}, "a row of y"),
        (np.empty((0, 2)), [], {}, "at least one"),
        (scattered(5) + 9, np.zeros(5), {}, "None of the 5 rows"),
        (scattered(5), np.full(5, np.nan), {}, "None of the 5 rows"),
        (scattered(5), np.zeros(5), {"nois": 0.1}, "Did you mean 'noise'"),
        (scattered(5), np.zeros(5), {"held_out": (scattered(5), np.zeros(5))}, "kept aside"),
    ],
)
def test_bad_input_is_refused(X, y, options, words):
    with pytest.raises(al.InputError, match=words):
        al.replay(X, y, BOX, ONE, target=0.5, **options)


def test_the_command_reports_and_writes_the_next_points(tmp_path):
    X, runs, out = scattered(300), tmp_path / "runs.csv", tmp_path / "next.csv"
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": f(X)}).to_csv(runs, index=False)
    line = ["replay", str(runs), "--lipschitz", "1", "--json", "-o", str(out), "--target"]
    met = CliRunner().invoke(app, [*line, "0.6"])
    data = json.loads(met.stdout)
    assert met.exit_code == 0 and data["calls"] == len(data["rows"]) < data["needed"]["stored"]
    assert not out.exists()
    short = CliRunner().invoke(app, [*line, "0.1"])
    assert short.exit_code == 1 and json.loads(short.stdout)["stop"] == "budget"
    assert list(pd.read_csv(out)) == ["a", "b"] and len(pd.read_csv(out))


def test_the_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "replay.py"))
    assert "random order takes" in capsys.readouterr().out


def test_a_pool_gives_the_nearest_unused_rows_though_it_keeps_its_tree():
    rng = np.random.default_rng(0)
    rows = Samples.of(X := rng.random((300, 2)), X[:, 0], al.Domain([(0, 1)] * 2))
    pool, aspect = Pool(rows, np.array([1.0, 3.0]), lambda used: used[:0], rng), [1, 3]
    while len(before := pool.used) < len(X):
        pool.plan(points := rng.normal(0.3, 0.05, (3, 2)))
        distances = np.linalg.norm((points[:, None] - X) * aspect, axis=2)
        distances[:, before] = np.inf
        assert set(distances.argmin(1)) <= set(pool.used[len(before) :])
    assert sorted(pool.used) == list(range(len(X)))
