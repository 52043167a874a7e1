"""Certified fields: one search for all nodes, no copies of the runs, and a model of low rank."""

import tracemalloc
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import adaptive_lip as al
from adaptive_lip.assumptions.first_order import cones
from adaptive_lip.assumptions.half_width import HalfWidth
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.designs import curvature
from adaptive_lip.samples import Samples
from adaptive_lip.search.refinement import Refinement
from adaptive_lip.surrogates.gp import modes
from adaptive_lip.testing import assert_encloses, assert_no_steeper
from tests.reference import lipschitz_corridor, search, slopes_corridor

SQUARE = [(0, 1)] * 2


def waves(X, m):
    """Each node's slope and curvature are at most its amplitude."""
    z = np.linspace(0, 1, m)
    return np.sin(np.asarray(X) @ [np.cos(3 * z), np.sin(3 * z)] + 5 * z) * amplitudes(m)


def amplitudes(m):
    return np.linspace(0, 1, m)


def corridor_on(assume, X, y, noise=0.0):
    return assume.corridor(Samples.of(X, y, al.Domain(SQUARE), noise), Compute())


def stated(kind, X, y, noise):
    """An assumption on `waves`, and the reference corridor of each node."""
    K, limits = amplitudes(len(noise)), [(-1, 1.5), (-1.2, 1)]
    if kind == "slopes":
        each = [slopes_corridor(X, y[:, o], limits, noise[o]) for o in range(len(K))]
        return al.Slopes(limits), each
    each = [lipschitz_corridor(X, y[:, o], 1.5 * K[o], kind, 1, noise[o]) for o in range(len(K))]
    return al.Lipschitz(per_output=1.5 * K, norm=kind), each


@pytest.mark.parametrize("kind", [2, np.inf, "slopes"])
@pytest.mark.parametrize("cells", [None, 5])
def test_every_node_is_bounded_as_its_own_cones_allow(kind, cells):
    rng = np.random.default_rng(0)
    X, noise = rng.random((15, 2)), 0.01 * rng.random(20)
    y = waves(X, 20) + noise * rng.uniform(-1, 1, (15, 20))
    assume, each = stated(kind, X, y, noise)
    corridor, u = corridor_on(assume, X, y, noise), rng.random((200, 2))
    assert_allclose(corridor.interval(u), np.stack([own(u) for own in each], -1), atol=1e-11)
    found = Refinement(HalfWidth(corridor), max_cells=cells).tighten()
    widths = [
        search(lambda u, own=own: np.diff(own(u), axis=0)[0], SQUARE, rng, steps=20) for own in each
    ]
    assert (np.divide(widths, 2) <= found.bounds).all()
    assert found.bounds.max() <= (1.7 if cells else 1.02) * max(widths) / 2
    held = ((found.low <= u[:, None]) & (u[:, None] <= found.high)).all(-1)
    low, high = corridor.interval(u)
    assert ((high - low).max(1) / 2 <= np.where(held, found.cell_bounds, 0).max(1)).all()


def test_bands_are_the_same_in_parts_and_hold_the_corridor(monkeypatch):
    rng = np.random.default_rng(1)
    X, u = rng.random((15, 2)), rng.uniform(0.1, 0.9, (50, 2))
    half = np.geomspace(1e-4, 0.1, 50)[:, None]
    assume, each = stated("slopes", X, y := waves(X, 50), np.zeros(50))
    boxes = Boxes(torch.tensor(u - half), torch.tensor(u + half))
    whole = corridor_on(assume, X, y).band(boxes)
    monkeypatch.setattr(cones, "_TREE_VALUES", 15 * 18)
    band = corridor_on(assume, X, y).band(boxes)
    assert_allclose([band.low, band.high], [whole.low, whole.high], atol=1e-12)
    for step in half * rng.uniform(-1.5, 1.5, (20, 50, 2)).clip(-1, 1):
        low, high = np.stack([own(u + step) for own in each], -1)
        plane = (band.slope.numpy() * step[:, None]).sum(-1)
        assert (band.low.numpy() + plane <= low).all() and (high <= band.high.numpy() + plane).all()


