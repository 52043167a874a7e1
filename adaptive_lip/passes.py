"""One pass of the loop over a pool of stored runs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .arrays import Array, Index
from .certificates.certificate import Certificate
from .certificates.slices import merged
from .certification import certify_samples
from .designs.base import Design, Requirement
from .designs.lookup import design_for
from .estimation.estimate import SLACK
from .estimation.exploration import distinct
from .estimation.patchwork import Patchwork, chart
from .estimation.support import Doubt, doubt_about
from .loop import advance
from .methods import strategy_for
from .result import Round
from .samples import Samples
from .search.refinement import Refinement
from .stopping import Standing
from .strategies.base import Request, Strategy
from .strategies.estimated.strategy import Estimating
from .strategies.per_choice import study_on, together
from .strategies.replay import Pool, coarsest_grid
from .study import Study
from .surrogates.model import Model, Training
from .surrogates.switched import switched

_MORE_ROWS = 1000  # of a large pool, that are fitted besides those in use before all are


class Pass:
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
        study.corridor(pool).check()
        self.used, self.standing = self._follow(strategy)
        every = np.concatenate([self.used, np.delete(self.everything, self.used)])
        if self.standing.met and not self._supports(strategy):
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

    def _supports(self, strategy: Estimating) -> bool:
        """Whether the pool bears the target out. Its nearest rows only stood in for the probes."""

        def harmless(doubt: Doubt) -> bool:
            return bool((self.absolute * SLACK * doubt.bars + doubt.extra <= self.targets).all())

        # Fits of more of the pool are dearer, and closer.
        rows = np.concatenate([self.used, self.shuffled[~np.isin(self.shuffled, self.used)]])
        sizes = sorted({min(len(self.used) + _MORE_ROWS, len(rows)), len(rows)})
        parts = (self.pool.take(np.sort(rows[:size])) for size in sizes)
        return harmless(strategy.doubt(self.pool.take(rows))) or any(
            harmless(doubt_about(chart(part), part)) for part in parts
        )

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
        points = np.vstack([strategy.doubt(pool).places, strategy.query(pool, request)])
        points = distinct(points, pool.u) if len(points) else pool.region.spread(n, self.rng)
        return pool.domain.from_unit(points)


class PassPerChoice(Pass):
    """A pass for each combination of choices that has rows."""

    def __init__(self, study: Study, pool: Samples, rng: np.random.Generator) -> None:
        self.study, self.pool, self.rng, self.everything = study, pool, rng, np.arange(len(pool))
        self.shuffled, self.history = rng.permutation(len(pool)), []
        self.absolute = study.goal.error_limit(pool) is not None
        self._members, parts = pool.domain.by_slice(pool.u), pool.domain.slices()
        self._passes = [
            Pass(study_on(study, own.domain), own, rng) if len(own) else None for own in pool.slices
        ]
        pairs = list(zip(self._passes, self._members, strict=True))
        self.used = np.concatenate([rows[run.used] for run, rows in pairs if run])
        standings = [run.standing if run else Standing(np.inf) for run in self._passes]
        self.standing = together(standings, parts)
        model = switched(
            pool.domain, [run.model if run else None for run in self._passes], pool.shape
        )
        assert model is not None
        certificates = [
            run.certificate if run else Certificate.unbounded("refine", own, study.assumptions)
            for run, own in zip(self._passes, pool.slices, strict=True)
        ]
        self.model, self.certificate = model, merged(certificates, pool.take(self.used))

    def enough(self, rows: Index) -> bool:
        if self.standing.broken:
            return self.study.goal.broken(self.pool.take(rows))
        return all(run and len(own) and run.enough(own) for run, own in self._apart(rows))

    def bounds(self, rows: Index, *, decide: bool = False) -> Array:
        none = np.full(self.pool.y.shape[1], np.inf)
        found = [run.bounds(own) if run and len(own) else none for run, own in self._apart(rows)]
        return np.max(found, axis=0)

    def next_points(self, n: int) -> Array:
        points = []
        for run, own in zip(self._passes, self.pool.slices, strict=True):
            if run is None:
                points.append(own.domain.from_unit(own.region.spread(n, self.rng)))
            elif run.standing.is_open:
                points.append(run.next_points(n))
        return np.vstack([self.pool.X[:0], *points])

    def _apart(self, rows: Index) -> Iterator[tuple[Pass | None, Index]]:
        """Each pass, with those of some rows that are its own, as it counts them."""
        for run, members in zip(self._passes, self._members, strict=True):
            yield run, members.searchsorted(rows[np.isin(rows, members)])
