"""Goal-conditioned implicit V-learning (Park, Ghosh, Eysenbach and Levine 2023), with OGBench's settings.

It has no Q: an action is as good as the state that followed it. So it takes luck for skill where dynamics are random.
"""

from typing import NamedTuple, Unpack

import jax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Metrics, Replay, Spec
from jaxrl_offline.agents.shared import goals, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.data.goals import GoalBatch, hindsight
from jaxrl_offline.settings import real

__all__ = ["Config", "make"]


@struct.dataclass
class Config(goals.ValueSettings):
    """GCIVL: goal-conditioned implicit V-learning."""

    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target networks."""
    expectile: float = real(0.9, above=0, below=1)
    """The expectile of the backups that V fits."""
    alpha: float = real(10.0, at_least=0)
    """Multiplies the advantage in the behaviour cloning weights."""


class State(NamedTuple):
    actor: nn.Learner
    value: nn.Learner
    target_value: nn.Params


@images.encoded_by("value")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    size = spec.observation_size
    actor = goals.actor(size, size, spec.action_size, parts.actor_layers(), spec.discrete)
    value = images.with_encoder(spec, goals.values((size, size), parts.critic_layers("value"), count=2))
    learners = parts.learners({"actor": actor, "value": value})

    def init(key: Array) -> State:
        actor_key, value_key = jax.random.split(key)
        params = value.init(value_key)
        return State(learners.create("actor", actor.init(actor_key)), learners.create("value", params), params)

    def sampler(key: Array, replay: Replay) -> GoalBatch:
        return hindsight(key, replay, config.batch_size, config.discount, actor_anywhere=config.actor_random_goals)

    def update(key: Array, state: State, drawn: GoalBatch) -> tuple[State, Metrics]:
        step = learners.at(key, state, drawn)
        batch = drawn.transition
        value_dropout, actor_dropout = jax.random.split(key)

        def here_and_next(params: nn.Params, goal: Array) -> tuple[Array, Array]:
            return value(params, batch.observation, goal), value(params, batch.next_observation, goal)

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            fitted = value(params, batch.observation, drawn.value_goal, key=value_dropout)
            targets = here_and_next(state.target_value, drawn.value_goal)
            return goals.action_free_value_loss(fitted, *targets, batch.reward, batch.discount, config.expectile)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            here, following = here_and_next(state.value.params, drawn.actor_goal)
            policy = actor(params, batch.observation, drawn.actor_goal, key=actor_dropout)
            return goals.weighted_cloning(policy, batch.action, (following - here).mean(axis=0), config.alpha)

        new_value, value_metrics = step.minimize("value", value_loss, config.critic_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        # The authors' targets follow the values from before their step.
        target_value = nn.polyak(state.target_value, state.value.params, config.target_rate)
        return State(new_actor, new_value, target_value), value_metrics | actor_metrics

    return goals.agent(
        spec,
        init,
        update,
        lambda state, *seen: actor(state.actor.params, *seen),
        value=lambda state, seen: value(state.value.params, *seen).mean(axis=0),
        sampler=sampler,
        policy_fields=("actor", "value"),
    )
