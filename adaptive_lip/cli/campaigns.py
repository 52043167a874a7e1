"""The commands that work on a campaign: run, ask, tell, forget, status and forecast."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import adaptive_lip as al

from ..arrays import Plain, brief, counted
from ..campaign.ledger import Ledger
from ..campaign.waiting import keys_of
from ..errors import InputError
from ..outputs import UNNAMED, base_names, given_values
from ..summary import result_data, stored_summary, summary_of
from .columns import input_columns
from .shell import (
    Campaign,
    Columns,
    Decimal,
    Model,
    Out,
    OutputsFrom,
    Reply,
    Seed,
    Sheet,
    StoreFile,
    Study,
    command,
)
from .stores import (
    as_it_stands,
    check_simulator,
    is_study,
    outputs_of,
    result_in,
    scratch_copy,
    store_of,
    stored_loop,
)
from .study_file import StudyFile
from .tables import read_table
from .targets import Target
from .writing import all_told, deliver, table_destination

Retry = Annotated[bool, Option("--retry", help="Try the points that failed again.")]


@command
def run(
    study: Study,
    target: Target = None,
    max_calls: Annotated[int | None, Option(help="The most calls, stored ones included.")] = None,
    workers: Annotated[int | None, Option(help="Local processes; -1 for every CPU.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds after which a run is killed.")] = None,
    retry: Retry = False,
    model: Model = None,
    store: StoreFile = None,
    seed: Seed = None,
) -> Reply:
    """Run a study to its target, or go on with it."""
    changes = {"target": target, "max_calls": max_calls, "workers": workers, "timeout": timeout}
    file = _read(
        study,
        store,
        scheduler=scheduler,
        seed=seed,
        model=model and str(model.resolve()),
        **changes,
    )
    options = file.evaluation()
    logging.getLogger(al.__name__).setLevel(logging.ERROR)  # the summary reports the failures
    with ExitStack() as stack:
        if file.scheduler:
            options["workers"] = stack.enter_context(_dask_client(file.scheduler))
        loop = stored_loop(file, **options)
        if retry:
            loop.retry()
        result = loop.run()
    data: Plain = result_data(result) | {"store": str(file.store_path)}
    shape, aside = result.y.shape[1:], ""
    if len(result.y) and not result.names:
        aside = (
            f"outputs has {len(file.outputs)} names, but the simulator's output has shape {shape}, "
            "so they are not used. Give one name, or one for each output."
        )
    return Reply(
        f"{_for_a_study(repr(result))}\nThe runs are in {file.store_path}", data, data["met"], aside
    )


@command
def ask(
    study: Study,
    n: Annotated[int, Option("--count", "--n", "-n", help="The most points to hand out.")] = 1,
    out: Out = None,
    again: Annotated[bool, Option("--again", help="Hand out the pending points again.")] = False,
    retry: Retry = False,
    store: StoreFile = None,
    seed: Seed = None,
) -> Reply:
    """Hand out the next points to run.

    They stay pending until `tell` has their results. When no more are needed there are no rows.
    """
    file = _read(study, store, seed=seed)
    destination = table_destination(
        out,
        "ask",
        [study, file.store_path],
        expendable=lambda path: all_told(path, file.store_path, outputs_of(file)),
        advice="If it holds results, `tell` it first. If it holds anything else, move it",
    )
    loop = stored_loop(file)
    if again:
        loop.release()
    if retry:
        loop.retry()
    X, inputs = loop.ask(n), loop.study.inputs
    try:
        text = deliver(input_columns(inputs, inputs.rows(X)), destination)
    except BaseException:
        loop.release(X)
        raise
    pending = len(loop.pending)
    data: Plain = {"inputs": inputs.names, "X": X, "count": len(X), "pending": pending}
    if len(X):
        names = ", ".join(outputs_of(file))
        aside = f"Run these points, add a column for each output ({names}), and `tell`."
        if earlier := pending - len(X):
            aside += (
                f"\nStill pending from before: {counted(earlier, 'point')}. `ask --again` hands "
                "those out once more."
            )
    elif pending:
        aside = (
            f"Nothing to run until `tell` has the {counted(pending, 'pending point')}; see --again."
        )
    else:
        check_simulator(file, Ledger.read(file.store_path))
        data |= result_data(result := loop.result())
        aside = f"Nothing to run. {_for_a_study(repr(result))}"
    return Reply(text, data, aside=aside)


@command
def tell(
    study: Study,
    results: Annotated[list[Path], Argument(help="Tables with the inputs and the outputs.")],
    decimal: Decimal = None,
    sheet: Sheet = None,
    columns: Columns = None,
    outputs_from: OutputsFrom = None,
    empty_failed: Annotated[
        bool, Option("--empty-failed", help="Take a row with no output for a failed run.")
    ] = False,
    store: StoreFile = None,
    seed: Seed = None,
) -> Reply:
    """Record results, asked for or not.

    A row whose output is empty is not finished, and one whose output is nan has failed. Telling
    the same rows again changes nothing.
    """
    file = _read(study, store, seed=seed)
    inputs, outputs = [name for name in file.domain if name not in file.mesh], outputs_of(file)
    if outputs_from is not None and len(results) > 1:
        raise InputError(f"--outputs-from goes with one table of inputs; got {len(results)}.")
    loop = stored_loop(file)
    read = partial(read_table, domain=loop.domain, decimal=decimal, sheet=sheet, columns=columns)
    tables = [read(path, inputs + outputs, outputs_from=outputs_from) for path in results]
    batches = [
        table.pool(inputs, outputs)
        if empty_failed
        else table.runs(inputs, outputs, unfinished=True)
        for table in tables
    ]
    earlier, refuted = Ledger.read(file.store_path), None
    for X, y in batches:
        try:
            loop.tell(X, file.fields(y))
        except al.AssumptionError as error:  # this file's runs are stored; go on to store the rest
            refuted = error
    if refuted is not None:
        raise al.AssumptionError(f"{refuted} All the rows are stored.") from None
    ledger = Ledger.read(file.store_path)
    if not (ledger.outstanding or ledger.queued):
        loop.result()
    rows, finished = sum(len(table.lines) for table in tables), sum(len(X) for X, _ in batches)
    told = ledger.calls - earlier.calls
    counts = {"told": told, "repeated": max(finished - told, 0), "unfinished": rows - finished}
    text = f"Told {counted(told, 'new run')}"
    text += "; {repeated:,} known already, and {unfinished:,} with no output."
    data = _counts(ledger)
    if counts["unfinished"]:
        text += (
            "\nThose count as not yet run. If they failed, write nan, or tell the file again with "
            "--empty-failed."
        )
        if any(path.suffix.lower() == ".xlsx" for path in results):
            text += " A formula has no value until a spreadsheet program has saved the workbook."
    reply = Reply(f"{text.format(**counts)}\n{_in_words(data)}", counts | data)
    notes = [note for table in tables for note in table.notes]
    return reply.noting(*notes, _corrections(ledger, len(earlier.X), loop.study))


@command
def forget(
    campaign: Campaign,
    rows: Annotated[list[int], Argument(min=0, help="Their numbers, as errors give them.")],
) -> Reply:
    """Withdraw mistaken runs.

    They stay in the store, marked, and out of every fit and bound. The runs after them move up.
    """
    path = store_of(campaign)
    ledger = Ledger(Ledger.read(path).domain, path)
    gone = dict(zip(sorted(set(rows)), ledger.forget(rows), strict=True))
    names = ", ".join(base_names(ledger.outputs.names or UNNAMED))
    lines = [
        f"Withdrew run {row}: {ledger.domain.describe(run.x)}; {names}={brief(run.y)}"
        for row, run in gone.items()
    ]
    data = _counts(ledger)
    runs = [{"row": row, "x": ledger.domain.shown(run.x), "y": run.y} for row, run in gone.items()]
    return Reply("\n".join([*lines, _in_words(data)]), data | {"forgotten": runs})


@command
def status(
    campaign: Campaign,
    counts: Annotated[
        bool, Option("--counts", help="Leave out the bound, which may be slow.")
    ] = False,
    check: Annotated[bool, Option("--check", help="Exit with 1 unless the target is met.")] = False,
) -> Reply:
    """Show how a campaign stands. This works while it runs."""
    if counts and check:
        raise InputError("--check needs the bound, which --counts leaves out.")
    path = store_of(campaign)
    if is_study(campaign) and not path.exists():
        ledger = Ledger(StudyFile.read(campaign).taken())
    else:
        ledger = Ledger.read(path)
    data: Plain = _counts(ledger) | {"store": str(path)}
    lines = [_in_words(data)]
    if ledger.failures:
        x, error = ledger.failures[-1]
        data["last_failure"] = {"x": ledger.domain.shown(x), "error": error}
        lines.append(f"The last failure, at {ledger.domain.describe(x)}: {error.splitlines()[-1]}")
    note = ""
    if not counts and ledger.calls:
        try:
            with as_it_stands(campaign) as (store, note):
                summary = stored_summary(ledger) if store == path else None
                summary = summary or summary_of(result_in(store, campaign))
            data = summary["data"] | data
            lines.append(_for_a_study(summary["certificate" if data["running"] else "result"]))
        except (InputError, al.AssumptionError) as error:
            if not (check and is_study(campaign)):
                raise
            data["met"], note = False, f"The target is not met: {error}"
    return Reply("\n".join(lines), data, not check or data.get("met", False)).noting(note)


@command
def forecast(
    study: Study,
    target: Target = None,
    store: StoreFile = None,
    seed: Seed = None,
) -> Reply:
    """Say how many calls the target will take. This makes none."""
    file = _read(study, store, target=target, seed=seed)
    with scratch_copy(file.store_path) as copy:
        loop = file.loop(store=copy)
        if copy and not Ledger.read(copy).queued:
            loop.result()  # the target may be met already
        found = loop.forecast()
    return Reply(repr(found), vars(found) | {"remaining": found.remaining, "driver": found.driver})


def _read(study: Path, store: Path | None, **changes: Any) -> StudyFile:
    return StudyFile.read(study, store=store and str(store.resolve()), **changes)


def _corrections(ledger: Ledger, known: int, study: Any) -> str:
    """A note if new runs repeat the points of the first `known`, and differ by more than noise."""
    old = {key: row for row, key in enumerate(keys_of(ledger.X[:known]))}
    pairs = [(old[key], i) for i, key in enumerate(keys_of(ledger.X[known:]), known) if key in old]
    noise = given_values(study.noise).min()
    rows = [str(a) for a, b in pairs if abs(ledger.y[a] - ledger.y[b]).max() > 2 * noise]
    return bool(rows) * (
        f"Other outputs are already stored at the points of {counted(len(rows), 'new run')}, and "
        f"both are used. If the new ones are corrections, `forget STUDY {' '.join(rows)}`."
    )


def _for_a_study(summary: str) -> str:
    """A result's summary, with any remedy for Python turned into one for a study file."""
    return summary.replace(
        "give this to al.Domain(domain, ...):\n    ",
        'add where = "region.py:where" at the top of the study, and save this as region.py:\n'
        "import numpy as np, adaptive_lip as al\n",
    )


def _counts(ledger: Ledger) -> Plain:
    return {
        "calls": ledger.calls,
        "runs": len(ledger.X),
        "failures": len(ledger.failures),
        "withdrawn": len(ledger.withdrawn),
        "outside": int(np.sum(~ledger.domain.admits(ledger.X))),
        "pending": ledger.outstanding,
        "planned": ledger.queued,
        "running": ledger.store is not None and ledger.store.busy,
    }


def _in_words(counts: Plain) -> str:
    text = counted(counts["runs"], "run")
    text += " ({outside:,} outside the domain)" * bool(counts["outside"])
    text += ", {failures:,} failed, {pending:,} pending, {planned:,} planned."
    text += " {withdrawn:,} withdrawn." * bool(counts["withdrawn"])
    return text.format(**counts) + " It is running now." * counts["running"]


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("scheduler needs Dask: pip install 'adaptive-lip[dask]'.") from None
    try:
        return Client(address)
    except ValueError as error:
        raise InputError(f"scheduler must be an address such as tcp://host:8786: {error}") from None
