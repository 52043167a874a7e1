"""The goals under stated assumptions, held against the envelopes U and L of slow references."""

import pickle
import re

import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip.assumptions.base import Corridor
from adaptive_lip.band import Band, Boxes
from adaptive_lip.campaign.ledger import Ledger
from adaptive_lip.estimation.estimate import Estimate
from adaptive_lip.estimation.patchwork import chart
from adaptive_lip.surrogates.enclosed import Enclosed

from ..reference import Waves, lipschitz_corridor, search, slopes_corridor

SQUARE, LINE = [(-np.pi, np.pi)] * 2, [(0, 1)]
ONE = al.Lipschitz(1)


def sine(x):
    return np.sin(x[0]) * np.sin(x[1])


def run(goal, simulator=sine, domain=SQUARE, assume=ONE, **options):
    return al.Loop(simulator, domain, assume, target=goal, **{"rng": 0} | options).run()


def random_problem(seed):
    """Runs of a random function of either sign, a result on them, and its envelopes."""
    rng, d = np.random.default_rng(seed), 1 + seed % 3
    waves, level, noise = Waves(d, rng), rng.choice([-5.0, 0.0, 3.0]), 0.01 * (seed % 5 == 0)
    X = rng.random((rng.integers(3, 40 * d), d))
    y = waves(X) + level + rng.uniform(-noise, noise, len(X))
    if norm := [1, 2, np.inf, None][seed // 3 % 4]:
        assume = al.Lipschitz(waves.lipschitz(norm), norm=norm)
        envelopes = lipschitz_corridor(X, y, waves.lipschitz(norm), norm, noise=noise)
    else:
        assume, envelopes = al.Slopes(waves.slopes()), slopes_corridor(X, y, waves.slopes(), noise)
    surrogate = ["interpolant", al.Guarded("polynomial"), "polynomial"][seed // 12 % 3]
    goal = al.Relative(0.2, floor=0.1)
    loop = al.Loop(None, [(0, 1)] * d, assume, target=goal, noise=noise, surrogate=surrogate)
    loop.tell(X, y)
    return loop.result(), envelopes, rng


@pytest.mark.parametrize("batch", range(10))
def test_the_envelopes_never_contradict_an_answer(batch):
    for seed in range(10 * batch, 10 * batch + 10):
        result, envelopes, rng = random_problem(seed)
        box, y, noise = [(0, 1)] * result.domain.d, result.y, float(result.study.noise)
        quick = {"points": 500, "climbers": 10, "steps": 30}
        top = search(lambda X, e=envelopes: e(X)[1], box, rng, **quick)
        bottom = -search(lambda X, e=envelopes: -e(X)[0], box, rng, **quick)
        most, least = result.query(al.Maximum(0.3)), result.query(al.Minimum(0.3))
        assert most.low <= y.max() - noise and top <= most.high <= top + 0.05 * (top - y.max() + 1)
        assert least.high >= y.min() + noise and least.low <= bottom
        assert most.settled == (most.high - most.low <= 0.3)

        limit = rng.uniform(y.max() - 0.1, top + 0.2)
        spec = result.query(al.Spec(high=limit, low=bottom - 1))
        assert (spec.verdict == "violated") == (y.max() - noise > limit)
        assert spec.verdict == "violated" or spec.margin <= limit - top
        assert spec.verdict != "undecided" or top > limit - 0.02

        X, limit = rng.random((1000, len(box))), np.median(y)
        (low, high), labels = envelopes(X), result.query(al.SafeSet(high=limit, within=0.5))
        safe = labels.safe(X)
        assert (high[safe] <= limit).all()
        assert not labels.settled or (low[~safe] >= limit - 0.5 - 1e-9).all()
        assert labels.share[0] <= (high <= limit).mean() + 0.06
        assert labels.share[1] >= (low <= limit).mean() - 0.06

        # Any value between the envelopes is that of some simulator that fits the runs.
        f = low + np.linspace(0, 1, 9)[:, None] * (high - low)
        errors = np.abs(f - result.predict(X))
        assert (errors / np.maximum(np.abs(f), 0.5)).max() <= result.answer.bound * (1 + 1e-9)
        assert (errors / np.maximum(np.abs(f), 2)).max() <= result.query(
            al.Relative(0.01, floor=0.02)
        ).bound


def wave(x):
    return np.sin(3 * x[0] + 1) * np.cos(2 * x[1]) - 3


ASSUMED = {
    "lipschitz": al.Lipschitz(3),
    "slopes": al.Slopes([(-3, 3), (-2, 2)]),
    "regional": al.Lipschitz(lambda low, high: 3 + high[:, 0]),
    "curvature": al.Curvature(13),
    "axis": al.AxisCurvature([(-9, 9), (-4, 4)]),
    "both": [al.Lipschitz(3), al.Curvature(13), al.Range(-4, -2)],
}
GOALS = [
    al.Maximum(0.05),
    al.Minimum(0.05),
    al.Spec(low=-4, high=-1.9),
    al.SafeSet(high=-3, within=0.3),
    al.Relative(0.05),
]


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("goal", GOALS, ids=repr)
@pytest.mark.parametrize("name", ASSUMED)
def test_every_goal_is_reached_under_every_assumption(name, goal, noise, tmp_path):
    def simulator(x):
        return wave(x) + noise * np.sin(1e4 * x.sum())

    store = tmp_path / "runs.db"
    result = run(goal, simulator, LINE * 2, ASSUMED[name], noise=noise, store=store)
    assert result.stop == "target" and result.calls < 600 and (noise or al.verify(store))
    X = np.random.default_rng(1).uniform(-0.05, 1.05, (600, 2)).clip(0, 1)
    f, answer = wave(X.T), al.load(store).answer
    assert answer.settled and answer.kind == "certified" and repr(answer) == repr(result.answer)
    if isinstance(goal, al.Maximum):
        truth = -2 if goal.sign > 0 else np.sin(4) - 3
        assert answer.low <= truth <= answer.high <= answer.low + 0.05
    elif isinstance(goal, al.Spec):
        assert answer.verdict == "holds" and 0 <= answer.margin <= 0.1
    elif isinstance(goal, al.SafeSet):
        safe = answer.safe(X)
        assert (f[safe] <= -3).all() and (f[~safe] > -3.3).all()
        assert answer.share[0] - 0.05 <= (f <= -3).mean() <= answer.share[1] + 0.05
    else:
        assert (
            abs(al.load(store).predict(X) / f - 1) <= answer.bound
        ).all() and answer.bound <= 0.05
    assert abs(result.predict(X) - f).max() <= result.certificate.bound


def test_a_goal_takes_far_fewer_calls_than_a_uniform_error():
    uniform = al.Loop(None, SQUARE, ONE, target=0.025).forecast().calls
    assert run(al.Maximum(0.05)).calls < uniform / 50


def test_a_broken_spec_stops_at_the_run_that_breaks_it(tmp_path):
    result = run(al.Spec(high=0.9), store=tmp_path / "runs.db")
    assert result.stop == "violated" and not result.met and result.answer.settled
    assert result.y[-1] > 0.9 >= result.y[:-1].max() and (result.answer.x == result.X[-1]).all()
    assert al.load(tmp_path / "runs.db").stop == "violated" and al.verify(tmp_path / "runs.db")


def test_a_margin_under_within_is_undecided():
    result = run(al.Spec(high=1), lambda x: np.sin(x[0]), [(0, 3)])
    assert (result.stop, result.answer.verdict, result.met) == ("undecided", "undecided", False)
    assert -0.0011 < result.answer.margin < 0
    noisy = run(al.Spec(high=1), lambda x: np.sin(x[0]) + 0.005, [(0, 3)], noise=0.01)
    assert noisy.stop == "undecided"


@pytest.mark.parametrize("goal", [al.Maximum(0.05), al.Spec(low=-1.6, high=1.6)], ids=repr)
def test_monotone_inputs_cost_no_dimension(goal):
    def stack(x):
        return np.sin(x[0]) + np.tanh(x[1:]) @ np.resize([0.1, -0.1], 10)

    limits = [(-1, 1)] + [(0, np.inf), (-np.inf, 0)] * 5
    result = run(goal, stack, [(-3, 3)] + LINE * 10, al.Slopes(limits))
    assert result.stop == "target" and result.calls < 90
    top = result.query(al.Maximum(0.5))
    assert top.low <= 1 + np.tanh(1) / 2 <= top.high


def test_a_function_that_is_monotone_in_every_input_takes_one_corner():
    result = run(al.Minimum(1e-6), np.sum, LINE * 8, al.Slopes([(0, np.inf)] * 8), checks=0)
    assert result.stop == "target" and result.calls == 1 and result.answer.high == 0


def test_outputs_masks_and_fields():
    nodes = np.linspace(0, 1, 40)

    def curve(x):
        return np.sin(3 * x[0] + nodes) * nodes

    options = {"simulator": curve, "domain": LINE, "assume": al.Lipschitz(3)}
    mask = np.where(nodes > 0.5, nodes + 0.05, np.inf)
    assert run(al.Spec(high=mask), **options).answer.verdict == "holds"
    assert run(al.Spec(high=mask - 0.1), **options).stop == "violated"
    one = run(al.Maximum(0.01, output=13), **options).answer
    assert one.low <= nodes[13] <= one.high and one.output == 13
    assert run(al.Maximum(0.01), **options).answer.high >= 1
    pair = run(al.Relative([0.1, 0.01]), lambda x: [x[0] + 1, -x[0] - 9], LINE)
    assert (pair.answer.bounds <= [0.1, 0.01]).all() and pair.stop == "target"
    field = run(al.Maximum(0.1), curve, LINE * 2, al.Lipschitz(3.4), mesh=[nodes])
    assert field.stop == "target" and field.answer.low <= 1 <= field.answer.high


def test_a_store_goes_on_under_another_goal_by_ask_and_tell(tmp_path):
    store, first = tmp_path / "runs.db", None
    for goal in al.Spec(high=1.3), al.Maximum(0.1):
        while len(X := al.Loop(None, SQUARE, ONE, target=goal, store=store, rng=0).ask(40)):
            al.Loop(None, SQUARE, ONE, target=goal, store=store).tell(X, sine(X.T))
        result = al.load(store)
        assert result.stop == "target" and (
            first is None or (result.X[: len(first)] == first).all()
        )
        first = result.X
    assert result.calls < 260 and repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_batches_keep_workers_busy():
    loop, rounds = al.Loop(None, SQUARE, ONE, target=al.Maximum(0.02), rng=0), 0
    while len(X := loop.ask(32)):
        loop.tell(X, sine(X.T))
        rounds += 1
    assert loop.result().stop == "target" and loop.result().calls > 18 * rounds


@pytest.mark.parametrize(
    "goal, changes",
    [
        (al.Maximum(0.2), [{"high": 1.0}, {"low": -1e9, "high": 0.0}, {"x": np.zeros(1)}]),
        (al.Spec(high=0.5), [{"verdict": "undecided", "margin": -0.6}, {"verdict": "holds"}]),
        (al.Spec(high=1.2), [{"margin": 0.21}]),
        (al.SafeSet(high=0.5, within=0.2), [{"share": (0.5, 1.0)}, {"share": (0.0, 0.1)}]),
        (al.Relative(0.2, floor=0.2), [{"bound": 0.01}]),
    ],
    ids=repr,
)
def test_verify_refuses_an_answer_that_was_changed(goal, changes, tmp_path):
    store = tmp_path / "runs.db"
    result = run(goal, lambda x: np.sin(x[0]), [(0, 3)], surrogate="interpolant", store=store)
    ledger = Ledger(result.domain, store)
    saved = ledger.get("result")
    facts = saved["answer"]["facts"]
    for change in changes:
        saved["answer"]["facts"] = facts | change
        ledger.put("result", saved)
        assert "does not follow" in al.verify(store).problem


@pytest.mark.parametrize("goal", [0.1, al.Relative(0.1)], ids=repr)
def test_verify_refuses_a_guard_that_is_clamped_to_another_range(goal, tmp_path):
    store, assume = tmp_path / "runs.db", [ONE, al.Range(1, 2)]
    result = run(goal, lambda x: x[0] / 2 + 1, LINE, assume, surrogate="interpolant", store=store)
    assert al.verify(store)
    ledger = Ledger(result.domain, store)
    saved = ledger.get("result")
    saved["model"]["limits"] = np.array([[1.0], [1.1]])
    ledger.put("result", saved)
    assert not al.verify(store)


def told(goal, X, y, assume=ONE, **options):
    loop = al.Loop(None, LINE * len(X[0]), assume, target=goal, **options)
    loop.tell(X, y)
    return loop.result()


@pytest.mark.parametrize("goal", [al.Maximum(0.01), al.Minimum(0.01)], ids=repr)
@pytest.mark.parametrize("y", [0, 1e-3, -7.77777777])
def test_the_printed_interval_holds_the_extreme(goal, y):
    answer = told(goal, [[0.5]], [y], al.Lipschitz(246.908), surrogate="interpolant").answer
    low, high = map(float, re.search(r"between (\S+) and (\S+),", repr(answer)).groups())
    assert low <= answer.low and answer.high <= high


def test_the_constant_of_a_relative_guard_counts_the_slope_of_its_limit():
    # The flat model is far too high, so the guard gives L + ε, which is 1.5·L.
    X = np.linspace(0, 1, 11)[:, None]
    result = told(al.Relative(0.5), X, 1 + X[:, 0], surrogate="interpolant")
    flat = al.Polynomial(degree=1).fit(X, np.full(11, 9.0), domain=result.domain)
    terms = np.array([5.0]), None, np.array([[0.5], [0.0]])
    guard = al.Guarded().hold(flat, (ONE,), result.corridor, *terms)
    assert 1.4 < np.diff(guard.predict(X)).max() * 10 <= guard.lipschitz_


@pytest.mark.parametrize("level, rise", [(0, 0), (2, 0), (1e15, 1)])
def test_a_spec_ends_when_the_runs_have_no_spread_to_go_by(level, rise):
    goal, slope = al.Spec(high=level + 2 * rise), al.Lipschitz(rise + 0.05)
    result = run(goal, lambda x: level + rise * x[0], LINE, slope, max_calls=100)
    assert result.stop == "undecided"


def test_a_wide_within_adds_nothing_to_a_margin():
    result = told(1, [[0.5]], [0.0], surrogate="interpolant")
    for high in 0.4, 0.6:
        assert result.query(al.Spec(high=high, within=1)).margin <= high - 0.5


@pytest.mark.parametrize("limits", [(-9, np.inf), (-np.inf, 9)])
@pytest.mark.parametrize(
    "goal", [al.Spec(low=-1.1, high=1.1), al.Maximum(0.1), al.SafeSet(high=0, within=0.3)], ids=repr
)
def test_a_goal_is_reached_under_a_slope_with_one_limit(goal, limits):
    result = run(
        goal, lambda x: np.sin(9 * x[0]), LINE, al.Slopes([limits]), surrogate="interpolant"
    )
    assert result.stop == "target" and result.calls < 200


class Level(Corridor):
    """f is from 1 to 1.1, which only a level band reveals."""

    def at(self, u):
        return 0 * u, 0 * u + 9

    def band(self, boxes, slope=None):
        low, high = self.at(boxes.low) if slope is None else (0 * boxes.low + y for y in (1, 1.1))
        return Band(low, high, 0 * low[..., None])

    def check(self):
        pass


def test_points_are_judged_by_the_level_bands_that_a_search_used():
    result = told(1, [[0.5]], [1.0], surrogate="interpolant")
    corridor = result.corridor = Level(result.samples, result.study.compute)
    assert result.query(al.SafeSet(high=2, within=0.1)).safe([[0.3]]).all()
    guard = al.Interpolant().hold(None, (), corridor, np.array([5.0]), None, np.array([[0.1], [0]]))
    assert guard.predict([[0.3]]) == pytest.approx(1.05)


class Tent(Enclosed):
    """Its slope is 1 − |u − peak|, which it encloses with nothing to spare."""

    forward = None

    def gradient(self, boxes):
        most = 1 - (self.peak.clamp(boxes.low, boxes.high) - self.peak).abs()
        least = 1 - (boxes.centre - self.peak).abs() - boxes.half
        return (most + least)[:, None] / 2, (most - least)[:, None] / 2

    def ceiling(self, lengths, box):
        return 9 / lengths


@pytest.mark.parametrize("peak", [0.1234, 0.3137, 0.777])
def test_the_search_for_a_models_constant_misses_no_peak(peak):
    cube = Boxes.cube(1)
    assert 1 <= Tent(peak=[peak]).lipschitz(cube.high[0], cube) <= 1.02


def test_a_models_distance_from_the_interpolant_is_bounded_and_not_only_searched():
    X = np.linspace(0, 1, 15)[:, None]
    result = told(
        1, X, np.exp(-30 * (X[:, 0] - 0.43) ** 2), al.Lipschitz(9), surrogate="interpolant"
    )
    samples, compute = result.samples, result.study.compute
    line = al.Polynomial(degree=1).fit(X, result.y).on(result.domain, compute)
    estimate = Estimate.of(chart(samples), samples, (), compute)
    u = np.linspace(0, 1, 20_001)[:, None]
    gap = abs(compute.map(line, u, 1) - compute.map(estimate.blend, u, 1)).max()
    assert gap <= estimate.proven(line, samples, np.array([0.1])).gaps[0] <= gap + 0.11


def test_a_face_is_used_only_if_every_output_asked_about_is_monotone():
    slopes = al.Slopes([([0, -1, -1], [1, 0, 1])])  # rising, falling and free
    result = told(1, [[0.75]], [[0, 0, 0]], slopes, surrogate="interpolant")
    for output, reach in (None, 0.75), (0, 0.25), (1, 0.75), (2, 0.75):
        assert reach <= result.query(al.Maximum(0.1, output=output)).high < reach + 0.02
    assert -0.77 < result.query(al.Minimum(0.1, output=0)).low <= -0.75
    assert 0.23 < result.query(al.Spec(high=[1, 1, np.inf])).margin <= 0.25
    assert 0.03 < result.query(al.Spec(low=[-0.8, -np.inf, -np.inf], high=1)).margin <= 0.05


def test_a_safe_set_is_settled_and_measured_as_the_cones_say():
    result = told(1, [[0.5]], [[0, 0]], surrogate="interpolant")  # so that |f| ≤ |x − 0.5|
    for within, settled in (0.69, False), (0.71, True):
        labels = result.query(al.SafeSet(high=[0.2, 9], within=within))
        assert labels.settled == settled and 0.399 < labels.share[0] <= 0.4 and labels.share[1] == 1
    assert labels.safe([[0.29], [0.31], [2]]).tolist() == [False, True, False]
    assert 0.6 <= result.query(al.SafeSet(low=[0.2, -9], within=0.1)).share[1] < 0.601


@pytest.mark.parametrize("goal", [0.3, al.Relative(0.2), al.Relative(0.01, floor=0.3)], ids=repr)
def test_a_relative_answer_counts_how_far_a_guard_lets_a_poor_model_stray(goal):
    X = np.linspace(0, 1, 21)[:, None]
    y = 1 + np.minimum(X[:, 0], 0.2) * 4 + (X[:, 0] > 0.8) * (0.8 - X[:, 0]) * 4
    result = told(goal, X, y, al.Lipschitz(5), surrogate=al.Guarded(al.Polynomial(degree=1)))
    X = np.linspace(0, 1, 401)[:, None]
    f = np.array(result.interval(X))
    for rtol, floor in (0.5, 0), (0.05, 0), (0.5, 0.6):
        errors = abs(f - result.predict(X)) / np.maximum(f, floor / rtol)
        assert errors.max() <= result.query(al.Relative(rtol, floor=floor)).bound


def test_replay_finds_the_rows_that_answer():
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (3000, 2))
    for goal, stop in (al.Maximum(0.3), "target"), (al.Spec(high=0.9), "violated"):
        found = al.replay(X, sine(X.T), SQUARE, ONE, target=goal, rng=0)
        assert found.stop == stop and found.calls < 200 and repr(found.answer) in repr(found)
    short = al.replay(X[:99], sine(X[:99].T), SQUARE, ONE, target=al.Maximum(0.01), rng=0)
    assert short.stop == "budget" and len(short.next_points) and not short.answer.settled


@pytest.mark.parametrize(
    "simulator", [sine, lambda x: 0.1 * x[0] ** 2 * 0], ids=["crossing", "zero"]
)
def test_a_relative_error_at_zero_stops_promptly(simulator):
    result = run(al.Relative(0.01), simulator)
    assert result.stop == "surrogate" and "floor=" in result.remedy and result.calls < 25


def test_a_relative_guard_is_exported():
    import torch

    result = run(al.Relative(0.05), lambda x: np.exp(4 * x[0]), LINE, al.Lipschitz(220))
    X = np.linspace(0, 1, 999)[:, None]
    assert abs(result.to_torch()(torch.tensor(X)).numpy() / np.exp(4 * X[:, 0]) - 1).max() <= 0.05


@pytest.mark.parametrize(
    "make, options, words",
    [
        (lambda: al.Maximum(0.01), {"noise": 0.006}, "noise"),
        (lambda: al.SafeSet(high=1, within=0.01), {"noise": 0.006}, "noise"),
        (lambda: al.Spec(high=1, within=0.01), {"noise": 0.006}, "noise"),
        (lambda: al.Maximum(0), {}, "above 0"),
        (lambda: al.Maximum(0.1, output=0.5), {}, "index"),
        (lambda: al.Spec(), {}, "needs a limit"),
        (lambda: al.Spec(low=2, high=1), {}, "low <= high"),
        (lambda: al.Spec(low=[0, 0], high=[1, 1, 1]), {}, "low <= high"),
        (lambda: al.Relative(5), {}, "share"),
        (lambda: al.Maximum(0.1), {"method": "grid"}, "refine"),
    ],
)
def test_a_goal_that_cannot_be_met_is_refused_before_any_call(make, options, words):
    with pytest.raises(al.InputError, match=words):
        al.Loop(None, SQUARE, ONE, target=make(), **options)
