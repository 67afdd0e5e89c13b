"""Quasimetric RL (Wang, Torralba, Isola and Zhang 2023), with OGBench's settings.

It pushes all states as far apart as the triangle inequality allows while each logged step has length 1. What remains
is the length of the shortest path. That presumes that the dynamics are deterministic.
"""

from typing import NamedTuple, Unpack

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
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.masks import Observation
from jaxrl_offline.settings import real, static

__all__ = ["Config", "interval_distance", "make"]

_GROUP = 8
# The authors' push fades out around this distance, and over this range.
_FAR = 500.0
_FADE = 100.0


@struct.dataclass
class Config(goals.CriticSettings):
    """QRL: goal reaching by a learned quasimetric."""

    latent_size: int = static(512, at_least=_GROUP)
    """Size of a state's representation, a multiple of 8."""
    slack: float = real(0.05, above=0)
    """Bound on the mean squared excess of a logged step's distance over 1."""


class State(NamedTuple):
    actor: nn.Learner
    value: nn.Learner
    log_multiplier: nn.Learner


def interval_distance(start: Array, end: Array, mean_share: Array) -> Array:
    """Returns the interval quasimetric (Wang and Isola 2022) between two representations.

    In each group of 8 values it takes the length of the union of the intervals from start up to end. It then mixes the
    groups' mean and maximum.
    """
    chex.assert_equal_shape([start, end])
    low, high = (jnp.moveaxis(x.reshape(*x.shape[:-1], -1, _GROUP), -1, 0) for x in (start, end))
    is_open = low < high

    # The union's length is the sum of its upper edges less that of its lower ones, which needs no sort. An edge is
    # one that no other interval covers. Of equal ends, the first interval's counts.
    is_low_edge = is_high_edge = is_open
    for other in range(_GROUP):
        wins_ties = jax.lax.broadcasted_iota(jnp.int32, low.shape, 0) > other
        starts_below = jnp.where(wins_ties, low[other] <= low, low[other] < low)
        ends_above = jnp.where(wins_ties, high[other] >= high, high[other] > high)
        is_low_edge &= ~(is_open[other] & starts_below & (high[other] >= low))
        is_high_edge &= ~(is_open[other] & ends_above & (low[other] <= high))
    lengths = jnp.sum(is_high_edge * high - is_low_edge * low, axis=0)
    return mean_share * lengths.mean(axis=-1) + (1 - mean_share) * lengths.max(axis=-1)


@images.encoded_by("value")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    if config.latent_size % _GROUP:
        raise InputError(f"--latent-size must be a multiple of {_GROUP}, not {config.latent_size}")
    parts = Parts(config, spec, changes)
    alpha = goals.alpha_of(config, spec, for_cloning=0.003)
    has_model = not goals.weighs_advantages(config, spec)
    size = spec.observation_size
    actor = goals.actor(size, size, spec.action_size, parts.actor_layers(), spec.discrete)
    encoder = nn.mlp((size,), parts.critic_layers("encoder"), config.latent_size)
    model = nn.mlp((config.latent_size, spec.action_size), parts.critic_layers("model"), config.latent_size)

    def init_value(key: Array) -> nn.Params:
        encoder_key, model_key = jax.random.split(key)
        params = {"encoder": encoder.init(encoder_key), "mean_share": jnp.zeros((), jnp.float32)}
        return params | ({"model": model.init(model_key)} if has_model else {})

    def represent(params: nn.Params, observation: Observation, key: Array | None = None) -> Array:
        return encoder(params["encoder"], observation, key=key)

    encode = images.with_encoder(spec, nn.Network(init_value, represent))

    def distance(params: nn.Params, start: Array, end: Array) -> Array:
        return interval_distance(start, end, jax.nn.sigmoid(params["mean_share"]))

    def predict(params: nn.Params, latent: Array, action: Array) -> Array:
        return latent + model(params["model"], latent, action)

    def value(params: nn.Params, observation: Observation, goal: Array) -> Array:
        return -distance(params, encode(params, observation), encode(params, goal))

    learners = parts.learners({"actor": actor, "value": value})

    def init(key: Array) -> State:
        actor_key, value_key = jax.random.split(key)
        return State(
            actor=learners.create("actor", actor.init(actor_key)),
            value=learners.create("value", encode.init(value_key)),
            log_multiplier=nn.Learner.create(jnp.zeros((), jnp.float32)),
        )

    def sampler(key: Array, replay: Replay) -> GoalBatch:
        return hindsight(key, replay, config.batch_size, config.discount, 0.0, 1.0, config.actor_random_goals)

    def update(key: Array, state: State, drawn: GoalBatch) -> tuple[State, Metrics]:
        step = learners.at(key, state, drawn)
        batch = drawn.transition
        value_dropout, actor_dropout = jax.random.split(key)
        multiplier = jnp.exp(state.log_multiplier.params)

        def value_loss(params: nn.Params) -> tuple[Array, Metrics]:
            seen = batch.observation, batch.next_observation, drawn.value_goal
            here, following, goal = (encode(params, observation, key=value_dropout) for observation in seen)
            far = distance(params, here, goal)
            excess = jnp.mean(jax.nn.relu(distance(params, here, following) - 1) ** 2)
            loss = _FADE * jax.nn.softplus((_FAR - far) / _FADE).mean() + multiplier * excess
            metrics = {"value/loss": loss, "value/distance": far.mean(), "value/excess": excess}
            if not has_model:
                return loss, metrics
            predicted = predict(params, here, batch.action)
            error = jnp.mean(distance(params, following, predicted) + distance(params, predicted, following)) / 2
            return loss + error, metrics | {"model/loss": error}

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            fitted = state.value.params
            here, goal = encode(fitted, batch.observation), encode(fitted, drawn.actor_goal)
            policy = actor(params, batch.observation, drawn.actor_goal, key=actor_dropout)

            def gain(action: Array) -> Array:
                return -distance(fitted, predict(fitted, here, action), goal)

            if has_model:
                return goals.ddpg_with_cloning(policy, batch.action, gain, alpha)
            advantage = distance(fitted, here, goal) - distance(fitted, encode(fitted, batch.next_observation), goal)
            return goals.weighted_cloning(policy, batch.action, advantage, alpha)

        new_value, metrics = step.minimize("value", value_loss, config.critic_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        room = config.slack - metrics["value/excess"]
        log_multiplier = state.log_multiplier.descend(multiplier * room, config.critic_lr)
        return State(new_actor, new_value, log_multiplier), metrics | actor_metrics | {"value/multiplier": multiplier}

    return goals.agent(
        spec,
        init,
        update,
        lambda state, *seen: actor(state.actor.params, *seen),
        value=lambda state, seen: value(state.value.params, *seen),
        sampler=sampler,
        policy_fields=("actor", "value"),
    )
