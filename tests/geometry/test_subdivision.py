"""Bounds from splitting boxes in compiled code, against the plain corridor."""

import numpy as np
import pytest

import adaptive_lip as al
from adaptive_lip.assumptions.first_order import cones
from adaptive_lip.assumptions.half_width import HalfWidth
from adaptive_lip.compute import Compute
from adaptive_lip.geometry.grids import corner_bits
from adaptive_lip.outputs import Outputs
from adaptive_lip.samples import Samples
from adaptive_lip.search.refinement import Refinement
from tests.reference import Waves, lipschitz_corridor, search, slopes_corridor

CUBE = [(0, 1)] * 3


@pytest.fixture(autouse=True)
def on_few_samples(monkeypatch):
    monkeypatch.setattr(cones, "_MANY_BOXES", 1)


def problem(seed):
    """A corridor, and its plain half-width. Units, offsets, trends and noise all vary."""
    rng = np.random.default_rng(seed)
    f, X = Waves(3, rng), rng.random((rng.integers(1, 150), 3))
    X = np.round(4 * X) / 4 if seed % 5 == 0 else X  # ties and repeats
    unit, noise = 10.0 ** rng.choice([-100, 0, 100]), rng.choice([0, 0.01])
    y, noise = unit * (f(X) + rng.choice([0, 1e6])), unit * noise
    if seed % 3:
        norm, scale = seed % 3, rng.uniform(0.1, 1, 3)
        assume = al.Lipschitz(K := unit * f.lipschitz(norm), norm=norm, scale=scale)
        plain = lipschitz_corridor(X, y, K, norm, scale, noise)
    else:
        limits = unit * np.array(f.slopes()) * rng.uniform(1, 3, (3, 2))
        assume, plain = al.Slopes(limits), slopes_corridor(X, y, limits, noise)
    samples = Samples.of(X, Outputs(y, ()), al.Domain(CUBE), noise)
    return assume.corridor(samples, Compute()), lambda u: -np.subtract(*plain(u)) / 2, rng


@pytest.mark.parametrize("seed", range(15))
def test_each_box_is_bounded_near_its_peak(seed):
    corridor, half_width, rng = problem(seed)
    low, high = np.sort(rng.random((2, 12, 3)), 0)
    high[0], high[1, 0] = low[0], low[1, 0]  # a point, and a flat box
    enough = np.median(half_width(high), keepdims=True)
    proof = corridor.prover(low, high, enough, enough / 1000, 10**6)
    assert ((low <= proof.peaks) & (proof.peaks <= high)).all()
    assert (proof.bounds[:, 0] <= np.maximum(half_width(proof.peaks), enough) * 1.002).all()
    inside = np.vstack([corner_bits(3), rng.random((300, 3))])
    for first, last, bound, peak in zip(low, high, proof.bounds, proof.peaks, strict=True):
        around = (peak + 0.01 * (inside - 0.5)).clip(first, last)
        assert half_width(np.vstack([first + inside * (last - first), around])).max() <= bound[0]


def test_a_box_that_is_given_up_has_no_bound():
    corridor, _, _ = problem(2)
    proof = corridor.prover(np.zeros((1, 3)), np.ones((1, 3)), np.zeros(1), np.zeros(1), 20)
    assert proof.bounds.item() == np.inf and proof.parts.item() == 20


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_search_through_the_prover(seed):
    corridor, half_width, rng = problem(seed)
    largest = search(half_width, CUBE, rng, points=1000, climbers=20)
    found = Refinement(HalfWidth(corridor)).tighten(1e-3)
    assert largest <= found.bounds[0] <= half_width(found.worst[None]).item() * 1.002
    assert not len(Refinement(HalfWidth(corridor), found.bounds * 1.001).find_holes()[0])
    holes, shares = Refinement(HalfWidth(corridor), np.array([0.99 * largest])).find_holes()
    assert half_width(holes[shares > 1]).min() > 0.989 * largest


def test_a_loop_with_two_outputs_and_a_withdrawn_run():
    f, g = (Waves(3, np.random.default_rng(seed)) for seed in (0, 1))
    K, target = np.array([f.lipschitz(), g.lipschitz()]), np.array([0.5, 0.6])
    loop = al.Loop(
        lambda x: [f(x), g(x)],
        CUBE,
        al.Lipschitz(per_output=K),
        target=target,
        surrogate="interpolant",
        rng=0,
    )
    loop.forget(range(0, loop.run().calls, 3))
    result = loop.run()
    assert result.stop == "target"
    for o in range(2):
        plain = lipschitz_corridor(result.X, result.y[:, o], K[o])
        width = search(lambda u, c=plain: -np.subtract(*c(u)), CUBE, np.random.default_rng(0))
        assert width / 2 <= result.certificate.bounds[o] <= target[o]
