"""Whether an off-policy estimate can be trusted, in numbers and in words."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.data import sample_weights
from jaxrl_offline.estimators import bandit, clusters, sequential
from jaxrl_offline.estimators.statistic import as_arrays

__all__ = ["Diagnostics", "of_bandit", "of_episodes"]

MIN_EFFECTIVE_SIZE = 100
_HEAVIEST = 5  # the most that one unit may weigh, in a sample of the least size whose weights average 1
_MAX_UNSUPPORTED = 0.02
_MIN_INFORMATIVE_REWARDS = 100
_MIN_GROUP_SIZE = 50
_MIN_EVEN_SIZE = 30
_MIN_EVENTS = 15
_MIN_AMOUNTS = 50  # rare amounts, such as purchases, are skewed themselves
_MIN_CLUSTERS = 10
_ERRORS = 3


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """Measures of how well a log covers the target policy, and the warnings that follow from them."""

    effective_sample_size: float | None
    """This is (sum w)^2 / sum w^2, in rows or episodes, or None for an estimate that uses no weights."""
    largest_weight_share: float | None
    unsupported_mass: float
    """How much of the target's probability falls where the log has nothing to say."""
    warnings: tuple[str, ...]

    @property
    def has_collapsed(self) -> bool:
        """Tells whether so few units carry the importance weights that they cannot support an interval."""
        size, heaviest = self.effective_sample_size, self.largest_weight_share
        return size is not None and (size < MIN_EFFECTIVE_SIZE or (heaviest or 0) > _HEAVIEST / MIN_EFFECTIVE_SIZE)

    def with_warnings(self, *more: str) -> "Diagnostics":
        return dataclasses.replace(self, warnings=(*self.warnings, *more))


def of_bandit(log: bandit.Log) -> Diagnostics:
    """Computes the diagnostics of a bandit log from its importance weights."""
    with float64():
        weights = np.asarray(bandit.weights(as_arrays(log)))
    target = np.asarray(log.target_probs)
    never_logged = np.bincount(np.asarray(log.action), minlength=target.shape[1]) == 0
    return of_rows(weights, np.asarray(log.reward), float(target.mean(axis=0) @ never_logged))


def of_rows(
    weights: np.ndarray,
    reward: np.ndarray,
    never_logged: float = 0.0,
    cluster: np.ndarray | None = None,
    row_weight: np.ndarray | None = None,
) -> Diagnostics:
    """Checks the weights of a bandit log. `never_logged` is the target's mass on actions that no row has."""
    whole = weights if row_weight is None else weights * row_weight
    found = _from_weights(whole, sample_weights.reweighted(weights, row_weight), never_logged, "rows", cluster, cluster)
    if warning := _few_differ(reward, weights > 0, _MIN_INFORMATIVE_REWARDS, "rows with any weight have a reward"):
        return found.with_warnings(f"{warning} to rank policies")
    return found


def of_group(
    weights: np.ndarray, outcome: np.ndarray, group: str, cluster: np.ndarray | None, row_weight: np.ndarray | None
) -> Diagnostics:
    """Checks the weights by which some rows, such as those "with a known outcome", stand for a whole population."""
    whole = weights if row_weight is None else weights * row_weight
    members = int(np.sum(weights > 0))
    # Where the weights are nearly even, as in a trial, Student's interval holds for a smaller sample.
    is_even = whole.sum() ** 2 > members / 2 * (whole @ whole)
    ratios = sample_weights.reweighted(weights, row_weight)
    found = _from_weights(whole, ratios, 0.0, "rows", cluster, cluster, _MIN_EVEN_SIZE if is_even else _MIN_GROUP_SIZE)
    if not members:
        return dataclasses.replace(found, warnings=(f"there is no row {group}",))
    general = lack_of_support(found.unsupported_mass)
    warnings = [f"among the rows {group}, {text}" for text in found.warnings if text not in general]
    if general:
        warnings.append(f"about {found.unsupported_mass:.0%} of the population is unlike any row {group}")
    seen = outcome[weights > 0]
    least = _MIN_EVENTS if np.isin(seen, [seen.min(), seen.max()]).all() else _MIN_AMOUNTS
    if warning := _few_differ(outcome, weights > 0, least, f"rows {group} have an outcome"):
        warnings.append(f"{warning} for an interval")
    return dataclasses.replace(found, warnings=tuple(warnings))


def _few_differ(values: np.ndarray, counted: np.ndarray, least: int, subject: str) -> str | None:
    """Warns of rare events among the counted rows, unless they are common in the log and so merely avoided there."""
    usual = np.median(values[counted]) if counted.any() else 0.0
    unusual = int(np.sum(values[counted] != usual))
    is_rare = unusual < min(least, counted.sum() / 4) and np.mean(values[~np.isnan(values)] != usual) < 1 / 4
    return f"only {unusual} {subject} other than {usual:g}: too few" if is_rare else None


