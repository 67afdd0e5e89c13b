"""Logged steps, and what the candidates would do at them, in the form that the fitted networks read."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.estimators.q_function import State


class Targets(NamedTuple):
    """What each policy does at every step of a dataset.

    Discrete actions: probabilities, (policies, steps, actions). Continuous ones: (policies, steps, draws, size).
    """

    here: Any
    following: Any
    """At each step's successor."""
    action: Any
    """The action at which each step's Q is regressed: the logged one, with the policy first."""


class Rows(NamedTuple):
    observation: Any
    reward: Any
    next_observation: Any
    terminal: Any
    usable: Any
    episode: Any
    time: Any

    @classmethod
    def of(cls, data: Dataset) -> "Rows":
        steps = data.steps
        fields = steps.observation, steps.reward, steps.next_observation, steps.terminal
        return cls(*fields, data.usable, data.episode_of_step, data.time_of_step)

    @property
    def state(self) -> State:
        return State(self.observation, self.time)

    @property
    def next_state(self) -> State:
        return State(self.next_observation, self.time + 1)

    def ending_at(self, horizon: int | None, delay: Any = 0) -> "Rows":
        """The steps, moved later by `delay`, with the horizon's last one terminal and those past it unusable."""
        if horizon is None:
            return self
        time = self.time + delay
        last = time == horizon - 1
        return self._replace(time=time, terminal=self.terminal | last, usable=(self.usable | last) & (time < horizon))


def take(tree: Any, *index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def pairs(policies: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """Every policy with every member, the policy changing slowest."""
    return np.divmod(np.arange(policies * members), members)
