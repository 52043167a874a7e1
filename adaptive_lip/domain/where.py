"""The limits that `where=` puts on the box of inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..arrays import ROUNDING, Array, Mask, Plain, numbers
from ..errors import InputError
from .inputs import Inputs

# A point counts as on an edge if it is past it by no more than this share of the limit's size.
# Boxes are ruled out only past twice as much, so the bound covers such points.
SLACK = 2.0**-40


class Limit(ABC):
    """One condition on the inputs. Its `repr` is shown in certificates."""

    provable: ClassVar[bool] = True  # whether `excludes` can rule out boxes

    @abstractmethod
    def holds(self, inputs: Inputs, X: Array, slack: float = 0.0) -> Mask:
        """Shape (n,): which points of the box meet it, or miss by a share `slack` of its size."""

    def excludes(self, inputs: Inputs, low: Array, high: Array) -> Mask:
        """Shape (b,): in which unit boxes it is proven that no point meets it."""
        return np.zeros(len(low), bool)

    def includes(self, inputs: Inputs, low: Array, high: Array) -> Mask:
        """Shape (b,): in which unit boxes it is proven, but for rounding, that all points do."""
        return np.zeros(len(low), bool)

    def values(self, inputs: Inputs, X: Array) -> Array:
        """Shape (n, k): its function's values, if it is code that has any, to know it again by."""
        return X[:, :0]

    def check(self, inputs: Inputs) -> None:  # noqa: B027
        """Raise if it does not suit the inputs, or contradicts itself."""

    def state(self) -> Plain:
        """What a store keeps of it. Code is never stored."""
        return {"name": repr(self), "provable": self.provable}


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Limit):
    """low ≤ A·x ≤ high, in physical units; A has shape (k, D)."""

    A: Array
    low: Array
    high: Array
    names: tuple[str, ...]

    @classmethod
    def of(cls, A: Any, low: Any, high: Any, inputs: Inputs) -> "Linear":
        A = np.atleast_2d(numbers(A.toarray() if hasattr(A, "toarray") else A, "where's matrix"))
        if A.ndim != 2 or A.shape[1] != len(inputs.names) or not np.isfinite(A).all():
            raise InputError(
                f"A linear limit needs a finite coefficient for each of the {len(inputs.names)} "
                f"inputs, {', '.join(inputs.names)}; got {A.tolist()!r:.120}."
            )
        ends = [np.broadcast_to(numbers(end, "A linear limit"), len(A)) for end in (low, high)]
        limit = cls(A, ends[0].copy(), ends[1].copy(), inputs.names)
        if not (limit.low <= limit.high).all():
            raise InputError(f"The region is empty: {limit} has a lower limit over its upper one.")
        for j, choice in inputs.choices.items():
            if choice.text and A[:, j].any():
                raise InputError(f"{inputs.names[j]!r} is text, so its coefficient must be 0.")
        continuous = np.flatnonzero(inputs.free)[~inputs.discrete]
        if A[limit.low == limit.high][:, continuous].any():
            raise InputError(
                f"{limit} has an equality, which leaves the region no volume. Leave one input out, "
                "work it out from the others in the simulator, and limit their sum instead."
            )
        return limit

    def holds(self, inputs: Inputs, X: Array, slack: float = 0.0) -> Mask:
        value = (X[:, None] * self.A).sum(-1)  # unlike a matrix product, the same in any batch
        return self._meets(value, value, slack * self._size(inputs, X))

    def excludes(self, inputs: Inputs, low: Array, high: Array) -> Mask:
        room = (2 * SLACK + ROUNDING) * self._size(inputs, inputs.from_unit(high))
        return ~self._meets(*self._ends(inputs, low, high), room)

    def includes(self, inputs: Inputs, low: Array, high: Array) -> Mask:
        least, most = self._ends(inputs, low, high)
        return self._meets(most, least, SLACK * self._size(inputs, inputs.from_unit(low)))

    def _ends(self, inputs: Inputs, low: Array, high: Array) -> tuple[Array, Array]:
        """The least and the most of A·x on unit boxes, each of shape (b, k)."""
        low, high = inputs.from_unit(low), inputs.from_unit(high)
        rising, falling = self.A.clip(min=0).T, self.A.clip(max=0).T
        return low @ rising + high @ falling, high @ rising + low @ falling

    def _size(self, inputs: Inputs, X: Array) -> Array:
        """Shape (n, k): the scale of its rounding, which on a Log axis follows the input."""
        far = np.maximum(abs(inputs.low), abs(inputs.high))
        return (np.where(inputs.log, X, far)[:, None] * abs(self.A)).sum(-1)

    def _meets(self, least: Array, most: Array, room: Array) -> Mask:
        return np.all((most >= self.low - room) & (least <= self.high + room), axis=1)

    def state(self) -> Plain:
        ends = [[repr(end) for end in ends.tolist()] for ends in (self.low, self.high)]  # for inf
        return {"A": self.A.tolist(), "low": ends[0], "high": ends[1]}

    def __repr__(self) -> str:
        rows = []
        for row, low, high in zip(self.A, self.low, self.high, strict=True):
            terms = [f"{a:+.9g}*{name}" for a, name in zip(row, self.names, strict=True) if a]
            total = " ".join(f"{term[0]} {term[1:].removeprefix('1*')}" for term in terms)
            sides = [f"{low:.9g}"] * bool(low > -np.inf) + [total.removeprefix("+ ") or "0"]
            rows.append(" <= ".join(sides + [f"{high:.9g}"] * bool(high < np.inf)))
        return " and ".join(rows)


