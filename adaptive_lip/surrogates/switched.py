"""The surrogate on a domain with choices: one model for each combination."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Plain, Shape
from ..assumptions.switched import apart, other_axes
from ..band import Boxes
from ..compute import Compute
from ..domain import Domain
from ..errors import InputError
from ..program.base import Program
from ..program.tracing import inlined, selected, trace
from .base import Surrogate
from .frozen import Frozen
from .lookup import restore_model
from .model import Model, Training
from .wrapped import Wrapped


class Switched(Model):
    """A model for each of `domain.slices()`. One with no successful run has None, and gives NaN.

    Attributes:
        slices: those models, each of which takes all the inputs.
    """

    def __init__(self, domain: Domain, slices: Sequence[Model | None], shape: Shape) -> None:
        parts = zip(domain.slices(), slices, strict=True)
        self._models = {part.choices_made: model for part, model in parts}
        self.domain_, self.slices, self.shape_ = domain, list(slices), shape

    @property
    def guarded(self) -> bool:  # type: ignore[override]
        return any(model.guarded for model in self._fitted)

    @property
    def lipschitz_(self) -> Any:
        """Within any one combination of choices."""
        return np.max([getattr(model, "lipschitz_", np.inf) for model in self._fitted], axis=0)

    @property
    def smooth(self) -> Model | None:
        if not self.guarded:
            return self
        slices = [model and model.smooth for model in self.slices]
        return Switched(self.domain_, slices, self.shape_) if any(slices) else None

    def on_slice(self, part: Domain) -> Model | None:
        return self._models.get(part.choices_made)

    def train(self, training: Training) -> Self:
        raise InputError("To train on a domain with choices, give surrogate= the kind of model.")

    def predict(self, X: Any) -> Array:
        domain, X = self.domain_, self.domain_.rows(X)
        values = np.full((len(X), *self.shape_), np.nan)
        for j, choice in domain.choices.items():
            for x in X[~np.isin(X[:, j], choice.codes)][:1]:
                raise InputError(f"Nothing is known at {domain.describe(x)}: not in {choice}.")
        for model, rows in zip(self.slices, domain.by_slice(domain.to_unit(X)), strict=True):
            if model and len(rows):
                values[rows] = model.predict(X[rows]).reshape(len(rows), *self.shape_)
        return values

    def on(self, domain: Domain, compute: Compute) -> Frozen:
        models = self._paired(domain)
        functions = [model.on(part, compute) if model else None for model, part in models]
        return _Switch(domain, functions, int(np.prod(self.shape_))).to(compute.device)

    def program(self, domain: Domain) -> Program | None:
        models = self._paired(domain)
        programs = [model.program(part) if model else None for model, part in models]
        if sum(map(bool, programs)) < sum(model is not None for model, _ in models):
            return None
        return switch(domain, programs)

    def rounding(self, domain: Domain, probes: Array, compute: Compute) -> Array:
        models, own = self._paired(domain), probes[:, other_axes(domain)]
        return np.max([model.rounding(part, own, compute) for model, part in models if model], 0)

    def use(self, compute: Compute) -> Self:
        for model in self._fitted:
            model.use(compute)
        return self

    def share_used(self, relative: Array) -> Array | float:
        shares = [model.share_used(relative) for model in self._fitted]
        return np.max(np.broadcast_arrays(*shares), axis=0)

    def state(self) -> Plain:
        return {
            "kind": type(self).__name__,
            "bare": None,  # there is no one model to go on training
            "domain": self.domain_.state(),
            "shape": list(self.shape_),
            "slices": {label: model and model.state() for label, model in self._models.items()},
        }

    @classmethod
    def restore(cls, state: Plain, own: Any = None) -> Self:
        """`own` is the user's model, or an earlier result's surrogate that holds one in each."""
        domain, states = Domain.restore(state["domain"]).box, state["slices"]
        slices = []
        for part in domain.slices():
            stored, mine = states.get(part.choices_made), own and model_on(own, part)
            slices.append(stored and restore_model(stored, mine))
        return cls(domain, slices, tuple(state["shape"]))

    def _paired(self, domain: Domain) -> list[tuple[Model | None, Domain]]:
        """Each slice of a domain, after the model that serves it."""
        return [(self.on_slice(part), part) for part in domain.slices()]

    @property
    def _fitted(self) -> list[Model]:
        return [model for model in self.slices if model is not None]

    def __repr__(self) -> str:
        return f"{self._fitted[0]!r}, one for each of {len(self._fitted)} combinations of choices"


Surrogate.kinds[Switched.__name__] = Switched  # type: ignore[assignment]


def switched(domain: Domain, models: Sequence[Model | None], shape: Shape) -> Model | None:
    """One model from those of `domain.slices()`. A user's own that serves them all stays itself."""
    fitted = [model for model in models if model is not None]
    if not fitted or isinstance(fitted[0], Wrapped):
        return next(iter(fitted), None)
    return Switched(domain, models, shape)


def switch(domain: Domain, programs: Sequence[Program | None]) -> Program:
    """One program from those of `domain.slices()`. Where there is none, it gives NaN."""
    outputs = next(program for program in programs if program).operations[-1].shape[1]
    codes = {j: np.sort(choice.codes) for j, choice in domain.choices.items() if domain.free[j]}
    slices = zip(domain.slices(), programs, strict=True)
    own = {tuple(part.low[[*codes]]): program for part, program in slices}

    def switched_on(X: Any, made: tuple[float, ...] = ()) -> Any:
        if len(made) < len(codes):
            j, levels = list(codes.items())[len(made)]
            values = [switched_on(X, (*made, code)) for code in levels]
            return selected(X[:, j, None], (levels[1:] + levels[:-1]) / 2, values)
        if (program := own.get(made)) is None:
            return torch.zeros_like(X[:, :1]) + torch.full((outputs,), np.nan, dtype=torch.float64)
        return inlined(program, X)

    return trace(switched_on, len(domain.names))


def model_on(model: Any, part: Domain) -> Any:
    """What a model is on one combination of choices."""
    return model.on_slice(part) if isinstance(model, Switched) else model


class _Switch(Frozen):
    def __init__(self, domain: Domain, functions: list[Frozen | None], outputs: int) -> None:
        super().__init__()
        self.domain, self.functions, self.outputs = domain, functions, outputs

    def forward(self, u: Tensor) -> Tensor:
        values = u.new_full((len(u), self.outputs), np.nan)
        for i, rows, own in apart(self.domain, Boxes(u, u)):
            if (function := self.functions[i]) is not None:
                values[rows] = function(own.low)
        return values

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        return lengths.new_full((self.outputs,), np.inf)
