"""The tables of a study file that state the domain and the assumptions."""

from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    model_validator,
)

import adaptive_lip as al

from ..domain.where import Linear
from ..errors import InputError, nearest_name
from .functions import WHERE, Function, load


def numeric(value: Any) -> Any:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            numeric(item)
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, without quotes; got {value!r}")
    return value


def _axis(value: Any) -> Any:
    if not isinstance(value, dict):
        if isinstance(value, list) and any(isinstance(item, str) for item in value):
            raise ValueError(
                f"expected numbers, without quotes, or {{ choice = [...] }} for text; got {value}"
            )
        return numeric(value)
    match list(value.items()):
        case [("choice", list(values))] if not any(isinstance(item, bool) for item in values):
            return al.Choice(values)
        case [("log" | "integer" as kind, [_, _] as ends)]:
            return (al.Log if kind == "log" else al.Integer)(*numeric(ends))
    raise ValueError(
        "expected [low, high], one value, { log = [low, high] }, { integer = [low, high] } or "
        f"{{ choice = [numbers or texts] }}; got {value}"
    )


def short_for(key: str) -> BeforeValidator:
    """Lets a table with one key be written as that key's value."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


Numbers = Annotated[Any, AfterValidator(numeric)]
Axis = Annotated[Any, AfterValidator(_axis)]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Section(BaseModel):
    """A TOML table, in which a key that is not known is an error."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)
    top_keys: ClassVar[set[str]] = set()  # those of the study itself

    @model_validator(mode="before")
    @classmethod
    def _known(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = key in cls.top_keys and "It belongs above the first [table]."
                hint = hint or nearest_name(key, cls.model_fields)
                raise ValueError(f"there is no key {key!r}. {hint}")
        return data

    def given(self, *names: str) -> dict[str, Any]:
        """The keys that the file sets, among `names` if given. The rest keep the API's defaults."""
        return {k: getattr(self, k) for k in self.model_fields_set if k in names or not names}


class RegionalConstant(Section):
    box: Numbers
    constant: float


class RegionsTable(Section):
    regions: list[RegionalConstant]
    elsewhere: float | None = None


def _constant(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = RegionsTable.model_validate(value)
    pairs = [(region.box, region.constant) for region in table.regions]
    return al.Regions(pairs, elsewhere=table.elsewhere)


def _limit(value: Any) -> Any:
    """A constant, or a table with one for each output by name."""
    return _constant(value) if isinstance(value, dict) and "regions" in value else value


Constant = Annotated[Numbers, AfterValidator(_constant)]
Limit = Annotated[Numbers, AfterValidator(_limit)]


class LipschitzTable(Section):
    K: Constant = None
    norm: Any = None
    scale: Numbers = None
    per_output: Numbers = None


class CurvatureTable(Section):
    M: Constant = None
    low: Limit = None
    high: Limit = None
    scale: Numbers = None
    per_output: Numbers = None


class AssumeTable(Section):
    lipschitz: Annotated[LipschitzTable, short_for("K")] | None = None
    curvature: Annotated[CurvatureTable, short_for("M")] | None = None
    slopes: Numbers = None
    axis_curvature: Numbers = None
    range: list[Numbers] | None = None

    def build(self) -> list[Any] | None:
        if self.range is not None and len(self.range) != 2:
            raise InputError(f"assume.range must be [low, high]; got {self.range}.")
        makers = {
            "lipschitz": lambda table: al.Lipschitz(**table.given()),
            "slopes": lambda limits: al.Slopes(limits),
            "curvature": lambda table: al.Curvature(**table.given()),
            "axis_curvature": lambda limits: al.AxisCurvature(limits),
            "range": lambda ends: al.Range(*ends),
        }
        given = self.given()
        return [make(given[key]) for key, make in makers.items() if key in given] or None


class WhereTable(Section):
    """One limit of the region: linear, a constraint with its slope, or a mask."""

    linear: dict[str, float] | None = None
    low: float = -inf
    high: float = inf
    constraint: str | None = None
    lipschitz: Annotated[LipschitzTable, short_for("K")] | None = None
    slopes: Numbers = None
    mask: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self.model_fields_set
        forms = [{"linear", *ends} for ends in (["low"], ["high"], ["low", "high"])]
        if given not in [*forms, {"constraint", "lipschitz"}, {"constraint", "slopes"}, {"mask"}]:
            raise ValueError(
                "each limit is `linear` with `low`, `high` or both; `constraint` with `lipschitz` "
                f"or `slopes`; or `mask` alone. Got {', '.join(sorted(given)) or 'nothing'}."
            )
        return self

    def function(self, folder: Path) -> Function | None:
        name = self.mask or self.constraint
        return None if name is None else Function(name, folder, role=WHERE)

    def build(self, inputs: Sequence[str], folder: Path) -> Any:
        """It imports the user's code, if it names any."""
        if (function := self.function(folder)) and self.mask:
            return load(function)
        if function:
            assume = (
                al.Lipschitz(**self.lipschitz.given()) if self.lipschitz else al.Slopes(self.slopes)
            )
            return al.Constraint(load(function), assume)
        terms = self.linear or {}
        for name in terms.keys() - inputs:
            hint = nearest_name(name, inputs)
            raise InputError(f"where.linear names {name!r}, which is not an input. {hint}")
        A = np.array([[terms.get(name, 0.0) for name in inputs]])
        return Linear(A, np.array([self.low]), np.array([self.high]), tuple(inputs))


def _limits(value: Any) -> Any:
    """One limit or a list of them, in which a function's name is short for a mask."""
    listed = value if isinstance(value, list) else [value]
    return [{"mask": item} if isinstance(item, str) else item for item in listed]


Where = Annotated[list[WhereTable], BeforeValidator(_limits)]
