"""What train and sweep share: the agent's name, a preset or a stored run, and the flags that follow from them."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tyro

from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.cli import console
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
    preset: str | None = None
    """Start from the agent's published settings for a D4RL or OGBench dataset, such as hopper-medium-v2. awr also has
    the preset quick. cal-ql:DATASET and rlpd:DATASET fine-tune online. Other flags override it.
    """
    config: Path | None = None
    """Repeat a stored run: its config.json or its folder gives the agent, data and flags. Other flags override it."""
    json: bool = False
    """Print one JSON object in place of the table."""


@dataclasses.dataclass(frozen=True)
class _Early:
    """The flags that decide the others' defaults."""

    preset: str | None = None
    config: str | None = None
    env: str | None = None
    data: str | None = None
    init_from: str | None = None


def parse(command: str, args: list[str], base: type, **groups: Any) -> tuple[str, Any]:
    """Returns the agent's name or file, and the parsed flags with the groups `run`, `agent` and `reading`."""
    early, _ = tyro.cli(_Early, args=args, return_unknown_args=True, add_help=False)
    named = bool(args) and not args[0].startswith("-")
    if not (named or early.config):
        _ask_for_agent(command, args)
    name = args[0] if named else StoredSettings.read(str(early.config)).agent
    agent = registry.find(name)
    args = args[named:]

    groups = {
        "run": Options,
        "agent": agent.Config,
        **groups,
        "reading": Reading(bandit=registry.learns_from_scores(agent)),
    }
    if early.config:
        if early.preset:
            raise InputError("--preset and --config each give all the settings. Choose one")
        stored = StoredSettings.read(early.config)
        data = stored.folder.record.data
        groups["run"] = stored.options(env_given=early.env is not None)
        groups["agent"] = stored.config_for(agent)
        groups["reading"] = settings.from_json(Reading, data.reading, early.config)
        args = args if early.data else [*args, "--data", data.source]
    elif early.preset:
        preset = _preset(registry.name_of(agent), early.preset)
        groups["run"] = Options(**preset.keywords)
        groups["agent"] = agent.Config(**preset.config)
        _log.info(f"Settings from {preset.source}.")
        if preset.differences:
            _log.info(f"Still different: {'; '.join(preset.differences)}.")

    if early.init_from and not early.config and early.data and sources.is_table(early.data):
        groups["reading"] = Reading(**reading_of(find_runs(early.init_from)[0].record, early.data))

    _refuse_shared_flags(name, agent.Config, [base, *(x for title, x in groups.items() if title != "agent")])
    arguments = console.with_groups(base, **groups)
    flags: Any = console.parse(arguments, f"{command} {name}", args, agent.Config.__doc__)
    return name, flags


def _refuse_shared_flags(agent: str, config: type, groups: list[Any]) -> None:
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
