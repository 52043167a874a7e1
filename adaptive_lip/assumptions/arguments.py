"""Reading the arguments that several assumptions share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array, brief, numbers
from ..domain import Domain
from ..errors import InputError
from ..names import by_input
from ..outputs import PerOutput, by_output
from ..samples import Samples

_EXTREME = 1e100  # beyond this, squared distances underflow or overflow

Scale = Array | dict[str, float] | None
Limits = list[list[PerOutput]] | dict[str, list[PerOutput]]


def read_scale(scale: Any) -> Scale:
    """A user's `scale`: one positive number, or one for each input by name or in order."""
    if scale is None:
        return None
    named = isinstance(scale := by_input(scale), Mapping)
    values = numbers(list(scale.values()) if named else scale, "scale")
    if values.ndim > 1 or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"scale must be finite and above 0 for each input; got {scale!r}.")
    return dict(zip(scale, values.tolist(), strict=True)) if named else values


def scaled_sides(scale: Scale, domain: Domain) -> Array:
    """Shape (d,): the sides of the domain, in units of `scale`."""
    if isinstance(scale, dict) or np.ndim(scale):  # type: ignore[arg-type]
        scale = np.array(domain.per_input(scale, "scale"))
    sides: Array = domain.span / (1.0 if scale is None else scale)
    if not 1 / _EXTREME < sides.max() < _EXTREME:
        raise InputError(
            f"The domain's longest side must be {1 / _EXTREME:g} to {_EXTREME:g} in units of "
            f"scale; got {sides.max():g}. Give a scale that is near the inputs' ranges."
        )
    return sides


def show_scale(scale: Scale) -> str:
    """The `scale` argument as part of a repr."""
    shown = scale.tolist() if isinstance(scale, np.ndarray) else scale
    return "" if scale is None else f", scale={shown}"


def read_limits(limits: Any, what: str) -> Limits:
    """A user's (low, high) for each input, by name or in order."""
    if isinstance(limits := by_input(limits), Mapping):
        return {name: read_pair(pair, f"{what} for {name!r}") for name, pair in limits.items()}
    if isinstance(limits, str) or not np.iterable(limits):
        raise InputError(f"{what} takes a (low, high) for each input; got {limits!r}.")
    return [read_pair(pair, f"{what} for input {j}") for j, pair in enumerate(limits)]


def read_pair(pair: Any, what: str) -> list[PerOutput]:
    """A (low, high) whose ends may be infinite, arrays of the output's shape, or dicts by name."""
    try:
        if isinstance(pair, Mapping):  # a (low, high) for each output
            pair = [dict(zip(pair, ends, strict=True)) for ends in zip(*pair.values(), strict=True)]
        low, high = (by_output(end, what) for end in pair)
        names = {name for end in (low, high) if isinstance(end, dict) for name in end} or {""}
        ordered = all(_ordered(_named(low, n, -np.inf), _named(high, n, np.inf)) for n in names)
    except (TypeError, ValueError):
        ordered = False
    if not ordered:
        raise InputError(f"{what} must be (low, high) with low <= high; got {pair!r:.80}.")
    return [low, high]


def _named(end: PerOutput, name: str, default: float) -> Any:
    if isinstance(end, dict):
        return end.get(name, default)
    return default if name and end.ndim else end  # an array cannot be matched to names yet


def _ordered(low: Any, high: Any) -> bool:
    return bool(np.all((low <= high) & (low < np.inf) & (high > -np.inf)))


def limit_arrays(limits: Limits, samples: Samples, what: str) -> tuple[Array, Array]:
    """The low and the high limits in axis coordinates, each of shape (m, d)."""
    pairs = samples.domain.per_input(limits, what)
    ends = np.array([[samples.per_output(end, what) for end in pair] for pair in pairs])
    return ends[:, 0].T.copy(), ends[:, 1].T.copy()


def show_limits(limits: Limits) -> str:
    def show(pair: list[PerOutput]) -> str:
        return f"({brief(pair[0])}, {brief(pair[1])})"

    if isinstance(limits, dict):
        return "{" + ", ".join(f"{name!r}: {show(pair)}" for name, pair in limits.items()) + "}"
    return "[" + ", ".join(map(show, limits)) + "]"
