"""Behaviour-regularised actor-critic (Wu, Tucker and Nachum 2019).

A constraint is three choices: a distance D from the policy to the data, an estimate of it, and where it enters.
The default is BRAC-v with the sampled KL. The authors clone the behaviour policy beforehand; here it trains
alongside, and the actor ignores Q until the clone has had some steps.
"""

import functools
from typing import Any, Literal, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import divergences, nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Batch, Metrics, Spec
from jaxrl_offline.agents.shared import images
from jaxrl_offline.agents.shared.parts import BackupSettings, Changes, Parts
from jaxrl_offline.errors import InputError
from jaxrl_offline.settings import real, resolve, share_of_run, static

__all__ = ["Config", "make"]

Divergence = Literal[
    "kl",
    "reverse-kl",
    "chi2",
    "js",
    "tv",
    "mmd",
    "wasserstein",
    "relaxed-kl",
    "relaxed-js",
    "relaxed-wasserstein",
    "support",
]

# Chi-squared grows as the ratio itself, and one extreme sample would swamp the optimiser's moments.
_CHI2_MAX_LOG_RATIO = 10.0


@struct.dataclass
class Config(BackupSettings):
    """BRAC: any distance to the data, estimated any way, in the actor, the value or the reward."""

    hidden: tuple[int, ...] = static((256, 256), at_least=1)
    """Widths of the hidden layers of every network."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    actor_lr: float = real(3e-4, above=0)
    """Learning rate of the policy."""
    critic_lr: float = real(1e-3, above=0)
    """Learning rate of the critics."""
    discount: float = real(0.99, at_least=0, below=1)
    """Discount of future rewards."""
    target_rate: float = real(0.005, above=0, at_most=1)
    """Polyak rate of the target networks."""
    divergence: Divergence = static("kl")
    """The distance D. support needs discrete actions; mmd and the Wasserstein distances need continuous ones."""
    estimator: Literal["auto", "exact", "sampled", "dual"] = static("auto")
    """exact and sampled compare with a cloned policy; dual trains a witness. auto takes the first that applies."""
    placement: Literal["actor", "value", "reward"] = static("value")
    """Where the penalty alpha D applies: in the actor alone, or also in the backed-up value or in the reward."""
    alpha: float | None = real(None, at_least=0)
    """Weight of D, or its first value if adaptive. Unset: 1, or 30 for mmd, whose values are smaller."""
    adaptive: bool = static(False)
    """Adapt alpha by dual ascent to hold the mean D at epsilon."""
    epsilon: float = real(0.1, at_least=0)
    """Target for the mean D, with --adaptive."""
    model_lr: float = real(1e-3, above=0)
    """Learning rate of the clone or the witness, and of log alpha."""
    samples: int = static(4, at_least=1)
    """Continuous actions drawn from each distribution in a sampled estimate."""
    bandwidth: float = real(10.0, above=0)
    """The squared MMD's kernel is exp(-L1 distance / (2 bandwidth))."""
    slack: float = real(2.0, at_least=0)
    """A relaxed distance is zero while the policy is at most 1 + slack times as likely as the data."""
    support_threshold: float = real(0.05, at_least=0, below=1)
    """With --divergence support, actions are penalised if their cloned probability is at most this."""
    witness_steps: int = static(3, at_least=1)
    """Steps of the witness for each step of the policy."""
    gradient_penalty: float = real(5.0, at_least=0)
    """Weight of the penalty on a witness's slopes above 1."""
    warmup_steps: int | None = share_of_run(0.1, at_most=20_000)
    """First steps of only minimising D, or for support of cloning. Unset: a tenth of the run, up to 20,000."""


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    critic: nn.Learner
    target_critic: nn.Params
    model: nn.Learner  # the clone or the witness
    log_multiplier: nn.Learner


