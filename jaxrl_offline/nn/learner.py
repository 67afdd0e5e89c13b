"""Parameters together with their optimiser's state, as arrays only."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

Params = Any
Aux = TypeVar("Aux")
Optimizer: TypeAlias = optax.GradientTransformation

ADAM = optax.scale_by_adam()


class Learner(NamedTuple):
    """Parameters and the state of their optimiser, which is Adam unless `create` is given another.

    The state holds only arrays, so each step is told the optimiser again:

        learner.minimize(loss, 3e-4)                 # Adam at this rate
        learner.minimize(loss, optax.adamw(3e-4))    # any optax optimiser

    Build chains with `optax.named_chain`, so that the stored state's names do not depend on positions.
    """

    params: Params
    optimizer: optax.OptState

    @classmethod
    def create(cls, params: Params, optimizer: Optimizer = ADAM) -> "Learner":
        return cls(params, optimizer.init(params))

    def minimize(self, loss: Callable[[Params], tuple[Array, Aux]], lr: ArrayLike | Optimizer) -> tuple["Learner", Aux]:
        """Takes one step on `loss(params) -> (value, aux)`. Whatever the loss closes over is a constant."""
        (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(self.params)
        if isinstance(lr, optax.GradientTransformation):
            # Line searches and Polyak's step size ask for more than the gradient.
            return self._apply(lr, grads, value=value, grad=grads, value_fn=lambda params: loss(params)[0]), aux
        return self.descend(grads, lr), aux

    def descend(self, grads: Params, lr: ArrayLike | Optimizer) -> "Learner":
        """Takes one step against these gradients."""
        return self._apply(lr if isinstance(lr, optax.GradientTransformation) else at_rate(ADAM, lr), grads)

    def clip(self, low: float | None = None, high: float | None = None) -> "Learner":
        """Projects a scalar parameter, such as a dual multiplier, back into its range."""
        return self._replace(params=jnp.clip(self.params, low, high))

    def _apply(self, optimizer: Optimizer, grads: Params, **extra: Any) -> "Learner":
        updates, state = optax.with_extra_args_support(optimizer).update(grads, self.optimizer, self.params, **extra)
        return Learner(optax.apply_updates(self.params, updates), state)


def polyak(target: Params, online: Params, rate: ArrayLike) -> Params:
    """Moves the target parameters this share of the way to the online ones."""
    return jax.tree.map(lambda old, new: old + rate * (new - old), target, online)


def follow(target: Params, online: Params, rate: ArrayLike, step: Any, every: int | None) -> Params:
    """Copies the online parameters every so many steps (Mnih et al. 2015), or else moves towards them by `polyak`."""
    return optax.periodic_update(online, target, step, every) if every else polyak(target, online, rate)


def at_rate(rule: optax.GradientTransformation, rate: ArrayLike) -> optax.GradientTransformation:
    """Makes an optimiser that descends along the rule's directions at this rate.

    Unlike a chain, it has exactly the rule's own state, so stored arrays keep their names.
    """

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        directions, state = rule.update(updates, state, params)
        return jax.tree.map(lambda direction: -direction * rate, directions), state

    return optax.GradientTransformation(rule.init, update)
