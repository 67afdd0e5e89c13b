"""The column in which predict marks the rows that trained its policy, so that they never judge its advice."""

import re

import numpy as np

from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable

COLUMN = "trained_on"


def marked_in(table: UserTable) -> np.ndarray:
    """Marks the rows that trained any of the policies whose recommendations the table holds."""
    marked = np.zeros(len(table), bool)
    for name in table.names:
        if re.fullmatch(rf"(policy_)*{COLUMN}(_[xy])?", name):
            reason = "leaves open whether the policy was trained on this row. Enter true or false"
            table.refuse(table.missing(name), table.text(name), name, reason)
            marked |= table.flags(name)
    return marked


def note_on(table: UserTable, unseen: np.ndarray, kind: str) -> str:
    if not unseen.any():
        raise InputError(
            f"{table.source}: column {COLUMN} says that the policy was trained on all of these {kind}, so they cannot "
            "judge it. Train with --holdout, or predict on a log that it has not seen"
        )
    return f"Left out {np.sum(~unseen):,} of {len(unseen):,} {kind}, which {COLUMN} marks as training data."
