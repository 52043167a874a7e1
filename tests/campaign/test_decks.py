"""Programs that need a case folder, a fixed-width deck, or a column picked from their output."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adaptive_lip as al

from ..cli.commands import call, data, error
from ..cli.conftest import folder  # noqa: F401


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def output_of(text, **options):
    write({"said": text})
    return al.Command("sh -c 'cp said out' {x0}", templates="said", output="out", **options)([0])


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("drag = 0,414", {"pattern": r"= (\S+)", "decimal": ","}, 0.414),
        ("0,5; 1,25", {"decimal": ","}, [0.5, 1.25]),
        ("0,414", {"decimal": "."}, [0, 414]),
        ("0.5,0.25", {}, [0.5, 0.25]),
        ("[1,2]", {}, [1, 2]),
        ("1.0+100 2.0Q0-1.0D+00-2.5E+00".replace("Q0", "Q0 "), {}, [1e100, 2, -1, -2.5]),
        ("# force\n(1 2 3)\n".encode("utf-16"), {}, [1, 2, 3]),
        (" 1e1  0.5 \n 1e2  0.25 \n", {"column": 2}, [0.5, 0.25]),
        ("f v(out) f v(in)\n1 2 1 3\n2 4 2 5\n", {"column": "v(out)", "axis": 1}, [2, 4]),
        ("# Time\tCd\n1\t0.5\n", {"column": "Cd"}, 0.5),
    ],
)
def test_an_output_is_read_as_a_table_is(text, options, value):
    np.testing.assert_equal(np.asarray(output_of(text, **options)), value)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("drag = 0,414", {"pattern": r"= (\S+)"}, "one number or two"),
        ("1,234.5", {}, "one number or two"),
        ("1.5 *******", {}, "asterisks"),
        ("1 2\n", {"column": 3}, "no column 3"),
        ("f gain\n", {"column": "gain"}, "0 rows"),
    ],
)
def test_an_output_is_never_guessed(text, options, message):
    with pytest.raises(al.AdaptiveLipError, match=message):
        output_of(text, **options)


def test_templates_keep_their_tree():
    files = {"fluid/props": b"\xb5 {x0}", "solid/props": "E", "0/U": "U", "decks/main": "{x0}"}
    write(files)
    run = al.Command("true main", templates=list(files), read=lambda run: run)([0.5])
    found = [(run / name).read_bytes() for name in ("fluid/props", "solid/props", "0/U", "main")]
    assert found == [b"\xb5 0.5", b"E", b"U", b"0.5"]


def test_a_case_folder_is_copied_whole_and_fingerprinted():
    script = "#!/bin/sh\ncd ${0%/*}; awk '{print}' system/x > out\n"
    mesh = b"\0\xff{x0}"
    write({"case/Allrun": script, "case/system/x": "{x0}", "case/mesh": mesh, "case/out": "9"})
    os.mkdir("case/empty"), os.chmod("case/Allrun", 0o755)

    def command(args="case/Allrun"):
        return al.Command(args, templates="case", output="case/out")

    assert command()([0.5]) == 0.5 and Path("case/out").read_text() == "9"
    [run] = Path("runs").iterdir()
    assert (run / "case/mesh").read_bytes() == mesh and (run / "case/empty").is_dir()
    assert al.Command("./Allrun", templates="case/.", output="out")([0.25]) == 0.25
    with pytest.raises(al.AdaptiveLipError, match="No output"):  # and not the old one
        command("true")([0.5])
    prints = [command().fingerprint()]
    for change in (lambda: write({"case/mesh": b"\0"}), lambda: os.chmod("case/mesh", 0o755)):
        change()
        prints.append(command().fingerprint())
    assert len(set(prints)) == 3


@pytest.mark.parametrize(
    ("form", "assume"),
    [
        ("8.2e", al.Lipschitz(1)),
        ("4.1f", al.Lipschitz(1)),
        ("8.2e", al.Curvature(1)),
        ("9.3D", None),
    ],
)
def test_a_run_is_recorded_at_the_value_that_was_written(form, assume):
    solver = al.Command(["echo", f"{{t:{form}}}"], read=lambda run: np.sin(read(run)))

    def read(run):
        return float((run / "stdout.log").read_text().replace("D", "e"))

    domain = {"t": (1 / 3, 2 * np.pi)}
    result = al.Loop(solver, domain, assume, target=0.2, max_calls=200, rng=0).run()
    assert result.stop == "target" and (result.y == np.sin(result.X[:, 0])).all()
    assert result.domain.contains(result.X).all() and len(np.unique(result.X)) == result.calls
    t = np.linspace(*domain["t"], 1000)
    assert abs(result.predict(t) - np.sin(t)).max() <= result.certificate.bound


@pytest.mark.parametrize("assume", [al.Lipschitz(2), al.Curvature(9), al.AxisCurvature([(-9, 9)])])
def test_a_format_too_coarse_for_the_target_never_stalls(assume):
    with pytest.raises(al.InputError, match="too coarse"):
        al.Loop(al.Command("echo {t:.1f}"), {"t": (0, 1)}, assume, target=0.01).run()
    assert len(list(Path().glob("runs/*"))) <= 11  # each value that can be written, at most once


def test_a_point_that_cannot_be_written_is_not_run():
    command = al.Command("echo {x0:.2f}")
    with pytest.raises(al.InputError, match="rounded"):
        command([0.123])
    assert command(command.rounded([0.123])) == 0.12


STUDY = """
outputs = "gain"
target = 0.2
checks = 0
workers = 1
domain = { r = [0.123456, 1] }
assume = { lipschitz = 1 }

