"""A result ranks its inputs: on request, in its summary and on its page."""

import numpy as np
import pytest

import adaptive_lip as al


def test_inputs_are_ranked_for_all_outputs_or_one(tmp_path):
    def f(x):
        return {"lift": 3 * x[2] + x[0], "drag": x[2] + 0 * x[1]}

    result = al.Loop(f, dict.fromkeys("abc", (0, 1)), target=0.05, rng=0).run()
    assert result.importance() == pytest.approx({"c": 0.95, "a": 0.05, "b": 0}, abs=0.01)
    assert result.importance("lift") == result.importance(0)
    assert result.importance("lift")["a"] == pytest.approx(0.1, abs=0.01)
    with pytest.raises(al.InputError, match="one of lift, drag"):
        result.importance("thrust")
    result.report(tmp_path / "page.html")
    for text in (repr(result), (tmp_path / "page.html").read_text("utf-8")):
        assert "c, a, in order of importance; 1 with under 1%" in text


def test_a_certified_result_with_a_choice_ranks_it_too():
    domain = {"a": (0, 1), "b": (0, 1), "corner": al.Choice(["slow", "fast"])}
    loop = al.Loop(lambda x: x[0] + (x[2] == "fast"), domain, al.Lipschitz(1), target=0.1, rng=0)
    result = loop.run()
    assert np.round(list(result.importance().values()), 1).tolist() == pytest.approx(
        [0.75, 0.25, 0], abs=0.06
    )
    assert "corner, a, in order" in repr(result)


def test_a_single_input_has_all_the_importance():
    result = al.Loop(lambda x: np.sin(x[0]), [(0, 3)], al.Lipschitz(1), target=0.2).run()
    assert result.importance() == {"x0": pytest.approx(1, abs=0.01)}
