"""A user's own networks and Gaussian processes. The reference is always the model itself."""

import pickle

import gpytorch
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from torch import nn

import adaptive_lip as al
from adaptive_lip.band import Boxes
from adaptive_lip.campaign.store import decode, encode
from adaptive_lip.compute import Compute
from adaptive_lip.surrogates import enclosed
from adaptive_lip.testing import assert_encloses

from ..fake_gpu import FakeGpu
from .imported_models import ACTIVATIONS, NETWORKS, Apply, mlp, network, sorter
from .test_smooth_surrogates import assert_holds_gradients

pytestmark = pytest.mark.filterwarnings("ignore")
BOX = al.Domain([(-1, 2), (0, 1), (-3, 3)])
MIXED = al.Domain({"a": (2.0, 5.0), "held": 0.7, "b": al.Log(0.1, 30.0)})


@pytest.fixture(autouse=True)
def seeded_and_short(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(enclosed, "WORK", 2e7)


def runner(module):
    dtype = next(module.parameters()).dtype
    return lambda X: module(torch.tensor(X, dtype=dtype)).detach().double().numpy()


def assert_holds(model, run, domain=BOX, narrow=2e-3):
    """The model's own values stay in bands of every size, and bands at points are narrow."""
    rng, function = np.random.default_rng(0), model.on(domain, Compute())
    half = 10 ** rng.uniform(-5, 0, (120, 1)) * rng.random((120, domain.d))
    half[:30] = 0
    centre = rng.random(half.shape)
    boxes = Boxes(*(torch.tensor((centre + side).clip(0, 1)) for side in (-half, half)))
    band = function.band(boxes)
    for share in [*rng.random((4, *half.shape)), *rng.random((4, *half.shape)).round()]:
        u = boxes.low.lerp(boxes.high, torch.tensor(share))
        X = domain.from_unit(u.numpy())
        for values in (run(X), model.predict(X)):
            plane = (band.slope * (u - boxes.centre)[:, None]).sum(-1)
            level = torch.tensor(values).reshape(plane.shape) - plane
            assert ((band.low <= level) & (level <= band.high)).all()
    assert (band.high - band.low)[:30].max() < narrow
    return function


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_stays_in_its_bands(name):
    module = network(name)
    model = al.Imported(module)
    assert_holds_gradients(assert_holds(model, runner(module)), 3, np.random.default_rng(0))
    assert model.predict(np.ones((4, 3))).shape == module(torch.ones(4, 3)).shape
    double = network(name, torch.float64)
    assert_holds(al.Imported(double), runner(double), narrow=2e-8)


@pytest.mark.parametrize("name", sorted(set(NETWORKS) - {"reparametrised", "rms norm"}))
def test_an_exported_network_stays_in_its_bands(name, tmp_path):
    path, batch = str(tmp_path / "model.onnx"), {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    opset = (
        12 if name in ("gelu", "residual", "softmax") else 20
    )  # the older spells out GELU and LayerNorm
    torch.onnx.export(
        network(name), torch.rand(3, 3), path, dynamo=False, opset_version=opset, **batch
    )
    session = onnxruntime.InferenceSession(path)
    assert_holds(al.Imported(path), lambda X: session.run(None, {"x": np.float32(X)})[0])


def onnx_model(nodes, inputs, **constants):
    declared = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, k]) for n, k in inputs]
    stored = [numpy_helper.from_array(np.float32(value), n) for n, value in constants.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "model", declared, [output], stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def test_the_nodes_of_skl2onnx_and_of_torchs_newer_exporter():
    node, ml = helper.make_node, {"domain": "ai.onnx.ml"}
    nodes = [
        node("Concat", ["a", "b"], ["x"], axis=1),
        node("Scaler", ["x"], ["s"], offset=[0.5, 0.2, 1.0], scale=[2.0, 3.0, 9.0], **ml),
        node("Cast", ["s"], ["c"], to=TensorProto.FLOAT),
        node("Softplus", ["c"], ["smooth"]),
        node("Greater", ["c", "threshold"], ["past"]),
        node("Where", ["past", "c", "smooth"], ["h"]),
        node("LinearRegressor", ["h"], ["y"], coefficients=[1.0, -2, 3, 4, 5, 6], targets=2, **ml),
    ]
    model = onnx_model(nodes, [("a", 1), ("b", 2)], threshold=20)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(X):
        return session.run(None, {"a": np.float32(X[:, :1]), "b": np.float32(X[:, 1:])})[0]

    assert_holds(al.Imported(model), run)


def test_float32_inputs_far_from_zero_are_allowed_for():
    module, domain = Apply(lambda x, f: f(x - 1e5), mlp(inputs=1)), al.Domain([(1e5, 1e5 + 1)])
    model, X = al.Imported(module), domain.from_unit(np.random.default_rng(0).random((200, 1)))
    assert_holds(model, runner(module), domain, narrow=0.02)
    flat = al.certify(model, X, model.predict(X), domain, al.Lipschitz(0.5), rtol=0.1)
    assert flat.bound > np.abs(runner(module)(X) - model.predict(X)).max() > 1e-5


@pytest.mark.parametrize("name", ["gelu", "deeponet"])
def test_log_axes_and_fixed_inputs(name):
    module = network(name, torch.float64)
    model = al.Imported(module, domain=MIXED)
    assert_encloses(assert_holds(model, runner(module), MIXED), 2)
    x = torch.tensor(
        MIXED.from_unit(np.random.default_rng(0).random((20_000, 2))), requires_grad=True
    )
    steepest = torch.autograd.grad(module(x)[:, 0].sum(), x)[0][:, [0, 2]].norm(dim=1).max()
    assert steepest <= model.lipschitz_[0] <= 1.1 * steepest
    assert steepest <= al.Imported(module).lipschitz_[0]


@pytest.mark.parametrize("activation", [ACTIVATIONS["groupsort"], nn.ReLU, sorter(3), sorter(12)])
def test_orthonormal_layers_keep_their_constant_in_many_inputs(activation):
    module = mlp(activation, inputs=20, width=24, depth=4)
    for layer in module[::2]:
        nn.init.orthogonal_(layer.weight)
    assert al.Imported(module).lipschitz_ <= 1 + 1e-5


@pytest.mark.parametrize("assume", [al.Lipschitz(1), al.Curvature(1)], ids=repr)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_bound_is_near_the_worst_case_and_never_under_it(name, assume):
    module, side = mlp(ACTIVATIONS[name], inputs=2, width=64, depth=3), np.linspace(0, 1, 9)
    X = np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)
    y, dense = (
        0.3 * X[:, 0] * X[:, 1],
        np.random.default_rng(0).uniform(-0.1, 1.1, (5000, 2)).clip(0, 1),
    )
    found = al.certify(module, X, y, [(0, 1)] * 2, assume)
    assert found.kind == "certified" and found.bound <= 1.02 * found.attained
    value = runner(module)(dense)[:, 0]
    assert np.abs(value - 0.3 * dense[:, 0] * dense[:, 1]).max() <= found.bound
    if isinstance(assume, al.Lipschitz):
        cones = np.linalg.norm(dense[:, None] - X, axis=2)
        worst = np.maximum((y + cones).min(1) - value, value - (y - cones).max(1)).max()
        assert worst <= found.bound <= 1.1 * worst


