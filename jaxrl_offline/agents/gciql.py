"""Goal-conditioned implicit Q-learning (Kostrikov, Nair and Levine 2022), with OGBench's settings."""

from typing import NamedTuple, Unpack

import jax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Metrics, Replay, Spec
from jaxrl_offline.agents.shared import goals, images
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.data.goals import GoalBatch, hindsight
from jaxrl_offline.settings import real

__all__ = ["Config", "make"]


@struct.dataclass
class Config(goals.CriticSettings):
    """GCIQL: goal-conditioned implicit Q-learning."""

    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    expectile: float = real(0.9, above=0, below=1)
    """The expectile of Q that V fits."""


class State(NamedTuple):
    actor: nn.Learner
    value: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    alpha = goals.alpha_of(config, spec, for_cloning=0.3)
    size = spec.observation_size
    actor = goals.actor(size, size, spec.action_size, parts.actor_layers(), spec.discrete)
    value = goals.values((size, size), parts.critic_layers("value"), count=1)
    critics = images.with_encoder(spec, goals.values((size, size, spec.action_size), parts.critic_layers(), count=2))
    learners = parts.learners({"actor": actor, "value": value, "critic": critics})

    def init(key: Array) -> State:
        actor_key, value_key, critic_key = jax.random.split(key, 3)
        critic_params = critics.init(critic_key)
        return State(
            actor=learners.create("actor", actor.init(actor_key)),
            value=learners.create("value", value.init(value_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
        )

    def sampler(key: Array, replay: Replay) -> GoalBatch:
        return hindsight(key, replay, config.batch_size, config.discount, actor_anywhere=config.actor_random_goals)

    def update(key: Array, state: State, drawn: GoalBatch) -> tuple[State, Metrics]:
        step = learners.at(key, state, drawn)
        batch = drawn.transition
        logged = goals.as_input(spec, batch.action)
        value_dropout, critic_dropout, actor_dropout = jax.random.split(key, 3)

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            q = critics(state.target_critic, batch.observation, drawn.value_goal, logged).min(axis=0)
            [fitted] = value(params, batch.observation, drawn.value_goal, key=value_dropout)
            loss = losses.expectile_loss(q - fitted, config.expectile)
            return loss, {"value/loss": loss}

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            [next_value] = value(state.value.params, batch.next_observation, drawn.value_goal)
            q = critics(params, batch.observation, drawn.value_goal, logged, key=critic_dropout)
            return losses.critic_regression(q, losses.bellman_target(batch.reward, batch.discount, next_value))

        def gain(action: Array) -> Array:
            return critics(state.critic.params, batch.observation, drawn.actor_goal, action).min(axis=0)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, drawn.actor_goal, key=actor_dropout)
            if not goals.weighs_advantages(config, spec):
                return goals.ddpg_with_cloning(policy, batch.action, gain, alpha)
            [here] = value(state.value.params, batch.observation, drawn.actor_goal)
            return goals.weighted_cloning(policy, batch.action, gain(logged) - here, alpha)

        new_value, value_metrics = step.minimize("value", value_loss, config.critic_lr)
        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        # The authors' targets follow the critics from before their step.
        target_critic = nn.polyak(state.target_critic, state.critic.params, config.target_rate)
        return State(new_actor, new_value, critic, target_critic), value_metrics | critic_metrics | actor_metrics

    return goals.agent(
        spec,
        init,
        update,
        lambda state, *seen: actor(state.actor.params, *seen),
        q_values=lambda state, seen, action: critics(state.critic.params, *seen, goals.as_input(spec, action)),
        value=lambda state, seen: value(state.value.params, *seen)[0],
        sampler=sampler,
        policy_fields=("actor", "value", "critic"),
    )
