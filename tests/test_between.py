"""`between="linear"`: a field that is the multilinear interpolant of its nodal values."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator

import adaptive_lip as al
from adaptive_lip.assumptions.combined import corridor_of
from adaptive_lip.assumptions.multilinear import Multilinear
from adaptive_lip.band import Boxes
from adaptive_lip.compute import Compute
from adaptive_lip.mesh import Product, listed

from .fake_gpu import FakeGpu

Z = np.array([0.0, 0.07, 0.3, 0.32, 0.8, 1.0])
JAGGED = np.array([0.0, 3.0, -2.0, 4.0, 0.0, 1.0])  # no small constant holds along the mesh
DOMAIN = {"a": (0, 2), "b": (0, 1), "z": (0, 1)}
LINEAR = {"mesh": [Z], "between": "linear"}


def field(x):
    """1-Lipschitz at each node, with second derivatives within ±1."""
    return JAGGED + np.sin(0.8 * x[0] + 0.6 * x[1] + 3 * Z)


def truth(X):
    return np.array([np.interp(x[2], Z, field(x)) for x in X])


def points(n, seed=0):
    return np.random.default_rng(seed).random((n, 3)) * [2, 1, 1]


def slow_ends(runs, fields, nodes, X):
    """L and U under Lipschitz(1), from every cone, and SciPy's interpolation."""
    lead, ends = runs.shape[1], []
    for x in X:
        reach = np.linalg.norm(runs - x[:lead], axis=1).reshape(-1, *[1] * (fields.ndim - 1))
        sides = (fields - reach).max(0), (fields + reach).min(0)
        ends.append([RegularGridInterpolator(nodes, side)(x[lead:])[0] for side in sides])
    return np.moveaxis(ends, 1, 0)


@pytest.mark.parametrize("sizes", [(5,), (4, 3), (20, 19), (3, 2, 4)])
def test_the_corridor_is_the_interpolant_of_the_nodal_one(sizes):
    """Uneven nodes that reach past the domain, in any order. The largest mesh is tiled."""
    rng = np.random.default_rng(len(sizes))
    nodes = [np.r_[-0.1, np.sort(rng.random(size - 2)), 1.2] for size in sizes]
    runs, shifts = rng.random((30, 2)), rng.normal(size=(*sizes, 2))
    fields = 5 * shifts + np.sin(runs[:, 0].reshape(-1, *[1] * shifts.ndim) + shifts)
    domain, mesh = al.Domain([(0, 1)] * (2 + len(sizes))), [nodes[0][::-1], *nodes[1:]]
    samples = listed(Product.of(runs, fields[:, ::-1], mesh, domain, linear=True))
    corridor = corridor_of([al.Lipschitz(1), Multilinear(mesh)], samples, Compute())
    clipped = [axis.clip(0, 1) for axis in nodes]  # a face that cuts a cell gets nodes of its own
    places = np.stack(np.meshgrid(*clipped, indexing="ij"), -1)
    fields = np.array([RegularGridInterpolator(nodes, run)(places) for run in fields])
    centres = rng.random((150, domain.d))
    centres[::2, :2] = centres[0, :2]
    half = 10 ** rng.uniform(-3, 0, centres.shape)
    half[::4, :2] = half[0, :2]
    boxes = Boxes(*(torch.tensor((centres + side * half).clip(0, 1)) for side in (-1, 1)))
    slope = torch.tensor(rng.normal(size=(len(boxes), 2, domain.d)))
    for inside in rng.random(centres.shape), rng.integers(2, size=centres.shape):
        u = boxes.low + torch.tensor(inside) * (boxes.high - boxes.low)
        low, high = slow_ends(runs, fields, clipped, u.numpy())
        np.testing.assert_allclose(corridor.interval(u.numpy()), [low, high], atol=1e-8)
        assert (corridor.width(boxes).numpy() >= high - low).all()
        for band in corridor.band(boxes), corridor.band(boxes, slope):
            plane = (band.slope * (u - boxes.centre)[:, None]).sum(-1)
            assert ((band.low + plane).numpy() <= low).all()
            assert ((band.high + plane).numpy() >= high).all()


