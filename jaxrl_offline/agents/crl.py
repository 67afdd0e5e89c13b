"""Contrastive RL (Eysenbach, Zhang, Salakhutdinov and Levine 2022), with OGBench's settings.

A classifier tells a row's own future from the futures of the batch's other rows, and its logit is the log of Q up to a
term in the goal. That is the logging policy's Q, so the agent does not join parts of episodes.
"""

from typing import Any, NamedTuple, Unpack

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Metrics, Replay, Spec
from jaxrl_offline.agents.shared import goals, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.data.goals import GoalBatch, hindsight
from jaxrl_offline.nn.masks import Observation, features_of
from jaxrl_offline.settings import static

__all__ = ["Config", "contrastive_loss", "make"]


@struct.dataclass
class Config(goals.CriticSettings):
    """CRL: goal reaching by contrastive learning."""

    latent_size: int = static(512, at_least=1)
    """Size of the representations of states and goals, whose product is the logit."""


class State(NamedTuple):
    actor: nn.Learner
    critic: nn.Learner
    value: nn.Learner | None


def contrastive_loss(of_rows: Array, of_goals: Array) -> Array:
    """Returns the binary cross-entropy of all rows against all goals, where a row's own goal is the positive.

    The representations have the shape (members, batch, size).
    """
    chex.assert_equal_shape([of_rows, of_goals])
    _, batch, size = of_rows.shape
    logits = jnp.einsum("mik,mjk->mij", of_rows / size**0.5, of_goals)
    return jax.nn.softplus(logits).mean() - _logits(of_rows, of_goals).mean() / batch


def _logits(of_rows: Array, of_goals: Array) -> Array:
    return jnp.sum(of_rows * of_goals, axis=-1) / of_rows.shape[-1] ** 0.5


def _encoders(row_sizes: tuple[int, ...], layers: nn.Layers, latent_size: int, count: int) -> nn.Network:
    """Makes a network from (observation, goal, any action) to the representations of the row and of the goal."""
    of_row = nn.ensemble(nn.mlp(row_sizes, layers, latent_size), count)
    of_goal = nn.ensemble(nn.mlp(row_sizes[:1], layers, latent_size), count)

    def init(key: Array) -> nn.Params:
        row_key, goal_key = jax.random.split(key)
        return {"row": of_row.init(row_key), "goal": of_goal.init(goal_key)}

    def apply(params: nn.Params, observation: Observation, goal: Array, *action: Array, key: Any = None) -> tuple:
        row_key, goal_key = (None, None) if key is None else jax.random.split(key)
        row = of_row(params["row"], features_of(observation), *action, key=row_key)
        return row, of_goal(params["goal"], goal, key=goal_key)

    return nn.Network(init, apply)


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    alpha = goals.alpha_of(config, spec, for_cloning=0.1)
    has_value = goals.weighs_advantages(config, spec)
    size = spec.observation_size
    actor = goals.actor(size, size, spec.action_size, parts.actor_layers(), spec.discrete)
    critics = images.with_encoder(
        spec, _encoders((size, spec.action_size), parts.critic_layers(), config.latent_size, count=2)
    )
    value = _encoders((size,), parts.critic_layers("value"), config.latent_size, count=1)
    learners = parts.learners({"actor": actor, "critic": critics} | ({"value": value} if has_value else {}))

    def init(key: Array) -> State:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        return State(
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critics.init(critic_key)),
            value=learners.create("value", value.init(value_key)) if has_value else None,
        )

    def sampler(key: Array, replay: Replay) -> GoalBatch:
        return hindsight(key, replay, config.batch_size, config.discount, 0.0, 0.0, config.actor_random_goals)

    def update(key: Array, state: State, drawn: GoalBatch) -> tuple[State, Metrics]:
        step = learners.at(key, state, drawn)
        batch = drawn.transition
        logged = goals.as_input(spec, batch.action)
        critic_dropout, value_dropout, actor_dropout = jax.random.split(key, 3)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = contrastive_loss(*critics(params, batch.observation, drawn.value_goal, logged, key=critic_dropout))
            return loss, {"critic/loss": loss}

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = contrastive_loss(*value(params, batch.observation, drawn.value_goal, key=value_dropout))
            return loss, {"value/loss": loss}

        def gain(action: Array) -> Array:
            return _logits(*critics(state.critic.params, batch.observation, drawn.actor_goal, action)).min(axis=0)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, drawn.actor_goal, key=actor_dropout)
            if state.value is None:
                return goals.ddpg_with_cloning(policy, batch.action, gain, alpha)
            [here] = _logits(*value(state.value.params, batch.observation, drawn.actor_goal))
            return goals.weighted_cloning(policy, batch.action, gain(logged) - here, alpha)

        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        new_value, value_metrics = step.minimize("value", value_loss, config.critic_lr) if has_value else (None, {})
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        return State(new_actor, critic, new_value), critic_metrics | value_metrics | actor_metrics

    def policy(state: State, observation: Observation, goal: Array) -> Any:
        return actor(state.actor.params, observation, goal)

    return goals.agent(spec, init, update, policy, sampler=sampler, policy_fields=("actor",))
