"""A table with one row for each step. Episodes may be interleaved, and their rows in any order."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_offline.data.checks import boundaries, check_propensities
from jaxrl_offline.data.checks.successors import jumps
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.columns.schema import Column, Schema
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.io.tables import actions, features, masks, stray_rows, trained_rows
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.context import read_outcomes
from jaxrl_offline.io.tables.files.sources import read_table
from jaxrl_offline.io.tables.steps import units
from jaxrl_offline.io.tables.steps.columns import StepColumns, expected, find
from jaxrl_offline.io.tables.steps.order import arrange
from jaxrl_offline.io.tables.steps.times import read_times
from jaxrl_offline.io.tables.weights import read_weights

_log = logging.getLogger(__name__)

_ROWS_PROBED = 10_000


def read(source: Any, reading: Reading) -> Dataset:
    return read_with_rules(source, reading, ())[0]


def read_with_rules(source: Any, reading: Reading, rules: Sequence[str]) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Reads a step table, and the actions in the columns that `rules` match, in the order of the dataset's steps."""
    table = read_table(source, expected(reading), reading.decimal, reading.sheet)
    columns = find(table, reading, rules)
    if columns.ruled and len(columns.acted) > 1:
        raise InputError(f"{table.source}: an action has {len(columns.acted)} columns, so a rule needs a Python file")
    table = table.using(columns.amounts)
    stray_rows.refuse_summaries(table, columns.reward or columns.acted[0], columns.episode)

    closing = np.all([table.missing(name) for name in (columns.reward, *columns.acted) if name], axis=0)
    flags = columns.terminal, columns.timeout
    terminal, timeout = (table.flags(name, closing) if name else np.zeros_like(closing) for name in flags)
    order, last = arrange(table, columns, reading, terminal | timeout, closing)
    closing &= last
    closing[order[np.append(True, last[order[:-1]])]] = False  # a lone row closes nothing, so its gaps are faults
    all_end = not columns.terminal and _all_end(table, columns, reading, closing[last].all())

    # A closing row has only its observation. Until it is folded away, the row before it lends the rest.
    steps = table.only(~closing)
    lender = np.where(closing[order], np.roll(order, 1), order)
    step_of_row = (np.cumsum(~closing) - 1)[lender]
    action = actions.read(steps, columns.acted, reading.action_type, reading.bandit)
    if columns.masks:
        action = actions.with_masks(steps, columns.acted[0], action, columns.masks)
    arrays = {name: values[step_of_row] for name, values in _outcomes(steps, columns, action, reading.bandit).items()}
    missing = _filled_in(arrays["rewards"]) if columns.reward and reading.bandit else None
    observed, observations, usable = _observations(table, columns, last, closing)
    arrays |= {name: observations.pop(name)[order] for name in list(observations)}
    if not (columns.step or columns.time):
        hashes = stray_rows.hashed([arrays[name] for name in ("observations", "actions", "rewards") if name in arrays])
        episode = np.cumsum(last[order]) - last[order] if columns.episode else None
        in_table = np.argsort(order)
        stray_rows.refuse_repeats(table, None if episode is None else episode[in_table], hashes[in_table])
    if columns.following and not columns.episode:  # only the successors then show where the log was cut
        cuts = jumps(arrays["next_observations"][:-1], arrays["observations"][1:]) & ~closing[order[1:]]
        last[order[:-1][cuts]] = True
    terminal = terminal | (last & all_end)
    arrays["terminals"] = (terminal[order] | terminal[lender]) & last[order]
    arrays["timeouts"] = last[order]

    data = Dataset.from_arrays(rewards=arrays.pop("rewards", None), **arrays, source=table.source, resets="flags")
    times, unread_times = _start_times(table, columns.time, reading, order[data.episode_starts])
    unit = None if reading.cluster else units.told_by_observations(table, columns.unused, order, data)
    repeated = None if reading.cluster or unit else units.repeated_id(table, columns.unused, order, data)
    ids = units.clusters(table, repeated, order, data)
    data = dataclasses.replace(
        data,
        usable=usable[order] | data.steps.terminal,
        notes=(*_notes(columns, observed, action, repeated), *units.notes_on(unit)),
        unread_times=unread_times,
        table_rows=table.places[order, 0],
        episode_times=times,
        episode_clusters=units.clusters(table, columns.cluster or unit, order, data),
        repeated_id=repeated,
        repeated_id_of_step=None if ids is None else ids[data.episode_of_step],
        clusters_found_by=unit,
        reward_name=columns.reward and table.header(columns.reward),
        reward_missing=missing,
        schema=Schema(observed, tuple(map(table.header, columns.acted)), action.labels, tuple(columns.masks)),
    )
    if columns.weight:
        weights = np.empty(len(table))
        weights[order] = read_weights(steps, columns.weight)[step_of_row]
        data = dataclasses.replace(data, episode_weights=units.of_episodes(table, columns.weight, weights, order, data))
    if unread_times:
        data = dataclasses.replace(data, notes=(*data.notes, f"The times are not read: {unread_times}."))
    data = boundaries.without_closing_rows(data, closing[order])
    _check_leaks(data, columns)
    kept = step_of_row[~closing[order]]
    ruled = {name: actions.of_rule(steps, name, action)[kept] for name in columns.ruled}
    if ruled and (trained := trained_rows.marked_in(steps)[kept]).any():
        unseen = ~np.logical_or.reduceat(trained, data.episode_starts)
        note = trained_rows.note_on(table, unseen, "episodes")
        rows = unseen[data.episode_of_step]
        data = dataclasses.replace(data.with_rows(rows), notes=(*data.notes, note))
        ruled = {name: values[rows] for name, values in ruled.items()}
    return data, ruled


