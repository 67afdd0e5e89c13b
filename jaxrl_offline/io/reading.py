"""The choices that some sources leave to the user."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the data. Column names match in any case, and * is a wildcard."""

    episode_column: str | None = None
    """Column of episode ids. Unset: episode. With none, episodes end at the flags, or else after every row."""
    step_column: str | None = None
    """Column that counts an episode's rows, without gaps. Unset: step or timestep, if there is one."""
    time_column: str | None = None
    """Column that orders an episode's rows, by number or date. Unset: time, timestamp, date or t, if there is one."""
    observation_columns: tuple[str, ...] = ()
    """Columns of the observation. Unset: obs_*."""
    action_columns: tuple[str, ...] = ()
    """Columns of the action. Unset: action, or action_*."""
    reward_column: str | None = None
    """Column of the reward that results from the row's action, or none for a log without rewards. Unset: reward."""
    less_is_better: bool = False
    """The reward's column holds a loss, such as weight gained. Policies minimise it, and reports keep its sign."""
    bandit: bool = False
    """Each row is one choice among a few actions. No episode column is needed, and an empty reward is a missing one."""
    terminal_column: str | None = None
    """Column that is true where an episode really ends, not at a time limit. Pass last if every episode ends at its
    last row, or none if none does. Unset: terminal.
    """
    timeout_column: str | None = None
    """Column that is true where a time limit cut an episode off. Unset: timeout, if there is one."""
    next_observation_columns: tuple[str, ...] = ()
    """Columns of the next observation. Unset: next_ before each observation column's name, if they are there."""
    propensity_column: str | None = None
    """Column of the probability or density of the logged action. Unset: propensity, if there is one."""
    action_type: Literal["discrete", "continuous", "labels"] | None = None
    """How to read the actions. Unset: labels for words, and discrete for one unnumbered column of integers, written
    without a decimal mark. Several columns of words, or of at most 12 integers each, are labels together.
    """
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file in which it is ambiguous."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, for a file in which it is ambiguous."""
    split: str | None = None
    """The split of a TFDS dataset. Unset: the only one, or train."""
    mirror: str | None = None
    """The address of a folder with D4RL's or OGBench's files. Unset: JAXRL_OFFLINE_D4RL_MIRROR, or their own host."""
    cluster: str | None = None
    """A column, such as a user id, whose episodes are held out and resampled together. Pass none to use none."""
    weight: str | None = None
    """For a sample of a log, a column of 1 over each episode's probability of being kept. Pass none to use none."""
    categorical_columns: tuple[str, ...] = ()
    """Observation columns whose numbers are categories. Text always is."""
    sheet: str | None = None
    """The sheet to read, in a workbook that has several."""
    observation_keys: tuple[str, ...] = ()
    """The parts of a dict observation to read, such as state, in RLDS, HDF5 or a mapping. Unset: all."""
    replay_share: float | None = None
    """The share of each of DQN Replay's checkpoints to read, such as 0.01 for the papers' 1%. Unset: all of it."""
    resets: Literal["flags", "timeouts"] | None = None
    """Where resets happened: at every flag, or only at timeouts. Unset: at flags, unless the rows show otherwise."""
    ogbench_task: str | None = None
    """The task whose rewards label one of OGBench's own .npz files, such as cube-double-play-singletask-task2-v0."""
