"""The settings that a caller asks for: an agent's config, the options, or those of a stored run."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.agents import registry
from jaxrl_offline.envs import simulators
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.runs.options import Options

_PRECISIONS = {"bfloat16": "default", "tensorfloat32": "high", "float32": "highest"}


def resolve(agent: registry.Definition, config: Any, keywords: dict[str, Any]) -> tuple[Any, Options]:
    """Returns a checked config and options. Each keyword is a field of `Options`, or else of the agent's config."""
    options = Options()
    if isinstance(config, str | os.PathLike):
        stored = StoredSettings.read(config)
        config = stored.config_for(agent)
        options = stored.options(env_given="env" in keywords)
    config = settings.config_of(agent.Config, config)
    for name in keywords.keys() - vars(options).keys() - vars(config).keys():
        raise InputError(f"There is no setting {name!r}. {suggestion(name, [*vars(options), *vars(config)])}")
    of_run = {name: value for name, value in keywords.items() if name in vars(options)}
    of_agent = {name: tuple(x) if isinstance(x, list) else x for name, x in keywords.items() if name not in of_run}
    options = dataclasses.replace(options, **of_run)
    options = dataclasses.replace(options, mix=settings.as_tuple(options.mix))
    if registry.learns_from_scores(agent):
        options = _in_one_go(options, config)
        of_agent |= {name: settings.as_tuple(of_agent.get(name, getattr(config, name))) for name in ("cost", "budget")}
    if registry.learns_goals(agent) and options.last_rows is None:  # such a row is still a goal, as a successor
        options = dataclasses.replace(options, last_rows="drop")
    if options.init_from is not None:
        options = dataclasses.replace(options, init_from=str(Path(options.init_from)))
    options.check()
    return settings.config_of(agent.Config, dataclasses.replace(config, **of_agent)), options


def _in_one_go(options: Options, config: Any) -> Options:
    """Returns the options for an agent that is fitted before the loop, in the rewards' own units."""
    for name in "online_steps", "init_from", "reward_shift", "mix", "frame_stack", "data_parallel":
        if getattr(options, name) != getattr(Options, name):
            raise InputError(f"This agent is fitted to a one-step log in one go, so it takes no {settings.flag(name)}")
    return dataclasses.replace(options, steps=1, reward_scale=1.0, standardize=config.needs_standard_units)


@dataclasses.dataclass(frozen=True)
class StoredSettings:
    """The settings of a stored run, which --config repeats."""

    folder: RunFolder
    seeds: tuple[int, ...]

    @classmethod
    def read(cls, path: str | os.PathLike) -> "StoredSettings":
        """Reads the settings from a config.json under any name, a run, or the folder of one setting's seeds."""
        place = files.path(path)
        if place.is_file():
            folders = [RunFolder(place.parent)]
            folders[0].config_file = place
        else:
            folders = find_runs(place)
        if len({folder.path.parent for folder in folders}) > 1:
            raise InputError(f"--config {path} holds runs of several settings. Name one, such as {folders[0].path}")
        return cls(folders[0], tuple(folder.record.seed for folder in folders))

    @property
    def agent(self) -> str:
        name = self.folder.record.agent
        if name not in registry.BUILT_IN:
            raise InputError(f"{self.folder.config_file} is a run of the agent {name}. Name its file before the flags")
        return name

    def config_for(self, agent: registry.Definition) -> Any:
        """Returns the stored config for this agent. Settings that depended on the run's length are left unset again."""
        if (name := registry.name_of(agent)) != self.folder.record.agent:
            raise InputError(f"{self.folder.config_file} holds settings of {self.folder.record.agent}, not of {name}")
        fields = self.folder.record.config | dict.fromkeys(self.folder.record.scheduled)
        return settings.from_json(agent.Config, fields, str(self.folder.config_file))

    def options(self, env_given: bool) -> Options:
        record = self.folder.record
        if record.env and not env_given:
            simulators.refuse_import(record.env, self.folder.config_file)
        stored = record.options.matmul_precision
        precision: Any = _PRECISIONS.get(stored or "", stored)
        return dataclasses.replace(
            record.options, env=record.env or "none", seeds=self.seeds, matmul_precision=precision
        )
