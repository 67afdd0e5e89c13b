"""A table's column of times, as numbers that give the order of its rows."""

import contextlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.numbers import matches

# Formats are named, because `dayfirst` is only a hint: pandas swaps day and month in any cell where it does not fit.
_IN_ANY_ORDER = "%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%d %B %y", "%b %d %Y", "%B %d %Y"
_IN_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_CLOCK = r"^(?P<date>.*?)[ t]*(?:(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap])?m?)?$"
_HALF_A_CENTURY = 50 * 365 * 86_400
_SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class Times(NamedTuple):
    ticks: np.ndarray
    tick: float = 1.0
    """Seconds in one tick, so dates give seconds since 1970 however they were spelled. It is 1 for plain numbers."""
    of_day: bool = False
    """Whether the times are seconds since midnight, with no date."""


def read_times(table: UserTable, name: str, date_order: str | None) -> Times:
    column = table.column(name)
    if pa.types.is_temporal(column.type) and not column.null_count:
        column = column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
        ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64()).to_numpy()
        tick = _SECONDS_IN[column.type.unit]
        return Times(ticks * tick, of_day=True) if pa.types.is_time(column.type) else Times(ticks, tick)
    text = table.text(name)
    table.refuse(table.missing(name), text, name, "is no time")
    # Whole numbers first, because nanoseconds since 1970 lose their last digits in a float.
    for kind, unit in (pa.int64(), "s"), (pa.timestamp("us"), "us"), (pa.timestamp("ns", "UTC"), "ns"):
        with contextlib.suppress(pa.ArrowInvalid):
            ticks = pc.utf8_upper(text).cast(kind).cast(pa.int64()).to_numpy()
            return _unless_a_date(table, name, ticks, date_order) if unit == "s" else Times(ticks, _SECONDS_IN[unit])
    if not pc.any(pc.match_substring_regex(text, r":|\pL\pL|\d[-/]\d|\.\d\d?\.\d\d")).as_py():
        return Times(table.numbers(name))

    readings = [_seconds(text, order) for order in ([date_order] if date_order else ["dmy", "mdy"])]
    whole = [x for x in readings if not np.isnan(x).any()]
    if not date_order and matches(text, r"^\d\d[-/.]\d\d?[-/.]\d\d?\b").all():
        # Days taken for years would spread over decades, so this reading is a rival only if it spreads no wider.
        year_first = _seconds(text, "ymd")
        whole += [year_first] if np.ptp(year_first) <= min(map(np.ptp, whole), default=np.inf) else []
    if not whole:
        table.refuse(np.isnan(min(readings, key=lambda x: np.isnan(x).sum())), text, name, "is not a date or a time")
    if not matches(text, r"\d{4}").any() and np.ptp(whole[0]) > _HALF_A_CENTURY:
        table.refuse(
            whole[0] == whole[0].max(), text, name, "has a year that could be in either century. Write it in full"
        )
    for other in whole[1:]:
        if not np.array_equal(whole[0].argsort(kind="stable"), other.argsort(kind="stable")):
            row = int(np.argmax(whole[0] != other))
            raise InputError(
                f"{table.source}: column {name}, {table.place(row)}: {text[row].as_py()!r} could start with the day, "
                "the month or the year, which changes the order. Pass --date-order dmy, mdy or ymd"
            )
    return Times(whole[0], of_day=bool(matches(text, r"^\d\d?:\d\d").all()))


def _unless_a_date(table: UserTable, name: str, ticks: np.ndarray, date_order: str | None) -> Times:
    """Reads digits such as 301223 or 30122023, which may be dates with no separators and then sort differently."""
    width = 8 if ticks.max() >= 10**6 else 6
    if ticks.min() < 10 ** (width - 2) or ticks.max() >= 10**width or not re.search("date|day|datum", name):
        return Times(ticks)
    digits = pc.utf8_lpad(table.text(name), width, "0")
    text = pc.replace_substring_regex(digits, r"^(\d\d)(\d\d)(\d+)$", r"\1 \2 \3")
    for order in [date_order] if date_order else ["dmy", "mdy"]:
        seconds = _seconds(text, order)
        if np.isnan(seconds).any():
            continue
        if date_order:
            return Times(seconds)
        is_moved = ticks.argsort(kind="stable") != seconds.argsort(kind="stable")
        reason = "could be a number or a date, which changes the order. Pass --date-order dmy, mdy or ymd"
        table.refuse(is_moved & (width == 8 or not _is_narrower(_seconds(text, "ymd"), seconds)), digits, name, reason)
    return Times(ticks)


def _is_narrower(seconds: np.ndarray, other: np.ndarray) -> bool:
    """Tells whether one reading of the dates spans less time. Days that are mistaken for years span decades."""
    return bool(np.ptp(seconds) < np.ptp(other) / 10)


def _midnights(date: pa.ChunkedArray, order: str) -> np.ndarray:
    """Returns seconds since 1970, or NaN, for dates separated by spaces. Each distinct date is read once."""
    # pandas reads "today" under any format, and is slow to fail on a column of other text.
    has_three_parts = pc.match_substring_regex(date, r"^(\d{1,4}|\pL+) (\d\d?|\pL+) \d{1,4}$")
    codes, distinct = pd.factorize(pc.if_else(has_three_parts, date, None).to_pandas(), use_na_sentinel=False)
    days = [pd.to_datetime(distinct, format=form, errors="coerce") for form in _IN_ANY_ORDER + _IN_ORDER[order]]
    return np.fmax.reduce([(x.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s") for x in days])[codes]


def _seconds(text: pa.ChunkedArray, order: str) -> np.ndarray:
    """Returns times in seconds, with NaN where a cell cannot be read. A clock with no date counts from midnight."""
    fields = pc.extract_regex(text, _CLOCK)
    date = pc.utf8_trim_whitespace(pc.replace_substring_regex(pc.struct_field(fields, "date"), r"[-/., ]+", " "))
    midnight = _midnights(date, order)
    hour, minute, second = (
        pc.binary_join_element_wise("0", pc.replace_substring(pc.struct_field(fields, part), ",", "."), "")
        .cast(pa.float64())
        .to_numpy()
        for part in "hms"
    )
    half = pc.struct_field(fields, "half").to_numpy()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    return (0 if pc.all(pc.equal(date, "")).as_py() else midnight) + 3600 * hour + 60 * minute + second
