"""An agent outside the package, whose value overflows in the runs that start from a positive number."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl_offline.agents import Agent
from jaxrl_offline.settings import real, share_of_run, static


@struct.dataclass
class Config:
    batch_size: int = static(4)
    discount: float = real(0.5)
    growth: float = real(1.0)
    ramp: int | None = share_of_run(0.5, at_most=50)


def make(config, spec):
    def init(key):
        return {"q": jax.random.uniform(key, minval=-1), "drift": jnp.zeros(()), "refreshes": jnp.zeros(())}

    def update(key, state, batch):
        q = jnp.where(state["q"] > 0, config.growth * state["q"], state["q"])
        drift = 0.9 * state["drift"] + batch.reward.mean() + jax.random.normal(key) + state["refreshes"]
        return state | {"q": q, "drift": drift}, {"critic/q": q, "drift": drift, "refreshes": state["refreshes"]}

    def act(key, state, observation):
        return jnp.tanh(state["drift"] / 1000 + observation[..., : spec.action_size])

    def refresh(state, replay):
        return state | {"refreshes": state["refreshes"] + 1}

    return Agent(init, update, act, refresh=refresh, refresh_every=30)
