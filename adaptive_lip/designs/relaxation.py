"""The kernels that move planned samples into the gaps between them. No bound rests on these.

Lengths are scaled so that a cone rises by 1 over a unit step, and values so that the tolerance
is 1. A *probe* climbs to a local maximum of the forecast error, and pulls on the samples there.
"""

import numpy as np

from ..arrays import Array, Index, Mask
from ..geometry.compiled import kernel

# The calls hardly change with these, over random functions in 2 to 4 dimensions and all norms.
_PULL = 0.8  # the share of a probe's excess that one pull removes
_STRIDE = 0.1  # the farthest that one pull moves the samples
_CLIMB, _MOMENTUM = 0.6, 0.5
# A probe knows only the samples that were near where it started. So it stays near there, and what
# it gains by climbing is believed only in part.
_LEASH, _DOUBT = 0.5, 0.6


@kernel(fastmath=True, error_model="numpy")
def relax(
    points: Array, owed: Array, level: Array, gradient: Array, fixed: int,
    sides: Array, grain: Array, norm: float,
    probes: Array, output: Index, gain: Array, shares: Array, plane: Array, near: Index,
    steep: Array, aim: float, soft: float, sweeps: int,
) -> Array:  # fmt: skip
    """Move probes uphill and samples so as to bring them down to `aim`; return the probes' errors.

    Args:
        points, level, gradient: the samples (n, d), with the forecast's values (n, m) and slopes
            (n, m, d) there. The first `fixed` do not move.
        owed, grain: along an axis with a grain (d,), points move by whole multiples of it. What
            is left of their pulls is kept in `owed` (n, d), until it comes to half a step.
        output, gain, shares, plane: each probe's error is gain·shares·(U, −L) + plane·(x, 1), of
            one output.
        near, steep: shape (q, 2, k); the samples that may set U and L at each probe, and their K
            times its gain.
        soft: cones within this of the lowest count as touching it.
    """
    (count, d), k = probes.shape, near.shape[2]
    errors, speed, origin = np.empty(count), np.zeros((count, d)), probes.copy()
    ceiling, path = np.empty(count), probes.copy()
    cost, reach, weight = np.empty((2, k)), np.empty((2, k)), np.empty((2, k))
    pull, uphill = np.empty((2, k, d)), np.empty(d)
    for sweep in range(sweeps + 1):
        for q in range(count):
            o, error, energy = output[q], plane[q, d], 1e-9
            scale = 1 / max(steep[q, 0, 0], steep[q, 1, 0], 1e-3 * gain[q])
            for j in range(d):
                error += plane[q, j] * probes[q, j]
                uphill[j] = plane[q, j]
            for side in range(2):
                if shares[q, side] == 0:
                    weight[side] = 0
                    continue
                sign, lowest, total = 1 - 2 * side, 1e30, 0.0
                for a in range(k):
                    i, r = near[q, side, a], 0.0
                    for j in range(d):
                        step = abs(probes[q, j] - points[i, j])
                        r = (
                            r + step * step
                            if norm == 2
                            else r + step
                            if norm == 1
                            else max(r, step)
                        )
                    reach[side, a] = np.sqrt(r) if norm == 2 else r
                    cost[side, a] = (
                        sign * gain[q] * level[i, o] + steep[q, side, a] * reach[side, a]
                    )
                    lowest = min(lowest, cost[side, a])
                for a in range(k):
                    weight[side, a] = max(0.0, 1 - (cost[side, a] - lowest) / soft) ** 2
                    total += weight[side, a]
                error += shares[q, side] * lowest
                for a in range(k):
                    if weight[side, a] == 0:
                        continue
                    i, share = near[q, side, a], weight[side, a] * shares[q, side] / total
                    for j in range(d):
                        away = _away(
                            probes[q, j] - points[i, j], reach[side, a], norm, soft * scale
                        )
                        uphill[j] += share * steep[q, side, a] * away
                        pull[side, a, j] = share * (
                            steep[q, side, a] * away - sign * gain[q] * gradient[i, o, j]
                        )
                        pull[side, a, j] *= grain[j] < scale  # coarser levels are each on their own
                        energy += pull[side, a, j] ** 2
            errors[q] = error
            if sweep == 0:
                ceiling[q] = error + _DOUBT * soft
            error = min(error, ceiling[q])
            if sweep == sweeps:
                continue
            if error > aim:
                stride = min(_PULL * (error - aim) / energy, _STRIDE * scale / np.sqrt(energy))
                for side in range(2):
                    for a in range(k):
                        i = near[q, side, a]
                        if weight[side, a] == 0 or i < fixed:
                            continue
                        for j in range(d):
                            to = points[i, j] + owed[i, j] + stride * pull[side, a, j]
                            to = min(max(to, 0.0), sides[j])
                            if grain[j] > 0:
                                whole = np.rint(to / grain[j]) * grain[j]
                                to, owed[i, j] = whole, to - whole
                            for c in range(level.shape[1]):
                                level[i, c] += gradient[i, c, j] * (to - points[i, j])
                            points[i, j] = to
            for j in range(d):
                speed[q, j] = _MOMENTUM * speed[q, j] + _CLIMB * soft * scale * scale * uphill[j]
                first, last = origin[q, j] - _LEASH * scale, origin[q, j] + _LEASH * scale
                to = path[q, j] = min(max(path[q, j] + speed[q, j], first, 0.0), last, sides[j])
                probes[q, j] = np.rint(to / grain[j]) * grain[j] if grain[j] > 0 else to
    return errors


@kernel(fastmath=True, error_model="numpy", inline="always")
def _away(step: float, reach: float, norm: float, blur: float) -> float:
    """One component of the norm's gradient, with its kinks rounded off."""
    if norm == 2:
        return step / (reach + 1e-12)
    if norm == 1:
        return min(max(2 * step / blur, -1.0), 1.0)
    return np.sign(step) * max(0.0, 1 - (reach - abs(step)) / blur)


@kernel()
def apart(order: Index, near: Index, samples: int) -> Mask:
    """Which probes, taken in order, share no sample of `near` (q, c) with one taken before."""
    claimed, taken = np.zeros(samples, np.bool_), np.zeros(len(order), np.bool_)
    for place, q in enumerate(order):
        if not claimed[near[q]].any():
            taken[place] = True
            claimed[near[q]] = True
    return taken
