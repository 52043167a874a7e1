"""What a newcomer tries first, and what the commands then say."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adaptive_lip as al

from .commands import call, data, edit, error


def test_a_mistyped_run_stops_tell_and_ask_until_it_is_withdrawn():
    call("ask study.toml -n 2")
    assert "2 points" in call("ask study.toml").stderr
    Path("r.csv").write_text("a,b,height\n" + "".join(f"0.{i},0.5,0\n" for i in range(9)))
    call("tell study.toml r.csv"), call("status study.toml")
    for height in (70.8, 0.07):
        Path("r.csv").write_text(f"a,b,height\n0.9,0.5,{height}\n")
        assert "All the rows are stored" in error("tell study.toml r.csv")
        assert "refute" in error("ask study.toml")
    assert "height=70.8" in call("forget study.toml 9").stdout
    assert data("ask study.toml")["count"] == 1


def test_a_correction_names_the_run_that_it_would_replace():
    edit("[assume]\nlipschitz = 1", "")
    for height, noted in ((70.8, False), (0.708, True)):
        Path("r.csv").write_text(f"a,b,height\n0,0,0\n0.9,0.5,{height}\n")
        assert ("`forget STUDY 1`" in call("tell study.toml r.csv").stderr) == noted


def test_the_remedy_for_failures_can_be_followed_from_a_study():
    Path("model.py").write_text("def hill(x): return x[1] / 2 if x[0] < 0.6 else 1 / 0")
    said = call("run study.toml", 1).stdout
    Path("region.py").write_text(said.split("region.py:\n")[1].split("The last failure")[0])
    edit("target =", 'where = "region.py:where"\ntarget =')
    assert data("run study.toml")["kind"] == "certified" and data("verify study.toml")["verified"]


def test_only_what_was_edited_is_said_to_differ():
    edit("[assume]\nlipschitz = 1", "")
    call("run study.toml --max-calls 5 --target 0.3", 1)
    assert "in: target. " in call("status study.toml").stderr


def test_the_runs_are_exported_under_the_numbers_that_forget_takes():
    Path("model.py").write_text("def hill(x): return {'u': x[0], 'v': x[1] / 2}")
    edit('outputs = "height"', "")
    call("run study.toml --max-calls 4", 1), call("export study.toml --to runs.csv")
    table, result = pd.read_csv("runs.csv"), al.load("study.db")
    assert list(table) == ["run", "a", "b", "u", "v"] and list(table.run) == [0, 1, 2, 3]
    assert table.to_numpy()[:, 1:] == pytest.approx(np.c_[result.X, result.y], rel=1e-14)


def test_a_column_of_text_is_a_choice_if_named_and_is_else_said_to_be_left_out():
    rows = [f"c{kind}{x},{kind},{x},{x + (kind == 'B')}" for kind in "AB" for x in (0, 0.5, 1)]
    Path("r.csv").write_text("\n".join(["case,kind,x,head", *rows]))
    assert "--output" in error("certify r.csv")
    found = data("certify r.csv --output head --input kind --input x --lipschitz 1")
    assert found["domain"]["kind"] == {"choice": ["A", "B"]} and found["bound"] < 0.26
    assert "not taken as inputs: kind." in error("certify r.csv --output head --lipschitz 1")
    assert "'kind'" in error("certify r.csv --output head --slopes kind=0:1 --slopes x=0:2")


def test_what_a_mask_prints_stays_out_of_the_json_of_a_replay():
    Path("r.csv").write_text("\n".join(["a,y", *(f"{i / 40},{i / 80}" for i in range(41))]))
    Path("mask.py").write_text("def low(X):\n    print('asked')\n    return X[:, 0] < 0.9")
    Path("s.toml").write_text('where = "mask.py:low"\ntarget = 0.2\n[domain]\na = [0, 1]')
    assert data("replay r.csv --study s.toml --lipschitz 1")["needed"]["random"] <= 36


@pytest.mark.parametrize("line", ["certify", "certify --surrogate gp", "replay --target 2"])
def test_noise_is_allowed_for_in_a_table(line):
    Path("r.csv").write_text("x,y\n0,0\n0.1,0.3\n1,1\n")
    assert 0.2 < data(f"{line} r.csv --lipschitz 1 --noise 0.2")["bound"] < 2


def test_a_spec_on_one_output_is_shown_how_to_name_it():
    assert "high = { T = 1 }" in error("""run study.toml --target 'spec={high=4,output="T"}'""")
