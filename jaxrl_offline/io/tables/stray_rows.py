"""Rows that spreadsheets and pasting add to a log. They would pass for steps, so they are refused."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables import numbers
from jaxrl_offline.io.tables.cells import UserTable

_SUMMARY = r"^((grand |sub-?)?totals?|sum|summe|gesamt\pL*|average|mean)\s*:?$|\stotal$"
_LAST_ROWS = 3
_FEWEST_TERMS = 3
_FEWEST_ROWS = 10
_SHORTEST_BLOCK = 3
_MOST_TRIES = 100
_NINES = [10**digits - 1 for digits in range(3, 10)]
_FAR = 30


def refuse_summaries(table: UserTable, reward: str, episode: str | None = None) -> None:
    """Refuses a row of totals. It has a word such as Total or a sum in the reward, and a sum or mean in a column."""
    first = max(len(table) - _LAST_ROWS, 0)
    marked: dict[int, str] = {}
    for header, cells in table.flat:
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            text = pc.utf8_lower(pc.utf8_trim_whitespace(cells[first:].fill_null("")))
            marked |= dict.fromkeys(first + np.flatnonzero(numbers.matches(text, _SUMMARY)), header.strip() or "1")
    if episode:
        marked |= dict.fromkeys(np.flatnonzero(numbers.matches(table.text(episode), _SUMMARY))[:1], episode)
    if _sums_up(table.numbers_or_nan(reward)):
        marked.setdefault(len(table) - 1, reward)

    for row, sign in sorted(marked.items()):
        if any(_sums_up(values[: row + 1]) for name, values in _amounts(table) if name != sign):
            raise InputError(
                f"{table.source}: column {sign}, {table.place(int(row))} marks a row that sums up the others. Delete it"
            )


def _amounts(table: UserTable) -> Iterator[tuple[str, np.ndarray]]:
    for name in table.names:
        with contextlib.suppress(InputError, pa.ArrowException):  # lists, raw bytes, two columns of one name
            yield name, table.numbers_or_nan(name)


def _sums_up(values: np.ndarray) -> bool:
    """Tells whether the last value is the sum or the mean of the others, and not just one more of their kind."""
    others, last = values[:-1][np.isfinite(values[:-1])], values[-1]
    if np.count_nonzero(others) < _FEWEST_TERMS or last in others:
        return False
    return bool(np.isclose(last, [others.sum(), others.mean()], rtol=1e-4, atol=0).any())


def refuse_missing_codes(table: UserTable, reward: str, gaps: bool = False) -> None:
    """Refuses codes for a missing reward. Outliers may be real, so only extreme nines, such as -999, count."""
    values = table.numbers(reward, gaps)
    if gaps:
        reason = "looks like a code for a missing outcome. Empty such cells, or if it is real change the outcomes' unit"
        table.refuse(_short_codes(values), table.text(reward), reward, reason)
    is_code = np.isin(np.abs(values), _NINES)
    others = values[~is_code & ~np.isnan(values)]
    if is_code.any() and len(others) >= _FEWEST_ROWS and np.ptp(others):
        remedy = "Empty such cells" if gaps else "Delete such rows"
        reason = f"looks like a code for a missing reward. {remedy}, or if it is real change the rewards' unit"
        table.refuse(is_code & (np.abs(values) > _FAR * np.abs(others).max()), table.text(reward), reward, reason)


def _short_codes(values: np.ndarray) -> np.ndarray:
    """Marks a survey's -9, -99 or 99 where it repeats far from all other outcomes. A 99 among a few prices is real."""
    is_code = np.isin(values, (-9, -99, 99))
    others = values[~is_code & ~np.isnan(values)]
    if is_code.sum() < _FEWEST_TERMS or len(others) < _FEWEST_ROWS or not np.ptp(others):
        return np.zeros(len(values), bool)
    is_menu = len(np.unique(others)) <= _FEWEST_ROWS and others.max() > _FEWEST_ROWS
    is_far_above = (values > others.max() + np.ptp(others)) & (not is_menu)
    is_far_below = values < (0 if others.min() >= 0 else others.min() - 3 * others.std())
    return is_code & (is_far_above | is_far_below)


def hashed(fields: Sequence[np.ndarray]) -> np.ndarray:
    """Hashes each row of some arrays, a column at a time so that none is copied whole."""
    rows = np.zeros(len(fields[0]), np.uint64)
    for field in fields:
        for column in field.reshape(len(rows), -1).T:
            rows = pd.util.hash_array(rows) ^ pd.util.hash_array(column)
    return rows


def refuse_repeats(table: UserTable, episode: np.ndarray | None, rows: np.ndarray) -> None:
    """Refuses rows pasted in twice, given each one's hash and its episode."""
    rows = rows if episode is None else rows ^ pd.util.hash_array(episode)
    _, firsts, kind = np.unique(rows, return_index=True, return_inverse=True)
    # Rows of a small environment repeat by chance, and a made-up table may go round in a cycle.
    for later in np.flatnonzero(rows == rows[0])[1:_MOST_TRIES]:
        could_be = _FEWEST_ROWS <= later <= len(rows) / 2 and len(firsts) > later / 2
        if could_be and np.array_equal(rows[later:], rows[:-later]):
            _refuse_repeat(table, later, 0)
    if len(firsts) > len(rows) / 2:
        shift = np.arange(len(rows)) - firsts[kind]
        starts = np.flatnonzero(np.diff(shift, prepend=-1))
        is_block = (np.diff(starts, append=len(rows)) >= _FEWEST_ROWS) & (shift[starts] >= _FEWEST_ROWS)
        if episode is not None and is_block.any():
            later = starts[is_block.argmax()]
            _refuse_repeat(table, later, later - shift[later])
    if episode is None:
        return
    starts = np.flatnonzero(np.diff(episode, prepend=-1))
    lengths = np.diff(starts, append=len(rows))
    if np.median(lengths) < _SHORTEST_BLOCK:  # the episodes are interleaved
        return
    places = np.arange(len(rows)) - np.repeat(starts, lengths)
    blocks = np.add.reduceat(pd.util.hash_array(rows + places.astype(np.uint64)), starts)
    if (again := pd.Series(blocks).duplicated().to_numpy() & (lengths >= _SHORTEST_BLOCK)).any():
        later = again.argmax()
        _refuse_repeat(table, starts[later], starts[np.argmax(blocks == blocks[later])])


def _refuse_repeat(table: UserTable, later: int, earlier: int) -> None:
    """Refuses repeated rows, unless a named column, such as the number of a replicate, tells them apart."""
    if all(cells[later] == cells[earlier] for header, cells in table.flat if header.strip()):
        raise InputError(
            f"{table.source}: the rows from {table.place(later)} repeat those from {table.place(earlier)}, as if "
            "pasted twice. Delete them, or if they are real, number the rows in a column and name it --time-column"
        )
