"""A run's arrays on disk: the state to resume from, the latest policy, and the policies that are kept."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline._util import arrays
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.errors import InputError
from jaxrl_offline.runs import legacy
from jaxrl_offline.runs.folder import RunFolder


class Carry(NamedTuple):
    """A run's complete training state, from which it can continue."""

    state: Any
    metric_sums: dict[str, Any]
    metric_count: Any


def saved_step(folder: RunFolder) -> int:
    if folder.state_file.exists():
        return int(arrays.load(folder.state_file, {"step": 0})["step"])
    if folder.result().step:
        raise InputError(f"{folder.state_file} is missing, so the run cannot continue. Use another --out")
    return 0


def restore(folder: RunFolder, fresh: Carry) -> Carry:
    """Returns the stored carry. If the agent has gained a metric since, the next row averages from here on."""
    stored = legacy.with_added_arrays(folder.record.agent, arrays.read(folder.state_file), fresh.state)
    has_all_metrics = all(f"metric_sums/{name}" in stored for name in fresh.metric_sums)
    wanted = fresh._asdict() if has_all_metrics else {"state": fresh.state}
    return fresh._replace(**filled(wanted, stored, folder.state_file))


def stored_state(folder: RunFolder, template: Any) -> Any:
    """Returns the agent's state from state.npz, whose shapes `template` has."""
    return restore(folder, Carry(template, {}, np.int32(0))).state


def filled(template: Any, stored: dict[str, np.ndarray], path: Path) -> Any:
    return arrays.filled(legacy.without_absent_norms(template, stored), stored, path)


def gathered(folder: RunFolder) -> dict[str, Any]:
    """Returns the rows that the run gathered in the simulator, from its stored state."""
    stored = arrays.read(folder.state_file) if folder.state_file.exists() and folder.record.options.online_steps else {}
    return {name: values for name, values in stored.items() if name.startswith("online/")}


def save_state(folder: RunFolder, step: int, carry: Carry, online: dict[str, Any]) -> None:
    arrays.save(folder.state_file, {"step": np.int64(step), **carry._asdict(), **online})


def save_policy(path: Path, state: Any, scaler: Scaler) -> None:
    arrays.save(path, {"state": state, "scaler": scaler})


def is_whole(path: Path) -> bool:
    try:
        arrays.read(path)
    except InputError:
        return False
    return True
