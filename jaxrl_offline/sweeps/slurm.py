"""Submitting a sweep's jobs to Slurm as one array, through submitit."""

import dataclasses
import logging
import os
import re
import shutil
from collections.abc import Sequence
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError, first_line, require_extra
from jaxrl_offline.settings import static
from jaxrl_offline.sweeps.jobs import Job, split

_MAX_REQUEUES = 1000


@dataclasses.dataclass(frozen=True)
class Slurm:
    """What each task of the array asks for."""

    slurm_partition: str | None = None
    """The partition to submit to. Unset: the cluster's default."""
    slurm_minutes: int = static(240, at_least=3)
    """Time limit. A task that reaches it saves, and is queued again."""
    slurm_gpus: int = static(0, at_least=0)
    """GPUs for each task. Its runs are sharded over them."""
    slurm_cpus: int | None = static(None, at_least=1)
    """CPU cores for each task. Unset: the cluster's default."""
    slurm_memory_gb: float | None = static(None, above=0)
    """Host memory for each task. Unset: the cluster's default."""
    slurm_runs_per_task: int | None = static(None, at_least=1)
    """Most runs in one task, which splits jobs over more nodes. Unset: one task for each job."""
    slurm_options: tuple[str, ...] = ()
    """Further options of sbatch, each as NAME=VALUE, such as account=lab."""

    def submit(self, jobs: Sequence[Job], logs: str | os.PathLike) -> list[str]:
        """Queues the jobs that have runs left, and returns the tasks' ids at once. Their output goes into `logs`."""
        settings.check(self)
        require_extra("submitit", "slurm", "--slurm")
        import submitit

        if malformed := [option for option in self.slurm_options if not re.fullmatch(r"[\w-]+=.*", option)]:
            raise InputError(f"--slurm-options takes NAME=VALUE, not {malformed[0]!r}")
        # A line break would end an #SBATCH line, and what follows would be run.
        for text in str(files.path(logs).resolve()), self.slurm_partition or "", *self.slurm_options:
            if re.search(r"[\x00-\x1f]", text):
                raise InputError(f"{text!r} holds a line break or another control character, which Slurm cannot take")
        logs_named = (log for job in jobs for log in (job.data if isinstance(job.data, tuple) else [job.data]))
        is_named = all(isinstance(log, str | os.PathLike) for log in logs_named)
        if not (is_named and all(isinstance(job.agent, str) for job in jobs)):
            raise InputError("Jobs for Slurm name their agent and data, and cannot carry them in memory")
        left = [dataclasses.replace(job, trials=tuple(job.remaining()), as_planned=None) for job in jobs]
        if not (tasks := split(left, self.slurm_runs_per_task or max([1, *(len(job.trials) for job in left)]))):
            return []
        if not shutil.which("sbatch"):
            raise InputError("--slurm needs sbatch, which is not on the PATH. For another scheduler use --shard")
        executor = submitit.SlurmExecutor(files.path(logs), max_num_timeout=_MAX_REQUEUES)
        asked = {
            "partition": self.slurm_partition,
            "gres": self.slurm_gpus and f"gpu:{self.slurm_gpus}",
            "cpus_per_task": self.slurm_cpus,
            # In Slurm 22.05 to 23.11, srun does not inherit it.
            "srun_args": self.slurm_cpus and [f"--cpus-per-task={self.slurm_cpus}"],
            "mem": self.slurm_memory_gb and f"{round(1024 * self.slurm_memory_gb)}M",
            "additional_parameters": dict(option.lstrip("-").split("=", 1) for option in self.slurm_options),
        }
        executor.update_parameters(
            job_name="jaxrl-offline", time=self.slurm_minutes, **{k: x for k, x in asked.items() if x}
        )
        try:
            return [task.job_id for task in executor.map_array(_Task(), tasks)]
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {first_line(error)}") from None


class _Task:
    def __call__(self, job: Job) -> None:
        logging.getLogger("jaxrl_offline").setLevel(logging.INFO)
        logging.getLogger("jaxrl_offline").addHandler(logging.StreamHandler())
        job.run(progress=True)

    def checkpoint(self, job: Job) -> Any:
        """Gives submitit the job to requeue. Its exit then makes the runs save, and the same job resumes them."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)
