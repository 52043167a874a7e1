"""An audit counts only runs that were drawn at random, and says what they show."""

from collections import Counter

import numpy as np
import pytest

import adaptive_lip as al

SQUARE = [(0, 1)] * 2


def smooth(X):
    return np.sin(3 * X[..., 0]) + X[..., 1] ** 2


@pytest.fixture(scope="module")
def fitted():
    return al.Loop(smooth, SQUARE, target=0.02, rng=0).run()


def test_an_audit_of_rounded_inputs_says_so(fitted):
    loop = al.Loop(None, SQUARE, target=0.02, rng=0)
    while len(X := loop.ask(8).round(2)):
        loop.tell(X, smooth(X))
    audit = loop.result().certificate.audit
    assert 0.004 < audit.moved < 0.02 and "rounded" in repr(audit)
    assert "rounded" not in repr(fitted.certificate.audit)


def test_points_that_are_handed_back_stay_in_the_audit():
    loop, rng = al.Loop(None, SQUARE, target=0.02, rng=0), np.random.default_rng(0)
    while len(X := loop.ask(1)) and not loop._campaign.strategy.kept.audits:
        loop.tell(X, smooth(X))
    loop.release()
    drawn = loop.ask(100)
    quick, others = drawn[drawn[:, 0] < 0.7], 0.6 * rng.random((8, 2))
    loop.tell(quick, smooth(quick))
    loop.release()
    loop.tell(others, smooth(others))
    assert sorted(loop.ask(100).tolist()) == sorted(drawn[drawn[:, 0] >= 0.7].tolist())


def test_a_failed_draw_among_whole_numbers_is_replaced():
    calls = Counter()

    def simulator(x):
        calls[tuple(x)] += 1
        return np.nan if (7 * x[0] + 13 * x[1]) % 29 == 0 else np.sin(x[0] / 400) + x[1] / 999

    result = al.Loop(simulator, [al.Integer(1, 999)] * 2, target=0.02, rng=0, max_calls=300).run()
    assert result.stop == "target" and max(calls.values()) == 1
    assert result.certificate.audit.failures


def test_failed_runs_are_replaced_and_limit_the_statement(fitted):
    audit = fitted.audit(lambda x: smooth(x) if x[0] < 0.5 else np.nan, rng=0)
    assert (audit.runs, audit.passed) == (72, True) and "where the simulator runs" in repr(audit)


def test_replicates_count_once_by_the_worst(fitted):
    X = np.tile([[0.3, 0.4], [0.6, 0.1]], (50, 1))
    audit = fitted.audit(held_out=(X, smooth(X) + (np.arange(100) == 40)))
    assert (audit.runs, audit.misses, audit.passed) == (2, 1, False)


def test_a_hybrids_runs_are_not_random(fitted, tmp_path):
    fitted.hybrid(smooth, 1e-9, store=tmp_path / "hybrid.db")([0.3, 0.4])
    with pytest.raises(al.InputError, match="holds a hybrid"):
        fitted.audit(smooth, store=tmp_path / "hybrid.db")


@pytest.mark.parametrize("top", [14, 999])
def test_whole_numbers_may_repeat_only_as_chance_has_it(top):
    calls = Counter()

    def simulator(x):
        calls[tuple(x)] += 1
        return smooth(x / top)

    domain, options = [al.Integer(0, top)] * 2, {"target": 0.5, "surrogate": "interpolant"}
    result = al.Loop(simulator, domain, al.Lipschitz(4 / top), rng=0, **options).run()
    calls.clear()
    audit = result.audit(simulator, rng=0)
    assert (audit.runs, audit.passed, max(calls.values())) == (72, True, 1)
    assert result.audit(held_out=(audit.X, audit.y)).passed
    with pytest.raises(al.InputError, match="more than chance"):
        result.audit(held_out=(result.X, result.y))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("domain", [SQUARE, [*SQUARE, al.Choice([0])]])
def test_forgetting_gives_back_no_risk_of_a_failed_audit(stored, domain, tmp_path):
    def opened():
        return al.Loop(
            None, domain, target=0.02, rng=0, store=tmp_path / "a.db" if stored else None
        )

    def finish(loop):
        while len(X := loop.ask(200)):
            loop.tell(X, smooth(X))
        return loop.result()

    loop = opened()
    while len(X := loop.ask(200)) != 60:
        loop.tell(X, smooth(X))
    loop.tell(X, smooth(X) + (np.arange(60) == 59))
    loop.forget([len(loop.result().X) - 1])
    loop = opened() if stored else loop
    audit = finish(loop).certificate.audit
    assert (audit.attempt, audit.runs) == (2, 119)
    loop.forget([0])  # an audit that passed has made its statement, and the next makes another
    assert finish(loop).certificate.audit.attempt == 2


def test_going_back_to_a_finished_study_costs_no_new_audit(tmp_path):
    def loop(target):
        return al.Loop(smooth, SQUARE, target=target, store=tmp_path / "runs.db", rng=0)

    first = loop(0.02).run()
    assert loop(al.Spec(high=1)).run().stop == "violated"
    worst = loop(al.Maximum(0.01)).run()
    again = loop(0.02).run()
    assert (again.stop, again.calls) == ("target", worst.calls)
    assert (again.certificate.audit.X == first.certificate.audit.X).all()
    assert loop(al.Maximum(0.01)).run().calls == worst.calls
    loop(0.02).forget([0])
    assert loop(al.Maximum(0.01)).run().calls > worst.calls
