"""Which of a step table's columns holds what."""

import dataclasses
import re
from collections.abc import Sequence

from jaxrl_offline.data.columns.context import is_id_name
from jaxrl_offline.data.columns.names import natural_order, normal_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.ids import possible_ids
from jaxrl_offline.io.tables.masks import columns_in

# The usual names of each single column. "done" is not among them: it mixes terminals with time limits.
_NAMES = {
    "episode": ("episode", "episode_id"),
    "reward": ("reward", "rewards"),
    "terminal": ("terminal", "terminals", "terminated", "is_terminal"),
    "timeout": ("timeout", "timeouts", "truncated"),
    "propensity": ("propensity",),
    "step": ("step", "timestep", "time_step"),
    "time": ("time", "timestamp", "datetime", "date", "t"),
}
_OBSERVATIONS = r"obs(ervations?)?(_.*|\d+)?"
_ACTIONS = r"actions?(_.*|\d+)?"
_OF_SEQUENCES = r"(.*_)?(dones?|episodes?|ep|trajectory|traj|visit|stay|turn|next_obs.*)(_?(id|no|number|index))?"


@dataclasses.dataclass(frozen=True)
class StepColumns:
    episode: str | None
    reward: str | None
    terminal: str | None
    timeout: str | None
    propensity: str | None
    step: str | None
    time: str | None
    cluster: str | None
    weight: str | None
    observed: list[str]
    categorical: list[str]
    acted: list[str]
    following: list[str]
    masks: list[str]
    ruled: list[str]
    unused: list[str]
    one_step: bool
    """Whether each row is a decision of its own."""

    @property
    def amounts(self) -> list[str]:
        """The columns whose numbers may have decimals."""
        named = self.reward, self.propensity, self.weight, *self.observed, *self.acted, *self.following, *self.ruled
        return [name for name in named if name and name not in self.categorical]


def expected(reading: Reading) -> list[str]:
    single = [getattr(reading, f"{field}_column") or field for field in ("episode", "reward", "terminal")]
    return [*single, *(reading.observation_columns or ["obs*"]), *(reading.action_columns or ["action*"])]


def find(table: UserTable, reading: Reading, rules: Sequence[str]) -> StepColumns:
    single = {field: _single(table, field, getattr(reading, f"{field}_column")) for field in _NAMES}
    for field, given in ("cluster", reading.cluster), ("weight", reading.weight):
        single[field] = table.require([given], f"--{field}")[0] if given and given.lower() != "none" else None
    if (reading.time_column or (reading.bandit and not single["episode"])) and not reading.step_column:
        single["step"] = None
    one_step = _is_one_step(table, reading, single)
    reward = single.pop("reward")

    masks = [name for name in columns_in(table) if name not in map(normal_name, reading.observation_columns)]
    taken = {*filter(None, (reward, *single.values())), *masks, *table.matching(reading.next_observation_columns)}
    if single["step"]:
        taken -= {single["time"]}
    logged = table.matching([*(reading.action_columns or ["action"]), *reading.observation_columns])
    ruled = [x for x in table.require(rules, "--candidates") if x in map(normal_name, rules) or x not in logged]
    taken |= set(ruled) - set(logged)
    named_in_full = set(map(normal_name, reading.observation_columns))
    acted = _several(table, reading.action_columns, _ACTIONS, taken | named_in_full - {"action"}, "action")
    categorical = table.require(reading.categorical_columns, "--categorical-columns")
    taken |= {f"next_{name}" for name in table.names}
    observed = _several(
        table, reading.observation_columns, _OBSERVATIONS, taken | set(acted), "observation", categorical
    )
    following = _successors(table, reading, observed)
    used = {reward, *single.values(), *masks, *ruled, *observed, *acted, *following}
    unused = [name for name in table.names if name and name not in used]
    if unused and not (reward or reading.reward_column):
        table.require(["reward"], "--reward-column, or pass none there if the log has no rewards")
    return StepColumns(
        **single,
        reward=reward,
        observed=observed,
        categorical=categorical,
        acted=acted,
        following=following,
        masks=masks,
        ruled=ruled,
        unused=unused,
        one_step=one_step,
    )


def _is_one_step(table: UserTable, reading: Reading, single: dict[str, str | None]) -> bool:
    """Tells whether the table is a bandit log. One with any sign of episodes must say where they begin."""
    if single["episode"]:
        return False
    flagged = single["terminal"] or single["timeout"] or (reading.terminal_column or "").lower() == "none"
    if reading.episode_column or reading.bandit:
        return not flagged
    ids = possible_ids(table, (name for name in table.names if is_id_name(name) and name != single["cluster"]))
    observed = table.matching([*reading.observation_columns, *reading.categorical_columns, *reading.action_columns])
    observed.append(single["reward"] or "")
    signs = [
        name for name in table.names if (name in ids or re.fullmatch(_OF_SEQUENCES, name)) and name not in observed
    ]
    if signs or flagged or single["step"]:
        hint = f" Is it {signs[0]}?" if signs else ""
        raise InputError(
            f"{table.source}: no column is named episode.{hint} Name it with --episode-column, "
            "or pass --episode-column none if the flags end the episodes or each row stands alone"
        )
    return True


def _single(table: UserTable, field: str, given: str | None) -> str | None:
    if given and given.lower() == "none":
        return None
    if given and given.lower() == "last" and field == "terminal" and given not in table:
        return None
    found = table.require([given], f"--{field}-column") if given else [x for x in _NAMES[field] if x in table]
    if len(found) > 1:
        raise InputError(f"{table.source}: both {found[0]} and {found[1]} could be the {field}. Pass --{field}-column")
    return found[0] if found else None


def _several(
    table: UserTable, given: Sequence[str], usual: str, taken: set[str], field: str, also: Sequence[str] = ()
) -> list[str]:
    """Finds a field's columns. A wildcard skips the columns that are `taken`, and a full name does not."""
    flag = f"--{field}-columns"
    if given:
        named_in_full = set(map(normal_name, given))
        names = [x for x in table.require(given, flag) if x not in taken or x in named_in_full]
    else:
        names = sorted((x for x in table.names if re.fullmatch(usual, x) and x not in taken), key=natural_order)
    if not (names or also):
        example = "obs_0" if field == "observation" else "action"
        raise InputError(f"{table.source}: there is no column like {example}. Name them with {flag}")
    if field == "action" and not given and len(names) > 1:
        # Columns such as action_prob or action_name are about the action, and no part of it.
        numbered = [x for x in names if x[-1].isdigit()]
        if "action" in names and not numbered:
            return ["action"]
        if doubtful := [x for x in names if (numbered and x not in numbered) or re.search("prob|mask|name", x)]:
            raise InputError(f"{table.source}: is the column {doubtful[0]} part of the action? Name them with {flag}")
    return list(dict.fromkeys([*names, *also]))


def _successors(table: UserTable, reading: Reading, observed: list[str]) -> list[str]:
    if reading.next_observation_columns:
        names = table.require(reading.next_observation_columns, "--next-observation-columns")
        if len(names) != len(observed):
            raise InputError(
                f"{table.source}: {len(observed)} observation columns, but {len(names)} next observation columns"
            )
        return names
    names = [f"next_{name}" for name in observed]
    if any(name in table for name in names) or table.matching(["next_obs*"]):
        return table.require(names, "--next-observation-columns")
    return []
