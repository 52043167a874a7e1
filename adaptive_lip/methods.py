"""The strategy that suits a study."""

import numpy as np

from .errors import InputError
from .published.loops import Covering, WorstCells
from .strategies.base import Strategy
from .strategies.certified import BareModel, GuardedModel
from .strategies.estimated import Estimating
from .strategies.on_mesh import BareOnMesh, GuardedOnMesh
from .study import Study
from .surrogates.guard import Held


def strategy_for(study: Study, rng: np.random.Generator) -> Strategy:
    method, corridor = study.method, study.corridor(study.no_samples())
    method.check(corridor)
    if method.name == "estimate" or not corridor.closes:
        if study.mesh:
            raise InputError(
                "mesh needs an assumption that bounds f between the nodes, such as Lipschitz(K). "
                "To estimate the error at the nodes alone, leave out mesh and its axes: the field "
                "is then the output."
            )
        return Estimating(study, rng)
    if study.coverage:
        raise InputError(
            "coverage sets the audit of an estimate, and these assumptions give a certified bound. "
            "Leave it out; result.audit(simulator) audits any result."
        )
    if method.name != "refine":
        return (WorstCells if method.name == "grid" else Covering)(study, rng)
    if study.surrogate is None or isinstance(study.surrogate, Held):
        return (GuardedOnMesh if study.mesh else GuardedModel)(study, rng)
    return (BareOnMesh if study.mesh else BareModel)(study, rng, study.surrogate)
