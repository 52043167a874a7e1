"""A result in a store: writing it, and reading it back."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from .arrays import Array, Plain, same
from .campaign.ledger import Ledger
from .campaign.store import intact
from .certificates.certificate import Certificate
from .compute import Compute
from .cores import sharing_cores
from .domain import Domain
from .errors import InputError
from .result import Result, Round
from .samples import Samples
from .stopping import Standing, Stop, remedy
from .strategies.checks import Checks
from .study import Study
from .summary import current_result, summary_of
from .surrogates.lookup import restore_model
from .surrogates.model import Model
from .surrogates.wrapped import OWN, Wrapped

_FEW_INPUTS = 4  # up to which a summary takes a fraction of a second
_SHELVED = 16  # finished estimates that a store keeps beside its current study
_WITNESSES = 16  # points at which a user's own model is recorded, to know it again


def load(
    path: str | os.PathLike[str], *, surrogate: Any = None, where: Any = None, device: Any = "auto"
) -> Result:
    """The result of a stored campaign. The store is not changed.

    If runs came in after the last result was written, the surrogate and the certificate are worked
    out from all of them when first used.

    Args:
        surrogate: your own model, if the campaign used one: code is never stored.
        where: likewise the domain's, if that is code. The result can then tell which points are
            inside, and its `domain` can be given to a `Loop`.
        device: "auto", "cpu" or "cuda".
    """
    ledger = Ledger.read(path, where)
    if (state := ledger.get("study")) is None:
        raise InputError(f"{path} holds no study yet.")
    with intact():
        study = Study.restore(state, ledger.domain, surrogate, device)
        if (saved := current_result(ledger)) is None:
            return unfinished(study, ledger)
        words = Stop(saved["stop"]), saved["remedy"], read_history(ledger)
    samples = cache(partial(study.samples, ledger.X, ledger.outputs))

    @intact()
    def certificate() -> Certificate:
        stored = replace(Certificate.restore(saved["certificate"]), domain=study.domain)
        return stored if stored.utilizations else stored.tested_on(samples())  # format 1 has none

    model = intact()(lambda: saved_model(saved, samples(), surrogate))
    return result_of(study, ledger, *words, model, certificate, saved.get("answer"))


def unfinished(study: Study, ledger: Ledger) -> Result:
    """The result of the runs so far, whose model and certificate are worked out on first use."""
    X, y, memory, checks = ledger.X, ledger.outputs, ledger.get("memory"), Checks(ledger)
    counts = checks.done, checks.left
    concluded = cache(lambda: conclude(study, study.samples(X, y), memory, counts))
    words = (
        Stop.INTERRUPTED,
        remedy(Stop.INTERRUPTED, Standing(np.inf), ledger),
        read_history(ledger),
    )
    return result_of(study, ledger, *words, lambda: concluded()[0], lambda: concluded()[1])


def result_of(
    study: Study,
    ledger: Ledger,
    stop: Stop,
    remedy: str,
    history: list[Round],
    model: Callable[[], Model | None],
    certificate: Callable[[], Certificate],
    answer: Plain | None = None,
) -> Result:
    return Result(
        study,
        ledger.X,
        ledger.outputs,
        stop=stop,
        remedy=remedy,
        calls=ledger.calls,
        failures=ledger.shown(ledger.failures),
        withdrawn=ledger.shown(ledger.withdrawn),
        history=history,
        model=model,
        certificate=certificate,
        answer=answer,
    )


def save(ledger: Ledger, result: Result) -> None:
    """Store a result. The runs are in the ledger already."""
    model = result.surrogate and result.surrogate.state()
    saved = {
        "study": result.study.state(),
        "calls": result.calls,
        "runs": len(result.samples),
        "stop": result.stop.value,
        "remedy": result.remedy,
        "model": model and {key: value for key, value in model.items() if key not in ("X", "y")},
        "certificate": result.certificate.state(),
        "answer": result.answer.state(),
    }
    if model and model["kind"] == OWN:
        saved["witnesses"] = result.predict(_witnesses(result.domain), extrapolate=True)
    ledger.put("result", saved, history=history_state(result.history), summary={})
    # A summary takes a second bound, which is slow on few runs in many inputs, and after Ctrl-C
    # nobody wants to wait for it.
    quick = result.domain.d <= _FEW_INPUTS or result.stop is Stop.TARGET
    if quick and result.stop is not Stop.INTERRUPTED:
        with suppress(Exception):  # `status` then works it out itself, and shows the error
            ledger.put("summary", summary_of(result) | {"names": list(ledger.outputs.names)})


def check_runs(ledger: Ledger, study: Study) -> None:
    """Refuse a study that does not suit the mesh or the outputs of the stored runs."""
    state, earlier = study.state(), ledger.get("study") or {}
    meshes = [given["mesh"]["nodes"] for given in (earlier, state) if "mesh" in given]
    fits = [tuple(map(len, mesh)) == ledger.y.shape[1 : len(mesh) + 1] for mesh in meshes]
    # Runs that do not fit the stored mesh were not made on it: that mesh was a mistake.
    if len(ledger.X) and len(meshes) == 2 and fits[0] and not same(*meshes):
        raise InputError(
            "The stored runs were made on another mesh, whose nodes differ from these. Give "
            "the same mesh, or name a new store."
        )
    if len(ledger.X) and study.mesh and not fits[-1]:
        raise InputError(
            f"The stored runs have shape {ledger.shape}, but this mesh has "
            f"{tuple(map(len, study.mesh))} nodes. Give the mesh that they were made on "
            "or, if the simulator was at fault, name a new store."
        )
    if ledger.shape is not None:
        study.tolerance(study.samples(ledger.X[:1], ledger.outputs.take(slice(1))))


def adopt_study(ledger: Ledger, study: Study) -> None:
    """Store a study that suits the stored runs. If it is a new one, drop the old one's plan.

    The memory of an estimate that reached its target is shelved, so that going back to that study
    does not pay for its audit again.
    """
    check_runs(ledger, study)
    if same(old := ledger.get("study"), state := study.state()):
        return
    shelved = (ledger.get("shelf") or {"studies": []})["studies"]
    shelf = [item for item in shelved if not same(item["study"], old)]
    finished = len(shelf) < len(shelved) or (current_result(ledger) or {}).get("stop") == "target"
    if finished and (memory := ledger.get("memory")):
        shelf.append({"study": old, "memory": memory})
    memory = next((item["memory"] for item in shelf if same(item["study"], state)), {})
    ledger.plan(ledger.planned[:0])
    kept = {"studies": shelf[-_SHELVED:]}
    ledger.put("study", state, history=history_state([]), memory=memory, shelf=kept)


def last_model(ledger: Ledger, study: Study) -> Model | None:
    """The stored result's model without its guard, if this study can go on training it."""
    saved, state = ledger.get("result"), study.state()
    if not (saved and saved["model"]):
        return None
    suits = all(same(saved["study"].get(key), state.get(key)) for key in ("surrogate", "mesh"))
    bare = saved["model"].get("bare", saved["model"])
    return restore_model(bare) if suits and bare and bare["kind"] != OWN else None


