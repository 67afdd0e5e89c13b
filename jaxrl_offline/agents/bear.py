"""Bootstrapping error accumulation reduction (Kumar, Fu, Tucker and Levine 2019).

The policy stays within a few-sample MMD of a VAE fitted to the data. The defaults are those of the
D4RL-Evaluations code for hopper and walker2d (it uses the Gaussian kernel for halfcheetah), except that fewer
candidate actions leave less room to exploit an undertrained critic.
"""

from typing import Literal, NamedTuple, Unpack

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import divergences, nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.nn.layers import Init
from jaxrl_offline.settings import real, resolve, share_of_run, static

__all__ = ["Config", "make", "soft_clipped_value"]

_KERNELS = {"laplacian": divergences.laplacian_kernel, "gaussian": divergences.gaussian_kernel}
# These constants are the authors', who took the VAE from BCQ (Fujimoto et al. 2019).
_POSTERIOR_LOG_STDS = -4.0, 15.0  # clipped for numerical stability
_KL_WEIGHT = 0.5
_LATENT_LIMIT = 0.5  # keeps the decoded actions near the data's modes
_LOG_MULTIPLIERS = -5.0, 10.0  # the range of the log of the dual multiplier
_MMD_OFFSET = 1e-6  # keeps the gradient of the square root finite at 0


@struct.dataclass
class Config(BackupSettings):
    """BEAR: a support constraint through few-sample MMD."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the critics."""
    vae_hidden: tuple[int, ...] = static((750, 750), at_least=1)
    """Widths of the hidden layers of the behaviour model's encoder and decoder."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    vae_lr: float = real(3e-4, above=0)
    """Learning rate of the behaviour model."""
    multiplier_lr: float = real(1e-3, at_least=0)
    """Learning rate of the log of the dual multiplier."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    kernel: Literal["laplacian", "gaussian"] = static("laplacian")
    """Kernel of the MMD."""
    bandwidth: float = real(20.0, above=0)
    """The kernel is exp(-distance / (2 bandwidth))."""
    mmd_threshold: float = real(0.05, at_least=0)
    """Upper bound on the MMD (not on its square)."""
    mmd_samples: int = static(4, at_least=1)
    """Samples of each distribution in the MMD. Changing this changes the constraint."""
    backup_samples: int = static(10, at_least=1)
    """Number of next actions sampled, of which the best is backed up."""
    min_weight: float = real(0.75, at_least=0, at_most=1)
    """Weight of the lower critic in the backup; the rest goes to the higher."""
    act_samples: int = static(10, at_least=1)
    """Candidate actions, of which the policy takes the best. The original code has 10, D4RL-Evaluations 100."""
    warmup_steps: int | None = share_of_run(0.25, at_most=40_000)
    """First steps in which the actor only minimises the MMD. Unset: a quarter of the run, up to 40,000."""
    vae_weight_init: Init | None = static(None)
    """Initialisation of the behaviour model's weights. Unset: --weight-init."""


class State(NamedTuple):
    step: Array
    vae: nn.Learner
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params
    log_multiplier: nn.Learner


def vae_loss(action: Array, reconstruction: Array, posterior: nn.Normal) -> Array:
    """Returns the squared error plus half the KL to N(0, I), each averaged over dimensions (Fujimoto et al. 2019)."""
    chex.assert_equal_shape([action, reconstruction])
    kl = 0.5 * (posterior.mean**2 + jnp.exp(2 * posterior.log_std) - 1) - posterior.log_std
    return jnp.mean((reconstruction - action) ** 2) + _KL_WEIGHT * kl.mean()


