"""Implicit flow Q-learning: IDQL (Hansen-Estruch et al. 2023) with a flow, as in Park, Li and Levine 2025.

IQL's critics and a flow that clones the data learn apart. The policy takes the best of several of the flow's actions.
"""

import functools
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import flows, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(flows.Settings):
    """IFQL: the best of a flow's actions, by IQL's critics."""

    hidden: tuple[int, ...] = static((512, 512, 512, 512), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the flow."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    expectile: float = real(0.9, above=0, below=1)
    """The expectile of Q that V fits: 0.5 gives the logging policy's value, and near 1 the best logged action's."""
    act_samples: int = static(32, at_least=1)
    """Candidate actions, of which the policy takes the best. 1 gives the flow's plain clone."""


class State(NamedTuple):
    flow: nn.Learner
    value: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("ifql")
    parts = Parts(config, spec, changes)
    size = config.chunk * spec.action_size
    flow = nn.mlp((spec.observation_size, size, 1), parts.actor_layers("flow"), size)
    value = nn.state_value(spec.observation_size, parts.critic_layers("value"))
    critics = images.with_encoder(spec, nn.critics(spec.observation_size, size, parts.critic_layers(), count=2))
    learners = parts.learners({"flow": flow, "value": value, "critic": critics})

    def init(key: Array) -> State:
        flow_key, value_key, critic_key = jax.random.split(key, 3)
        critic_params = critics.init(critic_key)
        return State(
            flow=learners.create("flow", flow.init(flow_key)),
            value=learners.create("value", value.init(value_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
        )

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        matching_key, value_dropout, critic_dropout, flow_dropout = jax.random.split(key, 4)

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            q = critics(state.target_critic, batch.observation, batch.action).min(axis=0)
            difference = q - value(params, batch.observation, key=value_dropout)
            loss = losses.expectile_loss(difference, config.expectile, batch.weight)
            return loss, {"value/loss": loss}

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            target = batch.reward + batch.discount * value(state.value.params, batch.next_observation)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, target, batch.weight)

        def flow_loss(params: nn.Params) -> tuple[Array, Metrics]:
            velocity = functools.partial(flow.apply, params, batch.observation, key=flow_dropout)
            loss = flows.matching_loss(matching_key, velocity, batch.action, batch.weight, batch.action_weight)
            return loss, {"flow/loss": loss}

        new_value, value_metrics = step.minimize("value", value_loss, config.critic_lr)
        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        new_flow, flow_metrics = step.minimize("flow", flow_loss, config.actor_lr)
        # The authors' targets follow the critics from before their step.
        target_critic = nn.polyak(state.target_critic, state.critic.params, config.target_rate)
        return State(new_flow, new_value, critic, target_critic), critic_metrics | value_metrics | flow_metrics

    def q_values(state: State, observation: Array, action: Array) -> Array:
        return critics(state.critic.params, observation, action)

    def choose(key: Array, state: State, observation: Array) -> Array:
        noise = nn.noise(jax.random.normal, key, (config.act_samples, *observation.shape[:-1], size))
        actions = flows.integrate(
            functools.partial(flow.apply, state.flow.params, observation), noise, config.flow_steps
        )
        best = q_values(state, observation, actions).min(axis=0).argmax(axis=0)
        return jnp.take_along_axis(actions, best[None, ..., None], axis=0)[0]

    return flows.agent(
        config,
        spec,
        init,
        update,
        choose,
        q_values,
        value=lambda state, observation: value(state.value.params, observation),
        policy_fields=("flow", "critic", "value"),
        acting_settings=("act_samples", "flow_steps"),
    )
