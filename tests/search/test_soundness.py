"""No point may have max(U − g, g − L) above the bound, where U and L come from a slow reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.samples import Samples

from ..reference import Waves, lipschitz_corridor, search, slopes_corridor, worst_case

KINDS = ("euclidean", "taxicab", "max", "slopes", "monotone", "both", "noise", "range", "regional")
seeds = st.integers(0, 2**32)


def problem(kind, d, rng, n=None):
    """Samples of a random function, an assumption that it obeys, the noise, and the reference."""
    waves, X = Waves(d, rng), rng.random((n or rng.integers(3, 30 * d), d))
    y, K, limits = waves(X), waves.lipschitz(), np.array(waves.slopes())
    if kind in ("euclidean", "taxicab", "max"):
        norm = {"euclidean": 2, "taxicab": 1, "max": np.inf}[kind]
        scale = rng.uniform(0.3, 1, d)
        K = waves.lipschitz(norm)
        return (
            X,
            y,
            al.Lipschitz(K, norm=norm, scale=scale),
            0,
            lipschitz_corridor(X, y, K, norm, scale),
        )
    if kind in ("slopes", "monotone"):
        trend = rng.normal(size=d)
        y, limits = y + X @ trend, limits + trend[:, None]
        if kind == "monotone":
            limits[0, rng.integers(2)] *= np.inf
            limits[0] = np.where(np.isinf(limits[0]), [-np.inf, np.inf], limits[0])
            X[:2, 0] = 0, 1
            y = waves(X) + X @ trend
        return X, y, al.Slopes(limits), 0, slopes_corridor(X, y, limits)
    if kind == "noise":
        y = y + rng.uniform(-0.05, 0.05, len(y))
        return X, y, al.Lipschitz(K), 0.05, lipschitz_corridor(X, y, K, noise=0.05)
    if kind == "regional":

        def regional(points):
            reaches = np.maximum(points[:, None, 0], X[:, 0]) > 0.37
            reach = np.where(reaches, 2 * K, K) * np.linalg.norm(points[:, None] - X, axis=-1)
            return (y - reach).max(1), (y + reach).min(1)

        return (
            X,
            y,
            al.Lipschitz(al.Regions([({"x0": (0, 0.37)}, K)], elsewhere=2 * K)),
            0,
            regional,
        )
    cones, other = lipschitz_corridor(X, y, K), slopes_corridor(X, y, limits)

    def both(points):
        (low, high), (floor, ceiling) = cones(points), other(points) if kind == "both" else (-1, 1)
        return np.maximum(low, floor), np.minimum(high, ceiling)

    second = al.Slopes(limits) if kind == "both" else al.Range(-1, 1)
    return X, y, [al.Lipschitz(K), second], 0, both


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("d", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_refine_is_sound_and_tight(kind, d, guarded):
    rng = np.random.default_rng([KINDS.index(kind), d])
    X, y, assume, noise, corridor = problem(kind, d, rng)
    box = [(0, 1)] * d
    if guarded:
        model = al.Guarded("gp").fit(X, y, domain=box, assume=assume, noise=noise)
    else:
        model = al.GaussianProcess().fit(X, y, domain=box)
    certificate = al.certify(model, X, y, box, assume, noise=noise)
    error = worst_case(corridor, model.predict)
    assert search(error, box, rng, steps=30) <= certificate.bound
    assert certificate.bound <= 1.02 * error(certificate.worst[None])[0]
    assert certificate.kind == "certified"


@given(seeds, st.sampled_from(KINDS[:5] + KINDS[6:7] + KINDS[8:]), st.integers(1, 4), st.booleans())
def test_bands_hold_the_reference_corridor(seed, kind, d, tilted):
    rng = np.random.default_rng(seed)
    X, y, assume, noise, reference = problem(kind, d, rng)
    corridor = assume.corridor(Samples.of(X, y, al.Domain([(0, 1)] * d), noise), Compute())
    low = rng.random((60, d))
    high = low + (1 - low) * rng.random((60, d)) * 10 ** rng.uniform(-3, 0, (60, 1))
    boxes = Boxes(torch.tensor(low), torch.tensor(high))
    band = corridor.band(boxes, torch.tensor(rng.normal(size=(60, 1, d))) if tilted else None)
    for _ in range(20):
        points = np.clip(low + (high - low) * rng.uniform(-1, 2, low.shape), low, high)
        plane = (band.slope[:, 0].numpy() * (points - (low + high) / 2)).sum(1)
        least, most = reference(points)
        assert (band.low[:, 0].numpy() + plane <= least).all()
        assert (band.high[:, 0].numpy() + plane >= most).all()
        computed = torch.cat(corridor.at(torch.tensor(points)), 1).numpy()
        np.testing.assert_allclose(computed, np.column_stack([least, most]), atol=1e-10)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("guarded", [False, True])
def test_every_output_of_a_field_is_bounded(norm, guarded):
    rng, box = np.random.default_rng(5), [(0, 1)] * 2
    field, X = [Waves(2, rng) for _ in range(20)], rng.random((40, 2))
    y, K = np.column_stack([f(X) for f in field]), [f.lipschitz(norm) for f in field]
    assume = al.Lipschitz(per_output=K, norm=norm)
    model = (al.Guarded() if guarded else al.GaussianProcess()).fit(X, y, domain=box, assume=assume)
    certificate = al.certify(model, X, y, box, assume)
    points = np.vstack([np.clip(rng.uniform(-0.1, 1.1, (4000, 2)), 0, 1), certificate.worst])
    values = model.predict(points)
    found = [
        worst_case(lipschitz_corridor(X, y[:, c], K[c], norm), lambda _, c=c: values[:, c])(
            points
        ).max()
        for c in range(20)
    ]
    assert (found <= certificate.bounds).all()
    assert certificate.bound <= 1.02 * max(found)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("kind", ["euclidean", "taxicab", "max", "slopes"])
def test_a_loop_on_the_corridors_own_side_is_right(kind, side):
    """U and L sit exactly at the stated constants, and are admissible simulators."""
    rng, box = np.random.default_rng(side), [(0, 1)] * 2
    _, _, assume, _, corridor = problem(kind, 2, rng, n=6)
    result = al.Loop(
        lambda X: corridor(X)[side], box, assume, target=0.15, vectorized=True, rng=0
    ).run()
    assert result.stop == "target"
    seen = search(lambda X: abs(corridor(X)[side] - result.predict(X)), box, rng, steps=30)
    assert seen <= result.certificate.bound <= 0.15


@pytest.mark.parametrize("neighbors", ["torch", "faiss"])
@pytest.mark.parametrize("kind", ["euclidean", "slopes"])
def test_every_search_gives_the_same_bound(neighbors, kind):
    X, y, assume, _, _ = problem(kind, 2, np.random.default_rng(1), n=300)
    model, box = al.GaussianProcess().fit(X, y), [(0, 1)] * 2
    exact, other = (al.certify(model, X, y, box, assume, neighbors=n) for n in ("tree", neighbors))
    assert exact.attained <= other.bound <= 1.011 * exact.bound


@pytest.mark.parametrize("max_cells", [1, 5, 40])
def test_a_spent_budget_leaves_a_valid_bound(max_cells):
    X, y, assume, _, _ = problem("euclidean", 3, np.random.default_rng(2), n=200)
    model, box = al.GaussianProcess().fit(X, y), [(0, 1)] * 3
    tight = al.certify(model, X, y, box, assume)
    loose = al.certify(model, X, y, box, assume, max_cells=max_cells)
    assert tight.attained < loose.bound < np.inf
    assert len(loose.cells) <= max_cells
    assert "budget" in loose.notes[0]
    assert np.prod(loose.cells.high - loose.cells.low, axis=1).sum() == pytest.approx(1)


def test_a_model_that_gives_nan_has_no_bound_unless_guarded():
    broken = al.Wrapped(lambda X: np.where(X[:, 0] > 0.6, np.nan, 0.0), 0)
    X, y, assume = np.linspace(0, 1, 6), np.zeros(6), al.Lipschitz(1)
    assert al.certify(broken, X, y, [(0, 1)], assume).bound == np.inf
    guarded = al.Guarded(broken).fit(X, y, assume=assume)
    assert al.certify(guarded, X, y, [(0, 1)], assume).bound == pytest.approx(0.1, rel=0.011)
    assert guarded.predict([[0.9]]) == pytest.approx(0, abs=1e-12)


def test_cells_that_do_not_fit_in_memory_still_count():
    X = (np.indices((40, 40)).reshape(2, -1).T + 0.5) / 40
    X += np.random.default_rng(0).uniform(-1e-4, 1e-4, X.shape)
    given = al.Wrapped(lambda X: 0 * X[:, 0], 0), X, np.zeros(len(X)), [(0, 1)] * 2, al.Lipschitz(1)
    roomy, cramped = al.certify(*given, rtol=1e-3), al.certify(*given, rtol=1e-3, memory=3e6)
    assert len(cramped.cells) < len(roomy.cells)
    assert roomy.attained <= cramped.bound <= 1.001 * roomy.bound


@pytest.mark.parametrize("d", [2, 4])
@pytest.mark.parametrize("kind", ["euclidean", "taxicab", "max", "slopes", "monotone", "regional"])
def test_a_deep_tree_finds_the_lowest_cone(kind, d):
    rng = np.random.default_rng(d)
    X, y, assume, _, reference = problem(kind, d, rng, n=1500)
    corridor = assume.corridor(Samples.of(X, y, al.Domain([(0, 1)] * d)), Compute())
    points = rng.random((300, d))
    computed = torch.cat(corridor.at(torch.tensor(points)), 1).numpy()
    np.testing.assert_allclose(computed, np.column_stack(reference(points)), atol=1e-10)
