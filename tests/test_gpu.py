"""The GPU against the CPU: a real GPU if torch sees one, and otherwise the stand-in."""

import pickle
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adaptive_lip as al
from adaptive_lip import compute
from adaptive_lip.compute import Compute
from adaptive_lip.surrogates import enclosed
from adaptive_lip.surrogates import guard as guarded

from .fake_gpu import FakeGpu

pytestmark = pytest.mark.filterwarnings("ignore:The (guard is|exported|certified|estimated)")

REAL = torch.cuda.is_available()
BOX = {"a": (0, 1), "b": (0, 1)}
POINTS = np.random.default_rng(0).random((200, 2))
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 6)] * 2, indexing="ij"), -1).reshape(-1, 2)
K = al.Lipschitz(2.3)

ASSUMPTIONS = {
    "lipschitz": K,
    "1-norm": al.Lipschitz(2, norm=1),
    "regional": al.Lipschitz(al.Regions([({"a": (0.5, 1)}, 1.5)], elsewhere=2.3)),
    "slopes": al.Slopes([(-1, 2), (0, 1)]),
    "signs": al.Slopes([(-1, 2), (0, np.inf)]),
    "curvature": al.Curvature(4),
    "axis curvature": al.AxisCurvature([(-4, 0), (1, 1.1)]),
    "several": [K, al.Curvature(4), al.Range(0, 1.5)],
    "range": [K, al.Range(0, 1.5)],
    "none": None,
}
SURROGATES = {
    "gp": al.GaussianProcess(),
    "polynomial": al.Polynomial(),
    "sandwich": al.Sandwich(width=8, depth=2, steps=40, lipschitz=3),
    "orthogonal": al.Orthogonal(width=8, depth=2, steps=40),
    "spectral": al.Orthogonal(width=8, depth=2, steps=40, normalization="spectral"),
    "interpolant": al.Interpolant(),
    "guarded": al.Guarded("polynomial"),
    "patchwork": al.Patchwork(),
}


def f(X):
    return np.sin(2 * X[..., 0]) + X[..., 1] ** 2 / 2


def skewed(X):
    """A model whose error peaks in one corner, which a search settles quickly."""
    return f(X) + 0.2 * X[:, 0] * X[:, 1]


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(enclosed, "WORK", 1e7)


@pytest.fixture(autouse=True)
def forget_checks():
    compute._fault.cache_clear()
    yield
    compute._fault.cache_clear()


@pytest.fixture
def work():
    """A GPU for the test, and a count that grows whenever it is used."""
    with nullcontext() if REAL else FakeGpu() as fake:
        if REAL:
            yield lambda: torch.cuda.memory_stats().get("allocation.all.allocated", 0)
        else:
            yield lambda: fake.operations


def assert_holds(result):
    assert np.abs(result.predict(POINTS) - f(POINTS)).max() <= result.certificate.bound
    low, high = result.interval(POINTS)
    assert (low <= f(POINTS)).all() and (f(POINTS) <= high).all()


def run(assume, device, target=0.25, **options):
    return al.Loop(
        f, BOX, assume, target=target, device=device, rng=0, progress=False, **options
    ).run()


@pytest.mark.parametrize("name", ASSUMPTIONS)
def test_a_campaign_from_start_to_sign_off(name, work, tmp_path):
    store, before = tmp_path / "runs.db", work()
    made = run(ASSUMPTIONS[name], "cuda", store=store)
    assert made.met and work() > before
    assert_holds(made)
    on_cpu, on_gpu = al.load(store, device="cpu"), al.load(store, device="cuda")
    assert "≤" in repr(on_gpu)
    for result in made, on_gpu:
        assert_allclose(result.predict(POINTS), on_cpu.predict(POINTS), atol=1e-7)
        assert_allclose(result.interval(POINTS), on_cpu.interval(POINTS), atol=1e-7)
    assert al.verify(store, device="cuda") and al.verify(store, device="cpu")

    module = on_gpu.to_torch()
    assert np.abs(module(torch.tensor(POINTS)).numpy() - f(POINTS)).max() <= module.bound
    assert_allclose(on_gpu.predict(POINTS), on_cpu.predict(POINTS), atol=1e-7)
    hybrid = on_gpu.hybrid(f, 0.8 * made.certificate.bound)
    assert np.abs(hybrid(POINTS[:8]) - f(POINTS[:8])).max() <= 0.8 * made.certificate.bound