@pytest.mark.parametrize("node", [0, 1500])
def test_one_node_refutes_a_slope_limit(node):
    X = np.random.default_rng(2).random((30, 2))
    y, K = waves(X, 2000), amplitudes(2000)
    apart = np.linalg.norm(X[:, None] - X, axis=-1) + np.eye(30)
    used = (abs(y[:, None] - y)[..., 1:] / apart[..., None] / K[1:]).max()
    assert corridor_on(al.Lipschitz(per_output=K), X, y).utilization() == pytest.approx(used)
    y[17, node] += 0.5
    with pytest.raises(al.AssumptionError, match=rf"\[{node}\]") as caught:
        corridor_on(al.Lipschitz(per_output=K), X, y).check()
    assert 17 in caught.value.rows


@pytest.mark.parametrize(
    "assume",
    [al.Lipschitz(1), al.Lipschitz(lambda low, high: 1 + (high[:, 0] > 0.5)), al.Curvature(1)],
    ids=["lipschitz", "regional", "curvature"],
)
def test_a_large_field_is_certified_without_copies_of_its_runs(assume):
    X, u = np.split(np.random.default_rng(3).random((65, 2)), [60])
    y, assume = waves(X, 100_000), assume.settled(al.Domain(SQUARE))
    corridor_on(assume, X[:9], y[:9, :20]).check()  # which loads the kernels
    tracemalloc.start()
    corridor = corridor_on(assume, X, y)
    corridor.check()
    low, high = corridor.interval(u[:1])
    peak = tracemalloc.get_traced_memory()[1] - y.nbytes  # `Samples.of` copies the user's array
    tracemalloc.stop()
    assert peak < 0.8 * y.nbytes
    assert ((low <= waves(u[:1], 100_000)) & (waves(u[:1], 100_000) <= high)).all()


@pytest.mark.parametrize("where", [None, LinearConstraint([[1, 1]], ub=1.4)])
def test_the_curvature_envelope_covers_what_a_guard_finds_inside_a_box(where):
    rng, M = np.random.default_rng(5), amplitudes(20) + 0.1
    domain, noise = al.Domain({"a": (0, 1), "b": (0, 1)}, where=where), 0.002 * rng.random(20)
    X, u = rng.uniform(0.1, 0.7, (25, 2)), rng.uniform(0, 0.7, (300, 2))
    y = waves(X, 20) + noise * rng.uniform(-1, 1, (25, 20))
    corridor = al.Curvature(low=-M, high=2 * M).corridor(Samples.of(X, y, domain, noise), Compute())
    sides = np.geomspace(1e-4, 0.5, 300)[:, None] * rng.uniform(-0.3, 1, (2, 300, 2)).clip(0)
    boxes = Boxes(torch.tensor(u - sides[0]).clamp(0, 1), torch.tensor(u + sides[1]).clamp(0, 1))
    low, high = np.array(corridor.inside(boxes, torch.tensor(u)))
    assert ((low <= waves(u, 20)) & (waves(u, 20) <= high)).all()
    shape, scale, offset = corridor.envelope
    assert ((high - low) / 2 <= scale * shape.over(boxes)[0].numpy() + offset).all()
    bounds = Refinement(error := HalfWidth(corridor)).tighten().bounds
    low, high = np.array(error.narrowed(torch.tensor(u[:20]), lambda low, _: low[:, 0] < np.inf))
    assert ((high - low) / 2 <= bounds).all()


def test_one_node_of_a_large_field_refutes_a_curvature_limit():
    X = np.random.default_rng(2).random((30, 2))
    y = waves(X, 21_000)
    y[17, 20_500] += 0.5
    with pytest.raises(al.AssumptionError, match=r"\[20500\]") as caught:
        corridor_on(al.Curvature(1), X, y).check()
    assert 17 in caught.value.rows


def test_verify_proves_a_large_field_by_its_envelope(tmp_path):
    options = {"target": 0.05, "store": tmp_path / "runs.db", "rng": 0}
    al.Loop(lambda x: waves(x, 30_000), SQUARE, al.Curvature(1), **options).run()
    assert al.verify(options["store"])


