"""Loading the policy of a stored run."""

import logging
import os
from typing import Any

import jax
import numpy as np

from jaxrl_offline import settings
from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Spec, registry
from jaxrl_offline.agents.code_hash import is_unchanged
from jaxrl_offline.data import layout
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.data.schema import Schema
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy.support import Support
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.runs.leakage.fingerprints import Provenance

_log = logging.getLogger(__name__)


def load_policy(
    run: str | os.PathLike, agent: str | os.PathLike | registry.Definition = None, step: int | None = None
) -> Policy:
    """Loads a run's latest policy, or the one kept at `step`.

    A run never names code to execute: for an agent of your own, pass its file, module or class.
    """
    folder, *others = find_runs(run)
    if others:
        raise InputError(f"{run} holds {len(others) + 1} runs. Name one, such as {folder.path}")
    if step is None and (result := folder.result()).status == "diverged":
        hint = f" To use its last weights anyway, pass --step {result.step}." if result.step else ""
        raise InputError(f"{folder.path} diverged, so it has no policy to act on. Train it with other settings.{hint}")
    description = folder.description()
    module = _agent_of(folder, description, agent)
    spec = Spec(**description["spec"])
    config = settings.from_json(module.Config, description["config"], str(folder.config_file))
    made = module.make(config, spec)
    state = arrays.without_training_state(jax.eval_shape(made.init, jax.random.key(0)), made.policy_fields)
    states = description["states"]
    observation = np.empty(1 if states else spec.observation_size)
    action = None if spec.discrete else np.empty(spec.action_size)
    schema = Schema.from_json(description["schema"])
    gaps = observation if schema and any(column.has_gaps for column in schema.columns) else None
    logged = description["logged_actions"]
    actions = (None, None) if logged is None else (np.array(logged), description["action_space"]["count"])
    scaler = Scaler(observation, observation, action, action, states, gaps, gaps, *actions)
    try:
        stored = arrays.load(folder.policy_file_at(step), {"state": state, "scaler": scaler})
    except InputError as error:
        can_restore = step is None and folder.state_file.exists() and "cannot be read" in str(error)
        raise InputError(f"{error}. Its train command restores it" if can_restore else str(error)) from None
    support = Support.of_normal(stored["scaler"].observation_mean, stored["scaler"].observation_scale)
    if folder.support_file.exists():
        support = Support(**arrays.read(folder.support_file, Support._fields))
    stored = jax.device_put(stored)
    parts = layout.from_json(description["layout"])
    rewards = description["options"]["reward_scale"] or spec.reward_unit, description["options"]["reward_shift"]
    provenance = Provenance.read(folder, description)
    about = provenance, schema, support
    return Policy(module.make, config, spec, stored["state"], stored["scaler"], parts, rewards, *about)


def _agent_of(folder: RunFolder, description: dict[str, Any], given: Any) -> registry.Definition:
    name = description["agent"]
    if name in registry.BUILT_IN:
        return registry.BUILT_IN[name]
    if given is None:
        wanted = f"in {name}. Give that file" if name.endswith(".py") else f"{name}. Give it"
        raise InputError(f"{folder.path} was trained by the agent {wanted} with --agent or agent=")
    agent = registry.find(given)
    if (unchanged := is_unchanged(agent, description)) is False:
        raise InputError(folder.edited_agent())
    if unchanged is None and description["agent_hash"]:
        _log.warning(f"{name} may have changed since it trained {folder.path}, whose hash cannot tell.")
    return agent
