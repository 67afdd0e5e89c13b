"""Logged steps as one tree of arrays, which the compiled fits of estimators and dynamics models read."""

from typing import Any, NamedTuple

import jax

from jaxrl_offline.data.dataset import Dataset


class State(NamedTuple):
    observation: Any
    time: Any
    """The number of earlier steps in the episode, which matters only under a finite horizon."""


class Rows(NamedTuple):
    """Logged steps in the user's units, with one entry for each step. The arrays may have any leading axes."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminal: Any
    usable: Any
    legal: Any
    episode: Any
    time: Any
    weight: Any = None

    @classmethod
    def of(cls, data: Dataset) -> "Rows":
        data.require_vectors("an estimator or a dynamics model")
        return cls(*data.steps.as_transitions(), data.usable, data.legal, data.episode_of_step, data.time_of_step)

    @property
    def continues(self) -> Any:
        """Marks the rows that have a true successor, since logs put anything after a terminal."""
        return self.usable & ~self.terminal

    @property
    def state(self) -> State:
        return State(self.observation, self.time)

    @property
    def next_state(self) -> State:
        return State(self.next_observation, self.time + 1)

    def ending_at(self, horizon: int | None, delay: Any = 0) -> "Rows":
        """Moves the steps later by `delay`, then makes the horizon's last step terminal and later ones unusable."""
        if horizon is None:
            return self
        time = self.time + delay
        last = time == horizon - 1
        return self._replace(time=time, terminal=self.terminal | last, usable=(self.usable | last) & (time < horizon))


def take(tree: Any, *index: Any) -> Any:
    """Indexes every array of a tree in the same way."""
    return jax.tree.map(lambda x: x[index], tree)