def test_verify_does_without_the_prover_of_the_envelope(monkeypatch, tmp_path):
    def prove(*_):
        raise AssertionError

    options = {"target": 0.1, "store": tmp_path / "runs.db", "rng": 0}
    al.Loop(lambda x: waves(x, 20), SQUARE, al.Lipschitz(1), **options).run()
    monkeypatch.setattr(cones, "_MANY_BOXES", 0)
    monkeypatch.setattr(cones.Cones, "_prove", prove)
    assert al.verify(options["store"])


def test_a_node_that_misses_its_target_leaves_the_others_within_theirs():
    X = np.random.default_rng(6).random((30, 2))
    corridor = corridor_on(al.Lipschitz(per_output=amplitudes(20)), X, np.zeros((30, 20)))
    target = 1.001 * Refinement(HalfWidth(corridor)).tighten().bounds + 1e-9
    target[-1] /= 10  # and the first node, which is constant, has unlimited room
    bounds = Refinement(HalfWidth(corridor), target, max_cells=5).tighten(1e9).bounds
    assert (bounds <= target)[:-1].all()


@pytest.mark.parametrize("large", [False, True])
def test_limits_of_one_sign_take_the_design_of_their_range(large, monkeypatch):
    def calls(middle):
        def field(X):
            return waves(X, 20) + middle * np.square(X).sum(-1, keepdims=True) / 2

        loop = al.Loop(field, SQUARE, al.Curvature(low=middle - 1, high=middle + 1), target=0.002)
        loop.tell(X := np.random.default_rng(7).random((20, 2)), field(X))
        return loop.forecast().calls

    plain = calls(0)
    monkeypatch.setattr(curvature, "LARGE_FIELD", 10 if large else 100)
    assert calls(10) == calls(0) == plain


@pytest.mark.parametrize(
    ("options", "repeats", "fits"),
    [
        ({}, 0, True),
        ({"surrogate": "interpolant"}, 0, True),
        ({"assume": al.Lipschitz(1)}, 1, True),
        ({}, 1, False),
        ({"surrogate": al.Guarded("polynomial")}, 0, False),
        ({"target": al.Spec(high=1.001)}, 0, False),
    ],
)
def test_only_a_field_that_is_bounded_in_place_may_fill_the_memory(
    options, repeats, fits, monkeypatch
):
    m, options = 11_000, {"assume": al.Curvature(1), "target": 1e-3, "noise": 1e-6} | options
    loop = al.Loop(lambda x: waves(x, m), SQUARE, max_calls=42, checks=0, rng=0, **options)
    X = np.random.default_rng(8).random((40, 2))
    X[:repeats] = X[-1]
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8 * m * 200))
    with nullcontext() if fits else pytest.raises(al.InputError, match="GB of memory") as caught:
        loop.tell(X, waves(X, m) + 1e-8 * np.arange(40)[:, None])
        loop.run()
    assert fits or len(caught.value.y) >= 40


@pytest.mark.parametrize("rank", [2, 100])
def test_the_guard_covers_what_the_modes_cut(rank, monkeypatch, tmp_path):
    def field(X):
        y = waves(X, 12_000)
        y[..., 7777] += np.exp(-20 * ((np.asarray(X) - 0.5) ** 2).sum(-1)) / 4
        return y

    monkeypatch.setattr(modes, "_MOST_VALUES", rank * 12_000)
    options = {"target": 0.4, "checks": 0, "store": tmp_path / "runs.db", "rng": 0}
    result = al.Loop(field, SQUARE, al.Lipschitz(3), **options).run()
    u, smooth = np.random.default_rng(4).random((20, 2)), result.surrogate.smooth.function_
    assert result.stop == "target" and len(smooth.modes) <= rank
    assert (abs(result.predict(u) - field(u)) <= result.certificate.bounds).all()
    misfit = abs(result.predict(result.X, guard=False) - result.y).max()
    assert misfit > 0.1 if rank == 2 else misfit < 0.04
    assert_array_equal(al.load(options["store"]).predict(u), result.predict(u))
    some = {"modes": smooth.modes[:, ::1000], "mean": smooth.mean[::1000]}
    assert_encloses(few := modes.ModalSum(**smooth.arrays() | some), 2)
    assert_no_steeper(few, [1.0, 2.0], Boxes.cube(2))
