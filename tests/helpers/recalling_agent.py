"""An agent with noise and a memory, whose actions are known: a tenth of the rewards so far, plus uniform noise."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl_offline.agents import Agent, Memory
from jaxrl_offline.settings import real, static


@struct.dataclass
class Config:
    batch_size: int = static(4)
    noise: float = real(0.0)


def make(config, spec):
    def act(key, state, earned, observation):
        noise = config.noise * jax.random.uniform(key, (spec.action_size,), minval=-1)
        return jnp.clip(earned / 10 + noise, -1, 1), earned

    def update(key, state, batch):
        return state, {"reward": batch.reward.mean()}

    memory = Memory(lambda state: jnp.zeros(()), act, lambda state, earned, action, reward: earned + reward)
    return Agent.from_memory(lambda key: {"unused": jnp.zeros(())}, update, memory)
