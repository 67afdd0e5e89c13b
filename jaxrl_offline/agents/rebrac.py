"""ReBRAC (Tarasov, Kurenkov, Nikulin and Kolesnikov 2023): TD3 with behaviour cloning penalties in actor and critic.

The authors tune the two penalties for each dataset, and `--preset` has their values. On small datasets those are too
weak, so the actor's default is 0.4, which is the largest weight that they use for TD3+BC.
"""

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
    """ReBRAC: TD3 with behaviour cloning penalties in the actor and the backup, and layer norm."""

    hidden: tuple[int, ...] = static((256, 256, 256), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step. The authors use 1,024."""
    actor_lr: float = real(1e-3, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(1e-3, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target networks."""
    actor_penalty: float = real(0.4, at_least=0)
    """Weight of the squared distance to the logged action, summed over dimensions."""
    critic_penalty: float = real(0.01, at_least=0)
    """Weight of the same distance to the logged next action, in the backup."""
    layer_norm: bool = static(True)
    """Normalise the critics' hidden layers."""
    policy_noise: float = real(0.2, at_least=0)
    """Standard deviation of the noise on the backed-up action, as a share of half the action range."""
    noise_clip: float = real(0.5, at_least=0)
    """Cap on the size of --policy-noise."""
    policy_delay: int = static(2, at_least=1)
    """Critic steps for each step of the actor and the targets."""


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("rebrac")

    def next_value(q: Array, action: Array, batch: Batch) -> Array:
        # No next action was logged after an episode's last row.
        distance = (1 - batch.last) * jnp.sum((action - batch.next_action) ** 2, axis=-1)
        return q.min(axis=0) - config.critic_penalty * distance

    def actor_loss(q: Array, action: Array, batch: Batch) -> Array:
        distance = jnp.sum((action - batch.action) ** 2, axis=-1).mean()
        return config.actor_penalty * distance - losses.relative_value(q.min(axis=0))

    return td3.make(config, spec, Parts(config, spec, changes), next_value, actor_loss, lagged_target_actor=True)
