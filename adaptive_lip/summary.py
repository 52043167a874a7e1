"""A result in brief, as plain data. A store keeps it, so that showing it needs no torch."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Plain, same
from .campaign.ledger import Ledger
from .campaign.store import intact
from .domain import Domain

if TYPE_CHECKING:
    from .certificates.certificate import Certificate
    from .result import Result

# What a study file calls each goal.
GOALS = {
    "maximum": "Maximum",
    "minimum": "Minimum",
    "spec": "Spec",
    "safe_set": "SafeSet",
    "relative": "Relative",
}


def summary_of(result: "Result") -> Plain:
    """A result and its certificate in words, and as data."""
    words = {"result": repr(result), "certificate": repr(result.certificate)}
    return words | {"data": result_data(result)}


@intact()
def current_result(ledger: Ledger) -> Plain | None:
    """The document `result`, unless the runs or the study have changed since it was written."""
    saved = ledger.get("result")
    fresh = saved and saved["calls"] == ledger.calls and same(saved["study"], ledger.get("study"))
    return saved if fresh else None


@intact()
def stored_summary(ledger: Ledger) -> Plain | None:
    """That of the current result, if it has one and the outputs have not been renamed since."""
    summary = current_result(ledger) and ledger.get("summary")
    return summary if summary and summary["names"] == list(ledger.outputs.names) else None


def certificate_data(certificate: "Certificate") -> Plain:
    domain = certificate.domain
    return {
        "bound": certificate.bound,
        "kind": certificate.kind,
        "bounds": certificate.bounds,
        "outputs": certificate.names,
        "attained": certificate.attained,
        "worst": dict(
            zip(domain.names, domain.shown(domain.rows(certificate.worst))[0], strict=True)
        ),
        "method": certificate.method,
        "assumptions": [repr(assumption) for assumption in certificate.assumptions],
        "noise": certificate.noise,
        "domain": {name: _axis_data(domain, j) for j, name in enumerate(domain.names)},
        "where": [repr(limit) for limit in domain.limits],
        "samples": certificate.samples,
        "audit": certificate.audit and str(certificate.audit),
        "notes": list(certificate.notes),
    }


def _axis_data(domain: Domain, j: int) -> Any:
    """An input's ends. For a discrete one, what a study file would hold."""
    if j in domain.choices:
        return {"choice": list(domain.choices[j].values)}
    ends = np.array([domain.low[j], domain.high[j]])
    return {"integer": ends.astype(int)} if domain.whole[j] else ends


def result_data(result: "Result") -> Plain:
    certificate = result.certificate
    return {
        "stop": result.stop.value,
        "met": result.met,
        "target": as_data(result.target),
        "answer": result.answer.facts(),
        "calls": result.calls,
        "runs": len(result.X),
        "failures": len(result.failures),
        "outside": result.outside,
        **certificate_data(certificate),
        "remedy": result.remedy,
    }


def as_data(target: Any) -> Any:
    """A result's target as a study file would hold it."""
    names = {kind: key for key, kind in GOALS.items()}
    if not hasattr(target, "arguments"):
        return target
    arguments: Plain = target.arguments()
    return {names.get(type(target).__name__, type(target).__name__): arguments}
