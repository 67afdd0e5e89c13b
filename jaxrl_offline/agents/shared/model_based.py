"""What the model-based agents share: the fit of the dynamics, short rollouts in it, mixed batches and the actor's step.

This is MBPO's scheme (Janner, Fu, Zhang and Levine 2019), by default with endings that are learned.
The model is fitted in standard units, so to an agent its "user's units" are the ones that its networks see.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import dynamics, nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Replay, Spec, Stage
from jaxrl_offline.agents.shared import parts
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.steps import Transitions
from jaxrl_offline.dynamics import mbpo, mbpo_fitting
from jaxrl_offline.errors import InputError
from jaxrl_offline.settings import share_of_run, static

_ROLLOUTS_AT_ONCE = 512
_LEAST_MODEL_STEPS = 25
_WIDEST_BY_DEFAULT = 200

Model = dynamics.Ensemble | mbpo.Model


@struct.dataclass(kw_only=True)
class Settings(parts.Settings):
    """A base for a `Config` with `hidden` and the settings of soft actor-critic."""

    model: Literal["default", "mbpo"] = static("default")
    """The dynamics model. default suits any data; mbpo is the one for which the published penalties were tuned."""
    termination: mbpo.Termination | None = static(None)
    """With --model mbpo, the task whose termination rule ends a rollout. Unset: rollouts never terminate."""
    model_members: int = static(7, at_least=3, at_most=100)
    """Networks in the ensemble of the dynamics."""
    model_hidden: tuple[int, ...] | None = static(None, at_least=1)
    """Hidden layer widths of each dynamics network. Unset: four layers, as wide as --hidden but at most 200."""
    model_steps: int | None = share_of_run(0.5, at_most=100_000)
    """Most gradient steps for each dynamics network. Unset: half as many as the run's, up to 100,000."""
    model_seed: int = static(0, at_least=0)
    """Seed of the dynamics model. It is separate from the run's seed, so that all seeds share one model."""
    rollout_length: int = static(5, at_least=1)
    """Steps in the model from a logged state."""
    rollouts: int | None = share_of_run(0.5, at_most=50_000)
    """Rollouts in each round. Unset: half as many as the run has steps, up to 50,000."""
    rollout_every: int = static(1000, at_least=1)
    """Gradient steps between rounds of model rollouts."""
    rounds_kept: int = static(5, at_least=1)
    """Batches are drawn from this many of the latest rounds."""
    decay_steps: int | None = share_of_run(1.0)
    """Steps over which the actor's learning rate falls along a cosine to zero; 0 keeps it. Unset: the whole run."""


class Rollouts(NamedTuple):
    steps: Transitions
    """The model rollouts, with the axes (round, row) first. `terminal` is the probability of termination."""
    uncertainty: Array
    rounds: Array
    """The number of rounds made so far."""
    key: Array


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params
    log_alpha: nn.Learner
    model: Model
    rollouts: Rollouts

    @property
    def alpha(self) -> Array:
        return jnp.exp(self.log_alpha.params)

    @property
    def capped_alpha(self) -> Array:
        """Returns the capped entropy weight. OfflineRL-Kit's MOPO and MOBILE cap the weight, not its parameter."""
        return jnp.minimum(self.alpha, 1.0)


class Mixed(NamedTuple):
    batch: Batch
    is_real: Array
    uncertainty: Array
    """The model's uncertainty about each row, which is 0 on logged rows."""


Uncertainty = Callable[[Any, dynamics.Prediction], Array]
"""(the model, every member's prediction) -> a number for each row"""


