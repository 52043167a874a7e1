"""When to plan another round, and how many planned points to hand out."""

from collections.abc import Callable

import numpy as np

from .arrays import Array
from .campaign.evaluation import Evaluator
from .campaign.ledger import Ledger

_AHEAD = 64  # calls made for each point that may be planned beyond the idle workers


class Scheduler:
    """Hands out a ledger's planned points within a budget, and has the plan renewed when it ends.

    Args:
        plan: runs one round, given how many points could start now and how many calls are left.
    """

    def __init__(
        self,
        ledger: Ledger,
        plan: Callable[[int, float], None],
        max_calls: float,
        batch_size: int | None,
    ) -> None:
        self.ledger, self.plan, self.max_calls = ledger, plan, max_calls
        self.batch_size = batch_size
        # The edition of the runs, the calls and the pending points when a round last found nothing.
        self._idle_at: tuple[int, int, int] | None = None

    @property
    def spent(self) -> bool:
        return self.ledger.calls >= self.max_calls

    @property
    def stuck(self) -> bool:
        """Whether the last round found nothing to run, with nothing pending and nothing since."""
        return self._idle_at == (self.ledger.edition, self.ledger.calls, 0)

    def for_user(self, n: int) -> Array:
        """Up to n points, from as many rounds as it takes. They stay pending in the store."""
        X = self._take(n, wanted=n)
        while len(X) < n and len(more := self._take(n - len(X), wanted=n - len(X))):
            X = np.vstack([X, more])
        return X

    def for_workers(self, evaluator: Evaluator, room: int) -> Array:
        """Up to `room` points, which go back into the plan if this process dies."""
        if self.batch_size and evaluator.vectorized:
            room = min(room, self.batch_size * evaluator.slots)
        # Planning before a worker is idle hides the time that it takes, but each point pending
        # then costs about one call more, so only a long campaign does.
        ahead = min(evaluator.slots - 1, self.ledger.calls // _AHEAD)
        wanted = evaluator.slots + ahead - self.ledger.outstanding
        return self._take(room, wanted=min(room, wanted), held=True)

    def wake(self) -> None:
        """Have the next request plan again, even if the last round found nothing."""
        self._idle_at = None

    def _take(self, n: int, wanted: int, held: bool = False) -> Array:
        ledger = self.ledger
        budget = self.max_calls - ledger.calls - ledger.outstanding
        if min(budget, wanted) > 0 and not ledger.queued and self._worth_a_round():
            self.plan(wanted, budget)
            now = ledger.edition, ledger.calls, ledger.outstanding
            self._idle_at = None if ledger.queued else now
        return ledger.take(int(max(min(n, budget), 0)), held)

    def _worth_a_round(self) -> bool:
        """After a round that found nothing to run, the next waits for half of what was pending."""
        if self._idle_at is None or self._idle_at[0] != self.ledger.edition:
            return True
        _, calls, pending = self._idle_at
        return self.ledger.calls > calls and self.ledger.outstanding <= pending / 2
