"""A simulator that is a program."""

import copy
import hashlib
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np

from ..arrays import Array
from ..domain import Domain
from ..errors import AdaptiveLipError, InputError, nearest_name
from .worker import kill_descendants

Location = str | os.PathLike[str]
PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}|(?<!\$)\{([^{}]+)\}")
NUMBER_FORMAT = re.compile(r"(.+):[-+ #\d.]*[defgDEFG]")
ERROR_LINES = 10  # of a failed program's standard error, quoted in the failure


class Command:
    """Runs a program once for each point, in a new folder that keeps its files and logs.

    Args:
        args: the program and its arguments, as a list or as one string that is split at spaces
            outside quotes. No shell is involved, and a backslash is kept.
            `{T}` stands for the input T, `{folder}` for the
            run's folder, and `{{T}}` for the text "{T}". An argument that names a file in `base`
            is passed as its full path.
        output: the file that the program writes in its folder: text, or .npy. By default the
            output is the last line that it prints.
        pattern: a regular expression whose groups, at its last match, are the output.
        read: in place of both, a function from the run's folder to the output.
        templates: text files copied into each run's folder, with their placeholders filled in.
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
        read: Callable[[Path], Any] | None = None,
        templates: Iterable[Location] = (),
        folder: Location = "runs",
        base: Location = ".",
        inputs: Iterable[str] | None = None,
    ) -> None:
        base = Path(base).resolve()
        if read is not None and not (callable(read) and output is None and pattern is None):
            raise InputError("read must be a function, and is given without output and pattern.")
        if output is not None and Path(output).is_absolute():
            raise InputError(f"output must be relative to each run's own folder; got {output}.")
        try:
            words = _split(args) if isinstance(args, str) else list(map(str, args))
            self.pattern = None if pattern is None else re.compile(pattern, re.MULTILINE)
            paths = [templates] if isinstance(templates, str | os.PathLike) else templates
            self.templates = {
                Path(path).name: (base / path).read_bytes().decode() for path in paths
            }
        except (OSError, TypeError, ValueError, re.error) as error:
            raise InputError(
                f"The command's args, pattern or templates are wrong: {error}"
            ) from None
        if self.pattern is not None and not self.pattern.groups:
            raise InputError(rf"pattern needs a group, as in 'drag = (\S+)'; got {pattern!r}.")
        if not words:
            raise InputError("args must start with the program to run; got nothing.")
        program = shutil.which(base / words[0]) or shutil.which(words[0])
        if program is None:
            raise InputError(
                f"The program {words[0]!r} is not an executable file in {base} or on the PATH."
            )
        own = {Path(name) for name in (*self.templates, output or ".")}
        self.args = [os.path.abspath(program)] + [
            str(base / word) if Path(word) not in own and os.path.isfile(base / word) else word
            for word in words[1:]
        ]
        self.output, self.read, self.folder = output, read, base / folder
        self.inputs = None if inputs is None else tuple(inputs)
        self._fixed: set[str] = set()
        if self.inputs is not None:
            self._check(self.inputs)

    def over(self, domain: Domain) -> Self:
        """This command with the domain's names for its inputs, which it must all use."""
        bound = copy.copy(self)
        bound.inputs = domain.names if self.inputs is None else self.inputs
        renamed = set(bound.inputs) & set(domain.names) and bound.inputs != domain.names
        if len(bound.inputs) != len(domain.names) or renamed:
            raise InputError(f"The command's inputs are {self.inputs}, not {domain.names}.")
        bound._fixed = {
            name for name, free in zip(bound.inputs, domain.free, strict=True) if not free
        }
        bound._check(bound.inputs)
        return bound

    def __call__(self, x: Any) -> Any:
        point = np.asarray(x, dtype=np.float64)
        names = self.inputs or tuple(f"x{j}" for j in range(point.size))
        if point.shape != (len(names),):
            raise InputError(f"A Command takes one value for each of {names}; got {x!r:.80}.")
        folder = self.folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:8]}"
        inputs = dict(zip(names, point.tolist(), strict=True))
        values = {"folder": str(folder)}
        values |= {name: _spelt(value, name in self._fixed) for name, value in inputs.items()}
        args = [_filled(word, values) for word in self.args]
        folder.mkdir(parents=True)
        for name, text in self.templates.items():
            (folder / name).write_bytes(_filled(text, values).encode())
        (folder / "run.json").write_text(json.dumps({"inputs": inputs, "args": args}, indent=1))
        if status := _run(args, folder):
            last = (folder / "stderr.log").read_text("utf-8", "replace").splitlines()[-ERROR_LINES:]
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise AdaptiveLipError("\n".join([f"The program {ending}; see {folder}.", *last]))
        if self.read is not None:
            return self.read(folder)
        path = folder / (self.output or "stdout.log")
        try:
            return self._parse(path)
        except (OSError, ValueError) as error:
            raise AdaptiveLipError(f"No output could be read from {path}: {error}") from None

    def fingerprint(self) -> str:
        """A hash of what decides the output. A file counts by its contents, wherever it lies."""
        words = [list(map(_contents, word.split("=", 1))) for word in self.args]
        try:
            reader = self.read and inspect.getsource(self.read)
        except (OSError, TypeError):  # typed at a prompt, or not a plain function
            reader = getattr(self.read, "__qualname__", type(self.read).__qualname__)
        pattern, output = self.pattern and self.pattern.pattern, str(self.output)
        facts = [words, self.templates, output, pattern, reader, self.inputs]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Command({shlex.join(self.args)!r})"

    def _check(self, inputs: tuple[str, ...]) -> None:
        texts = [*self.args, *self.templates.values()]
        values = dict.fromkeys(("folder", *inputs), "")
        used = set()
        for text in texts:
            _filled(text, values)
            used |= {name for _, name in PLACEHOLDER.findall(text)}
        if unused := [name for name in inputs if name not in used | self._fixed]:
            raise InputError(
                f"The command never uses the input {unused[0]!r}. Write {{{unused[0]}}} in its "
                "arguments or in a template."
            )

    def _parse(self, path: Path) -> float | Array:
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False)
        text = path.read_text("utf-8-sig", "replace")
        if self.pattern is not None:
            found = list(self.pattern.finditer(text))
            if not found:
                raise ValueError(f"nothing matches {self.pattern.pattern!r}.")
            lines = [" ".join(found[-1].groups(""))]
        else:
            lines = [line for line in text.splitlines() if line.strip()]
            lines = lines[-1:] if self.output is None else lines
        rows = [[_number(word) for word in re.findall(r"[^\s,;\[\]]+", line)] for line in lines]
        y = np.array(rows).squeeze()
        if not y.size:
            raise ValueError("it holds no numbers.")
        return y if y.ndim else float(y)


