"""The user's Python functions that a study file names."""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ..arrays import numbers
from ..errors import InputError, nearest_name
from ..names import entries
from ..outputs import Outputs

WHERE = "where function"  # the role of one that limits the region. It may be a list of limits too.


@dataclass(frozen=True)
class Function:
    """A function by name, "model.py:name" or "package.module:name", loaded once in each process.

    Attributes:
        picks: the outputs to take, in this order, if the function names its values.
        role: what the study calls it, for errors.
    """

    name: str
    folder: Path
    picks: tuple[str, ...] = ()
    role: str = "simulator"

    def __call__(self, x: Any) -> Any:
        output = load(self)(x)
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
            raise InputError(f"The {self.role} {source} cannot be read: {error}") from None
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
            raise InputError(f"The {self.role} {source} cannot be found.")
        # A module such as `math` may be built into Python.
        return Path(spec.origin if spec.has_location and spec.origin else sys.executable)


@cache
def load(function: Function) -> Any:
    (source, colon, name), role = function.name.rpartition(":"), function.role
    if not colon:
        raise InputError(f'{role} must look like "model.py:function"; got {function.name!r}.')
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
            f"The {role} {source} cannot be loaded: {type(error).__name__}: {error}"
        ) from None
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(
            f"{source} has no function {name!r}. {nearest_name(name, public)}"
        ) from None
    if not (callable(found) or (role == WHERE and isinstance(found, list))):
        raise InputError(f"{role} must name a function; {function.name} is {found!r:.80}.")
    return found
