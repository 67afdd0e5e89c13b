"""Stored runs as pandas DataFrames."""

import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from jaxrl_offline.runs.folder import Result, RunFolder, find_runs
from jaxrl_offline.runs.origin import launches_of

if TYPE_CHECKING:
    import pandas

Runs = str | os.PathLike | Iterable[Result | str | os.PathLike]


def results_frame(runs: Runs) -> "pandas.DataFrame":
    """Returns a DataFrame with a row for each run and a column for each setting.

    It takes what `train` or `sweep` returned, or the folders of runs.
    """
    import pandas

    return pandas.DataFrame(map(_row, _results(runs))).astype({"return_mean": float, "normalized_score": float})


def curves_frame(runs: Runs) -> "pandas.DataFrame":
    """Returns a DataFrame with a row for each logged step of each run, and a column for each metric.

    Each row also has its run's path, agent, dataset and seed, and the settings in which the runs differ.
    """
    import pandas

    folders = [folder for result in _results(runs) if (folder := RunFolder(result.path)).config_file.exists()]
    settings = [folder.record.flat_settings for folder in folders]
    names = dict.fromkeys(name for own in settings for name in own)
    varied = [name for name in names if len({repr(own[name]) for own in settings if name in own}) > 1]
    rows: list[dict[str, Any]] = []
    for folder, own in zip(folders, settings, strict=True):
        record = folder.record
        about = {"path": str(folder.path), "agent": record.agent, "dataset": record.data.name, "seed": record.seed}
        about |= {name: own.get(name) for name in varied}
        rows += [about | row for row in folder.metrics()]
    return pandas.DataFrame(rows)


def _results(runs: Runs) -> list[Result]:
    results: list[Result] = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        results += [run] if isinstance(run, Result) else [folder.result() for folder in find_runs(run)]
    return results


def _row(result: Result) -> dict:
    outcome = dataclasses.asdict(result)
    config = outcome.pop("config")
    folder = RunFolder(result.path)
    if not folder.config_file.exists():
        return config | outcome
    record = folder.record
    first = next(iter(launches_of(folder)), {})
    origin = {name: first.get(name) for name in ("date", "commit", "dirty", "command")}
    about = {"agent": record.agent, "dataset": record.data.name, "env": record.env}
    return about | origin | record.flat_settings | outcome
