import io
from collections import deque
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch

import adaptive_lip as al
from adaptive_lip.arrays import numbers

MASKED = np.ma.array([1, 7], mask=[False, True])


@pytest.mark.parametrize(
    "value",
    [
        MASKED,
        MASKED.astype(object),
        [1, np.ma.masked],
        [MASKED],
        deque([(MASKED,)]),
        [1, pd.NA],
        [Fraction(1), None],
        pd.Series([1, pd.NA]),
        pd.array([1, None], dtype="Int64"),
        pd.DataFrame({"a": [1], "b": pd.array([None], dtype="Float64")}),
        torch.tensor([1, np.nan], requires_grad=True, dtype=torch.bfloat16),
        [torch.ones((), requires_grad=True) * 1, np.ma.masked],
    ],
)
def test_what_is_masked_or_missing_is_nan(value):
    np.testing.assert_array_equal(numbers(value, "y").ravel(), [1, np.nan])


@pytest.mark.parametrize(
    "value", [None, "a", [1j], torch.tensor(1j), [[1], [1, 2]], {"a": 1}, object(), [pd.NA, 1j]]
)
def test_what_is_not_real_numbers_is_refused(value):
    with pytest.raises(al.InputError, match="real numbers"):
        numbers(value, "y")


def test_a_masked_output_is_never_a_run():
    X, y = [[0], [0.5], [1]], np.ma.array([0, 0, 0], mask=[0, 1, 0])
    loop = al.Loop(None, [(0, 1)], al.Lipschitz(1), target=0.3, surrogate="interpolant")
    loop.tell(X, y)
    assert len(loop.result().failures) == 1 and loop.result().certificate.bound >= 0.5
    with pytest.raises(al.InputError, match="row 1"):
        al.certify(loop.result().surrogate, X, y, [(0, 1)], al.Lipschitz(1))


def test_tensors_that_require_grad_are_outputs_and_inputs():
    weight = torch.ones((), requires_grad=True)
    result = al.Loop(lambda x: weight * x[0], [(0, 1)], al.Lipschitz(2), target=0.3).run()
    assert result.stop == "target" and not result.failures
    assert result.predict([[weight / 2]]) == result.predict([[0.5]])


def test_a_result_prints_to_a_windows_pipe(monkeypatch):
    result = al.Loop(np.sum, [(0, 1)], al.Lipschitz(2), target=0.3).run()
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(result, result.certificate, flush=True)
    assert b"error <= " in pipe.buffer.getvalue()
