"""Advantage-weighted actor-critic (Nair, Gupta, Dalal and Levine 2020).

The temperature and the critics' size are those of the authors' MuJoCo example, and the capped weights are
CORL's. CORL's temperature of 1/3 suits the full D4RL sets, but on small ones it amplifies the critics' noise.
"""

from typing import Literal, NamedTuple, Unpack

import jax
import optax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(BackupSettings):
    """AWAC: behaviour cloning weighted by an off-policy critic's advantages."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the critics."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    temperature: float = real(2.0, above=0)
    """Divides the advantage, which is in the units of the rewards."""
    max_weight: float = real(100.0, above=0)
    """Cap on a transition's weight."""
    log_std_floor: float = static(-5.0, below=2)
    """Lower bound on the log standard deviation of the policy."""
    squash_mean: bool = static(True)
    """Pass the policy's mean through a tanh. Otherwise actions are clipped to their bounds."""
    weights: Literal["capped", "softmax"] = static("capped")
    """A transition's weight is exp(advantage / temperature): capped, or as the authors scale it, to a mean of 1."""
    log_std_sigmoid: bool = static(False)
    """As in the authors' code, a sigmoid maps the log standard deviation to (floor, 0), starting halfway."""
    actor_l2: float = static(0.0, at_least=0)
    """Adds this times half the policy's squared weights to its loss. The authors use 0.0001."""


class State(NamedTuple):
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    sizes = spec.observation_size, spec.action_size
    layers = parts.actor_layers()
    if spec.discrete:
        actor = nn.categorical_actor(*sizes, layers)
    else:
        actor = nn.gaussian_actor(
            *sizes,
            layers,
            log_std_floor=config.log_std_floor,
            log_std_sigmoid=config.log_std_sigmoid,
            squash_mean=config.squash_mean,
        )
    critics = images.with_encoder(spec, nn.critics(*sizes, parts.critic_layers(), count=2, discrete=spec.discrete))
    learners = parts.learners({"actor": actor, "critic": critics})

    def init(key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic_params = critics.init(critic_key)
        new_actor = learners.create("actor", actor.init(actor_key))
        return State(new_actor, learners.create("critic", critic_params), critic_params)

    def value(key: Array, actor_params: nn.Params, critic_params: nn.Params, observation: Array) -> Array:
        policy = actor(actor_params, observation)
        return policy.expect(key, 1, lambda action: critics(critic_params, observation, action).min(axis=0))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        next_key, here_key, critic_dropout, actor_dropout = jax.random.split(key, 4)

        def critic_loss(params: nn.Params) -> tuple[Array, tuple[Metrics, Array]]:
            next_value = value(next_key, state.actor.params, state.target_critic, batch.next_observation)
            target = losses.bellman_target(batch.reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            loss, metrics = losses.critic_regression(q, target, batch.weight)
            return loss, (metrics, q.min(axis=0))

        critic, (critic_metrics, q) = step.minimize("critic", critic_loss, config.critic_lr)
        # The reference implementations value the logged actions again after the critics' step, in another pass.
        advantage = q - value(here_key, state.actor.params, state.critic.params, batch.observation)
        if config.weights == "softmax":
            weight = len(advantage) * jax.nn.softmax(advantage / config.temperature)
        else:
            weight = losses.advantage_weights(advantage, config.temperature, config.max_weight)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, key=actor_dropout)
            loss, metrics = losses.weighted_likelihood(policy.log_prob(batch.action), weight)
            if config.actor_l2:
                loss += config.actor_l2 / 2 * optax.tree.norm(params, squared=True)
            return loss, metrics

        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        target_critic = nn.polyak(state.target_critic, critic.params, config.target_rate)
        return State(new_actor, critic, target_critic), critic_metrics | actor_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        sampler=parts.sampler,
        policy_fields=("actor", "critic"),
    )
