"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine 2020).

This is CQL(H) as its authors coded it: three proposals, no half on the Bellman error, no entropy in the
backup. The defaults are their README's for the Gym tasks, with JaxCQL's two hidden layers and no warm-up.

With discrete actions there is no actor and nothing to sample: the log-sum-exp is exact, the backup is double
Q-learning's, and the policy is the softmax of Q. The settings of the actor and the proposals then have no effect.
With --quantiles it is built on QR-DQN (Dabney et al. 2018), as the paper's results on Atari are.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Unpack

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts, transitions
from jaxrl_offline.data import samplers
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.critic_gradients import critic_grad
from jaxrl_offline.nn.learner import follow
from jaxrl_offline.settings import real, static

__all__ = ["Config", "critic_loss", "logged_value", "make", "soft_maximum"]

_MAX_LOG_MULTIPLIER = math.log(1e6)  # the authors' cap on the Lagrange multiplier
_REWARDS_AHEAD = 1000


@struct.dataclass
class Config(BackupSettings):
    """Conservative Q-learning."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of the actor and the critics."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate of the policy and of its entropy weight."""
    critic_lr: float = real(3e-4, above=0)
    """Learning rate of the critics and of the Lagrange multiplier."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target critics."""
    cql_weight: float = real(5.0, at_least=0)
    """Weight of the conservative penalty."""
    penalty: Literal["c0", "c1"] = static("c1")
    """c0 minimises the log-sum-exp of Q; c1 also maximises Q at the logged action."""
    temperature: float = real(1.0, above=0)
    """Temperature of the log-sum-exp."""
    action_samples: int = static(10, at_least=1)
    """Actions from each proposal: uniform, the policy at s, and the policy at s'."""
    importance_sampling: bool = static(True)
    """Correct for the proposals' densities. Without it, the logged action joins the log-sum-exp."""
    lagrange: bool = static(False)
    """Multiply the penalty by a weight that holds cql_weight * penalty at the threshold."""
    lagrange_threshold: float = real(5.0)
    """Threshold for --lagrange, on the scale of the authors' code. Divide it by cql_weight to get d3rlpy's."""
    max_backup: bool = static(False)
    """Back up the best of action_samples next actions, not a single one."""
    warmup_steps: int = static(0, at_least=0)
    """First steps in which the actor clones the data. The authors use 40,000; CORL uses none."""
    gradient_samples: int = static(0, at_least=0)
    """Faster and unbiased: take the log-sum-exp's gradient through this many of its actions, such as 2. 0 is exact."""
    penalty_floor: float | None = real(None)
    """Lower bound on each state's penalty. AntMaze uses -200."""
    max_of_min: bool = static(False)
    """With --max-backup, take the lower critic for each action and then the best action, not the reverse."""
    scale_rewards: bool = static(False)
    """Scale rewards inside so that the best and worst logged returns are 1,000 apart. For continuous actions."""
    log_std_floor: float = static(-5.0, below=2)
    """Lower bound on the log standard deviation of the policy."""
    log_std_offset: float | None = static(None)
    """Learn a slope and an offset on the policy's log standard deviation, starting from 1 and this."""
    calibrate: bool = static(False)
    """Cal-QL: never push the policy's values below the return that followed in the log. For fine-tuning."""
    mean_backup: bool = static(False)
    """Back up the policy's mean action, as d3rlpy does, and not a sample."""
    quantiles: int | None = static(None, at_least=1, at_most=1000)
    """For discrete actions, learn this many quantiles of the return. With --cql-weight 0 that is QR-DQN."""
    target_every: int | None = static(None, at_least=1)
    """For discrete actions, copy the critics to their targets after this many steps, in place of --target-rate."""
    adam_eps: float = static(1e-8, above=0)
    """The constant that Adam adds to its divisor."""


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params
    log_alpha: nn.Learner
    log_multiplier: nn.Learner


class DiscreteState(NamedTuple):
    critic: nn.Learner
    target_critic: nn.Params
    log_multiplier: nn.Learner
    step: Array | None = None
    """Counted only for --target-every."""


class Constants(NamedTuple):
    """What the critics' loss holds constant, so that it cannot train the actor. Each field has the batch first."""

    target: Array
    weight: Array
    log_density: Array
    """The log density of each proposal."""
    floor: Array | None
    """With Cal-QL, the lower bound on each proposal's Q."""


