"""The loop over a pool of stored runs, with no simulator."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array, Index, Seed, generator, numbers
from .certificates.certificate import Certificate
from .certification import certify_samples
from .compute import MEMORY, Compute
from .cores import sharing_cores
from .designs.base import Design, Requirement
from .designs.lookup import design_for
from .errors import AssumptionError, InputError, check_options
from .estimation.exploration import distinct
from .estimation.held_out import audit_rows, audited
from .estimation.patchwork import Patchwork, chart
from .estimation.support import Doubt, doubt_about
from .loop import advance
from .methods import strategy_for
from .outputs import Outputs
from .result import Result, Round
from .samples import Samples
from .search.refinement import RTOL, Refinement
from .stopping import TOO_CLOSE, Standing, Stop
from .strategies.base import Request, Strategy
from .strategies.estimated.strategy import Estimating
from .strategies.replay import Pool, coarsest_grid
from .study import Method, Study
from .surrogates.model import Model, Training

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
        study.corridor(pool).check()
        run = _Pass(study, pool, rng)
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
    first = np.sort(np.unique(np.c_[inside.X, inside.y], axis=0, return_index=True)[1])
    left_out = {
        "not finite": len(X) - len(finite),
        "outside the domain": len(finite) - len(inside),
        "repeated": len(inside) - len(first),
    }
    return replace(inside, rows=finite[inside.rows]).take(first), left_out


class _Pass:
    """One pass of the loop over a pool. `used` counts among the pool's usable rows."""

    model: Model
    certificate: Certificate

    def __init__(self, study: Study, pool: Samples, rng: np.random.Generator) -> None:
        self.study, self.pool, self.rng, self.everything = study, pool, rng, np.arange(len(pool))
        self.targets, self.shuffled = study.tolerance(pool), rng.permutation(len(pool))
        self.history: list[Round] = []
        self.absolute = study.goal.error_limit(pool) is not None
        strategy = self._strategy()
        self.estimated = isinstance(strategy, Estimating)
        if isinstance(strategy, Estimating):
            self._estimate(strategy)
        else:
            self._certify(strategy)

    def _certify(self, whole: Strategy) -> None:
        """The whole pool is bounded first: no part of it does better."""
        pool = self.pool
        self.strategy = whole
        self.standing = self._assess(whole, self.everything)
        if self.standing.met or self.standing.broken:
            strategy, grid = self._strategy(), self._grid_design()
            rows = coarsest_grid(pool, grid, self._meets) if grid else None
            if rows is None:
                rows, standing = self._follow(strategy)
            else:
                standing = self._assess(strategy, rows)
            if standing.met == self.standing.met and standing.broken == self.standing.broken:
                self.used, self.strategy, self.standing = rows, strategy, standing
        if self.strategy is whole:
            self.used, self.history = self.everything, []
        self.model, self.certificate = self.strategy.conclude(pool.take(self.used))

    def _estimate(self, strategy: Estimating) -> None:
        study, pool, self.strategy = self.study, self.pool, strategy
        self.used, self.standing = self._follow(strategy)
        every = np.concatenate([self.used, np.setdiff1d(self.everything, self.used)])
        if self.standing.met and not self._reaches_extremes(strategy, every):
            strategy.distrust()
            self.used, self.standing = every, Standing(np.inf)
        self.model, self.certificate = strategy.conclude(pool.take(self.used))
        if not self.standing.met and not self.model.guarded:
            # With no rows left to probe it, the estimate keeps the whole margin that `certify` has.
            self.used = every
            if study.surrogate is None:
                self.model = Patchwork().train(Training(pool, study.assumptions))
            terms = study.assumptions, study.method, study.compute
            self.certificate = certify_samples(self.model, pool, *terms)

    def _reaches_extremes(self, strategy: Estimating, every: Index) -> bool:
        """Whether the pool comes near the extremes. Its nearest rows stood in for the probes."""

        def harmless(doubt: Doubt | None) -> bool:
            return doubt is None or bool((doubt.extra <= self.targets).all())

        # A fit of the whole pool is dearer, and closer.
        pool = self.pool.take(every)
        return harmless(strategy.doubt(pool)) or harmless(doubt_about(chart(pool), pool))

    def _follow(self, strategy: Strategy) -> tuple[Index, Standing]:
        def missed(used: Index) -> Index:
            """An estimate is tested on every row that it has not seen."""
            if not self.estimated:
                return used[:0]
            model, certificate = strategy.conclude(self.pool.take(used))
            errors = np.abs(model.predict(self.pool.X).reshape(self.pool.y.shape) - self.pool.y)
            excess = (errors - self.pool.noise - certificate.bounds.ravel()).max(1)
            excess[used] = 0
            return np.argsort(-excess)[: min(np.count_nonzero(excess > 0), 1 + len(used) // 20)]

        aspect = self.study.corridor(self.pool.take(slice(1))).aspect
        source = Pool(self.pool, aspect, missed, self.rng)
        while (standing := source.standing) is None:
            advance(strategy, source, source.request())
        self.history += [Round(*step) for step in source.history]
        return source.used, standing

    def _strategy(self) -> Strategy:
        return strategy_for(replace(self.study, coverage=0.0), self.rng)

    def _meets(self, rows: Index) -> bool:
        """Whether some rows settle the goal, as a yes or as a no."""
        standing = self._assess(self._strategy(), rows)
        return standing.met or standing.broken

    def _assess(self, strategy: Strategy, rows: Index) -> Standing:
        samples = self.pool.take(rows)
        return self.study.goal.judged(strategy.assess(samples), samples)

    def enough(self, rows: Index) -> bool:
        """Whether these rows would have done, with the model that was chosen."""
        if self.absolute:
            return bool((self.bounds(rows, decide=True) <= self.targets).all())
        return self._meets(rows)

    def _grid_design(self) -> Design | None:
        """The design that the assumptions ask for, if it is a tensor grid."""
        if not self.absolute:
            return None
        need = Requirement(self.targets - self.pool.noise, guarded=True)
        design = design_for(self.study.corridor(self.pool.take(slice(0))), need)
        return design if design and design.ordered else None

    def bounds(self, rows: Index, *, decide: bool = False) -> Array:
        """Shape (m,): the bound that some rows give; to `decide`, tight only near the target."""
        study, samples = self.study, self.pool.take(rows)
        if self.estimated:
            model = Patchwork().train(Training(samples, study.assumptions))
            terms = study.assumptions, study.method, study.compute
            return certify_samples(model, samples, *terms).bounds.ravel()
        corridor = study.corridor(samples)
        error = self.model.error(corridor)
        search = Refinement(error, self.targets, max_cells=study.method.max_cells)
        if decide and search.missed:
            return np.full_like(self.targets, np.inf)
        return search.tighten(0.5 if decide else 0.05).bounds

    def next_points(self, n: int) -> Array:
        pool, nowhere = self.pool, self.pool.u[:0]
        request = Request(nowhere, nowhere, n, max(n, 100_000), worst_first=not self._grid_design())
        if not self.estimated:
            return pool.domain.from_unit(self.strategy.query(pool, request))
        strategy = Estimating(replace(self.study, coverage=0.0), self.rng)
        strategy.assess(pool)
        doubt = strategy.doubt(pool)
        points = np.vstack([doubt.places if doubt else nowhere, strategy.query(pool, request)])
        points = distinct(points, pool.u) if len(points) else pool.region.spread(n, self.rng)
        return pool.domain.from_unit(points)


class Replay(Result):
    """A result whose `calls` are the rows of a pool that were used.

    Attributes:
        rows: their indices in the X that was given, in the order in which they were chosen.
        available: how many rows could be used.
        left_out: how many could not, for each reason.
    """

    def __init__(self, run: _Pass, left_out: dict[str, int]) -> None:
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
        return self._run.next_points(max(self.available // 20, 4 * self.domain.d))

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
        if self.stop is Stop.TARGET:
            for name, rows in list(self.needed.items())[1:]:
                took = "does not reach the target" if rows is None else f"takes about {rows:,}"
                lines.append(f"  {name} order {took}")
        lines += [f"  run next  {self.domain.describe(x)}" for x in self.next_points[:_SHOWN]]
        return "\n".join(lines)
