"""Behaviour cloning: a deterministic policy regressed on continuous actions, as in CORL, or a likelihood model."""

from typing import NamedTuple, Unpack

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import Changes, Parts, Settings
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(Settings):
    """Behaviour cloning."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    stochastic: bool = static(False)
    """Fit a squashed Gaussian by its likelihood, so that the clone can be sampled. A discrete clone always can."""


class State(NamedTuple):
    actor: nn.Learner


@images.encoded_by("actor")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    by_likelihood = spec.discrete or config.stochastic
    continuous = nn.tanh_gaussian_actor if config.stochastic else nn.deterministic_actor
    network = nn.categorical_actor if spec.discrete else continuous
    actor = images.with_encoder(spec, network(spec.observation_size, spec.action_size, parts.only_layers("actor")))
    learners = parts.learners({"actor": actor})

    def init(key: Array) -> State:
        return State(learners.create("actor", actor.init(key)))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            output = actor(params, batch.observation, key=key)
            loss = jnp.mean(-output.log_prob(batch.action) if by_likelihood else (output - batch.action) ** 2)
            return loss, {"actor/loss": loss}

        new_actor, metrics = step.minimize("actor", actor_loss, config.actor_lr)
        return State(new_actor), metrics

    if by_likelihood:
        return Agent.from_policy(
            init,
            update,
            lambda state, observation: actor(state.actor.params, observation),
            spec,
            needs_rewards=False,
        )
    return Agent(
        init, update, act=lambda key, state, observation: actor(state.actor.params, observation), needs_rewards=False
    )
