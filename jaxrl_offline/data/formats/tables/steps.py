"""A table with one row for each step. Episodes may be interleaved, and their rows in any order."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.data.checks import check_propensities
from jaxrl_offline.data.context import is_id_name
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.formats.tables.cells import UserTable, natural_order, normal_name, read_table
from jaxrl_offline.data.formats.tables.ids import possible_ids, read_ids
from jaxrl_offline.data.formats.tables.times import read_times
from jaxrl_offline.data.reading import Reading
from jaxrl_offline.errors import InputError

# The usual names of each single column. "done" is not among them: it mixes terminals with time limits.
_NAMES = {
    "episode": ("episode", "episode_id"),
    "reward": ("reward", "rewards"),
    "terminal": ("terminal", "terminals", "terminated", "is_terminal"),
    "timeout": ("timeout", "timeouts", "truncated"),
    "propensity": ("propensity",),
    "step": ("step", "timestep", "time_step"),
    "time": ("time", "timestamp", "datetime", "date", "t"),
}
_REQUIRED = ("episode", "reward", "terminal")
_OBSERVATIONS = r"obs(ervations?)?(_.*|\d+)?"
_ACTIONS = r"actions?(_.*|\d+)?"


def read(source: Any, reading: Reading) -> Dataset:
    return read_with_rules(source, reading, ())[0]


def read_with_rules(source: Any, reading: Reading, rules: Sequence[str]) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Also gives the actions in the columns that `rules` match, in the order of the dataset's steps."""
    expected = [getattr(reading, f"{field}_column") or _NAMES[field][0] for field in _REQUIRED]
    table = read_table(
        source,
        [*expected, *(reading.observation_columns or ["obs*"]), *(reading.action_columns or ["action*"])],
        reading.decimal,
    )
    single = {field: _single(table, field, getattr(reading, f"{field}_column")) for field in _NAMES}
    calendar = single["time"]
    clustered = reading.cluster and reading.cluster.lower() != "none"
    single["cluster"] = table.require([str(reading.cluster)], "--cluster")[0] if clustered else None
    if reading.time_column and not reading.step_column:
        single["step"] = None
    elif single["step"]:
        single["time"] = None
    masks = table.matching(["action_mask_[0-9]*"])
    taken = {*filter(None, single.values()), *masks, *table.matching(reading.next_observation_columns)}
    logged = table.matching([*(reading.action_columns or ["action"]), *reading.observation_columns])
    ruled = [x for x in table.require(rules, "--candidates") if x in map(normal_name, rules) or x not in logged]
    taken |= set(ruled) - set(logged)
    observed = _several(table, reading.observation_columns, _OBSERVATIONS, taken, "observation")
    acted = _several(table, reading.action_columns, _ACTIONS, taken | set(observed), "action")
    following = _successor_columns(table, reading, observed)
    ignored = [x for x in table.cells.column_names if x and x not in {*taken, *observed, *acted, *following}]

    def flags(field: str) -> np.ndarray:
        if not (name := single[field]):
            return np.zeros(len(table), bool)
        values = table.numbers_or_nan(name)
        table.refuse((values != 0) & (values != 1), table.text(name), name, "is neither true nor false")
        return values == 1

    terminal = flags("terminal")
    timeout = flags("timeout")
    order, last = _order(table, single, reading, terminal | timeout)
    action = _actions(table, acted, reading.action_type)
    fields = {
        "observations": _matrix(table, observed),
        "actions": action,
        "rewards": table.numbers(str(single["reward"])),
        "terminals": terminal,
        "timeouts": last,
    }
    usable = terminal | ~last
    if following:
        # A successor may be left empty where an episode ends.
        absent = last & np.all([table.missing(name) for name in following], axis=0)
        fields["next_observations"] = fields["observations"].copy()
        usable = terminal | ~absent
        fields["next_observations"][~absent] = _matrix(table.only(~absent), following)
    if name := single["propensity"]:
        propensity = table.numbers(name)
        check_propensities(propensity if action.dtype.kind == "i" else np.minimum(propensity, 1), name, table.refuse)
        fields["action_log_probs"] = np.log(propensity)
    if masks:
        fields["legal_actions"] = _matrix(table, masks)
    arrays: dict[str, Any] = {name: values[order] for name, values in fields.items()}
    notes = [f"Observations are {_listed(observed)}; actions are {_listed(acted)}."]
    if len(acted) == 1 and not reading.action_type and not np.any(action % 1):
        kind, other = ("discrete", "continuous") if action.dtype.kind == "i" else ("continuous", "discrete")
        notes += [f"The actions are whole numbers, read as {kind}. If they are not, pass --action-type {other}."]
    notes += [f"Not used: {_listed(ignored)}."] if ignored else []
    data = Dataset.from_arrays(**arrays, source=table.source)
    repeated = None if reading.cluster else _repeated_id(table, ignored, order, data)
    if repeated:
        notes += [f"Hint: {repeated} looks like a repeated id. If its episodes are alike, pass --cluster {repeated}."]
    if ruled and len(acted) > 1:
        raise InputError(f"{table.source}: an action has {len(acted)} columns here, so a rule needs a Python file")
    kind = "discrete" if action.dtype.kind == "i" else "continuous"
    data = dataclasses.replace(
        data,
        usable=usable[order],
        notes=tuple(notes),
        episode_times=_start_times(table, calendar, reading, order[data.episode_starts]),
        episode_clusters=_clusters(table, single["cluster"], order, data),
        repeated_id=repeated,
    )
    return data, {name: _actions(table, [name], kind)[order] for name in ruled}


