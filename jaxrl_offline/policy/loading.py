"""Loading the policy of a stored run."""

import os
from typing import Any

import jax
import numpy as np

from jaxrl_offline import settings
from jaxrl_offline._util import arrays
from jaxrl_offline.agents import registry
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs import checkpoints, legacy
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.record import RunRecord
from jaxrl_offline.runs.resuming import has_same_code, warn_of_unknown_code
from jaxrl_offline.runs.support import Support


def load_policy(
    run: str | os.PathLike, agent: str | os.PathLike | registry.Definition = None, step: int | None = None
) -> Policy:
    """Loads a run's latest policy, or the one kept at `step`.

    A run never names code to execute: for an agent of your own, pass its file, module or class.
    """
    folder, *others = find_runs(run)
    if others:
        raise InputError(f"{run} holds {len(others) + 1} runs. Name one, such as {folder.path}")
    return policy_of(folder, agent, step)


def policy_of(folder: RunFolder, agent: Any = None, step: int | None = None) -> Policy:
    if step is None and (result := folder.result()).status == "diverged":
        hint = f" To use its last weights anyway, pass --step {result.step}." if result.step else ""
        raise InputError(f"{folder.path} diverged, so it has no policy to act on. Train it with other settings.{hint}")
    record = folder.record
    definition = _agent_of(folder, agent)
    config = settings.from_json(definition.Config, record.config, str(folder.config_file))
    made = definition.make(config, record.spec)
    state = arrays.without_training_state(jax.eval_shape(made.init, jax.random.key(0)), made.policy_fields)
    file = folder.policy_file_at(step)
    try:
        found = arrays.read(file)
        state = legacy.without_absent_value(record.agent, state, found)
        stored = checkpoints.filled({"state": state, "scaler": _blank_scaler(record)}, found, file)
    except InputError as error:
        can_restore = step is None and folder.state_file.exists() and "cannot be read" in str(error)
        raise InputError(f"{error}. Its train command restores it" if can_restore else str(error)) from None

    if folder.support_file.exists():
        support = Support(**arrays.read(folder.support_file, Support._fields))
    else:
        support = legacy.support_of_normal(stored["scaler"].observation_mean, stored["scaler"].observation_scale)
    fingerprint = TrainingFingerprint.read(folder) if folder.episodes_file.exists() else None
    state, scaler = jax.device_put((stored["state"], stored["scaler"]))
    return Policy(definition.make, config, record.spec, state, scaler, record, fingerprint, support)


def _blank_scaler(record: RunRecord) -> Scaler:
    """Returns a scaler with the shapes of the run's own."""
    sizes = record.interface
    observation = np.empty(sizes.observation_size)
    action = None if sizes.discrete else np.empty(sizes.action_size)
    gaps = observation if record.schema and any(column.has_gaps for column in record.schema.columns) else None
    known = (None, None) if record.logged_actions is None else (np.array(record.logged_actions), sizes.action_size)
    return Scaler(observation, observation, action, action, record.states, gaps, gaps, *known)


def _agent_of(folder: RunFolder, given: Any) -> registry.Definition:
    name = folder.record.agent
    if folder.record.is_built_in:
        return registry.BUILT_IN[name]
    if given is None:
        wanted = f"in {name}. Give that file" if name.endswith(".py") else f"{name}. Give it"
        raise InputError(f"{folder.path} was trained by the agent {wanted} with --agent or agent=")
    agent = registry.find(given)
    if registry.name_of(agent) in registry.BUILT_IN:
        raise InputError(f"{folder.path} was trained by the agent {name}, not by {registry.name_of(agent)}")
    if has_same_code(agent, folder.record) is False:
        raise InputError(folder.edited_agent())
    warn_of_unknown_code(folder, agent)
    return agent
