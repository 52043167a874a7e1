"""A user's own model, enclosed from its weights."""

import os
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ...arrays import Array, Plain, Shape
from ...band import Boxes
from ...compute import Compute, host
from ...domain import Domain, as_rows
from ...errors import InputError
from ...region import region_of
from ..base import Surrogate, box_around, proven_constants
from ..columns import check_order
from ..frozen import Frozen
from ..graph.builder import Builder, Unsupported
from ..graph.layers import DOUBLE
from ..graph.network import Graph
from ..model import Training
from ..wrapped import Pretrained
from .from_torch import TRIED, Module

_COMPARED = 64  # points of a domain at which the model is compared with what was read from it
# With no domain, the constant holds for inputs up to this size. One over its root is infinite.
_ANYWHERE = 1e30


class Imported(Pretrained):
    """A fitted model from elsewhere, whose bands and constant are proven from its weights.

    The weights are copied, and the model is left as it is. `predict` runs them in float64. A bound
    holds for that, and also for the model itself in evaluation mode, with its own rounding.

    Args:
        model: a `torch.nn.Module` from shape (n, D) to (n, ...), the path of an ONNX file, or a
            fitted gpytorch or scikit-learn Gaussian process with an RBF kernel.
        domain: where `lipschitz_` is to hold. `fit` and a `Loop` set it too.
        inputs: the names of its inputs, in order, by which named columns are matched.

    Raises:
        InputError: naming an operation that cannot be enclosed.
    """

    shape_: Shape
    _last: tuple[Domain, Frozen] | None  # what `on` last made

    def __init__(self, model: Any, *, domain: Any = None, inputs: Sequence[str] = ()) -> None:
        self._source: _Source | None = _Source(model)
        known = getattr(model, "feature_names_in_", ())
        self.inputs = tuple(inputs if len(inputs) else known)
        self.domain_: Domain | None = None if domain is None else Domain(domain).box
        width = len(self.domain_.names if self.domain_ else self.inputs)
        self._take(self._source, width or None)
        if self.domain_:
            self.fit(None, None, domain=self.domain_)

    def fit(
        self, X: Any, y: Any, *, domain: Any = None, assume: Any = None, device: Any = "auto"
    ) -> Self:
        """The model is fitted already. It takes the domain, or else the box around X."""
        box = (box_around(X) if domain is None else Domain(domain)).box
        self.use(Compute.of(device)).on(box, Compute())
        self.domain_ = box
        return super().fit(X, y, domain=domain)

    def train(self, training: Training) -> Self:
        samples = training.samples
        self.use(training.compute).for_samples(samples, training.compute)
        self.domain_, self.shape_ = samples.domain.box, samples.shape
        return super().train(training)

    def use(self, compute: Compute) -> Self:
        self._compute = compute
        return self

    def predict(self, X: Any) -> Array:
        """Shape (n,) + the output's shape."""
        X = self._ordered(X)
        if np.ndim(X) == 2:
            self._require(np.shape(X)[1])
        X = as_rows(X, self._read["width"])
        function, compute = self._function.placed(self._compute, len(X))
        values = compute.map(function, self._coordinates(X), function.forward_footprint)
        return values.reshape(len(X), *self.shape_)

    def on(self, domain: Domain, compute: Compute) -> Frozen:
        if domain.text:
            raise InputError(
                "An imported model takes numbers, but the domain has a choice of text."
            )
        self._require(len(domain.names))
        check_order(self.inputs or domain.names, domain)
        if self._last is None or self._last[0] != domain.box:
            function = self._function_on(domain.box)
            if self._source:
                self._source.confirm(function, domain)
            self._last = domain.box, function
        return self._last[1].on(compute.device)

    @property
    def lipschitz_(self) -> Any:
        """A proven Euclidean constant in physical units, for each output, in exact arithmetic.

        It holds over the domain; with none, everywhere, for which it is larger and may be infinite.
        """
        if self.domain_:
            constants = proven_constants(self.on(self.domain_, Compute()), self.domain_)
        else:
            unit = self._coordinates(np.outer([0.0, 1.0], np.ones(self._read["width"])))
            lengths = torch.tensor(1 / (unit[1] - unit[0]))
            far = torch.full_like(lengths, _ANYWHERE)[None]
            constants = host(self._function.ceiling(lengths, Boxes(-far, far)))
            constants[constants > _ANYWHERE**0.5] = np.inf
        return constants.reshape(self.shape_)[()]

    def rounding(self, domain: Domain, probes: Array, compute: Compute) -> Array:
        """Its program is in float64, whatever the model was in."""
        read = dict(self._read)
        if "mean" in read:
            read["mean"] = read["mean"] | {"unit": DOUBLE}
        else:
            read["layers"] = [layer | {"unit": DOUBLE} for layer in read["layers"]]
        exact = self.restore(self.state() | {"read": read})
        return super(Imported, exact).rounding(domain, probes, compute)

    def state(self) -> Plain:
        return {
            "kind": "Imported",
            "read": self._read,
            "shape": list(self.shape_),
            "inputs": list(self.inputs),
            "domain": self.domain_ and self.domain_.state(),
        }

    @classmethod
    def restore(cls, state: Plain) -> Self:
        model = cls.__new__(cls)
        model._source, model.inputs = None, tuple(state["inputs"])
        model.domain_ = state["domain"] and Domain.restore(state["domain"])
        model._adopt(state["read"])
        model.shape_ = tuple(state["shape"])
        return model

    def __repr__(self) -> str:
        if "mean" in self._read:
            return f"Imported(a Gaussian process of {len(self._read['mean']['X']):,} points)"
        dense = [layer for layer in self._read["layers"] if layer["kind"] == "dense"]
        return f"Imported(a network of {sum(layer['weights'].size for layer in dense):,} weights)"

    def _adopt(self, read: Plain) -> None:
        """Take what a reader found: the `width`, the output's `shape`, and `layers` or a `mean`."""
        self._read, self._compute = read, Compute()
        self.shape_ = tuple(read["shape"])
        self._last = None
        self._function: Any
        self._coordinates: Callable[[Array], Array] = np.asarray
        if "mean" in read:
            from .from_gp import kernel_sum

            self._function, box = kernel_sum(read["mean"])
            self._coordinates = box.to_unit
        else:
            self._function = Graph(read["width"], read["layers"])

    def _require(self, width: int) -> None:
        """A module that accepts several widths may first have been read with another."""
        if width != self._read["width"] and self._source:
            self._take(self._source, width)
        if width != self._read["width"]:
            raise InputError(f"The model takes {self._read['width']} inputs, and not {width}.")

    def _take(self, source: "_Source", width: int | None) -> None:
        """Read the model, and compare the two where it is known to run."""
        self._adopt(read := source.read(width))
        box = box_around(read["mean"]["X"]) if "mean" in read else Domain([TRIED] * read["width"])
        source.confirm(self._function_on(box), box)

    def _function_on(self, domain: Domain) -> Frozen:
        if "mean" in self._read:
            from .from_gp import mean_on

            return mean_on(self._read["mean"], domain)
        builder = Builder(domain.d)
        outputs = builder.append(self._read["layers"], _physical(builder, domain))
        return Graph(domain.d, builder.finished(outputs))


