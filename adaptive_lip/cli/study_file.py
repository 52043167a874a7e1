"""A study as a TOML file. docs/command-line.md lists its keys.

The keys are those of `Loop`, `Command` and the assumptions, which check the values themselves.
"""

import tomllib
from math import prod
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

import adaptive_lip as al

from ..arrays import Array
from ..campaign.command import checksum
from ..campaign.evaluation import check_simulator
from ..errors import InputError
from .functions import Function, load
from .sections import AssumeTable, Axis, Names, Numbers, Section, Where, numeric, short_for
from .targets import from_flag, goal_of

BOUNDING = ("method", "cells", "rtol", "max_cells", "noise", "device", "neighbors")  # of `certify`

# The keys that say how the runs are made, and have no bearing on what follows from them.
_RUNNING = {
    "store",
    "scheduler",
    "seed",
    "max_calls",
    "batch_size",
    "workers",
    "timeout",
    "retries",
}
_NEVER_NUMBERS = {"where", "mesh", "between", "model"}  # so `mesh = 40` in [domain] is an input
_NEED_TORCH = {"target", "assume"}  # the keys whose values cannot be checked without importing it


class CommandTable(Section):
    args: str | list[str]
    output: str | None = None
    pattern: str | None = None
    column: str | int | None = None
    axis: str | int | None = None
    columns: Names | None = None
    decimal: str | None = None
    templates: Names = []
    folder: str | None = None


