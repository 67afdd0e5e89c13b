"""The simulator of each benchmark task."""

import contextlib
import importlib
import io
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline.envs import games
from jaxrl_offline.errors import InputError, first_line, require_extra
from jaxrl_offline.tasks import Task

# The closest Gymnasium version, and the contact margin where it has to change.
_BODIES = {"halfcheetah": ("HalfCheetah-v4", None), "hopper": ("Hopper-v4", 0.0005), "walker2d": ("Walker2d-v4", None)}
_ANT_CONTACT_FORCES = 84


def make(task: Task, time_limit: int | None, render_mode: str | None) -> gymnasium.Env:
    limit = time_limit or task.time_limit
    if task.family == "ogbench":
        return _ogbench(task, limit, render_mode)
    if task.family in ("atari", "minatar"):
        return getattr(games, task.family)(task, limit, render_mode)
    if task.family == "adroit":
        return _adroit(task, limit, render_mode)
    require_extra("mujoco", "mujoco", task.name)
    from jaxrl_offline.envs import physics

    with physics.without_deprecations():
        return (_locomotion if task.family == "locomotion" else _maze)(task, limit, render_mode)


def _locomotion(task: Task, limit: int | None, render_mode: str | None) -> gymnasium.Env:
    from jaxrl_offline.envs import physics

    (body,) = task.words
    if body != "ant":
        env_id, margin = _BODIES[body]
        env = gymnasium.make(env_id, limit, render_mode=render_mode)
        physics.restore_d4rl_physics(env.unwrapped, margin)
        return env
    env = gymnasium.make("Ant-v4", limit, render_mode=render_mode)
    physics.restore_ant(env.unwrapped)
    # The MuJoCo of D4RL's time left the contact forces at zero, in the observation and in the reward.
    forces = np.zeros(_ANT_CONTACT_FORCES)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (27 + len(forces),), np.float64)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: np.append(seen, forces), space)


def _maze(task: Task, limit: Any, render_mode: str | None) -> gymnasium.Env:
    from jaxrl_offline.envs import mazes

    _, size, *variant = task.words
    if task.family == "antmaze":
        return gymnasium.wrappers.TimeLimit(mazes.AntMaze(size, "v0" in variant, render_mode), limit)
    return gymnasium.wrappers.TimeLimit(mazes.Maze2D(size, "dense" in variant, render_mode), limit)


def _adroit(task: Task, limit: int | None, render_mode: str | None) -> gymnasium.Env:
    require_extra("gymnasium_robotics", "adroit", task.name)
    from jaxrl_offline.envs import adroit, physics

    with contextlib.redirect_stderr(io.StringIO()):  # a notice about the rewards that are replaced here
        importlib.import_module("gymnasium_robotics")
    (name,) = task.words
    env = gymnasium.make(f"AdroitHand{name.title()}-v1", limit, render_mode=render_mode)
    if name == "hammer":  # under today's collisions its expert fails far less often than in D4RL's data
        physics.restore_collisions(env.unwrapped)
    return adroit.AsInD4RL(env, name)


def _ogbench(task: Task, limit: int | None, render_mode: str | None) -> gymnasium.Env:
    require_extra("ogbench", "ogbench", task.name)
    importlib.import_module("ogbench")
    drawing: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    try:
        env = _Seeded(gymnasium.make(tasks.ogbench_names(task)[0], limit, **drawing))
    except gymnasium.error.Error as error:
        raise InputError(f"Cannot make the environment {task.name!r}: {first_line(error)}") from None
    if task.has_goals:
        env.goals_in_turn = env.get_wrapper_attr("num_tasks")
    return gymnasium.wrappers.ClipReward(env, -1, 0) if task.is_sparse else env


class _Seeded(gymnasium.Wrapper):
    """Seeds OGBench's mazes, which draw their starts and teleports from NumPy's global generator."""

    goals_in_turn: int

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._state = np.random.RandomState().get_state()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._state = np.random.RandomState(np.random.MT19937(seed)).get_state()
            self.action_space.seed(seed)
        with self._own_generator():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._own_generator():
            return self.env.step(action)

    @contextlib.contextmanager
    def _own_generator(self) -> Iterator[None]:
        users = np.random.get_state()
        np.random.set_state(self._state)
        try:
            yield
        finally:
            self._state = np.random.get_state()
            np.random.set_state(users)
