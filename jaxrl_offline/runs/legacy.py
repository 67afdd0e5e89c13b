"""Everything that is needed only to open, judge or continue the runs of earlier formats.

Format 1 has no options, episodes.npz or support.npz. Format 2 trained on rewards as they were, and left out every row
that was cut off with no successor. Both read some logs into other episodes than today's readers do.
"""

import contextlib
import dataclasses
import functools
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np

from jaxrl_offline import settings, tasks
from jaxrl_offline._util import arrays, npz
from jaxrl_offline.agents import registry
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.columns.layout import mask_columns
from jaxrl_offline.data.columns.names import ARRAY_FILES
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import d4rl, fields, sources
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.record import ACTION_FLAGS, DataRecord, RunRecord
from jaxrl_offline.runs.support import USUAL_SHARE, Support

# Fields that a stored record may lack, each with the value that such a run was trained with. Add new settings here.
_ADDED_KEYS: dict = {"bfloat16": False, "agent_hash": None, "scheduled": [], "schema": None, "logged_actions": None}
_ADDED_TO_DATA: dict = {"reading": {}, "regenerated": None, "path": None, "masked": False}
_ADDED_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("reward_scale", "init_from")),
    **{"reward_shift": 0.0, "standardize": True, "std_offset": 0.0, "best_share": 1.0},
    **{"holdout": 0.0, "holdout_by": "random", "holdout_seed": 0},
    **{"online_steps": 0, "offline_share": 0.5, "updates_per_step": 1, "explore_noise": 0.1},
    **{"frame_stack": 1, "mix": (), "encoder": None, "augment": False, "rows_in_memory": None},
}
_ADDED_TO_AGENTS: dict[str, Any] = {
    **dict.fromkeys(("actor_hidden", "critic_hidden", "actor_weight_init", "dropout", "actor_dropout")),
    **dict.fromkeys(("output_gain", "actor_output_limit")),
    **{"activation": "relu", "weight_init": "uniform", "actor_layer_norm": False, "layer_norm": False},
    **{"residual": False, "actor_residual": None, "lr_warmup_steps": 0, "n_step": 1},
    **dict.fromkeys(("weight_decay", "max_gradient_norm", "lr_schedule", "lr_decay_steps")),
}
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "awac": {"log_std_floor": -5.0, "squash_mean": True, "weights": "capped", "log_std_sigmoid": False}
    | {"actor_l2": 0.0},
    "awr": {"value_steps": None},
    "bc": {"stochastic": False},
    "bear": {"vae_weight_init": None},
    "combo": {"model": "default", "termination": None},
    "cql": {"gradient_samples": 0, "penalty_floor": None, "max_of_min": False, "scale_rewards": False}
    | {"log_std_floor": -5.0, "log_std_offset": None, "calibrate": False, "mean_backup": False}
    | {"quantiles": None, "target_every": None, "adam_eps": 1e-8},
    "iql": {"log_std_floor": -5.0, "deterministic": False, "lagged_value": False},
    "mobile": {"model": "default", "termination": None, "target_floor": None},
    "mopo": {"model": "default", "termination": None},
    "td3bc": {"actor_critics": 1},
}
_ADDED_TO_STATE = {"awr": ("state/key", "state/critic_metrics/")}
_ADDED_TO_POLICY = {"awr": "critic", "ifql": "value", "iql": "value"}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Brings the contents of a config.json of any released format to the current one."""
    version = stored["format_version"]
    agent = stored["agent"]
    declared = {flag: stored["action_space"].get(name) for name, flag in ACTION_FLAGS.items()}
    options = _ADDED_OPTIONS | stored.get("options", {})
    if version < 3:
        options |= {"reward_scale": options["reward_scale"] or 1.0, "last_rows": "drop"}
    # A simulator that a file's name implied gave no bounds before format 3.
    if version == 1 or (version == 2 and stored["env"] and tasks.implied_by_file(stored["data"]["source"])):
        options |= declared

    config = stored["config"]
    if agent in registry.BUILT_IN:
        own = settings.types_of(registry.BUILT_IN[agent].Config)
        config = (
            {name: x for name, x in _ADDED_TO_AGENTS.items() if name in own} | _ADDED_SETTINGS.get(agent, {}) | config
        )
    return _ADDED_KEYS | stored | {"options": options, "config": config, "data": _ADDED_TO_DATA | stored["data"]}


def options_as_trained(record: RunRecord, data: Dataset, options: Options) -> Options:
    """Fills the options that are unset with the run's, where those were the defaults of its format."""
    stored = record.options
    usual: dict[str, Any] = {"reward_scale": 1.0, "last_rows": "drop"}
    if tasks.implied_by_file(record.data.source):
        usual |= {"action_low": stored.action_low, "action_high": stored.action_high}
    if data.logged_actions is not None and isinstance(data.action_space, Discrete):
        usual["num_actions"] = data.action_space.count  # format 1 also trained on actions that were never logged
    kept = {name: x for name, x in usual.items() if getattr(stored, name) == x and getattr(options, name) is None}
    return dataclasses.replace(options, **kept)


