"""Runs off the design, which put the stated assumptions to the test before a certified stop.

A constant that is far too small asks for so few runs that none of them can refute it. So once the
bound is under the target, more runs are made at random places. Half are spread over the domain.
The others lie around the run with the most extreme value, where a missed peak leaves its trace.
"""

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Array, Plain
from ..campaign.ledger import Ledger
from ..campaign.store import intact
from ..campaign.waiting import Waiting, keys_of
from ..geometry.picking import untried
from ..region import region_of
from ..stopping import Standing

# By default a design of very few runs gets the most. One of fifty, which tests the assumptions
# itself, gets the fewest.
MOST, FEWEST, _RUNS_FOR_ONE_LESS = 20, 10, 5
_ATTEMPTS = 3  # for each check, the failed runs that are put up with


class Checks:
    """The checks of one campaign. They are kept in its ledger, and count under any later study.

    Attributes:
        asked: how many the user wants, or None for the default.
    """

    def __init__(self, ledger: Ledger, seed: int = 0) -> None:
        self.ledger, self.seed = ledger, seed
        with intact():
            self.asked: int | None = self._state()["asked"]

    def ask_for(self, count: int | None) -> None:
        if count != self.asked:
            self.asked = count
            self.ledger.put("checks", self._state() | {"asked": count})

    @property
    def done(self) -> int:
        """How many have a run. Each agrees with the assumptions, or it would have refuted them."""
        ledger, points = self.ledger, self._state()["points"]
        waiting = {*keys_of(ledger.pending), *keys_of(ledger.planned)}
        return self._among(ledger.X, [key for key in keys_of(points) if key not in waiting])

    @property
    def left(self) -> int:
        done = self.done
        return max(self._needed(done) - done, 0)

    @property
    def hopeless(self) -> bool:
        """Whether so many have failed that no more are tried."""
        failed = np.array([failure.x for failure in self.ledger.failures])
        count = self._among(failed, keys_of(self._state()["points"]))
        return count > _ATTEMPTS * self._needed(self.done)

    def draw(self, wanted: int) -> Array:
        """The next ones to run, as unit points: about `wanted`, for so many can run at once."""
        ledger, domain, state, done = self.ledger, self.ledger.domain, self._state(), self.done
        begun = done + len(set(keys_of(ledger.pending)) & set(keys_of(state["points"])))
        needed, inside = self._needed(done), domain.admits(ledger.X)
        if begun >= needed or self.hopeless:
            return np.empty((0, domain.d))
        # The stream follows from the campaign's state, so a new process never draws old points.
        rng = np.random.default_rng([self.seed, len(state["points"])])
        spread = max(needed - needed // 2 - begun, 0)
        # Each of the others gains from the values of those before it, so none is drawn early.
        count = min(max(spread, wanted), needed - begun)
        runs, y = domain.to_unit(ledger.X[inside]), ledger.y.reshape(len(inside), -1)
        region, unrun = region_of(domain), self._unrun()
        u = region.spread(count, rng) if unrun is None else rng.permutation(unrun)[:count]
        if len(runs) >= domain.d + 2:
            tried = np.vstack([runs, domain.to_unit(state["points"])])
            for i in range(spread, len(u)):
                values = y[inside, rng.integers(y.shape[1])]
                point = region.nearest(_near_an_extreme(runs, values, rng)[None])[0]
                u[i] = point if untried(point[None], np.vstack([tried, u[:i]]))[0] else u[i]
        ledger.put("checks", state | {"points": np.vstack([state["points"], domain.from_unit(u)])})
        return u

    def applied_to(self, standing: Standing) -> Standing:
        """The standing, in which a goal is not met while checks are left."""
        if not (standing.met and (left := self.left)):
            return standing
        if self.hopeless:
            trouble = "Most runs at random places fail, so the assumptions cannot be tested."
            return Standing(standing.bound, trouble=trouble, failing=True)
        only = f"Only the checks of the assumptions are left: {left:,} runs at random places."
        return Standing(standing.bound, remaining=only)

    def left_after(self, runs: int) -> int:
        """How many will be left after a design of so many runs."""
        left, unrun = max(self._wanted(runs) - self.done, 0), self._unrun()
        if unrun is not None and len(self.ledger.domain.cover.inside) > 2 * len(
            unrun
        ):  # it has all
            return min(left, max(len(unrun) + self.ledger.calls - runs, 0))
        return left

    def _wanted(self, runs: int) -> int:
        return max(MOST - runs // _RUNS_FOR_ONE_LESS, FEWEST) if self.asked is None else self.asked

    def _needed(self, done: int) -> int:
        wanted = self._wanted(len(self.ledger.X) - done)
        if wanted <= done or (unrun := self._unrun()) is None:
            return wanted
        return min(wanted, done + len(unrun) + self.ledger.outstanding)

    def _unrun(self) -> Array | None:
        """If every input is discrete, so that points can run out: some that have not been tried."""
        ledger, domain = self.ledger, self.ledger.domain
        if not domain.discrete.all():
            return None
        X = np.vstack([ledger.X, ledger.pending, *(failure.x for failure in ledger.failures)])
        points = np.unique(domain.cover.inside, axis=0)
        return points[untried(points, domain.to_unit(X[domain.admits(X)]))]

    def _among(self, X: Array, keys: list[bytes]) -> int:
        """How many of the points `keys` are rows of X, as they are or as the user rounded them."""
        if not (len(X) and keys):
            return 0
        domain = self.ledger.domain
        points = Waiting(domain, zip(keys, range(len(keys)), strict=True))
        u = domain.to_unit(np.clip(X, domain.low, domain.high))
        nearest = KDTree(u, balanced_tree=False).query(domain.to_unit(points.X), p=np.inf)[1]
        return len(points.remove_rounded(X[np.unique(nearest)])[1])

    def _state(self) -> Plain:
        state = self.ledger.get("checks")
        if state is None:
            return {"asked": None, "points": self.ledger.X[:0]}
        return {"asked": state["asked"], "points": state["points"]}


def _near_an_extreme(runs: Array, values: Array, rng: np.random.Generator) -> Array:
    """A random point about one spacing from the highest or the lowest run, by one output.

    It leans away from that run's neighbours, and so towards a face or a corner if f grows that way.
    """
    ends = np.array([values.argmin(), values.argmax()])
    odds = (values[ends] - np.median(values)) ** 2 + 1e-300
    centre, d = runs[rng.choice(ends, p=odds / odds.sum())], runs.shape[1]
    distances = np.linalg.norm(runs - centre, axis=1)
    near = np.argsort(distances)[1 : 2 * d + 2]
    scatter = rng.normal(size=d) * np.median(distances[near]) / (2 * np.sqrt(d))
    return centre + rng.random() * 2 * (centre - runs[near].mean(0)) + scatter
