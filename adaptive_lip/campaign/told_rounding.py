"""How a user's file or rig rounds the points that are asked for, as the told runs show it."""

import numpy as np

from ..arrays import Array, Plain
from ..domain import HALF_DIGIT, Domain
from ..errors import InputError
from .rounding import Rounding, written
from .waiting import keys_of, last_digit

# So many decimals, or so many significant digits, finest first; or single precision.
_FORMATS = [f".{digits}{kind}" for digits in range(12, -1, -1) for kind in "fg"][:-1]
_FORMATS.append("float32")
_ROWS = 64  # of one batch, from which the formats are learnt


class ToldRounding:
    """Keeps a campaign from asking for a point that would come back outside, or as a known run.

    It is false while no rounding has been seen.

    Attributes:
        formats: for each input, by position, all that explain its told values. The finest is used.
    """

    def __init__(self, domain: Domain, state: Plain | None) -> None:
        self.domain = domain
        self.formats = {int(j): list(forms) for j, forms in (state or {}).items()}

    def state(self) -> Plain:
        return {str(j): forms for j, forms in self.formats.items()}

    def __bool__(self) -> bool:
        return bool(self.formats)

    def __call__(self, X: Array) -> Array:
        """Points as they would be told."""
        X = X.copy()
        for j, forms in self.formats.items():
            X[:, j] = [written(value, forms[:1]) for value in X[:, j].tolist()]
        return X

    def learn(self, asked: Array, told: Array) -> bool:
        """Narrows the formats down, or starts afresh if none fits. Says whether they changed."""
        before = dict(self.formats)
        for j in np.flatnonzero(self.domain.free).tolist():
            pairs = np.c_[asked[:, j], told[:, j]][-_ROWS:].tolist()
            moved = any(abs(x - value) > 1e-13 * abs(x) for x, value in pairs)
            for forms in (self.formats.pop(j, []), _FORMATS * moved):
                if fit := [f for f in forms if all(written(x, [f]) == to for x, to in pairs)]:
                    self.formats[j] = fit
                    break
        return self.formats != before

    def worthwhile(self, X: Array, tried: set[bytes], pending: Array) -> Array:
        """X without the points that would repeat a run, and with those that would leave moved in.

        The others are not rounded, as a design's points must stay in line with those handed out.
        """
        if not self:
            return X
        if (leaving := ~self.domain.admits(self(X))).any():
            X = X.copy()
            X[leaving] = self._rounding(X[leaving])
        taken, rows = tried | set(keys_of(self(pending))), []
        for row, key in enumerate(keys_of(self(X))):
            if key not in taken:
                taken.add(key)
                rows.append(row)
        return X[rows]

    def plan(self, X: Array, tried: set[bytes], pending: Array) -> Array:
        """`worthwhile`; but if that leaves nothing to run or wait for, as `Rounding.plan`."""
        fresh = self.worthwhile(X, tried, pending)
        return fresh if len(fresh) or len(pending) else self._rounding.plan(X, tried, idle=True)

    def check_fixed(self, asked: Array, told: Array) -> None:
        """Refuses a fixed input that is rounded so far that no run would ever count."""
        domain = self.domain
        for x in told[(asked != told).any(axis=1) & ~domain.admits(told)][:1]:
            for j in np.flatnonzero(~domain.free):
                value, own = float(x[j]), np.arange(len(x)) == j
                rounded = abs(value - domain.low[j]) <= HALF_DIGIT * last_digit(value)
                if rounded and not domain.admits(np.where(own, x, domain.low)):
                    raise InputError(
                        f"The fixed input {domain.names[j]} = {domain.low[j]:.9g} was told as "
                        f"{value:g}, so these runs are stored but lie outside the domain. Tell it "
                        "with more digits, or fix it at the value that was run."
                    )

    @property
    def _rounding(self) -> Rounding:
        return Rounding(self.domain, {j: forms[:1] for j, forms in self.formats.items()})