def _all_end(table: UserTable, columns: StepColumns, reading: Reading, all_closed: bool) -> bool:
    """Tells whether every episode really ends or every one is cut off, for a table with no terminal column."""
    if reading.terminal_column:
        return reading.terminal_column.lower() == "last"
    if not (columns.one_step or reading.bandit or (all_closed and not columns.unused)):
        raise InputError(
            f"{table.source}: no column is named terminal. Name it with --terminal-column, or pass "
            "--terminal-column last if every episode ends at its last row, or none if all are only cut off"
        )
    return columns.one_step or reading.bandit


def _outcomes(table: UserTable, columns: StepColumns, logged: actions.Actions, gaps: bool) -> dict[str, Any]:
    action = logged.values
    fields = {"actions": action}
    if columns.reward and gaps:
        fields["rewards"] = read_outcomes(table, columns.reward)
    elif columns.reward:
        stray_rows.refuse_missing_codes(table, columns.reward)
        fields["rewards"] = table.numbers(columns.reward)
    if name := columns.propensity:
        propensity = table.numbers(name)
        check_propensities(propensity if action.ndim == 1 else np.minimum(propensity, 1), name, table.refuse)
        fields["action_log_probs"] = np.log(propensity)
    if columns.masks:
        fields["legal_actions"] = legal = masks.read(table, columns.masks, logged.names(len(columns.masks)))
        name = columns.acted[0]
        table.refuse(
            ~legal[np.arange(len(action)), action],
            table.text(name, lower=False),
            name,
            "is not allowed by its row's mask",
        )
    return fields


def _filled_in(reward: np.ndarray) -> np.ndarray | None:
    """Puts the mean of the others in place of each missing reward, and marks where, if there are any."""
    missing = np.isnan(reward)
    reward[missing] = reward[~missing].mean()
    return missing if missing.any() else None


def _observations(
    table: UserTable, columns: StepColumns, last: np.ndarray, closing: np.ndarray
) -> tuple[tuple[Column, ...], dict[str, np.ndarray], np.ndarray]:
    """Returns the observations' columns, their arrays, and which rows have a successor."""
    declared = set(columns.categorical)
    observed = [features.column_of(table, name, name in declared or None) for name in columns.observed]
    if not columns.following:
        return tuple(observed), {"observations": features.encode(table, observed)[0]}, ~last

    # A successor may be left empty where an episode ends.
    known = ~(last & np.all([table.missing(name) for name in columns.following], axis=0)) & ~closing
    successors = table.only(known)
    if known.any():
        pairs = zip(observed, columns.following, strict=True)
        observed = [own | features.column_of(successors, name, own.levels is not None) for own, name in pairs]
    observation = features.encode(table, observed)[0]
    following = observation.copy()
    if known.any():
        following[known] = features.encode(successors, observed, columns.following)[0]
    return tuple(observed), {"observations": observation, "next_observations": following}, known


def _notes(
    columns: StepColumns, observed: Sequence[Column], action: actions.Actions, repeated: str | None
) -> tuple[str, ...]:
    notes = [f"Observations are {listed(columns.observed)}; actions are {listed(columns.acted)}."]
    notes += [*action.notes, *features.notes_on(observed)]
    if columns.one_step:
        notes.append("Each row is a decision of its own. If rows follow each other, pass --episode-column.")
    if columns.unused:
        notes.append(f"Not used: {listed(columns.unused)}.")
    if repeated:
        notes.append(
            f"Hint: {repeated} looks like a repeated id. If its episodes are alike, pass --cluster {repeated}."
        )
    return tuple(notes)


def _check_leaks(data: Dataset, columns: StepColumns) -> None:
    """Checks for observations that leak the reward or the action, by their names or their values."""
    assert data.schema is not None
    if named := {columns.reward, *columns.acted}.intersection(columns.observed):
        raise InputError(
            f"{data.source}: {min(named, key=str)} cannot be observed: it was not known before the action. "
            "Leave it out of --observation-columns"
        )
    rows = slice(None, None, -(-len(data.usable) // _ROWS_PROBED))
    action = data.steps.action[rows]
    is_first = [action == action[0]] if action.ndim == 1 else []
    outcomes = np.column_stack([data.steps.reward[rows], action, *is_first])
    owners = [column.name for column in data.schema.columns for _ in column.parts]
    copies = np.argwhere(features.are_copies(data.steps.observation[rows], outcomes))
    leaks = {owners[feature]: "action" if outcome else "reward" for feature, outcome in copies}
    for name, outcome in leaks.items():
        # A logging rule may follow one feature exactly, and over several steps a reward may be that of the state.
        if outcome == "reward" and data.episode_lengths.max() == 1:
            raise InputError(f"{data.source}: {name} is the row's own reward. Leave it out of --observation-columns")
        _log.warning(
            f"{data.source}: the observation {name} gives away the row's own {outcome}. "
            "Leave it out of --observation-columns, unless it is known before the action."
        )


def _start_times(
    table: UserTable, name: str | None, reading: Reading, first_rows: np.ndarray
) -> tuple[np.ndarray | None, str | None]:
    """Returns when each episode began, or else why that is not known."""
    if name is None:
        return None, None
    try:
        times = read_times(table, name, reading.date_order)
    except InputError as error:
        if reading.time_column:
            raise
        return None, str(error)  # the order of the rows never needed them
    # A clock that starts again in each episode says nothing about their order.
    return times.ticks[first_rows] * times.tick if np.ptp(times.ticks[first_rows]) else None, None