def critic_loss(
    config: Config, multiplier: Array, q_logged: Array, q_proposed: Array, constants: Constants
) -> tuple[Array, Metrics]:
    """CQL(H), equation 4 of Kumar et al. 2020, summed over the critics:

        (Q(s, a) - target)^2  +  multiplier * cql_weight * (log sum_b exp Q(s, b) - Q(s, a))

    `q_logged` is Q(s, a), of shape (critics, batch), and `q_proposed` is Q(s, b), with the proposals last.
    """
    bellman_error, metrics = losses.critic_regression(q_logged, constants.target, constants.weight)
    penalty = _penalty(config, q_logged, q_proposed, constants)
    loss = bellman_error + multiplier * config.cql_weight * penalty.sum()
    return loss, metrics | {"critic/penalty": penalty.mean()}


def quantile_critic_loss(
    config: Config, multiplier: Array, quantiles: Array, action: Array, constants: Constants
) -> tuple[Array, Metrics]:
    """The same with QR-DQN's loss, for quantiles of shape (batch, actions, count). Q is their mean."""
    logged = jnp.take_along_axis(quantiles, action[:, None, None], axis=1)[:, 0]
    bellman_error = losses.quantile_huber_loss(logged, constants.target, constants.weight)
    q_logged = logged.mean(axis=-1)[None]
    [penalty] = _penalty(config, q_logged, quantiles.mean(axis=-1)[None], constants)
    _, metrics = losses.critic_regression(q_logged, constants.target.mean(axis=-1), constants.weight)
    return bellman_error + multiplier * config.cql_weight * penalty, metrics | {"critic/penalty": penalty}


def _penalty(config: Config, q_logged: Array, q_proposed: Array, constants: Constants) -> Array:
    if constants.floor is not None:
        q_proposed = jnp.maximum(q_proposed, constants.floor)
    log_sum_exp = soft_maximum(q_proposed, constants.log_density, config.temperature)
    gap = log_sum_exp - q_logged if config.penalty == "c1" else log_sum_exp
    return jnp.clip(gap, min=config.penalty_floor).mean(axis=-1)


def soft_maximum(q: Array, log_density: Array, temperature: ArrayLike) -> Array:
    """Returns T log sum exp((Q - log density) / T), the importance-sampled log-sum-exp (Kumar et al. 2020, app. F).

    As in the authors' code the sum is not divided by the number of samples, which only shifts the value.
    """
    chex.assert_equal_shape_suffix([q, log_density], 2)
    corrected = q - jax.lax.stop_gradient(log_density)
    return jax.nn.logsumexp(corrected / temperature, axis=-1) * temperature


def propose(key: Array, policy: nn.TanhNormal, next_policy: nn.TanhNormal, count: int) -> tuple[Array, Array, Array]:
    """Draws `count` actions from each of three proposals: uniform, the policy at s, and the policy at s'.

    Returns them and their log densities, with the batch first, and then `count` actions to back up at s', with the
    draw first. A single backup action is independent of the proposals.
    """
    uniform_key, policy_key, next_key = jax.random.split(key, 3)
    here = policy.draw(policy_key, count)
    following = next_policy.draw(next_key, count + 1)
    uniform = 2 * nn.noise(jax.random.uniform, uniform_key, here.action.shape) - 1
    uniform_log_density = jnp.full_like(here.log_prob, -uniform.shape[-1] * math.log(2))

    actions = jnp.concatenate([uniform, here.action, following.action[1:]])
    log_density = jnp.concatenate([uniform_log_density, here.log_prob, following.log_prob[1:]])
    return actions.swapaxes(0, 1), log_density.T, following.action[:count]


def logged_value(replay: Replay, row: Array, discount: ArrayLike, longest_episode: int) -> Array:
    """Returns the discounted return that followed each row, which is Cal-QL's floor (Nakamoto et al. 2023).

    An episode that was cut off is assumed to continue at its mean reward, as the authors assume for a failed episode
    with sparse rewards.
    """
    ahead = samplers.n_step_at(replay, row, min(longest_episode, _REWARDS_AHEAD), discount)
    return ahead.reward + ahead.discount * replay.mean_reward(row) / (1 - discount)


def _sampler(config: Config, spec: Spec) -> Callable[[Array, Replay], Any]:
    def with_floors(key: Array, replay: Replay) -> tuple[Batch, Array]:
        batch = transitions(config, key, replay)
        return batch, logged_value(replay, batch.row, config.discount, spec.longest_episode)

    return with_floors if config.calibrate else functools.partial(transitions, config)


