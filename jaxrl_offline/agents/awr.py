"""Advantage-weighted regression (Peng, Kumar, Zhang and Levine 2019), with its authors' Gym settings and schedule.

Each iteration fits the value function to frozen TD(lambda) returns, computes the advantages again with the fitted
values, and then fits the policy to them. A run's steps are the policy's, and `refresh` does the rest.
"""

from typing import Any, Literal, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec
from jaxrl_offline.agents.shared.parts import Changes, Parts, Settings
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]

# These constants are the authors'.
_POLICY_STEPS = 1000
_POLICY_STEPS_PER_VALUE_STEP = 5
_OVERSHOOT_WEIGHT = 5.0  # nothing else keeps an unsquashed mean within the bounds
_STD_OFFSET = 1e-5  # keeps standardised advantages finite when they are all equal
_MOMENTUM = 0.9


@struct.dataclass
class Config(Settings):
    """AWR: behaviour cloning weighted by the advantages of TD(lambda) returns."""

    hidden: tuple[int, ...] = static((128, 64), at_least=1)
    """Widths of the hidden layers of the actor and the value function."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    optimizer: Literal["sgd", "adam"] = static("sgd")
    """The optimiser. sgd has momentum 0.9, and the default learning rates are meant for it."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(1e-2, above=0)
    """Learning rate of the value function."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    td_lambda: float = real(0.95, at_least=0, at_most=1)
    """The lambda of the returns: 0 gives one-step targets, and 1 gives Monte Carlo returns."""
    temperature: float = real(1.0, above=0)
    """Divides the advantage, which is standardised over the dataset."""
    max_weight: float = real(20.0, above=0)
    """Cap on a transition's weight."""
    action_std: float = real(0.4, above=0)
    """A continuous policy's fixed standard deviation, as a share of half the action range."""
    iteration_steps: int | None = static(None, at_least=1)
    """Steps of the policy in each iteration. Unset: 1,000, or one epoch if that is longer."""
    value_steps: int | None = static(None, at_least=1)
    """Steps of the value function in each iteration. Unset: a fifth as many, and at least 200."""


class State(NamedTuple):
    actor: nn.Learner
    critic: nn.Learner
    advantages: Array  # one for each transition of the dataset
    critic_metrics: Metrics  # of the latest fit
    key: Array


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    if spec.discrete:
        actor = nn.categorical_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    else:
        actor = nn.mlp((spec.observation_size,), parts.actor_layers(), spec.action_size)
    critic = nn.state_value(spec.observation_size, parts.critic_layers())
    rule = optax.trace(decay=_MOMENTUM) if config.optimizer == "sgd" else optax.scale_by_adam()
    # An iteration passes over all the data, so its length grows with them, and the cost of a step does not.
    policy_steps = config.iteration_steps or max(_POLICY_STEPS, spec.transitions // config.batch_size)
    value_steps = config.value_steps or max(_POLICY_STEPS, policy_steps) // _POLICY_STEPS_PER_VALUE_STEP

    # As in the authors' code, the network predicts values on the scale of one reward, which suits its learning rate.
    value_unit = 1 - config.discount

    def policy(params: nn.Params, observation: Array, key: Array | None = None) -> Any:
        output = actor(params, observation, key=key)
        return output if spec.discrete else nn.Normal(output, jnp.log(config.action_std))

    def value(params: nn.Params, observation: Array, key: Array | None = None) -> Array:
        return critic(params, observation, key=key) / value_unit

    learners = parts.learners({"actor": policy, "critic": value}, rule, {"critic": value_steps / policy_steps})

    def init(key: Array) -> State:
        actor_key, critic_key, fit_key = jax.random.split(key, 3)
        return State(
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critic.init(critic_key)),
            advantages=jnp.zeros(spec.transitions, jnp.float32),
            critic_metrics=dict.fromkeys(("critic/td_error", "critic/q"), jnp.zeros((), jnp.float32)),
            key=jax.random.key_data(fit_key),
        )

    def lambda_returns(params: nn.Params, replay: Replay) -> Array:
        following = replay.map(lambda batch: value(params, batch.next_observation))
        reward, terminal, last = replay.map(lambda batch: (batch.reward, batch.terminal, batch.last))
        return losses.lambda_returns(reward, terminal, last, following, config.discount, config.td_lambda)

    def fit_values(key: Array, state: State, replay: Replay) -> tuple[nn.Learner, Metrics]:
        returns = lambda_returns(state.critic.params, replay)

        def value_step(learner: nn.Learner, key: Array) -> tuple[nn.Learner, Metrics]:
            batch_key, dropout_key = jax.random.split(key)
            batch = replay.sample(batch_key, config.batch_size)

            def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
                values = value(params, batch.observation, dropout_key)
                error, metrics = losses.critic_regression(values[None], returns[batch.row])
                return 0.5 * value_unit**2 * error, metrics  # half the squared error of the network's own output

            step = learners.at(key, state._replace(critic=learner), batch)
            return step.minimize("critic", critic_loss, config.critic_lr)

        learner, metrics = jax.lax.scan(value_step, state.critic, jax.random.split(key, value_steps))
        return learner, jax.tree.map(jnp.mean, metrics)

    def refresh(state: State, replay: Replay) -> State:
        fit_key, next_key = jax.random.split(jax.random.wrap_key_data(state.key))
        fitted, metrics = fit_values(fit_key, state, replay)
        values = replay.map(lambda batch: value(fitted.params, batch.observation))
        advantages = lambda_returns(fitted.params, replay) - values
        standardized = (advantages - advantages.mean()) / (advantages.std() + _STD_OFFSET)
        kept = {name: metrics[name] for name in state.critic_metrics}
        return State(state.actor, fitted, standardized, kept, jax.random.key_data(next_key))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            weight = losses.advantage_weights(state.advantages[batch.row], config.temperature, config.max_weight)
            distribution = policy(params, batch.observation, key)
            loss, metrics = losses.weighted_likelihood(distribution.log_prob(batch.action), weight)
            if spec.discrete:
                return loss, metrics
            overshoot = jnp.sum(jax.nn.relu(jnp.abs(distribution.mean) - 1) ** 2, axis=-1).mean()
            return loss + _OVERSHOOT_WEIGHT * overshoot, metrics | {"actor/overshoot": overshoot}

        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        return state._replace(actor=new_actor), state.critic_metrics | actor_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: policy(state.actor.params, observation),
        spec,
        refresh=refresh,
        refresh_every=policy_steps,
        derived_fields=("critic_metrics",),
        value=lambda state, observation: value(state.critic.params, observation),
        policy_fields=("actor", "critic"),
    )
