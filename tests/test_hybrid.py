import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip import hybrid as hybrid_module

SQUARE = {"a": (0, 1), "b": (0, 1)}


def hill(x):
    return np.sin(2 * x[..., 0]) * np.sin(2 * x[..., 1]) / 2


def coarse(assume=None, f=hill, target=0.2, **options):
    assume = al.Lipschitz(1) if assume is None else assume
    return al.Loop(f, SQUARE, assume, target=target, rng=0, **options).run()


def queries(n, seed=0):
    return np.random.default_rng(seed).random((n, 2))


class Counted:
    def __init__(self, f=hill):
        self.f, self.calls = f, 0

    def __call__(self, x):
        self.calls += 1
        y = self.f(x)
        x[:] = -1  # a simulator may spoil its argument
        return y


@pytest.mark.parametrize(
    ("assume", "target", "tolerance", "options"),
    [
        (al.Lipschitz(1), 0.2, 0.06, {}),
        (al.Lipschitz(1), 0.3, 0.06, {"surrogate": "polynomial", "noise": 0.01}),
        ([al.Slopes([(-1, 1)] * 2), al.Range(0, 0.5)], 0.2, 0.06, {"surrogate": "interpolant"}),
        (al.Curvature(2), 0.05, 0.01, {}),
        ([al.AxisCurvature([(-2, 0)] * 2), al.Lipschitz(1)], 0.1, 0.04, {}),
        ([], 0.02, 2e-5, {}),
    ],
)
def test_answers_are_within_the_tolerance_and_runs_grow_rarer(assume, target, tolerance, options):
    result, simulator, X = coarse(assume, target=target, **options), Counted(), queries(400)
    before = result.predict(X), result.interval(X), result.X.copy()
    hybrid, calls = result.hybrid(simulator, tolerance), [0]
    for part in np.split(X, 2):
        assert abs(hybrid(part) - hill(part)).max() <= tolerance
        calls.append(simulator.calls)
    assert calls[2] - calls[1] < 0.75 * calls[1]
    assert hybrid.calls == simulator.calls == len(hybrid.X) == len(X) - hybrid.answered
    assert hybrid.kind == result.certificate.kind
    np.testing.assert_array_equal(hybrid.y, [hill(x) for x in hybrid.X])
    np.testing.assert_equal((result.predict(X), result.interval(X), result.X), before)


def test_it_runs_exactly_where_the_exact_corridor_is_too_wide():
    result, X = coarse(), queries(300)
    hybrid = result.hybrid(hill, 0.04)
    answers = hybrid(X)
    known, values = result.X, result.y
    for x, answer in zip(X, answers, strict=True):
        reach = np.linalg.norm(known - x, axis=1)
        low, high = (values - reach).max(), (values + reach).min()
        if high - low > 0.08:
            known, values = np.vstack([known, x]), np.append(values, hill(x))
        else:
            assert max(high - answer, answer - low) <= 0.04
    np.testing.assert_array_equal(hybrid.X, known[len(result.X) :])


def test_a_tolerance_that_is_certified_needs_no_run():
    result, X = coarse(al.Curvature(2), target=0.05), queries(200)
    hybrid = result.hybrid(hill, result.certificate.bound)
    np.testing.assert_array_equal(hybrid(X), result.predict(X))
    assert (hybrid.calls, hybrid.answered) == (0, 200) and "200 answered" in repr(hybrid)


def test_shapes_and_repeats():
    def both(X):
        return np.stack([hill(X), X[:, 0]], -1)

    hybrid = coarse(f=both, vectorized=True).hybrid(both, [0, 1], vectorized=True)
    assert hybrid([0.3, 0.4]).shape == hybrid({"b": 0.4, "a": 0.3}).shape == (2,)
    assert hybrid([[0.3, 0.4]]).shape == (1, 2) and hybrid(np.empty((0, 2))).shape == (0, 2)
    np.testing.assert_array_equal(hybrid([[2, 2]] * 2), both(np.full((2, 2), 2.0)))  # outside
    assert (hybrid.calls, hybrid.answered) == (2, 3)
    assert isinstance(coarse().hybrid(hill, 0.1)([0.3, 0.4]), float)


def test_no_run_is_lost_to_a_later_error(tmp_path):
    def brittle(x):
        return 1 / 0 if x[0] > 0.9 else np.nan if x[0] < 0.1 else hill(x)

    result, X = coarse(), np.array([[0.31, 0.2], [0.05, 0.5], [0.52, 0.7], [0.95, 0.5]])
    hybrid = result.hybrid(brittle, 1e-6, store=tmp_path / "more.db")
    with pytest.raises(ZeroDivisionError):
        hybrid(X)
    assert (hybrid.calls, len(hybrid.X), len(hybrid.failures)) == (4, 2, 2)
    again = result.hybrid(brittle, 1e-6, store=tmp_path / "more.db")
    np.testing.assert_allclose(again(X[[0, 2]] + 1e-8), hybrid.y, atol=1e-6)
    assert again.calls == 0


def test_runs_can_join_the_campaign(tmp_path):
    result = coarse(store=(path := tmp_path / "runs.db"))
    hybrid = result.hybrid(hill, 0.02, store=path)
    hybrid(queries(30))
    assert al.load(path).calls == result.calls + hybrid.calls > result.calls


def test_a_refuted_assumption_ends_the_answers():
    result = coarse()
    hybrid = result.hybrid(lambda x: 5.0, 1e-3)
    for x in ([0.31, 0.2], result.X[0]):
        with pytest.raises(al.AssumptionError) as caught:
            hybrid(x)
    assert hybrid.y.tolist() == [5.0] and len(caught.value.X) == len(result.X) + 1
    assert len(result.X) in caught.value.rows


def test_the_work_for_a_run_grows_slowly(monkeypatch):
    sizes, build = [], hybrid_module.corridor_of

    def counted(assumptions, samples, compute):
        sizes.append(len(samples))
        return build(assumptions, samples, compute)

    monkeypatch.setattr(hybrid_module, "corridor_of", counted)
    hybrid = coarse().hybrid(hill, 1e-9)
    hybrid(queries(600))
    assert hybrid.calls == 600 and sum(sizes) < 600 * 50


def test_bad_arguments():
    result = coarse(noise=0.01)
    for simulator, tolerance in [(None, 0.1), (hill, -1), (hill, [0.1, 0.1]), (hill, 0.001)]:
        with pytest.raises(al.InputError):
            result.hybrid(simulator, tolerance)
