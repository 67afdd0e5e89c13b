"""TD3's update (Fujimoto, van Hoof and Meger 2018), into which td3bc and rebrac put their own two formulas."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import Parts

_LONGEST_CYCLE = 5  # each step of one is compiled apart


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    critic: nn.Learner
    target_actor: nn.Params
    target_critic: nn.Params


def make(
    config: Any,
    spec: Spec,
    parts: Parts,
    next_value: Callable[[Array, Array, Batch], Array],
    actor_objective: Callable[[Array, Array, Batch], Array],
    actor_critics: int = 2,
    lagged_target_actor: bool = False,
) -> Agent:
    """Makes a TD3 agent from two formulas. Both take the critics' values, the actions valued, and the batch.

    The actor's gets only the first `actor_critics`, and the others are not computed. A lagged target actor moves
    towards the actor from before its step.
    """
    actor = nn.deterministic_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = images.with_encoder(
        spec, nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), count=2)
    )
    learners = parts.learners({"actor": actor, "critic": critics}, paces={"actor": 1 / config.policy_delay})

    def init(key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        actor_params = actor.init(actor_key)
        critic_params = critics.init(critic_key)
        return State(
            step=jnp.zeros((), jnp.int32),
            actor=learners.create("actor", actor_params),
            critic=learners.create("critic", critic_params),
            target_actor=actor_params,
            target_critic=critic_params,
        )

    def update(key: Array, state: State, batch: Batch, place: int | None = None) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        # The key itself draws the noise, whose counters never get this high.
        critic_dropout, actor_dropout = jax.random.split(jax.random.fold_in(key, 2**32 - 1))

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            noise = config.policy_noise * nn.noise(jax.random.normal, key, batch.action.shape)
            noise = jnp.clip(noise, -config.noise_clip, config.noise_clip)
            action = jnp.clip(actor(state.target_actor, batch.next_observation) + noise, -1, 1)
            following = next_value(critics(state.target_critic, batch.next_observation, action), action, batch)
            target = losses.bellman_target(batch.reward, batch.discount, following)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, target, batch.weight)

        critic, metrics = step.minimize("critic", critic_loss, config.critic_lr)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            action = actor(params, batch.observation, key=actor_dropout)
            judges = jax.tree.map(lambda x: x[:actor_critics], images.without_encoder(critic.params))
            loss = actor_objective(critics(judges, batch.observation, action), action, batch)
            return loss, {"actor/loss": loss}

        def update_actor_and_targets() -> tuple[tuple, Metrics]:
            new_actor, its_metrics = step.minimize("actor", actor_loss, config.actor_lr)
            followed = (state.actor if lagged_target_actor else new_actor).params, critic.params
            targets = nn.polyak((state.target_actor, state.target_critic), followed, config.target_rate)
            # Scaled so that their means over all steps are their means over the actor's.
            return (new_actor, *targets), {name: config.policy_delay * x for name, x in its_metrics.items()}

        def wait() -> tuple[tuple, Metrics]:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(update_actor_and_targets)[1])
            return (state.actor, state.target_actor, state.target_critic), zeros

        if place is None:
            is_due = state.step % config.policy_delay == 0
            (new_actor, *targets), actor_metrics = jax.lax.cond(is_due, update_actor_and_targets, wait)
        else:
            (new_actor, *targets), actor_metrics = wait() if place else update_actor_and_targets()
        return State(state.step + 1, new_actor, critic, *targets), metrics | actor_metrics

    unrolled = config.policy_delay if config.policy_delay <= _LONGEST_CYCLE else 0
    return Agent(
        init,
        update,
        act=lambda key, state, observation: actor(state.actor.params, observation),
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        cycle=tuple(functools.partial(update, place=place) for place in range(unrolled)),
        sampler=parts.sampler,
        policy_fields=("actor", "critic"),
    )
