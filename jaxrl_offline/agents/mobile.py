"""Model-Bellman inconsistency penalised policy optimisation (Sun et al. 2023), with OfflineRL-Kit's settings.

A step of a model rollout is penalised by how much the members of the model disagree about the value of what follows it.
The authors keep targets above 0. By default that floor falls to the least value that negative rewards allow.
"""

from typing import Unpack

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import model_based
from jaxrl_offline.agents.shared.model_based import State
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.settings import real, resolve, static

__all__ = ["Config", "inconsistency", "make"]


@struct.dataclass
class Config(model_based.Settings):
    """MOBILE: rollouts in a model, penalised where its members disagree about values."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the critics."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate of the policy and of its entropy weight."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    real_share: float = real(0.05, at_least=0, at_most=1)
    """Share of each batch that comes from the log."""
    penalty: float = real(1.0, at_least=0)
    """Weight of the inconsistency. Published values run from 0.1 to 2."""
    successor_samples: int = static(10, at_least=1)
    """Next states sampled, each with an action, in each member's estimate of the next value."""
    entropy_weight: float | None = real(None, above=0)
    """Fixes the weight of the policy's entropy. Unset: it is tuned, up to 1."""
    target_floor: float | None = real(None)
    """Lower bound on the targets. The authors use 0. Unset: 0, or the lowest value that negative rewards allow."""


def inconsistency(next_q: Array) -> Array:
    """Returns the sample standard deviation over members of the mean next value (Sun et al. 2023).

    The values have the shape (members, samples, batch).
    """
    chex.assert_rank(next_q, 3)
    return next_q.mean(axis=1).std(axis=0, ddof=1)


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("mobile")
    config = resolve(config, spec.steps)
    parts = Parts(config, spec, changes)
    actor = nn.tanh_gaussian_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), count=2)
    learners = parts.learners({"actor": actor, "critic": critics})
    least_value = min(spec.least_reward, 0) / (1 - config.discount)
    floor = least_value if config.target_floor is None else config.target_floor

    def target_value(state: State, observation: Array, noise: Array) -> Array:
        action = jnp.tanh(actor(state.actor.params, observation).unsquashed.from_noise(noise).action)
        return critics(state.target_critic, observation, action).min(axis=0)

    def disagreement(key: Array, state: State, batch: Batch) -> Array:
        successor_key, action_key = jax.random.split(key)
        predictions = state.model.predict_all(batch.observation, batch.action)
        of_elites = jax.tree.map(lambda x: x[: state.model.elites, None], predictions)
        repeated = jax.tree.map(lambda x: jnp.repeat(x, config.successor_samples, axis=1), of_elites)
        successors, _, _ = state.model.outcome(successor_key, batch.observation, repeated)
        noise = nn.noise(jax.random.normal, action_key, (*successors.shape[:-1], spec.action_size))
        rows = jax.lax.collapse(successors, 0, 3), jax.lax.collapse(noise, 0, 3)
        next_q = nn.blockwise(lambda block: target_value(state, *block), rows, rows_per_example=2)
        return inconsistency(next_q.reshape(successors.shape[:-1]))

    def update(key: Array, state: State, logged: Batch) -> tuple[State, Metrics]:
        mix_key, penalty_key, next_key, actor_key, critic_dropout = jax.random.split(key, 5)
        batch, is_real, _ = model_based.mixed(mix_key, logged, state.rollouts, config.real_share, config.discount)
        row_uncertainty = jnp.where(is_real, 0, disagreement(penalty_key, state, batch))

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            noise = nn.noise(jax.random.normal, next_key, batch.action.shape)
            next_value = target_value(state, batch.next_observation, noise)
            reward = batch.reward - config.penalty * row_uncertainty
            target = losses.bellman_target(reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, jnp.maximum(target, floor), batch.weight)

        critic, metrics = learners.at(key, state, batch).minimize("critic", critic_loss, config.critic_lr)
        state = model_based.with_critic(state, critic, config.target_rate)
        alpha = state.capped_alpha if config.entropy_weight is None else jnp.asarray(config.entropy_weight)
        new_state, actor_metrics = model_based.improve(actor_key, learners, state, batch, alpha)
        return new_state, metrics | actor_metrics | {"model/uncertainty": row_uncertainty.mean()}

    return model_based.agent(config, spec, actor, critics, learners, update)
