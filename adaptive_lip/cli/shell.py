"""What every command shares: its common options, its two forms of output, and its exit status."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from ..arrays import Plain, printable
from ..errors import AdaptiveLipError

app = typer.Typer(
    name="adaptive-lip",
    help="Surrogates of slow simulators, with a proven worst-case error.",
    epilog="Exit status: 0 done, 1 a target was given and not met, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Study = Annotated[Path, typer.Argument(help="A study's TOML file.")]
Campaign = Annotated[Path, typer.Argument(help="A study's TOML file, or a store.")]
StoreFile = Annotated[Path | None, typer.Option(help="In place of the study's own store.")]
Model = Annotated[
    Path | None, typer.Option(help="Your own fitted model, as an .onnx file, to be the surrogate.")
]
Seed = Annotated[int | None, typer.Option(help="In place of the fixed seed.")]
Out = Annotated[
    Path | None, typer.Option("--out", "-o", help="A .csv, .tsv, .parquet, .xlsx or .npz to write.")
]
Decimal = Annotated[str | None, typer.Option(help="The table's decimal mark, if it is ambiguous.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of an .xlsx file.")]
Columns = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Names for all of the table's columns.")
]
OutputsFrom = Annotated[
    Path | None, typer.Option(help="A second table, with the outputs in the same order of rows.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True)
class Reply:
    """What a command found, for people and for programs. `aside` goes to standard error.

    A table is given as bytes, so that it is UTF-8 whatever the terminal's encoding.
    """

    text: str | bytes
    data: Plain
    met: bool = True
    aside: str = ""

    def noting(self, *notes: str) -> "Reply":
        """This reply with notes added, both to its JSON and to standard error."""
        note = " ".join(filter(None, notes))
        data = self.data | {"notes": [*self.data.get("notes", ()), note]}
        return replace(self, data=data, aside=f"{self.aside}\n{note}".strip()) if note else self


def command(function: Callable[..., Reply]) -> Callable[..., Reply]:
    """Registers a command. It gains --json, and bad input gives a message, not a traceback."""

    @wraps(function)
    def invoke(*, as_json: bool, **arguments: Any) -> None:
        try:
            with _stdout_diverted():
                reply = function(**arguments)
                data = _json(reply.data) if as_json else None
        except (AdaptiveLipError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            if as_json:
                typer.echo(json.dumps({"error": str(error), "type": type(error).__name__}))
            raise typer.Exit(2) from None
        if as_json:
            typer.echo(data)
        else:
            for text, err in ((reply.text, False), (reply.aside, True)):
                if isinstance(text, bytes):
                    typer.echo(text, nl=False)
                elif text:
                    typer.echo(printable(text.rstrip("\n")), err=err)
        raise typer.Exit(0 if reply.met else 1)

    flag = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=Json)
    parameters = [*signature(function).parameters.values(), flag]
    vars(invoke)["__signature__"] = signature(function).replace(parameters=parameters)
    app.command()(invoke)
    return function


def _json(data: Plain) -> str:
    """An entry that is slow to work out is a function. NaN and infinity become null."""
    loose = json.dumps(data, default=lambda x: x() if callable(x) else x.tolist())
    return json.dumps(json.loads(loose, parse_constant=lambda _: None))


@contextmanager
def _stdout_diverted() -> Iterator[None]:
    """Sends what a simulator prints, from Python or not, to standard error."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
