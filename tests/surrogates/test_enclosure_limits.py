"""Functions for which one term of a surrogate's bound is all that holds it up."""

from math import comb

import numpy as np
import pytest
import torch

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.surrogates import enclosed
from adaptive_lip.surrogates.chebyshev import ChebyshevSum
from adaptive_lip.surrogates.frozen import Reframed
from adaptive_lip.surrogates.gp.kernel_sum import KernelSum
from adaptive_lip.surrogates.networks.orthogonal import OrthogonalLayers
from adaptive_lip.surrogates.networks.sandwich import SandwichLayers

ONE = torch.ones(1, dtype=torch.float64)
ORDERS = pytest.mark.parametrize("m", [1, 150])  # remainders of order 3 and 2


def kernels(z, weights, widths=1.0, m=1, offset=0.0, scale=0.2):
    return KernelSum(
        scales=[scale],
        z=np.reshape(z, (-1, 1)),
        widths=np.ones(len(z)) * widths,
        weights=np.outer(weights, np.ones(m)),
        tilt=np.zeros((1, m)),
        offset=np.full(m, offset),
    )


def difference(order, step, m=1):
    """As the step shrinks, no sum of the same norm has a larger derivative of this order."""
    k = np.arange(order + 1)
    return kernels(step * (k - order / 2), [(-1) ** i * comb(order, i) for i in k], m=m)


def polynomial(coefficients, m=1, offset=0.0):
    return ChebyshevSum(
        powers=np.arange(len(coefficients))[:, None],
        coefficients=np.outer(coefficients, np.ones(m)),
        offset=np.full(m, offset),
    )


def slopes(function, u):
    u = u.clone().requires_grad_()
    return torch.autograd.grad(function(u)[:, 0].sum(), u)[0]


def assert_bands_hold(function, halves, gradients=True):
    """On boxes all along the unit interval. The comparison is in extended precision."""
    centre = torch.linspace(0, 1, 201, dtype=torch.float64)[:, None]
    for half in halves:
        boxes = Boxes((centre - half).clamp(0, 1), (centre + half).clamp(0, 1))
        band, enclosure = function.band(boxes), gradients and function.gradient(boxes)
        for share in np.linspace(0, 1, 9):
            u = boxes.low.lerp(boxes.high, share)
            plane = band.slope[..., 0].numpy() * np.longdouble(u - boxes.centre)
            level = function(u).numpy() - plane
            assert (band.low.numpy() <= level).all() and (level <= band.high.numpy()).all()
            if enclosure:
                assert (
                    (slopes(function, u) - enclosure[0][:, 0]).abs() <= enclosure[1][:, 0]
                ).all()


@ORDERS
@pytest.mark.parametrize("step", [0.1, 1e-3, 1e-5])  # with the last two, the norm is all rounding
@pytest.mark.parametrize("order", [1, 2, 3])
def test_broad_kernels_that_reach_their_norm(order, step, m):
    function = difference(order, step, m)
    assert_bands_hold(function, [1e-3, 0.03, 0.3])
    assert slopes(function, ONE[None] / 2).abs() <= function.ceiling(ONE, Boxes.cube(1))[0]


@ORDERS
def test_one_local_kernel(m):
    function = kernels([0.0], [1.0], widths=0.1, m=m)
    assert_bands_hold(function, [1e-4, 0.01, 0.1, 0.4])


@ORDERS
@pytest.mark.parametrize("degree", [2, 3, 4, 9, 30])
def test_one_chebyshev_term(degree, m):
    assert_bands_hold(polynomial(np.eye(degree + 1)[degree], m), [1e-4, 0.003, 0.1])


def cancelling_network():
    """Two neurons whose large biases cancel in the output."""
    own = {"gain": [1.0], "bias": [[1e7, 1e7]], "last": [[1.0], [-1.0]], "offset": [0.0]}
    return OrthogonalLayers(W=[[[1.0, 0.3], [0, 0]]], leak=np.ones(2), **own)


@pytest.mark.parametrize(
    "function",
    [
        kernels([0.0, 1e-7], [1e7, -1e7]),
        kernels([0.0], [1e-3], offset=1e7),
        polynomial([0.1, 0.7, 0.3]),
        polynomial([0.0, 1e-3], offset=1e7),
        cancelling_network(),
    ],
    ids=["weights", "kernel offset", "coefficients", "polynomial offset", "biases"],
)
def test_boxes_so_small_that_only_rounding_counts(function):
    assert_bands_hold(function, [1e-16, 1e-13, 1e-9, 1e-6], gradients=False)


@pytest.mark.parametrize(
    ("own", "seen"),
    [
        ((1, 1e3), al.Log(1, 1e3)),
        (al.Log(1, 1e3), (1, 1e3)),
        ((0.5, 0.5001), (0, 1)),
    ],
)
def test_a_line_seen_from_another_domain(own, seen):
    function = Reframed(polynomial([0.0, 1.0]), al.Domain([own]), al.Domain([seen]))
    assert_bands_hold(function, [1e-13, 1e-6, 0.05, 1.0], gradients=False)
    steepest = slopes(function, torch.tensor([[0.0], [1.0]]).double()).abs().max()
    assert steepest <= function.lipschitz(ONE, Boxes.cube(1)) <= 1.02 * steepest


@pytest.mark.parametrize("work", [1, 3e6, 1e7])
def test_the_search_bounds_a_peak_that_it_never_lands_on(monkeypatch, work):
    monkeypatch.setattr(enclosed, "WORK", work)
    function = kernels([0.123], [1.0], widths=0.01)
    assert function.lipschitz(ONE, Boxes.cube(1)) >= np.exp(-0.5) / (0.01 * 0.2)


def test_networks_that_reach_the_constant_of_their_weights():
    own = {"gain": [3.0], "bias": np.zeros((2, 1)), "last": [[0.5]], "offset": [0.0]}
    weights = np.full((2, 1, 1), 1.5)
    for function in (
        SandwichLayers(A=weights, B=weights, psi=[[2.0], [0.1]], leak=np.zeros(0), **own),
        OrthogonalLayers(W=weights, leak=np.ones(1), **own),
    ):
        steepest = slopes(function, ONE[None] / 2).item()
        assert steepest <= function.ceiling(ONE, Boxes.cube(1)) <= 1.001 * steepest
