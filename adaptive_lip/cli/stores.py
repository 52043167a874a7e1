"""Matching a study file with its store, which an earlier version of the file may have made."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import adaptive_lip as al

from ..arrays import Plain, same
from ..campaign.domains import holds
from ..campaign.ledger import Ledger
from ..campaign.provenance import fingerprint, fingerprints
from ..campaign.store import Store, intact
from ..errors import InputError
from ..outputs import UNNAMED, base_names, flat_names
from .study_file import StudyFile

_ANYWHERE = {"device": "auto", "neighbors": "auto"}  # a store is also read where there is no GPU


def is_study(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def store_of(campaign: Path) -> Path:
    return StudyFile.read(campaign, outline=True).store_path if is_study(campaign) else campaign


def region_of(campaign: Path) -> Any:
    """A study's `where`, with its code. None for a store, which keeps no code."""
    return StudyFile.read(campaign, outline=True).region() if is_study(campaign) else None


def result_in(store: Path, campaign: Path) -> "al.Result":
    """The result of the store that `as_it_stands` gave for a campaign."""
    return al.load(store, where=region_of(campaign))


def stored_loop(file: StudyFile, **options: Any) -> "al.Loop":
    """The study's loop, on a store that knows the names of the outputs."""
    if file.store_path.exists() and file.store_path.stat().st_size:
        _check_outputs(file, Ledger.read(file.store_path))
    loop = file.loop(store=file.store_path, **options)
    ledger = _name_outputs(file, file.store_path)
    if not same(ledger.get("study_file"), reading := _reading(file.terms, ledger)):
        ledger.put("study_file", reading)
    return loop


def _reading(terms: dict[str, str], ledger: Ledger) -> Plain:
    """The document `study_file`: a file's terms, and what the store held once it had them."""
    return {
        "terms": terms,
        "domain": ledger.store and ledger.store.state,
        "study": ledger.get("study"),
        "checks": (ledger.get("checks") or {}).get("asked"),
    }


@intact()
def _unchanged(file: StudyFile, ledger: Ledger) -> bool:
    """Whether the store is known to hold this very study, which then need not be built."""
    if (known := ledger.get("study_file")) is None:
        return False
    terms = {"target": known["terms"]["target"]} | file.terms  # --target may have given it
    named = outputs_of(file, ledger) == (_names(ledger) or [*UNNAMED])
    return named and same(known, _reading(terms, ledger))


@contextmanager
def scratch_copy(store: Path) -> Iterator[Path | None]:
    """A copy for a changed study to work on, so that the real store's plan and result stay."""
    with TemporaryDirectory() as scratch:
        yield Store(store).copy(Path(scratch, "copy")) if store.exists() else None


@contextmanager
def as_it_stands(campaign: Path) -> Iterator[tuple[Path, str]]:
    """A store whose result is that of the study file as it is now, and a note for the user.

    If the file has changed, this is a temporary copy with the result worked out again.

    Raises:
        InputError: if the stored runs may not be those of this study.
    """
    store = store_of(campaign)
    if not is_study(campaign) or (state := (ledger := Ledger.read(store)).get("study")) is None:
        yield store, ""
        return
    if _unchanged(outline := StudyFile.read(campaign, outline=True), ledger):
        yield store, " ".join(check_simulator(outline, ledger))
        return
    file = StudyFile.read(campaign)
    if file.target is None:  # it was given on the command line
        file = file.model_copy(update={"target": state["target"]})
    study = (loop := file.loop(**_ANYWHERE)).study
    moved = not holds(Store(store), study.inputs)
    _check_outputs(file, ledger)
    notes = check_simulator(file, ledger)
    new = study.state() | {"outputs": outputs_of(file, ledger), "checks": loop.checks}
    old = type(study).restore(state, ledger.domain).state() | {
        "outputs": _names(ledger) or [*UNNAMED],
        "checks": (ledger.get("checks") or {}).get("asked"),
    }
    changed = [key for key in old | new if not same(old.get(key), new.get(key))]
    if not (changed := ["domain"] * moved + changed):
        yield store, " ".join(notes)
        return
    notes.append(
        f"{campaign} differs from its store in: {', '.join(changed)}. This is worked out from the "
        f"stored runs for the study as it now stands. For the stored result, name {store}."
    )
    with scratch_copy(store) as copy:
        assert copy is not None
        _name_outputs(file, copy)
        file.loop(store=copy, **_ANYWHERE).result()
        yield copy, " ".join(notes)


def check_simulator(file: StudyFile, ledger: Ledger) -> list[str]:
    """Refuses a simulator that is not known to make the stored runs. Returns any notes."""
    if not (prints := fingerprints(ledger)):
        return []
    if (own := _fingerprint(file)) is None:
        return ["The study has no simulator here to compare with the one that made the runs."]
    if own not in prints:
        raise InputError(
            "The study's simulator has changed since the stored runs were made. `run` compares "
            f"the two at one point. For the stored result, name {file.store_path}."
        )
    return []


def outputs_of(file: StudyFile, ledger: Ledger | None = None) -> list[str]:
    """The study's names for its outputs. If it gives none, those that the runs came with."""
    if ledger is None and file.store_path.exists() and file.store_path.stat().st_size:
        ledger = Ledger.read(file.store_path)
    own = ledger and not file.given("outputs") and _came_named(ledger)
    return _names(ledger) if ledger and own else file.outputs


def _names(ledger: Ledger) -> list[str]:
    names = ledger.outputs.names
    return list(base_names(names) if _came_named(ledger) else names)


def _came_named(ledger: Ledger) -> bool:
    return bool(len(ledger.X) and (ledger.get("outputs") or {}).get("own"))


def _name_outputs(file: StudyFile, store: Path) -> Ledger:
    ledger = Ledger(Ledger.read(store).domain, store)
    if not _came_named(ledger):
        known = ledger.get("outputs") or {}
        if known.get("names") != file.outputs or known.get("own"):
            ledger.put("outputs", known | {"names": file.outputs, "own": False})
    return ledger


def _check_outputs(file: StudyFile, ledger: Ledger) -> None:
    """Refuses new output names, unless they only label the same simulator's values anew."""
    known, names, shape = _names(ledger), outputs_of(file, ledger), ledger.shape or ()
    if known == names or not (len(ledger.X) and flat_names(ledger.outputs.names, shape)):
        return
    moved = any(name in known and known.index(name) != j for j, name in enumerate(names))
    same_values = not _came_named(ledger) and _fingerprint(file) in (fingerprints(ledger) or ())
    if moved or not (same_values and flat_names(tuple(names), shape)):
        raise InputError(
            f"The runs in {file.store_path} have the outputs {known}, not {names}. Name a new "
            "store. Outputs can be renamed only while the simulator is unchanged, and does not "
            "name them itself."
        )


def _fingerprint(file: StudyFile) -> str | None:
    """None if the study names no simulator, or this machine lacks it."""
    with suppress(InputError):
        return fingerprint(file.named_simulator())
    return None
