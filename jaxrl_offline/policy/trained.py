"""A trained policy that takes and returns the user's own units."""

import contextvars
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline import settings
from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Agent, Spec
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.columns import layout, matching
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.columns.schema import Translation, action_names, named_columns
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.envs.acting import SteppedPolicy
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy import arguments, functions
from jaxrl_offline.runs import legacy
from jaxrl_offline.runs.leakage import fingerprints
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.leakage.overlap import Identity
from jaxrl_offline.runs.record import RunRecord
from jaxrl_offline.runs.support import Support

CONSULTED: contextvars.ContextVar[list["Policy"]] = contextvars.ContextVar("consulted")
"""While it is set, every policy that is asked about observations adds itself."""

_LACKS = {"probs": "probabilities of discrete actions", "log_prob": "density", "q_values": "Q-function"}


class Policy(SteppedPolicy):
    """A trained policy. `policy(observation)` gives the action for one observation or a batch, the same every time.

    An agent that acts with noise draws it afresh from `key=`: one key, or one for each row. One that keeps a memory
    goes through episodes with `start`, `step` and `observe`.

    One that was trained on dict or tuple observations takes them in that form, or flattened as its data were.
    One that was trained on a table takes a DataFrame or a row of one, matches its columns by name, and answers with
    the actions' labels. Given arrays, it answers with their numbers.
    With discrete actions, `legal` is an optional mask of the actions allowed. Methods return NumPy arrays, or
    traced ones when they are called inside a JAX transformation.
    """

    def __init__(
        self,
        make: Callable[[Any, Spec], Agent],
        config: Any,
        spec: Spec,
        state: Any,
        scaler: Scaler,
        record: RunRecord | None = None,
        fingerprint: TrainingFingerprint | None = None,
        support: Support | None = None,
    ) -> None:
        # The policy keeps these, since the run's folder may later be deleted or hold another run.
        self.record = record
        self._fingerprint = fingerprint
        self.schema = record.schema if record else None
        self.support = support
        self.spec = spec
        self.state = state
        self.scaler = scaler
        actions = scaler.action_count or spec.action_size
        parts = record.layout if record else None
        self.interface = Interface(
            len(scaler.observation_mean), scaler.states, actions, spec.discrete, parts, spec.single_frames
        )
        self._translation: Translation | None = None
        self._goal: Any = None
        self._agent = make(config, spec)
        self._deploy = functools.partial(functions.Deployed, make, spec, config)
        # Shared by the copies from `with_state`, which then trace the agent only once.
        self._traits: dict[str, bool] = {}

    @property
    def deployed(self) -> functions.Deployed:
        """The policy as one tree of arrays, for the library's own compiled functions."""
        return self._deploy(self.state, self.scaler, self._goal)

    @property
    def uses_noise(self) -> bool:
        """Whether a key changes its actions."""
        if "noise" not in self._traits:
            self._traits["noise"] = functions.uses_noise(self.deployed)
        return self._traits["noise"]

    @property
    def masked(self) -> bool:
        """Whether its training data had masks of the legal actions."""
        return self.record is not None and self.record.data.masked

    @property
    def has_memory(self) -> bool:
        return self._agent.memory is not None or self.spec.frames > 1

    @property
    def needs_goal(self) -> bool:
        return self._agent.needs_goal and self._goal is None

    def with_goal(self, goal: Any) -> "Policy":
        """Returns the policy that heads for this observation, or for one in each row."""
        if not self._agent.needs_goal:
            raise InputError("This policy takes no goal. Those of gcbc, gcivl, gciql, hiql, crl and qrl do")
        other = copy.copy(self)
        try:
            flat = self._observations(goal, reads_masks=False)[0]
        except InputError as error:
            raise InputError(f"The goal is read as an observation: {error}") from None
        other._goal = (flat[0] if flat.shape[:-1] == (1,) else flat).copy()
        return other

    @property
    def rule(self) -> list[str]:
        """The policy as lines that a person can follow, if it is a tree. Other policies have none."""
        if self._agent.describe is None:
            return []
        sizes = self.interface
        known = action_names(self.schema, sizes.action_size, self.scaler.logged_actions)
        columns = named_columns(self.schema, sizes.observation_size, sizes.states, sizes.layout)
        return self._agent.describe(self.state, columns, known)

    def __call__(
        self, observation: ArrayLike, legal: ArrayLike | None = None, *, key: Any = None, goal: Any = None
    ) -> np.ndarray:
        action = (self if goal is None else self.with_goal(goal)).step(None, observation, legal, key)[0]
        if self.schema and self.schema.labels and arguments.has_names(observation, self.schema):
            return self.schema.labelled(action)
        return action

    def predict(self, frame: Any) -> Any:
        """Returns the DataFrame with the columns that the `predict` command adds."""
        from jaxrl_offline.policy import prediction

        return prediction.predict_frame(self, frame)

    def offers(self, name: str) -> bool:
        """Tells whether its agent has `probs`, `log_prob`, `q_values`, `value` or a `distribution`."""
        return getattr(self._agent, name) is not None

    def for_data(self, data: Dataset) -> "Policy":
        """Returns the same policy, taking arrays whose columns are those of these data."""
        if self.schema is None or data.schema is None:
            return self
        if not self.schema.has_actions_of(data.schema):
            raise InputError(
                f"{data.source} has the actions {listed(data.schema.labels or data.schema.actions)}, but a policy has "
                f"{listed(self.schema.labels or self.schema.actions)}. Match them with jo.training.candidates"
            )
        other = copy.copy(self)
        other.interface = self.interface._replace(observation_size=len(data.schema.features))
        other._translation = None
        if not data.schema.has_values_of(self.schema):
            other._translation = data.schema.translation_to(self.schema, data.source, "the policy")
        return other

    def start(self, episodes: int | None = None) -> Any:
        """Returns the memory before the first step, for one episode or a batch. It is None if the agent keeps none."""
        if not self.has_memory:
            return None
        return functions.start(self.deployed, () if episodes is None else (episodes,))

    def step(self, memory: Any, observation: Any, legal: Any = None, key: Any = None) -> tuple[np.ndarray, Any]:
        """Returns the action, and the memory to pass to `observe`."""
        observation, legal = self._inputs(observation, legal)
        key = arguments.keys(key, observation.shape[:-1])
        if not (self.has_memory or self.uses_noise):
            return _on_host(functions.act_on_batch(self.deployed, observation, legal)), None
        action, memory = functions.act_by_row(self.deployed, memory, observation, legal, key)
        return _on_host(action), memory if self.has_memory else None

    def observe(self, memory: Any, action: Any, reward: Any) -> Any:
        """Returns the memory for the next step, given the action that was really taken and its reward."""
        if not self.has_memory:
            return None
        scale, shift = self.record.reward_transform if self.record else (1.0, 0.0)
        reward = scale * jax.numpy.asarray(reward, np.float32) + shift
        return functions.observe(self.deployed, memory, self._action(action), reward)

    def probs(self, observation: ArrayLike, legal: ArrayLike | None = None) -> np.ndarray:
        """Returns the probability of each discrete action. Calling the policy takes the likeliest."""
        return self._ask("probs", observation, legal)

    def sample(self, observation: ArrayLike, legal: Any = None, *, key: Any) -> tuple[np.ndarray, np.ndarray]:
        """Draws actions from the stochastic policy with one key. Also returns their log probabilities or densities.

        An action that had to be clipped to its bounds has no density, and gets NaN.
        """
        if not self.offers("distribution"):
            raise InputError(
                "This agent's policy has no distribution to sample. Add noise with --noise, or train bc --stochastic"
            )
        inputs = self._inputs_with_frames(observation, legal)
        action, log_prob = functions.sample(self.deployed, *inputs, arguments.keys(key, ()))
        return _on_host(action), _on_host(log_prob)

    def mean_and_std(self, observation: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the standard deviation of the stochastic policy's actions, before any clipping."""
        if self.interface.discrete:
            raise InputError("Discrete actions have no mean. Use probs")
        if not self.offers("distribution"):
            raise InputError("This agent's policy has no distribution")
        mean, std = functions.mean_and_std(self.deployed, self._inputs_with_frames(observation, None)[0])
        return _on_host(mean), _on_host(std)

    def value(self, observation: ArrayLike) -> np.ndarray:
        """Returns the agent's V, in the units of `q_values`."""
        if not self.offers("value"):
            raise InputError("This agent learns no V. Use q_values at the policy's action")
        if self.record and legacy.lacks_value(self.record.agent, self.state):
            raise InputError("This policy was stored by an earlier version, which left its V out")
        return _on_host(functions.value(self.deployed, *self._inputs_with_frames(observation, None)))

    def log_prob(self, observation: ArrayLike, action: ArrayLike, legal: ArrayLike | None = None) -> np.ndarray:
        """Returns the log probability, or log density in the user's units, under the agent's stochastic policy."""
        return self._ask("log_prob", observation, legal, action)

    def q_values(self, observation: ArrayLike, action: ArrayLike) -> np.ndarray:
        """Returns every critic's values, with the critic first.

        They are in the units of training, after --reward-scale and --reward-shift, and are not an estimate of the
        return. With --chunk, `action` has a chunk's actions on the axis before their values.
        """
        return self._ask("q_values", observation, None, action)

    def q_mean_and_std(self, observation: ArrayLike, action: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Returns the critics' mean, and their standard deviation as a measure of uncertainty."""
        q = self.q_values(observation, action)
        return q.mean(axis=0), q.std(axis=0)

    def training_fingerprint(self, at_hand: Dataset | None = None) -> TrainingFingerprint | None:
        """Returns the fingerprint of its training rows. For a run that stored none, it may come from `at_hand`."""
        if self._fingerprint or not self.record:
            return self._fingerprint
        return TrainingFingerprint.of_training_data(self.record.data, at_hand)

    def leakage_warnings(self, identity: Identity) -> list[str]:
        if self._translation is not None:
            identity = Identity(matching.in_schema(identity.data, self.schema, "the policy"))
        return fingerprints.leakage_warnings(self.training_fingerprint(identity.data), identity) if self.record else []

    def with_state(self, state: Any) -> "Policy":
        """Returns the same agent with other parameters, without compiling again."""
        other = copy.copy(self)
        other.state = jax.device_put(arrays.without_training_state(state, self._agent.policy_fields))
        return other

    def with_settings(self, **changes: Any) -> "Policy":
        """Returns the policy with other settings for acting, such as dt's target_return or ifql's act_samples."""
        make, spec, config = self._deploy.args
        for name in changes.keys() - set(self._agent.acting_settings):
            raise InputError(f"This agent does not act by {settings.flag(name)}, so that cannot change after training")
        other = copy.copy(self)
        changed = settings.config_of(type(config), dataclasses.replace(config, **changes))
        other._deploy = functools.partial(functions.Deployed, make, spec, changed)
        return other

    def _ask(self, name: str, observation: Any, legal: Any, *action: Any) -> np.ndarray:
        if not self.offers(name):
            raise InputError(f"This agent's policy has no {_LACKS[name]}")
        observation, legal = self._inputs_with_frames(observation, legal)
        return _on_host(functions.ask(self.deployed, name, observation, legal, *map(self._action, action)))

    def _inputs_with_frames(self, observation: Any, legal: Any) -> tuple[Any, Any]:
        observation, checked = self._inputs(observation, legal, self.spec.frames > 1)
        if (frames := self.spec.frames) == 1:
            return observation, checked
        if observation.shape[-2:-1] != (frames,):
            single = next(iter(dict(self.interface.images).values()), observation.shape[-1:])
            wanted = ", ".join(map(str, (frames, *single)))
            given = observation.shape[:-1] + single
            raise InputError(f"With --frame-stack this needs the latest observations, (..., {wanted}), not {given}")
        return observation, checked[..., -1, :] if legal is None and checked is not None else checked

    def _inputs(self, observation: Any, legal: Any, has_frames: bool = False) -> tuple[Any, Any]:
        CONSULTED.get([]).append(self)
        observation, in_columns = self._observations(observation, reads_masks=legal is None)
        legal = in_columns if legal is None else legal
        rows = observation.shape[: observation.ndim - 1 - has_frames]
        if self._goal is not None and self._goal.shape[:-1] not in ((), rows):
            given = self._goal.shape[:-1]
            raise InputError(
                f"Give one goal, or one for each observation. Their batches have shapes {given} and {rows}"
            )
        if legal is None and self.interface.discrete and (columns := layout.mask_columns(self.interface.layout)):
            legal = observation[..., columns]
        return observation, arguments.masks(legal, self.interface, self.scaler.logged_actions)

    def _observations(self, given: Any, reads_masks: bool) -> tuple[Any, Any]:
        """Returns them flat and in the policy's own columns, with any masks that named columns hold."""
        if self.schema and arguments.has_names(given, self.schema):
            actions = self.interface.action_size if self.interface.discrete and reads_masks else None
            return arguments.by_name(given, self.schema, actions)
        flat = arguments.observations(given, self.interface, self.spec.pixel_peaks, self.spec.has_dark_frames)
        return self._translation(flat) if self._translation else flat, None

    def _action(self, action: Any) -> Any:
        if self.schema and self.schema.labels and arguments.is_text(action):
            action = self.schema.numbers_of(action, "This policy")
        return arguments.actions(action, self.interface)


def _on_host(values: Any) -> Any:
    return values if isinstance(values, jax.core.Tracer) else np.array(values)[()]
