"""What an answer and a remedy say to the person who must act on them."""

import numpy as np

import adaptive_lip as al


def rod(x):
    return {"T": x[0] * np.arange(3.0), "q": 10 + x[0]}


def stated(goal):
    result = al.Loop(rod, {"m": (0, 1)}, al.Lipschitz(2), target=goal, rng=0).run()
    return result.answer, goal.statement(result.answer, result.certificate)


def test_an_extreme_says_what_it_is_of_and_names_no_other_place_as_the_worst():
    answer, words = stated(al.Maximum(0.1, output="T"))
    assert answer.low <= 2 <= answer.high < 3 and "maximum of T is" in words
    assert "worst at" not in words and "Lipschitz(2)" in words
    assert "over all the outputs" in stated(al.Maximum(0.1))[1]


def test_a_violation_rests_on_its_run_alone():
    _, words = stated(al.Spec(high={"q": 10.5}))
    assert words.startswith("Spec(high={'q': 10.5}) is violated") and "\n" not in words


def test_a_remedy_shows_the_point_by_name_and_how_the_simulator_is_called():
    domain = {"u": (0, 1), "kind": al.Choice(["air"])}
    remedy = al.Loop(lambda x: x["u"], domain, target=0.1).run().remedy
    assert "one array, [u, kind]" in remedy and "kind='air'" in remedy


def test_a_program_is_not_said_to_be_given_an_array(tmp_path):
    program = al.Command(["sh", "-c", "echo KeyError: {u} >&2; exit 1"], folder=tmp_path)
    remedy = al.Loop(program, {"u": (0, 1)}, al.Lipschitz(1), target=0.3).run().remedy
    assert "KeyError" in remedy and "one array" not in remedy


def test_a_goal_of_your_own_may_hold_text_by_name():
    class Noted(al.Maximum):
        def __init__(self, within, notes):
            self.within, self.notes = within, notes

    assert repr(Noted(1, {"by": "A"})) == "Noted(within=1, notes={'by': 'A'})"


def test_no_where_is_offered_on_a_mesh():
    def fin(x):
        return np.full(2, x[0] if x[0] < 0.7 else np.nan)

    field = {"mesh": [[0, 1]], "between": "linear"}
    result = al.Loop(fin, [(0, 1), (0, 1)], al.Lipschitz(1), target=0.05, rng=0, **field).run()
    assert result.stop == "failures" and "where=" not in result.remedy


def test_the_page_of_a_violation_does_not_call_it_an_estimate(tmp_path):
    result = al.Loop(rod, {"m": (0, 1)}, target=al.Spec(high={"q": 10.5}), rng=0).run()
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "The run itself shows this" in page
    assert "What it rests on" not in page and "not a proof" not in page
