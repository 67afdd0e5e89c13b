"""What the agents that learn a rule from a one-step log share: doubly robust scores, costs and budgets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data.columns import amounts
from jaxrl_offline.data.columns.schema import Column
from jaxrl_offline.errors import InputError
from jaxrl_offline.settings import static

MOST_BUDGETS = 4


class Scores(NamedTuple):
    observation: np.ndarray
    """(rows, features), as the agent's `act` gets them."""
    value: np.ndarray
    """(rows, actions): noisy but unbiased estimates of each row's reward under each action (Athey and Wager 2021)."""
    legal: np.ndarray
    """(rows, actions)"""
    weight: np.ndarray
    """(rows,): how many rows of the whole log each stands for, on average 1."""
    columns: Sequence[Column]
    actions: Sequence[str]


@struct.dataclass
class Settings:
    cost: tuple[str, ...] = static(())
    """ACTION=X for each action that has a cost, in the reward's units."""
    budget: tuple[str, ...] = static(())
    """ACTION=SHARE for each action that at most this share of the rows may get, such as call=0.2."""

    # They are fitted before the training loop, whose one step then only stores them.
    batch_size = 1
    needs_standard_units = True

    def costs(self, actions: Sequence[str]) -> np.ndarray:
        return amounts.by_action(self.cost, actions, "--cost")

    def budgets(self, actions: Sequence[str]) -> np.ndarray:
        """Returns the share of the rows that may get each action."""
        share = amounts.by_action(self.budget, actions, "--budget", unset=1.0)
        if not ((share >= 0) & (share <= 1)).all():
            raise InputError("--budget takes shares from 0 to 1, such as 0.2 or 20%")
        if (share < 1).all():
            raise InputError("--budget must leave one action unlimited, for the rows that get none of the others")
        if np.sum((share > 0) & (share < 1)) > MOST_BUDGETS:
            raise InputError(f"--budget can limit at most {MOST_BUDGETS} actions")
        return share


def best_legal(preference: Array, observation: Any) -> Array:
    return jnp.argmax(jnp.where(nn.legal_actions(observation), preference, -jnp.inf), axis=-1)


def keep(key: Array, state: Any, batch: Any) -> tuple[Any, dict[str, Array]]:
    """The update of an agent that is already fitted."""
    return state, {}
