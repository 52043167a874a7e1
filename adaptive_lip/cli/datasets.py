"""The commands that work on a table of runs: certify and replay."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

import adaptive_lip as al

from ..arrays import Array, Mask, Plain
from ..campaign.headers import found
from ..domain import find_column
from ..errors import InputError
from ..outputs import Outputs
from ..summary import as_data, certificate_data, result_data
from .columns import Table, input_columns
from .shell import Columns, Decimal, Model, Out, OutputsFrom, Reply, Seed, Sheet, command
from .study_file import BOUNDING, StudyFile
from .tables import read_table
from .targets import Target
from .writing import deliver, table_destination

if TYPE_CHECKING:
    from ..samples import Samples

Texts = list[str] | None
_KINDS = ("log", "integer")  # of an input that is given by its two ends
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")  # as in JSON, so 007 is text
_LIMITS = "NAME=LOW:HIGH"


def _flag(form: str, meaning: str) -> Any:
    return Option(metavar=form, help=meaning)


def _shared_options(
    runs: Annotated[Path, Argument(help="A table of inputs and outputs.")],
    output: Annotated[Texts, _flag("NAME", "An output's column; y by default.")] = None,
    input: Annotated[Texts, _flag("NAME", "An input's column; by default all others.")] = None,
    domain: Annotated[
        Texts,
        _flag(
            _LIMITS,
            "For each input; or NAME=log:LOW:HIGH, NAME=integer:LOW:HIGH or "
            "NAME=choice:A,B,C. By default the data's box.",
        ),
    ] = None,
    lipschitz: Annotated[float | None, _flag("K", "Assume |f(x) - f(x')| <= K |x - x'|.")] = None,
    norm: Annotated[float | None, _flag("1|2|inf", "Of --lipschitz.")] = None,
    scale: Annotated[
        Texts, _flag("NAME=LENGTH", "For each input, with --lipschitz or --curvature.")
    ] = None,
    slopes: Annotated[Texts, _flag(_LIMITS, "Assume of each first derivative.")] = None,
    curvature: Annotated[
        float | None, _flag("M", "Assume the Hessian's norm is at most M.")
    ] = None,
    axis_curvature: Annotated[Texts, _flag(_LIMITS, "Assume of each second derivative.")] = None,
    range: Annotated[str | None, _flag("LOW:HIGH", "Assume of the output.")] = None,
    noise: Annotated[float | None, Option(help="A hard limit on the error of each run.")] = None,
    target: Target = None,
    model: Model = None,
    study: Annotated[
        Path | None, Option(help="A study's TOML file; the other options replace its keys.")
    ] = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    columns: Columns = None,
    outputs_from: OutputsFrom = None,
    seed: Seed = None,
) -> None:
    """Its signature holds the options that `certify` and `replay` share."""


def _dataset_command(function: Callable[..., Reply]) -> Callable[..., Reply]:
    """Registers a command whose last parameter, **flags, stands for the shared options."""
    own = list(signature(function).parameters.values())[:-1]
    shared = signature(_shared_options).parameters.values()
    vars(function)["__signature__"] = Signature([*shared, *own])
    return command(function)


@_dataset_command
def certify(
    surrogate: Annotated[
        str | None,
        Option(help="interpolant (the default), gp, polynomial, sandwich or orthogonal."),
    ] = None,
    method: Annotated[
        str | None, Option(help="refine (the default), grid, voronoi, mesh or estimate.")
    ] = None,
    cells: Annotated[int | None, Option(help="Along each input, for --method grid.")] = None,
    rtol: Annotated[float | None, Option(help="The slack that refine may leave.")] = None,
    **flags: Any,
) -> Reply:
    """Fit a surrogate to a table of runs, and bound its error.

    With no assumption, the error is estimated from the runs.
    """
    from ..assumptions.combined import corridor_of
    from ..assumptions.multilinear import with_between
    from ..compute import Compute
    from ..goals.absolute import Absolute, read_goal
    from ..goals.evidence import Evidence
    from ..mesh import Product, listed, read_mesh
    from ..samples import Samples

    flags |= {"surrogate": surrogate, "method": method, "cells": cells, "rtol": rtol}
    file, box, X, y, notes = _dataset(flags, Table.runs)
    box.check()
    inside, assume = _inside(file, box, X), file.assume.build()
    if file.mesh:
        samples = listed(Product.of(X, _named(y, file), read_mesh(file.mesh, box), box, file.noise))
    else:
        samples = Samples.of(X, _named(y, file), box, file.noise)
    if goal := file.target is not None and read_goal(file.target):
        # A table with too much noise misses a limit on the error, and is not refused for it.
        (goal.tolerance if isinstance(goal, Absolute) else goal.check)(samples)
    whole = with_between(assume, file.between, file.mesh or None, box, file.method or "refine")
    options = file.given(*BOUNDING) | file.given("mesh", "between")
    with _explained(notes):
        model = _fitted(file, samples, whole)
        certificate = al.certify(model, X, _named(y, file), box, assume, **options)
    data: Plain = certificate_data(certificate) | {"outside": int(np.sum(~inside))}
    data["notes"] += notes
    lines = [repr(certificate), f"  model     {model!r}", *(f"  note      {n}" for n in notes)]
    if goal:
        compute = Compute.of(**file.given("device", "neighbors"))
        corridor = partial(corridor_of, certificate.assumptions, samples, compute)
        answer = goal.answer(
            Evidence(certificate, corridor, lambda: model, max_cells=file.max_cells)
        )
        data |= {"target": as_data(file.target), "answer": answer.facts(), "met": answer.passed}
        lines[0] = goal.statement(answer, certificate)
        lines.append(f"The target, {goal}, is {'met' if answer.passed else 'not met'}.")
    return Reply("\n".join(lines), data, data.get("met", True))


@_dataset_command
def replay(out: Out = None, **flags: Any) -> Reply:
    """Find how few of a table's runs would have reached a target.

    If all of them fall short, --out gets the points to run next.
    """
    sources = [flags[key] for key in ("runs", "study", "outputs_from")]
    destination = table_destination(out, "replay", sources)
    file, box, X, y, notes = _dataset(flags, Table.pool)
    if file.target is None:
        raise InputError("replay needs --target.")
    if file.mesh:
        raise InputError(
            "replay takes no mesh. Leave it and its axes out, so the field is the output."
        )
    options = file.given("noise", "rtol", "max_cells", "device", "neighbors") | file.own_surrogate()
    assume, named = file.assume.build(), _named(y, file)
    with _explained(notes):
        result = al.replay(X, named, box, assume, target=file.target, rng=file.seed, **options)
    points = input_columns(box, box.rows(result.next_points))
    if out is not None and len(result.next_points):
        deliver(points, destination)
        notes.append(f"The {len(result.next_points):,} points to run next are in {out}.")
    elif out is not None:
        notes.append(f"There is no point to run next, so {out} was not written.")
    data: Plain = result_data(result) | {
        "outside": result.left_out["outside the domain"],
        "available": result.available,
        "rows": result.rows,
        "needed": lambda: result.needed,
        "curves": lambda: result.curves,
        "next_points": points,
    }
    data["notes"] += notes
    return Reply("\n".join([repr(result), *notes]), data, data["met"])


@contextmanager
def _explained(notes: list[str]) -> Iterator[None]:
    """A refutation comes with the notes on the table, as a column that is left out may cause it."""
    try:
        yield
    except al.AssumptionError as error:
        raise al.AssumptionError("\n".join([str(error), *notes])) from None


def _fitted(file: StudyFile, samples: "Samples", assume: Any) -> Any:
    """The study's surrogate on these runs: with choices, one for each combination."""
    from ..assumptions.combined import on_slice, read_assumptions
    from ..surrogates.switched import switched

    domain = samples.domain
    if file.model or not len(domain.choice_axes):
        model = _new_surrogate(file)
        noise = {"noise": file.noise} if model.guarded else {}  # a guard tests the assumptions
        return model.fit(samples.X, samples.named, domain=domain, assume=assume, **noise)
    stated = read_assumptions(assume, domain)
    models = [
        _fitted(file, part, on_slice(stated, part.domain)) if len(part) else None
        for part in samples.slices
    ]
    return switched(domain, models, samples.shape)


