"""Rollouts of a policy in a learned model, which notice when they leave the data."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline._util import machine
from jaxrl_offline.data.rows import take
from jaxrl_offline.dynamics import Ensemble
from jaxrl_offline.dynamics.ensemble import Prediction
from jaxrl_offline.envs import acting
from jaxrl_offline.runs.support import Support

NOISY_LANES = 3
"""The first members run again with all of their variance as noise. Errors of that size can trip a policy up."""

NEGLIGIBLE_WEIGHT = 1e-3


class Plan(NamedTuple):
    """The settings of the rollouts, which all candidates share. That includes the random key."""

    ensemble: Ensemble
    starts: Any
    key: Any
    discount: Any
    steps: Any
    worst_reward: Any
    """The most that a step earns in the pessimistic return, once its rollout is out of distribution."""
    supports: tuple[Support, ...]
    """A rollout is out of distribution from its first state outside all of these. The model would predict a recovery,
    which the log never shows.
    """
    usual_disagreement: Any
    tolerance: Any
    """It is also out of distribution once the CUSUM of its log relative disagreements passes this (Page 1954)."""
    smoothing: Any = None
    """The standard deviation of the noise on continuous actions, and their lower and upper bounds."""


class Returns(NamedTuple):
    """Discounted sums, each (lanes, starts). There is a lane for each member, and then the `NOISY_LANES`."""

    plain: Any
    steps: Any
    weight_left: Any
    pessimistic: Any
    """The return if steps that are out of distribution earn at most the worst reward, in the `watched_lanes` alone."""
    out_of_distribution_steps: Any
    """These too are counted in the `watched_lanes` alone."""


def watched_lanes(members: int) -> np.ndarray:
    """Gives the lanes whose steps are checked: the first members' own, and then the same members' noisy ones."""
    return np.append(np.arange(NOISY_LANES), members + np.arange(NOISY_LANES))


class _State(NamedTuple):
    time: Any
    observation: Any
    cusum: Any
    returns: Returns


def roll_out(policies: Sequence[Callable[..., Any]], plan: Plan, done: Callable[[int], None]) -> list[Returns]:
    """Policies that JAX can trace are compiled, and run side by side. The model's step is compiled once for all."""
    plan = jax.device_put(plan)
    with ThreadPoolExecutor(machine.cores()) as pool:
        jobs = [_launch(_Actor(policy), plan, pool) for policy in policies]
        found = []
        for job in jobs:
            found.append(Returns(*(np.asarray(x, np.float64) for x in job())))
            done(1)
    return found


def _launch(actor: "_Actor", plan: Plan, pool: ThreadPoolExecutor) -> Callable[[], Returns]:
    def run(act: Callable, observe: Callable) -> Returns:
        state = _start(plan)
        memory = actor.start(state.returns.plain.size)
        with jax.default_matmul_precision("highest"):
            goes_on, observation, key = _next_step(plan, state)
            while goes_on:
                answer, memory = act(memory, observation, key)
                state, action, reward = _advance(plan, state, jnp.asarray(answer))
                memory = observe(memory, action, reward)
                goes_on, observation, key = _next_step(plan, state)
        return state.returns

    if actor.can_be_traced(plan):
        return pool.submit(run, jax.jit(actor.act), jax.jit(actor.observe)).result
    return functools.partial(run, actor.act, actor.observe)


@dataclasses.dataclass(frozen=True, eq=False)
class _Actor:
    policy: Any

    def start(self, episodes: int) -> Any:
        return self.policy.start(episodes) if acting.has_memory(self.policy) else None

    def act(self, memory: Any, observation: Any, key: Array) -> tuple[Any, Any]:
        if not isinstance(observation, jax.core.Tracer):
            observation = np.array(observation)
        if acting.has_memory(self.policy):
            return self.policy.step(memory, observation, None, key)
        return self.policy(observation, **({"key": key} if acting.takes_key(self.policy) else {})), None

    def observe(self, memory: Any, action: Array, reward: Array) -> Any:
        return self.policy.observe(memory, action, reward) if acting.has_memory(self.policy) else None

    def can_be_traced(self, plan: Plan) -> bool:
        """Tests whether JAX can trace the policy. It must be repeatable, or tracing would freeze its own noise."""

        def act(observation: Any) -> Any:
            return self.act(self.start(len(observation)), observation, plan.key)[0]

        if not np.array_equal(act(plan.starts), act(plan.starts)):
            return False
        try:
            jax.eval_shape(lambda observation: jnp.asarray(act(observation)), plan.starts)
        except Exception:  # NumPy, PyTorch and the rest each refuse a tracer in their own way
            return False
        return True


