import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import adaptive_lip as al
from adaptive_lip.cli import app
from adaptive_lip.cli.study_file import StudyFile

from .commands import STUDY, call, data, edit, error


def test_help_and_the_campaign_package_import_no_torch():
    script = (
        "import sys, adaptive_lip.campaign.driver, adaptive_lip.campaign.command\n"
        "import adaptive_lip.cli\n"
        "adaptive_lip.cli.app(['--help'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    assert b"certify" in subprocess.check_output([sys.executable, "-c", script])


def test_what_workers_print_stays_out_of_the_json():
    line = [sys.executable, "-m", "adaptive_lip", "run", "study.toml", "--workers", "2", "--json"]
    done = subprocess.run(line, capture_output=True, check=True)
    assert json.loads(done.stdout)["stop"] == "target" and b"still solving" in done.stderr


def test_run_resume_status_and_predict():
    assert data("status study.toml")["calls"] == 0
    assert data("forecast study.toml")["calls"] > 3 and not Path("study.db").exists()
    assert data("run study.toml --max-calls 3", 1)["stop"] == "budget"
    assert data("forecast study.toml")["done"] == data("status study.db --check", 1)["calls"] == 3
    done = data("run study.toml")
    assert done["bound"] == data("status study.toml --check")["bound"] <= 0.15
    assert data("forecast study.toml")["remaining"] == 0
    assert data("forecast study.toml --target 0.01")["remaining"] > 100
    assert done["kind"] == "certified" and "Lipschitz(1)" in call("status study.db").stdout

    Path("points.csv").write_text("B;A\n0,25;0,75\n")
    call("predict study.toml points.csv -o out.parquet")
    [row] = pd.read_parquet("out.parquet").itertuples()
    assert row.height == al.load("study.db").predict([0.75, 0.25])[0]
    assert row.height_low <= np.sin(0.75) * np.sin(0.25) <= row.height_high
    Path("points.csv").write_text("a,b\n0,0\n0,2\n")
    assert "row 3" in error("predict study.db points.csv")
    assert data("predict study.db points.csv --extrapolate")["high"][1] is None


def test_the_seed_is_fixed():
    assert data("ask study.toml -n 9 --store 1.db") == data("ask study.toml -n 9 --store 2.db")


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_ask_and_tell_reach_the_target(kind):
    read, write = {"csv": (pd.read_csv, "to_csv"), "xlsx": (pd.read_excel, "to_excel")}[kind]
    while data(f"ask study.toml -n 10 -o points.{kind}")["count"]:
        points = read(f"points.{kind}").round(3)[::-1]
        getattr(points.assign(Height=np.sin(points.a) * np.sin(points.b)), write)(f"points.{kind}")
        assert "`tell` it first" in error(f"ask study.toml -o points.{kind}")
        assert data(f"tell study.toml points.{kind}")["told"] == len(points)
        assert data(f"tell study.toml points.{kind}")["told"] == 0
    assert data("status study.toml")["stop"] == "target"


def test_unfinished_rows_stay_pending_and_failed_ones_can_be_retried():
    header, *rows = call("ask study.toml -n 3").stdout.splitlines()
    Path("told.csv").write_text(f"{header},height\n{rows[0]},0\n{rows[1]},nan\n{rows[2]},\n")
    told = data("tell study.toml told.csv")
    assert [told[key] for key in ("runs", "failures", "pending", "unfinished")] == [1, 1, 1, 1]
    assert call("ask study.toml --again").stdout.splitlines() == [header, rows[2]]
    assert rows[1] in call("ask study.toml --retry -n 1000").stdout


def test_several_outputs_keep_their_names_and_order():
    edit('"height"\ntarget = 0.15', '["u", "v"]\ntarget = [1, 2]')
    Path("told.csv").write_text("v,u,a,b\n2,1,0.5,0.5\n")
    call("tell study.toml told.csv")
    header, row = call("predict study.toml told.csv").stdout.splitlines()
    assert header == "a,b,u,u_low,u_high,v,v_low,v_high"
    assert np.allclose(np.array(row.split(","), float)[[2, 5]], [1, 2])
    edit('"height"', '["v", "u"]')
    assert "['u', 'v']" in error("tell study.toml told.csv")


def test_a_command_starts_from_the_study_s_folder(monkeypatch, tmp_path):
    edit('simulator = "model.py:hill"', 'command = "sh first.sh {a} {b}"')
    Path("first.sh").write_text('echo "$1"')
    monkeypatch.chdir("/")
    calls = data(f"run '{tmp_path}/study.toml'")["calls"]
    assert (
        len(list(tmp_path.glob("runs/*/stdout.log")))
        == calls
        == al.load(tmp_path / "study.db").calls
    )


def test_a_broken_simulator_shows_its_traceback():
    Path("model.py").write_text("def hill(x):\n    return x[7]")
    assert "IndexError" in call("run study.toml", 1).stdout
    assert "IndexError" in data("status study.toml")["last_failure"]["error"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", lambda: []),
        ("range = [-1, inf]", lambda: [al.Range(-1, np.inf)]),
        (
            "slopes = { b = [0, 1], a = [-inf, 0] }",
            lambda: [al.Slopes({"b": (0, 1), "a": (-np.inf, 0)})],
        ),
        ("axis_curvature = [[0, 1], [2, 3]]", lambda: [al.AxisCurvature([(0, 1), (2, 3)])]),
        ("curvature = 2\nlipschitz = 1", lambda: [al.Lipschitz(1), al.Curvature(2)]),
        (
            "curvature = { low = 0, high = 3, scale = [1, 2] }",
            lambda: [al.Curvature(low=0, high=3, scale=[1, 2])],
        ),
        (
            "lipschitz = { per_output = [1, 9], norm = inf, scale = { a = 1, b = 2 } }",
            lambda: [al.Lipschitz(per_output=[1, 9], norm=np.inf, scale={"a": 1, "b": 2})],
        ),
        (
            "lipschitz.K = { elsewhere = 3, regions = [{ box = { a = [0, 0.5] }, constant = 1 }] }",
            lambda: [al.Lipschitz(al.Regions([({"a": [0, 0.5]}, 1)], elsewhere=3))],
        ),
    ],
)
def test_every_assumption_can_be_written(text, expected):
    edit("lipschitz = 1", text)
    assert repr(StudyFile.read(Path("study.toml")).assume.build() or []) == repr(expected())


