"""Goals with no assumption, against the simulator itself on dense points."""

import numpy as np
import pytest
import torch

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.campaign.ledger import Ledger
from adaptive_lip.goals.base import Goal
from benchmarks.problems import PROBLEMS

SQUARE = [(0, 1)] * 2
DENSE = np.clip(np.random.default_rng(5).uniform(-0.05, 1.05, (20_000, 2)), 0, 1)


def wave(x):
    """Its maximum is 1, inside the square, and its minimum is 0."""
    return np.sin(3 * x[0]) * np.cos(2 * x[1] - 0.7)


def decades(x):
    return np.exp(9 * x[0] - 4 * x[1] ** 2) * (1.5 + np.sin(3 * x[0] * x[1]))


def run(f, goal, domain=SQUARE, assume=None, **options):
    return al.Loop(f, domain, assume, target=goal, **{"rng": 0, "max_calls": 900} | options).run()


def encloses(result, f):
    (low, high), y = result.interval(DENSE), f(DENSE.T)
    return bool(((low <= y) & (y <= high)).all())


@pytest.fixture(scope="module")
def peak(tmp_path_factory):
    store = tmp_path_factory.mktemp("goals") / "peak.db"
    return run(wave, al.Maximum(1e-3), store=store), store


def test_a_maximum_is_found_and_says_what_was_checked(peak):
    result, answer = peak[0], peak[0].answer
    assert result.stop == "target" and answer.kind == "estimated" and answer.settled
    assert answer.low <= 1 <= answer.high <= answer.low + 1e-3 and wave(answer.x) == answer.low
    assert result.certificate.audit.passed and "agreed with it" in " ".join(
        result.certificate.notes
    )
    assert encloses(result, wave)
    assert abs(result.predict(DENSE) - wave(DENSE.T)).max() <= result.certificate.bound


def test_a_loaded_result_answers_no_more_than_was_probed(peak):
    loaded = al.load(peak[1])
    assert str(loaded.query(al.Maximum(1e-3))) == str(peak[0].answer)
    assert loaded.query(al.Spec(high=1.01)).verdict == "holds"
    for goal in al.Maximum(5e-4), al.Minimum(1e-3), 1e-3, al.SafeSet(high=0.5, within=1e-3):
        assert not loaded.query(goal).settled
    lowest = loaded.query(al.Minimum(1e-3))
    assert lowest.low <= 0 <= lowest.high


def test_verify_refuses_an_answer_that_was_narrowed(tmp_path):
    run(wave, al.Maximum(0.01), store=(store := tmp_path / "s.db"))
    assert al.verify(store)
    ledger = Ledger(al.Domain(SQUARE), store)
    saved = ledger.get("result")
    saved["answer"]["facts"]["high"] -= 0.005
    ledger.put("result", saved)
    assert "does not follow" in al.verify(store).problem


def test_an_absolute_estimate_answers_goals_to_its_target():
    result = run(wave, 0.01)
    top = result.query(al.Maximum(0.03))
    assert top.settled and top.low <= 1 and top.high == pytest.approx(1.01, abs=2e-3)
    assert not result.query(al.Maximum(0.009)).settled
    assert result.query(al.Spec(high=1.005)).verdict == "undecided"
    assert result.query(al.SafeSet(high=0.5, within=0.021)).settled
    assert not result.query(al.SafeSet(high=0.5, within=0.019)).settled


@pytest.mark.parametrize("seed", range(3))
def test_the_higher_of_rival_peaks_is_found(seed):
    centres = np.random.default_rng(seed).random((3, 3))

    def hills(x):
        return np.exp(-((x - centres) ** 2).sum(1) / [0.1, 0.1, 0.03]) @ [0.8, 0.7, 1.0]

    result = run(lambda x: -hills(x), al.Minimum(1e-3), [(0, 1)] * 3, rng=seed)
    near = centres[:, None] + np.random.default_rng(0).normal(0, 0.04, (3, 1500, 3))
    assert result.stop == "target"
    assert result.answer.low <= -max(map(hills, near.reshape(-1, 3).clip(0, 1)))


def test_the_worst_peak_of_a_curve_takes_few_calls():
    problem = PROBLEMS["lowpass"]
    worst = run(problem.simulator, al.Maximum(0.01), problem.domain)
    assert worst.answer.low <= 12.144 <= worst.answer.high and worst.calls <= 200
    broken = run(problem.simulator, al.Spec(high=12.1), problem.domain)
    assert broken.stop == "violated" and broken.y.max() > 12.1 and broken.calls <= 80


