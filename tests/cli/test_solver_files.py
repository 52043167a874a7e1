"""Tables as solvers write them give the clean table's result, or an error that names the cause."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from adaptive_lip import InputError
from adaptive_lip.campaign.numerals import number
from adaptive_lip.cli.tables import read_table, write_table

from .commands import call, data, error

RUNS = [(0.0, 0.125, -0.25), (1.0, 0.25, 0.125), (0.5, 0.875, 0.0625), (0.25, 0.5, -0.125)]
STUDY = """
target = 5
checks = 0
surrogate = "interpolant"
domain = { a = [0, 1], b = [0, 1] }
assume = { lipschitz = 1 }
"""


def rows(form):
    return "".join(form.format(i=i, a=a, b=b, y=y) + "\n" for i, (a, b, y) in enumerate(RUNS))


CLEAN = "a,b,y\n" + rows("{a},{b},{y}")
SPACED = rows("{a:.8e} {b:.8e} {y:.8e}")
COMSOL = "% Model:     beam.mph\n% Date:      Jan 4 2027, 10:00\n% Table:     Table 1 - y\n"
FORMS = {
    "dakota": "%eval_id interface     a     b     y \n" + rows("{i}   NO_ID  {a:9} {b:9} {y:9} "),
    "dakota freeform": (rows("{a:12} {b:12} {y:12} "), "--columns a,b,y"),
    "dakota unnamed": (rows("{i} NO_ID {a} {b} {y}"), "--columns ,,a,b,y"),
    "salib": (rows("{a:.8e} {b:.8e}"), "--outputs-from Y.txt --columns a,b,y"),
    "numpy": "# a b y\n" + SPACED,
    "numpy, commas": "# a,b,y\n" + rows("{a},{b},{y}") + "# done, 4 runs, no errors, 2 s\n",
    "openfoam": "# Forces\n# CofR : (0 0 0)\n#\n# a     \tb    \ty\n" + rows("{a:<8}\t{b}\t{y}"),
    "openfoam, mixed": "#\ta\tb\ty\n" + rows("  {a} \t {b}    {y}"),
    "openfoam, vectors": "# a  forces(pressure viscous) b y\n"
    + rows("{a}\t((1 2 3) (4 5 -6e-1)) {b} {y}"),
    "openfoam, components": "# a \t(x b z)\ty\n" + rows("{a}\t(1 {b} 3)\t{y}"),
    "comsol": COMSOL + "% a (m)    Heat flux (W/m^2)   b (kg/s)   y (K)\n" + rows("{a} 7 {b} {y}"),
    "comsol, long": COMSOL + "% a (m) Heat flux (W) b (1) y (K)\n" + rows("{a}   7   {b}   {y}"),
    "comsol, csv": COMSOL + '% a (m),b (m),"y (K), Point: (0, 1)"\n' + rows("{a},{b},{y}"),
    "workbench": "# \n# 01/04/2027 09:30:18\n# The parameters defined in the project are:\n"
    "# ,P1 - a [mm],P2 - b,P5 - y [Pa]\n#\n# The header line follows.\nName,P1,P2,P5\n"
    + rows("DP {i},{a},{b},{y}"),
    "fluent": '"y-rfile"\n"Time Step" "a etc.."\n("Time Step" "a" "b" "y")\n'
    + rows("{i} {a} {b} {y}"),
    "ngspice": "   AC Analysis  Mon Jan  4\n------------\nIndex   a    b    y\n------------\n"
    + rows("{i}\t{a:e}\t{b:e}\t{y:e}\t").replace("\n2", "\n\f\nIndex   a    b    y\n-------\n2"),
    "fortran": " a b y\n" + rows(" {a:.4E} {b:.4E}{y: .4E}").replace("E", "D"),
    "fortran, quad": "a,b,y\n" + rows("{a}Q0,{b}+000,{y}d0"),
    "pandas": ",Unnamed: 0,index,a,b,y\n" + rows("{i},{i},{i},{a},{b},{y}"),
    "excel, wrapped": '"a\n(m)",b,y,note\n' + rows('{a},{b},{y},"two\nlines"'),
    "windows-1252": ("a (µm);b [°C];y\n" + rows("{a};{b};{y}").replace(".", ",")).encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
}


def bounds(file, flags=""):
    Path("study.toml").write_text(STUDY)
    Path("study.db").unlink(missing_ok=True)
    assert data(f"tell study.toml {file} {flags}")["told"] == len(RUNS)
    lines = [f"{name} {file} {flags} --study study.toml" for name in ("certify", "replay")]
    return [data(line)["bound"] for line in (*lines, "status study.toml")]


@pytest.fixture
def clean(known=[]):  # noqa: B006  (worked out once)
    if not known:
        Path("clean.csv").write_text(CLEAN)
        known += bounds("clean.csv")
    return known


@pytest.mark.parametrize("name", FORMS)
def test_a_solver_s_file_gives_the_clean_bound(name, clean):
    text, flags = FORMS[name] if isinstance(FORMS[name], tuple) else (FORMS[name], "")
    Path("runs.dat").write_bytes(text.encode() if isinstance(text, str) else text)
    Path("Y.txt").write_text(rows("{y:.8e}"))
    table = read_table(
        Path("runs.dat"),
        ["a", "b", "y"],
        columns=flags.split()[-1] if flags else None,
        outputs_from=Path("Y.txt") if "Y.txt" in flags else None,
    )
    assert np.column_stack(table.runs(["a", "b"], ["y"])).tolist() == list(map(list, RUNS))
    assert bounds("runs.dat", flags) == clean


@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
@pytest.mark.parametrize(
    "late",
    ["", "#x|1|2|3", "# a remark, with; many, many, more words", "id|a|b|y", "x|1D0|2|3", "é|1|2|3"]
    + ["x|1|2|nan", "x|1|2|", "x|1|2|3|4", "x|1|2|1,234", "x|1|2|True", "x|1|2|***", "x|1|2"],
)
def test_a_long_table_is_read_as_a_short_one(separator, late):
    values = np.random.default_rng(0).normal(size=(300, 3)) * [1, 1e-200, 1e200]

    def outcome(count):
        lines = ["id|a|b|y", *("x|{}|{}|{}".format(*row) for row in values[-count:]), late, ""]
        Path("runs.txt").write_bytes("\n".join(lines).replace("|", separator).encode("cp1252"))
        try:
            table = read_table(Path("runs.txt"), ["a", "b", "y"])
            runs = np.column_stack(table.runs(["a", "b"], ["y"], unfinished=True))
        except InputError as error:
            assert f"row {count + 2}" in str(error)
            return None
        assert (runs[:count] == values[-count:]).all()
        return runs[count:], len(table.lines) - count

    np.testing.assert_equal(outcome(300), outcome(3))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a (m, in), b, y\n1, 2, 3\n2, 3, 4\n", "--output b", "4 names"),
        ("load, axial,y,time\n1,2,3\n", "", "4 names"),
        ("mass flow b y\n1 2 3\n", "", "4 names"),
        ("a b y\n1 2 3\n2 3\n", "", "row 3: there are fewer"),
        ("b y\n1 2 3\n", "", "more cells"),
        ("a,y\n" + "1,2\n" * 300 + "1,2,3\n", "", "row 302, column 3"),
        ("a b y\n1 2 ********\n", "", "asterisks"),
        ("# a b y\n1 2 3\n# b a y\n2 3 4\n", "", "second header"),
        ("a,y (K),y (C)\n1,2,3\n", "", "no column 'y'"),
        ("a,b,y\n#DIV/0!,2,3\n1,2,3\n", "", "'#DIV/0!' is not a number"),
        ("id,a,y\nx,1,2\nz,2,3\nTotal,3,5\n", "", "row 4: 'Total' marks a summary"),
        ("a y\n1 (1.5)\n", "", "not a number"),
        ("a,y\n1,10-100\n", "", "not a number"),
        (SPACED, "", "--columns"),
        (SPACED, "--columns a,y", "2 names, for 3 columns"),
        (SPACED, "--columns a,b,c,d,y --outputs-from line.csv", "4 rows, but line.csv has 3"),
    ],
)
def test_an_ambiguous_file_is_refused(text, flags, message):
    Path("runs.dat").write_text(text)
    assert message in error(f"certify runs.dat --lipschitz 9 {flags}")


@pytest.mark.parametrize(
    ("text", "value"),
    [("1.5D+03", 1500), ("-.5q-1", -0.05), ("1.0+100", 1e100), ("2.5-100", 2.5e-100)]
    + [("-1.#IND", np.nan), ("-nan(ind)", np.nan), ("-Infinity", -np.inf)],
)
def test_numbers_as_programs_print_them(text, value):
    np.testing.assert_equal(number(text), value)


@pytest.mark.parametrize("name", ["index", "eval_id", "Unnamed: 0", "Run No."])
def test_a_row_counter_is_left_out_and_said(name):
    Path("runs.csv").write_text(f"{name},a,b,y\n" + rows("{i},{a},{b},{y}"))
    found = data("certify runs.csv --lipschitz 1")
    assert list(found["domain"]) == ["a", "b"] and f"{name} only numbers" in str(found["notes"])


def test_a_column_that_may_be_a_quantity_stays_an_input():
    Path("runs.csv").write_text("n,index,y\n" + rows("{i},{a},{y}"))
    found = data("certify runs.csv --lipschitz 1")
    assert list(found["domain"]) == ["n", "index"] and "n may only number" in str(found["notes"])


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_empty_outputs_are_counted_and_can_be_marked_as_failed(kind):
    frame = pd.DataFrame({"a": [0, 1], "b": [0, 1], "height": [0, np.nan]})
    getattr(frame, "to_excel" if kind == "xlsx" else f"to_{kind}")(f"runs.{kind}")
    if kind == "xlsx":
        book = openpyxl.load_workbook("runs.xlsx")
        book.active["D3"] = "=B3/2"
        book.save("runs.xlsx")
    said = call(f"tell study.toml runs.{kind}").stdout
    assert "1 with no output" in said and "--empty-failed" in said
    assert data(f"tell study.toml runs.{kind} --empty-failed")["failures"] == 1


@pytest.mark.parametrize("kind", ["npz", "csv"])
def test_any_name_can_be_written(kind):
    names, path = ["% load", "file", "allow_pickle"], Path(f"runs.{kind}")
    write_table(path, dict.fromkeys(names, np.ones(1)))
    assert read_table(path, names).points(names).tolist() == [[1, 1, 1]]
