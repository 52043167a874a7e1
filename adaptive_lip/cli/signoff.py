"""The commands that sign a campaign off and deploy it: report, verify and export."""

from contextlib import ExitStack
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from typer import Option

import adaptive_lip as al

from ..arrays import Plain
from ..campaign.ledger import Ledger
from ..files import destination
from ..outputs import UNNAMED
from ..summary import result_data
from .columns import input_columns
from .shell import Campaign, Reply, command
from .stores import as_it_stands, region_of, result_in, store_of
from .tables import FORMATS, check_names
from .writing import Destination, deliver, table_destination


@command
def report(
    campaign: Campaign,
    to: Annotated[Path, Option("--to", "--out", "-o", help="The page to write.")] = Path(
        "report.html"
    ),
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
) -> Reply:
    """Write the sign-off page, as one HTML file."""
    page = Destination(destination(to, ".html", ".htm"), "report", [campaign, store_of(campaign)])
    title = f"Surrogate sign-off: {campaign.stem}" if title is None else title
    with as_it_stands(campaign) as (store, note), page.writing() as draft:
        result = result_in(store, campaign)
        result.report(draft, title=title)
    data = result_data(result) | {"path": str(to)}
    statement = result.study.goal.statement(result.answer, result.certificate)
    return Reply(f"{statement}\nWrote {to}", data).noting(note)


@command
def verify(campaign: Campaign) -> Reply:
    """Prove the stored bound again, with no simulator.

    The exit status is 1 if it does not follow from the stored runs, assumptions and weights.
    """
    with as_it_stands(campaign) as (store, note):
        found = al.verify(store, where=region_of(campaign))
    data = {"verified": found.verified, **vars(found)}
    return Reply(repr(found), data, found.verified).noting(note)


@command
def export(
    campaign: Campaign,
    to: Annotated[
        Path,
        Option(
            "--to",
            "--out",
            "-o",
            help="An .onnx file; a .c file with its .h; or a table, such as a .csv, for the runs.",
        ),
    ] = Path("model.onnx"),
    guard: Annotated[bool, Option(help="Whether to include the guard.")] = True,
    compact: Annotated[
        bool, Option(help="For C, whether a smaller model may be used if it meets the target.")
    ] = True,
) -> Reply:
    """Write the surrogate as ONNX or C, or the runs as a table.

    The exit status is 1 if the bound of what was written misses the target.
    """
    if to.suffix.lower() in FORMATS:
        return _export_runs(campaign, to)
    from ..certificates.certificate import rounded_up
    from ..export import deployment

    suffix = destination(to, ".onnx", ".c").suffix.lower()
    paths = [to, to.with_suffix(".h")] if suffix == ".c" else [to]
    files = [Destination(path, "export", [campaign, store_of(campaign)]) for path in paths]
    with as_it_stands(campaign) as (store, note), TemporaryDirectory() as scratch:
        # The functions in a C file are named after it, so the drafts keep their names.
        result = result_in(store, campaign)
        module = deployment.export(result, Path(scratch, to.name), guard, compact=compact)
        with ExitStack() as drafts:
            for file in files:
                copyfile(Path(scratch, file.path.name), drafts.enter_context(file.writing()))
    fields = ("bound", "bounds", "kind", "guarded", "target", "met", "notes", "summary")
    data = {name: getattr(module, name) for name in fields}
    lines = [
        f"Wrote {' and '.join(map(str, paths))}: "
        f"{module.kind} error ≤ "
        f"{rounded_up(module.bound)}; the target is {'met' if module.met else 'not met'}.",
        f"  assuming  {module.premise}",
        f"  model     {module.summary}",
        f"  inputs    {', '.join(module.domain.names)}",
        *(f"  note      {remark}" for remark in module.notes),
    ]
    data |= {"inputs": module.domain.names, "outputs": module.names, "path": str(to)}
    data["paths"] = list(map(str, paths))
    return Reply("\n".join(lines), data, module.met).noting(note)


def _export_runs(campaign: Path, to: Path) -> Reply:
    """The successful runs, under the numbers that errors give them and that `forget` takes."""
    ledger = Ledger.read(store := store_of(campaign))
    y, names, _ = ledger.outputs
    if len(names) > 1 and y.shape[-1:] == (len(names),):
        outputs = list(zip(names, np.moveaxis(y, -1, 0), strict=True))
    else:
        outputs = [((names if len(names) == 1 else UNNAMED)[0], y)]
    columns = [*input_columns(ledger.domain, ledger.X).items(), *outputs]
    check_names(columns)
    table: Plain = {"run": np.arange(len(y))} | dict(columns)
    text = deliver(table, table_destination(to, "export", [campaign, store]))
    return Reply(text, {"runs": len(y), "path": str(to)})
