"""The goals under stated assumptions, held against the envelopes U and L of slow references."""

import pickle

import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger

from .reference import Waves, lipschitz_corridor, search, slopes_corridor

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


def test_verify_refuses_an_answer_that_was_changed(tmp_path):
    result = run(al.Maximum(0.2), store=(store := tmp_path / "runs.db"))
    ledger = Ledger(result.domain, store)
    saved = ledger.get("result")
    saved["answer"]["facts"]["high"] = (result.answer.low + result.answer.high) / 2
    ledger.put("result", saved)
    assert "does not follow" in al.verify(store).problem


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
