"""A user's own model, with the Lipschitz constant that the user states for it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain, numbers
from ..band import Band, Boxes
from ..compute import Compute, host
from ..cores import LARGE_FIT, expect_work
from ..domain import Domain, as_rows
from ..errors import AssumptionError, InputError
from ..names import Names, column_names
from ..region import region_of
from .base import physical_lengths
from .columns import by_name, check_order, input_names
from .frozen import Frozen, cone_band
from .model import Model, Training

OWN = "own"  # the kind under which a user's model is stored
_SCREENED = 64  # points, each with a near one, on which a stated constant is tested
_STEP = 1e-3  # between the two, in unit coordinates
_LEEWAY = 1.01  # a slope may pass the stated constant by this factor, as users round it
_SINGLE = 1e-5  # share of an output's size that may be the rounding of a float32 model


class Pretrained(Model):
    """A model from elsewhere, which is never trained here.

    Attributes:
        inputs: the names of its inputs, in order, if they are known.
    """

    inputs: Names

    def fit(
        self, X: Any, y: Any, *, domain: Any = None, assume: Any = None, device: Any = "auto"
    ) -> Self:
        """The model is fitted already. Only the names of its inputs are taken, if it has none."""
        named = () if domain is None else input_names(Domain(domain))
        self.inputs = self.inputs or named or column_names(X)
        return self

    def train(self, training: Training) -> Self:
        self.inputs = self.inputs or input_names(training.samples.domain)
        return self

    def _ordered(self, X: Any) -> Any:
        """X with any named columns in the order of the inputs."""
        if not self.inputs and len(columns := column_names(X)) > 1:
            raise InputError(
                f"X has the columns {columns}, but the order of the model's inputs is not known. "
                f"Name them with {type(self).__name__}(..., inputs=[...]), or pass an array."
            )
        return by_name(X, self.inputs)


class Wrapped(Pretrained):
    """A fitted model that is known only by its predictions and a stated constant.

    Args:
        predict: from physical inputs of shape (n, D) to shape (n,) + the output's shape.
        lipschitz: its Euclidean constant in physical units; one value, or one for each output.
            A certificate takes this on trust, unless a few of the model's values refute it.
        inputs: the names of its inputs, in order, by which named columns are matched. By default
            they are those that a scikit-learn model was fitted with, or else that `fit` is given.
    """

    # The last domain that it was used on, if that has choices of text: the model is given those.
    _with_text: Domain | None = None

    def __init__(
        self, predict: Callable[[Array], Any], lipschitz: Any, *, inputs: Sequence[str] = ()
    ) -> None:
        if not callable(predict):
            raise InputError(f"predict must be a function, such as model.predict; got {predict!r}.")
        constants = numbers(lipschitz, "lipschitz")
        if not (constants >= 0).all():
            raise InputError(f"lipschitz must be at least 0; got {lipschitz!r:.80}.")
        self.model, self.lipschitz_ = predict, constants[()]
        known = getattr(getattr(predict, "__self__", None), "feature_names_in_", ())
        self.inputs = tuple(inputs if len(inputs) else known)

    def use(self, compute: Compute) -> "Wrapped":
        """It runs wherever the user's code does."""
        return self

    def state(self) -> Plain:
        """Code is never stored."""
        return {"kind": OWN}

    def predict(self, X: Any) -> Array:
        domain = self._with_text
        X = domain.shown(domain.rows(X)) if domain else as_rows(self._ordered(X))
        values = numbers(self.model(X), "The model's predictions")
        if values.shape[:1] != X.shape[:1]:
            raise InputError(f"For {len(X)} points the model returned shape {values.shape}.")
        return values

    def on(self, domain: Domain, compute: Compute) -> Frozen:
        check_order(self.inputs or domain.names, domain)
        self._with_text = domain.box if domain.text else None
        return _Foreign(self, domain).to(compute.device)

    def __repr__(self) -> str:
        return f"Wrapped(lipschitz={self.lipschitz_})"


