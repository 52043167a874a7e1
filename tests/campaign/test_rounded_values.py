"""Inputs that a file, a deck or a rig rounded: at the faces, and on their way back to a loop."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import adaptive_lip as al
from adaptive_lip.cli import app

TURN = 2 * np.pi
BOX = {"a": (0, TURN), "b": (-1 / 3, 2 / 3), "c": np.pi}
BENDS = al.AxisCurvature([(-1, 1)] * 2)


def wave(X):
    return np.sin(X[:, 0]) * np.cos(X[:, 1])


def rounded(X, form):
    if form == "float32":
        return X.astype("f4").astype(float)
    return np.vectorize(lambda value: float(format(value, form)))(X)


@pytest.mark.parametrize(
    ("axis", "counted", "outside"),
    [
        ((0, TURN), [6.28319, 6.2832, float(np.float32(TURN)), -1e-17], [6.2833, 6.3, 6.29, -1e-6]),
        ((273.15, 373.15), [273, 273.1, 373.2], [270, 273.05, 374]),
        (al.Log(1e-5 / 3, 2e3 / 3), [3.33e-6, 3.3e-6, 667], [0, -1, 3.2e-6, 700]),
        (np.pi, [3.14, 3.1416, 3.141593], [3, 3.1, 3.15]),
    ],
)
def test_only_a_rounding_of_a_face_counts(axis, counted, outside):
    X = np.c_[counted + outside, np.zeros(len(counted + outside))]
    admitted = al.Domain([axis, (0, 1)]).admits(X)
    assert admitted.tolist() == [True] * len(counted) + [False] * len(outside)


@pytest.mark.parametrize("method", ["refine", "grid", "voronoi", "mesh"])
@pytest.mark.parametrize("d", [1, 2])
def test_the_bound_allows_for_where_the_run_truly_is(method, d):
    """The cones' envelope is itself a simulator. Moved onto the face, a run would hide its peak."""
    nodes = np.meshgrid(*[[-0.67, 0.67]] * d)  # for the faces ±0.666
    X, box = np.stack(nodes, -1).reshape(-1, d), [(-0.666, 0.666)] * d
    zero = al.Wrapped(lambda X: np.zeros(len(X)), 0)
    certificate = al.certify(zero, X, np.zeros(len(X)), box, al.Lipschitz(1), method=method)
    worst = np.linalg.norm(X, axis=1).min()  # at the centre
    assert certificate.samples == len(X) and worst <= certificate.bound <= 1.15 * worst
    assert any("past the range" in note for note in certificate.notes)


@pytest.mark.parametrize(
    "assume",
    [
        al.Lipschitz(3),
        al.Lipschitz(al.Regions([([(0, 1), (-1, 1)], 3.0)], elsewhere=4.0)),
        al.Slopes([(-2, 2)] * 2),
        al.Curvature(2),
        al.AxisCurvature([(-2, 2)] * 2),
    ],
)
def test_a_rounded_table_gives_the_clean_bound_and_holds_the_sharpest_function(assume):
    box = [(-2 / 3, 2 / 3)] * 2
    exact = np.stack(np.meshgrid(*[np.linspace(-2 / 3, 2 / 3, 4)] * 2), -1).reshape(-1, 2)
    probes = np.stack(np.meshgrid(*[np.linspace(-2 / 3, 2 / 3, 61)] * 2), -1).reshape(-1, 2)
    bounds = []
    for X in (exact, exact.round(3)):
        loop = al.Loop(None, box, assume, target=1e-3, surrogate="interpolant")
        loop.tell(X, (X**2).sum(1))  # at the limit of the slopes and of both curvatures
        result, truth = loop.result(), (probes**2).sum(1)
        low, high = result.interval(probes)
        assert not result.outside and (low <= truth).all() and (truth <= high).all()
        assert abs(result.predict(probes) - truth).max() <= result.certificate.bound
        np.testing.assert_allclose(result.predict(X), (X**2).sum(1), atol=1e-9)
        bounds.append(result.certificate.bound)
    assert bounds[1] == pytest.approx(bounds[0], rel=0.03)


