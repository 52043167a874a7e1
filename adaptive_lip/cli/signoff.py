"""The commands that sign a campaign off and deploy it: report, verify and export."""

from pathlib import Path
from typing import Annotated

from typer import Option

import adaptive_lip as al

from ..files import destination
from .shell import Campaign, Reply, command, result_data
from .stores import as_it_stands, store_of
from .writing import Destination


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
        result = al.load(store)
        result.report(draft, title=title)
    data = result_data(result) | {"path": str(to)}
    return Reply(f"{result.certificate}\nWrote {to}", data).noting(note)


@command
def verify(campaign: Campaign) -> Reply:
    """Prove the stored bound again, with no simulator.

    The exit status is 1 if it does not follow from the stored runs, assumptions and weights.
    """
    with as_it_stands(campaign) as (store, note):
        found = al.verify(store)
    data = {"verified": found.verified, **vars(found)}
    return Reply(repr(found), data, found.verified).noting(note)


@command
def export(
    campaign: Campaign,
    to: Annotated[Path, Option("--to", "--out", "-o", help="The file to write.")] = Path(
        "model.onnx"
    ),
    guard: Annotated[bool, Option(help="Whether to include the guard.")] = True,
) -> Reply:
    """Write the surrogate as ONNX, with its domain and its bound.

    The exit status is 1 if the bound of what was written misses the target.
    """
    from ..certificates.certificate import rounded_up
    from ..export import deployment

    model = Destination(destination(to, ".onnx"), "export", [campaign, store_of(campaign)])
    with as_it_stands(campaign) as (store, note), model.writing() as draft:
        module = deployment.export(al.load(store), draft, guard)
    fields = ("bound", "bounds", "kind", "guarded", "target", "met", "notes")
    data = {name: getattr(module, name) for name in fields}
    lines = [
        f"Wrote {to}: {'guarded' if module.guarded else 'bare'}, with {module.kind} error ≤ "
        f"{rounded_up(module.bound)}; the target is {'met' if module.met else 'not met'}.",
        f"  assuming  {module.premise}",
        f"  inputs    {', '.join(module.domain.names)}",
        *(f"  note      {remark}" for remark in module.notes),
    ]
    data |= {"inputs": module.domain.names, "outputs": module.names, "path": str(to)}
    return Reply("\n".join(lines), data, module.met).noting(note)
