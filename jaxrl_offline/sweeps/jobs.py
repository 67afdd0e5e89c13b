"""A job: the runs of a sweep that share a dataset and one compiled program."""

import contextlib
import dataclasses
import itertools
import logging
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.agents import registry
from jaxrl_offline.agents.code_hash import code_hash
from jaxrl_offline.envs.simulators import name_of
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.sharded import open_dataset
from jaxrl_offline.io.sources import Source
from jaxrl_offline.runs.folder import Result, RunFolder
from jaxrl_offline.runs.locking import BusyError
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.origin import Origin, command_line
from jaxrl_offline.runs.resuming import as_trained
from jaxrl_offline.training import stages
from jaxrl_offline.training.launch import train_stacks
from jaxrl_offline.training.monitoring import Callback
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.run import Run
from jaxrl_offline.training.timing import seconds_to_train

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run that a sweep asks for."""

    path: Path
    seed: int
    config: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """A group of runs that share a program. It holds only plain values, so that another machine can run it."""

    name: str
    agent: str | registry.Definition
    data: Source
    reading: dict[str, Any]
    fingerprint: str
    options: Options
    trials: tuple[Trial, ...]
    models: Path | None = None
    """The folder in which runs share what is fitted before training. None puts it beside the first run."""
    command: str = dataclasses.field(default_factory=command_line)
    """The command line that planned it."""
    agent_hash: str | None = None
    as_planned: tuple[registry.Definition, Origin] | None = dataclasses.field(default=None, compare=False, repr=False)
    """The agent as it was imported, so that edits do not reach jobs that wait their turn. Another machine lacks it."""

    @property
    def definition(self) -> registry.Definition:
        return self.as_planned[0] if self.as_planned else registry.find(self.agent)

    def results(self) -> list[Result]:
        """Returns each run's status. One that finished at fewer steps than the job's is unfinished."""
        return [self._result(trial) for trial in self.trials]

    def _result(self, trial: Trial) -> Result:
        folder = RunFolder(trial.path)
        if not folder.config_file.exists():
            return Result(str(trial.path), trial.seed, trial.config)
        result = folder.result()
        if result.status == "finished" and result.step < self.options.total_steps:
            return dataclasses.replace(result, status="unfinished", return_mean=None, normalized_score=None)
        return result

    def changed(self) -> dict[str, list[Any]]:
        """Returns the values that its runs have of each setting that is not at its default in all."""
        options = settings.to_json(
            dataclasses.replace(self.options, env=self.options.env and name_of(self.options.env))
        )
        usual = settings.to_json(self.definition.Config()) | settings.to_json(Options())
        runs = [trial.config | options for trial in self.trials]
        values = {
            name: list({repr(run[name]): run[name] for run in runs}.values()) for name in usual if name != "steps"
        }
        return {name: own for name, own in values.items() if own != [usual[name]]}

    def remaining(self) -> list[Trial]:
        return [trial for trial in self.trials if self._result(trial).status == "unfinished" or _is_cut(trial)]

    def run(self, progress: bool = False, callback: Callback | None = None) -> None:
        """Trains or resumes what remains, apart from runs that another process holds."""
        if not (trials := self.remaining()):
            return
        options = self.options
        module, problem, runs = self._runs(trials)
        done = sum(self._result(trial).step for trial in trials)
        stages.prepare(module, runs, problem, self.models or trials[0].path.with_name(stages.FOLDER), progress)
        with progress_bar(self.name, done, options.total_steps * len(runs), progress) as report:
            train_stacks(module, runs, problem, report, _claim_free, callback)

    def seconds(self) -> float:
        """Estimates how long what remains would train for here, from a few timed steps. Nothing is written."""
        if not (trials := self.remaining()):
            return 0.0
        steps = [self.options.total_steps - self._result(trial).step for trial in trials]
        module, problem, runs = self._runs(trials)
        return seconds_to_train(module, runs, problem, steps)

    def _runs(self, trials: list[Trial]) -> tuple[registry.Definition, Problem, list[Run]]:
        module = self.definition
        if not self.as_planned and code_hash(module) != self.agent_hash:
            raise InputError(f"{self.agent}: its code changed after the sweep was planned")
        origin = self.as_planned[1] if self.as_planned else Origin.now(module, self.command)
        data = as_trained(open_dataset(self.data, **self.reading), self.data, self.options, [self.fingerprint])
        problem = Problem.create(data, self.options, announce=False)
        if problem.fingerprint != self.fingerprint:
            raise InputError(f"{problem.data.source}: the data changed after the sweep was planned")
        configs = [settings.config_of(module.Config, trial.config) for trial in trials]
        problem = problem.for_agent(module, configs[0])
        runs = [Run(module, own, x.seed, x.path, problem, origin) for own, x in zip(configs, trials, strict=True)]
        return module, problem, runs


def _is_cut(trial: Trial) -> bool:
    """Tells whether the run's policy file is damaged. Claiming such a run restores it."""
    folder = RunFolder(trial.path)
    return folder.state_file.exists() and not zipfile.is_zipfile(folder.policy_file)


@contextlib.contextmanager
def _claim_free(runs: list[Run]) -> Iterator[list[Run]]:
    with contextlib.ExitStack() as held:
        free = []
        for run in runs:
            try:
                held.enter_context(run.claimed())
                free.append(run)
            except BusyError as error:
                _log.info(f"{error}, so it is skipped.")
        yield free


def shard(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """Returns one of `count` equal parts of the runs, finished or not. Neighbours stay together, to share programs."""
    total = sum(len(job.trials) for job in jobs)
    part = (position * count // total for position in itertools.count())
    cut = [dataclasses.replace(job, trials=tuple(x for x in job.trials if next(part) == index)) for job in jobs]
    return [job for job in cut if job.trials]


def split(jobs: Sequence[Job], most: int) -> list[Job]:
    """Splits the jobs so that each has at most `most` runs."""
    return [
        dataclasses.replace(job, trials=job.trials[first : first + most])
        for job in jobs
        for first in range(0, len(job.trials), most)
    ]
