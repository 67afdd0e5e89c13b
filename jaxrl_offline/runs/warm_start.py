"""Starting a run from another's weights and normalisers. Optimisers, schedules and the step start afresh."""

import dataclasses
import os
from typing import Any

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Spec, registry
from jaxrl_offline.agents.shared import state_shapes
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.scaling import IGNORED, Scaler
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.runs.record import RunRecord


@dataclasses.dataclass(frozen=True)
class WarmStart:
    name: str
    folders: list[RunFolder]
    """The seeds of one setting."""

    @classmethod
    def of(cls, path: str | os.PathLike) -> "WarmStart":
        folders = find_runs(path)
        if len({folder.path.parent for folder in folders}) > 1:
            raise InputError(f"--init-from {path} holds runs of several settings. Name one, such as {folders[0].path}")
        return cls(str(path), folders)

    @property
    def record(self) -> RunRecord:
        return self.folders[0].record

    def logged_actions_for(self, data: Dataset) -> np.ndarray | None:
        """Returns the discrete actions that the run's networks know, if they are not the whole space."""
        if (known := self.record.logged_actions) is None:
            return None
        if len(new := np.setdiff1d(data.steps.action, known)):
            raise InputError(f"{data.source} has the action number {new[0]}, which {self.name} was trained without")
        return np.array(known, np.int32)

    def with_normalizers(self, scaler: Scaler, sizes: Interface, source: str) -> Scaler:
        stored = arrays.read(self.folders[0].policy_file)
        self.record.interface.require(sizes, self.name, source)
        bounds = scaler.action_low, scaler.action_high
        if not self.record.spec.discrete and not np.allclose(
            bounds, (stored["scaler/action_low"], stored["scaler/action_high"])
        ):
            raise InputError(
                f"{self.name} has the action bounds {self.record.action_space}. Under others its weights would be "
                "another policy, so give the same with --action-low and --action-high"
            )
        names = "observation_mean", "observation_scale", "gap_marks", "fills"
        taken: dict[str, Any] = {name: stored.get(f"scaler/{name}") for name in names}
        for name in names[:2]:  # a level that is new to the weights is learned now
            taken[name] = np.where(stored["scaler/observation_scale"] == IGNORED, getattr(scaler, name), taken[name])
        return dataclasses.replace(scaler, **taken)

    def weights_for(self, agent: registry.Definition, config: Any, spec: Spec, seed: int) -> dict[str, np.ndarray]:
        """Returns the arrays to copy, by their names in the agent's state. A field is taken whole or not at all."""
        folder = self._folder_for(seed)
        # These make another function of weights of the same sizes.
        for name, usual in ("activation", "relu"), ("residual", False), ("actor_residual", None):
            if getattr(config, name, was := self.record.config.get(name, usual)) != was:
                raise InputError(f"{folder.path} was trained with {settings.flag(name)} {was}. Pass the same")
        file = folder.state_file if folder.state_file.exists() else folder.policy_file
        stored = {name.removeprefix("state/"): x for name, x in arrays.read(file).items() if name.startswith("state/")}
        same_agent = self.record.agent == registry.name_of(agent)
        weights: dict[str, np.ndarray] = {}
        for field, shapes in _weight_shapes(agent, config, spec).items():
            offered = _stored_field(stored, field)
            if {name: x.shape for name, x in offered.items()} == shapes:
                weights |= offered
            elif offered and same_agent:
                raise InputError(f"{folder.path}: its {field} has other sizes. Take its settings with --config")
        if not any(x.ndim > 1 for x in weights.values()):
            raise InputError(f"{folder.path} has no network of the same name and sizes as one of this agent's")
        return weights

    def _folder_for(self, seed: int) -> RunFolder:
        matching = [folder for folder in self.folders if len(self.folders) == 1 or folder.result().seed == seed]
        if not matching:
            raise InputError(
                f"--init-from {self.name} has no seed {seed}. Name one run, such as {self.folders[0].path}"
            )
        return matching[0]


def _weight_shapes(agent: registry.Definition, config: Any, spec: Spec) -> dict[str, dict[str, tuple]]:
    """Returns the shapes of the weights by field, leaving out counters, optimisers and per-row arrays."""
    fields: dict[str, dict[str, tuple]] = {}
    derived = agent.make(config, spec).derived_fields
    for name, leaf in state_shapes.of(agent, config, spec).fixed.items():
        field = name.partition("/")[0]
        if field not in derived and _is_weight(name, leaf):
            fields.setdefault(field, {})[name] = leaf.shape
    return fields


def _is_weight(name: str, leaf: Any) -> bool:
    return np.issubdtype(leaf.dtype, np.floating) and "optimizer" not in name.split("/")


def _stored_field(stored: dict[str, np.ndarray], field: str) -> dict[str, np.ndarray]:
    """Returns the stored field to copy. A target network that the other agent lacks is copied from its online one."""
    for prefix in field, f"{field.removeprefix('target_')}/params":
        found = {
            field + name.removeprefix(prefix): x
            for name, x in stored.items()
            if f"{name}/".startswith(f"{prefix}/") and _is_weight(name, x)
        }
        if found:
            return found
    return {}