@pytest.mark.parametrize(
    "assume", [al.Lipschitz(3, norm=np.inf), al.Slopes([(1, 2), (-1, 0.5)]), al.Range(-9, 9)]
)
def test_bands_from_pieces_hold_the_corridor(assume):
    """A mesh that is large enough for tiles, and boxes that each hold a few runs."""
    rng, mesh = np.random.default_rng(0), [np.linspace(0, 1, 400)]
    runs, domain = rng.random((70, 2)), al.Domain([(0, 1)] * 3)
    fields = 1.5 * runs[:, :1] + np.sin(runs[:, 1:] + 40 * mesh[0]) / 2
    samples = listed(Product.of(runs, fields, mesh, domain, linear=True))
    corridor = corridor_of([assume, Multilinear(mesh)], samples, Compute())
    centres, half = rng.random((200, 3)), rng.uniform(0, 0.3, (200, 3)) * [1, 1, 0.01]
    boxes = Boxes(*(torch.tensor((centres + side * half).clip(0, 1)) for side in (-1, 1)))
    band = corridor.band(boxes)
    for inside in [*rng.random((4, 200, 3)), *rng.integers(2, size=(8, 200, 3))]:
        u = boxes.low + torch.tensor(inside) * (boxes.high - boxes.low)
        (low, high), plane = corridor.at(u), (band.slope * (u - boxes.centre)[:, None]).sum(-1)
        assert (band.low + plane <= low).all() and (high <= band.high + plane).all()


def test_certify_finds_an_error_that_lies_only_between_the_nodes():
    runs = points(150)[:, :2]
    fields = np.array([field(x) for x in runs]) - JAGGED

    def bulging(X):
        bulge = np.sin(np.pi * ((X[:, 2] - 0.32) / 0.48).clip(0, 1))
        return truth(X) - np.interp(X[:, 2], Z, JAGGED) + bulge

    model = al.Wrapped(bulging, 10)
    found = al.certify(model, runs, fields, DOMAIN, al.Lipschitz(1), rtol=0.1, **LINEAR)
    X = np.vstack([points(1500, 1), found.worst])
    low, high = slow_ends(runs, fields, [Z], X)
    errors = np.maximum(high - bulging(X), bulging(X) - low)
    assert found.kind == "certified" and "linear between its 6 nodes" in str(found)
    assert 1 < errors.max() <= found.bound <= 1.101 * errors[-1] and 0.4 < found.worst[2] < 0.7


@pytest.mark.parametrize(
    "assume, surrogate",
    [
        (al.Lipschitz(1), "auto"),
        (al.Curvature(1), "auto"),
        (al.AxisCurvature([(-1, 1), (-1, 1)]), "interpolant"),
        ([al.Slopes({"a": (-0.8, 0.8), "b": (-0.6, 0.6)}), al.Range(-3, 5)], "gp"),
    ],
    ids=["lipschitz", "curvature", "grid", "bare"],
)
def test_a_loop_costs_what_the_nodes_alone_do(assume, surrogate, tmp_path):
    options = {"target": 0.12, "surrogate": surrogate, "rng": 0}
    result = al.Loop(field, DOMAIN, assume, store=tmp_path / "a.db", **options, **LINEAR).run()
    nodal = al.Loop(field, {"a": (0, 2), "b": (0, 1)}, assume, **options).run()
    assert result.stop == "target" and result.calls <= 1.1 * nodal.calls
    X, bound = points(500), result.certificate.bound
    (low, high), values = result.interval(X), result.predict(X)
    assert (low <= truth(X)).all() and (truth(X) <= high).all()
    assert abs(values - truth(X)).max() <= bound <= 0.12 and result.certificate.bounds.shape == ()
    cells = result.certificate.cells
    assert np.isclose((cells.high - cells.low).prod(1).sum(), 2)
    assert result.certificate.worst[2] in Z

    loaded = al.load(tmp_path / "a.db")
    np.testing.assert_allclose(loaded.predict(X), values, atol=1e-9)
    assert al.verify(tmp_path / "a.db") and loaded.certify().bound <= 1.02 * bound
    if surrogate == "gp":
        assert "linear between" in loaded.certify(al.Lipschitz(2)).premise
    again = al.Loop(field, DOMAIN, assume, store=tmp_path / "a.db", **options, **LINEAR).run()
    assert again.calls == result.calls


