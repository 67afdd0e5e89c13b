"""A trained policy that takes and returns the user's own units."""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline import settings
from jaxrl_offline.agents import Agent, Spec, registry
from jaxrl_offline.data import layout
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.training import arrays
from jaxrl_offline.training.folder import RunFolder, find_runs

_LACKS = {"probs": "probabilities of discrete actions", "log_prob": "density", "q_values": "Q-function"}


class Policy:
    """`policy(observation)` gives the action for one observation or a batch, and the same one every time.

    One that was trained on dict or tuple observations takes them in that form, or flattened as its data were.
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
        parts: layout.Layout | None = None,
    ) -> None:
        self.spec = spec
        self.state = state
        self.scaler = scaler
        self.interface = Interface(len(scaler.observation_mean), scaler.states, spec.action_size, spec.discrete, parts)
        self._agent = make(config, spec)
        self._compute = functools.partial(_compute, make, spec, config)

    def __call__(self, observation: ArrayLike, legal: ArrayLike | None = None) -> np.ndarray:
        return self._ask("act", observation, legal)

    def probs(self, observation: ArrayLike, legal: ArrayLike | None = None) -> np.ndarray:
        """The probability of each discrete action. Calling the policy takes the likeliest."""
        return self._ask("probs", observation, legal)

    def log_prob(self, observation: ArrayLike, action: ArrayLike, legal: ArrayLike | None = None) -> np.ndarray:
        """The log probability, or density in the user's units, under the stochastic policy that the agent trained."""
        return self._ask("log_prob", observation, legal, action)

    def q_values(self, observation: ArrayLike, action: ArrayLike) -> np.ndarray:
        """Every critic's value, with the critic first. Pessimistic by design, so no estimate of the return."""
        return self._ask("q_values", observation, None, action)

    def q_mean_and_std(self, observation: ArrayLike, action: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The critics' mean, and their standard deviation as a measure of uncertainty."""
        q = self.q_values(observation, action)
        return q.mean(axis=0), q.std(axis=0)

    def with_state(self, state: Any) -> "Policy":
        """The same agent with other parameters, without compiling again."""
        other = copy.copy(self)
        other.state = jax.device_put(arrays.without_training_state(state, self._agent.policy_fields))
        return other

    def _ask(self, name: str, observation: Any, legal: Any, *action: Any) -> np.ndarray:
        if getattr(self._agent, name) is None:
            raise InputError(f"This agent's policy has no {_LACKS[name]}")
        sizes = self.interface
        if sizes.layout and isinstance(observation, Mapping | tuple):
            observation = layout.flatten(observation, sizes.layout)
        elif isinstance(observation, Mapping):
            raise InputError("This policy was trained on flat observations, not on dicts")
        if sizes.states:
            observation = _ids(observation, "observation", sizes.states)
            # A state's number may come bare, or in a column as datasets keep it.
            observation = observation if observation.ndim > 1 and observation.shape[-1] == 1 else observation[..., None]
        else:
            observation = _vectors(observation, "observation", sizes.observation_size)
        if legal is not None:
            legal = _vectors(legal, "mask of legal actions", sizes.action_size) != 0
            if not sizes.discrete or (isinstance(legal, np.ndarray) and not legal.any(axis=-1).all()):
                raise InputError("A mask needs discrete actions, and at least one legal action in each row")
        action = tuple((_ids if sizes.discrete else _vectors)(x, "action", sizes.action_size) for x in action)
        return _on_host(self._compute(name, self.state, self.scaler, observation, legal, *action))


@functools.partial(jax.jit, static_argnames=("make", "spec", "name"))
def _compute(
    make: Callable,
    spec: Spec,
    config: Any,
    name: str,
    state: Any,
    scaler: Scaler,
    observed: Any,
    legal: Any,
    *action: Any,
) -> jax.Array:
    """The config is an argument, so that all the policies of a sweep share one compilation."""
    agent = make(config, spec)
    inputs = state, scaler.standard_observation(observed, legal), *map(scaler.standard_action, action)
    if name == "act":
        return scaler.user_action(agent.act(jax.random.key(0), *inputs))
    return getattr(agent, name)(*inputs) - (jnp.log(scaler.half_range).sum() if name == "log_prob" else 0)


def _vectors(values: Any, name: str, size: int) -> Any:
    if not isinstance(values, jax.core.Tracer):
        values = np.atleast_1d(np.asarray(values, np.float32))
        _refuse(~np.isfinite(values), name, "is not finite")
    if values.shape[-1:] != (size,):
        raise InputError(f"Each {name} has {size} values for this policy, but the array's shape is {values.shape}")
    return values


def _ids(values: Any, name: str, count: int) -> Any:
    if not isinstance(values, jax.core.Tracer):
        values = np.asarray(values)
        _refuse(
            ~((values >= 0) & (values < count) & (values == np.floor(values))), name, f"is not one of 0 to {count - 1}"
        )
    return values.astype(np.int32)


def _refuse(bad: np.ndarray, name: str, reason: str) -> None:
    if bad.any():
        raise InputError(f"{name}[{', '.join(map(str, np.argwhere(bad)[0]))}] {reason}")


def _on_host(values: Any) -> Any:
    return values if isinstance(values, jax.core.Tracer) else np.array(values)[()]


def load_policy(run: str | os.PathLike, agent: str | os.PathLike | ModuleType | None = None) -> Policy:
    """Loads a run's latest policy. A run never names code to execute: for an agent of your own, pass its file."""
    folder, *others = find_runs(run)
    if others:
        raise InputError(f"{run} holds {len(others) + 1} runs. Name one, such as {folder.path}")
    description = folder.description()
    module = _agent_of(folder, description["agent"], agent)
    spec = Spec(**description["spec"])
    config = settings.from_json(module.Config, description["config"], str(folder.config_file))
    made = module.make(config, spec)
    state = arrays.without_training_state(jax.eval_shape(made.init, jax.random.key(0)), made.policy_fields)
    states = description["states"]
    observation = np.empty(1 if states else spec.observation_size)
    action = None if spec.discrete else np.empty(spec.action_size)
    scaler = Scaler(observation, observation, action, action, states)
    stored = arrays.load(folder.policy_file, {"state": state, "scaler": scaler})
    stored = jax.device_put(stored)
    return Policy(module.make, config, spec, stored["state"], stored["scaler"], layout.from_json(description["layout"]))


def _agent_of(folder: RunFolder, stored: str, given: Any) -> ModuleType:
    if not stored.endswith(".py"):
        return registry.find(stored)
    if given is None:
        raise InputError(f"{folder.path} was trained by the agent in {stored}. Give that file with --agent or agent=")
    return registry.find(given)
