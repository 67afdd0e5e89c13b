"""What an agent is given and what it provides.

Agents work in standard units: observations with mean 0 and standard deviation 1, and actions in [-1, 1].
The training loop and `Policy` convert from and to the user's units. Discrete actions are integers, and a mask
of the legal ones, where there is one, comes with the observation as an `nn.Masked`, which `nn`'s networks apply.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.core import FrozenDict
from jax import Array

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.replay import Batch as Batch
from jaxrl_offline.data.replay import Replay
from jaxrl_offline.data.steps import map_leaves
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn import encoders
from jaxrl_offline.nn.masks import Masked

Metrics = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Spec:
    """The sizes of a problem."""

    observation: Any
    """The shape of one observation, or a dict of shapes where it has several leaves. An int n stands for (n,)."""
    action_size: int
    """Dimensions of a continuous action, or the number of discrete ones."""
    discrete: bool = False
    transitions: int = 0
    """Rows in the dataset, for agents that keep a value for each."""
    steps: int = 1_000_000
    """Length of the run, for settings that are a share of it."""
    return_range: float = 0.0
    """The best logged episode's return minus the worst's."""
    top_return: float = 0.0
    """The mean return of the top decile of the logged episodes."""
    least_reward: float = 0.0
    reward_deviation: float = 1.0
    """The standard deviation of the rewards, or 1 if they never vary."""
    longest_episode: int = 1000
    """The length of the longest episode, in transitions."""
    reward_unit: float = 1.0
    """The factor on the rewards when --reward-scale is unset. Values that users give and get do not include it."""
    frames: int = 1
    """How many of an episode's latest observations lie end to end in `observation`, the newest last."""
    encoder: encoders.Name | None = None
    """The network for images. None chooses one by their size."""
    augment: bool = False
    """Whether training shifts the images at random."""
    pixel_peaks: tuple[int, ...] = ()
    """For each image, the value that the encoder sees as 1."""
    has_dark_frames: bool = False
    """Whether some frame reaches only 1 of 255."""

    def __post_init__(self) -> None:
        # A spec is a static argument of compiled functions, so it must be hashable.
        given = self.observation
        shapes = (
            FrozenDict(map_leaves(tuple, dict(given)))
            if isinstance(given, Mapping)
            else tuple(np.ravel(given).tolist())
        )
        object.__setattr__(self, "observation", shapes)
        object.__setattr__(self, "pixel_peaks", tuple(self.pixel_peaks))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each leaf of an observation: the vector's, and then the images' in the order of their paths."""
        leaves = self.observation.items() if isinstance(self.observation, Mapping) else [("", self.observation)]
        return dict(sorted(leaves, key=lambda leaf: (len(leaf[1]) > 1, leaf[0])))

    @property
    def images(self) -> dict[str, tuple[int, ...]]:
        return {path: shape for path, shape in self.shapes.items() if len(shape) > 1}

    @property
    def single_frames(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """The path and the shape of each image before it is stacked."""
        return tuple((path, (*shape[:2], shape[2] // self.frames)) for path, shape in self.images.items())

    @property
    def vector_size(self) -> int:
        """The number of values in an observation beside its images."""
        return self.flat_size - sum(map(math.prod, self.images.values()))

    @property
    def flat_size(self) -> int:
        """The number of values in an observation, with those of its images."""
        return sum(map(math.prod, self.shapes.values()))

    @property
    def observation_size(self) -> int:
        """The length of an observation that is one vector."""
        if self.images:
            raise InputError(
                "This agent needs observations that are vectors, not images. For images use bc, cql, bcq, iql, td3bc, "
                "rebrac, awac, ensemble, bear, brac, fql, ifql or a goal-conditioned agent"
            )
        return self.flat_size

    def require_continuous(self, agent: str) -> None:
        if self.discrete:
            raise InputError(
                f"{agent} needs continuous actions. For discrete ones use bc, cql, bcq, awr, awac, ensemble, brac or "
                "optidice; if these integers are amounts, give --action-low and --action-high"
            )


class WithGoal(NamedTuple):
    """What an agent that `needs_goal` acts on. The goal is an observation too, in the same units and with no mask."""

    observation: Any
    goal: Any


@dataclasses.dataclass(frozen=True)
class Memory:
    """How an agent acts on what it has seen. Each function is about one episode, so nothing has a batch axis."""

    start: Callable[[Any], Any]
    """state -> the memory before an episode's first step, as a tree of arrays"""
    act: Callable[[Array, Any, Any, Array], tuple[Array, Any]]
    """(key, state, memory, observation) -> (action, memory)"""
    observe: Callable[[Any, Any, Array, Array], Any] = lambda state, memory, action, reward: memory
    """(state, memory, the action that was really taken, its reward as training sees it) -> memory"""


@dataclasses.dataclass(frozen=True)
class Stage:
    """Work before training, such as fitting a model. Runs with equal data and `settings` share its result."""

    field: str
    """The field of the state that the result replaces. `init` gives it the same shapes."""
    settings: dict[str, Any]
    """Everything that the result depends on besides the data, as plain values."""
    load_or_make: Callable[[Path, Dataset, bool], Any]
    """(the file to keep it in, the training data in standard units, whether to show progress) -> a tree of arrays"""


