"""A fitted model as machine code: its value at one point, and its gradient."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import ROUNDING, Array
from ..compute import Compute
from ..domain import Domain
from ..domain.where import SLACK, Linear, Missing
from ..errors import AdaptiveLipError, InputError
from ..program.admission import admission
from ..program.base import Program
from ..program.derivative import differentiated
from ..program.lowering import lower
from ..program.scalar import Code
from ..samples import Samples
from .model import Model
from .wrapped import Wrapped

if TYPE_CHECKING:
    from ..program.native import Native

PROBES = 128  # spread points, and as many runs, at which generated code is compared with `predict`
# Past either, compiling takes more than a few seconds, which one call should not have to wait.
_MOST_STATEMENTS, _MOST_GUARDED_VALUES = 20_000, 2_000_000
_MOST_OUTPUTS = 10_000  # with more, a point takes as long in machine code as in torch
_NUMBERS = frozenset([float, int, np.float64])


class Compiled:
    """Compiles each part when it is first needed."""

    def __init__(self, model: Model, samples: Samples, compute: Compute) -> None:
        self.model, self.samples, self.compute = model, samples, compute
        self._shape = (1, *samples.shape)
        self._untested = [  # by machine code, as they are the user's own functions
            limit for limit in samples.domain.limits if not isinstance(limit, Linear | Missing)
        ]

    def at(self, X: Any, extrapolate: bool = False) -> Array | None:
        """`predict`, if X is one point; None if it is more, may be outside, or there is no code."""
        if (x := _one_point(X, domain := self.samples.domain)) is None or self.value is None:
            return None
        y, status = self.value.at(x)
        if status:
            return None
        if self._untested and not extrapolate:
            row = np.minimum(np.maximum([x], domain.low), domain.high)
            if not all(limit.holds(domain, row, SLACK)[0] for limit in self._untested):
                return None
        return np.ndarray(self._shape, float, y)

    @cached_property
    def value(self) -> "Native | None":
        """`predict`, with the status of `admission`; None if it must stay in torch."""
        if self.model.guarded and self.samples.y.size > _MOST_GUARDED_VALUES:
            return None
        if self.samples.y.shape[1] > _MOST_OUTPUTS:
            return None
        try:
            program = program_of(self.model, self.samples)
            code = program and lower(program, admission(self.samples.domain))
            return (
                self._checked(code) if code and len(code.statements) <= _MOST_STATEMENTS else None
            )
        except AdaptiveLipError:  # a user's own code, or torch code that no program can hold
            return None

    @cached_property
    def gradient(self) -> "Native":
        from ..program.native import Native

        program = program_of(self.model, self.samples)
        assert program is not None
        confirm("Its program", program.at, self.model.predict, self.samples, self._allowed)
        return Native(differentiated(lower(program)))

    def _checked(self, code: Code) -> "Native":
        from ..program.native import Native  # numba is slow to import

        native = Native(code)
        confirm(
            "Compiled code", lambda X: native(X)[0], self.model.predict, self.samples, self._allowed
        )
        return native

    @property
    def _allowed(self) -> Array:
        return disagreement(self.model, self.samples, self.compute)


def _one_point(X: Any, domain: Domain) -> Sequence[float] | None:
    """X's numbers, if it is one point written plainly. `Domain.rows` takes longer than a model."""
    for _ in range(2):
        if type(X) is np.ndarray and X.size == len(domain.names) and X.dtype == np.float64:
            X = X.tolist()
        if type(X) in _NUMBERS:
            X = [X]
        if type(X) not in (list, tuple):
            return None
        if len(X) == len(domain.names) and _NUMBERS.issuperset(map(type, X)):
            return X
        if len(X) != 1:
            return None
        X = X[0]
    return None


def program_of(model: Model, samples: Samples) -> Program | None:
    """The model's program, if it has one."""
    if any(isinstance(part.smooth, Wrapped) for part in getattr(model, "slices", [model]) if part):
        raise InputError(
            "A model of your own is code, which cannot be exported, compiled or differentiated. "
            "Use a built-in surrogate, or Imported(model) for a network."
        )
    return model.program(samples.domain)


def rounding(model: Model, samples: Samples, compute: Compute) -> Array:
    """Shape (m,): how much another runtime's rounding can add to a model's error."""
    own = model.rounding(samples.domain, probes(samples), compute)
    return 2 * (2 * ROUNDING * samples.sizes + own)


def disagreement(model: Model, samples: Samples, compute: Compute) -> Array:
    """Shape (m,): how far two runtimes may differ. A guard and the model inside it each round."""
    parts = [model, model.smooth] if model.guarded and model.smooth else [model]
    return np.sum([rounding(part, samples, compute) for part in parts], 0)


def probes(samples: Samples) -> Array:
    """Unit points: spread ones, and the corners nearest to those."""
    spread = samples.region.probes(PROBES)
    return np.vstack([spread, np.unique(spread.round(), axis=0)])


def confirm(
    name: str,
    run: Callable[[Array], Array],
    reference: Callable[[Array], Array],
    samples: Samples,
    allowed: Array,
) -> None:
    """Raise unless two functions of physical points agree, at probes and at some runs."""
    domain = samples.domain
    X = np.vstack([domain.from_unit(probes(samples)), samples.X[:PROBES]])
    X = X[domain.contains(X)]
    found, expected = (function(X).reshape(len(X), -1) for function in (run, reference))
    if not np.isclose(found, expected, rtol=ROUNDING, atol=allowed, equal_nan=True).all():
        raise AdaptiveLipError(
            f"{name} differs from predict by {np.abs(found - expected).max():.3g}, which is more "
            "than rounding, so it was not handed over."
        )
