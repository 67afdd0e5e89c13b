"""An agent outside the package: the best of K draws from a clone, as in EMaQ (Ghasemipour, Schuurmans and Gu 2021).

jaxrl-offline train examples/best_of_k.py --data pendulum.hdf5 --steps 5000 --out runs/best-of-k
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl_offline import nn
from jaxrl_offline.agents import Agent, losses
from jaxrl_offline.data import samplers
from jaxrl_offline.settings import real, static


@struct.dataclass
class Config(nn.NetworkSettings):
    """The best of K cloned actions, by an n-step critic."""

    hidden: tuple[int, ...] = static((64, 64), at_least=1)
    batch_size: int = static(128, at_least=1)
    lr: float = real(3e-3, above=0)
    discount: float = real(0.97, at_least=0, below=1)
    target_rate: float = real(0.02, above=0, at_most=1)
    n_step: int = static(2, at_least=1)
    """Logged rewards in each target."""
    draws: int = static(8, at_least=1)
    """K, the actions to choose among."""


class State(NamedTuple):
    clone: nn.Learner
    critic: nn.Learner
    target: nn.Params


def make(config, spec):
    spec.require_continuous("best_of_k")
    sizes = spec.observation_size, spec.action_size
    clone = nn.tanh_gaussian_actor(*sizes, nn.actor_layers(config))
    critics = nn.critics(*sizes, nn.critic_layers(config), count=2)

    def init(key):
        clone_key, critic_key = jax.random.split(key)
        params = critics.init(critic_key)
        return State(nn.Learner.create(clone.init(clone_key)), nn.Learner.create(params), params)

    def sampler(key, replay):
        return samplers.n_step(key, replay, config.batch_size, config.n_step, config.discount)

    def propose(key, state, critic_params, observation):
        """K actions for each observation and their values, with the draw first."""
        actions = clone(state.clone.params, observation).draw(key, config.draws).action
        return actions, critics(critic_params, observation, actions).mean(axis=0)

    def update(key, state, batch):
        _, values = propose(key, state, state.target, batch.next_observation)
        target = losses.bellman_target(batch.reward, batch.discount, values.max(axis=0))

        def critic_loss(params):
            return losses.critic_regression(critics(params, batch.observation, batch.action), target)

        def clone_loss(params):
            loss = -clone(params, batch.observation).log_prob(batch.action).mean()
            return loss, {"actor/loss": loss}

        critic, critic_metrics = state.critic.minimize(critic_loss, config.lr)
        new_clone, clone_metrics = state.clone.minimize(clone_loss, config.lr)
        new_target = nn.polyak(state.target, critic.params, config.target_rate)
        return State(new_clone, critic, new_target), critic_metrics | clone_metrics

    def act(key, state, observation):
        actions, values = propose(key, state, state.critic.params, observation)
        return actions[values.argmax(axis=0), jnp.arange(len(observation))]

    return Agent(init, update, act, sampler=sampler, policy_fields=("clone", "critic"))
