"""An agent's work before training. It is done once, and kept in a file for all the runs that can share it."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Stage, registry
from jaxrl_offline.data import Dataset, operations
from jaxrl_offline.data.replay import frame_rows
from jaxrl_offline.data.steps import Steps, Transitions
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.run import Run

FOLDER = "models"
"""The folder within --out that holds the results."""


def prepare(agent: registry.Definition, runs: list[Run], problem: Problem, folder: Path, progress: bool) -> None:
    """Hands the result to the runs of one program that have not begun. The others have it in their state."""
    fresh = [run for run in runs if not run.folder.state_file.exists()]
    if fresh and (stage := agent.make(fresh[0].config, problem.spec).stage):
        prepared = arrays.named({stage.field: _result_of(stage, problem, folder, progress)})
        for run in fresh:
            run.prepared = prepared
    if registry.learns_from_scores(agent):
        from jaxrl_offline.training import scores  # slow to import

        for seed in dict.fromkeys(run.seed for run in fresh):
            scored = scores.scores_of(problem, seed)
            for run in (run for run in fresh if run.seed == seed):
                run.prepared = arrays.named(agent.make(run.config, problem.spec).fit(jax.random.key(seed), scored))


def _result_of(stage: Stage, problem: Problem, folder: Path, progress: bool) -> Any:
    data = operations.thinned(_in_standard_units(problem))
    clusters = None if data.episode_clusters is None else data.episode_clusters.tolist()
    identity = json.dumps([data.fingerprint, clusters, stage.settings], sort_keys=True)
    path = folder / f"{stage.field}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.npz"
    folder.mkdir(parents=True, exist_ok=True)
    # Shards and Slurm tasks that arrive together wait for the first one's result.
    with filelock.FileLock(folder / f".{path.stem}.lock"):
        try:
            return stage.load_or_make(path, data, progress)
        except InputError as error:
            if str(error).startswith(str(folder)):
                raise InputError(f"{error}. Delete it to have it made again") from None
            raise


def _in_standard_units(problem: Problem) -> Dataset:
    data = problem.training_data
    scaler = problem.scaler
    if data.states:
        raise InputError(f"{data.source}: this agent needs observations that are vectors, not numbered states")
    scale, shift = problem.reward_transform
    steps = data.steps.replace(
        observations=np.asarray(scaler.standard_observation(data.steps.observations)),
        action=np.asarray(scaler.standard_action(data.steps.action)),
        reward=np.asarray(scale * data.steps.reward + shift, np.float32),
    )
    space = data.action_space if problem.spec.discrete else None
    # A row that stands in for its own successor would teach a model that nothing moves.
    stands_in = np.zeros_like(data.usable)
    if not problem.data.usable.all():
        last = data.episode_ends - 1
        stands_in[last] = (steps.observation[last] == steps.successors(last)).all(axis=1) & ~steps.terminal[last]
    usable = data.usable & ~stands_in
    if problem.spec.frames > 1:
        steps = _with_frames(steps, data.episode_starts[data.episode_of_step], problem.spec.frames)
    return dataclasses.replace(data, steps=steps, usable=usable, action_space=space, schema=None)


def _with_frames(steps: Steps, first_row: np.ndarray, frames: int) -> Steps:
    rows = frame_rows(np.arange(len(first_row)), steps.next_row, first_row, np.arange(frames)[::-1])
    here, following = (steps.observations[np.asarray(own)].reshape(len(own), -1) for own in rows)
    return Steps.of(Transitions(here, steps.action, steps.reward, following, steps.terminal))
