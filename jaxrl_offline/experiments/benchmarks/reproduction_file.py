"""The file that has a row for each finished run of a published cell."""

import dataclasses
from pathlib import Path
from typing import Any

import filelock

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.files.sources import read_table
from jaxrl_offline.reports.markup import Table

OURS = Path(__file__).with_name("presets") / "reproduced.csv"
"""The project's own results."""
_MAY_BE_NAN = "score", "standard_error", "minutes"


@dataclasses.dataclass(frozen=True)
class Row:
    """One finished run. Scores are normalised, and are those of the last checkpoint."""

    agent: str
    dataset: str
    seed: int
    score: float
    """The normalised score, or NaN if the run's numbers overflowed."""
    standard_error: float
    """The standard error of the score over the episodes of the evaluation."""
    episodes: int
    zero_action_score: float
    """The score of the policy that does nothing, in the episodes of seed 0."""
    published: float
    published_std: float
    source: str
    steps: int
    precision: str
    commit: str
    device: str
    minutes: float
    """Wall-clock minutes of training. Runs that were stacked share them."""
    date: str

    @property
    def cell(self) -> str:
        return f"{self.agent}:{self.dataset}".lower()

    @property
    def setting(self) -> tuple[str, int, str, str]:
        """What the runs that are averaged as seeds have in common."""
        return self.cell, self.steps, self.device, self.precision


_TYPES = settings.types_of(Row)


def read(file: Path) -> list[Row]:
    return _rows_of(read_table(file, list(_TYPES))) if file.exists() else []


def _rows_of(table: UserTable) -> list[Row]:
    if missing := [name for name in _TYPES if name not in table]:
        raise InputError(f"{table.source} lacks the columns {', '.join(missing)}")
    table = table.using(name for name, kind in _TYPES.items() if kind is not str)
    rows = list(map(Row, *(_column(table, name) for name in _TYPES)))
    seen: dict[tuple, int] = {}
    for i, row in enumerate(rows):
        if (first := seen.setdefault((row.setting, row.seed), i)) != i:
            raise InputError(f"{table.source}: {table.place(i)} has the same run and seed as {table.place(first)}")
    return rows


def _column(table: UserTable, name: str) -> list[Any]:
    if (kind := _TYPES[name]) is str:
        return table.text(name, lower=False).to_pylist()
    values = table.numbers(name, gaps=name in _MAY_BE_NAN)
    if kind is int:
        table.refuse(values % 1 != 0, values, name, "is not a whole number")
    return list(map(kind, values))


def append(file: Path, row: Row) -> None:
    """Adds a row, unless a process that shares the file has done so. Columns that the user added are kept."""
    with filelock.FileLock(file.with_name(f".{file.name}.lock")):
        rows = []
        added = {}
        if file.exists():
            table = read_table(file, list(_TYPES))
            rows = _rows_of(table)
            added = {table.header(x): table.text(x, lower=False).to_pylist() for x in table.names if x not in _TYPES}
        if any((x.setting, x.seed) == (row.setting, row.seed) for x in rows):
            return
        lines = [[*vars(x).values(), *(cells[i] for cells in added.values())] for i, x in enumerate(rows)]
        lines.append([*vars(row).values(), *[None] * len(added)])
        with files.replacing(file) as output:
            output.write(f"{Table([*_TYPES, *added], lines).render('csv')}\n".encode())
