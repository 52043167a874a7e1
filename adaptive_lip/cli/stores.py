"""Matching a study file with its store, which an earlier version of the file may have made."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import adaptive_lip as al

from ..arrays import Plain, Shape, same
from ..campaign.ledger import Ledger
from ..campaign.provenance import fingerprint, fingerprints
from ..campaign.store import Store
from ..errors import InputError
from .study_file import StudyFile

_ANYWHERE = {"device": "auto", "neighbors": "auto"}  # a store is also read where there is no GPU


def is_study(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def store_of(campaign: Path) -> Path:
    return StudyFile.read(campaign).store_path if is_study(campaign) else campaign


def stored_loop(file: StudyFile, **options: Any) -> "al.Loop":
    """The study's loop, on a store that knows the names of the outputs."""
    if file.store_path.exists() and file.store_path.stat().st_size:
        _check_outputs(file, Ledger.read(file.store_path))
    loop = file.loop(store=file.store_path, **options)
    _name_outputs(file, file.store_path, loop.domain)
    return loop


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
    file = StudyFile.read(campaign)
    if file.target is None:  # it was given on the command line
        file = StudyFile.read(campaign, target=state["target"].tolist())
    study = file.loop(**_ANYWHERE).study
    if study.domain != ledger.domain:
        raise InputError(f"{campaign} has {study.domain}, but {store} has {ledger.domain}.")
    _check_outputs(file, ledger)
    notes = check_simulator(file, ledger)
    new = study.state() | {"outputs": file.outputs, "checks": file.checks}
    old = type(study).restore(state, ledger.domain).state() | {
        "outputs": _names(ledger) or ["y"],
        "checks": (ledger.get("checks") or {}).get("asked"),
    }
    if not (changed := [key for key in old | new if not same(old.get(key), new.get(key))]):
        yield store, " ".join(notes)
        return
    notes.append(
        f"{campaign} differs from its store in: {', '.join(changed)}. This is worked out from the "
        f"stored runs for the study as it now stands. For the stored result, name {store}."
    )
    with scratch_copy(store) as copy:
        assert copy is not None
        file.loop(store=copy, **_ANYWHERE).result()
        _name_outputs(file, copy, ledger.domain)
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


def output_names(store: Path) -> list[str]:
    """A name for each output, or else one for them all."""
    ledger = Ledger.read(store)
    names = _names(ledger)
    if not names_fit(names, ledger.shape):
        names = ["y"]
    return ["output"] if names[0] in ledger.domain.names else names


def output_axis(store: Path) -> Plain | None:
    """The "name" and the "values" of the axis along which a program wrote its output, if any."""
    ledger = Ledger.read(store)
    axis = (ledger.get("outputs") or {}).get("axis")
    return axis if axis and ledger.shape == (len(axis["values"]),) else None


def names_fit(names: list[str], shape: Shape | None) -> bool:
    return len(names) == 1 or shape == (len(names),)


def _names(ledger: Ledger) -> list[str]:
    return (ledger.get("outputs") or {}).get("names", [])


def _name_outputs(file: StudyFile, store: Path, domain: "al.Domain") -> None:
    if _names(ledger := Ledger(domain, store)) != file.outputs:
        ledger.put("outputs", (ledger.get("outputs") or {}) | {"names": file.outputs})


def _check_outputs(file: StudyFile, ledger: Ledger) -> None:
    """Refuses new output names, unless the simulator is unchanged and no old name has moved."""
    known = _names(ledger)
    if known == file.outputs or not (len(ledger.X) and names_fit(known, ledger.shape)):
        return
    moved = any(name in known and known.index(name) != j for j, name in enumerate(file.outputs))
    fits = names_fit(file.outputs, ledger.shape)
    if moved or not fits or _fingerprint(file) not in (fingerprints(ledger) or ()):
        raise InputError(
            f"The runs in {file.store_path} have the outputs {known}, not {file.outputs}. Name a "
            "new store. Outputs can be renamed only while the simulator is unchanged."
        )


def _fingerprint(file: StudyFile) -> str | None:
    """None if the study names no simulator, or this machine lacks it."""
    with suppress(InputError):
        return fingerprint(file.named_simulator())
    return None
