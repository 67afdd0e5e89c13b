"""What this library stores beside the arrays, in D4RL's layout and in Minari's."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.spaces import Discrete
from jaxrl_offline.errors import InputError

_NAMES = "env", "regenerated", "clusters_found_by"


def of(data: Dataset) -> dict[str, Any]:
    named = {name: getattr(data, name) for name in (*_NAMES, "inferred_actions", "has_rewards")}
    return named | {"schema": data.schema and data.schema.to_json()}


def check_version(header: dict[str, Any], newest: int, source: str) -> None:
    if header.get("format_version", newest) > newest:
        raise InputError(f"{source}: written by a newer jaxrl-offline (format {header['format_version']}); upgrade")


def applied(header: dict[str, Any], of_episodes: dict[str, Any], data: Dataset) -> Dataset:
    schema = Schema.from_json(header.get("schema"))
    if schema and len(schema.features) != data.steps.observation.shape[1]:
        raise InputError(
            f"{data.source}: its header names {len(schema.features)} observation values, and its rows differ"
        )
    if schema and schema.labels and data.action_space != Discrete(len(schema.labels)):
        raise InputError(f"{data.source}: its header names {len(schema.labels)} actions, and its rows differ")
    names = {field: header.get(field, getattr(data, field)) for field in _NAMES}
    for field, name in names.items():
        if not isinstance(name, str | None):
            raise InputError(f"{data.source}: the {field} in its header is not a name")
    arrays: dict[str, Any] = {name: np.asarray(values) for name, values in of_episodes.items()}
    for name, values in arrays.items():
        if values.shape != data.episode_ends.shape or values.dtype.kind not in "biuf":
            episodes = len(data.episode_ends)
            raise InputError(f"{data.source}: {name} has shape {values.shape}, but there are {episodes} episodes")
    if "episode_weights" in arrays and not (np.isfinite(weights := arrays["episode_weights"]) & (weights > 0)).all():
        raise InputError(f"{data.source}: episode_weights must be finite and above 0")
    inferred = bool(header.get("inferred_actions", data.inferred_actions))
    has_rewards = bool(header.get("has_rewards", data.has_rewards))
    return dataclasses.replace(
        data, schema=schema, inferred_actions=inferred, has_rewards=has_rewards, **names, **arrays
    )