def saved_model(saved: Plain, samples: Samples, own: Any = None) -> Model | None:
    """The stored surrogate, given the runs that it was concluded on and perhaps later ones."""
    if saved["model"] is None:
        return None
    runs: Plain = {"X": samples.X[: saved["runs"]], "y": samples.outputs[: saved["runs"]]}
    runs["names"] = samples.names
    model = restore_model(saved["model"] | runs, own)
    if isinstance(model, Wrapped):
        model.on(samples.domain, Compute())  # which tells it of any choices of text
        values, known = (
            model.predict(_witnesses(samples.domain)).ravel(),
            saved["witnesses"].ravel(),
        )
        if values.shape != known.shape or not np.allclose(values, known, 1e-9, 0, equal_nan=True):
            raise InputError("That is not the model that was certified: its predictions differ.")
    return model


def _witnesses(domain: Domain) -> Array:
    """Points away from the runs, since all models that interpolate agree at those."""
    return domain.from_unit(domain.snapped(np.random.RandomState(0).rand(_WITNESSES, domain.d)))


def history_state(history: Any) -> Plain:
    return {"rounds": np.reshape(history, (-1, 2)).astype(float)}


def read_history(ledger: Ledger) -> list[Round]:
    rounds = (ledger.get("history") or {"rounds": ()})["rounds"]
    return [Round(int(calls), float(bound)) for calls, bound in rounds]


@sharing_cores()
def conclude(
    study: Study, samples: Samples, memory: Plain | None = None, checks: tuple[int, int] = (0, 0)
) -> tuple[Model | None, Certificate]:
    """A model and its certificate, worked out from the runs and the checks (done, left)."""
    from .methods import strategy_for  # slow to import, and a stored result needs no strategy

    strategy = strategy_for(study, np.random.default_rng(0))
    if memory:
        with intact():
            strategy.recall(memory)
    if len(samples):
        strategy.assess(samples)
    return strategy.outcome(samples, checks)
