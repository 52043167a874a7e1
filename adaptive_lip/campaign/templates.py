"""The files that are copied into each run's folder, and the placeholders in them."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, nearest_name
from .rounding import FORMAT, formatted

# {{T}} is the text "{T}", and {T} a placeholder. A shell's ${T} is neither.
PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}|(?<!\$)\{([^{}]+)\}")


class Template(NamedTuple):
    """A file or a folder to copy.

    Attributes:
        text: of a text file that may have placeholders. Any other is copied from `source`.
        mode: the source's type and permissions, as `os.stat` gives them.
        strict: whether a word in braces must be an input. In a case folder, whose files were not
            all written for us, it may be the program's own.
    """

    source: Path
    text: str | None
    mode: int
    strict: bool

    def write(self, to: Path, values: Mapping[str, float | str]) -> None:
        if stat.S_ISDIR(self.mode):
            to.mkdir(parents=True, exist_ok=True)
            return
        to.parent.mkdir(parents=True, exist_ok=True)
        if self.text is None:
            shutil.copyfile(self.source, to)
        else:
            to.write_bytes(fill(self.text, values, self.strict).encode(errors="surrogateescape"))
        to.chmod(self.mode | stat.S_IWUSR)


def gather(
    paths: Iterable[str], base: Path, args: Collection[str], runs: Path
) -> dict[str, Template]:
    """The templates by their path in a run's folder, which is their path from `base`.

    One goes to the top of the run's folder if it lies outside `base`, or if the arguments call it
    by its bare name. So do the contents of a folder that is given as "case/.".
    """
    templates: dict[str, Template] = {}
    for path in paths:
        source = Path(os.path.abspath(base / path))
        if runs.resolve().is_relative_to(source.resolve()):
            raise InputError(f"The template {path} holds the runs' own folder, {runs}.")
        top = source.relative_to(base) if source.is_relative_to(base) else Path(source.name)
        if path.endswith(("/.", "\\.")):
            top = Path()
        elif source.name in args and top.as_posix() not in args and source.is_file():
            top = Path(source.name)
        for file in _tree(source):
            name = (top / file.relative_to(source)).as_posix()
            if name in templates and templates[name].source != file and not file.is_dir():
                raise InputError(f"{templates[name].source} and {file} would both become {name}.")
            templates[name] = _template(file, strict=file == source)
    return templates


def placeholders(text: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """The name and the format, which may be "", of each placeholder for one of `names`."""
    for _, inside in PLACEHOLDER.findall(text):
        if (parts := _parts(inside, names))[0] in names:
            yield parts


def fill(text: str, values: Mapping[str, float | str], strict: bool = True) -> str:
    """Replaces placeholders. Braces around anything that is not a name are the program's own."""

    def replace(match: re.Match[str]) -> str:
        escaped, inside = match.groups()
        name, form = _parts(escaped or inside, values)
        unknown = strict and (escaped or inside).isidentifier()
        if escaped:
            return f"{{{escaped}}}" if name in values or unknown else match[0]
        if name in values:
            return _spelt(name, values[name], form)
        if unknown:
            raise InputError(
                f"The command has {match[0]}, which is not an input. {nearest_name(name, values)} "
                f"For the braces themselves write {{{match[0]}}}."
            )
        return match[0]

    return PLACEHOLDER.sub(replace, text)


def _parts(inside: str, names: Collection[str]) -> tuple[str, str]:
    name, _, form = inside.rpartition(":")
    return (name, form) if inside not in names and FORMAT.fullmatch(form) else (inside, "")


def _spelt(name: str, value: float | str, form: str) -> str:
    """A value in digits that read back exactly, unless there is a format."""
    if isinstance(value, str):
        return value
    if form:
        return formatted(name, value, form)
    if isinstance(value, int) or value >= 0:
        return repr(value)
    # Option parsers take -1e-05 for a flag, and -0.00001 for a number.
    return np.format_float_positional(value, trim="0")


def _tree(path: Path) -> Iterator[Path]:
    yield path
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        yield from _tree(child)


def _template(path: Path, strict: bool) -> Template:
    data = path.read_bytes() if path.is_file() else b""
    is_text = data and b"\0" not in data and (strict or b"{" in data)
    # Bytes that are not UTF-8 are written back as they were, so any code page will do.
    text = data.decode(errors="surrogateescape") if is_text else None
    return Template(path, text, path.stat().st_mode, strict)
