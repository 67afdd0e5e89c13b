"""An agent's acting functions in the user's units, compiled. The config is traced, so a sweep shares one program."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl_offline.agents import Agent, Memory, Spec, WithGoal
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.masks import features_of, with_mask


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Deployed:
    make: Callable[[Any, Spec], Agent] = dataclasses.field(metadata={"static": True})
    spec: Spec = dataclasses.field(metadata={"static": True})
    config: Any
    state: Any
    scaler: Scaler
    goal: Any = None
    """For an agent that needs one, in the user's units: one for all rows, or one for each."""

    @property
    def agent(self) -> Agent:
        """The agent, on flat observations."""
        agent = self.make(self.config, self.spec)
        return agent.seeing(lambda state, flat: _with_images(flat, self.spec)) if self.spec.images else agent

    def standard(self, observation: Array) -> Array:
        if not self.spec.images:
            return self.scaler.standard_observation(observation)
        vector, pixels = jnp.split(observation, [self.scaler.feature_size], axis=-1)
        return jnp.concatenate([self.scaler.standard_observation(vector), pixels], axis=-1)

    @property
    def memory(self) -> Memory:
        """Returns the agent's memory, or an empty one if it has none, so that acting is written once."""
        agent = self.agent
        return self._with_frames(agent.memory) if agent.memory else self.stepwise(agent.act)

    def stepwise(self, on_batch: Callable[[Array, Any, Any], Array]) -> Memory:
        """Turns a function like `Agent.act` into one of a single episode's steps."""

        def act(key: Array, state: Any, memory: tuple, observation: Any) -> tuple[Array, tuple]:
            return on_batch(key, state, jax.tree.map(lambda x: x[None], observation))[0], memory

        return self._with_frames(Memory(lambda state: (), act))

    def _with_frames(self, inner: Memory) -> Memory:
        """Adds the frame stack, if there is one, to what an agent remembers."""
        if (frames := self.spec.frames) == 1:
            return inner

        def start(state: Any) -> tuple:
            return jnp.ones((), bool), jnp.zeros(self.spec.flat_size), inner.start(state)

        def act(key: Array, state: Any, memory: tuple, seen: Any) -> tuple[Array, tuple]:
            is_first, stack, own = memory
            newest = features_of(seen.observation if isinstance(seen, WithGoal) else seen)
            stack = jnp.where(is_first, jnp.tile(newest, frames), jnp.append(stack[len(newest) :], newest))
            action, own = inner.act(key, state, own, _with_features(seen, stack))
            return action, (jnp.zeros((), bool), stack, own)

        return Memory(start, act, lambda state, memory, *step: (*memory[:2], inner.observe(state, memory[2], *step)))

    def known(self, legal: Array) -> Array:
        """Returns the columns of a mask for the actions that the networks know."""
        return legal if self.scaler.logged_actions is None else legal[..., self.scaler.logged_actions]

    def seen(self, observation: Array, legal: Array | None) -> Any:
        if legal is not None:
            legal = self.known(jnp.broadcast_to(legal, (*observation.shape[:-1], legal.shape[-1])))
        seen = with_mask(self.standard(observation), legal)
        if not self.agent.needs_goal:
            return seen
        if self.goal is None:
            raise InputError("This policy needs a goal: policy(observation, goal=...), or policy.with_goal(...)")
        goal = self.standard(jnp.broadcast_to(self.goal, observation.shape))
        return WithGoal(seen, jnp.tile(goal, self.spec.frames))

    @property
    def reward_unit(self) -> float:
        """The factor on the logged rewards, which an agent with goals does not learn from."""
        return 1.0 if self.agent.needs_goal else self.spec.reward_unit

    def seen_with_frames(self, observation: Array, legal: Array | None) -> Any:
        """Does the same where, with a frame stack, the axis before the features holds the frames."""
        if self.spec.frames == 1:
            return self.seen(observation, legal)
        newest = self.seen(observation[..., -1, :], legal)
        stack = jax.lax.collapse(self.standard(observation), -2)
        return _with_features(newest, stack)


