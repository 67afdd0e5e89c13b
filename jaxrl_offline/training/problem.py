"""What all runs on one dataset share: the spaces, the episodes to learn from, the scaler and the data on the device."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxrl_offline.agents import Replay, Spec
from jaxrl_offline.data import Box, Dataset, operations
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.data.spaces import Space
from jaxrl_offline.envs import simulators
from jaxrl_offline.errors import InputError
from jaxrl_offline.training import spaces
from jaxrl_offline.training.exposure import Exposure
from jaxrl_offline.training.folder import RunFolder
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.warm_start import WarmStart

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Problem:
    data: Dataset
    """All that was given."""
    training_data: Dataset
    held_out: np.ndarray
    """A mask of the episodes of `data`."""
    simulator: simulators.Simulator | None
    action_space: Space
    spec: Spec
    scaler: Scaler
    options: Options
    warm_start: WarmStart | None

    @classmethod
    def create(cls, data: Dataset, options: Options, announce: bool = True) -> "Problem":
        _require_transitions(data)
        note: Callable[[str], None] = _log.info if announce else _log.debug
        for text in data.notes:
            note(text)
        if len(data) < len(data.usable):
            note(f"Left out {len(data.usable) - len(data):,} rows that were cut off with no successor.")
        warm_start = WarmStart.of(options.init_from) if options.init_from else None
        simulator = spaces.simulator_for(data, options.env)
        data, space, origin = spaces.with_spaces(data, simulator, options, warm_start)
        note(f"{'Action bounds' if isinstance(space, Box) else 'Using'} {space}, from {origin}.")
        if simulator is None and options.env is None:
            simulator = spaces.simulator_by_file_name(data)

        held_out, training_data = _episodes_to_learn_from(data, options, note)
        scaler = Scaler.fit(training_data, space, options.standardize)
        sizes = simulators.Interface.of_data(data)
        if warm_start:
            scaler = warm_start.with_normalizers(scaler, sizes, data.source)
        spec = Spec(
            observation_size=scaler.feature_size,
            action_size=sizes.action_size,
            discrete=sizes.discrete,
            transitions=len(training_data),
            steps=options.steps,
            return_range=float(np.ptp(_returns_in_training(training_data, options))),
        )
        return cls(data, training_data, held_out, simulator, space, spec, scaler, options, warm_start)

    @functools.cached_property
    def replay(self) -> Replay:
        """Made on first use, so that planning a sweep claims no accelerator."""
        return Replay.create(self.training_data, self.scaler, self.options.reward_scale, self.options.reward_shift)

    @functools.cached_property
    def exposure(self) -> Exposure:
        return Exposure.of(self.data, self.held_out, self.warm_start.folders if self.warm_start else [])

    @functools.cached_property
    def env(self) -> str | None:
        """The simulator's name."""
        return None if self.simulator is None else simulators.name_of(self.simulator)

    @functools.cached_property
    def simulator_versions(self) -> dict[str, str]:
        return {} if self.simulator is None else simulators.versions_of(self.simulator)

    @property
    def reference_returns(self) -> tuple[float, float] | None:
        """The data's own, unless the runs are evaluated in another simulator than the data's."""
        own, used = (re.sub(r"^(?!d4rl:)[\w.]+:|\{.*", "", name or "") for name in (self.data.env, self.env))
        return self.data.reference_returns if own in ("", used) and not used.startswith("d4rl:") else None

    def check_warm_start(self, agent: Any, config: Any) -> None:
        """Refuses weights that do not fit, before any folder is made."""
        for seed in self.options.seeds:
            if self.warm_start:
                self.warm_start.weights_for(agent, config, self.spec, seed)

    def value_range(self, discount: float) -> tuple[float, float]:
        """The least and greatest value that the rewards allow, as training sees them."""
        steps = self.training_data.steps
        reward = self.options.reward_scale * steps.reward + self.options.reward_shift
        return dataclasses.replace(self.training_data, steps=steps._replace(reward=reward)).value_range(discount)


def as_before(options: Options, data: Dataset, earlier: Iterable[RunFolder]) -> Options:
    """Runs that began without a simulator continue without, even if their data have come to name one."""
    for description in (folder.description() for folder in earlier if options.env is None):
        same_source = description["data"]["source"] == data.source
        if same_source and description["env"] is None:
            return dataclasses.replace(options, env="none")
    return options


def _episodes_to_learn_from(data: Dataset, options: Options, note: Callable[[str], None]) -> tuple[np.ndarray, Dataset]:
    held_out = np.zeros(len(data.episode_ends), bool)
    if options.holdout:
        held_out = operations.held_out(data, options.holdout, options.holdout_by, options.holdout_seed)
        note(f"Holding out {held_out.sum():,} of {len(held_out):,} episodes for ope policy.")
        data = operations.select_episodes(data, ~held_out, None)
    if options.best_share < 1:
        data = operations.best_episodes(data, options.best_share)
        note(f"Training on the best {len(data.episode_ends):,} episodes, from return {data.episode_returns.min():.4g}.")
    _require_transitions(data)
    return held_out, data


def _require_transitions(data: Dataset) -> None:
    if not len(data):
        raise InputError(f"{data.source}: no row has a successor or is terminal, so there is nothing to learn from")


def _returns_in_training(data: Dataset, options: Options) -> np.ndarray:
    return options.reward_scale * data.episode_returns + options.reward_shift * data.episode_lengths
