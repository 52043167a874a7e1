"""A least-squares polynomial that picks its own degree."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np
import torch
from torch import Tensor

from ..arrays import count
from ..errors import InputError
from .base import Surrogate, Training
from .chebyshev import ChebyshevSum, basis
from .targets import Targets

_TERMS, _DEGREE = 3000, 60  # the most of each
_AUTOMATIC_TERMS = 1300
_ROWS = 4000  # at least, and eight for each term; rows that a fit then misses are added


class Polynomial(Surrogate):
    """A polynomial in the Chebyshev basis, for smooth functions.

    Args:
        degree: the total degree. None takes the lowest that fits the samples closely enough, or
            else the one with the least leave-one-out error.
    """

    frozen = ChebyshevSum

    def __init__(self, *, degree: int | None = None) -> None:
        self.degree = degree

    @torch.no_grad()
    def _train(self, training: Training) -> ChebyshevSum:
        targets = Targets(training, default=1e-7)
        (n, d), missed = targets.u.shape, targets.rows(0)
        if self.degree is None:
            # Half as many samples again as terms keep the fit from swinging between them.
            most = max(min(n / 1.5, _AUTOMATIC_TERMS), min(n, d + 1))
            top = max(k for k in range(_DEGREE + 1) if comb(k + d, d) <= most)
            lowest, highest = 0, min(top, 4)
        else:
            lowest = highest = top = count(self.degree, "degree", 0)
            if top > _DEGREE or comb(top + d, d) > _TERMS:
                raise InputError(
                    f"degree must be at most {_DEGREE} and give at most {_TERMS:,} terms; {top} "
                    f"in {d} inputs gives {comb(top + d, d):,}. Lower it, or leave it as None."
                )
        while True:
            drawn = targets.rows(max(_ROWS, 8 * comb(highest + d, d)))
            function = _least_squares(targets, torch.cat([drawn, missed]).unique(), lowest, highest)
            excess = targets.excess(targets.residual(function))
            # A choice far under the degrees on offer means that more would only fit noise.
            if excess.max() <= 1 or highest == top or function.degree < highest - 8:
                return function
            missed = torch.cat([missed, excess.topk(min(n, _ROWS // 8)).indices])
            highest = min(top, highest + max(1, highest // d))


def _least_squares(targets: Targets, rows: Tensor, lowest: int, highest: int) -> ChebyshevSum:
    """The best fit among some degrees. Their terms are nested, so one factorisation serves all."""
    u, y = targets.u[rows], targets.y[rows]
    d = u.shape[1]
    terms = (t for k in range(highest + 1) for t in combinations_with_replacement(range(d), k))
    powers = u.new_tensor(np.array([[term.count(j) for j in range(d)] for term in terms]))
    design = basis(u, powers.long(), highest)
    # Where the samples cannot tell terms apart, as on a lattice, the ridge prefers the lower.
    ridge = 1e-13 * len(u) * (1 + powers.sum(1)) ** 3
    factor = torch.linalg.cholesky(design.T @ design + torch.diag(ridge), upper=True)
    columns = torch.linalg.solve_triangular(factor, design, upper=True, left=False)
    shares = columns.T @ y

    residual, leverage, start = y, torch.zeros_like(y[:, :1]), 0
    size, least = comb(lowest + d, d), torch.inf
    for degree in range(lowest, highest + 1):
        end = comb(degree + d, d)
        residual = residual - columns[:, start:end] @ shares[start:end]
        leverage = leverage + columns[:, start:end].square().sum(1, keepdim=True)
        left_out = float(targets.excess(residual / (1 - leverage).clamp(min=1e-4)).square().mean())
        if targets.excess(residual).max() <= 1 and (degree <= 1 or left_out < 4 * least):
            size = end
            break
        if left_out < least:
            size, least = end, left_out
        start = end
    solution = torch.linalg.solve_triangular(factor[:size, :size], shares[:size], upper=True)
    return ChebyshevSum(
        powers=powers[:size], coefficients=solution * targets.scale, offset=targets.offset
    )
