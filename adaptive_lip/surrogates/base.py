"""What a surrogate must supply: training that ends in a frozen function, able to enclose itself."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..arrays import Array, Plain, Shape
from ..band import Boxes
from ..compute import Compute, host
from ..cores import LARGE_FIT, expect_work, sharing_cores
from ..domain import Domain, as_rows
from ..errors import InputError
from ..names import Names, column_names
from ..samples import Samples
from .clamped import clamped, stated_range
from .columns import by_name, check_order, input_names
from .frozen import Frozen, Reframed
from .model import Model, Training


class Surrogate(RegressorMixin, BaseEstimator, Model):
    """A scikit-learn regressor that can be certified. Subclasses name `frozen` and write `_train`.

    Attributes:
        domain_: the box whose unit coordinates `function_` takes.
        function_: the float64 function that `predict` runs, and that is certified.
        limits_: shape (2, m); the stated `Range` that its values are then clamped to, or None.
        shape_: of one output.
    """

    kinds: ClassVar[dict[str, type["Surrogate"]]] = {}
    frozen: ClassVar[type[Frozen]]

    domain_: Domain
    function_: Frozen
    shape_: Shape
    limits_: Array | None = None
    _compute: Compute = Compute()
    _columns: Names = ()  # of the table that it was fitted to, if the domain named no inputs

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Surrogate.kinds[cls.__name__] = cls

    @abstractmethod
    def _train(self, training: Training) -> Frozen:
        """Fit the samples' `u` to their `y`. If warm, `self.function_` is the last fit."""

    def fit(
        self, X: Any, y: Any, *, domain: Any = None, assume: Any = None, device: Any = "auto"
    ) -> Self:
        """Fit to runs in physical units. With no domain, the inputs are scaled from the data."""
        return self._fit(X, y, domain, assume, device)

    @sharing_cores()
    def train(self, training: Training) -> Self:
        """`fit`, with the control that a loop needs."""
        samples, compute = training.samples, training.compute
        if not len(samples):
            raise InputError("There is no sample inside the domain to fit.")
        expect_work(samples.y.size >= LARGE_FIT)
        limits, function = stated_range(training.assume, samples), self._train(training)
        if function.device != compute.device:  # derive its constants as a stored copy would
            function = type(function)(**function.arrays()).to(compute.device)
        self.limits_, self._compute, self._columns = limits, compute, ()
        return self._adopt(function, samples.domain, samples.shape)

    def use(self, compute: Compute) -> Self:
        """Predict there from now on."""
        self.function_, self._compute = self._moved(compute), compute
        return self

    def predict(self, X: Any) -> Array:
        """Shape (n,) + the output's shape."""
        check_is_fitted(self)
        u = self.domain_.to_unit(self.domain_.rows(by_name(X, self._columns)))
        function, compute = clamped(self.function_, self.limits_).placed(self._compute, len(u))
        values = compute.map(function, u, function.forward_footprint)
        return values.reshape(len(u), *self.shape_)

    def on(self, domain: Domain, compute: Compute) -> Frozen:
        """What `predict` runs, in the unit coordinates of any domain with the same inputs."""
        if not hasattr(self, "function_"):
            raise InputError(f"This {type(self).__name__} is not fitted; call its fit first.")
        self._check_unchanged()
        check_order(self._columns or self.domain_.names, domain)
        function = clamped(self._moved(compute), self.limits_)
        return function if domain.box == self.domain_ else Reframed(function, self.domain_, domain)

    @property
    def lipschitz_(self) -> Any:
        """A proven Euclidean constant over the domain, in physical units, for each output."""
        check_is_fitted(self)
        self._check_unchanged()
        return proven_constants(self.function_, self.domain_).reshape(self.shape_)[()]

    def state(self) -> Plain:
        """The fitted surrogate as plain data."""
        return {
            "kind": type(self).__name__,
            "params": self.get_params(deep=False),
            "domain": self.domain_.state(),
            "shape": list(self.shape_),
            "arrays": self.function_.arrays(),
            "limits": self.limits_,
            "columns": list(self._columns),
        }

    @classmethod
    def restore(cls, state: Plain) -> Self:
        function, domain = cls.frozen(**state["arrays"]), Domain.restore(state["domain"])
        return cls(**state["params"])._adopt(function, domain, tuple(state["shape"]))._recall(state)

    def _recall(self, state: Plain) -> Self:
        """Take the stored range and column names. A store that has no range stays unclamped."""
        self.limits_, self._columns = state.get("limits"), tuple(state.get("columns", ()))
        return self

    def _fit(self, X: Any, y: Any, domain: Any, assume: Any, device: Any, noise: Any = 0.0) -> Self:
        domain = box_around(X) if domain is None else Domain(domain)
        samples = Samples.of(X, y, domain, noise)
        self.train(Training(samples, assume, compute=Compute.of(device)))
        self.output_names_ = samples.names
        columns = column_names(X)
        if not input_names(domain) and len(columns) == len(domain.names):
            self._columns = () if set(columns) == set(domain.names) else columns
        return self

    def _moved(self, compute: Compute) -> Frozen:
        """`function_` on a device. The model itself stays where it is."""
        return self.function_.on(compute.device)

    def _adopt(self, function: Frozen, domain: Domain, shape: Shape) -> Self:
        self.function_, self.domain_, self.shape_ = function, domain.box, shape
        self.n_features_in_, self._checksum = len(domain.names), function.checksum()
        return self

    def _check_unchanged(self) -> None:
        if self.function_.checksum() != self._checksum:
            raise InputError(
                "The weights in function_ were changed in place, so its bounds would not hold. "
                "Use type(model).restore(model.state()), which derives them again."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@torch.no_grad()
def proven_constants(function: Frozen, domain: Domain) -> Array:
    """Shape (m,): Euclidean constants in physical units, of a function of unit coordinates."""
    compute = Compute(function.device)
    least = compute.tensor(physical_lengths(domain, domain.low))
    growth = compute.tensor(domain.span * domain.log[domain.free] * np.log(10))
    cube = Boxes.cube(domain.d, function.device)
    return host(function.steepest(lambda boxes: least * (growth * boxes.low).exp(), cube))


def physical_lengths(domain: Domain, x: Array) -> Array:
    """Shape (d,): dx/du at a physical point. On a Log axis it grows in proportion to x."""
    return domain.span * np.where(domain.log, x * np.log(10), 1)[domain.free]


def box_around(X: Any) -> Domain:
    """The data's bounding box. A lone point has no extent, so it is given one."""
    rows = as_rows(X)
    if len(rows) and not np.ptp(rows, axis=0).any():
        return Domain([(x, x + max(1.0, abs(x))) for x in rows[0]])
    return Domain.around(X)
