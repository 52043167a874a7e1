"""The names of a model's inputs, so that named columns are never taken by position."""

from collections.abc import Sequence
from typing import Any

from ..domain import Domain, name_key
from ..errors import InputError
from ..names import Names


def input_names(domain: Domain) -> Names:
    """The names that the user gave a domain's inputs; none if it was a list."""
    return () if domain.names == Domain([(0, 1)] * len(domain.names)).names else domain.names


def by_name(X: Any, names: Sequence[str]) -> Any:
    """X with any named columns in the order of `names`, if there are such."""
    return Domain(dict.fromkeys(names, (0, 1))).rows(X) if len(names) else X


def check_order(names: Sequence[str], domain: Domain) -> None:
    """Refuse a domain that has other inputs than a model, or one of its names at another place."""
    if len(names) != len(domain.names):
        raise InputError(
            f"The model takes {len(names)} inputs, but the domain has {len(domain.names)}."
        )
    for name, seen in zip(names, domain.names, strict=True):
        elsewhere = seen in names or (
            name_key(seen) != name_key(name) and name_key(seen) in map(name_key, names)
        )
        if seen != name and elsewhere:
            raise InputError(
                f"The model takes its inputs in the order {tuple(names)}; so must domain, which "
                f"has {domain.names}."
            )
