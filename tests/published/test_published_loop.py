import numpy as np
import pytest
from sklearn.linear_model import Ridge

import adaptive_lip as al

SQUARE, CUBE, ONE = [(-2, 2)] * 2, {"k": (0, 1), "x": (0, 1), "z": (0, 1)}, al.Lipschitz(1)
NODES = [np.linspace(0, 1, 12), (np.arange(10)[::-1] + 0.5) / 10]


def sine(X):
    return np.sin(X[..., 0]) * np.sin(X[..., 1])


def wave(X):
    return np.sin(X[..., 0] + X[..., 1]) * np.cos(X[..., 2]) / 1.5


def field(x, nodes=NODES):
    return wave(np.stack(np.broadcast_arrays(x[0], *np.ix_(*nodes)), -1))


def never(x):
    pytest.fail("The simulator was called.")


def error(result, truth):
    u = np.random.default_rng(0).uniform(-0.1, 1.1, (2000, result.domain.d)).clip(0, 1)
    X = result.domain.from_unit(u)
    return abs(result.predict(X) - truth(X)).max()


def test_the_published_loop_takes_sine_to_a_tenth():
    result = al.Loop(sine, [(-np.pi, np.pi)] * 2, ONE, target=0.1, method="grid", rng=0).run()
    assert result.stop == "target" and result.calls <= 10_000
    assert result.certificate.method == "grid" and type(result.surrogate) is al.GaussianProcess
    assert error(result, sine) <= result.certificate.bound <= 0.1


@pytest.mark.parametrize("options", [{"method": "voronoi"}, {"method": "grid", "cells": 150}])
@pytest.mark.parametrize("surrogate", ["auto", "polynomial", "interpolant", al.Wrapped(sine, 1)])
def test_the_certificate_is_that_of_the_method(options, surrogate):
    result = al.Loop(sine, SQUARE, ONE, target=0.4, surrogate=surrogate, rng=0, **options).run()
    again = al.certify(result.surrogate, result.X, result.y, SQUARE, ONE, **options)
    assert result.stop == "target" and result.certificate.method == options["method"]
    assert result.certificate.bound == pytest.approx(again.bound) == result.certify(**options).bound
    assert error(result, sine) <= again.bound <= 0.4 and result.calls < 700


@pytest.mark.parametrize("method", ["grid", "voronoi"])
def test_one_input_with_noise_and_two_outputs(method):
    def both(X):
        return np.stack([np.sin(X[..., 0]), 5 * np.cos(X[..., 0])], -1)

    assume, options = al.Lipschitz(per_output=[1, 5]), {"method": method, "noise": 0.01, "rng": 0}
    result = al.Loop(both, [(0, 6)], assume, target=[0.1, 0.3], **options).run()
    assert result.stop == "target" and (result.certificate.bounds <= [0.1, 0.3]).all()


def test_the_voronoi_forecast_is_near_the_calls():
    loop = al.Loop(sine, SQUARE, ONE, target=0.1, method="voronoi", rng=0)
    assert loop.forecast().calls == pytest.approx(loop.run().calls, rel=0.15)


@pytest.mark.parametrize("method", ["grid", "voronoi"])
def test_a_budget_leaves_a_valid_bound_and_a_store_goes_on(method, tmp_path):
    options = {"target": 0.3, "method": method, "store": tmp_path / "runs.db", "rng": 0}
    short = al.Loop(sine, SQUARE, ONE, max_calls=100, **options).run()
    assert (short.stop, short.calls) == ("budget", 100)
    assert error(short, sine) <= short.certificate.bound < 1
    result = al.Loop(sine, SQUARE, ONE, **options).run()
    assert result.stop == "target" and (result.X[:100] == short.X).all()
    assert al.load(options["store"]).certificate.method == method


@pytest.mark.parametrize("method", ["grid", "voronoi"])
def test_a_region_of_failures_ends_the_loop(method):
    def simulator(x):
        return np.nan if x[0] > 1 else sine(x)

    result = al.Loop(simulator, SQUARE, ONE, target=0.4, method=method, rng=0).run()
    assert result.stop == "failures" and result.calls < 600 and result.certificate.bound > 0.4


@pytest.mark.parametrize("method", ["grid", "voronoi"])
def test_a_model_that_misses_stops_the_loop(method):
    flat = al.Wrapped(lambda X: 0 * X[:, 0], 0)
    result = al.Loop(sine, SQUARE, ONE, target=0.1, method=method, surrogate=flat, rng=0).run()
    assert result.stop == "surrogate" and result.calls < 50


@pytest.mark.parametrize("method", ["grid", "voronoi"])
def test_a_very_steep_model_stops_the_loop(method):
    options = {"method": method, "surrogate": al.Wrapped(sine, 30), "rng": 0}
    result = al.Loop(sine, SQUARE, ONE, target=0.4, **options).run()
    assert result.stop == "surrogate" and "K_g = 30" in result.remedy and result.calls < 250