def _ascend_multiplier(config: Config, log_multiplier: nn.Learner, metrics: Metrics) -> tuple[nn.Learner, Metrics]:
    if not config.lagrange:
        return log_multiplier, metrics
    multiplier = jnp.exp(log_multiplier.params)
    excess = config.cql_weight * metrics["critic/penalty"] - config.lagrange_threshold
    raised = log_multiplier.descend(-multiplier * excess, config.critic_lr).clip(high=_MAX_LOG_MULTIPLIER)
    return raised, metrics | {"critic/multiplier": multiplier}


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    return (_discrete if spec.discrete else _continuous)(config, spec, Parts(config, spec, changes))


def _continuous(config: Config, spec: Spec, parts: Parts) -> Agent:
    if config.mean_backup and config.max_backup:
        raise InputError("--mean-backup and --max-backup each choose the action to back up. Use one")
    if config.quantiles or config.target_every:
        raise InputError("--quantiles and --target-every need discrete actions")
    sizes = spec.observation_size, spec.action_size
    actor = nn.tanh_gaussian_actor(
        *sizes, parts.actor_layers(), log_std_floor=config.log_std_floor, log_std_offset=config.log_std_offset
    )
    critics = images.with_encoder(spec, nn.critics(*sizes, parts.critic_layers(), count=2))
    scale = losses.reward_scale(spec.return_range) if config.scale_rewards else 1.0
    learners = parts.learners({"actor": actor, "critic": critics}, optax.scale_by_adam(eps=config.adam_eps))

    def init(key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic_params = critics.init(critic_key)
        return State(
            step=jnp.zeros((), jnp.int32),
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
            log_alpha=nn.Learner.create(jnp.zeros((), jnp.float32)),
            log_multiplier=nn.Learner.create(jnp.zeros((), jnp.float32)),
        )

    def backup(state: State, batch: Batch, next_actions: Array) -> Array:
        """Returns the Bellman target. As in the authors' code, it has no entropy term."""
        next_q = critics(state.target_critic, batch.next_observation, next_actions)
        next_value = next_q.min(axis=0).max(axis=0) if config.max_of_min else next_q.max(axis=1).min(axis=0)
        return losses.bellman_target(scale * batch.reward, batch.discount, next_value)

    def critic_inputs(key: Array, state: State, batch: Batch, floor: Array | None) -> tuple[Array, Constants]:
        count = config.action_samples
        policy = actor(state.actor.params, batch.observation)
        next_policy = actor(state.actor.params, batch.next_observation)
        proposals, log_density, next_actions = propose(key, policy, next_policy, count)
        if config.mean_backup:
            next_actions = next_policy.mode()[None]
        elif not config.max_backup:
            next_actions = next_actions[:1]

        if not config.importance_sampling:
            proposals = jnp.hstack([batch.action[:, None], proposals])
            log_density = jnp.zeros(proposals.shape[:2])
        if floor is not None:
            is_from_policy = jnp.arange(proposals.shape[1]) >= proposals.shape[1] - 2 * count
            floor = jnp.where(is_from_policy, scale * floor[:, None], -jnp.inf)
        return proposals, Constants(backup(state, batch, next_actions), batch.weight, log_density, floor)

    def update(key: Array, state: State, drawn: Any) -> tuple[State, Metrics]:
        batch, floor = drawn if config.calibrate else (drawn, None)
        step = learners.at(key, state, batch)
        critic_key, actor_key, gradient_key, actor_dropout = jax.random.split(key, 4)
        alpha = jnp.exp(state.log_alpha.params)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            policy = actor(params, batch.observation, key=actor_dropout)
            action, log_prob = policy.draw(actor_key, 1)
            gain = critics(state.critic.params, batch.observation, action[0]).min(axis=0)
            if config.warmup_steps:
                gain = jnp.where(state.step < config.warmup_steps, policy.log_prob(batch.action), gain)
            return losses.soft_actor_loss(gain, log_prob[0], alpha)

        proposals, constants = critic_inputs(critic_key, state, batch, floor)
        grads, metrics = critic_grad(
            gradient_key,
            functools.partial(critic_loss, config, jnp.exp(state.log_multiplier.params)),
            critics,
            state.critic.params,
            batch.observation,
            batch.action,
            proposals,
            constants,
            config.gradient_samples,
        )
        critic, metrics = step.descend("critic", grads, metrics, config.critic_lr)
        new_actor, actor_metrics = step.minimize("actor", actor_loss, config.actor_lr)
        entropy = actor_metrics["actor/entropy"]
        log_multiplier, metrics = _ascend_multiplier(config, state.log_multiplier, metrics)
        new_state = State(
            step=state.step + 1,
            actor=new_actor,
            critic=critic,
            target_critic=nn.polyak(state.target_critic, critic.params, config.target_rate),
            log_alpha=losses.tune_temperature(state.log_alpha, entropy, -spec.action_size, config.actor_lr),
            log_multiplier=log_multiplier,
        )
        unscaled = {"critic/q": metrics["critic/q"] / scale, "critic/td_error": metrics["critic/td_error"] / scale**2}
        return new_state, metrics | unscaled | actor_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action) / scale,
        sampler=_sampler(config, spec),
        policy_fields=("actor", "critic"),
    )