def test_bands_stay_narrow_through_sorts_of_four():
    function = al.Imported(mlp(sorter(4), width=64, depth=3)).on(BOX, Compute())
    u = torch.rand(50, 3, dtype=torch.float64)
    band = function.band(Boxes(u, u + 0.02))
    assert (band.high - band.low).median() < 0.02


def test_the_model_is_left_as_it_is_and_later_training_does_not_reach_the_copy():
    old_style = nn.utils.weight_norm(nn.Linear(3, 3))
    module = nn.Sequential(old_style, nn.BatchNorm1d(3), nn.Dropout(), mlp())
    before = {name: value.clone() for name, value in module.state_dict().items()}
    state, model = torch.get_rng_state(), al.Imported(module)
    assert module.training and torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    values = runner(module.eval())(X := np.ones((2, 3)))
    module[-1][-1].bias.data += 1
    model.on(BOX, Compute())
    np.testing.assert_allclose(model.predict(X), values, atol=1e-6)


def test_layers_that_a_lambda_holds_are_not_trained():
    module = Apply(None, norm := nn.BatchNorm1d(3))
    module.function = lambda x, _: norm(x).tanh()
    model = al.Imported(module, domain=BOX)
    assert norm.training and not norm.running_mean.any()
    assert_holds(model, runner(module.eval()))


