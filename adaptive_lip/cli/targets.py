"""A study's `target`: a number, a number for each output, or a table that names one goal."""

import tomllib
from collections.abc import Sequence
from inspect import signature
from typing import Annotated, Any

from typer import Option

import adaptive_lip as al

from ..errors import InputError, nearest_name
from ..summary import GOALS

Target = Annotated[
    str | None,
    Option(
        metavar="ERROR|GOAL",
        help="In place of the study's: the largest error, or a goal such as maximum=0.01, "
        "spec.high=12 or relative=0.001.",
    ),
]


def from_flag(text: str) -> Any:
    """What a study file would hold: a number, or the inside of a TOML table."""
    try:
        return float(text) if "=" not in text else tomllib.loads(f"target = {{{text}}}")["target"]
    except ValueError:
        raise InputError(
            "--target takes a number, or a goal such as maximum=0.01, relative=0.01 (for 1%) or "
            f"'spec.low=0, spec.high=12'; got {text!r:.80}."
        ) from None


def goal_of(target: Any, outputs: Sequence[str]) -> Any:
    """The goal that `target` names, or None if it is a limit on the error."""
    if not isinstance(target, dict):
        return None
    named = [key for key, value in target.items() if isinstance(value, dict) or key not in outputs]
    if not any(key in GOALS or isinstance(target[key], dict) for key in named):
        return None
    if len(target) > 1:
        raise InputError(f"target takes one goal; got {', '.join(target)}. Ask one after another.")
    [(key, given)] = target.items()
    if key not in GOALS:
        raise InputError(f"target has no goal {key!r}. {nearest_name(key, GOALS)}")
    kind = getattr(al, GOALS[key])
    parameters = signature(kind).parameters
    if not isinstance(given, dict):
        first = next(iter(parameters.values()))
        if first.kind is first.KEYWORD_ONLY:
            raise InputError(f"target.{key} takes a table with {', '.join(parameters)}.")
        given = {first.name: given}
    for name in given.keys() - parameters.keys():
        hint = nearest_name(name, parameters)
        if name == "output" and "high" in parameters:
            hint = f"Give that output's limit by name, as in high = {{ {given[name]} = 1 }}."
        raise InputError(f"target.{key} has no key {name!r}. {hint}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise InputError(f"target.{key} needs {name}.")
    return kind(**given)
