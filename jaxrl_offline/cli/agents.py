"""What train and sweep share: the agent's name, a preset or a stored run, and the flags that follow from them."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tyro

from jaxrl_offline import settings, tasks
from jaxrl_offline.agents import registry
from jaxrl_offline.cli import console
from jaxrl_offline.cli.config_file import ConfigFile
from jaxrl_offline.data.columns.names import short_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks import presets
from jaxrl_offline.io import sources
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.reports.text import text_table
from jaxrl_offline.runs.folder import Result, find_runs
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.request import StoredSettings
from jaxrl_offline.runs.rereading import reading_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shared:
    preset: tuple[str, ...] = ()
    """Start from the agent's published settings for a D4RL or OGBench dataset, such as hopper-medium-v2, or with auto
    for the dataset that --data names. A sweep may have one for each dataset. awr also has the preset quick, cql and
    bcq have atari-1pct and atari-10pct, and td3bc has v-d4rl. cal-ql:DATASET and rlpd:DATASET fine-tune online.
    Other flags override it.
    """
    config: Path | None = None
    """A .toml file of settings, with the flags' names. Or a stored run to repeat: its config.json or its folder gives
    the agent, data and flags. Other flags override either."""
    json: bool = False
    """Print one JSON object in place of the table."""


@dataclasses.dataclass(frozen=True)
class _Early:
    """The flags that decide the others' defaults."""

    preset: tuple[str, ...] = ()
    config: str | None = None
    env: str | None = None
    data: tuple[str, ...] = ()
    init_from: str | None = None

    @classmethod
    def of(cls, args: list[str]) -> "_Early":
        return tyro.cli(cls, args=console.merged(args), return_unknown_args=True, add_help=False)[0]


def parse(command: str, args: list[str], base: type, **more: type) -> list[tuple[str, Any]]:
    """Returns each agent's name or file with its parsed flags, which have the groups `run`, `agent` and `reading`.

    An agent comes once for each dataset that has a preset of its own.
    """
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), args))
    args = args[len(names) :]
    config = _Early.of(args).config
    file = ConfigFile.read(config) if config and config.lower().endswith(".toml") else None
    if config and not names:
        names = file.agents if file else [StoredSettings.read(config).agent]
    if not names:
        _ask_for_agent(command, args)

    parsed = []
    for name in dict.fromkeys(names):
        agent = registry.find(name)
        groups = base, Options, Reading, *more.values()
        _refuse_shared_flags(name, agent.Config, groups)
        own = [*file.flags(name, agent.Config, groups, args), *args] if file else args
        early = dataclasses.replace(_Early.of(own), config=None if file else config)
        if early.config and not early.data:
            own = [*own, "--data", *settings.as_tuple(StoredSettings.read(early.config).folder.record.data.to_load)]
        for preset, data in _presets(early):
            arguments = console.with_groups(base, **_defaults(agent, early, preset, more))
            flags: Any = console.parse(arguments, f"{command} {name}", own, agent.Config.__doc__)
            parsed.append((name, dataclasses.replace(flags, data=data) if data else flags))
    return parsed


def _presets(early: _Early) -> list[tuple[str | None, tuple[str, ...]]]:
    """Pairs each preset with the datasets that it is for."""
    if early.preset and early.config:
        raise InputError("--preset and --config each give all the settings. Choose one")
    named = early.preset
    if len(named) == 1 and named[0].lower().rpartition(":")[2] == "auto" and early.data:
        files = (f"{short_name(source)}.hdf5" for source in early.data)
        named = tuple(named[0][: -len("auto")] + tasks.dataset_in_file(file) for file in files)
    if len(named) < 2:
        return [(named[0] if named else None, early.data)]
    if len(named) != len(early.data):
        raise InputError(
            f"--preset takes one name, or one for each of --data. It has {len(named)} for {len(early.data)}"
        )
    return [(preset, (source,)) for preset, source in zip(named, early.data, strict=True)]


def _defaults(agent: registry.Definition, early: _Early, preset_name: str | None, more: dict) -> dict[str, Any]:
    reading = Reading(bandit=registry.learns_from_scores(agent))
    groups = {"run": Options, "agent": agent.Config, **more, "reading": reading}
    if early.config:
        stored = StoredSettings.read(early.config)
        groups["run"] = stored.options(env_given=early.env is not None)
        groups["agent"] = stored.config_for(agent)
        groups["reading"] = settings.from_json(Reading, stored.folder.record.data.reading, early.config)
    elif preset_name:
        preset = _preset(registry.stock_of(agent) or registry.name_of(agent), preset_name)
        groups["run"] = Options(**preset.keywords)
        groups["agent"] = agent.Config(**preset.config)
        _log.info(f"Settings from {preset.source}.")
        if preset.differences:
            _log.info(f"Still different: {'; '.join(preset.differences)}.")
    if early.init_from and not early.config and early.data and sources.is_table(early.data[0]):
        groups["reading"] = Reading(**reading_of(find_runs(early.init_from)[0].record, early.data[0]))
    return groups


def _refuse_shared_flags(agent: str, config: type, groups: Sequence[type]) -> None:
    taken = {field.name for group in groups for field in dataclasses.fields(group)}
    if shared := [field.name for field in dataclasses.fields(config) if field.name in taken]:
        raise InputError(f"{agent}: {settings.flag(shared[0])} is a flag of the command. Rename it in the Config")


def _preset(agent: str, typed: str) -> presets.Preset:
    variant, _, dataset = typed.lower().partition(":")
    if variant not in presets.VARIANTS:
        return presets.preset(agent, typed)
    if presets.VARIANTS[variant] != agent:
        raise InputError(f"{variant} is a setting of {presets.VARIANTS[variant]}, not of {agent}")
    return presets.preset(variant, dataset)


def _ask_for_agent(command: str, args: list[str]) -> None:
    agents = text_table(["AGENT", ""], [(name, agent.Config.__doc__) for name, agent in registry.BUILT_IN.items()])
    usage = f"jaxrl-offline {command} AGENT --data DATA --out DIR [--help]\n\n{agents}\n\nAGENT may also be a .py file."
    if not {"-h", "--help"} & set(args):
        raise InputError(f"Name the agent first: {usage}")
    print(f"Usage: {usage}")
    raise SystemExit(0)


def report(results: list[Result], as_json: bool, rules: Mapping[str, Sequence[str]] | None = None) -> int:
    """Prints the runs, with the `rules` of those that have one, and gives the exit status."""
    rules = rules or {}
    if as_json:
        console.print_json(
            {"runs": [dataclasses.asdict(x) | ({"rule": rules[x.path]} if x.path in rules else {}) for x in results]}
        )
    else:
        rows = [(r.path, r.status, r.step, r.steps_per_second, r.return_mean, r.normalized_score) for r in results]
        print(text_table(["run", "status", "step", "steps/s", "return", "score"], rows))
        for path, lines in rules.items():
            print("\n".join(["", f"The rule of {path}:", *lines]))
        for result in results:
            for warning in result.warnings:
                print(f"Warning: {result.path}: {warning}.")
    return int(any(result.status == "diverged" for result in results))
