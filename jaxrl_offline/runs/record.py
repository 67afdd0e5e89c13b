"""The typed record of a run: its agent, settings, data and spaces. It is stored as config.json."""

import dataclasses
import json
import os
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline.agents import Spec, registry
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.columns.names import short_name
from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.data.dataset import NOT_REGENERATED
from jaxrl_offline.data.spaces import Discrete, Space, space_from_json
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.runs.options import LEARNING_OPTIONS, Options

FORMAT_VERSION = 3
ACTION_FLAGS = {"low": "action_low", "high": "action_high", "count": "num_actions"}
"""The option that declares each field of an action space."""

# These options are stored at the top level of the file.
_AT_TOP = "eval_episodes", "bfloat16", "matmul_precision"
# These are stored in another form, or say only where a process sends its metrics and how it packs its runs.
_NOT_STORED = "env", "steps", "seeds", "stack", "data_parallel", "wandb"


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """Where a run's data came from, and how they were read."""

    source: str
    fingerprint: str
    path: str | None
    """The absolute path of the source, if it is a file or a folder."""
    reading: dict[str, Any]
    """The keywords with which `load_dataset` read it."""
    regenerated: str | None
    masked: bool
    """Whether some row had an illegal action."""
    return_mean: float | None = None
    logs: tuple[str, ...] = ()
    """If several logs were joined, the absolute path or the name of each."""

    @property
    def to_load(self) -> str | tuple[str, ...]:
        return self.logs or self.source

    @property
    def name(self) -> str:
        """The name of the data in a table."""
        task = self.reading.get("ogbench_task")  # the tasks share a file
        name = task or (self.source if self.logs else short_name(self.source))
        if not self.regenerated:
            return name
        return f"{name} ({'partly ' * (NOT_REGENERATED in self.regenerated)}regenerated)"

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "DataRecord":
        """Keeps the source's name as it was typed, unless from this working directory that is not its file."""
        data = dataclasses.replace(cls(**_with_tuples(stored)), reading=_with_tuples(stored["reading"]))
        if data.path and os.path.exists(data.path) and os.path.realpath(data.source) != data.path:
            return dataclasses.replace(data, source=data.path)
        return data


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """All that is known about a run before its first step."""

    agent: str
    """The name of a built-in agent, or of the file or class of the user's own."""
    agent_hash: str | None
    config: dict[str, Any]
    """The agent's settings, as JSON has them."""
    scheduled: tuple[str, ...]
    """The settings that were left unset, and so depend on the run's length."""
    options: Options
    """The run's options. The simulator and the seed are in `env` and `seed`."""
    env: str | None
    seed: int
    spec: Spec
    action_space: Space
    states: int | None
    layout: layout.Layout | None
    schema: Schema | None
    logged_actions: tuple[int, ...] | None
    """The discrete actions that its networks know, if they are not the whole space."""
    data: DataRecord
    reference_returns: tuple[float, float] | None
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    device: str | None = None
    stock: str | None = None
    """For a variant of a built-in agent, that agent."""
    value_range: tuple[float, float] | None = None
    """The least and greatest value that the rewards allow, as training sees them."""
    format_version: int = FORMAT_VERSION
    """The format that it was stored in."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RunRecord":
        """Reads the current format. `legacy.migrated` brings an earlier one to it."""
        spec = dict(stored["spec"])
        spec = {"observation": spec.pop("observation_size", None), **spec}
        options = Options(**_with_tuples(stored["options"]), **{name: stored[name] for name in _AT_TOP})
        offline_steps = spec["steps"] - options.online_steps * options.updates_per_step
        parsed: dict[str, Any] = {
            "options": dataclasses.replace(options, steps=offline_steps),
            "spec": Spec(**spec),
            "action_space": space_from_json(stored["action_space"]),
            "layout": layout.from_json(stored["layout"]),
            "schema": Schema.from_json(stored["schema"]),
            "data": DataRecord.from_json(stored["data"]),
        }
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**_with_tuples({name: stored[name] for name in names & stored.keys()}) | parsed)

    def to_json(self) -> dict[str, Any]:
        options = settings.to_json(dataclasses.replace(self.options, env=None))
        spec = settings.to_json(dataclasses.replace(self.spec, observation=0))
        del spec["observation"]
        shapes = self.spec.shapes
        sizes = (
            {"observation": shapes.get("", shapes)} if self.spec.images else {"observation_size": self.spec.flat_size}
        )
        return vars(self) | {
            "options": {name: value for name, value in options.items() if name not in _AT_TOP + _NOT_STORED},
            **{name: options[name] for name in _AT_TOP},
            "spec": json.loads(json.dumps(sizes)) | spec,
            "action_space": settings.to_json(self.action_space),
            "schema": self.schema and self.schema.to_json(),
            "data": settings.to_json(self.data),
        }

    @property
    def is_built_in(self) -> bool:
        return self.agent in registry.BUILT_IN

    @property
    def online_from(self) -> int | None:
        """The step after which it learns in the simulator too, if it does."""
        return self.options.steps if self.options.online_steps else None

    @property
    def reward_transform(self) -> tuple[float, float]:
        """The scale and the shift of the rewards that training saw."""
        return self.options.reward_scale or self.spec.reward_unit, self.options.reward_shift

    @property
    def interface(self) -> Interface:
        """The sizes of the observations and actions that its policy takes and gives."""
        space = self.action_space
        actions = space.count if isinstance(space, Discrete) else self.spec.action_size
        observation_size = 1 if self.states else self.spec.vector_size // self.spec.frames
        return Interface(
            observation_size, self.states, actions, self.spec.discrete, self.layout, self.spec.single_frames
        )

    @property
    def flat_settings(self) -> dict[str, Any]:
        """Returns every setting that tells one method from another, in one dict."""
        options = self.options
        names = *LEARNING_OPTIONS, "online_steps", "steps", "eval_episodes", "bfloat16"
        others = {name: getattr(options, name) for name in names}
        others["reward_scale"] = options.reward_scale or 1.0
        others["last_rows"] = None if options.last_rows == "drop" else options.last_rows
        others |= {f"action_{name}": bound for name, bound in vars(self.action_space).items()}
        if not self.is_built_in:
            others["code"] = self.agent_hash and "+".join(part[:8] for part in self.agent_hash.split("+"))
        own = _with_tuples(self.config)
        return own | others | own  # the agent's settings come first, and win


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
