"""A second check of a stored bound, from the stored runs, assumptions and weights alone."""

import os
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from .arrays import Array, Plain, printable, same
from .assumptions.base import Assumption, Corridor
from .assumptions.combined import PerChoice, corridor_of, on_slice, store_assumptions
from .assumptions.half_width import CorridorObjective
from .band import Boxes
from .campaign.ledger import Ledger
from .campaign.store import intact
from .certificates.certificate import Certificate, rounded_up
from .compute import host
from .cores import sharing_cores
from .errors import AssumptionError, InputError
from .estimation.estimate import METHOD as ESTIMATE
from .estimation.evidence import evidence_of
from .estimation.learnt import Learnt
from .goals.answer import Answer
from .persistence import saved_model
from .published.bounds import published_bound
from .samples import Samples
from .search.refinement import RTOL, Refinement
from .strategies.per_choice import study_on
from .study import Study
from .surrogates.model import Model, ModelError
from .surrogates.switched import model_on
from .surrogates.wrapped import OWN

_FINER = (RTOL, RTOL / 100)  # another machine may end its search at a slightly higher bound
_DIGITS = 1e-9  # another machine's rounding may move a bound by this share
_SURVEYED = 1.1  # an estimate's peaks were found by search, which other points may beat a little
_PROBES = 1024  # points, besides the runs, at which an estimate is looked at again
_UNAIDED_INPUTS = 5  # up to which a search in torch alone is quick enough
_OUTER = 2.0  # an outer corridor may be this much wider at a point than on the box around it