def mixed(key: Array, logged: Batch, rollouts: Rollouts, real_share: Any, discount: Any) -> Mixed:
    """Replaces all but the first rows of a logged batch with uniform draws from the model rollouts so far."""
    count = len(logged.reward)
    kept, rows = rollouts.uncertainty.shape
    place = jnp.divmod(jax.random.randint(key, (count,), 0, jnp.minimum(rollouts.rounds, kept) * rows), rows)
    is_real = jnp.arange(count) + 0.5 < count * real_share

    def mix(real: Array, modelled: Array) -> Array:
        return jax.vmap(jnp.where)(is_real, real, modelled[place])

    batch = Batch(*jax.tree.map(mix, Transitions(*logged[:5]), rollouts.steps))
    batch = batch._replace(
        discount=jnp.where(is_real, logged.discount, discount * (1 - batch.terminal)),
        weight=jnp.where(is_real, logged.weight, 1),
    )
    return Mixed(batch, is_real, mix(jnp.zeros(count), rollouts.uncertainty))


def roll_out(
    key: Array, model: Model, policy: Callable, starts: Array, uncertainty: Uncertainty | None
) -> tuple[Transitions, Array]:
    """Rolls out a random elite for each step. Returns the steps and their uncertainty, shaped (length, rollouts).

    A rollout begins at the first of its `starts`. If it ends, it begins again at the next, so no row is past an end.
    """

    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[Any, tuple[Transitions, Array]]:
        (observation, has_ended), (key, start) = carry, inputs
        action_key, member_key, noise_key, ending_key = jax.random.split(key, 4)
        observation = jnp.where(has_ended[:, None], start, observation)
        action = policy(observation).sample(action_key)
        predictions = model.predict_all(observation, action)
        member = jax.random.randint(member_key, has_ended.shape, 0, model.elites)
        chosen = jax.tree.map(lambda x: x[member, jnp.arange(len(member))], predictions)
        following, reward, ending = model.outcome(noise_key, observation, chosen)
        transition = Transitions(observation, action, reward, following, ending)
        row_uncertainty = uncertainty(model, predictions) if uncertainty else jnp.zeros(len(member))
        return (following, jax.random.bernoulli(ending_key, ending)), (transition, row_uncertainty)

    before = starts[0], jnp.ones(starts.shape[1], bool)
    return jax.lax.scan(step, before, (jax.random.split(key, len(starts)), starts))[1]


def with_critic(state: State, critic: nn.Learner, target_rate: Any) -> State:
    """Returns the state after the critics' step, with their targets updated."""
    return state._replace(critic=critic, target_critic=nn.polyak(state.target_critic, critic.params, target_rate))


def improve(key: Array, learners: parts.Learners, state: State, batch: Batch, alpha: Array) -> tuple[State, Metrics]:
    """Takes the steps of the actor and of its entropy weight in soft actor-critic (Haarnoja et al. 2018)."""
    config = learners.config
    actor, critics = learners.networks["actor"], learners.networks["critic"]
    draw_key, dropout_key = jax.random.split(key)

    def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
        [action], [log_prob] = actor(params, batch.observation, key=dropout_key).draw(draw_key, 1)
        q = critics(state.critic.params, batch.observation, action).min(axis=0)
        return losses.soft_actor_loss(q, log_prob, alpha)

    lr = config.actor_lr * losses.cosine_decay(state.step, 0 if config.lr_schedule else config.decay_steps)
    new_actor, metrics = learners.at(key, state, batch).minimize("actor", actor_loss, lr)
    target_entropy = -batch.action.shape[-1]
    log_alpha = losses.tune_temperature(state.log_alpha, metrics["actor/entropy"], target_entropy, config.actor_lr)
    new_state = state._replace(step=state.step + 1, actor=new_actor, log_alpha=log_alpha)
    return new_state, metrics | {"model/reward": batch.reward.mean()}


