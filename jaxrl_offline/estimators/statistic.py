"""Every estimator here is a function of means over independent units: rows, or whole episodes.

Writing it that way once gives the point estimate, the bootstrap with its normaliser recomputed, the t interval
and paired differences.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array


@dataclasses.dataclass(frozen=True)
class Statistic:
    """An estimate that is a function of the means of terms, with one term for each unit of the log."""

    terms: Any
    """A tree of arrays with the unit on the leading axis."""
    combine: Callable[[Any], Array] = lambda mean: mean
    """The function that turns the tree of the terms' means into the estimate."""

    def value(self) -> Array:
        return self.combine(jax.tree.map(lambda term: term.mean(axis=0), self.terms))

    def weighted(self, weight: Any) -> "Statistic":
        """The same estimate from weighted means, for units that were kept with a chance of 1 over their weight."""
        if weight is None:
            return self
        terms = jax.tree.map(lambda term: (term.T * weight).T, self.terms)
        return Statistic((terms, weight), lambda means: self.combine(jax.tree.map(lambda x: x / means[1], means[0])))

    def __add__(self, other: "Statistic") -> "Statistic":
        return Statistic((self.terms, other.terms), lambda means: self.combine(means[0]) + other.combine(means[1]))

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The paired difference of two estimates from the same units."""
        return self + Statistic(other.terms, lambda means: -other.combine(means))


def weighted_mean(values: Any, weights: Any) -> Statistic:
    """Computes sum(w x) / sum(w) over units, summed over any further axis. It is NaN where no weight is left."""
    return Statistic((weights * values, weights), lambda means: jnp.sum(means[0] / means[1]))


class Estimator:
    """Calling it gives the scalar estimate. `.statistic(...)` gives the form that intervals take."""

    def __init__(self, formula: Callable[..., Statistic]) -> None:
        functools.update_wrapper(self, formula)
        self._formula = formula
        self._value = jax.jit(lambda *args, **kwargs: formula(*args, **kwargs).value())

    def __call__(self, log: Any, *args: Any, **kwargs: Any) -> Array:
        return self._value(as_arrays(log), *args, **kwargs)

    def statistic(self, log: Any, *args: Any, **kwargs: Any) -> Statistic:
        return self._formula(as_arrays(log), *args, **kwargs)


def as_arrays(log: Any) -> Any:
    return type(log)(*(None if field is None else jnp.asarray(field) for field in log))


def live_steps(log: Any) -> Array:
    """Which entries of a log of padded episodes, (episodes, steps), lie within an episode's length."""
    chex.assert_rank([log.reward, log.length], [2, 1])
    chex.assert_equal_shape_prefix([log.reward, log.length], 1)
    return jnp.arange(log.reward.shape[1]) < log.length[:, None]


def at_action(table: Array, action: Array) -> Array:
    """The entry of the last axis that each action names."""
    return jnp.take_along_axis(table, action[..., None], axis=-1, wrap_negative_indices=False)[..., 0]


def over_actions(probs: Array, values: Array) -> Array:
    """The expectation over the last axis. XLA reduces a short one slowly on a CPU, so that is written out."""
    if values.shape[-1] > 8:
        return jnp.sum(probs * values, axis=-1)
    return functools.reduce(jnp.add, (probs[..., i] * values[..., i] for i in range(values.shape[-1])))
