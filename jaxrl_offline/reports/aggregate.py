"""Summaries over few runs, after Agarwal, Schwarzer, Castro, Courville and Bellemare (2021).

A method's scores are a sequence with one array for each dataset, which has the run on its last axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Scores = Sequence[Any]


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Returns the mean of all runs without their lowest and highest quarter, rounded down to whole runs.

    Each dataset has the same weight, also where it has fewer runs.
    """
    runs = np.concatenate(scores, axis=-1)
    counts = [np.shape(own)[-1] for own in scores]
    order = np.argsort(runs)
    weights = np.repeat(np.divide(1 / len(counts), counts), counts)[order]
    cut = sum(counts) // 4 / sum(counts)
    kept = np.diff(np.clip(np.cumsum(weights, axis=-1), cut, 1 - cut), prepend=cut)
    return np.sum(kept * np.take_along_axis(runs, order, -1), axis=-1) / (1 - 2 * cut)


def mean(scores: Scores) -> np.ndarray:
    return np.mean([np.mean(runs, axis=-1) for runs in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """Returns the median of the datasets' means."""
    return np.median([np.mean(runs, axis=-1) for runs in scores], axis=0)


def optimality_gap(scores: Scores, goal: float = 100) -> np.ndarray:
    """Returns the mean amount by which a run falls short of the goal."""
    return goal - mean([np.minimum(runs, goal) for runs in scores])


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """Returns how often a run beats one of the other method's on the same dataset. A tie counts half."""

    def wins(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        own, other = own[..., :, None], other[..., None, :]
        return np.mean((own > other) + (own == other) / 2, axis=(-2, -1))

    return np.mean([wins(np.asarray(x), np.asarray(y)) for x, y in zip(scores, others, strict=True)], axis=0)


def performance_profile(scores: Scores, thresholds: ArrayLike) -> np.ndarray:
    """Returns the share of runs above each threshold, with equal weight for each dataset. NaN is above none."""
    return np.mean([np.greater.outer(runs, thresholds).mean(axis=-2) for runs in scores], axis=0)


def stratified_interval(
    statistic: Callable[..., np.ndarray], *methods: Scores, confidence: float = 0.95, resamples: int = 10_000
) -> np.ndarray:
    """Returns the ends of a bootstrap percentile interval. Each method's runs on each dataset are resampled apart."""
    rng = np.random.default_rng(0)
    # Sorted, so that the order of the datasets and the runs does not change the draws.
    datasets = sorted(zip(*(map(sorted, scores) for scores in methods), strict=True))
    draws = [[rng.choice(runs, (resamples, len(runs))) for runs in scores] for scores in zip(*datasets, strict=True)]
    return np.quantile(statistic(*draws), [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)


def beats(scores: Scores, others: Scores) -> bool:
    """Tells whether the mean is higher beyond the noise of the seeds, by Welch's (1947) two-sided test at 5%."""
    from scipy import special  # slow to import

    counts = np.array([len(runs) for runs in (*scores, *others)])
    if counts.min() < 2:
        return False
    variances = np.array([np.var(runs, ddof=1) / len(own) ** 2 for own in (scores, others) for runs in own]) / counts
    gap = mean(scores) - mean(others)
    if not variances.any():
        return bool(gap > 0)
    freedom = variances.sum() ** 2 / np.sum(variances**2 / (counts - 1))
    return bool(gap > special.stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
