import pickle

import numpy as np
import pytest

import adaptive_lip as al
from benchmarks.problems import PROBLEMS, holder, holder_lipschitz, sine

from .reference import Waves, search

SQUARE, SINE = [(0, 1)] * 2, PROBLEMS["sine"].domain


def bump(x):
    return np.sin(2 * x[0]) * np.cos(x[1]) / 2


def run(simulator=bump, domain=SQUARE, assume=None, target=0.05, **options):
    return al.Loop(
        simulator, domain, assume or al.Lipschitz(1), target=target, rng=0, **options
    ).run()


def never(x):
    pytest.fail("The simulator was called.")


def assert_holds(result, f, box=SQUARE):
    seen = search(
        lambda X: abs(f(X.T) - result.predict(X)), box, np.random.default_rng(0), steps=20
    )
    assert seen <= result.certificate.bound


@pytest.mark.parametrize("surrogate", ["auto", "gp", "sandwich", "polynomial", "interpolant"])
def test_the_target_is_reached(surrogate):
    result = run(surrogate=surrogate)
    assert result.stop == "target"
    assert result.certificate.bound <= 0.05
    assert (
        result.calls
        == len(result.X)
        == len(np.unique(result.X, axis=0))
        == result.history[-1].calls
    )
    assert_holds(result, bump)
    fresh = np.random.default_rng(1).random((500, 2))
    low, high = result.interval(fresh)
    assert ((low <= bump(fresh.T)) & (bump(fresh.T) <= high)).all()
    assert "Certified" in repr(result)
    assert ("without the guard" in repr(result)) == (surrogate == "auto")


@pytest.mark.parametrize(
    "name, assume, target, surrogate, most",
    [
        ("sine", al.Lipschitz(1), 0.05, "auto", 3000),
        ("water", al.Slopes(PROBLEMS["water"].slopes), 0.1, "auto", 1340),
        ("water", al.Slopes(PROBLEMS["water"].slopes), 0.1, "gp", 3300),
    ],
)
def test_calls_and_their_forecast(name, assume, target, surrogate, most):
    problem = PROBLEMS[name]
    loop = al.Loop(None, problem.domain, assume, target=target, surrogate=surrogate, rng=0)
    forecasts = []
    while len(X := loop.ask(20)):
        loop.tell(X, [problem.simulator(x) for x in X])
        if not forecasts and loop.forecast().done > most / 15:
            forecasts.append(loop.forecast().calls)
    result = loop.result()
    assert result.stop == "target"
    assert result.calls <= most
    assert result.calls / 2 <= forecasts[0] <= 2 * result.calls


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_never_many_more_calls_than_a_grid(d, norm):
    f, side = Waves(d, np.random.default_rng(d)), {1: 40, 2: 14, 3: 7}[d]
    K = f.lipschitz(norm)
    target = 1.01 * K * np.linalg.norm(np.full(d, 0.5 / side), norm)
    result = run(f, [(0, 1)] * d, al.Lipschitz(K, norm=norm), target)
    assert result.stop == "target"
    assert result.calls <= 1.1 * side**d


@pytest.mark.parametrize("weights, most", [([0.3, 0.001], 1.1 * 15**2), ([0, 0], 1.1 * 16**2)])
def test_round_numbers_in_the_max_norm(weights, most):
    """Fifteen cubes span each side with nothing to spare, which only a monotone f can use."""
    result = run(lambda x: x @ weights, assume=al.Lipschitz(1, norm=np.inf), target=0.1 / 3)
    assert result.stop == "target"
    assert result.calls - result.certificate.checks <= most


def test_regional_constants_save_calls():
    result = run(holder, [(-10, 10)] * 2, al.Lipschitz(holder_lipschitz), 4)
    assert result.stop == "target"
    assert (
        result.calls
        < al.Loop(None, result.domain, al.Lipschitz(34.9), target=4).forecast().calls / 10
    )
    assert_holds(result, holder, [(-10, 10)] * 2)


@pytest.mark.parametrize("d", [1, 2])
def test_monotonicity_alone_certifies(d):
    def rising(x):
        return np.tanh(8 * (np.mean(x, axis=0) - 0.4))

    result = run(rising, [(0, 1)] * d, al.Slopes([(0, np.inf)] * d), 0.15)
    assert (result.stop, result.certificate.kind) == ("target", "certified")
    assert_holds(result, rising, [(0, 1)] * d)


def test_the_same_seed_gives_the_same_run():
    np.testing.assert_array_equal(run().X, run(progress=True).X)


@pytest.mark.parametrize("slopes", [False, True])
def test_units_change_nothing(slopes):
    def scaled(sides):
        limits = al.Slopes([(-1 / side, 1 / side) for side in sides])
        assume = limits if slopes else al.Lipschitz(1, scale=sides)
        return run(lambda x: bump(x / sides), [(0, side) for side in sides], assume)

    plain, stretched = scaled(np.ones(2)), scaled(np.array([1e-8, 1e8]))
    assert stretched.calls == plain.calls
    assert stretched.certificate.bound == pytest.approx(plain.certificate.bound, rel=1e-6)


def test_log_and_fixed_inputs():
    domain = {"a": al.Log(1e-3, 1e3), "b": (2, 2)}
    result = run(lambda x: np.sin(np.log10(x[0])) + x[1], domain, al.Slopes({"a": (-1, 1)}))
    assert (result.X[:, 1] == 2).all()
    assert result.calls <= 61
    a = np.geomspace(1e-3, 1e3, 999)
    assert abs(result.predict({"a": a, "b": 2}) - np.sin(np.log10(a)) - 2).max() <= 0.05


