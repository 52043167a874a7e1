"""Slips that a new user makes are either understood, or refused with the fix."""

import functools

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import adaptive_lip as al
from adaptive_lip.cli import app

SQUARE, ONE = {"a": (0, 1), "b": (0, 1)}, al.Lipschitz(1)
NODES = np.linspace(0, 1, 12)


def field(x):
    return np.sin(x[0] + NODES) / 2


def meshed(simulator, store, nodes=NODES):
    options = {"target": 0.2, "surrogate": "interpolant", "rng": 0}
    return al.Loop(simulator, SQUARE, ONE, mesh=[nodes], store=store, **options)


def test_a_row_of_a_data_frame_is_matched_by_name():
    row = pd.DataFrame({"b": [0.9], "y": [0.5], "A": [0.1]}).iloc[0]
    for point in (row, row[["b", "A"]], pd.Series([0.1, 0.9])):
        assert al.Domain(SQUARE).rows(point).tolist() == [[0.1, 0.9]]
    loop = al.Loop(None, SQUARE, ONE, target=0.2, surrogate="interpolant")
    loop.tell(row[["b", "A"]], row["y"])
    assert loop.result().X.tolist() == [[0.1, 0.9]]
    with pytest.raises(al.InputError, match="no column 'a'"):
        al.Domain(SQUARE).rows(row[["b", "y"]])


def test_with_one_input_a_series_is_a_row_or_a_column():
    line, table = al.Domain({"a": (0, 1)}), pd.DataFrame({"y": [3, 4], "a": [0.1, 0.2]}, ["p", "q"])
    assert line.rows(table["a"]).tolist() == [[0.1], [0.2]]
    assert line.rows(table.loc["q"]).tolist() == [[0.2]]


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(al.InputError, match="one length"):
        al.Domain(SQUARE).rows({"a": [0, 1], "b": [0, 0.5, 1]})


def test_a_simulator_with_an_argument_for_each_input_is_refused_before_any_call():
    def product(a, b):
        return a * b

    with pytest.raises(al.InputError, match=r"product\(\*x\)"):
        al.Loop(product, SQUARE, ONE, target=0.5)
    mended = functools.wraps(product)(lambda x, scale=0.5: scale * product(*x))
    assert al.Loop(mended, SQUARE, ONE, target=0.5, surrogate="interpolant").run().met


@pytest.mark.parametrize("rng", [-1, 0.5, "seed"])
def test_a_bad_seed_is_named(rng):
    with pytest.raises(al.InputError, match="rng must be"):
        al.Loop(None, SQUARE, ONE, target=0.5, rng=rng)
    with pytest.raises(al.InputError, match="rng must be"):
        al.replay([[0, 0]], [0], SQUARE, ONE, target=0.5, rng=rng)


def test_a_store_in_place_of_the_study_is_explained(tmp_path):
    al.Loop(None, SQUARE, ONE, target=0.5, store=tmp_path / "runs.db")
    done = CliRunner().invoke(app, ["run", str(tmp_path / "runs.db")])
    assert done.exit_code == 2 and "Name the .toml file" in done.output


def test_told_fields_that_do_not_fit_the_mesh_can_be_told_again(tmp_path):
    loop = meshed(None, tmp_path / "runs.db")
    y = np.array([field(x) for x in loop.ask(2)])
    with pytest.raises(al.InputError, match=r"shape \(12,\); got \(11,\)"):
        loop.tell(loop.pending, y[:, 1:])
    loop.tell(loop.pending, y)
    assert al.load(tmp_path / "runs.db").calls == 2


def test_a_mesh_that_the_first_run_did_not_fit_can_be_corrected(tmp_path):
    store = tmp_path / "runs.db"
    with pytest.raises(al.InputError, match="With this mesh") as caught:
        meshed(field, store, NODES[1:]).run()
    with pytest.raises(al.InputError, match="name a new store"):
        meshed(field, store, NODES[1:])
    result = meshed(field, store).run()
    assert result.met and np.array_equal(result.X[0], caught.value.X[0])


def test_a_mesh_result_is_plotted_reported_verified_and_exported(tmp_path):
    result = meshed(field, tmp_path / "runs.db").run()
    result.report(tmp_path / "report.html")
    assert f"{result.calls} calls" in (tmp_path / "report.html").read_text("utf-8")
    assert result.plot().axes and al.verify(tmp_path / "runs.db").verified
    assert result.export(tmp_path / "model.onnx").met