[command]
args = "case/solve"
templates = "case"
output = "gain.dat"
columns = ["frequency", "gain"]
column = "gain"
axis = "frequency"
"""
SOLVE = """#!/bin/sh
awk '{ r = substr($0, 5, 8); print 10, r + 0; print %s, r / 2 }' case/input/deck > gain.dat
"""


def test_a_study_drives_a_case_folder_and_keeps_the_axis():
    write({"study.toml": STUDY, "case/solve": SOLVE % 100, "case/input/deck": "LOAD{r:8.2e}1\n"})
    os.chmod("case/solve", 0o755)
    assert data("run study.toml")["met"]
    result = al.load("study.db")
    assert (result.y == result.X * [1, 0.5]).all()
    asked = [json.loads(file.read_text())["inputs"]["r"] for file in Path().glob("runs/*/run.json")]
    assert sorted(asked) == sorted(result.X[:, 0])
    write({"points.csv": "r\n0.2\n0.8\n"})
    table = pd.read_csv(io.StringIO(call("predict study.toml points.csv").stdout))
    assert table[["r", "frequency"]].values.tolist() == [
        [0.2, 10],
        [0.2, 100],
        [0.8, 10],
        [0.8, 100],
    ]
    assert np.allclose(table.gain, [0.2, 0.1, 0.8, 0.4], atol=0.2)


def test_an_axis_that_moves_between_runs_stops_the_campaign():
    write({"study.toml": STUDY, "case/solve": SOLVE % "r * 99", "case/input/deck": "LOAD{r:8.2e}"})
    os.chmod("case/solve", 0o755)
    assert "where earlier runs have" in error("run study.toml")
    assert data("status study.toml --counts")["withdrawn"] == 1


@pytest.mark.parametrize("assume", [al.Lipschitz(2), al.Curvature(9)])
def test_a_format_known_to_be_too_coarse_is_refused_before_any_call(assume):
    with pytest.raises(al.InputError, match="too coarse"):
        al.Loop(al.Command("echo {t:.1f} {s}"), {"s": (0, 1), "t": (0, 1)}, assume, target=0.001)
