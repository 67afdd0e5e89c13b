"""Split the log, train a ladder of candidates, choose one, and judge it once."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxrl_offline import dynamics, settings, sweeps
from jaxrl_offline._util import files
from jaxrl_offline.data import Dataset, Discrete, clusters, select_episodes
from jaxrl_offline.dynamics.fitting import default_steps
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import fqe
from jaxrl_offline.improvement import choosing, ladder
from jaxrl_offline.improvement.record import Record
from jaxrl_offline.improvement.report import as_page
from jaxrl_offline.improvement.result import Improvement
from jaxrl_offline.improvement.split import split
from jaxrl_offline.io import sources
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.ope.policy import logs
from jaxrl_offline.ope.policy.comparing import Ranking
from jaxrl_offline.ope.policy.ranking import check_horizon, rank_policies
from jaxrl_offline.policy.loading import policy_of
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs.extracting import extract
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.locking import locked
from jaxrl_offline.runs.options import Options
from jaxrl_offline.settings import real, static
from jaxrl_offline.training import spaces

_log = logging.getLogger(__name__)

_MINUTES = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What counts as better, and how long to look for it."""

    horizon: int | Literal["unlimited"] | None = None
    """Count this many steps from each episode's start. Unset: unlimited, if the logged steps give the same verdict."""
    discount: float = real(0.99, at_least=0, at_most=1)
    """Discount of future rewards. 1 needs a --horizon, or episodes that end in terminals."""
    cost: tuple[str, ...] = ()
    """In a one-step log, ACTION=X for each action that has a cost, in the reward's units."""
    minutes: float = real(_MINUTES, at_least=0.1, at_most=10_000)
    """About the most that 50,000 rows should take on two CPU cores. It sets the steps, and no clock is read."""
    confidence: float = real(0.95, above=0, below=1)
    """Confidence level of the verdict."""
    holdout_by: Literal["random", "time"] = "random"
    """With time, it learns from the earliest episodes and judges on the latest."""
    action_low: tuple[float, ...] | None = None
    """Lower action bounds, one or one for each dimension. Unset: from the data."""
    action_high: tuple[float, ...] | None = None
    """Upper action bounds, given like --action-low."""
    num_actions: int | None = static(None, at_least=1)
    """Number of actions, which declares them discrete. Unset: from the data."""
    seed: int = static(0, at_least=0, below=2**32)
    """Seed of the training and of the estimators. The split does not depend on it."""


def improve(data: sources.Source, out: str | os.PathLike, *, progress: bool = False, **flags: Any) -> Improvement:
    """Looks for a policy that is better than the one that made the log, or resumes the search that is in `out`.

    The keywords are the flags of `improve`: the fields of `improvement.Settings`, and those of `load_dataset`.
    """
    return Pipeline(data, out, *settings.in_groups(flags, Settings(), Reading())).run(progress)


