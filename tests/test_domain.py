import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adaptive_lip as al


@pytest.mark.parametrize(
    "inputs",
    [[(3, 1)], [(0, np.inf)], [(0, np.nan)], [(2, 2)], [], (0, 1), [(0, 1, 2)], "ab", None],
)
def test_bad_domains_are_refused(inputs):
    with pytest.raises(al.InputError):
        al.Domain(inputs)


def test_log_axis_must_be_positive():
    with pytest.raises(al.InputError, match="0 < low"):
        al.Log(0, 1)


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9), st.floats(1e-9, 1e3), st.floats(1.001, 1e12))
def test_unit_coordinates_round_trip(low, span, start, ratio):
    domain = al.Domain({"a": (low, low + span), "fixed": 3, "b": al.Log(start, start * ratio)})
    u = np.linspace(0, 1, 11)[:, None].repeat(2, 1)
    X = domain.from_unit(u)
    assert domain.contains(X).all()
    np.testing.assert_array_equal(X[[0, -1]], [domain.low, domain.high])
    np.testing.assert_allclose(X[:, 2], np.geomspace(start, start * ratio, 11), rtol=1e-12)
    np.testing.assert_allclose(domain.to_unit(X), u, atol=1e-12 + np.spacing(abs(low)) / span)
    assert al.Domain.restore(domain.state()) == domain


def test_columns_are_matched_by_name():
    domain = al.Domain({"T": (0, 1), "mass flow": (0, 9)})
    frame = pd.DataFrame({"y": [7.0], " Mass Flow": [5.0], "t": [0.5]})
    np.testing.assert_array_equal(domain.rows(frame), [[0.5, 5]])
    np.testing.assert_array_equal(domain.rows({"mass flow": [1, 2], "T": 0}), [[0, 1], [0, 2]])
    with pytest.raises(al.InputError, match="no column 'T'"):
        domain.rows(frame.drop(columns="t"))
