"""Turning a sweep into jobs. Everything is checked here, before any run starts and without an accelerator."""

import collections
import dataclasses
import functools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.agents import registry
from jaxrl_offline.agents.code_hash import code_hash
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.columns.names import short_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.sharded import open_dataset
from jaxrl_offline.io.sources import Source
from jaxrl_offline.runs import request
from jaxrl_offline.runs.folder import Result, RunFolder
from jaxrl_offline.runs.options import LEARNING_OPTIONS
from jaxrl_offline.runs.origin import Origin, command_line
from jaxrl_offline.runs.record import RunRecord
from jaxrl_offline.runs.resuming import as_before, check_length, check_seeds_unchanged
from jaxrl_offline.sweeps.jobs import Job, Trial
from jaxrl_offline.sweeps.search import Search
from jaxrl_offline.training import preflight, stages
from jaxrl_offline.training.monitoring import Callback
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.sources import rotation, simulator

_log = logging.getLogger(__name__)

Point = dict[str, Any]


def sweep(
    agent: str | registry.Definition,
    data: Source | list[Source],
    out: str | os.PathLike,
    config: Any = None,
    search: Search | None = None,
    *,
    progress: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> list[Result]:
    """Trains every run of `plan` on this machine, and skips or resumes those that are in `out`.

    `results_frame` turns the results into a DataFrame.
    """
    jobs = plan(agent, data, out, config, search, **options)
    for job in jobs:
        job.run(progress, callback)
    return [result for job in jobs for result in job.results()]


def plan(
    agent: str | registry.Definition,
    data: Source | list[Source],
    out: str | os.PathLike,
    config: Any = None,
    search: Search | None = None,
    *,
    reading: dict[str, Any] | None = None,
    announce: bool = True,
    **options: Any,
) -> list[Job]:
    """Plans a job for each dataset and choice of static settings, with runs in `out`/DATASET/AGENT/SETTINGS/seed-N.

    `search` varies `config`, `reading` holds keywords of `load_dataset`, and the rest is as in `train`.
    `announce` logs the notes on the data. With a `mix`, the datasets are the logs of one.
    """
    definition = registry.find(agent)
    base, chosen = request.resolve(definition, config, options)
    if chosen.data_parallel and jax.distributed.is_initialized():
        raise InputError("A sweep splits batches over the devices of one host. For several hosts, use train")
    sources = list(data) if isinstance(data, list | tuple) else [data]
    points = (search or Search()).points(base, len(sources) * len(chosen.seeds))
    if chosen.mix or "mix" in points[0]:
        sources = [tuple(sources)]
    planner = _Planner(definition, base, files.path(out))
    code: dict[str, Any] = {
        "agent_hash": code_hash(definition),
        "as_planned": (definition, Origin.now(definition, command_line())),
    }
    jobs = []
    for source in sources:
        logged, own = as_before(open_dataset(source, **reading or {}), source, chosen, planner.earlier_runs)
        dataset = None
        for preprocessing, its_points in _by_preprocessing(points, base).items():
            varied = dataclasses.replace(own, **dict(preprocessing))
            varied.check()
            problem = Problem.create(logged, varied, announce=announce and dataset is None)
            if dataset is None and problem.env is None and chosen.env is None:
                _log.warning(
                    f"{logged.source} names no simulator, so its runs get no score. See --env and table --ope."
                )
            dataset = dataset or planner.name_dataset(problem.data, problem.fingerprint)
            for label, trials in planner.programs(problem, dataset, its_points):
                about_data = source, reading or {}, problem.fingerprint
                jobs.append(
                    Job(label, agent, *about_data, problem.options, trials, files.path(out) / stages.FOLDER, **code)
                )
    return jobs


def _by_preprocessing(points: list[Point], config: Any) -> dict[tuple, list[Point]]:
    groups = collections.defaultdict(list)
    for point in points:
        groups[tuple((name, value) for name, value in point.items() if name not in vars(config))].append(point)
    return groups


class _Planner:
    """Gives each setting on each dataset a folder."""

    def __init__(self, agent: registry.Definition, base: Any, out: Path) -> None:
        self._agent = agent
        self._agent_name = registry.name_of(agent)
        self._base = base
        self._out = out
        self._datasets: dict[str, str] = {}
        self._taken: set[Path] = set()
        stored = (RunFolder(file.parent) for file in sorted(out.glob("**/seed-*/config.json")))
        self.earlier_runs = [run for run in stored if run.record.agent == self._agent_name]
        # Earlier runs are found by what they are, because a wider grid would give them other names.
        self._earlier = {self._identity(run.record): run.path.parent for run in self.earlier_runs}

    def name_dataset(self, data: Dataset, fingerprint: str) -> str:
        if fingerprint in self._datasets:
            raise InputError(f"{data.source} holds the same data as {self._datasets[fingerprint]}")
        name = data.source if data.logs else short_name(data.source)
        if name in self._datasets.values():
            name += f"-{fingerprint[:8]}"
        self._datasets[fingerprint] = name
        return name

    def programs(self, problem: Problem, dataset: str, points: list[Point]) -> Iterator[tuple[str, tuple[Trial, ...]]]:
        """Groups the trials that can share a compiled program, each group under a label."""
        traced = {field.name for field in dataclasses.fields(self._base) if settings.is_traced(field)}
        labels: dict[Any, str] = {}
        trials: dict[Any, list[Trial]] = collections.defaultdict(list)
        for point in points:
            config = dataclasses.replace(self._base, **{k: x for k, x in point.items() if k in vars(self._base)})
            jax.eval_shape(functools.partial(self._refuse_if_meaningless, config, problem))
            if (program := jax.tree.structure(config)) not in labels:
                preflight.check_size(self._agent, config, problem)
                rotation.check(self._agent, config, problem)
                simulator.check(self._agent, config, problem)
                if not labels:
                    preflight.check_data(self._agent, config, problem)
                problem.check_warm_start(self._agent, config)
                static = settings.assignments({name: x for name, x in point.items() if name not in traced})
                labels[program] = " ".join([self._agent_name, dataset, *static])
            wanted = problem.record_of(self._agent, config)
            new = self._out / _quoted(dataset) / _quoted(self._agent_name) / _name(point)
            if (folder := self._earlier.get(self._identity(wanted), new)) not in self._taken:
                _check_folder(folder, wanted, self._agent)
                self._taken.add(folder)
                trials[program] += [
                    Trial(folder / f"seed-{x}", x, settings.to_json(config)) for x in problem.options.seeds
                ]
        return ((labels[program], tuple(own)) for program, own in trials.items())

    def _refuse_if_meaningless(self, config: Any, problem: Problem) -> None:
        self._agent.make(config, problem.spec)

    def _identity(self, record: RunRecord) -> str:
        config = settings.to_json(self._agent.Config()) | record.config
        options = [settings.spell(getattr(record.options, name)) for name in LEARNING_OPTIONS]
        return json.dumps([record.data.fingerprint, record.env, config, options], sort_keys=True)


def _check_folder(folder: Path, wanted: RunRecord, agent: registry.Definition) -> None:
    check_seeds_unchanged(folder, wanted, agent)
    for run in (RunFolder(folder / f"seed-{seed}") for seed in wanted.options.seeds):
        if run.config_file.exists():
            check_length(run, run.result().step, wanted.options)


def _name(point: dict[str, Any]) -> str:
    return _quoted(",".join(sorted(settings.assignments(point))))


def _quoted(name: str) -> str:
    return files.name_for(name, safe="=,+ ")