@pytest.mark.parametrize("surrogate", ["auto", "gp"])
def test_targets_for_each_output(surrogate):
    assume = al.Lipschitz(per_output=[2, 2000])
    result = run(
        lambda x: x[0] * np.array([1, 1000]), [(0, 1)], assume, [0.1, 10], surrogate=surrogate
    )
    assert result.stop == "target"
    assert (result.certificate.bounds <= [0.011, 10]).all()
    assert result.predict([[0.2], [0.4], [0.9]]).shape == (3, 2)


def test_noise():
    rng = np.random.default_rng(0)
    result = run(lambda x: bump(x) + rng.uniform(-0.02, 0.02), noise=0.02, target=0.07)
    assert result.stop == "target"
    assert_holds(result, bump)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"noise": 0.05}, "above the noise"),
        ({"target": 0}, "above the noise"),
        ({"target": 1e-5}, r"over 1,000,000 calls. About 3,8"),
        ({"target": [1, 2], "assume": al.Lipschitz(per_output=[1, 2, 3])}, "shape"),
        ({"surrogate": "sandwhich"}, "mean 'sandwich'"),
        ({"surrogate": al.Guarded("nothing")}, "Unknown surrogate"),
        ({"max_calls": -1}, "max_calls"),
        ({"device": "tpu"}, "device"),
        ({"max_cals": 5}, "max_cals"),
    ],
)
def test_refusals_cost_no_call(options, message):
    with pytest.raises(al.InputError, match=message):
        run(never, **options)


def test_a_wrong_assumption_is_caught_early_with_every_run():
    seen = []
    with pytest.raises(al.AssumptionError) as caught:
        run(lambda x: seen.append(x) or 50 * x[0], target=0.002)
    np.testing.assert_array_equal(caught.value.X, seen)
    assert len(seen) < 10
    assert len(pickle.loads(pickle.dumps(caught.value)).y) == len(seen)


def test_a_spent_budget_leaves_an_even_design():
    result = run(sine, SINE, max_calls=400)
    assert (result.stop, result.calls) == ("budget", 400)
    assert result.certificate.bound < np.pi * 2**0.5 / 20  # that of the grid of 400
    assert_holds(result, sine, SINE)


@pytest.mark.parametrize(
    "surrogate", [al.Sandwich(lipschitz=0.2, steps=300), al.Wrapped(lambda X: X[:, 0], 1)]
)
def test_a_model_that_cannot_fit_is_not_paid_for(surrogate):
    result = run(surrogate=surrogate, target=0.01)
    assert result.stop == "surrogate"
    assert result.calls < 300
    assert "Guarded" in result.remedy
    assert_holds(result, bump)


@pytest.mark.parametrize("rate", [0.03, 0.2])
def test_stray_failures_are_sampled_around(rate):
    rng = np.random.default_rng(0)
    result = run(lambda x: np.nan if rng.random() < rate else bump(x))
    assert result.failures
    assert result.stop == "target"


def test_predictions_outside_the_domain_must_be_asked_for():
    result = run(target=0.2)
    for call in (result.predict, result.interval):
        with pytest.raises(al.InputError, match="extrapolate=True"):
            call([[0.5, 1.1]])
    assert np.isfinite(result.predict([[0.5, 1.1]], extrapolate=True)).all()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(result)).predict(result.X), result.predict(result.X)
    )


def test_restating_recertifies_with_no_call(tmp_path):
    first = run(store=tmp_path / "s.db", assume=al.Lipschitz(2), target=0.1)
    again = run(store=tmp_path / "s.db", assume=[al.Lipschitz(1), al.Range(-1, 1)], target=0.06)
    assert (again.stop, again.calls) == ("target", first.calls)
    assert al.load(tmp_path / "s.db").certificate.bound == again.certificate.bound


def test_a_regional_function_is_stored_as_its_table(tmp_path):
    result = run(
        holder, [(-10, 10)] * 2, al.Lipschitz(holder_lipschitz), 8, store=tmp_path / "s.db"
    )
    loaded, fresh = al.load(tmp_path / "s.db"), np.random.default_rng(0).uniform(-10, 10, (99, 2))
    np.testing.assert_array_equal(loaded.predict(fresh), result.predict(fresh))
    np.testing.assert_array_equal(loaded.interval(fresh), result.interval(fresh))


def test_a_users_own_model_is_handed_back(tmp_path):
    own = al.Wrapped(lambda X: bump(X.T), 1)
    result = run(store=tmp_path / "s.db", surrogate=own, target=0.2)
    bare = al.load(tmp_path / "s.db")
    assert (bare.calls, bare.certificate.bound) == (result.calls, result.certificate.bound)
    with pytest.raises(al.InputError, match="surrogate=model"):
        bare.predict(result.X)
    with pytest.raises(al.InputError, match="not the model"):
        al.load(tmp_path / "s.db", surrogate=al.Wrapped(lambda X: X[:, 0], 1)).predict(result.X)
    assert al.load(tmp_path / "s.db", surrogate=own).predict(result.X) == pytest.approx(result.y)


def test_the_forecast_names_the_costly_input():
    assume = al.Slopes({"slow": (0, 1), "fast": (-9, 9)})
    forecast = al.Loop(never, {"slow": (0, 1), "fast": (0, 1)}, assume, target=0.01).forecast()
    assert forecast.driver == "fast"
    assert forecast.alternatives["with twice the target"] == pytest.approx(
        forecast.calls / 4, rel=0.1
    )


@pytest.mark.parametrize("d", [1, 2])
def test_a_jump_ends_a_monotone_run(d):
    rising = al.Slopes([(0, np.inf)] * d)
    result = run(lambda x: x.sum() + (x.sum() > 0.77), [(0, 1)] * d, rising, 0.2)
    assert result.stop == "surrogate"
    assert result.calls < 10_000
    assert result.certificate.bound >= 0.5
