"""What OGBench's goal-conditioned agents share (Park et al. 2025): networks and actors' losses."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Metrics, Spec, WithGoal
from jaxrl_offline.agents.shared import parts
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.layers import Activation, Init
from jaxrl_offline.nn.masks import Observation, features_of
from jaxrl_offline.settings import real, static

_MAX_WEIGHT = 100.0
_OUTPUT_SCALE = 0.1
_ADVANTAGE_ALPHA = 3.0


@struct.dataclass(kw_only=True)
class Settings(parts.Settings):
    hidden: tuple[int, ...] = static((512, 512, 512), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(1024, at_least=1)
    """Transitions in each gradient step."""
    activation: Activation = static("gelu")
    """The activation function after each hidden layer."""
    weight_init: Init = static("xavier")
    """The initialisation of the weights, as for other agents."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    actor_random_goals: float = real(0.0, at_least=0, at_most=1)
    """Share of the policy's goals that come from anywhere in the log. Short episodes that must be joined want 0.5."""


@struct.dataclass(kw_only=True)
class ValueSettings(Settings):
    layer_norm: bool = static(True)
    """Normalise the hidden layers of the critics and value functions."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics and value functions."""
    discount: float = real(0.99, above=0, below=1)
    """Discount of the steps to the goal. The longest mazes use 0.995."""


@struct.dataclass(kw_only=True)
class CriticSettings(ValueSettings):
    actor_loss: Literal["ddpgbc", "awr"] | None = static(None)
    """Maximise Q while cloning, or clone by advantage weights. Unset: ddpgbc, but awr for discrete actions."""
    alpha: float | None = real(None, at_least=0)
    """With ddpgbc the weight of cloning, and with awr the factor on advantages. Unset: the authors' default."""


def weighs_advantages(config: CriticSettings, spec: Spec) -> bool:
    if spec.discrete and config.actor_loss == "ddpgbc":
        raise InputError("--actor-loss ddpgbc needs continuous actions")
    return spec.discrete or config.actor_loss == "awr"


def alpha_of(config: CriticSettings, spec: Spec, for_cloning: float) -> float:
    usual = _ADVANTAGE_ALPHA if weighs_advantages(config, spec) else for_cloning
    return usual if config.alpha is None else config.alpha


def actor(observation_size: int, goal_size: int, outputs: int, layers: nn.Layers, discrete: bool) -> nn.Network:
    """Makes a network from (observation, goal) to a `Categorical`, or to a `Normal` with standard deviation 1."""
    body = nn.mlp((observation_size, goal_size), dataclasses.replace(layers, output_scale=_OUTPUT_SCALE), outputs)

    def apply(params: nn.Params, observation: Observation, goal: Array, key: Array | None = None) -> Any:
        output = body(params, features_of(observation), goal, key=key)
        return (
            nn.Categorical.of(output, nn.legal_actions(observation)) if discrete else nn.Normal(output, jnp.zeros(()))
        )

    return nn.Network(body.init, apply)


def values(input_sizes: tuple[int, ...], layers: nn.Layers, count: int) -> nn.Network:
    """Makes `count` networks from (observation, further inputs) to a number each, with the member first."""
    body = nn.ensemble(nn.mlp(input_sizes, layers, 1), count)

    def apply(params: nn.Params, observation: Observation, *others: Array, key: Array | None = None) -> Array:
        return body(params, features_of(observation), *others, key=key)[..., 0]

    return nn.Network(body.init, apply)


def as_input(spec: Spec, action: Array) -> Array:
    return jax.nn.one_hot(action, spec.action_size) if spec.discrete else action


def action_free_value_loss(
    value: Array, target: Array, next_target: Array, reward: Array, discount: Array, expectile: ArrayLike
) -> tuple[Array, Metrics]:
    """Fits an upper expectile of r + discount V(s') with no Q (Park et al. 2023). Values are (heads, batch).

    Each head has its own target. The side of the expectile comes from the target networks alone, which keeps a head's
    own noise from raising it.
    """
    chex.assert_equal_shape([value, target, next_target])
    advantage = losses.bellman_target(reward, discount, next_target.min(axis=0)) - target.mean(axis=0)
    weight = jnp.where(advantage < 0, 1 - expectile, expectile)
    return losses.critic_regression(value, losses.bellman_target(reward, discount, next_target), weight)


def weighted_cloning(policy: Any, action: Array, advantage: Array, alpha: ArrayLike) -> tuple[Array, Metrics]:
    """Returns the loss of advantage-weighted regression (Peng et al. 2019)."""
    weight = losses.advantage_weights(advantage * alpha, 1.0, _MAX_WEIGHT)
    return losses.weighted_likelihood(policy.log_prob(action), weight)


def ddpg_with_cloning(
    policy: nn.Normal, action: Array, q: Callable[[Array], Array], alpha: ArrayLike
) -> tuple[Array, Metrics]:
    """Returns the loss of DDPG+BC (Fujimoto and Gu 2021), with a log-likelihood as its cloning term."""
    loss = -losses.relative_value(q(jnp.clip(policy.mode(), -1, 1))) - alpha * policy.log_prob(action).mean()
    return loss, {"actor/loss": loss}


def agent(spec: Spec, init: Callable, update: Callable, policy: Callable, **others: Any) -> Agent:
    """Makes an agent that acts with the mode of `policy(state, observation, goal)`."""

    def of_pair(state: Any, seen: WithGoal) -> Any:
        return policy(state, *seen)

    made = Agent.from_policy(init, update, of_pair, spec, needs_rewards=False, needs_goal=True, **others)
    # A continuous actor's fixed spread only sets its loss, so it is no policy to sample.
    return made if spec.discrete else dataclasses.replace(made, log_prob=None, distribution=None)
