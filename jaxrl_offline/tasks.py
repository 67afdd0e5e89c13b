"""One record for each benchmark task. It lies below both `data`, whose readers name tasks, and `envs`."""

import dataclasses
import re
from pathlib import Path
from typing import Literal, cast

from jaxrl_offline.errors import InputError, suggestion

__all__ = ["Task"]

Family = Literal["locomotion", "antmaze", "maze2d", "adroit", "ogbench", "atari", "minatar"]


@dataclasses.dataclass(frozen=True)
class Task:
    """A benchmark task: its simulator's name, its time limit and how it is scored."""

    name: str
    """The task's name, as `make_env` takes it."""
    family: Family
    time_limit: int | None
    """The most steps in an episode, or None where the benchmark's own package sets it."""
    reference_returns: tuple[float, float] | None
    """The returns that score 0 and 100. OGBench's score is the percentage of successes, and a game has none."""
    success: str | None = None
    """What must hold at an episode's last step."""

    @property
    def words(self) -> list[str]:
        """The parts of its name, such as antmaze, large and v0."""
        return self.name.partition(":")[2].split("-")

    @property
    def is_sparse(self) -> bool:
        """Whether every unsolved step earns -1, as in Q-chunking (Li et al. 2025), not -1 for each unsolved part."""
        return "sparse" in self.words

    @property
    def has_goals(self) -> bool:
        """Whether each episode names its own goal, as in OGBench's main table. Its log then has no rewards."""
        return self.family == "ogbench" and "singletask" not in self.words


_NEAR_GOAL = "within 0.5 of the goal"

# The limits and the returns are those of D4RL (Fu et al. 2020).
_D4RL = (
    Task("d4rl:halfcheetah", "locomotion", 1000, (-280.178953, 12135.0)),
    Task("d4rl:hopper", "locomotion", 1000, (-20.272305, 3234.3)),
    Task("d4rl:walker2d", "locomotion", 1000, (1.629008, 4592.3)),
    Task("d4rl:ant", "locomotion", 1000, (-325.6, 3879.7)),
    Task("d4rl:antmaze-umaze", "antmaze", 700, (0.0, 1.0), _NEAR_GOAL),
    Task("d4rl:antmaze-medium", "antmaze", 1000, (0.0, 1.0), _NEAR_GOAL),
    Task("d4rl:antmaze-large", "antmaze", 1000, (0.0, 1.0), _NEAR_GOAL),
    Task("d4rl:antmaze-umaze-v0", "antmaze", 700, (0.0, 1.0), _NEAR_GOAL),
    Task("d4rl:antmaze-medium-v0", "antmaze", 1000, (0.0, 1.0), _NEAR_GOAL),
    Task("d4rl:antmaze-large-v0", "antmaze", 1000, (0.0, 1.0), _NEAR_GOAL),
    Task("d4rl:maze2d-umaze", "maze2d", 300, (23.85, 161.86), _NEAR_GOAL),
    Task("d4rl:maze2d-medium", "maze2d", 600, (13.13, 277.39), _NEAR_GOAL),
    Task("d4rl:maze2d-large", "maze2d", 800, (6.7, 273.99), _NEAR_GOAL),
    Task("d4rl:maze2d-umaze-dense", "maze2d", 300, (68.537689, 193.662856), _NEAR_GOAL),
    Task("d4rl:maze2d-medium-dense", "maze2d", 600, (44.264742, 297.455255), _NEAR_GOAL),
    Task("d4rl:maze2d-large-dense", "maze2d", 800, (30.569041, 303.485738), _NEAR_GOAL),
    Task("d4rl:door", "adroit", 200, (-56.512833, 2880.569309), "the door is open by 1.35 radians"),
    Task("d4rl:hammer", "adroit", 200, (-274.856578, 12794.134825), "the nail is within 0.01 of its goal"),
    Task("d4rl:pen", "adroit", 100, (96.262799, 3076.833102), "the pen is in place, with a cosine above 0.95"),
    Task("d4rl:relocate", "adroit", 200, (-6.425911, 4233.877798), "the ball is within 0.1 of its target"),
)
D4RL = {task.name: task for task in _D4RL}

# Atari's is Dopamine's, of 30 minutes. MinAtar has none of its own, and a good policy may never lose.
_GAME_LIMITS = {"atari": 27_000, "minatar": 10_000}