def _start(plan: Plan) -> _State:
    shape = plan.ensemble.members + NOISY_LANES, len(plan.starts)
    zeros = jnp.zeros(shape, jnp.float32)
    observation = jnp.broadcast_to(plan.starts, (*shape, plan.starts.shape[1]))
    watched = zeros[watched_lanes(plan.ensemble.members)]
    returns = Returns(zeros, zeros, zeros + 1, watched, watched)
    return _State(jnp.int32(0), observation, watched, returns)


def _keys(plan: Plan, state: _State) -> Array:
    """Returns the step's key for the policy, and that for the model."""
    return jax.random.split(jax.random.fold_in(plan.key, state.time))


@jax.jit
def _next_step(plan: Plan, state: _State) -> tuple[Array, Array, Array]:
    """Tells whether there is another step, and gives the policy its observations and its key."""
    goes_on = (state.time < plan.steps) & (state.returns.weight_left.mean() > NEGLIGIBLE_WEIGHT)
    return goes_on, jax.lax.collapse(state.observation, 0, 2), _keys(plan, state)[0]


@jax.jit
def _advance(plan: Plan, state: _State, answer: Array) -> tuple[_State, Array, Array]:
    ensemble = plan.ensemble
    for_action, for_successor = jax.random.split(_keys(plan, state)[1])

    def step_in(lane: Array, observation: Array, answer: Array) -> tuple[Any, ...]:
        action = _action(plan, for_action, answer)
        prediction = ensemble.predict(ensemble.member(lane % ensemble.members), observation, action, state.time)
        noise = jnp.where(lane < ensemble.members, ensemble.chance, 1)
        key = jax.random.fold_in(for_successor, lane % ensemble.members)
        return action, prediction, *ensemble.outcome(key, observation, prediction, noise)

    def disagreement_in(lane: Array, observation: Array, action: Array, own: Prediction) -> Array:
        other = ensemble.predict(ensemble.member((lane + 1) % ensemble.members), observation, action, state.time)
        return ensemble.disagreement(own, other)

    lanes = jnp.arange(len(state.observation))
    by_lane = answer.reshape(*state.observation.shape[:2], *answer.shape[1:])
    action, prediction, following, reward, ending = jax.vmap(step_in)(lanes, state.observation, by_lane)

    watched = watched_lanes(ensemble.members)
    is_far = jax.vmap(_is_far, (None, 0, 0))(plan, *take((state.observation, prediction), watched))
    gap = jax.vmap(disagreement_in)(*take((lanes, state.observation, action, prediction), slice(NOISY_LANES)))
    # Added noise breaks the ties between columns, and the members would disagree about that alone.
    evidence = jnp.concatenate([jnp.log(gap / plan.usual_disagreement), jnp.zeros_like(gap)])
    cusum = jnp.maximum(state.cusum + evidence, 0)
    out_of_distribution = is_far | (jnp.maximum(state.cusum, cusum) > plan.tolerance)
    doubted = jnp.where(out_of_distribution, jnp.minimum(reward[watched], plan.worst_reward), reward[watched])

    sums = state.returns
    weight = sums.weight_left
    sums = Returns(
        plain=sums.plain + weight * reward,
        steps=sums.steps + weight,
        weight_left=weight * plan.discount * (1 - ending),
        pessimistic=sums.pessimistic + weight[watched] * doubted,
        out_of_distribution_steps=sums.out_of_distribution_steps + weight[watched] * out_of_distribution,
    )
    state = _State(state.time + 1, following, jnp.where(out_of_distribution, jnp.inf, cusum), sums)
    return state, jax.lax.collapse(action, 0, 2), reward.ravel()


def _is_far(plan: Plan, observation: Array, prediction: Prediction) -> Array:
    """Marks the states that are far from all logged ones, or that the model holds back at the edge of its range."""
    if not plan.supports:
        return jnp.zeros(len(observation), bool)
    ensemble = plan.ensemble
    low, high = ensemble.limits["observation"]
    mean = ensemble.successor(plan.key, observation, prediction, noise=0)
    is_at_edge = (low < high) & ((mean <= low) | (mean >= high))
    distances = jnp.stack([own.distance(ensemble.scaler.filled(observation)) for own in plan.supports])
    return (distances > 1).all(axis=0) | is_at_edge.any(axis=-1)


def _action(plan: Plan, key: Array, answer: Array) -> Array:
    """Draws the action to take from a policy's answer, which is either actions or probabilities."""
    if plan.ensemble.actions:
        return answer.astype(jnp.int32) if answer.ndim == 1 else jax.random.categorical(key, jnp.log(1.0 * answer))
    action = answer.reshape(len(answer), -1).astype(jnp.float32)
    if plan.smoothing is None:
        return action
    std, low, high = plan.smoothing
    action = jnp.clip(action, low, high)
    return action + std * jax.random.truncated_normal(key, (low - action) / std, (high - action) / std)