def _estimator(config: Config, spec: Spec) -> str:
    """Returns the estimator to use, or raises an error that says why the combination has no meaning."""
    name = config.divergence
    geometric = config.divergence == "mmd" or "wasserstein" in config.divergence
    if spec.discrete and geometric:
        raise InputError(
            f"--divergence {name} measures how far apart actions are, and discrete actions have no distance"
        )
    if name == "support" and not spec.discrete:
        raise InputError("--divergence support thresholds probabilities, so it needs discrete actions. Try mmd")
    # Inside the loop alpha is traced. It has been checked here by then, as a plain number.
    if config.adaptive and isinstance(config.alpha, int | float) and config.alpha == 0:
        raise InputError("--adaptive multiplies alpha, so --alpha must be above 0")
    if "wasserstein" in name:
        allowed = ["dual"]
        reason = "it is defined by a witness, not by densities"
    elif name == "mmd":
        allowed = ["sampled"]
        reason = "it is a closed form in samples, and needs no densities or witness"
    elif name == "support":
        allowed = ["exact"]
        reason = "it is a sum over the actions"
    elif spec.discrete:
        allowed = ["exact", "dual"]
        reason = "a sampled discrete action carries no gradient"
    else:
        allowed = ["sampled", "dual"]
        reason = "continuous actions cannot be summed over"
    if config.estimator not in ("auto", *allowed):
        raise InputError(
            f"--divergence {name} has no {config.estimator} estimate: {reason}. Use {' or '.join(allowed)}"
        )
    return allowed[0] if config.estimator == "auto" else config.estimator


def _distance(config: Config) -> divergences.Distance:
    return {
        "kl": divergences.kl,
        "reverse-kl": divergences.reverse_kl,
        "chi2": divergences.chi_squared,
        "js": divergences.jensen_shannon,
        "tv": divergences.total_variation,
        "wasserstein": divergences.wasserstein,
        "relaxed-kl": divergences.relaxed_kl(config.slack),
        "relaxed-js": divergences.relaxed_jensen_shannon(config.slack),
        "relaxed-wasserstein": divergences.relaxed_wasserstein(config.slack),
    }[config.divergence]


def _distance_to_clone(config: Config, key: Array, policy: Any, clone: Any) -> Array:
    max_log_ratio = _CHI2_MAX_LOG_RATIO if config.divergence == "chi2" else jnp.inf
    if config.divergence == "support":
        return divergences.support_penalty(policy.probs, clone.probs, config.support_threshold)
    if isinstance(policy, nn.Categorical):
        log_clone = jnp.maximum(clone.log_probs, policy.log_probs - max_log_ratio)
        return divergences.exact(_distance(config), policy.log_probs, log_clone)

    own_key, clone_key = jax.random.split(key)
    own = policy.unsquashed.draw(own_key, config.samples).action
    cloned = clone.unsquashed.draw(clone_key, config.samples).action
    if config.divergence == "mmd":
        return divergences.mmd_squared(jnp.tanh(own), jnp.tanh(cloned), divergences.laplacian_kernel, config.bandwidth)

    def log_ratio(raw: Array) -> Array:
        # The tanh cancels in a ratio of densities, and leaving it out keeps the precision at the bounds.
        return jnp.minimum(policy.unsquashed.log_prob(raw) - clone.unsquashed.log_prob(raw), max_log_ratio)

    return divergences.sampled(
        _distance(config), log_ratio(own), None if config.divergence == "kl" else log_ratio(cloned)
    )


