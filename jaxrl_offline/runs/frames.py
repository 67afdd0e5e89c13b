"""Stored runs as a pandas DataFrame."""

import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jaxrl_offline.runs.folder import Result, RunFolder, find_runs

if TYPE_CHECKING:
    import pandas


def results_frame(runs: str | os.PathLike | Iterable[Result | str | os.PathLike]) -> "pandas.DataFrame":
    """Returns a DataFrame with a row for each run and a column for each setting.

    It takes what `train` or `sweep` returned, or the folders of runs.
    """
    import pandas

    results: list[Result] = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        results += [run] if isinstance(run, Result) else [folder.result() for folder in find_runs(run)]
    return pandas.DataFrame(map(_row, results)).astype({"return_mean": float, "normalized_score": float})


def _row(result: Result) -> dict:
    outcome = dataclasses.asdict(result)
    config = outcome.pop("config")
    folder = RunFolder(result.path)
    if not folder.config_file.exists():
        return config | outcome
    record = folder.record
    return {"agent": record.agent, "dataset": record.data.name, "env": record.env} | record.flat_settings | outcome
