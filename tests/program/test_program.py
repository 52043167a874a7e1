import numpy as np
import pytest
import torch

import adaptive_lip as al
from adaptive_lip.campaign.store import decode, encode
from adaptive_lip.export import onnx_graph
from adaptive_lip.export.torch_module import Portable
from adaptive_lip.goals.base import Goal
from adaptive_lip.program.base import Program
from adaptive_lip.program.derivative import differentiated
from adaptive_lip.program.lowering import lower
from adaptive_lip.program.native import Native
from adaptive_lip.program.tracing import inlined, selected, trace

from ..export.test_export import BOX, CASES, points, rising, told
from ..surrogates.test_surrogates import Plane, PlaneFunction

W = torch.tensor(np.random.default_rng(0).normal(size=(3, 4)))


def in_place(x):
    y = x @ W
    y.clamp_(-0.3, 0.1)
    return y


FUNCTIONS = {
    "identity": lambda x: x,
    "numbers": lambda x: (0.1 - x) / 0.3 + np.float64(0.7) * -x + 1 / (2 + x),
    "indices": lambda x: (x[:, None, ::2] * x[:, -1, None, None]).sum(-1, keepdim=True)[:, 0],
    "joins": lambda x: torch.cat([torch.stack([x, torch.ones_like(x)], -1).prod(2), x], 1),
    "reductions": lambda x: W.take(x.argmin(1))[:, None] + x.T.amax(0)[:, None],
    "masks": lambda x: torch.where((x > 0.2) & (x <= 0.7) | x.isinf(), (1e-12 * x).log1p(), 0.0),
    "layers": lambda x: torch.addmm(W[0], x, W).tanh().chunk(2, 1)[1],
    "in place": in_place,
    "curves": lambda x: (9 * x - 3).erf() + x.sigmoid() * x.sin() + x.cos() * (3 * x).expm1(),
    "powers": lambda x: x**0.3 + (1 + x).log() * x.sqrt() + 2**x,
    "reshapes": lambda x: (
        (x @ W).reshape(-1, 2, 2).amax(1) * (x[:, None] * W.T).reshape(-1, 6, 2).sum(1)
    ),
    "cells": lambda x: W.take((11 * x).floor().long()) * x,
    "switch": lambda x: selected(x[:, :1], [0.3, 0.7], [x, inlined(trace(torch.exp, 3), x), -x]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_stored_program_computes_what_was_traced_in_every_runtime(name):
    program = Program.restore(decode(encode(trace(FUNCTIONS[name], 3).state())))
    X = np.random.default_rng(1).random((50, 3))
    expected = FUNCTIONS[name](torch.tensor(X)).numpy()
    assert program.operations[-1].shape == [-1, expected.shape[1]]
    data = onnx_graph.serialized(Portable(program, al.Domain([(0, 1)] * 3), expected.shape[1:]), {})
    compiled = Native(code := lower(program))(X)[0]
    for found in program(torch.tensor(X)).numpy(), onnx_graph.evaluate(data, X), compiled:
        np.testing.assert_allclose(found, expected, rtol=1e-13)
    slopes = torch.func.jacrev(lambda x: FUNCTIONS[name](x).sum(0))(torch.tensor(X)).transpose(0, 1)
    np.testing.assert_allclose(Native(differentiated(code))(X)[0], slopes.flatten(1), 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: x.cumsum(1), "cumsum"),
        (lambda x: torch.add(x, x, alpha=2), "add"),
        (lambda x: x if x.sum(1) > 0 else -x, "bool"),
        (lambda x: x[..., :1], "Ellipsis"),
        (lambda x: x / len(x), "not a fixed list"),
        (lambda x: torch.tensor(np.asarray(x)), "not a fixed list"),
        (lambda x: x - x[0], "not a fixed list"),
    ],
)
def test_what_a_program_cannot_hold_is_refused_by_name(function, said):
    with pytest.raises(al.InputError, match=said):
        trace(function, 3)


def test_a_model_gives_its_program_unless_its_guard_has_no_formula():
    result, X = CASES["walls"](), points(BOX, 50)
    program = result.surrogate.program(result.domain)
    np.testing.assert_allclose(program(torch.tensor(X))[:, 0], result.predict(X), rtol=1e-13)
    curved = told(rising, [al.Lipschitz(2), al.Curvature(1)], "interpolant", n=10)
    assert curved.surrogate.program(curved.domain) is None


def test_a_trace_that_differs_from_predict_is_not_handed_over(monkeypatch):
    def through_a_view(self, u):
        y = u @ self.slopes + self.level
        y[:, :1].add_(0.5)
        return y

    monkeypatch.setattr(PlaneFunction, "forward", through_a_view)
    with pytest.raises(al.AdaptiveLipError, match="more than rounding"):
        told(rising, al.Lipschitz(1.1), Plane(), n=10).to_torch()


@pytest.mark.filterwarnings("error")
def test_a_goal_that_sets_no_limit_on_the_error_is_not_a_missed_target(tmp_path):
    class Positive(Goal):
        def tolerance(self, samples):
            return np.full(1, 1e-3)

        def excess(self, f, samples):
            return -f.low

    result = told(rising, al.Lipschitz(1.1), "interpolant", target=Positive(), n=10)
    module = result.export(tmp_path / "model.onnx")
    assert module.bound > 1e-3 and module.target is None and not module.notes
    assert module.met == result.met
