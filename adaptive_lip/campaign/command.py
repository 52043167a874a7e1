"""A simulator that is a program."""

import copy
import hashlib
import inspect
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np

from ..arrays import Array, Shape
from ..domain import Domain
from ..errors import InputError, ProgramError
from .readout import Readout
from .rounding import Rounding, written
from .templates import PLACEHOLDER, fill, gather, placeholders
from .worker import kill_descendants

Location = str | os.PathLike[str]
ERROR_LINES = 10  # of a failed program's standard error, quoted in the failure


class Command:
    """Runs a program once for each point, in a new folder that keeps its files and logs.

    Args:
        args: the program and its arguments, as a list or as one string that is split at spaces
            outside quotes. No shell is involved, and a backslash is kept.
            `{T}` stands for the input T, `{T:8.2e}` for T in that format, `{folder}` for the run's
            folder, and `{{T}}` for the text "{T}". An argument that names a file in `base` is
            passed as its full path.
        output: the file that the program writes in its folder: text, or .npy. By default the
            output is the last line that it prints.
        pattern: a regular expression whose groups, at its last match, are the output.
        column: in place of `pattern`, the column that is the output, if the program writes a table:
            its name, or its number counted from 1.
        axis: another column, such as the frequency, which must be the same in every run.
        columns: the names of all the table's columns, if it has no header.
        decimal: "." or ",", if a comma in the output could be either a mark or a separator.
        read: in place of all those, a function from the run's folder to the output.
        templates: files and folders that are copied into each run's folder, under the same
            relative paths, with their placeholders filled in.
        folder: where the runs' folders go.
        base: what relative paths start from; by default the working directory.
        inputs: the inputs' names in order, for use outside a `Loop`, which supplies its own.
    """

    def __init__(
        self,
        args: str | Sequence[Location],
        *,
        output: Location | None = None,
        pattern: str | None = None,
        column: str | int | None = None,
        axis: str | int | None = None,
        columns: Sequence[str] | None = None,
        decimal: str | None = None,
        read: Callable[[Path], Any] | None = None,
        templates: Iterable[Location] = (),
        folder: Location = "runs",
        base: Location = ".",
        inputs: Iterable[str] | None = None,
    ) -> None:
        base = Path(base).resolve()
        if read is not None and not (callable(read) and output is pattern is column is None):
            raise InputError("read must be a function, given without output, pattern and column.")
        if output is not None and Path(output).is_absolute():
            raise InputError(f"output must be relative to each run's own folder; got {output}.")
        try:
            words = _split(args) if isinstance(args, str) else list(map(str, args))
            compiled = None if pattern is None else re.compile(pattern, re.MULTILINE)
            paths = [templates] if isinstance(templates, str | os.PathLike) else templates
            self.templates = gather(map(str, paths), base, words, base / folder)
        except (OSError, TypeError, ValueError, re.error) as error:
            raise InputError(
                f"The command's args, pattern or templates are wrong: {error}"
            ) from None
        self._readout = Readout(compiled, column, axis, columns and tuple(columns), decimal)
        # An old result in a case folder must not pass for that of a run which wrote none.
        stale = Path(output or "").as_posix()
        if (old := self.templates.get(stale)) and not (
            old.strict or PLACEHOLDER.search(old.text or "")
        ):
            del self.templates[stale]
        if not words:
            raise InputError("args must start with the program to run; got nothing.")
        # A script among the templates runs as its filled-in copy.
        copied = self.templates.get(Path(words[0]).as_posix())
        program = shutil.which(copied.source if copied else base / words[0])
        in_run = copied is not None and program is not None
        program = program or shutil.which(words[0])
        if program is None:
            raise InputError(
                f"The program {words[0]!r} is not an executable file in {base} or on the PATH."
            )
        own = {Path(name) for name in (*self.templates, output or ".")}
        self.args = ["{folder}/" + words[0] if in_run else os.path.abspath(program)] + [
            str(base / word) if Path(word) not in own and os.path.isfile(base / word) else word
            for word in words[1:]
        ]
        self.output, self.read, self.folder = output, read, base / folder
        self.inputs = None if inputs is None else tuple(inputs)
        self._fixed: set[str] = set()
        self._field: Shape = ()
        self._domain: Domain | None = None
        self.input_rounding: Rounding | None = None  # what a loop's points must go through
        if self.inputs is not None:
            self._check(self.inputs)

    def over(self, domain: Domain, field: Shape = ()) -> Self:
        """This command with the domain's names for its inputs, which it must all use.

        Args:
            field: the shape of a mesh, which a flat output of that size is given, in C order.
        """
        bound = copy.copy(self)
        bound._field = field
        bound.inputs = domain.names if self.inputs is None else self.inputs
        renamed = set(bound.inputs) & set(domain.names) and bound.inputs != domain.names
        if len(bound.inputs) != len(domain.names) or renamed:
            raise InputError(f"The command's inputs are {self.inputs}, not {domain.names}.")
        bound._fixed = {
            name for name, free in zip(bound.inputs, domain.free, strict=True) if not free
        }
        bound._check(bound.inputs)
        bound._domain, forms = Domain(domain.axes), bound._formats(bound.inputs)
        bound.input_rounding = Rounding(domain, forms) if forms else None
        return bound

    def __call__(self, x: Any) -> Any:
        inputs = self._values(x)
        names, point = tuple(inputs), list(inputs.values())
        for j, forms in self._formats(names).items():
            if any(_written(point[j], [form]) != point[j] for form in forms):
                raise InputError(
                    f"{names[j]} = {point[j]} would be rounded by its formats, {forms}, so the run "
                    "would not be at this point. Pass `rounded(x)`, or give `Loop` the Command "
                    "itself, and it chooses points that can be written."
                )
        # A run whose output could not be read leaves a record. If the way of reading has been
        # mended since, and nothing else has changed, that run need not be paid for again.
        unread = self.folder / f".unread-{_digest(inputs)[:16]}"
        with suppress(Exception):  # with no such run, or no output in it, the program is run
            made_by, name = unread.read_text().split()
            if made_by == _digest(self._program()):
                output = self._read(self.folder / name)
                unread.unlink()
                return output
        folder = self._launch(inputs)
        with suppress(OSError):  # this run replaces any such
            unread.unlink()
        try:
            return self._read(folder)
        except Exception:
            unread.write_text(f"{_digest(self._program())} {folder.name}")
            raise

    def _launch(self, inputs: dict[str, Any]) -> Path:
        """Runs the program to its end, and returns its folder."""
        folder = self.folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:8]}"
        values: dict[str, Any] = {"folder": str(folder), **inputs}
        args = [fill(word, values) for word in self.args]
        folder.mkdir(parents=True)
        for name, template in self.templates.items():
            template.write(folder / name, values)
        (folder / "run.json").write_text(json.dumps({"inputs": inputs, "args": args}, indent=1))
        if status := _run(args, folder):
            last = (folder / "stderr.log").read_text("utf-8", "replace").splitlines()[-ERROR_LINES:]
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise ProgramError("\n".join([f"The program {ending}; see {folder}.", *last]))
        return folder

    def _read(self, folder: Path) -> Any:
        if self.read is not None:
            return self.read(folder)
        path = folder / (self.output or "stdout.log")
        try:
            output = self._readout(path, last_line=self.output is None)
        except (OSError, ValueError) as error:
            raise ProgramError(f"No output could be read from {path}: {error}") from None
        flat = len(self._field) > 1 and np.shape(output) == (prod(self._field),)
        return np.asarray(output).reshape(self._field) if flat else output

    def rounded(self, x: Any) -> Array:
        """A point as the formats write it."""
        inputs = self._values(x)
        point = list(inputs.values())
        for j, forms in self._formats(tuple(inputs)).items():
            point[j] = _written(point[j], forms)
        return np.array(point, object if any(isinstance(v, str) for v in point) else np.float64)

    def fingerprint(self) -> str:
        """A hash of what decides the output. A file counts by its contents, wherever it lies."""
        try:
            reader = self.read and inspect.getsource(self.read)
        except (OSError, TypeError):  # typed at a prompt, or not a plain function
            reader = getattr(self.read, "__qualname__", type(self.read).__qualname__)
        readout = vars(self._readout) | {"pattern": getattr(self._readout.pattern, "pattern", None)}
        return _digest([*self._program(), str(self.output), readout, reader, self.inputs])

    def _program(self) -> list[Any]:
        """What decides the files that a run leaves, as plain data."""
        words = [list(map(_contents, word.split("=", 1))) for word in self.args]
        files = {
            name: [file.text or _contents(str(file.source)), file.mode & stat.S_IXUSR]
            for name, file in self.templates.items()
            if stat.S_ISREG(file.mode)
        }
        return [words, sorted(self.templates), files]

    def __repr__(self) -> str:
        return f"Command({shlex.join(self.args)!r})"

    def _values(self, x: Any) -> dict[str, Any]:
        """A point by name. Choices are as they were listed, and whole numbers are ints."""
        point = np.asarray(x, dtype=object)
        names = self.inputs or tuple(f"x{j}" for j in range(point.size))
        if point.shape != (len(names),):
            raise InputError(f"A Command takes one value for each of {names}; got {x!r:.80}.")
        if (domain := self._domain) is None:
            values = [value if isinstance(value, str) else float(value) for value in point]
        else:
            values = domain.rows(point)[0].tolist()
            for j, value in enumerate(values):
                if j in domain.choices:
                    values[j] = domain.choices[j].value(value)
                elif (domain.whole[j] or not domain.free[j]) and value.is_integer():
                    values[j] = int(value)  # such as a mesh size, which takes no decimal point
        return dict(zip(names, values, strict=True))

    def _check(self, inputs: tuple[str, ...]) -> None:
        values = dict.fromkeys(("folder", *inputs), "")
        for text, strict in self._texts():
            fill(text, values, strict)
        used = {name for text, _ in self._texts() for name, _ in placeholders(text, inputs)}
        if unused := [name for name in inputs if name not in used | self._fixed]:
            raise InputError(
                f"The command never uses the input {unused[0]!r}. Write {{{unused[0]}}} in its "
                "arguments or in a template."
            )

    def _texts(self) -> list[tuple[str, bool]]:
        """All that may hold placeholders, and whether each word in braces there must be one."""
        files = [(file.text, file.strict) for file in self.templates.values() if file.text]
        return [(word, True) for word in self.args] + files

    def _formats(self, inputs: tuple[str, ...]) -> dict[int, list[str]]:
        """The formats of the inputs that have any, by position."""
        forms: dict[int, list[str]] = {}
        found = {pair for text, _ in self._texts() for pair in placeholders(text, inputs)}
        for name, form in sorted(found):
            if form:
                forms.setdefault(inputs.index(name), []).append(form)
        return forms


def _written(value: Any, forms: list[str]) -> float:
    if isinstance(value, str):
        raise InputError(f"{value!r} is text, so it cannot be written in the format {forms[0]}.")
    return written(value, forms)


def _split(line: str) -> list[str]:
    """Splits a command line as a shell does, but keeps backslashes, for Windows paths."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def _contents(word: str) -> str:
    """The hash of the file if the word is a file's absolute path, or else the word itself."""
    if not (os.path.isabs(word) and os.path.isfile(word) and os.access(word, os.R_OK)):
        return word
    return checksum(word)


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def checksum(path: Location) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _run(args: list[str], folder: Path) -> int:
    with (folder / "stdout.log").open("wb") as out, (folder / "stderr.log").open("wb") as err:
        program = subprocess.Popen(
            args, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err
        )
        try:
            return program.wait()
        except BaseException:
            kill_descendants(program.pid)
            program.kill()
            program.wait()
            raise
