"""`certify` on inputs that are awkward, wrong, or refute the assumption."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import adaptive_lip as al

from .reference import Waves, lipschitz_corridor, search, worst_case

LINE, SQUARE = [(0, 1)], [(0, 1)] * 2
ZERO = al.Wrapped(lambda X: np.zeros(len(X)), 0)


def bound(X, y, box, assume, model=ZERO, **options):
    return al.certify(model, X, y, box, assume, **options).bound


def test_a_shift_changes_nothing():
    X = np.random.default_rng(0).random((30, 2))
    plain = bound(X, np.zeros(30), SQUARE, al.Lipschitz(1))
    shifted = bound(X + 1e7, np.zeros(30), [(1e7, 1e7 + 1)] * 2, al.Lipschitz(1))
    assert shifted == pytest.approx(plain, rel=1e-7)


@pytest.mark.parametrize(
    "X, radius",
    [
        ([[0.5, 0.5]], 0.5**0.5),
        ([[x, 0.5] for x in (0.125, 0.375, 0.625, 0.875)], np.hypot(0.125, 0.5)),
        (np.indices((3, 3, 3)).reshape(3, -1).T / 2, 3**0.5 / 4),
    ],
)
def test_degenerate_samples(X, radius):
    found = bound(X, np.zeros(len(X)), LINE * len(X[0]), al.Lipschitz(1))
    assert radius <= found <= 1.011 * radius


def test_no_samples():
    with pytest.raises(al.InputError, match="no sample"):
        bound(np.empty((0, 2)), [], SQUARE, al.Lipschitz(1))


def test_refutation_names_the_pair_and_the_constant():
    X = np.array([5.0, 0.1, 0.2, 0.6])
    with pytest.raises(al.AssumptionError, match="at least 50 ") as caught:
        bound(X, 50 * X, LINE, al.Lipschitz(1))
    error = caught.value
    assert error.needed == pytest.approx(50)
    assert len(set(error.rows) & {1, 2, 3}) == 2
    np.testing.assert_array_equal(error.X[:, 0], X)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_the_needed_constant_is_the_steepest_of_all_pairs(norm):
    rng = np.random.default_rng(1)
    X = rng.random((400, 3))
    y, (i, j) = Waves(3, rng)(X), np.triu_indices(400, 1)
    steepest = (abs(y[i] - y[j]) / np.linalg.norm(X[i] - X[j], norm, axis=1)).max()
    with pytest.raises(al.AssumptionError) as caught:
        bound(X, y, LINE * 3, al.Lipschitz(0.999 * steepest, norm=norm))
    assert caught.value.needed == pytest.approx(steepest)
    assert bound(X, y, LINE * 3, al.Lipschitz(steepest, norm=norm)) < np.inf


def test_repeats():
    with pytest.raises(al.AssumptionError, match="noise must be at least 0.5"):
        bound([0.5, 0.5], [1, 2], LINE, al.Lipschitz(1))
    assert bound([0.5, 0.5], [1, 2], LINE, al.Lipschitz(1), noise=0.5) == pytest.approx(
        2, rel=0.011
    )
    assert bound([0.5, 0.5], [1, 1], LINE, al.Lipschitz(1)) == pytest.approx(1.5, rel=0.011)


@pytest.mark.parametrize(
    "assume, message",
    [
        (al.Slopes([(0, np.inf)]), "must include -1"),
        (al.Slopes([(-0.5, 3)]), "must include -1"),
        ([al.Lipschitz(2), al.Range(0, 0.5)], r"need Range\(\[0\], \[1\]\)"),
        (al.Lipschitz(lambda low, high: 0.5 + 0 * low[:, 0]), "at least 1 between them"),
    ],
)
def test_other_refutations(assume, message):
    with pytest.raises(al.AssumptionError, match=message):
        bound([0, 1], [1, 0], LINE, assume)


def test_assumptions_can_be_refuted_only_together():
    with pytest.raises(al.AssumptionError, match="taken together"):
        bound([0.0], [0.0], LINE, [al.Slopes([(2, 3)]), al.Range(-1, 1)])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: al.Lipschitz([1, 2]), "Slopes.*per_output="),
        (lambda: al.Lipschitz(-1), "at least 0"),
        (lambda: al.Lipschitz(np.nan), "finite"),
        (lambda: al.Lipschitz(1, norm=3), "1, 2 or inf"),
        (lambda: al.Lipschitz(1, scale=[1, 0]), "above 0"),
        (lambda: al.Slopes([(1, 0)]), "low <= high"),
        (lambda: al.Slopes([1, 2]), "low <= high"),
        (lambda: bound([0], [0], {"T": (0, 1)}, al.Slopes({"t": (0, 1)})), "not an input"),
        (lambda: bound([0], [0], LINE, al.Slopes([(0, 1)] * 2)), "2 entries"),
        (lambda: bound([0], [0], LINE, 1.0), "Lipschitz"),
        (lambda: bound([0], [np.nan], LINE, al.Lipschitz(1)), "row 0"),
        (lambda: bound([0], [[0, 1]], LINE, al.Lipschitz(1)), "1 outputs"),
        (lambda: bound([0], [0], LINE, al.Lipschitz(1), method="refnie"), "mean 'refine'"),
        (lambda: bound([0], [0], LINE, al.Lipschitz(1), model=len), "Wrapped"),
        (lambda: bound([0], [0], LINE, al.Lipschitz(1), model=al.Sandwich()), "not fitted"),
        (lambda: bound([0], [0], LINE, al.Lipschitz(al.Regions([([(0, 0.5)], 1)]))), "elsewhere"),
        (lambda: al.Interpolant().fit([[0], [1]], [0, 1]), "needs assume"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(al.InputError, match=message):
        make()


def test_each_output_gets_its_own_bound():
    X = np.linspace(0, 1, 6)[:, None]
    line = al.Wrapped(lambda X: X * [1, 1000], [1, 1000])
    assume = al.Lipschitz(per_output=[2, 2000])
    bounds = al.certify(line, X, X * [1, 1000], LINE, assume).bounds
    np.testing.assert_allclose(bounds, [0.15, 150], rtol=0.011)
    assert (bounds >= [0.15, 150]).all()


def test_a_raw_unit_model_on_a_log_axis():
    X, model = np.geomspace(1, 100, 9)[:, None], al.Wrapped(lambda X: X[:, 0] / 50, 1 / 50)
    y = np.log10(X[:, 0])
    error = worst_case(lipschitz_corridor(np.log10(X), y, 1.5), lambda t: model.predict(10**t))
    found = search(error, [(0, 2)], np.random.default_rng(0))
    assert found <= bound(X, y, [al.Log(1, 100)], al.Lipschitz(1.5), model) <= 1.02 * found


def test_an_estimated_constant_never_certifies():
    assume = [al.Lipschitz(1, estimated=True), al.Range(-1, 1)]
    certificate = al.certify(ZERO, [0.5], [0], LINE, assume)
    assert certificate.kind == "estimated"
    assert "ertified" not in repr(certificate)


def test_the_guard_certifies_a_forest_and_leaves_a_good_model_alone():
    rng = np.random.default_rng(3)
    f, X, fresh = Waves(2, rng), rng.random((150, 2)), rng.random((2000, 2))
    assume = al.Lipschitz(f.lipschitz())
    corridor = lipschitz_corridor(X, f(X), f.lipschitz())
    forest = al.Guarded(RandomForestRegressor(5, random_state=0))
    forest.fit(X, f(X), domain=SQUARE, assume=assume)
    centre = al.Interpolant().fit(X, f(X), domain=SQUARE, assume=assume)
    epsilon = bound(X, f(X), SQUARE, assume, forest)
    assert epsilon == bound(X, f(X), SQUARE, assume, centre)
    assert worst_case(corridor, forest.predict)(fresh).max() <= epsilon
    fine = worst_case(corridor, forest.surrogate_.predict)(fresh) < 0.999 * epsilon
    np.testing.assert_array_equal(
        forest.predict(fresh[fine]), forest.surrogate_.predict(fresh[fine])
    )
    np.testing.assert_allclose(centre.predict(fresh), np.mean(corridor(fresh), 0), atol=1e-12)
    assert forest.lipschitz_ == np.inf
    assert centre.lipschitz_ == pytest.approx(f.lipschitz())


@pytest.mark.parametrize("model", [al.Interpolant(), al.Guarded("gp")])
def test_a_guard_is_sound_against_samples_that_it_never_saw(model):
    rng = np.random.default_rng(4)
    f, X, other = Waves(2, rng), rng.random((40, 2)), rng.random((25, 2))
    model.fit(X, f(X), domain=SQUARE, assume=al.Lipschitz(f.lipschitz()))
    K = 3 * f.lipschitz()
    found = search(worst_case(lipschitz_corridor(other, f(other), K), model.predict), SQUARE, rng)
    assert found <= bound(other, f(other), SQUARE, al.Lipschitz(K), model) <= 1.02 * found


def test_a_trained_regressor_is_searched_as_it_is_or_guarded_as_its_error_says():
    X, grid = np.linspace(0, 1, 20)[:, None], np.linspace(0, 1, 999)[:, None]
    model = make_pipeline(StandardScaler(), Ridge()).fit(X, y := np.sin(X[:, 0]))
    worst = abs(model.predict(grid) - np.sin(grid[:, 0])).max()
    found = al.certify(model, X, y, [(0, 1)])
    assert found.kind == "estimated" and worst <= found.bound <= 1.5 * worst
    with pytest.raises(al.InputError, match=r"This Pipeline .*Guarded\(Wrapped"):
        al.certify(model, X, y, [(0, 1)], assume := al.Lipschitz(1))
    guard = al.Guarded(al.Wrapped(model.predict, np.inf)).fit(X, y, domain=[(0, 1)], assume=assume)
    assert al.certify(guard, X, y, [(0, 1)], assume).bound < 1 / 38


def test_a_bound_that_cannot_close_ends_early_and_holds():
    X, square, assume = np.random.default_rng(0).random((30, 2)), [(0, 1)] * 2, al.Lipschitz(2)
    exact = al.certify(
        al.Wrapped(lambda X: X.sum(1), 2), X, X.sum(1), square, al.Slopes([(1, 1)] * 2)
    )
    assert len(exact.cells) <= 200_000 and 0 < exact.bound < 0.01
    regional = al.Lipschitz(al.Regions([([(0, 0.5), (0, 1)], 2)], elsewhere=4))
    guard = al.Interpolant().fit(X, X.sum(1), domain=square, assume=regional)
    found = al.certify(guard, X, X.sum(1), square, assume)
    assert len(found.cells) <= 50_000 and found.attained <= found.bound < 2
