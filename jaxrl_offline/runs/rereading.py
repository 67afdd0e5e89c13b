"""Reading data as a run read its own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl_offline._util import files
from jaxrl_offline.data.columns.schema import Column
from jaxrl_offline.io import sources
from jaxrl_offline.runs.record import RunRecord

_OF_SPELLING = "decimal", "date_order", "sheet"


def reading_of(record: RunRecord, source: sources.Source) -> dict[str, Any]:
    """Returns the keywords for `load_dataset`. Another table takes the run's columns, but not its cell formats."""
    stored = record.data.reading
    schema = record.schema
    is_own = isinstance(source, str | os.PathLike) and files.path(source) == Path(record.data.source)
    if is_own or (isinstance(source, tuple) and source == record.data.logs):
        is_joint = schema and len(schema.actions) > 1
        return {"action_type": "continuous"} | stored if is_joint and not record.spec.discrete else stored
    if not sources.is_table(source):
        return {"less_is_better": True} if stored.get("less_is_better") else {}
    choices = {name: value for name, value in stored.items() if name not in _OF_SPELLING}
    if schema:
        discrete = "discrete" if record.spec.discrete else "continuous"
        choices |= {"action_columns": schema.actions, "action_type": "labels" if schema.labels else discrete}
        choices |= columns_of(schema.columns)
    return choices


def columns_of(columns: Sequence[Column]) -> dict[str, Any]:
    return {
        "observation_columns": tuple(dict.fromkeys(column.name for column in columns)),
        "categorical_columns": tuple(dict.fromkeys(column.name for column in columns if column.levels)),
    }
