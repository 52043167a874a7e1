"""Functions that sit exactly at curvature limits, and checks shared by both curvature suites."""

import numpy as np
import torch

import adaptive_lip as al
from adaptive_lip.assumptions.half_width import HalfWidth
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.designs.base import Requirement
from adaptive_lip.designs.lookup import design_for
from adaptive_lip.samples import Samples
from adaptive_lip.search.refinement import Refinement


def corridor(assumption, X, y, noise=0.0, domain=None):
    domain = al.Domain(domain or [(0, 1)] * np.shape(X)[1])
    return assumption.corridor(Samples.of(X, y, domain, noise), Compute())


def interval(corridor, u):
    return [side.numpy() for side in corridor.at(torch.tensor(np.array(u, float)))]


def half_width(corridor, rtol=0.01):
    return Refinement(HalfWidth(corridor)).tighten(rtol).bounds


def reaches(corridor, target):
    return not len(Refinement(HalfWidth(corridor), np.atleast_1d(target)).find_holes()[0])


def design(assumption, d, tolerance, X=None, f=None, noise=0.0, guarded=True, **need):
    X = np.empty((0, d)) if X is None else X
    y = np.zeros(len(X)) if f is None else f(X)
    return design_for(
        corridor(assumption, X, y, noise), Requirement(np.array([tolerance]), guarded, **need)
    )


def grid(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def spline(x, period):
    """Euler's spline: its second derivative is +1 and −1 in turn."""
    turn, along = np.divmod(x, period)
    return (2 * (turn % 2) - 1) * along * (period - along) / 2


def ridges(rng, d, low, high):
    """A function whose Hessian's eigenvalues are all at `low` or `high`, everywhere."""
    turn = np.linalg.qr(rng.normal(size=(d, d)))[0]
    periods, tilt = rng.uniform(0.1, 2, d), rng.normal(size=d)

    def f(X):
        waves = spline(X @ turn, periods).sum(-1)
        return (high - low) / 2 * waves + (high + low) / 4 * (X * X).sum(-1) + X @ tilt

    return f


def random_boxes(rng, count, d):
    """Boxes of many sizes, some on the faces, and points in each, corners included."""
    centre, half = rng.random((count, d)), 10 ** rng.uniform(-3, 0, (count, 1))
    low, high = (centre - half).clip(0, 1), (centre + half).clip(0, 1)
    share = rng.uniform(-0.3, 1.3, (count, 30, d)).clip(0, 1)
    points = (low[:, None] + share * (high - low)[:, None]).clip(low[:, None], high[:, None])
    return Boxes(torch.tensor(low), torch.tensor(high)), points


def assert_holds(band, boxes, points, lower, upper):
    """`lower` and `upper`, of shape (b, k, m), lie in the band at the points (b, k, d)."""
    plane = (points - boxes.centre.numpy()[:, None]) @ band.slope.numpy().mT
    assert (band.low.numpy()[:, None] + plane <= lower).all()
    assert (band.high.numpy()[:, None] + plane >= upper).all()
