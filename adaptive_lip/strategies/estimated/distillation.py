"""Training a named surrogate until it is close to the interpolant that the estimate is about."""

from copy import copy, deepcopy
from dataclasses import replace

import numpy as np

from ...estimation.estimate import Estimate
from ...estimation.patchwork import Patchwork
from ...region import sobol
from ...samples import Samples
from ...study import Study
from ...surrogates.base import Surrogate
from ...surrogates.model import Model, Training

SHARE = 0.3  # of the target less the noise: what the model may add to the interpolant's error
_LESSONS = 3  # further fits, each on twice as many values of the interpolant


def model_for(
    estimate: Estimate, samples: Samples, study: Study, seed: int
) -> tuple[Model | None, Estimate]:
    """The study's model, without any guard, and the estimate of its error."""
    model = study.surrogate
    if model is not None and model.guarded:
        return (bare := model.bare()) and _trained(bare, samples, study, seed), estimate
    if model is None or isinstance(model, Patchwork):
        return Patchwork()._adopt(estimate.blend, samples.domain, samples.shape), estimate
    return _imitate(model, estimate, samples, study, seed)


def _trained(model: Model, samples: Samples, study: Study, seed: int, warm: bool = False) -> Model:
    """A fitted copy. The same samples and seed give the same model."""
    tolerance = SHARE / 3 * (study.tolerance(samples) - samples.noise) + samples.noise
    model = deepcopy(model) if isinstance(model, Surrogate) else copy(model)
    rng = np.random.default_rng(seed)
    return model.train(Training(samples, study.assumptions, tolerance, warm, study.compute, rng))


def _imitate(
    model: Model, estimate: Estimate, samples: Samples, study: Study, seed: int
) -> tuple[Model, Estimate]:
    """The model fitted to the runs, and the estimate of its error.

    Where the runs alone leave it far from the interpolant, it is also given the interpolant's
    values, which cost no calls.
    """
    target, domain, compute = study.tolerance(samples), samples.domain, study.compute
    allowed = np.maximum(target - estimate.bounds.max(0), SHARE * estimate.errors.max(0))
    if study.goal.about_model and study.goal.error_limit(samples) is None:
        allowed = SHARE * study.margin(samples)  # the errors are large where the goal allows it
    rng, lesson, tries = np.random.default_rng(seed), samples, []
    for turn in range(1 + _LESSONS * isinstance(model, Surrogate)):
        model = _trained(model, lesson, study, seed, warm=turn > 0)
        found = estimate.against(model.for_samples(samples, compute))
        tries.append((float((found.gaps / allowed).max()), model, found))
        if tries[-1][0] <= 1:
            break
        spread = 1.2 * sobol(max(len(samples), 200 * domain.d) << turn, domain.d, rng) - 0.1
        if domain.limits:  # or a small region would get points only on its edge
            spread[::2] = samples.region.spread(len(spread[::2]), rng)
        u = np.unique(np.vstack([samples.region.nearest(spread), found.worst]), axis=0)
        u, blend = np.vstack([lesson.u, u]), estimate.blend
        # At the runs too: their noise would keep the model that far from the interpolant.
        y, rows = compute.map(blend, u, blend.forward_footprint), np.arange(len(u))
        lesson = replace(samples, X=domain.from_unit(u), u=u, y=y, rows=rows, noise=0 * target)
    _, model, found = min(tries, key=lambda found: found[0])
    proven = found.proven(model.for_samples(samples, compute), samples, allowed / 10)
    # A proof in many inputs is too loose for any target. A user's own model must still have it.
    # More runs can make room for one that is a little loose, unless it takes most of the target.
    room = np.clip(study.margin(samples) / 2, allowed, 1.2 * allowed)
    usable = np.maximum(1.2 * found.gaps, room)
    if isinstance(model, Surrogate) and not (proven.gaps <= usable).all():
        return model, found.searched("The surrogate has too many inputs for a tight proof")
    return model, proven
