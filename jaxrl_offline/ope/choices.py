"""What a policy does on the rows of a log, beside what the logging policy did."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Choices:
    names: Sequence[str]
    """The discrete actions, or the dimensions of a continuous one."""
    chosen: np.ndarray
    """The share of the rows in which the policy takes each action, or the mean of each dimension."""
    logged: np.ndarray
    """The same for the logging policy."""
    rows: int
    discrete: bool
    rule: Sequence[str] = ()
    """The policy in a few lines, if it has such a form."""

    @classmethod
    def of_discrete(
        cls, policy: np.ndarray, action: np.ndarray, names: Sequence[str], weight: np.ndarray | None = None
    ) -> "Choices":
        """`policy` holds an action for each row, or probabilities."""

        def shares(actions: np.ndarray) -> np.ndarray:
            counts = np.bincount(actions, weight, len(names))
            return counts / counts.sum()

        chosen = np.average(policy.astype(float), axis=0, weights=weight) if policy.ndim == 2 else shares(policy)
        return cls(names, chosen, shares(action), len(action), discrete=True)

    @classmethod
    def of_amounts(
        cls, policy: np.ndarray, action: np.ndarray, names: Sequence[str], weight: np.ndarray | None = None
    ) -> "Choices":
        chosen, logged = (np.average(x.reshape(len(x), -1).astype(float), 0, weight) for x in (policy, action))
        return cls(names, chosen, logged, len(action), discrete=False)