@pytest.mark.parametrize("name", SURROGATES)
def test_a_surrogate_is_the_same_on_either_device(name, work):
    before, assume = work(), ASSUMPTIONS["range"]
    model = SURROGATES[name].fit(GRID, f(GRID), domain=BOX, assume=assume, device="cuda")
    assert work() > before and model.function_.device.type == "cuda"
    values, twin = model.predict(POINTS), type(model).restore(model.state())
    assert_allclose(twin.predict(POINTS), values, atol=1e-7)
    assert twin.lipschitz_ == pytest.approx(model.lipschitz_, rel=0.02)

    part = {"a": (0.1, 0.9), "b": (0, 1)}
    for domain in BOX, part:
        cpu, gpu = (
            al.certify(one, GRID, f(GRID), domain, assume, rtol=0.1, device=device).bound
            for one, device in [(model, "cpu"), (twin, "cuda")]
        )
        assert gpu == pytest.approx(cpu, rel=0.1)
    assert (model.function_.device.type, twin.function_.device.type) == ("cuda", "cpu")
    assert_array_equal(model.predict(POINTS), values)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "refine", "rtol": 1e-3},
        {"method": "grid", "cells": 40},
        {"method": "grid", "cells": 300},
        {"method": "grid", "cells": 40, "neighbors": "tree"},
        {"method": "voronoi"},
        {"method": "mesh"},
        {"method": "estimate"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
@pytest.mark.parametrize("model", [al.Polynomial(degree=3), al.Wrapped(skewed, 2.6)], ids=repr)
def test_a_method_gives_the_bound_of_the_cpu(model, options, work):
    model.fit(GRID, f(GRID), domain=BOX)
    cpu, gpu = (
        al.certify(model, GRID, f(GRID), BOX, K, device=device, **options).bound
        for device in ("cpu", "cuda")
    )
    assert gpu == pytest.approx(cpu, rel=0.02)


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi"])
def test_a_loop_on_a_bare_model_repeats_itself(method, work):
    first, second = (run(K, "cuda", 0.6, surrogate="polynomial", method=method) for _ in range(2))
    assert first.met
    assert_holds(first)
    assert_array_equal(first.X, second.X)


def test_replay_and_an_estimated_constant(work):
    X = np.vstack([GRID, POINTS[:60]])
    assert_holds(al.replay(X, f(X), BOX, K, target=0.4, device="cuda", rng=0))
    cpu, gpu = (al.estimate_lipschitz(X, f(X), device=device) for device in ("cpu", "cuda"))
    assert repr(gpu) == repr(cpu)


def test_a_released_store_is_shown_and_exported(work, tmp_path):
    pytest.importorskip("onnxruntime")
    store = Path(__file__).with_name("stores") / "format-1.db"
    result, expected = al.load(store, device="cuda"), al.load(store, device="cpu")
    result.report(tmp_path / "page.html")
    assert result.export(tmp_path / "model.onnx").bound == pytest.approx(expected.to_torch().bound)
    assert_allclose(result.predict(result.samples.X), expected.predict(result.samples.X), atol=1e-7)


def test_a_guard_keeps_its_proof(work, monkeypatch):
    model = al.Interpolant().fit(GRID, f(GRID), domain=BOX, assume=K, device="cuda")
    monkeypatch.setattr(guarded, "Refinement", None)
    for device in "cuda", "cuda:0", "cpu":
        bound = al.certify(model, GRID, f(GRID), BOX, K, device=device).bound
        assert bound == model.finding_.bounds.max()


def large_jobs(device):
    model = al.Polynomial(degree=4).fit(GRID, f(GRID), domain=BOX, device=device)
    yield model.predict(GRID)
    yield pickle.loads(pickle.dumps(model)).predict(POINTS)
    yield al.certify(model, GRID, f(GRID), BOX, K, method="grid", cells=50, device=device).bound


def test_auto_takes_only_large_work_to_the_gpu(work, monkeypatch):
    before, expected = work(), list(large_jobs("auto"))
    assert run(K, "auto").met and work() == before
    monkeypatch.setattr(compute, "GPU_WORK", 1)
    assert len(list(large_jobs("cpu"))) == 3 and work() == before
    for found, wanted in zip(large_jobs("auto"), expected, strict=True):
        assert work() > before
        assert_allclose(found, wanted, atol=1e-7)
        before = work()
    for name in "gp", "sandwich":
        model = SURROGATES[name].fit(GRID, f(GRID), domain=BOX)
        assert model.function_.device.type == "cpu" and model.score(GRID, f(GRID)) > 0
    assert run(K, "auto", 0.6, surrogate="polynomial", method="grid", cells=50).met


def no_kernels(name, args):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


def single_precision(name, args):
    if name == "exp":
        args[0].copy_(args[0].float())


@pytest.mark.parametrize(
    ("fault", "why"), [(no_kernels, "no kernel"), (single_precision, "differ")]
)
def test_a_faulty_gpu_is_left_alone(fault, why, monkeypatch):
    monkeypatch.setattr(compute, "GPU_WORK", 1)
    with FakeGpu(fault):
        for found, wanted in zip(large_jobs("auto"), large_jobs("cpu"), strict=True):
            assert_array_equal(found, wanted)
        with pytest.raises(al.InputError, match=why):
            Compute.of("cuda")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cpu, gpu: cpu + gpu,
        lambda cpu, gpu: cpu[gpu.long()],
        lambda cpu, gpu: gpu.numpy(),
        lambda cpu, gpu: gpu.new_tensor([1.0, 2.0]) @ cpu,
        lambda cpu, gpu: torch.stack([gpu.sum(), cpu.sum()]),
    ],
)
def test_the_gpu_refuses_to_mix_devices(mistake, work):
    with pytest.raises((RuntimeError, TypeError)):
        mistake(torch.ones(2), torch.ones(2, device="cuda"))


@pytest.mark.parametrize("assume", [K, None], ids=repr)
def test_a_loaded_result_stays_on_its_device(assume, work, tmp_path):
    run(assume, "cpu", store=tmp_path / "runs.db")
    result = al.load(tmp_path / "runs.db", device="cuda")
    assert result.surrogate.function_.device.type == "cuda"
    assert_holds(result)
    cpu, gpu = (result.certify(device=device).bound for device in ("cuda", "cpu"))
    assert gpu == pytest.approx(cpu, rel=0.02)
    assert_holds(result)
