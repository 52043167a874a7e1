"""No command overwrites what it has not understood, or speaks for a study that has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

import adaptive_lip as al
from adaptive_lip.cli import writing
from adaptive_lip.cli.study_file import Function

from .commands import MODEL, call, data, edit, error

RUNS = "a,b,height\n0.5,0.5,0.25\n"


def refused(line, path):
    before = Path(path).read_bytes()
    assert "another file" in error(line) and Path(path).read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        RUNS + "0.25,0.5,0.125\n",
        RUNS + "0.25,0.5,nan\n",
        RUNS + "0.25,0.5,0.125 or so\n",
        RUNS + "0.25,0.5,\n",
        RUNS.replace("0.25", "0.26"),
        "Rig 2 on Monday\n" + RUNS,
        "a,b,height,note\n0.5,0.5,0.25,leaked\n",
        "a,b,height,time\n0.5,0.5,0.25,17\n",
        "a,b,heigth\n0.5,0.5,0.25\n",
        ",a,b,height\n17,0.5,0.5,0.25\n",
        "p,q\n1,2\n",
        "a,b,height\n0.5,0.5,0.25,7\n",
        (RUNS + "0.25,0.5,0.125\n").encode("utf-16"),
        RUNS.encode("utf-16-le"),
    ],
)
def test_ask_overwrites_only_what_the_store_has(text):
    Path("points.csv").write_text(RUNS)
    call("tell study.toml points.csv")
    Path("more.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    refused("ask study.toml -o more.csv", "more.csv")
    assert data("status study.toml --counts")["pending"] == 0
    call("ask study.toml -o points.csv")


@pytest.mark.parametrize("change", ["sheet", "comment", "aside", "formula", "damage"])
def test_ask_keeps_a_workbook_with_anything_more(change):
    call("ask study.toml -o points.xlsx")
    book = openpyxl.load_workbook("points.xlsx")
    if change == "sheet":
        book.create_sheet()["A1"] = 7
    elif change == "comment":
        book.active["A2"].comment = openpyxl.comments.Comment("0.7", "me")
    else:
        book.active["C1"], book.active["F2" if change == "aside" else "C2"] = "height", "=3+4"
    book.save("points.xlsx")
    if change == "damage":
        os.truncate("points.xlsx", 999)
    refused("ask study.toml -o points.xlsx", "points.xlsx")


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "npz"])
def test_ask_knows_its_points_without_the_checksum(kind):
    call(f"ask study.toml -n 3 -o points.{kind}")
    Path(f".points.{kind}.written").unlink()
    call(f"ask study.toml -o points.{kind}")


@pytest.mark.parametrize(
    ("line", "out"),
    [
        ("predict study.toml runs.csv", "out.csv"),
        ("replay runs.csv --study study.toml", "out.xlsx"),
        ("report study.toml", "out.html"),
        ("export study.toml", "out.onnx"),
    ],
)
def test_a_command_overwrites_only_its_own_untouched_output(line, out):
    Path("runs.csv").write_text(RUNS)
    call("tell study.toml runs.csv")
    status = int(line.startswith(("replay", "export")))
    for _ in range(2):
        call(f"{line} -o {out}", status)
    with open(out, "ab") as file:
        file.write(b"signed")
    refused(f"{line} -o {out}", out)
    for link in (os.link, os.symlink):
        for source in ("runs.csv", "study.db", "study.toml"):
            os.remove(out)
            link(source, out)
            before = Path(source).read_bytes()
            error(f"{line} -o {out}")
            assert Path(source).read_bytes() == before


def test_predict_keeps_its_input_and_a_failed_write_keeps_the_old_file(monkeypatch):
    Path("runs.csv").write_text(RUNS)
    call("tell study.toml runs.csv")
    call("predict study.toml runs.csv -o out.csv")
    refused("predict study.toml out.csv -o ./out.csv", "out.csv")

    def full_disk(path, columns):
        path.write_text("a,")
        raise OSError("No space left")

    before = Path("out.csv").read_bytes(), sorted(os.listdir())
    monkeypatch.setattr(writing, "write_table", full_disk)
    assert "No space" in error("predict study.toml runs.csv -o out.csv")
    assert (Path("out.csv").read_bytes(), sorted(os.listdir())) == before


def test_columns_of_one_name_are_refused():
    edit('"height"', '["T_high", "T"]')
    Path("runs.csv").write_text("a,b,T_high,T\n0.5,0.5,1,2\n")
    call("tell study.toml runs.csv")
    assert "'T_high'" in error("predict study.toml runs.csv")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.15", "0.01"),
        ("lipschitz = 1", "lipschitz = 9"),
        ("lipschitz = 1", "lipschitz = 0.01"),
        ("lipschitz = 1", ""),
        ("0.15", "0.15\nnoise = 0.14"),
        ("0.15", "0.15\nchecks = 99"),
        ("b = [0, 1]", "b = [0, 2]"),
        (":hill", ":dale"),
    ],
)
def test_status_checks_the_study_as_it_now_stands(old, new):
    call("run study.toml")
    stored = data("status study.toml --check")
    assert not stored["notes"]
    edit(old, new)
    assert data("status study.toml --check", 1)["notes"]
    assert data("status study.db --check")["bound"] == stored["bound"]


def test_no_command_speaks_for_the_old_study_in_silence():
    Path("runs.csv").write_text(RUNS)
    call("run study.toml")
    edit("lipschitz = 1", "lipschitz = 9")
    lines = {"verify {}": 0, "report {}": 0, "export {}": 1, "predict {} runs.csv": 0}
    for line, status in lines.items():
        found = data(line.format("study.toml"), status)
        assert found["bound"] > 0.5 and "assumptions" in found["notes"][-1]
    edit("0.15", "0.5")
    assert "target" in call("status study.toml --check").stderr
    Path("model.py").write_text(MODEL + "# a comment")
    call("status study.toml --check")
    Path("model.py").write_text(MODEL + "SCALE = 2")
    for line in [*lines, "ask {}"]:
        assert "has changed" in error(line.format("study.toml"))


def test_outputs_are_renamed_only_under_the_same_simulator():
    call("run study.toml")
    edit('"height"', '"level"')
    assert data("run study.toml")["met"]
    edit('hill"\noutputs = "height"', 'dale"\noutputs = "depth"')
    Path("model.py").write_text(MODEL + "dale = hill")
    for command in ("run", "ask", "verify"):
        assert "['level']" in error(f"{command} study.toml")


@pytest.mark.parametrize("name", ["rig/flow.py:f", "rig.flow:f"])
def test_a_function_s_fingerprint_follows_its_sources(name):
    Path("here/rig").mkdir(parents=True)
    Path("here/rig/flow.py").write_text("raise SystemExit\nimport fluids")
    Path("here/rig/fluids.py").write_text("MU = 1")
    there = Path(shutil.copytree("here", "there"))
    (there / "rig/unrelated.py").touch()
    first = Function(name, Path("here").resolve()).fingerprint()
    assert Function(name, there.resolve()).fingerprint() == first
    (there / "rig/fluids.py").write_text("MU = 2")
    assert Function(name, there.resolve()).fingerprint() != first


@pytest.mark.parametrize("campaign", ["study.toml", "study.db"])
def test_forget_mends_a_refuted_store(campaign):
    Path("runs.csv").write_text(RUNS + "0.9,0.9,61.4\n0.1,0.1,0.01\n")
    assert "forget" in error("tell study.toml runs.csv")
    assert "3 runs" in error(f"forget {campaign} 3")
    assert "run 1: a=0.9, b=0.9; height=61.4" in call(f"forget {campaign} 1").stdout
    assert data("status study.toml")["withdrawn"] == 1
    call("ask study.toml -o runs.csv")
    assert data("run study.toml")["met"] and al.load("study.db").y.max() < 1


def test_a_pipe_in_a_windows_code_page():
    Path("study.toml").write_text(
        'target = 1\n[domain]\n"α" = [0, 1]\n[assume]\nlipschitz = 1', "utf-8"
    )
    Path("runs.csv").write_text("α,y\n0.5,0\n", "utf-8")
    call("tell study.toml runs.csv")
    script = (
        "from adaptive_lip.cli import app\n"
        "for line in ('predict study.toml runs.csv', 'status study.toml', '--help'):\n"
        "    app(line.split(), standalone_mode=False)"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert printed.startswith("α,y,y_low".encode()) and b"error <= 0.5" in printed
