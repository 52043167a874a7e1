"""The estimating loop's last stage: uniform runs against a fit that is held still."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ...arrays import Array, counted
from ...certificates.audit import CONFIDENCE, Audit, part_of_risk, runs_needed
from ...estimation.exploration import answers, distinct
from ...estimation.parts import row_parts
from ...geometry.picking import untried
from ...samples import Samples
from .memory import Memory

_FAILURES = 4  # failed runs, for each that an audit needs, after which it is given up
_KEPT = 100_000  # with more outputs, an audit keeps the errors only at each run's worst nodes

# For some runs: the errors (n, m), and those that are allowed, (m,) or (n, m).
Measure = Callable[[Samples], tuple[Array, Array]]


@dataclass(frozen=True)
class Auditor:
    """Draws an audit's points, and judges their runs. Its state is in `kept`."""

    kept: Memory
    coverage: float

    @property
    def size(self) -> int:
        """The runs of the audit that is under way, or else of the next."""
        points = self.kept.audit_points
        attempt = self.kept.audits + (points is None or not len(points))
        return runs_needed(self.coverage, part=part_of_risk(attempt)) if self.coverage else 0

    def strike_off(self, samples: Samples, failed: Array) -> None:
        """Drop the points that failed, lest a try beside one be taken for its run."""
        if (points := self.kept.audit_points) is not None:
            live = untried(points, failed) | ~untried(points, samples.u)
            self.kept.audit_points = points[live]
            self.kept.audit_failures += int((~live).sum())

    def draw(
        self, samples: Samples, pending: Array, failed: Array, rng: np.random.Generator
    ) -> Array:
        """The points of a new audit, or replacements for those of its points that gave no run.

        Among whole numbers a draw may fall on a run, or on another draw, and then costs no call.
        """
        kept, drawn, needed = self.kept, self.kept.audit_points, self.size
        assert drawn is not None
        if not len(drawn):
            if len(pending):
                return drawn
            kept.audits, kept.audit_start, kept.audit_failures = kept.audits + 1, len(samples), 0
        if samples.domain.discrete.all():
            while (owed := needed - len(drawn)) > 0 and kept.audit_failures < _FAILURES * needed:
                kept.audit_points = np.vstack([drawn, samples.region.draw(owed, rng)])
                self.strike_off(samples, failed)
                drawn = kept.audit_points
            return distinct(drawn, np.vstack([samples.u, pending]))
        owed = max(needed - len(self._runs(samples)[0]) - len(pending), 0)
        points = samples.region.draw(owed * (kept.audit_failures < _FAILURES * needed), rng)
        kept.audit_points = np.vstack([drawn, points])
        return points

    def judge(self, samples: Samples, measure: Measure) -> Audit | None:
        """What the runs so far show; None before the first."""
        runs, moved = self._runs(samples)
        if not len(runs):
            return None
        errors, limits = _measured(runs, measure)
        attempt, failures = self.kept.audits, self.kept.audit_failures
        terms = self.coverage, CONFIDENCE, attempt, failures, part_of_risk(attempt), moved
        return Audit(runs.X, runs.outputs, errors, limits, *terms)

    def remaining(self, samples: Samples) -> str:
        left = self.size - len(self._runs(samples)[0])
        return f"Only the audit is left, which takes {counted(left, 'more run')}."

    def _runs(self, samples: Samples) -> tuple[Samples, float]:
        """Those that stand for its points, and how far rounding has moved them."""
        points, start = self.kept.audit_points, self.kept.audit_start
        assert points is not None
        if samples.domain.discrete.all():
            return samples.take(KDTree(samples.u).query(points[~untried(points, samples.u)])[1]), 0
        rows, moved = answers(points, samples.u[start:])
        if len(rows) and rows[-1] == len(rows) - 1:  # a slice takes no copy of a field
            return samples.take(slice(start, start + len(rows))), moved
        return samples.take(start + rows), moved


def _measured(runs: Samples, measure: Measure) -> tuple[Array, Array]:
    """The errors, and those that are allowed with the noise."""
    parts = [runs.take(rows) for rows in row_parts(*runs.y.shape)]
    nodes = np.arange(len(runs.noise))
    if len(nodes) > _KEPT:
        worst = []
        for errors, limits in map(measure, parts):
            worst += [errors.argmax(1), (errors - limits - runs.noise).argmax(1)]
        nodes = np.unique(np.concatenate(worst))
    kept = [
        (errors[:, nodes], (limits + runs.noise)[..., nodes])
        for errors, limits in map(measure, parts)
    ]
    each, allowed = zip(*kept, strict=True)
    return np.vstack(each), np.vstack(allowed) if allowed[0].ndim == 2 else allowed[0]
