"""How good the policies are that `improve` names, and how often its verdict is wrong, where the truth is known."""

import dataclasses
import json
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline.data import Discrete
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.experiments.studies.commands import Main, printed
from jaxrl_offline.experiments.studies.improve import development, held_out
from jaxrl_offline.experiments.studies.improve.world import Value, World
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import real, static

WORLDS: dict[str, World] = development.WORLDS | held_out.WORLDS

_STANDARD_ERRORS = 2
_USUAL_AGENTS = {True: ("bc", "cql", "awac"), False: ("bc", "td3bc", "iql")}  # by whether the actions are discrete


@dataclasses.dataclass(frozen=True)
class Settings:
    """What improve gains, and how often it misleads, in worlds whose true values are known."""

    worlds: tuple[str, ...] = tuple(held_out.WORLDS)
    """The worlds to run. hopper is one too, and needs --policies."""
    policies: Path | None = None
    """A folder with dope_hopper_3.npz."""
    logs: int = static(3, at_least=1)
    """Logs of each world."""
    minutes: float = real(10, at_least=0.1)
    """The --minutes of improve."""
    usual_steps: int = static(10_000, at_least=0)
    """Steps of each agent in the usual practice, which is run on each world's first log. 0 leaves it out."""
    seed: int = static(0, at_least=0)
    """The number of the first log."""


def _usual_practice(main: Main, world: World, file: Path, steps: int) -> float:
    """Trains three agents at their defaults, and measures the one that FQE values most."""
    runs = file.with_name("usual")
    for agent in _USUAL_AGENTS[isinstance(load_dataset(file).action_space, Discrete)]:
        printed(main, ["train", agent, "--data", file, "--out", runs / agent, "--holdout", 0.3, "--steps", steps])
    answer = json.loads(printed(main, ["ope", "policy", runs, "--estimator", "fqe", *world.flags, "--json"]))
    return world.value(load_policy(max(answer["ranking"], key=lambda x: x["value"])["path"])).mean


def _trial(main: Main, name: str, world: World, log: int, settings: Settings, logged: Value) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        # Seeded by name, so that a world's logs do not depend on which others run.
        file = world.write(Path(scratch), (zlib.crc32(name.encode()) + log) % 2**30)
        out = Path(scratch, "out")
        began = time.process_time()
        command = ["improve", file, "--out", out, "--minutes", settings.minutes, *world.flags, "--json"]
        answer = json.loads(printed(main, command))
        spent = time.process_time() - began
        named = world.value(load_policy(answer["run"]))
        ladder = [world.value(load_policy(out / x["run"], step=x["step"])).mean for x in answer["candidates"]]
        usual = None
        if settings.usual_steps and log == settings.seed:
            usual = _usual_practice(main, world, file, settings.usual_steps) - logged.mean
    [chosen] = [value for value, x in zip(ladder, answer["candidates"], strict=True) if x["chosen"]]
    noise = _STANDARD_ERRORS * np.hypot(named.standard_error, logged.standard_error)
    return {
        "world": name,
        "log": log,
        "verdict": answer["verdict"],
        "estimator": answer["estimator"],
        "logging": logged.mean,
        "best gain": max(ladder) - logged.mean,
        "chosen gain": chosen - logged.mean,
        "named gain": named.mean - logged.mean,
        "usual gain": usual,
        "noise": noise,
        "worse": bool(named.mean < logged.mean - noise),
        "false better": answer["verdict"] == "better" and chosen <= logged.mean,
        "CPU minutes": round(spent / 60, 1),
    }


def summary(rows: Rows) -> dict[str, Any]:
    """Sums up the logs of one world."""
    best, chosen, named, noise = (
        np.mean(column(rows, name)) for name in ("best gain", "chosen gain", "named gain", "noise")
    )
    return {
        "world": rows[0]["world"],
        "logs": len(rows),
        "logging": rows[0]["logging"],
        "best gain": best,
        "chosen gain": chosen,
        "named gain": named,
        "share": named / best if best > noise else None,
        "usual gain": rows[0]["usual gain"],
        "better": column(rows, "verdict").count("better"),
        "false better": sum(column(rows, "false better")),
        "worse": sum(column(rows, "worse")),
        "CPU minutes": max(column(rows, "CPU minutes")),
    }


def run(settings: Settings, main: Main) -> Report:
    worlds = WORLDS | ({"hopper": held_out.hopper(settings.policies)} if settings.policies else {})
    for name in settings.worlds:
        if name not in worlds:
            remedy = "It needs --policies." if name == "hopper" else suggestion(name, worlds)
            raise InputError(f"There is no world {name!r}. {remedy}")
    logs = range(settings.seed, settings.seed + settings.logs)
    by_world = []
    for name in settings.worlds:
        logged = worlds[name].value(None)
        by_world.append([_trial(main, name, worlds[name], log, settings, logged) for log in logs])
    trials = [row for rows in by_world for row in rows]

    def draw(axes: Any) -> None:
        shown = [row for row in trials if row["best gain"] > row["noise"]]
        axes.plot([row["named gain"] / row["best gain"] for row in shown], column(shown, "world"), "o")
        axes.axvline(0.8, color="0.7", zorder=0)
        axes.set(xlabel="gain of the named run, as a share of the best candidate's")

    notes = [
        *(f"{name}: {worlds[name].summary}." for name in settings.worlds),
        "Gains are true ones: of the ladder's best candidate, of the chosen one, and of the run that is named.",
        "A run is worse if it is over two standard errors of the rollouts below the logging policy.",
    ]
    return Report({"Logs": trials, "Worlds": [summary(rows) for rows in by_world]}, notes, draw)
