"""A hand-written TOML file of settings, turned into the flags that it stands for."""

import dataclasses
import difflib
import tomllib
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.agents import registry
from jaxrl_offline.envs import simulators
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.sweeps import Search

_SEPARATORS = {"grid": ",", "random": ":"}


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    path: Path
    shared: dict[str, Any]
    by_agent: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, name: str) -> "ConfigFile":
        path = files.path(name)
        try:
            shared = _with_field_names(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: not TOML: {error}") from None
        by_agent: dict[str, dict[str, Any]] = {}
        for agents in (shared.pop(key) for key in ("agent", "agents") if key in shared):
            tables = agents if isinstance(agents, dict) else {str(x): {} for x in settings.as_tuple(agents)}
            for agent, table in tables.items():
                if not isinstance(table, dict):
                    raise InputError(f"{path}: {agent} is not an agent's table, such as [agents.iql]")
                if table.keys() == {"py"}:  # TOML splits [agents.mine.py] at the dot
                    agent, table = f"{agent}.py", table["py"]
                if not agent.endswith(".py") and agent.lower() not in registry.BUILT_IN:
                    raise InputError(f"{path}: there is no agent {agent!r}. {suggestion(agent, registry.BUILT_IN)}")
                by_agent[agent] = _with_field_names(table, f"{path}, agent {agent}")
        return cls(path, shared, by_agent)

    @property
    def agents(self) -> list[str]:
        if own := [name for name in self.by_agent if name.endswith(".py")]:
            raise InputError(
                f"{self.path} names the code {own[0]}, which is run only if you name it. "
                f"Put {' '.join(self.by_agent)} before the flags"
            )
        return list(self.by_agent)

    def flags(self, agent: str, config: type, groups: Sequence[type], typed: Sequence[str]) -> list[str]:
        """Returns the flags for one agent, without those that the `typed` ones override."""
        tables = [own for name, own in self.by_agent.items() if Path(name).name.lower() == Path(agent).name.lower()]
        fields = {field.name.lower(): (field, kind) for group in (config, *groups) for field, kind in _fields(group)}
        del fields["config"]
        chosen: dict[str, list[str]] = {}
        for place, table in (str(self.path), self.shared), *((f"{self.path}, agent {agent}", x) for x in tables):
            for name in table:
                if name not in fields:
                    raise InputError(f"{place}: {self._unknown(agent, name, list(fields))}")
            # Within one table a search overrides a plain value, as it does among flags.
            for name, value in sorted(table.items(), key=lambda item: item[0] in _SEPARATORS):
                try:
                    if name in _SEPARATORS:
                        chosen |= _search_flags(name, value, config)
                    else:
                        chosen[name] = _flag(*fields[name], value)
                except ValueError as error:
                    raise InputError(f"{place}: {settings.flag(name)[2:]}: {error}") from None
        overridden = set(_names_in(typed))
        if "env" in chosen.keys() - overridden:
            simulators.refuse_import(chosen["env"][0].partition("=")[2], self.path)
        return [word for name, words in chosen.items() if name not in overridden for word in words]

    def _unknown(self, agent: str, name: str, known: list[str]) -> str:
        key = settings.flag(name)[2:]
        if name in registry.BUILT_IN:
            return f"the table of that agent is [agents.{name}]"
        if name in _SEPARATORS:
            return f"{key} is for sweep"
        if len(self.by_agent) > 1 and name in self.shared and not difflib.get_close_matches(name, known, cutoff=0.8):
            return f"{agent} has no setting {key}. Move it to the tables of the agents that do"
        [nearest] = difflib.get_close_matches(name, [*known, "agent"], n=1, cutoff=0)
        return f"{agent} has no setting {key}. Did you mean {settings.flag(nearest)[2:]}?"


def _field_name(key: str) -> str:
    return key.strip().lstrip("-").lower().replace("-", "_")


def _with_field_names(table: dict[str, Any], place: str) -> dict[str, Any]:
    names = list(map(_field_name, table))
    if twice := [key for key, name in zip(table, names, strict=True) if names.count(name) > 1]:
        raise InputError(f"{place}: {twice[0]} and {twice[1]} are one setting")
    return dict(zip(names, table.values(), strict=True))


def _fields(group: type) -> Iterator[tuple[dataclasses.Field, Any]]:
    for field in dataclasses.fields(group):
        kind = settings.types_of(group)[field.name]
        yield from _fields(kind) if dataclasses.is_dataclass(kind) else [(field, kind)]  # type: ignore[arg-type]


def _flag(field: dataclasses.Field, kind: Any, given: Any) -> list[str]:
    flag = settings.flag(field.name)
    lists = [own for own in (kind, *typing.get_args(kind)) if typing.get_origin(own) is tuple]
    if lists and (isinstance(given, list | dict) or lists[0] == tuple[str, ...]):
        item = typing.get_args(lists[0])[0]
        value: Any = tuple(settings.parse(item, settings.spell(x)) for x in settings.as_tuple(given))
    elif isinstance(given, list | dict):
        raise ValueError("It takes one value. To try several, put it under [grid] and use sweep")
    elif kind in (str, str | None, Path, Path | None):
        return [f"{flag}={given}"]
    else:
        value = settings.parse(kind, settings.spell(given))
    settings.check_field(field, kind, value)
    if kind is bool:
        return [flag if value else f"--no-{flag[2:]}"]
    return [flag, *map(str, value)] if isinstance(value, tuple) else [f"{flag}={value}"]


def _search_flags(kind: str, given: Any, config: type) -> dict[str, list[str]]:
    """Takes a table of lists, or the words that the flag takes."""
    words = list(map(str, settings.as_tuple(given)))
    if isinstance(given, dict):
        words = [
            f"{name}={_SEPARATORS[kind].join(map(settings.spell, settings.as_tuple(x)))}" for name, x in given.items()
        ]
    Search.parse(words if kind == "grid" else (), words if kind == "random" else ()).points(config())
    return {_field_name(word.partition("=")[0]): [f"--{kind}", word] for word in words}


def _names_in(typed: Sequence[str]) -> Iterator[str]:
    """Finds the settings that these flags set or search over."""
    flag = ""
    for word in typed:
        if word.startswith("--"):
            flag, _, word = word[2:].partition("=")
            yield from (_field_name(flag), _field_name(flag).removeprefix("no_"))
        if flag in _SEPARATORS and word:
            yield _field_name(word.partition("=")[0])
