"""The strategy that suits a study."""

import numpy as np

from .errors import InputError
from .published.loops import Covering, WorstCells
from .strategies.base import Strategy
from .strategies.between_nodes import BetweenNodes
from .strategies.certified import Certified
from .strategies.estimated.answering import Answering
from .strategies.estimated.strategy import Estimating
from .strategies.on_mesh import OnMesh
from .strategies.per_choice import EachChoice
from .study import Study


def strategy_for(study: Study, rng: np.random.Generator) -> Strategy:
    if len(study.domain.choice_axes):
        return EachChoice(study, rng, strategy_for)
    method, samples = study.method, study.no_samples()
    if method.published and study.goal.error_limit(samples) is None:
        raise InputError(
            f"method={method.name!r} bounds an absolute error, so target must be a number. For "
            f"{study.goal}, use method='refine', the default."
        )
    if study.is_estimated:
        if study.mesh:
            raise InputError(
                "mesh needs an assumption that bounds f between the nodes, such as Lipschitz(K). "
                "To estimate the error at the nodes alone, leave out mesh and its axes: the field "
                "is then the output."
            )
        return (Answering if study.goal.error_limit(samples) is None else Estimating)(study, rng)
    if study.coverage:
        raise InputError(
            "coverage sets the audit of an estimate, and these assumptions give a certified bound. "
            "Leave it out; result.audit(simulator) audits any result."
        )
    if method.published:
        return (WorstCells if method.name == "grid" else Covering)(study, rng)
    if study.between:
        return BetweenNodes(study, rng)
    return (OnMesh if study.mesh else Certified)(study, rng)