def _discrete(config: Config, spec: Spec, parts: Parts) -> Agent:
    if config.scale_rewards:
        raise InputError("--scale-rewards needs continuous actions. Use --reward-scale")
    layers = parts.only_layers("critic")
    if config.quantiles:
        network = nn.quantile_critic(spec.observation_size, spec.action_size, layers, config.quantiles)
    else:
        network = nn.critics(spec.observation_size, spec.action_size, layers, count=2, discrete=True)
    critics = images.with_encoder(spec, network)
    learners = parts.learners({"critic": critics}, optax.scale_by_adam(eps=config.adam_eps))

    def init(key: Array) -> DiscreteState:
        params = critics.init(key)
        log_multiplier = nn.Learner.create(jnp.zeros((), jnp.float32))
        step = jnp.zeros((), jnp.int32) if config.target_every else None
        return DiscreteState(learners.create("critic", params), params, log_multiplier, step)

    def q_values(params: nn.Params, observation: Array) -> Array:
        """Returns the value of every action, with the critic first."""
        output = critics(params, observation)
        return output.mean(axis=-1)[None] if config.quantiles else output

    def softmax_policy(params: nn.Params, observation: Array) -> nn.Categorical:
        q = q_values(params, observation).min(axis=0)
        return nn.Categorical.of(q / config.temperature, nn.legal_actions(observation))

    def backup(state: DiscreteState, batch: Batch) -> Array:
        """Returns the Bellman target. With quantiles, the target network also chooses the action, as in QR-DQN."""
        chooser = state.target_critic if config.quantiles else state.critic.params
        next_action = softmax_policy(chooser, batch.next_observation).mode()
        following = critics(state.target_critic, batch.next_observation)
        if not config.quantiles:
            return losses.bellman_target(batch.reward, batch.discount, nn.pick(following, next_action).min(axis=0))
        return losses.bellman_target(
            batch.reward, batch.discount, nn.pick(jnp.moveaxis(following, -1, 0), next_action)
        ).T

    def update(key: Array, state: DiscreteState, drawn: Any) -> tuple[DiscreteState, Metrics]:
        batch, floor = drawn if config.calibrate else (drawn, None)
        step = learners.at(key, state, batch)
        multiplier = jnp.exp(state.log_multiplier.params)

        # Every action is a proposal. An infinite density leaves an illegal one out of the sum.
        legal = jnp.broadcast_to(nn.legal_actions(batch.observation), (len(batch.action), spec.action_size))
        floor = None if floor is None else floor[:, None]
        constants = Constants(backup(state, batch), batch.weight, jnp.where(legal, 0, jnp.inf), floor)

        def loss(params: nn.Params) -> tuple[Array, Metrics]:
            output = critics(params, batch.observation, key=key)
            if config.quantiles:
                return quantile_critic_loss(config, multiplier, output, batch.action, constants)
            return critic_loss(config, multiplier, nn.pick(output, batch.action), output, constants)

        critic, metrics = step.minimize("critic", loss, config.critic_lr)
        log_multiplier, metrics = _ascend_multiplier(config, state.log_multiplier, metrics)
        count = None if state.step is None else state.step + 1
        target_critic = follow(state.target_critic, critic.params, config.target_rate, count, config.target_every)
        return DiscreteState(critic, target_critic, log_multiplier, count), metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: softmax_policy(state.critic.params, observation),
        spec,
        q_values=lambda state, observation, action: nn.pick(q_values(state.critic.params, observation), action),
        sampler=_sampler(config, spec),
        policy_fields=("critic",),
    )
