"""Points and kinks that a smooth fit rounds off."""

import zlib

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import adaptive_lip as al
from adaptive_lip.estimation.atlas import Atlas
from adaptive_lip.estimation.tips import _cones, tips
from adaptive_lip.samples import Samples
from adaptive_lip.strategies.estimated import strategy

from ..reference import Waves


def on_waves(d, seed, shape):
    """A function with that shape of the distance from a random place, and the place."""
    rng = np.random.default_rng(seed)
    waves, tip = Waves(d, rng), rng.uniform(0.1, 0.9, d)
    return lambda X: waves(X) + shape(np.linalg.norm(X - tip, axis=-1)), tip


def noisy(f, noise):
    return lambda x: f(x) + noise * (zlib.crc32(x.tobytes()) / 2**31 - 1)


def error(result, f, tip):
    X = np.vstack([tip, np.random.default_rng(0).random((3000, len(tip)))])
    return abs(result.predict(X) - f(X)).max()


@pytest.mark.parametrize("d", [2, 3])
def test_a_tip_between_the_runs_is_found_and_a_smooth_function_has_none(d):
    u = np.random.default_rng(0).random((40 * d, d))
    for slope in (0.6, 0):
        f, tip = on_waves(d, 1, lambda r, slope=slope: slope * r)
        atlas = Atlas(d, np.array([0.02]), np.zeros(1))
        atlas.fit(Samples.of(u, f(u), al.Domain([(0, 1)] * d)))
        found = tips(atlas, 1.0)
        assert (abs(found - tip).max(1) < 0.02).any() if slope else not len(found)


def test_cones_agree_with_dense_generalised_least_squares():
    u, places = np.split(np.random.default_rng(0).random((65, 2)), [60])
    f, _ = on_waves(2, 1, lambda r: 0.6 * r)
    atlas = Atlas(2, np.array([0.02]), np.zeros(1))
    atlas.fit(Samples.of(u, f(u), al.Domain([(0, 1)] * 2)))
    (patch,), ones = atlas.patches, np.ones((len(u), 1))
    errors, shares = _cones(patch, patch.contrasts(patch.values), places)
    gram = patch.basis(patch.sites) + patch._nugget * np.eye(len(u))
    inverse = np.linalg.inv(np.block([[gram, ones], [ones.T, 0]]))[:, :-1]  # ordinary kriging
    precision, y = inverse[:-1], patch.values[:, 0]
    for column, metric in enumerate([patch.kernel.metric, np.eye(2)]):
        for row, place in enumerate(places):
            cone = np.linalg.norm((patch.sites - place) @ metric, axis=1)
            slope = cone @ precision @ y / (cone @ precision @ cone)
            rounded = np.append(patch.basis(place[None]), 1) @ inverse @ cone
            share = slope * (cone @ precision @ y) / (y @ precision @ y)
            assert errors[row, column] == pytest.approx(abs(slope * rounded), rel=1e-3)
            assert shares[row, column] == pytest.approx(share, rel=1e-3)


def test_a_large_patch_offers_several_places_at_a_time():
    u = np.random.default_rng(0).random((200, 4))
    f, _ = on_waves(4, 1, lambda r: 0.6 * r)
    atlas = Atlas(4, np.array([0.005]), np.zeros(1))
    atlas.fit(Samples.of(u, f(u), al.Domain([(0, 1)] * 4)))
    assert len(tips(atlas, 1.0)) > len(atlas.patches)


@pytest.mark.parametrize("seed", [4, 6, 8])
def test_the_bound_holds_at_the_tip_of_a_cone(seed):
    f, tip = on_waves(3, seed, lambda r: 0.6 * r)
    result = al.Loop(f, [(0, 1)] * 3, target=0.03, rng=0).run()
    assert result.stop == "target" and error(result, f, tip) <= result.certificate.bound


def test_a_harmless_tip_of_one_output_does_not_hide_that_of_another():
    rng = np.random.default_rng([44, 2, *b"exp"])
    places, w = rng.uniform(0.1, 0.9, (2, 2)), rng.normal(size=2)

    def f(X):
        r, other = cdist(places, X)
        ground = np.cos(0.7 + 2 * X @ w) + 0.5 * (X**2).sum(1)
        return np.c_[ground + 0.25 * np.exp(-5 * r), 0.01 * other]

    target = 0.02 * np.ptp(f(np.random.default_rng(0).random((4000, 2)))[:, 0])
    result = al.Loop(f, [(0, 1)] * 2, target=target, vectorized=True, rng=44).run()
    assert result.stop == "target" and error(result, f, places[0]) <= target


def test_a_short_run_with_high_bars_is_searched_for_tips(monkeypatch):
    searched = []
    monkeypatch.setattr(strategy, "tips", lambda *given: searched.append(1) or tips(*given))
    rng = np.random.default_rng([36, 2, 7])
    tip, w, slope = rng.uniform(0.1, 0.9, 2), rng.normal(size=2), rng.uniform(0.1, 0.6)

    def f(X):
        return np.sin(1 + 1.5 * X @ w) + X[:, 0] + slope * np.linalg.norm(X - tip, axis=1)

    target = 0.02 * np.ptp(f(np.random.default_rng(0).random((4000, 2))))
    result = al.Loop(f, [(0, 1)] * 2, target=target, vectorized=True, rng=36).run()
    assert searched and result.stop == "target" and error(result, f, tip) <= target


@pytest.mark.parametrize("seed", [0, 3])
def test_a_bump_that_the_fit_takes_for_noise_gets_more_runs(seed):
    f, tip = on_waves(3, seed, lambda r: 0.15 * np.exp(-(r**2) / 0.02))
    result = al.Loop(noisy(f, 0.008), [(0, 1)] * 3, target=0.03, noise=0.008, rng=0).run()
    assert result.stop == "target" and error(result, f, tip) <= result.certificate.bound


def test_noise_does_not_keep_a_named_model_from_the_interpolant():
    f, tip = on_waves(2, 5, np.zeros_like)
    options = {"target": 0.02, "noise": 0.009, "surrogate": "polynomial", "max_calls": 300}
    result = al.Loop(noisy(f, 0.009), [(0, 1)] * 2, rng=0, **options).run()
    assert result.stop == "target" and error(result, f, tip) <= result.certificate.bound
