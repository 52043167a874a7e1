"""Wrong assumptions are refuted by runs off the design, and never certified."""

import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip.certificates.evidence import TOO_FEW

SQUARE = {"a": (-3, 3), "b": (-3, 3)}
RISING = al.Slopes({"a": (0, np.inf), "b": (0, np.inf)})


def sine(x):
    return np.sin(x[0]) * np.sin(x[1])


def loop(simulator=sine, assume=None, domain=SQUARE, **options):
    options = {"target": 0.6, "surrogate": "interpolant", "rng": 0} | options
    return al.Loop(simulator, domain, assume or al.Lipschitz(1), **options)


def by_hand(make, size=5, digits=15):
    while len(X := make().ask(size).round(digits)):
        make().tell(X, [sine(x) for x in X])
    return make().result()


@pytest.mark.parametrize(
    "assume, options",
    [
        (al.Lipschitz(0.02), {}),
        (al.Lipschitz(0.02), {"surrogate": "gp"}),
        (al.Lipschitz(0.005), {"surrogate": "polynomial", "method": "voronoi"}),
        (al.Curvature(0.01), {}),
        (al.AxisCurvature([(-0.001, 0.001)] * 2), {}),
        (RISING, {}),
    ],
)
def test_a_slip_of_units_or_of_sign_is_refuted(assume, options):
    with pytest.raises(al.AssumptionError, match="refute"):
        loop(assume=assume, target=0.1, **options).run()


@pytest.mark.parametrize("seed", range(5))
def test_a_peak_at_a_corner_is_followed(seed):
    corner = np.random.default_rng(seed).integers(2, size=2)

    def peak(x):
        return np.exp(-20 * abs(x - corner).sum())

    with pytest.raises(al.AssumptionError):
        loop(peak, al.Lipschitz(0.28), [(0, 1)] * 2, target=0.05, rng=seed).run()


def test_checks_are_added_to_the_same_design():
    without, usual, many = (loop(checks=checks).run() for checks in (0, None, 37))
    assert 10 <= usual.calls - without.calls == usual.certificate.checks <= 20
    assert many.calls - without.calls == many.certificate.checks == 37
    assert np.array_equal(usual.X[: without.calls], without.X)
    assert "37 checks at random places agree" in repr(many) and "of Lipschitz" in repr(many)
    assert loop(None, checks=37).forecast().calls == loop(None, checks=0).forecast().calls + 37


@pytest.mark.parametrize("digits", [15, 2])
def test_checks_survive_ask_and_tell_in_separate_processes(tmp_path, digits):
    store = tmp_path / "runs.db"
    result = by_hand(lambda: loop(None, store=store, checks=12), digits=digits)
    assert result.stop == "target" and al.load(store).certificate.checks == 12
    with pytest.raises(al.AssumptionError):
        by_hand(lambda: loop(None, al.Lipschitz(0.02), target=0.1, store=tmp_path / "wrong.db"))


def test_a_bound_that_is_not_yet_checked_is_not_met(tmp_path):
    store, design = tmp_path / "runs.db", loop(checks=0).run()
    result = loop(max_calls=design.calls + 3, checks=10, store=store).run()
    assert result.stop == "budget" and "7 runs at random places" in result.remedy
    assert result.certificate.bound <= 0.6 and not result.met and not al.load(store).met
    loop(None, store=store, checks=10).tell([0.1, 0.2], sine([0.1, 0.2]))
    assert not al.load(store).met
    assert loop(checks=10, store=store).run().calls == design.calls + 11


def test_failed_checks_are_replaced_but_not_for_ever():
    def only_where(works):
        return loop(lambda x: 0.0 if works(x) else np.nan, al.Lipschitz(0.01)).run()

    result = only_where(lambda x: x[0] < 1.5)
    assert result.stop == "target" and result.certificate.checks >= 18 and result.failures
    result = only_where(lambda x: not x.any())
    assert result.stop == "failures" and result.calls < 70 and not result.met


def test_stored_runs_that_test_nothing_are_said_to():
    rng, model = np.random.default_rng(0), al.Wrapped(lambda X: 0 * X[:, 0], 0)
    few, spread = np.zeros((1, 2)), rng.uniform(-3, 3, (40, 2))
    for X, untested in (few, True), (spread / 100, True), (spread, False):
        notes = al.certify(model, X, 0 * X[:, 0], SQUARE, al.Lipschitz(0.02)).notes
        assert (TOO_FEW in notes) == untested
        notes = al.replay(X, 0 * X[:, 0], SQUARE, al.Lipschitz(0.02), target=1).certificate.notes
        assert (TOO_FEW in notes) == untested


def test_a_run_off_the_grid_refutes_axis_curvature():
    X, flat = [[0, 0], [0, 1], [1, 0], [1, 1], [0.3, 0.6]], al.AxisCurvature([(-1, 1)] * 2)
    model, box = al.Wrapped(lambda X: 0 * X[:, 0], 0), [(0, 1)] * 2
    assert al.certify(model, X, [0, 0, 0, 0, 0.22], box, flat).bound < 0.26
    with pytest.raises(al.AssumptionError, match="sample 4"):
        al.certify(model, X, [0, 0, 0, 0, 0.23], box, flat)


def test_adopted_constants_are_said_to_come_from_runs(tmp_path):
    learnt = al.Loop(lambda x: np.sin(x[0]), [(0, 1)], target=0.05, rng=0).run().learnt
    store, page = tmp_path / "runs.db", tmp_path / "page.html"
    loop(lambda x: np.sin(x[0]), learnt.adopt(), [(0, 1)], target=0.05, store=store).run()
    al.load(store).report(page)
    assert "learnt from runs" in repr(al.load(store)) and al.verify(store)
    assert "Learnt from runs, then adopted" in page.read_text("utf-8")
    assert "checks</b> at random places agree" in page.read_text("utf-8")


@pytest.mark.parametrize(
    "options", [{"checks": -1}, {"checks": 2.5}, {"checks": 5, "method": "estimate"}]
)
def test_checks_that_cannot_be_made_are_refused(options):
    with pytest.raises(al.InputError, match="checks"):
        loop(**options)
