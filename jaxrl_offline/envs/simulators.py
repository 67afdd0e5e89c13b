"""Making a Gymnasium environment from its name, or from a function."""

import functools
import importlib.metadata
import json
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium

from jaxrl_offline import tasks
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.columns.layout import Layout
from jaxrl_offline.data.spaces import Discrete, Space
from jaxrl_offline.envs import benchmarks
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import gym_spaces

# The only packages that are imported for an id, which may come from a file.
_REGISTERED_BY = {"gymnasium_robotics": ("AntMaze_", "PointMaze_", "AdroitHand", "FrankaKitchen", "Fetch")}


Simulator = str | Callable[[], gymnasium.Env]
"""An id, or a function that makes a new environment at each call."""

_FROM_FUNCTION = " from a function"


def make_env(name: Simulator, time_limit: int | None = None, *, render_mode: str | None = None) -> gymnasium.Env:
    """Makes an environment from a Gymnasium id, a benchmark task such as d4rl:hopper or ogbench:NAME, or a factory.

    An id may be followed by its arguments as JSON: Pendulum-v1{"g": 5}.
    """
    if not isinstance(name, str):
        return _from_function(name, time_limit)
    if name.endswith(_FROM_FUNCTION):
        raise InputError(f"The simulator was a {name}, which is not stored. Give it again with --env or env=")
    if tasks.is_benchmark(name):
        return benchmarks.make(tasks.require(name), time_limit, render_mode)
    env_id, brace, rest = name.partition("{")
    asked = {"max_episode_steps": time_limit, "render_mode": render_mode}
    try:
        _register_if_known(env_id)
        arguments = json.loads(brace + rest or "{}") | {key: value for key, value in asked.items() if value}
        return gymnasium.make(env_id, **arguments)
    except Exception as error:  # a constructor may raise anything at an argument that it dislikes
        raise InputError(f"Cannot make the environment {name!r}: {first_line(error)}") from None


def _register_if_known(env_id: str) -> None:
    for package, families in _REGISTERED_BY.items():
        if env_id not in gymnasium.registry and env_id.startswith(families):
            importlib.import_module(package)


def are_the_same(name: str, other: str) -> bool:
    """Tells whether two names have the same id and arguments, whichever module registers it."""

    def parts(name: str) -> tuple[str, Any]:
        if task := tasks.find(name):
            return task.name, {}
        env_id, brace, rest = name.partition("{")
        try:
            return env_id.rpartition(":")[2], json.loads(brace + rest or "{}")
        except ValueError:
            return env_id, rest

    return parts(name) == parts(other)


def _from_function(factory: Callable[[], gymnasium.Env], time_limit: int | None) -> gymnasium.Env:
    if isinstance(factory, gymnasium.Env) or not isinstance(env := factory(), gymnasium.Env):
        raise InputError("A simulator is an id, or a function that makes a Gymnasium environment: lambda: MyEnv()")
    if not time_limit:
        return env
    # The new limit replaces the old, as it does for an id.
    inner = env
    while isinstance(inner, gymnasium.Wrapper):
        if isinstance(inner, gymnasium.wrappers.TimeLimit):
            inner._max_episode_steps = time_limit
        inner = inner.env
    return gymnasium.wrappers.TimeLimit(env, time_limit)


def name_of(simulator: Simulator) -> str:
    """Returns a simulator's id. A function, which may change anything, gets a description that `make_env` refuses."""
    if isinstance(simulator, str):
        return simulator
    with make_env(simulator) as env:
        kind = type(env.unwrapped)
    return kind.__name__ + _FROM_FUNCTION


def versions_of(simulator: Simulator) -> dict[str, str]:
    """Returns the versions of the packages that define the environment, and of MuJoCo if it uses it."""
    with make_env(simulator) as env:
        parts = [*type(env.unwrapped).__mro__, type(getattr(env.unwrapped, "model", None))]
    modules = {part.__module__.partition(".")[0] for part in parts}
    packages = {package for module in modules for package in _packages().get(module, ())}
    return {package: importlib.metadata.version(package) for package in sorted(packages)}


_packages = functools.cache(importlib.metadata.packages_distributions)


def refuse_import(name: str, file: object) -> None:
    """Refuses an id such as module:Env-v0 from a file. Gymnasium would import the module, which no file may choose."""
    module, colon, _ = name.partition("{")[0].partition(":")
    if colon and not tasks.is_benchmark(name) and module not in sys.modules:
        raise InputError(f"{file} names the simulator {name}, which imports {module}. To allow that pass it as --env")


class Interface(NamedTuple):
    """What a simulator, a dataset and a policy must agree on."""

    observation_size: int
    states: int | None
    action_size: int
    discrete: bool
    layout: Layout | None = None
    images: Layout = ()
    """The images of an observation, which `observation_size` does not count."""

    @classmethod
    def of_data(cls, data: Dataset) -> "Interface":
        space = data.action_space
        steps = data.steps
        size = space.count if isinstance(space, Discrete) else steps.action.shape[1]
        return cls(steps.features.shape[1], data.states, size, isinstance(space, Discrete), data.layout, data.images)

    def __str__(self) -> str:
        observations = f"{self.states} states" if self.states else f"{self.observation_size} observation values"
        pictures = [f"images of shape {shape}" for _, shape in self.images]
        observations = ", ".join([observations] * bool(self.observation_size) + pictures)
        return f"{observations} and {self.action_size} {'discrete actions' if self.discrete else 'action dimensions'}"

    def require(self, other: "Interface", own_name: object, other_name: object) -> None:
        if self[:4] != other[:4] or self.images != other.images:
            raise InputError(f"{own_name} has {self}, but {other_name} has {other}")
        if self.layout and other.layout and self.layout != other.layout:
            raise InputError(f"{own_name} observes {dict(self.layout)}, but {other_name} observes {dict(other.layout)}")


def interface_of(name: Simulator) -> tuple[Interface, Space]:
    """Returns the environment's sizes and its action space."""
    with make_env(name) as env:
        label = name if isinstance(name, str) else type(env.unwrapped).__name__
        seen = gym_spaces.observations_of(env.observation_space, label)
        space = gym_spaces.actions_of(env.action_space, label)
        if isinstance(name, str) and "{" in name:
            _try_step(env, name)
    size = space.count if isinstance(space, Discrete) else len(space.low)
    return Interface(seen.size, seen.states, size, isinstance(space, Discrete), seen.layout, seen.images), space


def _try_step(env: gymnasium.Env, name: str) -> None:
    """Takes one trial step, since many environments first use their arguments when they step."""
    try:
        env.reset(seed=0)
        env.step(env.action_space.sample())
    except Exception as error:
        raise InputError(f"The environment {name!r} fails with these arguments: {first_line(error)}") from None
