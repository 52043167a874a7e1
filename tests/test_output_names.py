"""Outputs that have names keep them, and are never taken by position."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import adaptive_lip as al
from adaptive_lip.cli import app

LINE = {"a": (0, 1)}
X = np.linspace(0, 1, 21)[:, None]
COLUMNS = {"lift": np.sin(X[:, 0]), "drag": 10 * X[:, 0]}
SLOPES = al.Lipschitz(per_output={"drag": 11, "lift": 1})
TARGET = {"drag": 0.5, "lift": 0.05}


def wing(x):
    """Its order differs from place to place, and starts with lift."""
    wing.calls += 1
    values = {"lift": np.sin(x[..., 0]), "drag": 10 * x[..., 0]}
    return dict(reversed(values.items())) if wing.calls % 2 == 0 else values


def loop(simulator=wing, assume=SLOPES, target=TARGET, **options):
    wing.calls = 0
    options = {"surrogate": "interpolant", "rng": 0} | options
    return al.Loop(simulator, LINE, assume, target=target, **options)


@pytest.mark.parametrize(
    ("simulator", "options"),
    [
        (wing, {}),
        (wing, {"vectorized": True}),
        (lambda x: pd.Series(wing(x)), {}),
        (lambda x: pd.DataFrame(wing(x)), {"vectorized": True}),
    ],
)
def test_a_simulator_names_its_outputs(simulator, options, tmp_path):
    result = loop(simulator, store=tmp_path / "a.db", noise={"drag": 0.01}, **options).run()
    assert result.stop == "target" and al.verify(tmp_path / "a.db")
    for one in (result, al.load(tmp_path / "a.db")):
        assert one.names == one.samples.names == ("lift", "drag")
        assert one.target.tolist() == [0.05, 0.5] and one.samples.noise.tolist() == [0, 0.01]
        assert (abs(one.predict(X) - pd.DataFrame(COLUMNS).values) <= [0.05, 0.5]).all()
        assert "lift ≤" in repr(one)


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        (SLOPES, al.Lipschitz(per_output=[1, 11])),
        (al.Slopes({"a": {"drag": (9, 11), "lift": (0, 1)}}), al.Slopes([([0, 9], [1, 11])])),
        (al.AxisCurvature([(-1, {"drag": 2, "lift": 0})]), al.AxisCurvature([(-1, [0, 2])])),
        (al.Curvature(per_output={"drag": 3, "lift": 1}), al.Curvature(per_output=[1, 3])),
        (al.Curvature(low={"drag": -3, "lift": -1}, high=1), al.Curvature(low=[-1, -3], high=1)),
        ([SLOPES, al.Range(high={"drag": 10})], [SLOPES, al.Range(high=[np.inf, 10])]),
    ],
)
def test_constants_by_name_are_those_in_order(named, plain):
    model = al.Polynomial(degree=1).fit(X, COLUMNS)
    backwards = pd.DataFrame(COLUMNS)[["drag", "lift"]]
    first = al.certify(model, X, backwards, LINE, named)
    second = al.certify(model, X, COLUMNS, LINE, plain)
    assert first.names == ("lift", "drag") and first.bounds.tolist() == second.bounds.tolist()


def test_told_replayed_and_held_out_rows_go_by_name():
    told, frame = loop(None, checks=0), pd.DataFrame(COLUMNS)
    told.tell(X[:10], frame[:10])
    told.tell(X[10], {"drag": 5, "lift": np.sin(0.5)})
    told.tell(X[11:], frame[11:][["drag", "lift"]].to_dict("records"))
    np.testing.assert_allclose(told.result().y, frame.values)
    fresh = np.random.default_rng(0).random((20, 1))
    held_out = fresh, {"drag": 10 * fresh[:, 0], "lift": np.sin(fresh[:, 0])}
    replay = al.replay(
        X, COLUMNS, LINE, SLOPES, target=TARGET, held_out=held_out, surrogate="interpolant"
    )
    assert replay.met and replay.names == ("lift", "drag") and not replay.certificate.audit.misses
    with pytest.raises(al.InputError, match="thrust"):
        told.tell([0.33], {"lift": 0.3, "thrust": 3.3})
    with pytest.raises(al.InputError, match="one row"):
        told.tell([[0.31], [0.32]], {"lift": 0.3, "drag": 3.3})


def test_goals_go_by_name(tmp_path):
    spec = loop(target=al.Spec(high={"drag": 12}), store=tmp_path / "a.db").run()
    assert spec.answer.verdict == al.load(tmp_path / "a.db").answer.verdict == "holds"
    assert spec.query(al.Spec(high={"lift": 0.1})).verdict == "violated"
    assert loop(target=al.Maximum(0.01, output="lift")).run().answer.high < 0.86
    relative = al.Relative({"drag": 0.5, "lift": 0.1}, floor={"drag": 1, "lift": 0.05})
    assert (loop(target=relative).run().answer.bounds <= [0.1, 0.5]).all()
    safe = al.SafeSet(high={"drag": 5}, within={"drag": 0.5, "lift": 1})
    assert loop(target=safe).run().answer.safe([[0.3], [0.7]]).tolist() == [True, False]


def test_arrays_in_a_dict_are_named_by_element():
    def curves(x):
        return {"gain": x[0] * np.ones(2), "cost": 0.0}

    result = loop(curves, al.Lipschitz(1), {"cost": 1, "gain": 0.1}).run()
    assert result.names == ("gain[0]", "gain[1]", "cost")
    assert result.target.tolist() == [0.1, 0.1, 1]


def test_names_reach_errors_plots_the_page_the_export_and_a_hybrid(tmp_path):
    with pytest.raises(al.AssumptionError, match="drag="):
        loop(assume=al.Lipschitz(1)).run()
    with pytest.raises(al.InputError, match="'darg'.*Did you mean 'drag'"):
        loop(assume=al.Lipschitz(11), target={"lift": 0.1, "darg": 0.1}).run()
    with pytest.raises(al.InputError, match="says nothing of drag"):
        loop(target={"lift": 0.1})
    with pytest.raises(al.InputError, match="outputs have none"):
        loop(lambda x: [0.0, 0.0]).run()
    result = loop().run()
    assert any(ax.get_ylabel() == "drag" for ax in result.plot(output="drag").axes)
    result.report(tmp_path / "page.html")
    assert "<td>drag</td>" in (tmp_path / "page.html").read_text("utf-8")
    assert result.to_torch().names == ("lift", "drag")
    hybrid = result.hybrid(wing, {"drag": 1e-3, "lift": 1e-4})
    np.testing.assert_allclose(hybrid(X), pd.DataFrame(COLUMNS), atol=1e-3)


def test_a_study_picks_outputs_by_name(tmp_path, monkeypatch):
    def run(line, top=None):
        if top is not None:
            rest = 'simulator = "picked.py:f"\nsurrogate = "interpolant"\n[domain]\na = [0, 1]'
            Path("s.toml").write_text(f"{top}\n{rest}\n[assume]\nlipschitz = 3")
        return json.loads(CliRunner().invoke(app, [*line.split(), "--json"]).stdout)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("picked.py").write_text("def f(x): return dict(p=x[0], q=2 * x[0], r=1.0, log='fine')")
    Path("points.csv").write_text("a\n0.5")
    done = run("run s.toml", 'outputs = ["q", "p"]\ntarget = { p = 0.1, q = 0.2 }')
    assert done["met"] and done["outputs"] == ["q", "p"] and done["target"] == [0.2, 0.1]
    assert run("predict s.toml points.csv")["y"][0] == pytest.approx([1, 0.5], abs=0.2)
    assert "have the outputs" in run("run s.toml", 'outputs = ["q", "r"]\ntarget = 1')["error"]
    assert run("run s.toml --store one.db", 'outputs = "q"\ntarget = 1')["outputs"] == ["q"]
    assert al.load("one.db").y.ndim == 1
    assert (
        "have the outputs" in run("run s.toml --store one.db", 'outputs = "p"\ntarget = 1')["error"]
    )
