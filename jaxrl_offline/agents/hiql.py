"""Hierarchical implicit Q-learning (Park, Ghosh, Eysenbach and Levine 2023), with OGBench's settings.

One step hardly changes the value of a far goal, so its advantage drowns in noise. A high policy therefore chooses a
subgoal some steps ahead, and a low one acts towards that. Both are fitted to the advantages of one value function.
"""

from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Metrics, Replay, Spec
from jaxrl_offline.agents.shared import goals, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.data.goals import GoalBatch, ahead_of, hindsight
from jaxrl_offline.nn.masks import Observation, features_of
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(goals.ValueSettings):
    """HIQL: a policy over subgoals and one over actions, from one goal-conditioned value."""

    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target networks."""
    expectile: float = real(0.7, above=0, below=1)
    """The expectile of the backups that V fits."""
    low_alpha: float = real(3.0, at_least=0)
    """Multiplies the advantage in the low policy's weights."""
    high_alpha: float = real(3.0, at_least=0)
    """Multiplies the advantage in the high policy's weights."""
    subgoal_steps: int = static(25, at_least=1, at_most=1_000_000)
    """How far ahead a subgoal lies."""
    code_size: int = static(10, at_least=2)
    """Size of the code by which the value and the low policy know a goal."""


class State(NamedTuple):
    actor: nn.Learner
    high_actor: nn.Learner
    value: nn.Learner
    target_heads: nn.Params


class Drawn(NamedTuple):
    goals: GoalBatch
    subgoal: Array
    """The observation --subgoal-steps later, which is the low policy's goal."""
    waypoint: Array
    """The same, but never beyond the actor's goal. The high policy predicts its code."""


def _on_sphere(code: Array) -> Array:
    # A row at the data's mean can give a code of exactly zero at the start.
    return code * jax.lax.rsqrt(jnp.mean(code**2, axis=-1, keepdims=True) + 1e-12)


@images.encoded_by("value")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    size = spec.observation_size
    encoder = nn.mlp((size, size), parts.critic_layers("encoder"), config.code_size)
    heads = goals.values((size, config.code_size), parts.critic_layers("value"), count=2)
    actor = goals.actor(size, config.code_size, spec.action_size, parts.actor_layers(), spec.discrete)
    high_actor = goals.actor(size, size, config.code_size, parts.actor_layers("high_actor"), discrete=False)

    def code(params: nn.Params, observation: Observation, goal: Array) -> Array:
        return _on_sphere(encoder(params["encoder"], features_of(observation), goal))

    def init_value(key: Array) -> nn.Params:
        encoder_key, heads_key = jax.random.split(key)
        return {"encoder": encoder.init(encoder_key), "heads": heads.init(heads_key)}

    def of_code(params: nn.Params, observation: Observation, goal: Array, key: Array | None = None) -> Array:
        return heads(params["heads"], observation, code(params, observation, goal), key=key)

    value = images.with_encoder(spec, nn.Network(init_value, of_code))
    learners = parts.learners({"actor": actor, "high_actor": high_actor, "value": value})

    def init(key: Array) -> State:
        actor_key, high_key, value_key = jax.random.split(key, 3)
        params = value.init(value_key)
        return State(
            actor=learners.create("actor", actor.init(actor_key)),
            high_actor=learners.create("high_actor", high_actor.init(high_key)),
            value=learners.create("value", params),
            target_heads=params["heads"],
        )

    def sampler(key: Array, replay: Replay) -> Drawn:
        drawn = hindsight(key, replay, config.batch_size, config.discount, actor_anywhere=config.actor_random_goals)
        row = drawn.transition.row
        waypoint = ahead_of(replay, row, jnp.minimum(config.subgoal_steps, drawn.actor_steps))
        return Drawn(drawn, ahead_of(replay, row, config.subgoal_steps), waypoint)

    def update(key: Array, state: State, whole: Drawn) -> tuple[State, Metrics]:
        drawn, subgoal, waypoint = whole
        step = learners.at(key, state, drawn)
        batch = drawn.transition
        fitted = state.value.params
        value_dropout, low_dropout, high_dropout = jax.random.split(key, 3)

        def advantage(later: Observation, goal: Array) -> Array:
            return (value(fitted, later, goal) - value(fitted, batch.observation, goal)).mean(axis=0)

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            # As in the authors' code, the targets use the encoder that is being trained.
            lagged = fitted | {"heads": state.target_heads}
            here = value(lagged, batch.observation, drawn.value_goal)
            following = value(lagged, batch.next_observation, drawn.value_goal)
            own = value(params, batch.observation, drawn.value_goal, key=value_dropout)
            return goals.action_free_value_loss(own, here, following, batch.reward, batch.discount, config.expectile)

        def low_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, code(fitted, batch.observation, subgoal), key=low_dropout)
            gain = advantage(batch.next_observation, subgoal)
            return goals.weighted_cloning(policy, batch.action, gain, config.low_alpha)

        def high_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = high_actor(params, batch.observation, drawn.actor_goal, key=high_dropout)
            chosen = code(fitted, batch.observation, waypoint)
            loss, _ = goals.weighted_cloning(policy, chosen, advantage(waypoint, drawn.actor_goal), config.high_alpha)
            return loss, {"high_actor/loss": loss}

        new_value, value_metrics = step.minimize("value", value_loss, config.critic_lr)
        new_actor, low_metrics = step.minimize("actor", low_loss, config.actor_lr)
        new_high, high_metrics = step.minimize("high_actor", high_loss, config.actor_lr)
        target_heads = nn.polyak(state.target_heads, fitted["heads"], config.target_rate)
        return State(new_actor, new_high, new_value, target_heads), value_metrics | low_metrics | high_metrics

    def policy(state: State, observation: Observation, goal: Array) -> Any:
        chosen = _on_sphere(high_actor(state.high_actor.params, observation, goal).mode())
        return actor(state.actor.params, observation, chosen)

    return goals.agent(
        spec,
        init,
        update,
        policy,
        value=lambda state, seen: value(state.value.params, *seen).mean(axis=0),
        sampler=sampler,
        policy_fields=("actor", "high_actor", "value"),
    )
