"""Whether a point is in a domain, as a program that compiled code runs beside the model."""

from functools import reduce
from typing import Any

import numpy as np
import torch

from ..domain import Domain
from ..domain.where import SLACK, Linear
from .base import Program
from .tracing import trace

# What compiled code returns for a point where the bound does not hold. The lowest that fits wins.
STATUSES = {
    1: "is outside the box, or is NaN",
    2: "has a discrete input at none of its values",
    3: "breaks a linear limit",
}
# A point may miss a face or a level by this share of its size, as arithmetic leaves it. On a Log
# axis it is more, as exp magnifies a logarithm's rounding. Neither is over a share of the axis.
_ROUNDING, _LOG_ROUNDING, _OF_AXIS = 2.0**-50, 2.0**-45, 1e-6


def admission(domain: Domain) -> Program:
    """From X to one of the `STATUSES`, or 0. A `where` that is code is not tested."""

    ends = np.array([domain.low, domain.high])
    size = np.where(domain.log, _LOG_ROUNDING * abs(ends), _ROUNDING * abs(ends).max(0))
    past = np.minimum(size, _OF_AXIS * np.where(domain.free, domain.high - domain.low, np.inf))
    box = domain.low - past[0], domain.high + past[1]

    def status(X: Any) -> Any:
        levels = [X[:, j, None].floor() == X[:, j, None] for j in np.flatnonzero(domain.whole)]
        for j, choice in domain.choices.items():
            codes = torch.tensor(choice.codes)
            levels.append(_count((X[:, j, None] - codes).abs() <= _ROUNDING * codes.abs()) > 0)
        limits = []
        for limit in domain.limits:
            if isinstance(limit, Linear):
                far = np.where(domain.log, 0, np.maximum(abs(domain.low), abs(domain.high)))
                room, own = SLACK * (abs(limit.A) @ far), SLACK * abs(limit.A) * domain.log
                for A, low, high in (
                    (limit.A + own, limit.low - room, np.full_like(room, np.inf)),
                    (limit.A - own, np.full_like(room, -np.inf), limit.high + room),
                ):
                    limits.append(_between(X @ torch.tensor(A.T), low, high))
        found = torch.zeros_like(X[:, :1])
        for code, tests in (3, limits), (2, levels), (1, [_between(X, *box)]):
            if tests:
                found = torch.where(reduce(torch.logical_and, tests), found, float(code))
        return found

    return trace(status, len(domain.names))


def _between(values: Any, low: np.ndarray, high: np.ndarray) -> Any:
    return _count((values >= torch.tensor(low)) & (values <= torch.tensor(high))) == len(low)


def _count(flags: Any) -> Any:
    return flags.long().sum(1, keepdim=True)