def test_log_and_fixed_inputs():
    edit("b = [0, 1]", "b = { log = [1, 100] }\nc = 3")
    assert np.array(data("ask study.toml -n 2")["X"])[:, 2].tolist() == [3, 3]
    assert al.load("study.db").domain == al.Domain({"a": (0, 1), "b": al.Log(1, 100), "c": 3})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("target", "traget", "no key 'traget'. Did you mean 'target'?"),
        (
            "lipschitz = 1",
            "lipshitz = 1",
            "assume: there is no key 'lipshitz'. Did you mean 'lipschitz'?",
        ),
        ("lipschitz = 1", "lipschitz = { K = 1, nrom = 1 }", "Did you mean 'norm'?"),
        ("lipschitz = 1", "lipschitz.K = { region = [] }", "Did you mean 'regions'?"),
        ("lipschitz = 1", "lipschitz = [1, 2]", "per_output"),
        ("lipschitz = 1", "lipschitz = 1\nworkers = 2", "above the first [table]"),
        ("b = [0, 1]", "b = [0, 1]\nworkers = 2", "above the first [table]"),
        ("b = [0, 1]", "b = [1, 0]", "low <= high"),
        ("b = [0, 1]", "b = { log = [0, 1] }", "domain.b: A Log axis"),
        ("0.15", '"0.15"', "target: expected a number"),
        ("0.15", "0,15", "line 4"),
        ("0.15", "1e-9\nnoise = 1e-6", "noise"),
        ("target = 0.15", "", "needs a target"),
        ("target = 0.15", "target = 1\nworkers = 1.5", "workers: Input should be a valid integer"),
        (":hill", ":hil", "Did you mean 'hill'?"),
        ("model.py", "missing.py", "missing.py"),
        ('simulator = "model.py:hill"', "", "`ask` and `tell`"),
        ('simulator = "model.py:hill"', 'command = "echo {a} {c}"', "{c}"),
    ],
)
def test_a_mistake_in_a_study_is_one_message(old, new, message):
    edit(old, new)
    Path("model.py").write_text("def hill(x):\n    return x[0]")
    assert message in error("run study.toml")


