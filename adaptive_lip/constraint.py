"""A limit on the inputs that is a function with a stated slope, so boxes can be ruled out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import ROUNDING, Array, Mask, numbers
from .assumptions.first_order.cones import Cones
from .assumptions.first_order.lipschitz import Lipschitz
from .assumptions.first_order.slopes import Slopes
from .compute import Compute
from .domain import Domain
from .domain.inputs import Inputs
from .domain.where import SLACK, Limit, asked, name_of
from .errors import AssumptionError, InputError
from .region import sobol
from .samples import Samples

_TESTED = 1024  # points, each with a close neighbour, on which the stated slope is tested
_STEP = 1e-3  # to that neighbour, as a share of the box


class Constraint(Limit):
    """function(X) ≤ 0, for X of shape (n, D) in physical units.

    Args:
        function: returns shape (n,), or (n, k) for several limits. It must be finite on the box.
        assume: a `Lipschitz` or `Slopes` that the function obeys on the whole box.
    """

    def __init__(self, function: Callable[[Any], Any], assume: Lipschitz | Slopes) -> None:
        if not callable(function):
            raise InputError(f"Constraint takes a function of X first; got {function!r:.80}.")
        regional = isinstance(assume, Lipschitz) and not isinstance(assume.K, float | None)
        if regional or not isinstance(assume, Lipschitz | Slopes):
            raise InputError(
                "Constraint needs Lipschitz(K) or Slopes(limits) of its function, for the whole "
                f"box; got {assume!r:.80}. With no such limit, pass a function that gives a mask."
            )
        self.function, self.assume = function, assume
        self._known: dict[str, tuple[Array, Array, float]] = {}  # `_slopes`, by the box

    def holds(self, inputs: Inputs, X: Array, slack: float = 0.0) -> Mask:
        values = self._values(inputs, X)
        return np.all(values <= (slack and slack * self._size(inputs, values.shape[1])), axis=1)

    def values(self, inputs: Inputs, X: Array) -> Array:
        return self._values(inputs, X)

    def excludes(self, inputs: Inputs, low: Array, high: Array) -> Mask:
        """Where the function, less the most that it can fall within the box, is above 0."""
        least, room = self._least(inputs, low, high, 1)
        return np.asarray((least > room).any(1))

    def includes(self, inputs: Inputs, low: Array, high: Array) -> Mask:
        return np.asarray((self._least(inputs, low, high, -1)[0] >= 0).all(1))

    def _least(self, inputs: Inputs, low: Array, high: Array, sign: int) -> tuple[Array, Array]:
        """At most sign·function on each box, shape (b, k), and the room that its rounding needs."""
        k = self._values(inputs, inputs.low[None]).shape[1]
        least, most, norm = self._slopes(inputs, k)
        least, most = (sign * least, sign * most)[::sign]
        floor, room = np.empty((2, len(low), k))
        groups = (
            [slice(None)] if (least == least[0]).all() and (most == most[0]).all() else range(k)
        )
        for columns in groups:
            down, up = (np.atleast_2d(limit[columns])[0] for limit in (least, most))
            # Along an input with a slope of one sign, the function is least on a face.
            at = np.where(down >= 0, low, np.where(up <= 0, high, (low + high) / 2))
            rate = np.where((down >= 0) | (up <= 0), 0, np.maximum(-down, up))
            reach = np.maximum(at - low, high - at)
            fall = np.linalg.norm(np.where(reach > 0, rate, 0) * reach, norm, axis=1)
            values = sign * self._values(inputs, inputs.from_unit(at))
            floor[:, columns] = (values - fall[:, None])[:, columns]
            room[:, columns] = ROUNDING * abs(values[:, columns])
        return floor, room + 2 * SLACK * self._size(inputs, k)

    def check(self, inputs: Inputs) -> None:
        u = sobol(_TESTED, inputs.d, rng := np.random.default_rng(0))
        corners = np.unique(u.round(), axis=0)[:64]
        u = np.vstack([u, corners])
        X = inputs.from_unit(np.vstack([u, (u + _STEP * rng.normal(size=u.shape)).clip(0, 1)]))
        values = self._values(inputs, X)
        noise = SLACK * self._size(inputs, values.shape[1])
        try:
            self._cones(inputs, X, values, noise).check()
        except AssumptionError as error:
            raise RefutedConstraint(
                f"The constraint {name_of(self.function)} is steeper than stated. {error}",
                needed=error.needed,
            ) from None
        least, most, _ = self._slopes(inputs, values.shape[1])
        if (np.isinf(most - least) & (least < 0) & (most > 0)).any():
            raise InputError(f"{self} needs each slope to have two finite limits, or one sign.")

    def state(self) -> dict[str, Any]:
        return super().state() | {"provable": not self.assume.estimated}

    def __repr__(self) -> str:
        return f"Constraint({name_of(self.function)}, {self.assume})"

    def _values(self, inputs: Inputs, X: Array) -> Array:
        """Shape (n, k)."""
        given = asked(self.function, inputs, X)
        if given.dtype == bool or given.shape[:1] != (len(X),):
            raise InputError(
                f"{self} must return a number for each row of X, at most 0 inside the region; for "
                f"{len(X)} rows it gave {given.dtype} of shape {given.shape}."
            )
        values = numbers(given, str(self)).reshape(len(X), -1)
        for x in X[~np.isfinite(values).all(1)][:1]:
            raise InputError(
                f"{self} must be finite on the box, and is not at {inputs.describe(x)}."
            )
        return values

    def _cones(self, inputs: Inputs, X: Array, values: Array, noise: Any = 0.0) -> Cones:
        box = Domain(_ranges(inputs))
        y = values[:, 0] if values.shape[1] == 1 else values
        samples = Samples.of(
            _held(inputs, X), y, box, np.reshape(noise + 0 * values[0], y.shape[1:])
        )
        return self.assume.corridor(samples, Compute())

    def _slopes(self, inputs: Inputs, k: int) -> tuple[Array, Array, float]:
        """The least and the most slope (k, d) in unit coordinates, and the norm that sums them."""
        key = repr((k, inputs.axes))
        if key not in self._known:
            self._known[key] = self._stated_slopes(inputs, k)
        return self._known[key]

    def _stated_slopes(self, inputs: Inputs, k: int) -> tuple[Array, Array, float]:
        cones = self._cones(inputs, inputs.low[None], np.zeros((1, k)))
        limits = np.zeros((2, k, inputs.d))
        moving = np.delete(np.arange(inputs.d), inputs.choice_axes)
        limits[:, :, moving] = np.array([cones.low, cones.high]) * cones.factor[:, None]
        return limits[0], limits[1], cones.norm

    def _size(self, inputs: Inputs, k: int) -> Array:
        """Shape (k,): the scale of its rounding: how far it moves, from 0 to the box's far end."""
        least, most, _ = self._slopes(inputs, k)
        far = np.maximum(abs(inputs.low), abs(inputs.high))[inputs.free] / inputs.span
        far[inputs.log[inputs.free]] = 1
        return np.nan_to_num(np.maximum(-least, most), posinf=0) @ np.maximum(far, 1)


class RefutedConstraint(AssumptionError, InputError):
    """A constraint's function is steeper than was stated."""


def _ranges(inputs: Inputs) -> dict[str, Any]:
    """The inputs as an assumption sees them: whole numbers as ranges, and choices as fixed."""
    ranges = {
        name: (low, high) if whole else axis
        for (name, axis), low, high, whole in zip(
            inputs.axes.items(), inputs.low, inputs.high, inputs.whole, strict=True
        )
    }
    return ranges | {inputs.names[j]: 0.0 for j in inputs.choices}


def _held(inputs: Inputs, X: Array) -> Array:
    return np.where(np.isin(np.arange(X.shape[1]), [*inputs.choices]), 0.0, X)
