"""The choices that some sources leave to the user."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the data. Column names match in any case, and * is a wildcard."""

    episode_column: str | None = None
    """A step table's episode ids. Unset: episode. none ends episodes at the flags, or else after every row."""
    step_column: str | None = None
    """Counts an episode's rows, without gaps. Unset: step or timestep, if there is one."""
    time_column: str | None = None
    """Orders an episode's rows, by a number or a date. Unset: time, timestamp, date or t, if there is one."""
    observation_columns: tuple[str, ...] = ()
    """Unset: obs_*."""
    action_columns: tuple[str, ...] = ()
    """Unset: action, or action_*."""
    reward_column: str | None = None
    """The reward that results from the row's action. Unset: reward. none if there is none."""
    terminal_column: str | None = None
    """True where nothing follows, and not at a time limit. Unset: terminal. last if every episode really ends at its
    last row, and none if none does."""
    timeout_column: str | None = None
    """Unset: timeout, if there is one."""
    next_observation_columns: tuple[str, ...] = ()
    """Unset: next_ before each observation column's name, if they are there."""
    propensity_column: str | None = None
    """The probability or density of the logged action. Unset: propensity, if there is one."""
    action_type: Literal["discrete", "continuous", "labels"] | None = None
    """Unset: labels for words, and discrete for one unnumbered column of integers, written without a decimal mark.
    Several columns of words, or of at most 12 integers each, are labels together."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file that leaves it in doubt."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, for a file that leaves it in doubt."""
    split: str | None = None
    """The split of a TFDS dataset. Unset: the only one, or train."""
    mirror: str | None = None
    """The address of a folder with D4RL's or OGBench's files. Unset: JAXRL_OFFLINE_D4RL_MIRROR, or their own host."""
    cluster: str | None = None
    """A column, such as a user id, whose episodes are held out and resampled together. none if there is none."""
    weight: str | None = None
    """For a sample of a log, a column of 1 over each episode's chance of being kept. none if there is none."""
    categorical_columns: tuple[str, ...] = ()
    """Observation columns whose numbers are categories. Text always is."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    observation_keys: tuple[str, ...] = ()
    """The parts of a dict observation to read, such as state, in RLDS, HDF5 or a mapping. Unset: all."""
    resets: Literal["flags", "timeouts"] | None = None
    """Where the world was reset: at every flag, or only at timeouts. Unset: at flags, unless the rows run on."""
    ogbench_task: str | None = None
    """The task whose rewards label one of OGBench's own .npz files, such as cube-double-play-singletask-task2-v0."""
