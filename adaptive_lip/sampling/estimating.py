"""The strategy with no constants to go by: learn an error bar, probe it, and audit the result."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, isqrt

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Plain, brief
from ..assumptions.combined import corridor_of
from ..bounds.audit import COVERAGE, Audit, runs_needed
from ..bounds.certificate import Cells, Certificate
from ..bounds.guarded import Held
from ..geometry.picking import untried
from ..learning.atlas import Atlas, fewest_runs
from ..learning.estimate import METHOD, SLACK, Estimate, too_few
from ..learning.flaws import Zoom
from ..learning.patchwork import Blend, Patchwork, stated_limits
from ..samples import Samples
from ..study import Study
from ..surrogates.choice import Model, frozen_for
from ..surrogates.wrapped import Wrapped
from . import placing
from .forecast import Forecast
from .imitation import SHARE, imitate, trained
from .strategy import Request, Standing, Strategy

_GROWTH = 0.15  # of the runs so far: the size of a round
_LEVEL = 0.8  # a round takes the places whose bar is above this share of the aim
_EXPLORE = 0.15  # for each such place, this many runs go where runs are sparsest
_CHECKS = 1.5  # the runs grow by this factor between looks for a jump or noise
_HARMLESS = 1 / 40  # of the target: a jump that a fit can absorb
_FATAL = 0.6  # of the target: noise that leaves too little of it
_PATIENCE = 20_000  # runs before a bound that does not fall is given up on, if there is no noise


@dataclass
class _Memory:
    """What a campaign must know to go on in another process, besides the atlas.

    Attributes:
        turn: counts the changes, so that the later of two memories is known.
        laid: how much of the opening has been proposed.
        aim: the highest bar that will do, in the atlas's units.
        calm: runs since the last surprise that were made while the bars were under the aim.
        check, best: the runs and the highest bar at the last look for flaws, and at the lowest.
        found: shape (m,); the size of the noise or jumps that were found.
        drawn: the points of the audit, drawn after `since` runs. The fit is frozen while it is set.
        barren: a box around the place where runs only fail.
    """

    seed: int
    aim: float
    turn: int = 0
    laid: int = 0
    calm: int = 0
    check: list[float] = field(default_factory=lambda: [0, np.inf])
    best: list[float] = field(default_factory=lambda: [0, np.inf])
    found: Array | float = 0.0
    notes: list[str] = field(default_factory=list)
    trouble: str | None = None
    audits: int = 0
    drawn: Array | None = None
    since: int = 0
    audit_failures: int = 0
    barren: Array | None = None


class Estimating(Strategy):
    """Sample where the learnt bar is highest; once it is low enough and holds, audit."""

    atlas: Atlas

    def __init__(self, study: Study, rng: np.random.Generator) -> None:
        super().__init__(study, rng)
        study.method.check(study.corridor(study.no_samples()))
        self.d, self.coverage = (
            study.domain.d,
            COVERAGE if study.coverage is None else study.coverage,
        )
        self.named = not isinstance(study.surrogate, Held | Patchwork | None)
        self.kept = _Memory(int(rng.integers(2**62)), aim=1 - SHARE * self.named)
        self.zoom: Zoom | None = None
        self.audit: Audit | None = None
        self._saved: Plain | None = None  # an atlas still to be rebuilt
        self._settled: tuple[int, Model | None, Estimate] | None = None
        self._holes, self._zoom_asked = np.empty((0, self.d)), False

    def assess(self, samples: Samples) -> Standing:
        self.glance(samples)
        self._open_atlas(samples)
        kept, self.audit = self.kept, None
        kept.turn += 1
        if self.zoom:
            self._zoom_in(samples, self.zoom)
        if kept.drawn is not None and not self._holds(samples):
            kept.drawn = None
        if kept.drawn is None and not (self.zoom or kept.trouble):
            self._learn(samples)
            self._review(samples)
        if len(samples) < fewest_runs(self.d) or kept.barren is not None:
            return Standing(np.inf, trouble=kept.trouble)
        if kept.drawn is None and not self.named:
            bounds = SLACK * self.atlas.peaks * self.atlas.unit + self.atlas.noise
            return Standing(float(bounds.max()), trouble=kept.trouble)
        if kept.drawn is None:
            return Standing(np.inf, trouble=kept.trouble)
        bound = self._estimate(samples).widened(self.study.targets(samples)).bounds.max()
        return Standing(float(bound), met=self.audit is not None or not self.coverage)

    def propose(self, samples: Samples, request: Request) -> Array:
        kept, n, pending = self.kept, len(samples), request.pending
        allowed = partial(placing.promising, good=samples.u, failed=request.failed)
        size = placing.opening_size(self.d)
        if not kept.laid:
            size = int(np.clip(request.wanted, size, 2 * size))
        if n + len(pending) < size and kept.laid < 4 * size:
            kept.turn += 1
            points = placing.opening(self.d, kept.seed)[kept.laid :]
            rows = np.flatnonzero(allowed(points))[: size - n - len(pending)]
            kept.laid += int(rows[-1]) + 1 if len(rows) else len(points)
            if len(rows):
                return points[rows]
        if n < fewest_runs(self.d) or (len(pending) and (n < size / 2 or self.zoom)):
            return pending[:0]
        kept.turn += 1
        kept.barren = placing.barren(samples.u, request.failed)
        if kept.barren is not None:
            kept.drawn = None
        # The stream follows from the campaign's state, so a new process never draws old points.
        rng = np.random.default_rng([kept.seed, kept.audits, n, len(pending), len(request.failed)])
        if kept.drawn is not None:
            return self._draw(samples, request, rng)
        if self.zoom and self._zoom_asked:  # its runs failed, or were made elsewhere
            self.zoom = None
            self._learn(samples)
        if self.zoom:
            self._zoom_asked = True
            return self.zoom.points[1:-1]
        return self._follow_bars(samples, request, rng)

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        study, kept = self.study, self.kept
        estimate = self._estimate(samples).widened(study.targets(samples))
        model, assumptions = (
            self._settle(samples)[0],
            (*study.assumptions, estimate.learnt(samples)),
        )
        if isinstance(study.surrogate, Held):
            corridor = corridor_of(assumptions, samples, study.compute)
            model = copy(study.surrogate).hold(model, assumptions, corridor, estimate.bounds.max(0))
        assert model is not None
        if len(samples) < fewest_runs(self.d):
            return model, too_few(samples, study.assumptions)
        found = estimate.finding(samples, (*kept.notes, *study.method.unused))
        certificate = replace(Certificate.of(found, METHOD, samples, assumptions), audit=self.audit)
        if kept.barren is None:
            return model, certificate
        (low, high), cells = samples.domain.from_unit(kept.barren), certificate.cells
        ends = " to ".join(f"({samples.domain.describe(end)})" for end in (low, high))
        return model, replace(
            certificate,
            notes=(f"Runs only fail in the box from {ends}.", *certificate.notes),
            bound=np.inf,
            bounds=np.full(samples.shape, np.inf),
            worst=(low + high) / 2,
            cells=Cells(
                np.vstack([cells.low, low]),
                np.vstack([cells.high, high]),
                np.append(cells.bounds, np.inf),
            ),
        )

    def forecast(self, samples: Samples) -> Forecast:
        """Rough: each patch's bar is taken to fall with its spacing to the power of its order."""
        n = len(samples)
        if n < fewest_runs(self.d):
            return Forecast(None)
        if not hasattr(self, "atlas"):
            self.assess(samples)
        patches = self.atlas.patches
        sizes = np.array([len(patch.sites) for patch in patches])
        powers = [min(self.d / (patch.kernel.order + 1), 1.5) for patch in patches]
        growth = np.maximum(self.atlas.peaks.max(1) / self.kept.aim, 1) ** powers
        runs = self.atlas.size * min(sizes @ growth / sizes.sum(), 20)
        if self.kept.drawn is None:
            runs = max(runs, n, placing.opening_size(self.d)) + self._probes(n)
        attempt = self.kept.audits + (self.kept.drawn is None or not len(self.kept.drawn))
        audit = runs_needed(self.coverage, attempt=attempt) if self.coverage else 0
        return Forecast(max(ceil(runs) + audit, n))

    def memory(self) -> Plain:
        atlas = self.atlas.state() if hasattr(self, "atlas") else self._saved
        zoom = self.zoom and {"asked": self._zoom_asked, **vars(self.zoom)}
        return {"kept": dict(vars(self.kept)), "atlas": atlas, "zoom": zoom}

    def recall(self, memory: Plain) -> bool:
        if memory["kept"]["turn"] <= self.kept.turn:
            return False
        self.kept, self._saved, zoom = _Memory(**memory["kept"]), memory["atlas"], memory["zoom"]
        self.zoom = zoom and Zoom(zoom["points"], zoom["odd"])
        self._zoom_asked, self._settled = bool(zoom and zoom["asked"]), None
        vars(self).pop("atlas", None)
        return True

    def _follow_bars(self, samples: Samples, request: Request, rng: np.random.Generator) -> Array:
        """The places with the highest bars. If all are low enough, they are probed all the same."""
        kept, n, pending = self.kept, len(samples), request.pending
        allowed = partial(placing.promising, good=samples.u, failed=request.failed)
        most = max(4, int(_GROWTH * n), min(request.wanted + len(pending), n)) - len(pending)
        highest, first, self._holes = self.atlas.peaks.max(), self._holes, pending[:0]
        level = max(_LEVEL * kept.aim, highest / 30 if kept.barren is None else 0)
        if highest <= kept.aim and kept.barren is None:
            most, level = self._probes(n) - kept.calm - len(pending), -0.5
            if not (kept.calm or len(pending)):
                first = np.vstack([first, self.atlas.tips(0.05 * kept.aim)[: most // 2]])
        first = first[allowed(first) & untried(first, samples.u)]
        most, pending = min(most - len(first), request.batch_size or n), np.vstack([pending, first])
        picks = self.atlas.pick(most, level, pending, allowed)
        extra = int(_EXPLORE * len(picks) * (level > 0) + rng.random())
        spare, taken = rng.random((500 + 4 * extra, self.d)), np.vstack([samples.u, pending, picks])
        return np.vstack([first, picks, placing.farthest(extra, spare[allowed(spare)], taken)])

    def _open_atlas(self, samples: Samples) -> None:
        if hasattr(self, "atlas"):
            return
        target, noise = self.study.targets(samples), samples.noise + self.kept.found
        self.atlas = Atlas(self.d, np.where(noise < target, target - noise, target), noise)
        saved, self._saved, self._settled = self._saved, None, None
        if saved:
            self.atlas.recall(saved, samples)
        else:
            self.atlas.fit(samples)

    def _learn(self, samples: Samples) -> None:
        """Test the predictions that were made for the new runs, and then take them in."""
        atlas, kept, new = self.atlas, self.kept, samples.take(slice(self.atlas.size, None))
        if not len(new):
            return
        blend, highest = Blend.of(atlas, stated_limits((), samples)), atlas.peaks.max()
        compute, trusted = self.study.compute, atlas.size >= fewest_runs(self.d)
        errors = compute.map(blend.to(compute.device), new.u, blend.forward_footprint) - new.y
        errors, bars = (np.abs(errors) - atlas.noise) / atlas.unit, atlas.bar(new.u)
        # A surprise matters if it comes near the bound that would be reported.
        matters = min(SLACK * highest, kept.aim) / 2 + 0.01
        calm = trusted and (errors <= np.maximum(0.7 * bars, matters)).all()
        kept.calm = kept.calm + len(new) * bool(highest <= kept.aim) if calm else 0
        atlas.fit(samples, (errors / np.maximum(bars, 0.02)).max(1) if trusted else 1.0)

    def _review(self, samples: Samples) -> None:
        """Freeze the fit for an audit if it is good enough, or look for why it is not."""
        kept, n, highest = self.kept, len(samples), self.atlas.peaks.max()
        if isinstance(self.study.surrogate, Wrapped):
            function = frozen_for(self.study.surrogate, samples, self.study.compute)
            values = self.study.compute.map(function, samples.u, function.forward_footprint)
            self._judge_model(np.abs(values - samples.y).max(0) - self.atlas.noise)
        if highest > kept.aim:
            if n >= max(_CHECKS * kept.check[0], placing.opening_size(self.d)):
                self._look_for_flaws(samples, highest)
        elif kept.calm >= self._probes(n) and kept.barren is None:
            estimate, target = self._estimate(samples), self.study.targets(samples)
            if not (over := (estimate.bounds > target).any(1)).any():
                kept.drawn = np.empty((0, self.d))
                return
            kept.calm, self._holes = 0, estimate.worst[over]
            self._judge_model(gaps := estimate.gaps.max(0))
            kept.aim = min(0.9 * kept.aim, max(0.95 - (gaps / self.atlas.unit).max(), 0.05))

    def _judge_model(self, gaps: Array) -> None:
        if not (gaps <= 0.9 * self.atlas.unit).all():
            self.kept.trouble = (
                f"{self.study.surrogate!r} stays {brief(gaps)} away from what the runs show, "
                f"against a target of {brief(self.study.target)}, and more runs cannot mend that. "
                "Use surrogate='auto' or Guarded(...), a larger model, or a looser target."
            )

    def _look_for_flaws(self, samples: Samples, highest: float) -> None:
        kept, n = self.kept, len(samples)
        if highest > kept.check[1] / 2:
            worst = self.atlas.patches[self.atlas.peaks.max(1).argmax()]
            ends = worst.suspects()
            if (ends[0] != ends[1]).any():
                self.zoom, self._zoom_asked = Zoom.between(ends, samples.y.shape[1]), False
        kept.check = [n, highest]
        if highest < 0.7 * kept.best[1]:
            kept.best = [n, highest]
        noisy = self.atlas.noise.any()
        if n > max(8 * kept.best[0], 20 * placing.opening_size(self.d) if noisy else _PATIENCE):
            kept.trouble = (
                f"The last {n - int(kept.best[0]):,} runs did not lower the estimate. The "
                f"simulator is too {'noisy' if noisy else 'rough'} for this target: loosen it."
            )

    def _zoom_in(self, samples: Samples, zoom: Zoom) -> None:
        distances, rows = KDTree(samples.u).query(zoom.points, p=np.inf)
        if distances.max() > zoom.spacing / 20:
            return
        kept, target = self.kept, self.study.targets(samples)
        harmless = _HARMLESS * target + 4 * samples.noise + kept.found
        self.zoom, self._zoom_asked = zoom.closer(samples.y[rows], harmless), False
        if not (self.zoom and self.zoom.finished):
            return
        zoom, self.zoom = self.zoom, None
        output = int((zoom.size / harmless).argmax())
        noisy, size = zoom.is_noise(output), zoom.size[output]
        where = samples.domain.describe(samples.domain.from_unit(zoom.points[:1])[0])
        what = "There is solver noise" if noisy else "There is a jump"
        which = f" in output {output}" * (len(target) > 1)
        note = f"{what}{which}: the output changes by {size:.3g} over no distance at {where}."
        kept.notes.append(note)
        found = np.where(zoom.size > harmless, 1.3 * zoom.size, kept.found)
        if (samples.noise + found > _FATAL * target)[zoom.size > harmless].any():
            kept.trouble = f"{note} More runs cannot reach the target. " + (
                "Tighten the solver's tolerance, or loosen the target and state noise=."
                if noisy
                else f"Split the domain at the jump, or set a target above {2.5 * size:.3g}."
            )
        if noisy or not kept.trouble:  # go on with a fit that smooths it over
            kept.found, kept.best = found, [len(samples), np.inf]
            del self.atlas
            self._open_atlas(samples)

    def _probes(self, n: int) -> int:
        """How many runs at the weakest places must be no surprise before an audit."""
        return max(4 * (self.d + 1), isqrt(n))

    def _draw(self, samples: Samples, request: Request, rng: np.random.Generator) -> Array:
        """The points of a new audit, or stand-ins for those of its points that gave no run."""
        kept = self.kept
        assert kept.drawn is not None
        if not len(kept.drawn):
            if len(request.pending):
                return kept.drawn
            kept.audits, kept.since = kept.audits + 1, len(samples)
        needed = runs_needed(self.coverage, attempt=kept.audits)
        kept.audit_failures = len(kept.drawn) - int(untried(kept.drawn, request.failed).sum())
        owed = needed - len(self._audit_runs(samples)) - len(request.pending)
        points = rng.random((max(owed, 0) * (kept.audit_failures < needed), self.d))
        kept.drawn = np.vstack([kept.drawn, points])
        return points

    def _audit_runs(self, samples: Samples) -> Samples:
        assert self.kept.drawn is not None
        since = self.kept.since
        return samples.take(since + placing.answers(self.kept.drawn, samples.u[since:]))

    def _holds(self, samples: Samples) -> bool:
        """Whether the frozen fit has stood up to the runs since. Sets `audit` if that passed."""
        kept, target = self.kept, self.study.targets(samples)
        if (self._estimate(samples).bounds > target).any():
            return False
        if not len(runs := self._audit_runs(samples)):
            return True
        tolerance, model = target + samples.noise, self.conclude(samples)[0]
        errors = np.abs(model.predict(runs.X).reshape(runs.y.shape) - runs.y)
        facts = {"attempt": kept.audits, "failures": kept.audit_failures}
        audit = Audit(runs.X, runs.outputs, errors, tolerance, self.coverage, **facts)
        self.audit = audit if audit.passed else None
        return not audit.misses

    def _estimate(self, samples: Samples) -> Estimate:
        return self._settle(samples)[1].tested(samples.take(slice(self.atlas.size, None)))

    def _settle(self, samples: Samples) -> tuple[Model | None, Estimate]:
        """The bare model and its estimate, from no runs but those that the atlas has."""
        study, size, model = self.study, self.atlas.size, self.study.surrogate
        if self._settled is None or self._settled[0] != size:
            fitted = samples.take(slice(size))
            estimate = Estimate.of(self.atlas, fitted, study.assumptions, study.compute)
            if isinstance(model, Held):
                model = (bare := model.bare()) and trained(bare, fitted, study, self.kept.seed)
            elif model is None or isinstance(model, Patchwork):
                model = Patchwork()._adopt(estimate.blend, fitted.domain, fitted.shape)
            else:
                model, estimate = imitate(model, estimate, fitted, study, self.kept.seed)
            self._settled = size, model, estimate
        return self._settled[1:]
