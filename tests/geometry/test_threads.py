import numpy as np
import pytest

from adaptive_lip.geometry import threads


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "most_threads", lambda: 4)


@pytest.mark.parametrize("rows", [0, 1, 7, 1000])
def test_each_row_is_worked_on_once(rows):
    visits = np.zeros(rows)
    threads.in_threads(lambda part: np.add(visits[part], 1, out=visits[part]), rows, grain=1)
    assert (visits == 1).all()


@pytest.mark.parametrize("bad", [0, 500, 999])
def test_an_error_in_any_part_is_raised(bad):
    def kernel(part):
        if part.start <= bad < part.stop:
            raise ValueError(bad)

    with pytest.raises(ValueError, match=str(bad)):
        threads.in_threads(kernel, 1000, grain=1)