@dataclass(frozen=True, repr=False)
class Masked(Limit):
    """A function from points to whether each is inside. Its edge can only be probed."""

    function: Callable[[Any], Any]
    provable = False

    def holds(self, inputs: Inputs, X: Array, slack: float = 0.0) -> Mask:
        mask = asked(self.function, inputs, X)
        if mask.dtype != bool or mask.size != len(X):
            raise InputError(
                f"where={self} must return True or False for each row of X; for {len(X)} rows it "
                f"gave {mask.dtype} of shape {mask.shape}. For function(X) <= 0, use "
                "Constraint(function, assume)."
            )
        return mask.reshape(len(X))

    def __repr__(self) -> str:
        return name_of(self.function)


@dataclass(frozen=True, eq=False, repr=False)
class Missing(Limit):
    """Stands for code that a store could not keep. It knows only some points that were outside."""

    stored: Plain
    outside: frozenset[tuple[float, ...]] = frozenset()
    provable = False

    def holds(self, inputs: Inputs, X: Array, slack: float = 0.0) -> Mask:
        return np.array([x not in self.outside for x in map(tuple, X.tolist())], bool)

    def state(self) -> Plain:
        return self.stored

    def __repr__(self) -> str:
        return str(self.stored["name"])


def read_where(where: Any, inputs: Inputs) -> tuple[Limit, ...]:
    """A user's `where`: one limit, a list of them, or None."""
    limits: list[Limit] = []
    for item in [] if where is None else where if isinstance(where, list | tuple) else [where]:
        if isinstance(item, Linear):
            item = Linear.of(item.A, item.low, item.high, inputs)
        elif all(hasattr(item, name) for name in ("A", "lb", "ub")):
            item = Linear.of(item.A, item.lb, item.ub, inputs)
        elif callable(item):
            item = Masked(item)
        elif not isinstance(item, Limit):
            raise InputError(
                "where takes a scipy.optimize.LinearConstraint, a Constraint(function, assume), a "
                f"function from X to a mask, or a list of them; got {item!r:.80}."
            )
        limits.append(item)
    return tuple(limits)


def asked(function: Callable[[Any], Any], inputs: Inputs, X: Array) -> Any:
    """What a user's function of points returns, as an array."""
    try:
        return np.asarray(function(inputs.shown(X.copy())))
    except Exception as error:
        raise InputError(
            f"where's function {name_of(function)} must take any points of the box as one array "
            f"of shape (n, {len(inputs.names)}). For {len(X)} it raised {error!r}."
        ) from error


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
