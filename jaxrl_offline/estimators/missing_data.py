"""The mean of a population in which some outcomes were not observed."""

from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxrl_offline.data import checks
from jaxrl_offline.data.folds import FOLDS, assign_folds
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.regression import cross_fitting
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


def fit(log: Log, covariates: ArrayLike, seed: int = 0) -> Log:
    """Checks a log, and cross-fits a linear model for whichever of the propensity and the prediction it lacks."""
    features = checks.vectors(covariates, "covariates", "log")
    read = checks.FieldChecker("log", len(features), "covariates")
    observed = read.flags(log.observed, "observed")
    if observed.sum() < FOLDS:
        raise InputError(f"log: fitting needs at least {FOLDS} observed outcomes, not {observed.sum()}")
    raw = np.asarray(log.outcome, float).ravel()
    outcome = read.scalars(np.where(observed, raw, 0) if len(raw) == len(observed) else np.zeros_like(raw), "outcome")
    fold = assign_folds(len(features), seed)

    if log.propensity is None:
        propensity = cross_fitting.probabilities(features, observed.astype(int), 2, fold, "linear", seed).predict()[
            :, 1
        ]
    else:
        propensity = read.scalars(log.propensity, "propensity")
        read.refuse((propensity > 1) | (observed & (propensity <= 0)), propensity, "propensity", "is not in (0, 1]")
    if log.prediction is None:
        # Predictions are clipped to the range of the outcomes, which the missing ones must not widen.
        filled = np.where(observed, outcome, outcome[observed].mean(dtype=np.float64))
        fitted = cross_fitting.regression(features, filled, fold, model="linear", seed=seed, learned=observed)
        prediction = fitted.predict()
    else:
        prediction = read.scalars(log.prediction, "prediction")
    return Log(outcome, observed, propensity, prediction)
