"""Calling a policy step after step: with fresh noise, and with its memory if it keeps one."""

import abc
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np


class SteppedPolicy(abc.ABC):
    """A policy that takes a key for each row, and can carry a memory through a batch of episodes."""

    @property
    @abc.abstractmethod
    def uses_noise(self) -> bool: ...

    @property
    @abc.abstractmethod
    def has_memory(self) -> bool: ...

    @abc.abstractmethod
    def start(self, episodes: int | None = None) -> Any: ...

    @abc.abstractmethod
    def step(self, memory: Any, observation: Any, legal: Any = None, key: Any = None) -> tuple[np.ndarray, Any]: ...

    @abc.abstractmethod
    def observe(self, memory: Any, action: Any, reward: Any) -> Any: ...

    @property
    def needs_goal(self) -> bool:
        return False

    def with_goal(self, goal: Any) -> "SteppedPolicy":
        return self

    def for_data(self, data: Any) -> "SteppedPolicy":
        """Returns the same policy, taking arrays in the columns of this `Dataset`."""
        return self

    def leakage_warnings(self, identity: Any) -> list[str]:
        """Returns warnings if the dataset with this `overlap.Identity` may have trained the policy."""
        return []


def takes_key(policy: Callable[..., Any]) -> bool:
    """Tells whether fresh noise can change its actions. A plain function says so with an argument named `key`."""
    if isinstance(policy, SteppedPolicy):
        return policy.uses_noise
    key = _parameters(policy).get("key")
    return key is not None and (key.default is None or key.default is key.empty)


def takes_mask(policy: Callable[..., Any]) -> bool:
    return "legal" in _parameters(policy)


def has_memory(policy: Callable[..., Any]) -> bool:
    return isinstance(policy, SteppedPolicy) and policy.has_memory


def leakage_warnings(policy: Any, identity: Any) -> list[str]:
    owner = getattr(policy, "__self__", policy)  # a bound method such as policy.probs counts as its policy
    return owner.leakage_warnings(identity) if isinstance(owner, SteppedPolicy) else []


def for_data(policy: Any, data: Any) -> Any:
    owner = getattr(policy, "__self__", policy)
    if not isinstance(owner, SteppedPolicy):
        return policy
    return owner.for_data(data) if owner is policy else getattr(owner.for_data(data), policy.__name__)


def _parameters(policy: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(policy).parameters)
    except ValueError:  # compiled functions have no signature
        return {}


class Player:
    """One policy in a batch of episodes. An episode's noise depends on its own seed and the time, and nothing else."""

    def __init__(self, policy: Callable[..., Any], seeds: Any) -> None:
        self._policy = policy
        self._seeds = np.asarray(seeds, np.uint32)
        self._calls = 0
        self._takes_key = takes_key(policy)
        self._takes_mask = takes_mask(policy)
        self._memory = policy.start(len(self._seeds)) if isinstance(policy, SteppedPolicy) else None

    def act(self, observations: np.ndarray, legal: np.ndarray | None, remember: bool = True) -> np.ndarray:
        # A key is any two words, which the generator hashes.
        keys = np.column_stack([self._seeds, np.full_like(self._seeds, self._calls)])
        self._calls += 1
        if isinstance(self._policy, SteppedPolicy):
            actions, memory = self._policy.step(self._memory, observations, legal, keys)
            self._memory = memory if remember else self._memory
            return actions
        keywords: dict[str, Any] = {}
        if legal is not None and self._takes_mask:
            keywords["legal"] = legal
        if self._takes_key:
            import jax

            keywords["key"] = jax.random.wrap_key_data(keys[0], impl="threefry2x32")
        return np.array(self._policy(observations, **keywords))

    def observe(self, actions: np.ndarray, rewards: np.ndarray) -> None:
        """Tells the policy which actions were really taken, and what they earned."""
        if isinstance(self._policy, SteppedPolicy):
            self._memory = self._policy.observe(self._memory, actions, rewards)
