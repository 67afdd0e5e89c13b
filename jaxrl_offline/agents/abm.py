"""Advantage-weighted behaviour model (Siegel et al. 2020), with the gradient form of its policy step.

A prior clones only the actions whose logged multi-step return beat the current policy's value. The policy
maximises Q within a KL bound of that prior. The authors released no code, so the sizes and the bound are ours.
"""

from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.settings import real, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(BackupSettings):
    """ABM: improvement within a KL bound of an advantage-filtered prior."""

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
    epsilon: float = real(0.5, at_least=0)
    """Bound on the mean KL from the policy to the prior."""
    multiplier_lr: float = real(3e-3, at_least=0)
    """Learning rate of the log of the dual multiplier."""
    snippet_length: int = static(10, at_least=1)
    """Returns run to the end of a snippet of at most this many steps, and are bootstrapped there."""
    value_samples: int = static(20, at_least=1)
    """Policy actions in each estimate of a state's value."""
    advantage_filter: bool = static(True)
    """Fit the prior only to actions with an advantage. Otherwise it is the paper's plain behaviour model."""
    iteration_steps: int | None = static(None, at_least=1)
    """Steps between updates of the filter, which at first passes every row. Unset: 200, or one epoch if longer."""


class State(NamedTuple):
    actor: nn.Learner
    prior: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params
    log_multiplier: nn.Learner
    kept: Array  # 1 or 0 for each transition of the dataset
    filter_key: Array


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("abm")
    parts = Parts(config, spec, changes)
    actor = nn.tanh_gaussian_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), count=2)
    learners = parts.learners({"actor": actor, "prior": actor, "critic": critics})

    def init(key: Array) -> State:
        actor_key, critic_key, filter_key = jax.random.split(key, 3)
        actor_params = actor.init(actor_key)
        critic_params = critics.init(critic_key)
        return State(
            actor=learners.create("actor", actor_params),
            prior=learners.create("prior", actor_params),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
            log_multiplier=nn.Learner.create(jnp.zeros((), jnp.float32)),
            kept=jnp.ones(spec.transitions, jnp.float32),
            filter_key=jax.random.key_data(filter_key),
        )

    def value(key: Array, state: State, observation: Array) -> Array:
        def q(action: Array) -> Array:
            return critics(state.target_critic, observation, action).min(axis=0)

        return actor(state.actor.params, observation).expect(key, config.value_samples, q)

    def refresh(state: State, replay: Replay) -> State:
        here_key, later_key, next_key = jax.random.split(jax.random.wrap_key_data(state.filter_key), 3)

        # The replay comes in blocks, and each block's first row gives it noise of its own.
        def value_here(batch: Batch) -> Array:
            return value(jax.random.fold_in(here_key, batch.row[0]), state, batch.observation)

        def next_value(batch: Batch) -> Array:
            return value(jax.random.fold_in(next_key, batch.row[0]), state, batch.next_observation)

        here = replay.map(value_here)
        reward, terminal, last, row = replay.map(lambda batch: (batch.reward, batch.terminal, batch.last, batch.row))
        snippet_ends = jnp.maximum(last, (row + 1) % config.snippet_length == 0)
        following = replay.map_where(snippet_ends, next_value)
        returns = losses.lambda_returns(reward, terminal, snippet_ends, following, config.discount, td_lambda=1.0)
        return state._replace(kept=(returns >= here).astype(jnp.float32), filter_key=jax.random.key_data(later_key))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        next_key, actor_key, critic_dropout, prior_dropout, actor_dropout = jax.random.split(key, 5)
        multiplier = jnp.exp(state.log_multiplier.params)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            next_value = value(next_key, state, batch.next_observation)
            target = losses.bellman_target(batch.reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, target, batch.weight)

        def prior_loss(params: nn.Params) -> tuple[Array, Metrics]:
            kept = state.kept[batch.row]
            prior = actor(params, batch.observation, key=prior_dropout)
            loss, _ = losses.weighted_likelihood(prior.log_prob(batch.action), kept)
            return loss, {"prior/loss": loss, "prior/kept": kept.mean()}

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, key=actor_dropout)
            prior = actor(state.prior.params, batch.observation)
            kl = policy.kl(prior).mean()
            q = critics(state.critic.params, batch.observation, policy.sample(actor_key)).min(axis=0)
            loss = multiplier * (kl - config.epsilon) - q.mean()
            return loss, {"actor/loss": loss, "actor/kl": kl, "actor/multiplier": multiplier}

        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        prior, prior_metrics = step.minimize("prior", prior_loss, config.actor_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        room = config.epsilon - actor_metrics["actor/kl"]
        new_state = state._replace(
            actor=new_actor,
            prior=prior,
            critic=critic,
            target_critic=nn.polyak(state.target_critic, critic.params, config.target_rate),
            log_multiplier=state.log_multiplier.descend(room, config.multiplier_lr).clip(-10, 10),
        )
        return new_state, critic_metrics | prior_metrics | actor_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        refresh=refresh if config.advantage_filter else None,
        refresh_every=config.iteration_steps or max(200, spec.transitions // config.batch_size),
        refresh_at_start=False,  # untrained critics have no values to filter by
        sampler=parts.sampler,
        policy_fields=("actor", "critic"),
    )
