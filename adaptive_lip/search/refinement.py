"""The largest value of an objective over its region, by splitting the boxes that may hold it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ..arrays import FIELD, ROUNDING, Array, Mask
from ..band import Boxes
from ..compute import host
from ..cores import sharing_cores
from ..region import SMALLEST, Box
from .finding import Finding
from .leaves import Leaves
from .objective import Objective, Prover

Excuse = Callable[[Array], Mask]  # which of some points cannot be helped by a run

RTOL = 0.01
ALLOWANCES = 4  # a bound on a box holds the corridor's allowance for rounding up to so many times
_WORK = 4e8  # the default budget, in cells times outputs
_CELLS = 20_000_000
# The effort (see `Corridor.effort`) that may go on a bound when no target hangs on it: about five
# seconds' worth, and more in proportion past so many samples.
_EFFORT, _FEW_SAMPLES = 5e8, 200
_FEW_INPUTS = 3  # up to which refinement ends by itself, so that a bound with no target gets it all
_SEARCH = 0.2  # the share of that effort that goes on placing holes, once one is known
_PROBES = 256  # boxes of a chunk, at least, in which the objective is also taken at a point
_PROBED, _FEWEST_PROBES = 2**22, 8  # values and points, at which an envelope is put to the test
_LOOSE = 1.05  # times what is attained: a cap within this is not worth the whole budget
_HOLE = 1.5  # a box over the target is left unsplit once its bound is this near a value in it
_SHALLOW = 0.2  # of the deepest hole's excess over the target
_BATCH = 300_000  # floats of work that take about as long as the steps around any batch do
_OUTSIDE = 1000  # tiny boxes for each sample that are split in search of a point of the region
_FAR = 4  # tiny half-widths from a box: a run farther off may not settle it
_PASSES = 8  # of the search for holes, at most
_PARTS = 16  # of a prover's, which take as long as one cell of the budget
_SHARES = 512  # into which what is left of the budget is divided for it, at least
_TRIALS, _GIVEN_UP = 8, 0.25  # boxes that it tries first, and the share that may run out of parts
_CROWDED = 8  # samples in a box, on average, past which it is quicker to split the box first
_CLOSE = 1.2  # times what is attained: a higher threshold is soon proven without it
_NEAR_PEAK = 0.02  # of the target: how near it comes to the top of a hole
_TOO_CLOSE = 1e-4  # in a tiny box, an error within this share of the target counts as over


def modest_cells(objective: Objective) -> int:
    """The cells that some seconds' work pays for."""
    return int(_EFFORT * max(objective.samples / _FEW_SAMPLES, 1) / objective.effort) + 1


