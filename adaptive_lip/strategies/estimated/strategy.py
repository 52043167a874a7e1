"""The strategy with no constants to go by: learn an error bar, probe it, and audit the result."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np

from ...arrays import Array, Plain
from ...assumptions.combined import corridor_of
from ...certificates.audit import COVERAGE, Audit
from ...certificates.certificate import Certificate
from ...designs.forecast import Forecast
from ...estimation import exploration, extremes
from ...estimation.allowance import seeks_best
from ...estimation.atlas import Atlas, too_few
from ...estimation.estimate import CLAIMED, SLACK, Estimate
from ...estimation.flaws import conflict
from ...estimation.learnt import Learnt
from ...estimation.parts import check_memory
from ...estimation.patchwork import Patchwork
from ...estimation.support import Doubt, doubt_about
from ...estimation.tips import tips
from ...estimation.window import corners, exhausted, unrun
from ...samples import Samples
from ...stopping import Standing
from ...study import Study
from ...surrogates.model import Model
from ...surrogates.wrapped import Pretrained
from ..base import Request, Strategy
from . import diagnosis, failures, picks, surprises
from .auditor import Auditor
from .distillation import SHARE, model_for
from .jumps import LOOKS, JumpFinder
from .memory import Memory, Stage
from .opening import Opening


class Estimating(Strategy):
    """Sample where the learnt bar is highest; once it is low enough and holds, audit.

    `fit` takes in the new runs, `_stage` says what is due, and `query` gives its points.
    """

    rests_on_assumptions = False
    atlas: Atlas

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        self.d = study.domain.d
        self.climbs = seeks_best(study.goal, study.no_samples())
        self.coverage = COVERAGE if study.coverage is None else study.coverage
        model = study.surrogate
        self.named = not (model is None or model.guarded or isinstance(model, Patchwork))
        self.kept = Memory(int(rng.integers(2**62)), aim=CLAIMED - SHARE * self.named)
        self.opening = Opening(study.domain, self.kept.seed, short=study.goal.about_model)
        self.jumps = JumpFinder()
        self.audit: Audit | None = None
        self._saved: Plain | None = None  # an atlas still to be rebuilt
        self._settled: tuple[int, Model | None, Estimate] | None = None
        self._over_target = np.empty((0, self.d))
        self._check_size(study.no_samples())

    @property
    def frozen(self) -> bool:
        """Whether the bars have been probed, and the fit is held still for an audit."""
        return self.kept.audit_points is not None

    @property
    def sampling(self) -> bool:
        return self.frozen

    @property
    def _auditor(self) -> Auditor:
        return Auditor(self.kept, self.coverage)

    def fit(self, samples: Samples) -> None:
        self.review(samples)
        self._open_atlas(samples)
        kept, self.audit, target = self.kept, None, self.study.tolerance(samples)
        kept.turn += 1
        self._conflict = conflict(samples, diagnosis.FATAL * target)
        if self._conflict is not None:
            kept.audit_points = None
            return
        if self.jumps.line:
            self._step_line(samples)
        if self.frozen and not self._holds(samples):
            kept.audit_points = None
            if len(samples) > self.atlas.size:
                # The run that was most off may have seen only the flank of what is there.
                row = self.atlas.size + int(surprises.tested(self.atlas, samples).errors.argmax())
                self._over_target = extremes.around(samples, row, ~self.atlas.idle)
        if not (self.frozen or self.jumps.line or kept.trouble):
            self._learn(samples)
            self._advance(samples)
            if self.frozen and self.coverage and samples.domain.discrete.all():
                # The audit may need no new run, and is then passed at once.
                self._auditor.draw(samples, none := samples.u[:0], none, self._stream(len(samples)))
                self._holds(samples)
        if kept.region and not kept.region.still_fails(samples.u):  # the simulator was mended
            kept.region = None

    def bound(self, samples: Samples) -> Standing:
        kept, target = self.kept, self.study.tolerance(samples)
        if self._conflict is not None:
            return Standing(np.inf, trouble=f"{self._conflict} {diagnosis.CONFLICT}")
        if region := kept.region:
            trouble = region.describe(samples.domain) if region.outlined else None
            return Standing(np.inf, trouble=trouble, failing=region.outlined)
        if self.frozen:
            bound = float(self._stand_by(samples)[0].bounds.max())
            met = self.audit is not None or not self.coverage
            return Standing(bound, met, remaining=None if met else self._auditor.remaining(samples))
        if too_few(samples) or self.named:
            return Standing(np.inf, trouble=kept.trouble)
        bounds = SLACK * self.atlas.peaks * self.atlas.unit + self.atlas.noise
        bounds = self.atlas.absolute(bounds, samples.sizes)
        bound, left = float(max(bounds.max(), target.max())), None
        if self.atlas.shares.max() <= kept.aim:
            runs = max(self._probes_needed(samples) - kept.probes, 1) + self._auditor.size
            left = f"The estimate has yet to be tested, which takes at least {runs:,} more runs."
        return Standing(bound, trouble=kept.trouble, remaining=left)

    def query(self, samples: Samples, request: Request) -> Array:
        points = self._next_points(samples, request)
        if len(points) or len(request.pending) or not samples.domain.discrete.all():
            return points
        # A search may miss the last few points of a domain of whole numbers.
        return unrun(samples.domain, np.vstack([samples.u, request.failed]))[:1]

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        study, kept, target = self.study, self.kept, self.study.tolerance(samples)
        model, (estimate, doubt) = self._settle(samples)[0], self._stand_by(samples)
        assumptions = (*study.assumptions, estimate.learnt(samples))
        if study.surrogate is not None:
            corridor = corridor_of(assumptions, samples, study.compute)
            limits = estimate.bounds.max(0), None, study.goal.error_share(samples)
            model = study.surrogate.finished(model, assumptions, corridor, *limits)
        assert model is not None
        clash = conflict(samples, diagnosis.HARMLESS * target)
        notes = (*([clash] if clash else []), *kept.notes, *study.method.unused)
        # What an earlier study learnt has tested the runs and the fit. This estimate replaces it.
        stated = tuple(item for item in study.assumptions if not isinstance(item, Learnt))
        if kept.region and doubt and not doubt.fatal:  # its note would name places that only fail
            doubt = None
        certificate = estimate.certificate(samples, stated, notes, doubt)
        certificate = replace(certificate, audit=self.audit)
        return model, kept.region.voids(certificate) if kept.region else certificate

    def review(self, samples: Samples) -> None:
        self._check_size(samples)
        super().review(samples)

    def doubt(self, samples: Samples) -> Doubt:
        """Why these runs may not support an estimate. The fitted ones must come first."""
        return doubt_about(self.atlas, samples)

    def distrust(self) -> None:
        """Reopen the fit, as the runs that were to test its bars could not be made."""
        self.kept.audit_points = None

    def forecast(self, samples: Samples) -> Forecast:
        n = len(samples)
        if too_few(samples):
            return Forecast(None)
        if not hasattr(self, "atlas"):
            self.assess(samples)
        runs = self.atlas.runs_to_reach(self.kept.aim)
        if not self.frozen:
            runs = max(runs, n, self.opening.least) + self._probes_needed(samples)
        calls, domain = ceil(runs) + self._auditor.size, samples.domain
        if domain.discrete.all():  # no point is run twice
            calls = min(calls, round(domain.cover.volume * np.prod(domain.span + 1)))
        return Forecast(max(calls, n))

    def memory(self) -> Plain:
        atlas = self.atlas.state() if hasattr(self, "atlas") else self._saved
        spent = self.kept.audits - (self.audit is not None)
        return {
            "kept": self.kept.state(),
            "atlas": atlas,
            "zoom": self.jumps.state(),
            "spent": spent,
        }

    def recall(self, memory: Plain) -> bool:
        if not memory["kept"]:  # runs were withdrawn, which gives back no risk of a failed audit
            self.kept.audits = max(self.kept.audits, memory.get("spent", 0))
            return False
        if memory["kept"]["turn"] <= self.kept.turn:
            return False
        self.kept, self._saved = Memory.restore(memory["kept"]), memory["atlas"]
        self.jumps, self._settled = JumpFinder.restore(memory["zoom"]), None  # its name in a store
        if self.opening.seed != self.kept.seed:
            self.opening = replace(self.opening, seed=self.kept.seed)
        vars(self).pop("atlas", None)
        return True

    def _check_size(self, samples: Samples) -> None:
        least = self.opening.least + self._auditor.size
        check_memory(max(len(samples), least), samples.y.shape[1])

    # Which points next.

    def _next_points(self, samples: Samples, request: Request) -> Array:
        kept, n, pending = self.kept, len(samples), request.pending
        if len(points := self._opening(samples, request)) or not n:
            return points
        kept.turn += 1
        rng = self._stream(n, len(pending), len(request.failed))
        while not len(pending) and self.jumps.has_no_run_left(samples, request.failed):
            self._step_line(samples, overdue=True)
            if not self.jumps.line:
                self._learn(samples)
        self._auditor.strike_off(samples, request.failed)
        streak = failures.longest_streak(request.failed, samples.u)
        stage, kept.unsure = self._stage(samples, len(pending), streak), streak > 0
        if stage is Stage.CHECKING_FAILURES:
            points = self._check_failures(samples, request, rng)
        if kept.trouble or (kept.region and kept.region.outlined):
            # The loop hears of this from `bound`, which it calls once there is one more run.
            return exploration.beside(samples.region, samples.u, request.failed, rng)[
                : not len(pending)
            ]
        if stage is Stage.CHECKING_FAILURES or stage is Stage.OPENING:
            return points
        if stage is Stage.LOCATING_A_JUMP:
            return self.jumps.points(samples, pending, request.failed)
        if stage is Stage.AUDITING:
            return self._auditor.draw(samples, pending, request.failed, rng)
        tries = failures.retries(request.failed, samples, pending, rng)
        request = replace(request, pending=np.vstack([pending, tries]))
        if stage is Stage.REFINING:
            return np.vstack([tries, self._refine(samples, request, rng)])
        return np.vstack([tries, self._probe(samples, request)])

    def _stream(self, *counts: int) -> np.random.Generator:
        """It follows from the campaign's state, so a new process never draws old points."""
        return np.random.default_rng([self.kept.seed, self.kept.audits, *counts])

    def _stage(self, samples: Samples, pending: int, streak: int) -> Stage:
        """What is due, given the longest streak of failures at one place."""
        if pending and len(samples) < self.opening.least / 2:
            return Stage.OPENING
        if self.jumps.line:
            return Stage.LOCATING_A_JUMP
        if streak >= (1 if self.frozen or too_few(samples) else failures.STREAK):
            return Stage.CHECKING_FAILURES
        if too_few(samples):
            return Stage.OPENING
        if self.frozen:
            return Stage.AUDITING
        return Stage.REFINING if self.atlas.shares.max() > self.kept.aim else Stage.PROBING

    def _opening(self, samples: Samples, request: Request) -> Array:
        """What is left of the even start. A wide pool of workers gets up to twice as much."""
        size = self._opening_size(samples)
        if not self.kept.opened:
            size = int(np.clip(request.wanted, size, 2 * self.opening.most))
        return self.opening.up_to(size, self.kept, samples, request)

    def _opening_size(self, samples: Samples) -> int:
        if not len(samples) or self.frozen or self.jumps.line:
            return self.opening.least
        return self.opening.size(samples, self.atlas)

    def _check_failures(
        self, samples: Samples, request: Request, rng: np.random.Generator
    ) -> Array:
        kept, good, failed = self.kept, samples.u, request.failed
        if not len(failures.inside_region(failed, good)):
            return failures.retries(failed, samples, request.pending, rng)
        if len(request.pending):
            return good[:0]
        kept.region, kept.audit_points = failures.FailingRegion.of(failed, good, kept.region), None
        return failures.outline(failed, samples, rng)

    def _refine(self, samples: Samples, request: Request, rng: np.random.Generator) -> Array:
        first = self._after_urgent([] if self.kept.searched else [self._search(samples)])
        return picks.refining(self.atlas, samples, request, first, self.kept.aim, rng)

    def _probe(self, samples: Samples, request: Request) -> Array:
        """Runs where the bars are likeliest to be wrong: corners, extremes and the highest bars."""
        kept, first = self.kept, [samples.u[:0] if self.climbs else corners(samples.domain)]
        most = self._probes_needed(samples) - kept.probes - len(request.pending)
        starting = not (kept.probes or len(request.pending))
        if starting or not kept.searched:
            first.append(self._search(samples))
        if starting:
            first.append(self._first_probes(samples, most))
        most = max(most, not len(request.pending))  # it takes a new run to move on
        return picks.highest_bars(
            self.atlas, samples, request, self._after_urgent(first), most, -np.inf
        )

    def _first_probes(self, samples: Samples, most: int) -> Array:
        return picks.first_probes(self.atlas, samples, self.opening, self.kept.aim, most)

    def _after_urgent(self, places: list[Array]) -> Array:
        """The places that were seen to be over the target, each only once, and then these."""
        urgent, self._over_target = self._over_target, self._over_target[:0]
        return np.vstack([urgent, *places])

    def _probes_needed(self, samples: Samples) -> int:
        return picks.probes_needed(self.atlas, samples, self.kept, self.opening, self.climbs)

    def _search(self, samples: Samples) -> Array:
        self.kept.searched = True
        return extremes.places_to_try(self.atlas, samples)

    # What the new runs show.

    def _open_atlas(self, samples: Samples) -> None:
        if not hasattr(self, "atlas"):
            saved, self._saved, self._settled = self._saved, None, None
            self.atlas = self._new_atlas(samples, saved)

    def _reopen_atlas(self, samples: Samples) -> None:
        del self.atlas
        self._open_atlas(samples)
        self.kept.lowest = [len(samples), np.inf]

    def _new_atlas(self, samples: Samples, saved: Plain | None) -> Atlas:
        target, noise = self.study.tolerance(samples), samples.noise + self.kept.roughness
        atlas = Atlas(self.d, np.where(noise < target, target - noise, target), noise)
        if saved:
            atlas.recall(saved, samples)
        else:
            atlas.fit(samples)
        return atlas

    def _learn(self, samples: Samples) -> None:
        surprises.learn(self.atlas, samples, self.kept)

    def _advance(self, samples: Samples) -> None:
        if isinstance(self.study.surrogate, Pretrained):
            function = self.study.surrogate.for_samples(samples, self.study.compute)
            values = self.study.compute.map(function, samples.u, function.forward_footprint)
            self._judge_model(np.abs(values - samples.y).max(0) - self.atlas.noise)
        self._move_on(samples)

    def _move_on(self, samples: Samples) -> None:
        """Freeze the fit for an audit if it is good enough, or look for why it is not."""
        kept, n, highest = self.kept, len(samples), self.atlas.shares.max()
        needed = self._probes_needed(samples)
        probed = kept.probes >= needed and kept.searched
        kept.tips_start = (kept.tips_start or kept.probes) if probed else 0
        if highest > kept.aim:
            if n >= max(LOOKS * kept.last_look[0], self.opening.most):
                self.jumps.look(self.atlas, samples, kept)
        elif exhausted(samples.domain, samples.u):
            self._freeze(samples)
        elif probed and not kept.unsure:
            in_vain = kept.probes - kept.tips_start >= needed
            points = samples.u[:0] if in_vain else tips(self.atlas, kept.aim)
            if len(points := exploration.distinct(points, samples.u)):
                self._over_target = np.vstack([self._over_target, points])
            else:
                self._freeze(samples)

    def _freeze(self, samples: Samples) -> None:
        """If the model too is within the target. If not, run where it is not."""
        kept, estimate, target = self.kept, self._estimate(samples), self.study.tolerance(samples)
        if not (over := (estimate.bounds > target).any(1)).any():
            kept.audit_points = np.empty((0, self.d))
            return
        kept.probes, self._over_target = 0, estimate.worst[over]
        self._judge_model(gaps := estimate.gaps)
        # Aim lower: at what the model's gap leaves of the target, and by a tenth at least.
        kept.aim = min(0.9 * kept.aim, max(0.95 - (gaps / self.atlas.unit).max(), 0.05))

    def _judge_model(self, gaps: Array) -> None:
        """Give up on a model whose distance from the runs leaves too little of the target."""
        if not (gaps <= 0.9 * self.atlas.unit).all():
            self.kept.trouble = diagnosis.poor_model(self.study, gaps)

    def _step_line(self, samples: Samples, *, overdue: bool = False) -> None:
        if self.jumps.step(samples, self.kept, self.study, self._target_near, overdue=overdue):
            self._reopen_atlas(samples)

    def _holds(self, samples: Samples) -> bool:
        """Whether the frozen fit has stood up to the runs since. Sets `audit` if that passed."""
        if self._strays(samples) or extremes.sets_record(self.atlas, samples, self.atlas.size):
            return False
        # The first release froze a fit with no search for extremes.
        if not self.kept.searched and self.doubt(samples).extra.any():
            return False
        audit = self._auditor.judge(samples, self._measure(samples))
        self.audit = audit if audit and audit.passed and not audit.misses else None
        return not (audit and audit.misses)

    def _strays(self, samples: Samples) -> bool:
        """Whether a run since the fit was frozen is off by over half of what is allowed."""
        over = (self._estimate(samples).bounds > self.study.tolerance(samples)).any()
        return bool(over) or surprises.refutes_bars(self.atlas, samples)

    def _measure(self, samples: Samples) -> Callable[[Samples], tuple[Array, Array]]:
        """The model's errors on an audit's runs, and the errors that are allowed."""
        model, target = self.conclude(samples)[0], self.study.tolerance(samples)
        return lambda runs: (np.abs(model.predict(runs.X).reshape(runs.y.shape) - runs.y), target)

    def _target_near(self, samples: Samples, y: Array) -> Array:
        """Shape (m,): the error that is allowed where the outputs are like these."""
        return self.study.tolerance(samples)

    # The model and its estimate.

    def _stand_by(self, samples: Samples) -> tuple[Estimate, Doubt | None]:
        """The estimate to state, with further margins unless its bars have been probed."""
        estimate, doubt = self._estimate(samples), None
        if not self.frozen:
            estimate = estimate.widened(doubt := self.doubt(samples))
        return estimate.up_to(self.study.tolerance(samples)), doubt

    def _estimate(self, samples: Samples) -> Estimate:
        return self._settle(samples)[1].tested(samples.take(slice(self.atlas.size, None)))

    def _settle(self, samples: Samples) -> tuple[Model | None, Estimate]:
        """The bare model and its estimate, from no runs but those that the atlas has."""
        study, size = self.study, self.atlas.size
        if self._settled is None or self._settled[0] != size:
            fitted = samples.take(slice(size))
            estimate = Estimate.of(self.atlas, fitted, study.assumptions, study.compute)
            self._settled = size, *model_for(estimate, fitted, study, self.kept.seed)
        return self._settled[1:]
