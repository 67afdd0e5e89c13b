"""jaxrl-offline evaluate RUN"""

import dataclasses
from pathlib import Path
from typing import Any

import tyro

from jaxrl_offline import envs, settings
from jaxrl_offline.cli import console, steps
from jaxrl_offline.envs import simulators, video
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.ope.policy.candidates import chosen_steps
from jaxrl_offline.policy.loading import policy_of
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.reports.text import text_table
from jaxrl_offline.runs.folder import RunFolder, find_runs


@dataclasses.dataclass(frozen=True)
class _Arguments:
    """Roll stored policies out in a simulator.

    It also takes the agent's settings for acting: --target-return for dt, --act-samples for bear and ifql, and
    --flow-steps for ifql.
    """

    run: tyro.conf.Positional[Path]
    """A run, or a folder of runs."""
    env: str | None = None
    """The simulator. Unset: the one that the run was trained with."""
    episodes: int = 10
    """Episodes for each run."""
    seed: int | None = None
    """Seed of the start states. Unset: the run's seed, as in training."""
    step: tuple[str, ...] = ()
    """The steps of kept policies, or all. Unset: the latest."""
    video: Path | None = None
    """Record the first episode in this .mp4 or .gif file. Several policies get numbered files."""
    agent: Path | None = None
    """The file of the agent, if it is not built in."""
    json: bool = False
    """Print one JSON object in place of the table."""


def main(args: list[str]) -> None:
    args, acting = _apart(args)
    flags = console.parse(_Arguments, "evaluate", args)
    if flags.video:
        video.check_video_path(flags.video)
        video.draw_without_screen()
    wanted = steps.parse(flags.step)
    chosen = [(folder, step) for folder in find_runs(flags.run) for step in chosen_steps(folder, wanted)]
    runs = [_evaluate(*policy, flags, acting, _film_of(flags.video, i, len(chosen))) for i, policy in enumerate(chosen)]
    if flags.json:
        # A single run's figures also stand at the top level.
        console.print_json((runs[0] if len(runs) == 1 else {}) | {"runs": runs})
    else:
        names = ["path", "status", "step", "env", "return_mean", "return_std", "normalized_score"]
        header = ["run", "status", "step", "env", "return", "std", "score"]
        if any(run["success_rate"] is not None for run in runs):
            names.append("success_rate")
            header.append("success")
        print(text_table(header, [[run[name] for name in names] for run in runs]))
        for run in runs if flags.video else ():
            print(f"Wrote {run['video']}: {run['path']} at step {run['step']:,}")


def _apart(args: list[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out the flags that the command does not have, each with its value. Only the agent can know them."""
    known = {"help", *(field.name for field in dataclasses.fields(_Arguments))}
    own, acting = [], {}
    for word in (words := iter(args)):
        flag, equals, value = word.partition("=")
        name = flag[2:].replace("-", "_")
        if word.startswith("--") and name.removeprefix("no_") not in known:
            acting[name] = value if equals else next(words, "")
        else:
            own.append(word)
    return own, acting


def _value(policy: Policy, name: str, text: str) -> Any:
    if name not in (allowed := policy.deployed.agent.acting_settings):
        flags = map(settings.flag, [*allowed, *(field.name for field in dataclasses.fields(_Arguments)[1:])])
        raise InputError(f"This agent does not act by {settings.flag(name)}. {suggestion(settings.flag(name), flags)}")
    try:
        return settings.parse(settings.types_of(type(policy.deployed.config))[name], text)
    except ValueError as error:
        raise InputError(f"{settings.flag(name)} cannot be {text!r}. {error}") from None


def _film_of(path: Path | None, index: int, count: int) -> Path | None:
    return path.with_stem(f"{path.stem}-{index + 1}") if path and count > 1 else path


def _evaluate(folder: RunFolder, step: int, flags: _Arguments, acting: dict[str, str], film: Path | None) -> dict:
    stored = folder.result()
    record = folder.record
    env = flags.env or record.env
    if env is None:
        raise InputError(f"{folder.path} was trained without a simulator. Name one with --env")
    if not flags.env:
        simulators.refuse_import(env, folder.config_file)
    policy = policy_of(folder, flags.agent, step)
    policy = policy.with_settings(**{name: _value(policy, name, text) for name, text in acting.items()})
    simulators.interface_of(env)[0].require(policy.interface, env, folder.path)
    seed = stored.seed if flags.seed is None else flags.seed
    result = envs.evaluate(policy, env, flags.episodes, seed)
    if film:
        envs.record_video(policy, env, film, seed)
    reference = record.reference_returns if env == record.env else None
    return {
        "path": stored.path,
        "status": stored.status,
        "step": step,
        "env": env,
        "acting": {name: getattr(policy.deployed.config, name) for name in policy.deployed.agent.acting_settings},
        "return_mean": result.return_mean,
        "return_std": result.return_std,
        "normalized_score": result.score(reference),
        "success_rate": result.success_rate,
        "returns": result.returns.tolist(),
        "video": film and str(film),
    }
