"""The kernels that move planned samples into the gaps between them. No bound rests on these.

Lengths are scaled so that a cone rises by 1 over a unit step, and values so that the tolerance
is 1. A *probe* climbs to a local maximum of the forecast error, and pulls on the samples there.
"""

import numpy as np

from ..arrays import Array, Index, Mask
from ..geometry.compiled import kernel
from ..geometry.shortlists import joined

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
    sides: tuple[float, ...], grain: Array, norm: float,
    probes: Array, output: Index, gain: Array, shares: Array, plane: Array, near: Index,
    steep: Array, aim: float, soft: float, sweeps: int,
) -> Array:  # fmt: skip
    """Move probes uphill and samples so as to bring them down to `aim`; return the probes' errors.

    Args:
        points, level, gradient: the samples (n, d), with the forecast's values (n, m) and slopes
            (n, m, d) there. The first `fixed` do not move.
        sides: a tuple, so that the loops over the inputs are unrolled.
        owed, grain: along an axis with a grain (d,), points move by whole multiples of it. What
            is left of their pulls is kept in `owed` (n, d), until it comes to half a step.
        output, gain, shares, plane: each probe's error is gain·shares·(U, −L) + plane·(x, 1), of
            one output.
        near, steep: shape (q, 2, k); the samples that may set U and L at each probe, and their K
            times its gain.
        soft: cones within this of the lowest count as touching it.
    """
    count, d, k = len(probes), len(sides), near.shape[2]
    errors, speed, origin = np.empty(count), np.empty((count, d)), np.empty((count, d))
    ceiling, path = np.empty(count), np.empty((count, d))
    cost, reach, uphill = np.empty(k), np.empty(k), np.empty(d)
    # The cones that touch a probe, on both sides: their samples, and how hard each is pulled.
    touching, pull = np.empty(2 * k + 1, np.uintp), np.empty((2 * k, d))
    weight, slope, length, signs = (
        np.empty(2 * k + 1),
        np.empty(2 * k + 1),
        np.empty(2 * k + 1),
        np.empty(2 * k + 1),
    )
    for sweep in range(sweeps + 1):
        for q in range(count):
            o, error, energy, used = np.uintp(output[q]), plane[q, d], 1e-9, np.uintp(0)
            scale = 1 / max(steep[q, 0, 0], steep[q, 1, 0], 1e-3 * gain[q])
            for j in range(d):
                error += plane[q, j] * probes[q, j]
                uphill[j] = plane[q, j]
            above = below = 0.0
            for side in range(2):
                if shares[q, side] == 0:
                    continue
                sign, lowest, total = (1 - 2 * side) * gain[q], 1e30, 0.0
                for a in range(k):
                    i, r = np.uintp(near[q, side, a]), 0.0
                    for j in range(d):
                        r = joined(r, probes[q, j] - points[i, j], norm)
                    reach[a] = np.sqrt(r) if norm == 2 else r
                    cost[a] = sign * level[i, o] + steep[q, side, a] * reach[a]
                    lowest = min(lowest, cost[a])
                for a in range(k):  # each is written, and kept only if it touches: no branch
                    closeness = max(0.0, 1 - (cost[a] - lowest) / soft)
                    touching[used], weight[used], signs[used] = near[q, side, a], closeness**2, sign
                    slope[used], length[used] = steep[q, side, a], reach[a]
                    total += closeness**2
                    used += np.uintp(closeness > 0)
                error += shares[q, side] * lowest
                above, below = (
                    (above, shares[q, side] / total) if side else (shares[q, side] / total, below)
                )
            errors[q] = error
            if sweep == 0:
                ceiling[q] = error + _DOUBT * soft
                for j in range(d):
                    origin[q, j], path[q, j], speed[q, j] = probes[q, j], probes[q, j], 0.0
            error = min(error, ceiling[q])
            if sweep == sweeps:
                continue
            for a in range(used):
                i, share = touching[a], weight[a] * (above if signs[a] > 0 else below)
                for j in range(d):
                    rise = slope[a] * _away(
                        probes[q, j] - points[i, j], length[a], norm, soft * scale
                    )
                    uphill[j] += share * rise
                    pull[a, j] = share * (rise - signs[a] * gradient[i, o, j])
                    pull[a, j] *= grain[j] < scale  # coarser levels are each on their own
                    energy += pull[a, j] ** 2
            if error > aim:
                stride = min(_PULL * (error - aim) / energy, _STRIDE * scale / np.sqrt(energy))
                for a in range(used):
                    i = touching[a]
                    if i < fixed:
                        continue
                    for j in range(d):
                        to = points[i, j] + owed[i, j] + stride * pull[a, j]
                        to = min(max(to, 0.0), sides[j])
                        if grain[j] > 0:
                            whole = np.rint(to / grain[j]) * grain[j]
                            to, owed[i, j] = whole, to - whole
                        pull[a, j], points[i, j] = to - points[i, j], to
                    for c in range(level.shape[1]):
                        for j in range(d):
                            level[i, c] += gradient[i, c, j] * pull[a, j]
            climb = _CLIMB * soft * scale * scale / max(shares[q, 0], shares[q, 1])
            for j in range(d):
                speed[q, j] = _MOMENTUM * speed[q, j] + climb * uphill[j]
                first, last = origin[q, j] - _LEASH * scale, origin[q, j] + _LEASH * scale
                to = path[q, j] = min(max(path[q, j] + speed[q, j], first, 0.0), last, sides[j])
                probes[q, j] = np.rint(to / grain[j]) * grain[j] if grain[j] > 0 else to
    return errors


@kernel(fastmath=True, error_model="numpy")
def _away(step: float, reach: float, norm: float, blur: float) -> float:
    """One component of the norm's gradient, with its kinks rounded off."""
    if norm == 2:
        return step / (reach + 1e-12)
    if norm == 1:
        return min(max(2 * step / blur, -1.0), 1.0)
    return np.sign(step) * max(0.0, 1 - (reach - abs(step)) / blur)


def apart(near: Index, samples: int) -> Mask:
    """Which rows of `near` (q, c), taken in order, share no sample with one taken before."""
    taken = np.ones(len(near), bool)
    _claim(np.ascontiguousarray(near), np.zeros(samples, bool), taken)
    return taken


@kernel()
def _claim(near: Index, claimed: Mask, taken: Mask) -> None:
    for q in range(len(near)):
        for a in range(near.shape[1]):
            taken[q] &= not claimed[near[q, a]]
        for a in range(near.shape[1]):
            claimed[near[q, a]] |= taken[q]
