import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from adaptive_lip import InputError
from adaptive_lip.cli.tables import FORMATS, read_table, write_table

CLEAN = [[280.5, 1200.25], [300, 2500000]], [0.125, -1.5]


def runs(path, unfinished=False, **options):
    table = read_table(path, ["T", "p", "y"], **options)
    X, y = table.runs(["T", "p"], ["y"], unfinished=unfinished)
    return X.tolist(), y.tolist()


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "runs.CSV").write_bytes(text.encode())
        return tmp_path / "runs.CSV"

    return save


@pytest.mark.parametrize("kind", FORMATS)
@given(arrays(float, (3, 6), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_numbers_survive_a_round_trip(tmp_path_factory, kind, values):
    path = tmp_path_factory.mktemp("table") / f"runs{kind}"
    names, field = ["=T", "p; (Pa, abs)"], values[:, 2:].reshape(3, 2, 2)
    write_table(path, dict(zip(names, values.T, strict=False)) | {"y": field})
    X, y = read_table(path, [*names, "y"]).runs(names, ["y"])
    assert (X.tolist(), y.tolist()) == (values[:, :2].tolist(), field.tolist())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffT,p,y\r\n280.5,1200.25,0.125\r\n300,2.5e6,-1.5",
        "T;p;y\r280,5;1200,25;0,125\r300;2500000;-1,5\r",
        "sep=;\nT;p;y\n280,5;1.200,25;0,125\n300;2.500.000;-1,5\n;;\n",
        "T\tp\ty\n280,5\t1\xa0200,25\t0,125\n300\t2 500 000\t−1,5\n",
        'T,p,y\n280.5,"1,200.25",0.125\n300,"2,500,000",-1.5\n',
        "Runs; June, 2nd\nOutput,y\n\n Y , note, P ,t,\n"
        "0.125, a;b, 1200.25, 280.5,\n \n-1.5,,2500000,300,\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(saved, text):
    assert runs(saved(text)) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nT,p,y\n1,2,3\n\n1,about 2,3\n", "row 5, column 'p': 'about 2' is not a number"),
        ("T,p,y\nK,Pa,kg\n1,2,3\n", "row 2, column 'T': 'K'"),
        ("T,p,y\n1,,3\n", "row 2, column 'p': the cell is empty"),
        ("T,p,y\n1,2\n", "row 2, column 'y': the cell is empty"),
        ("T,p,y\n1,2,nan\n", "row 2, column 'y'.*failed runs"),
        ("T,p,y\n1,2,3\n1,5,2,3\n", "row 3, column 4.*more cells"),
        ("T;p;y\n1;1.234;3\n", "row 2, column 'p'.*1.234 or 1234.*--decimal"),
        ('T,p,y\n1,"1,234",3\n', "row 2, column 'p'.*--decimal"),
        ("T;p;y\n1,5;2.5;3\n", "row 2, column 'p'.*decimal mark"),
        ("T;p;y\n1,5;310.125;3\n", "row 2, column 'p'.*--decimal"),
        ("T,p,y,y\n1,2,3,4\n", "several columns"),
        ("T,p,y[0],y[2]\n1,2,3,4\n", "each element"),
        ("T,pp,y\n1,2,3\n", "no column 'p'. Did you mean 'pp'"),
        ("1,2,3\n", "no row of column names"),
        ("", "no row of column names"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(saved, text, message):
    with pytest.raises(InputError, match=message):
        runs(saved(text))


@pytest.mark.parametrize(("decimal", "p"), [(".", 1.234), (",", 1234)])
def test_the_decimal_mark_can_be_given(saved, decimal, p):
    assert runs(saved("T;p;y\n1;1.234;3\n"), decimal=decimal) == ([[1, p]], [3])


def test_an_empty_output_is_unfinished_and_nan_is_a_failure(saved):
    X, y = runs(saved("T,p,y\n1,1,\n2,2,nan\n3,3,7\n"), unfinished=True)
    np.testing.assert_equal((X, y), ([[2, 2], [3, 3]], [np.nan, 7]))


def test_the_sheet_with_the_columns_is_found(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("June")
    for row in (
        ["Runs"],
        [],
        [None, "T", "p", "y"],
        [None, "280.5", 1200.25, 0.125],
        [],
        [1, 300, 2.5e6, -1.5],
    ):
        sheet.append(row)
    book.save(tmp_path / "runs.xlsx")
    assert runs(tmp_path / "runs.xlsx") == CLEAN
    book.copy_worksheet(sheet)
    book.save(tmp_path / "runs.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        runs(tmp_path / "runs.xlsx")
    assert runs(tmp_path / "runs.xlsx", sheet="June") == CLEAN


def test_files_from_numpy_and_pandas(tmp_path):
    np.savez(tmp_path / "runs.npz", X=CLEAN[0], y=CLEAN[1])
    frame = pd.DataFrame(CLEAN[0], columns=["T", "p"], index=[7, 3]).assign(y=CLEAN[1], note="ok")
    frame.to_parquet(tmp_path / "runs.parquet")
    frame.to_csv(tmp_path / "runs.csv")
    for path in tmp_path.glob("runs.*"):
        assert runs(path) == CLEAN
        assert len(read_table(path, ["y"]).others(["y"])) == 2


@pytest.mark.parametrize("kind", [".xlsx", ".parquet", ".npz", ".csv"])
def test_a_damaged_file_gets_a_message(tmp_path, kind):
    (tmp_path / f"runs{kind}").write_bytes(b"\xff\xfe not a table")
    with pytest.raises(InputError, match=f"runs{kind}"):
        runs(tmp_path / f"runs{kind}")


def test_a_name_is_never_written_as_a_formula(tmp_path):
    for kind in (".csv", ".xlsx"):
        write_table(tmp_path / f"t{kind}", {"=1+1": np.ones(1)})
    assert (tmp_path / "t.csv").read_text() == "'=1+1\n1.0\n"
    assert openpyxl.load_workbook(tmp_path / "t.xlsx").active["A1"].data_type == "s"
