"""The parts of an estimate, each against a plain reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.stats import binom
from sklearn.gaussian_process.kernels import Matern

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.certificates.audit import part_of_risk, runs_needed
from adaptive_lip.estimation import exploration as placing
from adaptive_lip.estimation.atlas import Atlas
from adaptive_lip.estimation.blend import Blend
from adaptive_lip.estimation.flaws import LineSearch
from adaptive_lip.estimation.kernel import ORDERS, Kernel, matern
from adaptive_lip.estimation.patch import Outlook, Patch, Runs
from adaptive_lip.estimation.survey import survey
from adaptive_lip.estimation.trend import Trend, polynomials
from adaptive_lip.estimation.tuning import _Choice, _Likelihood, tune
from adaptive_lip.estimation.window import Window
from adaptive_lip.samples import Samples
from adaptive_lip.testing import assert_encloses, assert_no_steeper, check_surrogate

SQUARE = al.Domain([(0, 1)] * 2)
TREND = Trend(np.array([[0.0, 0], [1, 1]]), np.array([1.0, -1, 0, -1]))


def crease(u):
    return abs(u[:, 0] - 0.3 - 0.4 * u[:, 1]) + 0.2 * np.sin(4 * u[:, 1])


def patch_on(u, y, kernel):
    runs = Runs(SQUARE, u, y.reshape(len(u), -1), np.ones(1), np.ones(len(u)), np.zeros(1), 1.0)
    return Patch(np.zeros(2), np.ones(2), kernel, runs, np.arange(len(u)))


def kriging(u, y, kernel, at):
    """The mean and the variance, from the bordered system."""

    def k(a, b):
        trend = kernel.features(a) @ kernel.features(b).T
        return matern(cdist(a @ kernel.metric, b @ kernel.metric), kernel.order) + trend

    ones = np.ones((len(u), 1))
    system = np.block([[k(u, u) + kernel.nugget * np.eye(len(u)), ones], [ones.T, 0]])
    right = np.vstack([k(u, at), np.ones(len(at))])
    solved = np.linalg.solve(system, right)
    return y @ solved[:-1], k(at, at).diagonal() - (solved * right).sum(0)


@pytest.mark.parametrize("order", ORDERS)
def test_the_kernel_is_materns(order):
    r = np.linspace(0.01, 9, 50)[:, None]
    expected = Matern(np.sqrt(2 * order + 1), nu=order + 0.5)(r, [[0]])
    assert_allclose(matern(r, order), expected, rtol=1e-9)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("scatter", [1e-4, 1e3])
@pytest.mark.parametrize("trend", [[], [1, 0, -1, 0.5, -1]])
def test_the_likelihoods_gradient(order, scatter, trend):
    rng = np.random.default_rng(order)
    x, form = rng.random((25, 3)), _Choice(order, None, np.array([True, False, True]), 0, None)
    basis = polynomials(x, np.array([np.zeros(3), np.ones(3)]))
    likelihood = _Likelihood(x, np.column_stack([crease(x), x[:, 2] ** 2]), scatter, basis)
    theta = np.r_[(np.eye(3) + 0.3 * rng.normal(size=(3, 3))).ravel(), -7, trend]
    expected = approx_fprime(theta, lambda theta: likelihood.cost(theta, form)[0], 1e-6)
    assert_allclose(likelihood.cost(theta, form)[1], expected, atol=1e-4)


def test_the_metric_lines_up_with_an_oblique_kink():
    u = np.random.default_rng(0).random((80, 2))
    kernel = tune(u, abs(u @ [0.6, 0.8] - 0.7)[:, None], np.ones(2), None, 1e-4)
    assert kernel.order == 1
    assert abs(np.linalg.svd(kernel.metric)[0][:, 0] @ [0.6, 0.8]) > 0.999


@given(seed=st.integers(0, 99), order=st.sampled_from(ORDERS), trend=st.sampled_from([None, TREND]))
def test_left_out_errors_are_those_of_refitting(seed, order, trend):
    u = np.random.default_rng(seed).random((15, 2))
    y, kernel = crease(u), Kernel(np.array([[5.0, 1], [0, 4]]), order, 1e-6, trend)
    others = [np.delete(np.arange(15), i) for i in range(15)]
    expected = [
        y[i] - kriging(u[rest], y[rest], kernel, u[[i]])[0] for i, rest in enumerate(others)
    ]
    assert_allclose(patch_on(u, y, kernel).left_out, expected, atol=1e-7)


@pytest.mark.parametrize("trend", [None, TREND])
def test_an_outlook_has_the_variance_of_the_runs_to_come(trend):
    u, planned, candidates = np.random.default_rng(0).random((3, 12, 2))
    kernel = Kernel(6 * np.eye(2), 2, 1e-8, trend)
    outlook = Outlook(patch_on(u, crease(u), kernel), candidates)
    for part in np.split(planned, [1, 5]):
        outlook.expect(part)
    expected = kriging(np.vstack([u, planned]), np.zeros(24), kernel, candidates)[1]
    assert_allclose(outlook._variance[:, 0], expected, atol=1e-9)


def test_the_highest_bar_gets_a_run_even_beside_another():
    u = np.random.default_rng(0).random((20, 2))
    patch = patch_on(u, crease(u), Kernel(6 * np.eye(2), 2, 1e-8))
    bar, point = Outlook(patch, u[0] + np.array([[0], [2e-3], [1e-3]])).worst()
    assert bar > 0
    assert_array_equal(point, u[0] + 2e-3)


def test_a_surprise_widens_the_bars_near_it_and_not_far_away():
    u = np.vstack([np.random.default_rng(0).random((299, 2)), [0.1, 0.1]])
    samples, bars = Samples.of(u, np.sin(9 * u[:, 0]) * np.cos(8 * u[:, 1]), SQUARE), []
    for surprise in (1, 3):
        atlas = Atlas(2, np.full(1, 0.01), np.zeros(1))
        atlas.fit(samples, np.append(np.ones(299), surprise))
        bars.append(atlas.bar(np.array([[0.11, 0.11], [0.9, 0.9]]))[:, 0])
    near, far = bars[1] / bars[0]
    assert near > 1.3
    assert far < 1.05


def test_a_survey_finds_the_highest_corner_in_many_inputs():
    rng, cube = np.random.default_rng(0), Window.whole(al.Domain([(0, 1)] * 15))
    slopes, starts = rng.normal(size=(15, 1)), rng.random((50, 15))
    found = survey(lambda u: np.exp(u @ slopes), cube, starts, starts, rng)
    assert_array_equal(found.points[0], slopes[:, 0] > 0)


def test_an_atlas_comes_back_from_its_state():
    u = np.random.default_rng(0).random((260, 2))
    samples = Samples.of(u, crease(u), SQUARE)
    atlas, again = (Atlas(2, np.full(1, 0.01), np.zeros(1)) for _ in range(2))
    for size in (60, 150, 255, 260):
        atlas.fit(samples.take(slice(size)), 1.5)
    again.recall(atlas.state(), samples)
    assert len(atlas.patches) > 2
    assert_array_equal(again.peaks, atlas.peaks)


def test_patchwork_keeps_the_contract():
    check_surrogate(al.Patchwork())


@pytest.mark.parametrize("assume", [None, al.Range(0.1, 0.5)])
def test_bands_and_constants_hold_across_seams(assume):

    u = np.random.default_rng(0).random((300, 2))
    model = al.Patchwork().fit(u, crease(u), domain=SQUARE, assume=assume)
    function = model.function_
    assert len(function.low) > 3
    assert_encloses(function, 2, reach=0.2)
    assert_no_steeper(function, [1.0, 3.0], Boxes.cube(2))
    corner = torch.full((1, 2), 0.49, dtype=torch.float64)
    band = function.band(Boxes(corner, corner + 1e-6))
    assert band.high - band.low < 1e-5


@pytest.mark.parametrize("runs", [60, 400])
def test_a_trend_is_predicted_enclosed_and_stored(runs):
    def f(u):
        return np.c_[np.sin(9 * u[:, 0]) + u[:, 1] ** 5, np.exp(3 * u[:, 1]) - np.cos(8 * u[:, 0])]

    u, tests = np.split(np.random.default_rng(0).random((runs + 500, 2)), [runs])
    samples, atlas = Samples.of(u, f(u), SQUARE), Atlas(2, np.full(2, 1e-3), np.zeros(2))
    atlas.fit(samples)
    function = Blend.of(atlas, np.array([[-np.inf] * 2, [np.inf] * 2]))
    assert function.trends.any()
    assert (len(atlas.patches) > 1) == (runs > 250)
    assert_allclose(function(torch.tensor(tests)), f(tests), atol=3e-3)
    assert_encloses(function, 2, reach=0.2)
    assert_no_steeper(function, [1.0, 3.0], Boxes.cube(2))
    again = Atlas(2, np.full(2, 1e-3), np.zeros(2))
    again.recall(atlas.state(), samples)
    assert_array_equal(again.peaks, atlas.peaks)


def test_a_smooth_patch_has_a_band_as_narrow_as_its_curvature():
    u = np.random.default_rng(0).random((120, 3))
    y = np.c_[np.sin(3 * u[:, 0] + u[:, 1]), u[:, 1] * np.exp(u[:, 2])]
    function = al.Patchwork().fit(u, y, domain=[(0, 1)] * 3).function_
    for seed in range(3):
        assert_encloses(function, 3, rng=seed)
    centre = torch.tensor(u[:20] / 2 + 0.25)
    band = function.band(Boxes(centre - 0.02, centre + 0.02))
    assert (band.high - band.low).max() < 4 * (3 * 0.02 + 0.02) ** 2


@pytest.mark.parametrize(("coverage", "runs"), [(0.95, 72), (0.99, 368)])
def test_audit_sizes(coverage, runs):
    assert runs_needed(coverage) == runs
    risks = [coverage ** runs_needed(coverage, part=part_of_risk(k)) for k in range(1, 40)]
    assert 0.049 < sum(risks) <= 0.05


@given(runs=st.integers(5, 400), misses=st.integers(0, 4), attempt=st.integers(1, 4))
def test_an_audits_share_is_the_binomial_limit(runs, misses, attempt):
    errors = (np.arange(runs) < misses)[:, None] * 2.0
    audit = al.Audit(errors, errors, errors, np.ones(1), part=part_of_risk(attempt))
    assert binom.cdf(misses, runs, 1 - audit.share) == pytest.approx(0.05 * part_of_risk(attempt))


def test_a_prediction_that_is_nan_is_a_miss():
    errors = np.array([[0.0], [np.nan]])
    assert al.Audit(errors, errors, errors, np.ones(1)).misses == 1


@pytest.mark.parametrize(
    ("f", "verdict"),
    [
        (lambda x: abs(x - 0.371), None),
        (lambda x: np.tanh(3e3 * (x - 0.371)), None),
        (lambda x: x + 0.2 * (x > 0.371), "jump"),
        (lambda x: np.where(abs(x - 0.371) < 1e-5, np.nan, x + 0.2 * (x > 0.371)), "jump"),
        (lambda x: np.where(abs(x - 0.371) < 1e-5, np.nan, np.tanh(3e3 * (x - 0.371))), None),
        (lambda x: x + 0.1 * np.sin(1e12 * x**2), "noise"),
    ],
)
def test_a_line_search_tells_flaws_from_steep_places(f, verdict):
    line = LineSearch.between(np.array([[0.3], [0.4]]), 1)
    while line and not line.finished:
        ran = np.isfinite(y := f(line.points))[:, 0]
        line = line.closer(y[ran], ran, np.full(1, 1e-3))
    assert (line and ("noise" if line.is_noise(0) else "jump")) == verdict


def test_rounded_runs_answer_one_asked_point_each():
    asked = np.array([[0.41837], [0.419], [0.9]])
    assert placing.answers(asked, np.array([[0.1], [0.42]]))[0].tolist() == [1]
