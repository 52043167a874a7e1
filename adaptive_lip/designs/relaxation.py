"""The kernels that move planned samples into the gaps between them. No bound rests on these.

Lengths are scaled so that a cone rises by 1 over a unit step, and values so that the tolerance
is 1. A *probe* climbs to a local maximum of the forecast error, and pulls on the samples there.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Index, Mask
from ..geometry.compiled import kernel
from ..geometry.kd_tree import joined
from ..geometry.packets import LANES
from ..geometry.threads import in_threads

# The calls hardly change with these, over random functions in 2 to 4 dimensions and all norms.
_PULL = 0.8  # the share of a probe's excess that one pull removes
_STRIDE = 0.1  # the farthest that one pull moves the samples
_CLIMB, _MOMENTUM = 0.6, 0.5
# A probe knows only the samples that were near where it started. So it stays near there, and what
# it gains by climbing is believed only in part.
_LEASH, _DOUBT = 0.5, 0.6
_MANY = 16_000  # probes, from which a sweep takes long enough to share
_STEEPEST = 1e9  # an infinite slope counts as this


class Probes(NamedTuple):
    """Each one's error is plane·(x, 1), plus the mean over its faces of the lowest cone.

    Attributes:
        places: shape (q, d), in order along a curve.
        output, signs: shapes (q,) and (q, faces). The cones stand on that output's level times the
            sign, which is the probe's gain or minus that.
        near, steep: shape (q, faces, d + 4); the samples that may be lowest there, and their K
            times the gain.
    """

    places: Array
    output: Index
    signs: Array
    plane: Array
    near: Index
    steep: Array


def relax(
    points: Array, owed: Array, level: Array, gradient: Array, fixed: int,
    sides: Array, grain: Array, norm: float, probes: Probes, aim: float, soft: float, sweeps: int,
) -> Array:  # fmt: skip
    """Move probes uphill and samples so as to bring them down to `aim`; return the probes' errors.

    Args:
        points, level, gradient: the samples (n, d), with the forecast's values (n, m) and slopes
            (n, m, d) there. The first `fixed` do not move.
        owed, grain: along an axis with a grain (d,), points move by whole multiples of it. What
            is left of their pulls is kept in `owed` (n, d), until it comes to half a step.
        soft: cones within this of the lowest count as touching it.
    """
    (count, faces), moving = probes.signs.shape, (points, owed, level)
    sweep, kept = _sweeper(len(sides), float(norm), faces)
    errors, datum = np.empty(count), np.empty((count, faces))
    # Halves of many probes each move a copy of the samples, so that they can run in two threads.
    ends = [0, count // 2, count] if sweeps and count > _MANY else [0, count]
    parts = [
        [
            *(array[a:b] for array in (*probes, errors, datum)),
            np.empty(((b - a) // LANES + 1, kept), np.float32),
        ]
        for a, b in pairwise(ends)
    ]

    def work(turn: int, copies: list[tuple[Array, ...]], which: slice) -> None:
        for own, part in zip(copies[which], parts[which], strict=True):
            sweep(*own, gradient, fixed, sides, grain, *part, aim, soft, turn == 0, turn == sweeps)

    for turn in range(sweeps + 1):
        copies = [tuple(array.copy() for array in moving) for _ in parts]
        in_threads(partial(work, turn, copies), len(parts), grain=1)
        for array, first, *others in zip(moving, *copies, strict=True):
            array[:] = first + sum(other - array for other in others)
        points[fixed:] = points[fixed:].clip(0, sides)
    return errors


@cache
def _sweeper(d: int, norm: float, faces: int) -> tuple[Callable[..., None], int]:
    """The kernel of one sweep, and how many numbers a packet keeps from one to the next.

    It takes a packet of probes at a time, in single precision and from where each started. The
    loops over a packet are vectorised only if these three are known when it is compiled.
    """
    k, f32 = d + 4, np.float32
    zero, one, share = f32(0), f32(1), f32(1 / faces)
    # The rows of the scratch. First what a packet keeps between sweeps, d rows or one of each.
    PLACE, PATH, SPEED, FIRST, LAST, TILT = (d * row for row in range(6))
    BASE, SCALE, CEILING, SIGN = (6 * d + row for row in range(4))
    STEEP = SIGN + faces
    KEPT = ERROR = STEEP + faces * k
    LOWEST, TOTAL, UPHILL = ERROR + 1, ERROR + 2, ERROR + 3
    # Then a row for each cone, of these, and of each axis of the step from its apex to the start.
    CONES = faces * k
    COST, REACH, WEIGHT, STEP = (UPHILL + d + CONES * row for row in range(4))

    @kernel(fastmath=True, error_model="numpy")
    def sweep(
        points: Array, owed: Array, level: Array, gradient: Array, fixed: int,
        sides: Array, grain: Array, probes: Array, output: Index, signs: Array, plane: Array,
        near: Index, steep: Array, errors: Array, datum: Array, kept: Array,
        aim: float, soft: float, first: bool, last: bool,
    ) -> None:  # fmt: skip
        """The `last` sweep moves nothing, and writes the probes' places and errors."""
        count, w = len(probes), np.empty((STEP + d * CONES, LANES), np.float32)
        flat = w.ravel()
        touching, forces = np.empty(CONES + 1, np.uintp), np.empty((CONES, d))
        over, blur, sharp = np.empty(LANES + 1, np.uintp), f32(soft), f32(1 / soft)

        def begin(q: Any, lane: int) -> None:
            """Heights are measured from a `datum`, so that single precision holds them."""
            base, steepest = plane[q, d], 1e-3 * abs(signs[q, 0])
            for face in range(faces):
                datum[q, face] = level[near[q, face, 0], output[q]]
                base += share * signs[q, face] * datum[q, face]
                w[SIGN + face, lane] = signs[q, face]
                steepest = max(steepest, min(steep[q, face, 0], _STEEPEST))
                for a in range(k):
                    w[STEEP + face * k + a, lane] = min(steep[q, face, a], _STEEPEST)
            for j in range(d):
                base += plane[q, j] * probes[q, j]
                w[PLACE + j, lane] = w[PATH + j, lane] = w[SPEED + j, lane] = 0
                w[FIRST + j, lane] = max(-_LEASH / steepest, -probes[q, j])
                w[LAST + j, lane] = min(_LEASH / steepest, sides[j] - probes[q, j])
                w[TILT + j, lane] = plane[q, j]
            w[BASE, lane], w[SCALE, lane] = base, 1 / steepest

        def fetch(q: Any, lane: int) -> None:
            """A probe's cones, as they now stand."""
            o = np.uintp(output[q])
            for face in range(faces):
                for a in range(k):
                    i, cone = np.uintp(near[q, face, a]), face * k + a
                    for j in range(d):
                        w[STEP + j * CONES + cone, lane] = probes[q, j] - points[i, j]
                    w[COST + cone, lane] = level[i, o] - datum[q, face]

        def weigh(face: int) -> None:
            """Add a face's lowest cone to each error, and those that touch it to the way uphill."""
            for lane in range(LANES):
                w[LOWEST, lane], w[TOTAL, lane] = 1e30, 0
            for a in range(face * k, (face + 1) * k):
                for lane in range(LANES):
                    reach = zero
                    for j in range(d):
                        step = w[STEP + j * CONES + a, lane] + w[PLACE + j, lane]
                        reach = joined(reach, step, norm)
                    reach = np.sqrt(reach) if norm == 2 else reach
                    cost = w[SIGN + face, lane] * w[COST + a, lane] + w[STEEP + a, lane] * reach
                    w[COST + a, lane], w[REACH + a, lane] = cost, reach
                    w[LOWEST, lane] = min(w[LOWEST, lane], cost)
            for a in range(face * k, (face + 1) * k):
                for lane in range(LANES):
                    close = max(one - (w[COST + a, lane] - w[LOWEST, lane]) * sharp, zero)
                    w[WEIGHT + a, lane] = close * close
                    w[TOTAL, lane] += close * close
            for lane in range(LANES):
                w[ERROR, lane] += share * w[LOWEST, lane]
                w[TOTAL, lane] = share / w[TOTAL, lane]
            for a in range(face * k, (face + 1) * k):
                for lane in range(LANES):
                    weight = w[WEIGHT + a, lane] = w[WEIGHT + a, lane] * w[TOTAL, lane]
                    for j in range(d):
                        step = w[STEP + j * CONES + a, lane] + w[PLACE + j, lane]
                        away = _away(step, w[REACH + a, lane], norm, blur * w[SCALE, lane])
                        w[UPHILL + j, lane] += weight * w[STEEP + a, lane] * away

        def pull(q: Any, lane: Any) -> None:
            """Move the samples whose cones touch one probe."""
            o, scale, error = np.uintp(output[q]), w[SCALE, lane], np.float64(w[ERROR, lane])
            touched, energy = 0, 1e-9
            for a in range(CONES):  # each is written, and kept only if it touches: no branch
                touching[touched] = a
                touched += w[WEIGHT + a, lane] > 0
            for t in range(touched):
                cone = np.intp(np.uint8(touching[t]))  # known not to be negative, so quick to use
                face = int(cone >= k)
                i = touching[t] = np.uintp(near[q, face, np.uintp(cone - k * face)])
                for j in range(d):
                    step = w[STEP + j * CONES + cone, lane]
                    away = _away(
                        step + w[PLACE + j, lane], w[REACH + cone, lane], norm, blur * scale
                    )
                    force = w[STEEP + cone, lane] * away - signs[q, face] * gradient[i, o, j]
                    force *= w[WEIGHT + cone, lane]
                    error += force * (probes[q, j] - points[i, j] - step)  # moved since `fetch`
                    forces[t, j] = force * (grain[j] < scale)  # coarser levels are on their own
                    energy += forces[t, j] ** 2
            error = min(error, w[CEILING, lane])
            stride = min(_PULL * (error - aim) / energy, _STRIDE * scale / np.sqrt(energy))
            for t in range(touched if error > aim else 0):
                i = touching[t]
                for j in range(d if i >= fixed else 0):
                    to = min(max(points[i, j] + owed[i, j] + stride * forces[t, j], 0.0), sides[j])
                    if grain[j] > 0:
                        whole = np.rint(to / grain[j]) * grain[j]
                        to, owed[i, j] = whole, to - whole
                    for c in range(level.shape[1]):
                        level[i, c] += gradient[i, c, j] * (to - points[i, j])
                    points[i, j] = to

        def climb(j: int) -> None:
            rate, unit = f32(_CLIMB * soft * faces), f32(grain[j])
            for lane in range(LANES):
                speed = f32(_MOMENTUM) * w[SPEED + j, lane]
                speed += rate * w[SCALE, lane] * w[SCALE, lane] * w[UPHILL + j, lane]
                to = min(max(w[PATH + j, lane] + speed, w[FIRST + j, lane]), w[LAST + j, lane])
                w[SPEED + j, lane], w[PATH + j, lane] = speed, to
                w[PLACE + j, lane] = np.rint(to / unit) * unit if unit > 0 else to

        for place in range(w.size):  # or spare lanes might hold slow, denormal numbers
            flat[place] = 1
        for start in range(0, count, LANES):
            own, used = kept[start // LANES], min(LANES, count - start)
            for place in range(0 if first else KEPT * LANES):
                flat[place] = own[place]
            for lane in range(used if first else 0):
                begin(np.uintp(start + lane), lane)
            for lane in range(used):
                fetch(np.uintp(start + lane), lane)
            for lane in range(LANES):
                error = w[BASE, lane]
                for j in range(d):
                    error += w[TILT + j, lane] * w[PLACE + j, lane]
                    w[UPHILL + j, lane] = w[TILT + j, lane]
                w[ERROR, lane] = error
            for face in range(faces):
                weigh(face)
            if last:
                for lane in range(used):
                    errors[start + lane] = w[ERROR, lane]
                    for j in range(d):
                        to = probes[start + lane, j] + w[PLACE + j, lane]
                        probes[start + lane, j] = min(max(to, 0.0), sides[j])
                continue
            pulling = 0
            for lane in range(used):
                if first:
                    w[CEILING, lane] = w[ERROR, lane] + _DOUBT * soft
                over[pulling] = lane
                pulling += min(w[ERROR, lane], w[CEILING, lane]) > aim
            for turn in range(pulling):
                pull(np.uintp(start) + over[turn], over[turn])
            for j in range(d):
                climb(j)
            for place in range((KEPT if first else FIRST) * LANES):  # the rest never changes
                own[place] = flat[place]

    return sweep, KEPT * LANES


@kernel(fastmath=True, error_model="numpy")
def _away(step: Any, reach: Any, norm: float, blur: Any) -> Any:
    """One component of the norm's gradient, with its kinks rounded off."""
    zero, one = np.float32(0), np.float32(1)
    if norm == 2:
        return step * (one / (reach + np.float32(1e-12)))
    if norm == 1:
        return min(max((step + step) / blur, -one), one)
    return np.sign(step) * max(zero, one - (reach - abs(step)) / blur)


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
