"""Summaries over few runs, after Agarwal, Schwarzer, Castro, Courville and Bellemare (2021)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """Returns the mean of the last axis without its lowest and highest quarter, rounded down to whole runs."""
    ordered = np.sort(scores)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def stratified_interval(
    scores: Sequence[Sequence[float]], confidence: float = 0.95, resamples: int = 2000, seed: int = 0
) -> tuple[float, float]:
    """Returns a bootstrap percentile interval for the interquartile mean. Each dataset's runs are resampled apart."""
    rng = np.random.default_rng(seed)
    draws = np.concatenate([rng.choice(runs, (resamples, len(runs))) for runs in scores], axis=1)
    low, high = np.quantile(interquartile_mean(draws), [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)


def performance_profile(scores: Sequence[Sequence[float]], thresholds: ArrayLike) -> np.ndarray:
    """Returns the share of runs above each threshold, with equal weight for each dataset. NaN is above none."""
    return np.mean([np.greater.outer(runs, thresholds).mean(axis=0) for runs in scores], axis=0)