@images.encoded_by("critic")
def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    parts = Parts(config, spec, changes)
    by_witness = _estimator(config, spec) == "dual"
    warmup_steps = resolve(config, spec.steps).warmup_steps or 0
    first_alpha = (30.0 if config.divergence == "mmd" else 1.0) if config.alpha is None else config.alpha
    sizes = spec.observation_size, spec.action_size
    make_actor = nn.categorical_actor if spec.discrete else nn.tanh_gaussian_actor
    actor = make_actor(*sizes, parts.actor_layers())
    critics = images.with_encoder(spec, nn.critics(*sizes, parts.critic_layers(), count=2, discrete=spec.discrete))
    model = nn.critics(*sizes, parts.critic_layers("model"), count=1, discrete=spec.discrete) if by_witness else actor
    paces = {"model": config.witness_steps if by_witness else 1}
    learners = parts.learners({"actor": actor, "critic": critics, "model": model}, paces=paces)

    def init(key: Array) -> State:
        actor_key, critic_key, model_key = jax.random.split(key, 3)
        critic_params = critics.init(critic_key)
        return State(
            step=jnp.zeros((), jnp.int32),
            actor=learners.create("actor", actor.init(actor_key)),
            critic=learners.create("critic", critic_params),
            target_critic=critic_params,
            model=learners.create("model", model.init(model_key)),
            log_multiplier=nn.Learner.create(jnp.zeros((), jnp.float32)),
        )

    def distance(key: Array, params: nn.Params, policy: Any, observation: Array, logged_action: Array) -> Array:
        if not by_witness:
            return _distance_to_clone(config, key, policy, model(params, observation))
        _, gain, cost = _distance(config)
        own = policy.expect(key, 1, lambda action: gain(model(params, observation, action)[0]))
        return own - cost(model(params, observation, logged_action)[0])

    def fit_model(key: Array, state: State, policy: Any, batch: Batch) -> tuple[nn.Learner, Metrics]:
        def clone_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = -model(params, batch.observation, key=key).log_prob(batch.action).mean()
            return loss, {"model/loss": loss}

        def witness_step(learner: nn.Learner, key: Array) -> tuple[nn.Learner, Metrics]:
            def witness_loss(params: nn.Params) -> tuple[Array, Metrics]:
                draw_key, mix_key = jax.random.split(key)
                if spec.discrete:
                    loss = -distance(draw_key, params, policy, batch.observation, batch.action).mean()
                    return loss, {"model/loss": loss}
                _, gain, cost = _distance(config)
                witness = functools.partial(model.apply, params, batch.observation)
                own = policy.sample(draw_key)
                loss = jnp.mean(cost(witness(batch.action)) - gain(witness(own)))
                loss += config.gradient_penalty * divergences.gradient_penalty(mix_key, witness, own, batch.action)
                return loss, {"model/loss": loss}

            step = learners.at(key, state._replace(model=learner), batch)
            return step.minimize("model", witness_loss, config.model_lr)

        if not by_witness:
            return learners.at(key, state, batch).minimize("model", clone_loss, config.model_lr)
        learner, history = jax.lax.scan(witness_step, state.model, jax.random.split(key, config.witness_steps))
        return learner, {name: values[0] for name, values in history.items()}

    def value(key: Array, params: nn.Params, policy: Any, observation: Array) -> Array:
        return policy.expect(key, 1, lambda action: critics(params, observation, action).min(axis=0))

    def update(key: Array, state: State, batch: Batch) -> tuple[State, Metrics]:
        step = learners.at(key, state, batch)
        here_key, gain_key, next_key, backup_key, model_key, actor_dropout, critic_dropout = jax.random.split(key, 7)
        alpha = first_alpha * jnp.exp(state.log_multiplier.params)

        def actor_loss(params: nn.Params) -> tuple[Array, tuple[Metrics, Array, Any]]:
            policy = actor(params, batch.observation, key=actor_dropout)
            here = distance(here_key, state.model.params, policy, batch.observation, batch.action)
            gain = value(gain_key, state.critic.params, policy, batch.observation).mean()
            loss = alpha * here.mean() - jnp.where(state.step < warmup_steps, 0, gain)
            return loss, ({"actor/loss": loss, "actor/distance": here.mean(), "actor/alpha": alpha}, here, policy)

        new_actor, (metrics, here, policy) = step.minimize("actor", actor_loss, config.actor_lr)

        following = actor(state.actor.params, batch.next_observation)
        reward = batch.reward
        next_value = value(backup_key, state.target_critic, following, batch.next_observation)
        if config.placement == "reward":
            reward -= alpha * here
        elif config.placement == "value":
            there = distance(next_key, state.model.params, following, batch.next_observation, batch.next_action)
            # A witness needs the logged next action. Where the log was cut off, the last distance stands in.
            next_value -= alpha * (jnp.where(batch.last, here, there) if by_witness else there)
        target = losses.bellman_target(reward, batch.discount, next_value)

        def critic_loss(params: nn.Params) -> tuple[Array, Metrics]:
            q = critics(params, batch.observation, batch.action, key=critic_dropout)
            return losses.critic_regression(q, target, batch.weight)

        critic, critic_metrics = step.minimize("critic", critic_loss, config.critic_lr)
        new_model, model_metrics = fit_model(model_key, state, policy, batch)
        if config.divergence == "support":
            # This penalty is linear in the probabilities. From a fresh start it would saturate the softmax on the
            # commonest action before the actor could tell states apart, so the actor starts as the clone.
            start = learners.create("actor", new_model.params)
            new_actor = jax.tree.map(lambda x, y: jnp.where(state.step < warmup_steps, x, y), start, new_actor)
        log_multiplier = state.log_multiplier
        if config.adaptive:
            log_multiplier = log_multiplier.descend(config.epsilon - here.mean(), config.model_lr).clip(-10, 10)
        target_critic = nn.polyak(state.target_critic, critic.params, config.target_rate)
        new_state = State(state.step + 1, new_actor, critic, target_critic, new_model, log_multiplier)
        return new_state, critic_metrics | metrics | model_metrics

    return Agent.from_policy(
        init,
        update,
        lambda state, observation: actor(state.actor.params, observation),
        spec,
        q_values=lambda state, observation, action: critics(state.critic.params, observation, action),
        sampler=parts.sampler,
        policy_fields=("actor", "critic"),
    )
