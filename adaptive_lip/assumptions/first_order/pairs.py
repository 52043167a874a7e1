"""The pair of samples that comes nearest to refuting a slope bound, without trying every pair."""

from typing import NamedTuple

import numpy as np
import torch

from ...arrays import Array
from ...band import Boxes
from ...compute import host
from ...geometry.cone_tree import ConeTree, Gauge
from ..base import Corridor
from .cone_tensors import ConeTensors


class Pair(NamedTuple):
    """A low sample and a high one, whose `output` needs cones `stretch` times as steep."""

    stretch: float
    low: int = 0
    high: int = 0
    output: int = 0


def steepest_pair(
    corridor: Corridor, level: Array, gauge: Gauge, tensors: ConeTensors, least: float
) -> Pair:
    """The least stretch, from `least` up, at which the upper cones on `level` (n, m) hold it all.

    Each pass takes the steepest of the pairs that the last stretch still fails (Dinkelbach's
    method), and few are needed.
    """
    samples, compute, pair = corridor.samples, corridor.compute, Pair(least)
    rows, slack = np.arange(len(samples)), 2 * samples.noise + corridor.allowance
    while len(rows) and np.isfinite(before := pair.stretch):
        steeper = gauge._replace(factor=gauge.factor * max(before, 1e-300))
        tree, failing = ConeTree(samples.u, level, steeper, corridor.aspect), []
        for part in compute.chunks(len(rows), corridor.footprint):
            u = samples.u[rows[part]]
            below, points = tree.lowest(u, u)[..., 0], compute.tensor(u)
            index = torch.as_tensor(np.tile(below, 2).T[None], device=points.device)
            top = tensors.far_corner(Boxes(points, points), index)[0].T
            base = np.take_along_axis(level, below, 0)
            rise = level[rows[part]] - base - slack
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = np.where(rise > 0, rise / (host(top[:, : corridor.m]) - base), 0)
            i, output = map(int, np.unravel_index(ratio.argmax(), ratio.shape))
            if (stretch := float(ratio[i, output])) > pair.stretch:
                pair = Pair(stretch, int(below[i, output]), int(rows[part][i]), output)
            failing.append(rows[part][(ratio > before).any(1)])
        rows = np.concatenate(failing)
    return pair
