"""The rows that a run gathers in the simulator. The host saves them, and on the device they follow the log's."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_offline.agents import Replay
from jaxrl_offline.data.replay import Gathered
from jaxrl_offline.data.steps import Steps, Transitions


class Rows(NamedTuple):
    """Rows gathered in the simulator, in the user's units."""

    transitions: Transitions
    legal: tuple[Any, Any]
    ended: Any
    """Whether the episode stopped here, for whatever reason."""
    earned: Any
    """The episode's return so far."""


class Experience:
    def __init__(self, log: Replay, capacity: int, logged_share: float, stored: Rows | None = None) -> None:
        steps = log.steps
        transitions = Transitions(steps.observations, steps.action, steps.reward, steps.observations, steps.terminal)
        like = Rows(transitions, log.legal, log.last, steps.reward)
        self._rows = jax.tree.map(lambda x: np.zeros((capacity, *x.shape[1:]), x.dtype), like)
        self.count = 0 if stored is None else len(stored.ended)
        if stored is not None:
            jax.tree.map(lambda place, values: np.copyto(place[: self.count], values), self._rows, stored)
        self._log = log
        self._logged_share = np.float32(logged_share)
        self.ends = (np.flatnonzero(self._rows.ended) + 1).tolist()
        """One past the last row of each episode that has stopped."""
        self._on_device = self._joined()

    @property
    def rows(self) -> Rows:
        return jax.tree.map(lambda x: x[: self.count], self._rows)

    @property
    def replay(self) -> Replay:
        """Returns the replay of the log and the gathered rows. It is valid until the next row is added."""
        gathered = Gathered(self._log.size, np.int32(self.count), self._logged_share)
        return self._log._replace(**self._on_device, gathered=gathered)

    @property
    def episode_start(self) -> int:
        """The first row of the episode that is under way, or is about to start."""
        return self.ends[-1] if self.ends else 0

    def recent_returns(self, count: int) -> np.ndarray:
        return self._rows.earned[np.array(self.ends[-count:], int) - 1]

    def add(self, transition: Transitions, legal: tuple[Any, Any], ended: bool) -> None:
        place = self.count
        goes_on = place > self.episode_start
        earned = np.float32(transition.reward) + (self._rows.earned[place - 1] if goes_on else 0)
        for column, value in zip(
            *map(jax.tree.leaves, (self._rows, Rows(transition, legal, ended, earned))), strict=True
        ):
            column[place] = value
        row = jax.tree.map(lambda x: x[place], self._rows)
        episode = len(self._log.episode_ends) + len(self.ends)
        self._on_device = _with_row(self._on_device, row, self._log.size + place, episode, goes_on)
        self.count += 1
        if ended:
            self.ends.append(self.count)

    def cut_off(self) -> None:
        """Stops the episode that is under way, as a time limit would."""
        self._rows.ended[self.count - 1] = True
        self.ends.append(self.count)

    def _joined(self) -> dict[str, Any]:
        """Returns the replay's fields with the log's rows and then the new ones. The newest row ends its episode."""
        capacity = len(self._rows.ended)
        last = self._rows.ended | (np.arange(capacity) == self.count - 1)
        ends = np.flatnonzero(last) + 1
        unused = 0, capacity - len(ends)
        # Each new row has its successor in a place of its own, since any of them may end an episode.
        observation, action, reward, following, terminal = self._rows.transitions
        next_row = np.arange(capacity, 2 * capacity, dtype=np.int32)
        steps = Steps(np.concatenate([observation, following]), action, reward, next_row, terminal)
        own = {
            "legal": self._rows.legal,
            "last": last,
            "episode_ends": np.int32(self._log.size + np.pad(ends, unused, constant_values=capacity)),
            "episode_returns": np.pad(self._rows.earned[ends - 1], unused),
        }
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), {x: getattr(self._log, x) for x in own}, own)
        return joined | {"steps": jax.device_put(Steps.concatenate([jax.device_get(self._log.steps), steps]))}


@functools.partial(jax.jit, donate_argnums=0)
def _with_row(fields: dict[str, Any], row: Rows, place: Any, episode: Any, goes_on: Any) -> dict[str, Any]:
    def put(column: jax.Array, value: jax.Array) -> jax.Array:
        return column.at[place].set(value)

    steps = fields["steps"]
    observation, action, reward, following, terminal = row.transitions
    return {
        "steps": steps.replace(
            observations=put(steps.observations, observation).at[steps.next_row[place]].set(following),
            action=put(steps.action, action),
            reward=put(steps.reward, reward),
            terminal=put(steps.terminal, terminal),
        ),
        "legal": jax.tree.map(put, fields["legal"], row.legal),
        "last": fields["last"].at[place - 1].set(~goes_on).at[place].set(True),
        "episode_ends": fields["episode_ends"].at[episode].set(place + 1),
        "episode_returns": fields["episode_returns"].at[episode].set(row.earned),
    }
