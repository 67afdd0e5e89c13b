"""Soft actor-critic with an ensemble of critics whose disagreement stands for uncertainty.

The defaults are SAC-N, and a diversity weight makes it EDAC (An, Moon, Kim and Song 2021). Independent targets
with an actor on the mean minus some standard deviations follow MSG (Ghasemipour, Gu and Nachum 2022). Online, a random
pair's target, layer norm and an actor on the mean are RLPD (Ball, Smith, Kostrikov and Levine 2023).

With discrete actions there is no actor: the policy is the softmax of what the actor would maximise, and the backup
takes its likeliest action.
"""

from typing import Literal, NamedTuple, Unpack

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.errors import InputError
from jaxrl_offline.settings import real, static

__all__ = ["Config", "deviation", "gradient_similarity", "make"]


@struct.dataclass
class Config(BackupSettings):
    """Q-ensembles: SAC-N, EDAC and lower confidence bounds."""

    hidden: tuple[int, ...] = static((256, 256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the critics."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy and of its entropy weight."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    critics: int = static(10, at_least=2)
    """Size of the ensemble. The authors use 10 on halfcheetah and up to 500 on hopper."""
    target: Literal["min", "mean", "independent", "pair"] = static("min")
    """What each critic backs up: the ensemble's minimum, its mean, its own value, or the lower of a random two."""
    objective: Literal["min", "std", "variance"] = static("min")
    """What the actor maximises: the minimum, or the mean minus a multiple of the standard deviation or variance."""
    uncertainty_weight: float = real(4.0, at_least=0)
    """The multiple of the standard deviation or variance in --objective."""
    edac: bool = static(False)
    """Add EDAC's loss, which turns the critics' action gradients away from each other."""
    edac_weight: float = real(1.0, at_least=0)
    """Weight of EDAC's loss."""


class State(NamedTuple):
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params
    log_alpha: nn.Learner


class DiscreteState(NamedTuple):
    critic: nn.Learner
    target_critic: nn.Params


def _safe_sqrt(x: Array) -> Array:
    """Takes a square root whose gradient at zero is zero, not infinite."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def deviation(q: Array) -> Array:
    """Returns the standard deviation over the leading axis, which is the ensemble's."""
    return _safe_sqrt(q.var(axis=0))


def gradient_similarity(gradients: Array) -> Array:
    """EDAC's loss (An et al. 2021): cosines summed over ordered pairs of critics, divided by N - 1."""
    chex.assert_rank(gradients, 3)  # critics, batch, action
    unit = gradients / (_safe_sqrt(jnp.sum(gradients**2, axis=-1, keepdims=True)) + 1e-10)
    # The square of the sum holds every pair once in each order, in O(N).
    pairs = jnp.sum(unit.sum(axis=0) ** 2, axis=-1) - jnp.sum(unit**2, axis=(0, -1))
    return pairs.mean() / (len(gradients) - 1)


def _backed_up(key: Array, config: Config, q: Array) -> Array:
    if config.target == "pair":
        # One draw of two numbers, since `choice` without replacement would sort all the critics at each step.
        first, gap = jax.random.randint(jax.random.fold_in(key, 2**32 - 1), (2,), 0, jnp.array([len(q), len(q) - 1]))
        return jnp.minimum(q[first], q[(first + 1 + gap) % len(q)])
    return {"min": q.min(axis=0), "mean": q.mean(axis=0), "independent": q}[config.target]


def _pessimistic(config: Config, q: Array) -> Array:
    if config.objective == "min":
        return q.min(axis=0)
    uncertainty = deviation(q) if config.objective == "std" else q.var(axis=0)
    return q.mean(axis=0) - config.uncertainty_weight * uncertainty


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    return (_discrete if spec.discrete else _continuous)(config, spec, Parts(config, spec, changes))


def _continuous(config: Config, spec: Spec, parts: Parts) -> Agent:
    actor = nn.tanh_gaussian_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = images.with_encoder(
        spec, nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), config.critics)
    )
    learners = parts.learners({"actor": actor, "critic": critics})

    def init(key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic_params = critics.init(critic_key)
        return State(
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
            log_alpha=nn.Learner.create(jnp.zeros((), jnp.float32)),
        )

    def action_gradients(params: nn.Params, batch: Batch) -> Array:
        def of_member(own: nn.Params) -> Array:
            alone = jax.tree.map(lambda x: x[None], own)
            return jax.grad(lambda action: critics(alone, batch.observation, action).sum())(batch.action)

        return jax.vmap(of_member)(images.without_encoder(params))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        next_key, actor_key, critic_dropout, actor_dropout = jax.random.split(key, 4)
        next_noise = nn.noise(jax.random.normal, next_key, (1, *batch.action.shape))
        noise = nn.noise(jax.random.normal, actor_key, (1, *batch.action.shape))

        # In EDAC's code the entropy weight steps first, then the actor and then the critics.
        def actor_loss(params: nn.Params) -> tuple[Array, tuple[Metrics, nn.Learner]]:
            [action], [log_prob] = actor(params, batch.observation, key=actor_dropout).from_noise(noise)
            entropy = jax.lax.stop_gradient(-log_prob.mean())
            log_alpha = losses.tune_temperature(state.log_alpha, entropy, -spec.action_size, config.actor_lr)
            q = critics(state.critic.params, batch.observation, action)
            loss, metrics = losses.soft_actor_loss(_pessimistic(config, q), log_prob, jnp.exp(log_alpha.params))
            return loss, (metrics, log_alpha)

        new_actor, (actor_metrics, log_alpha) = step.minimize("actor", actor_loss, config.actor_lr)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            [action], [log_prob] = actor(new_actor.params, batch.next_observation).from_noise(next_noise)
            next_q = critics(state.target_critic, batch.next_observation, action)
            next_value = _backed_up(key, config, next_q) - jnp.exp(log_alpha.params) * log_prob
            target = losses.bellman_target(batch.reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            loss, metrics = losses.critic_regression(q, target, batch.weight)
            if config.edac:
                metrics["critic/penalty"] = gradient_similarity(action_gradients(params, batch))
                loss += config.edac_weight * metrics["critic/penalty"]
            return loss, metrics | {"critic/std": deviation(q).mean()}

        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        target_critic = nn.polyak(state.target_critic, critic.params, config.target_rate)
        return State(new_actor, critic, target_critic, log_alpha), critic_metrics | actor_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        sampler=parts.sampler,
        policy_fields=("actor", "critic"),
    )


def _discrete(config: Config, spec: Spec, parts: Parts) -> Agent:
    if config.edac:
        raise InputError("--edac needs continuous actions: it compares the critics' gradients in the action")
    critics = images.with_encoder(
        spec,
        nn.critics(spec.observation_size, spec.action_size, parts.only_layers("critic"), config.critics, discrete=True),
    )
    learners = parts.learners({"critic": critics})

    def init(key: Array) -> DiscreteState:
        params = critics.init(key)
        return DiscreteState(learners.create("critic", params), params)

    def policy(state: DiscreteState, observation: Array) -> nn.Categorical:
        gain = _pessimistic(config, critics(state.critic.params, observation))
        return nn.Categorical.of(gain, nn.legal_actions(observation))

    def update(key: Array, state: DiscreteState, batch: Batch) -> tuple[DiscreteState, Metrics]:
        step = learners.at(key, state, batch)
        next_q = critics(state.target_critic, batch.next_observation, policy(state, batch.next_observation).mode())
        target = losses.bellman_target(batch.reward, batch.discount, _backed_up(key, config, next_q))

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            q = critics(params, batch.observation, batch.action, key=key)
            loss, metrics = losses.critic_regression(q, target, batch.weight)
            return loss, metrics | {"critic/std": deviation(q).mean()}

        critic, metrics = step.minimize("critic", critic_loss, config.critic_lr)
        return DiscreteState(critic, nn.polyak(state.target_critic, critic.params, config.target_rate)), metrics

    return Agent.from_policy(
        init,
        update,
        policy,
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        sampler=parts.sampler,
        policy_fields=("critic",),
    )
