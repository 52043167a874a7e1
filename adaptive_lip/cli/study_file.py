"""A study as a TOML file. docs/command-line.md lists its keys.

The keys are those of `Loop`, `Command` and the assumptions, which check the values themselves.
"""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

import adaptive_lip as al

from ..arrays import numbers
from ..campaign.evaluation import check_simulator
from ..errors import InputError, nearest_name
from ..names import entries
from ..outputs import Outputs
from .targets import from_flag, goal_of

BOUNDING = ("method", "cells", "rtol", "max_cells", "noise", "device", "neighbors")  # of `certify`


def _numeric(value: Any) -> Any:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _numeric(item)
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, without quotes; got {value!r}")
    return value


def _axis(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if list(value) != ["log"] or not isinstance(value["log"], list) or len(value["log"]) != 2:
        raise ValueError(f"expected [low, high], one value or {{ log = [low, high] }}; got {value}")
    return al.Log(*value["log"])


def _short_for(key: str) -> BeforeValidator:
    """Lets a table with one key be written as that key's value."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


Numbers = Annotated[Any, AfterValidator(_numeric)]
Axis = Annotated[Numbers, AfterValidator(_axis)]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Section(BaseModel):
    """A TOML table, in which a key that is not known is an error."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                misplaced = key in StudyFile.model_fields and "It belongs above the first [table]."
                hint = misplaced or nearest_name(key, cls.model_fields)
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
    lipschitz: Annotated[LipschitzTable, _short_for("K")] | None = None
    curvature: Annotated[CurvatureTable, _short_for("M")] | None = None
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
    assume: AssumeTable = AssumeTable()
    simulator: str | None = None
    command: Annotated[CommandTable, _short_for("args")] | None = None
    outputs: Names = ["y"]
    store: str | None = None
    scheduler: str | None = None
    seed: int = 0
    target: Any = None
    noise: Numbers = 0.0
    coverage: float | None = None
    checks: int | None = None
    surrogate: str | None = None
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

    @classmethod
    def read(cls, path: Path | None, **changes: Any) -> Self:
        """A file's study, with the `changes` that are not None. With no file, those alone."""
        if isinstance(changes.get("target"), str):
            changes["target"] = from_flag(changes["target"])
        try:
            data = {} if path is None else tomllib.loads(path.read_text("utf-8-sig"))
            study = cls.model_validate(data | {k: v for k, v in changes.items() if v is not None})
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
        return study

    @field_validator("domain")
    @classmethod
    def _no_strays(cls, domain: dict[str, Any]) -> dict[str, Any]:
        """Refuses a study's key written below [domain], where TOML takes it for an input."""
        for name, axis in domain.items():
            if name in cls.model_fields and isinstance(axis, int | float):
                raise ValueError(
                    f"{name} belongs above the first [table]. If it is a fixed input, write "
                    f"{name} = [{axis}, {axis}]."
                )
        return domain

    @field_validator("target")
    @classmethod
    def _target(cls, target: Any, read: ValidationInfo) -> Any:
        return goal_of(target, read.data.get("outputs", ())) or _numeric(target)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.simulator and self.command:
            raise ValueError("give simulator or command, not both.")
        if self.command and self.vectorized:
            raise ValueError("a command takes one point at a time, so it cannot be vectorized.")
        if self.scheduler and self.workers:
            raise ValueError("give workers or scheduler, not both.")
        names = [*self.domain, *self.outputs]
        if not (self.outputs and all(names)) or len(set(names)) < len(names):
            raise ValueError(
                f"outputs needs names unlike each other's and the inputs'; got {names}."
            )
        if self.seed < 0:
            raise ValueError(f"seed must be at least 0; got {self.seed}.")
        return self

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
        given = self.given(*BOUNDING, "target", "surrogate", "coverage", "checks")
        given |= self.given("max_calls", "batch_size")
        options = {"simulator": None, "rng": self.seed} | given | options
        return al.Loop(domain=self.domain, assume=self.assume.build(), **options)

    def named_simulator(self) -> Any:
        """The study's simulator, built without importing or running the user's code."""
        if self.command is not None:
            command = al.Command(**self.command.given(), base=self._path.parent)
            return command.over(al.Domain(self.domain)) if self.domain else command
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
            check_simulator(_load(simulator))
        return {"simulator": simulator} | self.given("workers", "timeout", "retries", "vectorized")


@dataclass(frozen=True)
class Function:
    """A function by name, "model.py:name" or "package.module:name", loaded once in each process.

    Attributes:
        picks: the outputs to take, in this order, if the function names its values.
    """

    name: str
    folder: Path
    picks: tuple[str, ...] = ()

    def __call__(self, x: Any) -> Any:
        output = _load(self)(x)
        named, batch = dict(entries(output)), x.ndim > 1
        if self.picks and named.keys() >= set(self.picks):
            if len(self.picks) > 1:
                return {name: named[name] for name in self.picks}
            return Outputs(numbers(named[self.picks[0]], self.picks[0]), self.picks)
        if self.picks and not isinstance(output, Mapping) and named.keys().isdisjoint(self.picks):
            return (
                Outputs.of(output, "The output", batch=batch)._replace(names=())
                if named
                else output
            )
        return output  # the ledger keeps it, and says which names are missing

    def fingerprint(self) -> str:
        """A hash of the name, of the source file, and of the files beside it that these name."""
        source, _, name = self.name.rpartition(":")
        digest, files = hashlib.sha256(name.encode()), [self._file(source)]
        try:
            for file in files:  # the list grows as more files are named
                text = file.read_bytes()
                with suppress(SyntaxError, ValueError):  # a compiled module counts as it is
                    text = ast.unparse(ast.parse(text)).encode()  # without comments and layout
                digest.update(text)
                words = set(re.findall(r"\w+", text.decode(errors="replace")))
                beside = sorted(file.parent.glob("*.py"))
                files += [other for other in beside if other.stem in words and other not in files]
        except OSError as error:
            raise InputError(f"The simulator {source} cannot be read: {error}") from None
        return digest.hexdigest()

    def _file(self, source: str) -> Path:
        """The module's file, found without an import: `verify` and `status` run no user code."""
        if source.endswith(".py"):
            return self.folder / source
        top, *rest = source.split(".")
        spec = PathFinder.find_spec(top, [str(self.folder)]) or importlib.util.find_spec(top)
        for part in rest:
            spec = spec and PathFinder.find_spec(part, [*(spec.submodule_search_locations or ())])
        if spec is None:
            raise InputError(f"The simulator {source} cannot be found.")
        # A module such as `math` may be built into Python.
        return Path(spec.origin if spec.has_location and spec.origin else sys.executable)


@cache
def _load(function: Function) -> Any:
    source, colon, name = function.name.rpartition(":")
    if not colon:
        raise InputError(f'simulator must look like "model.py:function"; got {function.name!r}.')
    try:
        if source.endswith(".py"):
            path = function.folder / source
            sys.path.insert(0, str(path.parent))
            spec: Any = importlib.util.spec_from_file_location(path.stem, path)
            module = importlib.util.module_from_spec(spec)
            sys.modules.setdefault(path.stem, module)
            spec.loader.exec_module(module)
        else:
            sys.path.insert(0, str(function.folder))
            module = importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The simulator {source} cannot be loaded: {type(error).__name__}: {error}"
        ) from None
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(
            f"{source} has no function {name!r}. {nearest_name(name, public)}"
        ) from None
    if not callable(found):
        raise InputError(f"simulator must name a function; {function.name} is {found!r:.80}.")
    return found