@pytest.mark.parametrize(
    ("assume", "options", "words"),
    [
        (None, {"method": "grid"}, "finite bound on every slope"),
        (al.Curvature(1), {"method": "voronoi"}, "finite bound on every slope"),
        (ONE, {"method": "grid", "cells": 10**6}, "over the limit"),
        (ONE, {"method": "grid", "cells": 3}, "more cells"),
        (ONE, {"method": "voronoi", "cells": 30}, "option of method='grid'"),
        (ONE, {"method": "voronoi", "surrogate": al.Guarded(Ridge())}, "finite Lipschitz"),
        (ONE, {"method": "mesh"}, "needs mesh="),
        (ONE, {"method": "mesh", "mesh": [[0, 1]]}, "a finer mesh"),
        (ONE, {"mesh": [[0, 1]] * 3}, "covers every input"),
        (ONE, {"mesh": [[2, 3]]}, "no node inside"),
        (ONE, {"mesh": [0, 1]}, "mesh must be a list"),
        (None, {"mesh": NODES}, "mesh needs an assumption"),
        (ONE, {"max_call": 5}, "Did you mean 'max_calls'"),
        (ONE, {"name": "grid"}, "Unknown option 'name'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(assume, options, words):
    with pytest.raises(al.InputError, match=words):
        al.Loop(never, CUBE, assume, target=0.1, **options)


def test_work_past_a_limit_is_refused_before_any_call():
    with pytest.raises(al.InputError, match="8 dimensions"):
        al.Loop(never, [(0, 1)] * 9, ONE, target=2, method="voronoi")
    with pytest.raises(al.InputError, match="over 1,000,000 calls"):
        al.Loop(never, SQUARE, ONE, target=1e-4, method="voronoi").run()


@pytest.mark.parametrize(
    ("assume", "target", "options"),
    [
        (ONE, 0.16, {"method": "mesh"}),
        (ONE, 0.2, {"method": "grid", "cells": 60}),
        (ONE, 0.1, {}),
        (ONE, 0.1, {"surrogate": "gp"}),
        (al.Curvature(2), 0.03, {}),
        (al.AxisCurvature([(-1, 1)] * 3), 0.01, {}),
    ],
)
def test_a_field_is_certified_between_its_nodes(assume, target, options):
    result = al.Loop(field, CUBE, assume, target=target, mesh=NODES, rng=0, **options).run()
    assert result.stop == "target" and result.certificate.method == options.get("method", "refine")
    assert result.X.shape == (result.calls, 1) and result.y.shape == (result.calls, 12, 10)
    assert result.calls - result.certificate.checks < 40
    assert result.certificate.samples == 120 * result.calls
    assert error(result, wave) <= result.certificate.bound <= target
    assert "outside" not in repr(result)


def test_a_mesh_result_takes_every_option_of_certify():
    result = al.Loop(field, CUBE, ONE, target=0.16, method="mesh", mesh=NODES, rng=0).run()
    bound, X = result.certificate.bound, np.random.default_rng(1).random((80, 3))
    assert result.certify(method="mesh").bound == pytest.approx(bound)
    assert result.certify(method="mesh", noise=0.1, device="cpu").bound == pytest.approx(
        bound + 0.1
    )
    assert result.certify(rtol=0.05, memory=1e8, held_out=(X, wave(X))).audit.passed
    assert result.certify(al.Lipschitz(2), method="grid", cells=20).bound > bound
    with pytest.raises(al.InputError, match="Did you mean 'cells'"):
        result.certify(method="grid", cell=20)
    with pytest.raises(al.InputError, match="held_out"):
        result.audit(field)


@pytest.mark.parametrize("method", ["mesh", "refine"])
def test_a_field_is_asked_told_stored_and_loaded(method, tmp_path):
    options = {"target": 0.16, "method": method, "store": tmp_path / "runs.db", "rng": 0}
    al.Loop(None, CUBE, ONE, mesh=NODES, **options).tell([1.5], field([1.5]))
    while len(X := (loop := al.Loop(None, CUBE, ONE, mesh=NODES, **options)).ask(4)):
        loop.tell(X, [field(x) for x in X])
    result, loaded = loop.result(), al.load(options["store"])
    assert loaded.stop == "target" and loaded.calls == result.calls < 40 and loaded.outside == 1
    assert error(loaded, wave) == error(result, wave) <= loaded.certificate.bound
    assert loaded.certify(method=method).bound == pytest.approx(loaded.certificate.bound, rel=0.02)
    with pytest.raises(al.InputError, match="another mesh"):
        al.Loop(None, CUBE, ONE, mesh=[NODES[0] ** 1.01, NODES[1]], **options)


@pytest.mark.parametrize("method", ["mesh", "refine"])
def test_a_field_with_two_inputs_two_outputs_and_a_failure(method):
    z, calls = np.linspace(0, 1, 15), []

    def both(X):
        return np.stack([wave(X), -wave(X)], -1)

    def simulator(x):
        calls.append(x)
        return both(np.c_[np.tile(x, (15, 1)), z]) * (np.nan if len(calls) == 3 else 1)

    result = al.Loop(simulator, CUBE, ONE, target=0.2, method=method, mesh={"z": z}, rng=0).run()
    assert (result.stop, result.calls, len(result.failures)) == ("target", len(calls), 1)
    assert error(result, both) <= result.certificate.bound


@pytest.mark.parametrize(("target", "method"), [(0.05, "refine"), (0.18, "refine"), (0.3, "mesh")])
def test_a_coarse_mesh_stops_with_a_remedy(target, method):
    nodes = [np.linspace(0, 1, 4)] * 2
    options = {"target": target, "method": method, "mesh": nodes, "rng": 0}
    result = al.Loop(lambda x: field(x, nodes), CUBE, ONE, **options).run()
    assert result.stop == "surrogate" and "finer mesh" in result.remedy and result.calls <= 30


def test_a_field_of_the_wrong_shape_costs_one_run():
    with pytest.raises(al.InputError, match="With this mesh") as caught:
        al.Loop(lambda x: field(x).T, CUBE, ONE, target=0.1, mesh=NODES).run()
    assert len(caught.value.X) == 1


@pytest.mark.parametrize("method", ["grid", "voronoi"])
def test_signs_beside_a_lipschitz_constant(method):
    assume = [al.Lipschitz(1), al.Slopes([(0, np.inf)] * 2)]
    loop = al.Loop(lambda x: x.sum() / 2, [(0, 1)] * 2, assume, target=0.2, method=method, rng=0)
    result = loop.run()
    assert (result.stop, result.certificate.method) == ("target", method)