class Regressor(Wrapped):
    """A scikit-learn regressor, trained afresh on physical inputs. It has no known constant."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator.predict, np.inf)
        self.estimator = estimator

    def train(self, training: Training) -> "Regressor":
        samples = training.samples
        y = samples.y if samples.y.shape[1] > 1 else samples.y[:, 0]
        expect_work(y.size >= LARGE_FIT)
        self.estimator = clone(self.estimator).fit(samples.X, y)
        self.model, self.inputs = self.estimator.predict, input_names(samples.domain)
        return self

    def on(self, domain: Domain, compute: Compute) -> Frozen:
        """It is trained on the numbers that stand for any texts, so it is given those."""
        check_order(self.inputs or domain.names, domain)
        return _Foreign(self, domain).to(compute.device)

    def __repr__(self) -> str:
        return repr(self.estimator)


class _Foreign(Frozen):
    """A wrapped model in a domain's unit coordinates, enclosed by its stated constant alone."""

    def __init__(self, wrapped: Wrapped, domain: Domain) -> None:
        super().__init__()
        self.wrapped, self.domain = wrapped, domain
        centre = domain.snapped(np.full((1, domain.d), 0.5))
        self.outputs = wrapped.predict(domain.from_unit(centre)).size
        if np.size(wrapped.lipschitz_) not in (1, self.outputs):
            raise InputError(
                f"lipschitz needs one value, or one for each of {self.outputs} outputs."
            )
        self.footprint = self.forward_footprint = 256 + 4 * self.outputs * (domain.d + 1)

    @cached_property
    def constants(self) -> Array:
        """The stated constants, tested on short chords when a bound first needs them."""
        stated = np.broadcast_to(np.ravel(self.wrapped.lipschitz_), self.outputs).copy()
        points, steps = np.split(region_of(self.domain).probes(2 * _SCREENED), 2)
        u = np.stack([points, points + _STEP * (2 * steps - 1)], 1).reshape(-1, self.domain.d)
        X = self.domain.from_unit(u)
        values = self.wrapped.predict(X).reshape(len(X), -1)
        rounding = np.abs(X[1:]) * float(np.finfo(np.float32).eps)
        run = np.linalg.norm(np.abs(np.diff(X, axis=0)) + 2 * rounding, axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):  # values that are not finite refute nothing here
            slopes = (np.abs(np.diff(values, axis=0)) - _SINGLE * np.abs(values).max(0)) / run
        if (steep := slopes > _LEEWAY * stated).any():
            i, output = np.argwhere(steep & (slopes == slopes[steep].max()))[0]
            raise AssumptionError(
                f"The model's own values refute {self.wrapped}: from ({self.domain.describe(X[i])})"
                f" to ({self.domain.describe(X[i + 1])}) its slope is at least "
                f"{slopes[i, output]:.4g}. State a larger constant, or use Guarded(model), which "
                "needs none.",
                needed=float(slopes[i, output]),
            )
        return stated

    def forward(self, u: Tensor) -> Tensor:
        if not len(u):
            return u.new_zeros(0, self.outputs)
        return u.new_tensor(self.wrapped.predict(self.domain.from_unit(host(u)))).view(len(u), -1)

    def band(self, boxes: Boxes) -> Band:
        low, centre, high = (
            self.domain.from_unit(host(u)) for u in (boxes.low, boxes.centre, boxes.high)
        )
        reach = np.maximum(high - centre, centre - low) + 2 * np.spacing(np.abs(centre))
        reach = (reach + ROUNDING * (self.domain.high - self.domain.low))[:, self.domain.free]
        value = self(boxes.centre)
        return cone_band(value, value.new_tensor(self.constants), value.new_tensor(reach))

    def lipschitz(self, lengths: Tensor, box: Boxes) -> Tensor:
        rates = physical_lengths(self.domain, self.domain.high)  # at their greatest
        steepest = torch.max(lengths.new_tensor(rates) / lengths) * (1 + ROUNDING)
        return lengths.new_tensor(self.constants) * steepest