class Pipeline:
    """Everything that can be refused is refused on construction, before anything is written."""

    def __init__(self, source: sources.Source, out: str | os.PathLike, asked: Settings, reading: Reading) -> None:
        settings.check(asked)
        self.asked = asked
        self.out = files.path(out)
        self.source = source
        self.reading = reading
        self.horizon = None if asked.horizon == "unlimited" else asked.horizon
        self.effort = asked.minutes / _MINUTES
        check_horizon(self.horizon)

        self.logged = sources.load_dataset(source, **vars(reading))
        clustered, hints = logs.with_repeated_id(self.logged)
        for note in *self.logged.notes, *hints:
            _log.info(note)
        if clustered is not self.logged:
            self.reading = dataclasses.replace(reading, cluster=self.logged.repeated_id)
            self.logged = sources.load_dataset(self.logged, cluster=self.reading.cluster)
        self.actions = {name: getattr(asked, name) for name in ("action_low", "action_high", "num_actions")}
        self.data = data = clusters.with_found(spaces.with_spaces(self.logged, None, Options(**self.actions), None)[0])
        self.split = split(data, asked.holdout_by)
        fqe.check_discount(data, asked.discount, self.horizon)
        if asked.cost and not (data.is_one_step and isinstance(data.action_space, Discrete)):
            raise InputError("--cost needs one-step episodes with discrete actions")

        self.record = Record(data.fingerprint, settings.to_json(asked)).resumed_in(self.out)
        learning = select_episodes(data, self.split.learning, None)
        self.rungs = ladder.rungs(learning, asked.discount, self.horizon, self.effort, asked.cost)
        self.jobs = [self._plan(rung) for rung in self.rungs]

    def _plan(self, rung: ladder.Rung) -> list[sweeps.Job]:
        asked = self.asked
        options: dict[str, Any] = (
            self.actions | rung.options | {"seeds": (asked.seed,), "env": "none", "announce": False}
        )
        options |= {"holdout": self.split.holdout, "holdout_by": asked.holdout_by}
        search = sweeps.Search(grid=rung.grid)
        return sweeps.plan(rung.agent, self.logged, self.out / "ladder", rung.config, search, **options)

    def submit(self, cluster: sweeps.Slurm) -> list[str]:
        """Queues the training that is left, and returns the tasks' ids."""
        self.record.write(self.out)
        stored = {"data": self.source, "reading": vars(self.reading)}
        return cluster.submit(
            [dataclasses.replace(x, **stored) for jobs in self.jobs for x in jobs], self.out / "slurm"
        )

    def run(self, progress: bool) -> Improvement:
        # Locking the whole folder would clear away the files that Slurm's tasks are still writing.
        with locked(self.out / ".improve"):
            if self.record.chosen is None:
                self.record.write(self.out)
                for job in (job for jobs in self.jobs for job in jobs):
                    job.run(progress)
                self.record = self._with_choice(progress)
                self.record.write(self.out)
            found = self._judged(progress)
            as_page(found).write(found.page)
        return found

    def _with_choice(self, progress: bool) -> Record:
        policies = {}
        for rung, jobs in zip(self.rungs, self.jobs, strict=True):
            for result in (result for job in jobs for result in job.results()):
                if result.status == "unfinished":
                    raise InputError(f"{result.path} is still training elsewhere. Repeat the command when it is done")
                name = Path(result.path).relative_to(self.out).as_posix()
                for step in (rung.checkpoints or [result.step]) if result.status == "finished" else []:
                    policies[f"{name}@{step}"] = policy_of(RunFolder(result.path), step=step)

        _log.info(f"Choosing among {len(policies)} candidates.")
        data = select_episodes(self.data, self.split.choosing, None)
        config = fqe.Config(self.asked.discount, self._q_steps(data) // 2, growth=0)
        # Importance weights would be too noisy to tell candidates apart. The verdict checks the choice.
        estimator = "auto" if data.is_one_step else "direct"
        how = {"estimator": estimator, "fits": 3, "horizon": self.horizon or "unlimited", "warnings": {}}
        ranking = self._ranked(policies, data, config, progress, **how)
        assert ranking.improvements is not None
        candidates = choosing.candidates_of(ranking, policies, data)
        chosen = choosing.choose(candidates, ranking.improvements.covariance)
        return dataclasses.replace(self.record, candidates=tuple(candidates), chosen=chosen)

    def _judged(self, progress: bool) -> Improvement:
        assert self.record.chosen is not None
        asked = self.asked
        candidates = self.record.candidates
        chosen = candidates[self.record.chosen]

        _log.info("Judging the chosen candidate.")
        data = select_episodes(self.data, self.split.judging, None)
        config = fqe.Config(asked.discount, self._q_steps(data), growth=1 if self.effort >= 0.5 else 0)
        policy = policy_of(RunFolder(self.out / chosen.run), step=chosen.step)
        how = {"horizon": asked.horizon, "confidence": asked.confidence}
        ranking = self._ranked({chosen.name: policy}, data, config, progress, **how)

        # The folder's name carries the verdict, so a script cannot deploy a rejected policy by mistake.
        named, folder = chosen, self.out / "better"
        if (outcome := ranking.verdict.outcome) != "better":
            clone = next(own for own in candidates if own.agent_and_settings[0] == ladder.CLONE)
            named = choosing.safest(candidates, clone, None if outcome == "undecided" else chosen)
            folder = self.out / "safest"
        fingerprint = TrainingFingerprint.of(self.data, self.split.judging)
        extract(RunFolder(self.out / named.run), named.step, folder, fingerprint, self.data.env)
        page = self.out / "verdict.html"
        return Improvement(str(folder), str(page), ranking, chosen, named, candidates, self.split.sizes)

    def _ranked(
        self, policies: dict[str, Policy], data: Dataset, config: fqe.Config, progress: bool, **how: Any
    ) -> Ranking:
        steps = np.clip(default_steps(data) * min(self.effort, 1), 1000, 10_000 * max(self.effort, 1))
        model = dynamics.Config(steps=int(steps))
        asked = self.asked
        return rank_policies(
            policies, data, config, seed=asked.seed, dynamics=model, progress=progress, cost=asked.cost, **how
        )

    def _q_steps(self, data: Dataset) -> int:
        reach = ladder.reach(data, self.asked.discount, self.horizon)
        return int(np.clip(100 * reach, 4000, fqe.Config.steps) * np.clip(self.effort**0.5, 0.5, 3))
