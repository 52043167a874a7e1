"""An audit on request: of fresh runs, or of rows that were held out."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..campaign.command import Command
from ..campaign.driver import drive
from ..campaign.evaluation import Evaluator
from ..campaign.ledger import Ledger
from ..certificates.audit import Audit
from ..certificates.certificate import Certificate
from ..domain import Domain
from ..errors import AssumptionError, InputError
from ..geometry.picking import untried
from ..goals.base import Goal
from ..region import region_of
from ..samples import Samples


def fresh_runs(
    simulator: Callable[[Array], Any],
    domain: Domain,
    count: int,
    rng: np.random.Generator,
    store: str | os.PathLike[str] | None = None,
    **running: Any,
) -> Ledger:
    """Uniform runs. Those already in `store` count towards them, so an audit can be resumed."""
    simulator = simulator.over(domain) if isinstance(simulator, Command) else simulator
    evaluator, ledger = Evaluator(simulator, **running), Ledger(domain, store)
    if ledger.get("study") is not None:
        raise InputError(f"{store} holds a study, whose runs are not random. Name a new file.")
    # A child generator never repeats the points that the same seed gave the user elsewhere.
    points = domain.from_unit(region_of(domain).draw(count, rng.spawn(1)[0]))
    with ledger.running():
        if (drawn := len(ledger.X) + len(ledger.failures) + ledger.queued) < count:
            ledger.plan(np.vstack([ledger.planned, points[drawn:]]))
        drive(evaluator, ledger, lambda room: ledger.take(room, held=True), lambda: None)
    if not len(ledger.X) and ledger.failures:
        raise InputError(f"No run of the audit succeeded:\n{ledger.failures[-1].error}")
    return ledger


def audit_rows(
    predict: Callable[[Array], Array],
    held_out: Any,
    seen: Samples,
    limit: Array,
    goal: Goal | None = None,
    **terms: Any,
) -> Audit:
    """Whether a model is within `limit`, shape (m,), on rows (X, y) that it has not seen.

    A `goal` whose room varies with the value sets the limit at each row instead.
    """
    if not isinstance(held_out, tuple | list) or len(held_out) != 2:
        raise InputError(f"held_out must be a pair (X, y); got {held_out!r:.80}.")
    runs = Samples.of(held_out[0], held_out[1], seen.domain).in_order(seen.names)
    if not len(runs):
        raise InputError("An audit needs at least one held-out row inside the domain.")
    if runs.y.shape[1] != seen.y.shape[1]:
        raise InputError(f"The held-out y has shape {runs.shape}; the runs' is {seen.shape}.")
    # Uniform draws among whole numbers may well fall on a run.
    if not (new := untried(runs.u, seen.u)).all() and not seen.domain.discrete.all():
        raise InputError(
            f"Held-out {runs.describe(int(new.argmin()))} is among the runs that the bound rests "
            "on. An audit needs rows that were drawn uniformly at random and kept aside."
        )
    values = predict(runs.X).reshape(runs.y.shape)
    if goal and (room := goal.room(values, seen)):
        limit = np.where(runs.y > values, *room)
    return Audit(runs.X, runs.outputs, np.abs(values - runs.y), limit + seen.noise, **terms)


def audited(
    certificate: Certificate, predict: Callable[[Array], Array], held_out: Any, seen: Samples
) -> Certificate:
    """The certificate with an audit of its bounds. An estimate that the rows exceed is raised."""
    audit = audit_rows(predict, held_out, seen, certificate.bounds.ravel())
    if not audit.misses:
        return replace(certificate, audit=audit)
    if certificate.kind == "certified":
        raise AssumptionError(
            f"Held-out rows are off by up to {audit.worst:.6g}, over the certified bound, so "
            f"{certificate.premise} does not hold. Certify on all the rows to see where."
        )
    bounds = np.maximum(certificate.bounds.ravel(), 2 * audit.errors.max(0)).reshape(seen.shape)
    note = "Held-out rows exceeded the estimate, so it was raised to twice their worst error."
    notes = (*certificate.notes, note)
    return replace(certificate, bound=float(bounds.max()), bounds=bounds, audit=audit, notes=notes)
