"""Linear and tabular value methods, from a known model or from logged samples.

Q is `features @ coefficients`, with features shaped (states, actions, size). Policies are (states, actions) tables
of probabilities. A row of `transition`, (states, actions, states), sums to the chance that the episode goes on.
Where features are redundant, the solvers return the coefficients of least norm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline._util import linalg

__all__ = [
    "Iteration",
    "PolicyIteration",
    "System",
    "bellman_residual",
    "from_model",
    "from_samples",
    "lspi",
    "lstd_q",
    "policy_evaluation",
    "projected_iteration",
]

_full_precision = jax.default_matmul_precision("highest")


class System(NamedTuple):
    """One Bellman equation for each row: features @ x = reward + discount * next_features @ x."""

    features: Array
    next_features: Array
    """The next features, in expectation under the policy. They are zero after a terminal."""
    reward: Array
    weight: Array


@_full_precision
def policy_evaluation(transition: Any, reward: Any, policy: Any, discount: ArrayLike) -> Array:
    """Computes the exact Q of a policy. The equations are solved for V, which has fewer unknowns."""
    chex.assert_equal_shape([reward, policy, transition[..., 0]])
    following = jnp.einsum("sa,sat->st", policy, transition)
    value = linalg.solve(jnp.eye(len(reward)) - discount * following, jnp.sum(policy * reward, axis=-1))
    return reward + discount * jnp.matmul(transition, value)


@_full_precision
def from_model(features: Any, transition: Any, reward: Any, policy: Any, weight: Any = 1.0) -> System:
    """Builds a system with one row for each state and action. `weight` is a (states, actions) table."""
    chex.assert_equal_shape([reward, policy, features[..., 0], transition[..., 0]])
    following = jnp.einsum("sat,td->sad", transition, jnp.einsum("ta,tad->td", policy, features))
    tables = 1.0 * features, following, reward, jnp.broadcast_to(weight, reward.shape)
    return System(*(jnp.reshape(table, (-1, *table.shape[2:])) for table in tables))


@_full_precision
def from_samples(
    features: Any, state: Any, action: Any, reward: Any, next_state: Any, terminal: Any, policy: Any, weight: Any = 1.0
) -> System:
    """Builds a system with one row for each logged transition."""
    chex.assert_equal_shape([state, action, reward, next_state, terminal])
    following = (1 - terminal[:, None]) * jnp.einsum("sa,sad->sd", policy, features)[next_state]
    return System(1.0 * jnp.asarray(features)[state, action], following, reward, jnp.broadcast_to(weight, reward.shape))


def _weighted(system: System) -> tuple[Array, Array, Array]:
    root = jnp.sqrt(system.weight)
    return root[:, None] * system.features, root[:, None] * system.next_features, root * system.reward


def _regression(matrix: Array, ridge: ArrayLike) -> Array:
    """Computes (M'M + ridge I)^+ M' through the SVD, which does not square the condition number as the formula does."""
    u, singular, vt = linalg.thin_svd(matrix)
    kept = singular > 10 * matrix.shape[1] * jnp.finfo(singular.dtype).eps * singular[0]
    return (vt.T * jnp.where(kept, singular / jnp.where(kept, singular**2 + ridge, 1), 0)) @ u.T


@_full_precision
def bellman_residual(system: System, discount: ArrayLike, ridge: ArrayLike = 0.0) -> Array:
    """Bellman residual minimisation (Baird 1995): (A'WA)^-1 A'WR with A = F - discount PF.

    From single sampled successors it is biased wherever the dynamics are stochastic.
    """
    features, following, reward = _weighted(system)
    return _regression(features - discount * following, ridge) @ reward


def _projected_backup(system: System, discount: ArrayLike, ridge: ArrayLike) -> tuple[Array, Array]:
    """Returns the backup followed by the projection, as x -> matrix @ x + offset."""
    features, following, reward = _weighted(system)
    projection = _regression(features, ridge)
    return (projection @ following) * discount, projection @ reward


@_full_precision
def lstd_q(system: System, discount: ArrayLike, ridge: ArrayLike = 0.0) -> Array:
    """Solves for the least-squares fixed point (Lagoudakis and Parr 2003): (F'WA + ridge I) x = F'WR."""
    matrix, offset = _projected_backup(system, discount, ridge)
    return _regression(jnp.eye(len(offset)) - matrix, 0.0) @ offset


class Iteration(NamedTuple):
    """The result of `projected_iteration`: its coefficients at each iteration, and whether they diverged."""

    history: Array
    """The coefficients, from the start to the last iteration."""
    growth: Array
    """The factor by which each change exceeds the one before, in the long run."""
    diverged: Array

    @property
    def coefficients(self) -> Array:
        return self.history[-1]


@_full_precision
def projected_iteration(
    system: System, discount: ArrayLike, ridge: ArrayLike = 0.0, start: Any = 0.0, iterations: int = 1000
) -> Iteration:
    """Fitted Q iteration with linear features. Off-policy weights can make it diverge (Tsitsiklis and Van Roy 1996)."""
    matrix, offset = _projected_backup(system, discount, ridge)
    start = start + jnp.zeros_like(offset)

    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        # The change is followed apart at unit length, so neither overflow nor rounding hides its growth.
        coefficients = matrix @ carry[0] + offset
        change = matrix @ carry[1]
        size = jnp.linalg.norm(change)
        return (coefficients, change / jnp.where(size > 0, size, 1)), (coefficients, size)

    _, (history, sizes) = jax.lax.scan(step, (start, matrix @ start + offset - start), length=iterations)
    growth = jnp.exp(jnp.log(sizes[iterations // 2 :]).mean())
    return Iteration(jnp.concatenate([start[None], history]), growth, ~(growth < 1))


class PolicyIteration(NamedTuple):
    """The result of `lspi`: the final coefficients and policy, and whether it converged."""

    coefficients: Array
    policy: Array
    converged: Array
    """False if the policy was still changing at the end: with poor features LSPI can cycle."""


@_full_precision
def lspi(
    features: Any,
    system_of: Callable[[Array], System],
    discount: ArrayLike,
    ridge: ArrayLike = 0.0,
    iterations: int = 50,
) -> PolicyIteration:
    """Least-squares policy iteration (Lagoudakis and Parr 2003), from the uniform policy.

    `system_of(policy)` calls `from_model` or `from_samples`.
    """
    states, actions, size = features.shape

    def improve(carry: tuple[PolicyIteration, Array]) -> tuple[PolicyIteration, Array]:
        (_, policy, _), count = carry
        coefficients = lstd_q(system_of(policy), discount, ridge)
        q = jnp.matmul(features, coefficients)
        # A tie keeps the current action, or rounding alone could make the policy cycle.
        greedy = jax.nn.one_hot(jnp.argmax(q + 1e-5 * jnp.abs(q).max() * policy, axis=-1), actions)
        return PolicyIteration(coefficients, greedy, (greedy == policy).all()), count + 1

    start = PolicyIteration(jnp.zeros(size), jnp.ones((states, actions)) / actions, jnp.array(False))
    return jax.lax.while_loop(lambda c: ~c[0].converged & (c[1] < iterations), improve, (start, jnp.array(0)))[0]
