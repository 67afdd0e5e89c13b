"""The choices that some sources leave to the user."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the data. Column names match in any case, and * is a wildcard."""

    episode_column: str | None = None
    """A step table's episode ids. Unset: episode. none ends episodes at the flags alone."""
    step_column: str | None = None
    """Counts an episode's rows, without gaps. Unset: step or timestep, if there is one."""
    time_column: str | None = None
    """Orders an episode's rows, by a number or a date. Unset: time, timestamp, date or t, if there is one."""
    observation_columns: tuple[str, ...] = ()
    """Unset: obs_*."""
    action_columns: tuple[str, ...] = ()
    """Unset: action, or action_*."""
    reward_column: str | None = None
    """The reward that results from the row's action. Unset: reward."""
    terminal_column: str | None = None
    """True where nothing follows, and not at a time limit. Unset: terminal. none if no episode really ends."""
    timeout_column: str | None = None
    """Unset: timeout, if there is one."""
    next_observation_columns: tuple[str, ...] = ()
    """Unset: next_ before each observation column's name, if they are there."""
    propensity_column: str | None = None
    """The probability or density of the logged action. Unset: propensity, if there is one."""
    action_type: Literal["discrete", "continuous"] | None = None
    """Unset: discrete for a column named action of integers, written without a decimal mark."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file that leaves it in doubt."""
    date_order: Literal["dmy", "mdy"] | None = None
    """The order of day and month, for a file that leaves it in doubt."""
    split: str | None = None
    """The split of a TFDS dataset. Unset: the only one, or train."""
    mirror: str | None = None
    """The address of a folder with D4RL's files. Unset: JAXRL_OFFLINE_D4RL_MIRROR, or else D4RL's own host."""
    cluster: str | None = None
    """A column, such as a user id, whose episodes are held out and resampled together. none if there is none."""
