"""A table's columns as the context of its actions."""

from collections.abc import Sequence

import numpy as np

from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.features import disguised_numbers
from jaxrl_offline.io.tables.labels import Labels


def read_context(table: UserTable, names: Sequence[str], categorical: Sequence[str]) -> Context:
    """Reads numbers as they are, with an indicator where some are missing, and other columns as categories."""
    numbers = {}
    categories = {}
    for name in names:
        values = np.full(len(table), np.nan) if name in categorical else table.numbers_or_nan(name, truth_words=False)
        known = np.isfinite(values)
        missing = ~known if known.all() else table.missing(name)
        if known.sum() <= 0.5 * (~missing).sum():
            if name not in categorical:
                reason = f"looks like an amount or a date. Write plain numbers, or pass --categorical {name}"
                table.refuse(disguised_numbers(table, name), table.text(name), name, reason)
            categories[name] = Labels.of(table, name).codes
            continue
        if (unreadable := ~known & ~missing).any():
            table.refuse(unreadable, table.text(name), name, f"is not a number. Fix it, or pass --categorical {name}")
        # Centred first, or float32 would round large numbers such as timestamps together.
        numbers[name] = np.where(known, values - values[known].mean(), 0).astype(np.float32)
        if missing.any():
            numbers[f"{name} is missing"] = missing.astype(np.float32)
    return Context(len(table), numbers, categories)
