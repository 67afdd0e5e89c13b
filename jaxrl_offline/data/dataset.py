"""The one type that every source of logged episodes becomes."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline.data import checks
from jaxrl_offline.data.checks import boundaries, magnitudes, successors
from jaxrl_offline.data.layout import Layout, mask_columns
from jaxrl_offline.data.schema import Schema
from jaxrl_offline.data.spaces import Discrete, Space, check_actions
from jaxrl_offline.errors import InputError

OF_STEPS = ("usable", "behavior_log_prob", "legal", "next_legal", "table_rows")
OF_EPISODES = ("episode_times", "episode_clusters", "episode_runs_on", "episode_weights")


class Transitions(NamedTuple):
    """Row t holds action t and the reward that resulted from it. A time limit is not a terminal."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminal: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Consecutive episodes in the user's units. Build one with `load_dataset` or `Dataset.from_arrays`."""

    steps: Transitions
    """Every logged row. Where no successor is known, the row's own observation stands in for it."""
    usable: np.ndarray
    """Which steps can be learned from: all but those cut off with no successor."""
    episode_ends: np.ndarray
    """One past each episode's last step."""
    behavior_log_prob: np.ndarray | None = None
    """For each step, the log probability (or log density, in the user's units) of the logged action."""
    legal: np.ndarray | None = None
    """For each step, which discrete actions were allowed."""
    next_legal: np.ndarray | None = None
    action_space: Space | None = None
    """None for continuous actions whose bounds were not declared."""
    states: int | None = None
    """If set, each observation is the number of one of this many states."""
    env: str | None = None
    """The simulator that training evaluates in unless it is given another."""
    source: str = "data"
    layout: Layout | None = None
    """For dict or tuple observations, the order in which their parts were flattened."""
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
    clusters_found_by: str | None = None
    """The column or the features that gave the clusters, if the user did not name them."""
    unread_times: str | None = None
    """Why a table's column of times gave none."""
    table_rows: np.ndarray | None = None
    """For each step, the number by which messages name its row in a table."""
    schema: Schema | None = None
    """The columns, levels and action labels of the table that it came from."""
    episode_runs_on: np.ndarray | None = None
    """Which episodes begin after a flag but with no reset. Their first rows are no start states."""
    inferred_actions: bool = False
    """Whether nothing declared the discrete actions. Training then leaves out those that were never logged."""
    regenerated: str | None = None
    """The published dataset whose recipe made these rows. They have its distribution, and are not its file."""
    has_rewards: bool = True
    """If not, the steps' rewards are 0, and only an agent that imitates can train."""
    episode_weights: np.ndarray | None = None
    """How many episodes each stands for, if only a sample was kept: 1 over its chance of being kept."""
    as_released: "Dataset | None" = None
    """The episodes as version 0.1.0 cut them, where they differ. Runs that began on those continue on them."""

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
        read = checks.FieldChecker(source, rows=len(observation))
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
            following = np.roll(observation, -1, axis=0)
            following[last] = observation[last]
            usable = terminal | ~last
        else:
            following, next_layout = checks.observations(next_observations, "next_observations", source)
            if next_layout != layout:
                raise InputError(f"{source}: next_observations has other parts than observations")
            following = read.vectors(following, "next_observations", width=observation.shape[1])
            usable = np.ones_like(last)
            successors.check(observation, following, last, source)
            if timeouts is None:
                # D4RL's own converter drops the timeouts; only the successors then show where episodes were cut.
                last[:-1] |= successors.jumps(following[:-1], observation[1:])

        log_prob = None if action_log_probs is None else read.scalars(action_log_probs, "action_log_probs")
        steps = Transitions(observation, action, reward, following, terminal)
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
            raise InputError(f"{self.source} has no rewards, which {user} needs.{hint} Without any, train bc")

    def with_observed_masks(self) -> "Dataset":
        """A dict observation's action_mask, as RLlib and PettingZoo have it, gives the legal actions."""
        columns = mask_columns(self.layout)
        if columns is None or self.legal is not None or not isinstance(self.action_space, Discrete):
            return self
        read = checks.FieldChecker(self.source, len(self.usable))
        last = np.isin(np.arange(read.rows), self.episode_ends - 1)
        legal, next_legal = _masks(
            read, self.steps.observation[:, columns], self.steps.next_observation[:, columns], last
        )
        earlier = self.as_released or self
        data = dataclasses.replace(
            self, legal=legal, next_legal=next_legal, inferred_actions=False, as_released=earlier
        )
        return data.in_spaces(Discrete(legal.shape[1]), self.states)

    def with_rows(self, rows: np.ndarray) -> "Dataset":
        """Only the steps that a mask picks. An episode that has none left is dropped."""
        lengths = np.add.reduceat(rows, self.episode_starts, dtype=int)
        fields: dict[str, Any] = {}
        for names, kept in (OF_STEPS, rows), (OF_EPISODES, lengths > 0):
            fields |= {name: values[kept] for name in names if (values := getattr(self, name)) is not None}
        steps = Transitions(*(field[rows] for field in self.steps))
        ends = np.cumsum(lengths[lengths > 0])
        return dataclasses.replace(self, steps=steps, episode_ends=ends, as_released=None, **fields)

    def as_read_by(self, fingerprints: Collection[str]) -> "Dataset":
        """These data, or their earlier reading if runs with these fingerprints were trained on that."""
        earlier = self.as_released
        if earlier is None or earlier.fingerprint not in fingerprints or self.fingerprint in fingerprints:
            return self
        note = "These runs began on episodes that are now cut differently, and keep them. Train afresh to mend that."
        return dataclasses.replace(earlier, source=self.source, env=self.env, reading=self.reading, notes=(note,))

    def in_spaces(self, action_space: Space | None, states: int | None) -> "Dataset":
        """The same rows, checked against spaces that a simulator, a policy or the user declares."""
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
        for name, values in (
            ("observations", self.steps.observation),
            ("next_observations", self.steps.next_observation),
        ):
            if states is not None:
                ids = read.scalars(values, name)
                read.refuse((ids < 0) | (ids >= states) | (ids % 1 != 0), ids, name, f"is not one of {states} states")
        return dataclasses.replace(
            self, steps=self.steps._replace(action=action), action_space=action_space, states=states
        )

    @functools.cached_property
    def transitions(self) -> Transitions:
        """The usable steps, in order."""
        return self.steps if self.usable.all() else Transitions(*(field[self.usable] for field in self.steps))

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
        """Undiscounted returns, which count every logged reward."""
        return np.add.reduceat(self.steps.reward, self.episode_starts, dtype=np.float64)

    @property
    def episode_of_step(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.episode_ends)), self.episode_lengths)

    @property
    def time_of_step(self) -> np.ndarray:
        """Each step's place in its episode, from 0."""
        return np.arange(len(self.usable)) - np.repeat(self.episode_starts, self.episode_lengths)

    @property
    def logged_actions(self) -> np.ndarray | None:
        """The discrete actions that occur, if nothing declared the others."""
        if not (self.inferred_actions and isinstance(self.action_space, Discrete)):
            return None
        logged = np.flatnonzero(np.bincount(self.steps.action)).astype(np.int32)
        return logged if len(logged) < self.action_space.count else None

    def value_range(self, discount: float, steps: float = math.inf) -> tuple[float, float]:
        """The least and greatest discounted return that the logged rewards allow, over that many steps."""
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
        """A hash of everything that training reads, whatever file it came from."""
        digest = hashlib.sha256()
        optional = [x for x in (self.legal, self.next_legal, self.episode_weights) if x is not None]
        for array in (*self.transitions, self.episode_ends.astype(np.int64), *optional):
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _closing_rows(action: np.ndarray, reward: np.ndarray, rows: int) -> np.ndarray:
    if not len(action) == reward.size == rows or not np.isnan(reward).any():
        return np.zeros(rows, bool)
    empty = np.isnan(reward.ravel()) & np.isnan(action.reshape(rows, -1)).all(axis=1)
    return empty & ~np.append(True, empty[:-1])


def _space_by_type(actions: np.ndarray, masks: ArrayLike | None, source: str) -> Discrete | None:
    """With no declared space, a mask or a single column of integers means discrete actions. Values never do."""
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
