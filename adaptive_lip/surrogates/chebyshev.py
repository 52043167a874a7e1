"""A frozen polynomial in the Chebyshev basis, enclosed from its coefficients."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from ..band import Boxes
from ..compute import host
from .enclosed import UNIT
from .taylor import Expansion, Taylor, affordable_order


def basis(u: Tensor, powers: Tensor, degree: int) -> Tensor:
    """Shape (b, k): Π_j T_{powers[k, j]}(2u_j − 1), for integer powers of at most `degree`."""
    x = 2 * u.T - 1
    twice, terms = 2 * x, [torch.ones_like(x), x]
    for _ in range(degree - 1):
        terms.append(twice * terms[-1] - terms[-2])
    table = torch.stack(terms, 1)
    product = table[0].index_select(0, powers[:, 0])
    for j in range(1, powers.shape[1]):
        product = product * table[j].index_select(0, powers[:, j])
    return product.T


class ChebyshevSum(Taylor):
    """offset + Σ_k coefficients_k·Π_j T_{powers[k, j]}(2u_j − 1), with all lower powers listed."""

    powers: Tensor  # (k, d)
    coefficients: Tensor  # (k, m)
    offset: Tensor  # (m,)
    index: Tensor  # `powers` as integers; this and the rest are derived
    derivatives: Tensor  # the coefficients of the value, the gradient and any Hessian
    masses: Tensor  # |coefficients|
    higher: Tensor  # (k, m, 1 + d); the masses that a Taylor form leaves out, times [1, powers]

    def __init__(self, **arrays: Any) -> None:
        super().__init__(**arrays)
        (k, d), m = self.powers.shape, len(self.offset)
        self.derive("index", self.powers.long())
        self.degree, self.order = int(self.powers.sum(1).max()), affordable_order(d, m)
        along = [_differentiation(host(self.index).tolist(), j) for j in range(d)]
        columns = [host(self.coefficients)]
        columns += [matrix @ columns[0] for matrix in along]
        if self.order == 3:
            columns += [matrix @ slope for slope in columns[1:] for matrix in along]
        table = torch.stack([self.offset.new_tensor(column) for column in columns], -1)
        self.derive("derivatives", table.flatten(1))
        self.derive("masses", self.coefficients.abs())
        higher = self.masses * (self.powers.sum(1, keepdim=True) >= self.order)
        factors = torch.cat([torch.ones_like(self.powers[:, :1]), self.powers], 1)
        self.derive("higher", higher[:, :, None] * factors[:, None])
        # The recurrence computes T_n to within 1.5·n² roundings of its largest value.
        self._rounding = UNIT * (k + 4 * self.degree**2 + 2 * d + 16)
        self.forward_footprint = 4 * (k + m + d * (self.degree + 2))
        self.footprint = 2 * self.forward_footprint + 4 * self.derivatives.shape[1]

    def forward(self, u: Tensor) -> Tensor:
        return basis(u, self.index, self.degree) @ self.coefficients + self.offset

    def expand(self, boxes: Boxes) -> Expansion:
        (b, d), m, order = boxes.low.shape, len(self.offset), self.order
        sums = basis(boxes.centre, self.index, self.degree) @ self.derivatives
        sums = sums.view(b, m, self.derivatives.shape[1] // m)
        hessian = sums[..., d + 1 :].unflatten(-1, (d, d)) if order == 3 else None

        rates, growth = self._rates(boxes)
        change = (rates * boxes.half) @ self.powers.T
        bend = growth * change ** (order - 1) / (order - 1)
        remainder = (bend * change / order) @ self.higher[..., 0]
        slope_remainder = (bend @ self.higher[..., 1:].flatten(1)).view(b, m, d) * rates[:, None]

        # A derivative's coefficients sum to at most 2·degree² times the function's.
        steep = 2.0 * self.degree**2
        swing = 1 + steep * boxes.half.sum(1, keepdim=True)
        rounding = self._rounding * swing * (growth @ self.masses)
        return Expansion(
            sums[..., 0] + self.offset,
            sums[..., 1 : d + 1],
            hessian,
            remainder + 2 * swing * rounding,
            slope_remainder + steep * rounding[..., None],
        )

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        rates, growth = self._rates(box)
        slopes = (growth.T * self.masses).T @ self.powers * rates
        return (slopes / lengths).norm(dim=1) * (1 + self._rounding)

    def _rates(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """Rates (b, d) and growth (b, k): each of a term's first three derivatives along u_j
        multiplies its limit, the growth, by at most power_j·rate_j.

        With |x| ≤ ρ, Markov's inequality gives n² for each derivative of T_n, and Bernstein's,
        used on three nested intervals, n·√(3/(1 − ρ²)). Outside [−1, 1], |T_n| ≤ exp(n·acosh ρ).
        """
        far = ((2 * boxes.centre - 1).abs() + 2 * boxes.half) * (1 + 4 * UNIT)
        rates = 2 * (3.001 / (1 - far**2).clamp(min=0)).sqrt().clamp(max=self.degree)
        return rates, (far.clamp(min=1).acosh() @ self.powers.T).exp_()


def _differentiation(powers: list[list[int]], axis: int) -> Any:
    """The sparse matrix of ∂/∂u on coefficients: T_n′ = 2n·(T_{n−1} + T_{n−3} + …), T_0 halved."""
    place = {tuple(power): k for k, power in enumerate(powers)}
    rows, columns, values = [], [], []
    for k, power in enumerate(powers):
        for lower in range(power[axis] - 1, -1, -2):
            rows.append(place[(*power[:axis], lower, *power[axis + 1 :])])
            columns.append(k)
            values.append((4.0 if lower else 2.0) * power[axis])
    return sparse.csr_array((values, (rows, columns)), shape=(len(powers), len(powers)))