@pytest.mark.parametrize(
    ("flags", "bound"),
    [
        ("--lipschitz 1", 0.5),
        ("--lipschitz 1 --scale x=2 --norm inf", 0.25),
        ("--lipschitz 1 --domain X=0:5", 3),
        ("--lipschitz 1 --noise 0.1", 0.6),
        ("--lipschitz 1 --range -0.1:0.1", 0.1),
        ("--slopes x=-3:3", 1.5),
        ("--curvature 8", 1),
        ("--axis-curvature x=-8:8", 1),
        ("--lipschitz 1 --method voronoi", 1),
    ],
)
def test_certify_gives_the_bound_worked_by_hand(flags, bound):
    found = data(f"certify line.csv --output y {flags}")
    assert bound <= found["bound"] <= 1.02 * bound and found["kind"] == "certified"
    assert ("bounding box" in str(found["notes"])) == ("--domain" not in flags)


def test_certify_with_a_target_a_study_or_no_assumption():
    assert not data("certify line.csv --lipschitz 1 --target 0.4", 1)["met"]
    assert "is met" in call("certify line.csv --lipschitz 1 --target 0.6 --surrogate gp").stdout
    Path("runs.csv").write_text("run,a,b,height\n1,0.5,0.5,0\n2,9,9,0\n3,0.6,0.5,0.01\n")
    found = data("certify runs.csv --study study.toml", 1)
    assert (found["samples"], found["outside"]) == (2, 1) and "run" in found["notes"][-1]
    x = np.linspace(0, 1, 30)
    pd.DataFrame({"run": x[::-1], "x": x, "y": x**2}).to_csv("runs.csv")
    found = data("certify runs.csv --input x")
    assert found["kind"] == "estimated" and found["bound"] < 0.05


def test_replay_finds_the_rows_that_suffice_or_the_points_to_run_next():
    x = np.random.default_rng(0).permutation(np.linspace(0, 1, 101))
    pd.DataFrame({"x": [0.5, *x], "y": [np.nan, *0 * x]}).to_csv("runs.csv")
    found = data("replay runs.csv --lipschitz 1 --target 0.1")
    assert 5 <= found["calls"] < found["needed"]["stored"] and 0 not in found["rows"]
    assert data("replay line.csv --lipschitz 1 --target 0.3 -o next.csv", 1)["bound"] >= 0.5
    assert pd.read_csv("next.csv").x.between(0, 2).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("certify missing.csv --lipschitz 1", "missing.csv"),
        ("certify line.csv --output z --lipschitz 1", "no column 'z'"),
        ("certify line.csv --lipschitz -1", "at least 0"),
        ("certify line.csv --slopes x=1:2", "refute"),
        ("certify line.csv --slopes 1:2", "NAME="),
        ("certify line.csv --slopes x=1,2", "280:360"),
        ("certify line.csv --curvature 1 --norm 1", "--norm goes with"),
        ("certify line.csv --lipschitz 1 --domain x=5:6", "No run"),
        ("certify line.csv --lipschitz 1 --surrogate gpp", "'gp'"),
        ("replay line.csv --lipschitz 1", "--target"),
        ("status line.csv", "not a store"),
        ("status missing.db", "no store"),
        ("run line.csv", "TOML"),
        ("ask study.toml -o points.pdf", ".csv"),
        ("ask study.toml -n 0", "at least 1"),
        ("tell study.toml line.csv", "no column 'a'"),
    ],
)
def test_a_mistake_in_a_command_is_one_message(line, message):
    assert message in error(line)
    assert message in data(line, 2)["error"]


def test_names_for_outputs_that_are_not_there_are_pointed_out_and_can_be_corrected():
    Path("study.toml").write_text(STUDY.replace('"height"', '["height", "width"]'))
    assert "outputs has 2 names" in CliRunner().invoke(app, ["run", "study.toml"]).stderr
    Path("study.toml").write_text(STUDY)
    done = CliRunner().invoke(app, ["run", "study.toml"])
    assert done.exit_code == 0 and "outputs has" not in done.stderr


def test_a_function_of_several_arguments_is_refused_before_a_store_is_made():
    Path("model.py").write_text("def hill(a, b):\n    return a * b\n")
    done = CliRunner().invoke(app, ["run", "study.toml"])
    assert done.exit_code == 2 and "hill(*x)" in done.stderr and not Path("study.db").exists()
