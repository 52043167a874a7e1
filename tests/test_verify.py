import sqlite3

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsRegressor

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger

SQUARE = {"a": (0, 1), "b": (0, 1)}
NODES = np.linspace(0, 1, 12)


def hill(x):
    return np.sin(x[..., 0]) * np.sin(x[..., 1])


def holed(x):
    return np.nan if x.sum() > 1.5 else hill(x)


def study(simulator=hill, assume=None, target=0.15, **options):
    assume = al.Lipschitz(1) if assume is None else assume
    return lambda path: al.Loop(
        simulator, SQUARE, assume, target=target, store=path, rng=0, **options
    ).run()


STUDIES = {
    "guarded": study(),
    "bare": study(surrogate="polynomial"),
    "network": study(surrogate=al.Sandwich(steps=100, width=8), target=0.3, max_calls=20),
    "plateaus": study(assume=al.Slopes([(0, 1), (0, 1)]), surrogate="interpolant", noise=0.01),
    "max norm": study(assume=al.Lipschitz(1.5, norm=np.inf), surrogate="interpolant"),
    "regional": study(assume=al.Lipschitz(lambda low, high: np.hypot(*high.T).clip(0.3, 1))),
    "curvature": study(assume=al.Curvature(1), target=0.01),
    "bare curvature": study(assume=al.Curvature(1), target=0.01, surrogate="polynomial"),
    "axes": study(assume=[al.AxisCurvature([(-1, 0)] * 2), al.Range(0, 1)], target=0.01),
    "outputs": study(
        lambda x: [hill(x), 100 * x[0]],
        al.Lipschitz(per_output=[1, 100]),
        [0.2, 30],
        surrogate="gp",
    ),
    "grid": study(method="grid", target=0.4, surrogate="polynomial"),
    "voronoi": study(method="voronoi", target=0.4, surrogate="interpolant"),
    "mesh": study(lambda x: np.sin(x[0]) * np.sin(NODES), method="mesh", mesh=[NODES], target=0.4),
    "failures": study(holed),
    "spent": study(max_cells=40, max_calls=30),
    "no runs": study(max_calls=0),
    "estimate": study(assume=[], target=0.01),
    "estimate of a gp": study(assume=[], target=0.01, surrogate="gp"),
    "estimated constant": study(assume=al.Lipschitz(1, estimated=True)),
}


def altered(name, folder, change):
    """The verdict on a store whose result has been edited."""
    STUDIES[name](path := folder / "runs.db")
    ledger = Ledger(al.Domain(SQUARE), path)
    change(saved := ledger.get("result"))
    ledger.put("result", saved)
    return al.verify(path)


def scaled(holder, factor, *keys):
    holder.update({key: holder[key] * factor for key in keys})


@pytest.mark.parametrize("name", STUDIES)
def test_an_honest_store_passes(name, tmp_path):
    result = STUDIES[name](path := tmp_path / "runs.db")
    before = path.read_bytes()
    found = al.verify(path)
    assert found.verified, found
    assert (found.bound, found.kind) == (result.certificate.bound, result.certificate.kind)
    assert ("not a proof" in repr(found)) == name.startswith("estimate")
    assert path.read_bytes() == before and not found.stale


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(["interpolant", "polynomial"]), st.integers(0, 3))
def test_an_honest_store_of_any_runs_passes(tmp_path_factory, seed, surrogate, which):
    assume = [al.Lipschitz(1, norm=1), al.Slopes([(0, 1)] * 2), al.Curvature(1), al.Lipschitz(1)]
    path, rng = tmp_path_factory.mktemp("store") / "runs.db", np.random.default_rng(seed)
    loop = al.Loop(None, SQUARE, assume[which], target=0.1, surrogate=surrogate, store=path, rng=0)
    for _ in range(2):
        loop.tell(X := rng.random((12, 2)).round(rng.integers(1, 4)), hill(X))
        loop.result()
    assert al.verify(path)


@pytest.mark.parametrize("keys", [("bound",), ("bounds",), ("bound", "bounds")])
@pytest.mark.parametrize("name", ["guarded", "bare", "curvature", "outputs"])
def test_a_lowered_bound_fails(name, keys, tmp_path):
    assert not altered(name, tmp_path, lambda saved: scaled(saved["certificate"], 0.9, *keys))


def test_in_six_inputs_a_true_bound_passes_and_a_lowered_one_fails(tmp_path):
    cube, X = al.Domain([(0, 1)] * 6), np.random.default_rng(0).random((30, 6))
    options = {"target": 0.1, "surrogate": "interpolant", "store": (path := tmp_path / "runs.db")}
    loop = al.Loop(None, cube, al.Lipschitz(1), **options)
    loop.tell(X, hill(X))
    certificate = loop.result().certificate
    assert al.verify(path)
    saved = (ledger := Ledger(cube, path)).get("result")
    scaled(saved["certificate"], 0.99 * certificate.attained / certificate.bound, "bound", "bounds")
    ledger.put("result", saved)
    assert not al.verify(path)


@pytest.mark.parametrize("factor", [1.5, np.nan])
@pytest.mark.parametrize(
    ("name", "array"),
    [("bare", "coefficients"), ("grid", "offset"), ("estimate", "weights"), ("outputs", "offset")],
)
def test_a_changed_weight_fails(name, array, factor, tmp_path):
    def change(saved):
        scaled(saved["model"]["arrays"], factor * (5 if array == "offset" else 1), array)

    found = altered(name, tmp_path, change)
    assert not found.verified and "allow an error of" in repr(found)