@pytest.mark.parametrize("form", [".6g", ".3f", ".3g", "float32"])
@pytest.mark.parametrize(
    ("assume", "target"),
    [(al.Lipschitz(1), 0.3), (al.Curvature(1.5), 0.05), (BENDS, 0.05), (None, 0.02)],
)
def test_rounded_results_reach_the_target(assume, target, form):
    calls = []
    for write in (np.array, lambda X: rounded(X, form)):
        surrogate = "interpolant" if assume else "auto"
        loop = al.Loop(None, BOX, assume, target=target, surrogate=surrogate, max_calls=400, rng=0)
        while len(X := loop.ask(7)):
            loop.tell(write(X), wave(write(X)))
        result = loop.result()
        assert result.stop == "target" and not result.outside and not len(loop.pending)
        calls.append(result.calls)
    assert calls[1] <= 2 * calls[0]


@pytest.mark.filterwarnings("error")
def test_inputs_past_single_precision_may_be_told_rounded():
    loop = al.Loop(None, [(1e39, 2e39)], al.Lipschitz(1e-39), target=0.07, surrogate="interpolant")
    X = rounded(loop.ask(3), ".3g")
    loop.tell(X, X[:, 0] / 2e39)
    assert not len(loop.pending)


def test_rounding_that_is_too_coarse_ends_in_an_error():
    def ask_and_tell(box, target):
        loop = al.Loop(None, box, al.Lipschitz(1), target=target, surrogate="interpolant", rng=0)
        for _ in range(100):
            X = loop.ask(3).round(1)
            loop.tell(X, np.zeros(len(X)))

    with pytest.raises(al.InputError, match="too coarse"):
        ask_and_tell([(0, 1)], 0.01)
    with pytest.raises(al.InputError, match=r"fixed input x1 = 0\.14 was told as 0\.1"):
        ask_and_tell([(0, 1), 0.14], 0.2)


def test_a_mesh_a_log_axis_and_a_store(tmp_path):
    box, path = {"p": al.Log(1 / 3, 200 / 3), "t": (0, TURN)}, tmp_path / "a.db"
    mesh = [rounded(np.linspace(0, TURN, 30), ".6g")]
    options = {"mesh": mesh, "surrogate": "interpolant", "store": path, "rng": 0}
    loop = al.Loop(None, box, al.AxisCurvature([(-2, 2)] * 2), target=0.05, **options)
    while len(X := loop.ask(20)):
        X = rounded(X, ".4g")
        loop.tell(X, np.log10(X) * np.sin(mesh[0]) / 2)
    result, stored, corner = loop.result(), al.load(path), [[66.67, 6.28319]]
    assert result.met and len(result.samples) == 30 * result.calls and al.verify(path)
    assert stored.predict(corner) == result.predict(corner)
    with pytest.raises(al.InputError, match="outside"):
        result.predict([[66.67, 6.3]])


@pytest.mark.parametrize("command", ["certify", "replay"])
def test_the_commands_keep_a_rounded_face(command, tmp_path):
    rows = "".join(f"{a:.6g},{np.sin(a)}\n" for a in [*np.linspace(0, TURN, 9), 6.3])
    (tmp_path / "runs.csv").write_text(f"a,y\n{rows}")
    flags = f"--domain a=0:{TURN} --lipschitz 1 --target 0.39 --json".split()
    data = json.loads(CliRunner().invoke(app, [command, str(tmp_path / "runs.csv"), *flags]).stdout)
    assert data["outside"] == 1 and data["met"]


def test_a_run_past_a_face_is_no_extreme_and_no_violation():
    loop, X = al.Loop(None, [(0, 1.996)], al.Lipschitz(1), target=1), np.linspace(0, 2, 201)
    loop.tell(X[:, None], X)
    result = loop.result()
    highest = result.query(al.Maximum(0.01))
    assert highest.low <= 1.996 <= highest.high
    assert result.query(al.Spec(high=1.998)).verdict == "holds"


@pytest.mark.parametrize("method", ["voronoi", "mesh", "grid"])
def test_a_published_bound_allows_for_a_model_that_steepens_past_a_face(method):
    end, angles = 1.005001, np.linspace(0, np.pi, 400)
    Z, domain = (1 + np.cos(angles))[:, None] * end / 2, [(0, end)]
    model = al.Polynomial(degree=60).fit(Z, np.cos(60 * angles), domain=domain)
    K, X = model.predict([[1.01]])[0] / 0.025, np.r_[np.linspace(0, 0.985, 1000), 1.01][:, None]
    y, truth = (K * np.maximum(points[:, 0] - 0.985, 0) for points in (X, Z))
    bound = al.certify(model, X, y, domain, al.Lipschitz(K), method=method).bound
    assert bound >= abs(truth - model.predict(Z)).max()
