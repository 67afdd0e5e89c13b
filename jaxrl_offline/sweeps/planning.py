"""Turning a sweep into jobs. Everything is checked here, before any run starts and without an accelerator."""

import collections
import dataclasses
import functools
import json
import os
import urllib.parse
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.data.sources import Source, load_dataset, short_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.sweeps.jobs import Job, Trial
from jaxrl_offline.sweeps.search import Search
from jaxrl_offline.training import Options, Result, RunFolder
from jaxrl_offline.training.description import check_seeds_unchanged, describe_run
from jaxrl_offline.training.problem import Problem

_LONGEST_NAME = 200


def sweep(
    agent: str | ModuleType,
    data: Source | list[Source],
    out: str | os.PathLike,
    config: Any = None,
    search: Search | None = None,
    *,
    progress: bool = False,
    **options: Any,
) -> list[Result]:
    """Trains every run of `plan` on this machine, and skips or resumes those that are in `out`."""
    jobs = plan(agent, data, out, config, search, **options)
    for job in jobs:
        job.run(progress)
    return [result for job in jobs for result in job.results()]


def plan(
    agent: str | ModuleType,
    data: Source | list[Source],
    out: str | os.PathLike,
    config: Any = None,
    search: Search | None = None,
    *,
    reading: dict[str, Any] | None = None,
    **options: Any,
) -> list[Job]:
    """A job for each dataset and each choice of static settings, with runs in `out`/DATASET/AGENT/SETTINGS/seed-N.

    `search` varies `config`, `reading` holds keywords of `load_dataset`, and the rest is as in `train`.
    """
    module = registry.find(agent)
    chosen = Options(**options)
    out = Path(out).expanduser()
    sources = list(data) if isinstance(data, list | tuple) else [data]
    name = registry.name_of(module)
    chosen.check()
    base = settings.config_of(module.Config, config)
    points = (search or Search()).points(base, len(sources) * len(chosen.seeds))
    configs = [dataclasses.replace(base, **point) for point in points]
    earlier = _folders_in(out, module)
    jobs = []
    datasets: dict[str, str] = {}
    for source in sources:
        problem = Problem.create(load_dataset(source, **reading or {}), chosen)
        dataset = short_name(problem.data.source)
        fingerprint = problem.data.fingerprint
        if fingerprint in datasets:
            raise InputError(f"{problem.data.source} holds the same data as {datasets[fingerprint]}")
        if dataset in datasets.values():
            dataset += f"-{fingerprint[:8]}"
        datasets[fingerprint] = dataset

        programs: dict[Any, list[Trial]] = collections.defaultdict(list)
        taken = set()
        for point, config in zip(points, configs, strict=True):
            if (program := jax.tree.structure(config)) not in programs:
                jax.eval_shape(functools.partial(_refuse_if_meaningless, module, config, problem))
            wanted = describe_run(module, config, problem, chosen)
            folder = earlier.get(_identity(wanted, module)) or out / _quoted(dataset) / _quoted(name) / _name(point)
            if folder not in taken:
                _check_folder(folder, wanted, config, chosen)
                taken.add(folder)
                programs[program] += [Trial(folder / f"seed-{x}", x, settings.to_json(config)) for x in chosen.seeds]
        for trials in programs.values():
            static = [x.name for x in dataclasses.fields(base) if x.name in points[0] and not settings.is_traced(x)]
            label = " ".join([name, dataset, *settings.assignments({x: trials[0].config[x] for x in static})])
            jobs.append(Job(label, agent, source, reading or {}, fingerprint, chosen, tuple(trials)))
    return jobs


def _refuse_if_meaningless(module: ModuleType, config: Any, problem: Problem) -> None:
    module.make(config, problem.spec)


def _check_folder(folder: Path, wanted: dict[str, Any], config: Any, options: Options) -> None:
    check_seeds_unchanged(folder, wanted, config)
    for run in (RunFolder(folder / f"seed-{seed}") for seed in options.seeds):
        if run.config_file.exists() and (step := run.result().step) > options.steps:
            raise InputError(f"{run.path} is at step {step:,}, past --steps {options.steps:,}")


def _folders_in(out: Path, module: ModuleType) -> dict[str, Path]:
    """Earlier runs are found by what they are, because a wider grid would give them other names."""
    runs: Iterable[RunFolder] = (RunFolder(file.parent) for file in sorted(out.glob("**/seed-*/config.json")))
    described = ((run.description(), run.path.parent) for run in runs)
    return {_identity(x, module): folder for x, folder in described if x["agent"] == registry.name_of(module)}


def _identity(description: dict[str, Any], module: ModuleType) -> str:
    config = settings.to_json(module.Config()) | description["config"]
    return json.dumps([description["data"]["fingerprint"], description["env"], config], sort_keys=True)


def _name(point: dict[str, Any]) -> str:
    name = _quoted(",".join(sorted(settings.assignments(point))))
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}-{zlib.crc32(name.encode()):08x}"


def _quoted(name: str) -> str:
    return urllib.parse.quote(name, safe="=,+ ")