@dataclasses.dataclass(frozen=True)
class Agent:
    """An agent, as pure functions over a state that holds only arrays."""

    init: Callable[[Array], Any]
    """key -> state"""
    update: Callable[[Array, Any, Any], tuple[Any, Metrics]]
    """(key, state, batch) -> (state, scalar metrics). The metric `critic/q` is watched for impossible values."""
    act: Callable[[Array, Any, Array], Array]
    """(key, state, observations) -> the actions to deploy. If it uses the key, each row of each step gets its own."""
    log_prob: Callable[[Any, Array, Array], Array] | None = None
    """(state, observations, actions) -> log density, where the policy has one"""
    q_values: Callable[[Any, Array, Array], Array] | None = None
    """(state, observations, actions) -> every critic's values, with the critic first"""
    probs: Callable[[Any, Array], Array] | None = None
    """(state, observations) -> the probability of each discrete action"""
    refresh: Callable[[Any, Replay], Any] | None = None
    """(state, whole dataset) -> state, called before steps 0, refresh_every, 2 refresh_every and so on"""
    refresh_every: int = 1000
    policy_fields: tuple[str, ...] | None = None
    """The fields of the state that a stored policy needs; all of them if None."""
    refresh_at_start: bool = True
    """False leaves out the refresh before step 0."""
    sampler: Callable[[Array, Replay], Any] | None = None
    """(key, whole dataset) -> the batch for `update`, as from `data.samplers`. None draws uniform transitions."""
    memory: Memory | None = None
    """If set, it is used in place of `act` wherever the agent acts through episodes."""
    distribution: Callable[[Any, Array], Any] | None = None
    """(state, observations) -> the stochastic policy, as one of `nn`'s distributions, for `Policy.sample`"""
    cycle: tuple[Callable[[Array, Any, Any], tuple[Any, Metrics]], ...] = ()
    """The updates at steps 0, 1 and so on, if they repeat in a cycle. An accelerator then needs no conditional."""
    stage: Stage | None = None
    derived_fields: tuple[str, ...] = ()
    """The fields of the state that are made from the data, which --init-from never takes."""
    acting_settings: tuple[str, ...] = ()
    """The settings that only acting reads, which `Policy.with_settings` may change."""
    needs_rewards: bool = True
    """False lets it train on demonstrations that have none."""
    fit: Callable[[Array, Any], Any] | None = None
    """(key, the doubly robust scores of a one-step log) -> state, for an agent that learns from them in one go"""
    describe: Callable[[Any, Any, Any], list[str]] | None = None
    """(state, the observation's columns, the actions' names) -> the policy as lines that a person can follow"""
    value: Callable[[Any, Array], Array] | None = None
    """(state, observations) -> V, where the agent learns one"""
    needs_goal: bool = False
    """If True, `act` and the other functions of observations get a `WithGoal`."""

    def sample(self, key: Array, replay: Replay, config: Any) -> Any:
        """Draws a batch as the training loop does."""
        replay = with_discount_of(config, replay)
        return self.sampler(key, replay) if self.sampler else replay.sample(key, config.batch_size)

    def seeing(self, convert: Callable[[Any, Any], Any]) -> "Agent":
        """Returns the agent that acts on `convert(state, observation)`, and on a goal likewise. Masks stay."""

        def seen(state: Any, given: Any) -> Any:
            if isinstance(given, WithGoal):
                return WithGoal(*(seen(state, part) for part in given))
            return (
                given._replace(features=convert(state, given.features))
                if isinstance(given, Masked)
                else convert(state, given)
            )

        def asking(function: Callable | None) -> Callable | None:
            return function and (lambda state, given, *action: function(state, seen(state, given), *action))

        changes: dict[str, Any] = {
            name: asking(getattr(self, name)) for name in ("log_prob", "q_values", "probs", "distribution", "value")
        }
        if memory := self.memory:
            changes["memory"] = dataclasses.replace(
                memory, act=lambda key, state, own, given: memory.act(key, state, own, seen(state, given))
            )
        return dataclasses.replace(
            self, act=lambda key, state, given: self.act(key, state, seen(state, given)), **changes
        )

    @classmethod
    def from_memory(cls, init: Callable, update: Callable, memory: Memory, **others: Any) -> "Agent":
        """Makes an agent with a memory. Given an observation alone, it acts as at the start of an episode."""

        def act(key: Array, state: Any, observations: Array) -> Array:
            return jax.vmap(lambda single: memory.act(key, state, memory.start(state), single)[0])(observations)

        return cls(init, update, act, memory=memory, **others)

    @classmethod
    def from_policy(
        cls, init: Callable, update: Callable, policy: Callable[[Any, Any], Any], spec: Spec, **others: Any
    ) -> "Agent":
        """Makes an agent that acts with the mode of `policy(state, observations)`, one of `nn`'s distributions."""
        others.setdefault("distribution", policy)
        return cls(
            init,
            update,
            act=lambda key, state, observation: policy(state, observation).mode(),
            log_prob=lambda state, observation, action: policy(state, observation).log_prob(action),
            probs=(lambda state, observation: policy(state, observation).probs) if spec.discrete else None,
            **others,
        )


def with_discount_of(config: Any, replay: Replay) -> Replay:
    """Fills in the config's discount, since runs that share the data may differ in their discounts."""
    return replay._replace(discount=getattr(config, "discount", None))
