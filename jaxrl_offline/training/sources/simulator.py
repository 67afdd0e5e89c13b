"""Fine-tuning: a run goes on in the simulator, and learns from a mix of the log and what it gathers there.

Noise and resets follow from the seed and the count of simulator steps. A simulator's state cannot be saved, so a
resumed run takes the saved actions of its unfinished episode again. If they lead where they did, it goes on exactly
as it would have.
"""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Replay, registry
from jaxrl_offline.agents.shared import state_shapes
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.replay import Gathered
from jaxrl_offline.data.steps import Transitions
from jaxrl_offline.envs.rollouts import Episodes
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy import functions
from jaxrl_offline.policy.functions import Deployed
from jaxrl_offline.runs import checkpoints
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.sources.experience import Experience, Rows

_log = logging.getLogger(__name__)

_RECENT_EPISODES = 10
# Folded into a run's key. Its gradient steps never get this high.
_ACTING = 2**32 - 1


def check(definition: registry.Definition, config: Any, problem: Problem) -> None:
    """Refuses what cannot go on in the simulator, before any folder is made."""
    if not (rows := problem.options.online_steps):
        return
    if problem.simulator is None:
        raise InputError("--online-steps needs a simulator. Name one with --env")
    spec = problem.spec
    check_fits(f"--online-steps {rows:,}", 8 * rows * (2 * len(problem.scaler.observation_mean) + spec.action_size))
    key = jax.ShapeDtypeStruct((2,), np.uint32)

    def batch(count: Array, key: Array, replay: Replay) -> Any:
        mixed = replay._replace(gathered=Gathered(replay.size, count, 0.5))
        return definition.make(config, spec).sample(key, mixed, config)

    name = registry.name_of(definition)
    if definition.make(config, spec).needs_goal:
        raise InputError(f"{name} is goal-conditioned, and cannot take --online-steps")
    if state_shapes.of(definition, config, spec).by_row:
        raise InputError(f"--online-steps needs an agent that learns from transitions, and {name} needs whole episodes")
    drawing = jax.make_jaxpr(batch)(1, key, problem.replay_on_host()).jaxpr
    if not dce_jaxpr(drawing, [True] * len(drawing.outvars))[1][0]:
        raise InputError(f"{name} would never see a new row: for --online-steps its sampler must use replay.draw_rows")


