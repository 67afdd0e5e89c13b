"""What the flow policies share: flow matching, its integration, and acting on chunks of actions."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Batch, Memory, Replay, Spec
from jaxrl_offline.agents.shared.parts import BackupSettings, transitions
from jaxrl_offline.data import samplers
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn import fast_paths
from jaxrl_offline.nn.layers import Activation, Init
from jaxrl_offline.settings import static

Velocity = Callable[[Array, Array], Array]
"""(partly integrated actions, times with a last axis of 1) -> velocities"""


@struct.dataclass(kw_only=True)
class Settings(BackupSettings):
    """A base for a `Config` with `batch_size` and `discount`. The networks are those of FQL's authors."""

    activation: Activation = static("gelu")
    """The activation function after each hidden layer."""
    weight_init: Init = static("xavier")
    """uniform is within 1/sqrt(fan-in) and rlkit within 1/sqrt(fan-out), both with outputs near zero. torch is
    PyTorch's default, and lecun is Flax's."""
    layer_norm: bool = static(True)
    """Normalise the hidden layers of the critics and value functions."""
    flow_steps: int = static(10, at_least=1, at_most=1000)
    """Euler steps from noise to an action."""
    chunk: int = static(1, at_least=1, at_most=1000)
    """Actions that are chosen and valued together, and then taken open-loop. Q-chunking uses 5."""


def matching_loss(key: Array, velocity: Velocity, action: Array, weight: Array, logged: Any = 1.0) -> Array:
    """Returns the squared error of the velocity on straight lines from noise to the actions (Lipman et al. 2023)."""
    chex.assert_shape(weight, action.shape[:1])
    noise_key, time_key = jax.random.split(key)
    noise = nn.noise(jax.random.normal, noise_key, action.shape)
    time = nn.noise(jax.random.uniform, time_key, (len(action), 1))
    predicted = velocity((1 - time) * noise + time * action, time)
    return jnp.mean(weight[:, None] * logged * (predicted - (action - noise)) ** 2)


def integrate(velocity: Velocity, noise: Array, steps: int) -> Array:
    """Integrates the flow from the noise by Euler's method, and clips the actions to their bounds."""

    def step(index: Array, action: Array) -> Array:
        return action + velocity(action, jnp.full(1, index / steps, action.dtype)) / steps

    return jnp.clip(fast_paths.repeat(steps, step, noise), -1, 1)


def agent(
    config: Any, spec: Spec, init: Callable, update: Callable, choose: Callable, q_values: Callable, **others: Any
) -> Agent:
    """Makes an agent that acts in chunks of actions.

    `update` takes a batch of chunks. `choose(key, state, observations)` gives chunks, and `q_values` takes them.
    """
    if config.chunk > spec.longest_episode:
        raise InputError(f"--chunk {config.chunk} is longer than the longest episode, of {spec.longest_episode} steps")
    if config.chunk > 1 and config.n_step > 1:
        raise InputError("A --chunk is already backed up over all its steps, so it takes no --n-step")

    def sampler(key: Array, replay: Replay) -> Batch:
        if config.n_step > 1:
            return transitions(config, key, replay)._replace(action_weight=1.0)
        return samplers.chunks(key, replay, config.batch_size, config.chunk, config.discount)

    if config.chunk == 1:
        return Agent(init, update, choose, q_values=q_values, sampler=sampler, **others)

    def start(state: Any) -> tuple[Array, Array]:
        return jnp.zeros((config.chunk, spec.action_size)), jnp.zeros((), jnp.int32)

    def act(key: Array, state: Any, memory: tuple[Array, Array], observation: Array) -> tuple[Array, Any]:
        plan, place = memory
        plan = jnp.where(place == 0, choose(key, state, observation[None]).reshape(plan.shape), plan)
        return plan[place], (plan, (place + 1) % config.chunk)

    def chunk_values(state: Any, observation: Array, actions: Array) -> Array:
        if actions.ndim <= observation.ndim or actions.shape[-2] != config.chunk:
            wanted = (*observation.shape[:-1], config.chunk, spec.action_size)
            raise InputError(f"These critics value chunks of actions, of shape {wanted} here, not {actions.shape}")
        return q_values(state, observation, jax.lax.collapse(actions, -2))

    return Agent.from_memory(init, update, Memory(start, act), q_values=chunk_values, sampler=sampler, **others)