def test_a_file_that_treats_the_points_of_a_batch_differently_is_refused():
    node = helper.make_node
    first = [node("Constant", [], ["i"], value_ints=[0]), node("Gather", ["x", "i"], ["other"])]
    size = [node("Size", ["x"], ["n"]), node("Cast", ["n"], ["other"], to=TensorProto.FLOAT)]
    for nodes in (first, size):
        with pytest.raises(al.InputError, match="batch"):
            al.Imported(onnx_model([*nodes, node("Sub", ["x", "other"], ["y"])], [("x", 3)]))


def test_scripted_and_exported_modules_and_inference_mode():
    module = network("silu")
    exported = torch.export.export(
        module, (torch.ones(2, 3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    traced = torch.jit.trace(module, torch.ones(2, 3))
    for form in (traced, torch.jit.freeze(traced), exported.module()):
        assert_holds(al.Imported(form), runner(module))
    with torch.inference_mode():
        assert_holds(al.Imported(module), runner(module))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cat([x, torch.tensor([[0, 1, 2]]).expand(len(x), -1)], 1),
        lambda x: torch.stack([x[:, 1], torch.ones(len(x), dtype=torch.bool)], 1),
        lambda x: torch.where(torch.tensor([True, False, False]), x, torch.tensor([0, 1, 2])),
        lambda x: x.clamp(torch.tensor([0, -1e30, -np.inf]), torch.tensor([1e30, 0.5, 1])),
        lambda x: x.maximum(torch.tensor([0, -np.inf, 0])).clamp(torch.zeros(3) - 1, x[:, :1]),
        lambda x: torch.addcmul(x, torch.ones(3) / 3, torch.arange(3.0)),
    ],
)
def test_constants_of_any_type_and_size(function):
    model = al.Imported(Apply(function), inputs=list("abc"))
    assert_holds(model, lambda X: function(torch.tensor(X).float()).numpy(), narrow=1e-5)


@pytest.mark.parametrize(("p", "ends"), [(1.3, (5e6, 1e7)), (1.1, (1e-20, 2e-20))])
def test_a_float32_exponent_is_rounded(p, ends):
    model = al.Imported(Apply(lambda x: x**p))
    assert_holds(model, lambda X: (torch.tensor(X).float() ** p).numpy(), al.Domain([ends]), np.inf)


def test_a_traced_module_in_training_mode_and_a_forward_in_inference_mode():
    module = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), mlp())
    model = al.Imported(torch.fx.symbolic_trace(module))
    assert_holds(model, runner(module.eval()))

    @torch.inference_mode()
    def forward(x, f):
        return f(x.double().T.contiguous().T.to(torch.float32)).reshape(-1)

    assert_holds(al.Imported(Apply(forward, module)), runner(module))


def test_a_module_that_accepts_several_widths_takes_the_domains():
    module = Apply(lambda x, f: f(x + torch.zeros(3)[: x.shape[1]]).sum(1), Apply(torch.tanh))
    assert_holds(al.Imported(module), lambda X: np.tanh(X).sum(1))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (torch.sign, "'sign'"),
        (torch.floor, "'floor'"),
        (lambda x: torch.where(x > 0.5, x, 0), "'gt'"),
        (lambda x: x * x[0, 0].item(), "value in Python code"),
        (lambda x: x + torch.tensor(x.detach().numpy()), "'numpy'"),
        (lambda x: torch.tensor([[5 * row[0]] for row in x]), "'tensor'"),
        (lambda x: x - x[:1], "beyond the operations"),
        (nn.Softplus(threshold=1), "jumps"),
        (lambda x: x - x.mean(0), "other points"),
        (lambda x: x / len(x), "batch's size"),
        (lambda x: x.gather(1, x.max(1, keepdim=True)[1]) + x, "index"),
        (nn.functional.dropout, "random numbers"),
        (nn.BatchNorm1d(3, track_running_stats=False), "running statistics"),
        (lambda x: x.bfloat16().float(), "bfloat16"),
    ],
)
def test_what_cannot_be_enclosed_is_named(function, named):
    with pytest.raises(al.InputError, match=f"{named}.*Wrapped"):
        al.Imported(nn.Sequential(nn.Linear(3, 3), Apply(function)))