def _repeated_id(table: UserTable, unused: list[str], order: np.ndarray, data: Dataset) -> str | None:
    """A column that is named like an id, and whose values each span several whole episodes."""
    for name, codes in possible_ids(table, filter(is_id_name, unused)).items():
        of_episode = codes[order[data.episode_starts]]
        whole = (codes[order] == of_episode[data.episode_of_step]).all() and not table.missing(name).any()
        if whole and 1 < len(np.unique(of_episode)) < len(of_episode):
            return name
    return None


def _start_times(table: UserTable, name: str | None, reading: Reading, first_rows: np.ndarray) -> np.ndarray | None:
    if name is None:
        return None
    try:
        times = read_times(table, name, reading.date_order)
    except InputError:
        if reading.time_column:
            raise
        return None  # a step column orders the rows, so this one was never needed
    # A clock that starts again in each episode says nothing about their order.
    return times.ticks[first_rows] * times.tick if np.ptp(times.ticks[first_rows]) else None


def _clusters(table: UserTable, name: str | None, order: np.ndarray, data: Dataset) -> np.ndarray | None:
    """Hashes of the ids, so that a user is one cluster in all the files that are joined."""
    if name is None:
        return None
    labels, label_of_row = read_ids(table, name, "names no cluster")
    digests = b"".join(hashlib.blake2b(label.encode(), digest_size=8).digest() for label in labels)
    cluster = np.frombuffer(digests, "<i8")[label_of_row]
    of_episode = cluster[order[data.episode_starts]]
    changed = np.zeros(len(table), bool)
    changed[order] = cluster[order] != of_episode[data.episode_of_step]
    table.refuse(changed, table.text(name, lower=False), name, "differs from its episode's first row")
    return of_episode


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])} ... {names[-1]} ({len(names)} columns)"


def _single(table: UserTable, field: str, given: str | None) -> str | None:
    if given and given.lower() == "none" and field != "reward":
        return None
    found = [name for name in _NAMES[field] if name in table]
    if given or (field in _REQUIRED and not found):
        found = table.require([given or field], f"--{field}-column")
    if len(found) > 1:
        raise InputError(f"{table.source}: both {found[0]} and {found[1]} could be the {field}. Pass --{field}-column")
    return found[0] if found else None


def _several(table: UserTable, given: Sequence[str], usual: str, taken: set[str], field: str) -> list[str]:
    flag = f"--{field}-columns"
    if given:
        names = [x for x in table.require(given, flag) if x not in taken or x in map(normal_name, given)]
    else:
        names = sorted(
            (x for x in table.cells.column_names if re.fullmatch(usual, x) and x not in taken), key=natural_order
        )
    if not names:
        example = "obs_0" if field == "observation" else "action"
        raise InputError(f"{table.source}: there is no column like {example}. Name them with {flag}")
    if field == "action" and not given and len(names) > 1:
        # Columns such as action_prob or action_name are about the action, and no part of it.
        numbered = [x for x in names if x[-1].isdigit()]
        if "action" in names and not numbered:
            return ["action"]
        if doubtful := [x for x in names if (numbered and x not in numbered) or re.search("prob|mask|name", x)]:
            raise InputError(f"{table.source}: is the column {doubtful[0]} part of the action? Name them with {flag}")
    return names


