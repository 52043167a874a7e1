"""Regions, whole numbers and choices in study files and tables."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import adaptive_lip as al
from adaptive_lip.cli.columns import input_columns
from adaptive_lip.cli.functions import load
from adaptive_lip.cli.tables import FORMATS, read_table, write_table

from .commands import call, data, error

AWKWARD = [
    "NA",
    "007",
    "1e3",
    "=1+1",
    "'=1+1",
    "-40C",
    "#1",
    "mean",
    "a, b",
    " x",
    'q"t',
    "é",
    "TRUE",
]
CODE = """
import numpy as np

def f(x): return {"slow": 0, "fast": 5, "NA": 9}[x[0]] + 0.1 * x[1] + np.sin(x[2])
def hill(x): return np.sin(x[0]) * np.sin(x[1])
def ring(X): return np.hypot(*X.T) - 0.8
def near(X): return np.hypot(*X.T) <= 0.8
"""
DISCRETE = """
simulator = "code_.py:f"
target = 0.2
surrogate = "interpolant"
[assume]
lipschitz = 1
[domain]
corner = { choice = ["slow", "NA"] }
n = { integer = [1, 2] }
x = [0, 1]
"""
REGION = """
simulator = "code_.py:hill"
target = 0.15
surrogate = "interpolant"
where = {}
[assume]
lipschitz = 1
[domain]
a = [0, 1]
b = [0, 1]
"""


@pytest.fixture(autouse=True)
def code(folder):
    Path("code_.py").write_text(CODE)


def read_back(path, values):
    domain = al.Domain({"c": al.Choice(values), "x": (0, 1)})
    table = read_table(Path(path), domain.names, domain=domain)
    return domain.shown(table.points(domain.names))[:, 0].tolist()


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("values", [AWKWARD, ["007", "1e3"], ["auto", 2, 2.5]])
def test_text_comes_back_from_every_format(suffix, values):
    domain, texts = al.Domain({"c": al.Choice(values), "x": (0, 1)}), values * (250 // len(values))
    write_table(
        path := Path(f"t{suffix}"), input_columns(domain, domain.rows({"c": texts, "x": 0.5}))
    )
    assert read_back(path, values) == texts


def test_no_choice_is_written_as_a_formula():
    columns = {"c": np.array(AWKWARD), "x": np.zeros(len(AWKWARD))}
    for name in ("t.csv", "t.xlsx"):
        write_table(Path(name), columns)
    cells = [row[0] for row in csv.reader(Path("t.csv").read_text("utf-8").splitlines())][1:]
    assert cells[:6] == ["NA", "007", "1e3", "'=1+1", "''=1+1", "'-40C"]
    column = openpyxl.load_workbook("t.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in column] == [(text, "s") for text in AWKWARD]


def test_a_choice_is_known_again_after_a_spreadsheet_saved_it():
    Path("t.csv").write_text("c;x\n7;0,5\n1,00E+03;1\n#1;0\nTRUE;0\nMean;0\ne\u0301;0\n", "utf-8")
    assert read_back("t.csv", AWKWARD) == ["007", "1e3", "#1", "TRUE", "mean", "é"]
    with pytest.raises(al.InputError, match="row 2, column 'c': '7' could be '07' or '007'"):
        read_back("t.csv", ["07", "007"])
    Path("t.csv").write_text("c,x\n,1\nfsat,0\n")
    with pytest.raises(al.InputError, match="row 2.*keep_default_na"):
        read_back("t.csv", ["NA", "fast"])
    with pytest.raises(al.InputError, match="row 3.*'fsat' is not a choice.*'fast'"):
        read_back("t.csv", ["", "fast"])


def test_every_command_knows_discrete_inputs():
    Path("s.toml").write_text(DISCRETE)
    call("ask s.toml -n 4 -o asked.csv")
    head, *rows = Path("asked.csv").read_text().splitlines()
    points = [row.split(",") for row in rows]
    assert {c for c, _, _ in points} <= {"slow", "NA"} and {n for _, n, _ in points} <= {"1", "2"}
    told = [
        f"{c},{n},{x},{9 * (c == 'NA') + 0.1 * int(n) + np.sin(float(x))}" for c, n, x in points
    ]
    Path("asked.csv").write_text("\n".join([f"{head},y", *told]))
    assert data("tell s.toml asked.csv")["pending"] == 0
    call("ask s.toml -o asked.csv")  # all of it is told, so it may be replaced
    first = data("run s.toml")
    assert first["domain"]["corner"] == {"choice": ["slow", "NA"]}
    assert first["worst"]["corner"] in ("slow", "NA")
    Path("p.csv").write_text("x,corner,n\n0.5,NA,2\n")
    found = data("predict s.db p.csv")
    assert found["X"] == [["NA", 2, 0.5]] and abs(found["y"][0] - 9.2 - np.sin(0.5)) <= 0.2
    assert call("predict s.toml p.csv").stdout.splitlines()[1].startswith("NA,2,0.5,")
    for line in ("verify s.toml", "report s.toml", "status s.toml --check", "forecast s.toml"):
        call(line)
    call("export s.toml --to s.c")
    Path("s.toml").write_text(DISCRETE.replace('"slow"', '"fast", "slow"'))
    assert "differs from its store in: domain" in call("status s.toml --check", 1).stderr
    assert data("run s.toml")["runs"] > first["runs"]
    assert data("forget s.toml 0")["forgotten"][0]["x"][0] == points[0][0]


def test_certify_and_replay_take_discrete_inputs():
    rows = [
        f"{c},{n},{x / 10},{y}"
        for c, y in (("007", 0), ("b", 9))
        for n in (1, 2)
        for x in range(11)
    ]
    Path("r.csv").write_text("\n".join(["c,n,x,y", *rows]))
    flags = "r.csv --domain c=choice:007,b --domain n=integer:1:2 --domain x=0:1 --lipschitz 1"
    assert data(f"certify {flags}")["bound"] == pytest.approx(0.05, rel=0.02)
    call(f"replay {flags} --target 0.03 -o next.csv", 1)
    assert {row[0] for row in csv.reader(Path("next.csv").read_text().splitlines())} == {
        "c",
        "007",
        "b",
    }


@pytest.mark.parametrize(
    "where, kind",
    [
        ("{ linear = { a = 1, b = 1 }, high = 0.8 }", "certified"),
        ('[{ constraint = "code_.py:ring", lipschitz = 1 }]', "certified"),
        ('"code_.py:near"', "estimated"),
    ],
)
def test_every_command_knows_the_region(where, kind):
    Path("s.toml").write_text(REGION.format(where))
    assert data("run s.toml")["kind"] == kind and np.hypot(*al.load("s.db").X.T).max() <= 0.8
    Path("p.csv").write_text("a,b\n0.1,0.1\n0.9,0.9\n")
    assert "row 3" in error("predict s.toml p.csv")
    if "linear" not in where:
        assert "Name the study" in call("predict s.db p.csv").stderr
    for line in ("verify s.toml", "report s.toml", "status s.toml --check", "status s.db --check"):
        assert "differs" not in call(line).stderr
    assert data("export s.toml --to s.c")["kind"] == kind


def test_a_region_whose_code_was_edited_is_noticed():
    Path("limit.py").write_text(CODE)
    Path("s.toml").write_text(REGION.format('{ constraint = "limit.py:ring", lipschitz = 1 }'))
    call("run s.toml")
    Path("limit.py").write_text(CODE.replace("- 0.8", "- 1.3"))
    load.cache_clear()  # as in a new process
    assert "differs from its store in: domain" in call("status s.toml --check", 1).stderr


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("where = {}", "where = { linear = { c = 1 }, high = 1 }", "'c', which is not an input"),
        ("where = {}", "where = { linear = { a = 1 } }", "`low`, `high` or both"),
        ("where = {}", 'where = { constraint = "code_.py:ring" }', "`lipschitz` or `slopes`"),
        ("where = {}", 'where = "code_.py:nera"', "'near'"),
        ("where = {}", "where = { linear = { a = 1 }, low = 2 }", "empty"),
        ("a = [0, 1]", 'where = "code_.py:near"', "above the first"),
        ("a = [0, 1]", 'a = ["slow", "fast"]', "choice = "),
        ("a = [0, 1]", "a = { integer = [0, 1.5] }", "whole numbers"),
        ("a = [0, 1]", "a = { choice = [true, false] }", "numbers or texts"),
    ],
)
def test_a_mistake_in_the_domain_is_named(old, new, message):
    Path("s.toml").write_text(REGION.replace(old, new).replace("where = {}", ""))
    assert message in error("run s.toml")


def test_status_of_a_finished_campaign_imports_no_torch():
    Path("study.toml").write_text(
        Path("study.toml").read_text().replace("0.15", "{ maximum = 0.2 }")
    )
    call("run study.toml")
    script = (
        "import sys\nfrom adaptive_lip.cli import app\n"
        "for name in ('study.toml', 'study.db'): app(['status', name], standalone_mode=False)\n"
        "assert not {'torch', 'scipy', 'pandas'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert shown.stdout.decode().count(str(al.load("study.db"))) == 2


def test_export_writes_c_and_keeps_a_header_of_the_users():
    call("run study.toml")
    assert data("export study.toml --to hill.c")["paths"] == ["hill.c", "hill.h"]
    assert "int hill(" in Path("hill.h").read_text() and '"hill.h"' in Path("hill.c").read_text()
    Path("hill.h").write_text("mine")
    assert "hill.h exists" in error("export study.toml --to hill.c --no-compact")


PLATE = """
target = 0.3
between = "linear"
surrogate = "interpolant"
checks = 0
command = [{python!r}, "-Sc", "import sys; a = float(sys.argv[1]); print(0, a, 1, 1 + a)", "{{a}}"]
[domain]
a = [0, 1]
x = [0, 1]
z = [0, 1]
[mesh]
x = [0, 1]
z = [0, 1]
[assume]
lipschitz = 1
"""


def test_a_mesh_reaches_programs_and_tables():
    Path("s.toml").write_text(PLATE.format(python=sys.executable))
    assert call("ask s.toml").stdout.splitlines()[0] == "a"
    Path("r.csv").write_text("a,y[0],y[1],y[2],y[3]\n0,0,0,1,1\n1,0,1,1,2\n")
    assert data("tell s.toml r.csv")["told"] == 2
    assert data("certify r.csv --study s.toml", 1)["bound"] == pytest.approx(0.5, rel=0.02)
    assert data("run s.toml")["runs"] > 2
    Path("p.csv").write_text("a,x,z\n0.4,0.9,0.2\n")
    assert data("predict s.toml p.csv")["y"][0] == pytest.approx(0.9 + 0.4 * 0.2, abs=0.3)
    assert "no mesh" in error("replay r.csv --study s.toml")


def plane(path, slopes):
    helper = pytest.importorskip("onnx").helper
    x, y = (helper.make_tensor_value_info(name, 11, ["n", k]) for name, k in (("x", 2), ("y", 1)))
    weights = helper.make_tensor("w", 11, [2, 1], slopes)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    Path(path).write_bytes(model.SerializeToString())


def test_a_model_of_the_users_is_certified_as_it_is():
    plane("net.onnx", [0.5, 0.1])
    rows = [f"{a},{b},{0.5 * a + 0.1 * b}" for a in (0, 1) for b in (0, 1)]
    Path("r.csv").write_text("\n".join(["a,b,y", *rows]))
    found = data("certify r.csv --model net.onnx --slopes a=0.5:0.5 --slopes b=0:0.2")
    assert found["bound"] == pytest.approx(0.05, rel=0.02) and "order a, b" in str(found["notes"])
    assert "not both" in error("certify r.csv --model net.onnx --surrogate gp")
    assert "none.onnx" in error("certify r.csv --model none.onnx --lipschitz 1")
    study = REGION.replace("where = {}", 'model = "net.onnx"').replace("0.15", "0.7")
    Path("s.toml").write_text(study.replace('surrogate = "interpolant"', ""))
    call("run s.toml")
    assert data("predict s.db r.csv")["y"] == pytest.approx([0, 0.1, 0.5, 0.6])
    call("verify s.toml")
    plane("net.onnx", [5, 0.1])
    assert "differs" in call("status s.toml --check", 1).stderr


def test_a_fixed_input_may_be_called_mesh():
    Path("s.toml").write_text(
        Path("study.toml").read_text().replace("[domain]", "[domain]\nmesh = 40")
    )
    assert data("ask s.toml")["inputs"] == ["mesh", "a", "b"]


def test_predict_imports_nothing_that_only_a_loop_needs():
    call("run study.toml")
    Path("p.csv").write_text("a,b\n0.5,0.5\n")
    script = (
        "import sys\nfrom adaptive_lip.cli import app\n"
        "assert not app(['predict', 'study.toml', 'p.csv'], standalone_mode=False)\n"
        "print(*sys.modules)\n"
        "from sklearn.utils import fixes; assert fixes.scipy.stats.mode([1, 1]).mode == 1"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script]).decode().split()
    slow = {"scipy.stats", "scipy.optimize", "gpytorch", "matplotlib", "adaptive_lip.methods"}
    assert "torch" in loaded and not slow & set(loaded)
