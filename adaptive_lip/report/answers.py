"""How an answer is shown: its headline, its run, its levels, and a map of what it rests on."""

from typing import NamedTuple

import numpy as np
import torch

from ..arrays import Array
from ..certificates.certificate import rounded_up
from ..goals.evidence import Known
from ..goals.extreme import Extreme, Maximum
from ..goals.relative import RelativeError
from ..goals.safe_set import Labels, SafeSet
from ..goals.spec import Limited, Verdict
from ..result import Result


class Map(NamedTuple):
    """Values at some points. The goal is content with those up to `limit`."""

    title: str
    values: Array
    limit: float


def asks_error(result: Result) -> bool:
    """Whether the goal is a limit on the absolute error, which the certificate itself answers."""
    return result.study.goal.error_limit(result.samples) is not None


def headline(result: Result) -> str:
    """A few words. The answer's own sentence has the figures, rounded to the safe side."""
    answer, name = result.answer, type(result.study.goal).__name__
    match answer:
        case Extreme(x=None):
            return f"{name} not known"
        case Extreme():
            return f"{name} {'found' if answer.settled else 'not yet settled'}"
        case Verdict():
            return f"The specification {'is ' * (not answer.passed)}{answer.verdict}"
        case Labels():
            return f"At least {np.floor(1000 * answer.share[0]) / 10:g}% of the domain is safe"
        case RelativeError() if np.isfinite(answer.bound):
            return f"Relative error ≤ {rounded_up(100 * answer.bound)}%"
    return f"{name} is {'settled' if answer.settled else 'not settled'}"


def worst_run(result: Result) -> tuple[Array, int] | None:
    """The point and the flat output of the run that the answer names, if it names one."""
    answer = None if asks_error(result) else result.answer
    if isinstance(answer, Extreme | Verdict) and answer.x is not None:
        return answer.x, answer.output or 0
    return None


def levels(result: Result, output: int) -> dict[str, list[float]]:
    """The values of one output that the answer is about, by what a legend calls them."""
    goal, answer = result.study.goal, result.answer
    if isinstance(goal, Limited):
        name, ends = "limit", [end[output] for end in goal.limits(result.samples)]
    elif isinstance(goal, Maximum) and isinstance(answer, Extreme) and answer.output == output:
        name = f"bound on the {type(goal).__name__.lower()}"
        ends = [answer.high if goal.sign > 0 else answer.low]
    else:
        return {}
    return {name: [float(end) for end in ends if np.isfinite(end)]}


@torch.no_grad()
def answer_map(result: Result, X: Array) -> Map:
    """At physical points, over all the outputs."""
    goal, samples, evidence = result.study.goal, result.samples, result.evidence
    if isinstance(goal, Limited):

        def is_open(low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
            """Only a place that a search has settled closes. Others would be halved in vain."""
            if isinstance(goal, SafeSet):
                return (goal.doubt(low, high, samples) > 0) & result.answer.passed
            return (goal.overshoot(low, high, samples).amax(1) > 0) & result.answer.passed

        ends = evidence.interval(X, is_open)
        overshoot = goal.overshoot(torch.tensor(ends[0]), torch.tensor(ends[1]), samples)
        return Map("How far f may pass the limits (green: safe)", overshoot.amax(1).numpy(), 0.0)
    error, compute = evidence.error(goal.error_share(samples)), result.corridor.compute
    u = samples.domain.to_unit(X)
    places = [Known(error, compute.tensor(u[i])) for i in compute.chunks(len(u), error.footprint)]
    if isinstance(goal, Maximum):
        beyond = torch.cat([goal.excess(f, samples).amax(1) for f in places]).cpu().numpy()
        return Map("How far f may pass the worst run", beyond + goal.within, float(goal.within))
    shares = torch.cat([goal.share(f, samples).amax(1) for f in places]).cpu().numpy()
    return Map("Share of the tolerance that is used", shares, 1.0)