def soft_clipped_value(q: Array, min_weight: ArrayLike) -> Array:
    """Mixes the lowest and highest critic, and takes the best action's value (Kumar et al. 2019).

    The values have the shape (critics, actions, batch).
    """
    chex.assert_rank(q, 3)
    return jnp.max(min_weight * q.min(axis=0) + (1 - min_weight) * q.max(axis=0), axis=0)


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("bear")
    parts = Parts(config, spec, changes)
    warmup_steps = resolve(config, spec.steps).warmup_steps or 0
    latent_size = 2 * spec.action_size
    vae_layers = nn.Layers(config.vae_hidden, config.activation, init=config.vae_weight_init or config.weight_init)
    encoder = nn.mlp((spec.observation_size, spec.action_size), parts.layers("encoder", vae_layers), 2 * latent_size)
    decoder = nn.mlp((spec.observation_size, latent_size), parts.layers("decoder", vae_layers), spec.action_size)
    actor = nn.tanh_gaussian_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = images.with_encoder(
        spec, nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), count=2)
    )

    def decode(params: nn.Params, observation: Array, latent: Array) -> Array:
        return jnp.tanh(decoder(params["decoder"], observation, latent))

    learners = parts.learners({"actor": actor, "critic": critics, "vae": decode})

    def init(key: Array) -> State:
        encoder_key, decoder_key, actor_key, critic_key, target_key = jax.random.split(key, 5)
        return State(
            step=jnp.zeros((), jnp.int32),
            vae=learners.create("vae", {"encoder": encoder.init(encoder_key), "decoder": decoder.init(decoder_key)}),
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critics.init(critic_key)),
            target_critic=critics.init(target_key),  # the authors' targets do not start as copies
            log_multiplier=nn.Learner.create(jnp.zeros((), jnp.float32)),
        )

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        vae_key, backup_key, latent_key, actor_key, critic_dropout, actor_dropout = jax.random.split(key, 6)
        multiplier = jnp.exp(state.log_multiplier.params)

        def behavior_loss(params: nn.Params) -> tuple[Array, Metrics]:
            mean, log_std = jnp.split(encoder(params["encoder"], batch.observation, batch.action), 2, axis=-1)
            posterior = nn.Normal(mean, jnp.clip(log_std, *_POSTERIOR_LOG_STDS))
            latent = posterior.sample(vae_key)
            loss = vae_loss(batch.action, decode(params, batch.observation, latent), posterior)
            return loss, {"vae/loss": loss}

        vae, vae_metrics = step.minimize("vae", behavior_loss, config.vae_lr)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            following = actor(state.actor.params, batch.next_observation).draw(backup_key, config.backup_samples)
            next_q = critics(state.target_critic, batch.next_observation, following.action)
            next_value = soft_clipped_value(next_q, config.min_weight)
            target = losses.bellman_target(batch.reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, target, batch.weight)

        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)

        def policy_value(action: Array) -> Array:
            # The authors step the critics between the actor's forward and backward passes.
            before = critics(state.critic.params, batch.observation, action).min(axis=0).mean()
            after = critics(critic.params, batch.observation, action).min(axis=0).mean()
            return after + jax.lax.stop_gradient(before - after)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            # Both sets of samples are compared before the tanh.
            latent = nn.noise(jax.random.normal, latent_key, (config.mmd_samples, len(batch.reward), latent_size))
            behavior = decoder(vae.params["decoder"], batch.observation, latent.clip(-_LATENT_LIMIT, _LATENT_LIMIT))
            policy = actor(params, batch.observation, key=actor_dropout)
            own = policy.unsquashed.draw(actor_key, config.mmd_samples).action
            squared = divergences.mmd_squared(behavior, own, _KERNELS[config.kernel], config.bandwidth)
            mmd = jnp.sqrt(jnp.maximum(squared, 0) + _MMD_OFFSET).mean()
            q = policy_value(jnp.tanh(own[0]))
            loss = multiplier * (mmd - config.mmd_threshold) - jnp.where(state.step < warmup_steps, 0, q)
            return loss, {"actor/loss": loss, "actor/mmd": mmd, "actor/multiplier": multiplier}

        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        excess = actor_metrics["actor/mmd"] - config.mmd_threshold
        log_multiplier = state.log_multiplier.descend(-multiplier * excess, config.multiplier_lr)
        new_state = State(
            step=state.step + 1,
            vae=vae,
            actor=new_actor,
            critic=critic,
            target_critic=nn.polyak(state.target_critic, critic.params, config.target_rate),
            log_multiplier=log_multiplier.clip(*_LOG_MULTIPLIERS),
        )
        return new_state, vae_metrics | critic_metrics | actor_metrics

    def act(key: Array, state: State, observation: Array) -> Array:
        def best_candidate(single: Array) -> Array:
            candidates = actor(state.actor.params, single).draw(key, config.act_samples).action
            return candidates[critics(state.critic.params, single, candidates)[0].argmax()]

        return jnp.vectorize(best_candidate, signature="(o)->(a)")(observation)

    return Agent(
        init,
        update,
        act,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        acting_settings=("act_samples",),
        sampler=parts.sampler,
        policy_fields=("actor", "critic"),
    )