class Online:
    """The `Source` of one run that learns from the log and from its own steps in the simulator."""

    follows_policy = True

    def __init__(self, problem: Problem, policy: Deployed, seed: int, folder: RunFolder) -> None:
        assert problem.simulator is not None
        options = problem.options
        self._problem = problem
        self._policy = policy
        self._seed = seed
        self._noise = None if functions.uses_noise(policy) else np.float32(options.explore_noise)
        self._episodes = Episodes(problem.simulator, seed)
        self._memory = functions.start(policy, ())
        self._previous = problem.training_data.steps.action[0], np.float32(0)

        log = problem.replay
        stored = checkpoints.gathered(folder)
        rows = None
        if stored:
            like = {"rows": Rows(Transitions(0, 0, 0, 0, 0), log.legal, 0, 0), "memory": self._memory}
            saved = arrays.replaced({"online": like}, stored)["online"]
            rows = saved["rows"]
            self._memory = saved["memory"]
        self.experience = Experience(log, options.online_steps, options.offline_share, rows)
        self._seen = self._caught_up(folder.path)

    def close(self) -> None:
        self._episodes.close()

    def to_save(self) -> dict[str, Any]:
        return {"online": {"rows": self.experience.rows, "memory": self._memory}}

    def metrics(self) -> dict[str, float]:
        returns = self.experience.recent_returns(_RECENT_EPISODES)
        return {"online/steps": self.experience.count} | (
            {"online/return": float(returns.mean())} if len(returns) else {}
        )

    def replay_at(self, step: int, state: Any) -> Replay:
        """Takes the simulator's step that is due. Raises FloatingPointError if the policy's action is not finite."""
        if self.experience.count < self._rows_at(step):
            self._step(state)
        return self.experience.replay

    def next_change(self, step: int) -> int:
        options = self._problem.options
        return options.steps + self._rows_at(step) * options.updates_per_step

    def _rows_at(self, step: int) -> int:
        options = self._problem.options
        return (step - options.steps) // options.updates_per_step + 1

    def _step(self, stacked_state: Any) -> None:
        experience = self.experience
        is_first = experience.count == experience.episode_start
        observation, legal = self._episodes.reset(len(experience.ends)) if is_first else self._seen
        policy = dataclasses.replace(self._policy, state=stacked_state)
        place = np.array([self._seed, experience.count], np.uint32)
        rewards = self._problem.replay.reward_transform or (1.0, 0.0)
        history = is_first, self._memory, *self._previous, rewards
        action, self._memory = _explore(policy, place, self._noise, history, observation, legal)
        if not np.isfinite(action := np.asarray(action)).all():
            raise FloatingPointError("The policy's action is not finite")

        self._seen, reward, terminal, timeout = self._episodes.step(action)
        following, next_legal = self._seen
        if not (np.isfinite(following).all() and np.isfinite(reward)):
            raise InputError(
                f"{self._problem.env} gave a value that is not finite at its step {experience.count + 1:,}"
            )
        masks = (None, None)
        if self._problem.data.legal is not None:
            masks = tuple(True if mask is None else mask for mask in (legal, next_legal))  # type: ignore[assignment]
        transition = Transitions(observation, action, reward, following, terminal)  # type: ignore[arg-type]
        experience.add(transition, masks, terminal or timeout)
        self._previous = action, np.float32(reward)

    def _caught_up(self, run: Path) -> Any:
        """Replays the saved actions in the simulator, and returns the observation that they lead to."""
        experience = self.experience
        steps = jax.tree.map(lambda x: x[experience.episode_start :], experience.rows.transitions)
        if not len(steps.reward):
            return None
        self._previous = steps.action[-1], steps.reward[-1]
        self._episodes.reset(len(experience.ends))
        for action, following in zip(steps.action, steps.next_observation, strict=True):
            seen, _, *stopped = self._episodes.step(action)
            if any(stopped) or not np.array_equal(seen[0], following):
                _log.warning(
                    f"{run}: the simulator does not repeat itself, so the unfinished episode is cut off. "
                    "No row is lost, but the run differs from one that was never stopped."
                )
                experience.cut_off()
                return None
        return seen


@jax.jit
def _explore(
    policy: Deployed, place: Array, noise: Array | None, history: tuple, observation: Array, legal: Array | None
) -> tuple[Array, Any]:
    """Draws an action from the policy's distribution. Without one it acts, adding `noise` if the policy has none."""
    state = jax.tree.map(lambda x: x[0], policy.state)
    act_key, noise_key = jax.random.split(
        jax.random.fold_in(jax.random.fold_in(jax.random.key(place[0]), _ACTING), place[1])
    )
    is_first, memory, action, reward, (scale, shift) = history
    memory = policy.memory.observe(state, memory, policy.scaler.standard_action(action), scale * reward + shift)
    memory = jax.tree.map(functools.partial(jnp.where, is_first), policy.memory.start(state), memory)
    seen = policy.seen(observation, legal)

    agent = policy.agent
    if (distribution := agent.distribution) and not agent.memory:
        sampling = policy.stepwise(lambda key, state, batch: distribution(state, batch).sample(key))
        action, memory = sampling.act(act_key, state, memory, seen)
        return policy.scaler.user_action(action), memory
    action, memory = policy.memory.act(act_key, state, memory, seen)
    if noise is not None and policy.spec.discrete:
        allowed = jnp.ones(policy.spec.action_size) if legal is None else policy.known(legal)
        chances = noise * allowed / allowed.sum() + (1 - noise) * jax.nn.one_hot(action, len(allowed))
        action = jax.random.categorical(noise_key, jnp.log(chances))
    elif noise is not None:
        action += noise * jax.random.normal(noise_key, action.shape)
    return policy.scaler.user_action(action), memory
