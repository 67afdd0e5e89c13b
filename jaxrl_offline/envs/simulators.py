"""Making a Gymnasium environment from its name."""

import json
from typing import NamedTuple

import gymnasium

from jaxrl_offline.data import Dataset, gym_spaces
from jaxrl_offline.data.layout import Layout
from jaxrl_offline.data.spaces import Discrete, Space
from jaxrl_offline.errors import InputError, require_extra, suggestion

# The closest Gymnasium version, and the contact margin where it has to change.
_D4RL = {
    "d4rl:halfcheetah": ("HalfCheetah-v4", None),
    "d4rl:hopper": ("Hopper-v4", 0.0005),
    "d4rl:walker2d": ("Walker2d-v4", None),
}


def make_env(name: str, time_limit: int | None = None) -> gymnasium.Env:
    """A Gymnasium id, or d4rl:hopper, d4rl:halfcheetah or d4rl:walker2d with the physics of their data.

    An id may be followed by its arguments as JSON: Pendulum-v1{"g": 5}.
    """
    if name.lower().startswith("d4rl:"):
        return _make_d4rl(name.lower(), time_limit)
    env_id, brace, rest = name.partition("{")
    try:
        arguments = json.loads(brace + rest or "{}") | ({"max_episode_steps": time_limit} if time_limit else {})
        return gymnasium.make(env_id, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot make the environment {name!r}: {error}") from None


def _make_d4rl(name: str, time_limit: int | None) -> gymnasium.Env:
    if name not in _D4RL:
        raise InputError(f"There is no simulator {name!r}. {suggestion(name, _D4RL)}")
    require_extra("mujoco", "mujoco", name)
    from jaxrl_offline.envs import physics

    env_id, margin = _D4RL[name]
    with physics.without_deprecations():
        env = make_env(env_id, time_limit)
        physics.restore_d4rl_physics(env.unwrapped, margin)
    return env


class Interface(NamedTuple):
    """What a simulator, a dataset and a policy must agree on."""

    observation_size: int
    states: int | None
    action_size: int
    discrete: bool
    layout: Layout | None = None

    @classmethod
    def of_data(cls, data: Dataset) -> "Interface":
        space = data.action_space
        steps = data.steps
        size = space.count if isinstance(space, Discrete) else steps.action.shape[1]
        return cls(steps.observation.shape[1], data.states, size, isinstance(space, Discrete), data.layout)

    def __str__(self) -> str:
        observations = f"{self.states} states" if self.states else f"{self.observation_size} observation values"
        return f"{observations} and {self.action_size} {'discrete actions' if self.discrete else 'action dimensions'}"

    def require(self, other: "Interface", own_name: object, other_name: object) -> None:
        if self[:4] != other[:4]:
            raise InputError(f"{own_name} has {self}, but {other_name} has {other}")
        if self.layout and other.layout and self.layout != other.layout:
            raise InputError(f"{own_name} observes {dict(self.layout)}, but {other_name} observes {dict(other.layout)}")


def interface_of(name: str) -> tuple[Interface, Space]:
    """The environment's sizes and its action space."""
    with make_env(name) as env:
        seen = gym_spaces.observations_of(env.observation_space, name)
        space = gym_spaces.actions_of(env.action_space, name)
    size = space.count if isinstance(space, Discrete) else len(space.low)
    return Interface(seen.size, seen.states, size, isinstance(space, Discrete), seen.layout), space
