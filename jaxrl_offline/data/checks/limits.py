"""Refusing data that cannot fit in memory, before any is read."""

import math

from jaxrl_offline._util import machine
from jaxrl_offline.errors import InputError

MAX_EPISODES = 10_000_000
"""The most episodes in one call of a simulator."""

# Estimators keep several tables of rows x actions, in float64, for each policy.
_BYTES_PER_CHOICE = 64
_MAX_ACTIONS_JUDGED = 5000


def check_fits(source: object, size: int, remedy: str = "") -> None:
    """Refuses arrays of `size` bytes if they cannot fit in memory. Loading may need as much again."""
    if 2 * size > (memory := machine.memory()):
        raise InputError(
            f"{source}: its arrays take {size / 1e9:,.1f} GB and loading needs up to twice that, "
            f"but this machine has {memory / 1e9:,.1f} GB{remedy and '. '}{remedy}"
        )


def check_piece_fits(source: object, size: int, most: float) -> None:
    """Does the same for a source that can be read `most` bytes at a time."""
    if most == math.inf:
        check_fits(source, size, "Write it as shards, with data convert --shard-rows")


def check_choices_fit(source: object, rows: int, actions: int, policies: int = 1, hint: str = "") -> None:
    """Refuses a log whose discrete actions are too many to judge a policy on."""
    size = _BYTES_PER_CHOICE * rows * actions * policies
    if size > (memory := machine.memory()):
        cause = f"need about {size / 1e9:,.1f} GB, but this machine has {memory / 1e9:,.1f} GB"
    elif actions > _MAX_ACTIONS_JUDGED and rows * actions > _MAX_ACTIONS_JUDGED**2:
        cause = f"are past the limit of {_MAX_ACTIONS_JUDGED:,} actions"
    else:
        return
    raise InputError(f"{source}: {rows:,} rows x {actions:,} actions {cause}{hint}")
