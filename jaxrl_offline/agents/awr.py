"""Advantage-weighted regression (Peng, Kumar, Zhang and Levine 2019), with its authors' Gym settings.

Each iteration computes TD(lambda) returns along every episode and freezes them. The value function is then
fitted to those returns while the policy is fitted to their advantages. The authors run the two fits in turn;
neither reads the other's parameters, so here every step advances both.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec
from jaxrl_offline.settings import real, static

__all__ = ["Config", "State", "make"]


@struct.dataclass
class Config(nn.NetworkSettings):
    """AWR: cloning weighted by the advantages of TD(lambda) returns."""

    hidden: tuple[int, ...] = static((128, 64), at_least=1)
    """Widths of the hidden layers of the actor and the value function."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    optimizer: Literal["sgd", "adam"] = static("sgd")
    """sgd has momentum 0.9. The default learning rates are meant for it."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(1e-2, above=0)
    """Learning rate of the value function."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    td_lambda: float = real(0.95, at_least=0, at_most=1)
    """0 gives one-step targets and 1 Monte Carlo returns."""
    temperature: float = real(1.0, above=0)
    """Divides the advantage, which is standardised over the dataset."""
    max_weight: float = real(20.0, above=0)
    """Cap on a transition's weight."""
    action_std: float = real(0.4, above=0)
    """A continuous policy's fixed deviation, as a share of half the action range."""
    iteration_steps: int | None = static(None, at_least=1)
    """Steps between recomputations of the returns. Unset: 200, or one epoch if that is longer."""


class State(NamedTuple):
    actor: nn.Learner
    critic: nn.Learner
    returns: Array  # one for each transition of the dataset
    advantages: Array


def make(config: Config, spec: Spec) -> Agent:
    if spec.discrete:
        actor = nn.categorical_actor(spec.observation_size, spec.action_size, nn.actor_layers(config))
    else:
        actor = nn.mlp((spec.observation_size,), nn.actor_layers(config), spec.action_size)
    critic = nn.state_value(spec.observation_size, nn.critic_layers(config))
    rule = optax.trace(decay=0.9) if config.optimizer == "sgd" else optax.scale_by_adam()

    def policy(params: nn.Params, observation: Array, key: Array | None = None) -> Any:
        output = actor(params, observation, key=key)
        return output if spec.discrete else nn.Normal(output, jnp.log(config.action_std))

    def value(params: nn.Params, observation: Array, key: Array | None = None) -> Array:
        return critic(params, observation, key=key) / (1 - config.discount)

    def init(key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        return State(
            actor=nn.Learner.create(actor.init(actor_key), rule),
            critic=nn.Learner.create(critic.init(critic_key), rule),
            returns=jnp.zeros(spec.transitions, jnp.float32),
            advantages=jnp.zeros(spec.transitions, jnp.float32),
        )

    def refresh(state: State, replay: Replay) -> State:
        here = replay.map(lambda batch: value(state.critic.params, batch.observation))
        following = replay.map(lambda batch: value(state.critic.params, batch.next_observation))
        reward, terminal, last = replay.map(lambda batch: (batch.reward, batch.terminal, batch.last))
        returns = losses.lambda_returns(reward, terminal, last, following, config.discount, config.td_lambda)
        advantages = returns - here
        return state._replace(returns=returns, advantages=(advantages - advantages.mean()) / (advantages.std() + 1e-5))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        critic_dropout, actor_dropout = jax.random.split(key)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            values = value(params, batch.observation, critic_dropout)
            error, metrics = losses.critic_regression(values[None], state.returns[batch.row])
            return 0.5 * (1 - config.discount) ** 2 * error, metrics

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            weight = losses.advantage_weights(state.advantages[batch.row], config.temperature, config.max_weight)
            distribution = policy(params, batch.observation, actor_dropout)
            loss, metrics = losses.weighted_likelihood(distribution.log_prob(batch.action), weight)
            if spec.discrete:
                return loss, metrics
            overshoot = jnp.sum(jax.nn.relu(jnp.abs(distribution.mean) - 1) ** 2, axis=-1).mean()
            return loss + 5 * overshoot, metrics | {"actor/overshoot": overshoot}

        new_critic, critic_metrics = state.critic.minimize(critic_loss, config.critic_lr, rule)
        new_actor, actor_metrics = state.actor.minimize(actor_loss, config.actor_lr, rule)
        return state._replace(actor=new_actor, critic=new_critic), critic_metrics | actor_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: policy(state.actor.params, observation),
        spec,
        refresh=refresh,
        # A period that grows with the data keeps the cost of a step the same at any size.
        refresh_every=config.iteration_steps or max(200, spec.transitions // config.batch_size),
        masks_apart=True,
        policy_fields=("actor",),
    )