class Refinement:
    """Branch and bound: boxes that cover the region, with bounds that hold wherever it stops.

    Args:
        target: shape (columns,), above 0. A bound that can be brought under it is.
        leaves: those of an earlier refinement with the same target, whose objective was nowhere
            lower than this one, as when it had only some of these samples.
        max_cells: the work budget. By default, most of it is kept for reaching a target.
    """

    def __init__(
        self,
        objective: Objective,
        target: Array | None = None,
        leaves: Leaves | None = None,
        max_cells: int | None = None,
    ) -> None:
        self.objective, self.compute, self.region = objective, objective.compute, objective.region
        d, m, tensor = self.region.d, objective.columns, self.compute.tensor
        self._hull = self.region.hull(self.compute.device)
        self._ranges = (self._hull.half > 0) & (tensor(self.region.levels) == 0)
        # A half-width that is tiny beside the spacing of the samples.
        self._tiny = 0.01 / max(objective.samples, 1) ** (1 / self.region.width)
        self._room = int(self.compute.memory / (6 * 8 * (2 * d + 4)))  # for leaves, and copies
        # Stopping short of a target costs simulator runs, so that budget grows with the design.
        cells = (
            _CELLS if target is None else np.clip(objective.samples * 4.0 ** (d + 1), _CELLS, _WORK)
        )
        self.max_cells = int(max_cells or min(cells, _WORK / m))
        self._modest = self.max_cells
        if not max_cells and (target is not None or d > _FEW_INPUTS or m > FIELD):
            self._modest = min(modest_cells(objective), self.max_cells)
        self.target = None if target is None else tensor(target)
        self.leaves = leaves or Leaves.unknown(self._hull)
        self.spent = False
        # Below this, a bound is rounding, and no splitting brings it nearer to what is attained.
        self._floor = tensor(objective.rounding + 1e-300)
        self.attained, self.worst = self._floor - np.inf, self._hull.centre[0]
        likeliest = self.leaves[self.leaves.score.topk(min(_PROBES, len(self.leaves))).indices]
        self.peaks, self._heights = np.empty((0, d)), np.empty(0)
        inherited = host(self._probes(likeliest.boxes, likeliest.score))
        self._cap = self._floor + np.inf  # what a search of the envelope, the outline, has proven
        self._outline: Refinement | None = None
        self._outlined = False  # whether the last holes were the outline's
        if envelope := objective.envelope:
            work = max_cells and max(max_cells, int(_SEARCH * modest_cells(envelope.objective)))
            limit = None if target is None else envelope.within(target).min(keepdims=True)
            self._outline = Refinement(envelope.objective, limit, max_cells=work)
        self.scout(self._affordable(np.vstack([self.region.probes(64), inherited])))
        usable = self.attained.abs().nan_to_num(posinf=1.0) + self._floor
        self.unit = usable if self.target is None else self.target

    @property
    def missed(self) -> bool:
        """Whether a point has been seen that is over the target, or there is no target."""
        return self.target is None or bool((self.attained > self.target).any())

    @property
    def top(self) -> float:
        """The largest bound so far."""
        return float(torch.minimum(self.leaves.top.max(), self._cap.max()))

    def scout(self, points: Array) -> Array:
        """The objective at points of the region, as shares of any target. It keeps the `peaks`."""
        unit = 1 if self.target is None else self.target
        found = self.compute.map(
            lambda u: (self._probe(u) / unit).amax(1), points, self.objective.footprint
        )
        heights = np.concatenate([self._heights, found])
        over = 0 if self.target is None else (heights > 1).sum()
        best = np.argsort(-heights, kind="stable")[: max(over, _PROBES)]
        self.peaks, self._heights = np.vstack([self.peaks, points])[best], heights[best]
        return found

    @sharing_cores()
    def tighten(self, rtol: float = RTOL, *, every_column: bool = False) -> Finding:
        """Bring the bounds within `rtol` of values that are attained.

        Of a field's many columns only the worst is brought so near, unless `every_column`.
        """
        self._every_column = every_column or len(self.unit) <= FIELD
        if outline := self._outline:
            outlined = self._scaled(outline.tighten(rtol / 2))
            self._cap_roomier_columns(rtol)
            if self._outline_serves(rtol):
                cells = {name: vars(outlined)[name] for name in ("low", "high", "cell_bounds")}
                return replace(self.finding(notes=self._notes(rtol)), **cells)
        return self.finding(host(self._run(rtol)), self._notes(rtol))

    def _notes(self, rtol: float) -> tuple[str, ...]:
        return self.spent * (
            f"The work budget of {self._budget(rtol):,} cells, or the memory, was spent, so the "
            "bound is valid but may be loose. Raise max_cells or memory to tighten it.",
        )

    def _scaled(self, found: Finding) -> Finding:
        """What a search of the envelope proves of the objective. Its bounds cap all later ones."""
        assert self.objective.envelope and self._outline
        _, scale, offset = self.objective.envelope
        with np.errstate(invalid="ignore"):
            bounds = np.nan_to_num(scale * found.bounds + offset, nan=np.inf, posinf=np.inf)
        self._cap = torch.minimum(self._cap, self.compute.tensor(bounds))
        worst = np.argsort(-found.cell_bounds, kind="stable")[:_PROBES]
        places = self.region.nearest((found.low[worst] + found.high[worst]) / 2)
        self.scout(self._affordable(np.vstack([found.worst, self._outline.peaks, places])))
        cells = np.minimum(scale.max() * found.cell_bounds + offset.max(), bounds.max())
        return replace(found, bounds=bounds, cell_bounds=cells)

    def _cap_roomier_columns(self, rtol: float) -> None:
        """The outline aims for the column with the least room. If it misses, try for the others."""
        envelope, outline = self.objective.envelope, self._outline
        if not (envelope and outline and outline.missed) or self.target is None:
            return
        rooms = envelope.within(host(self.target))[host(self._cap > self.target)]
        if (widest := rooms.max(initial=0, keepdims=True)) > host(outline.attained):
            again = Refinement(envelope.objective, widest, max_cells=outline.max_cells)
            self._scaled(again.tighten(max(rtol, 1)))

    def _outline_serves(self, rtol: float | None) -> bool:
        """Whether the cap is enough, or the budget has too few cells to improve on it."""
        self._inherited = 0
        self.spent = bool((self._cap > self._threshold(rtol)).any())
        lowest = (self._cap <= self.leaves.score.max() * self.unit).all()
        poor = self._budget(rtol, self.leaves) < self.objective.samples
        return not self.spent or bool(lowest and poor)

    def _affordable(self, points: Array) -> Array:
        """As many points as a field can be probed at, from where its envelope is highest."""
        most = max(_PROBED // self.objective.columns, _FEWEST_PROBES)
        if not self._outline or len(points) <= most:
            return points
        return points[np.argsort(-self._outline.scout(points), kind="stable")[:most]]

    def find_holes(self, excused: Excuse | None = None) -> tuple[Array, Array]:
        """Bring every box under the target, or find the places that are most over it.

        Returns points (k, d), at least one for each box that may be over, and the values seen there
        as shares of the target. Points that are `excused` do not hide lesser holes elsewhere.
        """
        self._excused, self._outlined = excused, False
        if outline := self._outline:
            outlined = outline.find_holes(excused)
            self._scaled(outline.finding())
            if self._outline_serves(None):
                self.spent, self._outlined = outline.spent, True
                return outlined
        for _ in range(_PASSES):
            self._deepest = 1.0
            self._run(None)
            holes = self.leaves[self.leaves.score > 1]
            # Boxes may be waiting on a deep hole that smaller boxes have since closed.
            if self.objective.exact or self.spent or self._deepest == 1 or (holes.seen > 1).any():
                break
        points, shares = host(self._probes(holes.boxes, holes.score)), host(holes.seen)
        if self.objective.prover:
            over = self._heights > 1
            points, shares = (
                np.vstack([points, self.peaks[over]]),
                np.r_[shares, self._heights[over]],
            )
        return self.region.nearest(self.objective.aimed(points)), shares

    def out_of_reach(self) -> Array | None:
        """After `find_holes`: a place that is open, if no run can be put near any that is."""
        if self._outline and self._outlined:
            return self._outline.out_of_reach()
        boxes = self.leaves[self.leaves.score > 1].boxes
        if not (self.region.limited.any() and len(boxes) and self._is_tiny(boxes).all()):
            return None
        centres = host(boxes.centre)
        apart = abs(self.region.nearest(centres) - centres).max(1)
        return centres[0] if (apart > _FAR * self._tiny).all() else None

    def finding(self, bounds: Array | None = None, notes: tuple[str, ...] = ()) -> Finding:
        leaves = self.leaves
        if bounds is None:
            bounds = host(leaves.score.max() * self.unit)
        bounds = np.minimum(bounds, host(self._cap))
        if self.objective.exact:  # a probe may have met a NaN that no box's centre did
            bounds = np.maximum(bounds, host(self.attained))
        cells = host(leaves.low), host(leaves.high), np.minimum(host(leaves.top), bounds.max())
        # An objective that is not exact can be higher at a point than on the box around it.
        attained = min(float(self.attained.max()), bounds.max())
        return self.objective.located(Finding(bounds, attained, host(self.worst), *cells, notes))

    def _threshold(self, rtol: float | None) -> Tensor:
        """Shape (m,): a box whose bounds are all under this needs no more work. It only rises."""
        if rtol is None:
            return self.unit
        size = self.attained.abs().nan_to_num(posinf=0)
        enough = self.attained + rtol * size + self._floor
        if not self._every_column:  # the columns but the worst are brought within twice
            unit = 1.0 if self.target is None else self.target
            enough = torch.minimum(enough + size, (enough / unit).max() * unit)
        if self.target is not None:
            within_reach = self.attained < self.target * (1 - ROUNDING)
            enough = torch.where(within_reach, torch.minimum(enough, self.target), enough)
        return enough.where(self._cap > enough, np.inf)

    def _budget(self, rtol: float | None, waiting: Leaves | None = None) -> int:
        """The cells allowed: all of them only while they may yet bring the bound under a target.

        Where the outline has done that, they are allowed while its cap is loose.
        """
        missed = self.missed
        if not missed and waiting is not None:
            cap, seen = (self._cap / self.unit).max(), (self.attained / self.unit).max()
            if (waiting.score > 1).any() if cap > 1 else cap > _LOOSE * seen > 0:
                return self.max_cells
        if missed and rtol is None:
            return min(
                self._inherited + int(_SEARCH * modest_cells(self.objective)), self.max_cells
            )
        return min(self._inherited + self._modest, self.max_cells)

    @torch.no_grad()
    def _run(self, rtol: float | None) -> Tensor:
        """Work best first until every box is settled or the budget is spent; return the bounds."""
        done: list[Leaves] = []
        bounds, self._outside = torch.full_like(self.unit, -np.inf), 0
        self._inherited = self._cells = len(self.leaves)

        def set_aside(leaves: Leaves, mask: Tensor) -> Leaves:
            nonlocal bounds
            if not mask.any():
                return leaves
            done.append(leaves[mask])
            bounds = torch.maximum(bounds, done[-1].score.max() * self.unit)
            return leaves[~mask]

        def under(leaves: Leaves) -> Tensor:
            return leaves.score <= (self._threshold(rtol) / self.unit).min()

        fresh = set_aside(self.leaves, under(self.leaves))
        batch = min(_BATCH // self.objective.footprint, self._budget(rtol) // 8)
        fresh, splits = self._first_splits(
            fresh, min(batch, self.objective.samples) * (not self.objective.every_level)
        )
        self._cells += splits
        waiting, levels = fresh[:0], count()
        while len(fresh):
            # Holes are looked for once each time that all the sides have been halved.
            parts, thorough = [waiting], rtol is None and next(levels) % self.region.width == 0
            # The prover may use half of what is left, or less while the boxes are few.
            most = (
                _PARTS * (self._budget(rtol, fresh) - self._cells) // max(2 * len(fresh), _SHARES)
            )
            for part in self.compute.chunks(len(fresh), self.objective.footprint):
                leaves, settled, worst = self._assess(fresh[part], rtol, thorough, most)
                done.append(leaves[settled])
                parts.append(leaves[~settled])
                bounds = torch.maximum(bounds, worst)
            waiting = Leaves.join(parts)
            waiting = set_aside(waiting, under(waiting))
            # Splitting a share of what is left of the budget keeps the last of it for the worst.
            spare = max(self._budget(rtol, waiting) - self._cells, 0)
            room = min(spare, max(spare // 4, 64, batch), self._room // 16)
            room *= len(waiting) < self._room / 2
            if len(waiting) > room:  # when memory runs short, first those that are nearly settled
                worst_first = len(waiting) < self._room / 4
                waiting = waiting[waiting.score.argsort(descending=worst_first, stable=True)]
            if sum(map(len, done)) > self._room / 2:
                done[:] = [Leaves.join(done).condensed(self._room // 4, self._hull)]
            fresh, waiting = self._children(waiting[:room]), waiting[room:]
            self._cells += len(fresh) // 2
        self.spent = len(waiting) > 0
        set_aside(waiting, waiting.score >= -np.inf)
        self.leaves = Leaves.join(done)
        return bounds

    def _first_splits(self, fresh: Leaves, most: int) -> tuple[Leaves, int]:
        """Split boxes of which nothing is known into up to `most`, and count the splits.

        A small batch takes as long as a full one, and boxes that hold many samples seldom settle.
        So they are not bounded, and are probed all at once.
        """
        passed = []
        while 0 < len(fresh) < most // 2 and fresh.score.isinf().all():
            if not (fresh.boxes.half > SMALLEST).any(1).all():
                break
            passed.append(fresh)
            fresh = self._children(fresh)
        if passed:
            every = Leaves.join(passed)
            self._probe(self._probes(every.boxes, every.score))
        return fresh, sum(map(len, passed))

    def _assess(
        self, leaves: Leaves, rtol: float | None, thorough: bool, most: int
    ) -> tuple[Leaves, Tensor, Tensor]:
        """Bound some boxes. Also returns which are settled, and the largest bounds among those.

        The worst are probed too; if `thorough`, all that are not settled. The objective's prover
        may split each into `most` parts.
        """
        boxes = leaves.boxes
        bounds, own = self.objective.over(boxes)
        # A prover's bound is near its peak however large the box, which may hold many holes.
        unsplit, peak = (bounds / self.unit).amax(1), torch.zeros_like(leaves.score)
        bounds = torch.minimum(bounds, leaves.score[:, None] * self.unit)
        close = (self._threshold(rtol) < _CLOSE * self.attained).any()
        if close and most > _PARTS and (prover := self.objective.prover):
            bounds, peak = self._proven(prover, boxes, bounds, rtol, most)
        score = (bounds / self.unit).amax(1)
        score = torch.minimum(score * (1 + score.sign() * 2.0**-51), leaves.score)  # rounded up
        excess = ((bounds - self._threshold(rtol)) / self.unit).nan_to_num(0, np.inf).amax(1)
        chosen = (excess > 0).nonzero()[:, 0]
        # Where no holes are wanted, dear probes are taken only as far as they come nearly free.
        least = _PROBES if rtol is None else min(_PROBES, _BATCH // self.objective.footprint)
        quota = max(least // len(self.unit), len(chosen) // self.objective.probe_every, 1)
        if not thorough and len(chosen) > quota:
            chosen = excess.topk(quota).indices
        seen = torch.zeros_like(score)
        if len(chosen):
            seen[chosen] = (
                self._probe(self._probes(boxes[chosen], score[chosen])) / self.unit
            ).amax(1)
            if not self.objective.exact:  # it may be higher at a point than on the box around it
                seen = torch.minimum(seen, score)
        threshold = self._threshold(rtol)
        settled = (bounds <= threshold).all(1) | self._is_sliver(boxes) & self._is_tiny(boxes)
        if rtol is None:
            settled |= self._is_hole(boxes, unsplit.where(peak > 1, score), seen.maximum(peak))
        settled |= self._is_given_up(boxes, settled)
        evenly = (2 * own > torch.maximum(bounds - threshold, RTOL * threshold.abs())).any(1)
        worst = torch.where(settled[:, None], bounds, -np.inf).amax(0)
        return Leaves(boxes.low, boxes.high, score, bounds.amax(1), seen, evenly), settled, worst

    def _proven(
        self, prover: Prover, boxes: Boxes, bounds: Tensor, rtol: float | None, most: int
    ) -> tuple[Tensor, Tensor]:
        """The bounds, lowered by the objective's own splitting, and each box's peak as a score.

        Work on a box that it gives up is lost. So the worst few go first, and more only while it
        finishes them. Their peaks also raise the threshold for the rest.
        """
        peak, tensor = torch.zeros_like(bounds[:, 0]), self.compute.tensor
        rows, batch = (bounds / self.unit).amax(1).argsort(descending=True, stable=True), _TRIALS
        rows = rows[self.region.volumes(boxes)[rows] * self.objective.samples <= _CROWDED]
        while len(rows := rows[(bounds[rows] > (threshold := self._threshold(rtol))).any(1)]):
            tried, rows, batch = rows[:batch], rows[batch:], batch * _TRIALS
            enough = threshold - ROUNDING * threshold.abs()
            near = enough.abs() * (_NEAR_PEAK if rtol is None else rtol / 2)
            some = boxes[tried]
            proof = prover(host(some.low), host(some.high), host(enough), host(near), most)
            bounds[tried] = torch.minimum(bounds[tried], tensor(proof.bounds))
            peak[tried] = tensor(self.scout(self.region.nearest(proof.peaks)))
            self._cells += int(proof.parts.sum()) // _PARTS
            if (proof.parts >= most).mean() > _GIVEN_UP:
                break
        return bounds, peak

    def _is_hole(self, boxes: Boxes, score: Tensor, seen: Tensor) -> Tensor:
        """Which boxes need no more splitting for now, though they may be over the target.

        Telling over from under is endless along the rim of a hole. So while there are deep holes
        to fill, a box that could hold only a shallow one waits for a later round.
        """
        excused = torch.zeros_like(score, dtype=torch.bool)
        if self._excused:
            excused = excused.new_tensor(self._excused(host(self._probes(boxes, score))))
        self._deepest = max(self._deepest, float(seen.where(~excused, 0).max()))
        shallow = min(1 + _SHALLOW * (self._deepest - 1), 1e300)
        waits = (score <= shallow) & (seen <= 1) | excused & (score <= 1 + _SHALLOW)
        # An objective that is not exact has steps, which no box is small enough to resolve.
        unresolved = self._is_sliver(boxes) | self._is_tiny(boxes) & (not self.objective.exact)
        waits |= unresolved & (self._deepest > 1)
        # A bound on a box allows more for rounding than one at a point, however small the box.
        rounding = ALLOWANCES * self.compute.tensor(self.objective.allowance) / self.unit
        close = _TOO_CLOSE + rounding.max()
        tied = (seen > 1 - close) & (score <= 1 + close) & self._is_tiny(boxes)
        return waits | tied | (seen > 1) & (score <= _HOLE * seen)

    def _is_given_up(self, boxes: Boxes, settled: Tensor) -> Tensor:
        """Tiny boxes with their centres outside the region, once there have been very many.

        A part of a region may have no volume, such as a line. No split finds a point on it, or
        rules it out. Its boxes keep their bounds.
        """
        lost = torch.zeros_like(settled)
        if self.region.limited.any():
            rows = (self._is_tiny(boxes) & ~settled).nonzero()[:, 0]
            inside = self.region.contains(self.region.snapped(host(boxes.centre[rows])))
            lost[rows] = lost.new_tensor(~inside)
            self._outside += int(lost.sum())
        return lost & (self._outside > _OUTSIDE * max(self.objective.samples, _FEW_SAMPLES))

    def _is_sliver(self, boxes: Boxes) -> Tensor:
        """Too thin to have a point inside, so that no probe tells what a jump does there."""
        thin = boxes.half <= SMALLEST
        return (thin & self._ranges).any(1) | thin.all(1)

    def _is_tiny(self, boxes: Boxes) -> Tensor:
        return boxes.half.amax(1) < self._tiny

    def _probes(self, boxes: Boxes, score: Tensor) -> Tensor:
        """The centres, moved onto the hull's faces where boxes touch them: maxima favour those.

        Where the corridor can jump, a face with samples on it says nothing of the inside. A probe
        that falls outside the region is moved to its edge, so only points inside are attained.
        """
        first, last = boxes.low == self._hull.low, boxes.high == self._hull.high
        stay = (first == last) | (score.isfinite() & self.objective.jumps)[:, None]
        points = torch.where(stay, boxes.centre, torch.where(last, boxes.high, boxes.low))
        if isinstance(self.region, Box):
            return points
        return self.compute.tensor(self.region.nearest(host(points)))

    def _probe(self, points: Tensor) -> Tensor:
        values = self.objective.at(points)
        largest, where = values.amax(1).max(0)
        if largest > self.attained.max():
            self.worst = points[where]
        self.attained = torch.maximum(self.attained, values.amax(0))
        return values

    def _children(self, parents: Leaves) -> Leaves:
        children = parents.parted(*self.objective.split(parents.boxes, parents.evenly))
        outside = self.region.excludes(children.boxes)
        return children[~outside] if outside.any() else children