def _split(line: str) -> list[str]:
    """Splits a command line as a shell does, but keeps backslashes, for Windows paths."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def _contents(word: str) -> str:
    """The hash of the file if the word is a file's absolute path, or else the word itself."""
    if not (os.path.isabs(word) and os.path.isfile(word) and os.access(word, os.R_OK)):
        return word
    with open(word, "rb") as file:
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


def _filled(text: str, values: dict[str, str]) -> str:
    """Replaces placeholders. Braces around anything that is not a name are the program's own."""

    def fill(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped is not None:
            return f"{{{escaped}}}" if escaped in values or escaped.isidentifier() else match[0]
        if name in values:
            return values[name]
        if (formatted := NUMBER_FORMAT.fullmatch(name)) and formatted[1] in values:
            raise InputError(
                f"Write {{{formatted[1]}}} for {match[0]}: a rounded input is not the point that "
                "the bound rests on."
            )
        if name.isidentifier():
            raise InputError(
                f"The command has {match[0]}, which is not an input. {nearest_name(name, values)} "
                f"For the braces themselves write {{{match[0]}}}."
            )
        return match[0]

    return PLACEHOLDER.sub(fill, text)


def _spelt(value: float, fixed: bool) -> str:
    """A value in digits that read back exactly."""
    if fixed and value.is_integer():  # such as a mesh size
        return str(int(value))
    # Option parsers take -1e-05 for a flag, and -0.00001 for a number.
    return np.format_float_positional(value, trim="0") if value < 0 else repr(value)


def _number(word: str) -> float:
    try:
        return float(word.lower().replace("d", "e"))  # Fortran prints 1.5D+03
    except ValueError:
        raise ValueError(
            f"{word!r:.60} is not a number. `pattern` picks one out of text."
        ) from None
