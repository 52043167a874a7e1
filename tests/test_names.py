import sqlite3
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger
from adaptive_lip.mesh import read_mesh
from adaptive_lip.outputs import Outputs

DOMAIN = al.Domain({"a": (0, 5), "b": (1, 9)})
FRAME = pd.DataFrame({"b": [2.0, 4.0], "a": [1.0, 3.0]})
BA, AB = namedtuple("BA", "b a"), namedtuple("AB", "a b")


class PolarsLike:
    columns = ("b", "a")

    def __getitem__(self, name):
        return FRAME[name].to_numpy()

    def __array__(self, dtype=None, copy=None):
        return FRAME.to_numpy()


class DataArrayLike(SimpleNamespace):
    def __array__(self, dtype=None, copy=None):
        return self.values


def sql_rows():
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    rows = db.execute("SELECT 2 AS b, 1 AS a UNION SELECT 4, 3").fetchall()
    db.close()
    return rows


TABLES = [
    FRAME.to_records(index=False),
    np.ma.array(FRAME.to_records(index=False)),
    list(FRAME.to_records(index=False)),
    [{"b": 2, "a": 1}, {"a": 3, "b": 4}],
    [BA(2, 1), AB(3, 4)],
    BA([2, 4], [1, 3]),
    [row for _, row in FRAME.iterrows()],
    pa.table(FRAME),
    PolarsLike(),
    DataArrayLike(values=FRAME.to_numpy(), dims=("run", "x"), coords={"x": ["b", "a"]}),
    DataArrayLike(values=FRAME.to_numpy().T, dims=("x", "run"), coords={"x": ["b", "a"]}),
    sql_rows(),
]


@pytest.mark.parametrize("X", TABLES)
def test_a_table_is_matched_by_name(X):
    assert DOMAIN.rows(X).tolist() == [[1, 2], [3, 4]] and not DOMAIN.is_point(X)
    assert al.Domain.around(X).axes == {"b": (2, 4), "a": (1, 3)}
    with pytest.raises(al.InputError, match="no column 'c'"):
        al.Domain({"a": (0, 1), "c": (0, 1)}).rows(X)


@pytest.mark.parametrize("x", [BA(2, 1), FRAME.iloc[0], FRAME.to_records()[0], {"b": 2, "a": 1}])
def test_a_point_is_matched_by_name(x):
    assert DOMAIN.rows(x).tolist() == [[1, 2]] and DOMAIN.is_point(x)


def test_what_names_no_input_goes_by_position():
    assert DOMAIN.rows([namedtuple("Point", "x y")(1, 2)]).tolist() == [[1, 2]]
    assert DOMAIN.rows(pd.DataFrame([[1, 2]])).tolist() == [[1, 2]]
    assert al.Domain([(0, 9)] * 2).rows(FRAME).tolist() == FRAME.to_numpy().tolist()
    assert al.Domain({"a": (0, 9)}).rows(pd.Series([1, 2], ["u", "u"])).tolist() == [[1], [2]]


ENDS = pd.DataFrame({"b": [9, 1], "a": [5, 0]}, ["high", "low"])


@pytest.mark.parametrize(
    "box",
    [
        ENDS,
        ENDS.T,
        ENDS.agg(["min", "max"]),
        pd.DataFrame({"b": [1, 9], "a": [0, 5]}),
        pd.DataFrame([[1, 9], [0, 5]], ["b", "a"]),
        pd.Series({"b": (1, 9), "a": (0, 5)}),
        BA((1, 9), (0, 5)),
        DataArrayLike(
            values=np.array([[1, 9], [0, 5]]),
            dims="xe",
            coords={"x": ["b", "a"], "e": ["low", "high"]},
        ),
    ],
)
def test_intervals_keep_their_names(box):
    assert al.Domain(box).axes == DOMAIN.axes
    assert np.array_equal(DOMAIN.per_input(box, "limits"), [(0, 5), (1, 9)])


def test_a_table_of_intervals_that_could_be_read_either_way_is_refused():
    with pytest.raises(al.InputError, match="'low' and 'high'"):
        al.Domain(pd.DataFrame({"from": [0, 1], "to": [5, 9]}, ["a", "b"]))


def test_named_outputs_keep_their_first_order():
    y = Outputs.of([AB(1, 2), BA(4, 3), pd.Series({"b": 6, "a": 5})], "y")
    assert y.values.tolist() == [[1, 2], [3, 4], [5, 6]] and y.names == ("a", "b")
    assert Outputs.of(FRAME, "y").ordered(y.names).tolist() == [[1, 2], [3, 4]]
    assert not Outputs.of(pd.Series({"run 2": 0, "run 1": 1}), "y").names
    with pytest.raises(al.InputError, match="earlier runs"):
        y.ordered(["b", "c"])


def test_assumptions_and_meshes_are_matched_by_name():
    def bound(assume):
        loop = al.Loop(None, DOMAIN, assume, target=1, surrogate="interpolant", checks=0)
        loop.tell([[1, 2]], [0])
        return loop.result().certificate.bound

    for make, given, plain in [
        (al.Slopes, ENDS.T, [(0, 5), (1, 9)]),
        (al.Slopes, BA((1, 9), (0, 5)), [(0, 5), (1, 9)]),
        (lambda scale: al.Lipschitz(1, scale=scale), pd.Series({"b": 9, "a": 1}), [1, 9]),
        (
            lambda box: al.Lipschitz(al.Regions([(box, 1)], elsewhere=9)),
            BA((1, 9), (0, 5)),
            [(0, 5), (1, 9)],
        ),
    ]:
        assert bound(make(given)) == bound(make(plain))
    assert [list(axis) for axis in read_mesh(BA([1, 9], [0, 5]), DOMAIN)] == [[0, 5], [1, 9]]


def test_what_is_told_is_matched_by_name(tmp_path):
    first = Ledger(DOMAIN, tmp_path / "runs.db")
    first.record(BA(2, 1), AB(10, 20))
    later = Ledger(DOMAIN, tmp_path / "runs.db")
    later.record([{"b": 4, "a": 3}], pd.DataFrame({"b": [40], "a": [30]}))
    later.record([[5, 6]], pd.Series({"b": 60, "a": 50}))
    assert later.X.tolist() == [[1, 2], [3, 4], [5, 6]] and np.array_equal(later.y, 10 * later.X)


@pytest.mark.parametrize("X", [[BA(2, 1), BA(4, 3)], pa.table(FRAME), PolarsLike()])
def test_a_model_knows_the_names_that_it_was_fitted_to(X):
    model = al.Polynomial(degree=1).fit(X, [0, 1], domain=[(0, 9)] * 2)
    assert model.predict([AB(3, 4)]) == model.predict([[4, 3]])
