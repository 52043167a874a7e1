"""Where f may come to a point, as a distance does, in a gap between the runs.

The runs around such a tip all lie on smooth flanks, so they predict each other well, and the bars
are low while the fit rounds the tip off. But a cone at the right place makes the runs far likelier.
"""

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial.distance import cdist

from ..arrays import Array, first_of_each
from .atlas import Atlas, one_thread
from .patch import OVERLAP, Patch
from .survey import climb, survey

_CLOSE = 0.15  # of the allowed error: a patch whose bars are lower hides no tip that matters
_EVIDENT = 15.0  # times what a shape taken at random would explain: the least that a cone must
_MATTERS = 0.3  # of the aim. A fit can be off by three times what its cone foretells
_RUNS_PER_RIVAL = 100  # a large patch is slow to refit, so it offers more places at a time

# A patch is replaced when it gets a new run, so each is searched only once.
_searched: WeakKeyDictionary[Patch, tuple[Array, Array, Array]] = WeakKeyDictionary()


def tips(atlas: Atlas, aim: float) -> Array:
    """Unit points (k, d): in each patch, the likeliest tips, if the fit may be far off there."""
    found = []
    with one_thread():
        for patch, bars in zip(atlas.patches, atlas.surveys, strict=True):
            if bars.values[0] > _CLOSE:
                if patch not in _searched:
                    _searched[patch] = _likeliest(patch)
                u, errors, shares = _searched[patch]
                room = np.atleast_2d(atlas.room(u, atlas.predict(u))).min(1, keepdims=True)
                evident = shares * len(patch.sites) > _EVIDENT
                worth = (evident & (errors > _MATTERS * aim * room)).any(1)
                worth[1] &= ~worth[0]  # the two stand for one tip
                found.append(u[worth])
    return np.vstack([atlas.patches[0].sites[:0], *found])


def _likeliest(patch: Patch) -> tuple[Array, Array, Array]:
    """Places (b, d), with their `_cones`: where a climb ends, where it starts, and any rivals.

    The climb pins the tip down, but it may slide to one that has its run, so the start is kept.
    """
    rng, window = np.random.default_rng(len(patch.sites)), patch.window(OVERLAP / 2)
    cones = partial(_cones, patch, patch.contrasts(patch.values))
    starts = np.vstack([window.scattered(rng), patch.survey.points])
    u = survey(lambda u: _merit(*cones(u)), window, starts, patch.sites, rng).points
    apart = first_of_each(cdist(u, patch.sites).argmin(1))
    u = u[apart[: 1 + len(patch.sites) // _RUNS_PER_RIVAL]]  # the best one beside each run
    column = _merit(*cones(u[:1])).argmax()
    u = np.vstack([climb(lambda u: cones(u)[1][:, column], window, u[0])[0], u])
    return u, *cones(u)


def _cones(patch: Patch, contrasts: Array, u: Array) -> tuple[Array, Array]:
    """Fit a cone at each point (b, d) to the runs, by generalised least squares.

    Returns how far the interpolant would then be off at the tip, and the share of the runs'
    `contrasts` that the cone explains. Each has shape (b, 2k): for the patch's k columns, with a
    cone that is round in the kernel's metric, and then one that is round in the cube.
    """
    errors, shares, metric = [], [], patch.kernel.metric
    basis = patch.contrasts(patch.basis(u).T)
    for heights in cdist(u @ metric, patch.sites @ metric), cdist(u, patch.sites):
        shapes = patch.contrasts(heights.T)
        rounded = patch.level(heights.T) + np.einsum("ij,ij->j", basis, shapes)  # its fit, at u
        sizes = np.einsum("ij,ij->j", shapes, shapes)[:, None] + 1e-300
        slopes = shapes.T @ contrasts / sizes
        errors.append(abs(slopes * rounded[:, None]))
        shares.append(slopes**2 * sizes / ((contrasts**2).sum(0) + 1e-300))
    return np.hstack(errors), np.hstack(shares)


def _merit(errors: Array, shares: Array) -> Array:
    """A tip that has its run is the most evident of all, and must not hide one that has none."""
    return errors * shares**2