Surrogate.kinds[Imported.__name__] = Imported  # type: ignore[assignment]


def _physical(builder: Builder, domain: Domain) -> Any:
    """Neurons for the physical inputs, from the builder's unit coordinates."""
    free, log = domain.free, domain.log & domain.free
    u, span = np.zeros(len(free), int), np.zeros(len(free))
    u[free], span[free] = builder.inputs, domain.span
    x = builder.scale(u, np.where(log, span * np.log(10), span), np.where(log, 0.0, domain.low))
    if log.any():
        x[log] = builder.scale(builder.map("exp", x[log]), domain.low[log])
    return x


def importable(model: Any) -> bool:
    """Whether it is of a type that `Imported` reads."""
    kinds = {f"{kind.__module__.split('.')[0]}.{kind.__name__}" for kind in type(model).__mro__}
    if isinstance(model, str):
        return model.lower().endswith(".onnx")
    named = {"torch.Module", "onnx.ModelProto", "sklearn.GaussianProcessRegressor"}
    return isinstance(model, os.PathLike) or bool(kinds & named)


class _Source:
    """A private copy of the user's model. It is code, so it is never stored or pickled."""

    def __init__(self, model: Any) -> None:
        self.run: Callable[[Array], Array] | None = None
        self.read: Callable[[int | None], Plain]
        if isinstance(model, torch.nn.Module):
            reader: Any = Module
            if any(kind.__module__ == "gpytorch.models.gp" for kind in type(model).__mro__):
                from .from_gp import Process as reader  # slow to import
            reader = reader(model)
            self.run, self.read = reader.run, reader.read
            return
        if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() != ".onnx":
            raise InputError(
                f"{model} is not an .onnx file. Other model files hold code: load yours in Python, "
                "and pass the model itself."
            )
        if not importable(model):
            raise Unsupported(f"the type {type(model).__name__!r}")
        found = _read_onnx(model) if not hasattr(model, "predict") else _read_sklearn(model)
        self.read = lambda width: found
        if hasattr(model, "predict"):
            twin = deepcopy(model)
            vars(twin).pop("feature_names_in_", None)
            self.run = twin.predict

    def confirm(self, function: Frozen, domain: Domain) -> None:
        """Refuse a model that leaves its bands, as one with state, or with hidden code, may."""
        if self.run is None:
            return
        u = torch.tensor(region_of(domain.box).probes(_COMPARED))
        band, X = function.band(Boxes(u, u)), domain.from_unit(host(u))
        values = self.run(X).reshape(len(X), -1)
        low, high = host(band.low), host(band.high)
        if values.shape != low.shape or ((values < low) | (values > high)).any():
            raise Unsupported(
                "something beyond the operations that it was seen to run, such as the batch's size"
            )

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        return type(None), ()


def _read_onnx(model: Any) -> Plain:
    try:
        from .from_onnx import read
    except ImportError as error:
        raise InputError(f"ONNX files need pip install 'adaptive-lip[onnx]': {error}.") from None
    return read(model)


def _read_sklearn(model: Any) -> Plain:
    from .from_gp import read_sklearn

    return read_sklearn(model)
