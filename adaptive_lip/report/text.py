"""A result as `print` shows it."""

from ..arrays import LARGE_FIELD, counted
from ..certificates.certificate import rounded_up
from ..errors import InputError
from ..result import Result
from ..stopping import Stop


def summary(result: Result) -> str:
    goal = result.study.goal
    lines = [
        f"{_headline(result)}; the target is {goal}",
        goal.statement(result.answer, result.certificate),
    ]
    try:
        if result.surrogate is not None and result.stop is not Stop.VIOLATED:
            bare = result.samples.y.shape[1] <= LARGE_FIELD and result.bare_bound
            own = bare and f"; without the guard ≤ {rounded_up(bare)}"
            lines.append(f"  model     {result.surrogate!r}{own or ''}")
            lines += [f"  inputs    {result.ranking}"] * bool(result.ranking)
    except InputError as error:  # a stored campaign whose own model was not handed back
        lines.append(f"  model     {error}")
    if result.stop is Stop.FAILURES and len(result.samples) and len(cells := result.uncovered):
        region = result.domain.describe_extent(cells.low, cells.high)
        lines.append(f"  not covered: parts of {region}")
    return "\n".join([*lines, result.remedy] if result.remedy else lines)


def _headline(result: Result) -> str:
    """How it ended, and what became of the calls."""
    unused = sum(not entry.failed for entry in result.withdrawn)
    counts = {
        "failed": len(result.failures),
        "failed and were tried again": result.calls - len(result.X) - len(result.failures) - unused,
        "set aside": len(result.withdrawn),
        "outside the domain and left out": result.outside,
    }
    aside = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count > 0)
    end = "Unfinished" if result.stop is Stop.INTERRUPTED else f"Stopped at {result.stop.value!r}"
    return f"{end} after {counted(result.calls, 'call')}" + f" ({aside})" * bool(aside)