def data_as_trained(data: Dataset, source: sources.Source, fingerprints: Collection[str]) -> Dataset:
    """Returns the data as an earlier version read them, if only that gives one of these fingerprints."""
    if not fingerprints or data.fingerprint in fingerprints or data.less_is_better:
        return data
    for earlier in _earlier_readings(data, source):
        if earlier.fingerprint in fingerprints:
            note = "These runs continue on their data as an earlier version read them. Train afresh to fix that."
            return dataclasses.replace(earlier, source=data.source, env=data.env, reading=data.reading, notes=(note,))
    return data


def _earlier_readings(data: Dataset, source: sources.Source) -> Iterator[Dataset]:
    if data.legal is not None and mask_columns(data.layout):  # a dict's action_mask was a feature like any other
        yield dataclasses.replace(data, legal=None, next_legal=None)
    source = data.source if isinstance(source, Dataset) else source
    path = Path(data.source)
    if not (isinstance(source, Mapping) or path.exists()):
        return
    reading = Reading(**data.reading)
    if any("--resets flags" in note for note in data.notes):  # a vector environment's false steps were kept
        yield sources.read_as_flagged(source, reading)
    if isinstance(source, Mapping):
        yield from _by_d4rls_names(source, reading)
    elif path.suffix.lower() in ARRAY_FILES:
        with npz.opened(path) if path.suffix.lower() == ".npz" else h5py.File(path) as file:
            found = list(_by_d4rls_names(file, reading))
        yield from found


def _by_d4rls_names(stored: Mapping[str, Any], reading: Reading) -> Iterator[Dataset]:
    """Reads only the fields with D4RL's names, as format 1 did. It ignored others, such as OGBench's masks."""
    known = fields.match(stored, "data", fields.D4RL_NAMES)
    if known != fields.match(stored, "data"):
        with contextlib.suppress(InputError):
            yield d4rl.from_mapping({name: stored[name] for name in known.values()}, "data", reading)


def training_data(record: DataRecord, at_hand: Dataset | None) -> Dataset | None:
    """Returns the data of a run that has no episodes.npz, if they are at hand or still in their place."""
    if at_hand is not None and at_hand.fingerprint == record.fingerprint:
        return at_hand
    source = Path(record.source).absolute()
    return _data_in(source, source.stat().st_mtime_ns, record.fingerprint) if source.exists() else None


@functools.lru_cache(maxsize=1)  # the runs of a sweep share their data
def _data_in(source: Path, modified: int, fingerprint: str) -> Dataset | None:
    try:
        data = data_as_trained(sources.load_dataset(source), source, [fingerprint])
    except InputError:
        return None
    return data if data.fingerprint == fingerprint else None


def is_hash_of_bytes(stored: str, source: bytes) -> bool | None:
    """Tells whether the hash covers the agent's comments too, as before format 3. A difference then proves nothing."""
    return stored == hashlib.sha256(source).hexdigest() or None


def with_added_arrays(agent: str, stored: dict[str, Any], fresh_state: Any) -> dict[str, Any]:
    """Completes a stored state with a fresh run's value of each array that its agent has gained since."""
    prefixes = _ADDED_TO_STATE.get(agent, ())
    return {name: x for name, x in arrays.named({"state": fresh_state}).items() if name.startswith(prefixes)} | stored


def without_absent_value(agent: str, template: Any, stored: Collection[str]) -> Any:
    """Before format 3 a stored policy left out its V network. The field is then None."""
    field = _ADDED_TO_POLICY.get(agent)
    if field is None or any(name.startswith(f"state/{field}/") for name in stored):
        return template
    return template._replace(**{field: None})


def lacks_value(agent: str, state: Any) -> bool:
    return agent in _ADDED_TO_POLICY and getattr(state, _ADDED_TO_POLICY[agent]) is None


def without_absent_norms(template: Any, stored: Collection[str]) -> Any:
    """In format 1, `nn.critics` gave discrete critics no layer norm even when asked to. Those go on without it."""

    def is_network(node: Any) -> bool:
        return isinstance(node, dict) and "norm_0" in node and "kernel_0" in node

    def prune(key: jax.tree_util.KeyPath, node: Any) -> Any:
        if not is_network(node) or f"{arrays.name_of(key)}/norm_0/scale" in stored:
            return node
        return {name: part for name, part in node.items() if not re.fullmatch(r"norm_\d+", name)}

    return jax.tree.map_with_path(prune, template, is_leaf=is_network)


def support_of_normal(mean: np.ndarray, scale: np.ndarray) -> Support:
    """Approximates a missing support.npz by taking the observations to be Gaussian."""
    from scipy import special  # slow to import, and training does not need it

    radius = np.sqrt(special.chdtri(len(mean), 1 - USUAL_SHARE))
    return Support(mean, scale, np.zeros((1, len(mean)), np.float32), radius)
