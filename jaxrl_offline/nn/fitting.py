"""The gradient loop of the small supervised fits: a scheduled rate, averaged parameters, and the best ones so far."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.nn.learner import Learner, Params, at_rate, polyak

_ADAM = optax.scale_by_adam()


def cosine_decay(progress: ArrayLike, floor: float) -> Array:
    """Falls from 1 to `floor` as `progress` goes from 0 to 1 (Loshchilov and Hutter 2017)."""
    return (1 + floor) / 2 + (1 - floor) / 2 * jnp.cos(jnp.pi * progress)


class Training(NamedTuple):
    """The state of a fit between gradient steps. Checkpoints name their arrays after these fields."""

    key: Any
    learner: Learner
    average: Params
    """The exponential moving average of the parameters (Polyak and Juditsky 1992)."""
    best: Params
    """The average that had the lowest error in `keep_best`."""
    best_error: Any

    @classmethod
    def start(cls, key: Array, params: Params, rule: optax.GradientTransformation = _ADAM) -> "Training":
        return cls(key, Learner.create(params, rule), params, params, jnp.float32(jnp.inf))

    def run(
        self,
        gradient: Callable[[Params, Params, Array], Params],
        first: Any,
        steps: Any,
        rate: Callable[[Array], ArrayLike],
        averaging: ArrayLike = 1.0,
        rule: optax.GradientTransformation = _ADAM,
    ) -> "Training":
        """Takes `steps` steps, numbered from `first`, against `gradient(params, average, key)`.

        A step's key and its `rate` depend only on its number, so a fit can be split into rounds or resumed.
        """

        def step(index: Array, training: Training) -> Training:
            count = first + index
            grads = gradient(training.learner.params, training.average, jax.random.fold_in(self.key, count))
            learner = training.learner.descend(grads, at_rate(rule, rate(count)))
            return training._replace(learner=learner, average=polyak(training.average, learner.params, averaging))

        return jax.lax.fori_loop(0, steps, step, self)

    def keep_best(self, error: Array) -> "Training":
        """Keeps the current average if its `error` is the lowest so far. A NaN never is."""
        best = optax.tree.where(error < self.best_error, self.average, self.best)
        return self._replace(best=best, best_error=jnp.fmin(error, self.best_error))
