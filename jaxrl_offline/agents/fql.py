"""Flow Q-learning (Park, Li and Levine 2025), with its authors' settings. With --chunk it is QC-FQL (Li et al. 2025).

A flow clones the data, however many modes they have. A one-step policy maps the same noise to an action of high value
near the flow's, so no gradient passes through the flow's integration.
"""

import functools
from typing import Literal, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import flows, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.nn.masks import features_of
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(flows.Settings):
    """FQL: a one-step policy that is distilled from a flow and maximises Q."""

    hidden: tuple[int, ...] = static((512, 512, 512, 512), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the flow and the policy."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    alpha: float = real(10.0, at_least=0)
    """Weight of the distance to the flow's action. Published values run from 3 to 30,000, with the size of Q."""
    normalize_q: bool = static(False)
    """Divide Q by its mean size. For new data the authors advise this, with --alpha from 0.03 to 10."""
    target: Literal["mean", "min"] = static("mean")
    """Which of the two critics' values is backed up."""


class State(NamedTuple):
    flow: nn.Learner
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("fql")
    parts = Parts(config, spec, changes)
    size = config.chunk * spec.action_size
    flow = nn.mlp((spec.observation_size, size, 1), parts.actor_layers("flow"), size)
    actor = nn.mlp((spec.observation_size, size), parts.actor_layers(), size)
    critics = images.with_encoder(spec, nn.critics(spec.observation_size, size, parts.critic_layers(), count=2))
    learners = parts.learners({"flow": flow, "actor": actor, "critic": critics})

    def init(key: Array) -> State:
        flow_key, actor_key, critic_key = jax.random.split(key, 3)
        critic_params = critics.init(critic_key)
        return State(
            flow=learners.create("flow", flow.init(flow_key)),
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
        )

    def choose(key: Array, state: State, observation: Array) -> Array:
        noise = nn.noise(jax.random.normal, key, (*features_of(observation).shape[:-1], size))
        return jnp.clip(actor(state.actor.params, observation, noise), -1, 1)

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        next_key, matching_key, noise_key, critic_dropout, flow_dropout, actor_dropout = jax.random.split(key, 6)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            next_q = critics(
                state.target_critic, batch.next_observation, choose(next_key, state, batch.next_observation)
            )
            next_value = next_q.mean(axis=0) if config.target == "mean" else next_q.min(axis=0)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, batch.reward + batch.discount * next_value, batch.weight)

        def flow_loss(params: nn.Params) -> tuple[Array, Metrics]:
            velocity = functools.partial(flow.apply, params, batch.observation, key=flow_dropout)
            loss = flows.matching_loss(matching_key, velocity, batch.action, batch.weight, batch.action_weight)
            return loss, {"flow/loss": loss}

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            noise = nn.noise(jax.random.normal, noise_key, batch.action.shape)
            velocity = functools.partial(flow.apply, state.flow.params, batch.observation)
            action = actor(params, batch.observation, noise, key=actor_dropout)
            distance = jnp.mean((action - flows.integrate(velocity, noise, config.flow_steps)) ** 2)
            q = critics(state.critic.params, batch.observation, jnp.clip(action, -1, 1)).mean(axis=0)
            loss = config.alpha * distance - (losses.relative_value(q) if config.normalize_q else q.mean())
            return loss, {"actor/loss": loss, "actor/distance": distance}

        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        new_flow, flow_metrics = step.minimize("flow", flow_loss, config.actor_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        # The authors' targets follow the critics from before their step.
        target_critic = nn.polyak(state.target_critic, state.critic.params, config.target_rate)
        return State(new_flow, new_actor, critic, target_critic), critic_metrics | flow_metrics | actor_metrics

    def q_values(state: State, observation: Array, action: Array) -> Array:
        return critics(state.critic.params, observation, action)

    return flows.agent(config, spec, init, update, choose, q_values, policy_fields=("actor", "critic"))