def _with_images(flat: Array, spec: Spec) -> Any:
    """Turns flat frames that lie end to end into the observation that a `Replay` gives."""
    leading = flat.shape[:-1]
    by_frame = flat.reshape(*leading, spec.frames, spec.flat_size // spec.frames)
    sizes = [math.prod(shape) // spec.frames for shape in spec.shapes.values()]
    leaves = {}
    for (path, shape), values in zip(
        spec.shapes.items(), jax.lax.split(by_frame, sizes, by_frame.ndim - 1), strict=True
    ):
        values = values.reshape(*leading, spec.frames, *shape[:-1], shape[-1] // spec.frames)
        values = jnp.moveaxis(values, len(leading), -2).reshape(*leading, *shape)
        leaves[path] = values.astype(jnp.uint8) if path in spec.images else values
    return leaves.get("", leaves)


def _with_features(seen: Any, features: Array) -> Any:
    if isinstance(seen, WithGoal):
        return seen._replace(observation=_with_features(seen.observation, features))
    return with_mask(features, getattr(seen, "legal", None))


@functools.partial(jax.jit, static_argnames="name")
def ask(policy: Deployed, name: str, observation: Array, legal: Array | None, *action: Array) -> Array:
    """Calls the agent's `probs`, `log_prob` or `q_values`."""
    scaler = policy.scaler
    answer = getattr(policy.agent, name)(
        policy.state, policy.seen_with_frames(observation, legal), *map(scaler.standard_action, action)
    )
    answer = answer / policy.reward_unit if name == "q_values" else answer
    if scaler.logged_actions is not None and name == "probs":
        return jnp.zeros((*answer.shape[:-1], scaler.action_count)).at[..., scaler.logged_actions].set(answer)
    if scaler.logged_actions is not None:
        is_known = scaler.user_action(scaler.standard_action(*action)) == action[0]
        return jnp.where(is_known, answer, -jnp.inf if name == "log_prob" else jnp.nan)
    return answer - jnp.log(scaler.half_range).sum() if name == "log_prob" else answer


@jax.jit
def value(policy: Deployed, observation: Array, legal: Array | None) -> Array:
    assert policy.agent.value is not None
    return policy.agent.value(policy.state, policy.seen_with_frames(observation, legal)) / policy.reward_unit


@jax.jit
def mean_and_std(policy: Deployed, observation: Array) -> tuple[Array, Array]:
    assert policy.agent.distribution is not None
    scaler = policy.scaler
    mean, std = policy.agent.distribution(policy.state, policy.seen_with_frames(observation, None)).moments()
    return (scaler.action_low + scaler.action_high) / 2 + scaler.half_range * mean, scaler.half_range * std


@jax.jit
def sample(policy: Deployed, observation: Array, legal: Array | None, key: Array) -> tuple[Array, Array]:
    distribution = policy.agent.distribution
    assert distribution is not None
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    (action,), (log_prob,) = distribution(policy.state, policy.seen_with_frames(observation, legal)).draw(key, 1)
    if not policy.spec.discrete:
        log_prob -= jnp.log(policy.scaler.half_range).sum()
        log_prob = jnp.where((jnp.abs(action) <= 1).all(axis=-1), log_prob, jnp.nan)
    return policy.scaler.user_action(action), log_prob


@jax.jit
def act_on_batch(policy: Deployed, observation: Array, legal: Array | None) -> Array:
    """Acts on a whole batch at once, for an agent with neither noise nor memory."""
    return policy.scaler.user_action(policy.agent.act(jax.random.key(0), policy.state, policy.seen(observation, legal)))


@jax.jit
def act_by_row(policy: Deployed, memory: Any, observation: Array, legal: Array | None, key: Any) -> tuple[Array, Any]:
    """Acts on each row alone, so that its action cannot depend on its position. Without a key, all rows share key 0."""
    batch = observation.shape[:-1]
    memory = start(policy, batch) if memory is None else memory

    def act(key: Array, memory: Any, seen: Any) -> tuple[Array, Any]:
        return policy.memory.act(key, policy.state, memory, seen)

    if key is None:
        acting = _over(batch, functools.partial(act, jax.random.key(0)))
    else:
        keys = jax.random.wrap_key_data(key, impl="threefry2x32")
        acting = functools.partial(_over(batch, act), keys if keys.ndim or not batch else _split(keys, batch))
    action, memory = acting(memory, policy.seen(observation, legal))
    return policy.scaler.user_action(action), memory


def start(policy: Deployed, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*batch, *jnp.shape(x))), policy.memory.start(policy.state))


@jax.jit
def observe(policy: Deployed, memory: Any, action: Array, reward: Array) -> Any:
    """Updates the memory after a step. `reward` is scaled and shifted as in training."""
    remember = _over(reward.shape, functools.partial(policy.memory.observe, policy.state))
    return remember(memory, policy.scaler.standard_action(action), reward)


def uses_noise(policy: Deployed) -> bool:
    """Tells whether the key can affect the action or the memory."""
    seen: Any = jnp.zeros(policy.spec.flat_size // policy.spec.frames)
    if policy.agent.needs_goal:
        seen = WithGoal(seen, jnp.zeros(policy.spec.flat_size))

    def act(key: Array, state: Any) -> Any:
        return policy.memory.act(key, state, policy.memory.start(state), seen)

    jaxpr = jax.make_jaxpr(act)(jax.random.key(0), policy.state).jaxpr
    _, inputs_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return inputs_used[0]


def _over(batch: tuple[int, ...], function: Callable) -> Callable:
    for _ in batch:
        function = jax.vmap(function)
    return function


def _split(key: Array, batch: tuple[int, ...]) -> Array:
    # By place and not with `split`, so that an exported program can leave the batch's size open.
    place = jnp.arange(math.prod(batch)).reshape(batch)
    return _over(batch, functools.partial(jax.random.fold_in, key))(place)