def _new_surrogate(file: StudyFile) -> Any:
    from ..surrogates.lookup import new_model

    named = file.own_surrogate().get("surrogate", "auto")
    if file.model:
        return named
    usual = "interpolant" if file.assume.given().keys() - {"range"} else "patchwork"
    model: Any = new_model(usual if named == "auto" else named)
    settings = {"rng": file.seed, "noise": file.noise} | file.given("device", "neighbors")
    return model.set_params(**{key: settings[key] for key in settings.keys() & model.get_params()})


def _inside(file: StudyFile, box: "al.Domain", X: Array) -> Mask:
    return (file.taken() if file.mesh else box).admits(X)


def _named(y: Array, file: StudyFile) -> Outputs:
    return Outputs(y, tuple(file.outputs))


def _dataset(
    flags: dict[str, Any], read: Callable[..., tuple[Array, Array]]
) -> tuple[StudyFile, "al.Domain", Array, Array, list[str]]:
    """The study that the flags describe, its domain, X, y, and what the user should know."""
    keys = ("target", "noise", "seed", "surrogate", "method", "cells", "rtol")
    file = StudyFile.read(
        flags["study"],
        outline=False,
        model=flags["model"] and str(flags["model"].resolve()),
        outputs=flags["output"] or None,
        domain=_by_name(flags, "domain"),
        assume=_assumptions(flags),
        **{key: flags.get(key) for key in keys},
    )
    named = [name.strip() for name in flags["input"] or ()]
    if named and file.domain and set(named) != set(file.domain):
        raise InputError(f"--input names {named}, but the domain has {list(file.domain)}.")
    assume = file.assume
    scales = [table.scale for table in (assume.lipschitz, assume.curvature) if table]
    mentioned = [*named, *file.domain]
    for by_input in (assume.slopes, assume.axis_curvature, *scales):
        mentioned += list(by_input) if isinstance(by_input, dict) else []
    mentioned, path = [name for name in mentioned if name not in file.mesh], flags["runs"]
    options = {key: flags[key] for key in ("decimal", "sheet", "columns", "outputs_from")}
    box = file.inputs() if file.domain else None
    table = read_table(path, mentioned + file.outputs, domain=box, **options)
    if not (file.given("outputs") or found(table.names, file.outputs)):
        listed = ", ".join(filter(None, table.names))
        raise InputError(f"{path} has no column 'y'. Name the output with --output: {listed}.")
    others, texts = table.others(file.outputs), table.texts()
    spelt = {find_column(name, filter(None, table.names), str(path)): name for name in mentioned}
    counters = [column for column in others if column not in spelt and table.is_counter(column)]
    rest = [spelt.get(column, column) for column in others if column not in counters]
    inputs = [name for name in file.domain if name not in file.mesh] or named or rest
    if box is None:  # a column of text that --input names is a choice among the texts that it holds
        columns = [name for name in texts if spelt.get(name) in inputs]
        table = replace(table, choices={spelt[name]: al.Choice(texts[name]) for name in columns})
    X, y = read(table, inputs, file.outputs)
    if not len(X) or not inputs:
        raise InputError(f"{path} has no runs: it needs rows of inputs and outputs.")
    notes = list(table.notes)
    if not (file.domain or named):
        if counters:
            notes.append(f"{', '.join(counters)} only numbers the rows; --input overrides that.")
        for name, values in zip(inputs, X.T, strict=True):
            if len(inputs) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all():
                notes.append(f"{name} may only number the rows. If so, leave it out with --input.")
    if box is not None:
        if outside := int(np.sum(~_inside(file, box, X))):
            if outside == len(X):
                raise InputError(f"No run in {path} lies inside {box}.")
            notes.append(f"{outside:,} runs lie outside the domain, and are left out.")
    else:
        box = al.Domain.around(dict(zip(inputs, X.T, strict=True)))
        box = al.Domain(box.axes | dict(table.choices))
        notes.append(f"No domain was given, so it is the data's bounding box: {box.axes}.")
    if file.model and len(box.names) > 1:
        notes.append(f"The model is given its inputs in the order {', '.join(box.names)}.")
    sorts = [name for name, values in texts.items() if 1 < len(values) <= len(table.lines) / 2]
    if unused := [column for column in others + sorts if spelt.get(column, column) not in inputs]:
        notes.append(f"These columns are not taken as inputs: {', '.join(unused)}.")
    return file, box, X, file.fields(y), notes


