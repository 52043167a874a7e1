"""The strategy that suits a study."""

import numpy as np

from ..bounds.guarded import Held
from ..errors import InputError
from ..learning.strategy import Estimating
from ..study import Study
from .certifying import BareModel, GuardedModel
from .strategy import Strategy


def strategy_for(study: Study, rng: np.random.Generator) -> Strategy:
    if study.method.name == "estimate" or not study.corridor(study.no_samples()).closes:
        return Estimating(study, rng)
    if study.coverage:
        raise InputError(
            "coverage sets the audit of an estimate, and these assumptions give a certified bound. "
            "Leave it out; result.audit(simulator) audits any result."
        )
    if study.surrogate is None or isinstance(study.surrogate, Held):
        return GuardedModel(study, rng)
    return BareModel(study, rng, study.surrogate)
