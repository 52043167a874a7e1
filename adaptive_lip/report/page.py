"""A result as HTML: the sign-off page, and its summary for a notebook."""

import os
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from itertools import zip_longest

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..arrays import Plain, brief, counted
from ..certificates.certificate import rounded_up
from ..cores import sharing_cores
from ..errors import InputError
from ..files import destination, replacing
from ..outputs import UNNAMED, base_names, flat_names
from ..result import Result
from .answers import asks_error, headline, worst_run
from .facts import model_of, split
from .plots import Picture, Plots

_LISTED = 12  # rows of a table that could be any length


@sharing_cores()
def write_page(
    result: Result, path: str | os.PathLike[str], title: str, names: Sequence[str]
) -> None:
    """One file that loads nothing else. Any `names` replace those of the outputs."""
    given = (names,) if isinstance(names, str) else tuple(names)
    if not (names := flat_names(given or result.names or UNNAMED, result.samples.shape)):
        raise InputError(f"outputs needs one name, or one for each output; got {list(given)}.")
    path, plots = destination(path, ".html", ".htm"), Plots(result, names=names)
    page = _templates().get_template("page.html")
    text = page.render(
        _statement(result, names),
        title=title,
        version=version("adaptive-lip"),
        maps=_embedded(plots.figure(convergence=False)),
        convergence=_embedded(plots.figure(maps=False)),
        split=asks_error(result) and split(result, plots.output),
        label=plots.label,
        outputs=_outputs(result, names),
        failures=_failures(result),
        importance=model_of(result) is not None and result.ranking and result.importance(),
        listed=_LISTED,
    )
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def summary(result: Result) -> str:
    """HTML for a notebook. Its styles apply only within it."""
    picture = _embedded(Plots(result).figure(), dpi=90)
    return _templates().get_template("summary.html").render(_statement(result), picture=picture)


def _statement(result: Result, names: Sequence[str] = ()) -> Plain:
    names = base_names(names or result.names)
    certificate, model = result.certificate, model_of(result)
    worst = result.domain.rows((worst_run(result) or [certificate.worst])[0])[0]
    return {
        "result": result,
        "certificate": certificate,
        "certified": certificate.kind == "certified",
        "bounded": np.isfinite(certificate.bound) or not asks_error(result),
        "answer": None if asks_error(result) else result.answer,
        "observed": not asks_error(result) and result.answer.observed,
        "headline": None if asks_error(result) else headline(result),
        "worst": result.domain.shown(worst),
        "worst_run": worst_run(result) is not None,
        "model": model,
        "guarded": model is not None and model.guarded,
        "assumptions": list(zip_longest(certificate.assumptions, certificate.utilizations)),
        "subject": f"’s {names[0]}" if len(names) == 1 and names != UNNAMED else "",
    }


def _outputs(result: Result, names: Sequence[str]) -> list[tuple[str, float, float]]:
    """Each output's bound and target; of many, those that are worst beside their targets."""
    samples = result.samples
    bounds, targets = result.certificate.bounds.ravel(), result.study.tolerance(samples)
    shown = np.sort(np.argsort(-bounds / targets)[:_LISTED])
    return [(names[i], bounds[i], targets[i]) for i in shown]


def _failures(result: Result) -> list[tuple[str, int, str, str]]:
    """For each last line of an error, commonest first: its count, and its first place and text."""
    gists = [failure.error.strip().rpartition("\n")[2] for failure in result.failures]
    first = dict(zip(reversed(gists), reversed(result.failures), strict=True))
    return [
        (gist, count, result.study.inputs.describe(first[gist].x), first[gist].error)
        for gist, count in Counter(gists).most_common()
    ]


def _embedded(picture: Picture, dpi: int = 150) -> str:
    return "data:image/png;base64," + b64encode(picture.png(dpi)).decode()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"up": rounded_up, "brief": brief, "fmt": format, "counted": counted}
    return templates