@dataclass(frozen=True, repr=False)
class Verification:
    """What `verify` found.

    Attributes:
        bound, kind: as stored. An estimate that is `verified` is intact, and still not proven.
        problem: why the bound is not confirmed, or None.
        stale: whether the store has changed since its result was written.
        answer: in words, as it was proven again; none under a limit on the absolute error.
    """

    bound: float
    kind: str
    premise: str
    problem: str | None
    stale: bool
    notes: tuple[str, ...]
    answer: str = ""

    @property
    def verified(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.verified

    def __str__(self) -> str:
        return printable(repr(self))

    def __repr__(self) -> str:
        claim = f"{self.kind} error ≤ {rounded_up(self.bound)}"
        if self.problem:
            head = f"NOT VERIFIED: {claim}\n  because   {self.problem}"
        elif self.kind == "certified":
            head = f"Verified: {claim}"
        else:
            head = f"Consistent with the store, but an estimate and not a proof: {claim}"
        head += f"\n  answer    {self.answer}" * bool(self.answer)
        notes = [f"  note      {note}" for note in self.notes]
        return "\n".join([head, f"  assuming  {self.premise or 'nothing'}", *notes])


class _Unconfirmed(Exception):
    """The stored bound does not follow from the rest of the store."""


@intact()
def verify(
    path: str | os.PathLike[str], *, surrogate: Any = None, where: Any = None, device: Any = "auto"
) -> Verification:
    """Prove the bound in a store again. No simulator is run, and the store is not changed.

    Args:
        surrogate: your own model, if the campaign certified one without a guard.
        where: the domain's, if that is code.
        device: "auto", "cpu" or "cuda".
    """
    ledger = Ledger.read(path, where)
    if (saved := ledger.get("result")) is None:
        raise InputError(f"{path} holds no result yet, so there is no bound to verify.")
    certificate, notes = Certificate.restore(saved["certificate"]), []
    if stale := saved["calls"] != ledger.calls or not same(saved["study"], ledger.get("study")):
        notes.append(
            f"The result is stale: the runs or the study have changed since it was written, at "
            f"{saved['calls']:,} calls. This checks it as it was written, and its assumptions "
            f"against all {ledger.calls:,}. Other commands work out a new result; run the study "
            "again to store that."
        )
    ledger.domain.require_code("Proving the bound again")
    models = [saved["model"], *(saved["model"] or {}).get("slices", {}).values()]
    if own := [
        model for model in models if surrogate is None and _is_own(model and model.get("bare"))
    ]:
        for model in own:
            model |= {"kind": "Interpolant", "bare": None}
        notes.append("The model inside the guard is your own. The bound holds whatever it is.")
    if np.isinf(certificate.bound):
        notes.append("The store claims no finite bound over the whole domain.")
    try:
        answer, problem = _check(ledger, saved, certificate, surrogate, device), None
    except (_Unconfirmed, AssumptionError) as error:
        answer, problem = "", str(error)
    facts = certificate.bound, certificate.kind, certificate.premise
    return Verification(*facts, problem, stale, tuple(notes), answer)


@sharing_cores()
def _check(ledger: Ledger, saved: Plain, certificate: Certificate, own: Any, device: Any) -> str:
    """Returns the answer in words, as it was proven again, if the goal has one."""
    study = Study.restore(saved["study"], ledger.domain, own, device)
    every = study.samples(ledger.X, ledger.outputs)
    _check_terms(study, saved, certificate, every)
    if len(every) > saved["runs"]:
        study.corridor(every).check()
    samples = every.take(slice(saved["runs"]))
    corridor = corridor_of(certificate.assumptions, samples, study.compute)
    if len(samples):
        corridor.check()
    claim = np.minimum(certificate.bounds.ravel(), certificate.bound)
    asked = study.goal.error_limit(samples) is None and len(samples)
    answer = _check_answer(saved, study, certificate, corridor, own).sentence if asked else ""
    if (claim == np.inf).all():
        return answer
    if own is None and _is_own(saved["model"]):
        raise InputError(
            "The runs agree with the assumptions, but the bound is about a model of your own, and "
            "code is never stored. Check it from Python with verify(path, surrogate=model)."
        )
    try:
        model = saved_model(saved, samples, own)
    except (AttributeError, LookupError, RuntimeError, ValueError) as flaw:
        raise _Unconfirmed(f"The stored model cannot be rebuilt: {flaw}") from None
    for part in evidence_of(certificate, lambda: corridor, lambda: cast(Model, model)).slices:
        if (fitted := part.model()) is None:
            raise _Unconfirmed("There is a bound, but no model.")
        error = fitted.error_as_fitted(part.corridor, part.certificate.assumptions, claim)
        if error is None:
            raise _Unconfirmed(
                "The guard's assumptions or its ε are not those that the bound needs."
            )
        if certificate.method == ESTIMATE:
            _survey(error, claim)
        else:
            _prove(error, claim, study_on(study, part.samples.domain), len(part.certificate.cells))
    return answer


def _check_answer(
    saved: Plain, study: Study, certificate: Certificate, corridor: Corridor, own: Any
) -> Answer:
    """Answer the goal again, more finely if need be, and see that the stored answer follows."""
    samples = corridor.samples

    @cache
    def model() -> Model:
        found = saved_model(saved, samples, own)
        for part in samples.slices:
            fitted, stated = (
                model_on(found, part.domain),
                on_slice(certificate.assumptions, part.domain),
            )
            if len(part) and (
                fitted is None or (fitted.guarded and not fitted.own_finding(part, stated))
            ):
                raise _Unconfirmed("Its model is missing, or is guarded by other runs than these.")
        return cast(Model, found)

    for rtol in _FINER:
        evidence = evidence_of(certificate, lambda: corridor, model, rtol, study.method.max_cells)
        claim = Answer.restore(saved["answer"], study.goal, evidence)
        overstated = saved["stop"] == "target" and not claim.passed
        unbroken = saved["stop"] == "violated" and not study.goal.broken(samples)
        if claim.kind != certificate.kind or overstated or unbroken:
            raise _Unconfirmed("Its answer does not agree with its certificate or its stop.")
        if (answer := study.goal.answer(evidence)).implies(claim):
            return answer
    raise _Unconfirmed(f"The stored answer does not follow from the runs. They give: {answer}")


def _check_terms(study: Study, saved: Plain, certificate: Certificate, every: Samples) -> None:
    """The certificate must speak of the study and of the runs that the store holds."""
    stated = [item for item in certificate.assumptions if not _is_learnt(item)]
    asked = [item for item in study.assumptions if not _is_learnt(item)]
    guessed = certificate.method == ESTIMATE or any(a.estimated for a in certificate.assumptions)
    guessed |= study.domain.probed
    if len(every) < saved["runs"]:
        raise _Unconfirmed(f"It rests on {saved['runs']:,} runs, and only {len(every):,} are left.")
    if certificate.domain != study.domain:
        raise _Unconfirmed(
            f"Its domain is not that of the study: {certificate.domain}, against {study.domain}."
        )
    if not (
        same(store_assumptions(stated), store_assumptions(asked))
        and same(certificate.noise.max(), every.noise.max())
    ):
        raise _Unconfirmed("Its assumptions or noise are not those of the study.")
    if not (certificate.bound >= 0 and (certificate.bounds >= 0).all()):
        raise _Unconfirmed("A bound must be a number of at least 0.")
    if certificate.kind == "certified" and guessed:
        raise _Unconfirmed("It is called certified, but rests on an estimate.")
    limit = study.goal.error_limit(every)
    if (
        saved["stop"] == "target"
        and limit is not None
        and (certificate.bounds.ravel() > limit).any()
    ):
        raise _Unconfirmed("The target is recorded as met, but the bound is over it.")


def _prove(error: CorridorObjective, claim: Array, study: Study, cells: int) -> None:
    """Split boxes until the bound on each is under the claim."""
    against, domain = _ErrorAgainstClaim(error, claim), study.domain
    budget = None if error.corridor.exact else 20 * cells + 50_000
    refinement = Refinement(against, against.limit, max_cells=budget)
    found = refinement.tighten(rtol=1e9)
    if (found.bounds <= against.limit * (1 + _DIGITS)).all():
        return
    if study.method.published and isinstance(error, ModelError):
        samples = error.corridor.samples
        terms = study.assumptions, study.method, study.compute, study.tolerance(samples)
        if (published_bound(error.function, samples, *terms).bounds <= against.limit).all():
            return
    _refute(error, claim, against.worst)
    where = domain.describe(domain.from_unit(found.low[[found.cell_bounds.argmax()]])[0])
    raise _Unconfirmed(
        f"In {len(found.low):,} cells it could not be proven: near {where} the best bound found "
        f"is {rounded_up(found.cell_bounds.max())}."
    )


def _survey(error: CorridorObjective, claim: Array) -> None:
    """An estimate has no proof to repeat. Its model must still lie within what was learnt."""
    samples = error.corridor.samples
    u = np.vstack([samples.u, samples.region.probes(_PROBES)])
    shares = error.corridor.compute.map(error.at, u, error.footprint) / claim.clip(1e-300, 1e300)
    worst = np.nan_to_num(shares, nan=0, posinf=np.inf).max(1).argmax()
    _refute(error, _SURVEYED * claim, u[worst])


def _refute(error: CorridorObjective, claim: Array, u: Array) -> None:
    """Raise if the error that is allowed at a unit point is over the claim."""
    domain = error.corridor.samples.domain
    allowed = error.corridor.compute.map(error.at, u[None], error.footprint)[0]
    if (over := np.flatnonzero(allowed > claim)).size:
        raise _Unconfirmed(
            f"At {domain.describe(domain.from_unit(u[None])[0])} the runs, the assumptions and the "
            f"model allow an error of {allowed[over[0]]:.6g}"
            + f" in {error.corridor.samples.label(over[0])}." * (len(claim) > 1)
            + "." * (len(claim) == 1)
        )


class _ErrorAgainstClaim(CorridorObjective):
    """The error, altered so that a search stops as soon as a claim is proven or refuted.

    Outputs with an infinite claim are left out. A corridor that is not exact may be wider at a
    point than on its box, so a point a little over the claim refutes nothing, and counts as under.

    Attributes:
        worst: the unit point at which the error was seen largest beside the claim.
    """

    def __init__(self, error: CorridorObjective, claim: Array) -> None:
        super().__init__(error.corridor)
        self.error, self.footprint, self.region = error, error.footprint, error.region
        self.every_level = not error.corridor.exact
        # Where it is affordable, the proof does without the loop's prover, and so checks that too.
        aided = self.region.width > _UNAIDED_INPUTS
        if np.isfinite(claim).all():
            self.prover = error.prover if aided else None
            if envelope := error.envelope:
                own = copy(envelope.objective)
                own.prover = own.prover if aided else None
                self.envelope = envelope._replace(objective=own)
        self.limit = np.where(np.isinf(claim), 1, claim * (1 + _DIGITS) + 1e-300)
        self._limit = error.corridor.compute.tensor(self.limit)
        self._open = error.corridor.compute.tensor(claim).isinf()
        self.worst, self._most = np.full(error.corridor.samples.domain.d, 0.5), 0.0

    def at(self, u: Tensor) -> Tensor:
        shares = torch.where(self._open, 0, self.error.at(u) / self._limit)
        most, row = shares.amax(1).max(0)
        if most > self._most:
            self.worst, self._most = host(u[row]), float(most)
        decisive = shares > (1 if self.corridor.exact else _OUTER)
        return torch.where(decisive, shares, 0.5) * self._limit

    def over(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        bounds, own = self.error.over(boxes)
        return bounds.masked_fill(self._open, 0), own.masked_fill(self._open, 0)

    def split(self, boxes: Boxes, evenly: Tensor | None = None) -> tuple[Boxes, Boxes]:
        return self.error.split(boxes, evenly)


def _is_learnt(assumption: Assumption) -> bool:
    parts = assumption.slices.values() if isinstance(assumption, PerChoice) else [assumption]
    return all(isinstance(part, Learnt) for part in parts)


def _is_own(state: Plain | None) -> bool:
    return state is not None and state["kind"] == OWN
