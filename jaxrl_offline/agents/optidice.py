"""OptiDICE (Lee, Jeon, Lee, Pineau and Kim 2021), with its weighted cloning.

The best policy's visits to state-action pairs, near the log's, solve a convex problem. Its dual needs only a value
function, and no action outside the data. The solution's ratios to the log's visits then weight the cloning.

The authors centre the rewards and force the ratios to average 1, which both change the problem once episodes can end.
Here rewards are only scaled, and their multiplier λ is a constant λ / (1 - discount) in the value, which is the same
where nothing ends and exact where something does.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec
from jaxrl_offline.data import samplers
from jaxrl_offline.nn.masks import Observation
from jaxrl_offline.settings import real, resolve, share_of_run, static

__all__ = ["Config", "State", "conjugate", "make", "ratio"]

_REWARD_DEVIATION = 0.1


@struct.dataclass
class Config(nn.NetworkSettings):
    """OptiDICE: cloning weighted by the best policy's stationary ratios."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the value function."""
    batch_size: int = static(512, at_least=1)
    """Transitions, and as many start states, in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the value function."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    alpha: float = real(0.1, above=0)
    """Weight of the divergence from the log's visits, where rewards have a deviation of 0.1. Less goes further."""
    warmup_steps: int | None = share_of_run(1 / 6, at_most=500_000)
    """First steps in which the policy clones without weights. Unset: a sixth of the run, up to 500,000."""


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    value: nn.Learner


def ratio(x: Array) -> Array:
    """The w that maximises w x - f(w), for the soft chi-square f (Lee et al. 2021)."""
    return jnp.where(x < 0, jnp.exp(jnp.minimum(x, 0)), 1 + x)


def conjugate(x: Array) -> Array:
    """That maximum, where f(w) is w log w - w + 1 below 1, and (w - 1)^2 / 2 above."""
    chex.assert_rank(x, 1)
    return jnp.where(x < 0, jnp.expm1(jnp.minimum(x, 0)), x + x**2 / 2)


def make(config: Config, spec: Spec) -> Agent:
    warmup_steps = resolve(config, spec.steps).warmup_steps or 0
    make_actor = nn.categorical_actor if spec.discrete else nn.gaussian_actor
    actor = make_actor(spec.observation_size, spec.action_size, nn.actor_layers(config))
    network = nn.state_value(spec.observation_size, nn.critic_layers(config))

    def init(key: Array) -> State:
        actor_key, value_key = jax.random.split(key)
        value_params = {"network": network.init(value_key), "level": jnp.zeros(())}
        return State(
            jnp.zeros((), jnp.int32), nn.Learner.create(actor.init(actor_key)), nn.Learner.create(value_params)
        )

    def sampler(key: Array, replay: Replay) -> tuple[Batch, Observation]:
        batch_key, start_key = jax.random.split(key)
        starts = replay.take(samplers.first_rows(start_key, replay, config.batch_size))
        return replay.sample(batch_key, config.batch_size), starts.observation

    def update(key: Array, state: State, drawn: tuple[Batch, Observation]) -> tuple[State, Metrics]:
        batch, starts = drawn
        value_dropout, actor_dropout = jax.random.split(key)
        reward = _REWARD_DEVIATION * batch.reward / spec.reward_deviation

        def value_loss(params: nn.Params) -> tuple[Array, tuple[Array, Array]]:
            observations = jax.tree.map(lambda *x: jnp.stack(x), starts, batch.observation, batch.next_observation)
            values = network(params["network"], observations, key=value_dropout)
            first, here, following = values + params["level"] / (1 - config.discount)
            advantage = reward + config.discount * (1 - batch.terminal) * following - here
            loss = (1 - config.discount) * first.mean() + config.alpha * conjugate(advantage / config.alpha).mean()
            return loss, (loss, ratio(advantage / config.alpha))

        value, (loss, ratios) = state.value.minimize(value_loss, config.critic_lr)
        weight = jnp.where(state.step < warmup_steps, 1, ratios / jnp.maximum(ratios.mean(), 1e-20))

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, key=actor_dropout)
            return losses.weighted_likelihood(policy.log_prob(batch.action), weight)

        new_actor, metrics = state.actor.minimize(actor_loss, config.actor_lr)
        return State(state.step + 1, new_actor, value), metrics | {"value/loss": loss, "value/ratio": ratios.mean()}

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        sampler=sampler,
        masks_apart=True,
        policy_fields=("actor",),
    )