def outside_range(estimate: float, outcome: np.ndarray) -> list[str]:
    """Warns of a mean that lies beyond all the outcomes that were seen, which only extreme weights can cause."""
    low, high = np.nanmin(outcome), np.nanmax(outcome)
    rounding = 1e-9 * max(abs(low), abs(high))
    if low - rounding <= estimate <= high + rounding:
        return []
    return [f"the estimate, {estimate:.4g}, lies outside the outcomes' range of {low:.4g} to {high:.4g}"]


def of_episodes(log: sequential.AnyLog, cluster: np.ndarray | None = None) -> Diagnostics:
    """Computes the diagnostics of logged episodes from their importance weights."""
    with float64():
        log = as_arrays(log)
        ratios = np.exp(np.asarray(sequential.step_log_ratios(log)))[np.asarray(sequential.live_steps(log))]
        weights = np.asarray(sequential.final_weights(log))
    return of_steps(weights, ratios, log.length, cluster)


def of_steps(weights: np.ndarray, ratios: np.ndarray, lengths: Any, cluster: np.ndarray | None) -> Diagnostics:
    """Checks the weights of episodes, given each episode's whole weight and each step's own ratio."""
    of_step = None if cluster is None else np.repeat(cluster, lengths)
    return _from_weights(weights, ratios, 0.0, "episodes", cluster, of_step)


def _from_weights(
    weights: np.ndarray,
    ratios: np.ndarray,
    known_unsupported: float,
    units: str,
    cluster: np.ndarray | None,
    cluster_of_ratio: np.ndarray | None,
    least_size: int = MIN_EFFECTIVE_SIZE,
) -> Diagnostics:
    total = weights.sum()
    warnings = []
    size = float(1 / np.square(weights / total).sum()) if total else 0.0
    share = float(weights.max() / total) if total else math.nan
    if not total:
        warnings.append(f"the target agrees with none of the logged {units}, so the log cannot check the model")
    elif size < least_size:
        warnings.append(_too_few(size, len(weights), units))
    elif share > _HEAVIEST / least_size:
        warnings.append(f"one of the {units} carries {share:.0%} of the weight")
    elif cluster is not None and (worth := total**2 / np.square(np.bincount(cluster, weights)).sum()) < _MIN_CLUSTERS:
        warnings.append(f"the weighted {units} come from the equivalent of only {worth:.1f} clusters")

    # One-step ratios average to the target's mass on the logged support (Sachdeva, Su and Joachims 2020).
    mean = ratios.mean()
    noise = _ERRORS * np.linalg.norm(clusters.sums(ratios - mean, cluster_of_ratio)) / len(ratios)
    unsupported = max(known_unsupported, float(1 - mean) if 1 - mean > noise else 0.0)
    warnings += lack_of_support(unsupported)
    if mean - 1 > max(noise, _MAX_UNSUPPORTED):
        warnings.append(f"the importance ratios average {mean:.2f}, not 1, so the propensities look wrong")
    return Diagnostics(size, share, unsupported, tuple(warnings))


def _too_few(size: float, count: int, units: str) -> str:
    return f"the effective sample size is only {size:.1f} of {count:,} {units}, so the intervals may be too narrow"


def lack_of_support(mass: float) -> list[str]:
    warning = f"about {mass:.0%} of the target's probability is on actions that the log does not show"
    return [warning] if mass > _MAX_UNSUPPORTED else []


def with_ratios(found: Diagnostics, ratios: np.ndarray) -> Diagnostics:
    """Adds how evenly the stationary ratios spread the weight over the rows."""
    weights = np.abs(ratios.astype(np.float64)) / (np.abs(ratios).sum() or np.nan)
    size = float(np.nan_to_num(1 / np.square(weights).sum()))
    found = dataclasses.replace(found, effective_sample_size=size, largest_weight_share=float(weights.max()))
    if size < MIN_EFFECTIVE_SIZE:
        return found.with_warnings(_too_few(size, len(ratios), "rows"))
    return found


def unsupported_actions(
    observation: np.ndarray, action: np.ndarray, episode: np.ndarray, targets: ArrayLike
) -> np.ndarray:
    """For each deterministic policy, the share of states at which its action is unlike those logged nearby.

    Rows are standardised and shuffled, and `targets` is (policies, rows, size). An action is unlike if it is further
    from the actions of the 20 nearest states in other episodes than 99% of the logged actions are.
    """
    rows = slice(500)
    count = min(20, len(action))
    distance = np.square(observation).sum(axis=1) - 2 * observation[rows] @ observation.T
    distance[episode[rows, None] == episode] = np.inf
    nearby = action[np.argpartition(distance, count - 1, axis=1)[:, :count]]

    def gap(own: np.ndarray) -> np.ndarray:
        return np.linalg.norm(own[..., rows, None, :] - nearby, axis=-1).min(axis=-1)

    return np.mean(gap(np.asarray(targets)) > np.quantile(gap(action), 0.99), axis=-1)
