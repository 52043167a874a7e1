"""The enclosures that all networks share, against dense sampling and autograd."""

import numpy as np
import pytest
import torch

from adaptive_lip.band import Boxes
from adaptive_lip.surrogates.graph.activations import FAMILIES, FIXED
from adaptive_lip.surrogates.graph.builder import Builder
from adaptive_lip.surrogates.graph.layers import SINGLE
from adaptive_lip.surrogates.graph.network import Graph

PARAMETERS = {
    "leaky": [0.0, -1.0, 0.2, 2.5],
    "clip": [[-0.5, 1.0], [0.3, np.inf]],
    "power": [2.0, 3.0, 4.0, 0.5, 1.5, -1.0, -0.5],
}
EVERY = FIXED | {
    f"{name} {value}": FAMILIES[name](torch.tensor(value, dtype=torch.float64))
    for name, values in PARAMETERS.items()
    for value in values
}


def graph_of(width, write, unit=None):
    builder = Builder(width)
    builder.unit = unit or builder.unit
    return Graph(width, builder.finished(write(builder, builder.inputs)))


def box(low, high):
    return Boxes(*(torch.tensor([end], dtype=torch.float64) for end in (low, high)))


@pytest.mark.parametrize("name", EVERY)
def test_an_activation_keeps_to_its_chord_its_range_and_its_slopes(name):
    activation, rng = EVERY[name], np.random.default_rng(0)
    low = torch.tensor(rng.normal(0, 3, 600))
    if name == "log" or name.startswith("power") and name[-3:] not in ("2.0", "3.0", "4.0"):
        low = low.abs()
    high = low + torch.tensor(10 ** rng.uniform(-3, 1.3, 600))
    z = low.lerp(high, torch.linspace(1e-9, 1 - 1e-9, 401).double()[:, None]).requires_grad_()
    value = activation.value(z)
    (slope,) = torch.autograd.grad(value.sum(), z)
    chord, offset, gap, least, most = activation.relaxed(low, high)
    pad = 1e-13 * (1 + value.abs().amax(0))
    away = (value - chord * z - offset).abs()
    assert (away <= gap + pad).all() and ((least - pad <= value) & (value <= most + pad)).all()
    least, most = activation.slopes(low, high)
    assert ((least - pad <= slope) & (slope <= most + pad)).all()
    if not callable(bend := activation.curvature or 0):
        assert (gap <= away.amax(0) + bend * (high - low) ** 2 / 100 + 0.004 * (high - low)).all()


@pytest.mark.parametrize("name", [name for name in FIXED if type(FIXED[name].curvature) is float])
def test_a_stated_curvature_is_the_largest(name):
    z = torch.linspace(-8, 8, 16_001, dtype=torch.float64)
    largest = (FIXED[name].slope(z).diff() / z.diff()).abs().max()
    assert 0.995 * FIXED[name].curvature < largest <= FIXED[name].curvature


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "softplus", "elu", "gelu", "silu", "erf"])
@pytest.mark.parametrize("ends", [(-1e20, 1e20), (-1e18, 3.0), (-3.0, 1e18), (40.0, 900.0)])
def test_a_huge_interval_does_not_hide_the_bend(name, ends):
    graph, boxes = graph_of(1, lambda b, x: b.map(name, x)), box(ends[:1], ends[1:])
    z, band = torch.linspace(-50, 50, 201).double()[:, None].clamp(*ends), graph.band(boxes)
    level = graph(z) - band.slope[0] * (z - boxes.centre)
    assert ((band.low <= level) & (level <= band.high)).all()


def test_a_sine_far_from_zero_keeps_its_whole_range():
    graph, far = graph_of(1, lambda b, x: b.map("sin", x)), box([-1e30], [1e30])
    band = graph.band(far)
    assert band.low <= -1 and band.high >= 1 and graph.ceiling(far.high[0] / 1e30, far) >= 1


@pytest.mark.parametrize("size", range(1, 10))
def test_a_sorting_network_sorts(size):
    x = torch.tensor(np.random.default_rng(size).normal(size=(300, size)))
    np.testing.assert_allclose(graph_of(size, Builder.sort)(x), x.sort().values, atol=1e-14)


@pytest.mark.parametrize(
    ("write", "low", "high"),
    [
        (lambda b, x: b.clip(b.power(x, -1.0), -1.0, 1.0), -1.0, 2.0),
        (lambda b, x: b.map("tanh", b.power(x, 0.5)), -0.1, 1.0),
        (lambda b, x: b.map("log", b.add(b.map("exp", x), 1.0)), 0.0, 100.0),
    ],
    ids=["pole", "root of a negative", "float32 overflow"],
)
def test_a_value_that_may_not_be_finite_has_no_bound(write, low, high):
    graph, boxes = graph_of(1, write, SINGLE), box([low], [high])
    band = graph.band(boxes)
    assert band.low == -np.inf and band.high == np.inf and band.slope == 0
    assert graph.ceiling(torch.ones(1).double(), boxes) == np.inf
    assert graph.band(box([0.5], [0.6])).high.isfinite()


def test_a_root_is_enclosed_down_to_zero():
    graph = graph_of(2, lambda b, x: b.power(b.sum(list(b.power(x, 2.0)), [1.0, 1.0]), 0.5), SINGLE)
    band = graph.band(box([-1e-3, 0.0], [1e-3, 1e-3]))
    assert 0 < band.high - band.low < 2e-3


def test_the_worst_order_of_summing_stays_in_the_band():
    """Each small term is just under half of a float32 step at 1, so that all of them are lost."""
    x = np.append(1.0, np.full(63, 0.999 * SINGLE)).astype(np.float32)
    band = graph_of(64, lambda b, x: b.total(x, 0), SINGLE).band(box(x.tolist(), x.tolist()))
    assert band.low <= float(x.cumsum()[-1]) == 1 and band.low > 1 - 5 * SINGLE


def test_a_sum_after_an_exact_sort_is_still_rounded():
    graph = graph_of(2, lambda b, x: b.add(b.sort(x), 1.0), SINGLE)
    assert (graph.band(box([1e-8, 2e-8], [1e-8, 2e-8])).low <= 1).all()


def test_errors_do_not_grow_with_depth():
    rng = np.random.default_rng(0)

    def write(b, h):
        for _ in range(12):
            h = b.map("tanh", b.matmul(h, rng.normal(0, 1.2 / len(h) ** 0.5, (len(h), 48))))
        return b.total(h, 0, mean=True)

    band = graph_of(2, write, SINGLE).band(box([0.5, 0.5], [0.502, 0.502]))
    assert band.high - band.low < 1e-3
