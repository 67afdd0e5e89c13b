"""jaxrl-offline predict RUN TABLE --out FILE"""

import dataclasses
import logging
from pathlib import Path
from typing import Literal

import tyro

from jaxrl_offline.cli import console
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.policy.prediction import predict_table
from jaxrl_offline.runs.folder import find_runs

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Arguments:
    """Recommend an action for each row of a table."""

    run: tyro.conf.Positional[Path]
    """The run."""
    table: tyro.conf.Positional[Path]
    """Any table that has the columns which the run observes, in any order."""
    out: Path
    """A .csv, .tsv, .parquet or .xlsx file, for the table's own columns and then the policy's."""
    step: int | None = None
    """The step of a kept policy. Unset: the latest."""
    observation_columns: tuple[str, ...] = ()
    """The observation columns in order, for a run that was not trained on a table. Unset: obs_*."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file in which it is ambiguous."""
    sheet: str | None = None
    """The sheet to read, in a workbook that has several."""
    overwrite: bool = False
    """Replace an --out that exists."""
    agent: Path | None = None
    """The file of the agent, if it is not built in."""
    json: bool = False
    """Print one JSON object."""


def main(args: list[str]) -> None:
    flags = console.parse(_Arguments, "predict", args)
    policy = load_policy(flags.run, flags.agent, flags.step)
    [folder] = find_runs(flags.run)
    if (result := folder.result()).status != "finished" and flags.step is None:
        _log.warning(f"{folder.path} is {result.status}; using its policy of step {result.step:,}.")
    found = predict_table(
        policy,
        flags.table,
        flags.out,
        overwrite=flags.overwrite,
        observation_columns=flags.observation_columns,
        decimal=flags.decimal,
        sheet=flags.sheet,
    )
    if flags.json:
        console.print_json({"path": str(flags.out), **dataclasses.asdict(found)})
        return
    print(f"Wrote {found.rows:,} rows to {flags.out}, with the new columns {listed(found.columns)}.")
    if found.actions:
        print(f"Recommended: {listed(f'{label} ({count:,})' for label, count in found.actions.items())}.")
    print(f"{found.far_rows / found.rows:.1%} of the rows have a distance above 1, as 1% of the training rows do.")
