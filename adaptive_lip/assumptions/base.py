"""What an assumption must supply: a corridor L ≤ f ≤ U that the samples confine f to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import ROUNDING, Array, Plain
from ..band import Band, Boxes
from ..compute import Compute, host
from ..errors import AssumptionError
from ..samples import Samples
from ..search.objective import Envelope, Prover

REPEATS_DIFFER = "At one point they differ, so noise must be at least {:.6g}"


class Formula(NamedTuple):
    """A corridor's L and U in fixed tensor operations, which can be traced into a program."""

    ends: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # of unit points, and physical ones
    rounding: Array  # (m,): how far rounding can move them
    # Quicker and wider ends, whose search stops once they are within a given low and high (b, m).
    rough: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]] | None = None


class Corridor(ABC):
    """Where f can be, given some samples (perhaps none) and their noise. In unit coordinates.

    A subclass writes `at`, `band` and `check`; the rest has defaults. What it overrides under
    "Proof" must be true, for bounds rest on it. A poor hint costs only time or calls.
    """

    # Proof.
    exact: bool = False  # `band` and `width` hold for the L and U that `at` computes, not just f
    nested: bool = False  # more samples never widen what `at` computes
    # With no limit on f's slope, rounding cannot be paid for in the values. The bounds then hold
    # at a point within this distance, along each axis, of the one asked for.
    drift: float = 0.0
    yields: bool = False  # it is a guess, which gives way where another corridor contradicts it

    # Hints.
    closes: bool = True  # enough samples make it as narrow as one likes
    jumps: bool = False  # it can be far wider right beside a sample than at it
    probe_every: int = 8  # as for an `Objective`; more where a point costs more than a box
    assumption: "Assumption | None" = None  # the one that it stands for, to name in a refutation

    def __init__(self, samples: Samples, compute: Compute) -> None:
        self.samples, self.compute = samples, compute
        self.d, self.m = samples.domain.d, samples.y.shape[1]

    @abstractmethod
    def at(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """L and U at points (b, d), each of shape (b, m), rounding included. Never NaN."""

    @abstractmethod
    def band(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        """A band that holds f on each box: of the given slope, or else of whichever is narrowest.

        A box's band may not depend on the other boxes in the batch.
        """

    @abstractmethod
    def check(self) -> None:
        """Raise `self.refuted(...)` if the samples contradict the assumption."""

    def interval(self, u: Array) -> tuple[Array, Array]:
        """`ends`, for an array of any length."""
        both = self.compute.map(lambda part: torch.stack(self.ends(part), 1), u, self.footprint)
        return both[:, 0], both[:, 1]

    def ends(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """`at`, but never with L > U: that refutes a stated assumption, and widens a guess."""
        low, high = self.at(u)
        if self.yields or (self.assumption and self.assumption.estimated):
            return low.minimum(high), low.maximum(high)
        self._require_order(low, high, u, str(self.assumption or "the assumption"))
        return low, high

    def refuted(
        self, message: str, index: Sequence[int] = (), needed: float | None = None
    ) -> AssumptionError:
        """The error for `check` to raise, with the samples at fault and the constant they need."""
        samples = self.samples
        rows = [int(samples.rows[i]) for i in index]
        return AssumptionError(message, rows, needed, samples.X, samples.outputs)

    def _refuted_by(
        self, index: Sequence[int], output: int, remedy: str, needed: float | None = None
    ) -> AssumptionError:
        named = " and ".join(self.samples.describe(i, output) for i in index)
        message = f"The samples refute {self.assumption}: see {named}. {remedy}."
        return self.refuted(message, index, needed)

    def _require_order(self, low: Tensor, high: Tensor, u: Tensor, stated: str) -> None:
        """Refute what is `stated` if L > U at any of the points u that lie in the region."""
        domain, crossed = self.samples.domain, host(u[(low > high).any(-1)])
        if domain.limits and len(crossed):  # outside the region nothing is assumed
            crossed = crossed[self.samples.region.contains(crossed) & (not domain.missing)]
        if len(where := crossed[:1]):
            distance = np.abs(self.samples.u - where).sum(1)
            index = np.argsort(distance)[: domain.d + 1].tolist()
            raise self.refuted(
                f"The samples refute {stated}: no value fits them all at "
                f"{domain.describe(domain.from_unit(where)[0])}, near samples "
                f"{self.samples.rows[index].tolist()}. Loosen the limits there.",
                index,
            )

    def _unbounded(self, boxes: Boxes, slope: Tensor | None = None) -> Band:
        """The band where the samples say nothing."""
        high = boxes.low.new_full((len(boxes), self.m), np.inf)
        return Band(-high, high, high.new_zeros(*high.shape, self.d) if slope is None else slope)

    # Proof: what a subclass may add or tighten.

    def formula(self) -> Formula | None:
        """`at` for an exported guard, if it can be traced. If not, its bands are tabulated."""
        return None

    def width(self, boxes: Boxes) -> Tensor:
        """At least U − L over each box, shape (b, m). Only an exact corridor may override it."""
        band = self.band(boxes)
        return band.high - band.low

    @property
    def prover(self) -> Prover | None:
        """As an `Objective`'s, for (U − L)/2. Only an exact corridor may have one."""
        return None

    @property
    def envelope(self) -> Envelope | None:
        """As an `Objective`'s, for (U − L)/2: of `at` if it is exact, and otherwise of `inside`.

        In that case both must split their boxes alike.
        """
        return None

    def inside(self, boxes: Boxes, u: Tensor) -> tuple[Tensor, Tensor] | None:
        """Narrower ends (b, m) than the band's, at one point (b, d) of each box, if it has them."""
        return None

    def start(self, u: Tensor) -> Boxes:
        """For each point, the box from which a search's splits lead to it."""
        return Boxes(torch.zeros_like(u), torch.ones_like(u))

    def lipschitz(self, lengths: Array) -> Array:
        """Shape (m,): a Euclidean constant of f in the coordinates u·lengths, or infinity."""
        return np.full(self.m, np.inf)

    def steepness(self, lengths: Array) -> Array:
        """As `lipschitz`, but of L and U themselves. Infinite if they can jump."""
        return np.full(self.m, np.inf)

    # Hints, for the search, the designs and the reports.

    @property
    def edge_trouble(self) -> str | None:
        """Why no runs inside the region would narrow it all along the edge, if that is so."""
        return None

    @property
    def lengths(self) -> Array:
        """Shape (d,), positive: the cube's sides in a metric where f varies alike in all ways."""
        return np.ones(self.d)

    @property
    def aspect(self) -> Array:
        """As `lengths`, but for how fast the corridor widens: a known trend does not count."""
        return self.lengths

    @property
    def cuts(self) -> list[Array] | None:
        """For each axis, the sorted places where a box is best split, if there are any."""
        return None

    @property
    def footprint(self) -> int:
        """Floats of working memory that one box needs."""
        return 16 * self.m * (self.d + 1)

    @property
    def effort(self) -> float:
        """The work of one box's band, in units of about ten nanoseconds on one core."""
        return self.footprint

    @cached_property
    def allowance(self) -> Array:
        """Shape (m,): how far each side stands off a sample, to allow for rounding."""
        return ROUNDING * self.samples.sizes

    def utilization(self) -> float | None:
        """How near the samples come to refuting the assumption: 0 is far, and 1 at its limit.

        It is measured from the middle of two limits, or from zero if there is only one. A mere
        sign has no size to use up, and gives None.
        """
        return None


class Assumption(ABC):
    """A statement about the simulator, in the user's units. Its `repr` is shown in certificates."""

    kinds: ClassVar[dict[str, type["Assumption"]]] = {}
    estimated: bool = False  # whether the toolkit inferred it from samples
    adopted: bool = False  # whether it was so inferred, and the user then vouched for it

    def __init_subclass__(cls) -> None:
        Assumption.kinds[cls.__name__] = cls

    @abstractmethod
    def corridor(self, samples: Samples, compute: Compute) -> Corridor:
        """The corridor on these samples. Raises `InputError` if it does not suit their domain."""

    @abstractmethod
    def arguments(self) -> Plain:
        """Keyword arguments, as plain data, that build this assumption again."""

    def reaches_outside(self, convex: bool) -> bool:
        """Whether its corridor in a region, `convex` or perhaps not, rests on f outside it.

        A limit on a derivative is used along straight lines between points of the region.
        """
        return False

    def settled(self, domain: Any) -> Self:
        """This assumption with any function in it replaced by its table over the domain."""
        return self
