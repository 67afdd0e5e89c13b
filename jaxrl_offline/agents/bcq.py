"""Discrete batch-constrained Q-learning (Fujimoto, Conti, Ghavamzadeh and Pineau 2019).

It is double Q-learning among the actions that a clone finds likely enough. A threshold of 0 gives double DQN, and one
near 1 gives behaviour cloning. The defaults are the authors' for vectors, with a larger batch.
"""

from typing import NamedTuple, Unpack

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.learner import follow
from jaxrl_offline.nn.masks import Observation
from jaxrl_offline.settings import real, static

__all__ = ["Config", "likely_actions", "make"]

_LOGIT_PENALTY = 0.01


@struct.dataclass
class Config(BackupSettings):
    """Discrete BCQ: Q-learning among the actions that the log makes likely."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the Q-function and of the clone."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the Q-function and the clone."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target network."""
    target_every: int | None = static(None, at_least=1)
    """Copy the network to its target after this many steps, in place of --target-rate."""
    adam_eps: float = static(1e-8, above=0)
    """The constant that Adam adds to its divisor."""
    threshold: float = real(0.3, at_least=0, below=1)
    """An action is allowed if the clone gives it more than this share of the likeliest one's probability."""
    temperature: float = real(1.0, above=0)
    """Temperature of the softmax of Q from which the policy is sampled. Acting takes the best action."""


class State(NamedTuple):
    step: Array
    critic: nn.Learner
    target_critic: nn.Params


def likely_actions(log_probs: Array, threshold: ArrayLike) -> Array:
    """Marks the actions with G(a | s) / max G(b | s) above the threshold (Fujimoto et al. 2019, equation 17)."""
    chex.assert_rank(threshold, 0)
    return log_probs - log_probs.max(axis=-1, keepdims=True) > jnp.log(threshold)


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    if not spec.discrete:
        raise InputError("bcq needs discrete actions. For continuous ones use bear, which grew out of it, or td3bc")
    parts = Parts(config, spec, changes)
    q_head = nn.mlp((spec.observation_size,), parts.critic_layers(), spec.action_size)
    clone_head = nn.mlp((spec.observation_size,), parts.actor_layers("clone"), spec.action_size)

    def init_heads(key: Array) -> nn.Params:
        q_key, clone_key = jax.random.split(key)
        return {"q": q_head.init(q_key), "clone": clone_head.init(clone_key)}

    def heads(params: nn.Params, observation: Observation, key: Array | None = None) -> tuple[Array, Array]:
        q_key, clone_key = (None, None) if key is None else jax.random.split(key)
        return q_head(params["q"], observation, key=q_key), clone_head(params["clone"], observation, key=clone_key)

    network = images.with_encoder(spec, nn.Network(init_heads, heads))
    learners = parts.learners({"critic": network}, optax.scale_by_adam(eps=config.adam_eps))

    def init(key: Array) -> State:
        params = network.init(key)
        return State(jnp.zeros((), jnp.int32), learners.create("critic", params), params)

    def policy(state: State, observation: Observation) -> nn.Categorical:
        q, logits = network(state.critic.params, observation)
        legal = nn.legal_actions(observation)
        allowed = legal & likely_actions(jnp.where(legal, logits, -jnp.inf), config.threshold)
        return nn.Categorical.of(q / config.temperature, allowed)

    def q_values(params: nn.Params, observation: Observation, action: Array) -> Array:
        return nn.pick(network(params, observation)[0], action)

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        next_action = policy(state, batch.next_observation).mode()
        next_value = q_values(state.target_critic, batch.next_observation, next_action)
        target = losses.bellman_target(batch.reward, batch.discount, next_value)

        def loss(params: nn.Params) -> tuple[Array, Metrics]:
            every_q, logits = network(params, batch.observation, key=key)
            q = nn.pick(every_q, batch.action)
            bellman_error = jnp.mean(batch.weight * optax.huber_loss(q, target))
            cloning = -nn.Categorical.of(logits, nn.legal_actions(batch.observation)).log_prob(batch.action).mean()
            metrics = losses.critic_regression(q[None], target, batch.weight)[1] | {"clone/loss": cloning}
            return bellman_error + cloning + _LOGIT_PENALTY * jnp.mean(logits**2), metrics

        critic, metrics = learners.at(key, state, batch).minimize("critic", loss, config.critic_lr)
        step = state.step + 1
        target_critic = follow(state.target_critic, critic.params, config.target_rate, step, config.target_every)
        return State(step, critic, target_critic), metrics

    return Agent.from_policy(
        init,
        update,
        policy,
        spec,
        q_values=lambda state, observation, action: q_values(state.critic.params, observation, action)[None],
        sampler=parts.sampler,
        policy_fields=("critic",),
    )