@pytest.mark.filterwarnings("ignore:The guard is left out")
def test_export_and_the_page(tmp_path):
    result = al.Loop(field, DOMAIN, al.Lipschitz(1), target=0.3, rng=0, **LINEAR).run()
    X = np.vstack([points(50), np.c_[np.ones((6, 2)), Z]])
    for guard in True, False:
        module = result.export(tmp_path / "field.onnx", guard=guard)
        values = module(torch.tensor(X)).numpy()
        assert module.guarded == guard and abs(values - truth(X)).max() <= module.bound < 0.7
    assert result.bare_bound < 0.7
    np.testing.assert_allclose([result.compile()(*X[0])], result.predict(X[:1]), atol=1e-9)
    step = result.predict(X[:9] + [0, 0, 1e-6], guard=False) - result.predict(X[:9], guard=False)
    np.testing.assert_allclose(result.gradient(X[:9])[:, 2], step / 1e-6, atol=1e-4)
    result.report(tmp_path / "field.html")
    assert "linear between its 6 nodes" in (tmp_path / "field.html").read_text("utf-8")


def test_named_outputs_keep_their_own_constants_and_targets():
    def both(x):
        return {"T": field(x), "q": 10 * field(x)}

    assume, target = al.Lipschitz(per_output={"q": 10, "T": 1}), {"q": 2.5, "T": 0.3}
    result = al.Loop(both, DOMAIN, assume, target=target, noise={"q": 0.1}, rng=0, **LINEAR).run()
    errors = abs(result.predict(X := points(200)) - truth(X)[:, None] * [1, 10]).max(0)
    assert (errors <= result.certificate.bounds).all() and result.names == ("T", "q")
    assert result.stop == "target" and (result.certificate.bounds <= [0.3, 2.5]).all()


def test_goals_are_answered_over_the_whole_mesh():
    def run(goal):
        result = al.Loop(field, DOMAIN, al.Lipschitz(1), target=goal, rng=0, **LINEAR).run()
        assert result.stop == "target"
        return result.answer

    peak, safe_set, X = run(al.Maximum(0.1)), run(al.SafeSet(high=4.5, within=0.5)), points(3000)
    values, safe = truth(X), safe_set.safe(X)
    assert peak.low <= 5 <= peak.high and values[safe].max() <= 4.5 and values[~safe].min() >= 4


def test_a_model_of_all_the_inputs_in_a_loop(tmp_path):
    def gentle(x):
        return np.sin(x[0] / 2 + Z)

    def run(bulge, **more):
        model = al.Wrapped(lambda X: np.sin(X[:, 0] / 2 + X[:, 1]) + bulge(X[:, 1]), 8)
        options = {"target": 0.1, "surrogate": model, "rng": 0} | LINEAR | more
        return model, al.Loop(gentle, [(0, 2), (0, 1)], al.Lipschitz(0.5), **options).run()

    model, result = run(np.zeros_like, store=tmp_path / "a.db")
    assert result.stop == "target" and al.verify(tmp_path / "a.db", surrogate=model)
    result = run(lambda z: np.maximum(0.5 - 5 * abs(z - 0.55), 0))[1]
    assert result.stop == "surrogate" and "No run can mend" in result.remedy


