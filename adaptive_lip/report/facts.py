"""What a reviewer asks of a result, beyond its certificate."""

from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..estimation.parts import by_rows
from ..result import Result
from ..surrogates.model import Model

# The most runs at which a guarded model's residual is worked out. It is no part of the bound.
_PREDICTED = 100_000


def model_of(result: Result) -> Model | None:
    """The surrogate, unless there is none, or it is a user's own and was not handed back."""
    try:
        return result.surrogate
    except InputError:
        return None


def worst_output(result: Result) -> int:
    """The output whose bound is largest beside its target, as a flat index."""
    return int(
        (result.certificate.bounds.ravel() / result.study.tolerance(result.samples)).argmax()
    )


class Split(NamedTuple):
    """What one output's bound is made of. The first three add up to it.

    Attributes:
        misfit: the part that no run can remove. A guard keeps it at 0.
        residual: the surrogate's largest distance from a run; None for a guard on very many.
    """

    sampling: float
    misfit: float
    noise: float
    residual: float | None


def split(result: Result, output: int) -> Split | None:
    """None without a model or a finite bound."""
    model, samples = model_of(result), result.samples
    bound = float(result.certificate.bounds.ravel()[output])
    if model is None or np.isinf(bound):
        return None
    noise = min(float(samples.noise[output]), bound)
    if model.guarded and len(samples) > _PREDICTED:
        return Split(bound - noise, 0.0, noise, None)
    m = samples.y.shape[1]
    fitted = by_rows(lambda X: result.predict(X).reshape(-1, m)[:, [output]], samples.X, m)
    residual = float(np.abs(fitted[:, 0] - samples.y[:, output]).max())
    misfit = 0.0 if model.guarded else min(max(residual - noise, 0), bound - noise)
    return Split(bound - noise - misfit, misfit, noise, residual)
