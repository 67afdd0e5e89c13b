"""The contents of config.json, and whether a folder's stored one allows a run to continue."""

import dataclasses
import functools
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

import jax

import jaxrl_offline
from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.agents.code_hash import code_hash, is_unchanged
from jaxrl_offline.data.names import listed, short_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.runs.folder import ACTION_FLAGS, FORMAT_VERSION, RunFolder, offline_steps
from jaxrl_offline.runs.options import LEARNING_OPTIONS, FineTuning, Options
from jaxrl_offline.training.problem import Problem

# These have places of their own, or say only where a process sends its metrics and how it packs its runs.
_NOT_AMONG_OPTIONS = ("env", "steps", "seeds", "eval_episodes", "bfloat16", "matmul_precision", "stack", "wandb")


def describe_run(agent: registry.Definition, config: Any, problem: Problem, options: Options) -> dict[str, Any]:
    """What the seeds of one setting share, wherever they are trained."""
    given = settings.to_json(dataclasses.replace(options, env=None))
    return {
        "format_version": FORMAT_VERSION,
        "agent": registry.name_of(agent),
        "agent_hash": code_hash(agent),
        "config": settings.to_json(settings.resolve(config, options.total_steps)),
        "scheduled": [field.name for field in settings.scheduled_fields(config)],
        "options": {name: value for name, value in given.items() if name not in _NOT_AMONG_OPTIONS},
        "spec": settings.to_json(problem.spec),
        "action_space": settings.to_json(problem.action_space),
        "states": problem.data.states,
        "layout": problem.data.layout,
        "schema": problem.schema and problem.schema.to_json(),
        "logged_actions": None if (logged := problem.scaler.logged_actions) is None else logged.tolist(),
        "data": {
            "source": problem.data.source,
            "path": str(file.resolve()) if os.path.exists(file := Path(problem.data.source)) else None,
            "reading": problem.data.reading,
            "regenerated": problem.data.regenerated,
            "masked": problem.data.legal is not None and not problem.data.legal.all(),
            "fingerprint": problem.data.fingerprint,
            "return_mean": float(problem.data.episode_returns.mean()),
        },
        "env": problem.env,
        "reference_returns": problem.reference_returns,
        "eval_episodes": int(options.eval_episodes),
        "bfloat16": bool(options.bfloat16),
        "matmul_precision": options.matmul_precision,
    }


@functools.cache
def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "gymnasium")}
    return {"jaxrl-offline": jaxrl_offline.__version__, "python": platform.python_version(), **versions}


def describe_machine(problem: Problem) -> dict[str, Any]:
    return {"versions": _versions() | problem.simulator_versions, "device": jax.devices()[0].device_kind}


def dataset_of(description: dict[str, Any]) -> str:
    """The name of a run's data in a table."""
    data = description["data"]
    task = data["reading"].get("ogbench_task")  # the tasks share a file
    return (task or short_name(data["source"])) + " (regenerated)" * bool(data["regenerated"])


def settings_of(description: dict[str, Any]) -> dict[str, Any]:
    """Everything that tells one method from another, in one flat dict. An agent's own names win."""
    built_in = registry.BUILT_IN.get(description["agent"])
    own = (dataclasses.asdict(built_in.Config()) if built_in else {}) | description["config"]
    others = {name: description["options"][name] for name in (*LEARNING_OPTIONS, "online_steps")}
    others["reward_scale"] = others["reward_scale"] or 1.0
    others["last_rows"] = None if others["last_rows"] == "drop" else others["last_rows"]
    others |= {"steps": offline_steps(description)} | {x: description[x] for x in ("eval_episodes", "bfloat16")}
    others |= {f"action_{name}": bound for name, bound in description["action_space"].items()}
    if not built_in:
        others["code"] = description["agent_hash"] and "+".join(x[:8] for x in description["agent_hash"].split("+"))
    merged = own | {f"run_{name}" if name in own else name: value for name, value in others.items()}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in merged.items()}


def check_seeds_unchanged(out: Path, wanted: dict[str, Any], agent: registry.Definition, config: Any) -> None:
    """Every seed in `out` counts, asked for or not, because what stands side by side gets averaged."""
    if (out / "config.json").exists():
        raise InputError(f"{out} is a single run. Give --out the folder that holds its seed-N folders")
    folders = seeds_in(out)
    for folder in folders:
        check_unchanged(folder, wanted, config)
        check_code(folder, agent)


def check_code(folder: RunFolder, agent: registry.Definition) -> None:
    """Weights that one version of an agent has trained are not another's to train on."""
    description = folder.description()
    if description["agent_hash"] and not is_unchanged(agent, description):
        raise InputError(f"{folder.edited_agent()}, or use another --out")


def seeds_in(out: Path) -> list[RunFolder]:
    return [RunFolder(file.parent) for file in sorted(out.glob("seed-*/config.json"))]


def check_length(folder: RunFolder, step: int, options: Options) -> None:
    """Refuses to go on from `step` if the steps up to it would have been other ones."""
    switch = folder.switch()
    if switch is not None and step > switch and options.steps != switch:
        raise InputError(f"{folder.path} went online at step {switch:,}, so it needs --steps {switch}")
    if switch is not None and step > max(switch, options.total_steps):
        raise InputError(f"{folder.path} is at step {step:,}, past --online-steps {options.online_steps:,}")
    if step > options.steps and options.steps != switch:
        raise InputError(f"{folder.path} is at step {step:,}, past --steps {options.steps:,}")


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

    columns = [description["schema"] and description["schema"]["features"] for description in (stored, wanted)]
    if all(columns) and columns[0] != columns[1]:
        return [f"the observations were {listed(columns[0])}, now {listed(columns[1])}"]
    if stored["logged_actions"] != wanted["logged_actions"] and stored["action_space"] == wanted["action_space"]:
        return ["it had other discrete actions to choose from (see --num-actions)"]

    def flags(description: dict[str, Any]) -> dict[tuple[str, str], Any]:
        own = settings.to_json(settings.from_json(type(config), description["config"], source))
        run = {ACTION_FLAGS[name]: bound for name, bound in description["action_space"].items()}
        run |= {name: description["options"][name] for name in LEARNING_OPTIONS}
        if not (stored["options"]["online_steps"] and wanted["options"]["online_steps"]):
            run |= vars(FineTuning())
        run |= {name: description[name] for name in ("env", "eval_episodes", "bfloat16")}
        if wanted["matmul_precision"]:
            run["matmul_precision"] = description["matmul_precision"]
        return {("agent", name): x for name, x in own.items()} | {("run", name): x for name, x in run.items()}

    before = flags(stored)
    differences = []
    for (owner, name), now in flags(wanted).items():
        if (was := before.get((owner, name))) != now:
            hint = f" (it follows --steps; pass {settings.flag(name)} {was} to extend)"
            differences.append(f"{settings.flag(name)} was {was}, now {now}{hint * (name in wanted['scheduled'])}")
    return differences
