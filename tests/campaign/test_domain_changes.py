"""A campaign on a region or with discrete inputs, and one whose domain changes on its store."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger

SQUARE = {"a": (0, 1), "b": (0, 1)}
SHIFTS = {"slow": 0.0, "fast": 5.0, "007": -3.0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hill(x):
    return np.sin(x[0]) * np.sin(x[1])


def corner(x):
    return SHIFTS[x[0]] + np.sin(x[1])


def corners(*values):
    return {"corner": al.Choice(values), "x": (0, 2)}


def disc(radius):
    return al.Constraint(lambda X: np.hypot(*X.T) - radius, al.Lipschitz(1))


def loop(simulator, domain, where=None, **options):
    options = {"target": 0.1, "store": "s.db", "rng": 0, "surrogate": "interpolant"} | options
    return al.Loop(simulator, al.Domain(domain, where=where), al.Lipschitz(1), **options)


def worst_error(result, simulator, inside=lambda X: slice(None)):
    X = result.domain.from_unit(result.domain.snapped(np.random.default_rng(0).random((500, 2))))
    X = result.domain.shown(X[inside(X)])
    return abs(result.predict(X) - list(map(simulator, X))).max()


def test_a_wider_and_a_narrower_box_keep_and_use_the_runs():
    first = loop(hill, SQUARE).run()
    wide = loop(hill, SQUARE | {"a": (0, 2)}).run()
    assert np.array_equal(wide.X[: first.calls], first.X) and wide.outside == 0
    assert wide.calls - first.calls < loop(hill, SQUARE | {"a": (0, 2)}, store=None).run().calls
    assert wide.certificate.checks >= 10 and worst_error(wide, hill) <= wide.certificate.bound
    narrow = loop(hill, SQUARE | {"a": (1, 2)}).run()
    assert np.array_equal(narrow.X[: wide.calls], wide.X) and (narrow.X[wide.calls :, 0] >= 1).all()
    assert narrow.met and narrow.outside >= first.calls / 2
    assert al.load("s.db").domain == narrow.domain and al.verify("s.db")
    assert loop(hill, SQUARE | {"a": (0, 2)}).run().calls <= narrow.calls + 20  # the checks


def test_the_old_result_never_speaks_for_the_new_domain():
    loop(hill, SQUARE).run()
    loop(None, SQUARE | {"a": (0, 3)})
    assert not (result := al.load("s.db")).met and result.certificate.bound > 1


def test_other_names_and_a_study_that_does_not_suit_leave_the_store_as_it_was():
    bound = loop(hill, SQUARE).run().certificate.bound
    for other in ({"a": (0, 1), "c": (0, 1)}, {"b": (0, 1), "a": (0, 1)}, {"a": (0, 1)}):
        with pytest.raises(al.InputError, match="its inputs are"):
            loop(hill, other)
    with pytest.raises(al.InputError):
        loop(hill, SQUARE | {"a": (0, 2)}, target=[0.1, 0.2])
    assert al.load("s.db").certificate.bound == bound


def test_waiting_and_failed_points_outside_the_new_domain_are_never_run():
    old = loop(None, SQUARE)
    X = old.ask(12)
    old.tell(X[:6], np.where(X[:6, 0] > 0.5, np.nan, hill(X[:6].T)))
    called = []
    new = loop(lambda x: called.append(x) or hill(x), SQUARE | {"a": (0, 0.5)})
    assert np.array_equal(new.pending, X[6:][X[6:, 0] <= 0.5])
    new.retry()
    assert new.run().met and max(x[0] for x in called) <= 0.5
    with pytest.raises(al.StoreError, match="another domain"):
        old.ask()


def test_a_point_outside_the_region_is_never_planned():
    ledger = Ledger(al.Domain({"n": al.Integer(0, 4), "x": (0, 4)}, where=disc(3)))
    ledger.plan(np.array([[1, 1], [1.5, 1], [3, 3], [1, -0.1]]))
    assert ledger.take(4).tolist() == [[1, 1]]


def test_choices_can_be_added_reordered_and_dropped():
    first = loop(corner, corners("slow", "fast")).run()
    assert loop(corner, corners("fast", "slow")).run().calls == first.calls
    more = loop(corner, corners("007", "fast", "slow")).run()
    assert more.X[: first.calls].tolist() == first.X.tolist()
    assert (more.X[first.calls :, 0] != "007").sum() <= 20  # the checks
    assert worst_error(more, corner) <= more.certificate.bound <= 0.1
    fewer = loop(corner, corners("fast")).run()
    assert fewer.X[: more.calls].tolist() == more.X.tolist()
    assert fewer.outside == (fewer.X[:, 0] != "fast").sum()
    assert al.load("s.db").X.tolist() == fewer.X.tolist()
    back = loop(corner, corners("slow", "007", "fast")).run()
    assert back.calls <= fewer.calls + 20 and back.y.tolist() == list(map(corner, back.X))


def test_failed_withdrawn_and_late_runs_keep_their_text():
    first = loop(None, corners("slow", "fast"))
    first.tell([["slow", 0.5], ["fast", 0.5], ["fast", 1]], [np.nan, 5.5, 5.6])
    first.forget([1])
    second = loop(None, corners("007", "slow"))
    second.tell({"corner": ["fast"], "x": [2.0]}, [5.9])
    result = second.result()
    assert result.X.tolist() == [["fast", 0.5], ["fast", 2]] and result.outside == 2
    assert result.failures[0].x.tolist() == ["slow", 0.5]
    assert result.withdrawn[0].x.tolist() == ["fast", 1]
    with pytest.raises(al.InputError, match="must stay a Choice"):
        loop(None, corners(1, 2))


def test_numbers_become_choices_beside_text():
    loop(None, {"corner": (1, 3), "x": (0, 2)}).tell([[1, 0], [2.5, 0], [3, 0]], [0, 0, 0])
    result = loop(None, corners("auto", 3, 1)).result()
    assert result.X[:, 0].tolist() == [1, 2.5, 3] and result.outside == 1


def test_runs_at_the_old_fixed_value_do_not_pass_for_roundings_of_the_new():
    def steep(x):
        return 100 * x[1] + np.sin(x[0])

    first = loop(steep, {"x": (0, 1), "T": 300}).run()
    moved = loop(steep, {"x": (0, 1), "T": 300.1}).run()
    assert abs(moved.predict([0.5, 300.1])[0] - steep([0.5, 300.1])) <= 0.1
    assert len(moved.withdrawn) == first.calls
    back = loop(steep, {"x": (0, 1), "T": 300}).run()
    assert not back.withdrawn and back.certificate.samples >= first.calls


def test_a_singular_end_is_left_behind_by_narrowing_a_little():
    first = loop(None, SQUARE)
    with pytest.raises(al.AssumptionError):
        first.tell([[0, 0], [0, 1], [0.5, 0.5]], [1e3, np.nan, hill([0.5, 0.5])])
    result = loop(hill, SQUARE | {"a": (1e-6, 1)}).run()
    assert result.met and not result.failures and [run.y for run in result.withdrawn] == [1e3]


def test_another_region_of_the_same_name_is_a_change():
    small = loop(hill, SQUARE, disc(0.6)).run()
    assert loop(hill, SQUARE, disc(0.6)).run().calls == small.calls
    large = loop(hill, SQUARE, disc(0.9)).run()
    assert large.calls > small.calls and np.hypot(*large.X.T).max() <= 0.9
    assert worst_error(large, hill, lambda X: np.hypot(*X.T) <= 0.9) <= large.certificate.bound
    again = loop(hill, SQUARE, disc(0.6)).run()
    assert (np.hypot(*again.X[large.calls :].T) <= 0.6).all()
    assert al.load("s.db").outside == again.outside > 0


def test_load_needs_the_regions_code_only_to_test_points_and_go_on():
    told = loop(hill, SQUARE, disc(0.6))
    told.tell([[0.9, 0.9]], [1e3])  # outside, so it must stay out of the bound
    result = told.run()
    bare, whole = al.load("s.db"), al.load("s.db", where=disc(0.6))
    assert bare.domain.where is None and bare.outside == whole.outside == 1
    assert bare.predict([0.2, 0.2]) == whole.predict([0.2, 0.2]) == result.predict([0.2, 0.2])
    with pytest.raises(al.InputError, match="outside"):
        whole.predict([0.8, 0.8])
    with pytest.raises(al.InputError, match="where="):
        loop(hill, bare.domain)
    with pytest.raises(al.InputError, match="not the region"):
        al.load("s.db", where=disc(0.7))
    assert loop(hill, whole.domain).run().calls == result.calls


def test_linear_limits_are_stored():
    loop(hill, SQUARE, LinearConstraint([1, 1], ub=1)).run()
    with pytest.raises(al.InputError, match="outside"):
        al.load("s.db").predict([0.8, 0.8])


def test_code_is_handed_back_beside_stored_limits_in_any_order():
    calls = loop(hill, SQUARE, [disc(0.9), LinearConstraint([1, 1], ub=1)]).run().calls
    assert al.verify("s.db", where=disc(0.9))
    assert loop(hill, al.load("s.db", where=disc(0.9)).domain).result().met
    assert al.load("s.db").calls == calls


def test_a_changed_simulator_is_compared_only_inside_the_domain():
    loop(hill, SQUARE).run()
    with pytest.raises(al.InputError, match="none of them lies in this domain"):
        loop(lambda x: 1 / 0, SQUARE | {"a": (2, 3)}).run()


@pytest.mark.parametrize("running", ["process", "threads", "vectorized"])
def test_text_reaches_the_simulator(running):
    def one(x):
        return {"slow": 0, "fast": 5}[x[0]] + np.sin(x[1])

    with ThreadPoolExecutor(2) as threads:
        simulator, options = {
            "process": (one, {"workers": 1}),
            "threads": (one, {"workers": threads}),
            "vectorized": (lambda X: list(map(one, X)), {"vectorized": True}),
        }[running]
        result = loop(simulator, corners("slow", "fast"), **options).run()
    assert result.met and not result.failures


def test_a_program_gets_choices_and_whole_numbers_as_they_are_written():
    Path("deck").write_text("{corner}|{n}|{grade}|{x}")
    texts = ["a b; touch hit", "{x}", "$(touch hit)", "007"]
    domain = al.Domain(
        {
            "corner": al.Choice(texts),
            "n": al.Integer(1, 3),
            "grade": al.Choice([2, 2.5]),
            "x": (0, 1),
        }
    )
    command = al.Command(
        [sys.executable, "-Sc", "import sys; print(sys.argv[1])", "{corner}"],
        templates="deck",
        read=lambda run: [(run / name).read_text() for name in ("deck", "stdout.log")],
    ).over(domain)
    for text in texts:
        assert command([text, 3.0, 2.0, 0.5]) == [f"{text}|3|2|0.5", f"{text}\n"]
    assert not list(Path().rglob("hit"))
    for field in ("{corner:8.2f} {grade}", "{corner} {grade:.0f}"):
        with pytest.raises(al.InputError, match="cannot write each"):
            al.Command([sys.executable, field, "{n} {x}"]).over(domain)


def test_a_format_rounds_points_into_the_region():
    domain = al.Domain(SQUARE, where=disc(0.8))
    rounding = al.Command([sys.executable, "{a:.2f}", "{b:.2f}"]).over(domain).input_rounding
    angles = np.linspace(0, np.pi / 2, 50)
    edge = 0.79999 * np.c_[np.cos(angles), np.sin(angles)]
    rounded = rounding(edge)
    assert domain.contains(rounded).all() and np.array_equal(rounded, rounded.round(2))
    assert abs(rounded - edge).max() < 0.03


def test_a_model_of_the_users_is_known_again_on_a_region():
    own = al.Wrapped(lambda X: hill(X.T), 1)
    result = loop(hill, SQUARE, disc(0.6), surrogate=own, target=0.3).run()
    assert al.load("s.db", surrogate=own).predict([0.1, 0.2]) == result.predict([0.1, 0.2])
