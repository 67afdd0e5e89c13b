"""Which simulator a run is evaluated in, and which spaces its data are in."""

import dataclasses
import logging
from typing import Any

import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline.data import Box, Dataset, Discrete, Schema
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.spaces import Space
from jaxrl_offline.envs import simulators
from jaxrl_offline.envs.simulators import Interface, Simulator
from jaxrl_offline.errors import InputError
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.warm_start import WarmStart

_log = logging.getLogger(__name__)

FROM_DATA = "the dataset"
FROM_RANGE = "the range of the logged actions"


def simulator_for(data: Dataset, asked: Simulator | None) -> Simulator | None:
    """Returns the requested simulator, or else the data's own. The data's own need not be installed."""
    own, wanted = (tasks.find(name) if isinstance(name, str) else None for name in (data.env, asked))
    if own and wanted and own != wanted:
        raise InputError(
            f"{data.source} is a log of {own.name}, but --preset or --env names {wanted.name}. Pass --env {own.name}. "
            "To score a policy in another task, use evaluate --env"
        )
    if asked is not None or data.env is None:
        return None if str(asked).lower() == "none" else asked
    try:
        simulators.refuse_import(data.env, data.source)
        simulators.interface_of(data.env)
    except InputError as error:
        _log.warning(f"Training without evaluation. {error}")
        return None
    return data.env


def simulator_by_file_name(data: Dataset, options: Options) -> str | None:
    """Guesses the simulator from the file's name. Data that do not fit it train without one."""
    if (task := tasks.implied_by_file(data.source)) is None:
        return None
    name = task.name
    try:
        simulators.interface_of(name)[0].require(Interface.of_data(data), name, data.source)
        with_spaces(data, name, options, None)
    except InputError as error:
        _log.warning(f"Training without evaluation. {error}")
        return None
    _log.info(f"Evaluating in {name}, going by the name of {data.source}. Change that with --env.")
    return name


def with_spaces(
    data: Dataset, simulator: Simulator | None, options: Options, warm_start: WarmStart | None
) -> tuple[Dataset, Space, str]:
    """Returns the data, the action space and its origin: the flags, or else the simulator, or else the data."""
    labels = data.schema and data.schema.labels
    if labels and (options.action_low or options.action_high or options.num_actions not in (None, len(labels))):
        raise InputError(
            f"{data.source}: its actions are {len(labels)} labels, {listed(labels)}. "
            "If they are amounts, pass --action-type continuous"
        )
    action = data.steps.action.reshape(len(data.usable), -1)
    logged = Box.of(action.min(axis=0), action.max(axis=0))
    space = data.action_space or logged
    states = data.states
    origin = FROM_RANGE if data.action_space is None else FROM_DATA
    if simulator is not None:
        origin = simulators.name_of(simulator)
        sizes, space = simulators.interface_of(simulator)
        own = Interface.of_data(data)
        # The simulator decides what the numbers mean, so only their widths and their order have to agree.
        if action.shape[1] == (1 if sizes.discrete else sizes.action_size):
            own = sizes._replace(observation_size=own.observation_size, layout=own.layout, images=own.images)
        sizes.require(own, origin, data.source)
        data = dataclasses.replace(data, layout=data.layout or sizes.layout)
        states = sizes.states

    if declared := _declared(options, space if isinstance(space, Box) else logged):
        if simulator is not None and declared != space and Discrete in (type(declared), type(space)):
            raise InputError(f"The flags declare {declared}, but {origin} has {space}")
        return data.in_spaces(declared, states), declared, "the flags"
    if warm_start and simulator is None and isinstance(space, type(earlier := warm_start.record.action_space)):
        # New data may lack some of the run's actions, or pass bounds that came from the range of its own data.
        if isinstance(earlier, Discrete):
            return data.in_spaces(earlier, warm_start.record.states), earlier, warm_start.name
        if data.action_space is None and len(earlier.low) == action.shape[1]:
            _refuse_clipping(action, earlier, warm_start.name)
            return data.in_spaces(logged, states), earlier, warm_start.name
    return data.in_spaces(space, states), space, origin


def described(space: Space, origin: str, logged: np.ndarray | None, schema: Schema | None) -> str:
    if isinstance(space, Box):
        return f"Action bounds {space}, from {origin}."
    if logged is None:
        return f"Using {space}, from {origin}."
    names = np.array(schema.labels) if schema and schema.labels else np.arange(space.count)
    return (
        f"Using {len(logged):,} discrete actions: {listed(names[logged])}. No training row has "
        f"{listed(np.delete(names, logged))}, so they are never chosen. To allow them pass --num-actions {space.count}."
    )


def _declared(options: Options, default: Box) -> Space | None:
    given: dict[str, Any] = {"low": options.action_low, "high": options.action_high}
    bounded = any(bound is not None for bound in given.values())
    if options.num_actions and bounded:
        raise InputError(
            "--num-actions is for discrete actions, and --action-low and --action-high for continuous ones"
        )
    if not bounded:
        return Discrete(options.num_actions) if options.num_actions else None
    size = len(default.low)
    for name, bound in given.items():
        if bound is not None and np.size(bound) not in (1, size):
            raise InputError(f"--action-{name} takes one value or {size}, one for each dimension, not {np.size(bound)}")
    return Box.of(*(getattr(default, name) if x is None else np.broadcast_to(x, size) for name, x in given.items()))


def _refuse_clipping(action: np.ndarray, bounds: Box, run: str) -> None:
    outside = np.mean(((action < bounds.low) | (action > bounds.high)).any(axis=1))
    if outside > 0.01:
        raise InputError(
            f"{outside:.0%} of the actions lie outside {bounds}, the bounds of {run}, where its policy cannot follow. "
            "Train that run with a wider --action-low and --action-high, or this one without --init-from"
        )


def warn_of_unlogged(data: Dataset, space: Space) -> None:
    if isinstance(space, Discrete) and len(unlogged := np.setdiff1d(np.arange(space.count), data.steps.action)):
        names = np.array(data.schema.labels)[unlogged] if data.schema and data.schema.labels else unlogged
        _log.warning(f"These actions were never logged, so nothing says what they do: {listed(names)}.")