@pytest.mark.parametrize("name", ["guarded", "curvature"])
@pytest.mark.parametrize(("factor", "holds"), [(1, True), (0.5, True), (3, False), (np.inf, False)])
def test_the_guard_holds_any_weights_unless_it_is_loosened(name, factor, holds, tmp_path):
    def change(saved):
        scaled(saved["model"]["bare"]["arrays"], 10, "offset")
        scaled(saved["model"], factor, "epsilon")

    assert altered(name, tmp_path, change).verified == holds


def test_changed_terms_fail(tmp_path_factory):
    def eased(key):
        return lambda saved: scaled(saved[key]["assumptions"][0]["arguments"], 0.95, "K")

    for name, change, words in [
        ("guarded", eased("certificate"), "not those of the study"),
        ("estimate", lambda saved: saved["certificate"].update(kind="certified"), "an estimate"),
        ("failures", lambda saved: saved.update(stop="target"), "recorded as met"),
        ("bare", lambda saved: saved["model"]["arrays"].pop("offset"), "cannot be rebuilt"),
    ]:
        assert words in altered(name, tmp_path_factory.mktemp("store"), change).problem


@pytest.mark.parametrize(
    ("name", "statement", "words"),
    [
        ("guarded", "UPDATE runs SET y = ? WHERE id = 3", "refute"),
        ("estimate", "UPDATE runs SET y = ? WHERE id = 3", "refute"),
        ("bare", "DELETE FROM runs WHERE id = 3 AND y != ?", "are left"),
    ],
)
def test_changed_runs_fail(name, statement, words, tmp_path):
    STUDIES[name](path := tmp_path / "runs.db")
    with sqlite3.connect(path) as db:
        db.execute(statement, [np.float64(5).tobytes()])
    db.close()
    assert words in al.verify(path).problem


def test_a_stale_result_is_checked_as_written_and_against_later_runs(tmp_path):
    STUDIES["guarded"](path := tmp_path / "runs.db")
    ledger = Ledger(al.Domain(SQUARE), path)
    ledger.record(X := np.array([[0.123, 0.456]]), hill(X))
    found = al.verify(path)
    assert found.verified and found.stale and "stale" in repr(found)
    ledger.record([[0.5, 0.51]], [9.0])
    assert "refute" in al.verify(path).problem


def test_a_model_of_the_users_own(tmp_path):
    own = al.Wrapped(hill, 1)
    study(surrogate=own, target=0.3)(bare := tmp_path / "bare.db")
    with pytest.raises(al.InputError, match="model of your own"):
        al.verify(bare)
    assert al.verify(bare, surrogate=own)
    study(surrogate=al.Guarded(KNeighborsRegressor(1)))(held := tmp_path / "held.db")
    assert al.verify(held) and "your own" in repr(al.verify(held))


def test_a_store_with_no_result(tmp_path):
    al.Loop(None, SQUARE, al.Lipschitz(1), target=0.1, store=tmp_path / "runs.db")
    with pytest.raises(al.InputError, match="no result"):
        al.verify(tmp_path / "runs.db")


@pytest.mark.parametrize("field", ["certificate", "calls", "study", "runs", "stop"])
def test_a_result_that_lacks_a_field_is_a_store_error(field, tmp_path, monkeypatch):
    STUDIES["plateaus"](path := tmp_path / "runs.db")
    get = Ledger.get

    def without_field(ledger, name):
        return {key: value for key, value in get(ledger, name).items() if key != field}

    monkeypatch.setattr(Ledger, "get", without_field)
    with pytest.raises(al.StoreError, match="damaged"):
        al.verify(path)


def test_the_answer_and_the_stop_are_proven_and_not_quoted(tmp_path):
    path = tmp_path / "spec.db"
    al.Loop(lambda x: x[0], [(0, 1)], al.Lipschitz(2), target=al.Spec(high=2), store=path).run()
    ledger = Ledger(Ledger.read(path).domain, path)
    saved = ledger.get("result")
    saved["answer"]["facts"]["sentence"] = "anything goes."
    ledger.put("result", saved)
    assert (found := al.verify(path)) and "holds everywhere" in found.answer
    ledger.put("result", saved | {"stop": "violated"})
    assert not al.verify(path)


def test_a_target_by_name_is_verified(tmp_path):
    options = {"target": {"a": 0.3, "b": 0.4}, "store": tmp_path / "named.db"}
    al.Loop(lambda x: {"a": x[0], "b": -x[0]}, [(0, 1)], al.Lipschitz(2), **options).run()
    assert (found := al.verify(options["store"])) and not found.answer


@pytest.mark.parametrize("seed", [22, 33, 36])
def test_a_bare_model_under_curvature_is_proven_again_from_told_runs(seed, tmp_path):
    """Here an earlier round's boxes, or a box larger than the search's first, gave the bound."""
    rng, store = np.random.default_rng(seed), tmp_path / "runs.db"
    slope = rng.normal()

    def f(X):
        return slope * X[:, 0] if seed % 2 else np.sin(slope * X[:, 0])

    options = {"surrogate": "gp", "store": store, "vectorized": True, "rng": seed}
    loop = al.Loop(f, [(0, 1)], al.Curvature(1.01 * slope**2), target=0.02, **options)
    X = rng.random((rng.integers(10, 60), 1))
    loop.tell(X, f(X))
    assert loop.run().stop == "target" and al.verify(store)
