"""All eight estimates of one policy's value, each with an interval only if a valid one exists."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit, gains
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.statistic import Statistic, as_arrays

_PLAIN = {"dm": bandit.dm, "ips": bandit.ips, "snips": bandit.snips, "dr": bandit.dr, "sndr": bandit.sndr}
_TUNED = {"clipped_ips": bandit.clipped_ips, "switch_dr": bandit.switch_dr, "dr_shrinkage": bandit.dr_shrinkage}
_UNBIASED_PARENT = {"clipped_ips": "ips", "switch_dr": "dr", "dr_shrinkage": "dr"}
_choose_threshold = jax.jit(bandit.choose_threshold, static_argnums=0)


class Estimates(NamedTuple):
    by_estimator: dict[str, Estimate]
    behavior: Estimate
    thresholds: dict[str, float]
    note: str


def check_thresholds(thresholds: Mapping[str, float]) -> None:
    for name, threshold in thresholds.items():
        if name not in _TUNED or not threshold >= 0:
            raise InputError(f"Thresholds are at least 0 and belong to {', '.join(_TUNED)}, not {name}={threshold}")


def estimate_all(
    log: bandit.WeightedLog,
    logged_terms: np.ndarray,
    thresholds: Mapping[str, float],
    estimated_propensities: bool,
    cluster: np.ndarray | None,
    confidence: float,
    chosen_among: int,
    resamples: int,
    seed: int,
    weight: np.ndarray | None = None,
) -> Estimates:
    # Only a doubly robust estimate is insensitive to the noise in fitted propensities (Chernozhukov et al. 2018).
    with_interval = ["dr", "sndr"] if estimated_propensities else ["ips", "snips", "dr", "sndr"]
    with float64():
        log = as_arrays(log)
        chosen = {
            name: thresholds[name] if name in thresholds else _choose_threshold(x, log) for name, x in _TUNED.items()
        }
        statistics = {name: estimator.statistic(log) for name, estimator in _PLAIN.items()}
        statistics |= {name: _TUNED[name].statistic(log, value) for name, value in chosen.items()}
        statistics = {name: statistic.weighted(weight) for name, statistic in statistics.items()}
        values = {name: float(statistic.value()) for name, statistic in statistics.items()}
    wanted = [*(statistics[name] for name in with_interval), Statistic(logged_terms).weighted(weight)]
    *found, behavior = gains.separately(
        wanted, confidence, [chosen_among] * len(with_interval) + [1], resamples, seed, cluster
    )

    ends = dict(zip(with_interval, found, strict=True))
    estimates = {}
    for name, value in values.items():
        _, low, high = ends.get(_UNBIASED_PARENT.get(name, name), (value, math.nan, math.nan))
        estimates[name] = Estimate(value, min(low, value), max(high, value))

    note = "dm has no interval, as its model's bias is unknown."
    if estimated_propensities:
        note = "dm and the ips estimators have no interval, as each rests on one model whose error is unknown."
    note += " Clipped, switched and shrunk estimates are biased, so they are given the interval of plain ips or dr."
    return Estimates(estimates, behavior, {name: float(value) for name, value in chosen.items()}, note)