def test_choices_and_whole_numbers_beside_a_mesh(tmp_path):
    def simulator(x):
        return field([x[1], x[2] / 4]) + (x[0] == "hot")

    domain = {"case": al.Choice(["cold", "hot"]), "a": (0, 2), "n": al.Integer(0, 3), "z": (0, 1)}
    store = tmp_path / "a.db"
    result = al.Loop(
        simulator, domain, al.Lipschitz(1), target=0.2, store=store, rng=0, **LINEAR
    ).run()
    value = al.load(store).predict([["hot", 0.7, 2, 0.5]])
    assert result.stop == "target" and al.verify(store) and result.certify().bound <= 0.21
    assert abs(value - 1 - truth(np.array([[0.7, 0.5, 0.5]]))) <= 0.2


def test_a_torch_network_of_all_the_inputs(tmp_path):
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
    ).double()

    def simulator(x):
        return net(torch.tensor(np.c_[np.full(len(Z), x[0]), Z])).detach().numpy()[:, 0]

    given, store = ([(0, 2), (0, 1)], al.Lipschitz(1)), tmp_path / "a.db"
    result = al.Loop(
        simulator, *given, target=0.1, surrogate=net, store=store, rng=0, **LINEAR
    ).run()
    assert result.stop == "target" and al.verify(store)
    found = al.certify(net, result.X, result.y, *given, **LINEAR)
    assert found.attained <= result.certificate.bound <= 1.011 * found.bound


def test_log_and_fixed_axes_of_the_mesh():
    """The field is linear in log10 of a `Log` input, and a fixed one need not be at a node."""
    domain, mesh = {"a": (0, 2), "t": al.Log(1, 100), "z": 0.25}, [[1, 100], [0, 1]]

    def simulator(x):
        return np.sin(x[0]) + np.array([[0, 4], [2, 6]])

    options = {"target": 0.1, "mesh": mesh, "between": "linear", "rng": 0}
    result = al.Loop(simulator, domain, al.Lipschitz(1), **options).run()
    low, high = result.interval([[1, 10, 0.25]])
    assert result.stop == "target" and high - 0.2 <= low <= np.sin(1) + 2 <= high


def test_a_refutation_names_the_node():
    runs = np.array([[0.0, 0.0], [0.1, 0.0]])
    with pytest.raises(al.AssumptionError, match=r"y\(z=0.3\)=1") as caught:
        model = al.Wrapped(truth, np.inf)
        al.certify(model, runs, [0 * Z, Z == 0.3], DOMAIN, al.Lipschitz(1), **LINEAR)
    assert sorted(caught.value.rows) == [0, 1]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"between": "cubic"}, "must be 'linear'"),
        ({"mesh": None}, "needs mesh="),
        ({"mesh": [Z[1:]]}, "past the outer nodes"),
        ({"mesh": [np.r_[Z, 1.0]]}, "repeats a node"),
        ({"mesh": [Z, Z, Z]}, "covers every input"),
        ({"method": "mesh"}, "needs method='refine'"),
        ({"assume": None}, "needs an assumption"),
        ({"assume": al.Slopes([(0, 1)] * 3)}, "has 3 entries"),
    ],
)
def test_mistakes_are_refused_before_any_call(change, message):
    with pytest.raises(al.InputError, match=message):
        al.Loop(pytest.fail, DOMAIN, **{"assume": al.Lipschitz(1), "target": 1} | LINEAR | change)


def test_on_a_gpu(tmp_path):
    """With enough nodes for tiles."""
    z, store = np.linspace(0, 1, 320), tmp_path / "a.db"
    given, X = ([(0, 1)] * 2, al.Lipschitz(1)), points(20)[:, 1:]
    options = {"mesh": [z], "between": "linear", "device": "cuda"}
    model = al.Wrapped(lambda X: np.sin(X.sum(1)), 1.5)
    with nullcontext() if torch.cuda.is_available() else FakeGpu():
        loop = al.Loop(lambda x: np.sin(x + z), *given, target=0.2, store=store, rng=0, **options)
        result = loop.run()
        assert abs(result.predict(X) - model.predict(X)).max() <= 0.2
        assert al.certify(model, result.X, result.y, *given, max_cells=200, **options).bound < 0.5
        assert al.verify(store, device="cuda")
