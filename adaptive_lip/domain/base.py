"""A box of inputs, together with the limits that pick a region of it."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from ..arrays import Array, Index, Mask, Plain
from ..errors import InputError
from ..names import entries, has_named_rows
from .axes import Choice, Integer, Log
from .columns import as_rows
from .cover import Cover
from .inputs import Inputs
from .where import SLACK, Limit, Linear, Missing, read_where

MOST_SLICES = 1000  # combinations of choices: each is a study of its own
_VALUED = 2048  # points at which a constraint's values are kept
_SAME_VALUE = 1e-10  # of its largest: what another machine's rounding may move them by


class Domain(Inputs):
    """Named inputs, and the region of their box in which the simulator is used.

    Args:
        inputs: by name or in order, each a (low, high), `Log`, `Integer`, `Choice` or one value.
        where: a `scipy.optimize.LinearConstraint`, a `Constraint`, a function from X of shape
            (n, D) to a mask, or a list of them. The region is where they all hold.

    Attributes:
        limits: `where`, read. Code that a store could not keep is `Missing`.
    """

    limits: tuple[Limit, ...] = ()

    def __init__(
        self, inputs: "Mapping[str, Any] | Iterable[Any] | Domain", where: Any = None
    ) -> None:
        if isinstance(inputs, Domain):
            vars(self).update(vars(inputs if where is None else inputs._with()))
        else:
            super().__init__(inputs)
        if (count := prod(map(len, self._levels.values()))) > MOST_SLICES:
            raise InputError(
                f"The choices make {count:,} combinations, and the limit is {MOST_SLICES:,}. For "
                "numbers between which f is regular, use Integer or (low, high)."
            )
        given = read_where(where, self)
        if self.missing and sum(not isinstance(x, Linear) for x in given) >= len(self.missing):
            self.limits = self._with_code(given)
        else:
            self.limits += given

    @classmethod
    def around(cls, X: Any) -> Self:
        """The bounding box of some points, named after their columns if they have any."""
        first = X[0] if has_named_rows(X) else X
        names = (
            []
            if getattr(X, "ndim", 0) == 1 and hasattr(X, "iloc")
            else [name for name, _ in entries(first)]
        )
        rows = cls(dict.fromkeys(names, (0, 1))).rows(X) if names else as_rows(X)
        if not len(rows):
            raise InputError("X has no rows, so there is no box around it.")
        names = names or [f"x{j}" for j in range(rows.shape[1])]
        return cls(dict(zip(names, zip(rows.min(0), rows.max(0), strict=True), strict=True)))

    @property
    def where(self) -> tuple[Limit, ...] | None:
        """The limits that can be tested, or None if there are none."""
        return tuple(limit for limit in self.limits if not isinstance(limit, Missing)) or None

    @property
    def missing(self) -> list[str]:
        """The names of the limits whose code a store could not keep."""
        return [repr(limit) for limit in self.limits if isinstance(limit, Missing)]

    @property
    def probed(self) -> bool:
        """Whether the region's edge can only be probed, so that no bound on it is certified."""
        return not all(limit.state().get("provable", True) for limit in self.limits)

    @property
    def is_box(self) -> bool:
        """Whether every point of the box belongs to it."""
        return not self.limits and not self.discrete.any()

    @property
    def box(self) -> Self:
        """The same inputs with no `where`."""
        return self._with(limits=()) if self.limits else self

    @cached_property
    def cover(self) -> Cover:
        return Cover(self.box, self.limits)

    def check(self) -> None:
        """Raise if a limit contradicts itself, or the region is empty."""
        for part in self.box.slices():
            for limit in self.limits:
                limit.check(part)
        if self.limits and not self.slices():
            raise InputError(
                f"The region is empty, or too small a part of its box to be found: no point of "
                f"{self.box} was found to meet where={list(self.limits)}."
            )
        for part in self._combinations if self.limits and not self.probed else ():
            if len(part.cover._survey[0]) and not len(part.cover.inside):
                raise InputError(
                    f"With {part.choices_made}, no point of the region was found, yet it is not "
                    "proven empty, so no bound could cover it. If it is just a face or a line, "
                    f"move where={list(self.limits)} a little. To leave this combination out, have "
                    "a Constraint return more there than its slope times the box's diagonal."
                )

    def require_code(self, purpose: str) -> None:
        """Raise if it came from a store without the code of its `where`, which `purpose` needs."""
        if self.missing:
            raise InputError(
                f"{purpose} needs the region's code, {' and '.join(self.missing)}, and code is "
                "never stored. Hand it back as where=... to load or verify, or give the command "
                "the study file."
            )

    def contains(self, X: Array) -> Mask:
        """Which physical points lie in the region. The simulator is called at no other."""
        return self._limited(X, super().contains(X), 0.0)

    def admits(self, X: Array) -> Mask:
        """As `contains`, but with the points that are past a face or an edge only by rounding."""
        return self._limited(X, super().admits(X), SLACK)

    def slices(self) -> list["Domain"]:
        """A domain for each combination of choices that has a point, with those inputs fixed."""
        return self._slices

    def slice_of(self, u: Array) -> Index:
        """Shape (n,): in which of `slices` each unit point lies, or −1 in none."""
        levels = self.rank(u)[:, self.choice_axes].round().astype(np.intp)
        return self._slice_table[tuple(levels.T)] * np.ones(len(u), np.intp)

    def by_slice(self, u: Array) -> list[Index]:
        """For each of `slices`, the rows of some unit points that lie in it."""
        index = self.slice_of(u)
        order = np.argsort(index, kind="stable")
        return np.split(order, index[order].searchsorted(np.arange(len(self.slices()))))[1:]

    def without_choices(self, u: Array) -> Array:
        """Unit points as their own slices see them."""
        return np.delete(u, self.choice_axes, axis=-1)

    def lifted(self, u: Array, part: "Domain") -> Array:
        """The inverse of that, for points (n, k) of one slice."""
        whole = np.tile(self.to_unit(part.low[None]), (len(u), 1))
        whole[:, np.delete(np.arange(self.d), self.choice_axes)] = u
        return whole

    @property
    def choices_made(self) -> str:
        """Of a slice: its choices, in words."""
        made = ((self.names[j], choice.value(self.low[j])) for j, choice in self.choices.items())
        return ", ".join(f"{name}={value!r}" for name, value in made)

    def leading(self, count: int) -> "Domain":
        """The first inputs alone, with a `where` that concerns only them."""
        kept = {
            name: getattr(self, name)[:count] for name in ("names", "low", "high", "log", "whole")
        }
        choices = {j: choice for j, choice in self.choices.items() if j < count}
        if self.limits or self.whole[count:].any() or len(choices) < len(self.choices):
            raise InputError(
                "With mesh, the domain can have no where, and its mesh axes must be ranges. Leave "
                "out mesh and its axes, so that the field at the nodes is the output."
            )
        return self._with(**kept, choices=choices)

    def remembering(self, dropped: Mapping[str, list[Any]]) -> Self:
        """The same domain, whose text choices also have codes for these values, by input."""
        if not self.text:
            return self
        choices = {j: copy(choice) for j, choice in self.choices.items()}
        for j, choice in choices.items():
            choice.known = (*choice.values, *dropped.get(self.names[j], ()))
        return self._with(choices=choices)

    def state(self) -> Plain:
        rows = zip(self.low.tolist(), self.high.tolist(), self.log.tolist(), strict=True)
        extra = {
            "integers": [name for name, whole in zip(self.names, self.whole, strict=True) if whole],
            "choices": {self.names[j]: list(choice.values) for j, choice in self.choices.items()},
            "where": [limit.state() for limit in self.limits],
        }
        state = {"names": list(self.names), "axes": [list(row) for row in rows]}
        return state | {key: value for key, value in extra.items() if value}

    @classmethod
    def restore(cls, state: Plain) -> Self:
        """With each limit that is code as `Missing`. See `handed_back`."""
        ends = dict(zip(state["names"], state["axes"], strict=True))
        axes = {name: Log(a, b) if log else (a, b) for name, (a, b, log) in ends.items()}
        whole = {name: Integer(*ends[name][:2]) for name in state.get("integers", ())}
        choices = {name: Choice(values) for name, values in state.get("choices", {}).items()}
        domain = cls(axes | whole | choices)
        low, high = np.array([row[:2] for row in ends.values()], np.float64).T.copy()
        limits = tuple(
            Linear.of(**item, inputs=domain) if "A" in item else Missing(item)
            for item in state.get("where", ())
        )
        return domain._with(low=low, high=high, limits=limits)  # a slice has its choices fixed

    def witnesses(self, X: Array) -> Plain:
        """Points on either side of the region's edge, by which to know its code again.

        They include the runs X that lie outside, so that those stay out while the code is missing.
        """
        inside, outside = (self.from_unit(u) for u in self.cover.straddling())
        X = X[self.box.admits(X)]
        sides = {"inside": inside, "outside": np.vstack([outside, X[~self.admits(X)]])}
        return sides | {"places": X[:_VALUED], "values": self._limit_values(X[:_VALUED])}

    def _with_code(self, given: tuple[Limit, ...]) -> tuple[Limit, ...]:
        """Its limits in their order, with `given` in place of those that are code."""
        stated, stored = ([x.state() for x in limits] for limits in (given, self.limits))
        linear = tuple(x for x in self.limits if isinstance(x, Linear) and x.state() not in stated)
        return tuple(sorted(linear + given, key=lambda x: [*stored, x.state()].index(x.state())))

    def _limit_values(self, X: Array) -> Array:
        X = X.clip(self.low, self.high)
        return np.hstack([X[:, :0], *(limit.values(self, X) for limit in self.limits if len(X))])

    def handed_back(self, witnesses: Plain, where: Any = None) -> Self:
        """A restored domain, given its `witnesses` and, if it is at hand, the same `where`."""
        inside, outside = witnesses["inside"], witnesses["outside"]
        if where is None:
            known = frozenset(map(tuple, outside.tolist()))
            limits = [
                Missing(x.stored, known) if isinstance(x, Missing) else x for x in self.limits
            ]
            return self._with(limits=tuple(limits))
        domain = self._with(limits=self._with_code(read_where(where, self)))
        differing = [*inside[~domain.admits(inside)], *outside[domain.admits(outside)]]
        # A constraint's values also show a change that is too small for any of those to meet.
        places, old = witnesses["places"], witnesses["values"]
        if (new := domain._limit_values(places)).shape != old.shape:
            raise InputError(
                f"where is not the region of this result, {list(self.limits)}: a Constraint and a "
                "mask cannot stand in for each other, and each Constraint must be given."
            )
        close = abs(new - old) <= _SAME_VALUE * abs(old).max(0, initial=0)
        differing += list(places[~close.all(1)])
        for x in differing[:1]:
            raise InputError(
                f"where is not the region of this result, {list(self.limits)}: the two differ at "
                f"{self.describe(x)}. To change the region, run a Loop with it on the same store."
            )
        return domain

    def __eq__(self, other: object) -> bool:
        """Equal states. Two pieces of code that are both at hand must also be the same."""
        if not isinstance(other, Domain) or self.state() != other.state():
            return False
        pairs = zip(self.limits, other.limits, strict=True)
        return all(
            a == b or Linear in (type(a), type(b)) or Missing in (type(a), type(b))
            for a, b in pairs
        )

    def __repr__(self) -> str:
        where = f", where={list(self.limits)}" if self.limits else ""
        return f"Domain({self.axes}{where})"

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        for cached in ("cover", "_combinations", "_slices", "_slice_table"):
            vars(changed).pop(cached, None)
        vars(changed).update(changes)
        changed._measure()
        return changed

    def _limited(self, X: Array, inside: Mask, slack: float) -> Mask:
        """`inside`, less the points that break a limit. Limits are asked only within the box."""
        if not self.limits:
            return inside
        rows, flat = (
            X.reshape(-1, len(self.names)).clip(self.low, self.high),
            np.ravel(inside).copy(),
        )
        for limit in self.limits:
            if flat.any():
                flat[flat] = limit.holds(self, rows[flat], slack)
        return flat.reshape(np.shape(inside))

    @cached_property
    def _slices(self) -> list["Domain"]:
        return [part for part in self._combinations if not self.limits or len(part.cover.inside)]

    @cached_property
    def _combinations(self) -> list["Domain"]:
        columns, found = np.flatnonzero(self.free)[self.choice_axes], []
        for codes in product(*(self.choices[j].codes for j in columns)):
            low, high = self.low.copy(), self.high.copy()
            low[columns] = high[columns] = codes
            found.append(self._with(low=low, high=high) if len(columns) else self)
        return found

    @cached_property
    def _slice_table(self) -> Index:
        table = np.full([len(levels) for levels in self._levels.values()], -1)
        for index, part in enumerate(self.slices()):
            levels = self.rank(self.to_unit(part.low[None]))[0, self.choice_axes]
            table[tuple(levels.round().astype(np.intp))] = index
        return table
