"""The strategy that suits a study."""

import numpy as np

from ..bounds.guarded import Held
from ..study import Study
from .certifying import BareModel, GuardedModel
from .strategy import Strategy


def strategy_for(study: Study, rng: np.random.Generator) -> Strategy:
    if study.surrogate is None or isinstance(study.surrogate, Held):
        return GuardedModel(study, rng)
    return BareModel(study, rng, study.surrogate)
