"""The mean of a population in which some outcomes were not observed."""

from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.estimators.statistic import Estimator, Statistic, weighted_mean

__all__ = ["Log", "dm", "dr", "fit", "ips", "naive", "snips"]


class Log(NamedTuple):
    """One entry for each unit of the population, observed or not."""

    outcome: Any
    """The outcome may be anything, NaN included, where it was not observed."""
    observed: Any
    propensity: Any = None
    """The chance of being observed."""
    prediction: Any = None
    """The outcome that a model predicts for the unit."""


def _outcome(log: Log) -> Array:
    chex.assert_rank(log.outcome, 1)
    chex.assert_equal_shape([field for field in log if field is not None])
    return jnp.where(log.observed, log.outcome, 0.0)


def _weight(log: Log) -> Array:
    return jnp.where(log.observed, 1 / jnp.where(log.observed, log.propensity, 1), 0)


@Estimator
def naive(log: Log) -> Statistic:
    """The mean of the observed outcomes, which is biased unless all are equally likely to be seen."""
    return weighted_mean(_outcome(log), 1.0 * log.observed)


@Estimator
def dm(log: Log) -> Statistic:
    """The direct method: the mean prediction."""
    return Statistic(1.0 * log.prediction)


@Estimator
def ips(log: Log) -> Statistic:
    """Inverse propensity scoring (Horvitz and Thompson 1952). It divides by the whole population."""
    return Statistic(_weight(log) * _outcome(log))


@Estimator
def snips(log: Log) -> Statistic:
    """Self-normalised IPS (Hajek 1971)."""
    return weighted_mean(_outcome(log), _weight(log))


@Estimator
def dr(log: Log) -> Statistic:
    """Doubly robust (Robins, Rotnitzky and Zhao 1994): unbiased if the propensity or the prediction is right."""
    return Statistic(log.prediction + _weight(log) * (_outcome(log) - log.prediction))


def fit(log: Log, covariates: Any, seed: int = 0) -> Log:
    """Checks a log, and cross-fits whichever of the propensity and the prediction it lacks, as `ope mean` does.

    `covariates` is an array, or a DataFrame or dict of columns, in which text is categorical. The warnings of
    `ope mean` are logged.
    """
    from jaxrl_offline.ope.bandit.mean import fit_missing

    return fit_missing(log, covariates, seed)