def test_a_safe_set_in_twenty_inputs():
    f, X = PROBLEMS["sparse20"].simulator, np.random.default_rng(1).random((20_000, 20))
    answer = run(f, al.SafeSet(high=1, within=0.05), [(0, 1)] * 20).answer
    safe, y = answer.safe(X), f(X.T)
    assert answer.settled and y[safe].max() <= 1 and y[~safe].min() >= 0.95
    assert answer.share[0] <= (y <= 1).mean() <= answer.share[1] < answer.share[0] + 0.1


@pytest.mark.parametrize(
    "high, stop", [(1.05, "target"), (1.0001, "undecided"), (0.999, "violated")]
)
def test_a_spec(high, stop):
    result = run(wave, al.Spec(high=high))
    assert result.stop == stop
    assert stop != "target" or 0 < result.answer.margin <= high - 1


def test_a_constant_on_its_limit_is_undecided():
    assert run(lambda x: 1.0, al.Spec(high=1), coverage=0).stop == "undecided"


def test_a_named_output_of_a_noisy_simulator():
    rng = np.random.default_rng(0)

    def noisy(x):
        return {"other": 50 * x[0], "wave": wave(x) + rng.uniform(-1e-3, 1e-3)}

    result = run(noisy, al.Maximum(0.01, output="wave"), noise=1e-3)
    assert result.stop == "target" and result.answer.low <= 1 <= result.answer.high


def test_a_relative_error_is_fitted_as_a_logarithm_output_by_output(tmp_path):
    def f(x):
        return np.transpose([decades(x), -1 / decades(x), wave(x) - 0.5])

    goal, y = al.Relative(1e-3, floor=[0, 0, 1e-4]), f(DENSE.T)
    result = run(f, goal, store=tmp_path / "s.db")
    assert result.stop == "target" and result.calls < 250 and al.verify(tmp_path / "s.db")
    loaded = al.load(tmp_path / "s.db")
    blend, errors = loaded.surrogate.function_, abs(loaded.predict(DENSE) - y)
    assert blend.signs.tolist() == [1, -1, 0] and encloses(loaded, f)
    assert (errors <= np.maximum(1e-3 * abs(y), [0, 0, 1e-4])).all()
    assert (errors <= loaded.certificate.bounds).all()
    assert np.allclose(loaded.to_torch()(torch.tensor(DENSE)), loaded.predict(DENSE), 1e-7, 1e-8)

    rng = np.random.default_rng(0)
    half = torch.tensor(10 ** rng.uniform(-4, -0.5, (300, 2)))
    centre = half + torch.tensor(rng.random((300, 2))) * (1 - 2 * half)
    band = blend.band(Boxes(centre - half, centre + half))
    for step in torch.tensor(rng.uniform(-1.5, 1.5, (20, 300, 2)).clip(-1, 1)) * half:
        level = blend(centre + step) - (band.slope * step[:, None]).sum(-1)
        assert ((band.low <= level) & (level <= band.high)).all()
    assert ((band.high - band.low) / blend(centre).abs())[:, :2].median() < 1
    slopes = abs(np.diff(loaded.predict([[1, 0.2], [0.999, 0.2]]), axis=0)) / 0.001
    assert (slopes <= loaded.surrogate.lipschitz_).all()


def test_a_logarithm_is_given_up_if_a_run_has_the_other_sign():
    def dips(x):
        return decades(x) - 2 * np.exp(-((x[0] - 0.1) ** 2 + (x[1] - 0.6) ** 2) / 0.002)

    loop = al.Loop(None, SQUARE, target=al.Relative(0.02, floor=0.1), rng=0, max_calls=900)
    loop.tell(X := loop.ask(44), decades(X.T))
    assert loop.result().surrogate.function_.signs.tolist() == [1]
    loop.tell([[0.1, 0.6]], [dips([0.1, 0.6])])
    assert loop.result().predict([[0.1, 0.6]]) < 0


@pytest.mark.parametrize("surrogate", ["gp", al.Guarded()])
def test_a_relative_error_of_a_named_model(surrogate):
    result = run(lambda x: 2 + wave(x), al.Relative(0.01), surrogate=surrogate, coverage=0)
    error = abs(result.predict(DENSE) / (2 + wave(DENSE.T)) - 1).max()
    assert result.stop == "target" and error <= result.answer.bound <= 0.01


class CloseAboveAHalf(Goal):
    """f is known to 0.005 wherever it may be over 1/2. It gives no hints."""

    def tolerance(self, samples):
        return np.full(samples.y.shape[1], 0.005)

    def excess(self, f, samples):
        return torch.minimum((f.high - f.low) / 2 - 0.005, f.high - 0.5)


