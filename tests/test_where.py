"""Regions and discrete inputs: which points belong, which boxes are ruled out, and drawing."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.optimize import LinearConstraint

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.region import region_of

SQUARE = {"x": (-3, 3), "y": (-3, 3)}
MIXED = {
    "grade": al.Choice([7.0, 0.1, 2.3]),
    "corner": al.Choice(["slow", "fast"]),
    "fins": al.Integer(2, 9),
    "x": (0, 3),
}


def ring(X):
    return abs(np.hypot(*X.T) - 2) - 0.5


REGIONS = {
    "triangle": (SQUARE, LinearConstraint([1, 1], ub=0), 0.5),
    "ring": (SQUARE, al.Constraint(ring, al.Lipschitz(1)), 4 * np.pi / 36),
    "mask": (SQUARE, lambda X: ring(X) <= 0, 4 * np.pi / 36),
    "strip": (SQUARE, LinearConstraint([1, -1], -3e-5, 3e-5), 1e-5),
    "signs": (
        SQUARE,
        al.Constraint(lambda X: X[:, 0] ** 3 - X[:, 1], al.Slopes([(0, np.inf), (-1, -1)])),
        0.5,
    ),
    "two": (SQUARE, al.Constraint(lambda X: X - 1, al.Lipschitz(1)), 4 / 9),
    "mixture": ([(0, 1)] * 6, LinearConstraint(np.ones(6), ub=1), 1 / 720),
    "log": (
        {"p": al.Log(1, 100), "t": (0, 1)},
        al.Constraint(lambda X: np.log10(X[:, 0]) - 2 * X[:, 1], al.Slopes([(1, 1), (-2, -2)])),
        0.5,
    ),
    "mixed": (
        MIXED,
        al.Constraint(lambda X: X[:, 3] - 1 - (X[:, 1] == "fast"), al.Lipschitz(1)),
        0.5,
    ),
}


@pytest.mark.parametrize("name", REGIONS)
def test_draws_are_inside_and_no_box_around_one_is_ruled_out(name):
    inputs, where, volume = REGIONS[name]
    domain, rng = al.Domain(inputs, where=where), np.random.default_rng(1)
    domain.check()
    region = region_of(domain)
    assert domain.cover.volume == pytest.approx(volume, rel=0.12)
    moved = region.nearest(rng.random((300, domain.d)))
    u = np.vstack([region.draw(300, rng), region.spread(300, rng), moved])
    assert domain.contains(domain.from_unit(u)).all()
    reach = 10 ** rng.uniform(-6, 0, (len(u), 1)) * rng.random((2, *u.shape)) * ~domain.discrete
    boxes = Boxes(torch.tensor((u - reach[0]).clip(0)), torch.tensor((u + reach[1]).clip(max=1)))
    assert not region.excludes(boxes).any()
    u = torch.tensor(domain.snapped(rng.random((500, domain.d))))
    small = Boxes(u, (u + 1e-9 * torch.tensor(~domain.discrete)).clip(max=1))
    assert_array_equal(region.excludes(small), ~region.contains(u.numpy()))


def test_splitting_ends_at_exactly_the_levels():
    domain = al.Domain(MIXED)
    region, lengths = region_of(domain), torch.tensor([1, 1, 1, 1e-9]).double()
    boxes, done = region.hull(), []
    while len(boxes):
        halves = region.split(boxes, lengths)
        boxes = Boxes(torch.cat([h.low for h in halves]), torch.cat([h.high for h in halves]))
        flat = (boxes.half[:, :3] == 0).all(1)
        done, boxes = [*done, *boxes.low[flat].numpy()], boxes[~flat]
    found = sorted(map(tuple, domain.shown(domain.from_unit(np.array(done)))[:, :3]))
    assert found == [
        (g, c, n) for g in (0.1, 2.3, 7) for c in ("fast", "slow") for n in range(2, 10)
    ]


def test_text_goes_in_and_comes_out_as_text():
    domain = al.Domain(MIXED)
    X = domain.rows([[2.3, "fast", 4, 1.5], [7, " Slow", 9, 0]])
    assert domain.shown(X).tolist() == [[2.3, "fast", 4, 1.5], [7, "slow", 9, 0]]
    assert_array_equal(domain.rows({"x": 1.5, "fins": 4, "corner": "fast", "grade": 2.3}), X[:1])
    assert domain.describe(X[0]) == "grade=2.3, corner='fast', fins=4, x=1.5"
    assert not domain.admits(domain.rows([[2, "fast", 4, 1], [7, "fast", 4.5, 1]])).any()
    with pytest.raises(al.InputError, match="Did you mean 'fast'"):
        domain.rows([2.3, "fats", 4, 1.5])


def test_a_stored_domain_knows_its_code_again():
    limits = [LinearConstraint([1, 1], ub=0), al.Constraint(ring, al.Lipschitz(1))]
    domain, X = al.Domain(SQUARE, where=limits), np.array([[-2.0, 0], [-0.1, 0]])
    stored = al.Domain.restore(json.loads(json.dumps(domain.state(), allow_nan=False)))
    witnesses = domain.witnesses(X)
    assert stored == domain and stored.missing and not stored.probed
    assert stored.handed_back(witnesses).admits(X).tolist() == [True, False]
    assert stored.handed_back(witnesses, limits[1]) == domain
    wider = al.Constraint(lambda X: ring(X) - 1e-4, al.Lipschitz(1))
    with pytest.raises(al.InputError, match="not the region of this result"):
        stored.handed_back(witnesses, wider)
    for part in al.Domain(MIXED).slices():
        assert al.Domain.restore(part.state()) == part and part.d == 2


@pytest.mark.parametrize(
    "where, message",
    [
        (LinearConstraint([1, 1], lb=7), "empty"),
        ([LinearConstraint([1, 1], lb=1), LinearConstraint([1, 1], ub=0.5)], "empty"),
        (lambda X: X[:, 0] > 4, "empty"),
        (LinearConstraint([1, 1], 1, 1), "equality"),
        (LinearConstraint([1, 1, 1], ub=1), "each of the 2 inputs"),
        (al.Constraint(ring, al.Lipschitz(0.9)), "steeper than stated"),
        (al.Constraint(lambda X: ring(X) < 0, al.Lipschitz(1)), "a number for each row"),
        (ring, "True or False"),
        (lambda x: x[0] < x[1], "True or False for each row"),
        ("x < y", "where takes"),
    ],
)
def test_a_bad_region_is_refused_before_any_call(where, message):
    with pytest.raises(al.InputError, match=message):
        al.Loop(pytest.fail, al.Domain(SQUARE, where=where), al.Lipschitz(1), target=0.1).run()


def test_a_hybrid_runs_nothing_outside():
    domain = al.Domain({"a": (0, 0.9996), "b": (0, 1)}, where=LinearConstraint([1, 1], ub=1.5))
    result = al.Loop(np.sum, domain, al.Lipschitz(3), target=1, rng=0).run()
    hybrid = result.hybrid(pytest.fail, 1e-6)
    for x in [[1.0, 0.1], [0.9, 0.9], [0.7123, 0.7877 + 1e-13]]:
        with pytest.raises(al.InputError, match="never called"):
            hybrid(x)
