"""What train and sweep share: the agent's name, a preset, and the flags that follow from them."""

import argparse
import dataclasses
import logging
from types import ModuleType
from typing import Any

from jaxrl_offline import training
from jaxrl_offline.agents import registry
from jaxrl_offline.cli import console
from jaxrl_offline.data import Reading
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments import presets
from jaxrl_offline.reports import text_table

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shared:
    preset: str | None = None
    """Start from the agent's published settings for a D4RL dataset, such as hopper-medium-v2. Other flags win."""
    json: bool = False
    """Print one JSON object in place of the table."""


def parse(command: str, args: list[str], base: type, **groups: Any) -> tuple[ModuleType, Any]:
    """The agent, and the flags with the groups `run`, `agent` and `reading`."""
    if not args or args[0].startswith("-"):
        agents = text_table(["AGENT", ""], [(name, agent.Config.__doc__) for name, agent in registry.BUILT_IN.items()])
        usage = (
            f"jaxrl-offline {command} AGENT --data DATA --out DIR [--help]\n\n{agents}\n\nAGENT may also be a .py file."
        )
        if not {"-h", "--help"} & set(args):
            raise InputError(f"Name the agent first: {usage}")
        print(f"Usage: {usage}")
        raise SystemExit(0)

    agent = registry.find(args[0])
    defaults = {}
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--preset", nargs="?")
    if dataset := early.parse_known_args(args)[0].preset:
        preset = presets.preset(registry.name_of(agent), dataset)
        defaults = {"run": training.Options(env=preset.env, steps=preset.steps), "agent": agent.Config(**preset.config)}
        _log.info(f"Settings from {preset.source}.")
    groups = {"run": training.Options, "agent": agent.Config, **groups, "reading": Reading} | defaults
    arguments = console.with_groups(base, **groups)
    return agent, console.parse(arguments, f"{command} {args[0]}", args[1:], agent.Config.__doc__)


def report(results: list[training.Result], as_json: bool) -> int:
    """Prints the runs, and gives the exit status."""
    if as_json:
        console.print_json({"runs": [dataclasses.asdict(result) for result in results]})
    else:
        rows = [(r.path, r.status, r.step, r.steps_per_second, r.return_mean, r.normalized_score) for r in results]
        print(text_table(["run", "status", "step", "steps/s", "return", "score"], rows))
        for result in results:
            for warning in result.warnings:
                print(f"Warning: {result.path}: {warning}.")
    return int(any(result.status == "diverged" for result in results))
