"""A result in a store: writing it, and reading it back."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .arrays import Array, Plain, same
from .campaign.ledger import Ledger
from .campaign.store import intact
from .certificates.certificate import Certificate
from .domain import Domain
from .errors import InputError
from .methods import strategy_for
from .result import Result, Round, Stop, explain
from .samples import Samples
from .strategies.checks import Checks
from .study import Study
from .surrogates.lookup import Model, restore_model
from .surrogates.wrapped import OWN, Wrapped

_WITNESSES = 16  # points at which a user's own model is recorded, to know it again


def load(path: str | os.PathLike[str], *, surrogate: Any = None, device: Any = "auto") -> Result:
    """The result of a stored campaign. The store is not changed.

    If runs came in after the last result was written, the surrogate and the certificate are worked
    out from all of them when first used.

    Args:
        surrogate: your own model, if the campaign used one: code is never stored.
        device: "auto", "cpu" or "cuda".
    """
    ledger = Ledger.read(path)
    if (state := ledger.get("study")) is None:
        raise InputError(f"{path} holds no study yet.")
    with intact():
        study, saved = Study.restore(state, ledger.domain, surrogate, device), ledger.get("result")
        if not (saved and saved["calls"] == ledger.calls and same(saved["study"], state)):
            return unfinished(study, ledger)
        stop, remedy, history = Stop(saved["stop"]), saved["remedy"], read_history(ledger)
    samples = cache(lambda: study.samples(ledger.X, ledger.y))

    @intact()
    def certificate() -> Certificate:
        stored = Certificate.restore(saved["certificate"])
        return stored if stored.strains else stored.tested_on(samples())  # format 1 has none

    model = intact()(lambda: saved_model(saved, samples(), surrogate))
    return result_of(study, ledger, stop, remedy, history, model, certificate)


def unfinished(study: Study, ledger: Ledger) -> Result:
    """The result of the runs so far, whose model and certificate are worked out on first use."""
    X, y, memory, checks = ledger.X, ledger.y, ledger.get("memory"), Checks(ledger)
    counts = checks.done, checks.left
    concluded = cache(lambda: conclude(study, study.samples(X, y), memory, counts))
    words = Stop.INTERRUPTED, explain(Stop.INTERRUPTED, ()), read_history(ledger)
    return result_of(study, ledger, *words, lambda: concluded()[0], lambda: concluded()[1])


def result_of(
    study: Study,
    ledger: Ledger,
    stop: Stop,
    remedy: str,
    history: list[Round],
    model: Callable[[], Model | None],
    certificate: Callable[[], Certificate],
) -> Result:
    return Result(
        study,
        ledger.X,
        ledger.y,
        stop=stop,
        remedy=remedy,
        calls=ledger.calls,
        failures=ledger.failures,
        withdrawn=ledger.withdrawn,
        history=history,
        model=model,
        certificate=certificate,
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
    }
    if model and model["kind"] == OWN:
        saved["witnesses"] = result.predict(_witnesses(result.domain))
    ledger.put("result", saved, history=history_state(result.history))


def saved_model(saved: Plain, samples: Samples, own: Any = None) -> Model | None:
    """The stored surrogate, given the runs that it was concluded on and perhaps later ones."""
    if saved["model"] is None:
        return None
    runs = {"X": samples.X[: saved["runs"]], "y": samples.outputs[: saved["runs"]]}
    model = restore_model(saved["model"] | runs, own)
    if isinstance(model, Wrapped):
        values, known = (
            model.predict(_witnesses(samples.domain)).ravel(),
            saved["witnesses"].ravel(),
        )
        if values.shape != known.shape or not np.allclose(values, known, 1e-9, 0, equal_nan=True):
            raise InputError("That is not the model that was certified: its predictions differ.")
    return model


def _witnesses(domain: Domain) -> Array:
    """Points away from the runs, since all models that interpolate agree at those."""
    return domain.from_unit(np.random.RandomState(0).rand(_WITNESSES, domain.d))


def history_state(history: Any) -> Plain:
    return {"rounds": np.reshape(history, (-1, 2)).astype(float)}


def read_history(ledger: Ledger) -> list[Round]:
    rounds = (ledger.get("history") or {"rounds": ()})["rounds"]
    return [Round(int(calls), float(bound)) for calls, bound in rounds]


def conclude(
    study: Study, samples: Samples, memory: Plain | None = None, checks: tuple[int, int] = (0, 0)
) -> tuple[Model | None, Certificate]:
    """A model and its certificate, worked out from the runs and the checks (done, left)."""
    strategy = strategy_for(study, np.random.default_rng(0))
    if memory:
        with intact():
            strategy.recall(memory)
    if len(samples):
        strategy.assess(samples)
    return strategy.outcome(samples, checks)
