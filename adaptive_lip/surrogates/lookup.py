"""From a user's `surrogate=`, or a stored one, to a model."""

from copy import copy
from typing import Any

from sklearn.base import clone

from ..arrays import Plain
from ..errors import InputError, nearest_name
from ..registry import registered
from .base import Surrogate
from .imported.model import Imported, importable
from .model import Model
from .wrapped import OWN, Pretrained, Regressor, Wrapped

NAMES = {
    "gp": "GaussianProcess",
    "sandwich": "Sandwich",
    "orthogonal": "Orthogonal",
    "polynomial": "Polynomial",
    "interpolant": "Interpolant",
    "patchwork": "Patchwork",
}


def new_model(surrogate: Any, *, guarded: bool = False) -> Model:
    """A model to train, which leaves the user's own object as it is."""
    # A guard trains any scikit-learn regressor afresh, as it would one that was not yet fitted.
    if not (guarded and hasattr(surrogate, "get_params")):
        surrogate = as_model(surrogate)
    if isinstance(surrogate, str):
        if surrogate not in NAMES:
            raise InputError(f"Unknown surrogate {surrogate!r}. {nearest_name(surrogate, NAMES)}")
        return registered(Surrogate.kinds, NAMES[surrogate])()
    if isinstance(surrogate, Surrogate):
        return clone(surrogate)
    if isinstance(surrogate, Pretrained):
        return copy(surrogate)
    if guarded and all(hasattr(surrogate, name) for name in ("fit", "predict", "get_params")):
        return Regressor(surrogate)
    raise not_a_model(surrogate)


def as_model(model: Any) -> Any:
    """A torch module, an ONNX file or a Gaussian process as `Imported`; anything else as it is."""
    return Imported(model) if importable(model) else model


def not_a_model(model: Any) -> InputError:
    if hasattr(model, "predict"):
        return InputError(
            f"This {type(model).__name__} cannot be bounded from its predictions alone. State its "
            "constant with Wrapped(model.predict, lipschitz), or put it in a guard, which needs "
            "none: Guarded(Wrapped(model.predict, inf)) keeps it as it is, and Guarded(regressor) "
            "trains a scikit-learn one afresh. For certify, first call the guard's "
            "fit(X, y, domain=..., assume=...)."
        )
    return InputError(
        f"{model!r:.80} cannot be bounded. Use a surrogate such as GaussianProcess(), a torch "
        "module, an ONNX file, a fitted Gaussian process, Wrapped(predict, lipschitz) or "
        "Guarded(regressor)."
    )


def restore_model(state: Plain, own: Any = None) -> Model:
    """The model that `state` holds. `own` stands in for a user's model, which is never stored."""
    if state["kind"] == OWN:
        if own is None:
            raise InputError(
                "This campaign used a model of your own, and code is never stored. "
                "Hand it back with load(path, surrogate=model)."
            )
        if not hasattr(own, "predict"):
            raise not_a_model(own)
        return own if isinstance(own, Wrapped) else Regressor(own)
    kind = registered(Surrogate.kinds, state["kind"])
    return kind.restore(state, own) if "bare" in state else kind.restore(state)
