"""A loop reaches its answer where the corridor is not exact, and an audit tests that answer."""

import numpy as np

import adaptive_lip as al

from ..reference import Waves


def test_boxes_do_not_wait_on_a_hole_that_has_closed():
    f = Waves(2, np.random.default_rng(5))
    goal, assume = al.Minimum(1e-5 * f.curvature()), al.Curvature(f.curvature())
    result = al.Loop(f, [(0, 1)] * 2, assume, target=goal, vectorized=True, rng=0).run()
    assert result.stop == "target" and result.answer.settled and result.calls < 300
    assert result.answer.low <= f(np.random.default_rng(0).random((100_000, 2))).min()


def test_an_audit_asks_only_what_the_answer_needs():
    def f(x):
        return np.sin(9 * x[0]) + 3 * x[0]

    result = al.Loop(f, [(0, 1)], al.Lipschitz(12), target=al.Minimum(0.001), rng=0).run()
    audit = result.audit(f, rng=1)
    assert audit.passed and audit.worst > 0.001
    assert not result.audit(lambda x: f(x) - 1, rng=1).passed
