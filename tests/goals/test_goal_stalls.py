"""Under a curvature bound, whose corridor is not exact, a loop still reaches its answer."""

import numpy as np

import adaptive_lip as al

from ..reference import Waves


def test_boxes_do_not_wait_on_a_hole_that_has_closed():
    f = Waves(2, np.random.default_rng(5))
    goal, assume = al.Minimum(1e-5 * f.curvature()), al.Curvature(f.curvature())
    result = al.Loop(f, [(0, 1)] * 2, assume, target=goal, vectorized=True, rng=0).run()
    assert result.stop == "target" and result.answer.settled and result.calls < 300
    assert result.answer.low <= f(np.random.default_rng(0).random((100_000, 2))).min()
