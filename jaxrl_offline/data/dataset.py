"""The one type that every source of logged episodes becomes."""

import dataclasses
import functools
import hashlib
import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline.data import checks, frames
from jaxrl_offline.data.checks import boundaries, magnitudes, successors
from jaxrl_offline.data.columns.layout import Layout, mask_columns
from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.data.spaces import Discrete, Space, check_actions
from jaxrl_offline.data.steps import Steps, Transitions, features_in, images_in, leaves_of
from jaxrl_offline.errors import InputError

OF_STEPS = ("usable", "behavior_log_prob", "legal", "next_legal", "table_rows", "repeated_id_of_step", "reward_missing")
OF_EPISODES = ("episode_times", "episode_clusters", "episode_runs_on", "episode_weights", "episode_logs")
NOT_REGENERATED = "other data"
"""In the `regenerated` of joined data, this stands for the parts that no recipe made."""
_BYTES_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Consecutive episodes in the user's units. Build one with `load_dataset` or `Dataset.from_arrays`."""

    steps: Steps
    """Every logged row. Where no successor is known, the row's own observation takes its place."""
    usable: np.ndarray
    """Marks the steps that can be learned from: all but those cut off with no successor."""
    episode_ends: np.ndarray
    """The index one past each episode's last step."""
    behavior_log_prob: np.ndarray | None = None
    """For each step, the log probability (or log density, in the user's units) of the logged action."""
    legal: np.ndarray | None = None
    """For each step, which discrete actions were allowed."""
    next_legal: np.ndarray | None = None
    action_space: Space | None = None
    """The action space, or None for continuous actions whose bounds were not declared."""
    states: int | None = None
    """If set, each observation is the number of one of this many states."""
    env: str | None = None
    """The simulator that training evaluates in unless it is given another."""
    source: str = "data"
    layout: Layout | None = None
    """For dict or tuple observations, the path and shape of each part, in the order of their columns."""
    reference_returns: tuple[float, float] | None = None
    """The returns in `env` that score 0 and 100, if the data bring their own."""
    notes: tuple[str, ...] = ()
    """What the reader found or decided, for the user to check."""
    episode_times: np.ndarray | None = None
    """When each episode began, if a table said so. Otherwise the episodes' order stands for time."""
    episode_clusters: np.ndarray | None = None
    """A number for each episode, shared by episodes that depend on each other, such as one user's."""
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The keywords with which `load_dataset` reads `source` again."""
    repeated_id: str | None = None
    """An unused column of a table that looks as if it named clusters."""
    repeated_id_of_step: np.ndarray | None = None
    """For each step, a hash of its value in the column `repeated_id`."""
    clusters_found_by: str | None = None
    """The column or the features that gave the clusters, if the user did not name them."""
    unread_times: str | None = None
    """The reason why a table's time column could not be used."""
    table_rows: np.ndarray | None = None
    """For each step, the number by which messages name its row in a table."""
    schema: Schema | None = None
    """The columns, levels and action labels of the table that it came from."""
    episode_runs_on: np.ndarray | None = None
    """Marks the episodes that begin after a flag but with no reset. Their first rows are not start states."""
    inferred_actions: bool = False
    """Whether nothing declared the discrete actions. Training then leaves out those that were never logged."""
    regenerated: str | None = None
    """For stand-in data, the published dataset whose recipe made them. They share its distribution, not its rows."""
    has_rewards: bool = True
    """Whether the log has rewards. If not, they are stored as 0, and only an imitation agent can train."""
    episode_weights: np.ndarray | None = None
    """If only a sample was kept, the weight of each episode: 1 over its probability of being kept."""
    reward_name: str | None = None
    """The header of the table's column that the rewards came from."""
    less_is_better: bool = False
    """Whether the log holds a loss. The rewards are then its negative, and reports turn the sign back."""
    reward_missing: np.ndarray | None = None
    """In a bandit log, marks the rows whose reward is not known. The mean of the others stands in for it."""
    logs: tuple[str, ...] = ()
    """If it was loaded from several logs, their sources."""
    episode_logs: np.ndarray | None = None
    """For each episode, its place in `logs`."""

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: ArrayLike,
        rewards: ArrayLike | None,
        terminals: ArrayLike,
        timeouts: ArrayLike | None = None,
        next_observations: Any = None,
        action_log_probs: ArrayLike | None = None,
        legal_actions: ArrayLike | None = None,
        next_legal_actions: ArrayLike | None = None,
        *,
        action_space: Space | None = None,
        states: int | None = None,
        env: str | None = None,
        source: str = "data",
        resets: Literal["flags", "timeouts"] | None = None,
    ) -> "Dataset":
        """Checks arrays in D4RL's layout and splits them into episodes. Observations may be dicts or tuples.

        Images are kept as uint8, with the shape (rows, height, width, channels).
        A row whose action and reward are NaN closes its episode with the final observation. `resets` is as in
        `Reading`. Demonstrations may have None for their rewards.
        """
        action = checks.numeric(actions, "actions", source)
        has_rewards = rewards is not None
        reward = checks.numeric(rewards, "rewards", source) if has_rewards else np.zeros(len(action), np.float32)
        # A tuple with an entry for each reward, as from zip(*rows), holds steps and not the parts of a tuple space.
        observations, next_observations = (
            list(x) if isinstance(x, tuple) and len(x) == len(reward) else x for x in (observations, next_observations)
        )
        observation, layout = checks.observations(observations, "observations", source)
        read = checks.FieldChecker(source, rows=len(leaves_of(observation)[0]))
        inferred = action_space is None and legal_actions is None
        action_space = action_space or _space_by_type(action, legal_actions, source)
        terminal = read.flags(terminals, "terminals")
        timeout = np.zeros_like(terminal) if timeouts is None else read.flags(timeouts, "timeouts")
        if (closing := _closing_rows(action, reward, len(terminal))).any():
            lender = np.arange(len(closing)) - closing
            action = action[lender]
            reward = reward[lender]
            action_log_probs = None if action_log_probs is None else np.asarray(action_log_probs)[lender]
            goes_on = np.roll(closing, -1)
            terminal = (terminal | terminal[lender]) & ~goes_on
            timeout = (timeout | closing) & ~goes_on
        logged_reward, reward = reward, read.scalars(reward, "rewards")
        magnitudes.check_precision(logged_reward, f"{source}: the reward")
        last = terminal | timeout
        last[-1] = True

        if next_observations is None:
            steps = Steps(observation, action, reward, np.arange(len(last), dtype=np.int32) + ~last, terminal)
            usable = terminal | ~last
        else:
            following = checks.successors_of(observation, layout, next_observations, read)
            steps = Steps.of(Transitions(observation, action, reward, following, terminal))
            usable = np.ones_like(last)
            successors.check(features_in(observation), features_in(following), last, source)
            if timeouts is None:
                # D4RL's own converter drops the timeouts; only the successors then show where episodes were cut.
                last[:-1] |= successors.jumps_in(steps)

        log_prob = None if action_log_probs is None else read.scalars(action_log_probs, "action_log_probs")
        masks = _masks(read, legal_actions, next_legal_actions, last)
        data = cls(steps, usable, np.flatnonzero(last) + 1, log_prob, *masks, env=env, source=source, layout=layout)
        data = dataclasses.replace(
            data, inferred_actions=inferred and action_space is not None, has_rewards=has_rewards
        )
        if resets == "timeouts" and (runs_on := (terminal & ~timeout)[data.episode_ends[:-1] - 1]).any():
            data = dataclasses.replace(data, episode_runs_on=np.append(False, runs_on))
        data = boundaries.without_closing_rows(data.in_spaces(action_space, states), closing)
        return data if resets else boundaries.with_true_starts(data.with_observed_masks())

    def require_rewards(self, user: str) -> None:
        if not self.has_rewards:
            hint = " If a column holds them, name it with --reward-column." if self.schema else ""
            if (self.env or "").startswith("ogbench:"):
                hint = " Name one of its single tasks with --ogbench-task."
            remedy = "Without any, train bc or a goal-conditioned agent"
            raise InputError(f"{self.source} has no rewards, which {user} needs.{hint} {remedy}")

    def require_every_reward(self, user: str) -> None:
        if self.reward_missing is not None and self.reward_missing.any():
            step = self.reward_missing.argmax()
            place = f"column {self.reward_name}, row {step if self.table_rows is None else self.table_rows[step]}"
            raise InputError(f"{self.source}: {place}: the reward is missing, and {user} needs every one")

    def require_storable(self) -> None:
        self.require_every_reward("a stored dataset")
        if self.less_is_better:
            raise InputError("A stored dataset cannot say that less is better. Pass --less-is-better to train instead")

    @property
    def is_one_step(self) -> bool:
        """Whether every episode is a single decision, after which it ends."""
        return len(self.episode_ends) == len(self.usable) and bool(self.steps.terminal.all())

    @property
    def images(self) -> Layout:
        """The path and the shape of each image in an observation."""
        return tuple((path, x.shape[1:]) for path, x in images_in(self.steps.observations).items())

    @property
    def as_vectors(self) -> "Dataset":
        """The same log with a few sums of each image in its place, by which rows are hashed and compared."""
        return self._projected if self.images else self

    @functools.cached_property
    def _projected(self) -> "Dataset":
        observations = self.steps.observations
        columns = features_in(observations), *map(frames.projected, images_in(observations).values())
        return dataclasses.replace(self, steps=self.steps.replace(observations=np.hstack(columns)), layout=None)

    @property
    def rewards_can_differ(self) -> bool:
        """Tells whether one policy could earn more than another, if only by ending its episodes at another time."""
        steps = self.steps
        return bool(np.ptp(steps.reward) or (steps.terminal.any() and np.ptp(self.episode_lengths) and steps.reward[0]))

    def require_vectors(self, user: str) -> None:
        for path, shape in self.images:
            name = f"observations/{path}".rstrip("/")
            hint = ". Read only the other parts, with --observation-keys" if self.steps.features.size else ""
            raise InputError(f"{self.source}: {name} has images of shape {shape}, but {user} needs vectors{hint}")

    def with_observed_masks(self) -> "Dataset":
        """Takes the legal actions from a dict observation's action_mask, as RLlib and PettingZoo log them."""
        columns = mask_columns(self.layout)
        if columns is None or self.legal is not None or not isinstance(self.action_space, Discrete):
            return self
        read = checks.FieldChecker(self.source, len(self.usable))
        last = np.isin(np.arange(read.rows), self.episode_ends - 1)
        masks = features_in(self.steps.observations)[:, columns]
        legal, next_legal = _masks(read, masks[: read.rows], masks[self.steps.next_row], last)
        data = dataclasses.replace(self, legal=legal, next_legal=next_legal, inferred_actions=False)
        return data.in_spaces(Discrete(legal.shape[1]), self.states)

    def with_rows(self, rows: np.ndarray) -> "Dataset":
        """Keeps only the steps that a mask picks. An episode that has none left is dropped."""
        lengths = np.add.reduceat(rows, self.episode_starts, dtype=int)
        fields: dict[str, Any] = {}
        for names, kept in (OF_STEPS, rows), (OF_EPISODES, lengths > 0):
            fields |= {name: values[kept] for name in names if (values := getattr(self, name)) is not None}
        ends = np.cumsum(lengths[lengths > 0])
        return dataclasses.replace(self, steps=self.steps.select(rows), episode_ends=ends, **fields)

    def in_spaces(self, action_space: Space | None, states: int | None) -> "Dataset":
        """Returns the same rows, checked against spaces that a simulator, a policy or the user declares."""
        read = checks.FieldChecker(self.source, len(self.usable))
        action = self.steps.action
        discrete = isinstance(action_space, Discrete)
        action = read.scalars(action, "actions") if discrete else read.vectors(action, "actions")
        if action_space is not None:
            check_actions(action, action_space, self.source)
        action = action.astype(np.int32) if discrete else action
        if discrete and self.behavior_log_prob is not None:
            log_prob = self.behavior_log_prob
            read.refuse(log_prob > 1e-6, log_prob, "action_log_probs", "is the log of a probability above 1")
        if self.legal is not None:
            if action_space != Discrete(self.legal.shape[1]):
                width = self.legal.shape[1]
                actual = action_space or "continuous"
                raise InputError(f"{self.source}: legal_actions has {width} columns, but the actions are {actual}")
            read.refuse(~self.legal[np.arange(len(action)), action], action, "actions", "is not among legal_actions")
        if states is not None:
            self.require_vectors("a space of numbered states")
            for name in "observation", "next_observation":
                ids = read.scalars(getattr(self.steps, name), f"{name}s")
                is_outside = (ids < 0) | (ids >= states) | (ids % 1 != 0)
                read.refuse(is_outside, ids, f"{name}s", f"is not one of {states} states")
        return dataclasses.replace(
            self, steps=self.steps.replace(action=action), action_space=action_space, states=states
        )

    @property
    def transitions(self) -> Transitions:
        """Returns the usable steps, in order, each with a new copy of its successor."""
        return self.steps.select(self.usable).as_transitions()

    @property
    def usable_features(self) -> np.ndarray:
        """Returns the usable steps' observations, without any images."""
        features = self.steps.features
        return features if self.usable.all() else features[self.usable]

    def __len__(self) -> int:
        return int(self.usable.sum())

    def __repr__(self) -> str:
        return f"Dataset({self.source!r}, {len(self):,} transitions, {len(self.episode_ends):,} episodes)"

    @property
    def episode_starts(self) -> np.ndarray:
        return np.concatenate([[0], self.episode_ends[:-1]])

    @property
    def episode_lengths(self) -> np.ndarray:
        return self.episode_ends - self.episode_starts

    @property
    def episode_returns(self) -> np.ndarray:
        """Returns each episode's undiscounted return, which counts every logged reward."""
        return np.add.reduceat(self.steps.reward, self.episode_starts, dtype=np.float64)

    @property
    def episode_of_step(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.episode_ends)), self.episode_lengths)

    @property
    def time_of_step(self) -> np.ndarray:
        """Returns each step's index within its episode, from 0."""
        return np.arange(len(self.usable)) - np.repeat(self.episode_starts, self.episode_lengths)

    @property
    def logged_actions(self) -> np.ndarray | None:
        """Returns the discrete actions that occur, if nothing declared the others."""
        if not (self.inferred_actions and isinstance(self.action_space, Discrete)):
            return None
        logged = np.flatnonzero(np.bincount(self.steps.action)).astype(np.int32)
        return logged if len(logged) < self.action_space.count else None

    def value_range(self, discount: float, steps: float = math.inf) -> tuple[float, float]:
        """Returns the least and greatest discounted return that the logged rewards allow, over that many steps."""
        reward = self.steps.reward
        horizon = (1 - discount**steps) / (1 - discount) if discount < 1 else steps
        # A terminal reward is paid at most once.
        repeatable = reward[~self.steps.terminal]
        final = reward[self.steps.terminal]
        low, high = (float(pick(repeatable, initial=0)) for pick in (np.min, np.max))
        low = low and low * horizon
        high = high and high * horizon
        return low + float(final.min(initial=0)), high + float(final.max(initial=0))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Returns a hash of everything that training reads, whatever file it came from."""
        # Stored runs know their data by these bytes, so the order and the dtypes are fixed.
        digest = hashlib.sha256()

        def add(array: np.ndarray, rows: np.ndarray | None = None) -> None:
            rows = np.arange(len(array)) if rows is None else rows
            digest.update(f"{array.dtype}{(len(rows), *array.shape[1:])}".encode())
            for piece in np.array_split(rows, 1 + array.nbytes // _BYTES_AT_ONCE):
                digest.update(array[piece].tobytes())

        steps = self.steps
        usable = np.flatnonzero(self.usable)
        for array in *leaves_of(steps.observations), steps.action, steps.reward:
            add(array, usable)
        for array in leaves_of(steps.observations):
            add(array, steps.next_row[usable])
        add(steps.terminal, usable)
        for optional in self.episode_ends.astype(np.int64), self.legal, self.next_legal, self.episode_weights:
            if optional is not None:
                add(optional)
        return digest.hexdigest()


def _closing_rows(action: np.ndarray, reward: np.ndarray, rows: int) -> np.ndarray:
    if not len(action) == reward.size == rows or not np.isnan(reward).any():
        return np.zeros(rows, bool)
    empty = np.isnan(reward.ravel()) & np.isnan(action.reshape(rows, -1)).all(axis=1)
    return empty & ~np.append(True, empty[:-1])


def _space_by_type(actions: np.ndarray, masks: ArrayLike | None, source: str) -> Discrete | None:
    """Infers the action space from types, never values: a mask or one column of integers means discrete actions."""
    if masks is not None:
        return Discrete(checks.vectors(masks, "legal_actions", source).shape[1])
    if actions.dtype.kind in "iub" and actions.size == len(actions):
        if actions.min() < 0:
            raise InputError(
                f"{source}: actions, row {actions.argmin()}: {actions.min()} is negative, but integer actions are "
                "discrete and count from 0. Store amounts as floats"
            )
        return Discrete(int(actions.max()) + 1)
    return None


def _masks(
    read: checks.FieldChecker, legal: ArrayLike | None, following: ArrayLike | None, last: np.ndarray
) -> tuple[Any, Any]:
    if legal is None:
        if following is not None:
            raise InputError(f"{read.source}: next_legal_actions needs legal_actions too")
        return None, None
    here = read.flag_rows(legal, "legal_actions")
    if following is None:
        # Nothing says what is legal after an episode's last row, so that row's own mask stands in.
        return here, np.where(last[:, None], here, np.roll(here, -1, axis=0))
    after = read.flag_rows(following, "next_legal_actions", here.shape[1])
    stuck = after.sum(axis=1) == 0
    read.refuse(stuck & ~last, after.sum(axis=1), "next_legal_actions", "actions are legal, yet the episode goes on")
    return here, after | stuck[:, None]