def test_bad_models_are_refused_before_any_run(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    broken = mlp()
    broken[0].weight.data[0, 0] = np.nan
    for model, words in [
        (onnx_model([helper.make_node("Round", ["x"], ["y"])], [("x", 3)]), "'Round'.*Wrapped"),
        (tmp_path / "none.onnx", "cannot be read"),
        (tmp_path / "text.onnx", "cannot be read"),
        (tmp_path / "model.pt", "hold code"),
        (broken, "not finite"),
        (mlp(inputs=2), r"shape \(n, 3\)"),
        (nn.Bilinear(2, 1, 1), "wrap it"),
        (GaussianProcessRegressor(), "not fitted"),
        (GaussianProcessRegressor(Matern()).fit(np.eye(3), [1, 2, 3]), "'Matern'.*Wrapped"),
    ]:
        with pytest.raises(al.InputError, match=words):
            al.Loop(pytest.fail, BOX, al.Lipschitz(1), target=1, surrogate=model)


def runs(domain=BOX, n=40):
    X = domain.from_unit(np.random.default_rng(1).random((n, domain.d)))
    return X, 50 + np.sin(X[:, 0]) + 0.1 * X[:, 2]


@pytest.mark.parametrize("columns", [(), (2,)])
@pytest.mark.parametrize(
    "kernel", [RBF(2.0), 3.0 * RBF([1, 5, 9]) + WhiteKernel(1e-3) + ConstantKernel(2)], ids=str
)
def test_a_process_of_scikit_learn(kernel, columns):
    X, y = runs()
    y = np.multiply.outer(y, np.full(columns, 2.0))
    process = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(X, y)
    model = al.Imported(process)
    assert model.predict(X).shape == y.shape
    for domain in (BOX, MIXED):
        assert_holds(model, process.predict, domain, narrow=1e-6)


class Process(gpytorch.models.ExactGP):
    def __init__(self, X, y, mean, kernel, transform=lambda x: x):
        super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel, self.transform = mean, kernel, transform
        self.likelihood.noise = 0.01

    def forward(self, x):
        x = self.transform(x)
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


@pytest.mark.parametrize(("dtype", "narrow"), [(torch.float32, 0.02), (torch.float64, 1e-8)])
def test_a_process_of_gpytorch(dtype, narrow):
    (X, y), k, means = (
        (torch.tensor(a, dtype=dtype) for a in runs()),
        gpytorch.kernels,
        gpytorch.means,
    )
    scaled = k.ScaleKernel(k.RBFKernel(ard_num_dims=3))
    scaled.base_kernel.lengthscale = torch.tensor([1.0, 2.0, 4.0])
    for mean, kernel in [
        (means.ConstantMean().initialize(constant=0.3), scaled),
        (means.LinearMean(3), k.RBFKernel().initialize(lengthscale=2.0)),
        (
            means.ZeroMean(),
            k.ScaleKernel(k.RBFKernel(active_dims=[0, 2]).initialize(lengthscale=2.0)),
        ),
    ]:
        process = Process(X, y - 50, mean, kernel).to(dtype)
        model = al.Imported(process)
        assert process.training and process.prediction_strategy is None
        process.eval()
        assert_holds(
            model, lambda Z, p=process: p(X.new_tensor(Z)).mean.detach().numpy(), narrow=narrow
        )
    with pytest.raises(al.InputError, match="transform"):
        al.Imported(Process(X, y, means.ZeroMean(), scaled, lambda x: 1.001 * x).to(dtype))
    with pytest.raises(al.InputError, match="MaternKernel"):
        al.Imported(Process(X, y, means.ZeroMean(), k.MaternKernel()))


def test_named_columns_are_matched_and_copies_predict_alike():
    X, y = runs()
    table = pd.DataFrame(X, columns=list("abc"))
    named = al.Imported(network("reparametrised"), inputs=list("abc"))
    for model in (named, al.Imported(GaussianProcessRegressor().fit(table, y))):
        for twin in (
            pickle.loads(pickle.dumps(model)),
            model.restore(decode(encode(model.state()))),
        ):
            np.testing.assert_array_equal(twin.predict(table[list("cab")]), model.predict(X))
        with pytest.raises(al.InputError, match="order"):
            model.on(al.Domain(dict.fromkeys("bac", (0, 1))), Compute())


@pytest.mark.parametrize("kind", ["network", "guarded", "process"])
def test_a_campaign_loads_verifies_and_exports_with_nothing_more(kind, tmp_path):
    module, square = mlp(nn.GELU, inputs=2), [(0, 1), (0, 1)]

    def simulator(x):
        return runner(module)(x[None]).item() + 0.01 * x[0]

    model = al.Guarded(module) if kind == "guarded" else module
    if kind == "process":
        X = np.random.default_rng(0).random((20, 2))
        model = GaussianProcessRegressor(alpha=1e-6).fit(X, [simulator(x) for x in X])
    store, options = tmp_path / "runs.db", {"target": 0.1, "surrogate": model, "rng": 0}
    result = al.Loop(simulator, square, al.Lipschitz(0.5), store=store, **options).run()
    loaded, X = al.load(store), np.random.default_rng(1).random((9, 2))
    assert result.stop == "target" and al.verify(store)
    assert (
        al.Loop(simulator, square, al.Lipschitz(0.5), store=store, **options).run().calls
        == result.calls
    )
    np.testing.assert_allclose(loaded.predict(X), result.predict(X), atol=1e-12)
    assert loaded.predict(X).shape == (9,) and 0 < loaded.surrogate.lipschitz_ <= 0.51
    loaded.export(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": X})
    np.testing.assert_allclose(found, result.predict(X), atol=1e-9)


@pytest.mark.parametrize(
    ("assume", "target"), [(None, 0.1), (al.Lipschitz(0.5), al.Relative(0.1, floor=0.1))], ids=repr
)
def test_a_loop_leaves_it_untrained_and_says_when_it_misses(assume, target):
    module, domain = mlp(inputs=2), {"x": (0, 1), "grade": al.Choice([0.2, 0.7])}

    def run(shift):
        def simulator(x):
            return runner(module)(x[None]).item() + shift

        return al.Loop(simulator, domain, assume, target=target, surrogate=module, rng=0).run()

    result, X = run(0.01), np.array([[0.3, 0.2], [0.9, 0.7]])
    assert result.stop == "target" and run(0.5).stop != "target"
    np.testing.assert_allclose(result.predict(X), runner(module)(X)[:, 0], atol=1e-6)


@pytest.mark.parametrize("method", ["voronoi", "estimate"])
def test_the_other_methods_take_it_too(method):
    module, X = mlp(inputs=2), np.random.default_rng(0).random((100, 2))
    y = runner(module)(X)[:, 0] + 0.01
    assert (
        0.01 <= al.certify(module, X, y, [(0, 1)] * 2, al.Lipschitz(0.5), method=method).bound < 0.3
    )


@pytest.mark.parametrize(
    "name", ["residual", "deep", "deeponet", "sort by 4", "features", "pointwise"]
)
def test_a_gpu_gives_the_same_enclosures(name):
    model, u = al.Imported(network(name)), np.random.default_rng(0).random((20, 3))

    def enclosures(compute):
        function, boxes = model.on(BOX, compute), Boxes(compute.tensor(u), compute.tensor(u + 0.03))
        ceiling = function.ceiling(function.pace, boxes[:1])
        found = function(boxes.low), function.band(boxes).high, function.gradient(boxes)[1], ceiling
        return np.concatenate([item.cpu().numpy().ravel() for item in found])

    expected = enclosures(Compute())
    with FakeGpu() as gpu:
        np.testing.assert_allclose(enclosures(Compute.of("cuda")), expected, rtol=1e-9)
    assert gpu.operations
