"""Regions and choices on which a careless reading would give a wrong answer in silence."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import adaptive_lip as al


def test_a_choice_is_left_out_only_if_its_region_is_proven_empty():
    inputs = {"grade": al.Choice([1.0, 2.0]), "x": (0, 1), "y": (0, 1)}
    with pytest.raises(al.InputError, match="grade=2.0.*not proven empty"):
        al.Domain(inputs, where=LinearConstraint([1, 1, 0], ub=2)).check()
    (domain := al.Domain(inputs, where=LinearConstraint([1, 1, 0], ub=1.9))).check()
    assert len(domain.slices()) == 1


@pytest.mark.parametrize(
    "values", [[1, 2, 4, "auto"], ["off", 0, "auto", -1, -2.5], [1e17, "a", "b"]]
)
def test_numbers_among_texts_mean_themselves_in_any_array(values):
    domain = al.Domain({"n": al.Choice(values), "x": (0, 1)}).remembering({"n": ["old", -1.5, -4]})
    known = [*values, "old", -1.5, -4]
    X = domain.rows({"n": known, "x": 0.5})
    assert domain.shown(X)[:, 0].tolist() == known
    assert domain.admits(X).tolist() == [value in values for value in known]
    numbers = [value for value in values if not isinstance(value, str)]
    assert (
        domain.shown(domain.rows(np.array([[n, 0.5] for n in numbers])))[:, 0].tolist() == numbers
    )


def test_a_linear_limit_is_sharp_at_the_low_end_of_a_wide_log_axis():
    domain = al.Domain(dict.fromkeys("ab", al.Log(1e-14, 1)), where=LinearConstraint([1, -1], ub=0))
    X = np.array([[1e-12, 1e-14], [1e-13 * (1 + 1e-14), 1e-13]])
    assert domain.admits(X).tolist() == [False, True]
    low, high = np.array([[0.1, 0.0], [0.0, 0.0]]), np.array([[0.2, 0.05], [0.1, 0.1]])
    assert domain.cover.excludes(low, high).tolist() == [True, False]


def test_a_constraint_that_gained_a_tiny_piece_is_not_the_stored_one(tmp_path):
    def region(radius):
        def disc(X):
            return np.minimum(np.hypot(*(X - 0.3).T) - 0.25, np.hypot(*(X - 0.9).T) - radius)

        return al.Constraint(disc, al.Lipschitz(1))

    domain, store = al.Domain([(0, 1)] * 2, where=region(-1e-3)), tmp_path / "s.db"
    al.Loop(None, domain, al.Lipschitz(1), target=0.1, store=store)
    al.load(store, where=region(-1e-3))
    with pytest.raises(al.InputError, match="not the region"):
        al.load(store, where=region(1e-3))
    with pytest.raises(al.InputError, match="cannot stand in"):
        al.load(store, where=lambda X: region(-1e-3).function(X) <= 0)
    again = al.Domain(al.load(store).domain, where=region(-1e-3))
    assert not again.missing and again.state() == domain.state()
    assert al.Domain(al.load(store).domain, where=LinearConstraint([1, 1], ub=1)).missing
