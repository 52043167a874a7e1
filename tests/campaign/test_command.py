import json
import sys

import numpy as np
import pytest

from adaptive_lip import AdaptiveLipError, Command, Domain, InputError

DOMAIN = Domain({"T": (-1, 1), "cells": 64})


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printing(text, **options):
    return Command(["printf", f"T={{T}}\\n{text}"], inputs=["T"], **options)


@pytest.mark.parametrize("value", [0.1 + 0.2, -1e-5 / 3, 1e-300, -0.0])
def test_values_reach_the_program_exactly(value):
    assert Command("echo {T}").over(DOMAIN)([value, 64]) == value


def test_each_run_has_a_folder_with_its_logs(tmp_path):
    (tmp_path / "my solver.py").write_text(
        "import sys; print('log', file=sys.stderr); print(float(sys.argv[1]) * int(sys.argv[2]))"
    )
    command = Command([sys.executable, "my solver.py", "{T}", "{cells}"]).over(DOMAIN)
    assert [command([T, 64]) for T in (0.5, 0.5)] == [32, 32]
    first, _ = (tmp_path / "runs").iterdir()
    assert (first / "stderr.log").read_text() == "log\n"
    assert json.loads((first / "run.json").read_text())["inputs"] == {"T": 0.5, "cells": 64}


def test_no_shell_reads_the_arguments(tmp_path):
    command = Command(
        "echo '$(touch a)' ; touch b > c {{T}} ${T} {T}", inputs=["T"], read=lambda folder: folder
    )
    folder = command([1.5])
    assert (folder / "stdout.log").read_text() == "$(touch a) ; touch b > c {T} ${T} 1.5\n"
    assert sorted(file.name for file in folder.iterdir()) == [
        "run.json",
        "stderr.log",
        "stdout.log",
    ]


def test_a_template_is_filled_in_and_a_file_is_read(tmp_path):
    (tmp_path / "deck.in").write_text("{T} 2\n3, 4.0D+1\n")
    (tmp_path / "out.txt").write_text("from an earlier run by hand")
    command = Command("cp deck.in out.txt", templates=["deck.in"], output="out.txt").over(DOMAIN)
    assert command([0.25, 64]).tolist() == [[0.25, 2], [3, 40]]
    assert (tmp_path / "out.txt").read_text() == "from an earlier run by hand"


def test_a_pattern_takes_its_last_match():
    command = printing(
        "drag = 9 lift = 9\\ndrag = 1.5 lift = nan\\ndone", pattern=r"drag = (\S+) lift = (\S+)"
    )
    np.testing.assert_equal(command([0]), [1.5, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'done' is not a number"),
        ({"pattern": "y=(.*)"}, "nothing matches"),
        ({"output": "y"}, "No such file"),
    ],
)
def test_a_missing_output_is_never_guessed(options, message):
    with pytest.raises(AdaptiveLipError, match=message):
        printing("1.5\\ndone", **options)([0])


def test_a_failure_shows_its_status_folder_and_last_words():
    command = Command(["sh", "-c", "echo 1; echo diverged at {x0} >&2; exit 3"])
    with pytest.raises(AdaptiveLipError, match=r"exited with 3; see .*runs.*\ndiverged at 0.5"):
        command([0.5])


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ("no-such-solver {T}", {}, "not an executable"),
        ("echo {T} {cell}", {}, "Did you mean 'cells'"),
        ("echo {cells}", {}, "never uses the input 'T'"),
        ("echo {T:8.2e}", {}, "overflows the 8 characters"),
        ("echo {T} {cells:.0e}", {}, "cannot write 64"),
        ("echo {T}", {"axis": 1}, "go with column"),
        ("echo {T}", {"column": 0}, "counted from 1"),
        ("echo {T}", {"column": "gian", "columns": ["f", "gain"]}, "Did you mean 'gain'"),
        ("echo {T}", {"templates": ["."]}, "runs' own folder"),
        ("echo '{T}", {}, "quotation"),
        ("", {}, "program"),
        ("echo {T}", {"pattern": "y"}, "group"),
        ("echo {T}", {"templates": ["missing.in"]}, "missing.in"),
        ("echo {T}", {"output": "/shared.txt"}, "own folder"),
        ("echo {T} {cells}", {"inputs": ["cells", "T"]}, "inputs are"),
    ],
)
def test_mistakes_are_refused_before_any_run(args, options, message):
    with pytest.raises(InputError, match=message):
        Command(args, **options).over(DOMAIN)


def test_backslashes_are_kept():
    command = Command(r'echo C:\tools\solver.exe "\\server\my share\a#1" {x0}')
    assert command.args[1:3] == [r"C:\tools\solver.exe", r"\\server\my share\a#1"]


def test_a_fingerprint_follows_contents_and_not_places(tmp_path):
    def fingerprint(folder, script="echo 1", deck="{x0}", flag="-a", **options):
        (base := tmp_path / folder).mkdir(exist_ok=True)
        (base / "solve.sh").write_text(script)
        (base / "deck").write_text(deck)
        return Command(f"sh solve.sh {flag}", templates="deck", base=base, **options).fingerprint()

    assert fingerprint("here") == fingerprint("there")
    changes = [{}, {"script": "echo 2"}, {"deck": "{x0} 1"}, {"flag": "-b"}, {"output": "out"}]
    changes += [{"pattern": "(.)"}, {"read": fingerprint}]
    assert len({fingerprint("here", **change) for change in changes}) == len(changes)


@pytest.mark.parametrize(("script", "launches"), [("echo DRAG {T}", 1), ("echo  DRAG {T}", 2)])
def test_a_run_is_not_paid_for_again_once_its_pattern_is_mended(tmp_path, script, launches):
    with pytest.raises(AdaptiveLipError, match=r"matches 'drag \(\\S\+\)'"):
        Command(["sh", "-c", "echo DRAG {T}"], pattern=r"drag (\S+)", inputs=["T"])([0.5])
    mended = Command(["sh", "-c", script], pattern=r"DRAG (\S+)", inputs=["T"])
    assert mended([0.5]) == 0.5 and len(list(tmp_path.glob("runs/*/run.json"))) == launches
    assert mended([0.25]) == 0.25


def test_a_broken_run_is_not_read_again_once_a_later_one_has_replaced_it():
    script = "if [ -e ../began ]; then echo T={T} steps 9; echo 1.5; else echo steps 2 lost; fi"
    command = Command(["sh", "-c", script + "; touch ../began"], inputs=["T"])
    with pytest.raises(AdaptiveLipError, match="No output"):
        command([0.5])
    assert command([0.5]) == 1.5
    assert Command(command.args, pattern=r"steps (\d)", inputs=["T"])([0.5]) == 9


@pytest.mark.parametrize("text", [r"drag 2\r\nend", r"50%%\rdrag 2\r", r"\033[1mdrag 2\033[0m"])
def test_a_pattern_sees_plain_lines_whatever_their_endings_and_colours(text):
    assert printing(text, pattern=r"^drag (\d)$")([0]) == 2
