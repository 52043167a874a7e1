"""The loop over a pool of stored runs, with no simulator."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array, Index, Seed, first_of_each, generator, numbers
from .compute import MEMORY, Compute
from .cores import sharing_cores
from .errors import AssumptionError, InputError, check_options
from .estimation.held_out import audit_rows, audited
from .outputs import Outputs
from .passes import Pass, PassPerChoice
from .result import Result, Round
from .samples import Samples
from .search.refinement import RTOL
from .stopping import TOO_CLOSE, Stop
from .study import Method, Study

_STEP = 2.0  # between the sizes at which a curve is taken
_CLOSE = 1.02  # the rows that an order needs are found to within this factor
_SHORT = "The pool falls short. Run the points in next_points, add them, and replay again."
_SHOWN = 3  # points to run next, in a summary


@sharing_cores()
def replay(
    X: Any,
    y: Any,
    domain: Any,
    assume: Any = None,
    *,
    target: Any,
    surrogate: Any = "auto",
    noise: Any = 0.0,
    held_out: tuple[Any, Any] | None = None,
    rtol: float = RTOL,
    max_cells: int | None = None,
    device: Any = "auto",
    neighbors: str = "auto",
    memory: float = MEMORY,
    rng: Seed = None,
    **unknown: Any,
) -> "Replay":
    """Find how few of some stored runs would have reached a target.

    Args:
        X, y: the pool. Rows that are not finite, are outside the domain or repeat are left out.
        held_out: (X, y) of other runs, drawn uniformly at random, to audit the bound on.

    The other arguments are those of `Loop`.

    Raises:
        AssumptionError: if any rows of the pool refute an assumption, used or not.
    """
    check_options(unknown, replay)
    way, compute = Method("refine", rtol, max_cells), Compute.of(device, neighbors, memory)
    study = Study.of(domain, assume, target, noise, surrogate, way, compute)
    X, (y, names, _) = numbers(study.domain.ordered(X), "X"), Outputs.of(y, "y")
    pool, left_out = _usable(X, y, names, study)
    study.goal.check(pool)
    targets, rng = study.tolerance(pool), generator(rng)
    if held_out is not None:  # bad rows are refused before the work
        audit_rows(lambda X: np.zeros((len(X), len(targets))), held_out, pool, targets)
    try:
        run = (PassPerChoice if len(study.domain.choice_axes) else Pass)(study, pool, rng)
    except AssumptionError as error:
        error.X, error.y = X, y
        raise
    run.certificate = run.certificate.tested_on(pool)
    if held_out is not None:
        run.certificate = audited(run.certificate, run.model.predict, held_out, pool)
    return Replay(run, left_out)


def _usable(
    X: Array, y: Array, names: tuple[str, ...], study: Study
) -> tuple[Samples, dict[str, int]]:
    """The rows that can be used, and how many cannot for each reason."""
    X = X[:, None] if X.ndim == 1 and len(study.domain.names) == 1 else X
    if X.ndim != 2 or y.shape[:1] != X.shape[:1] or not y.size:
        raise InputError(
            f"replay needs X of shape (n, {len(study.domain.names)}) and a row of y for each of at "
            f"least one run; got shapes {X.shape} and {y.shape}."
        )
    finite = np.flatnonzero(np.isfinite(np.c_[X, y.reshape(len(y), -1)]).all(1))
    inside = study.samples(X[finite], Outputs(y[finite], names))
    if not len(inside):
        raise InputError(f"None of the {len(X):,} rows is a finite run inside {study.domain}.")
    # Rows sort far quicker as bytes. Adding 0 makes −0 and 0 alike.
    rows = np.ascontiguousarray(np.c_[inside.X, inside.y] + 0.0)
    first = first_of_each(rows.view(f"V{rows[0].nbytes}").ravel())
    left_out = {
        "not finite": len(X) - len(finite),
        "outside the domain": len(finite) - len(inside),
        "repeated": len(inside) - len(first),
    }
    return replace(inside, rows=finite[inside.rows]).take(first), left_out


class Replay(Result):
    """A result whose `calls` are the rows of a pool that were used.

    Attributes:
        rows: their indices in the X that was given, in the order in which they were chosen.
        available: how many rows could be used.
        left_out: how many could not, for each reason.
    """

    def __init__(self, run: Pass, left_out: dict[str, int]) -> None:
        used, certificate = run.pool.take(run.used), run.certificate
        earlier = [past for past in run.history if past.calls < len(used)]
        super().__init__(
            run.study,
            used.X,
            used.named,
            stop=Stop.BUDGET,
            remedy=_SHORT,
            calls=len(used),
            failures=(),
            history=[*earlier, Round(len(used), certificate.bound)],
            model=lambda: run.model,
            certificate=lambda: certificate,
        )
        self.rows, self.available, self.left_out, self._run = (
            used.rows,
            len(run.pool),
            left_out,
            run,
        )
        if run.standing.broken:
            self.stop, self.remedy = Stop.VIOLATED, ""
        elif self.answer.passed:
            self.stop, self.remedy = Stop.TARGET, ""
        elif run.standing.trouble:
            self.stop, self.remedy = Stop.SURROGATE, run.standing.trouble
        elif run.standing.met and not run.absolute:
            self.stop, self.remedy = Stop.UNDECIDED, TOO_CLOSE

    @cached_property
    def needed(self) -> dict[str, int | None]:
        """The rows that reach the target in each order, to within 2%; None if no number does."""
        if self.stop not in (Stop.TARGET, Stop.VIOLATED):
            return dict.fromkeys(self._orders)
        others = {name: self._fewest(order) for name, order in list(self._orders.items())[1:]}
        return {"chosen": self.calls, **others}

    @cached_property
    def curves(self) -> dict[str, tuple[Round, ...]]:
        """The bound against the rows used, in the "chosen", "stored" and a "random" order."""
        if not self._run.absolute:  # under other goals the bound on the error is not followed
            return dict.fromkeys(self._orders, ()) | {"chosen": self.history[-1:]}
        curves = {}
        for name, order in self._orders.items():
            last = self.needed[name] or len(order)
            steps = np.arange(max(np.log(last / (4 * self.domain.d)) / np.log(_STEP), 1))
            sizes = np.unique(np.ceil(last / _STEP**steps).astype(int)).tolist()
            curves[name] = tuple(Round(n, float(self._run.bounds(order[:n]).max())) for n in sizes)
        curves["chosen"] = (*curves["chosen"][:-1], self.history[-1])
        return curves

    @cached_property
    def next_points(self) -> Array:
        """Shape (k, D): where to run the simulator next, most needed first. Empty unless short."""
        if self.stop is not Stop.BUDGET:
            return self.X[:0]
        points = self._run.next_points(max(self.available // 20, 4 * self.domain.d))
        return self.domain.shown(points)

    @property
    def _orders(self) -> dict[str, Index]:
        run = self._run
        return {"chosen": run.used, "stored": run.everything, "random": run.shuffled}

    def _fewest(self, order: Index) -> int | None:
        def meets(n: int) -> bool:
            return self._run.enough(order[:n])

        few, enough = 0, self.calls
        while not meets(enough):
            if enough == len(order):
                return None
            few, enough = enough, min(3 * enough, len(order))
        while enough > max(_CLOSE * few, few + 1):
            middle = (few + enough) // 2
            few, enough = (few, middle) if meets(middle) else (middle, enough)
        return enough

    def __repr__(self) -> str:
        aside = ", ".join(f"{n:,} {why}" for why, n in self.left_out.items() if n)
        lines = [
            super().__repr__(),
            f"Used {self.calls:,} of {self.available:,} rows"
            + f" (left out: {aside})" * bool(aside),
        ]
        # An estimate from other rows is not probed as the chosen ones' is, so they do not compare.
        if self.stop is Stop.TARGET and self.certificate.kind == "certified":
            for name, rows in list(self.needed.items())[1:]:
                took = "does not reach the target" if rows is None else f"takes about {rows:,}"
                lines.append(f"  {name} order {took}")
        lines += [f"  run next  {self.domain.describe(x)}" for x in self.next_points[:_SHOWN]]
        return "\n".join(lines)
