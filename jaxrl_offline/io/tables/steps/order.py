"""The order of a step table's rows, and where its episodes end."""

import numpy as np

from jaxrl_offline.data.columns.names import natural_order
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.ids import read_ids
from jaxrl_offline.io.tables.steps.columns import StepColumns
from jaxrl_offline.io.tables.steps.times import Times, read_times


def arrange(
    table: UserTable, columns: StepColumns, reading: Reading, flagged: np.ndarray, closing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Orders the rows by episode and time, and marks those that end an episode. A `closing` row may follow a flag."""
    if columns.one_step:
        return np.arange(len(table)), np.ones(len(table), bool)
    ends = closing | (flagged & ~np.append(closing[1:], False))
    episode = _episode_numbers(table, columns.episode) if columns.episode else np.cumsum(ends) - ends
    clock = columns.step or columns.time
    times = read_times(table, clock, reading.date_order) if clock else Times(np.arange(len(table)))
    order = np.lexsort((times.ticks, episode))

    def in_table(of_pairs: np.ndarray, row_of_pair: slice = slice(1, None)) -> np.ndarray:
        marks = np.zeros(len(table), bool)
        marks[order[row_of_pair]] = of_pairs
        return marks

    same = np.diff(episode[order]) == 0
    stride = np.diff(times.ticks[order])
    if clock:
        text = table.text(clock)
        keep = "To keep the file's order pass --step-column none --time-column none"
        table.refuse(in_table(same & (stride == 0)), text, clock, f"occurs twice in its episode. {keep}")
        if columns.step and same.any():
            gaps = in_table(same & (stride > 1.5 * stride[same].min()))
            table.refuse(gaps, text, clock, f"follows missing steps. If none are missing pass --time-column {clock}")
        elif same.any():
            moved = in_table(same & (np.diff(order) < 0))
            wraps = moved & _may_wrap(times, episode, guessed=not reading.time_column)
            table.refuse(wraps, text, clock, f"may lie before midnight or noon, and has no date. {keep}")
    continues = in_table(same, slice(-1))
    if (early := flagged & continues & ~in_table(closing[order[1:]], slice(-1))).any():
        hint = "" if clock else " If the rows are out of order, name their order with --step-column or --time-column."
        raise InputError(
            f"{table.source}: {table.place(int(early.argmax()))} is flagged as an episode's end, "
            f"but more rows of that episode follow.{hint}"
        )
    return order, ~continues


def _may_wrap(times: Times, episode: np.ndarray, guessed: bool) -> np.ndarray:
    """Marks the rows of episodes whose times of day span over half the clock, and so may wrap around."""
    hours = times.ticks / 3600 if times.of_day else times.ticks
    if not (times.of_day or (guessed and hours.min() >= 0 and 22 <= hours.max() <= 24)):
        return np.zeros(len(episode), bool)
    first = np.full(episode.max() + 1, np.inf)
    last = -first
    np.minimum.at(first, episode, hours)
    np.maximum.at(last, episode, hours)
    dial = 12 if times.of_day and hours.min() >= 1 and hours.max() < 13 else 24
    # Numbers that count every step from the first to the last are no hours.
    counts_steps = (last - first + 1 == np.bincount(episode)) & (not times.of_day)
    return ((last - first > dial / 2) & ~counts_steps)[episode]


def _episode_numbers(table: UserTable, name: str) -> np.ndarray:
    """Numbers the episodes by their ids in natural order, so that the order of the rows does not matter."""
    labels, label_of_row = read_ids(table, name, "names no episode")
    rank = {label: i for i, label in enumerate(sorted(set(labels), key=lambda label: (natural_order(label), label)))}
    return np.array([rank[label] for label in labels])[label_of_row]
