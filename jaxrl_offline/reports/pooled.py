"""The methods that ran on every dataset, summed up over them all."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from jaxrl_offline.reports import aggregate
from jaxrl_offline.reports.records import ScoredRun

_STATISTICS: dict[str, Callable] = {
    "IQM": aggregate.interquartile_mean,
    "median": aggregate.median,
    "mean": aggregate.mean,
    "optimality gap": aggregate.optimality_gap,
}

Estimate = tuple[float, float | None, float | None]
"""A value and the ends of its interval, which needs two runs on each dataset."""


def estimate(statistic: Callable, *methods: aggregate.Scores) -> Estimate:
    value = float(statistic(*methods))
    if min(len(runs) for scores in methods for runs in scores) < 2:
        return value, None, None
    low, high = aggregate.stratified_interval(statistic, *methods).tolist()
    return value, low, high


def best_beyond_noise(methods: list[list[list[ScoredRun]]]) -> int | None:
    """Finds the method whose mean beats each other's, given their runs by dataset. One with a failed run cannot."""
    scores = {place: by_seed(strata) for place, strata in enumerate(methods) if strata and all(_finished(strata))}
    if len(scores) < 2:
        return None
    best = max(scores, key=lambda place: float(aggregate.mean(scores[place])))
    is_whole = all(run.value is not None for runs in methods[best] for run in runs)
    is_clear = all(aggregate.beats(scores[best], own) for place, own in scores.items() if place != best)
    return best if is_whole and is_clear else None


def by_seed(strata: list[list[ScoredRun]]) -> list[list[float]]:
    """Averages each seed over the datasets, if all have the same ones. A seed's luck is the same on each of them."""
    scores = [{run.result.seed: run.value for run in runs if run.value is not None} for runs in strata]
    if any(own.keys() != scores[0].keys() for own in scores):
        return _finished(strata)
    return [[float(np.mean([own[seed] for own in scores])) for seed in scores[0]]]


def _finished(strata: list[list[ScoredRun]]) -> list[list[float]]:
    return [[run.value for run in runs if run.value is not None] for runs in strata]


@dataclasses.dataclass(frozen=True)
class Pooled:
    runs: dict[str, list[list[ScoredRun]]]
    """Each method's runs, by dataset."""

    @property
    def scored(self) -> list[str]:
        """The methods that have a finished run on every dataset."""
        return [method for method in self.runs if all(self.scores(method))]

    @property
    def statistics(self) -> list[str]:
        """The optimality gap needs a normalised score, whose goal is 100."""
        is_normalised = all(runs[0].measure == "score" for strata in self.runs.values() for runs in strata)
        return [name for name in _STATISTICS if is_normalised or name != "optimality gap"]

    @property
    def with_diverged(self) -> dict[str, list[list[float]]]:
        """The scores, with a diverged run's below every other."""

        def scores(runs: list[ScoredRun]) -> list[float]:
            return _finished([runs])[0] + [-np.inf for run in runs if run.result.status == "diverged"]

        return {method: own for method, strata in self.runs.items() if all(own := list(map(scores, strata)))}

    def scores(self, method: str) -> list[list[float]]:
        return _finished(self.runs[method])

    def failures(self, method: str) -> int:
        return sum(run.value is None for runs in self.runs[method] for run in runs)

    def summary(self, method: str, statistic: str) -> Estimate:
        return estimate(_STATISTICS[statistic], self.scores(method))

    def improvements(self) -> list[tuple[str, str, float, float | None, float | None]]:
        """Returns each method's probability of improvement on each earlier one, beginning with the first."""
        scores = self.with_diverged
        return [
            (method, earlier, *estimate(aggregate.probability_of_improvement, scores[method], scores[earlier]))
            for earlier, method in itertools.combinations(scores, 2)
        ]
