"""Published settings and scores. The files beside this one hold them, and name their sources.

datasets.csv lists D4RL's tables in order, with each dataset's nominal size, by which a sample is told from the whole.
"""

import csv
import dataclasses
import fnmatch
import functools
import tomllib
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxrl_offline import tasks
from jaxrl_offline.errors import InputError, suggestion

_FOLDER = Path(__file__).parent


@functools.cache
def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((_FOLDER / name).read_text().splitlines()))


def task_of(dataset: str) -> tasks.Task:
    return tasks.require(f"{'d4rl' if benchmark_of(dataset) == 'd4rl' else 'ogbench'}:{dataset}")


def benchmark_of(dataset: str) -> Literal["d4rl", "ogbench", "goals"]:
    """Tells D4RL's datasets, OGBench's single tasks and its goal-conditioned ones apart."""
    return "ogbench" if "singletask" in dataset else "goals" if tasks.ogbench_log(dataset) else "d4rl"


def family_of(dataset: str) -> str:
    """Returns the group that a table averages over: one of D4RL's families, or the tasks of one of OGBench's logs."""
    return _TABLES.get(dataset) or dataset.partition("-singletask")[0]


def _groups_of(dataset: str) -> list[str]:
    """Returns the names by which an entry of a preset's file can fit a dataset."""
    if dataset in _TABLES:
        return [dataset, family_of(dataset)]
    if benchmark_of(dataset) == "goals":
        visual = ["visual", f"visual:{dataset}"] * dataset.startswith(("visual-", "powderworld-"))
        return [f"goals:{dataset.removeprefix('visual-')}", *visual]
    return [dataset, "ogbench", *["fql-tasks"] * (family_of(dataset) in OGBENCH_LOGS)]


_DATASET_ROWS = list(_rows("datasets.csv"))
ROWS = {row["dataset"]: int(row["rows"]) if row["rows"] else None for row in _DATASET_ROWS}
_TABLES = {row["dataset"]: row["table"] for row in _DATASET_ROWS}
FAMILIES = {table: tuple(x for x in _TABLES if _TABLES[x] == table) for table in _TABLES.values()}
"""The datasets in each of D4RL's tables."""
OGBENCH_LOGS = (
    "antmaze-large-navigate",
    "antmaze-giant-navigate",
    "humanoidmaze-medium-navigate",
    "humanoidmaze-large-navigate",
    "antsoccer-arena-navigate",
    "cube-single-play",
    "cube-double-play",
    "scene-play",
    "puzzle-3x3-play",
    "puzzle-4x4-play",
)
"""The logs of states in FQL's table (Park, Li and Levine 2025)."""
NAMED = "quick", "atari-1pct", "atari-10pct", "v-d4rl"
VARIANTS = {"cal-ql": "cql", "rlpd": "ensemble"}
"""Methods that are settings of an agent, and have presets and columns of their own."""


@dataclasses.dataclass(frozen=True)
class Preset:
    source: str
    config: dict[str, Any]
    steps: int = 1_000_000
    env: str = ""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Further keywords of `train`, such as `standardize` and `reward_shift`."""
    differences: tuple[str, ...] = ()
    """The known remaining differences from the source's runs."""
    scored_at: tuple[int, ...] = ()
    """The steps whose evaluations the source averages. Without them its score is the last."""

    @property
    def keywords(self) -> dict[str, Any]:
        """All the keywords that `train` takes besides the config."""
        return {"env": self.env or None, "steps": self.steps, "reward_scale": 1.0, "last_rows": "drop"} | self.options


class Published(NamedTuple):
    score: float
    std: float
    version: str
    source: str


def preset(agent: str, dataset: str) -> Preset:
    """Returns an agent's published settings for a D4RL or OGBench dataset, as changes to its defaults.

    A few agents also have a preset in `NAMED`, which fits no one dataset.
    """
    own = entries(f"agents/{agent}")
    if not own:
        known = sorted(file.stem for file in _FOLDER.glob("agents/*.toml"))
        raise InputError(f"There are no published settings for {agent!r}. {suggestion(agent, known)}")
    if dataset.lower() in NAMED:
        names = [dataset.lower()]
        env = ""
    else:
        names = _groups_of(dataset := dataset_name(dataset))
        env = task_of(dataset).name
    if not any("source" in entry for entry in fitting(own, names)):
        raise InputError(f"There are no published settings for {agent} on {dataset}")
    base = entries("agents/cql") if agent == "cal-ql" else []
    return combined(fitting([*entries("protocol"), *base, *own], names), env)


def defaults(dataset: str) -> Preset:
    """Returns the preset for a user's own agent: its defaults, and the way in which the dataset's table is scored."""
    return combined(fitting(entries("protocol"), _groups_of(dataset)), task_of(dataset).name)


@functools.cache
def entries(name: str) -> list[dict[str, Any]]:
    file = _FOLDER / f"{name}.toml"
    return tomllib.loads(file.read_text())["settings"] if file.is_file() else []


def fitting(entries: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    return [entry for entry in entries if any(fnmatch.filter(names, pattern) for pattern in entry["for"])]


def combined(entries: list[dict[str, Any]], env: str) -> Preset:
    """Merges the entries of a preset. Later ones override earlier ones."""

    def merged(part: str) -> dict[str, Any]:
        values = {name: value for entry in entries for name, value in entry.get(part, {}).items()}
        return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

    options = merged("options")
    steps = options.pop("steps", Preset.steps)
    *_, source = (entry["source"] for entry in entries if "source" in entry)
    differences = tuple(text for entry in entries for text in entry.get("differences", ()))
    *_, scored_at = (), *(tuple(entry["scored_at"]) for entry in entries if "scored_at" in entry)
    return Preset(source, merged("config"), steps, env, options, differences, scored_at)


def dataset_name(typed: str) -> str:
    """Returns the dataset's whole name, from one with or without its scheme and its version."""
    name = typed.lower().replace("_", "-").removeprefix("d4rl:").removeprefix("ogbench:")
    if benchmark_of(name) != "d4rl":
        return task_of(name).name.removeprefix("ogbench:")
    for whole in name, f"{name}-v2", f"{name}-v1":
        if whole in ROWS:
            return whole
    raise InputError(f"{typed!r} is in none of D4RL's tables. {suggestion(name, ROWS)}")


def published(agent: str, dataset: str, steps: int | None = None) -> Published | None:
    """Returns the score that the preset's source produced, where one is known.

    With `steps` it is that point on the source's learning curve, if the source released one, and else the final score.
    """
    name = dataset_name(dataset)
    return _score(agent, f"{name}@{steps}") or _score(agent, name)


def published_mean(agent: str, log: str) -> Published | None:
    """Returns the published mean over the five tasks of an OGBench log. Where FQL's own is missing, it is QAM's."""
    return None if log.endswith("-v0") else _score(agent, log)


def goal_datasets() -> list[str]:
    """Returns the goal-conditioned tasks on vectors that have published scores here."""
    scored = (row["dataset"] for row in _rows("scores.csv") if row["agent"] == "gcbc")
    return [dataset for dataset in scored if "visual" not in _groups_of(dataset)]


def _score(agent: str, name: str) -> Published | None:
    for row in _rows("scores.csv"):
        if row["agent"] == agent and row["dataset"] == name:
            return Published(float(row["score"]), float(row["std"]), row["version"], row["source"])
    return None
