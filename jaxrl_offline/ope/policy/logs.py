"""Reading the episodes to judge on, in the columns and the spaces of the runs that are judged."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.columns import matching
from jaxrl_offline.data.columns.names import normal_name
from jaxrl_offline.data.shards import SAMPLE_SEED, Shards, uniform
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import sharded, sources
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.ope import repeated_ids
from jaxrl_offline.runs import legacy
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.record import RunRecord
from jaxrl_offline.runs.rereading import columns_of, reading_of


class Log(NamedTuple):
    data: Dataset
    columns: dict[str, np.ndarray]
    """The actions in the columns that were asked for, by name."""
    notes: list[str]


def read_log(folders: Sequence[RunFolder], source: sources.Source, reading: Reading, columns: Sequence[str]) -> Log:
    """Reads `source`, or else the runs' own data. A table is read as the runs read theirs, unless `reading` differs."""
    records = [folder.record for folder in folders]
    fingerprints = {record.data.fingerprint for record in records}
    if source is None and not folders:
        raise InputError("Name runs to judge, or rules and their --data")
    if source is None and not _have_same_data(records):
        raise InputError("These runs were trained on different data. Name the logs to judge on with --data")
    name = records[0].data.to_load if source is None else source
    choices = _choices(records, name, reading)
    try:
        actions: dict[str, Any] = {}
        if columns:
            data, actions = sources.load_with_rules(name, columns, **choices)
        elif not isinstance(opened := sharded.open_dataset(name, **choices), Shards):
            data = opened
        elif sharded.fits(opened) and not any(x.options.rows_in_memory for x in records):
            data = sharded.loaded(opened)
        else:
            return _of_shards(folders, opened)
    except InputError as error:
        raise InputError(f"{error}. Name the logs to judge on with --data") if source is None else error from None

    if folders:
        data = in_spaces_of(folders[0], data if actions else legacy.data_as_trained(data, name, fingerprints))
    if source is None and matching.in_schema(data, records[0].schema, folders[0].path).fingerprint not in fingerprints:
        raise InputError(
            f"{data.source} is not what the runs were trained on. To judge on it anyway, give it as --data"
        )
    left_out = [note for note in data.notes if note.startswith("Left out")]
    data, hints = with_repeated_id(data)
    return Log(data, actions, [*left_out, *hints])


def _have_same_data(records: Sequence[RunRecord]) -> bool:
    """A folder of shards has one fingerprint when it is loaded whole, and another when it is read in windows."""
    path = records[0].data.path
    if not (path and os.path.isdir(path) and all(x.data.path == path for x in records)):
        return len({x.data.fingerprint for x in records}) == 1
    in_windows = {x.data.fingerprint for x in records if x.options.rows_in_memory}
    whole = {x.data.fingerprint for x in records if not x.options.rows_in_memory}
    return len(in_windows) <= 1 and len(whole) <= 1


def _of_shards(folders: Sequence[RunFolder], shards: Shards) -> Log:
    """Reads a sample of the episodes that the runs on these shards held out. The guard against leaks still sees it."""
    own = (folder for folder in folders if folder.record.data.path == os.path.realpath(shards.source))
    held = [seen.held_out for folder in own if (seen := TrainingFingerprint.read(folder)) and len(seen.held_out)]
    unseen = functools.reduce(np.intersect1d, held) if held else None
    share = shards.sample_share / (min(filter(None, (x.record.options.holdout for x in folders))) if held else 1)
    counts = np.zeros(2, int)

    def choose(numbers: np.ndarray) -> np.ndarray:
        is_unseen = np.ones(len(numbers), bool) if unseen is None else np.isin(numbers, unseen)
        chosen = is_unseen & (uniform(numbers, SAMPLE_SEED) < share)
        counts[:] += chosen.sum(), is_unseen.sum()
        return chosen

    if not (pieces := shards.select(choose)):
        raise InputError(f"{shards.source}: no episode was held out by all of these runs")
    data = shards.joined(pieces)
    kind = "episodes" if unseen is None else "episodes held out of training"
    note = f"{counts[0]:,} of the {counts[1]:,} {kind} are read from the shards."
    return Log(in_spaces_of(folders[0], data) if folders else data, {}, [note])


def in_spaces_of(folder: RunFolder, data: Dataset) -> Dataset:
    record = folder.record
    data = matching.with_actions_of(data, record.schema, folder.path)
    if record.spec.discrete and data.steps.action[0].size == 1:
        # A log may lack some of the actions, or not say that its observations are numbered states.
        return data.in_spaces(record.action_space, record.states)
    return data.in_spaces(None, data.states) if data.steps.action.dtype.kind == "i" else data


def _choices(records: Sequence[RunRecord], source: sources.Source, reading: Reading) -> dict[str, Any]:
    given = {field: value for field, value in vars(reading).items() if value}
    stored = reading_of(records[0], source) if records else {}
    if len({bool(record.data.reading.get("less_is_better")) for record in records}) > 1 and not reading.less_is_better:
        raise InputError(
            "Only some of these runs were trained with --less-is-better. Judge them apart, or pass it here"
        )
    if normal_name(reading.reward_column or "") not in ("", normal_name(stored.get("reward_column", "reward"))):
        stored = {name: value for name, value in stored.items() if name != "less_is_better"}  # said of another column
    choices = stored | given
    schemas = [record.schema for record in records if record.schema]
    if sources.is_table(source) and not reading.observation_columns and len({tuple(x.features) for x in schemas}) > 1:
        choices |= columns_of([column for schema in schemas for column in schema.columns])  # each run needs its own
    return choices


def with_repeated_id(data: Dataset) -> tuple[Dataset, list[str]]:
    """Clusters by an unused column of ids if the episodes of one id have similar returns. Also returns a hint."""
    if data.repeated_id is None or data.repeated_id_of_step is None or data.episode_clusters is not None:
        return data, []
    cluster = data.repeated_id_of_step[data.episode_starts]
    first_action = data.steps.action.reshape(len(data.usable), -1)[data.episode_starts, 0]
    repeated = repeated_ids.find_repeated_id({data.repeated_id: cluster}, data.episode_returns, first_action)
    if repeated and repeated.dependent:
        data = dataclasses.replace(data, episode_clusters=cluster)
    return data, [repeated.hint("rows" if data.is_one_step else "episodes")] if repeated else []
