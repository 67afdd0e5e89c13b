"""Choosing one candidate, pessimistically, from its estimates on the episodes to choose on."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.ope.policy.comparing import Ranking
from jaxrl_offline.policy.trained import Policy


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One checkpoint of the ladder, as the episodes to choose on see it."""

    run: str
    """Its run's folder, within the output folder."""
    step: int
    gain: float
    """Its estimated improvement on the logging policy. More is better, even where less reward is."""
    standard_error: float
    distance: float
    """The share of the logged actions that it would change, or its RMS distance from them in standard deviations."""
    warnings: tuple[str, ...]
    out_of_support: bool = False

    @property
    def agent_and_settings(self) -> tuple[str, ...]:
        return PurePosixPath(self.run).parts[2:-1]

    @property
    def name(self) -> str:
        return " ".join(self.agent_and_settings) + f" at step {self.step:,}" * (self.step > 1)

    @property
    def lower_bound(self) -> float:
        return self.gain - self.standard_error


def candidates_of(ranking: Ranking, policies: Mapping[str, Policy], data: Dataset) -> list[Candidate]:
    """Describes the ranked policies, in their order. Each is named RUN@STEP."""
    assert ranking.improvements is not None
    found = []
    for ranked, gain, error in zip(
        ranking.policies, ranking.improvements.value, ranking.improvements.standard_error, strict=True
    ):
        run, _, step = ranked.name.rpartition("@")
        away = _distance(policies[ranked.name], data)
        doubts = ranked.diagnostics.warnings, ranked.out_of_support
        found.append(Candidate(run, int(step), float(gain), float(error), away, *doubts))
    return found


def choose(candidates: Sequence[Candidate], covariance: np.ndarray) -> int:
    """Finds the highest lower bound, and then the nearest to the logging policy of those that are as good.

    As good means within one standard error of their difference (Breiman, Friedman, Olshen and Stone 1984).
    """
    eligible = _eligible(candidates)
    best = max(eligible, key=lambda i: candidates[i].lower_bound)

    def is_as_good(i: int) -> bool:
        variance = covariance[i, i] + covariance[best, best] - 2 * covariance[i, best]
        shortfall = candidates[best].lower_bound - candidates[i].lower_bound
        return i == best or bool(shortfall <= np.sqrt(max(variance, 0)))

    return min(filter(is_as_good, eligible), key=lambda i: candidates[i].distance)


def safest(candidates: Sequence[Candidate], clone: Candidate, rejected: Candidate | None) -> Candidate:
    """Returns the clone, unless it looks worse than the logging policy, as the likeliest action of a random one can.

    It is then the nearest candidate that looks no worse, or failing that the one with the highest lower bound.
    """
    eligible = [candidates[i] for i in _eligible(candidates) if candidates[i] != rejected]
    if not clone.gain + clone.standard_error < 0:
        return clone
    if no_worse := [own for own in eligible if own.lower_bound >= 0]:
        return min(no_worse, key=lambda own: own.distance)
    return max([clone, *eligible], key=lambda own: own.lower_bound)


def _eligible(candidates: Sequence[Candidate]) -> list[int]:
    """Leaves out those with a warning, which would void a verdict too, unless all have one about the log itself."""
    supported = [i for i, own in enumerate(candidates) if np.isfinite(own.lower_bound) and not own.out_of_support]
    if not supported:  # then the boldest has the highest estimate, and the least reason for it
        return [min(range(len(candidates)), key=lambda i: candidates[i].distance)]
    fewest = min(len(candidates[i].warnings) for i in supported)
    return [i for i in supported if len(candidates[i].warnings) == fewest]


def _distance(policy: Policy, data: Dataset) -> float:
    logged = data.steps.action
    own = policy(data.steps.observation, data.legal)
    if isinstance(data.action_space, Discrete):
        return float(np.mean(own != logged))
    variance = logged.var(axis=0)
    return float(np.sqrt(np.mean(np.square(own - logged)[:, variance > 0] / variance[variance > 0])))
