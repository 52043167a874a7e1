"""The command that evaluates a campaign's surrogate on a table of points."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from ..arrays import Plain, counted
from ..campaign.ledger import Ledger
from ..errors import InputError
from ..outputs import UNNAMED
from .columns import input_columns
from .shell import Campaign, Columns, Decimal, Out, Reply, Sheet, command
from .stores import as_it_stands, result_in, store_of
from .tables import check_names, read_table
from .writing import deliver, table_destination


@command
def predict(
    campaign: Campaign,
    points: Annotated[Path, Argument(help="A table with a column for each input.")],
    out: Out = None,
    extrapolate: Annotated[
        bool, Option("--extrapolate", help="Allow points outside the domain.")
    ] = False,
    decimal: Decimal = None,
    sheet: Sheet = None,
    columns: Columns = None,
) -> Reply:
    """Evaluate the surrogate, with an interval for the simulator."""
    destination = table_destination(out, "predict", [points, campaign, store_of(campaign)])
    with as_it_stands(campaign) as (store, note):
        result, (_, names, axis) = result_in(store, campaign), Ledger.read(store).outputs
    names, shape = names if result.names else UNNAMED, result.samples.shape
    names = ("output",) if names[0] in result.domain.names else names
    axis = axis if axis and shape == (len(axis["values"]),) else None
    domain, certificate = result.domain, result.certificate
    options: Plain = {"decimal": decimal, "sheet": sheet, "columns": columns}
    table = read_table(points, domain.names, domain=domain, **options)
    X = table.points(domain.names)
    if (outside := ~domain.admits(X)).any() and not extrapolate:
        row = int(outside.argmax())
        raise InputError(
            f"{points}, row {table.lines[row]}: {domain.describe(X[row])} is outside {domain}, "
            "where the bound does not hold. Pass --extrapolate to go on without one."
        )
    y = result.predict(X, extrapolate=True, compiled=False)
    low, high = result.interval(X, extrapolate=True)
    written = list(input_columns(domain, X).items())
    for j, name in enumerate(names):
        for suffix, values in (("", y), ("_low", low), ("_high", high)):
            written.append((name + suffix, values if len(names) == 1 else values[..., j]))
    if axis and len(names) == 1:  # a row for each point and each value of the axis
        written.insert(X.shape[1], (axis["name"], np.broadcast_to(axis["values"], y.shape)))
        written = [(name, c.ravel() if c.ndim > 1 else c.repeat(y.shape[1])) for name, c in written]
    check_names(written)
    data: Plain = {"inputs": domain.names, "outputs": names, "X": domain.shown(X), "y": y}
    data |= {"low": low, "high": high} | ({"axis": axis} if axis else {})
    data |= {"bound": certificate.bound, "kind": certificate.kind, "outside": outside.sum()}
    warning = (
        f"\nNo bound holds at the {counted(outside.sum(), 'point')} outside."
        if outside.any()
        else ""
    )
    if domain.missing:
        note += (
            f" The bound holds only where {' and '.join(domain.missing)} allows, and a store keeps "
            "no code to test these points by. Name the study, and they are tested."
        )
    text = deliver(dict(written), destination)
    return Reply(text, data, aside=f"{certificate}{warning}").noting(note, *table.notes)
