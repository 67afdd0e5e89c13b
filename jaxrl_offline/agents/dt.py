"""Decision Transformer (Chen et al. 2021), with the settings of CORL's script.

A causal transformer reads (return to go, observation, action) triples and regresses each action. It acts by being
asked for a return, from which the rewards are subtracted as they arrive. It picks among the behaviours in the log,
and does not join parts of them into a better one.
"""

from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents import losses
from jaxrl_offline.agents.interface import Agent, Memory, Metrics, Replay, Spec
from jaxrl_offline.agents.shared.parts import Changes, OptimizerSettings, Parts
from jaxrl_offline.data import samplers
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn import modules
from jaxrl_offline.nn.transformer import INITIAL_DEVIATION, linear_params, transformer
from jaxrl_offline.settings import real, resolve, share_of_run, static

__all__ = ["Config", "make"]

_MOST_TIMES = 4096  # later steps share the last embedding
_ONLY_AT_START = 2**62
_OF_OBSERVATIONS = slice(1, None, 3)  # among the tokens


@struct.dataclass
class Config(OptimizerSettings):
    """Decision Transformer: behaviour cloning given the history and a target return."""

    hidden: tuple[int, ...] = static((128, 128, 128), at_least=1)
    """One transformer block for each width. Its feed-forward layer is 4x as wide. The first is the token width."""
    heads: int = static(1, at_least=1)
    """Number of attention heads."""
    context: int = static(20, at_least=1)
    """Steps of history that the policy reads, the present one included."""
    batch_size: int = static(64, at_least=1)
    """Windows in each gradient step."""
    actor_lr: float = real(1e-4, above=0)
    """Learning rate."""
    weight_decay: float | None = real(1e-4, at_least=0)
    """Weight decay of AdamW."""
    max_gradient_norm: float | None = real(0.25, above=0)
    """Gradients are clipped to this norm."""
    dropout: float | None = real(0.1, at_least=0, below=1)
    """Share of the embeddings, attention weights and residuals that are dropped in training."""
    warmup_steps: int | None = share_of_run(0.1, at_most=10_000)
    """Steps over which the learning rate rises. Unset: a tenth of the run, up to 10,000."""
    target_return: float | None = real(None)
    """The return to condition on, in training's reward units. Unset: the mean of the log's top decile."""
    return_scale: float | None = real(None, above=0)
    """Multiplies the returns that the network reads. Unset: a factor that brings the logged ones to about 1."""


class State(NamedTuple):
    step: Array
    actor: nn.Learner
    returns: Array  # the return to go of each transition of the dataset


class History(NamedTuple):
    """The latest steps of an episode. The step is the last axis before the features, and unused places come last."""

    to_go: Array
    observation: Array
    action: Array
    time: Array


def make(config: Config, spec: Spec, **changes: Unpack[Changes]) -> Agent:
    spec.require_continuous("dt")
    parts = Parts(config, spec, changes)
    width = config.hidden[0]
    if width % config.heads:
        raise InputError(f"--heads {config.heads} must divide the first of --hidden, {width}")
    warmup_steps = resolve(config, spec.steps).warmup_steps or 1
    times = min(spec.longest_episode, _MOST_TIMES)
    largest_return = max(abs(spec.top_return), abs(spec.top_return - spec.return_range)) or 1.0
    return_scale = 1 / largest_return if config.return_scale is None else config.return_scale / spec.reward_unit
    body = transformer(config.hidden, config.heads, config.dropout, read=_OF_OBSERVATIONS)
    if (module := parts.module("actor")) is not None:
        own = nn.Network(*modules.as_functions(module, [(3 * config.context, width)], width))
        body = own._replace(apply=lambda *inputs, key=None: own(*inputs, key=key)[..., _OF_OBSERVATIONS, :])

    def init(key: Array) -> State:
        sizes = {
            "to_go": (1, width),
            "observation": (spec.observation_size, width),
            "action": (spec.action_size, width),
            "out": (width, spec.action_size),
        }
        body_key, time_key, *keys = jax.random.split(key, 2 + len(sizes))
        params = {name: linear_params(key, *size) for key, (name, size) in zip(keys, sizes.items(), strict=True)}
        params |= {"body": body.init(body_key), "time": INITIAL_DEVIATION * jax.random.normal(time_key, (times, width))}
        return State(jnp.zeros((), jnp.int32), learners.create("actor", params), jnp.zeros(spec.transitions))

    def predict(params: nn.Params, history: History, key: Array | None = None) -> Array:
        """Predicts each step's action from its observation's token, which cannot see that action."""

        def layer(name: str, x: Array) -> Array:
            return x @ params[name]["kernel"] + params[name]["bias"]

        to_go = layer("to_go", return_scale * history.to_go[..., None])
        triples = jnp.stack([to_go, layer("observation", history.observation), layer("action", history.action)], -2)
        triples += params["time"][jnp.minimum(history.time, times - 1), None]
        return jnp.tanh(layer("out", body(params["body"], jax.lax.collapse(triples, -3, -1), key=key)))

    learners = parts.learners({"actor": predict})

    def refresh(state: State, replay: Replay) -> State:
        reward, last = replay.map(lambda batch: (batch.reward, batch.last))
        return state._replace(returns=losses.lambda_returns(reward, last, last, jnp.zeros_like(last), 1.0, 1.0))

    def update(key: Array, state: State, window: samplers.Window) -> tuple[State, Metrics]:
        steps = window.steps
        history = History(state.returns[steps.row], steps.observation, steps.action, window.time)

        def actor_loss(params: nn.Params) -> tuple[Array, Metrics]:
            loss = jnp.mean(window.valid[..., None] * (predict(params, history, key) - steps.action) ** 2)
            return loss, {"actor/loss": loss}

        lr = config.actor_lr * jnp.minimum((state.step + 1) / warmup_steps, 1)
        new_actor, metrics = learners.at(key, state, history).minimize("actor", actor_loss, lr)
        return State(state.step + 1, new_actor, state.returns), metrics

    def start(state: State) -> tuple[History, Array, Array]:
        """Returns the initial memory: the history, the return to go, and the time step."""
        length = config.context
        features = jnp.zeros((length, spec.observation_size)), jnp.zeros((length, spec.action_size))
        target = spec.top_return if config.target_return is None else spec.reward_unit * config.target_return
        empty = History(jnp.zeros(length), *features, jnp.zeros(length, jnp.int32))
        return empty, jnp.asarray(target, jnp.float32), jnp.zeros((), jnp.int32)

    def act(key: Array, state: State, memory: tuple, observation: Array) -> tuple[Array, tuple]:
        history, to_go, time = memory
        place = jnp.minimum(time, config.context - 1)
        now = History(to_go, observation, jnp.zeros(spec.action_size), time)

        def append(past: Array, present: Array) -> Array:
            return jnp.where(time < config.context, past, jnp.roll(past, -1, axis=0)).at[place].set(present)

        history = jax.tree.map(append, history, now)
        return predict(state.actor.params, history)[place], (history, to_go, time)

    def observe(state: State, memory: tuple, action: Array, reward: Array) -> tuple:
        history, to_go, time = memory
        taken = history.action.at[jnp.minimum(time, config.context - 1)].set(action)
        return history._replace(action=taken), to_go - reward, time + 1

    return Agent.from_memory(
        init,
        update,
        Memory(start, act, observe),
        sampler=lambda key, replay: samplers.windows(key, replay, config.batch_size, config.context),
        refresh=refresh,
        refresh_every=_ONLY_AT_START,
        acting_settings=("target_return",),
        policy_fields=("actor",),
    )
