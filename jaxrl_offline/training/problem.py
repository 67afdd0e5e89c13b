"""What all runs on one dataset share: the checked action bounds, the scaler and the data on the device."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl_offline.agents import Replay, Spec
from jaxrl_offline.data import Box, Dataset, Discrete
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.data.spaces import Space
from jaxrl_offline.envs import simulators
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.options import Options

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Problem:
    data: Dataset
    env: str | None
    action_space: Space
    spec: Spec
    scaler: Scaler

    @classmethod
    def create(cls, data: Dataset, options: Options, announce: bool = True) -> "Problem":
        if not len(data):
            raise InputError(f"{data.source}: no row has a successor or is terminal, so there is nothing to learn from")
        note: Callable[[str], None] = _log.info if announce else _log.debug
        for text in data.notes:
            note(text)
        if len(data) < len(data.usable):
            note(f"Left out {len(data.usable) - len(data):,} rows that were cut off with no successor.")
        env = _simulator(data, options.env)
        data, origin = _with_spaces(data, env, options)
        assert data.action_space is not None
        note(
            f"{'Action bounds' if isinstance(data.action_space, Box) else 'Using'} {data.action_space}, from {origin}."
        )
        scaler = Scaler.fit(data, data.action_space)
        sizes = simulators.Interface.of_data(data)
        spec = Spec(
            observation_size=scaler.feature_size,
            action_size=sizes.action_size,
            discrete=sizes.discrete,
            transitions=len(data),
            steps=options.steps,
            return_range=float(np.ptp(data.episode_returns)),
        )
        return cls(data, env, data.action_space, spec, scaler)

    @functools.cached_property
    def replay(self) -> Replay:
        """Made on first use, so that planning a sweep claims no accelerator."""
        return Replay.create(self.data, self.scaler)

    @property
    def reference_returns(self) -> tuple[float, float] | None:
        """The data's own, unless the runs are evaluated in another simulator than the data's."""
        own, used = (re.sub(r"^(?!d4rl:)[\w.]+:|\{.*", "", name or "") for name in (self.data.env, self.env))
        return self.data.reference_returns if own in ("", used) and not used.startswith("d4rl:") else None


def _simulator(data: Dataset, asked: str | None) -> str | None:
    """The one asked for, or else the data's own. Training does not wait for that one to be installed."""
    if asked is not None or data.env is None:
        return None if asked is None or asked.lower() == "none" else asked
    try:
        simulators.interface_of(data.env)
    except InputError as error:
        _log.warning(f"Training without evaluation. {error}")
        return None
    return data.env


def _with_spaces(data: Dataset, env: str | None, options: Options) -> tuple[Dataset, str]:
    """The data in the spaces that the flags declare, or else the simulator, or else the data. Also says which."""
    action = data.steps.action.reshape(len(data.usable), -1)
    logged = Box.of(action.min(axis=0), action.max(axis=0))
    space = data.action_space or logged
    states = data.states
    origin = "the dataset"
    if env is not None:
        sizes, space = simulators.interface_of(env)
        own = simulators.Interface.of_data(data)
        # The simulator decides what the numbers mean, so only their widths and their order have to agree.
        if action.shape[1] == (1 if sizes.discrete else sizes.action_size):
            own = sizes._replace(observation_size=own.observation_size, layout=own.layout)
        sizes.require(own, env, data.source)
        data = dataclasses.replace(data, layout=data.layout or sizes.layout)
        states = sizes.states
        origin = env
    elif data.action_space is None:
        origin = "the range of the logged actions"

    given = {"low": options.action_low, "high": options.action_high}
    if options.num_actions or any(bound is not None for bound in given.values()):
        declared = (
            Discrete(options.num_actions)
            if options.num_actions
            else _box(given, space if isinstance(space, Box) else logged)
        )
        if env is not None and declared != space and Discrete in (type(declared), type(space)):
            raise InputError(f"The flags declare {declared}, but {env} has {space}")
        if options.num_actions and any(bound is not None for bound in given.values()):
            raise InputError(
                "--num-actions is for discrete actions, and --action-low and --action-high for continuous ones"
            )
        space = declared
        origin = "the flags"
    return data.in_spaces(space, states), origin


def _box(given: dict[str, Any], default: Box) -> Box:
    size = len(default.low)
    for name, bound in given.items():
        if bound is not None and np.size(bound) not in (1, size):
            raise InputError(f"--action-{name} takes one value or {size}, one for each dimension, not {np.size(bound)}")
    return Box.of(*(getattr(default, name) if x is None else np.broadcast_to(x, size) for name, x in given.items()))
