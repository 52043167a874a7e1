"""What each special case saves: the same work with it, and with the plain alternative.

python -m benchmarks.ablations [designs] [bands] [searches] [--quick]
"""

import time
from unittest.mock import patch

import numpy as np
import torch

import adaptive_lip as al
from adaptive_lip.assumptions.first_order.cones import Cones
from adaptive_lip.assumptions.second_order.memo import CornerMemo
from adaptive_lip.compute import Compute
from adaptive_lip.designs import curvature, pilot_fit
from adaptive_lip.geometry.neighbors import TorchTree, neighbors
from adaptive_lip.published.grid import _Grid

from .problems import PROBLEMS, heat, holder, holder_lipschitz, sine
from .published import certify, points, wave
from .sections import main


def compare(name, work, plain):
    """`plain` is a patch that puts the plain alternative in place."""

    def timed():
        began = time.process_time()
        return f"{work():.5g} in {time.process_time() - began:.2f} s"

    work()  # compiles the kernels
    with_it = timed()
    with plain:
        print(f"{name}: {with_it}; without, {timed()}", flush=True)


def calls(simulator, domain, assume, target, X=()):
    def work():
        loop = al.Loop(simulator, domain, assume, target=target, progress=False, rng=0)
        if len(X):
            loop.tell(X, [simulator(x) for x in X])
        return loop.run().calls

    return work


def designs(quick):
    looser, gp_alone = 5 if quick else 1, patch.object(pilot_fit, "_LOCAL_TERMS", 0)
    work = calls(holder, PROBLEMS["holder"].domain, al.Lipschitz(holder_lipschitz), looser)
    compare("local quadratics, holder", work, gp_alone)
    work = calls(lambda x: abs(np.hypot(*x) - 0.6), [(-1, 1)] * 2, al.Lipschitz(1.05), looser / 50)
    compare("local quadratics, a circular kink", work, gp_alone)

    assume = al.Curvature(lambda low, high: 8 * np.exp(2 * high.sum(1)))
    work = calls(lambda x: np.exp(2 * x.sum()), [(0, 1)] * 2, assume, looser / 50)
    compare("graded layout", work, patch.object(curvature, "_MOST_GRADED", {}))

    assume = al.Curvature(al.Regions([([(0.7, 1)] + [(0, 1)] * 3, 50)], elsewhere=4))
    work = calls(lambda x: np.sin(x.sum()), [(0, 1)] * 4, assume, looser / 2)
    compare("a lattice for each block", work, patch.object(curvature, "_DEPTH", 0))

    def everywhere(corridor, need, density, u):
        return np.ones((len(u), 1), bool)

    X = 3 * np.random.default_rng(0).random((1000 // looser, 2))
    work = calls(sine, [(0, 3)] * 2, al.Curvature(1), looser / 250, X)
    compare("only what is still needed", work, patch.object(curvature, "_over_nearby", everywhere))


def bands(quick):
    def forgetful(memo, low, high, function):
        corners = np.where(memo.bits, high[:, None], low[:, None]).reshape(-1, low.shape[1])
        rows = corners.view(f"V{corners[0].nbytes}").ravel()
        _, first, which = np.unique(rows, return_index=True, return_inverse=True)
        return function(corners[first])[which.reshape(len(low), -1)]

    work = calls(lambda x: np.sin(x).prod(), [(0, 3)] * 3, al.Curvature(2), 0.5 if quick else 0.05)
    compare("corner memo", work, patch.object(CornerMemo, "at_corners", forgetful))

    X, domain = np.random.default_rng(0).random((100 if quick else 2000, 4)), [(0, 1)] * 4
    y = np.array([heat(x) for x in X])
    given = al.Polynomial().fit(X, y, domain=domain), X, y, domain, al.Lipschitz(1, norm=np.inf)
    own_cones = patch.object(Cones, "band", lambda self, at, slope=None: self._band(at, slope))
    compare("cones shared by a field", lambda: al.certify(*given).bound, own_cones)


def searches(quick):
    X, queries = points(20_000 if quick else 200_000, 6), torch.tensor(1 - points(2000, 6))
    search, tensor = neighbors(X, Compute(neighbors="torch")), torch.tensor(X)

    def all_distances(self, queries, k):
        return torch.cat([torch.cdist(part, tensor).argmin(1) for part in queries.split(10)])

    plain = patch.object(TorchTree, "_search", all_distances)
    compare("torch's tree", lambda: int(search.nearest(queries, 1).sum()), plain)

    for name, n, d, cells, most in ("blocks", 300, 2, 3000, np.inf), ("sweep", 20_000, 6, 8, 0):
        X, cells = points(n, d), cells // 2 if quick else cells
        forced = property(lambda self, most=most: most, lambda self, value: None)
        compare(
            f"grid by {name}",
            lambda X=X, cells=cells: certify(X, wave(X), method="grid", cells=cells).bound,
            patch.object(_Grid, "most_swept", forced, create=True),
        )


if __name__ == "__main__":
    main(__doc__, designs, bands, searches)
