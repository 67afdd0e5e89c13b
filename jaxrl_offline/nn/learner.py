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

_ADAM = optax.scale_by_adam()


class Learner(NamedTuple):
    """Parameters and the state of their optimiser, which is Adam unless `create` is given another.

    The state holds only arrays, so each step is told the optimiser again:

        learner.minimize(loss, 3e-4)                          # Adam at this rate
        learner.minimize(loss, optax.adamw(3e-4))             # any optax optimiser
        learner.minimize(loss, 3e-4, optax.scale_by_rms())    # any optax rule, times this rate

    Build chains with `optax.named_chain`, so that the stored state's names do not depend on positions.
    """

    params: Params
    optimizer: optax.OptState

    @classmethod
    def create(cls, params: Params, rule: Optimizer = _ADAM) -> "Learner":
        return cls(params, rule.init(params))

    def minimize(
        self, loss: Callable[[Params], tuple[Array, Aux]], lr: ArrayLike | Optimizer, rule: Optimizer = _ADAM
    ) -> tuple["Learner", Aux]:
        """One step on `loss(params) -> (value, aux)`. Whatever the loss closes over is a constant."""
        (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(self.params)
        if isinstance(lr, optax.GradientTransformation):
            # Line searches and Polyak's step size ask for more than the gradient.
            return self._apply(lr, grads, value=value, grad=grads, value_fn=lambda params: loss(params)[0]), aux
        return self.descend(grads, lr, rule), aux

    def descend(self, grads: Params, lr: ArrayLike | Optimizer, rule: Optimizer = _ADAM) -> "Learner":
        """One step against these gradients."""
        if isinstance(lr, optax.GradientTransformation):
            return self._apply(lr, grads)
        rate = lr if rule is _ADAM else lr * self._sign_of(rule)
        directions, optimizer = rule.update(grads, self.optimizer, self.params)
        return Learner(jax.tree.map(lambda p, d: p - rate * d, self.params, directions), optimizer)

    def clip(self, low: float | None = None, high: float | None = None) -> "Learner":
        """Projects a scalar parameter, such as a dual multiplier, back into its range."""
        return self._replace(params=jnp.clip(self.params, low, high))

    def _apply(self, optimizer: Optimizer, grads: Params, **extra: Any) -> "Learner":
        updates, state = optax.with_extra_args_support(optimizer).update(grads, self.optimizer, self.params, **extra)
        return Learner(optax.apply_updates(self.params, updates), state)

    def _sign_of(self, rule: Optimizer) -> Array:
        """1 for a rule that keeps the gradient's sign, such as `scale_by_adam`, and -1 for a whole optimiser.

        optax gives both one type, so the rule is tried on single numbers. They take the real state's counters, since
        a schedule that starts at zero would show no sign.
        """
        zeros = jax.tree.map(lambda p: jnp.zeros((1,) * jnp.ndim(p), jnp.result_type(p)), self.params)

        def counters_kept(fresh: Array, current: Array) -> Array:
            return (
                current if jnp.ndim(current) == 0 and jnp.issubdtype(jnp.result_type(current), jnp.integer) else fresh
            )

        state = jax.tree.map(counters_kept, rule.init(zeros), self.optimizer)
        answer, _ = rule.update(jax.tree.map(jnp.ones_like, zeros), state, zeros)
        return jnp.where(optax.tree.sum(answer) < 0, -1, 1)


def polyak(target: Params, online: Params, rate: ArrayLike) -> Params:
    """The target moved this share of the way to the online parameters."""
    return jax.tree.map(lambda old, new: old + rate * (new - old), target, online)
