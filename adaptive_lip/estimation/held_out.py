"""An audit on request: of fresh runs, or of rows that were held out."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import bdtrc, betaincinv

from ..arrays import Array, Index
from ..campaign.command import Command
from ..campaign.driver import drive
from ..campaign.evaluation import Evaluator
from ..campaign.ledger import Ledger
from ..campaign.waiting import keys_of
from ..certificates.audit import Audit
from ..certificates.certificate import Certificate
from ..domain import Domain
from ..errors import AssumptionError, InputError
from ..geometry.picking import untried
from ..goals.base import Goal
from ..outputs import Outputs
from ..region import region_of
from ..samples import Samples

_DRAWS = 5  # for each run that an audit needs, after which it is given up
_PROBES = 4096  # points that tell how likely a draw among whole numbers is to repeat a row
_IMPLAUSIBLE = 1e-6  # a chance


def fresh_runs(
    simulator: Callable[[Array], Any],
    domain: Domain,
    count: int,
    rng: np.random.Generator,
    store: str | os.PathLike[str] | None = None,
    **running: Any,
) -> tuple[tuple[Array, Outputs], int]:
    """Uniform runs (X, y), and how many draws failed and were replaced.

    Those already in `store` count towards them, so an audit can be resumed. Among whole numbers a
    point may be drawn twice: it is run once, and counts twice.
    """
    simulator = simulator.over(domain) if isinstance(simulator, Command) else simulator
    evaluator, ledger = Evaluator(simulator, **running), Ledger(domain, store)
    for owner in (owner for owner in ("study", "hybrid") if ledger.get(owner) is not None):
        raise InputError(f"{store} holds a {owner}, whose runs are not random. Name a new file.")
    # A child generator never repeats the points that the same seed gave the user elsewhere.
    points = domain.from_unit(region_of(domain).draw(_DRAWS * count, rng.spawn(1)[0]))
    with ledger.running():
        drawn = (ledger.get("audit") or {"drawn": points[:0]})["drawn"]
        take = partial(ledger.take, held=True)
        while not (ledger.queued and drive(evaluator, ledger, take, lambda: None)):
            owed = max(count - len(_rows_as_drawn(ledger, drawn)), 0)
            if not len(new := points[max(len(drawn), ledger.calls) :][:owed]):
                break
            ledger.plan(new[untried(domain.to_unit(new), domain.to_unit(drawn))])
            ledger.put("audit", {"drawn": (drawn := np.vstack([drawn, new]))})
    if not len(ledger.X) and ledger.failures:
        raise InputError(f"No run of the audit succeeded:\n{ledger.failures[-1].error}")
    rows = _rows_as_drawn(ledger, drawn)
    return (ledger.X[rows], ledger.outputs.take(rows)), len(ledger.failures)


def _rows_as_drawn(ledger: Ledger, drawn: Array) -> Index:
    times = Counter(keys_of(drawn))
    return np.arange(len(ledger.X)).repeat([times[key] or 1 for key in keys_of(ledger.X)])


def audit_rows(
    predict: Callable[[Array], Array],
    held_out: Any,
    seen: Samples,
    limit: Array,
    goal: Goal | None = None,
    *,
    fresh: bool = False,
    **terms: Any,
) -> Audit:
    """Whether a model is within `limit`, shape (m,), on rows (X, y) that it has not seen.

    A `goal` whose room varies with the value sets the limit at each row instead. Unless the rows
    are `fresh` draws they are checked, and of replicates only the one that is most off counts.
    """
    if not isinstance(held_out, tuple | list) or len(held_out) != 2:
        raise InputError(f"held_out must be a pair (X, y); got {held_out!r:.80}.")
    runs = Samples.of(held_out[0], held_out[1], seen.domain).in_order(seen.names)
    if not len(runs):
        raise InputError("An audit needs at least one held-out row inside the domain.")
    if runs.y.shape[1] != seen.y.shape[1]:
        raise InputError(f"The held-out y has shape {runs.shape}; the runs' is {seen.shape}.")
    if not fresh:
        _check_kept_aside(runs, seen)
    values = predict(runs.X).reshape(runs.y.shape)
    if goal and (room := goal.room(values, seen)):
        limit = np.where(runs.y > values, *room)
    errors, limit, rows = np.abs(values - runs.y), limit + seen.noise, np.arange(len(runs))
    if not (fresh or seen.domain.discrete.all()):
        worst_first = np.argsort((limit - errors).min(1), kind="stable")
        rows = np.sort(worst_first[np.unique(runs.u[worst_first], axis=0, return_index=True)[1]])
    limit = limit[rows] if limit.ndim == 2 else limit
    return Audit(runs.X[rows], runs.outputs[rows], errors[rows], limit, **terms)


def _check_kept_aside(runs: Samples, seen: Samples) -> None:
    need = "An audit needs rows that were drawn uniformly at random and kept aside."
    new = untried(runs.u, seen.u)
    if seen.domain.discrete.all():  # a draw may then well fall on a run, or on another draw
        probes = seen.region.draw(_PROBES, np.random.default_rng(0))
        hits = (~untried(probes, np.vstack([seen.u, runs.u]))).sum()
        chance = betaincinv(hits + 1, _PROBES - hits + 1, 1 - _IMPLAUSIBLE)
        repeats = len(runs) - len(np.unique(runs.u[new], axis=0))
        if bdtrc(repeats - 1, len(runs), max(chance, hits / _PROBES)) < _IMPLAUSIBLE:
            raise InputError(
                f"{repeats:,} of the {len(runs):,} held-out rows repeat a run or another row, "
                f"which is far more than chance gives. {need}"
            )
    elif not new.all():
        raise InputError(
            f"Held-out {runs.describe(int(new.argmin()))} is among the runs that the bound rests "
            f"on. {need}"
        )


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