_D4RL_DATASETS = (
    r"(halfcheetah|hopper|walker2d|ant)(?:-(?:random|medium|expert|mixed|full|replay))+(?:-v\d)?",
    r"(antmaze-[a-z]+)(?:-play|-diverse)?(?:(-v0)|-v2)?",
    r"(maze2d-[a-z]+)(?:(-dense)|-sparse)?(?:-v1)?",
    r"(door|hammer|pen|relocate)-(?:human|cloned|expert)(?:-v\d)?",
)
_ANTMAZE_FILE = r"ant-maze-(u|big|hardest)-maze-noisy-multistart-[a-z]+-multigoal-[a-z]+-sparse(-fixed)?"
_OGBENCH = r"([a-z0-9-]+?)(-(?:navigate|stitch|explore|play|noisy))?(?:-sparse)?-singletask(-task[1-5])?"
_OGBENCH_GOALS = (
    r"((?:visual-)?(?:(?:point|ant|humanoid)maze|antsoccer)-[a-z]+)(-navigate|-stitch|-explore)?",
    r"((?:visual-)?(?:scene|(?:cube|puzzle|powderworld)-[a-z0-9]+))(-play|-noisy)?",
)


def find(name: str) -> Task | None:
    """Returns the task of a name such as d4rl:hopper or d4rl:hopper-medium-v2, or None for other simulators."""
    scheme, _, rest = name.lower().partition(":")
    if scheme == "d4rl":
        return D4RL.get(f"d4rl:{rest}") or _of_d4rl_dataset(rest)
    if scheme in _GAME_LIMITS and (game := re.sub("[^a-z0-9]", "", rest)):
        return Task(f"{scheme}:{game}", cast(Family, scheme), _GAME_LIMITS[scheme], None)
    stem = rest.removesuffix("-v0")
    if scheme == "ogbench" and any(re.fullmatch(pattern, stem) for pattern in (_OGBENCH, *_OGBENCH_GOALS)):
        return Task(f"ogbench:{stem}-v0", "ogbench", None, None, "OGBench's environment reports success")
    return None


def is_benchmark(name: str) -> bool:
    """Tells whether the name has the form of a benchmark task's. It may still be misspelt."""
    return name.lower().startswith(("d4rl:", "ogbench:", "atari:", "minatar:"))


def require(name: str) -> Task:
    """Returns the record of a task such as d4rl:antmaze-large, or of the one on which a dataset is scored."""
    if task := find(name):
        return task
    if name.lower().startswith("ogbench:"):
        examples = "ogbench:cube-single-play-v0, or for a single task ogbench:cube-single-play-singletask-task1-v0"
        raise InputError(f"{name!r} is not one of OGBench's tasks, which are named like {examples}")
    if name.lower().startswith("d4rl:kitchen"):
        raise InputError("Kitchen's data train, but cannot be scored: no simulator here is known to match them")
    raise InputError(f"There is no simulator {name.lower()!r}. {suggestion(name, D4RL)}")


def _of_d4rl_dataset(name: str) -> Task | None:
    matches = (re.fullmatch(pattern, name) for pattern in _D4RL_DATASETS)
    return next((D4RL.get("d4rl:" + "".join(match.groups(""))) for match in matches if match), None)


def dataset_in_file(path: str) -> str:
    """Returns the name by which D4RL knows a file's data, where the file is named as on its host."""
    stem = Path(path).stem.lower().replace("_", "-")
    if match := re.fullmatch(_ANTMAZE_FILE, stem):
        size = {"u": "umaze", "big": "medium", "hardest": "large"}[match[1]]
        kind = "-diverse" if "multigoal-true" in stem else "" if size == "umaze" else "-play"
        return f"antmaze-{size}{kind}-{'v2' if match[2] else 'v0'}"
    return stem.replace("-sparse-v1", "-v1")


def implied_by_file(path: str) -> Task | None:
    """Returns the task of a file that is named as D4RL names them, such as hopper_medium-v2.hdf5, or a copy of one."""
    name = dataset_in_file(path)
    prefix = re.match(r"[a-z2]+-(random|medium|expert|mixed|full|human|cloned)", name)
    # A maze's name has to be whole, since its ending tells one task from another.
    return _of_d4rl_dataset(prefix[0] if prefix and "maze" not in name else name)


def ogbench_names(task: Task) -> tuple[str, str | None]:
    """Returns OGBench's id of the environment, and the log's name if the task names one. Five tasks share a log."""
    patterns = _OGBENCH_GOALS if task.has_goals else (_OGBENCH,)
    match = next(filter(None, (re.fullmatch(f"ogbench:{pattern}-v0", task.name) for pattern in patterns)))
    world, log, *goal = match.groups("")
    return "-singletask".join([world, *goal]) + "-v0", f"{world}{log}-v0" if log else None


def ogbench_log(name: str) -> Task | None:
    """Returns the goal-conditioned task of a log's name, such as pointmaze-medium-navigate-v0."""
    task = find(f"ogbench:{name}")
    return task if task and task.has_goals and ogbench_names(task)[1] else None