class StudyFile(Section):
    """A whole study. Relative paths in it start from the file's folder."""

    domain: dict[str, Axis] = {}
    where: Where = []
    mesh: dict[str, list[float]] = {}
    between: str | None = None
    assume: AssumeTable = AssumeTable()
    simulator: str | None = None
    command: Annotated[CommandTable, short_for("args")] | None = None
    outputs: Names = ["y"]
    store: str | None = None
    scheduler: str | None = None
    seed: int = 0
    target: Any = None
    noise: Numbers = 0.0
    coverage: float | None = None
    checks: int | None = None
    surrogate: str | None = None
    model: str | None = None
    method: str | None = None
    rtol: float | None = None
    cells: int | None = None
    max_cells: int | None = None
    max_calls: int | None = None
    batch_size: int | None = None
    device: str | None = None
    neighbors: str | None = None
    workers: int | None = None
    timeout: float | None = None
    retries: int | None = None
    vectorized: bool | None = None
    _path: Path = Path()
    _terms: dict[str, str] = {}

    @classmethod
    def read(cls, path: Path | None, *, outline: bool = False, **changes: Any) -> Self:
        """A file's study, with the `changes` that are not None. With no file, those alone.

        An `outline` is quick to read. It has the target and the assumptions only in `terms`.
        """
        if isinstance(changes.get("target"), str):
            changes["target"] = from_flag(changes["target"])
        try:
            data = {} if path is None else tomllib.loads(path.read_text("utf-8-sig"))
            data |= {key: value for key, value in changes.items() if value is not None}
            unread = _NEED_TORCH if outline else ()
            study = cls.model_validate({key: data[key] for key in data if key not in unread})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            problem = error["msg"].removeprefix("Value error, ")
            if error["type"] not in ("value_error", "missing"):
                problem += f"; got {error['input']!r:.80}"
            where = [str(path or ""), ".".join(map(str, error["loc"]))]
            raise InputError(": ".join([*filter(None, where), problem])) from None
        except (OSError, ValueError) as error:
            mistaken = path and path.suffix.lower() != ".toml"
            hint = ". Name the .toml file here, not a store or a table." if mistaken else ""
            if "Unescaped" in str(error):
                hint = r". Put a path with backslashes in single quotes, as in 'C:\tools\solver'."
            raise InputError(f"The study {path} cannot be read as TOML: {error}{hint}") from None
        study._path = Path(path or "study.toml").resolve()
        study._terms = {key: repr(data[key]) for key in data if key not in _RUNNING}
        return study

    @field_validator("domain", mode="before")
    @classmethod
    def _no_stray_region(cls, domain: Any) -> Any:
        if isinstance(domain, dict) and isinstance(domain.get("where"), str):
            raise ValueError("where belongs above the first [table], or in a table [[where]].")
        return domain

    @field_validator("domain")
    @classmethod
    def _no_strays(cls, domain: dict[str, Any]) -> dict[str, Any]:
        """Refuses a study's key written below [domain], where TOML takes it for an input."""
        for name, axis in domain.items():
            if name in cls.model_fields.keys() - _NEVER_NUMBERS and isinstance(axis, int | float):
                raise ValueError(
                    f"{name} belongs above the first [table]. If it is a fixed input, write "
                    f"{name} = [{axis}, {axis}]."
                )
        return domain

    @field_validator("target")
    @classmethod
    def _target(cls, target: Any, read: ValidationInfo) -> Any:
        return goal_of(target, read.data.get("outputs", ())) or numeric(target)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.simulator and self.command:
            raise ValueError("give simulator or command, not both.")
        if self.model and self.surrogate:
            raise ValueError("give model or surrogate, not both.")
        if self.command and self.vectorized:
            raise ValueError("a command takes one point at a time, so it cannot be vectorized.")
        if self.scheduler and self.workers:
            raise ValueError("give workers or scheduler, not both.")
        names = [*self.domain, *self.outputs]
        if not (self.outputs and all(names)) or len(set(names)) < len(names):
            raise ValueError(
                f"outputs needs names unlike each other's and the inputs'; got {names}."
            )
        if self.where and not self.domain:
            raise ValueError("where needs a [domain].")
        if self.mesh and set(self.mesh) != set(list(self.domain)[-len(self.mesh) :]):
            raise ValueError(f"mesh must name the last inputs of [domain]; got {list(self.mesh)}.")
        if self.seed < 0:
            raise ValueError(f"seed must be at least 0; got {self.seed}.")
        return self

    @property
    def terms(self) -> dict[str, str]:
        """The keys that decide the result, the code of its region and its model, as text."""
        functions = filter(None, (limit.function(self._path.parent) for limit in self.where))
        terms = self._terms | {function.name: function.fingerprint() for function in functions}
        return terms | ({"model": checksum(self._model_path)} if self.model else {})

    @property
    def _model_path(self) -> Path:
        return self._path.parent / Path(self.model or "").expanduser()

    def own_surrogate(self) -> dict[str, Any]:
        """The option `surrogate`, if the study names a surrogate or a model."""
        if not self.model:
            return self.given("surrogate")
        from ..surrogates.imported.model import Imported  # which imports torch

        return {"surrogate": Imported(self._model_path)}

    def region(self) -> Any:
        """The domain's `where`, or None. It imports the code that the limits name."""
        built = [limit.build(list(self.domain), self._path.parent) for limit in self.where]
        return [one for item in built for one in (item if type(item) is list else [item])] or None

    def taken(self) -> "al.Domain":
        """The box of what the simulator takes: the domain without its mesh axes."""
        return al.Domain(
            {name: ends for name, ends in self.domain.items() if name not in self.mesh}
        )

    def fields(self, y: Array) -> Array:
        """A table's outputs. On a mesh, flat ones get its shape, with any named outputs last."""
        shape = [len(self.mesh[name]) for name in self.domain if name in self.mesh]
        if not shape or y.shape[1:] != (len(self.outputs) * prod(shape),):
            return y
        y = np.moveaxis(y.reshape(len(y), len(self.outputs), *shape), 1, -1)
        return y if len(self.outputs) > 1 else y[..., 0]

    def inputs(self) -> "al.Domain":
        return al.Domain(self.domain, where=self.region())

    @property
    def store_path(self) -> Path:
        return self._path.parent / Path(self.store or f"{self._path.stem}.db").expanduser()

    def loop(self, **options: Any) -> "al.Loop":
        """The study's loop, with no simulator and no store unless `options` has them."""
        if self.target is None:
            raise InputError(f"{self._path} needs a target, such as `target = 0.1`, at its top.")
        if not self.domain:
            raise InputError(
                f"{self._path} needs a [domain], with a line such as `T = [280, 360]`."
            )
        given = self.given(*BOUNDING, "target", "coverage", "checks") | self.own_surrogate()
        given |= self.given("max_calls", "batch_size", "mesh", "between")
        options = {"simulator": None, "rng": self.seed} | given | options
        return al.Loop(domain=self.inputs(), assume=self.assume.build(), **options)

    def named_simulator(self) -> Any:
        """The study's simulator, built without importing or running the user's code."""
        if self.command is not None:
            command = al.Command(**self.command.given(), base=self._path.parent)
            return command.over(self.taken()) if self.domain else command
        if self.simulator is None:
            raise InputError(
                f'{self._path} needs `simulator = "model.py:function"` or a `command` to run. '
                "Without one, use `ask` and `tell`."
            )
        picks = tuple(self.outputs) if self.given("outputs") else ()
        return Function(self.simulator, self._path.parent, picks)

    def evaluation(self) -> dict[str, Any]:
        """The options of `Loop` that run the simulator."""
        if isinstance(simulator := self.named_simulator(), Function):
            check_simulator(load(simulator))
        return {"simulator": simulator} | self.given("workers", "timeout", "retries", "vectorized")


Section.top_keys.update(StudyFile.model_fields)
