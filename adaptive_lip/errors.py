"""The errors that users can catch."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from inspect import signature
from typing import Any


class AdaptiveLipError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(AdaptiveLipError, ValueError):
    """An argument or a file cannot be used as given."""


class ShapeError(InputError):
    """Values for each output have a `shape`, or `names`, that are not the output's."""

    def __init__(
        self, message: str, shape: tuple[int, ...] = (), names: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.shape, self.names = shape, names


class ProgramError(AdaptiveLipError):
    """A `Command`'s program failed, or left no output that could be read."""


class AssumptionError(AdaptiveLipError):
    """The samples refute an assumption.

    Attributes:
        rows: the samples that contradict it, as indices into `X` and `y`.
        needed: the least constant that the samples allow, where one number says it.
        X, y: every run made so far.
    """

    def __init__(
        self,
        message: str,
        rows: Sequence[int] = (),
        needed: float | None = None,
        X: Any = None,
        y: Any = None,
    ) -> None:
        super().__init__(message)
        self.rows, self.needed, self.X, self.y = tuple(rows), needed, X, y


class StoreError(AdaptiveLipError):
    """A store cannot be read or written: it is in use or damaged, say, or the disk is full.

    Attributes:
        X, y: after a failed write, every run made so far, saved or not.
    """

    X: Any = None
    y: Any = None


def nearest_name(name: object, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the likely one, or else all of them."""
    known = list(known)
    close = get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def check_options(given: Iterable[str], function: Callable[..., Any]) -> None:
    """Refuse a name that is not one of a function's keyword-only options."""
    parameters = signature(function).parameters.values()
    known = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]
    for name in given:
        if name not in known:
            raise InputError(f"Unknown option {name!r}. {nearest_name(name, known)}")
