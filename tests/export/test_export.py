import json
import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import adaptive_lip as al
from adaptive_lip.export import onnx_graph

BOX = {"a": (0.1, 0.8), "fixed": 3.0, "p": al.Log(1e3, 1e5)}
INF = np.inf


def rising(X):
    return 7.3 + np.sin(X[..., 0]) + 0.3 * np.sin(np.log10(X[..., 2]) - 4)


def pair(X):
    return np.stack([rising(X), 2 * rising(X)], -1)


def field(X):
    return rising(X)[..., None, None] * np.linspace(0.1, 1, 18).reshape(6, 3)


def points(domain, n, seed=0):
    domain, rng = al.Domain(domain), np.random.default_rng(seed)
    return domain.from_unit(np.clip(rng.uniform(-0.1, 1.1, (n, domain.d)), 0, 1))


def told(f, assume, surrogate="auto", domain=BOX, n=40, target=2.0, seed=1, **options):
    loop = al.Loop(None, domain, assume, target=target, surrogate=surrogate, rng=0, **options)
    loop.tell(X := points(domain, n, seed), f(X))
    return loop.result()


def run_onnx(path, X):
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]


def stiff():
    """So poor a model that the guard has work to do."""
    return al.Guarded(al.Polynomial(degree=1))


CASES = {
    "gp in a guard": lambda: told(rising, al.Lipschitz(1.1)),
    "1-norm": lambda: told(rising, al.Lipschitz(1.1, norm=1), stiff(), noise=0.01),
    "max norm": lambda: told(rising, al.Lipschitz(2, norm=INF, scale=[1, 2]), "interpolant"),
    "slopes": lambda: told(rising, al.Slopes({"a": (0.6, 1), "p": (0.1, 0.3)}), stiff()),
    "walls": lambda: told(
        rising, [al.Slopes([(0, INF), (0, 0.3)]), al.Lipschitz(3), al.Range(7, 8.3)], "interpolant"
    ),
    "outputs": lambda: told(pair, al.Slopes([(0, [1, 2]), (0, [0.3, 0.7])]), stiff()),
    "field": lambda: told(field, al.Lipschitz(1.1), "interpolant"),
    "gp": lambda: told(pair, al.Lipschitz(per_output=[1.1, 2.2]), "gp"),
    "polynomial": lambda: told(rising, al.Curvature(1), "polynomial"),
    "sandwich": lambda: told(rising, al.Lipschitz(1.1), al.Sandwich(steps=30, width=8)),
    "orthogonal": lambda: told(rising, al.Lipschitz(1.1), al.Orthogonal(steps=30, width=8)),
    "estimate": lambda: told(rising, None, n=300, target=1e-3),
    "many patches": lambda: told(lambda X: abs(rising(X) - 7.7), None, n=700, target=0.01),
    "one input": lambda: told(lambda X: np.sin(X[:, 0]), al.Lipschitz(1), "gp", [(0, 1 + 1e-9)]),
    "grid": lambda: al.Loop(
        pair, BOX, al.AxisCurvature([(-2, 0.1), (-1, 1)]), target=0.01, surrogate=stiff(), rng=0
    ).run(),
    "one run": lambda: told(rising, al.Lipschitz(1.1), n=1),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_exported_is_what_was_certified(case, tmp_path):
    result = CASES[case]()
    module = result.export(path := tmp_path / "model.onnx")
    X = np.vstack([points(result.domain, 3000), result.X])
    expected = result.predict(X)
    allowance = module.bounds - result.certificate.bounds
    assert module.guarded == isinstance(result.surrogate, al.Guarded | al.Interpolant)
    assert (allowance > 0).all() or module.kind == "estimated"
    assert allowance.max() < 1e-5
    for y in (module(torch.tensor(X)).numpy(), run_onnx(path, X)):
        assert y.dtype == np.float64
        np.testing.assert_allclose(
            y, expected, rtol=0, atol=1e-8 if module.kind == "estimated" else 1e-9
        )
        assert (
            module.guarded or module.kind == "estimated" or (abs(y - expected) <= allowance).all()
        )
    for n in (0, 1):
        assert (
            run_onnx(path, X[:n]).shape == module(torch.tensor(X[:n])).shape == expected[:n].shape
        )
    stated = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert float(stated["bound"]) == module.bound
    assert stated["kind"] == result.certificate.kind
    assert tuple(json.loads(stated["domain"])) == result.domain.names


@given(st.integers(0, 10**6), st.sampled_from([1, 2, INF]), st.sampled_from([0, 1e7]))
def test_no_admissible_simulator_is_beyond_the_exported_bound(seed, norm, offset):
    def f(X):
        return offset + np.sin(3 * (X - offset)).sum(1) / 7

    box = [(offset, offset + 1)] * 2
    result = told(f, al.Lipschitz(1, norm=norm), stiff(), box, n=9, seed=seed)
    module, X = result.to_torch(), np.vstack([points(box, 500), result.certificate.worst])
    y = onnx_graph.evaluate(onnx_graph.serialized(module, {}), X)
    reach = np.linalg.norm(X[:, None] - result.X, norm, axis=2)
    worst = np.maximum((result.y + reach).min(1) - y, y - (result.y - reach).max(1))
    assert 0.95 * module.bound < worst.max() <= module.bound


@pytest.mark.parametrize("case", ["gp in a guard", "walls", "polynomial", "estimate"])
def test_gradients(case):
    result = CASES[case]()
    module = result.to_torch()
    at_runs = torch.tensor(result.X, requires_grad=True)
    assert torch.autograd.grad(module(at_runs).sum(), at_runs)[0].isfinite().all()
    X = torch.tensor([[0.33, 3, 2e3], [0.61, 3, 4e4]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(module, X, eps=1e-4, atol=1e-5)


def test_the_module_stands_alone():
    result = CASES["gp in a guard"]()
    module, X = result.to_torch(), points(BOX, 50)
    before = result.predict(X)
    batch = ({0: torch.export.Dim("n")},)
    program = torch.export.export(module, (torch.tensor(X[:5]),), dynamic_shapes=batch).module()
    slopes = torch.func.vmap(torch.func.grad(lambda x: module(x[None])[0]))(torch.tensor(X))
    np.testing.assert_allclose(
        slopes, torch.autograd.functional.jacobian(module, torch.tensor(X)).sum(0)
    )
    for other in (pickle.loads(pickle.dumps(module)), program):
        np.testing.assert_allclose(other(torch.tensor(X)), before, rtol=1e-10)
    for buffer in module.buffers():
        buffer.zero_()
    np.testing.assert_array_equal(result.predict(X), before)
    with pytest.raises(al.InputError, match="shape"):
        module(torch.zeros(4, 2))


def test_a_large_batch_goes_in_chunks(tmp_path):
    result = told(rising, al.Lipschitz(1.1), "interpolant", n=3000)
    module, X = result.export(path := tmp_path / "model.onnx"), points(BOX, 1009)
    assert module.rows < 100
    np.testing.assert_allclose(run_onnx(path, X), result.predict(X), rtol=1e-13)


def test_the_guard_can_be_left_out():
    result = CASES["slopes"]()
    with warnings.catch_warnings(action="error"):
        module = result.to_torch(guard=False)
    assert not module.guarded and module.bound > result.certificate.bound


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(al.InputError, match="your own"):
        told(rising, al.Lipschitz(1.1), al.Guarded(al.Wrapped(rising, 1))).to_torch()
    with pytest.raises(al.InputError, match="surrogate='gp'"):
        told(rising, al.Curvature(1), "interpolant").to_torch(guard=False)
    with pytest.raises(al.InputError, match=r"\.onnx"):
        CASES["max norm"]().export(tmp_path / "runs.db")


def test_nothing_is_written_if_the_runtime_disagrees(tmp_path, monkeypatch):
    exact = onnx_graph.evaluate
    monkeypatch.setattr(onnx_graph, "evaluate", lambda *given: exact(*given).astype(np.float32))
    with pytest.raises(al.AdaptiveLipError, match="more than rounding"):
        CASES["max norm"]().export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("assume", "target", "said"),
    [
        (al.Lipschitz(2), 1e-3, "misses the target, 0.001"),
        (al.Slopes({"a": (0, INF), "p": (0, INF)}), 2.0, "no finite error bound"),
        (al.AxisCurvature([(-1, 1), (-1, 1)]), 2.0, "no finite error bound"),
        (None, 2.0, "no finite error bound"),
    ],
)
def test_a_bound_that_is_infinite_or_over_the_target_is_announced(assume, target, said, tmp_path):
    result, path = told(rising, assume, n=3, target=target), tmp_path / "model.onnx"
    with pytest.warns(UserWarning, match=said):
        result.to_torch()
    with pytest.warns(UserWarning, match="misses the target"):
        result.to_torch(guard=False)
    with pytest.warns(UserWarning, match=said):
        result.export(path)
    assert said in {item.key: item.value for item in onnx.load(path).metadata_props}["notes"]
