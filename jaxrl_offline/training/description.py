"""The contents of config.json, and whether a folder's stored one allows a run to continue."""

import functools
import importlib.metadata
import platform
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

import jaxrl_offline
from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.folder import FORMAT_VERSION, RunFolder
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.problem import Problem


def describe_run(agent: ModuleType, config: Any, problem: Problem, options: Options) -> dict[str, Any]:
    """What the seeds of one setting share, wherever they are trained."""
    return {
        "format_version": FORMAT_VERSION,
        "agent": registry.name_of(agent),
        "config": settings.to_json(settings.resolve(config, options.steps)),
        "spec": settings.to_json(problem.spec),
        "action_space": settings.to_json(problem.action_space),
        "states": problem.data.states,
        "layout": problem.data.layout,
        "data": {
            "source": problem.data.source,
            "fingerprint": problem.data.fingerprint,
            "return_mean": float(problem.data.episode_returns.mean()),
        },
        "env": problem.env,
        "reference_returns": problem.reference_returns,
        "eval_episodes": int(options.eval_episodes),
        "bfloat16": bool(options.bfloat16),
    }


@functools.cache
def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "gymnasium")}
    return {"jaxrl-offline": jaxrl_offline.__version__, "python": platform.python_version(), **versions}


def describe_machine() -> dict[str, Any]:
    return {
        "versions": _versions(),
        "device": jax.devices()[0].device_kind,
        "matmul_precision": jax.default_matmul_precision.value or "default",
    }


def check_seeds_unchanged(out: Path, wanted: dict[str, Any], config: Any) -> None:
    """Every seed in `out` counts, asked for or not, because what stands side by side gets averaged."""
    if (out / "config.json").exists():
        raise InputError(f"{out} is a single run. Give --out the folder that holds its seed-N folders")
    for existing in sorted(out.glob("seed-*/config.json")):
        check_unchanged(RunFolder(existing.parent), wanted, config)


def check_unchanged(folder: RunFolder, wanted: dict[str, Any], config: Any) -> None:
    """Refuses a folder whose run had other settings or data, and names every difference."""
    stored = folder.description()
    differences = _differences(stored, wanted, config, str(folder.config_file))
    if differences:
        raise InputError(f"{folder.path} holds a different run: {'; '.join(differences)}. Use another --out")


def _differences(stored: dict[str, Any], wanted: dict[str, Any], config: Any, source: str) -> list[str]:
    if stored["agent"] != wanted["agent"]:
        return [f"the agent was {stored['agent']}, now {wanted['agent']}"]
    if stored["data"]["fingerprint"] != wanted["data"]["fingerprint"]:
        return [
            f"the data in {wanted['data']['source']} differ from those it was trained on ({stored['data']['source']})"
        ]

    def flags(description: dict[str, Any]) -> dict[str, Any]:
        own = settings.to_json(settings.from_json(type(config), description["config"], source))
        bounds = {
            "num_actions" if name == "count" else f"action_{name}": bound
            for name, bound in description["action_space"].items()
        }
        return own | bounds | {name: description[name] for name in ("env", "eval_episodes", "bfloat16")}

    before = flags(stored)
    now = flags(wanted)
    scheduled = {field.name for field in settings.scheduled_fields(config)}
    return [
        f"{settings.flag(name)} was {before.get(name)}, now {now[name]}"
        + (f" (it follows --steps; pass {settings.flag(name)} {before[name]} to extend)" if name in scheduled else "")
        for name in now
        if before.get(name) != now[name]
    ]
