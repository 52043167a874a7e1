"""Goals in study files, on the command line and on the page."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adaptive_lip as al
from adaptive_lip.cli.study_file import StudyFile
from adaptive_lip.report.answers import answer_map

from .commands import data

STUDY = """
simulator = "hump.py:hump"
outputs = "height"
{}

[domain]
a = [0, 1]
b = [0, 1]

[assume]
lipschitz = 1.5
"""
MODEL = "def hump(x):\n    return 2 - (x[0] - 0.4) ** 2 - 0.5 * (x[1] - 0.5) ** 2\n"
LOWEST, HIGHEST = 1.515, 2.0


def hump(X):
    return 2 - (X[..., 0] - 0.4) ** 2 - 0.5 * (X[..., 1] - 0.5) ** 2


@pytest.fixture(autouse=True)
def model(folder):
    Path("hump.py").write_text(MODEL)


def study(target=""):
    Path("study.toml").write_text(STUDY.format(target))
    return Path("study.toml")


@pytest.mark.parametrize(
    ("in_file", "flag", "goal"),
    [
        ("target = { maximum = 0.01 }", "maximum=0.01", al.Maximum(0.01)),
        (
            'target.minimum = { within = 0.01, output = "height" }',
            'minimum={within=0.01, output="height"}',
            al.Minimum(0.01, output="height"),
        ),
        ("[target.spec]\nlow = 0\nhigh = 3", "spec.low=0,spec.high=3", al.Spec(low=0, high=3)),
        (
            "target.safe_set = { high = 2, within = 0.1 }",
            "safe_set.high=2, safe_set.within=0.1",
            al.SafeSet(high=2, within=0.1),
        ),
        ("target.relative = 1e-3", "relative=1e-3", al.Relative(0.001)),
    ],
)
def test_a_file_and_a_flag_spell_each_goal(in_file, flag, goal):
    assert repr(StudyFile.read(study(in_file)).target) == repr(goal)
    assert repr(StudyFile.read(study("target = 1"), target=flag).target) == repr(goal)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("target.maximun.within = 1", "Did you mean 'maximum'"),
        ("target.maximum.witin = 1", "Did you mean 'within'"),
        ("target.spec = 1", "takes a table with low, high, within"),
        ("target.safe_set.high = 1", "needs within"),
        ("target = { maximum = 1, minimum = 1 }", "one goal"),
        ("target.maximum = -1", "within"),
        ("target.maximum = 0.01\nnoise = 0.1", "noise"),
    ],
)
def test_a_bad_goal_is_refused_before_any_run(target, cause):
    study(target)
    assert cause in data("run study.toml", 2)["error"]
    assert not Path("study.db").exists() or not data("status study.db --counts")["calls"]


def test_an_output_that_is_named_like_a_goal_keeps_its_limit():
    file = StudyFile.read(None, outputs=["maximum", "mean"], target="maximum=0.1, mean=0.2")
    assert file.target == {"maximum": 0.1, "mean": 0.2}


def test_a_store_goes_on_from_one_goal_to_another():
    study()
    found = data("run study.toml --target maximum=0.1")
    assert found["target"] == {"maximum": {"within": 0.1, "output": None}}
    assert found["answer"]["low"] <= HIGHEST <= found["answer"]["high"] <= HIGHEST + 0.1
    assert data("status study.toml --check")["answer"] == found["answer"]
    assert data("verify study.toml")["verified"]
    held = data("run study.toml --target spec.high=2.2")
    assert held["answer"]["verdict"] == "holds" and held["calls"] <= found["calls"] + 20
    broken = data("run study.toml --target spec.low=1.7", 1)
    assert broken["stop"] == "violated" and hump(np.array(broken["answer"]["x"])) < 1.7
    data("status study.toml --check", 1)
    study("target.spec.low = -5\nchecks = 0")  # a changed file is answered from the stored runs
    assert data("status study.toml --check")["answer"]["verdict"] == "holds"


def test_ask_and_tell_find_the_minimum():
    study("target.minimum = 0.1")
    while (asked := data("ask study.toml -n 50"))["count"]:
        X = np.array(asked["X"])
        pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "height": hump(X)}).to_csv("t.csv", index=False)
        data("tell study.toml t.csv")
    assert asked["met"] and LOWEST - 0.1 <= asked["answer"]["low"] <= LOWEST


def test_a_table_answers_goals():
    a, b = np.mgrid[0:1:21j, 0:1:21j].reshape(2, -1)
    pd.DataFrame({"a": a, "b": b, "y": hump(np.c_[a, b])}).to_csv("runs.csv", index=False)
    table = "runs.csv --lipschitz 1.5 --target"
    found = data(f"certify {table} maximum=0.06")["answer"]
    assert found["kind"] == "certified" and found["low"] <= HIGHEST <= found["high"]
    assert not data(f"certify {table} maximum=0.001", 1)["answer"]["settled"]
    for limit, verdict in ((2.1, "holds"), (2.01, "undecided"), (1.9, "violated")):
        found = data(f"certify {table} spec.high={limit}", int(verdict != "holds"))
        assert found["answer"]["verdict"] == verdict
    assert data(f"certify {table} relative=0.05")["answer"]["bound"] <= 0.05
    replayed = data(f"replay {table} spec.high=2.3")
    assert replayed["answer"]["verdict"] == "holds" and len(replayed["rows"]) < 100


@pytest.mark.parametrize(
    ("goal", "headline", "inputs"),
    [
        (al.Maximum(0.1), "Maximum found", None),
        (al.Spec(high=1.9), "The specification is violated", "a"),
        (al.SafeSet(high=1.9, within=0.2), "of the domain is safe", None),
        (al.Relative(0.1), "Relative error ≤", "a"),
    ],
)
def test_the_page_leads_with_the_answer(goal, headline, inputs):
    domain = {"a": (0, 1), "b": (0, 1)}
    result = al.Loop(hump, domain, al.Lipschitz(1.5), target=goal, surrogate="interpolant").run()
    result.report("page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.index(headline) < page.index("Where it holds") and "Error ≤" not in page
    assert headline in result.plot(inputs=inputs).axes[2].get_title("left")
    X = np.random.default_rng(0).random((200, 2))
    _, values, limit = answer_map(result, X)
    if isinstance(goal, al.Spec | al.SafeSet):  # what is drawn green is safe
        assert (values >= hump(X) - 1.9).all()
    else:
        assert (values <= limit).all()
