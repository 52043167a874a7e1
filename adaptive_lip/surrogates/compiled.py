"""A fitted model as machine code: its value at one point, and its gradient."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import ROUNDING, Array
from ..compute import Compute
from ..errors import AdaptiveLipError, InputError
from ..program.admission import admission, tests_everything
from ..program.base import Program
from ..program.derivative import differentiated
from ..program.lowering import lower
from ..samples import Samples
from .model import Model
from .wrapped import Wrapped

if TYPE_CHECKING:
    from ..program.native import Native

PROBES = 128  # spread points, and as many runs, at which generated code is compared with `predict`
# Past either, compiling takes more than about a second, which one call should not have to wait.
_MOST_OPERATIONS, _MOST_GUARDED_VALUES = 2500, 2_000_000


class Compiled:
    """Compiles each part when it is first needed."""

    def __init__(self, model: Model, samples: Samples, compute: Compute) -> None:
        self.model, self.samples, self.compute = model, samples, compute
        self._tests_everything = tests_everything(samples.domain)

    def at(self, X: Array) -> Array | None:
        """`predict` at one point (1, D); None if it may be outside, or there is no code."""
        if self.value is None:
            return None
        y, status = self.value(X)
        inside = not status and (self._tests_everything or self.samples.domain.admits(X)[0])
        return y.reshape(1, *self.samples.shape) if inside else None

    @cached_property
    def value(self) -> "Native | None":
        """`predict`, with the status of `admission`; None if it must stay in torch."""
        if self.model.guarded and self.samples.y.size > _MOST_GUARDED_VALUES:
            return None
        try:
            program = program_of(self.model, self.samples)
            if program is None or len(program.operations) > _MOST_OPERATIONS:
                return None
            return self._checked(program)
        except AdaptiveLipError:  # a user's own code, or torch code that no program can hold
            return None

    @cached_property
    def gradient(self) -> "Native":
        from ..program.native import Native

        program = program_of(self.model, self.samples)
        assert program is not None
        confirm("Its program", program.at, self.model.predict, self.samples, self._allowed)
        return Native(differentiated(lower(program)))

    def _checked(self, program: Program) -> "Native":
        from ..program.native import Native  # numba is slow to import

        native = Native(lower(program, admission(self.samples.domain)))
        confirm(
            "Compiled code", lambda X: native(X)[0], self.model.predict, self.samples, self._allowed
        )
        return native

    @property
    def _allowed(self) -> Array:
        return disagreement(self.model, self.samples, self.compute)


def program_of(model: Model, samples: Samples) -> Program | None:
    """The model's program, if it has one."""
    if isinstance(model.smooth, Wrapped):
        raise InputError(
            "A model of your own is code, which cannot be exported, compiled or differentiated. "
            "Use a built-in surrogate, or Imported(model) for a network."
        )
    return model.program(samples.domain)


def rounding(model: Model, samples: Samples, compute: Compute) -> Array:
    """Shape (m,): how much another runtime's rounding can add to a model's error."""
    own = model.rounding(samples.domain, probes(samples), compute)
    return 2 * (2 * ROUNDING * np.abs(samples.y).max(0) + own)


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