def _successor_columns(table: UserTable, reading: Reading, observed: list[str]) -> list[str]:
    if reading.next_observation_columns:
        names = table.require(reading.next_observation_columns, "--next-observation-columns")
        if len(names) != len(observed):
            raise InputError(
                f"{table.source}: {len(observed)} observation columns, but {len(names)} next observation columns"
            )
        return names
    names = [f"next_{name}" for name in observed]
    if any(name in table for name in names) or table.matching(["next_obs*"]):
        return table.require(names, "--next-observation-columns")
    return []


def _matrix(table: UserTable, names: list[str]) -> np.ndarray:
    matrix = np.empty((len(table), len(names)), np.float32)
    for i, name in enumerate(names):
        matrix[:, i] = table.numbers(name)
    return matrix


def _actions(table: UserTable, names: list[str], kind: str | None) -> np.ndarray:
    """A text file has no types, so its spelling stands in: 2 is an integer and 2.0 is a float."""
    values = _matrix(table, names)
    name = names[0]
    if (
        kind is None
        and len(names) == 1
        and not re.search(r"\d$", name)
        and not pa.types.is_floating(table.column(name).type)
    ):
        kind = "discrete" if pc.all(pc.match_substring_regex(table.text(name), r"^([-+]?\d+|\pL+)$")).as_py() else None
    if kind != "discrete":
        return values
    if len(names) > 1:
        raise InputError(f"{table.source}: a discrete action is one column, not {_listed(names)}")
    bad = (values[:, 0] < 0) | (values[:, 0] % 1 != 0)
    table.refuse(
        bad, values[:, 0], name, "is no discrete action, which count from 0. For amounts pass --action-type continuous"
    )
    return values[:, 0].astype(np.int64)


def _order(
    table: UserTable, single: dict[str, str | None], reading: Reading, flagged: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows by episode and time, and which rows of the table end an episode."""
    episode = _episode_numbers(table, single["episode"]) if single["episode"] else np.cumsum(flagged) - flagged
    clock = single["step"] or single["time"]
    time = read_times(table, clock, reading.date_order).ticks if clock else np.arange(len(table))
    order = np.lexsort((time, episode))

    def in_table(of_pairs: np.ndarray, row_of_pair: slice) -> np.ndarray:
        marks = np.zeros(len(table), bool)
        marks[order[row_of_pair]] = of_pairs
        return marks

    same = np.diff(episode[order]) == 0
    stride = np.diff(time[order])
    later = slice(1, None)
    if clock:
        repeats = "occurs twice in its episode. To keep the file's order pass --step-column none --time-column none"
        table.refuse(in_table(same & (stride == 0), later), table.text(clock), clock, repeats)
    if single["step"] and clock and same.any():
        gaps = in_table(same & (stride > 1.5 * stride[same].min()), later)
        table.refuse(
            gaps, table.text(clock), clock, f"follows missing steps. If none are missing pass --time-column {clock}"
        )
    continues = in_table(same, slice(-1))
    if (flagged & continues).any():
        place = table.place(int(np.argmax(flagged & continues)))
        hint = "" if clock else " If the rows are out of order, name their order with --step-column or --time-column."
        raise InputError(
            f"{table.source}: {place} is flagged as an episode's end, but more rows of that episode follow.{hint}"
        )
    return order, ~continues


def _episode_numbers(table: UserTable, name: str) -> np.ndarray:
    """Ids are ranked in natural order, so that the order of rows does not matter."""
    labels, label_of_row = read_ids(table, name, "names no episode")
    rank = {label: i for i, label in enumerate(sorted(set(labels), key=lambda label: (natural_order(label), label)))}
    return np.array([rank[label] for label in labels])[label_of_row]
