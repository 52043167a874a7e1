"""What an estimate can say to a goal. It looks at points, as boxes are too many in many inputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Mask
from ..assumptions.base import Corridor
from ..assumptions.half_width import HalfWidth
from ..certificates.certificate import Cells, Certificate
from ..goals.evidence import Evidence, Known, Share
from ..goals.slices import SlicedEvidence
from ..search.refinement import RTOL
from ..surrogates.model import Model
from .learnt import Learnt
from .parts import by_rows
from .survey import along_axes, climb, survey
from .window import Window

_TRIES = 8  # batches of scattered points in all, shared among the patches
_CLIMBS = 6  # from the highest points found
_VOLUME_POINTS = 2**14
_DEVIATIONS = 3.0  # standard errors by which a share of the domain is widened, as it is sampled


class Surveyed(Evidence):
    """The evidence of a certificate that rests on what was `Learnt`."""

    def largest(self, share: Share, *, decide: bool = False) -> Array:
        return np.full(share.columns, np.inf) if len(self._failing) else self.survey(share)[0]

    def survey(self, share: Share) -> tuple[Array, Array]:
        """The largest share (m,) that a search finds, and the unit point where it is."""
        rng, u = np.random.default_rng(0), self.samples.u
        shares = partial(self.corridor.compute.map, share.at, footprint=share.footprint)
        whole = Window.whole(domain := self.samples.domain)

        def height(points: Array) -> Array:
            return by_rows(lambda u: shares(u).max(1), points, share.columns).clip(max=1e100)

        windows = [Window(domain, *box) for box in self._learnt.blend.boxes]
        tries = np.vstack([w.scattered(rng) for w in windows * max(_TRIES // len(windows), 1)])
        lines = along_axes(height, whole, rng.permutation(tries)[: 100 + 10 * len(windows)], rng)
        found = survey(shares, whole, np.vstack([u, tries, lines]), u, rng, share.columns)
        ends = np.array([climb(height, whole, start)[0] for start in found.points[:_CLIMBS]])
        tops = shares(ends)
        return np.maximum(found.peaks, tops.max(0)), ends[tops.max(1).argmax()]

    def volume(self, label: Callable[[Known], tuple[Tensor, Tensor]]) -> tuple[float, float]:
        width, n = HalfWidth(self.corridor), _VOLUME_POINTS

        def labels(u: Tensor) -> Tensor:
            return torch.stack(label(Known(width, u)), 1).double()

        known = ~self._fails(self.samples.domain.from_unit(u := width.region.probes(n)))
        parts = width.compute.map(labels, u, width.footprint)[known].sum(0) / n
        spread = _DEVIATIONS * np.sqrt((parts * (1 - parts) + 1 / n) / n)
        inside, outside = np.maximum(parts - spread, 0).tolist()
        return inside, 1 - outside

    def interval(
        self, X: Array, is_open: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Array, Array]:
        (low, high), fails = super().interval(X, is_open), self._fails(X)[:, None]
        return np.where(fails, -np.inf, low), np.where(fails, np.inf, high)

    @property
    def _learnt(self) -> Learnt:
        learnt = learnt_in(self.certificate)
        assert learnt is not None
        return learnt

    @property
    def _failing(self) -> Cells:
        """Where runs only fail, so that nothing is known. Such cells follow the learnt regions."""
        return self.certificate.cells.take(slice(len(self._learnt.errors), None))

    def _fails(self, X: Array) -> Mask:
        cells, points = self._failing, X[:, None]
        return np.asarray(np.any(np.all((points >= cells.low) & (points <= cells.high), 2), 1))


def learnt_in(certificate: Certificate) -> Learnt | None:
    return next((item for item in certificate.assumptions if isinstance(item, Learnt)), None)


def evidence_of(
    certificate: Certificate,
    corridor: Callable[[], Corridor],
    model: Callable[[], Model],
    rtol: float = RTOL,
    max_cells: int | None = None,
) -> Evidence:
    """What the answers of a result rest on, whether it is certified or estimated."""
    if len(certificate.domain.choice_axes):
        return SlicedEvidence(evidence_of, certificate, corridor, model, rtol, max_cells)
    kind = Surveyed if learnt_in(certificate) else Evidence
    return kind(certificate, corridor, model, rtol, max_cells)