def test_a_goal_of_the_users_own():
    result = run(wave, CloseAboveAHalf())
    low, high = result.interval(DENSE)
    assert result.stop == "target" and encloses(result, wave)
    assert (high - low)[high > 0.5].max() <= 0.01


def test_a_stated_range_spares_the_runs_on_a_plateau():
    result = run(lambda x: min(1.3 * wave(x), 1), al.Maximum(1e-4), assume=al.Range(high=1))
    assert result.stop == "target" and result.calls < 130


def test_a_jump_matters_only_where_the_answer_hangs_on_it():
    assert run(lambda x: wave(x) - 0.3 * (x[0] > 0.85), al.Maximum(1e-3)).stop == "target"
    result = run(lambda x: x[0] * (x[0] < 0.6) + 0.1 * x[1], al.Maximum(1e-3))
    assert result.stop == "surrogate" and "jump" in result.remedy and not result.answer.settled


def test_noise_that_nobody_stated_is_named():
    rng = np.random.default_rng(0)
    result = run(lambda x: wave(x) + rng.uniform(-1e-3, 1e-3), al.Maximum(1e-4))
    assert result.stop == "surrogate" and "solver noise" in result.remedy


def test_a_relative_error_stops_at_a_zero_crossing():
    result = run(lambda x: x[0] - 0.3, al.Relative(0.01))
    assert result.stop == "surrogate" and "crosses zero" in result.remedy and result.calls < 20


def test_nothing_is_known_where_runs_only_fail():
    result = run(lambda x: np.nan if min(x) > 0.75 else wave(x), al.Spec(high=2))
    assert result.stop == "failures" and result.answer.verdict == "undecided"
    safe = result.query(al.SafeSet(high=2, within=0.1)).safe([[0.9, 0.9], [0.3, 0.3]])
    assert safe.tolist() == [False, True]


@pytest.mark.parametrize("calls", [1, 12, 30])
def test_an_answer_holds_whatever_the_budget(calls):
    answer = run(wave, al.Maximum(1e-3), max_calls=calls).answer
    assert not answer.settled and answer.low <= 1 <= answer.high


@pytest.mark.parametrize("goal", [al.Maximum(1e-3), al.Relative(1e-3)])
def test_full_batches_from_a_new_process_each_and_then_another_goal(goal, tmp_path):
    store, sizes = tmp_path / "s.db", []
    while len(X := (loop := al.Loop(None, SQUARE, target=goal, store=store, rng=0)).ask(12)):
        loop.tell(X[::-1], decades(X[::-1].T) ** 0.5)
        sizes.append(len(X))
        assert sum(sizes) < 400
    result = al.load(store)
    assert result.stop == "target" and result.certificate.audit.attempt == 1
    assert np.mean(sizes) > 9
    later = run(lambda x: decades(x) ** 0.5, al.Minimum(0.01), store=store)
    assert later.stop == "target" and np.array_equal(later.X[: result.calls], result.X)
    assert later.answer.low <= decades(DENSE.T).min() ** 0.5 <= later.answer.high


@pytest.mark.parametrize(
    ("seed", "d", "width", "shape", "goal"),
    [
        (6, 4, 0.02, lambda x, bump: 0.2 * x[1] + bump, al.Spec(high=1.1)),
        (0, 4, 0.02, lambda x, bump: [x[0], 0.2 * x[1] + bump], al.Spec(high=1.1)),
        (6, 3, 0.006, lambda x, bump: 0.3 - bump, al.Spec(low=-1, high=1)),
    ],
)
def test_a_spec_follows_a_flank_that_is_far_from_its_limit(seed, d, width, shape, goal):
    centre = np.random.default_rng(100 + seed).uniform(0.15, 0.85, d)

    def f(x):
        return shape(x, 2 * np.exp(-((x - centre) ** 2).sum() / width))

    assert run(f, goal, [(0, 1)] * d, rng=seed).stop == "violated"


def test_a_loop_refines_what_an_earlier_one_learnt(tmp_path):
    def f(x):
        return np.sin(3 * x[0]) * np.cos(2 * x[1])

    learnt, square = al.Loop(f, [(0, 1)] * 2, target=0.02, rng=0).run().learnt, [(0, 1)] * 2
    al.Loop(f, square, learnt, target=al.Maximum(0.001), store=tmp_path / "runs.db", rng=1).run()
    result = al.load(tmp_path / "runs.db")
    assert result.stop == "target" and result.answer.low <= 1 <= result.answer.high <= 1.001
