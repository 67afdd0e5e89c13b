"""OptiDICE (Lee, Jeon, Lee, Pineau and Kim 2021), with one Gaussian for the authors' mixture as the clone.

The best policy's visits to state-action pairs, near the log's, solve a convex problem. Its dual needs only a value
function, and no action outside the data. The solution's ratios w to the log's visits then give the policy, which is
in proportion to w times the logging policy.

The authors centre the rewards and force the ratios to average 1, which both change the problem once episodes can end.
Here rewards are only scaled, and their multiplier λ is a constant λ / (1 - discount) in the value, which is the same
where nothing ends and exact where something does.
"""

from typing import Literal, NamedTuple, Unpack

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec
from jaxrl_offline.agents.shared.parts import Changes, Parts, Settings
from jaxrl_offline.data import samplers
from jaxrl_offline.nn.masks import Observation
from jaxrl_offline.settings import real, resolve, share_of_run, static

__all__ = ["Config", "conjugate", "make"]

_REWARD_DEVIATION = 0.1


@struct.dataclass
class Config(Settings):
    """OptiDICE: a policy from the best stationary ratios near the log."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(512, at_least=1)
    """Transitions, and as many start states, in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy and the clone."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the value and the advantage."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    alpha: float = real(0.1, above=0)
    """Weight of the divergence from the log's occupancy, for rewards of standard deviation 0.1. Lower is bolder."""
    extraction: Literal["projection", "cloning"] = static("projection")
    """How the policy comes from the ratios. cloning is cheaper, but ignores states that the best policy avoids."""
    warmup_steps: int | None = share_of_run(1 / 6, at_most=500_000)
    """First steps in which the policy ignores the ratios. Unset: a sixth of the run, up to 500,000."""


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    value: nn.Learner
    advantage: nn.Learner | None
    clone: nn.Learner | None


def log_ratio(x: Array) -> Array:
    """Returns the log of the w that maximises w x - f(w), for the soft chi-square f (Lee et al. 2021)."""
    return jnp.where(x < 0, x, jnp.log1p(jnp.maximum(x, 0)))


def conjugate(x: Array) -> Array:
    """Returns the maximum of w x - f(w), where f(w) is w log w - w + 1 below 1, and (w - 1)^2 / 2 above."""
    chex.assert_rank(x, 1)
    return jnp.where(x < 0, jnp.expm1(jnp.minimum(x, 0)), x + x**2 / 2)


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    warmup_steps = resolve(config, spec.steps).warmup_steps or 0
    projects = config.extraction == "projection"
    sizes = spec.observation_size, spec.action_size
    actor = (nn.categorical_actor if spec.discrete else nn.tanh_gaussian_actor)(*sizes, parts.actor_layers())
    value = nn.state_value(spec.observation_size, parts.critic_layers("value"))
    advantage = nn.critics(*sizes, parts.critic_layers("advantage"), count=1, discrete=spec.discrete)

    def level_value(params: nn.Params, observation: Observation, key: Array | None = None) -> Array:
        return value(params["network"], observation, key=key) + params["level"] / (1 - config.discount)

    for_projection = {"advantage": advantage, "clone": actor} if projects else {}
    learners = parts.learners({"actor": actor, "value": level_value, **for_projection})

    def init(key: Array) -> State:
        actor_key, value_key, advantage_key = jax.random.split(key, 3)
        actor_params = actor.init(actor_key)
        return State(
            step=jnp.zeros((), jnp.int32),
            actor=learners.create("actor", actor_params),
            value=learners.create("value", {"network": value.init(value_key), "level": jnp.zeros(())}),
            advantage=learners.create("advantage", advantage.init(advantage_key)) if projects else None,
            clone=learners.create("clone", actor_params) if projects else None,
        )

    def sampler(key: Array, replay: Replay) -> tuple[Batch, Observation]:
        batch_key, start_key = jax.random.split(key)
        starts = replay.take(samplers.first_rows(start_key, replay, config.batch_size))
        return replay.sample(batch_key, config.batch_size), starts.observation

    def by_cloning(key: Array, state: State, batch: Batch, errors: Array) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        weight = len(errors) * jax.nn.softmax((state.step >= warmup_steps) * log_ratio(errors / config.alpha))

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            return losses.weighted_likelihood(actor(params, batch.observation, key=key).log_prob(batch.action), weight)

        new_actor, metrics = step.minimize("actor", actor_loss, config.actor_lr)
        return state._replace(actor=new_actor), metrics

    def by_projection(key: Array, state: State, batch: Batch, errors: Array) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        draw_key, advantage_dropout, clone_dropout, actor_dropout = jax.random.split(key, 4)
        fitted, clone = state.advantage, state.clone
        assert fitted and clone

        def advantage_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = jnp.mean((advantage(params, batch.observation, batch.action, key=advantage_dropout) - errors) ** 2)
            return loss, {"advantage/loss": loss}

        def clone_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = -actor(params, batch.observation, key=clone_dropout).log_prob(batch.action).mean()
            return loss, {"clone/loss": loss}

        def gain(action: Array) -> Array:
            return log_ratio(advantage(fitted.params, batch.observation, action)[0] / config.alpha)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, key=actor_dropout)
            kl = policy.kl(actor(clone.params, batch.observation)).mean()
            loss = kl - (state.step >= warmup_steps) * policy.expect(draw_key, 1, gain).mean()
            return loss, {"actor/loss": loss, "actor/kl": kl}

        new_advantage, advantage_metrics = step.minimize("advantage", advantage_loss, config.critic_lr)
        new_clone, clone_metrics = step.minimize("clone", clone_loss, config.actor_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        new_state = state._replace(actor=new_actor, advantage=new_advantage, clone=new_clone)
        return new_state, advantage_metrics | clone_metrics | actor_metrics

    def update(key: Array, state: State, drawn: tuple[Batch, Observation]) -> tuple[State, Metrics]:
        batch, starts = drawn
        step = learners.at(key, state, batch)
        value_dropout, policy_key = jax.random.split(key)
        reward = _REWARD_DEVIATION * batch.reward / spec.reward_deviation

        def value_loss(params: nn.Params) -> tuple[Array, tuple[Metrics, Array]]:
            observations = jax.tree.map(lambda *x: jnp.stack(x), starts, batch.observation, batch.next_observation)
            first, here, following = level_value(params, observations, value_dropout)
            errors = reward + batch.discount * following - here
            loss = (1 - config.discount) * first.mean() + config.alpha * conjugate(errors / config.alpha).mean()
            return loss, ({"value/loss": loss}, errors)

        new_value, (value_metrics, errors) = step.minimize("value", value_loss, config.critic_lr)
        state, metrics = (by_projection if projects else by_cloning)(policy_key, state, batch, errors)
        metrics |= value_metrics | {"value/ratio": jnp.exp(log_ratio(errors / config.alpha)).mean()}
        return state._replace(step=state.step + 1, value=new_value), metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        sampler=sampler,
        policy_fields=("actor",),
    )
