"""Columns such as action_mask_0 or action_mask_call, which say in each row whether an action is allowed."""

import re
from collections.abc import Sequence

import numpy as np

from jaxrl_offline.data.columns.names import listed, natural_order, normal_name, number_label
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable

_NAME = re.compile(r"action_?masks?(?:_|(?=\d))(.+)")


def columns_in(table: UserTable) -> list[str]:
    return sorted(filter(_NAME.fullmatch, table.names), key=natural_order)


def are_numbered(columns: Sequence[str]) -> bool:
    """Tells whether the mask columns number the actions from 0, with none missing."""
    return _suffixes(columns) == [str(number) for number in range(len(columns))]


def read(table: UserTable, columns: Sequence[str], actions: Sequence[str]) -> np.ndarray:
    """Reads which of the actions with these labels each row allows. One without a column is always allowed."""
    wanted = [normal_name(f"x_{name}")[2:] for name in actions]
    own = dict(zip(_suffixes(columns), columns, strict=True))
    if are_numbered(columns) and len(columns) == len(actions) and not any(map(number_label, actions)):
        wanted = list(own)
    # A column for an action that was never logged does no harm, but beside a missing one it may be a misspelling.
    if (unknown := own.keys() - set(wanted)) and set(wanted) - own.keys():
        raise InputError(f"{table.source}: column {own[min(unknown)]} names none of the actions, {listed(actions)}")
    if alike := [name for name in own if wanted.count(name) > 1]:
        raise InputError(f"{table.source}: column {own[alike[0]]} fits several actions. Number the masks from 0")
    legal = np.ones((len(table), len(actions)), bool)
    for place, name in enumerate(wanted):
        if name in own:
            legal[:, place] = table.flags(own[name])
    if not (possible := legal.any(axis=1)).all():
        raise InputError(f"{table.source}: {table.place(int(possible.argmin()))} allows none of the actions")
    return legal


def _suffixes(columns: Sequence[str]) -> list[str]:
    return [_NAME.sub(r"\1", name) for name in columns]
