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


def admission(domain: Domain) -> Program:
    """From X to one of the `STATUSES`, or 0. A `where` that is code is not tested."""

    def status(X: Any) -> Any:
        levels = [X[:, j, None].floor() == X[:, j, None] for j in np.flatnonzero(domain.whole)]
        for j, choice in domain.choices.items():
            levels.append(_count(X[:, j, None] == torch.tensor(choice.codes)) > 0)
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
        for code, tests in (3, limits), (2, levels), (1, [_between(X, domain.low, domain.high)]):
            if tests:
                found = torch.where(reduce(torch.logical_and, tests), found, float(code))
        return found

    return trace(status, len(domain.names))


def _between(values: Any, low: np.ndarray, high: np.ndarray) -> Any:
    return _count((values >= torch.tensor(low)) & (values <= torch.tensor(high))) == len(low)


def _count(flags: Any) -> Any:
    return flags.long().sum(1, keepdim=True)
