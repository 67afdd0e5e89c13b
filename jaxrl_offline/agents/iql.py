"""Implicit Q-learning (Kostrikov, Nair and Levine 2022), with its authors' locomotion settings.

It never evaluates an action outside the data: an upper expectile of Q over logged actions stands for the maximum.
"""

import dataclasses
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.losses import expectile_loss
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.settings import real, resolve, share_of_run, static

__all__ = ["Config", "expectile_loss", "make"]


@struct.dataclass
class Config(BackupSettings):
    """Implicit Q-learning."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target networks."""
    expectile: float = real(0.7, above=0, below=1)
    """Expectile of Q for V: 0.5 gives the logging policy's value, near 1 the best logged action's. AntMaze uses 0.9."""
    beta: float = real(3.0, above=0)
    """Multiplies the advantage in the behaviour cloning weights. AntMaze uses 10."""
    max_weight: float = real(100.0, above=0)
    """Cap on a transition's weight."""
    scale_rewards: bool = static(True)
    """Scale rewards inside so that the best and worst logged returns are 1,000 apart, which undoes --reward-scale.
    Not for sparse rewards."""
    decay_steps: int | None = share_of_run(1.0)
    """Steps over which the actor's learning rate falls along a cosine to zero; 0 keeps it. Unset: the whole run."""
    log_std_floor: float = static(-5.0, below=2)
    """Lower bound on the log standard deviation of the policy."""
    deterministic: bool = static(False)
    """Fit the policy's mean by weighted squared error, and learn no standard deviation."""
    lagged_value: bool = static(False)
    """The actor and the critics read V from before its step, as in CORL, and not from after it."""


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    value: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("iql")
    parts = Parts(config, spec, changes)
    decay_steps = 0 if config.lr_schedule else resolve(config, spec.steps).decay_steps
    scale = losses.reward_scale(spec.return_range) if config.scale_rewards else 1.0
    sizes = spec.observation_size, spec.action_size
    actor = nn.gaussian_actor(*sizes, parts.actor_layers(), log_std_floor=config.log_std_floor)
    value = nn.state_value(spec.observation_size, parts.critic_layers("value"))
    critics = images.with_encoder(spec, nn.critics(*sizes, parts.critic_layers(), count=2))
    learners = parts.learners({"actor": actor, "value": value, "critic": critics})

    def init(key: Array) -> State:
        actor_key, value_key, critic_key = jax.random.split(key, 3)
        critic_params = critics.init(critic_key)
        return State(
            step=jnp.zeros((), jnp.int32),
            actor=learners.create("actor", actor.init(actor_key)),
            value=learners.create("value", value.init(value_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
        )

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        value_dropout, actor_dropout, critic_dropout = jax.random.split(key, 3)
        q = critics(state.target_critic, batch.observation, batch.action).min(axis=0)

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = expectile_loss(q - value(params, batch.observation, key=value_dropout), config.expectile)
            return loss, {"value/loss": loss / scale**2}

        new_value, value_metrics = step.minimize("value", value_loss, config.critic_lr)
        value_params = state.value.params if config.lagged_value else new_value.params

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            advantage = q - value(value_params, batch.observation)
            weight = losses.advantage_weights(advantage, 1 / config.beta, config.max_weight)
            policy = actor(params, batch.observation, key=actor_dropout)
            if config.deterministic:
                return losses.weighted_likelihood(-jnp.sum((policy.mean - batch.action) ** 2, axis=-1), weight)
            return losses.weighted_likelihood(policy.log_prob(batch.action), weight)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            next_value = value(value_params, batch.next_observation)
            target = losses.bellman_target(scale * batch.reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            in_users_units = losses.critic_regression(q / scale, target / scale, batch.weight)[1]
            return losses.critic_regression(q, target, batch.weight)[0], in_users_units

        actor_lr = config.actor_lr * losses.cosine_decay(state.step, decay_steps)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, actor_lr)
        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        target_critic = nn.polyak(state.target_critic, critic.params, config.target_rate)
        new_state = State(state.step + 1, new_actor, new_value, critic, target_critic)
        return new_state, critic_metrics | value_metrics | actor_metrics

    agent = Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action) / scale,
        value=lambda state, observation: value(state.value.params, observation) / scale,
        sampler=parts.sampler,
        policy_fields=("actor", "critic", "value"),
    )
    return dataclasses.replace(agent, log_prob=None, distribution=None) if config.deterministic else agent
