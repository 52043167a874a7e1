"""Where a mask function need not be asked again, as it has said yes all around."""

import time
from bisect import bisect
from collections.abc import Sequence

import numpy as np
import scipy

from ..domain import Domain
from ..domain.where import Linear, Masked, Missing

_PATIENCE = 100  # single points that are put to the mask, before it is surveyed in one batch
_CELLS, _TRIAL = 2**16, 256  # of that survey, with a probe in each; and probes that it is timed on
_SECONDS = 1.0  # that a survey may take; a slower mask is always asked
_MOST_INPUTS = 3  # in more, few cells are far from every face
_MARGIN = 2  # cells between the interior and any probe outside, or a face


class Interior:
    """Tests single points against the limits that are code, for a caller who has many of them.

    A mask may cost far more than the surrogate, and what it leaves out is only ever known by
    probing. If the survey meets any part outside that is thinner than its cells, there may be more
    that it missed, and then the mask is always asked. So is a `Constraint`.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, self._asked = domain, 0
        self._code = [limit for limit in domain.limits if not isinstance(limit, Linear | Missing)]
        self._known: tuple[list[tuple[int, list[float]]], bytes] | None = None

    def admits(self, x: Sequence[float]) -> bool:
        """For a point that has passed `admission`."""
        if not self._code:
            return True
        if self._known is not None:
            cell, (axes, inner) = 0, self._known
            for j, edges in axes:
                cell = cell * (len(edges) + 1) + bisect(edges, x[j])
            if inner[cell]:
                return True
        self._asked += 1
        if self._asked == _PATIENCE:
            self._survey()
        return bool(self.domain.admits(np.array([x], np.float64))[0])

    def _survey(self) -> None:
        domain, d = self.domain, self.domain.d
        masks = all(isinstance(limit, Masked) for limit in self._code)
        if not masks or d > _MOST_INPUTS or domain.discrete.any():
            return
        side = round(_CELLS ** (1 / d))
        cells = np.indices((side,) * d).reshape(d, -1).T
        X = domain.from_unit((cells + np.random.default_rng(0).random(cells.shape)) / side)
        start = time.process_time()
        domain.admits(X[:: len(X) // _TRIAL])
        if (time.process_time() - start) * len(X) / _TRIAL > _SECONDS:
            return
        outside = ~domain.admits(X).reshape((side,) * d)
        thick = scipy.ndimage.minimum_filter(outside, 3, mode="nearest")
        if (outside & ~scipy.ndimage.maximum_filter(thick, 4 * _MARGIN + 1)).any():
            return
        inner = ~scipy.ndimage.maximum_filter(outside, 2 * _MARGIN + 1, mode="constant", cval=True)
        edges = domain.from_unit(np.arange(1, side)[:, None] / side * np.ones(d))
        self._known = (
            [(j, edges[:, j].tolist()) for j in np.flatnonzero(domain.free).tolist()],
            inner.tobytes(),
        )
