"""Model-based offline policy optimisation (Yu et al. 2020), with OfflineRL-Kit's settings.

Soft actor-critic learns from short rollouts in a model, whose rewards are lowered by the model's uncertainty.

The paper's uncertainty is the noise that a member predicts, which need not rise out of distribution. The default here
is the members' disagreement, divided by its usual size on held-out episodes and multiplied by the rewards' standard
deviation, so that one weight suits any units.
"""

from typing import Literal, Unpack

import jax
from flax import struct
from jax import Array

from jaxrl_offline import dynamics, nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import model_based
from jaxrl_offline.agents.shared.model_based import State
from jaxrl_offline.agents.shared.parts import Changes, Parts
from jaxrl_offline.errors import InputError
from jaxrl_offline.settings import real, resolve, static

__all__ = ["Config", "make"]


@struct.dataclass
class Config(model_based.Settings):
    """MOPO: rollouts in a model, with rewards lowered by its uncertainty."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the critics."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate of the policy and of its entropy weight."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    real_share: float = real(0.05, at_least=0, at_most=1)
    """Share of each batch that comes from the log."""
    penalty: float = real(0.5, at_least=0)
    """Weight of the uncertainty. Published values, which are for --uncertainty deviation, run from 0.5 to 5."""
    uncertainty: Literal["disagreement", "deviation"] = static("disagreement")
    """How far the members' means differ, or (as in the paper) the largest standard deviation that one predicts."""


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("mopo")
    if config.model == "mbpo" and config.uncertainty == "disagreement":
        raise InputError("--model mbpo needs --uncertainty deviation, as in the paper")
    config = resolve(config, spec.steps)
    parts = Parts(config, spec, changes)
    actor = nn.tanh_gaussian_actor(spec.observation_size, spec.action_size, parts.actor_layers())
    critics = nn.critics(spec.observation_size, spec.action_size, parts.critic_layers(), count=2)
    learners = parts.learners({"actor": actor, "critic": critics})

    def uncertainty(model: dynamics.Ensemble, predictions: dynamics.Prediction) -> Array:
        if config.uncertainty == "disagreement":
            return spec.reward_deviation * model.spread(predictions)
        return model.deviation(predictions).max(axis=0)

    def update(key: Array, state: State, logged: Batch) -> tuple[State, Metrics]:
        mix_key, next_key, actor_key, critic_dropout = jax.random.split(key, 4)
        batch, _, row_uncertainty = model_based.mixed(
            mix_key, logged, state.rollouts, config.real_share, config.discount
        )

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            [action], [log_prob] = actor(state.actor.params, batch.next_observation).draw(next_key, 1)
            next_value = critics(state.target_critic, batch.next_observation, action).min(axis=0)
            next_value -= state.capped_alpha * log_prob
            reward = batch.reward - config.penalty * row_uncertainty
            target = losses.bellman_target(reward, batch.discount, next_value)
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, target, batch.weight)

        critic, metrics = learners.at(key, state, batch).minimize("critic", critic_loss, config.critic_lr)
        state = model_based.with_critic(state, critic, config.target_rate)
        new_state, actor_metrics = model_based.improve(actor_key, learners, state, batch, state.capped_alpha)
        return new_state, metrics | actor_metrics | {"model/uncertainty": row_uncertainty.mean()}

    return model_based.agent(config, spec, actor, critics, learners, update, uncertainty)
