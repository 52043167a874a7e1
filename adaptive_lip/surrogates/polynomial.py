"""A least-squares polynomial that picks its own degree."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ..arrays import Index, count
from ..errors import InputError
from .base import Surrogate
from .chebyshev import ChebyshevSum, basis
from .model import Training
from .targets import Targets

_TERMS, _DEGREE = 3000, 60  # the most of each that a user may ask for
_AUTOMATIC_TERMS = 1300  # the most when the degree is chosen, which takes several fits
_ROWS = 4000  # that a fit starts on, or eight for each term if more; rows that it misses are added
_ROW_WORK = 2000  # floats that a typical fit writes for each row, over all its passes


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
        targets = Targets(training, default=1e-7, work=_ROW_WORK * len(training.samples))
        (n, d), missed = targets.u.shape, targets.rows(0)
        # On a lattice, an input's power can be no higher than its levels can tell apart.
        some = targets.u[targets.rows(100_000)]
        limits = [min(len(column.unique()), _DEGREE + 1) for column in some.T]
        sizes = reduce(np.convolve, map(np.ones, limits)).cumsum()[: _DEGREE + 1]
        if self.degree is None:
            # Half as many samples again as terms keep the fit from swinging between them.
            most = max(min(n / 1.5, _AUTOMATIC_TERMS), min(n, d + 1))
            top = int((sizes <= most).sum()) - 1
            lowest, highest = 0, min(top, 4)
        else:
            asked = count(self.degree, "degree", 0)
            lowest = highest = top = min(asked, len(sizes) - 1)
            if asked > _DEGREE or sizes[top] > _TERMS:
                raise InputError(
                    f"degree must be at most {_DEGREE} and give at most {_TERMS:,} terms; got "
                    f"{asked} in {d} inputs. Lower it, or leave it as None."
                )
        while True:
            rows = torch.cat([targets.rows(max(_ROWS, 8 * int(sizes[highest]))), missed]).unique()
            function = _least_squares(targets, rows, _powers(limits, highest), lowest)
            excess = targets.excess(targets.residual(function))
            # A choice far under the degrees on offer means that more would only fit noise.
            if excess.max() <= 1 or highest == top or function.degree < highest - 8:
                return function
            missed = torch.cat([missed, excess.topk(min(n, _ROWS // 8)).indices])
            highest = min(top, highest + max(1, highest // d))


def _powers(limits: list[int], degree: int) -> Index:
    """Shape (k, d): all powers under `limits` that sum to at most `degree`, lowest sum first."""
    powers: list[tuple[int, ...]] = [()]
    for limit in limits:
        powers = [(*old, k) for old in powers for k in range(min(limit, degree - sum(old) + 1))]
    return np.array(sorted(powers, key=sum))


def _least_squares(targets: Targets, rows: Tensor, terms: Index, lowest: int) -> ChebyshevSum:
    """The best fit from degree `lowest` up. Terms are nested, so one factorisation serves all."""
    u, y, ends = targets.u[rows], targets.y[rows], np.bincount(terms.sum(1)).cumsum().tolist()
    powers, highest = u.new_tensor(terms), len(ends) - 1
    design = basis(u, powers.long(), highest)
    # Where the samples cannot tell terms apart, the ridge prefers the lower.
    ridge = 1e-13 * len(u) * (1 + powers.sum(1)) ** 3
    factor = torch.linalg.cholesky(design.T @ design + torch.diag(ridge), upper=True)
    columns = torch.linalg.solve_triangular(factor, design, upper=True, left=False)
    shares = columns.T @ y

    # Leave-one-out errors follow from the leverages, with no further fit.
    residual, leverage, start = y, torch.zeros_like(y[:, :1]), 0
    size, least = ends[lowest], torch.inf
    for degree in range(lowest, highest + 1):
        end = ends[degree]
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
