import numpy as np

from adaptive_lip.designs import relaxation
from adaptive_lip.designs.base import Ground
from adaptive_lip.designs.layout import CoverProblem, cover
from adaptive_lip.geometry import threads
from adaptive_lip.geometry.table import Table
from adaptive_lip.region import Box
from tests.reference import lipschitz_corridor


def test_a_layout_in_halves_covers_and_is_the_same_on_any_threads(monkeypatch):
    def f(x):
        return 1e9 + 2 * np.sin(x / 4).sum(1, keepdims=True)

    sides, ground = np.array([30.0, 20.0]), Ground.of(Box(np.zeros(2), np.ones(2)))
    problem, fixed = CoverProblem(sides, 2.0, Table.constant(2), f, True, ground), np.ones((1, 2))
    monkeypatch.setattr(relaxation, "_MANY", 0)
    layouts = []
    for count in 1, 2:
        monkeypatch.setattr(threads, "most_threads", lambda count=count: count)
        layouts.append(cover(problem, fixed, np.random.default_rng(0), most=1000))
    assert np.array_equal(*layouts)
    X = np.vstack([fixed, layouts[0]])
    low, high = lipschitz_corridor(X, f(X)[:, 0], 1)(
        np.random.default_rng(1).random((5000, 2)) * sides
    )
    hexagonal = sides.prod() / (1.5 * 3**0.5)
    assert ((high - low) / 2 > 1).mean() < 0.002 and len(X) < hexagonal
