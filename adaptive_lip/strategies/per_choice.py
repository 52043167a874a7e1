"""The strategy on a domain with choices: an ordinary study for each combination, side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from ..arrays import Array, Plain
from ..assumptions.combined import on_slice
from ..certificates.certificate import Certificate
from ..certificates.slices import merged
from ..designs.forecast import Forecast
from ..domain import Domain
from ..goals.slices import Pooled
from ..samples import Samples
from ..stopping import Standing
from ..study import Study
from ..surrogates.model import Model
from ..surrogates.switched import switched
from .base import Request, Strategy

_FAILURES = 20  # with no success, after which a combination of choices is given up


def study_on(study: Study, part: Domain) -> Study:
    """The study of one combination of choices."""
    return replace(study, domain=part, assumptions=on_slice(study.assumptions, part))


def together(standings: Sequence[Standing], parts: Sequence[Domain]) -> Standing:
    """The standing of all slices. One in trouble stops the loop once the others are done."""
    bound = max(standing.bound for standing in standings)
    if any(standing.broken for standing in standings):
        return Standing(bound, broken=True)
    left = [(own, part) for own, part in zip(standings, parts, strict=True) if not own.met]
    if not left or any(own.is_open for own, _ in left):
        return Standing(bound, met=not left)
    own, part = left[0]
    return replace(own, bound=bound, trouble=f"With {part.choices_made}: {own.trouble}")


class EachChoice(Strategy):
    """A slice is fitted and bounded again only when its runs, or a pooled goal, have changed."""

    def __init__(
        self,
        study: Study,
        rng: np.random.Generator,
        strategy_for: Callable[[Study, np.random.Generator], Strategy],
    ) -> None:
        super().__init__(study, rng)
        studies = [study_on(study, part) for part in study.domain.slices()]
        self.rests_on_assumptions = not any(own.is_estimated for own in studies)
        self._pooled = self.rests_on_assumptions and not study.goal.about_model
        goal = Pooled(study.goal, lambda: self._everything) if self._pooled else study.goal
        self.slices = [strategy_for(replace(own, goal=goal), rng) for own in studies]
        self._everything = study.no_samples()
        self._standings = [Standing(np.inf)] * len(studies)
        self._bounded = [0] * len(studies)  # the runs that each standing is about

    @property
    def sampling(self) -> bool:
        return any(part.sampling for part in self.slices)

    def fit(self, samples: Samples) -> None:
        self._everything = samples
        for i, (strategy, own) in enumerate(zip(self.slices, samples.slices, strict=True)):
            stale = self._pooled and not self._standings[i].met
            if len(own) and (stale or len(own) != self._bounded[i]):
                self._standings[i] = self.study.goal.judged(strategy.assess(own), own)
                self._bounded[i] = len(own)

    def bound(self, samples: Samples) -> Standing:
        return together(self._standings, self.study.domain.slices())

    def query(self, samples: Samples, request: Request) -> Array:
        """The slices' points interleaved, so that all advance alike if the budget ends."""
        inputs, self._everything = self.study.inputs, samples
        pending, failed = inputs.by_slice(request.pending), inputs.by_slice(request.failed)
        still_open = [
            i
            for i, own in enumerate(samples.slices)
            if self._standings[i].is_open and (len(own) or len(failed[i]) < _FAILURES)
        ]
        points, turns = [request.pending[:0]], [np.empty(0)]
        for i in still_open:
            own = replace(
                request,
                pending=inputs.without_choices(request.pending[pending[i]]),
                failed=inputs.without_choices(request.failed[failed[i]]),
                wanted=ceil(request.wanted / len(still_open)),
                budget=np.ceil(request.budget / len(still_open)),
            )
            found = self.slices[i].query(samples.slices[i], own)
            points.append(inputs.lifted(found, self.slices[i].study.inputs))
            turns.append(np.arange(len(found)) / max(len(found), 1))
        return np.vstack(points)[np.argsort(np.concatenate(turns), kind="stable")]

    def conclude(self, samples: Samples) -> tuple[Model, Certificate]:
        self.fit(samples)
        pairs = zip(self.slices, samples.slices, strict=True)
        models, certificates = zip(*(part.outcome(own) for part, own in pairs), strict=True)
        model = switched(samples.domain, models, samples.shape)
        assert model is not None
        return model, merged(certificates, samples)

    def forecast(self, samples: Samples) -> Forecast:
        self._everything = samples
        parts = [part.forecast(own) for part, own in zip(self.slices, samples.slices, strict=True)]
        if any(part.calls is None for part in parts):
            return Forecast(None)
        changes = [c for c in parts[0].alternatives if all(c in p.alternatives for p in parts)]
        return Forecast(
            sum(part.calls or 0 for part in parts),
            per_input=max(parts, key=lambda part: part.calls or 0).per_input,
            alternatives={c: sum(part.alternatives[c] for part in parts) for c in changes},
        )

    def memory(self) -> Plain | None:
        kept = {part.study.domain.choices_made: part.memory() for part in self.slices}
        return {"slices": kept} if any(kept.values()) else None

    def recall(self, memory: Plain) -> bool:
        news = False
        for i, part in enumerate(self.slices):
            own = memory["slices"].get(part.study.domain.choices_made)
            if own and part.recall(own):
                news, self._standings[i], self._bounded[i] = True, Standing(np.inf), 0
        return news