def _model_stage(config: Any, spec: Spec) -> tuple[Callable[[], Model], Stage]:
    """Returns a function that makes a model of the right shapes, and the stage that fits the real one."""
    sizes = spec.observation_size, spec.action_size
    fit = dynamics.Config(
        members=config.model_members,
        hidden=config.model_hidden or (min(max(config.hidden), _WIDEST_BY_DEFAULT),) * 4,
        steps=(steps := max(config.model_steps, _LEAST_MODEL_STEPS)),
        batch_size=256,
    )
    settings = dataclasses.asdict(fit) | {"seed": config.model_seed}

    def untrained() -> Model:
        if config.model == "default":
            return dynamics.Ensemble.blank(*sizes, fit.hidden, fit.members)
        key = jax.random.key(config.model_seed)
        return mbpo.Model.untrained(key, *sizes, fit.hidden, fit.members, config.termination)

    def fit_mbpo(path: Path, data: Dataset, progress: bool) -> Model:
        return mbpo_fitting.load_or_fit(path, data, cast(mbpo.Model, untrained()), steps, config.model_seed, progress)

    def fit_default(path: Path, data: Dataset, progress: bool) -> Model:
        unfinished = path.with_suffix(".unfinished.npz")
        model = dynamics.load_or_fit(path, data, fit, config.model_seed, progress=progress, checkpoint=unfinished)
        unfinished.unlink(missing_ok=True)
        if (members := model.ensemble.members) < fit.members:
            raise InputError(
                f"{data.source}: each member of the model holds out episodes of its own, and there are only "
                f"{members} independent ones. Use --model-members {members}"
            )
        return model.ensemble

    if config.termination and spec.frames > 1:
        raise InputError("--termination reads one observation, so it cannot follow a --frame-stack")
    if config.model == "mbpo":
        return untrained, Stage("model", settings | {"model": "mbpo"}, fit_mbpo)
    if config.termination:
        raise InputError("--termination is for --model mbpo. The default model learns where episodes end")
    return untrained, Stage("model", settings, fit_default)


def agent(
    config: Any,
    spec: Spec,
    actor: nn.Network,
    critics: nn.Network,
    learners: parts.Learners,
    update: Callable,
    uncertainty: Uncertainty | None = None,
) -> Agent:
    """Makes an agent from an `update`, adding the dynamics model and its rollouts. The config must be resolved."""
    untrained_model, stage = _model_stage(config, spec)
    blocks = max(1, -(-config.rollouts // _ROLLOUTS_AT_ONCE))
    width = max(1, config.rollouts // blocks)

    def init(key: Array) -> State:
        actor_key, critic_key, rollout_key = jax.random.split(key, 3)
        critic_params = critics.init(critic_key)
        rows = config.rounds_kept, blocks * width * config.rollout_length
        observation, number = jnp.zeros((*rows, spec.observation_size)), jnp.zeros(rows)
        empty = Transitions(observation, jnp.zeros((*rows, spec.action_size)), number, observation, number)
        return State(
            step=jnp.zeros((), jnp.int32),
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
            log_alpha=nn.Learner.create(jnp.zeros((), jnp.float32)),
            model=untrained_model(),
            rollouts=Rollouts(empty, number, jnp.zeros((), jnp.int32), jax.random.key_data(rollout_key)),
        )

    def refresh(state: State, replay: Replay) -> State:
        """Replaces the oldest round of model rollouts with a new one."""

        def block(key: Array) -> tuple[Transitions, Array]:
            start_key, rollout_key = jax.random.split(key)
            rows = jax.vmap(lambda key: replay.draw_rows(key, width))(
                jax.random.split(start_key, config.rollout_length)
            )
            starts = replay.take(rows).observation
            return roll_out(rollout_key, state.model, lambda x: actor(state.actor.params, x), starts, uncertainty)

        steps, uncertainties, rounds, key = state.rollouts
        round_key = jax.random.fold_in(jax.random.wrap_key_data(key), rounds)
        new = jax.lax.map(block, jax.random.split(round_key, blocks))
        oldest = rounds % config.rounds_kept
        steps, uncertainties = jax.tree.map(
            lambda x, y: x.at[oldest].set(jax.lax.collapse(y, 0, 3)), (steps, uncertainties), new
        )
        return state._replace(rollouts=Rollouts(steps, uncertainties, rounds + 1, key))

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        refresh=refresh,
        refresh_every=config.rollout_every,
        stage=stage,
        derived_fields=("model", "rollouts"),
        policy_fields=("actor", "critic"),
    )
