"""A run's arrays on disk: the state to resume from, the latest policy, and the policies that are kept."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline._util import arrays
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.training.loop import Carry

# Arrays that an agent's state has gained since a release. A stored state without them takes a fresh run's.
_ADDED = {"awr": ("state/key", "state/critic_metrics/")}


def saved_step(folder: RunFolder) -> int:
    if folder.state_file.exists():
        return int(arrays.load(folder.state_file, {"step": 0})["step"])
    if folder.result().step:
        raise InputError(f"{folder.state_file} is missing, so the run cannot continue. Use another --out")
    return 0


def restore(folder: RunFolder, fresh: Carry) -> Carry:
    """If the agent has gained a metric since, the next row of metrics averages from here on."""
    stored = _state_arrays(folder, fresh.state)
    if all(f"metric_sums/{name}" in stored for name in fresh.metric_sums):
        return Carry(**arrays.filled(fresh._asdict(), stored, folder.state_file))
    return fresh._replace(**arrays.filled({"state": fresh.state}, stored, folder.state_file))


def _state_arrays(folder: RunFolder, fresh: Any) -> dict[str, Any]:
    prefixes = _ADDED.get(folder.description()["agent"], ())
    added = {name: leaf for name, leaf in arrays.named({"state": fresh}).items() if name.startswith(prefixes)}
    return added | arrays.read(folder.state_file)


def restore_policy(folder: RunFolder, policy: Policy, template: Any) -> None:
    """Writes the policy's file again from the stored state, whose shapes `template` has."""
    state = arrays.filled({"state": template}, _state_arrays(folder, template), folder.state_file)["state"]
    save_policy(folder.policy_file, policy.with_state(state))


def gathered(folder: RunFolder) -> dict[str, Any]:
    """What the stored state holds of the run's steps in the simulator."""
    stored = arrays.read(folder.state_file) if folder.state_file.exists() and folder.switch() is not None else {}
    return {name: values for name, values in stored.items() if name.startswith("online/")}


def save_state(folder: RunFolder, step: int, carry: Carry, online: dict[str, Any]) -> None:
    arrays.save(folder.state_file, {"step": np.int64(step), **carry._asdict(), **online})


def save_policy(path: Path, policy: Policy) -> None:
    arrays.save(path, {"state": policy.state, "scaler": policy.scaler})


def is_whole(path: Path) -> bool:
    try:
        arrays.read(path)
    except InputError:
        return False
    return True
