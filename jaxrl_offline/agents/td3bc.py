"""TD3+BC (Fujimoto and Gu 2021): TD3 whose actor is also penalised by its squared distance to the logged action."""

from typing import Unpack

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Spec
from jaxrl_offline.agents.shared import images, td3
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(BackupSettings):
    """TD3+BC: TD3 with a behaviour cloning term."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target networks."""
    alpha: float = real(2.5, at_least=0)
    """Weight of Q, over its mean size, against the behaviour cloning term. Poor data need much more."""
    policy_noise: float = real(0.2, at_least=0)
    """Standard deviation of the noise on the backed-up action, as a share of half the action range."""
    noise_clip: float = real(0.5, at_least=0)
    """Cap on the size of --policy-noise."""
    policy_delay: int = static(2, at_least=1)
    """Critic steps for each step of the actor and the targets."""
    actor_critics: int = static(1, at_least=1, at_most=2)
    """The actor maximises the lowest of this many critics. ReBRAC's authors tuned their TD3+BC with 2."""


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("td3bc")

    def next_value(q: Array, action: Array, batch: Batch) -> Array:
        return q.min(axis=0)

    def actor_loss(q: Array, action: Array, batch: Batch) -> Array:
        return jnp.mean((action - batch.action) ** 2) - config.alpha * losses.relative_value(q.min(axis=0))

    return td3.make(config, spec, Parts(config, spec, changes), next_value, actor_loss, config.actor_critics)
