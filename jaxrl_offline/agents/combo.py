"""Conservative offline model-based policy optimisation (Yu et al. 2021), with OfflineRL-Kit's settings.

It needs no measure of uncertainty. CQL's penalty pushes values down at the states of both the log and the model
rollouts, and up only at logged pairs. Each log-sum-exp covers all of a state's sampled actions.
"""

from typing import Unpack

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.cql import propose, soft_maximum
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import model_based
from jaxrl_offline.agents.shared.model_based import State
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.nn.critic_gradients import critic_grad
from jaxrl_offline.settings import real, resolve, static

__all__ = ["Config", "conservative_gap", "make"]


@struct.dataclass
class Config(model_based.Settings):
    """COMBO: CQL on a mix of the log and rollouts in a model."""

    hidden: tuple[int, ...] = static((256, 256, 256), at_least=1)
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
    real_share: float = real(0.5, above=0, at_most=1)
    """Share of each batch that comes from the log."""
    cql_weight: float = real(1.0, at_least=0)
    """Weight of the conservative penalty. Published values are 0.5 and 5."""
    temperature: float = real(1.0, above=0)
    """Temperature of the log-sum-exp."""
    action_samples: int = static(10, at_least=1)
    """Actions from each proposal: uniform, the policy at s, and the policy at s'."""
    gradient_samples: int = static(0, at_least=0)
    """Faster and unbiased: take the log-sum-exp's gradient through this many of its actions, such as 2. 0 is exact."""


def conservative_gap(log_sum_exp: Array, q: Array, real_weight: Array) -> Array:
    """Returns each critic's mean log-sum-exp minus its mean Q on logged rows (Yu et al. 2021).

    `real_weight` is 0 on rows from model rollouts, and has mean 1 over the whole batch.
    """
    chex.assert_equal_shape([log_sum_exp, q])
    return jnp.mean(log_sum_exp - real_weight * q, axis=-1)


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("combo")
    config = resolve(config, spec.steps)
    parts = Parts(config, spec, changes)
    actor = nn.tanh_gaussian_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), count=2)
    learners = parts.learners({"actor": actor, "critic": critics})

    def critic_loss(q: Array, q_proposed: Array, constants: tuple[Array, ...]) -> tuple[Array, Metrics]:
        target, weight, log_density, real_weight = constants
        td_loss, metrics = losses.critic_regression(q, target, weight)
        gap = conservative_gap(soft_maximum(q_proposed, log_density, config.temperature), q, real_weight)
        return td_loss + config.cql_weight * gap.sum(), metrics | {"critic/penalty": gap.mean()}

    def update(key: Array, state: State, logged: Batch) -> tuple[State, Metrics]:
        mix_key, proposal_key, gradient_key, actor_key = jax.random.split(key, 4)
        # With no real row, nothing would push any value up.
        real_share = jnp.maximum(config.real_share, 1 / len(logged.reward))
        batch, is_real, _ = model_based.mixed(mix_key, logged, state.rollouts, real_share, config.discount)
        state, actor_metrics = model_based.improve(actor_key, learners, state, batch, state.alpha)

        here = actor(state.actor.params, batch.observation)
        following = actor(state.actor.params, batch.next_observation)
        proposals, log_density, next_actions = propose(proposal_key, here, following, config.action_samples)
        next_value = critics(state.target_critic, batch.next_observation, next_actions[0]).min(axis=0)
        target = losses.bellman_target(batch.reward, batch.discount, next_value)

        constants = target, batch.weight, log_density, is_real / is_real.mean()
        rows = batch.observation, batch.action, proposals, constants
        grads, metrics = critic_grad(
            gradient_key, critic_loss, critics, state.critic.params, *rows, config.gradient_samples
        )
        critic, metrics = learners.at(key, state, batch).descend("critic", grads, metrics, config.critic_lr)
        return model_based.with_critic(state, critic, config.target_rate), metrics | actor_metrics

    return model_based.agent(config, spec, actor, critics, learners, update)