def _assumptions(flags: dict[str, Any]) -> dict[str, Any] | None:
    """The [assume] table that the flags spell out."""
    scale = _by_name(flags, "scale")
    if flags["norm"] is not None and flags["lipschitz"] is None:
        raise InputError("--norm goes with --lipschitz.")
    if scale and flags["lipschitz"] is None and flags["curvature"] is None:
        raise InputError("--scale goes with --lipschitz or --curvature.")
    table = {key: value for key in ("slopes", "axis_curvature") if (value := _by_name(flags, key))}
    if flags["lipschitz"] is not None:
        table["lipschitz"] = _present(K=flags["lipschitz"], norm=flags["norm"], scale=scale)
    if flags["curvature"] is not None:
        table["curvature"] = _present(M=flags["curvature"], scale=scale)
    if flags["range"] is not None:
        table["range"] = _value(flags["range"], "range")
    return table or None


def _by_name(flags: dict[str, Any], flag: str) -> dict[str, Any] | None:
    values: dict[str, Any] = {}
    for text in flags[flag] or ():
        name, _, value = map(str.strip, text.rpartition("="))
        if "=choice:" in text:  # a choice may hold the sign itself
            name, listed = text.split("=choice:", 1)
            name, value = name.strip(), f"choice:{listed}"
        if not name or name in values:
            raise InputError(
                f"--{flag.replace('_', '-')} takes NAME=..., once for each input; got {text!r}."
            )
        values[name] = _value(value, flag)
    return values or None


def _value(text: str, flag: str) -> Any:
    """A number, LOW:HIGH, or one of these after its kind, as a study file would hold it."""
    kind, _, rest = text.partition(":")
    if kind == "choice":
        items = [item.strip() for item in rest.split(",")]
        if all(_NUMBER.fullmatch(item) for item in items):
            return {kind: list(map(json.loads, items))}
        return {kind: items}
    try:
        numbers = [float(part) for part in (rest if kind in _KINDS else text).split(":")]
    except ValueError:
        raise InputError(
            f"--{flag.replace('_', '-')} takes numbers, as in 0.5 or 280:360; got {text!r}."
        ) from None
    if kind in _KINDS:
        return {kind: numbers}
    return numbers[0] if len(numbers) == 1 else numbers


def _present(**values: Any) -> Any:
    return {key: value for key, value in values.items() if value is not None}
