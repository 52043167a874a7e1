"""Stated assumptions on regions and whole numbers, against references that know each shape."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog
from scipy.spatial import KDTree

import adaptive_lip as al
from adaptive_lip.band import Band
from adaptive_lip.designs.face_lattice import thinnest
from adaptive_lip.designs.lattice import covering_lattice
from tests.curved import assert_holds, corridor, grid, random_boxes
from tests.reference import lipschitz_corridor, slopes_corridor, worst_case

SQUARE = {"x": (-3, 3), "y": (-3, 3)}
ONE, SLOPES = al.Lipschitz(1), al.Slopes([(-1, 1)] * 2)
AXES = al.AxisCurvature([(-1, 1)] * 2)


def sine(X):
    return np.sin(X[:, 0]) * np.sin(X[:, 1]) + 2


def off_ring(X):
    return abs(np.hypot(*X.T) - 2) - 0.5


def off_discs(X):
    return np.minimum(np.hypot(*(X - 1.5).T) - 1, np.hypot(*(X - [-2, 0.3]).T) - 1e-4)


def polar(radii, centre=(0, 0), turns=400):
    r, angle = grid(radii, np.linspace(0, 2 * np.pi, turns)).T
    return centre + np.c_[r * np.cos(angle), r * np.sin(angle)]


class Shape(NamedTuple):
    domain: al.Domain
    points: np.ndarray  # dense, with the edge itself


LINE, HAIR = np.linspace(-3, 3, 121), 1 - 1e-12
PLANE, LEVELS = grid(LINE, LINE), grid(np.arange(-3.0, 4), np.linspace(-3, 3, 1201))
SHAPES = {
    "triangle": Shape(
        al.Domain(SQUARE, where=LinearConstraint([1, 1], ub=0)), PLANE[PLANE.sum(1) < 1e-14]
    ),
    "ring": Shape(
        al.Domain(SQUARE, where=al.Constraint(off_ring, ONE)),
        polar(2 + HAIR * np.linspace(-0.5, 0.5, 21)),
    ),
    "strip": Shape(
        al.Domain(SQUARE, where=LinearConstraint([1, -0.7], -1e-3, 1e-3)),
        grid(HAIR * np.linspace(-1e-3, 1e-3, 3), np.linspace(-3, 3, 2001)) @ [[1, 0], [0.7, 1]],
    ),
    "disc and speck": Shape(
        al.Domain(SQUARE, where=al.Constraint(off_discs, ONE)),
        np.vstack([polar(np.linspace(0, HAIR, 21), 1.5), polar([0, 0.999e-4], (-2, 0.3), 9)]),
    ),
    "levels": Shape(al.Domain({"x": al.Integer(-3, 3), "y": (-3, 3)}), LEVELS),
    "levels of a ring": Shape(
        al.Domain({"x": al.Integer(-3, 3), "y": (-3, 3)}, where=al.Constraint(off_ring, ONE)),
        LEVELS[off_ring(LEVELS) <= 0],
    ),
}


def run(f, domain, assume, target, **options):
    def inside_only(X):
        assert domain.contains(X).all()
        return f(X)

    options = {"surrogate": "interpolant", "vectorized": True, "rng": 0} | options
    result = al.Loop(inside_only, domain, assume, target=target, **options).run()
    assert not result.failures and len(np.unique(result.X, axis=0)) == result.calls
    return result


@pytest.mark.parametrize(
    "name, assume", list(zip(SHAPES, [ONE, ONE, SLOPES, ONE, SLOPES, ONE], strict=True))
)
def test_no_admissible_simulator_beats_the_bound_up_to_the_edge(name, assume):
    domain, points = SHAPES[name]
    result = run(sine, domain, assume, 0.25)
    certificate, runs = result.certificate, (result.X, result.y)
    own = lipschitz_corridor(*runs, 1) if assume is ONE else slopes_corridor(*runs, [(-1, 1)] * 2)
    worst = worst_case(own, result.predict)(points).max()
    assert result.stop == "target" and certificate.kind == "certified"
    assert 0.85 * certificate.bound < worst <= certificate.bound <= 0.25
    assert domain.contains(certificate.worst[None]).all()


@pytest.mark.parametrize(
    "name, assume",
    [
        ("ring", al.Curvature(1)),
        ("levels", al.Curvature(1)),
        ("levels", AXES),
        ("triangle", [AXES, ONE]),
    ],
)
def test_a_guard_keeps_a_curvature_bound_whatever_its_model(name, assume):
    domain, points = SHAPES[name]
    wild = al.Guarded(al.Wrapped(lambda X: 9 * np.cos(5 * X.sum(1)), 99))
    result = run(sine, domain, assume, 0.1, surrogate=wild)
    assert result.stop == "target"
    assert abs(result.predict(points[::3]) - sine(points[::3])).max() <= result.certificate.bound


@pytest.mark.parametrize("name", ["triangle", "levels of a ring"])
def test_every_goal_is_answered_for_the_region_alone(name):
    domain, points = SHAPES[name]
    values = sine(points := points[domain.contains(points)])
    result = run(sine, domain, al.Curvature(1), al.SafeSet(high=2.3, within=0.1))
    low, high = result.answer.share
    assert result.stop == "target" and low - 0.01 < (values <= 2.3).mean() < high + 0.01 < low + 0.2
    safe = result.answer.safe(points[::9])
    assert (values[::9][safe] <= 2.3).all() and (values[::9][~safe] > 2.2).all()
    top = result.query(al.Maximum(1))
    assert top.low - 1e-3 <= values.max() <= top.high
    result = run(sine, domain, ONE, al.Relative(0.2))
    assert result.met and (abs(result.predict(points) / values - 1) <= result.answer.bound).all()


def test_a_monotone_input_pins_the_maximum_only_if_the_edge_ignores_it():
    def f(X):
        return X[:, 0] + 2 * X[:, 1] + X[:, 2]

    rising = al.Slopes([(0.5, 3), (0.5, 3), (0, np.inf)])
    domain = al.Domain(
        [(0, 1), (0, 1), al.Integer(0, 5)], where=LinearConstraint([1, 1, 0], ub=0.9)
    )
    result = run(f, domain, rising, al.Maximum(0.05), checks=0)
    assert result.met and result.answer.low <= 6.8 <= result.answer.high
    assert (result.X[:, 2] == 5).all()
    assert run(f, domain, rising, al.Spec(high=7)).answer.verdict == "holds"
    assert run(f, domain, rising, al.Spec(high=6.7)).stop == "violated"


def test_one_sided_slopes_are_halved_along_whole_numbers():
    domain, X = al.Domain([al.Integer(0, 1000)]), np.arange(1001.0)[:, None]
    result = run(lambda X: X[:, 0] // 300, domain, al.Slopes([(0, np.inf)]), 0.1, checks=0)
    assert result.met and result.calls < 40
    assert abs(result.predict(X) - X[:, 0] // 300).max() <= result.certificate.bound


@pytest.mark.parametrize(
    "assume, domain, cause",
    [
        (AXES, SHAPES["triangle"].domain, "cuts through cells"),
        ([AXES, al.Range(0, 4)], SHAPES["ring"].domain, "cuts through cells"),
        (al.Slopes([(0, np.inf), (-1, 1)]), SHAPES["ring"].domain, "infinite slope limit for 'x'"),
        (
            al.Curvature(1),
            al.Domain([al.Integer(0, 9)] * 2, where=LinearConstraint([1, 1], 9, 9)),
            "one plane",
        ),
    ],
)
def test_an_assumption_that_cannot_cover_the_edge_is_refused(assume, domain, cause):
    with pytest.raises(al.InputError, match=cause):
        al.Loop(None, domain, assume, target=0.1)


def test_the_certificate_says_what_its_region_rests_on():
    def certificate(domain, assume):
        return run(sine, domain, assume, 1.0, checks=0).certificate

    def extends(domain, assume):
        return any("must extend past" in note for note in certificate(domain, assume).notes)

    ring, triangle = SHAPES["ring"].domain, SHAPES["triangle"].domain
    assert extends(ring, SLOPES) and extends(ring, al.Curvature(1)) and not extends(ring, ONE)
    assert not extends(triangle, SLOPES) and not extends(triangle, al.Curvature(1))
    curved = al.Domain([al.Log(1, 3), (0, 3)], where=LinearConstraint([1, 1], lb=3))
    assert extends(curved, al.Slopes([(-9, 9), (-1, 1)]))
    probed = certificate(al.Domain(SQUARE, where=lambda X: off_ring(X) <= 0), ONE)
    assert probed.kind == "estimated" and "only be probed" in probed.notes[0]


def test_nothing_is_refuted_or_required_outside_the_region():
    triangle = al.Domain([(0, 1)] * 2, where=LinearConstraint([1, 1], ub=1))
    rising = [al.Slopes([(0.9, 2)] * 2), al.Range(0, 1)]  # which no f keeps on the whole square
    assert run(lambda X: X.sum(1), triangle, rising, 0.05).met

    def steepest(low, high):
        with np.errstate(divide="ignore"):
            return 1 / np.linalg.norm(np.clip(0, low, high), axis=1) ** 2

    result = run(lambda X: 1 / np.hypot(*X.T), SHAPES["ring"].domain, al.Lipschitz(steepest), 0.1)
    assert result.met and result.certificate.kind == "certified"


def test_a_lone_point_at_a_whole_number_is_found():
    where = LinearConstraint([[1, 1], [0, -1]], ub=[0, 2])
    result = run(sine, al.Domain([al.Integer(-3, 3), (-3.3, 3.1)], where=where), ONE, 0.5)
    assert result.met and [2, -2] in result.X.tolist()


@pytest.mark.parametrize("along", [0, 1])
def test_a_line_or_a_point_that_no_run_can_hit_is_named(along):
    def off(X):
        thin = np.hypot(X[:, 0] + np.e - 1, along * (X[:, 1] - 0.1)) + 1e-14
        return np.minimum(np.hypot(*(X - 1.5).T) - 1, thin)

    result = run(sine, al.Domain(SQUARE, where=al.Constraint(off, ONE)), ONE, 0.5)
    assert not result.met and "too thin" in result.remedy and result.calls < 50
    assert result.certificate.bound > 1


def test_certify_bounds_any_model_over_the_region_alone():
    domain, points = SHAPES["ring"]
    X, model = (
        domain.from_unit(domain.cover.inside[:150]),
        al.Wrapped(lambda X: 2 + X[:, 0] / 9, 1 / 9),
    )
    worst = worst_case(lipschitz_corridor(X, sine(X), 1), model.predict)(points).max()
    certificate = al.certify(model, X, sine(X), domain, ONE)
    assert worst <= certificate.bound <= 1.03 * worst and certificate.attained <= 1.02 * worst
    with pytest.raises(al.InputError, match="cuts through cells"):
        al.certify(model, X, sine(X), domain, AXES)


def test_a_change_of_sign_across_a_gap_is_no_zero():
    apart = al.Domain([(-3, 3)], where=al.Constraint(lambda X: 1 - abs(X[:, 0]), ONE))
    assert run(lambda X: X[:, 0], apart, ONE, al.Relative(0.1)).met
    assert run(lambda X: X[:, 0] - 0.5, al.Domain([al.Integer(-9, 9)]), ONE, al.Relative(0.1)).met
    assert "crosses zero" in run(lambda X: X[:, 0] - 2, apart, ONE, al.Relative(0.1)).remedy


@pytest.mark.parametrize("target", [0.01, al.Maximum(0.01)])
def test_a_few_whole_numbers_are_each_run_once(target):
    domain = al.Domain([al.Integer(0, 2), al.Integer(0, 1)])
    assert run(sine, domain, ONE, target).stop == "target"
    assert al.Loop(None, domain, ONE, target=0.01).forecast().calls == 6


@pytest.mark.parametrize("seed", range(12))
def test_lattices_lie_on_the_levels_and_cover_them(seed):
    rng, norm = np.random.default_rng(seed), [1, 2, np.inf][seed % 3]
    sides, levels = rng.uniform(1, 9, 3), np.array([rng.integers(2, 12), rng.integers(2, 40), 0.0])
    whole = [np.linspace(0, 1, int(n) or 25) for n in levels]
    points = covering_lattice(tuple(sides), norm, tuple(levels)).points()
    ranks = points[:, :2] * (levels[:2] - 1)
    assert np.allclose(ranks, ranks.round())
    assert KDTree(points * sides).query(grid(*whole) * sides, p=norm)[0].max() <= 1 + 1e-9
    lattice = thinnest(tuple(sides), tuple(levels))
    points = lattice.points()
    points[:, :2] = np.round(points[:, :2] * (levels[:2] - 1)) / (levels[:2] - 1)
    assert len(points) == lattice.count
    assert KDTree(points * sides).query(grid(*whole) * sides)[0].max() <= 1 + 1e-9


@pytest.mark.parametrize(("d", "m"), [(2, 2), (7, 1)])
def test_a_curvature_band_uses_nothing_outside_a_convex_region(d, m):
    """So it can be no tighter than the best weights at a point, which need only straight lines."""
    rng, low, high = np.random.default_rng(d), -0.5, 2.0
    domain = al.Domain([(0, 1)] * d, where=LinearConstraint(np.ones(d), ub=d / 2))
    X = domain.cover.inside[: d + 3]
    y = (X**2).sum(1, keepdims=True) * rng.uniform(low, high, m) / 2
    own = corridor(al.Curvature(low=low, high=high), X, y, domain=domain)
    boxes, points = random_boxes(rng, 25, d)
    rows, points = np.c_[np.ones(len(X)), X].T, points[:, -6:]

    def ceiling(x, y, low, high):
        halves = ((X - x) ** 2).sum(1) / 2
        cost = np.r_[y - low * halves, high * halves - y]
        return linprog(cost, A_eq=np.hstack([rows, -rows]), b_eq=[1, *x]).fun - 1e-7

    upper = np.apply_along_axis(ceiling, 2, points, y[:, -1], low, high)[..., None]
    lower = -np.apply_along_axis(ceiling, 2, points, -y[:, -1], -high, -low)[..., None]
    band = own.band(boxes)
    last = Band(band.low[:, -1:], band.high[:, -1:], band.slope[:, -1:])
    assert_holds(last, boxes, points, lower, upper)


@pytest.mark.parametrize(("d", "m"), [(1, 1), (2, 2), (3, 1), (2, 9)])
def test_a_curvature_band_holds_what_any_corner_weights_prove_when_blended(d, m, monkeypatch):
    """The weights are random and large, where the best ones would seldom need the allowance."""
    rng, low, high = np.random.default_rng(d), -0.5, 2.0
    domain = al.Domain([(0, 1)] * d, where=LinearConstraint(np.ones(d), ub=d / 2))
    X = domain.cover.inside[: d + 4]
    own = corridor(al.Curvature(low=low, high=high), X, rng.random((len(X), m)), domain=domain)
    X, y, sets, q = own.sites.u, own.sites.y[:, -1], *((2, m) if m < 9 else (1, 1))

    def weights(u):
        draws = [np.random.default_rng(x.view(np.uint64)).random((sets, q, len(X))) for x in u + 0]
        index = np.argsort(draws)[..., : d + 1]
        rows = np.c_[np.ones(len(X)), X][index].swapaxes(-1, -2)
        found = np.linalg.solve(rows, np.c_[np.ones(len(u)), u][:, None, None, :, None])[..., 0]
        return index.transpose(1, 0, 3, 2), found.transpose(1, 0, 3, 2), None

    def proven(weights, x, index, first, second):
        halves = ((X[index] - x) ** 2).sum(-1) / 2
        return (weights * (y[index] - np.where(weights > 0, first, second) * halves)).sum(-1)

    monkeypatch.setattr(own.sites, "weights", weights)
    (boxes, points), ends = random_boxes(rng, 40, d), np.zeros((2, 40, 30, 1))
    start, stop = boxes.low.numpy(), boxes.high.numpy()
    shares = (points - start[:, None]) / (stop - start)[:, None]
    for bits in np.ndindex((2,) * d):
        index, found, _ = weights(corner := np.where(bits, stop, start))
        sites, found, rows = index[..., -1], found[..., -1], np.arange(40)
        for end, limits, best in (0, (high, low), np.argmax), (1, (low, high), np.argmin):
            taken = best(proven(found, corner[:, None], sites, *limits), 0), rows
            terms = found[taken][:, None], points[:, :, None], sites[taken][:, None], *limits
            ends[end, ..., 0] += np.where(bits, shares, 1 - shares).prod(-1) * proven(*terms)
    band = own.band(boxes)
    assert_holds(
        Band(band.low[:, -1:], band.high[:, -1:], band.slope[:, -1:]), boxes, points, *ends
    )
