"""The published bounds do not prove a float32 network's own rounding, and say so."""

import numpy as np
import pytest
import torch

import adaptive_lip as al


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("method", ["grid", "voronoi", "refine"])
def test_the_note(method, dtype):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    given = [(0, 1)], al.Lipschitz(1)

    def simulator(x):
        return net(torch.tensor(x, dtype=dtype)).item()

    options = {"method": method, "noise": 1e-5}
    result = al.Loop(simulator, *given, target=0.2, surrogate=net.to(dtype), rng=0, **options).run()
    for found in result.certificate, al.certify(net, result.X, result.y, *given, **options):
        noted = sum("own precision" in note for note in found.notes)
        assert np.isfinite(found.bound) and noted == (method != "refine" and dtype == torch.float32)
